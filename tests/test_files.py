"""Files of tensors: what saves also loads, and damage shows. Faults in the middle of a save: tests/training."""

import tempfile
from collections import deque
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from utils.files import read_tensors, write_tensors

LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
TREES = st.recursive(LEAVES, lambda part: st.lists(part) | st.tuples(part) | st.dictionaries(st.text(), part))


@given(TREES)
def test_what_saves_also_loads(tree):
    with tempfile.TemporaryDirectory() as folder:
        write_tensors(path := Path(folder, "file"), "test", 1, {"tree": tree})
        assert read_tensors(path, "test", 1)["tree"] == tree


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_one_flipped_bit_is_refused(place, bit):
    with tempfile.TemporaryDirectory() as folder:
        write_tensors(path := Path(folder, "file"), "test", 1, {"numbers": torch.arange(100)})
        data = bytearray(path.read_bytes())
        data[int(place * len(data))] ^= 1 << bit
        path.write_bytes(data)
        with pytest.raises(ValueError, match="damaged"):
            read_tensors(path, "test", 1)


def test_what_would_not_load_is_not_saved_and_kinds_are_told_apart(tmp_path):
    write_tensors(path := tmp_path / "file", "test", 1, {})
    with pytest.raises(ValueError, match="deque"):
        write_tensors(path, "test", 1, {"queue": deque()})
    with pytest.raises(ValueError, match=r"not a saved policy\.$"):
        read_tensors(path, "policy", 1)
    assert list(tmp_path.iterdir()) == [path]
