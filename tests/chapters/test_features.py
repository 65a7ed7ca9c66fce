"""Each feature of `train` reaches each algorithm to which it applies."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

from tests.algorithms import BOUNDED, CHAPTER_OF, EITHER, VALUE_BASED, briefly
from tests.chapters.features import Board, OwnEncoder, actions_for, layer_norm_network
from tests.chapters.resuming import SYNCHRONOUS, memoryless, rich, state_of, surroundings_of
from tests.reader_algorithm import weights
from tests.training.kit import stop_at
from utils import Envs, evaluate, load_history, load_policy

each_algorithm = pytest.mark.parametrize("name", CHAPTER_OF)


def layers(module, kind):
    return [layer for layer in module.modules() if isinstance(layer, kind)]


def trained_and_first_policy(name, env, **options):
    policies = []
    run = briefly(name, env, callback=lambda run: policies or policies.append(run.policy), **options)
    return run, policies[0]


def assert_learns_in(kind, run, first):
    for before, after in zip(layers(first.network, kind), layers(run.policy.network, kind), strict=True):
        assert not torch.equal(next(before.parameters()), next(after.parameters()))
    assert layers(run.policy.network, kind)


def assert_plays_alike(policy, other, env):
    assert evaluate(policy, env, episodes=3).tolist() == evaluate(other, env, episodes=3).tolist()


@pytest.mark.parametrize("name", VALUE_BASED + EITHER)
def test_masks(name, tmp_path, monkeypatch):
    env = partial(Board, Discrete(4), masks=True)
    # The boundary swaps an illegal choice for a legal one, so the algorithm's own choices are checked as well.
    advance, choices = Envs._advance, []

    def watched(envs, actions, indices):
        legal = envs.observations[list(indices), -4:]
        choices.extend(legal.gather(1, actions[:, None]).flatten().tolist())
        return advance(envs, actions, indices)

    monkeypatch.setattr(Envs, "_advance", watched)
    run = briefly(name, env, eval_every=50, save_to=tmp_path)
    assert len(choices) >= 100 and all(choices)
    assert np.abs(run.history.curve("predicted_return")[1]).max() < 100
    policy = load_policy(tmp_path / "policy.pt")
    assert [policy.act([0], mask=mask) for mask in np.eye(4)] == [0, 1, 2, 3]


@each_algorithm
def test_pictures(name, tmp_path):
    env = partial(Board, actions_for(name), pictures=True)
    run, first = trained_and_first_policy(name, env, save_to=tmp_path)
    assert_learns_in(nn.Conv2d, run, first)
    assert_plays_alike(load_policy(tmp_path / "policy.pt"), run.policy, env)


@each_algorithm
def test_a_network_and_an_encoder_of_ones_own(name, tmp_path):
    env = partial(Board, actions_for(name))
    run, first = trained_and_first_policy(name, env, network=layer_norm_network, encoder=OwnEncoder, save_to=tmp_path)
    assert_learns_in(nn.LayerNorm, run, first)
    assert_learns_in(OwnEncoder, run, first)
    kept = nn.ModuleList(thing for thing in run.task.kept.values() if isinstance(thing, nn.Module))
    assert len(layers(kept, nn.Linear)) == 2 * len(layers(kept, nn.LayerNorm)) + len(layers(kept, OwnEncoder))
    assert_plays_alike(load_policy(tmp_path / "policy.pt", encoder=OwnEncoder), run.policy, env)


@pytest.mark.parametrize(
    ("name", "actions"),
    [(name, Discrete(4)) for name in EITHER] + [(name, Box(-1, 1, (2,))) for name in [*EITHER, "sac", "sac_v"]],
)
def test_a_stochastic_policy_samples_alike_when_it_is_saved(name, actions, tmp_path):
    env = partial(Board, actions)
    policies = briefly(name, env, save_to=tmp_path).policy, load_policy(tmp_path / "policy.pt")
    live, saved = (evaluate(policy, env, episodes=10, sample=True).tolist() for policy in policies)
    assert live == saved != evaluate(policies[0], env, episodes=10).tolist()


@pytest.mark.parametrize("name", [*VALUE_BASED, "ddpg", "td3"])
def test_a_deterministic_policy_refuses_to_sample(name):
    with pytest.raises(ValueError, match="stochastic"):
        briefly(name, partial(Board, actions_for(name)), callback=stop_at(1)).policy.act([0], sample=True)


@each_algorithm
def test_a_new_run_starts_from_all_the_networks_of_an_earlier_one(name):
    env = partial(Board, actions_for(name))
    earlier = briefly(name, env)
    later = briefly(name, env, seed=1, start_from=earlier, learning_rate=1e-12, callback=stop_at(1))
    torch.testing.assert_close(weights(later.policy), weights(earlier.policy))
    assert later.policy.mean == earlier.policy.mean
    observation, action = [1], [0.5, 0.5] if name in BOUNDED else None
    scaled = [run.value(observation, action) / run.task.scaling.reward_scale for run in (earlier, later)]
    assert scaled[0] == pytest.approx(scaled[1], abs=1e-5)


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """Every algorithm is stopped here, and resumed in one new process."""
    root, left = tmp_path_factory.mktemp("resumed"), {}
    for name in CHAPTER_OF:
        run = rich(name, save_to=root / "rich" / name, callback=stop_at(95))
        left[name] = state_of(run.task.kept) | surroundings_of(run.task), run.history
    for name in SYNCHRONOUS:
        assert memoryless(name, save_to=root / "memoryless" / name, callback=stop_at(120)).steps < 200
    subprocess.run([sys.executable, "-m", "tests.chapters.resuming", root], cwd=Path(__file__).parents[2], check=True)
    return root, left


@each_algorithm
def test_a_new_process_finds_all_that_the_run_left(name, resumed):
    root, left = resumed
    (state, history), folder = left[name], root / "rich" / name
    np.testing.assert_equal(*map(as_arrays, (torch.load(folder / "found.pt"), state)))
    whole = load_history(folder / "history.json")
    assert history.tally.steps < 150 <= whole.tally.steps
    for curve in history.names():
        np.testing.assert_equal(np.array(whole.curve(curve))[:, : len(history.curve(curve)[0])], history.curve(curve))


def as_arrays(state):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().numpy(), state)


@pytest.mark.parametrize("name", SYNCHRONOUS)
def test_a_resumed_run_equals_one_that_was_left_alone(name, resumed):
    """So nothing that matters is missing from a checkpoint, the random state included."""
    folder, alone = resumed[0] / "memoryless" / name, memoryless(name)
    assert torch.equal(weights(load_policy(folder / "policy.pt")), weights(alone.policy))
    np.testing.assert_equal(load_history(folder / "history.json").curve(), alone.history.curve())
