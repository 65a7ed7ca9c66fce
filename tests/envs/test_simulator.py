"""One environment: its contract, its random numbers, and its end."""

import random
from functools import partial, partialmethod

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, Text
from torch import nn
from torch.testing import assert_close

from tests.envs.kit import climb, first_action, quietly
from tests.probe_envs import Guess
from tests.reader_algorithm import hill_climb, weights
from utils import Task, animate, evaluate
from utils.diagnosis.toy_envs import OneState


class FourValues(OneState):
    def step(self, action):
        return self.observe(), 0.0, True, {}


class OldReset(OneState):
    def reset(self):
        return self.observe()


class ResetWithoutInfo(OneState):
    def reset(self, seed=None, options=None):
        return self.observe()


ONLY_ONE = OneState()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (FourValues, "old Gym"),
        (OldReset, "old Gym"),
        (ResetWithoutInfo, "old Gym"),
        (object, "Expected a gymnasium.Env"),
        (gym.Env, "must set `self.observation_space`"),
        (OneState(), "got an instance of OneState"),
        (lambda: ONLY_ONE, "same environment every time"),
        (partial(Guess, Box(0, 1, (2,)), lambda coin: [coin]), "does not fit its space"),
        (partial(Guess, Discrete(2), lambda _: -1), "does not fit its space"),
        (partial(Guess, MultiBinary(1), lambda _: [2]), "zeros and ones"),
        (partial(OneState, reward=lambda _: np.nan), "step 1 of the run. The reward is nan at step 1 of an episode"),
        (partial(OneState, reward=lambda _: None), "reward must be one number"),
        (partial(Guess, Box(0, 1, (1,)), lambda _: [np.inf]), "observation holds NaN or infinity"),
    ],
)
def test_a_faulty_environment_is_refused_with_the_cause(env, message):
    with pytest.raises((TypeError, ValueError, FloatingPointError), match=message):
        Task(env).make_envs(2).collect(first_action, 1)


def test_a_reset_that_ignores_its_seed_is_seeded_anyway():
    class Forgetful(Guess):
        def reset(self, **ignored):
            self.t = 0
            return self.observe(), {}

    first, again = (Task(partial(Forgetful, Discrete(2), int)).make_envs(2).collect(first_action, 20) for _ in range(2))
    assert_close(first, again)


class Draw(OneState):
    """Shows `draw(self)`, after calling `prepare(seed)` in `reset`."""

    def __init__(self, draw, prepare=lambda seed: None):
        super().__init__(length=2, reward=float)
        self.draw, self.prepare = draw, prepare

    def reset(self, *, seed=None, options=None):
        self.prepare(seed)
        return super().reset(seed=seed)

    def observe(self):
        return np.array([float(self.draw(self))])


SHARED_SPACE = Box(0, 1, ())


@pytest.mark.parametrize(
    "env",
    [
        partial(Draw, lambda env: env.observation_space.sample()[0]),
        type(
            "SharesASpace",
            (Draw,),
            {"space": SHARED_SPACE, "__init__": partialmethod(Draw.__init__, lambda env: env.space.sample())},
        ),
        partial(Draw, lambda _: np.random.rand(), lambda seed: np.random.seed(seed)),
        partial(Draw, lambda _: random.random(), lambda seed: random.seed(seed)),
        partial(Draw, lambda _: torch.rand(()), lambda seed: seed is None or torch.manual_seed(seed)),
    ],
)
def test_a_seed_covers_every_generator_and_no_two_episodes_are_alike(env):
    def seen(seed):
        run = quietly(hill_climb, env, steps=20, seed=seed, normalize=False)
        return weights(run.policy).tolist(), run.task.make_envs(2, normalize=False).collect(first_action, 6)

    (first, batch), (again, _), (other, _) = seen(0), seen(0), seen(1)
    assert first == again != other
    assert len(batch.observations.unique()) == 12


def test_reseeding_in_reset_does_not_reach_the_algorithm_or_a_player():
    def reseed(_):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)

    draws, env = [], partial(Draw, lambda _: 0, reseed)

    def note(_):
        draws.extend([torch.rand(()).item(), np.random.rand(), random.random()])
        return 0

    quietly(hill_climb, env, steps=20, after_step=note)
    evaluate(note, env, 5)
    assert len(set(draws)) == len(draws) == 60


def test_an_environment_may_use_autograd():
    def slope(_):
        weight = torch.ones((), requires_grad=True)
        return torch.autograd.grad(weight**2, weight)[0]

    with torch.no_grad():
        batch = Task(partial(Draw, slope)).make_envs(2, normalize=False).collect(first_action, 3)
        assert evaluate(lambda seen: int(seen[0] == 2), partial(Draw, slope), 1) == 2
    assert (batch.observations == 2).all()


def test_an_environment_keeps_a_default_dtype_of_float64():
    env = partial(Draw, lambda _: torch.ones(1) @ torch.ones(1, dtype=torch.float64))
    torch.set_default_dtype(torch.float64)
    try:
        run = quietly(climb, env, steps=40, eval_every=20, network=lambda inputs, outputs: nn.Linear(inputs, outputs))
        assert len(evaluate(run.policy, env, 2, sample=True)) == 2 and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert weights(run.policy).dtype == torch.float32


@pytest.fixture
def licensed():
    """A class that knows its open instances, and allows `seats` of them."""

    class Licensed(OneState):
        open, seats = [], 99

        def __init__(self, **options):
            if len(self.open) >= self.seats:
                raise RuntimeError("No license is free.")
            super().__init__(**options)
            self.open.append(self)

        def render(self):
            return np.zeros((2, 2))

        def close(self):
            self.open.remove(self)

    return Licensed


def test_a_simulator_that_allows_one_instance_trains_and_is_evaluated_after_closing(licensed):
    licensed.seats = 1
    run = quietly(hill_climb, licensed, steps=10, n_envs=1)
    with pytest.raises(RuntimeError, match="license"):
        evaluate(run.policy, licensed)
    run.close()
    assert evaluate(run.policy, licensed).mean() == 1
    animate(run.policy, licensed)
    assert not licensed.open


def test_every_environment_that_is_made_is_closed(licensed):
    with quietly(hill_climb, licensed, steps=20, n_envs=3, eval_every=10) as run:
        assert len(licensed.open) == 3
    failures = []  # their tracebacks keep everything from being collected
    for fail in [
        lambda: quietly(hill_climb, partial(licensed, reward=lambda _: np.nan), steps=9),
        lambda: quietly(hill_climb, partial(licensed, actions=Text(1)), steps=9),
        lambda: quietly(hill_climb, lambda: gym.wrappers.NormalizeReward(licensed()), steps=9),
        lambda: evaluate(run.policy, partial(licensed, actions=Discrete(3))),
        lambda: animate(lambda _: 1 / 0, licensed),
    ]:
        with pytest.raises((ValueError, ArithmeticError)) as caught:
            fail()
        failures.append(caught)
        assert not licensed.open
    licensed.seats = 2
    with pytest.raises(RuntimeError, match="license") as caught:
        quietly(hill_climb, licensed, steps=9, n_envs=3)
    assert not licensed.open
