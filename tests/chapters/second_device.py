"""A second device for machines that have none. It answers to "mps", and its tensors are marked CPU tensors.

Like a GPU, it refuses an operation that mixes devices, and `.numpy()`, and it has a random generator of its own. Like
Apple's, it has no float64. It says nothing about a real device's kernels or speed.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("mps")
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "__deepcopy__", "view_as", "expand_as"}
DRAWS = ("rand", "normal", "uniform", "exponential", "multinomial", "bernoulli")


def is_there(tensor):
    """The mark is on the storage, so that views share it."""
    return hasattr(tensor.untyped_storage(), "on_second_device")


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def marked(result):
    for tensor in tensors_in(result):
        if tensor.dtype == torch.float64:
            raise TypeError("The second device has no float64.")
        tensor.untyped_storage().on_second_device = True
    return result


class SecondDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.random_state = torch.Generator().get_state()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu") and is_there(args[0]):
            return DEVICE if function.__self__.__name__ == "device" else False
        if name == "cpu":
            return function(*args, **kwargs).clone() if is_there(args[0]) else args[0]
        if name == "to" and (place := next(filter(_names_a_device, args[1:]), None)) is not None:
            args = tuple(each for index, each in enumerate(args) if index == 0 or each is not place)
            if isinstance(place, torch.Tensor):
                kwargs["dtype"], place = place.dtype, DEVICE if is_there(place) else "cpu"
            elif len(args) > 1:
                args, kwargs["dtype"] = args[:1], args[1]
            kwargs["device"] = place
        if kwargs.get("device") is not None and name != "_parse_to":
            goes_there = torch.device(kwargs["device"]).type == DEVICE.type
            result = self.call(function, args, kwargs | {"device": "cpu"}, goes_there)
            if is_there(result) == goes_there:
                return result
            return marked(result.clone()) if goes_there else result.clone()
        tensors = tensors_in(args[:1] if name in MAY_MIX else (args, kwargs))
        if not any(map(is_there, tensors)):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("A tensor on the second device cannot become a NumPy array.")
        # A GPU takes a CPU tensor as an index, or as a single number that it only reads.
        is_indexing, is_in_place = name in ("__getitem__", "__setitem__"), name[-1] == "_" != name[0]
        here = [] if is_indexing else [tensor for tensor in tensors if tensor.ndim and not is_there(tensor)]
        if here or ((is_indexing or is_in_place) and not is_there(tensors[0])):
            raise RuntimeError(f"`{name}` was given tensors on two devices.")
        return marked(self.call(function, args, kwargs, there=True))

    def call(self, function, args, kwargs, there):
        if not (there and function.__name__.startswith(DRAWS)):
            return function(*args, **kwargs)
        with torch.random.fork_rng([], device_type="cpu"):
            torch.set_rng_state(self.random_state)
            result = function(*args, **kwargs)
            self.random_state = torch.get_rng_state()
        return result


def _names_a_device(argument):
    return isinstance(argument, str | torch.device | torch.Tensor)


class GeneratorAnywhere(torch.Generator):
    def __new__(cls, device=None):
        return super().__new__(cls)


@contextmanager
def second_device():
    mode = SecondDevice()
    module = {
        "is_available": lambda: True,
        "get_rng_state": lambda device=None: mode.random_state,
        "set_rng_state": lambda state, device=None: setattr(mode, "random_state", state),
    }
    with patch.multiple(torch.mps, **module), patch.object(torch, "Generator", GeneratorAnywhere), mode:
        yield DEVICE.type
