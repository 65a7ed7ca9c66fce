"""Playing episodes with a policy."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from torch import nn

from tests.probe_envs import Guess
from utils import Policy, Task, evaluate
from utils.diagnosis.toy_envs import OneState


def test_evaluate_agrees_with_a_plain_loop_and_changes_nothing(policy):
    env, expected, mean = gym.make("CartPole-v1"), [], policy.mean.copy()
    for seed in range(3, 26):
        (observation, _), total, over = env.reset(seed=seed), 0, False
        while not over:
            observation, reward, *endings, _ = env.step(policy.act(observation))
            total, over = total + reward, any(endings)
        expected.append(total)
    assert evaluate(policy, "CartPole-v1", episodes=23, seed=3).tolist() == expected
    assert evaluate(policy.act, "CartPole-v1", episodes=23, seed=3).tolist() == expected
    assert (policy.mean == mean).all()


def test_a_policy_for_another_environment_is_refused(policy):
    with pytest.raises(ValueError, match="does not fit this environment"):
        evaluate(policy, "Acrobot-v1")


class Draw(OneState):
    """One step, which pays `draw(self)` as it was at the reset."""

    def __init__(self, draw):
        super().__init__(reward=lambda _: self.drawn)
        self.draw, self.days, self.own = draw, iter(range(99)), np.random.default_rng(0)

    def reset(self, **options):
        result, self.drawn = super().reset(**options), self.draw(self)
        return result


def test_an_environment_that_walks_through_data_is_scored_on_all_of_it():
    assert evaluate(lambda _: 0, partial(Draw, lambda env: next(env.days))).tolist() == list(range(20))
    assert (
        evaluate(lambda _: 0, partial(Draw, lambda env: env.own.random())) == np.random.default_rng(0).random(20)
    ).all()


def test_an_episodes_start_follows_from_its_seed_alone():
    env = partial(Draw, lambda env: env.np_random.random())
    first, later = evaluate(lambda _: 0, env, 5), evaluate(lambda _: 0, env, 3, seed=2)
    assert len(set(first)) == 5 and first[2:].tolist() == later.tolist()


def test_a_long_episode_is_played_to_its_end():
    assert evaluate(lambda _: 0, partial(OneState, 12_000), 1) == 12_000


def test_an_endless_episode_is_cut_off_and_the_next_ones_sooner(monkeypatch):
    monkeypatch.setattr("utils.envs.simulator.MAX_EPISODE_STEPS", 100)
    monkeypatch.setattr("utils.policies.evaluation.STEPS_AFTER_A_CUT", 10)
    with pytest.warns(UserWarning, match="cut off"):
        assert evaluate(lambda _: 0, partial(OneState, -1), 3).tolist() == [100, 10, 10]
    assert evaluate(lambda _: 0, lambda: gym.wrappers.TimeLimit(OneState(-1), 150), 1) == 150


def test_the_order_of_a_dicts_keys_does_not_matter():
    def make(keys):
        space = Dict([(key, Box(0, 1)) for key in keys])
        return Guess(
            space, lambda coin: dict(sorted({"no": [1 - coin], "yes": [coin]}.items(), reverse=keys[0] == "yes"))
        )

    policy = Policy.snapshot(nn.Identity(), Task(partial(make, ["no", "yes"])))
    assert evaluate(policy, partial(make, ["yes", "no"])).min() == 1
    assert policy.act({"yes": [1], "no": [0]}) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda policy: evaluate(None, "CartPole-v1"), "such as `run.policy`"),
        (lambda policy: evaluate(policy.act, "CartPole-v1", sample=True), "to `sample` from"),
        (lambda policy: evaluate(policy, "CartPole-v1", sample=True), "no `sampler`"),
        (lambda policy: evaluate(policy, "CartPole-v1", 0), "episodes"),
        (lambda policy: policy.act([0, 0, np.nan, 0]), "NaN"),
        (lambda policy: policy.act([0, 0]), "does not fit its space"),
        (lambda policy: Policy.snapshot(nn.Identity(), Task(OneState)).act([0]), "must give 2 outputs"),
    ],
)
def test_a_faulty_call_is_refused(policy, call, message):
    with pytest.raises((TypeError, ValueError, FloatingPointError), match=message):
        call(policy)
