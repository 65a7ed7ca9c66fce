"""Five environments written in a hurry. Each either trains as its author meant, or is refused with the fix."""

import random
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from utils import evaluate, load_chapter, load_policy, train

ppo = load_chapter("policy_gradients").ppo
learn = partial(train, ppo, steps=2560, progress=False, rollout_steps=16, epochs=4, learning_rate=0.03, hidden=(16,))


class Maze(gym.Env):
    """No `super().reset`, no `options`, lists for observations, an int for a flag, and one `done` for both endings."""

    def __init__(self):
        self.observation_space = MultiDiscrete([3, 3])
        self.action_space = MultiDiscrete([3, 3], start=[-1, -1])

    def reset(self, seed=None):
        self.place, self.moves = [0, 0], 0
        return self.place, {}

    def step(self, action):
        for axis in (0, 1):
            self.place[axis] = min(max(self.place[axis] + action[axis], 0), 2)
        self.moves += 1
        done = int(self.place == [2, 2] or self.moves == 6)
        return self.place, -1, done, done, {}

    def render(self):
        picture = np.zeros((3, 3))
        picture[tuple(self.place)] = 1.0
        return picture


class Thermostat(gym.Env):
    """A Box with the wrong bounds and shape, Dict actions, global generators, and a number that becomes an array."""

    observation_space = Box(0, 1, (1, 2), int)
    action_space = Dict(heater=Box(0, 8, (1,)), window=Box(0, 1, ()))

    def reset(self, **kwargs):
        self.degrees, self.hour = random.uniform(15, 19), 0
        return [self.degrees, self.hour], {}

    def step(self, action):
        self.degrees += action["heater"] - 8 * action["window"] - 1 + np.random.normal(0, 0.1)
        self.hour += 1
        return [self.degrees, self.hour], -abs(self.degrees - 21), self.degrees > 99, self.hour == 3, {}


class Switches(gym.Env):
    """Everything is a tensor, and the observation carries a gradient."""

    def __init__(self, n):
        self.observation_space, self.action_space = Box(0, 1, (n,)), MultiBinary(n)
        self.gain = torch.ones(n, requires_grad=True)

    def reset(self, seed=None, options=None):
        self.lamps = torch.randint(2, self.gain.shape) * self.gain
        return self.lamps, {}

    def step(self, action):
        return self.lamps, -(self.lamps - torch.tensor(action)).abs().sum(), torch.tensor(True), False, {}


class Trader(gym.Env):
    """Reads past the end of its table of prices, in the twentieth episode."""

    prices = np.tile([1.0, 2.0], 20)

    def __init__(self):
        self.observation_space, self.action_space = Dict(price=Box(0, 9, ()), held=Discrete(2)), Discrete(2)
        self.day = 0

    def reset(self, seed=None, options=None):
        return {"price": self.prices[self.day], "held": False}, {}

    def step(self, action):
        self.day += 1
        gain = action * (self.prices[self.day] - self.prices[self.day - 1])
        return {"price": self.prices[self.day], "held": action}, gain, False, self.day % 2 == 0, {}


class Walker(gym.Env):
    """Keeps its place in a list that belongs to the class."""

    observation_space, action_space, place = Box(0, 9, (1,)), Discrete(2), [0]

    def reset(self, seed=None, options=None):
        self.place[0] = 0
        return self.place, {}

    def step(self, action):
        self.place[0] += 1 + action
        return self.place, -1, self.place[0] > 5, False, {}


class GlobalWalker(Walker):
    def reset(self, seed=None, options=None):
        global distance
        distance = 0
        return [distance], {}

    def step(self, action):
        global distance
        distance += 1 + action
        return [distance], -1, distance > 5, False, {}


class MendedWalker(Walker):
    def reset(self, seed=None, options=None):
        self.place = [random.random()]
        return self.place, {}


@pytest.mark.parametrize(
    ("env", "least"), [(Maze, -3), (Thermostat, -5), (partial(Switches, 2), 0), (MendedWalker, -3)]
)
def test_it_trains_and_the_saved_policy_plays(env, least, tmp_path):
    (actions := env().action_space).seed(0)
    assert evaluate(lambda _: actions.sample(), env, episodes=50).mean() < least - 0.5
    learn(env, save_to=tmp_path)
    assert evaluate(load_policy(tmp_path / "policy.pt"), env).mean() >= least


def test_an_error_in_the_environment_keeps_its_type_and_the_run():
    with pytest.raises(IndexError, match="Training stopped at step 312") as caught:
        learn(Trader)
    assert len(caught.value.run.history.curve()[0]) == 8 * 19
    assert caught.value.run.policy.act({"price": 1, "held": 0}) in (0, 1)


def changed(kind, method, change):
    """The environment, with `change` applied to what one of its methods returns."""
    return type("Changed", (kind,), {method: lambda *args, **kwargs: change(getattr(kind, method)(*args, **kwargs))})


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Walker, "disturb each other"),
        (GlobalWalker, "disturb each other"),
        (Switches, "missing a required argument: 'n'.*lambda"),
        (lambda: None, "must `return` the environment"),
        ("CartPol-v1", "Did you mean: `CartPole`"),
        (gym.vector.SyncVectorEnv([Trader]), "vector environment.*`n_envs`"),
        (lambda: gym.vector.SyncVectorEnv([Trader]), "vector environment.*`n_envs`"),
        (lambda: gym.wrappers.TimeLimit(Maze(), 5), "`reset` must accept `seed` and `options`"),
        (changed(Maze, "reset", lambda result: result[0]), "`return observation, {}`"),
        (changed(Maze, "step", lambda result: (*result[:3], {"moves": 1}, False)), "must be True or False.*order"),
        (changed(Maze, "step", lambda result: (result[0], result[2], result[1], *result[3:])), "must be True or False"),
        (changed(Maze, "reset", lambda _: ([0.5, 0], {})), "not a whole number"),
        (changed(Thermostat, "reset", lambda _: ([1, 2, 3], {})), r"\[1, 2, 3\] does not fit its space"),
        (changed(Trader, "reset", lambda result: (result[0] | {"cash": 5}, {})), "exactly the keys"),
    ],
)
def test_what_cannot_work_is_refused_by_the_first_step(env, message):
    with pytest.raises((TypeError, ValueError, gym.error.Error), match=message) as caught:
        learn(env)
    assert not hasattr(caught.value, "run") or caught.value.run.steps <= 1
