"""More tiny environments with known answers, built on those of `diagnose`."""

import numpy as np
from gymnasium.spaces import Box

from utils.diagnosis.toy_envs import OneState


class Counter(OneState):
    """The observation is the number of steps taken in this episode."""

    def observe(self):
        return np.array([self.t], np.float32)


class Guess(OneState):
    """Shows a coin, as `encode(coin)`, and pays `pay(1)` for naming it and `pay(0)` otherwise."""

    def __init__(self, observations, encode, pay=float):
        super().__init__(reward=lambda action: pay(int(action == self.coin)))
        self.observation_space, self.encode = observations, encode

    def observe(self):
        self.coin = int(self.np_random.integers(2))
        return self.encode(self.coin)


def cut_off(actions=None):
    """Worth 10 at gamma 0.9. Treating truncation as termination gives 3.57."""
    return OneState(length=5, truncates=True, actions=actions)


def over_at_once(actions=None):
    """Worth 1. Bootstrapping past the end gives 10 at gamma 0.9."""
    return OneState(actions=actions)


BEST_UNEVEN_ACTION = np.array([5.0, -20.0])


def uneven_bounds():
    actions = Box(np.array([2.0, -30.0]), np.array([6.0, 10.0]), dtype=np.float64)
    return OneState(actions=actions, reward=lambda action: -np.square((action - BEST_UNEVEN_ACTION) / [2, 20]).sum())
