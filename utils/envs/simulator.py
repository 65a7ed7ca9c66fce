"""One Gymnasium environment, held to Gymnasium's contract. Every call to an environment goes through here."""

import math
import warnings
import weakref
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

MAX_EPISODE_STEPS = 1_000_000  # for an environment that has no TimeLimit wrapper
FLAG_TYPES = {bool, np.bool_}
_in_use: weakref.WeakValueDictionary[int, "Simulator"] = weakref.WeakValueDictionary()


class Simulator:
    """`observation` is the latest one as the environment gave it, and `features` is its flat copy, with the `mask`.

    It reads observations as the simulator `like` does. Given the pickled factory as `hosted`, it runs in a new process.
    """

    def __init__(self, source: Source, seed: int, like: Any = None, hosted: bytes = b"", gamma: float = 1.0) -> None:
        self.env: Any
        self.gamma, self._is_hosted = gamma, bool(hosted)
        self.mask: np.ndarray | None = None
        self._globals: Isolation | None = None  # its own copies of the global generators
        if hosted:
            self.env = hosting.HostedEnv(hosted, seed, str(source.dtype).removeprefix("torch."))
        else:
            with Isolation(seed + 1, dtype=source.dtype):  # a constructor may reseed the global generators
                self.env, dtype = source(), torch.get_default_dtype()
            if (other := _in_use.get(id(self.env.unwrapped))) and other.close.alive:
                raise ValueError("The function returns the same environment every time. Build a new one inside it.")
            _in_use[id(self.env.unwrapped)] = self
            self._globals = Isolation(seed, "cuda" if torch.cuda.is_initialized() else "cpu", dtype)
        self.close: Any = weakref.finalize(self, self.env.close)
        self.layout: Observations = like and like.layout
        if like:
            self.actions, self.limit, self.has_mask = like.actions, like.limit, like.has_mask

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reset(self, seed: int | None = None) -> None:
        if is_first := self.layout is None:
            check_interface(self.env)
            self.layout, self.actions = Observations(self.env.observation_space), Actions(self.env.action_space)
            has_limit = any(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers_of(self.env))
            self.limit = math.inf if has_limit else MAX_EPISODE_STEPS
        with self._globals or nullcontext():
            result = self.env.call("reset", seed) if self._is_hosted else hosting.reset(self.env, seed)
        self._globals = self._globals and self._globals.narrowed()
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError(f"`reset` must end with `return observation, {{}}`, and gave {result!r}. {OLD_GYM}")
        if is_first:
            self.has_mask = "action_mask" in result[1]
            self.layout = Observations(self.layout.space, self.actions.size * self.has_mask)
        self.episode_steps, self.episode_return = 0, 0.0
        # In the first, the first reward counts most. In the second, which sets the reward scale, the latest does.
        self.discounted_return = self.discounted_sum = 0.0
        self._observe(*result, ended=False)
        self.first_features = self.features

    def step(self, action: Any) -> tuple[float, bool, bool]:
        """Returns the reward, `terminated` and `truncated`."""
        if self._globals:
            with self._globals:
                result = self.env.step(action)
        else:
            result = self.env.call("step", action) if self._is_hosted else self.env.step(action)
        if self.has_mask and not self._is_hosted:
            result = hosting.with_mask(self.env, result)
        if not isinstance(result, (tuple, list)) or len(result) != 5:
            raise TypeError(f"`step` must return five values. {OLD_GYM}")
        observation, reward, terminated, truncated, info = result
        if type(terminated) not in FLAG_TYPES or type(truncated) not in FLAG_TYPES:
            terminated, truncated = _as_flag(terminated), _as_flag(truncated)
        self.episode_steps += 1
        self._observe(observation, info if isinstance(info, dict) else {}, terminated or truncated)
        number = float(reward) if isinstance(reward, float) else _as_number(reward)
        if not math.isfinite(number):
            raise FloatingPointError(f"The reward is {number} at step {self.episode_steps} of an episode.")
        self.episode_return += number
        self.discounted_return += self.gamma ** (self.episode_steps - 1) * number
        self.discounted_sum = self.gamma * self.discounted_sum + number
        if self.episode_steps >= self.limit and not (terminated or truncated):
            truncated, advice = True, "Wrap the environment in gymnasium.wrappers.TimeLimit to choose the limit."
            warnings.warn(f"An episode was cut off after {self.limit:,} steps. {advice}", stacklevel=1)
        return number, bool(terminated), bool(truncated)

    def _observe(self, observation: Any, info: dict[str, Any], ended: bool) -> None:
        if self.has_mask or "action_mask" in info:
            self.mask = self._read_mask(info.get("action_mask"), ended)
        self.observation, self.info = observation, info
        self.features = features = self.layout.read(observation, self.mask)
        # Any NaN or infinity reaches the dot product, which is several times quicker than np.isfinite.
        if not math.isfinite(features.dot(features)) and not np.isfinite(features).all():
            raise FloatingPointError(
                f"The observation holds NaN or infinity at step {self.episode_steps} of an episode: {observation!r}"
            )

    def _read_mask(self, given: Any, ended: bool) -> np.ndarray | None:
        is_given = self.has_mask and given is not None
        if is_given and (mask := self.actions.read_mask(given)).any():
            return mask
        if ended:
            return None
        raise ValueError(
            f"The `action_mask` {'allows no action' if is_given else 'comes at some steps only'}, at step "
            f"{self.episode_steps} of an episode. Until the episode ends, `reset` and every `step` must give one in "
            "`info`, with a legal action."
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
