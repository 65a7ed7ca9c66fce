from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.probe_envs import BEST_UNEVEN_ACTION, Guess, cut_off, over_at_once, uneven_bounds
from tests.reader_algorithm import weights
from tests.thresholds import assert_reaches
from utils import Task, Transitions, evaluate, load_chapter, train
from utils.diagnosis.toy_envs import OneState

chapter = load_chapter("policy_gradients")
small_ppo = partial(chapter.ppo, hidden=(16,), rollout_steps=8, epochs=4, learning_rate=0.03)
small_reinforce = partial(chapter.reinforce, hidden=(16,), n_envs=16, learning_rate=0.03)
both = pytest.mark.parametrize("algorithm", [small_ppo, small_reinforce], ids=["ppo", "reinforce"])
quiet = partial(train, progress=False)
steps = st.lists(
    st.tuples(st.floats(-9, 9), st.floats(-9, 9), st.floats(-9, 9), st.booleans(), st.booleans()),
    min_size=1,
    max_size=8,
)


def test_ppo_bootstraps_through_truncation():
    assert quiet(small_ppo, cut_off, steps=6000, gamma=0.9).value([0]) == pytest.approx(10, rel=0.05)


def test_reinforce_does_not_bootstrap():
    mean_to_go = np.mean([(1 - 0.9**left) / 0.1 for left in range(1, 6)])
    assert quiet(small_reinforce, cut_off, steps=8000, gamma=0.9).value([0]) == pytest.approx(mean_to_go, rel=0.05)


@both
def test_nothing_follows_termination(algorithm):
    assert quiet(algorithm, over_at_once, steps=2000, gamma=0.9).value([0]) == pytest.approx(1, rel=0.05)


def test_the_next_episode_does_not_leak_back():
    agent, step, states = chapter.Agent(Task(OneState), ()), torch.arange(3)[:, None], torch.zeros(3, 1, 1)
    torch.nn.init.constant_(agent.critic[-1].bias, 20.0)
    batch = Transitions(states, 0 * step, torch.tensor([[1.0], [1.0], [100.0]]), states, step == 2, step == 1)
    assert_close(chapter.freeze(agent, batch, 0.9, 1.0).targets, torch.tensor([18.1, 19.0, 100.0]))


@given(steps, st.floats(0, 1), st.floats(0, 1))
def test_gae_is_the_weighted_average_of_n_step_estimates(rows, gamma, lam):
    expected = []
    for start, (_, baseline, *_) in enumerate(rows):
        earned, average = 0.0, 0.0
        for n, (reward, _, next_value, terminated, truncated) in enumerate(rows[start:]):
            earned += gamma**n * reward
            last = terminated or truncated or start + n == len(rows) - 1
            estimate = earned + (0 if terminated else gamma ** (n + 1) * next_value) - baseline
            average += lam**n * (1 if last else 1 - lam) * estimate
            if last:
                break
            # Within an episode, the next value and the next step's value are one number; here they are drawn apart.
            earned += gamma ** (n + 1) * (next_value - rows[start + n + 1][1])
        expected.append(average)
    columns = [torch.tensor(column) for column in zip(*rows, strict=True)]
    assert_close(chapter.gae(*columns, gamma, lam), torch.tensor(expected), atol=1e-3, rtol=1e-4)


@given(st.floats(0.01, 5), st.floats(-5, 5))
def test_clipping_is_a_lower_bound_that_is_tight_near_one(ratio, advantage):
    pair = torch.tensor(ratio), torch.tensor(advantage)
    assert chapter.clipped(*pair) <= chapter.surrogate(*pair)
    assert abs(ratio - 1) > 0.19 or chapter.clipped(*pair) == chapter.surrogate(*pair)


def test_the_kl_weight_follows_the_kl():
    assert [chapter.adapt_kl_weight(1.0, kl, 0.01) for kl in (0.006, 0.007, 0.014, 0.016)] == [0.5, 1, 1, 2]


def test_the_adapted_kl_weight_survives_a_checkpoint(tmp_path, monkeypatch):
    used, adapt = [], chapter.adapt_kl_weight
    monkeypatch.setattr(chapter, "adapt_kl_weight", lambda weight, *rest: used.append(weight) or adapt(weight, *rest))
    for budget in (128, 256):  # two batches each, whose KL is far below its target
        quiet(small_ppo, OneState, steps=budget, kl_weight=1, kl_target=100, save_to=tmp_path, resume=True)
    assert used == [1, 0.5, 0.25, 0.125]


def test_clip_sets_the_objective_and_leaves_a_readers_own_alone():
    def trained(**settings):
        return weights(quiet(small_ppo, "CartPole-v1", steps=128, **settings).policy)

    tight = trained(clip=0.01)
    assert torch.equal(tight, trained(objective=partial(chapter.clipped, clip=0.01)))
    assert torch.equal(tight, trained(objective=lambda ratios, advantages: chapter.clipped(ratios, advantages, 0.01)))
    assert not torch.equal(tight, trained())


@pytest.mark.parametrize(("clip", "fraction"), [(1e-6, 1), (np.inf, 0)])
def test_the_clip_fraction_follows_clip(clip, fraction):
    assert quiet(small_ppo, "CartPole-v1", steps=64, clip=clip).report.metrics["clip_fraction"] == fraction


def test_every_group_of_every_optimizer_is_annealed_at_its_own_pace():
    agent = chapter.Agent(Task("Pendulum-v1"), ())
    optimizers = torch.optim.Adam(agent.parameter_groups()), torch.optim.SGD(agent.parameters())
    chapter.anneal(SimpleNamespace(fraction_done=0.75, inherited_steps=0), 4.0, *optimizers)
    assert [[group["lr"] for group in each.param_groups] for each in optimizers] == [[1, 2], [1]]
    grouped = [each for group in agent.parameter_groups() for each in group["params"]]
    assert sorted(map(id, grouped)) == sorted(map(id, agent.parameters()))


@pytest.mark.parametrize("architecture", [chapter.Agent, chapter.SharedTrunk])
@pytest.mark.parametrize("actions", [Discrete(3), Box(-1, 1, (2,)), Box(-np.inf, np.inf, (2,))])
def test_an_agent_reports_the_policy_that_it_trains_and_encodes_once(architecture, actions):
    torch.manual_seed(0)
    task, passes = Task(partial(OneState, actions=actions), encoder=lambda shape: torch.nn.Linear(*shape, 4)), []
    agent, observations = architecture(task, (8,)), torch.randn(5, 1)
    for parameter in agent.parameters():
        torch.nn.init.normal_(parameter)
    agent.encoder.register_forward_hook(lambda *_: passes.append(1))
    policy, values = agent(observations)
    assert len(passes) == 1

    report, features = agent.report({}), agent.encoder(observations)
    played = agent.distribution(report.sampler.network(observations)[:, : task.action_size])
    for other in (agent.policy(features), played):
        assert_close(vars(other), vars(policy))
    assert report.sampler.network is report.policy and report.sampler.log_std is agent.log_std
    assert_close([agent.value(features), report.value(observations)], [values, values])


def test_ppos_actor_and_critic_get_only_their_own_gradients():
    task = Task("Pendulum-v1")
    agent = chapter.Agent(task, (4,))
    samples = chapter.freeze(agent, task.make_envs(2).collect(agent.act, 5), 0.9, 0.9)
    assert not any(field.requires_grad for field in samples)
    for objective, value_weight, moved in [(chapter.clipped, 0, agent.actor), (lambda *_: 0, 1, agent.critic)]:
        agent.zero_grad(set_to_none=False)
        chapter.ppo_loss(agent, samples, objective, value_weight, 0, 0).backward()
        for network in (agent.actor, agent.critic):
            assert any(p.grad is not None and p.grad.any() for p in network.parameters()) == (network is moved)


def test_weights_and_targets_get_no_gradient():
    outputs, constants = torch.ones(3, requires_grad=True), torch.zeros(3, requires_grad=True)
    (chapter.policy_gradient_loss(outputs, constants, 1) + chapter.value_loss(outputs, constants)).backward()
    assert constants.grad is None


def test_values_do_not_broadcast_against_targets():
    with pytest.raises(AssertionError, match="broadcast"):
        chapter.value_loss(torch.ones(3, 1), torch.ones(3))


def test_a_vector_action_has_one_log_probability():
    zeros = torch.zeros(1, 3)
    assert_close(chapter.Gaussian(zeros, zeros).log_prob(zeros), torch.tensor([-2.7568]), atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore:The policy is untrained")
@pytest.mark.parametrize("rollout_steps", [65, 1])
def test_a_minibatch_of_one_is_harmless(rollout_steps):
    run = quiet(chapter.ppo, "CartPole-v1", steps=3, n_envs=1, rollout_steps=rollout_steps, batch_size=64)
    assert weights(run.policy).isfinite().all()


def test_the_first_ratio_is_one_even_for_clipped_actions():
    received, ratios = [], []
    env = partial(OneState, actions=Box(-1, 1, (3,)), reward=lambda action: received.append(action) or 0.0)
    quiet(chapter.ppo, env, steps=1, epochs=1, objective=lambda ratio, _: ratios.append(ratio) or ratio.mean())
    assert np.abs(received).max() == 1
    assert_close(ratios[0], torch.ones(256))


@both
def test_uneven_bounds_are_learned(algorithm):
    action = quiet(algorithm, uneven_bounds, steps=4000, learning_rate=0.01).policy.act([0])
    assert (np.abs(action - BEST_UNEVEN_ACTION) < [0.3, 3]).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("best", [0.88, 1.0])
@pytest.mark.parametrize(("name", "budget"), [("reinforce", 10_000), ("ppo", 30_000)])
def test_default_settings_find_a_best_action_near_a_bound_or_on_it(name, budget, best, seed):
    wanted = np.array([best, -best])
    env = partial(OneState, actions=Box(-1, 1, (2,)), reward=lambda action: -np.abs(action - wanted).sum())
    policy = quiet(getattr(chapter, name), env, steps=budget, seed=seed).policy
    assert policy.act([0]) == pytest.approx(wanted, abs=0.06)


@both
def test_unbounded_actions_are_learned(algorithm):
    env = partial(OneState, actions=Box(-np.inf, np.inf, (1,)), reward=lambda action: -abs(action - 2))
    assert quiet(algorithm, env, steps=4000).policy.act([0]) == pytest.approx(2, abs=0.3)


@both
def test_a_negative_discrete_action_is_learned(algorithm):
    env = partial(OneState, actions=Discrete(3, start=-1), reward=lambda action: action == -1)
    assert quiet(algorithm, env, steps=500).policy.act([0]) == -1


@pytest.mark.parametrize("algorithm", [chapter.ppo, chapter.reinforce])
def test_default_settings_learn_in_awkward_units(algorithm):
    env = partial(Guess, Box(0, 1e3, (1,)), lambda coin: [500 + 0.1 * coin], pay=lambda right: 5000 * right)
    assert evaluate(quiet(algorithm, env, steps=1000).policy, env).min() == 5000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("threshold", "name", "env", "steps", "settings"),
    [
        (475, "ppo", "CartPole-v1", 49_152, {}),
        (-200, "ppo", "Pendulum-v1", 98_304, {"gamma": 0.9, "activation": torch.nn.ReLU}),
        (475, "reinforce", "CartPole-v1", 100_000, {"hidden": (16,), "learning_rate": 0.01}),
        # The defaults were not tuned on the next two, where a random policy scores about -500 and -0.4.
        (-100, "ppo", "Acrobot-v1", 100_000, {}),
        (-0.1, "ppo", "Blackjack-v1", 50_000, {"episodes": 2000}),
    ],
)
def test_thresholds(threshold, name, env, steps, settings):
    assert_reaches(threshold, getattr(chapter, name), env, steps, **settings)


@pytest.mark.slow
def test_ppo_learns_about_as_much_in_ten_pieces():
    whole, in_pieces = [], []
    for seed in range(4):
        start = partial(quiet, chapter.ppo, "Pendulum-v1", seed=seed, gamma=0.9)
        run = start(steps=4096)
        for _ in range(9):
            run.resume(steps=4096)
        in_pieces.append(evaluate(run.policy, "Pendulum-v1"))
        whole.append(evaluate(start(steps=40_960).policy, "Pendulum-v1"))
    assert np.mean(in_pieces) > np.mean(whole) - 200
