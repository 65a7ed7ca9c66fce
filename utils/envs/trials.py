"""Short trials for two faults of an environment that would spoil every episode, and raise no error."""

import copy
from contextlib import ExitStack, suppress
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np

from utils.envs.simulator import Simulator
from utils.envs.source import Source, layers_of
from utils.isolation import Isolation

TRIAL_STEPS = 8
STATISTICS = (
    "The wrapper {} keeps running statistics, which differ from copy to copy and are not saved with a policy. "
    "Remove it: `normalize=True`, the default, does that job."
)


def check_separate(source: Source) -> None:
    """Refuses an environment whose episode repeats exactly when played alone, and goes differently beside another."""
    interfere = False
    with suppress(Exception):  # training will meet any other fault too, and explain it better
        alone = _play(source, company=False)
        interfere = alone != _play(source, company=True) and alone == _play(source, company=False)
    if interfere:
        raise ValueError(
            "Copies of the environment disturb each other, so they share some state. Keep it on `self`, made anew in "
            "`reset`, and not in a global, a class attribute or a default argument. Or use one copy, with `n_envs=1`."
        )


def _play(source: Source, company: bool) -> list[bytes]:
    with Isolation(0), ExitStack() as stack:
        copies = [stack.enter_context(Simulator(source, seed)) for seed in range(1 + company)]
        for seed, simulator in enumerate(copies):
            simulator.reset(seed)
        outcomes = []
        for step in range(TRIAL_STEPS):
            with Isolation(step + 1):  # copies may draw from the same global generators
                for other in copies[1:]:
                    if any(_step_at_random(other, seed=TRIAL_STEPS + step)[1:]) or step == TRIAL_STEPS - 2:
                        other.reset()
            outcome = _step_at_random(copies[0], seed=step)
            outcomes.append(np.append(copies[0].features, outcome).tobytes())
            if any(outcome[1:]):
                break
    return outcomes


def _step_at_random(simulator: Simulator, seed: int) -> tuple[float, bool, bool]:
    actions, rng = simulator.actions, np.random.default_rng(seed)
    legal = actions.size if simulator.mask is None else np.flatnonzero(simulator.mask)
    chosen = rng.choice(legal, 1) if actions.discrete else rng.uniform(-1, 1, (1, actions.size))
    return simulator.step(actions.to_env(chosen)[0])


def refuse_known_statistics(env: Any) -> None:
    """Gymnasium's own normalizing wrappers, unless they are frozen."""
    for layer in layers_of(env):
        if getattr(layer, "update_running_mean", False):
            raise ValueError(STATISTICS.format(type(layer).__name__))


def check_wrappers(env: gym.Env) -> None:
    """Also refuses a user's wrapper whose view of a new episode depends on the observations of an earlier one."""
    refuse_known_statistics(env)
    for layer in layers_of(env):
        remembers = False
        if isinstance(layer, gym.ObservationWrapper) and not type(layer).__module__.startswith("gymnasium."):
            with suppress(Exception):  # it may not bear copying, or made-up observations
                remembers = _view(layer, history=1) == _view(layer, history=1) != _view(layer, history=2)
        if remembers:
            raise ValueError(STATISTICS.format(type(layer).__name__))


def _view(wrapper: Any, history: int) -> bytes:
    """What a copy of the wrapper shows of one fixed first observation, after it has seen random others."""
    wrapper, space = copy.deepcopy((wrapper, wrapper.env.observation_space), {id(wrapper.env): wrapper.env})
    space.seed(0)
    with Isolation(0), mock.patch.object(wrapper.env, "reset", return_value=(space.sample(), {})):
        space.seed(history)
        for _ in range(TRIAL_STEPS):
            wrapper.observation(space.sample())
        return np.array(gym.spaces.flatten(wrapper.observation_space, wrapper.reset(seed=0)[0])).tobytes()
