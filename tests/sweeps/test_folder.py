"""Sweeps that are stored, stopped, resumed, or run on a cluster."""

import os
import signal
from contextlib import chdir
from functools import partial
from pathlib import Path

import joblib
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.reader_algorithm import hill_climb, weights
from tests.watching import Logged, all_closed, posix_only, script
from utils import Report, load_history, load_policy, load_sweep, mlp, sweep, train
from utils.diagnosis.toy_envs import OneState
from utils.sweeps.folder import place_of

quiet = partial(sweep, progress=False, episodes=1, steps=4, seeds=2, n_jobs=1)


def counting(task, *, stride=1, after_step=lambda task: None):
    """Its one bias counts its updates, so a run that has resumed shows whether it lost any."""
    envs, network = task.make_envs(1), mlp(task.observation_size, (), task.action_size).requires_grad_(False)
    torch.nn.utils.vector_to_parameters(torch.zeros(100), network.parameters())
    task.keep(network=network)
    while True:
        envs.step(torch.zeros(1, dtype=torch.long))
        next(network.parameters()).data += stride
        after_step(task)
        yield Report(network)


def updates(results, name="a"):
    return [weights(result.policy).max().item() for result in results.runs[name]]


def stored(folder):
    return {path: path.read_bytes() for path in folder.glob("*/seed-*/score.json")}


def test_a_folder_reads_back_the_same_and_is_not_written_over(tmp_path):
    first = quiet({"z/../$": hill_climb, "a": counting}, "CartPole-v1", steps=40, save_to=tmp_path)
    with pytest.raises(FileExistsError, match="resume=True"):
        quiet({"b": hill_climb}, "CartPole-v1", save_to=tmp_path)
    read = load_sweep(tmp_path)
    assert repr(read) == repr(first)
    for fresh, again in zip(first.runs["z/../$"], read.runs["z/../$"], strict=True):
        assert (fresh.seed, fresh.score, fresh.cpu_seconds) == (again.seed, again.score, again.cpu_seconds)
        assert fresh.history.to_data() == again.history.to_data()
        assert torch.equal(weights(fresh.policy), weights(again.policy))
    assert weights(load_policy(place_of(tmp_path, "a", 1) / "policy.pt")).max() == 40


def test_resuming_runs_only_the_added_seeds_variants_and_steps(tmp_path, capsys):
    seen = []
    watched = partial(counting, after_step=lambda task: seen.append(task.steps_done))
    going_on = partial(quiet, env=OneState, save_to=tmp_path, resume=True)
    going_on({"a": watched}, steps=2, seeds=1)
    going_on({"a": watched, "b": watched}, steps=2, seeds=2)
    assert seen == [1, 2] * 4 and "Found 1 of 4 runs finished" in capsys.readouterr().out
    assert updates(going_on({"a": watched}, steps=3)) == [3, 3] and seen[8:] == [3, 3]
    assert going_on({"a": watched}, steps=3, episodes=2).scores("a").tolist() == [1, 1] and len(seen) == 10


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"stride": 2}, "stride"),
        ({"stride": 2, "seeds": [5]}, "stride"),
        ({"steps": 3}, "steps"),
        ({"env": partial(OneState, 2)}, "env"),
        ({"env": "CartPole-v1", "variants": {"b": counting}}, "env"),
        ({"variants": {"a": hill_climb}}, "algorithm"),
    ],
)
def test_another_experiment_is_refused(tmp_path, change, named):
    call = {"variants": {"a": counting}, "env": OneState, "save_to": tmp_path, "resume": True}
    quiet(**call)
    before = stored(tmp_path)
    with pytest.raises(ValueError, match=f"`{named}`"):
        quiet(**call | change)
    assert stored(tmp_path) == before


def test_a_folder_that_is_no_sweeps_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="no finished run"):
        load_sweep(tmp_path)
    train(counting, OneState, steps=1, progress=False, save_to=tmp_path)
    with pytest.raises(FileExistsError, match="one run"):
        quiet({"a": counting}, OneState, save_to=tmp_path, resume=True)
    with pytest.raises(OSError, match="`save_to` must be a folder"):
        quiet({"a": counting}, OneState, save_to=tmp_path / "policy.pt")


@given(st.text(), st.text())
def test_each_name_has_a_place_of_its_own_inside_the_folder(first, second):
    place = place_of(root := Path.cwd(), first, 0)
    assert place.resolve().parent.parent == root and (place == place_of(root, second, 0)) == (first == second)


@pytest.mark.parametrize(("algorithm", "steps_taken"), [(counting, [3, 4]), (hill_climb, [2, 4])])
def test_an_unfinished_run_goes_on_or_starts_over_if_it_keeps_nothing(tmp_path, algorithm, steps_taken):
    seen, presses = [], [signal.SIGINT]

    def watch(task):
        seen.append(task.steps_done)
        if (task.seed, task.steps_done) == (1, 2) and presses:
            signal.raise_signal(presses.pop())

    def forgetful(task):
        task.keep = lambda **things: None
        return hill_climb(task, after_step=watch)

    variants = {"a": partial(counting, after_step=watch) if algorithm is counting else forgetful}
    with pytest.raises(KeyboardInterrupt):
        quiet(variants, OneState, save_to=tmp_path)
    with pytest.warns(UserWarning, match="unfinished"):
        assert len(load_sweep(tmp_path).runs["a"]) == 1
    seen.clear()
    assert len(quiet(variants, OneState, save_to=tmp_path, resume=True).runs["a"]) == 2 and seen == steps_taken


@pytest.mark.parametrize(
    ("file", "steps"), [("score.json", 4), ("history.json", 4), ("policy.pt", 4), ("checkpoint.pt", 6)]
)
def test_a_damaged_run_is_set_aside_and_repeated(tmp_path, file, steps):
    quiet({"a": counting}, OneState, save_to=tmp_path)
    (path := place_of(tmp_path, "a", 0) / file).write_bytes(path.read_bytes()[:50])
    with pytest.warns(UserWarning, match="damaged.*repeated"):
        quiet({"a": counting}, OneState, steps=steps, save_to=tmp_path, resume=True)
    assert updates(load_sweep(tmp_path)) == [steps, steps]
    assert next(tmp_path.glob(f"*/damaged-seed-0/{file}")).stat().st_size == 50


def test_a_policy_that_is_a_function_keeps_its_curves_and_score(tmp_path):
    def plain(task):
        return (Report(lambda rows: torch.zeros(len(rows), 2)) for _ in counting(task))

    assert repr(quiet({"a": plain}, OneState, save_to=tmp_path)) == repr(load_sweep(tmp_path))


def test_a_full_disk_stops_no_run_and_marks_none_as_finished(tmp_path, monkeypatch):
    def fill(task):
        if task.steps_done == 3:
            monkeypatch.setattr(torch, "save", lambda *_: Path(tmp_path, "no space", "left").touch())

    with pytest.warns(UserWarning, match="could not be saved.*no space"):
        assert updates(quiet({"a": counting}, OneState, save_to=tmp_path, after_step=fill)) == [4, 4]
    assert not stored(tmp_path)


HALTING = """
import signal, sys, time
from functools import partial
from tests.sweeps.test_folder import counting, quiet
from tests.watching import Logged

def fill(task):
    if task.seed == 1 and task.steps_done == 3:
        print("halfway")
        time.sleep(600)

def dawdle(task):
    if task.seed == 1:
        print("halfway") if task.steps_done == 3 else time.sleep(0.1)

signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@pytest.mark.slow
def test_a_killed_sweep_goes_on_where_it_stopped(tmp_path):
    seen = []

    def fill(task):
        seen.append((task.seed, task.steps_done))

    call = 'quiet({"a": counting}, partial(Logged, "."), save_to="runs", after_step=fill)'
    with script(tmp_path, HALTING + call) as parent:
        assert "halfway" in parent.stdout.readline()
    before, env = stored(tmp_path / "runs"), partial(Logged, ".")
    with chdir(tmp_path):
        assert updates(quiet({"a": counting}, env, save_to="runs", resume=True, after_step=fill)) == [4, 4]
    assert len(before) == 1 and before.items() < stored(tmp_path / "runs").items()
    assert seen[0] in {(1, 2), (1, 3)}  # the first report is always saved


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("send", ["kill", "killpg"])
def test_a_real_ctrl_c_has_the_processes_save_and_close_and_then_raises(tmp_path, send):
    call = """
try:
    quiet({"a": counting}, partial(Logged, "."), steps=10**9, save_to="runs", after_step=dawdle, n_jobs=2, seeds=[1])
except KeyboardInterrupt as error:
    from tests.watching import helpers
    print(error.sweep.runs, len(helpers()))
"""
    with script(tmp_path, HALTING + call) as parent:
        assert "halfway" in parent.stdout.readline()
        getattr(os, send)(parent.pid, signal.SIGINT)
        assert parent.stdout.readline().strip() == "{'a': []} 0" and parent.wait() == 0
    assert load_history(place_of(tmp_path / "runs", "a", 1) / "history.json").tally.steps >= 3 and all_closed(tmp_path)


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_runs_resumes_them_and_survives_failures(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")

    def located(task):
        for report in hill_climb(task):
            yield Report(report.policy, metrics={"parent": os.getppid(), "told": "PRIVATE" in os.environ})

    variants = {"located": located, "a": counting}
    failing = {"bad": partial(hill_climb, after_step=lambda _: 1 / 0), "good": hill_climb}
    failing["dies"] = partial(hill_climb, after_step=lambda _: os._exit(1))
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, dashboard_address=None, **loopback) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        monkeypatch.setenv("PRIVATE", "1")
        workers = set(client.run(os.getpid).values())
        remote = quiet(variants, "CartPole-v1", save_to=tmp_path, n_jobs=-1)
        longer = quiet({"a": counting}, "CartPole-v1", steps=6, save_to=tmp_path, resume=True, n_jobs=-1)
        with pytest.raises(ZeroDivisionError, match="'dies', seed 0, also failed") as caught:
            quiet(failing, OneState, seeds=1, n_jobs=-1)
    assert set(remote.averages("located", "parent")) == workers and not remote.averages("located", "told").any()
    assert updates(longer) == updates(load_sweep(tmp_path)) == [6, 6] and len(caught.value.sweep.runs["good"]) == 1
    for there, here in zip(remote.runs["located"], quiet(variants, "CartPole-v1").runs["located"], strict=True):
        assert torch.equal(weights(there.policy), weights(here.policy))
