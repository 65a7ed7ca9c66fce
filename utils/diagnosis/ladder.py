"""The rungs that `diagnose` climbs: a tiny task each, its known answer, and what a wrong answer usually means."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import gymnasium as gym

from utils.diagnosis.toy_envs import Coin, LateReward, OneState, Patience, closeness

GAMMA = 0.5  # low, so that values settle quickly and right and wrong answers lie far apart
TEMPERATURE = 0.5
MOST_ENTROPY = math.log(4)

Observation = tuple[int, ...]


@dataclass(frozen=True)
class Rung:
    """Asks for the `values` of some observations, or for the `aims` that the greedy policy takes there."""

    name: str
    task: str
    env: Callable[..., gym.Env]  # given `actions`
    meaning: str
    values: Mapping[Observation, float] = field(default_factory=dict)
    aims: Mapping[Observation, int] = field(default_factory=dict)
    needs: tuple[str, ...] = ()  # the settings on which the answer depends
    without_bootstrap: Mapping[Observation, float] | None = None  # the values, if whole returns give other ones


LADDER = [
    Rung(
        "one reward",
        "One step pays 1, and the episode terminates.",
        OneState,
        "Near 2, the target may reach past the end of the episode: check `terminated`. Near 0, the critic is not being "
        "trained: check its loss and its optimizer. Any wrong value can also come from an advantage that is not "
        "detached, or from an entropy bonus with the wrong sign.",
        values={(0,): 1},
    ),
    Rung(
        "two states",
        "One step pays the observation, 0 or 1, and the episode terminates.",
        Coin,
        "If both are near 0.5, values are paired with the wrong targets: shapes (n, 1) and (n,) broadcast, or "
        "the two were shuffled apart.",
        values={(0,): 0, (1,): 1},
    ),
    Rung(
        "discount",
        "The observation counts two steps, and the second pays 1.",
        LateReward,
        "If the first state is worth 1, the discount is missing. If it is worth 0, nothing flows back from the next "
        "state: check that the target reads the next observation, and that the target network is updated.",
        values={(0,): GAMMA, (1,): 1},
        needs=("gamma",),
    ),
    Rung(
        "time limit",
        "Every step would pay the observation, 0 or 1, forever, but a time limit cuts the episode after one.",
        partial(Coin, truncates=True),
        "Values of 0 and 1 mean that truncation is treated as termination: only `terminated` may stop the "
        "bootstrap. Values of 0.5 and 1.5 mean that the target reads the next episode: use `next_observations`, and "
        "stop sums wherever an episode `ended`.",
        values={(0,): 0, (1,): 1 / (1 - GAMMA)},
        needs=("gamma",),
        without_bootstrap={(0,): 0, (1,): 1},
    ),
    Rung(
        "best action",
        "There is one state and one step, and one action pays most.",
        partial(OneState, reward=partial(closeness, 1)),
        "The policy moves the wrong way, or not at all. Check the sign of its loss, that its optimizer holds its "
        "parameters, and where gradients stop: they must pass through a log-probability or a reparameterized "
        "action, and not through an old log-probability or an action that is being scored.",
        aims={(0,): 1},
    ),
    Rung(
        "two best actions",
        "There is one step, and the observation, 0 or 1, says which action pays most.",
        partial(Coin, pay=closeness),
        "The policy does not use its observation. Check that each action is credited with its own observation and "
        "its own advantage: shapes (n, 1) and (n,) broadcast, and an index can be off by one.",
        aims={(0,): 0, (1,): 1},
    ),
    Rung(
        "patience",
        "At the first of two steps, one action is a little better at once, and another is much better a step later.",
        Patience,
        "Actions get credit for their own reward only. Check that the policy learns from returns, advantages or "
        "action values, and that sums over time run backward.",
        aims={(0, 0): 1},
    ),
    Rung(
        "entropy bonus",
        f"Every action pays 1, forever, so the best soft policy is uniform. The temperature is {TEMPERATURE}.",
        partial(OneState, truncates=True),
        "Near 2, the target has no entropy bonus. Below that, the bonus has the wrong sign. Far above, the "
        "log-probability is not that of a bounded action: check the correction for the tanh.",
        values={(0,): 1 / (1 - GAMMA)},
        needs=("gamma", "temperature"),
    ),
]
