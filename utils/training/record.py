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
    defaults = {name: each.default for name, each in parameters_of(algorithm).items() if each.default is not each.empty}
    entries = {"algorithm": algorithm, "seed": task.seed, **task.builders, **defaults, **settings}
    return (
        {"env": describe(task.source.given)}
        | spaces_of(task)
        | {name: describe(each) for name, each in entries.items()}
    )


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
        case list() | tuple() | set() | frozenset() | range():
            texts = map(describe, value)
            return "[" + ", ".join(sorted(texts) if isinstance(value, set | frozenset) else texts) + "]"
        case np.ndarray() | np.generic() | Tensor():
            text = describe(value.tolist())
            return (
                text if len(text) < 100 else f"an array of shape {tuple(value.shape)} (#{zlib.crc32(text.encode()):x})"
            )
        case None | bool() | str() | Enum() | PathLike():
            return str(value)
        case Real():
            return repr(value).removesuffix(".0")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value).__name__ + describe(
            {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        )
    return getattr(value, "__name__", type(value).__name__)
