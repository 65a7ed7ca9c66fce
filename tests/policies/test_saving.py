"""Saving and loading a policy."""

import enum
import io
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given, settings

from tests.envs.kit import ACTIONS, OBSERVATIONS, Noise, random_policy
from tests.probe_envs import Guess
from utils import Policy, Task, evaluate, load_policy


def test_a_saved_policy_acts_the_same_in_a_new_process(policy, tmp_path):
    policy.save(path := tmp_path / "new folder" / "policy.pt")
    script = "import sys, utils; print(utils.evaluate(utils.load_policy(sys.argv[1]), 'CartPole-v1').tolist())"
    printed = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str(evaluate(policy, "CartPole-v1").tolist())


@settings(max_examples=20)
@given(OBSERVATIONS, ACTIONS)
def test_a_policy_for_any_spaces_survives_saving(tmp_path_factory, observations, actions):
    policy, path = random_policy(partial(Noise, observations, actions)), tmp_path_factory.getbasetemp() / "any.pt"
    policy.save(path)
    loaded = load_policy(path)
    observations.seed(0)
    for observation in (observations.sample() for _ in range(3)):
        assert repr(loaded.act(observation)) == repr(policy.act(observation))


@pytest.mark.parametrize("key", [np.str_("level"), enum.StrEnum("Key", "level").level, 3])
def test_any_kind_of_key_survives_saving(key, tmp_path):
    env = partial(Noise, Dict({key: Box(0, 1)}), Discrete(3, dtype=np.int32))
    random_policy(env).save(tmp_path / "policy.pt")
    assert evaluate(load_policy(tmp_path / "policy.pt"), env, 1) == 3


def test_any_flipped_bit_is_refused(policy, tmp_path):
    policy.save(path := tmp_path / "policy.pt")
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for place in [*rng.integers(len(whole), size=150), *range(0, 64, 4), *range(-120, 0, 4)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            load_policy(path)


def test_format_version_1_opens(tmp_path):
    bounds = {"low": torch.tensor([0.0]), "high": torch.tensor([9.0])}
    data = {
        "format": "deep-rl-derived policy",
        "version": 1,
        "observation_space": {"kind": "Box", "arguments": bounds},
        "action_space": {"kind": "Discrete", "arguments": {"n": torch.tensor(2), "start": torch.tensor(-1)}},
        "mean": torch.tensor([5.0]),
        "spread": torch.tensor([2.0]),
        "clip": 10.0,
        "layers": [
            {"kind": "Linear", "state": {"weight": torch.tensor([[0.0], [1.0]]), "bias": torch.tensor([1.0, 0.0])}},
            {"kind": "Tanh", "options": {}},
        ],
    }
    torch.save(data, path := tmp_path / "policy.pt")
    assert [load_policy(path).act([x]) for x in (6.9, 7.1)] == [-1, 0]
    torch.save(data | {"version": 99}, path)
    with pytest.raises(ValueError, match="format version 99"):
        load_policy(path)


def test_other_files_are_refused_and_run_no_code(policy, tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    policy.save(path := tmp_path / "policy.pt")
    torch.save({"weight": torch.ones(2)}, weights_only := io.BytesIO())
    for content in (path.read_bytes()[:500], b"", pickle.dumps(Toucher(), 2), weights_only.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved policy"):
            load_policy(path)
    assert not (tmp_path / "touched").exists()


def test_a_failed_save_leaves_the_old_file_whole(policy, tmp_path, monkeypatch):
    def fill_the_disk(_, path):
        path.write_bytes(b"half")
        raise OSError("no space")

    policy.save(path := tmp_path / "policy.pt")
    whole = path.read_bytes()
    monkeypatch.setattr(torch, "save", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        policy.save(path)
    assert path.read_bytes() == whole and list(tmp_path.iterdir()) == [path]


def test_a_plain_function_plays_but_does_not_save(tmp_path):
    env = partial(Guess, Discrete(2), int)
    policy = Policy.snapshot(lambda observations: observations, Task(env))
    assert evaluate(policy, env).min() == 1
    with pytest.raises(ValueError, match=r"Only an nn\.Module"):
        policy.save(tmp_path / "policy.pt")
