"""The running statistics of observations and rewards."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.envs.kit import first_action
from tests.probe_envs import Counter, Guess
from utils import Task
from utils.diagnosis.toy_envs import OneState
from utils.envs.scaling import Moments, Scales


@given(st.lists(st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=6), min_size=1, max_size=6))
def test_moments_are_those_of_all_the_rows(chunks):
    moments = Moments(1)
    for chunk in chunks:
        moments.add(np.array(chunk)[:, None])
    rows = np.concatenate(chunks)
    np.testing.assert_allclose([moments.mean, moments.variance], [[rows.mean()], [rows.var()]], atol=1e-6)


def test_scaling_undoes_offsets_and_units():
    plain = partial(Guess, Box(0, 1, (1,)), lambda coin: [coin])
    awkward = partial(Guess, Box(0, 1e3, (1,)), lambda coin: [500 + 0.1 * coin], pay=lambda right: 5000 * right)
    first, second = (Task(env).make_envs(4).collect(first_action, 100) for env in (plain, awkward))
    assert_close(first, second, atol=1e-4, rtol=1e-4)
    assert first.observations[50:].std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("length", [1, 2, 5])
def test_scaling_follows_what_the_policy_sees_and_not_a_placeholder_at_the_end(length):
    class BlankAtTheEnd(OneState):
        def observe(self):
            return np.array([0.0 if self.t == length else self.np_random.normal(500, 0.1)])

    observations = Task(partial(BlankAtTheEnd, length)).make_envs(4).collect(first_action, 200).observations[100:]
    assert observations.mean() == pytest.approx(0, abs=0.2)
    assert observations.std() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("reward", [0.0, 0.1])
def test_scaling_is_finite_when_nothing_varies(reward):
    env = partial(Guess, Box(0, 1, (1,)), lambda _: [0.1], pay=lambda _: reward)
    batch = Task(env).make_envs(3).collect(first_action, 200)
    assert batch.observations.abs().max() < 1e-6
    assert_close(batch.rewards, torch.full((200, 3), float(reward > 0)))


@given(st.floats(-1e6, 1e6))
def test_rare_values_stay_apart_and_of_a_moderate_size(value):
    values = np.array([[value], [value + 0.01 * max(abs(value), 1)]])
    low, high = Scales(np.zeros(1), np.ones(1), 5.0).apply(values)[:, 0]
    assert -70 < low < high < 70
    assert abs(value) > 5 or low == np.float32(value)


def test_more_environments_cannot_change_the_kind_of_scaling():
    task = Task(partial(Counter, 9))
    task.make_envs(1).collect(first_action, 90)
    with pytest.raises(ValueError, match="normalize=True"):
        task.make_envs(1, normalize=False)
    task.make_envs(1)
    assert task.scaling.scales.mean == pytest.approx(4, abs=0.3)


def test_an_amount_that_rarely_moves_is_scaled_by_the_size_of_its_moves():
    class Alarm(OneState):
        def observe(self):
            return np.array([70.0 + 30 * (self.t % 500 == 250), self.t % 2])

    (env := Alarm(-1)).observation_space = Box(0, 100, (2,))
    task = Task(lambda: env)
    task.make_envs(1).collect(first_action, 1000)
    assert task.scaling.scales.spread == pytest.approx([30, 0.5], rel=0.05)
