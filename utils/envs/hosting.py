"""Seeding an environment, and running one in a process of its own. That process need not import PyTorch."""

import copy
import os
import pickle
import random
import sys
from contextlib import closing, suppress
from typing import Any

import gymnasium as gym
import numpy as np
from joblib.externals.loky.backend import get_context

from utils.processes import DIED, answer, outcome, serve_parent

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
        return env.reset(seed=seed)
    finally:
        for module, seeder in GLOBAL_SEEDERS.items():
            vars(module)["seed"] = seeder


class HostedEnv:
    """Stands in for the environment that the pickled `factory` makes in another process."""

    def __init__(self, factory: bytes, seed: int, dtype: str) -> None:
        context, self._greeting = get_context("loky"), [(factory, seed, dtype)]
        self._pipe, their_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(their_end, os.getpid()), daemon=True)
        with their_end:
            self._process.start()

    def call(self, method: str, argument: Any) -> Any:
        """Waits without holding Python's lock, so threads can wait for several at once."""
        try:
            if self._greeting:
                self._pipe.send(self._greeting.pop())
                outcome(self._pipe.recv_bytes())
            self._pipe.send((method, argument))
            reply = self._pipe.recv_bytes()
        except (EOFError, ConnectionError):
            raise RuntimeError(f"An environment's {DIED}") from None
        return outcome(reply)

    def close(self) -> None:
        self._pipe.close()
        self._process.join(10)
        self._process.terminate()


_env: gym.Env  # set only in a hosting process


def _serve(pipe: Any, parent_id: int) -> None:
    serve_parent(parent_id)
    with suppress(EOFError, ConnectionError):
        pipe.send_bytes(answer(pickle.dumps(_make), *pipe.recv()))
        if "_env" in globals():
            with closing(_env):
                while True:
                    pipe.send_bytes(answer(pickle.dumps(_call), *pipe.recv()))


def _make(factory: bytes, seed: int, dtype: str) -> None:
    global _env
    make = pickle.loads(factory)
    if torch := sys.modules.get("torch"):
        torch.set_default_dtype(getattr(torch, dtype))
        torch.set_num_threads(1)
    _seed_globals(seed + 1)
    _env = make()
    _seed_globals(seed)


def _seed_globals(seed: int) -> None:
    for seeder in [*GLOBAL_SEEDERS.values(), *([sys.modules["torch"].manual_seed] if "torch" in sys.modules else [])]:
        seeder(seed)


def _call(method: str, argument: Any) -> Any:
    result = reset(_env, argument) if method == "reset" else _env.step(argument)
    if isinstance(result, tuple | list) and isinstance(info := result[-1], dict):  # the rest of it may not pickle
        return (*result[:-1], {key: info[key] for key in INFO_KEYS if key in info})
    return result
