"""What identifies an experiment, so that a folder is never resumed as another. It names code, and never reads it."""

import dataclasses
import zlib
from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
from torch import Tensor

from utils.envs import spaces
from utils.envs.task import Task
from utils.settings import parameters_of

Record = dict[str, str]


def record_of(algorithm: Callable[..., Any], settings: Mapping[str, Any], task: Task) -> Record:
    entries = {"algorithm": algorithm, "env": task.source.given, "seed": task.seed, **task.builders}
    entries |= {name: each.default for name, each in parameters_of(algorithm).items()} | dict(settings)
    return spaces_of(task) | {name: describe(each) for name, each in entries.items()}


def spaces_of(task: Task) -> Record:
    both = {"observation_space": task.observation_space, "action_space": task.actions.space}
    masks = {"action_mask": describe(task.observations.mask_size > 0)}
    return {name: describe(spaces.to_data(space)) for name, space in both.items()} | masks


def differences(stored: Record, given: Record) -> str:
    names = [name for name in stored | given if stored.get(name) != given.get(name)]
    return "; ".join(f"`{name}` was {stored.get(name)} and is now {given.get(name)}" for name in names)


def describe(value: Any) -> str:
    match value:
        case partial():
            return f"{describe(value.func)}({describe(value.args)}, {describe(value.keywords)})"
        case Mapping():
            return "{" + ", ".join(sorted(f"{key}: {describe(each)}" for key, each in value.items())) + "}"
        case list() | tuple() | set() | frozenset():
            texts = map(describe, value)
            return "[" + ", ".join(sorted(texts) if isinstance(value, set | frozenset) else texts) + "]"
        case Tensor():
            return describe(value.numpy(force=True))
        case np.ndarray() if value.size > 8 and value.dtype != object:
            return f"an array of shape {value.shape} (#{zlib.crc32(value.tobytes()):x})"
        case np.ndarray() | np.generic():
            return describe(value.tolist())
        case None | bool() | str() | bytes() | range() | Enum() | PathLike():
            return str(value)
        case Real():
            return repr(value).removesuffix(".0")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return type(value).__name__ + describe(fields)
    return getattr(value, "__name__", type(value).__name__)
