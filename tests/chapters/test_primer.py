"""The primer's tabular methods and DQN, against answers found another way."""

from functools import partial
from itertools import pairwise, product
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.probe_envs import Guess, cut_off, over_at_once
from tests.thresholds import assert_reaches
from utils import ILLEGAL, MDP, MDPEnv, Transitions, evaluate, load_chapter, load_policy, train
from utils.diagnosis.toy_envs import OneState

primer = load_chapter("primer")
TARGETS = [primer.dqn_target, primer.double_dqn_target]
run_dqn = partial(train, primer.dqn, progress=False)


@st.composite
def mdps(draw):
    states, actions = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    transitions = torch.tensor(rng.dirichlet(np.ones(states + 1), (states, actions)))[..., :-1]
    rewards = torch.tensor(rng.integers(-2, 3, (states, actions))).double()  # whole numbers, so that actions tie
    return MDP(transitions, rewards, torch.ones(states) / states, gamma=draw(st.floats(0, 0.95)))


def two_transitions():
    """The first is truncated, and the second terminated."""
    states, first = torch.zeros(2, 1), torch.tensor([True, False])
    return Transitions(states, torch.tensor([0, 1]), torch.tensor([1.0, 2.0]), states, ~first, first)


def constant_network(*outputs):
    network = torch.nn.Linear(1, len(outputs))
    network.bias.data = torch.tensor(outputs)
    return network


@given(mdps())
def test_both_iterations_find_the_best_of_all_deterministic_policies(mdp):
    states, actions = mdp.rewards.shape
    policies = torch.eye(actions).double()[torch.tensor(list(product(range(actions), repeat=states)))]
    best = torch.stack([primer.exact_values(mdp, policy)[1] for policy in policies]).amax(0)
    rounds = list(primer.policy_iteration(mdp))
    assert all((after >= before - 1e-9).all() for before, after in pairwise(rounds))
    assert_close(rounds[-1], best, atol=1e-3, rtol=0)
    assert_close(primer.value_iteration(mdp, sweeps=400), best)


def test_epsilon_greedy_explores_over_all_actions_at_each_rows_own_rate():
    torch.manual_seed(0)
    values = torch.tensor([0.0, 3.0, 1.0, 2.0]).expand(20_000, 3, 4)
    actions = primer.epsilon_greedy(values, torch.tensor([0.0, 0.4, 1.0]))
    shares = torch.nn.functional.one_hot(actions).float().mean(0)
    assert_close(shares, torch.tensor([[0, 1, 0, 0], [0.1, 0.7, 0.1, 0.1], [0.25] * 4]), atol=0.015, rtol=0)


def test_epsilon_greedy_explores_evenly_over_the_legal_actions():
    torch.manual_seed(0)
    values = torch.tensor([[ILLEGAL, -3.0, ILLEGAL, 2.0], [-1e6, ILLEGAL, ILLEGAL, ILLEGAL]]).expand(20_000, 2, 4)
    shares = torch.nn.functional.one_hot(primer.epsilon_greedy(values, 1.0)).float().mean(0)
    assert_close(shares, torch.tensor([[0, 0.5, 0, 0.5], [1, 0, 0, 0]]), atol=0.015, rtol=0)
    assert not shares[values[0] == ILLEGAL].any()


def test_epsilon_falls_and_then_stays():
    epsilons = [primer.exploration(SimpleNamespace(fraction_of_life=done), 0.1) for done in (0, 0.1, 0.2, 1)]
    assert epsilons == pytest.approx([1, 0.55, 0.1, 0.1])


def test_going_on_from_a_trained_run_does_not_explore_afresh():
    epsilons = []
    run = run_dqn(over_at_once, steps=80, callback=lambda run: epsilons.append(run.report.metrics["epsilon"]))
    run_dqn(over_at_once, steps=80, start_from=run, callback=lambda run: epsilons.append(run.report.metrics["epsilon"]))
    run.resume(steps=80)
    assert epsilons[0] == 1 and epsilons[10:] == pytest.approx([0.05] * 20)


@given(st.integers(1, 9), st.sampled_from([0.125, 0.25, 0.75, 1, 2.5]), st.integers(0, 30))
def test_each_update_is_due_once_and_none_in_the_warm_up(n_envs, updates_per_step, warmup_steps):
    numbers = []
    for steps in range(n_envs, 100, n_envs):
        numbers += primer.updates_due(SimpleNamespace(steps_done=steps), n_envs, updates_per_step, warmup_steps)
        assert len(numbers) <= max(steps - warmup_steps, 0) * updates_per_step < len(numbers) + 1
    assert numbers == list(range(len(numbers)))


@pytest.mark.parametrize(("updates_per_step", "expected"), [(None, 10), (0.5, 20), (2, 80)])
def test_dqn_takes_the_updates_that_it_is_asked_for(updates_per_step, expected):
    batches = []
    settings = {"n_envs": 4, "warmup_steps": 8, "updates_per_step": updates_per_step}
    run_dqn(over_at_once, steps=48, target=lambda batch, *_: batches.append(batch) or batch.rewards, **settings)
    assert len(batches) == expected


@pytest.mark.parametrize("learn", [primer.sarsa, primer.q_learning])
@pytest.mark.parametrize(("stay", "value"), [(1.0, 10), (0.0, 1)])
def test_tables_bootstrap_on_truncation_only(learn, stay, value):
    env = MDPEnv(MDP(torch.full((1, 1, 1), stay), torch.ones(1, 1), torch.ones(1), 0.9))
    table, totals = learn(gym.wrappers.TimeLimit(env, 5), episodes=200, gamma=0.9)
    assert table.item() == pytest.approx(value, rel=1e-3)
    assert set(totals) == {5 if stay else 1}


def test_the_action_in_sarsas_target_is_the_next_one_taken():
    torch.manual_seed(0)
    taken, in_targets = [], []
    env = MDPEnv(MDP(torch.ones(1, 4, 1), torch.zeros(1, 4), torch.ones(1), 0.9))
    env = gym.wrappers.TransformAction(env, lambda action: taken.append(action) or action, None)
    primer.tabular_control(
        gym.wrappers.TimeLimit(env, 50), lambda row, action: in_targets.append(action) or row[action], 1, epsilon=1
    )
    assert taken[1:] == in_targets[:-1] and len(set(taken)) == 4


@pytest.mark.parametrize(("target", "expected"), [(primer.dqn_target, 11.0), (primer.double_dqn_target, 6.0)])
def test_targets_by_hand_and_without_gradient(target, expected):
    targets = target(two_transitions(), constant_network(5.0, 0.0), constant_network(10.0, 20.0), 0.5)
    assert_close(targets, torch.tensor([expected, 2.0]))
    assert not targets.requires_grad


@pytest.mark.parametrize("target", TARGETS)
def test_targets_read_the_next_state(target):
    batch = two_transitions()._replace(observations=torch.eye(2), next_observations=torch.tensor([[3.0, 8.0]] * 2))
    assert_close(target(batch, torch.clone, torch.clone, 0.5), torch.tensor([5.0, 2.0]))


def test_dqn_sends_no_gradient_through_a_readers_target():
    leak = torch.ones((), requires_grad=True)
    run_dqn(over_at_once, steps=64, warmup_steps=0, target=lambda batch, *_: leak * batch.rewards)
    assert leak.grad is None


def test_dqn_refuses_targets_that_would_broadcast():
    with pytest.raises(AssertionError, match="broadcast"):
        run_dqn(over_at_once, steps=64, warmup_steps=0, target=lambda batch, *_: batch.rewards[:, None])


def test_the_target_network_is_a_copy_that_holds_still_between_refreshes():
    seen = []

    def recording(batch, q, q_target, gamma):
        seen.append((q[-1].bias.tolist(), q_target[-1].bias.tolist()))
        return primer.dqn_target(batch, q, q_target, gamma)

    run_dqn(over_at_once, steps=9, n_envs=1, warmup_steps=0, target_period=3, target=recording)
    online, frozen = zip(*seen, strict=True)
    assert list(frozen) == [online[update // 3 * 3] for update in range(9)]
    assert all(before != after for before, after in pairwise(online))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("env", "value"), [(cut_off, 10), (over_at_once, 1)])
def test_dqn_bootstraps_on_truncation_only(env, value, target):
    run = run_dqn(env, steps=6000, gamma=0.9, target=target)
    assert run.value([0]) == pytest.approx(value, rel=0.05)
    assert run.value([0], 1) == pytest.approx(value, rel=0.05)


def test_dqn_learns_a_badly_scaled_task_and_its_policy_can_be_saved(tmp_path):
    env = partial(Guess, Box(0, 1000, (1,)), lambda coin: np.array([500 + coin / 5]), lambda right: 3000 * right)
    run_dqn(env, steps=2000).policy.save(tmp_path / "policy.pt")
    assert evaluate(load_policy(tmp_path / "policy.pt"), env).min() == 3000


def test_dqn_learns_actions_that_do_not_start_at_zero():
    env = partial(OneState, actions=Discrete(3, start=-1), reward=lambda action: float(action == -1))
    assert run_dqn(env, steps=1500).policy.act([0]) == -1


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_dqn_learns_cartpole(target):
    assert_reaches(195, primer.dqn, "CartPole-v1", steps=50_000, target=target)


@pytest.mark.slow
def test_dqn_learns_acrobot_in_ten_pieces():
    """Never swinging up scores -500. Some seeds do that in one piece too, and most would under a spent schedule."""
    scores = []
    for seed in range(10):
        run = run_dqn("Acrobot-v1", steps=5000, seed=seed)
        for _ in range(9):
            run.resume(steps=5000)
        scores.append(evaluate(run.policy, "Acrobot-v1", 5).mean())
    assert sum(score > -250 for score in scores) >= 4, scores
