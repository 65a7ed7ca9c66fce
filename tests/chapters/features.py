"""Environments and networks that put pictures, masks and the user's own layers in play."""

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

from tests.algorithms import BOUNDED
from utils.diagnosis.toy_envs import OneState


def actions_for(name):
    return Box(-1, 1, (2,)) if name in BOUNDED else Discrete(4)


class Board(OneState):
    """Shows a coin, as a number or as a picture beside a number. With `masks`, an illegal action is an error."""

    def __init__(self, actions, pictures=False, masks=False):
        super().__init__(length=3, actions=actions, reward=self.pay)
        self.pictures, self.masks = pictures, masks
        if pictures:
            self.observation_space = Dict(view=Box(0, 255, (16, 16, 3), np.uint8), time=Box(0, 3, (1,)))

    def observe(self):
        self.coin, self.legal = int(self.np_random.integers(2)), self.np_random.permutation([1, 1, 0, 0])
        if self.pictures:
            return {"view": np.full((16, 16, 3), 50 + 200 * self.coin, np.uint8), "time": np.float32([self.t])}
        return np.float32([self.coin])

    def pay(self, action):
        assert not self.masks or self.legal[action], "an illegal action was taken"
        return -float(np.abs(action - self.coin).sum())

    def info(self):
        return {"action_mask": self.legal.astype(np.int8)} if self.masks else {}

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.info()

    def step(self, action):
        return *super().step(action)[:4], self.info()


def layer_norm_network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 6), nn.LayerNorm(6), nn.GELU(), nn.Linear(6, outputs))


class OwnEncoder(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.linear = nn.Linear(int(np.prod(shape)), 5)

    def forward(self, observations):
        return torch.sin(self.linear(observations.flatten(1)))
