"""`as_module`, in PyTorch, exported, and under ONNX Runtime."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from hypothesis import given
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from tests.envs.kit import ACTIONS, OBSERVATIONS, Noise, picture, random_policy
from utils.envs.spaces import put_together, taken_apart


def batch_of(space, members):
    columns = zip(*(taken_apart(space, member) for member in members), strict=True)
    return put_together(space, (torch.tensor(np.array(column)) for column in columns))


def case(observations, actions, masked=False):
    """A policy, the arguments for its module, and the actions that `act` gives."""
    policy, env = random_policy(partial(Noise, observations, actions, masked)), Noise(observations, actions, masked)
    env.observation_space.seed(0)
    seen, masks = zip(
        *((each, info.get("action_mask")) for each, info in (env.reset(seed=n) for n in range(9))), strict=True
    )
    arguments = [batch_of(observations, seen)] + ([torch.tensor(np.array(masks))] if masked else [])
    return policy, tuple(arguments), batch_of(actions, map(policy.act, seen, masks))


@given(OBSERVATIONS, ACTIONS)
def test_the_module_agrees_with_act(observations, actions):
    policy, arguments, expected = case(observations, actions)
    assert_close(policy.as_module()(*arguments), expected, atol=1e-4, rtol=1e-4)


def test_without_a_mask_every_action_is_legal():
    policy, (observations, mask), _ = case(Box(0, 1, (3,)), Discrete(5), masked=True)
    assert_close(policy.as_module()(observations), policy.as_module()(observations, torch.ones_like(mask)))


CASES = {
    "vector": (Box(-np.inf, np.inf, (3,)), Box(np.float32([2, -9]), np.float32([6, 9]))),
    "dict": (Dict([("z", Discrete(3, start=1)), ("a", Box(0, 9, (2,), np.float64))]), Box(0, 99, (1,), np.int64)),
    "picture": (Dict(speed=Box(0, 1), view=picture(16, 18, 3)), Tuple([Box(0, 1, ()), Box(2, 3)])),
    "mask": (MultiDiscrete([3, 2]), MultiDiscrete([2, 3], start=[1, 0]), True),
}


def exported(policy, arguments):
    """From two rows, for any number."""
    rows = torch.export.Dim("rows")
    sample, shapes = tree_map(lambda batch: batch[:2], arguments), tree_map(lambda _: {0: rows}, arguments)
    return torch.export.export(policy.as_module(), sample, dynamic_shapes=shapes)


@pytest.mark.parametrize("name", ["picture", "mask"])
def test_the_module_exports_with_a_dynamic_batch(name):
    policy, arguments, expected = case(*CASES[name])
    module = exported(policy, arguments).module()
    for rows in (slice(1), slice(None)):
        given, wanted = tree_map(lambda batch, rows=rows: batch[rows], (arguments, expected))
        assert_close(module(*given), wanted)


RUNTIME = """
import pathlib, sys
import numpy, onnxruntime

for path in pathlib.Path().glob("*.onnx"):
    session = onnxruntime.InferenceSession(path)
    given = zip(session.get_inputs(), numpy.load(f"{path.stem}.npz").values(), strict=True)
    numpy.savez(f"{path.stem}-actions.npz", *session.run(None, {each.name: array for each, array in given}))
assert not {"utils", "torch", "gymnasium"} & sys.modules.keys()
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_onnx_runtime_gives_the_same_actions_without_the_book(tmp_path):
    expected = {}
    for name, spaces in CASES.items():
        policy, arguments, expected[name] = case(*spaces)
        torch.onnx.export(exported(policy, arguments), f=tmp_path / f"{name}.onnx", verbose=False)
        np.savez(tmp_path / f"{name}.npz", *tree_leaves(arguments))
    subprocess.run([sys.executable, "-c", RUNTIME], cwd=tmp_path, check=True)
    for name, actions in expected.items():
        results = [torch.tensor(array) for array in np.load(tmp_path / f"{name}-actions.npz").values()]
        assert_close(results, tree_leaves(actions), atol=1e-4, rtol=1e-4)
