"""A network as plain data. PyTorch's own layers are stored whole. Of any other class, only the weights can be."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

from torch import Tensor, nn

from utils.files import plain
from utils.networks import Builder, Built, Encoder, Masked

BOOKKEEPING = vars(nn.Module()).keys()
HOOKS = [name for name in BOOKKEEPING if "hook" in name]
FUNCTIONS = {"relu": nn.functional.relu, "gelu": nn.functional.gelu}  # which a transformer's layers hold


def _kinds(base: type[nn.Module]) -> dict[str, type[nn.Module]]:
    heirs = [heir for heir in base.__subclasses__() if heir.__module__.startswith("torch.nn.modules.")]
    return {name: kind for heir in heirs for name, kind in ({heir.__name__: heir} | _kinds(heir)).items()}


KINDS = _kinds(nn.Module) | {kind.__name__: kind for kind in (Built, Encoder, Masked)}


def to_data(network: Callable[..., Tensor], inputs: int, outputs: int) -> dict[str, Any]:
    """A class that the algorithm made by itself is rebuilt as the user's `network(inputs, outputs)`."""
    if not isinstance(network, nn.Module):
        return {"kind": "function"}
    return _described(network, ("network", (inputs, outputs)))


def _described(module: Any, recipe: tuple[str, tuple] | None = None, in_one_piece: bool = False) -> dict[str, Any]:
    """Whole if possible. If not, its weights, and the role and arguments of the builder that makes it again."""
    is_mlp = type(module) is nn.Sequential and len(module) > 1 and type(module[0]) is type(module[-1]) is nn.Linear
    if is_mlp and not recipe and not in_one_piece:  # whose activation may be the user's own
        recipe = "network", (module[0].in_features, module[-1].out_features)
    try:
        return _whole(module, in_one_piece or isinstance(module, Built))
    except ValueError:
        if recipe is None:
            raise
        return {"kind": "own", "role": recipe[0], "arguments": recipe[1], "state": module.state_dict()}


def _whole(module: Any, in_one_piece: bool) -> dict[str, Any]:
    state = vars(module)
    # Exact types only: a subclass, or a hook, may compute something else with the same weights.
    if KINDS.get(type(module).__name__) is not type(module) or any(state[name] for name in HOOKS):
        raise ValueError
    own = {name: value for name, value in state.items() if name not in BOOKKEEPING}
    functions = {name: value.__name__ for name, value in own.items() if any(value is f for f in FUNCTIONS.values())}
    recipe = (module.role, module.arguments) if isinstance(module, Built) else None
    return {
        "kind": type(module).__name__,
        "attributes": plain(own | functions),
        "functions": functions,
        "tensors": {"_parameters": dict(state["_parameters"]), "_buffers": dict(state["_buffers"])},
        "children": {name: _described(child, recipe, in_one_piece) for name, child in state["_modules"].items()},
    }


def from_data(data: dict[str, Any], builders: Mapping[str, Builder | None], strict: bool) -> Any:
    """A part that cannot be rebuilt raises its error now if `strict`, and otherwise on its first use."""
    if data["kind"] in KINDS:
        module = object.__new__(KINDS[data["kind"]])
        children = {name: from_data(child, builders, strict) for name, child in data["children"].items()}
        functions = {name: FUNCTIONS[key] for name, key in data["functions"].items()}
        state = vars(nn.Module()) | data["attributes"] | functions | data["tensors"] | {"_modules": children}
        module.__setstate__(state)  # as unpickling would, so that a later PyTorch fills in what it adds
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
