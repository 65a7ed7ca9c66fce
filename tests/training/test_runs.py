import random
import signal
from functools import partial
from itertools import repeat

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.algorithms import algorithm
from tests.probe_envs import Counter, Guess
from tests.reader_algorithm import hill_climb, weights
from tests.training.kit import Levers, at_step, climb, ctrl_c, stop_at
from utils import Report, Warmup, evaluate, train
from utils.diagnosis.toy_envs import OneState
from utils.training import checkups

quiet = partial(train, progress=False)


def uses_global_generators():
    return Guess(Box(0, 3, (1,)), lambda coin: [coin + np.random.rand() + random.random()])


def test_a_seed_fixes_the_run_with_or_without_evaluation():
    first, again, evaluated, other = (
        quiet(hill_climb, uses_global_generators, steps=60, **options)
        for options in ({}, {}, {"eval_every": 20}, {"seed": 1})
    )
    assert torch.equal(weights(first.policy), weights(again.policy))
    assert torch.equal(weights(first.policy), weights(evaluated.policy))
    assert not torch.equal(weights(first.policy), weights(other.policy))
    assert evaluated.history.curve("evaluation")[0].tolist() == [20, 40, 60]


def test_evaluation_may_not_disturb_a_single_copy_through_shared_state():
    class Shared(OneState):
        trail = []

        def observe(self):
            self.trail[:] = [*self.trail, 1] if self.t else []
            return np.float32([len(self.trail)])

    assert quiet(hill_climb, partial(Shared, 9), steps=10, n_envs=1).steps == 10
    with pytest.raises(ValueError, match="share"):
        quiet(hill_climb, partial(Shared, 9), steps=10, n_envs=1, eval_every=5)


@pytest.mark.parametrize("fault", [lambda: None, ctrl_c, lambda: 1 / 0])
def test_the_caller_keeps_its_random_state_threads_and_signal_handlers(fault, tmp_path, request):
    def state():
        generators = random.random(), np.random.rand(), torch.rand(()).item()
        return generators, torch.get_num_threads(), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)

    def set_own_state():
        """No run could leave this behind by chance, as it could the state that an earlier test left."""
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(987)
        torch.set_num_threads(3)

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    for number in (signal.SIGINT, signal.SIGTERM):
        request.addfinalizer(partial(signal.signal, number, signal.signal(number, lambda *_: None)))
    set_own_state()
    expected = state()
    set_own_state()
    try:
        run = quiet(hill_climb, uses_global_generators, steps=10, save_to=tmp_path, after_step=at_step(6, fault))
    except (KeyboardInterrupt, ZeroDivisionError) as error:
        run = error.run
    evaluate(run.policy, uses_global_generators)
    assert state() == expected


def test_resuming_equals_not_stopping_and_leaves_the_earlier_policy_alone():
    # Scaling is off, since it follows a schedule that depends on the budget.
    start = partial(quiet, hill_climb, uses_global_generators, normalize=False)
    run = start(steps=20)
    earlier, earlier_weights = run.policy, weights(run.policy).clone()
    torch.rand(3)
    assert run.resume(steps=40) is run and run.steps == 60
    assert torch.equal(weights(run.policy), weights(start(steps=60).policy))
    assert torch.equal(weights(earlier), earlier_weights)


def test_observation_scales_stop_moving_halfway():
    assert quiet(hill_climb, partial(Counter, 1000), steps=200, n_envs=1).policy.mean == pytest.approx(50, abs=3)


@settings(max_examples=10)
@given(st.lists(st.integers(2, 6), min_size=1, max_size=4))
def test_each_piece_has_a_schedule_of_its_own(pieces):
    run = quiet(climb, Levers, steps=pieces[0], n_envs=1)
    for steps in pieces[1:]:
        run.resume(steps=steps)
    assert run.history.curve("done")[1].tolist() == [step / steps for steps in pieces for step in range(steps)]


@pytest.mark.parametrize(("more", "budget"), [(None, 10), (2, 10), (16, 20)])
def test_an_unfinished_run_keeps_its_schedule_and_stretches_it_only_if_it_must(more, budget):
    run = quiet(climb, Levers, steps=10, n_envs=1, callback=at_step(4, lambda: True)).resume(more)
    assert run.steps == (4 + more if more else 10)
    assert run.history.curve("done")[1][4:].tolist() == [step / budget for step in range(4, run.steps)]


def test_a_finished_run_must_be_told_how_far_to_go():
    with pytest.raises(ValueError, match="how many more `steps`"):
        quiet(climb, Levers, steps=4).resume()


@pytest.mark.slow
def test_ten_pieces_learn_about_as_much_as_one():
    def score(seed, pieces):
        run = quiet(algorithm("ppo"), "Pendulum-v1", steps=40 * 1024 // pieces, seed=seed, gamma=0.9)
        for _ in range(1, pieces):
            run.resume(steps=40 * 1024 // pieces)
        return evaluate(run.policy, "Pendulum-v1").mean()

    scores = np.array([[score(seed, pieces) for pieces in (1, 10)] for seed in range(3)])
    print(scores)
    assert np.diff(scores).mean() > -200


@pytest.mark.parametrize("step", [10, 60])
def test_ctrl_c_stops_the_caller_and_carries_a_run_that_resumes(step):
    with pytest.raises(KeyboardInterrupt) as caught:
        quiet(climb, uses_global_generators, steps=60, after_step=at_step(step, ctrl_c))
    run = caught.value.run
    assert run.interrupted and run.steps == step and "`run.resume()`" in caught.value.__notes__[0]
    assert not run.resume().interrupted
    assert torch.equal(weights(run.policy), weights(quiet(climb, uses_global_generators, steps=60).policy))


def test_a_second_ctrl_c_stops_at_once_and_keeps_the_policy():
    with pytest.raises(KeyboardInterrupt) as caught:
        quiet(hill_climb, OneState, steps=60, after_step=at_step(10, partial(ctrl_c, 2)))
    assert caught.value.run.interrupted and caught.value.run.policy.act([0]) in (0, 1)
    with pytest.raises(RuntimeError, match="middle of an update"):
        caught.value.run.resume()


def test_a_callback_sees_each_report_and_cannot_disturb_the_training():
    def watch(run):
        seen.append((run.steps, run.history.curve("done")[0][-1], weights(run.policy), torch.rand(()).item()))
        return "only True stops a run"

    seen, own_stream = [], torch.Generator().set_state(torch.get_rng_state())
    run = quiet(climb, uses_global_generators, steps=6, callback=watch)
    steps, on_the_curve, policies, draws = zip(*seen, strict=True)
    assert steps == on_the_curve == (2, 4, 6)
    assert list(draws) == [torch.rand((), generator=own_stream).item() for _ in range(3)]
    assert not torch.equal(policies[0], policies[-1])
    assert torch.equal(policies[-1], weights(quiet(climb, uses_global_generators, steps=6).policy))
    assert run.steps == 6


@pytest.mark.parametrize("act", [lambda: True, lambda: np.True_, lambda: 1 / 0])
def test_a_run_that_a_callback_stopped_resumes(act):
    try:
        run = quiet(climb, Levers, steps=20, callback=at_step(10, act))
    except ZeroDivisionError as error:
        run = error.run
    assert run.steps == 10 and not run.interrupted
    assert torch.equal(weights(run.resume().policy), weights(quiet(climb, Levers, steps=20).policy))


@pytest.mark.parametrize("ending", ["with", "close", "error"])
def test_every_environment_is_closed_and_the_results_remain(ending):
    still_open = set()

    class Counted(Levers):
        def __init__(self):
            super().__init__()
            still_open.add(self)

        def close(self):
            still_open.remove(self)

    start = partial(quiet, climb, Counted, steps=20, eval_every=4)
    if ending == "with":
        with start(callback=stop_at(10)) as run:
            assert len(still_open) == 2
    elif ending == "close":
        (run := start(callback=stop_at(10))).close()
        run.close()
    else:
        with pytest.raises(ZeroDivisionError) as caught:
            start(after_step=at_step(10, lambda: 1 / 0))
        run = caught.value.run
    assert not still_open and run.policy.act([0.5]) in (0, 1) and len(run.history.curve()[1]) == 10
    with pytest.raises(RuntimeError, match="This run was"):
        run.resume()


@pytest.mark.parametrize("option", [{"network": torch.nn.Linear}, {"encoder": torch.nn.Identity}])
def test_a_builder_that_the_algorithm_ignores_is_refused(option):
    with pytest.raises(ValueError, match=f"`{min(option)}` cannot be used"):
        quiet(hill_climb, OneState, steps=10, **option)


def test_nan_stops_the_run_and_the_error_carries_it():
    def turns_bad():
        rewards = iter([1.0] * 60 + [np.nan])
        return OneState(reward=lambda _: next(rewards))

    with pytest.raises(FloatingPointError, match=r"step 121 of the run\. The reward is nan") as caught:
        quiet(hill_climb, turns_bad, steps=200)
    assert len(caught.value.run.history.curve()[0]) == 120
    assert weights(caught.value.run.policy).isfinite().all()


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (lambda task: None, "generator function"),
        (lambda task: iter([]), "must yield a Report"),
        (lambda task: repeat(Report(torch.nn.Identity())), "without taking a step"),
    ],
)
def test_a_malformed_algorithm_is_explained(algorithm, message):
    with pytest.raises((TypeError, RuntimeError), match=message):
        quiet(algorithm, OneState, steps=10)


def test_steps_may_be_written_as_a_float():
    assert quiet(hill_climb, OneState, steps=1e1).steps == 10


def test_the_bar_shows_the_latest_return(capsys):
    train(hill_climb, partial(OneState, 7), steps=30)
    assert "return 7" in capsys.readouterr().out
    quiet(hill_climb, OneState, steps=30)
    assert capsys.readouterr() == ("", "")


def test_values_are_reported_in_the_environments_units():
    def reports_one_reward(task):
        envs = task.make_envs(1)
        while True:
            reward = envs.step(torch.zeros(1, 1)).rewards
            yield Report(torch.nn.Identity(), lambda _, r=reward: r, action_value=lambda _, a, r=reward: r * a)

    run = quiet(reports_one_reward, partial(OneState, actions=Box(2, 6, (1,)), reward=lambda _: 3000), steps=5)
    assert run.value([0]) == pytest.approx(3000)
    assert run.value([0], action=[5]) == pytest.approx(1500)


def warms_up(task, *, warmup_steps: Warmup = 100):
    envs, network = task.make_envs(1), torch.nn.Linear(1, 2)
    while task.steps_done < warmup_steps:
        envs.step(torch.zeros(1, dtype=torch.long))
        yield Report(network, metrics={"warming": 1})
    yield from hill_climb(task)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("options", "warmup"), [({"steps": 40}, 20), ({"steps": 210}, 100), ({"warmup_steps": 30}, 30)]
)
def test_a_default_warm_up_leaves_half_of_the_run_for_learning(options, warmup):
    assert len(quiet(warms_up, OneState, **{"steps": 40} | options).history.curve("warming")[0]) == warmup


@pytest.mark.filterwarnings("error")
def test_a_run_that_was_all_warm_up_says_so_and_resumes():
    with pytest.warns(UserWarning, match="untrained.*warm-up"):
        run = quiet(partial(warms_up, warmup_steps=30), OneState, steps=20)
    assert len(run.resume(steps=20).history.curve("entropy")[0]) == 5


@pytest.mark.filterwarnings("error")
def test_a_warning_that_is_raised_as_an_error_carries_the_run():
    with pytest.raises(UserWarning, match="untrained: its weights have not changed since step 2") as caught:
        quiet(hill_climb, partial(OneState, reward=lambda _: 0), steps=10)
    assert caught.value.run.steps == 10


def test_a_run_in_which_no_episode_ended_says_so(monkeypatch):
    monkeypatch.setattr(checkups, "LONG_WITHOUT_AN_EPISODE", 20)
    with pytest.warns(UserWarning, match="cut off after 20 steps before any episode had ended"):
        quiet(hill_climb, partial(OneState, length=-1), steps=20)


@pytest.mark.parametrize(("part", "steps", "found_at"), [("policy", 1000, 210), ("policy", 50, 50), ("value", 50, 50)])
def test_a_run_that_diverges_without_an_error_is_stopped(part, steps, found_at):
    def diverges(task):
        envs, networks = task.make_envs(1), {"policy": torch.nn.Linear(1, 2), "value": torch.nn.Linear(1, 1)}
        while True:
            envs.collect(lambda _: torch.zeros(1, dtype=torch.long), 10)
            yield Report(**networks)
            networks[part].bias.data.fill_(torch.nan)

    with pytest.raises(FloatingPointError, match=f"step {found_at}: training diverged"):
        quiet(diverges, OneState, steps=steps)
