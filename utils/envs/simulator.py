"""One Gymnasium environment, held to Gymnasium's contract. Every call to an environment goes through here."""

import math
import warnings
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch

from utils.envs import hosting
from utils.envs.actions import Actions
from utils.envs.observations import Observations
from utils.envs.source import OLD_GYM, Source, check_interface, layers_of
from utils.isolation import Isolation

# Applies only to an environment that has no TimeLimit wrapper.
MAX_EPISODE_STEPS = 1_000_000
FLAG_TYPES = {bool, np.bool_}
_in_use: weakref.WeakValueDictionary[int, "Simulator"] = weakref.WeakValueDictionary()


class Simulator:
    """`observation` is the latest one as the environment gave it, and `features` is its flat copy, with the `mask`.

    It reads observations as the simulator `like` does. Given the pickled factory as `hosted`, it runs in a new process.
    """

    def __init__(self, source: Source, seed: int, like: Any = None, hosted: bytes | None = None) -> None:
        self._globals: Any = nullcontext()
        self._call: Callable[[str, Any], Any] | None = None
        self.env: Any
        self.mask: np.ndarray | None = None
        if hosted:
            self.env = hosting.HostedEnv(hosted, seed, str(source.dtype).removeprefix("torch."))
            self.close, self._call, self.limit = weakref.finalize(self, self.env.close), self.env.call, like.limit
        else:
            with Isolation(seed + 1, dtype=source.dtype):  # a constructor may reseed the global generators
                self.env, dtype = source(), torch.get_default_dtype()
            if (other := _in_use.get(id(self.env.unwrapped))) and other.close.alive:
                raise ValueError("The function returns the same environment every time. Build a new one inside it.")
            self.close, _in_use[id(self.env.unwrapped)] = weakref.finalize(self, self.env.close), self
            self._is_new, self._globals = True, Isolation(seed, "cuda" if torch.cuda.is_initialized() else "cpu", dtype)
            has_limit = any(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers_of(self.env))
            self.limit = math.inf if has_limit else MAX_EPISODE_STEPS
        self.layout: Observations = like and like.layout
        self.actions: Actions = like and like.actions
        self.has_mask = bool(like and like.layout.mask_size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reset(self, seed: int | None = None) -> None:
        result = self._call("reset", seed) if self._call else self._reset_here(seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError(f"`reset` must end with `return observation, {{}}`, and gave {result!r}. {OLD_GYM}")
        if self.layout is None:
            self.actions, self.has_mask = Actions(self.env.action_space), "action_mask" in result[1]
            self.layout = Observations(self.env.observation_space, self.actions.size * self.has_mask)
        self.episode_steps, self.episode_return = 0, 0.0
        self._observe(*result, ended=False)

    def step(self, action: Any) -> tuple[float, bool, bool]:
        """Returns the reward, `terminated` and `truncated`."""
        with self._globals:
            result = self._call("step", action) if self._call else self.env.step(action)
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise TypeError(f"`step` must return five values. {OLD_GYM}")
        observation, reward, terminated, truncated, info = result
        if type(terminated) not in FLAG_TYPES or type(truncated) not in FLAG_TYPES:
            terminated, truncated = _as_flag(terminated), _as_flag(truncated)
        self.episode_steps += 1
        self._observe(observation, info if isinstance(info, dict) else {}, terminated or truncated)
        if not math.isfinite(number := reward if type(reward) is float else _as_number(reward)):
            raise FloatingPointError(f"The reward is {number} at step {self.episode_steps} of an episode.")
        self.episode_return += number
        if self.episode_steps >= self.limit and not (terminated or truncated):
            truncated, advice = True, "Wrap the environment in gymnasium.wrappers.TimeLimit to choose the limit."
            warnings.warn(f"An episode was cut off after {self.limit:,} steps. {advice}", stacklevel=1)
        return number, bool(terminated), bool(truncated)

    def _reset_here(self, seed: int | None) -> Any:
        """From its first reset on, the environment has its own copy of each global generator that it uses there."""
        if self._is_new:
            check_interface(self.env)
        with self._globals:
            result = hosting.reset(self.env, seed)
        if self._is_new:
            self._is_new, self._globals = False, self._globals.narrowed() or nullcontext()
        return result

    def _observe(self, observation: Any, info: dict[str, Any], ended: bool) -> None:
        self.observation, self.success, self.mask = observation, info.get("is_success"), None
        if self.has_mask or "action_mask" in info:
            self._read_mask(info.get("action_mask"), ended)
        self.features = self.layout.read(observation, self.mask)
        # Any NaN or infinity reaches the dot product, which is several times quicker than np.isfinite.
        if not math.isfinite(self.features.dot(self.features)) and not np.isfinite(self.features).all():
            raise FloatingPointError(
                f"The observation holds NaN or infinity at step {self.episode_steps} of an episode: {observation!r}"
            )

    def _read_mask(self, given: Any, ended: bool) -> None:
        if self.has_mask and given is not None and (mask := self.actions.read_mask(given)).any():
            self.mask = mask
        elif not ended:
            fault = "allows no action" if self.has_mask and given is not None else "comes at some steps only"
            raise ValueError(
                f"The `action_mask` {fault}, at step {self.episode_steps} of an episode. Until the episode ends, "
                "`reset` and every `step` must give one in `info`, with a legal action."
            )


def _as_flag(flag: Any) -> bool:
    if flag is not None and np.ravel(flag).tolist() not in ([False], [True]):
        raise TypeError(
            f"`terminated` and `truncated` must be True or False, got {flag!r}: "
            "`step` returns observation, reward, terminated, truncated, info, in that order."
        )
    return bool(np.ravel(flag)[0])


def _as_number(reward: Any) -> float:
    try:
        return float(reward.item() if hasattr(reward, "item") else np.asarray(reward).item())
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"The reward must be one number, got {reward!r}.") from None
