"""`save_to` and `resume=True`. That every algorithm's own state comes back is tested in tests/chapters."""

import errno
import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

from tests.algorithms import algorithm
from tests.reader_algorithm import hill_climb, weights
from tests.training.kit import POINTS_OF_A_SAVE, Levers, at_step, climb, ctrl_c, quiet, run_into, stop_at
from utils import Report, evaluate, load_history, load_policy, load_sweep, sweep, train
from utils.training import folder as folders
from utils.training.record import describe

ROOT = Path(__file__).parents[2]
FILES = [".lock", "checkpoint.pt", "history.json", "policy.pt", "run.json"]
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def saved_steps(folder):
    return folders.read_checkpoint(folder)["experience"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_saved(run, folder):
    assert sorted(contents(folder)) == FILES and saved_steps(folder) == run.steps
    assert torch.equal(weights(load_policy(folder / "policy.pt")), weights(run.policy))
    assert load_history(folder / "history.json").to_data() == run.history.to_data()


def assert_ends_as_if_left_alone(folder):
    assert load_history(folder / "history.json").tally.steps >= saved_steps(folder)
    assert load_policy(folder / "policy.pt").act([0.5]) in (0, 1)
    run, alone = quiet(save_to=folder, resume=True), quiet()
    assert torch.equal(weights(run.policy), weights(alone.policy))
    for name in ("return", "done"):
        np.testing.assert_array_equal(run.history.curve(name), alone.history.curve(name))
    assert_saved(run, folder)


def test_the_end_of_a_run_and_of_its_resumption_is_saved_and_changes_nothing(tmp_path):
    run = quiet(save_to=(folder := tmp_path / "new" / "run"), resume=True)
    assert_saved(run, folder)
    assert_saved(run.resume(steps=10), folder)
    assert torch.equal(weights(run.policy), weights(quiet().resume(steps=10).policy))


@pytest.mark.parametrize(("seconds_a_save", "steps"), [(0, {2, 8, 14, 20}), (2, {2, 18, 20})])
def test_saves_follow_the_clock_and_slow_ones_come_less_often(seconds_a_save, steps, tmp_path, monkeypatch):
    now, seen, write = [0], set(), folders.write_tensors

    def slow_write(path, kind, version, data):
        write(path, kind, version, data)
        if kind == "checkpoint":
            now[0] += seconds_a_save
            seen.add(data["experience"])

    def ten_seconds_a_round(task):
        now[0] += 10

    monkeypatch.setattr(folders, "monotonic", lambda: now[0])
    monkeypatch.setattr(folders, "write_tensors", slow_write)
    quiet(save_to=tmp_path, after_step=ten_seconds_a_round)
    assert seen == steps


@pytest.mark.parametrize("fault", [ctrl_c, partial(ctrl_c, 2), lambda: 1 / 0])
def test_ctrl_c_and_errors_save_and_say_how_to_go_on(fault, tmp_path):
    with pytest.raises((KeyboardInterrupt, ZeroDivisionError)) as caught:
        quiet(save_to=tmp_path, after_step=at_step(10, fault))
    assert_saved(caught.value.run, tmp_path)
    assert saved_steps(tmp_path) == 10 and "resume=True" in caught.value.__notes__[0]
    assert quiet(save_to=tmp_path, resume=True).steps == 20


@pytest.mark.parametrize("point", POINTS_OF_A_SAVE)
@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_in_a_save_loses_nothing(presses, point, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_into(partial(ctrl_c, presses), point, tmp_path)
    assert saved_steps(tmp_path) == 12
    assert_ends_as_if_left_alone(tmp_path)


@pytest.mark.parametrize("point", POINTS_OF_A_SAVE)
def test_a_full_disk_leaves_the_last_checkpoint_whole_and_training_goes_on(point, tmp_path):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    seen = []
    with pytest.warns(UserWarning, match="could not be saved.*No space"), pytest.MonkeyPatch.context() as patch:
        save = folders.RunFolder.save
        patch.setattr(folders.RunFolder, "save", lambda *args: (save(*args), seen.append(saved_steps(tmp_path))))
        run_into(full, point, tmp_path)
    assert seen == [2, 10, 10, 14]
    assert_ends_as_if_left_alone(tmp_path)


@needs_posix
def test_sigterm_and_kill_at_each_point_of_a_save(tmp_path):
    subprocess.run([sys.executable, "-m", "tests.training.dying", tmp_path], cwd=ROOT, check=True)
    for name, steps in {"SIGTERM": 12, "SIGKILL": 10}.items():
        for point in POINTS_OF_A_SAVE:
            folder = tmp_path / f"{name}-{point}"
            assert saved_steps(folder) == steps
            assert_ends_as_if_left_alone(folder)


def test_a_diverged_run_does_not_replace_the_last_good_one(tmp_path):
    def diverges(task):
        for report in climb(task):
            yield report
            report.policy[0].weight.data.fill_(torch.nan)

    with pytest.raises(ValueError, match="nan"):
        quiet(algorithm=diverges, save_to=tmp_path)
    assert weights(load_policy(tmp_path / "policy.pt")).isfinite().all()
    assert folders.read_checkpoint(tmp_path)["kept"]["network"]["0.weight"].isfinite().all()


def test_a_folder_that_is_taken_or_unusable_is_refused_before_the_environment_is_made(tmp_path):
    earlier = quiet(save_to=tmp_path)
    with pytest.raises(FileExistsError, match="resume=True"):
        quiet(env=pytest.fail, save_to=tmp_path)
    assert_saved(earlier, tmp_path)
    with pytest.raises(OSError, match="`save_to` must be a folder"):
        quiet(env=pytest.fail, save_to=tmp_path / "run.json")
    with pytest.raises(ValueError, match="needs `save_to`"):
        quiet(env=pytest.fail, resume=True)


def test_another_process_cannot_write_to_a_folder_in_use(tmp_path):
    def let_a_rival_try():
        code = "import sys; from tests.training.kit import quiet; quiet(save_to=sys.argv[1], resume=True)"
        rivals.append(subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT, capture_output=True, text=True))

    rivals = []
    assert_saved(quiet(save_to=tmp_path, callback=at_step(10, let_a_rival_try)), tmp_path)
    assert "FileExistsError: Another run is writing" in rivals[0].stderr


def test_a_run_does_not_write_over_one_that_came_in_between(tmp_path):
    def rival_comes_first():
        quiet(save_to=tmp_path, resume=True, steps=6)
        return Levers()

    rival_comes_first.__name__ = "Levers"
    with pytest.raises(FileExistsError, match="Another run has written"):
        quiet(env=rival_comes_first, save_to=tmp_path)
    overtaken, later = quiet(save_to=tmp_path, resume=True), quiet(save_to=tmp_path, resume=True, steps=30)
    with pytest.raises(FileExistsError, match="Another run has written"):
        overtaken.resume(steps=4)
    assert_saved(later, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.5}, "`learning_rate` was 0.05 and is now 0.5"),
        ({"hidden": (4, 4)}, "`hidden`"),
        ({"seed": 1}, "`seed`"),
        ({"algorithm": hill_climb}, "`algorithm` was climb and is now hill_climb"),
        ({"after_step": print}, "`after_step`"),
        ({"network": nn.Linear}, "`network` was None and is now Linear"),
        ({"env": "CartPole-v1"}, "`observation_space`.*`env` was Levers and is now CartPole-v1"),
        ({"env": partial(Levers, Discrete(3))}, "`action_space`"),
    ],
)
def test_another_experiment_is_refused_by_name(change, message, tmp_path):
    quiet(save_to=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"another experiment.*{message}"):
        quiet(save_to=tmp_path, resume=True, steps=40, **change)
    assert contents(tmp_path) == before


def test_the_same_experiment_may_be_written_in_another_way(tmp_path):
    quiet(save_to=tmp_path, algorithm=partial(climb, hidden=[4]))
    assert quiet(save_to=str(tmp_path), resume=True, steps=30, n_envs=np.int64(2), eval_every=10).steps == 30


def test_values_that_differ_are_described_differently():
    large = np.zeros(1000)
    values = [large, np.where(np.arange(1000) == 500, 1.0, 0), large.reshape(10, 100), torch.ones(3), 1e-9, 0, None]
    values += [{"a": 1}, {"a": 2}, partial(Box, 0, 1), partial(Box, 0, 2), range(10**9), b"a", b"b", Path("a"), True]
    assert len({describe(value) for value in values}) == len(values)


@pytest.mark.parametrize("made_by", [climb, hill_climb])
def test_a_finished_run_comes_back_untouched(made_by, tmp_path, capsys):
    first, before = quiet(algorithm=made_by, save_to=tmp_path), contents(tmp_path)
    found = quiet(algorithm=made_by, save_to=tmp_path, resume=True)
    assert "step 20 of 20" in capsys.readouterr().out and contents(tmp_path) == before
    assert torch.equal(weights(found.policy), weights(first.policy))
    assert found.history.to_data() == first.history.to_data()


def test_more_steps_go_on_from_a_folder_as_they_would_in_place(tmp_path):
    in_place = quiet().resume(steps=10).resume(steps=10)
    quiet(save_to=tmp_path)
    quiet(save_to=tmp_path, resume=True, steps=30, callback=stop_at(24))
    quiet(save_to=tmp_path, resume=True, steps=30)
    run = quiet(save_to=tmp_path, resume=True, steps=30).resume(steps=10)
    np.testing.assert_array_equal(run.history.curve("done"), in_place.history.curve("done"))
    assert torch.equal(weights(run.policy), weights(in_place.policy))


def keeps_only_its_replay(task):
    task.make_envs(1).make_replay(10)
    yield from hill_climb(task)


@pytest.mark.parametrize("made_by", [hill_climb, keeps_only_its_replay])
def test_an_algorithm_that_keeps_nothing_says_that_it_cannot_resume(made_by, tmp_path):
    quiet(algorithm=made_by, save_to=tmp_path, callback=stop_at(10))
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"cannot resume.*task\.keep"):
        quiet(algorithm=made_by, save_to=tmp_path, resume=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("now", "message"),
    [
        ({}, "kept `extra`, and this algorithm does not"),
        ({"extra": torch.zeros(1), "more": torch.zeros(1)}, "keeps `more`, and the earlier run did not"),
        ({"extra": torch.zeros(3)}, "`extra` does not fit"),
    ],
)
def test_state_that_no_longer_fits_the_code_is_named(now, message, tmp_path):
    def edited(task):
        task.keep(**things)
        yield from climb(task)

    things = {"extra": torch.ones(1)}
    quiet(algorithm=edited, save_to=tmp_path)
    things = now
    with pytest.raises(ValueError, match=message):
        quiet(algorithm=edited, save_to=tmp_path, resume=True, steps=30)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoint_runs_no_code_and_damage_or_a_newer_format_is_refused(tmp_path):
    quiet(save_to=tmp_path)
    whole = (path := tmp_path / "checkpoint.pt").read_bytes()
    data, middle = folders.read_checkpoint(tmp_path), len(whole) // 2
    for spoil, message in [
        (lambda: torch.save(data | {"history": Trap(tmp_path / "ran")}, path), "damaged"),
        (lambda: path.write_bytes(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]), "damaged"),
        (lambda: path.write_bytes(whole[:middle]), "damaged"),
        (lambda: folders.write_tensors(path, "checkpoint", 1, data | {"version": 99}), "version 99"),
    ]:
        spoil()
        with pytest.raises(ValueError, match=message):
            quiet(save_to=tmp_path, resume=True, steps=30)
    assert not (tmp_path / "ran").exists()


def test_results_without_a_record_are_not_written_over(tmp_path):
    quiet().history.save(tmp_path / "history.json")
    with pytest.raises(FileExistsError, match="cannot resume"):
        quiet(save_to=tmp_path, resume=True)


def reports_a_function(task):
    for report in climb(task):
        yield Report(report.policy.forward)


def test_a_policy_that_cannot_be_saved_is_refused_at_once_and_leaves_the_folder_free(tmp_path):
    with pytest.raises(ValueError, match="plain function") as caught:
        quiet(algorithm=reports_a_function, save_to=tmp_path)
    assert caught.value.run.steps == 2
    assert_saved(quiet(save_to=tmp_path), tmp_path)


def test_a_sweep_still_stores_such_a_runs_curves_and_score(tmp_path):
    options = {"steps": 20, "seeds": 1, "episodes": 1, "n_jobs": 1, "progress": False}
    results = sweep({"plain": reports_a_function}, Levers, save_to=tmp_path, **options)
    assert load_sweep(tmp_path).scores("plain") == results.scores("plain")
    assert len(load_sweep(tmp_path).runs["plain"][0].history.curve()[1]) == 20


KILLED = """
import itertools, json, signal, sys
from tests.algorithms import algorithm
from utils import train
from utils.training import folder

reports = itertools.count(1)
folder.RunFolder.is_due = lambda self: next(reports) % 8 == 0  # not by the clock, so that a seed fixes the result
name, last_step, options = json.loads(sys.argv[1])
train(algorithm(name), **options, callback=lambda run: run.steps >= last_step and signal.raise_signal(signal.SIGKILL))
"""


@pytest.mark.slow
@needs_posix
@pytest.mark.parametrize(("name", "env", "steps"), [("sac", "Pendulum-v1", 10_000), ("ppo", "CartPole-v1", 50_000)])
def test_a_run_killed_three_times_ends_as_well_as_one_left_alone(name, env, steps, tmp_path):
    """Both budgets solve their task. Short of that, two runs differ by far more than the margin through luck alone."""
    options = {"env": env, "steps": steps, "progress": False}
    saving = options | {"save_to": str(tmp_path), "resume": True}
    for share in (0.3, 0.6, 0.9):
        call = [sys.executable, "-c", KILLED, json.dumps([name, share * steps, saving])]
        assert subprocess.run(call, cwd=ROOT).returncode == -signal.SIGKILL
    assert saved_steps(tmp_path) > steps / 3
    killed, alone = (evaluate(train(algorithm(name), **each).policy, env).mean() for each in (saving, options))
    print(name, killed, alone)
    assert killed > alone - 50 and alone > {"sac": -250, "ppo": 450}[name]


def test_the_policy_loads_from_the_folder_itself(tmp_path):
    run = quiet(save_to=tmp_path)
    assert torch.equal(weights(load_policy(tmp_path)), weights(run.policy))
