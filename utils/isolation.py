"""Keeps the global state of a run, or of one environment, apart from everybody else's."""

import pickle
import random
from functools import partial
from typing import Any

import numpy as np
import torch


class Isolation:
    """Inside `with`, the global generators continue this object's own streams, and PyTorch has one thread and `dtype`.

    It swaps its state with the global one, so a `with` inside a `with` gives the caller's back for a while.
    """

    def __init__(self, seed: int, device: str | torch.device = "cpu", dtype: torch.dtype = torch.float32) -> None:
        # Each slot has a getter, a setter, and the state that is not in use.
        self.slots: dict[str, list[Any]] = {
            "python": [random.getstate, random.setstate, random.Random(seed).getstate()],
            "numpy": [np.random.get_state, np.random.set_state, np.random.RandomState(seed % 2**32).get_state()],
            "torch": [torch.get_rng_state, torch.set_rng_state, torch.Generator().manual_seed(seed).get_state()],
            "dtype": [torch.get_default_dtype, torch.set_default_dtype, dtype],
            "threads": [torch.get_num_threads, torch.set_num_threads, 1],
        }
        if (device := torch.device(device)).type != "cpu":
            module, state = torch.get_device_module(device), torch.Generator(device).manual_seed(seed).get_state()
            accessors = [partial(each, device=device) for each in (module.get_rng_state, module.set_rng_state)]
            self.slots[device.type] = [*accessors, state]
        self._first_states = {name: slot[2] for name, slot in self.slots.items()}

    def __enter__(self, *_: object) -> None:
        for slot in self.slots.values():
            replaced = slot[0]()
            slot[1](slot[2])
            slot[2] = replaced

    __exit__ = __enter__

    def narrowed(self) -> "Isolation | None":
        """The first call drops the generators not used so far, and a dtype of float32, so that it swaps quickly."""
        if not self.slots.pop("threads", None):
            return self
        for name, (_, _, state) in list(self.slots.items()):
            first: Any = torch.float32 if name == "dtype" else self._first_states[name]
            if state.equal(first) if isinstance(state, torch.Tensor) else pickle.dumps(state) == pickle.dumps(first):
                del self.slots[name]
        if "numpy" in self.slots:  # handing over the generator is far quicker than copying its state
            np.random.RandomState(generator := np.random.MT19937()).set_state(self.slots["numpy"][2])
            self.slots["numpy"] = [np.random.get_bit_generator, np.random.set_bit_generator, generator]  # type: ignore[attr-defined]
        return self if self.slots else None

    def generators(self) -> dict[str, Any]:
        """The states of the generators that are in use now."""
        return {name: slot[0]() for name, slot in self.slots.items() if name not in ("dtype", "threads")}

    def set_generators(self, states: dict[str, Any]) -> None:
        """Reverses `generators`, also for states that were saved as tensors."""
        states = states | {"numpy": (states["numpy"][0], np.asarray(states["numpy"][1]), *states["numpy"][2:])}
        for name in states.keys() & self.slots.keys():
            self.slots[name][1](states[name])
