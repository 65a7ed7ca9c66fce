"""Rules of learning that hold for several training loops at once. Those of one chapter are in its own file."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.testing import assert_close

from tests.algorithms import BOUNDED, CHAPTER_OF, EITHER, algorithm, briefly, chapter
from tests.reader_algorithm import weights
from utils import Task, in_turn, train
from utils.diagnosis.toy_envs import LateReward, OneState

LINE = Box(-1, 1, (1,))


def aim(bound=1.0, received=None):
    def reward(action):
        if received is not None:
            received.append(action)
        return -abs(action[0] / bound - 0.5)

    return OneState(actions=Box(-bound, bound, (1,)), reward=reward)


@pytest.mark.parametrize(
    ("name", "steps", "settings"),
    [
        ("dqn", 800, {"warmup_steps": 50}),
        ("ppo", 1000, {"rollout_steps": 3, "epochs": 4, "lam": 0.0}),
        ("async_q", 400, {"schedule": in_turn, "target_period": 10}),
        ("a2c", 800, {"rollout_steps": 1}),
        *[(name, 200, {"warmup_steps": 20, "batch_size": 16, "tau": 0.5}) for name in BOUNDED],
    ],
)
def test_a_target_reads_the_next_state(name, steps, settings):
    env, action = (partial(LateReward, LINE), [0]) if name in BOUNDED else (partial(LateReward, Discrete(2)), None)
    settings = settings | {"gamma": 0.5, "hidden": (16,), "learning_rate": 0.02}
    run = train(algorithm(name), env, steps=steps, progress=False, **settings)
    assert [run.value([state], action) for state in (0, 1)] == pytest.approx([0.5, 1], abs=0.15)


def test_the_actor_and_the_temperature_do_not_train_each_other():
    alpha, entropy = chapter("off_policy").Temperature(Task(aim), None), torch.ones((), requires_grad=True)
    alpha.loss(entropy).backward()
    assert entropy.grad is None and not alpha().requires_grad


def test_a_squashed_vector_has_one_log_density():
    zeros = torch.zeros(1, 3)
    assert_close(chapter("off_policy").squash(zeros, zeros, zeros)[1], torch.tensor([-2.7568]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", EITHER)
def test_the_sample_is_scored_and_the_environment_gets_it_clipped(name, monkeypatch):
    def recording(policy, actions):
        scored.append(actions.abs().max().item())
        return log_prob(policy, actions)

    # Each chapter runs its own copy of the chapters that it builds on.
    home, received, scored = chapter(CHAPTER_OF[name]), [], []
    gaussian = getattr(home, "chapter_1", home).Gaussian
    log_prob = gaussian.log_prob
    monkeypatch.setattr(gaussian, "log_prob", recording)
    briefly(name, partial(aim, received=received), steps=300)
    assert np.abs(received).max() == 1 < max(scored)


@pytest.mark.parametrize("name", EITHER + BOUNDED)
def test_the_size_of_the_bounds_changes_neither_returns_nor_entropy_nor_temperature(name):
    settings = {"warmup_steps": 50} if name in BOUNDED else {}
    narrow, wide = (briefly(name, partial(aim, bound), **settings).history for bound in (1.0, 128.0))
    for curve in {"return", "entropy", "temperature"} & set(narrow.names()):
        assert_close(narrow.curve(curve), wide.curve(curve))


@pytest.mark.filterwarnings("ignore:The policy is untrained")
@pytest.mark.parametrize("name", ["async_q", "a3c", "a2c"])
def test_every_step_comes_from_the_papers_rmsprop(name, monkeypatch):
    monkeypatch.setattr(chapter("asynchronous").RMSProp, "step", lambda optimizer: None)
    run = briefly(name, OneState)
    before = weights(run.policy)
    assert torch.equal(weights(run.resume(steps=20).policy), before)
