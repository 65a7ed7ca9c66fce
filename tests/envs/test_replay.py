"""The replay buffer."""

import copy
import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.envs.kit import Noise, first_action, picture
from tests.probe_envs import Counter, Guess
from utils import Task
from utils.files import plain


@given(capacity=st.integers(1, 12), steps=st.integers(1, 12))
def test_replay_keeps_the_latest_transitions(capacity, steps):
    envs = Task(partial(Counter, 100)).make_envs(1, normalize=False)
    replay = envs.make_replay(capacity)
    for step in range(steps):
        envs.step(torch.tensor([step % 2]), store_in=replay)
    batch = replay.sample(500)
    assert len(replay) == min(capacity, steps)
    assert batch.observations.unique().tolist() == list(range(steps))[-capacity:]
    assert_close(batch.next_observations, batch.observations + 1)
    assert_close(batch.actions, batch.observations[:, 0].long() % 2)


@pytest.mark.parametrize("truncates", [False, True])
def test_replay_holds_an_episodes_last_observation(truncates):
    envs = Task(partial(Counter, 3, truncates)).make_envs(2, normalize=False)
    replay = envs.make_replay(100)
    for _ in range(7):
        envs.step(torch.zeros(2, dtype=torch.long), store_in=replay)
    batch = replay.sample(200)
    assert_close(batch.next_observations, batch.observations + 1)
    assert_close(batch.truncated if truncates else batch.terminated, batch.observations[:, 0] == 2)


def test_replay_survives_growing_and_scales_by_the_latest_statistics():
    task = Task(partial(Counter, 700, True, Box(-1, 1, (2,))))
    envs = task.make_envs(2)
    replay = envs.make_replay(10**12)
    for step in range(700):
        envs.step(torch.tensor([[step, -1.0]] * 2), store_in=replay)
        replay.sample(1)
    batch, scaling = replay.sample(20_000), task.scaling
    expected = (batch.actions[:, :1] - scaling.scales.mean.item()) / scaling.scales.spread.item()
    assert_close(batch.observations, expected)
    assert_close(batch.rewards, torch.full((20_000,), 1 / scaling.reward_scale))
    assert_close(batch.truncated, batch.actions[:, 0] == 699)
    assert batch.actions[:, 0].min() == 0 and not batch.terminated.any()


def test_small_differences_between_large_values_survive():
    envs = Task(partial(Guess, Box(0, 2e9, (1,), np.float64), lambda coin: [1e9 + coin])).make_envs(4)
    replay = envs.make_replay(100)
    for _ in range(25):
        envs.step(first_action(range(4)), store_in=replay)
    batch = replay.sample(50)
    assert_close(batch.observations[:, 0] < 0, batch.rewards > 0)


def as_set(transitions):
    columns = [field.reshape(len(field), -1).float() for field in transitions._replace(rewards=transitions.actions)]
    return {row.numpy().tobytes() for row in torch.cat(columns, 1)}


@given(
    space=st.sampled_from(
        [picture(16, 16), Dict(a=Discrete(3), b=picture(16, 16)), Box(0, 1, (32, 32)), Box(0, 0, (16, 16), np.uint8)]
    ),
    capacity=st.integers(1, 9),
    copies=st.lists(st.integers(1, 3), min_size=1, max_size=2),
    steps=st.integers(1, 12),
    length=st.integers(1, 5),
    saved_at=st.integers(0, 12),
)
def test_pictures_come_back_as_a_plain_list_would_hold_them(space, capacity, copies, steps, length, saved_at):
    torch.manual_seed(0)
    task, plain_list = Task(partial(Noise, space, Discrete(1000), length=length)), []
    groups = [task.make_envs(count, normalize=False) for count in copies]
    replay = groups[0].make_replay(capacity)
    for step in range(steps):
        if step == saved_at:
            state, replay = copy.deepcopy(plain(replay.state_dict())), groups[0].make_replay(capacity)
            replay.load_state_dict(state)
        envs = groups[step // 2 % len(groups)]
        taken = envs.step(torch.randint(1000, (len(envs.observations),)), store_in=replay)
        plain_list += [taken._make(field[[row]] for field in taken) for row in range(len(taken.actions))]
    assert as_set(replay.sample(150)) == set().union(*map(as_set, plain_list[-capacity:]))


def test_100_000_stacks_of_frames_take_under_3_gb_and_are_sampled_in_float32():
    class Game(Noise):
        def observe(self):
            return {"frames": np.full((4, 84, 84), self.t, np.uint8), "speed": [self.t]}

    space = Dict(frames=picture(4, 84, 84), speed=Box(0, 99, (1,), np.float64))
    envs = Task(partial(Game, space, length=100)).make_envs(2)
    replay = envs.make_replay(400)
    for _ in range(220):
        envs.step(first_action(range(2)), store_in=replay)
    state = replay.state_dict()
    stored = sum(array.nbytes for array in [*state["fields"].values(), *state["aside"].values()])
    assert 2.8e9 < stored * 100_000 / 400 < 3e9
    tracemalloc.start()
    batch, (_, peak) = replay.sample(32), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * (batch.observations.nbytes + batch.next_observations.nbytes)


def test_a_buffer_that_cannot_fit_is_refused_with_the_size_that_would(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**8))
    task = Task(partial(Noise, picture(4, 84, 84)))
    envs, task.budget = task.make_envs(1), 10**6
    with pytest.raises(MemoryError, match=r"100,000 transitions takes 2\.8 GB.*`buffer_size` to 2,8\d\d or less"):
        envs.make_replay(100_000)
    envs.make_replay(2_899)
    task.budget = 1000
    envs.make_replay(100_000)
