"""Copies of an environment that step together, as algorithms see them: tensors in, tensors out."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from utils.envs.replay import Replay, Transitions, to_tensor
from utils.envs.simulator import Simulator
from utils.settings import COUNT

if TYPE_CHECKING:
    from utils.envs.task import Task

LONGEST_WAIT = 10_000  # for a whole episode, in steps, if the run's budget is smaller still


class Episode(NamedTuple):
    """What it takes to hold a critic's estimate at the start of an episode against what followed."""

    first_features: np.ndarray
    first_action: np.ndarray  # as the algorithm chose it
    discounted_return: float  # in the environment's units
    last_features: np.ndarray
    tail_discount: float  # gamma^T if the episode was cut off after T steps, and 0 if it terminated


@dataclass
class Tally:
    """The steps taken so far, and (step, return, success or None) for each episode that no curve holds yet."""

    steps: int = 0
    episodes: list[tuple[int, float, float | None]] = field(default_factory=list)
    latest_episode: Episode | None = None


class Envs:
    """Made by `Task.make_envs`. An environment whose episode ends is reset at once, and the reset is not a step."""

    def __init__(self, task: "Task", simulators: list[Simulator], seeds: list[int], gamma: float) -> None:
        self._task, self._simulators, self._gamma = task, simulators, gamma
        self._map: Any = ThreadPoolExecutor(len(simulators)).map if task.parallel_envs else map
        self._discounted_sums = [0.0] * len(simulators)  # the latest reward counts most: this sets the reward scale
        self._discounted_returns = [0.0] * len(simulators)  # the first reward counts most
        self._openings: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        with torch.enable_grad():
            list(self._map(Simulator.reset, simulators, seeds))
        self._raw = np.array([simulator.features for simulator in simulators])
        task.scaling.watch(self._raw[:, task.scaling.columns], [])
        self._scaled = task.scaling.scales.apply(self._raw)

    @property
    def observations(self) -> Tensor:
        """What each environment shows now, scaled: (envs, observation_size)."""
        return to_tensor(self._scaled, self._task.device)

    def make_replay(self, capacity: int) -> Replay:
        """An empty buffer for the latest `capacity` transitions, which checkpoints hold. Pass it to `step`."""
        replay = Replay(COUNT.check("capacity", capacity), self._task, origin=self._raw[0])
        self._task.keep(**{f"replay {len(self._task.kept)}": replay})
        return replay

    def step(self, actions: Tensor, store_in: Replay | None = None) -> Transitions:
        """Takes one action in each environment. The fields of the result start with (envs,)."""
        raw = self._raw
        arrays, raw_next = self._advance(actions, range(len(raw)))
        if store_in is not None:
            store_in.add(raw, raw_next, actions=arrays[1], rewards=arrays[2], terminated=arrays[4], truncated=arrays[5])
        return self._to_tensors(arrays)

    @torch.no_grad()
    def collect(self, act: Callable[[Tensor], Tensor], steps: int | None = None) -> Transitions:
        """Follows `act` for `steps` steps in each environment. The fields of the result start with (steps, envs).

        Without `steps`, each environment plays to the end of its episode, and the episodes are laid end to end
        in one column: (total steps, 1). One that outlasts the run's whole budget is handed over as truncated.
        """
        running = np.arange(len(self._raw))
        if steps is not None:
            rows = [self._advance(act(self.observations), range(len(running)))[0] for _ in range(steps)]
            return self._to_tensors([np.array(column) for column in zip(*rows, strict=True)])
        rows, owners = [], []
        while len(running):
            rows.append(self._advance(act(to_tensor(self._scaled[running], self._task.device)), running.tolist())[0])
            owners.append(running)
            if len(rows) >= max(self._task.budget, LONGEST_WAIT):
                rows[-1][5] = ~rows[-1][4]
            running = running[~(rows[-1][4] | rows[-1][5])]
        order = np.concatenate(owners).argsort(kind="stable")
        return self._to_tensors([np.concatenate(column)[order, None] for column in zip(*rows, strict=True)])

    def _to_tensors(self, arrays: list[np.ndarray]) -> Transitions:
        arrays[2] = (arrays[2] / self._task.scaling.reward_scale).astype(np.float32)
        return Transitions(*[to_tensor(array, self._task.device) for array in arrays])

    def _advance(self, actions: Tensor, indices: Sequence[int]) -> tuple[list[np.ndarray], np.ndarray]:
        """The fields of `Transitions`, with rewards not yet scaled, and the raw next observations."""
        chosen, scaling, tally = actions.numpy(force=True).copy(), self._task.scaling, self._task.tally
        if len(chosen) != len(indices):
            raise ValueError(f"Expected one action for each of {len(indices)} environments, got {len(chosen)}.")
        simulators = [self._simulators[index] for index in indices]
        taken = self._task.actions.to_env(chosen)
        for row, simulator in enumerate(simulators):
            if not simulator.episode_steps:
                self._openings[indices[row]] = simulator.features, chosen[row]
            if simulator.mask is not None and not simulator.mask[chosen[row]]:
                # Like clipping, this is a part of the dynamics, for an algorithm that takes no notice of masks.
                (taken[row],) = self._task.actions.to_env(np.random.choice(np.flatnonzero(simulator.mask), 1))
        outcomes, sums, ended = [], [], []
        try:
            with torch.enable_grad():  # an environment may use autograd
                for index, outcome in zip(indices, self._map(Simulator.step, simulators, taken), strict=True):
                    tally.steps += 1
                    outcomes.append(outcome)
                    sums.append(self._account(index, *outcome))
                    ended += [self._simulators[index]] * (outcome[1] or outcome[2])
                raw_next = np.array([simulator.features for simulator in simulators])
                list(self._map(Simulator.reset, ended, repeat(None)))
        except FloatingPointError as error:
            step = tally.steps + (len(outcomes) < len(indices))
            raise FloatingPointError(f"Stopped at step {step:,} of the run. {error}") from None

        everyone = len(indices) == len(self._simulators)
        observations = self._scaled if everyone else self._scaled[indices]
        self._raw = raw_next if everyone and not ended else np.array([each.features for each in self._simulators])
        # The statistics are those of what the policy acts on: an episode's first observation, and not its last.
        scaling.watch((self._raw if everyone else self._raw[indices])[:, scaling.columns], sums)
        next_observations = scaling.scales.apply(raw_next)
        self._scaled = next_observations if self._raw is raw_next else scaling.scales.apply(self._raw)
        rewards, terminations, truncations = map(np.array, zip(*outcomes, strict=True))
        return [observations, chosen, rewards, next_observations, terminations, truncations], raw_next

    def _account(self, index: int, reward: float, terminated: bool, truncated: bool) -> float:
        """Adds a step to its episode's sums, and returns the one that sets the reward scale."""
        simulator, gamma, tally = self._simulators[index], self._gamma, self._task.tally
        self._discounted_returns[index] += gamma ** (simulator.episode_steps - 1) * reward
        self._discounted_sums[index] = discounted_sum = gamma * self._discounted_sums[index] + reward
        if terminated or truncated:
            tail = 0.0 if terminated else gamma**simulator.episode_steps
            tally.latest_episode = Episode(
                *self._openings[index], self._discounted_returns[index], simulator.features, tail
            )
            success = None if simulator.success is None else float(np.all(simulator.success))
            tally.episodes.append((tally.steps, simulator.episode_return, success))
            self._discounted_sums[index] = self._discounted_returns[index] = 0.0
        return discounted_sum
