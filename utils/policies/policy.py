"""A trained policy: what it does with an observation, and how it is saved."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from utils.envs import spaces
from utils.envs.actions import Actions
from utils.envs.observations import Observations
from utils.envs.replay import CPU, to_tensor
from utils.envs.scaling import Scales, as_array
from utils.envs.task import Task
from utils.files import PathLike, read_tensors, write_tensors
from utils.networks import Builder
from utils.policies import layers
from utils.policies.deployment import Deployed
from utils.policies.sampler import Sampler

Network = Callable[[Tensor], Tensor]

FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Acts greedily on the network's first outputs: their argmax if Discrete, or the action, clipped, if Box."""

    network: Network
    observations: Observations
    actions: Actions
    scales: Scales
    sampler: Sampler | None = None
    device: torch.device = CPU

    @classmethod
    def snapshot(cls, network: Network, task: Task, sampler: Sampler | None = None) -> "Policy":
        """The policy that `network` stands for now. A module is copied to the CPU, safe from later training."""
        if not isinstance(network, nn.Module):
            return cls(network, task.observations, task.actions, task.scaling.scales, sampler, task.device)
        modules = nn.ModuleList([network, sampler.network] if sampler else [network])
        network, *drawing = copy.deepcopy(modules).cpu().eval().requires_grad_(False)
        if sampler:
            log_std = None if sampler.log_std is None else sampler.log_std.detach().cpu().clone()
            sampler = replace(sampler, network=drawing[0], log_std=log_std)
        return cls(network, task.observations, task.actions, task.scaling.scales, sampler)

    def __repr__(self) -> str:
        return f"Policy({self.observation_space} -> {self.actions.space})"

    @property
    def observation_space(self) -> gym.Space:
        """That of the environment in which it was trained."""
        return self.observations.space

    @property
    def mean(self) -> np.ndarray:
        """What is subtracted from each number of a flat observation, after its pictures."""
        return self.scales.mean

    @property
    def spread(self) -> np.ndarray:
        """What each is then divided by."""
        return self.scales.spread

    def act(self, observation: Any, mask: Any = None, sample: bool = False) -> Any:
        """The greedy action, or with `sample` a draw from the stochastic policy, ready for `env.step`.

        `mask` is the environment's `info["action_mask"]`. Without it, every action counts as legal.
        """
        legal = None if mask is None else self.actions.read_mask(mask)
        if legal is not None and not legal.any():
            raise ValueError("The `mask` allows no action.")
        return self.choose([self.observations.read(observation, legal)], legal, sample)[0]

    def act_on_features(self, features: Sequence[np.ndarray]) -> list[Any]:
        """The greedy action for each of several flat observations, in one pass through the network."""
        return self.choose(features, None, sample=False)

    def scale(self, features: Sequence[np.ndarray]) -> Tensor:
        """Flat observations in the environment's units, as the run's networks read them."""
        return to_tensor(self.scales.apply(np.array(features)), self.device)

    def choose(self, features: Sequence[np.ndarray], legal: np.ndarray | None, sample: bool) -> list[Any]:
        """An action for each flat observation, among the indices that are `legal`."""
        observations, size = self.scale(features), self.actions.size
        if not sample:
            outputs = self.network(observations).numpy(force=True)
        elif self.sampler:
            outputs = self.sampler.draw(observations, size, self.actions.discrete).numpy(force=True)
        else:
            raise ValueError("`sample=True` needs a stochastic policy, and this one's Report held no `sampler`.")
        if outputs.ndim != 2 or outputs.shape[1] < size:
            raise ValueError(f"The policy's network must give {size} outputs a row, got {outputs.shape}.")
        outputs = outputs[:, :size]
        if math.isnan(outputs.item(outputs.argmax())):  # argmax finds a NaN first
            raise FloatingPointError("The policy's output is NaN: the observation holds one, or training diverged.")
        if legal is not None:
            outputs = np.where(legal, outputs, -np.inf)
        return self.actions.to_env(outputs.argmax(1) if self.actions.discrete else outputs)

    def as_module(self) -> nn.Module:
        """The greedy policy as one module, for `torch.export` and ONNX: `module(observations, mask=None)`.

        It takes a batch of raw observations, as a dict or tuple of tensors if the space is a Dict or a Tuple, and gives
        the environment's actions in the same way.
        """
        return Deployed(copy.deepcopy(self.network), self.observations, self.actions, self.scales).eval()

    def save(self, path: PathLike) -> None:
        """Writes the policy as plain data. If that fails, a file already at `path` is left whole."""
        if (data := self.to_data())["network"]["kind"] == "function":
            raise ValueError("Only an nn.Module can be saved, and this policy's network is a plain function.")
        write_tensors(path, "policy", FORMAT_VERSION, data)

    def to_data(self) -> dict[str, Any]:
        """What `save` writes: arrays, tensors and plain values."""
        layout, sizes = self.observations, (self.observations.size, self.actions.size)
        return {
            "observation_space": spaces.to_data(layout.space),
            "action_space": spaces.to_data(self.actions.space),
            "layout": {"mask_size": layout.mask_size, "sees_pictures": layout.sees_pictures},
            "scales": self.scales._asdict(),
            "network": layers.to_data(self.network, *sizes),
            "sampler": self.sampler and vars(self.sampler) | {"network": layers.to_data(self.sampler.network, *sizes)},
        }


def load_policy(path: PathLike, *, network: Builder | None = None, encoder: Builder | None = None) -> Policy:
    """Reads a file written by `Policy.save`, or a run's folder. No code in it can run, and damage is refused.

    `network` and `encoder` are those given to `train`. They are needed only if they build classes of your own.
    """
    path = Path(path, "policy.pt") if Path(path).expanduser().is_dir() else path
    return read_policy(path, {"network": network, "encoder": encoder}, strict=True)


def read_policy(path: PathLike, builders: Mapping[str, Builder | None], strict: bool) -> Policy:
    data = read_tensors(path, "policy", FORMAT_VERSION)
    observation_space = spaces.from_data(data["observation_space"])
    actions = Actions(spaces.from_data(data["action_space"]))
    if data["version"] == 1:
        scales = Scales(data["mean"].numpy(), data["spread"].numpy(), data["clip"], clips=True)
        layout = Observations(observation_space, sees_pictures=False)
        return Policy(layers.from_format_1(data["layers"]), layout, actions, scales)
    scales = Scales(**{name: as_array(value) for name, value in data["scales"].items()})
    with torch.random.fork_rng([], device_type="cpu"):  # a builder draws weights that are then overwritten
        if sampler := data["sampler"]:
            sampler = Sampler(**sampler | {"network": layers.from_data(sampler["network"], builders, strict=False)})
        network = layers.from_data(data["network"], builders, strict)
    return Policy(network, Observations(observation_space, **data["layout"]), actions, scales, sampler)
