import math
from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import logsumexp, softmax
from torch.testing import assert_close

from tests.probe_envs import BEST_UNEVEN_ACTION, cut_off, over_at_once, uneven_bounds
from tests.reader_algorithm import weights
from tests.thresholds import assert_reaches
from utils import MDP, Task, load_chapter, train

chapter = load_chapter("soft_actor_critic")
solve = chapter.soft_policy_iteration
small_sac_v = partial(chapter.sac_v, hidden=(16,), batch_size=32, warmup_steps=50, learning_rate=0.02, tau=0.5)
quiet = partial(train, progress=False)
LINE = Box(-1, 1, (1,))
temperatures = st.floats(1e-3, 100)
# One state and two actions. The first pays 1 and ends the episode, and the second pays nothing and stays.
STOP_OR_STAY = {"transitions": [[[0], [1]]], "rewards": [[1, 0]]}


@st.composite
def mdps(draw, max_states=5):
    """Small whole numbers make ties, certain moves and termination common."""
    states, actions = draw(st.integers(1, max_states)), draw(st.integers(1, 4))
    counts = draw(arrays(int, (states, actions, states + 1), elements=st.integers(0, 3)))
    rewards = draw(arrays(float, (states, actions), elements=st.integers(-3, 3) | st.floats(-100, 100)))
    return counts[..., :-1] / counts.sum(-1, keepdims=True).clip(min=1), rewards, draw(st.floats(0, 0.99))


def policies(rows, actions):
    return arrays(float, (rows, actions), elements=st.floats(-5, 5)).map(lambda logits: torch.tensor(logits).softmax(1))


@given(mdps(), temperatures)
def test_the_solution_satisfies_the_soft_bellman_optimality_equation(tables, temperature):
    transitions, rewards, gamma = tables
    policy, values, action_values, _ = (table.numpy() for table in solve(*tables, temperature))
    assert values == pytest.approx(temperature * logsumexp(action_values / temperature, axis=1), abs=1e-7)
    assert action_values == pytest.approx(rewards + gamma * transitions @ values)
    assert policy == pytest.approx(softmax(action_values / temperature, axis=1), abs=1e-4)


@given(mdps(), temperatures)
def test_no_action_value_ever_falls(tables, temperature):
    assert (solve(*tables, temperature).history.diff(dim=0) > -1e-8).all()


@given(mdps(), temperatures)
def test_the_soft_optimum_is_within_the_bound_of_the_ordinary_one(tables, temperature):
    transitions, rewards, gamma = tables
    ordinary = np.zeros(len(rewards))
    for _ in range(3000):
        ordinary = (rewards + gamma * transitions @ ordinary).max(1)
    excess = solve(*tables, temperature).values.numpy() - ordinary
    assert excess.min() > -1e-7 and excess.max() < temperature * math.log(rewards.shape[1]) / (1 - gamma) + 1e-7


@given(mdps(), temperatures, st.floats(1e-6, 1e6))
def test_only_the_ratio_of_rewards_to_temperature_matters(tables, temperature, scale):
    transitions, rewards, gamma = tables
    scaled = solve(transitions, scale * rewards, gamma, scale * temperature)
    assert_close(scaled.values / scale, solve(*tables, temperature).values)


@given(mdps(), temperatures, st.data())
def test_the_backup_contracts_toward_the_soft_action_values(tables, temperature, data):
    mdp = chapter.as_mdp(*tables)
    policy = data.draw(policies(*mdp.rewards.shape))
    table = torch.tensor(data.draw(arrays(float, tuple(mdp.rewards.shape), elements=st.floats(-100, 100))))
    _, exact = chapter.soft_evaluation(mdp, policy, temperature)
    error = chapter.soft_backup(mdp, policy, table, temperature) - exact
    assert error.abs().max() <= mdp.gamma * (table - exact).abs().max() + 1e-8


@given(mdps(max_states=3), temperatures, st.data())
def test_a_restricted_run_ends_on_the_best_member_of_its_family(tables, temperature, data):
    mdp = chapter.as_mdp(*tables)
    menu = data.draw(policies(3, mdp.rewards.shape[1]))
    members = [menu[list(rows)] for rows in product(range(3), repeat=len(mdp.rewards))]
    best = torch.stack([chapter.soft_evaluation(mdp, member, temperature)[0] for member in members]).amax(0)
    solution = solve(*tables, temperature, improve=partial(chapter.project, menu=menu))
    assert_close(solution.values, best)
    assert any(torch.equal(solution.policy, member) for member in members)


@pytest.mark.parametrize(
    "convert",
    [list, np.array, torch.tensor, lambda table: torch.tensor(table, dtype=torch.float32, requires_grad=True)],
)
def test_tables_may_be_lists_arrays_or_tensors(convert):
    solution = solve(*map(convert, STOP_OR_STAY.values()), gamma=0.5)
    # With z = exp(V / 2), the optimality equation is z^2 = e + z.
    assert solution.values.item() == pytest.approx(2 * math.log(0.5 + math.sqrt(0.25 + math.e)))


def test_extreme_temperatures_and_forbidden_actions_stay_finite():
    assert solve(**STOP_OR_STAY, temperature=1e-12).policy.tolist() == [[1, 0]]
    assert solve([[[1], [1]]], [[0, -1e30]], gamma=0.9).values.item() == pytest.approx(0)
    assert solve([[[1], [1]]], [[1, 0]], 0.9, 1e9).values.item() == pytest.approx(1e10 * math.log(2))


def test_a_huge_value_in_one_state_does_not_end_the_others_early():
    transitions, rewards = np.zeros((2, 2, 2)), [[1, 0], [-1e30, -1e30]]
    transitions[0, 1, 0] = 1
    assert_close(solve(transitions, rewards).values[:1], solve(**STOP_OR_STAY).values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [[[0]], [[1]]]}, "shape"),
        ({"rewards": [1, 0]}, "shape"),
        ({"transitions": [[[0], [1.1]]]}, "at most 1"),
        ({"transitions": [[[-0.1], [1]]]}, "probabilities"),
        ({"transitions": [[[math.nan], [1]]]}, "probabilities"),
        ({"rewards": [[1, -math.inf]]}, "finite"),
        ({"gamma": 1}, "gamma"),
        ({"temperature": 0}, "temperature"),
        ({"temperature": math.nan}, "temperature"),
    ],
)
def test_bad_tables_and_settings_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        solve(**STOP_OR_STAY | change)


def test_soft_value_iteration_reaches_the_same_table():
    mdp = MDP(*(torch.tensor(table).double() for table in STOP_OR_STAY.values()), torch.ones(1), 0.9)
    assert_close(chapter.soft_value_iteration(mdp, 0.5), solve(**STOP_OR_STAY, gamma=0.9, temperature=0.5)[2])


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_sac_v_bootstraps_through_truncation(temperature):
    run = quiet(small_sac_v, partial(cut_off, LINE), steps=1000, gamma=0.9, temperature=temperature, learning_rate=3e-3)
    bonus = temperature * 0.684  # the most entropy that a squashed Gaussian can have
    assert run.value([0]) == pytest.approx(10 * (1 + bonus), rel=0.05)
    assert run.value([0], [0]) == pytest.approx(10 + 9 * bonus, rel=0.05)


def test_after_termination_q_is_the_reward_and_only_v_holds_entropy():
    run = quiet(small_sac_v, partial(over_at_once, LINE), steps=400, gamma=0.9, temperature=0.5)
    assert run.value([0], [0]) == pytest.approx(1, rel=0.05)
    assert run.value([0]) == pytest.approx(1 + 0.5 * 0.684, rel=0.05)


@pytest.fixture
def parts():
    task = Task("Pendulum-v1")
    envs, base = task.make_envs(3), chapter.chapter_3
    networks = {"actor": base.SquashedActor, "critics": base.Critics, "value": chapter.value_network}
    return {name: make(task, (8,)) for name, make in networks.items()}, envs.step(torch.zeros(3, 1))


def test_the_evaluation_losses_reach_only_their_own_networks(parts):
    networks, batch = parts
    losses = {
        "value": chapter.v_loss(**networks, states=batch.observations, alpha=0.2),
        "critics": chapter.q_loss(networks["critics"], networks["value"], batch, 0.9),
    }
    for (owner, loss), (name, network) in product(losses.items(), networks.items()):
        gradients = torch.autograd.grad(loss, list(network.parameters()), retain_graph=True, allow_unused=True)
        assert any(gradient is not None for gradient in gradients) == (name == owner)


@pytest.mark.filterwarnings("ignore:The policy is untrained")
def test_the_actors_loss_leaves_the_critics_and_v_alone(monkeypatch):
    monkeypatch.setattr(chapter, "v_loss", lambda value, _, __, states, ___: 0 * value(states).sum())
    monkeypatch.setattr(chapter, "q_loss", lambda critics, _, batch, __: 0 * critics(*batch[:2]).sum())
    run = quiet(small_sac_v, uneven_bounds, steps=50, normalize=False)
    before = run.value([1]), run.value([1], [3, 0]), weights(run.policy)
    run.resume(steps=50)
    assert (run.value([1]), run.value([1], [3, 0])) == before[:2]
    assert not torch.equal(weights(run.policy), before[2])


def test_a_column_of_values_does_not_broadcast(parts):
    networks, batch = parts
    column = networks["value"][:-1]
    with pytest.raises(AssertionError, match="broadcast"):
        chapter.v_loss(column, networks["actor"], networks["critics"], batch.observations, 0.2)


@pytest.mark.parametrize(("mean", "noise", "log_density"), [(0.0, 1.0, -0.5514), (20.0, 0.0, 37.695)])
def test_the_policy_loss_holds_the_squashed_density(mean, noise, log_density):
    def actor(states):
        return chapter.chapter_3.squash(states + mean, states, states + noise)

    critics = SimpleNamespace(lowest=lambda *_: torch.zeros(1))
    loss, _ = chapter.policy_loss(actor, critics, torch.zeros(1, 1), alpha=1.0)
    assert loss.item() == pytest.approx(log_density, abs=1e-3)


def test_uneven_bounds_are_learned_at_the_target_entropy():
    run = quiet(small_sac_v, uneven_bounds, steps=2000, target_entropy=-1.0)
    assert (np.abs(run.policy.act([0]) - BEST_UNEVEN_ACTION) < [0.3, 3]).all()
    assert run.history.curve("entropy")[1][-8:].mean() == pytest.approx(-1, abs=0.3)


@pytest.mark.slow
def test_default_settings_swing_up_the_pendulum():
    assert_reaches(-200, chapter.sac_v, "Pendulum-v1", 10_000)
