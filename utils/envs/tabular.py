"""Small Markov decision processes written out as tables, and the environment that plays one."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from torch import Tensor


class MDP(NamedTuple):
    """A Markov decision process as tables.

    What a row of `transitions` lacks of summing to 1 is the chance that the episode terminates.
    """

    transitions: Tensor  # (states, actions, next states)
    rewards: Tensor  # (states, actions)
    start: Tensor  # (states,)
    gamma: float


class MDPEnv(gym.Env):
    """Observations are state numbers. On termination, the last state is shown again."""

    def __init__(self, mdp: MDP) -> None:
        self._cumulative, self._rewards = mdp.transitions.double().cumsum(-1).numpy(), mdp.rewards.tolist()
        self._start = mdp.start.double().numpy() / mdp.start.double().sum().item()
        self._states, actions = mdp.rewards.shape
        self.observation_space, self.action_space = gym.spaces.Discrete(self._states), gym.spaces.Discrete(actions)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        """Draws a state from `mdp.start`."""
        super().reset(seed=seed)
        self._state = int(self.np_random.choice(self._states, p=self._start))
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Pays the table's reward, and draws the next state. It never truncates."""
        reward = float(self._rewards[self._state][action])
        drawn = int(np.searchsorted(self._cumulative[self._state, action], self.np_random.random(), side="right"))
        terminated = drawn == self._states
        self._state = self._state if terminated else drawn
        return self._state, reward, terminated, False, {}
