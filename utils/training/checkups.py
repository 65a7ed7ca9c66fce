"""Watches a run's health: its critic against its returns, divergence, and a run that ends with nothing learned."""

import math
import warnings

import torch
from torch import Tensor, nn

from utils.envs.stepping import Episode
from utils.envs.task import Task
from utils.policies.policy import Network
from utils.training.history import History
from utils.training.report import Report, prediction_and_outcome

# Check-ups come seldom enough to cost little, and go by steps, so that a seed fixes the curves that they add to.
LEAST_GAP, GAP_SHARE = 200, 0.05
LONG_WITHOUT_AN_EPISODE = 5000


class Checkups:
    """`examine` is due at the first report at or past the step `due`."""

    def __init__(self, task: Task, history: History) -> None:
        self.due = 0
        self._task, self._history = task, history
        self._first_weights: tuple[int, Tensor] | None = None  # with the step of the first report
        self._examined: Episode | None = None

    def examine(self, report: Report) -> None:
        """Holds the critic against the latest episode, and stops a run that has diverged."""
        steps, weights = self._task.steps_done, weights_of(report.policy)
        self.due = steps + max(LEAST_GAP, int(GAP_SHARE * steps))
        self._first_weights = self._first_weights or (steps, weights)
        episode, comparison = self._task.tally.latest_episode, {}
        has_critic = report.value is not None or report.action_value is not None
        if has_critic and episode is not None and episode is not self._examined:
            self._examined, comparison = episode, prediction_and_outcome(report, self._task, episode)
            self._history.add(comparison)
        if not all(map(math.isfinite, comparison.values())) or weights.sum().isnan():
            raise FloatingPointError(
                f"A network holds NaN or infinity at step {steps:,}: training diverged. Lower `learning_rate`."
            )

    def conclude(self, report: Report) -> None:
        """Warns if the budget was spent without changing the policy, or without finishing an episode."""
        assert self._first_weights is not None
        steps, (first_step, first) = self._task.steps_done, self._first_weights
        if steps > first_step and len(first) and torch.equal(first, weights_of(report.policy)):
            warnings.warn(
                f"The policy is untrained: its weights have not changed since step {first_step:,}. Train for longer, "
                "shorten a warm-up, or check the update.",
                stacklevel=1,
            )
        if steps >= LONG_WITHOUT_AN_EPISODE and "return" not in self._history.names():
            warnings.warn(
                f"Training was cut off after {steps:,} steps before any episode had ended. "
                "If episodes never end, wrap the environment in gymnasium.wrappers.TimeLimit.",
                stacklevel=1,
            )


def weights_of(network: Network) -> Tensor:
    """A copy of all the parameters as one vector, which is empty if the network is a plain function."""
    parameters = network.parameters() if isinstance(network, nn.Module) else []
    return torch.cat([torch.empty(0), *(parameter.detach().cpu().flatten() for parameter in parameters)])
