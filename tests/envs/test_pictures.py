"""Pictures: what counts as one, what an encoder is shown, and that they are learned from."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from torch import nn
from torch.testing import assert_close

from tests.envs.kit import Noise, climb, picture, quietly
from tests.probe_envs import Guess
from utils import Task, evaluate, load_policy


@pytest.mark.parametrize(
    ("space", "channels_first"),
    [
        (picture(16, 20), lambda seen: seen[None] / 255),
        (picture(16, 20, 1), lambda seen: seen.transpose(2, 0, 1) / 255),
        (picture(16, 20, 3), lambda seen: seen.transpose(2, 0, 1) / 255),
        (picture(4, 16, 20), lambda seen: seen / 255),
        (picture(2, 16, 20, 3), lambda seen: np.concatenate([frame.transpose(2, 0, 1) for frame in seen]) / 255),
        (Box(0, 1, (32, 40, 3)), lambda seen: seen.transpose(2, 0, 1)),
        (Dict(a=Box(0, 9), view=picture(16, 20, 3)), lambda seen: seen["view"].transpose(2, 0, 1) / 255),
    ],
)
def test_an_encoder_sees_channels_then_height_and_width_from_0_to_1(space, channels_first):
    space.seed(0)
    seen, shapes = space.sample(), []
    task = Task(partial(Guess, space, lambda _: seen), encoder=lambda shape: shapes.append(shape) or nn.Flatten())
    (encoder, size), expected = task.encoder(), torch.tensor(channels_first(seen)).float()
    features = encoder(task.make_envs(1).observations)
    assert shapes == [expected.shape] and features.shape == (1, size)
    assert_close(features[0, : expected.numel()], expected.flatten())


@pytest.mark.parametrize("space", [picture(128), picture(7, 7, 3), Box(-1, 1, (40, 40)), Box(0, 9, (40, 40))], ids=str)
def test_other_arrays_are_ordinary_numbers(space):
    assert isinstance(Task(partial(Noise, space)).encoder()[0], nn.Identity)


@pytest.mark.parametrize("shape", [(16, 16), (16, 600), (4, 84, 84), (210, 160, 3), (63, 65)])
def test_the_default_encoder_fits_any_size_and_stays_small(shape):
    task = Task(partial(Noise, picture(*shape)))
    network = task.network(task.observation_size, 2, ())
    assert network(torch.rand(2, 3, task.observation_size)).shape == (2, 3, 2)
    assert sum(parameter.numel() for parameter in network.parameters()) < 2.5e6


def spot(coin):
    view = np.zeros((16, 16, 3), np.uint8)
    view[:, 8 * coin : 8 * coin + 8, coin] = 255
    return view


@pytest.mark.parametrize(
    ("space", "encode"),
    [
        (Dict(level=Box(0, 1e3), view=picture(16, 16, 3)), lambda coin: {"level": [500], "view": spot(coin)}),
        (Dict(level=Box(0, 1e3), view=picture(16, 16, 3)), lambda coin: {"level": [500 + coin], "view": 0 * spot(0)}),
    ],
)
def test_the_picture_or_the_vector_beside_it_is_learned_from_and_the_policy_loads(space, encode, tmp_path):
    env = partial(Guess, space, encode)
    quietly(climb, env, steps=1600, learning_rate=1e-3).policy.save(tmp_path / "policy.pt")
    assert evaluate(load_policy(tmp_path / "policy.pt"), env).min() == 1


@pytest.mark.parametrize(
    ("seen", "message"),
    [(spot(0).transpose(2, 0, 1), r"shape \(3, 16, 16\), and its"), (spot(0) / 510, "whole numbers")],
)
def test_a_picture_unlike_its_space_is_refused(seen, message):
    with pytest.raises(ValueError, match=message):
        Task(partial(Guess, picture(16, 16, 3), lambda _: seen))


def test_a_policy_for_pictures_from_0_to_1_is_not_shown_bytes():
    policy = quietly(climb, partial(Noise, Box(0, 1, (32, 32))), steps=8).policy
    with pytest.raises(ValueError, match="does not fit"):
        evaluate(policy, partial(Noise, picture(32, 32)))
