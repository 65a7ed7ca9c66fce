import os
import signal
from dataclasses import replace
from functools import partial

import joblib
import numpy as np
import pytest
import torch

from tests.probe_envs import Counter
from tests.reader_algorithm import hill_climb, weights
from tests.watching import Logged, all_closed, helpers, script
from utils import load_chapter, show, sweep, train
from utils.diagnosis.toy_envs import OneState

quiet = partial(sweep, progress=False, episodes=1, steps=4, seeds=2, n_jobs=1)


def counts(results):
    return [len(runs) for runs in results.runs.values()]


def test_a_run_in_another_process_is_the_run_alone():
    ppo = load_chapter("policy_gradients").ppo
    results = quiet({"PPO": ppo}, "CartPole-v1", seeds=[7, 3], n_jobs=2, rollout_steps=4)
    assert [run.seed for run in results.runs["PPO"]] == [3, 7]
    alone = train(ppo, "CartPole-v1", steps=4, seed=7, progress=False, rollout_steps=4)
    assert torch.equal(weights(results.runs["PPO"][1].policy), weights(alone.policy))


def test_other_processes_run_the_callers_environment_and_close_it(tmp_path, monkeypatch):
    monkeypatch.setattr(Logged, "step", lambda self, action: (self.observe(), 7.0, True, False, {}))
    assert quiet({"a": hill_climb}, partial(Logged, tmp_path), n_jobs=2).scores("a").tolist() == [7, 7]
    assert all_closed(tmp_path)


def test_each_seed_has_its_own_episodes_and_every_variant_meets_them():
    class Lottery(OneState):
        def step(self, action):
            return self.observe(), self.np_random.random(), True, False, {}

    results = quiet({"a": hill_climb, "b": partial(hill_climb, n_envs=1)}, Lottery, seeds=3, episodes=2)
    draws = [np.random.default_rng(episode).random() for episode in range(6)]
    assert np.allclose([results.scores("a"), results.scores("b")], np.reshape(draws, (3, 2)).mean(1))


def test_a_variants_own_keywords_win():
    results = quiet({"shared": hill_climb, "own": partial(hill_climb, n_envs=5, steps=20)}, OneState, steps=1, n_envs=3)
    assert [runs[0].history.tally.steps for runs in results.runs.values()] == [3, 20]


def test_a_sweep_can_start_from_a_run():
    earlier = train(load_chapter("policy_gradients").ppo, Counter, steps=1, progress=False, rollout_steps=2, seed=9)
    variant = partial(load_chapter("policy_gradients").ppo, rollout_steps=2, learning_rate=1e-9)
    for result in quiet({"a": variant}, Counter, start_from=earlier, n_jobs=2).runs["a"]:
        assert torch.allclose(weights(result.policy), weights(earlier.policy), atol=1e-6)


@pytest.mark.parametrize(
    ("bound", "given"),
    [
        ({"gama": 1}, {}),
        ({"steps": 0}, {}),
        ({"save_to": "a"}, {}),
        ({}, {"seed": 1}),
        ({}, {"seeds": []}),
        ({}, {"seeds": [-1]}),
        ({}, {"resume": True}),
    ],
)
def test_a_bad_call_is_refused_before_any_run(bound, given):
    with pytest.raises((TypeError, ValueError), match=f"`{next(iter(bound | given))}"):
        quiet({"good": hill_climb, "bad": partial(hill_climb, **bound)}, lambda: pytest.fail("made"), **given)


def test_ctrl_c_raises_with_the_finished_runs_and_closes_the_environments(tmp_path):
    interrupted = partial(hill_climb, after_step=lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt) as caught:
        quiet({"a": hill_climb, "b": interrupted, "c": hill_climb}, partial(Logged, tmp_path))
    assert counts(caught.value.sweep) == [2, 0, 0] and len(caught.value.sweep.table()) == 2
    assert {file.read_text() for file in tmp_path.iterdir()} == {"closed"}


def test_a_failed_run_loses_no_other(capsys):
    variants = {"bad": partial(hill_climb, after_step=lambda _: 1 / 0), "good": hill_climb}
    with pytest.raises(ZeroDivisionError, match=r"(?s)variant 'bad', seed 0.*seed 1, also failed") as caught:
        quiet(variants, OneState)
    assert counts(caught.value.sweep) == [0, 2] and capsys.readouterr().err.count("failed") == 2


class AwkwardError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def fail_awkwardly(_task):
    raise AwkwardError("cannot", "unpickle")


@pytest.mark.slow
def test_a_run_that_kills_its_process_loses_no_other_and_leaves_no_process():
    variants = {
        "dies": partial(hill_climb, after_step=lambda _: os._exit(1)),
        "awkward": partial(hill_climb, after_step=fail_awkwardly),
        "good": hill_climb,
    }
    with pytest.raises(RuntimeError, match=r"(?s)crashed.*variant 'dies'.*cannot unpickle.*fail_awkwardly") as caught:
        quiet(variants, OneState, seeds=1, n_jobs=2)
    assert counts(caught.value.sweep) == [0, 0, 1] and not helpers()


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_its_processes_know_its_ids_and_die_with_it(tmp_path):
    source = """
import gymnasium, psutil, time
from tests.reader_algorithm import hill_climb
from utils import sweep
from utils.diagnosis.toy_envs import OneState

class Mine(OneState):
    pass

gymnasium.register("Mine-v0", "__main__:Mine", kwargs={"length": 3})
print(sweep({"a": hill_climb}, "Mine-v0", steps=4, seeds=2, n_jobs=2, progress=False).scores("a"))
sweep({"a": hill_climb}, "Mine-v0", steps=4, progress=False, after_step=lambda _: [print("busy"), time.sleep(600)])
"""
    with script(tmp_path, source) as parent:
        assert parent.stdout.readline().strip() == "[3. 3.]" and "busy" in parent.stdout.readline()


@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_a_local_backend_chosen_through_joblib_is_not_taken_for_a_cluster(backend):
    seen = []
    with joblib.parallel_config(backend=backend):
        quiet({"a": partial(hill_climb, after_step=seen.append)}, OneState)
    assert seen


@pytest.mark.parametrize(("seeds", "lines", "bands", "score"), [(2, 2, 0, "1, 1"), (5, 1, 1, "1 [1, 1]")])
def test_an_interval_needs_five_seeds_and_names_stay_text(seeds, lines, bands, score):
    results = quiet({r"_<b>$\oops$": hill_climb}, OneState, steps=60, seeds=seeds)
    ax = results.plot(title=r"$\oops$")
    assert (len(ax.lines), len(ax.collections), len(ax.get_legend().texts)) == (lines, bands, 1)
    assert show("curves").data.startswith(b"\x89PNG")
    assert results.table()[1][2] == score and "<b>" not in results._repr_html_()


@pytest.mark.parametrize("seeds", [1, 5])
def test_a_metric_is_not_drawn_before_its_first_value(seeds):
    def late(task):
        for report in hill_climb(task):
            yield report if task.steps_done > 25 else replace(report, metrics={})

    (line,) = quiet({"a": late}, OneState, steps=50, seeds=seeds).plot("entropy").lines
    steps, values = line.get_xydata().T
    assert 24 <= steps[~np.isnan(values)].min() <= 28
    show("curves")
