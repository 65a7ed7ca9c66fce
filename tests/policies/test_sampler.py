"""`sample=True` draws from the distribution that the algorithm trained."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

from utils import Policy, Sampler, Task, evaluate, load_policy
from utils.diagnosis.toy_envs import OneState

DRAWS = 20_000


def constant(*outputs):
    layer = nn.Linear(1, len(outputs))
    layer.bias.data = torch.tensor(outputs)
    return layer


def draws(sampler, actions, tmp_path, legal=None):
    """From the saved policy, whose draws are those of the unsaved one."""
    policy = Policy.snapshot(sampler.network, Task(partial(OneState, actions=actions)), sampler)
    policy.save(tmp_path / "policy.pt")
    results = []
    for each in (policy, load_policy(tmp_path / "policy.pt")):
        torch.manual_seed(0)
        results.append(np.array(each.choose(np.zeros((DRAWS, 1)), legal, sample=True)))
    np.testing.assert_array_equal(*results)
    return results[1]


@pytest.mark.parametrize(("legal", "shares"), [(None, [0.2, 0.5, 0.3]), (np.array([1, 0, 1]), [0.4, 0, 0.6])])
def test_choices_follow_the_softmax_of_the_legal_logits(legal, shares, tmp_path):
    network = constant(*np.log([2.0, 5.0, 3.0]).tolist(), 99.0)  # the last output is a value
    actions = draws(Sampler(network), Discrete(3, start=1), tmp_path, legal)
    assert np.bincount(actions - 1) / DRAWS == pytest.approx(shares, abs=0.015)


@pytest.mark.parametrize(
    ("options", "stds"),
    [
        ({}, np.exp([-1, 0.5])),
        ({"log_std": nn.Parameter(torch.tensor([0.0, -1.0])) * 2}, np.exp([0, -2])),
        ({"limits": (-0.5, 0.0)}, np.exp([-0.5, 0])),
        ({"variance_floor": 0.3}, np.sqrt(np.log1p(np.exp([-1, 0.5])) + 0.3)),
        ({"limits": (-20, 0), "squashed": True}, np.exp([-1, 0])),
        ({"variance_floor": 0.0, "variance_shift": 1.0}, np.sqrt(np.log1p(np.exp([0, 1.5])))),
    ],
)
def test_amounts_follow_their_gaussian(options, stds, tmp_path):
    squashed = options.get("squashed")
    space = Box(0, 4, (2,), np.float64) if squashed else Box(-np.inf, np.inf, (2,))
    actions = draws(Sampler(constant(1.0, -0.2, -1.0, 0.5), **options), space, tmp_path)
    mean = [1.0, -0.2]
    deviations = ((np.arctanh(actions / 2 - 1) if squashed else actions) - mean) / stds
    quantiles = np.quantile(deviations, [0.0228, 0.1587, 0.5, 0.8413, 0.9772], axis=0)
    np.testing.assert_allclose(quantiles.T, [[-2, -1, 0, 1, 2]] * 2, atol=0.08)
    assert abs(np.corrcoef(deviations.T)[0, 1]) < 0.03


def test_evaluation_samples_repeatably_and_a_snapshot_stays_as_it_was():
    env, log_std = partial(OneState, actions=Box(-9, 9), reward=sum), nn.Parameter(torch.tensor([-2.0]))
    policy = Policy.snapshot(network := constant(0.0), Task(env), Sampler(network, log_std))
    returns = evaluate(policy, env, sample=True)
    network.bias.data += 1
    log_std.data += 1
    assert len(set(returns)) == 20 and (evaluate(policy, env, sample=True) == returns).all()
    assert not evaluate(policy, env).any()
