"""Seeding an environment, and running one in a process of its own. That process need not import PyTorch."""

import atexit
import copy
import pickle
import random
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from utils.processes import Worker, outcome, stop

GLOBAL_SEEDERS: dict[Any, Any] = {random: random.seed, np.random: np.random.seed}
INFO_KEYS = "action_mask", "is_success"


def reset(env: gym.Env, seed: int | None) -> Any:
    """A seed also covers the spaces, and `self.np_random` even if the environment's own `reset` forgets to."""
    if seed is not None:
        gym.Env.reset(inner := env.unwrapped, seed=seed)
        attributes = {name: value for kind in reversed(type(inner).__mro__) for name, value in vars(kind).items()}
        for number, (name, space) in enumerate((attributes | vars(inner)).items()):
            if isinstance(space, gym.Space):
                vars(inner)[name] = space = copy.deepcopy(space)  # other copies may hold the same one
                space.seed(int(np.random.default_rng([seed, number + 1]).integers(2**31)))
    # Many environments pass their seed on to a global generator, where None would mean "start from the clock".
    for module, seeder in GLOBAL_SEEDERS.items():
        vars(module)["seed"] = lambda seed=None, seeder=seeder: seed is None or seeder(seed)
    try:
        return with_mask(env, env.reset(seed=seed))
    finally:
        for module, seeder in GLOBAL_SEEDERS.items():
            vars(module)["seed"] = seeder


def with_mask(env: gym.Env, result: Any) -> Any:
    """The result of `reset` or `step`, with `info["action_mask"]` also if the mask is given as other libraries ask."""
    if not (isinstance(result, tuple | list) and isinstance(info := result[-1], dict)) or "action_mask" in info:
        return result
    mask = result[0].get("action_mask") if isinstance(result[0], dict) else None
    mask = info.get("action_masks", mask)
    if mask is None and env.has_wrapper_attr("action_masks") and not (len(result) == 5 and np.any(result[2])):
        mask = env.get_wrapper_attr("action_masks")()
    return result if mask is None else (*result[:-1], info | {"action_mask": mask})


class HostedEnv:
    """Stands in for the environment that the pickled `factory` makes in another process."""

    def __init__(self, factory: bytes, seed: int, dtype: str) -> None:
        # The first call makes the environment, so that all the copies start at once.
        self._worker, self._jobs = Worker(), [(_make, factory, seed, dtype)]

    def call(self, method: str, argument: Any) -> Any:
        """Waits without holding Python's lock, so threads can wait for several at once."""
        jobs, self._jobs = [*self._jobs, (_call, method, argument)], []
        for function, *arguments in jobs:
            self._worker.send(pickle.dumps(function), *arguments)
            result = outcome(self._worker.reply())
        return result

    def close(self) -> None:
        stop([self._worker], patience=5 if self._worker.is_busy else 60)


_env: gym.Env  # set only in a hosting process


def _make(factory: bytes, seed: int, dtype: str) -> None:
    global _env
    make = pickle.loads(factory)
    if dtype != "float32":
        import torch  # Slow to import.

        torch.set_default_dtype(getattr(torch, dtype))
    _seed_globals(seed + 1)
    _env = make()
    atexit.register(_env.close)
    _seed_globals(seed)


def _seed_globals(seed: int) -> None:
    for seeder in [*GLOBAL_SEEDERS.values(), *([sys.modules["torch"].manual_seed] if "torch" in sys.modules else [])]:
        seeder(seed)


def _call(method: str, argument: Any) -> Any:
    result = reset(_env, argument) if method == "reset" else with_mask(_env, _env.step(argument))
    if isinstance(result, tuple | list) and isinstance(info := result[-1], dict):  # the rest of it may not pickle
        return (*result[:-1], {key: info[key] for key in INFO_KEYS if key in info})
    return result
