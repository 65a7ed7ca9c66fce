"""What algorithms see of an environment's steps."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.envs.kit import first_action
from tests.probe_envs import Counter
from utils import MDP, MDPEnv, Task
from utils.diagnosis.toy_envs import OneState


@given(n_envs=st.integers(1, 4), steps=st.integers(1, 8), length=st.integers(1, 4), truncates=st.booleans())
def test_every_transition_is_a_real_step(n_envs, steps, length, truncates):
    task = Task(partial(Counter, length, truncates))
    envs = task.make_envs(n_envs, normalize=False)
    for start in (0, steps):
        batch = envs.collect(first_action, steps)
        expected = (torch.arange(start, start + steps) % length).float()[:, None].expand(steps, n_envs)
        assert_close(batch.observations[..., 0], expected)
        assert_close(batch.next_observations[..., 0], expected + 1)
        assert_close(batch.truncated if truncates else batch.terminated, expected == length - 1)
        assert not (batch.terminated if truncates else batch.truncated).any()
    assert task.steps_done == 2 * steps * n_envs
    assert [total for _, total, _ in task.tally.episodes] == [length] * (2 * steps // length * n_envs)


def test_whole_episodes_are_laid_end_to_end():
    made = []
    task = Task(lambda: made.append(Counter()) or made[-1])
    envs = task.make_envs(3, normalize=False)
    made[-3].length, made[-2].length, made[-1].length = 3, 1, 2
    for _ in range(2):
        batch = envs.collect(first_action)
        assert batch.observations[:, 0, 0].tolist() == [0, 1, 2, 0, 0, 1]
        assert batch.ended[:, 0].tolist() == [False, False, True, True, False, True]
    assert task.steps_done == 12


def test_an_array_changed_in_place_is_copied():
    class InPlace(Counter):
        shared = np.zeros(1)

        def observe(self):
            self.shared[0] = self.t
            return self.shared

    reused, fresh = (Task(partial(kind, 3)).make_envs(2).collect(first_action, 7) for kind in (InPlace, Counter))
    assert_close(reused, fresh)


@pytest.mark.parametrize("reward", [2, np.float32(2), np.int64(2), np.array([2.0]), [2], torch.tensor(2.0)])
def test_rewards_of_any_numeric_type(reward):
    envs = Task(partial(OneState, reward=lambda _: reward)).make_envs(1, normalize=False)
    assert_close(envs.collect(first_action, 1).rewards, torch.tensor([[2.0]]))


def test_the_unclipped_action_is_kept():
    envs = Task(partial(OneState, actions=Box(-1, 1, (1,)), reward=sum)).make_envs(1, normalize=False)
    step = envs.step(torch.tensor([[3.0]]))
    assert (step.actions.item(), step.rewards.item()) == (3.0, 1.0)


def test_a_tabular_environment_follows_its_tables():
    transitions = torch.tensor([[[0.0, 0.7]], [[0.0, 0.0]]])
    task = Task(partial(MDPEnv, MDP(transitions, torch.tensor([[1.0], [10.0]]), torch.tensor([1.0, 0.0]), 1.0)))
    task.make_envs(4).collect(first_action, 500)
    returns = np.array([total for _, total, _ in task.tally.episodes])
    assert set(returns) == {1, 11} and returns.mean() == pytest.approx(8, abs=0.5)


def test_an_episode_that_outlasts_the_budget_is_handed_over_as_truncated(monkeypatch):
    monkeypatch.setattr("utils.envs.stepping.LONGEST_WAIT", 5)
    batch = Task(partial(Counter, -1)).make_envs(1).collect(first_action)
    assert batch.truncated[:, 0].tolist() == [False] * 4 + [True]


def test_an_episodes_record_holds_its_two_ends_and_its_success():
    class Succeeds(Counter):
        def step(self, action):
            return *super().step(action)[:4], {"is_success": self.t == 3}

    task, actions = Task(partial(Succeeds, 3, True)), iter([0, 0, 0, 1, 0, 0])
    task.make_envs(1, gamma=0.5).collect(lambda _: torch.tensor([next(actions)]), 6)
    assert task.tally.latest_episode == ([0], 1, 1.75, [3], 0.125)
    assert task.tally.episodes == [(3, 3, 1), (6, 3, 1)]


@pytest.mark.parametrize(
    ("space", "actions", "message"),
    [
        (Discrete(2), [0], "one action for each of 2"),
        (Discrete(2), [0, 2], "from 0 to 1"),
        (Discrete(2), [0.0, 1.0], "one integer"),
        (Box(0, 1), [0.0, 0.0], "shape"),
        (Box(0, 1), [[0.0], [np.nan]], "diverged"),
    ],
)
def test_faulty_actions_are_refused(space, actions, message):
    with pytest.raises((ValueError, FloatingPointError), match=message):
        Task(partial(OneState, actions=space)).make_envs(2).step(torch.tensor(actions))
