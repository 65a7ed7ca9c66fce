import copy
import itertools
import math
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.probe_envs import BEST_UNEVEN_ACTION, Counter, cut_off, over_at_once, uneven_bounds
from tests.thresholds import assert_reaches
from utils import Task, Transitions, evaluate, load_chapter, load_policy, mlp, train
from utils.diagnosis.toy_envs import OneState

chapter = load_chapter("off_policy")
ALGORITHMS = {"ddpg": chapter.ddpg, "td3": chapter.td3, "sac": chapter.sac}
ALGORITHMS["sac_v"] = load_chapter("soft_actor_critic").sac_v
UNIT = Box(-1, 1, (1,))
each = pytest.mark.parametrize("algorithm", [chapter.ddpg, chapter.td3, chapter.sac], ids=["ddpg", "td3", "sac"])
each_and_sac_v = pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)
quick = partial(train, progress=False, hidden=(32,), batch_size=32, warmup_steps=50, learning_rate=0.02, tau=0.5)


def unit_task():
    return Task(partial(over_at_once, UNIT))


def same_weights(one, other):
    return all(map(torch.equal, one.parameters(), other.parameters()))


def steps_of(run, optimizer):
    return next(iter(run.task.kept[optimizer].state.values()))["step"]


def aim(pay=1.0):
    return OneState(actions=Box(-1.0, 1.0, (1,)), reward=lambda action: -pay * (action[0] - 0.5) ** 2)


@each
@pytest.mark.parametrize(("env", "worth"), [(cut_off, 10), (over_at_once, 1)])
def test_only_termination_stops_the_bootstrap(algorithm, env, worth):
    no_bonus = {"temperature": 0.0} if algorithm is chapter.sac else {}
    run = quick(algorithm, partial(env, UNIT), steps=500, gamma=0.9, **no_bonus)
    assert run.value([0], run.policy.act([0])) == pytest.approx(worth, rel=0.05)


def test_a_soft_critic_counts_later_entropy_in_the_environments_units():
    run = quick(chapter.sac, partial(cut_off, UNIT), steps=500, gamma=0.9, temperature=1.0)
    # No squashed Gaussian is quite uniform: the highest entropy is 0.684, against log 2 = 0.693.
    assert run.value([0], [0]) == pytest.approx(10 + 9 * 0.684, rel=0.03)
    assert_close(run.history.curve("temperature")[1][-1], 1.0, check_dtype=False)


@each
def test_uneven_bounds_are_learned_and_saved(algorithm, tmp_path):
    policy = quick(algorithm, uneven_bounds, steps=1000, warmup_steps=400, hidden=(32, 32)).policy
    assert (np.abs(policy.act([0]) - BEST_UNEVEN_ACTION) < [0.4, 4]).all()
    policy.save(tmp_path / "policy.pt")
    assert (load_policy(tmp_path / "policy.pt").act([0]) == policy.act([0])).all()


@pytest.mark.parametrize("temperature", [-0.1, math.inf, math.nan])
def test_an_impossible_temperature_is_refused(temperature):
    with pytest.raises(ValueError, match="`temperature`"):
        quick(chapter.sac, aim, steps=100, temperature=temperature)


@pytest.mark.parametrize("target", [-1.0, 0.0])
def test_the_learned_temperature_holds_the_entropy_at_its_target(target):
    run = quick(chapter.sac, aim, steps=1500, target_entropy=target)
    assert run.history.curve("entropy")[1][-5:].mean() == pytest.approx(target, abs=0.25)


def test_a_fixed_temperature_gives_the_width_that_theory_predicts():
    run = quick(chapter.sac, partial(aim, pay=1000.0), steps=600, temperature=50.0)
    variance = 50 / (2 * 1000)
    expected = 0.5 * math.log(2 * math.pi * math.e * variance)
    assert run.history.curve("entropy")[1][-3:].mean() == pytest.approx(expected, abs=0.25)


@each_and_sac_v
def test_the_warm_up_is_random_once_and_not_again_for_trained_weights(algorithm):
    def lean(taken):
        return OneState(actions=UNIT, reward=lambda action: taken.append(float(action[0])) or float(action[0]))

    first, second = [], []
    run = quick(algorithm, lambda: lean(first), steps=250)
    assert abs(np.mean(first[:50])) < 0.3 and np.mean(first[-50:]) > 0.7
    quick(algorithm, lambda: lean(second), steps=60, start_from=run)
    assert np.mean(second[:50]) > 0.7


@each_and_sac_v
@pytest.mark.parametrize(("n_envs", "updates_per_step"), [(1, 1), (3, 0.5), (7, 2), (64, 0.25)])
def test_updates_and_reports_keep_pace_with_the_steps_of_all_copies(algorithm, n_envs, updates_per_step):
    reports, settings = [], {"n_envs": n_envs, "updates_per_step": updates_per_step}
    run = quick(algorithm, aim, steps=130, callback=lambda run: reports.append(run.steps), **settings)
    assert 130 <= run.steps < 130 + n_envs
    assert reports == sorted({n_envs * math.ceil(step / n_envs) for step in (50, 100, 130)})
    updates = int((run.steps - 50) * updates_per_step)
    assert steps_of(run, "critic_optimizer") == updates
    assert steps_of(run, "actor_optimizer") == (updates // 2 if algorithm is chapter.td3 else updates)


@pytest.mark.parametrize(("name", "period"), [("ddpg", "target_period"), ("td3", "actor_delay")])
def test_both_targets_wait_for_their_period(name, period):
    def caught_up(updates):
        kept = quick(ALGORITHMS[name], aim, steps=50 + updates, tau=1.0, **{period: 3}).task.kept
        return [same_weights(kept[part], kept[f"target_{part}"]) for part in ("actor", "critics")]

    assert caught_up(6) == [True, True]
    assert not caught_up(8)[1]


@each_and_sac_v
def test_a_checkpoint_holds_every_network_and_optimizer(algorithm):
    def spy(task, **settings):
        reports = algorithm(task, **settings)
        yield next(reports)
        state = [x for x in reports.gi_frame.f_locals.values() if isinstance(x, torch.nn.Module | torch.optim.Adam)]
        assert len(state) >= 6 and set(state) <= set(task.kept.values())
        yield from reports

    quick(spy, aim, steps=100)


def test_ou_noise_restarts_in_each_copy_when_its_own_episode_ends(monkeypatch):
    class Watched(chapter.Noisy):
        def __call__(self, observations):
            if torch.is_tensor(self.noise):
                seen.append(torch.cat([observations, self.noise], 1))
            return super().__call__(observations)

    seen, lengths = [], itertools.cycle([3, 4])
    monkeypatch.setattr(chapter, "Noisy", Watched)
    settings = {"n_envs": 2, "noise_reversion": 0.15, "normalize": False, "warmup_steps": 0}
    quick(chapter.ddpg, lambda: Counter(length=next(lengths), actions=UNIT), steps=60, **settings)
    starting, silent = (torch.stack(seen) == 0).unbind(-1)
    assert torch.equal(starting, silent) and (starting[:, 0] != starting[:, 1]).any()


@pytest.mark.parametrize("name", ["sac", "sac_v"])
def test_the_finished_policy_samples_as_the_actor_explores(name):
    run = quick(ALGORITHMS[name], aim, steps=300, temperature=0.5)
    played = np.array([run.policy.act([0], sample=True)[0] for _ in range(1000)])
    explored = run.task.kept["actor"].explore(run.policy.scale([[0]] * 4000)).numpy(force=True)
    assert [played.mean(), played.std()] == pytest.approx([explored.mean(), explored.std()], abs=0.04)


class MostlyOnABound(gym.Env):
    """One step in one of six states. The best action is on a bound in all but the fourth."""

    observation_space, action_space, best = Box(0, 5, (1,)), UNIT, (1, 1, 1, 0.7, 1, -1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(6)
        return np.float32([self.state]), {}

    def step(self, action):
        return np.float32([self.state]), -abs(action[0] - self.best[self.state]), True, False, {}


@pytest.mark.parametrize("name", ["ddpg", "td3"])
@pytest.mark.parametrize("side", [-1, 1])
def test_an_actor_that_starts_saturated_comes_back(name, side):
    def saturated(inputs, outputs):
        network = mlp(inputs, (32,), outputs, torch.nn.ReLU, output_gain=0.01)
        if inputs == 1:
            torch.nn.init.constant_(network[-1].bias, 12 * side)
        return network

    env = partial(OneState, actions=UNIT, reward=lambda action: -abs(action[0]))
    assert abs(quick(ALGORITHMS[name], env, steps=1000, network=saturated).policy.act([0])) < 0.2


@pytest.mark.parametrize("name", ["ddpg", "td3"])
def test_a_best_action_on_the_bound_is_reached(name):
    env = partial(OneState, actions=UNIT, reward=lambda action: -action[0])
    assert quick(ALGORITHMS[name], env, steps=300).policy.act([0]) < -0.99


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ddpg", "td3"])
def test_actions_on_a_bound_do_not_drag_others_onto_it(name):
    policies = [train(ALGORITHMS[name], MostlyOnABound, steps=5000, seed=s, progress=False).policy for s in range(5)]
    errors = [np.abs([policy.act([s])[0] - a for s, a in enumerate(MostlyOnABound.best)]).max() for policy in policies]
    assert sorted(errors)[3] < 0.1, errors


def test_no_gradient_reaches_a_target_and_shapes_do_not_broadcast():
    critics, targets = chapter.Critics(unit_task(), (4,)), torch.ones(3, requires_grad=True)
    batch = Transitions(torch.randn(3, 1), torch.randn(3, 1), *[None] * 4)
    chapter.critic_loss(critics, batch, targets).backward()
    assert targets.grad is None
    with pytest.raises((RuntimeError, AssertionError)):
        chapter.critic_loss(critics, batch, targets[:, None])


@each
def test_the_actors_loss_leaves_the_critics_alone(algorithm, monkeypatch):
    monkeypatch.setattr(chapter, "critic_loss", lambda critics, batch, _: 0 * critics(*batch[:2]).sum())
    run = quick(algorithm, aim, steps=60)
    actor, critics = run.task.kept["actor"], run.task.kept["critics"]
    before = copy.deepcopy([actor, critics])
    run.resume(steps=20)
    assert same_weights(critics, before[1]) and not same_weights(actor, before[0])


@given(st.integers(1, 3), st.lists(st.integers(1, 5), max_size=2))
def test_the_critics_share_no_weights_and_first_and_lowest_pick_among_them(count, hidden):
    torch.manual_seed(0)
    critics, states, actions = chapter.Critics(unit_task(), tuple(hidden), count), *torch.randn(2, 6, 1)
    values = critics(states, actions)
    assert values.shape == (count, 6) and len(list(critics.parameters())) == 2 * count * (len(hidden) + 1)
    assert_close(critics.first(states, actions), values[0])
    assert_close(critics.lowest(states, actions), values.sort(0).values[0], atol=0, rtol=0)


@given(st.floats(0, 1), st.integers(0, 20))
def test_a_target_closes_its_gap_geometrically(tau, updates):
    online = torch.nn.Linear(2, 2)
    target, before = copy.deepcopy(online), online.weight.detach().clone()
    torch.nn.init.zeros_(online.weight)
    for _ in range(updates):
        chapter.polyak(target, online, tau)
    assert_close(target.weight, (1 - tau) ** updates * before)
    assert not online.weight.any()


@given(st.floats(-1, 1), st.floats(0, 5), st.floats(0, 1))
def test_noise_stays_in_bounds_and_restarts_with_the_episode(action, std, fraction):
    actions = torch.full((50, 2), action)
    smoothed = chapter.smooth(actions, std, clip=fraction)
    assert smoothed.abs().max() <= 1 and (smoothed - actions).abs().max() <= fraction + 1e-6
    explore = chapter.Noisy(torch.clone, std, reversion=fraction)
    assert explore(actions).abs().max() <= 1
    explore.std, before, ended = 0.0, explore.noise, torch.arange(50) % 2 == 0
    explore.restart(ended)
    assert_close(explore(actions)[ended], actions[ended])
    assert_close(explore.noise[~ended], (1 - fraction) * before[~ended])


@pytest.mark.parametrize(
    ("mean", "noise", "expected"), [(0.0, 1.0, -0.5514), (20.0, 0.0, 37.695), (-20.0, 0.0, 37.695)]
)
def test_squashed_log_densities(mean, noise, expected):
    _, log_prob = chapter.squash(torch.tensor([mean]), torch.zeros(1), torch.tensor([noise]))
    assert log_prob.item() == pytest.approx(expected, abs=1e-3)


@given(st.floats(-2, 2), st.floats(-3, 0.5))
def test_a_squashed_density_integrates_to_one(mean, log_std):
    noise = torch.linspace(-6, 6, 2001, dtype=torch.float64)[:, None]
    actions, log_probs = chapter.squash(torch.tensor([mean]), torch.tensor([log_std]), noise)
    assert torch.trapezoid(log_probs.exp(), actions[:, 0]).item() == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("ddpg", 10_000), ("td3", 10_000), ("sac", 5000)])
def test_pendulum(name, steps):
    assert_reaches(-200, getattr(chapter, name), "Pendulum-v1", steps)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["td3", "sac"])
def test_the_pendulum_is_learned_in_ten_pieces_and_the_skill_survives_a_new_run(name):
    run = train(ALGORITHMS[name], "Pendulum-v1", steps=1000, progress=False)
    for _ in range(9):
        run.resume(steps=1000)
    later = train(ALGORITHMS[name], "Pendulum-v1", steps=2000, seed=1, start_from=run, progress=False)
    assert min(evaluate(each.policy, "Pendulum-v1").mean() for each in (run, later)) > -200
    assert later.history.curve("return")[1].mean() > -400


class Puck(gym.Env):
    """Three thrusters of unequal strength push a mass to a target that changes with each episode."""

    observation_space = Box(-np.inf, np.inf, (9,), np.float64)
    action_space = Box(-np.array([1.0, 5.0, 20.0]), np.array([1.0, 5.0, 20.0]), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.target = self.np_random.uniform(-1, 1, (2, 3))
        self.velocity, self.t = np.zeros(3), 0
        return np.concatenate([self.position, self.velocity, self.target]), {}

    def step(self, action):
        self.velocity = 0.8 * self.velocity + 0.05 * action / self.action_space.high
        self.position, self.t = self.position + self.velocity, self.t + 1
        reward = -np.linalg.norm(self.position - self.target)
        return np.concatenate([self.position, self.velocity, self.target]), reward, False, self.t == 40, {}


class ForcedCartPole(gym.Wrapper):
    """CartPole with a continuous force. Unlike the other tasks here, it terminates."""

    def __init__(self):
        super().__init__(gym.wrappers.TimeLimit(CartPoleEnv(), 200))
        self.action_space = Box(-10, 10, (1,))

    def step(self, action):
        self.unwrapped.force_mag = float(action[0])
        return self.env.step(1)


each_with_steps = pytest.mark.parametrize(("name", "steps"), [("ddpg", 15_000), ("td3", 15_000), ("sac", 6000)])


@pytest.mark.slow
@each_with_steps
def test_defaults_learn_three_action_dimensions(name, steps):
    def by_hand(observation):
        position, velocity, target = observation.reshape(3, 3)
        return np.clip(6 * (target - position) - 12 * velocity, -1, 1) * Puck.action_space.high

    idle, controlled = (evaluate(policy, Puck).mean() for policy in (lambda _: np.zeros(3), by_hand))
    assert_reaches(idle + 0.85 * (controlled - idle), getattr(chapter, name), Puck, steps)


@pytest.mark.slow
@each_with_steps
def test_defaults_learn_a_task_that_terminates(name, steps):
    assert_reaches(150, getattr(chapter, name), ForcedCartPole, steps)
