"""`diagnose` passes the book's algorithms, and stops each planted fault at the rung that is meant for it."""

import re
import signal
from functools import partial

import pytest
import torch

from tests.algorithms import CHAPTER_OF, algorithm
from tests.reader_algorithm import hill_climb
from utils import Report, diagnose, load_chapter, mlp

primer, chapter_1 = load_chapter("primer"), load_chapter("policy_gradients")


def dqn_that_sees(change):
    """DQN whose targets are computed from a batch with some fields changed."""
    return partial(primer.dqn, target=lambda batch, *rest: primer.dqn_target(batch._replace(**change(batch)), *rest))


def test_a_correct_algorithm_passes_whatever_discount_it_is_given():
    diagnosis = diagnose(primer.dqn, gamma=0.99)
    assert diagnosis.passed, diagnosis
    assert set(diagnosis.skipped) == {"Box actions", "entropy bonus"}
    assert str(diagnosis).count("\npassed") == 7


def test_whole_returns_are_excused_from_the_time_limit():
    diagnosis = diagnose(chapter_1.reinforce)
    assert diagnosis.passed, diagnosis
    assert "does not bootstrap" in diagnosis.skipped["time limit"]
    assert "patience, Discrete" in str(diagnosis) and "patience, Box" in str(diagnosis)


@pytest.mark.parametrize(
    ("change", "rung", "reading"),
    [
        (lambda batch: {"terminated": batch.truncated}, "one reward", "expected 1.00, saw [12]\\."),
        (lambda batch: {"rewards": batch.rewards.roll(1)}, "two states", "expected 0.00, saw 0\\.[345]"),
        (lambda batch: {"terminated": batch.terminated | True}, "discount", "expected 0.50, saw -?0\\.0"),
        (lambda batch: {"terminated": batch.ended}, "time limit", "expected 2.00, saw (0\\.9|1\\.0)"),
        (lambda batch: {"next_observations": shuffled_at_cuts(batch)}, "time limit", "expected 2.00, saw 1\\.[45]"),
    ],
)
def test_a_wrong_target_fails_its_rung(change, rung, reading):
    diagnosis = diagnose(dqn_that_sees(change))
    assert diagnosis.failed == rung and diagnosis.error is None
    assert re.search(reading, str(diagnosis))


def shuffled_at_cuts(batch):
    return torch.where(batch.truncated[:, None], batch.next_observations.roll(1, 0), batch.next_observations)


def scored_noise(task, sign=1, sees=1):
    """Box actions only, with no critic, no `gamma` and no call of `task.require`."""
    envs, network = task.make_envs(16, normalize=False), mlp(task.observation_size, (), task.action_size)
    optimizer = torch.optim.Adam(network.parameters(), 0.05)
    while True:
        policy = chapter_1.Gaussian(network(sees * envs.observations), torch.tensor(-1.0))
        step = envs.step(policy.sample())
        optimizer.zero_grad()
        (-sign * (step.rewards - step.rewards.mean()) * policy.log_prob(step.actions)).mean().backward()
        optimizer.step()
        yield Report(lambda observations: network(sees * observations))


@pytest.mark.parametrize(
    ("settings", "rung"), [({"sign": -1}, "best action"), ({"sees": 0}, "two best actions"), ({}, "patience")]
)
def test_a_readers_algorithm_without_a_critic_is_judged_by_its_actions(settings, rung):
    diagnosis = diagnose(scored_noise, **settings)
    assert diagnosis.failed == rung and diagnosis.error is None
    assert "Discrete actions" in diagnosis.skipped and "no critic" in diagnosis.skipped["one reward"]


def test_a_slow_algorithm_gets_a_second_try_and_a_budget_can_be_given():
    budgets = []
    diagnosis = diagnose(hill_climb, steps=10, learning_rate=1e-9, after_step=lambda task: budgets.append(task.budget))
    assert set(budgets) == {1, 10, 40} and "Box actions" in diagnosis.skipped


@pytest.mark.parametrize(("after", "rung"), [(0, "start"), (100, "best action")])
def test_a_crash_is_a_finding(after, rung):
    def fragile(task):
        return 1 / (task.steps_done <= after)

    diagnosis = diagnose(hill_climb, after_step=fragile)
    assert diagnosis.failed == rung and isinstance(diagnosis.error, ZeroDivisionError)
    assert "in `fragile`: return 1 /" in " ".join(str(diagnosis).split())


@pytest.mark.parametrize("kind", ["discrete", "bounded continuous"])
def test_a_crash_before_the_first_step_is_not_hidden_by_a_refusal(kind):
    def broken(task):
        task.require(kind)
        yield int("typo")

    assert "typo" in str(diagnose(broken).error)


def test_a_function_that_is_no_generator_is_told_so():
    assert "generator" in str(diagnose(lambda task: None))


def test_mistakes_in_the_call_stubs_and_ctrl_c_are_not_findings():
    def stub(task):
        raise NotImplementedError

    with pytest.raises(TypeError, match="learning_rate"):
        diagnose(hill_climb, learnig_rate=1)
    with pytest.raises(ValueError, match="steps"):
        diagnose(hill_climb, steps=0)
    with pytest.raises(NotImplementedError):
        diagnose(hill_climb, after_step=stub)
    with pytest.raises(KeyboardInterrupt):
        diagnose(hill_climb, after_step=lambda task: signal.raise_signal(signal.SIGINT))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", CHAPTER_OF)
def test_the_books_algorithms_pass(name, seed):
    diagnosis = diagnose(algorithm(name), seed=seed)
    assert diagnosis.passed, diagnosis
    assert ("time limit" in diagnosis.skipped) == (name == "reinforce")
    assert ("entropy bonus" in diagnosis.skipped) != name.startswith("sac")
    assert not diagnosis.skipped.keys() & {"one reward", "two states", "discount"}


@pytest.mark.slow
def test_a_soft_critic_is_allowed_its_bonus():
    diagnosis = diagnose(algorithm("sac_v"), temperature=0.2)
    assert diagnosis.passed, diagnosis


@pytest.mark.slow
def test_a_soft_critic_without_its_bonus_fails():
    chapter = load_chapter("off_policy")
    soft_values = chapter.soft_values
    chapter.soft_values = lambda *args: soft_values(*args[:-1], args[-1] if torch.is_grad_enabled() else 0.0)
    assert diagnose(chapter.sac).failed == "entropy bonus"


@pytest.mark.slow
def test_a_soft_policy_without_the_tanh_correction_fails():
    def uncorrected(mean, log_std, noise):
        u = mean + log_std.exp() * noise
        return u.tanh(), chapter_1.Gaussian(mean, log_std).log_prob(u)

    chapter = load_chapter("off_policy")
    chapter.squash = uncorrected
    assert diagnose(chapter.sac).failed == "entropy bonus"
