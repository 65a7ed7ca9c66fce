"""Stable-Baselines3, as it ships."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import LinearSchedule
from torch import Tensor, nn

from tests.benchmarks.speed.cases import PONG, Case, make_env
from utils.networks import PICTURE_FEATURES, convolutional


class Convolutions(BaseFeaturesExtractor):
    """The book's encoder for pictures, in the memory layout that the library's own has."""

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, PICTURE_FEATURES)
        self.layers = convolutional(space.shape).to(memory_format=torch.contiguous_format)

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(observations)


class Trainer:
    """Has the methods of the book's Trainer."""

    library: Any = stable_baselines3

    def __init__(self, case: Case, seed: int, device: str) -> None:
        self.case, self.seed, self.device = case, seed, device
        self.model: Any = None

    def activation(self, name: str) -> Any:
        return getattr(nn, name)

    def build(self) -> Any:
        keywords = dict(self.case.settings)
        envs = make_vec_env(partial(make_env, self.case.env), keywords.pop("n_envs", 1), self.seed)
        for name in keywords.pop("annealed", ()):
            keywords[name] = LinearSchedule(keywords[name], 0.0, 1.0)
        if "noise_std" in keywords:
            zeros = np.zeros(envs.action_space.shape)
            keywords["action_noise"] = NormalActionNoise(zeros, zeros + keywords.pop("noise_std"))
        policy: dict[str, Any] = {}
        if "hidden" in keywords:
            policy["net_arch"] = list(keywords.pop("hidden"))
        if "activation" in keywords:
            policy["activation_fn"] = self.activation(keywords.pop("activation"))
        if self.case.env == PONG:
            policy["features_extractor_class"] = Convolutions
        algorithm = getattr(self.library, self.case.algorithm.upper())
        model = algorithm("MlpPolicy", envs, policy_kwargs=policy, seed=self.seed, device=self.device, **keywords)
        model.set_logger(Logger(None, []))  # else every call to `learn` makes a folder
        return model

    def advance(self, steps: int) -> int:
        self.model = self.model or self.build()
        before = self.model.num_timesteps
        self.model.learn(steps, log_interval=None, reset_num_timesteps=False)
        self.finish()
        return self.model.num_timesteps - before

    def finish(self) -> None:
        torch.get_device_module(self.device).synchronize()
