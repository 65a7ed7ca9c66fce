"""From a space's members to flat rows, and from an algorithm's actions back."""

import tracemalloc
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.envs.kit import AMOUNT, CHOICE, OBSERVATIONS, Noise, first_action, nested, picture
from tests.probe_envs import Guess
from utils import Task
from utils.diagnosis.toy_envs import OneState
from utils.envs.actions import Actions
from utils.envs.observations import Observations
from utils.envs.spaces import from_data, to_data
from utils.files import plain


@pytest.mark.parametrize(
    ("space", "encode", "flat"),
    [
        (Discrete(2, start=5), lambda coin: coin + 5, [[1, 0], [0, 1]]),
        (Discrete(2), lambda coin: np.array([coin]), [[1, 0], [0, 1]]),
        (MultiBinary(2), lambda coin: [coin, 1], [[0, 1], [1, 1]]),
        (MultiDiscrete([2, 1]), lambda coin: (coin, 0), [[1, 0, 1], [0, 1, 1]]),
        (Box(0, 1, ()), float, [[0], [1]]),
        (Box(0, 1, (1,), int), lambda coin: coin / 2, [[0], [0.5]]),
        (Box(0, 1, (2, 1), np.float64), lambda coin: np.full((2, 1), coin), [[0, 0], [1, 1]]),
        (Tuple([Discrete(2), Box(0, 9, (1,))]), lambda coin: (coin, [7]), [[1, 0, 7], [0, 1, 7]]),
        (Dict(a=Box(0, 9, ()), b=Discrete(2)), lambda coin: {"b": coin, "a": 3}, [[3, 1, 0], [3, 0, 1]]),
    ],
)
def test_observations_are_flattened(space, encode, flat):
    batch = Task(partial(Guess, space, encode)).make_envs(2, normalize=False).collect(first_action, 10)
    assert_close(batch.observations, torch.tensor(flat).float()[1 - batch.rewards.long()])


@given(nested(CHOICE | AMOUNT, 4))
def test_a_row_is_what_gymnasium_flattens_to(space):
    space.seed(0)
    member = space.sample()
    np.testing.assert_array_equal(Observations(space).read(member), gym.spaces.flatten(space, member))


@given(OBSERVATIONS)
def test_a_space_survives_as_data(space):
    again = from_data(plain(to_data(space)))
    assert again == space and repr(again) == repr(space)


@given(
    low=st.floats(-1e3, 1e3),
    width=st.floats(1e-2, 1e3),
    action=st.floats(-5, 5),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_box_actions_are_rescaled_into_the_space(low, width, action, dtype):
    space = Box(np.full((2, 1), low, dtype), np.full((2, 1), low + width, dtype), dtype=dtype)
    (result,) = Actions(space).to_env(np.full((1, 2), action, np.float32))
    assert space.contains(result) and result.dtype == dtype
    np.testing.assert_allclose(result, low + width * (np.clip(action, -1, 1) + 1) / 2, atol=1e-3)
    np.testing.assert_allclose(Actions(space).from_env(result), np.clip(action, -1, 1), atol=0.02)


def test_unbounded_actions_are_not_rescaled():
    largest = np.finfo(np.float32).max
    space = Box(np.float32([-np.inf, 2, -largest, 0]), np.float32([np.inf, np.inf, largest, 4]))
    assert Actions(space).to_env(np.float32([[7, 7, 7, 7], [-7, -7, -7, -7]]))[0].tolist() == [7, 9, 7, 4]
    assert Actions(space).to_env(np.float32([[-7, -7, -7, -7]]))[0].tolist() == [-7, 2, -7, 0]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(("high", "chosen", "taken"), [(10, 0.18, 6), (np.inf, 2.6, 3), (np.inf, -4, 0)])
def test_whole_number_actions_are_rounded(dtype, high, chosen, taken):
    space = Box(0, high, (1,), dtype)
    for each in (space, from_data(to_data(space))):
        (action,) = Actions(each).to_env(np.float32([[chosen]]))
        assert action.tolist() == [taken] and space.contains(action)


@pytest.mark.parametrize("bound", [1e6, 1e9, 1e20])
def test_bounds_that_may_mean_unbounded_are_refused(bound):
    with pytest.raises(ValueError, match=r"write np\.inf"):
        Task(partial(OneState, actions=Box(-bound, bound)))
    assert Task(lambda: gym.wrappers.RescaleAction(OneState(actions=Box(-bound, bound)), -1, 1)).actions.bounded


@given(nested(CHOICE))
def test_every_combination_of_choices_has_one_index(space):
    actions = Actions(space)
    members = actions.to_env(np.arange(actions.size))
    assert all(map(space.contains, members))
    assert [actions.from_env(member) for member in members] == list(range(actions.size))
    space.seed(0)
    assert 0 <= actions.from_env(space.sample()) < actions.size


def test_several_boxes_share_one_vector():
    space = Dict(count=Box(0, 10, (), np.int64), push=Tuple([Box(2, 6, (2, 1))]))
    (action,) = Actions(space).to_env(np.float32([[0.18, -3, 0.5]]))
    assert space.contains(action) and action["count"] == 6 and action["push"][0].tolist() == [[2], [5]]
    assert Actions(space).from_env(action) == pytest.approx([0.2, -1, 0.5])


def huge_box(*shape):
    """Its bounds take no memory."""
    box = picture(1)
    box._shape, box.low, box.high = shape, np.broadcast_to(box.low, shape), np.broadcast_to(box.high, shape)
    return box


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (huge_box(10**9), None, "1,000,000,000 numbers. The limit is 10,000"),
        (huge_box(10**5, 10**4), None, "1,000,000,000 numbers.*300,000 in pictures"),
        (Tuple([picture(400, 400)] * 2), None, "320,000 numbers"),
        (Discrete(10**9), None, "limit is 10,000"),
        (MultiBinary(10**9), None, "limit is 10,000"),
        (Discrete(2), Discrete(10**9), "limit is 1,000,000"),
        (Discrete(2), MultiBinary(10**9), "limit is 1,000,000"),
        (Discrete(2), huge_box(10**9), "limit is 1,000,000"),
        (Discrete(2), MultiBinary(40), "limit of 1,024"),
        (Discrete(2), Tuple([Discrete(2), Box(0, 1)]), "Tuple.*not both at once"),
        (Discrete(2), Sequence(Discrete(2)), "Sequence.*only choices"),
        (Sequence(Discrete(2)), None, "no fixed size"),
        (Dict(view=Box(0, 1), mission=gym.Space()), None, r"observation\['mission'\]"),
        (Dict(a=Tuple([Discrete(2), Text(5)])), None, r"observation\['a'\]\[1\] is in Text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_space_is_refused_before_a_reset_and_without_memory(observations, actions, message):
    class NeverReset(Noise):
        def reset(self, **options):
            pytest.fail("It was reset.")

    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            Task(partial(NeverReset, observations, actions))
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()
