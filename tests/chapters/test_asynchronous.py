import copy
import os
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.probe_envs import BEST_UNEVEN_ACTION, Counter, Guess, cut_off, over_at_once, uneven_bounds
from tests.reader_algorithm import weights
from tests.thresholds import assert_reaches
from utils import Task, Transitions, evaluate, in_turn, load_chapter, load_policy, train
from utils.diagnosis.toy_envs import Coin, OneState

chapter = load_chapter("asynchronous")
VALUE_METHODS = ["async_q", "async_sarsa", "async_nstep_q"]
ALL_METHODS = [*VALUE_METHODS, "a3c", "a2c"]


def quickly(name, env, steps, **settings):
    """Repeatably, and with no process to start."""
    settings = {"hidden": (16,), "learning_rate": 0.01} | ({} if name == "a2c" else {"schedule": in_turn}) | settings
    return train(getattr(chapter, name), env, steps=steps, progress=False, **settings)


@pytest.mark.parametrize("name", ALL_METHODS)
@pytest.mark.parametrize(("env", "steps", "value"), [(cut_off, 2000, 10), (over_at_once, 400, 1)])
def test_only_termination_stops_the_bootstrap(name, env, steps, value):
    settings = {"target_period": 10} if name in VALUE_METHODS else {}
    run = quickly(name, env, steps, gamma=0.9, rollout_steps=4, **settings)
    assert run.value([0.0]) == pytest.approx(value, rel=0.05)


@given(st.lists(st.tuples(st.floats(-9, 9), st.floats(-9, 9), st.booleans(), st.booleans()), min_size=1, max_size=8))
def test_n_step_returns_match_their_definition(steps):
    def by_definition(t):
        reward, next_value, terminated, truncated = steps[t]
        if terminated:
            return reward
        return reward + 0.9 * (next_value if truncated or t == len(steps) - 1 else by_definition(t + 1))

    rewards, next_values, terminated, truncated = map(torch.tensor, zip(*steps, strict=True))
    returns = chapter.n_step_returns(Transitions(None, None, rewards, None, terminated, truncated), next_values, 0.9)
    assert returns.tolist() == pytest.approx([by_definition(t) for t in range(len(steps))], abs=1e-4)


def test_sarsa_bootstraps_from_the_action_taken_next():
    steps = []

    def recording(batch, next_q, next_actions, gamma):
        columns = batch.actions, next_actions, batch.ended
        steps.extend(zip(*(column[:, 0].tolist() for column in columns), strict=True))
        return chapter.sarsa_targets(batch, next_q, next_actions, gamma)

    env = partial(Counter, 7, actions=Discrete(9))
    quickly("async_sarsa", env, 200, target=recording, final_epsilon=1.0, rollout_steps=3, n_workers=1)
    pairs = [(promised, taken) for (_, promised, ended), (taken, *_) in pairwise(steps) if not ended]
    assert len(pairs) > 150 and all(promised == taken for promised, taken in pairs)


@pytest.mark.parametrize("truncates", [False, True])
def test_a_rollout_stops_at_the_end_of_an_episode(truncates):
    envs = Task(partial(Counter, 7, truncates)).make_envs(1, normalize=False)
    rollouts = [chapter.rollout(envs, lambda _: torch.zeros(1, dtype=torch.long), 5) for _ in range(3)]
    assert [each.observations.flatten().tolist() for each in rollouts] == [[0, 1, 2, 3, 4], [5, 6], [0, 1, 2, 3, 4]]


def test_a_workers_targets_carry_no_gradient():
    def recording(*arguments):
        targets.append(chapter.q_targets(*arguments))
        return targets[-1]

    targets = []
    quickly("async_q", cut_off, 40, target=recording)
    assert targets and not any(each.requires_grad for each in targets)


@pytest.mark.parametrize("step_size", [0.01, torch.tensor(0.01)])
def test_rmsprop_starts_at_zero_with_epsilon_inside_the_root(step_size):
    weight, frozen = torch.zeros(1), torch.zeros(1)
    weight.grad = torch.ones(1)
    chapter.RMSProp([weight, frozen], lr=step_size, decay=0.99, epsilon=0.1).step()
    assert weight.item() == pytest.approx(-0.03015, abs=1e-5) and frozen.item() == 0


@given(st.lists(st.floats(0.125, 8) | st.floats(-8, -0.125), min_size=1, max_size=9))
def test_without_epsilon_rmsprop_is_pytorchs(gradients):
    ours, theirs = torch.zeros(1), torch.zeros(1)
    optimizers = chapter.RMSProp([ours], lr=0.1, epsilon=0), torch.optim.RMSprop([theirs], lr=0.1, eps=0)
    for gradient in gradients:
        ours.grad = theirs.grad = torch.tensor([gradient])
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours, theirs)


def test_final_epsilons_follow_the_paper():
    np.random.seed(0)
    values, counts = np.unique([chapter.draw_final_epsilon() for _ in range(3000)], return_counts=True)
    assert values.tolist() == [0.01, 0.1, 0.5] and counts / 3000 == pytest.approx([0.3, 0.4, 0.3], abs=0.03)


def test_the_critic_gets_no_gradient_through_the_advantage_or_its_target():
    task = Task(partial(Counter, 9, actions=Box(-1, 1, (2,))))
    agent = chapter.SoftplusAgent(task, (8,))
    batch = task.make_envs(1, normalize=False).collect(agent.act, 1)
    for value_weight in 0.0, 0.5:
        loss, _ = chapter.actor_critic_loss(agent, batch, 0.9, value_weight, 0.1)
        error = agent.critic(batch.observations) - 1 - 0.9 * agent.critic(batch.next_observations)
        assert_close(torch.autograd.grad(loss, agent.critic[-1].bias)[0], 2 * value_weight * error.flatten())


def spy_on(schedule, seen):
    """The schedule, but it leaves what the workers share in `seen`."""

    def spying(task, work, shared, *settings):
        seen.update(shared, first_weights=flat(shared["network"]))
        return schedule(task, work, shared, *settings)

    return spying


def flat(network):
    return torch.nn.utils.parameters_to_vector(network.parameters()).detach()


@pytest.mark.parametrize(("optimizer", "shares"), [("shared_rmsprop", True), ("rmsprop", False)])
def test_two_processes_share_parameters_and_statistics_but_not_gradients(optimizer, shares):
    class Signed(chapter.chapter_1.Agent):
        """Each process pushes only the weight that has its id."""

        def __init__(self, task, hidden):
            super().__init__(task, hidden)
            self.signatures = torch.nn.Parameter(torch.zeros(9973))

        def value(self, features):
            return super().value(features) + self.signatures[os.getpid() % 9973]

    def checked(shared):
        def check(*_):
            assert shared["network"].signatures.grad.nonzero().flatten().tolist() == [os.getpid() % 9973]

        own_optimizer = make_optimizer(shared)
        own_optimizer.register_step_pre_hook(check)
        return own_optimizer

    make_optimizer, seen = getattr(chapter, optimizer), {}
    settings = {"architecture": Signed, "optimizer": checked, "schedule": spy_on(chapter.in_processes, seen)}
    quickly("a3c", over_at_once, 60, learning_rate=1e-4, **settings)
    moved = seen["network"].signatures != 0
    assert moved.sum() == 2
    assert torch.equal(seen["squares"][0] > 0, moved & shares)


def test_the_target_network_refreshes_on_the_steps_of_all_workers():
    def spying(task, work, shared, *settings):
        def watched(task, envs, shared):
            for metrics in work(task, envs, shared):
                first_seen.setdefault(tuple(flat(shared["target"]).tolist()), task.steps_done)
                yield metrics

        return in_turn(task, watched, shared, *settings)

    first_seen = {}
    quickly("async_q", cut_off, 200, schedule=spying, n_workers=4, rollout_steps=5, target_period=50)
    assert list(first_seen.values()) == [5, 55, 105, 155]


def test_processes_refresh_the_target_network_on_the_common_count():
    seen = {}
    quickly("async_q", cut_off, 450, schedule=spy_on(chapter.in_processes, seen), target_period=100)
    assert seen["target_number"] == 4 and not torch.equal(flat(seen["target"]), seen["first_weights"])


@pytest.mark.parametrize("name", ["async_q", "a3c"])
def test_a_checkpoint_holds_all_that_the_workers_share(name, tmp_path):
    def contents(shared):
        return {
            key: flat(value) if isinstance(value, torch.nn.Module) else copy.deepcopy(value)
            for key, value in shared.items()
        }

    def spying(task, work, shared, *settings):
        at_start.append(contents(shared))
        live.append(shared)
        return in_turn(task, work, shared, *settings)

    at_start, live = [], []
    for steps in 200, 400:
        quickly(name, cut_off, steps, schedule=spying, save_to=tmp_path, resume=True).close()
    assert at_start[1]["updates"] > 30
    assert_close(at_start[1], contents(live[0]), rtol=0, atol=0)


@given(n_workers=st.integers(1, 6))
def test_workers_in_turn_lag_by_one_write_each(n_workers):
    assert quickly("a3c", over_at_once, 30, n_workers=n_workers).history.curve("lag")[1][-1] == n_workers - 1


def test_a_seed_fixes_the_run_of_a_single_process():
    alone = partial(quickly, "a3c", "CartPole-v1", 200, n_workers=1, schedule=chapter.in_processes)
    first, again, other = (weights(alone(seed=seed).policy) for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)


def far_off():
    return Guess(Box(499, 501, (1,), np.float64), lambda coin: [500 + 0.2 * coin], lambda right: 3000 * right)


@pytest.mark.parametrize("name", ["async_q", "a3c"])
def test_defaults_learn_a_badly_scaled_task_in_processes_and_the_policy_saves(name, tmp_path):
    """One worker, whose run a seed fixes. What two of them learn depends on how they happen to interleave."""
    train(getattr(chapter, name), far_off, steps=800, n_workers=1, progress=False).policy.save(tmp_path / "policy.pt")
    assert evaluate(load_policy(tmp_path / "policy.pt"), far_off).mean() == 3000


def test_two_processes_scale_a_badly_scaled_task_in_whatever_order_they_run():
    scales = train(chapter.a3c, far_off, steps=800, progress=False).policy.scales
    assert scales.mean == pytest.approx([500.1], abs=0.03) and scales.spread == pytest.approx([0.1], abs=0.01)


class Naming(OneState):
    """Shows one of five symbols and pays 1 for naming it. Cut off after three steps, though values sum about 100."""

    def __init__(self):
        super().__init__(length=3, truncates=True, actions=Discrete(5), reward=lambda action: action == self.symbol)
        self.observation_space = Discrete(5)

    def observe(self):
        self.symbol = int(self.np_random.integers(5))
        return self.symbol


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
def test_a3c_does_not_lock_onto_a_wrong_action_when_episodes_are_short_and_truncated(seed):
    policy = train(chapter.a3c, Naming, steps=2500, seed=seed, schedule=in_turn, progress=False).policy
    assert [policy.act(symbol) for symbol in range(5)] == list(range(5))


class Echo(OneState):
    """Shows a number, and costs the action's distance from it."""

    def __init__(self):
        super().__init__(actions=Box(-1, 1, (1,)), reward=lambda action: -abs(action[0] - self.number))

    def observe(self):
        self.number = self.np_random.uniform(-1, 1)
        return np.array([self.number], np.float32)


def test_a2c_learns_from_a_few_dozen_updates():
    """Mean squares that start at 1, or Adam's correction of them, would make its first steps too short for this."""
    assert evaluate(train(chapter.a2c, Echo, steps=3500, progress=False).policy, Echo).mean() > -0.06


@pytest.mark.parametrize("name", ["a3c", "a2c"])
def test_a_trained_policy_survives_the_first_updates_of_a_new_run(name):
    """Doing nothing scores -0.5."""

    def watch(run):
        scores.append(evaluate(run.policy, Echo).mean())
        return len(scores) == 12

    options = {"progress": False} | ({"schedule": in_turn, "steps": 1000} if name == "a3c" else {"steps": 3500})
    algorithm, scores = getattr(chapter, name), []
    train(algorithm, Echo, seed=1, start_from=train(algorithm, Echo, **options), callback=watch, **options)
    assert min(scores) > -0.3


@pytest.mark.parametrize(
    ("name", "settings"), [("a3c", {"steps": 2000, "schedule": in_turn}), ("a2c", {"steps": 6000})]
)
def test_a_best_action_near_a_bound_is_not_pinned_to_it(name, settings):
    best = 12, 88
    env = partial(Coin, Box(0, 100, (2,)), lambda coin, action: -np.square(action - best[coin]).mean())
    policy = train(getattr(chapter, name), env, progress=False, **settings).policy
    assert all(policy.act([coin]) == pytest.approx([best[coin]] * 2, abs=4) for coin in (0, 1))


class Barred(OneState):
    """One of three actions is illegal, a different one at each step. The legal ones cost 1."""

    def __init__(self):
        super().__init__(length=5, truncates=True, actions=Discrete(3), reward=self.pay)

    def pay(self, action):
        assert action != (self.t - 1) % 3, "an illegal action"
        return -1.0

    def mask(self):
        return {"action_mask": (np.arange(3) != self.t % 3) & (self.t < self.length)}

    def reset(self, **options):
        return super().reset(**options)[0], self.mask()

    def step(self, action):
        return *super().step(action)[:4], self.mask()


@pytest.mark.parametrize("name", ALL_METHODS)
def test_no_illegal_action_is_taken_or_enters_a_target(name):
    settings = {"target_period": 10} if name in VALUE_METHODS else {}
    history = quickly(name, Barred, 1000, gamma=0.5, rollout_steps=3, **settings).history
    assert history.curve("predicted_return")[1][-1] == pytest.approx(-2, abs=0.2)


@pytest.mark.parametrize("bound", [1, np.inf])
def test_the_saved_policy_samples_from_the_agents_gaussian(bound, tmp_path):
    seen, env = {}, partial(OneState, actions=Box(-bound, bound, (1,)), reward=lambda action: -abs(action[0] - 0.7))
    quickly("a3c", env, 100, normalize=False, schedule=spy_on(in_turn, seen)).policy.save(tmp_path / "policy.pt")
    policy, (gaussian, _) = load_policy(tmp_path / "policy.pt"), seen["network"](torch.zeros(1))
    torch.manual_seed(0)
    actions = np.array([policy.act([0.0], sample=True) for _ in range(1000)])
    expected = torch.cat([gaussian.sample() for _ in range(1000)]).clamp(-bound, bound).numpy()
    assert [actions.mean(), actions.std()] == pytest.approx(
        [expected.mean(), expected.std()], abs=0.15 * float(expected.std())
    )
    assert policy.act([0.0]) == pytest.approx(gaussian.mean.tolist(), abs=1e-5)


@pytest.mark.parametrize(("name", "settings"), [("a3c", {}), ("a2c", {"rollout_steps": 2})])
def test_uneven_action_bounds_are_learned(name, settings):
    action = quickly(name, uneven_bounds, 1500, **settings).policy.act([0.0])
    assert (np.abs(action - BEST_UNEVEN_ACTION) < [0.4, 4]).all()


def test_a3c_accepts_unbounded_actions():
    env = partial(OneState, actions=Box(-np.inf, np.inf, (1,)), reward=lambda action: -((action[0] - 2) ** 2))
    assert quickly("a3c", env, 800).policy.act([0.0])[0] == pytest.approx(2, abs=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL_METHODS)
def test_learns_cartpole(name):
    threshold = 195 if name in VALUE_METHODS else 475
    assert_reaches(threshold, getattr(chapter, name), "CartPole-v1", 60_000, n_jobs=-1 if name == "a2c" else 1)


@pytest.mark.slow
def test_a3c_learns_pendulum():
    assert_reaches(-400, chapter.a3c, "Pendulum-v1", 100_000, n_jobs=1, gamma=0.9)
