"""What version 0.2.0 wrote still opens, and the programs that it showed still run."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot as plt

from utils import load_history, load_policy, load_sweep

RELEASED = Path(__file__).parent / "fixtures" / "0.2.0"
EXPECTED = json.loads((RELEASED / "expected.json").read_bytes())


def assert_same_actions(policy, expected):
    for observation, action in zip(expected["observations"], expected["actions"], strict=True):
        taken = policy.act(observation)
        assert policy.actions.space.contains(taken)
        if isinstance(action, dict):
            assert {key: np.asarray(part).tolist() for key, part in taken.items()} == action
        else:
            np.testing.assert_allclose(taken, action, atol=1e-5)


def assert_same_curves(history, expected):
    assert {name: np.array(history.curve(name)).tolist() for name in history.names()} == expected["curves"]
    assert history.tally.steps == expected["steps"]


@pytest.mark.parametrize("name", EXPECTED["policies"])
def test_a_policy_acts_as_it_did_and_still_does_when_saved_again(name, tmp_path):
    policy = load_policy(RELEASED / "policies" / f"{name}.pt")
    assert_same_actions(policy, EXPECTED["policies"][name])
    policy.save(tmp_path / "again.pt")
    assert_same_actions(load_policy(tmp_path / "again.pt"), EXPECTED["policies"][name])


def test_a_runs_folder_gives_its_policy_and_curves():
    assert_same_actions(load_policy(RELEASED / "run" / "policy.pt"), EXPECTED["run"])
    assert_same_curves(load_history(RELEASED / "run" / "history.json"), EXPECTED["run"])


def test_a_sweeps_folder_gives_every_run(tmp_path):
    results = load_sweep(shutil.copytree(RELEASED / "sweep", tmp_path / "sweep"))
    assert results.runs.keys() == EXPECTED["sweep"].keys()
    for name, runs in EXPECTED["sweep"].items():
        assert results.scores(name).tolist() == [run["score"] for run in runs]
        for result, expected in zip(results.runs[name], runs, strict=True):
            assert result.seed == expected["seed"]
            assert_same_curves(result.history, expected)
            if "actions" in expected:
                assert_same_actions(result.policy, expected)
    with pytest.raises((RuntimeError, ValueError), match="network"):
        results.runs["layer_norm"][0].policy.act([0.0] * 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("front_page", set()),
        ("readme", {"cartpole.pt"}),
        ("helpers", {"cartpole", "cartpole.gif", "cartpole.pt", "runs"}),
    ],
)
def test_a_program_runs_on_a_small_budget(name, written, tmp_path, monkeypatch):
    source = (RELEASED / "programs" / f"{name}.py").read_text(encoding="utf-8")
    source = re.sub(r"\bseeds=20\b", "seeds=2", re.sub(r"\bsteps=[\d_]+", "steps=2000", source))
    source = source.replace('"tcp://SCHEDULER:8786"', "n_workers=1, threads_per_worker=1, dashboard_address=None")
    monkeypatch.chdir(tmp_path)
    exec(source, {"__name__": "__main__"})
    plt.close("all")
    assert {path.name for path in tmp_path.iterdir()} == written
