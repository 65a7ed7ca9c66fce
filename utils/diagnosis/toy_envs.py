"""Tiny environments whose right answers are known. `diagnose` trains on them."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class OneState(gym.Env):
    """Pays `reward(action)` at every step, and ends after `length` steps, by truncation or termination."""

    def __init__(
        self,
        length: int = 1,
        truncates: bool = False,
        actions: gym.Space | None = None,
        reward: Callable[[Any], Any] = lambda action: 1.0,
    ) -> None:
        self.observation_space, self.action_space = Box(-1, 1, (1,)), Discrete(2) if actions is None else actions
        self.length, self.truncates, self.reward = length, truncates, reward

    def observe(self) -> Any:
        return np.zeros(1, np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        self.t += 1
        reward, over = self.reward(action), self.t == self.length
        return self.observe(), reward, over and not self.truncates, over and self.truncates, {}


class LateReward(OneState):
    """Two steps, seen as 0 and 1. Only the second pays."""

    def __init__(self, actions: gym.Space) -> None:
        super().__init__(length=2, actions=actions, reward=lambda action: float(self.t == 2))

    def observe(self) -> Any:
        return np.array([self.t == 1], np.float32)


class Coin(OneState):
    """Shows a coin, 0 or 1, that is tossed once an episode. The one step pays `pay(coin, action)`."""

    def __init__(
        self, actions: gym.Space, pay: Callable[[int, Any], float] = lambda coin, action: coin, truncates: bool = False
    ) -> None:
        super().__init__(truncates=truncates, actions=actions, reward=lambda action: pay(self.coin, action))

    def observe(self) -> Any:
        if self.t == 0:
            self.coin = int(self.np_random.random() < 0.5)
        return np.array([self.coin], np.float32)


# Two actions to aim for, in each kind of space. Either space allows an entropy of at most log 4.
ACTIONS: dict[str, gym.Space] = {"Discrete": Discrete(4), "Box": Box(-1, 1, (2,))}
CHOICES, POINTS = (1, 2), np.array([[-0.5, 0.5], [0.5, -0.5]])


def closeness(aim: int, action: Any) -> float:
    """0 at the action of aim 0 or 1, and -1 at that of the other.

    Since no action pays more than a new critic expects, even a greedy policy goes on to try the others.
    """
    if np.ndim(action) == 0:
        return float(action == CHOICES[aim]) - 1
    miss = action - POINTS[aim]
    return -float(miss @ miss) / 2


class Patience(OneState):
    """Two steps. At the first, aim 0 is a little better at once, and aim 1 is much better a step later."""

    def __init__(self, actions: gym.Space) -> None:
        super().__init__(length=2, actions=actions, reward=self.pay)
        self.observation_space, self.saved = Box(-3, 1, (2,)), 0.0

    def pay(self, action: Any) -> float:
        if self.t == 2:
            return 2 * self.saved
        self.saved = closeness(1, action)
        return 0.1 * closeness(0, action)

    def observe(self) -> Any:
        return np.array([1.0, self.saved] if self.t == 1 else [0.0, 0.0], np.float32)
