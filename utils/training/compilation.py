"""Runs a plain update as one compiled graph. This is the only module that depends on PyTorch's internals.

A graph holds tensor operations alone, so it stands for the function only while every Python value that the function
reads is what it was. `_Guard` finds those values and checks them before each call. `_Recorder` makes the graph.
"""

import dis
import gc
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NoReturn
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, fx
from torch._inductor import compile_fx, cpp_builder
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

PLAIN_CALLS = 16  # with arguments of one kind and no change in between, before a graph is worth its making
MOST_CHANGES = 8  # of Python values, and of the kind of arguments
_UNREPEATABLE = ("random.", "numpy.random.", "time.", "datetime.", f"{__name__}.")
_LINKS = ("__self__", "__func__", "__defaults__", "__kwdefaults__", "func", "args", "keywords", "fget")
_READS = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__", "__repr__"}


def _refuse(cause: str) -> NoReturn:
    raise ValueError(f"compile=True cannot capture this function: {cause}. Change that, or train without it.")


def _is_own(module: str | None) -> bool:
    return str(module).partition(".")[0] not in ("torch", "numpy", *sys.stdlib_module_names)


def _holds_tensors(tree: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in tree_leaves(tree))


class _Guard:
    """Conditions, as Python source, on all that `function` can reach through the names in the code that it ran."""

    def __init__(self, function: Callable | None, ran: dict[CodeType, dict]) -> None:
        own = {code: space for code, space in ran.items() if _is_own(space.get("__name__"))}
        self.names, self.own_names = ({n for c in codes for n in (*c.co_names, *c.co_consts)} for codes in (ran, own))
        self.found: dict[str, Any] = {}  # the objects, under the names that the conditions use
        self.conditions = {"True": ""}  # each with the path to the value that it is about
        self.groups: list[dict] = []  # of the optimizers, whose step sizes are fed to the graph
        self._visit("self", function)
        for code, space in own.items():
            for step in dis.get_instructions(code):
                if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "IMPORT_NAME"):
                    source = sys.modules if step.opname == "IMPORT_NAME" else space
                    self._watch(step.argval, f"{self._name(source)}.get({step.argval!r})")
                if step.argval == "manual_seed" or (step.opname == "LOAD_GLOBAL" and step.argval in ("print", "open")):
                    _refuse(f"it uses `{step.argval}`, which a graph would not repeat")
        self.tensors = {id(value): value for value in self.found.values() if isinstance(value, Tensor)}
        self.parameters = [tensor for tensor in self.tensors.values() if tensor.requires_grad and tensor.is_leaf]
        self.memory = {tensor.untyped_storage().data_ptr() for tensor in self.tensors.values() if tensor.numel()}
        self.holds = eval(f"lambda: {' and '.join(self.conditions)}", self.found)  # far quicker than a loop

    def changed(self) -> str | None:
        return None if self.holds() else next(p for test, p in self.conditions.items() if not eval(test, self.found))

    def _name(self, value: Any, prefix: str = "held") -> str:
        self.found[f"{prefix}_{id(value)}"] = value
        return f"{prefix}_{id(value)}"

    def _watch(self, path: str, expression: str) -> None:
        value = eval(expression, self.found)
        test = "==" if type(value) in (int, float, bytes) else "is"
        self.conditions[f"{expression} {test} {self._name(value)}"] = path
        if f"visited_{id(value)}" not in self.found:
            self._visit(path, value)

    def _visit(self, path: str, value: Any) -> None:
        it, kind = self._name(value, "visited"), value if isinstance(value, type) else type(value)
        origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", kind.__module__)
        if isinstance(value, Iterator) or f"{origin}.".startswith(_UNREPEATABLE):
            _refuse(f"`{path}` is a clock, an iterator, a compiled function, or draws random numbers outside PyTorch")
        if isinstance(value, torch.optim.Optimizer):
            self.groups += [group for group in value.param_groups if isinstance(group.get("lr"), float | int)]
        if isinstance(value, Tensor):
            for part in ("data_ptr()", "requires_grad", *["_backward_hooks"] * value.requires_grad):
                self._watch(f"{path}.{part}", f"{it}.{part}")
        elif isinstance(value, np.ndarray | set):
            self._watch(path, f"repr({it}).encode()" if isinstance(value, set) else f"{it}.tobytes()")
        elif isinstance(value, dict | list | tuple | deque):
            self._watch(path, f"len({it})")
            for key in value if isinstance(value, dict) else range(len(value)):
                if not (any(value is group for group in self.groups) and key == "lr"):
                    item = f".get({self._name(key)})" if isinstance(value, dict) else f"[{key}]"
                    self._watch(f"{path}[{key if isinstance(key, str | int) else '...'!r}]", it + item)
        elif isinstance(value, FunctionType):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                self._watch(name, f"{self._name(cell)}.cell_contents" if cell != CellType() else "None")  # or unset
        classes = [base for base in kind.__mro__ if _is_own(base.__module__)]  # a library's classes do not change
        for name in (*_LINKS, *[slot for base in classes for slot in vars(base).get("__slots__", ())]):
            if value is not kind and hasattr(kind, name):
                self._watch(path if name in _LINKS else f"{path}.{name}", f"getattr({it}, {name!r}, None)")
        spaces = [vars(owner) for owner in (value, *classes) if hasattr(owner, "__dict__")]
        by_any_name = _is_own(origin) and self.own_names & {"getattr", "vars", "__dict__", "asdict"}
        names = self.own_names if isinstance(value, ModuleType | type) and not classes else self.names
        for name in [n for space in spaces for n in space if n in names or (by_any_name and n[:2] != "__")]:
            for space in spaces:
                self._watch(f"{path}.{name}", f"{self._name(space)}.get({name!r})")


class _NumbersStayTensors(torch.overrides.TorchFunctionMode):
    """Lets an optimizer compute with its step size and its count as tensors, and refuses any other look at a value."""

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs, caller = func.__name__, dict(kwargs or {}), sys._getframe(1)
        if name == "item" and caller.f_globals.get("__name__", "").startswith("torch.optim"):
            return args[0].double()
        copies = name in ("tensor", "as_tensor", "new_tensor", "asarray")
        if name in _READS or (copies and _holds_tensors([arg for arg in args if isinstance(arg, list | tuple)])):
            _refuse(f"{caller.f_code.co_name} reads a tensor or a float argument by `{name}`, as `if` and .item() do")
        if name == "__rpow__" and isinstance(args[1], float) and args[1] > 0 and args[0].dtype == torch.float64:
            return (args[0] * np.log(args[1])).exp()  # Inductor would work out a power again for every weight
        if name == "_foreach_norm":  # which Inductor would hand back to Python
            return [torch.linalg.vector_norm(tensor, *args[1:], **kwargs) for tensor in args[0]]
        factor = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}.get(name.rstrip("_"), "")
        if isinstance(kwargs.get(factor), Tensor):
            args = (args[0], args[1] * kwargs.pop(factor), *args[2:])
        return func(*args, **kwargs)


@torch.library.custom_op("deep_rl::product", mutates_args=())
def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """By oneDNN, which is slow to start but up to twice as fast as PyTorch's default."""
    return torch.ops.mkldnn._linear_pointwise.default(left, right.t(), bias, "none", [], "")


_product.register_fake(lambda left, right, bias=None: left.new_empty(len(left), right.shape[1]))


class _Recorder(TorchDispatchMode):
    """Runs tensor operations and writes them into a graph. Random draws become inputs, made in order before it."""

    def __init__(self, given: list[Tensor], known: dict[int, Tensor]) -> None:
        super().__init__()
        self.graph, self.known, self.inputs = fx.Graph(), known, list[Tensor]()
        self.nodes: dict[int, tuple[fx.Node, Tensor]] = {}  # holding each tensor keeps its id from being reused
        self.draws: dict[int, Callable] = {}  # by their place among the inputs
        for tensor in given:
            self.node(tensor, is_input=True)

    def node(self, tensor: Tensor, is_input: bool = False) -> fx.Node:
        if is_input or id(tensor) not in self.nodes:
            if not is_input and id(tensor) not in self.known:
                _refuse(f"it uses a tensor of shape {tuple(tensor.shape)} that no variable or attribute leads to")
            self.nodes[id(tensor)] = self.graph.placeholder(f"input_{len(self.inputs)}"), tensor
            self.inputs.append(tensor)
        return self.nodes[id(tensor)][0]

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs, aten = func.overloadpacket.__name__, kwargs or {}, torch.ops.aten
        picks = name == "index" and all(index is None or index.element_size() > 1 for index in args[1])
        if torch.Tag.data_dependent_output in func.tags or (torch.Tag.dynamic_output_shape in func.tags and not picks):
            _refuse(f"a number or a shape depends on a tensor's values (`{name}`), as in x[mask]: use torch.where")
        if name == "lift_fresh":  # a constant, which the function may go on to change in place
            self.node(args[0], is_input=True)
            func = aten.clone.default
        elif torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name:
            blanks = int(name.endswith(("_", "_like")))  # normal_ and randn_like take only a shape from a tensor
            if _holds_tensors((args[blanks:], kwargs)):
                _refuse(f"its random draw `{name}` depends on a tensor's values: build it from torch.rand or randn")
            draw = partial(func, *map(torch.empty_like, args[:blanks]), *args[blanks:], **kwargs)
            self.draws[len(self.inputs)], kwargs = draw, {}
            self.node(drawn := draw(), is_input=True)
            func, args = (aten.copy_.default, (args[0], drawn)) if name[-1] == "_" else (aten.clone.default, (drawn,))
        elif name in ("mm", "addmm") and not kwargs and _suits_onednn(*args[-2:], *args[:-2]):
            func, args = torch.ops.deep_rl.product.default, (*args[-2:], *args[:-2])
        result = func(*args, **kwargs)
        if func.namespace != "profiler":
            node = self.graph.call_function(func, *tree_map_only(Tensor, self.node, (args, kwargs)))
            for index, part in enumerate(result) if isinstance(result, tuple | list) else [(None, result)]:
                self.nodes[id(part)] = node if index is None else fx.Proxy(node)[index].node, part  # type: ignore
        return result


def _suits_onednn(left: Tensor, right: Tensor, *bias: Tensor) -> bool:
    usable = left.is_cpu and left.dtype == torch.float32 and torch.backends.mkl.is_available()
    plain_bias = all(row.shape == right.shape[1:] and row.is_contiguous() for row in bias)
    return usable and plain_bias and min(*left.shape, *right.shape) >= 16 and len(left) * right.numel() >= 2**21


def _build(graph: fx.GraphModule, inputs: list[Tensor], moving: list[int]) -> Any:
    """Inductor's C++ for the graph, or CUDA graphs, which copy in only the inputs at the `moving` places."""
    if inputs[0].is_cpu:
        options = {"compile_threads": 1, "cpp_wrapper": True, "size_asserts": False}
        context = torch._guards.TracingContext(torch._subclasses.FakeTensorMode(shape_env=ShapeEnv()))  # for its cache
        with torch.no_grad(), torch._guards.tracing(context):
            return compile_fx.compile_fx(graph, list(inputs), config_patches=options, ignore_shape_env=True)
    for tensor in [tensor for index, tensor in enumerate(inputs) if index not in moving]:
        torch._dynamo.mark_static_address(tensor)
    replay = torch.no_grad()(torch.compile(graph.forward, fullgraph=True, dynamic=False, mode="reduce-overhead"))
    return lambda *given: [output.clone() for output in replay(*given)]


def _capture(function: Callable, passed: tuple, fed: list[Tensor], guard: _Guard) -> tuple[Any, Callable]:
    """Makes one real call. Returns its result, and a function that does the same when it is `fed` other tensors."""
    before, packed = [parameter.grad for parameter in guard.parameters], fed[0]
    fed = [t if any(t is old for old in [packed, *before]) else t.detach() for t in fed]  # one may be passed twice
    with ExitStack() as stack:
        recorder = stack.enter_context(_Recorder(fed, guard.tensors))
        given, numbers = iter(fed[1:]), iter(packed.unbind())  # the step sizes, then the float arguments
        rates = list(zip(guard.groups, numbers, strict=False))
        for group, rate in rates:  # Inductor fuses an optimizer's plain loop with what surrounds it
            stack.enter_context(patch.dict(group, lr=rate, foreach=False, fused=False))
        stack.enter_context(patch.object(torch.distributions.Distribution, "_validate_args", False))
        args, named = tree_map_only((Tensor, float), lambda x: next(given if torch.is_tensor(x) else numbers), passed)
        with _NumbersStayTensors():
            results, layout = tree_flatten(result := function(*args, **dict(named)))
        if packed._version or any(group["lr"] is not rate for group, rate in rates):
            _refuse("it changes an optimizer's `lr` or a float argument, which must be done outside it")
        written = [p for p, old in zip(guard.parameters, before, strict=True) if p.grad is not old]
        values: list[Any] = [*results, *[parameter.grad for parameter in written]]
        places = [index for index, value in enumerate(values) if isinstance(value, Tensor)]
        recorder.graph.output([recorder.node(values[index].detach().clone()) for index in places])
    if others := [part for part in results if not isinstance(part, Tensor | int | float | str | None)]:
        _refuse(f"it returns a {type(others[0]).__name__}, and may return only tensors, or tuples and dicts of them")
    if not written and any(values[index].requires_grad for index in places):
        _refuse("it returns a tensor that needs gradients: call backward inside it, or call it under torch.no_grad()")
    inputs, draws = [tensor.detach() for tensor in recorder.inputs], recorder.draws
    graph = _build(fx.GraphModule({}, recorder.graph), inputs, moving=[*range(len(fed)), *draws])

    def run(fed: list[Tensor]) -> Any:
        inputs[: len(fed)] = fed
        for index, draw in draws.items():
            inputs[index] = draw()
        for index, output in zip(places, graph(*inputs), strict=True):
            values[index] = output
        for parameter, gradient in zip(written, values[len(results) :], strict=True):
            parameter.grad = gradient
        return tree_unflatten(values[: len(results)], layout)

    return result, run


def _kind(value: Any, tensors: list[Tensor], floats: list[float]) -> Any:
    """What a graph takes for granted about an argument. What it is fed instead goes into the two lists."""
    if isinstance(value, Tensor) and not value.requires_grad:
        tensors.append(value)
        return value.shape, value.stride(), value.dtype, value.device
    if isinstance(value, float):
        floats.append(value)
        return float
    if not isinstance(value, tuple | int | str | np.bool_ | None):
        _refuse(f"it is passed a {type(value).__name__}, and takes numbers, tuples and tensors that need no gradient")
    return type(value), *([_kind(part, tensors, floats) for part in value] if isinstance(value, tuple) else [value])


def compiled(function: Callable, device: torch.device) -> Callable:
    """A function that does what `function` does, faster, or raises a ValueError that says why it cannot."""
    try:
        _ = device.type == "cpu" and cpp_builder.get_cpp_compiler()
    except RuntimeError as error:
        ways = "`apt install g++` on Linux, `xcode-select --install` on macOS, Visual Studio's Build Tools on Windows"
        raise RuntimeError(f"compile=True needs a C++ compiler. Install one: {ways}.") from error
    guard, changes, ran = _Guard(None, {}), 0, dict[CodeType, dict]()  # each piece of code with its globals
    graphs, calls = dict[tuple, Callable](), Counter[tuple]()  # for each kind of arguments and gradients

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        nonlocal guard, changes, graphs, calls
        arguments, gradients = (args, tuple(kwargs.items())), [parameter.grad for parameter in guard.parameters]
        tensors, floats = list[Tensor](), [group["lr"] for group in guard.groups]
        key = _kind(arguments, tensors, floats), torch.is_grad_enabled(), *[old is None for old in gradients]
        if not (changed := guard.changed()) and calls[key] >= PLAIN_CALLS:
            if not guard.memory.isdisjoint([tensor.untyped_storage().data_ptr() for tensor in tensors]):
                _refuse("an argument shares its memory with a tensor that it reaches by itself: pass a .clone()")
            fed = [torch.tensor([*floats, 0.0], device=device), *tensors, *[g for g in gradients if g is not None]]
            if key in graphs:
                return graphs[key](fed)
            result, graphs[key] = _capture(function, arguments, fed, guard)
            return result
        known = len(ran)  # a plain call follows, which shows what code the function runs
        with ExitStack() as stack:  # a first call may import modules, and the collector may run anyone's code
            stack.callback(gc.enable if gc.isenabled() else gc.disable)
            stack.callback(sys.settrace, sys.gettrace())
            gc.disable()
            sys.settrace((lambda frame, *_: ran.update({frame.f_code: frame.f_globals})) if calls[key] else None)
            result = function(*args, **kwargs)
        calls[key] += 1
        if len({kind for kind, *_ in calls}) > MOST_CHANGES:
            _refuse("its arguments keep changing their shapes, or a whole number does, and each kind needs a graph")
        changed = changed or guard.changed()
        if (changes := changes + bool(changed)) > MOST_CHANGES:
            _refuse(f"`{changed}` keeps changing. Pass it as a float or a bool, or change a tensor in place")
        if changed or len(ran) > known:
            guard, graphs, calls = _Guard(function, ran), {}, Counter()
        return result

    return dispatch
