import os
import signal
import warnings
from functools import partial
from itertools import count

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from tests.probe_envs import Counter, Guess
from tests.watching import Logged, all_closed, helpers, is_alive, posix_only, script, wait_until
from utils import Report, Task, in_processes, in_turn, stop_workers, sweep, train
from utils.diagnosis.toy_envs import OneState

both_schedules = pytest.mark.parametrize("schedule", [in_turn, in_processes])


def running(work, schedule=in_processes, **shared):
    def algorithm(task, *, n_workers=2, normalize=True):
        for metrics in schedule(task, work, shared, n_workers, 0.9, normalize):
            yield Report(lambda observations: torch.zeros(len(observations), 2), metrics=metrics)

    return algorithm


def stepping(task, envs, shared, then=lambda task, step, shared: {}):
    while True:
        yield then(task, envs.step(torch.zeros(1, dtype=torch.long)), shared) or {}


def doing(then, schedule=in_processes, **shared):
    """An algorithm whose workers call `then` after every step."""
    return running(partial(stepping, then=then), schedule, **shared)


def quietly(algorithm, env=OneState, steps=100, **settings):
    return train(algorithm, env, steps=steps, progress=False, **settings)


def test_processes_write_to_the_callers_tensors_and_are_reused():
    def sign(task, step, shared):
        shared["ids"][os.getpid() % len(shared["ids"])] = os.getpid()

    first, second = torch.zeros(2, 9973, dtype=torch.long)
    quietly(doing(sign, ids=first))
    quietly(doing(sign, ids=second))
    assert torch.equal(first, second)
    assert len(set(first.tolist()) - {0, os.getpid()}) == 2


def test_a_shared_module_has_common_weights_and_private_gradients():
    layer = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
    layer.weight.zero_()

    def add(task, step, shared):
        layer.weight += 1
        layer.weight.grad = torch.ones(1, 1)

    run = quietly(doing(add, layer=layer), n_workers=1)
    assert layer.weight.item() == run.steps and layer.weight.grad is None


def test_what_is_not_a_tensor_cannot_be_shared():
    with pytest.raises(TypeError, match="can share tensors"):
        quietly(running(stepping, total=0))


def test_workers_run_the_callers_environment_and_close_it(tmp_path, monkeypatch):
    monkeypatch.setattr(Counter, "observe", lambda self: np.array([7], np.float32))
    run = quietly(doing(lambda task, step, shared: {"seen": step.observations.item()}), Counter, normalize=False)
    assert set(run.history.curve("seen")[1]) == {7}
    quietly(running(stepping), partial(Logged, tmp_path)).close()
    assert all_closed(tmp_path)


def test_a_workers_environment_has_the_callers_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        run = quietly(running(stepping), lambda: OneState(reward=lambda _: torch.ones(1).element_size()))
    finally:
        torch.set_default_dtype(torch.float32)
    assert run.history.latest_return() == 8


@both_schedules
def test_steps_and_episodes_are_counted_over_all_workers(schedule):
    run = quietly(doing(lambda task, *_: {"seen": task.fraction_done}, schedule), lambda: Counter(3), steps=600)
    steps, returns = run.history.curve()
    assert 600 <= run.steps <= 602 and run.steps // 3 - 1 <= len(steps) <= run.steps // 3
    assert (returns == 3).all() and (np.diff(steps) >= 0).all()
    assert run.history.curve("seen")[1][-1] > 0.9


@given(n_workers=st.integers(1, 6), steps=st.integers(1, 60))
def test_in_turn_keeps_a_strict_rotation(n_workers, steps):
    turns, ranks = [], count()

    def work(task, envs, shared):
        rank = next(ranks)
        yield from stepping(task, envs, shared, lambda *_: turns.append(rank))

    quietly(running(work, in_turn), steps=steps, n_workers=n_workers)
    assert turns == [step % n_workers for step in range(steps)]


def test_processes_scale_by_the_statistics_of_all_their_steps():
    def far_off():
        return Guess(Box(499, 501, (1,), np.float64), lambda coin: [500 + 0.2 * coin], pay=lambda right: 3000)

    def look(task, step, shared):
        return {
            "size": step.observations.abs().item(),
            "reward": step.rewards.item(),
            "mean": task.scaling.scales.mean[0],
        }

    run = quietly(doing(look), far_off, steps=800)
    assert run.task.scaling.observation_moments.count > 700
    assert run.history.curve("mean")[1][-1] == pytest.approx(run.policy.mean[0], abs=1e-9)
    assert run.history.curve("size")[1][-1] == pytest.approx(1, abs=0.1)
    assert run.history.curve("reward")[1][-1] == pytest.approx(1)
    assert quietly(doing(look), far_off, normalize=False).history.curve("reward")[1][-1] == 3000


def test_each_process_has_its_own_random_numbers_which_follow_from_the_seed():
    def first_draws(seed):
        def work(task, envs, shared):
            shared["draws"][os.getpid() % 9973] = torch.tensor([torch.rand(()).item(), np.random.rand()])
            yield from stepping(task, envs, shared)

        draws = torch.zeros(9973, 2)
        quietly(running(work, draws=draws), steps=2, seed=seed)
        return set(draws.flatten().tolist()) - {0}

    draws = first_draws(0)
    assert len(draws) == 4 and draws == first_draws(0) and not draws & first_draws(1)


def test_a_run_resumes_after_another_has_used_the_processes():
    def add(task, step, shared):
        shared["total"] += 1

    total = torch.tensor(0)
    run = quietly(doing(add, total=total), n_workers=1)
    quietly(running(stepping))
    assert total == 100
    assert run.resume(steps=50).steps == total == 150


def test_an_id_registered_here_works_there_even_if_it_prints_and_warns():
    class Chatty(OneState):
        def step(self, action):
            print("a line that must stay out of the pipe")
            warnings.warn("heard", stacklevel=1)
            return super().step(action)

    gym.register("Chatty-v0", entry_point=lambda: Chatty())
    try:
        with pytest.warns(UserWarning, match="heard"):
            assert quietly(running(stepping), "Chatty-v0", steps=4).steps >= 4
    finally:
        del gym.registry["Chatty-v0"]


@posix_only
def test_ctrl_c_stops_the_run_and_spares_the_workers():
    def press(task, step, shared):
        if task.steps_done == 20:
            for process_id in os.getpid(), os.getppid():
                os.kill(process_id, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as caught:
        quietly(doing(press), steps=300, n_workers=1)
    assert caught.value.run.steps < 300
    assert caught.value.run.resume().steps == 300


@both_schedules
def test_a_gpu_is_refused(schedule):
    with pytest.raises(ValueError, match="CPU"):
        next(schedule(Task(OneState, device="cuda"), stepping, {}, 2))


def test_a_worker_that_takes_no_step_is_refused():
    with pytest.raises(RuntimeError, match="must step"):
        quietly(running(lambda *_: iter(dict, None), in_turn))


def test_a_workers_error_reaches_the_caller_and_ends_every_process(tmp_path):
    def fail(task, step, shared):
        if task.steps_done > 50:
            raise KeyError("lost")

    with pytest.raises(KeyError, match="lost") as caught:
        quietly(doing(fail), partial(Logged, tmp_path))
    assert "in fail" in caught.value.__notes__[0]
    assert caught.value.run.steps > 0 and not helpers() and all_closed(tmp_path)


@pytest.mark.slow
def test_a_killed_worker_is_reported():
    with pytest.raises(RuntimeError, match="worker process died"):
        quietly(doing(lambda *_: psutil.Process().kill()), n_workers=1)
    assert not helpers()


@pytest.mark.slow
def test_an_error_that_cannot_travel_is_described():
    class FussyError(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def fail(*_):
        raise FussyError("this", "that")

    with pytest.raises(RuntimeError, match="this and that"):
        quietly(doing(fail), n_workers=1)


@pytest.mark.slow
def test_a_process_that_died_between_runs_is_replaced():
    quietly(running(stepping))
    for process in helpers():
        process.kill()
    wait_until(lambda: not any(map(is_alive, helpers())))
    assert quietly(running(stepping)).steps >= 100


@pytest.mark.slow
def test_stopped_workers_start_again_for_a_resumed_run():
    run = quietly(running(stepping), n_workers=1)
    stop_workers()
    assert not helpers()
    assert run.resume(steps=50).steps == 150


@pytest.mark.slow
def test_workers_start_inside_a_sweep():
    results = sweep({"walk": running(stepping)}, OneState, steps=50, seeds=2, n_jobs=2, progress=False)
    assert all(result.history.tally.steps >= 50 for result in results.runs["walk"])


UNGUARDED_SCRIPT = """
import time, torch
from utils import Report, in_processes, train

def work(task, envs, shared):
    envs.step(torch.zeros(1, dtype=torch.long))
    print("busy")
    time.sleep(600)
    yield {}

train(lambda task: (Report(None) for _ in in_processes(task, work, {}, 2)), "CartPole-v1", steps=9, progress=False)
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_its_busy_workers_die_with_it(tmp_path):
    with script(tmp_path, UNGUARDED_SCRIPT) as parent:
        assert "busy" in parent.stdout.readline()
