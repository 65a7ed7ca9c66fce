"""Runs a plain update as one compiled graph. This is the only module that depends on PyTorch's internals.

A graph holds tensor operations alone, so it stands for the function only while every Python value that the function
reads is what it was. `_Guard` finds those values and checks them before each call. `_Recorder` makes the graph.
"""

import dis
import random
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial, wraps
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NoReturn
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, fx
from torch._inductor import cpp_builder, exc
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

PLAIN_CALLS = 16  # with the same kind of arguments and no change in between, before a graph is worth its making
MOST_CHANGES = 6  # of Python values, and of kinds of arguments
LARGE = 128  # oneDNN multiplies matrices with no side below this
_LIBRARIES = {"torch", "numpy", *sys.stdlib_module_names}
_UNREPEATABLE = ("random.", "numpy.random.", "time.", "datetime.", f"{__name__}.")
_LINKS = ("__self__", "__func__", "__defaults__", "__kwdefaults__", "func", "args", "keywords", "fget")
_READS = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__", "__repr__"}
_FILLS = {"normal_", "uniform_", "exponential_", "bernoulli_", "random_"}
aten = torch.ops.aten


def _refuse(cause: str) -> NoReturn:
    raise ValueError(f"compile=True cannot capture this function: {cause}. Change that, or train without compile=True.")


def _is_own(module: str | None) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES


class _Guard:
    """Conditions on all that `function` can reach through the names in the code that it ran."""

    def __init__(self, function: Callable, ran: dict[CodeType, dict]) -> None:
        own = {code: space for code, space in ran.items() if _is_own(space.get("__name__"))}
        self.names = {name for code in ran for name in code.co_names}
        self.own_names = {name for code in own for name in (*code.co_names, *code.co_consts) if isinstance(name, str)}
        self.found: dict[str, Any] = {}
        self.conditions: dict[str, str] = {}
        self.groups: list[dict] = []  # of the optimizers, whose step sizes are fed to the graph
        self.queue = deque([("self", function)])
        for code, space in own.items():
            for step in dis.get_instructions(code):
                if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "IMPORT_NAME"):
                    source = sys.modules if step.opname == "IMPORT_NAME" else space
                    self._watch(step.argval, f"{self._name(source)}.get({step.argval!r})")
        for name in self.own_names & {"print", "open", "manual_seed"}:
            _refuse(f"it uses `{name}`, which a graph would not repeat")
        seen: dict[int, Any] = {}
        while self.queue:
            path, value = self.queue.popleft()
            if id(value) not in seen:
                seen[id(value)] = value
                self._visit(path, value, self._name(value))
        self.tensors = {key: value for key, value in seen.items() if isinstance(value, Tensor)}
        self.holds = eval(f"lambda: {' and '.join(['True', *self.conditions])}", self.found)  # ten times a loop's speed

    def changed(self) -> str | None:
        """The first value that is no longer what it was."""
        return None if self.holds() else next(p for test, p in self.conditions.items() if not eval(test, self.found))

    def _name(self, value: Any) -> str:
        self.found[f"v{id(value)}"] = value
        return f"v{id(value)}"

    def _watch(self, path: str, expression: str) -> None:
        value = eval(expression, self.found)
        self.conditions[f"{expression} {'==' if type(value) in (int, float, bytes) else 'is'} {self._name(value)}"] = (
            path
        )
        self.queue.append((path, value))

    def _visit(self, path: str, value: Any, it: str) -> None:
        origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        if isinstance(value, Iterator | random.Random) or f"{origin or type(value).__module__}.".startswith(
            _UNREPEATABLE
        ):
            _refuse(f"`{path}` is a clock, an iterator, a compiled function, or draws random numbers outside PyTorch")
        if isinstance(value, Tensor):
            for part in ("data_ptr()", "requires_grad", *["_backward_hooks"] * value.requires_grad):
                self._watch(f"{path}.{part}", f"{it}.{part}")
            return
        if isinstance(value, torch.optim.Optimizer):
            self.groups += [group for group in value.param_groups if isinstance(group.get("lr"), float | int)]
        if isinstance(value, np.ndarray | set | bytearray):
            self._watch(path, f"{it}.tobytes()" if isinstance(value, np.ndarray) else f"repr({it}).encode()")
        elif isinstance(value, dict | list | tuple | deque):
            self._watch(path, f"len({it})")
            for key in value if isinstance(value, dict) else range(len(value)):
                if not (isinstance(key, str) and key == "lr" and any(value is group for group in self.groups)):
                    item = f".get({self._name(key)})" if isinstance(value, dict) else f"[{key}]"
                    self._watch(f"{path}[{key if isinstance(key, str | int) else '...'!r}]", it + item)
        elif isinstance(value, FunctionType):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with suppress(ValueError):  # a variable that has no value yet
                    self._watch(name, f"{self._name(cell)}.cell_contents")
        classes = [c for c in (value if isinstance(value, type) else type(value)).__mro__ if _is_own(c.__module__)]
        self.queue += [(c.__name__, c) for c in classes]
        shared = {name: member for c in classes for name, member in vars(c).items()}
        slots = [name for name, member in shared.items() if isinstance(member, MemberDescriptorType)]
        for name in () if isinstance(value, type) else (*_LINKS, *slots):
            if hasattr(type(value), name) and getattr(value, name, None) is getattr(value, name, None):
                self._watch(f"{path}.{name}" if name in slots else path, f"getattr({it}, {name!r}, None)")
        if hasattr(value, "__dict__") and (classes or not isinstance(value, type)):
            names = self.own_names if isinstance(value, ModuleType) else self.names | self.own_names
            by_any_name = self.own_names & {"getattr", "vars", "__dict__", "asdict"} and _is_own(origin)
            for name in (*vars(value), *shared):
                if name in names or (by_any_name and not name.startswith("__")):
                    self._watch(f"{path}.{name}", f"{self._name(vars(value))}.get({name!r})")


class _NumbersStayTensors(TorchFunctionMode):
    """Lets an optimizer compute with its step size and its count as tensors, and refuses any other look at a value."""

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "item" and sys._getframe(1).f_globals.get("__name__", "").startswith("torch.optim"):
            return args[0].double()
        listed = name in ("tensor", "as_tensor", "new_tensor", "asarray") and isinstance(args[-1], list | tuple)
        if name in _READS or (listed and any(isinstance(leaf, Tensor) for leaf in tree_leaves(args[-1]))):
            _refuse(f"it reads a tensor or a float argument into Python (`{name}`), as .item(), `if` and math.exp do")
        if name == "__rpow__" and isinstance(args[1], float) and args[1] > 0 and args[0].dtype == torch.float64:
            return (args[0] * np.log(args[1])).exp()  # Inductor would work out a power again for every weight
        factor = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}.get(name.rstrip("_"))
        if isinstance(kwargs.get(factor), Tensor):
            args = (args[0], args[1] * kwargs.pop(factor), *args[2:])
        return func(*args, **kwargs)


class _Recorder(TorchDispatchMode):
    """Runs tensor operations and writes them into a graph. Random draws become inputs, made in order before it."""

    def __init__(self, arguments: list[Tensor], known: dict[int, Tensor]) -> None:
        super().__init__()
        self.graph, self.known = fx.Graph(), known
        self.nodes: dict[int, tuple[fx.Node, Tensor]] = {}  # holding each tensor keeps its id from being reused
        self.inputs: list[Tensor] = []
        self.draws: dict[int, Callable] = {}  # by their place among the inputs
        self.start = self.graph.output(())
        for tensor in arguments:
            self._add_input(tensor)

    def _add_input(self, tensor: Tensor) -> None:
        with self.graph.inserting_before(next(node for node in self.graph.nodes if node.op != "placeholder")):
            self.nodes[id(tensor)] = self.graph.placeholder(f"input_{len(self.inputs)}"), tensor
        self.inputs.append(tensor)

    def node(self, tensor: Tensor) -> fx.Node:
        if id(tensor) not in self.nodes:
            if id(tensor) not in self.known:
                _refuse(f"it uses a tensor of shape {tuple(tensor.shape)} that no variable or attribute leads to")
            self._add_input(tensor)
        return self.nodes[id(tensor)][0]

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs, run = func.overloadpacket.__name__, kwargs or {}, partial(self.__torch_dispatch__, types=types)
        picks = name == "index" and all(index is None or index.dtype in (torch.int64, torch.int32) for index in args[1])
        if torch.Tag.data_dependent_output in func.tags or (torch.Tag.dynamic_output_shape in func.tags and not picks):
            _refuse(f"a number or a shape depends on a tensor's values (`{name}`), as in x[mask]: use torch.where")
        if name == "lift_fresh":  # a constant, which the function may go on to change in place
            self._add_input(args[0])
            func = aten.clone.default
        elif name == "multinomial" and args[1] == 1:  # as PyTorch itself draws it
            with self:
                return (args[0] / torch.empty_like(args[0]).exponential_(**kwargs)).argmax(-1, keepdim=True)
        elif func is aten.normal.Tensor_Tensor:
            with self:
                return torch.empty_like(args[0] + args[1]).normal_(**kwargs) * args[1] + args[0]
        elif torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name:
            blank = name in _FILLS or name.endswith("_like")
            if any(isinstance(leaf, Tensor) for leaf in tree_leaves((args[blank:], kwargs))):
                _refuse(f"its random draw `{name}` depends on a tensor's values: build it from torch.rand or randn")
            draw = partial(func, *[torch.empty_like(like) for like in args[:blank]], *args[blank:], **kwargs)
            self.draws[len(self.inputs)] = draw
            self._add_input(draw())
            func, args = (aten.copy_.default, args[:1]) if name in _FILLS else (aten.clone.default, ())
            args, kwargs = (*args, self.inputs[-1]), {}
        elif name in ("mm", "addmm") and not kwargs and _suits_onednn(*args[-2:]):
            with self:
                product = torch.ops.mkldnn._linear_pointwise(args[-2], args[-1].t().contiguous(), None, "none", [], "")
                return product + args[0] if name == "addmm" else product
        result = func(*args, **kwargs)
        if func.namespace != "profiler":
            inputs = tree_map_only(Tensor, self.node, (args, kwargs))
            with self.graph.inserting_before(self.start):
                node = self.graph.call_function(func, *inputs)
                for index, part in enumerate(result) if isinstance(result, tuple | list) else [(None, result)]:
                    if isinstance(part, Tensor):
                        self.nodes[id(part)] = node if index is None else fx.Proxy(node)[index].node, part
        return result


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    usable = left.is_cpu and left.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    return usable and min(*left.shape, *right.shape) >= LARGE


def _build(graph: fx.GraphModule, inputs: list[Tensor], moving: list[int], device: torch.device) -> Callable:
    """Inductor's C++ for the graph, or a CUDA graph that copies the `moving` inputs in."""
    if device.type == "cpu":
        options = {"compile_threads": 1, "cpp_wrapper": True, "size_asserts": False}
        with torch.no_grad(), torch._guards.tracing(torch._guards.TracingContext(FakeTensorMode(shape_env=ShapeEnv()))):
            return torch._inductor.compile(graph, inputs, options)
    if not all(tensor.is_cuda for tensor in inputs):
        _refuse("a CUDA graph needs every tensor on the GPU, so an optimizer needs fused=True")
    fixed = [tensor.clone() if index in moving else tensor for index, tensor in enumerate(inputs)]
    with torch.cuda.graph(recording := torch.cuda.CUDAGraph()):
        outputs = graph(*fixed)

    def replay(*given: Tensor) -> list[Tensor]:
        for index in moving:
            fixed[index].copy_(given[index])
        recording.replay()
        return [output.clone() for output in outputs]

    return replay


def _capture(call: Callable, arguments: Any, guard: _Guard, parameters: list[Tensor], device: torch.device) -> tuple:
    """Makes one real call. Returns its result, and a function that does the same for other arguments of this kind."""

    def gather(tensors: list[Tensor], floats: list[float]) -> list[Tensor]:
        return [*tensors, torch.tensor([*floats, *[group["lr"] for group in guard.groups], 0.0], device=device)]

    leaves, structure = tree_flatten(arguments)
    leaves = [leaf.detach() if isinstance(leaf, Tensor) else leaf for leaf in leaves]  # one may be passed twice
    before = [parameter.grad for parameter in parameters]
    tensors = [leaf for leaf in (*leaves, *before) if isinstance(leaf, Tensor)]
    *_, packed = given = gather(tensors, [leaf for leaf in leaves if isinstance(leaf, float)])
    with ExitStack() as stack:
        recorder = stack.enter_context(_Recorder(given, guard.tensors))
        numbers = iter(packed.unbind())
        leaves = [next(numbers) if isinstance(leaf, float) else leaf for leaf in leaves]
        rates = list(zip(guard.groups, numbers, strict=False))
        for group, rate in rates:  # Inductor fuses the plain loop of an optimizer with what surrounds it
            stack.enter_context(patch.dict(group, lr=rate, foreach=False, fused=group.get("fused") and packed.is_cuda))
        stack.enter_context(patch.object(torch.distributions.Distribution, "_validate_args", False))
        with _NumbersStayTensors():
            result = call(*tree_unflatten(leaves, structure))
        if packed._version or any(group["lr"] is not rate for group, rate in rates):
            _refuse("it changes an optimizer's `lr` or a float argument, which must be done outside it")
        written = [p for p, old in zip(parameters, before, strict=True) if p.grad is not old]
        results, layout = tree_flatten(result)
        values = [*results, *[parameter.grad for parameter in written]]
        places = [index for index, value in enumerate(values) if isinstance(value, Tensor)]
        recorder.start.args = ([recorder.node(values[index].detach().clone()) for index in places],)
    if not written and any(values[index].requires_grad for index in places):
        _refuse("it returns a tensor that needs gradients: call backward inside it, or call it under torch.no_grad()")
    inputs, draws, count = [tensor.detach() for tensor in recorder.inputs], recorder.draws, len(given)
    graph = _build(fx.GraphModule({}, recorder.graph), inputs, [*range(count), *draws], device)

    def run(tensors: list[Tensor], floats: list[float]) -> Any:
        inputs[:count] = gather(tensors, floats)
        for index, draw in draws.items():
            inputs[index] = draw()
        for index, output in zip(places, graph(*inputs), strict=True):
            values[index] = output
        for parameter, gradient in zip(written, values[len(results) :], strict=True):
            parameter.grad = gradient
        return tree_unflatten(values[: len(results)], layout)

    return result, run


def _describe(value: Any, tensors: list[Tensor], floats: list[float]) -> Any:
    """What a graph takes for granted about an argument. What it is fed instead goes into the two lists."""
    if isinstance(value, Tensor) and not value.requires_grad:
        tensors.append(value)
        return value.shape, value.stride(), value.dtype, value.device
    if isinstance(value, float):
        floats.append(value)
        return float
    if isinstance(value, tuple):
        return type(value), *[_describe(part, tensors, floats) for part in value]
    if not isinstance(value, int | str | np.bool_ | None):
        _refuse(f"it is passed a {type(value).__name__}, and takes numbers, tuples and tensors that need no gradient")
    return value


@dataclass
class _Version:
    """What is known of the function for one kind of arguments."""

    guard: _Guard | None = None
    run: Callable | None = None
    calm_calls: int = 0
    changes: int = 0


def compiled(function: Callable, device: torch.device) -> Callable:
    """A function that does what `function` does, faster, or raises a ValueError that says why it cannot."""
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"compile=True works on a CPU or with CUDA, not on {device}.")
    try:
        device.type == "cpu" and cpp_builder.get_cpp_compiler()
    except (exc.InvalidCxxCompiler, RuntimeError) as error:
        ways = "`apt install g++` on Linux, `xcode-select --install` on macOS, Visual Studio's Build Tools on Windows"
        raise RuntimeError(f"compile=True needs a C++ compiler. Install one: {ways}.") from error
    versions: dict[tuple, _Version] = defaultdict(_Version)
    parameters: list[Tensor] = []
    ran: dict[CodeType, dict] = {}

    def call(args: tuple, named: tuple) -> Any:
        return function(*args, **dict(named))

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        arguments, tensors, floats = (args, tuple(kwargs.items())), [], []
        kind, gradients = _describe(arguments, tensors, floats), [parameter.grad for parameter in parameters]
        version = versions[kind, torch.is_grad_enabled(), *[gradient is None for gradient in gradients]]
        if version.guard and version.guard.holds():
            if version.run:
                return version.run(tensors + [gradient for gradient in gradients if gradient is not None], floats)
            if version.calm_calls >= PLAIN_CALLS:
                result, version.run = _capture(call, arguments, version.guard, parameters, device)
                return result
        if len({key[0] for key in versions}) > 2 * MOST_CHANGES:
            _refuse("the shapes of its arguments, or a whole number among them, keep changing, and each needs a graph")
        changed, known, tracer = version.guard and version.guard.changed(), len(ran), sys.gettrace()
        sys.settrace(lambda frame, *_: ran.update({frame.f_code: frame.f_globals}))
        try:
            result = function(*args, **kwargs)
        finally:
            sys.settrace(tracer)
        changed = changed or (version.guard and version.guard.changed())
        version.calm_calls, version.changes = version.calm_calls + 1, version.changes + bool(changed)
        if version.changes > MOST_CHANGES:
            _refuse(f"`{changed}` keeps changing. Pass it as a float or a bool, or change a tensor in place")
        if changed or not version.guard or len(ran) > known:
            version.guard, version.run, version.calm_calls = _Guard(function, ran), None, 0
            trained = [tensor for tensor in version.guard.tensors.values() if tensor.requires_grad and tensor.is_leaf]
            parameters.extend({id(p): p for p in trained if all(p is not old for old in parameters)}.values())
        return result

    return dispatch
