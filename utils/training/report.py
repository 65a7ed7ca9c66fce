"""What an algorithm shows of itself, and how its critic is read without disturbing the training."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import SupportsFloat

import numpy as np
import torch
from torch import Tensor, nn

from utils.envs.stepping import Episode
from utils.envs.task import Task
from utils.policies.policy import Network
from utils.policies.sampler import Sampler


@dataclass
class Report:
    """What an algorithm yields after each round of work. The networks read batches of scaled observations.

    The first `task.action_size` outputs of `policy` are the actions' scores, or the action itself. The rest is
    optional: `value` gives V for each observation, in scaled rewards; `action_value` gives Q, from the actions too;
    each number in `metrics` becomes a curve of the run; and `sampler` says how a stochastic policy draws.
    """

    policy: Network
    value: Network | None = None
    metrics: Mapping[str, SupportsFloat] = field(default_factory=dict)
    action_value: Callable[[Tensor, Tensor], Tensor] | None = None
    sampler: Sampler | None = None


def estimate(report: Report, task: Task, features: np.ndarray, action: np.ndarray | None = None) -> float:
    """V of one flat observation, or Q of it and an algorithm's action, in the environment's units."""
    name = "value" if action is None else "action_value"
    if (network := getattr(report, name)) is None:
        raise RuntimeError(f"The algorithm's Report holds no `{name}`.")
    inputs = [features] if action is None else [features, action]
    outputs = _read(network, task, *inputs)
    if outputs.size != 1:
        raise ValueError(f"A Report's `{name}` must give one number a row, got shape {outputs.shape} for one row.")
    return outputs.item() * task.scaling.reward_scale


def prediction_and_outcome(report: Report, task: Task, episode: Episode) -> dict[str, float]:
    """What the critic expects of an episode's steps, and the discounted return that they paid.

    After a truncation, the critic's value of the steps that were never played is taken off its prediction. Adding it
    to the return would let a wrong critic drag the measurement along.
    """
    first_action = None if report.action_value is None else np.asarray(episode.first_action)
    predicted = estimate(report, task, episode.first_features, first_action)
    if episode.tail_discount:
        last_action = _greedy_action(report, task, episode.last_features) if report.value is None else None
        predicted -= episode.tail_discount * estimate(report, task, episode.last_features, last_action)
    return {"predicted_return": predicted, "discounted_return": episode.discounted_return}


def _greedy_action(report: Report, task: Task, features: np.ndarray) -> np.ndarray:
    outputs = _read(report.policy, task, features)[0, : task.action_size]
    if task.discrete:
        return np.asarray(outputs.argmax())
    return outputs.clip(-1, 1) if task.actions.bounded else outputs


def _read(network: Callable[..., Tensor], task: Task, features: np.ndarray, *action: np.ndarray) -> np.ndarray:
    """Leaves no trace, although a network may draw random numbers or update its batch statistics when called."""
    arrays, device = [task.scaling.scales.apply(features[None]), *(each[None] for each in action)], task.device
    owner = getattr(network, "__self__", network)
    training = [module for module in owner.modules() if module.training] if isinstance(owner, nn.Module) else []
    try:
        for module in training:
            module.training = False
        with torch.no_grad(), torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            return network(*(torch.as_tensor(array, device=device) for array in arrays)).numpy(force=True)
    finally:
        for module in training:
            module.training = True
