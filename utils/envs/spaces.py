"""Gymnasium's spaces as lists of their parts, and as plain data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

Path = tuple[Any, ...]  # the keys and indices that lead to a part
CHOICES = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def parts_of(space: spaces.Space, path: Path = ()) -> list[tuple[Path, Any]]:
    """Every space inside the Dicts and Tuples, in order."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [(path, space)]
    children = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    return [part for key, child in children for part in parts_of(child, (*path, key))]


def taken_apart(space: Any, member: Any) -> list[Any]:
    """The member's value for each of `parts_of(space)`. A dict is read by its keys, whatever their order."""
    if space.shape is not None:
        return [member]
    if isinstance(space, spaces.Dict):
        if not hasattr(member, "keys") or set(member.keys()) != set(space.keys()):
            raise ValueError(f"it must be a dict with exactly the keys {list(space.keys())}")
        return [value for key, child in space.items() for value in taken_apart(child, member[key])]
    return [value for pair in zip(space.spaces, member, strict=True) for value in taken_apart(*pair)]


def put_together(space: spaces.Space, values: Iterator[Any]) -> Any:
    """Reverses `taken_apart`."""
    if isinstance(space, spaces.Dict):
        return {key: put_together(child, values) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(put_together(child, values) for child in space.spaces)
    return next(values)


def as_numbers(value: Any) -> np.ndarray:
    """A flat copy. A list such as [x, v] often holds an array, since x took on the shape of an action."""
    if isinstance(value, torch.Tensor):
        value = value.double().numpy(force=True)
    try:
        return np.array(value, np.float64).ravel()
    except (ValueError, RuntimeError):
        if not isinstance(value, list | tuple):
            raise
        return np.concatenate([as_numbers(part) for part in value])


def ranges_of(part: Any) -> list[range]:
    """The values that each choice in a Discrete, MultiDiscrete or MultiBinary can take."""
    if isinstance(part, spaces.MultiBinary):
        return [range(2)] * int(np.prod(part.shape))
    starts, counts = np.ravel(part.start).tolist(), np.ravel(part.nvec if hasattr(part, "nvec") else part.n).tolist()
    return [range(start, start + count) for start, count in zip(starts, counts, strict=True)]


def to_data(space: spaces.Space) -> dict[str, Any]:
    """A space as arrays and plain values."""
    match space:
        case spaces.Dict():
            return {"kind": "Dict", "parts": [(key, to_data(part)) for key, part in space.items()]}
        case spaces.Tuple():
            return {"kind": "Tuple", "parts": [to_data(part) for part in space.spaces]}
        case spaces.Box():
            bounded = {"below": space.bounded_below, "above": space.bounded_above}
            return {"kind": "Box", "arguments": {"low": space.low, "high": space.high, **bounded}}
        case spaces.Discrete():
            return {"kind": "Discrete", "arguments": {"n": np.array(space.n), "start": np.array(space.start)}}
        case spaces.MultiDiscrete():
            return {"kind": "MultiDiscrete", "arguments": {"nvec": space.nvec, "start": space.start}}
    assert isinstance(space, spaces.MultiBinary)
    return {"kind": "MultiBinary", "arguments": {"n": np.array(space.n)}}


def from_data(data: dict[str, Any]) -> spaces.Space:
    given = {name: np.asarray(value) for name, value in data.get("arguments", {}).items()}
    match data["kind"]:
        case "Dict":
            # A list of pairs keeps the order of the keys, where a dict would be sorted.
            return spaces.Dict([(key, from_data(part)) for key, part in data["parts"]])
        case "Tuple":
            return spaces.Tuple([from_data(part) for part in data["parts"]])
        case "Box":
            box = spaces.Box(given["low"], given["high"], dtype=given["low"].dtype.type)
            # A Box of whole numbers writes infinity as the largest of them.
            box.bounded_below = given.get("below", box.bounded_below)
            box.bounded_above = given.get("above", box.bounded_above)
            return box
        case "Discrete":
            return spaces.Discrete(int(given["n"]), start=int(given["start"]), dtype=given["n"].dtype.type)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(given["nvec"], given["nvec"].dtype.type, start=given["start"])
    return spaces.MultiBinary(given["n"].tolist())
