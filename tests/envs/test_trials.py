"""The trials for shared state, and for wrappers with statistics of their own."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

from tests.envs.kit import Noise, quietly
from tests.reader_algorithm import hill_climb
from utils import Task, evaluate
from utils.diagnosis.toy_envs import OneState


class Centered(gym.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean += 0.1 * (observation - self.mean)
        return observation - self.mean


class Noisy(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.noise = np.random.default_rng()

    def observation(self, observation):
        return observation + self.noise.normal() + self.np_random.normal() + np.random.normal()


class Smoothed(Centered):
    def reset(self, **options):
        self.mean = 0.0
        return super().reset(**options)


def frozen(env):
    (wrapper := gym.wrappers.NormalizeObservation(env)).update_running_mean = False
    return wrapper


def wrapped(wrapper):
    return lambda: gym.wrappers.TimeLimit(wrapper(Noise(Box(-1, 1, (2,)))), 9)


@pytest.mark.parametrize("wrapper", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward, Centered])
def test_a_wrapper_with_running_statistics_is_refused_by_name(wrapper):
    with pytest.raises(ValueError, match=f"wrapper {wrapper.__name__} keeps running statistics"):
        Task(wrapped(wrapper))


@pytest.mark.parametrize("wrapper", [Noisy, Smoothed, frozen])
def test_other_wrappers_with_a_state_train(wrapper):
    assert quietly(hill_climb, wrapped(wrapper), steps=10).steps == 10


def test_a_policy_is_not_scored_under_new_statistics():
    policy = quietly(hill_climb, wrapped(frozen), steps=2).policy
    with pytest.raises(ValueError, match="NormalizeObservation"):
        evaluate(policy, wrapped(gym.wrappers.NormalizeObservation))


def test_copies_that_share_a_default_argument_are_refused_and_one_alone_trains():
    class Ledger(OneState):
        def __init__(self, entries=[]):  # noqa: B006
            super().__init__()
            self.entries = entries

        def reset(self, **options):
            self.entries.clear()
            return super().reset(**options)

        def step(self, action):
            self.entries.append(action)
            return self.observe(), 1.0, len(self.entries) >= 10, False, {}

    with pytest.raises(ValueError, match="share some state"):
        quietly(hill_climb, Ledger, steps=30)
    assert set(quietly(hill_climb, Ledger, steps=30, n_envs=1).history.curve("return")[1]) == {10}
