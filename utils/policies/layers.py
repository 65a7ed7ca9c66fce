"""A network as plain data. PyTorch's own layers are stored whole. Of any other class, only the weights can be."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

from torch import Tensor, nn

from utils.files import plain
from utils.networks import Builder, Built, Encoder, Masked

BOOKKEEPING = vars(nn.Module()).keys()
FUNCTIONS = {"relu": nn.functional.relu, "gelu": nn.functional.gelu}  # which a transformer's layers hold


def _kinds(base: type[nn.Module]) -> dict[str, type[nn.Module]]:
    heirs = [heir for heir in base.__subclasses__() if heir.__module__.startswith("torch.nn.modules.")]
    return {name: kind for heir in heirs for name, kind in ({heir.__name__: heir} | _kinds(heir)).items()}


KINDS = _kinds(nn.Module) | {kind.__name__: kind for kind in (Built, Encoder, Masked)}


def to_data(network: Callable[..., Tensor], inputs: int, outputs: int) -> dict[str, Any]:
    """A class that the algorithm made by itself is rebuilt as the user's `network(inputs, outputs)`."""
    if not isinstance(network, nn.Module):
        return {"kind": "function"}
    try:
        return _whole(network)
    except ValueError:
        return _weights_only(network, "network", (inputs, outputs))


def _whole(module: nn.Module, parent: nn.Module | None = None) -> dict[str, Any]:
    try:
        # Exact types only: a subclass may compute something else with the same weights.
        if KINDS.get(type(module).__name__) is not type(module) or any(
            vars(module)[k] for k in BOOKKEEPING if "hook" in k
        ):
            raise ValueError
        own = {name: value for name, value in vars(module).items() if name not in BOOKKEEPING}
        functions = {name: key for name, value in own.items() for key, each in FUNCTIONS.items() if value is each}
        return {
            "kind": type(module).__name__,
            "attributes": plain(own | functions),
            "functions": list(functions),
            "tensors": {name: dict(vars(module)[name]) for name in ("_parameters", "_buffers")},
            "children": {name: _whole(child, module) for name, child in vars(module)["_modules"].items()},
        }
    except ValueError:
        if not isinstance(parent, Built):
            raise
        return _weights_only(module, parent.role, parent.arguments)


def _weights_only(module: nn.Module, role: str, arguments: tuple[Any, ...]) -> dict[str, Any]:
    return {"kind": "own", "role": role, "arguments": arguments, "state": module.state_dict()}


def from_data(data: dict[str, Any], builders: Mapping[str, Builder | None], strict: bool) -> Any:
    """A part that cannot be rebuilt raises its error now if `strict`, and otherwise on its first use."""
    if data["kind"] in KINDS:
        module = KINDS[data["kind"]].__new__(KINDS[data["kind"]])
        children = {name: from_data(child, builders, strict) for name, child in data["children"].items()}
        functions = {name: FUNCTIONS[data["attributes"][name]] for name in data["functions"]}
        state = data["attributes"] | functions | data["tensors"] | {"_modules": children}
        module.__setstate__(
            vars(nn.Module()) | state
        )  # as unpickling would, so that a later PyTorch fills in what it adds
        return module.eval().requires_grad_(False)
    if data["kind"] == "own" and (builder := builders.get(data["role"])):
        try:
            (module := builder(*data["arguments"]).float()).load_state_dict(data["state"])
        except RuntimeError as error:
            raise ValueError(f"`{data['role']}` does not build what this policy was trained with: {error}") from None
        return module.eval().requires_grad_(False)
    return Missing(data.get("role")).forward() if strict else Missing(data.get("role"))


class Missing(nn.Module):
    """Takes the place of a part that could not be rebuilt."""

    def __init__(self, role: str | None) -> None:
        super().__init__()
        self.role = role

    def forward(self, *_: Tensor) -> NoReturn:
        if self.role:
            raise ValueError(f"This policy holds a class of your own. To load it, pass its builder as `{self.role}=`.")
        raise ValueError("This policy cannot act, since its file does not describe its network.")


def from_format_1(layers: list[dict[str, Any]]) -> nn.Module:
    """That format lists Linear layers and activations."""
    network = nn.Sequential()
    for layer in layers:
        make: Any = partial(KINDS[layer["kind"]], **layer.get("options", {}))
        if state := layer.get("state"):
            network.append(make(*state["weight"].shape[::-1], bias="bias" in state, device="meta"))
            network[-1].load_state_dict(state, assign=True)
        else:
            network.append(make())
    return network.eval().requires_grad_(False) if layers else Missing(None)
