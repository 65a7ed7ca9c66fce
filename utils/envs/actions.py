"""Algorithms choose an index from 0, or a vector in [-1, 1]. This turns either into a member of the action space."""

import math
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces

from utils.envs.spaces import CHOICES, as_numbers, parts_of, put_together, ranges_of, taken_apart

MAX_COMBINATIONS, MAX_OUTPUTS = 1024, 1_000_000
# Bounds further apart than the first may well stand for "unbounded". The second is surely a way to write infinity.
DOUBTFUL_WIDTH, NO_BOUND = 1e6, 1e30


class Actions:
    """In a space of several choices, the index numbers their combinations. Several Boxes share one vector."""

    def __init__(self, space: spaces.Space) -> None:
        self.space, self.parts = space, [part for _, part in parts_of(space)]
        self._compound = not isinstance(space, spaces.Discrete | spaces.Box)
        self.discrete = all(isinstance(part, CHOICES) for part in self.parts)
        if not self.parts or not (self.discrete or all(isinstance(part, spaces.Box) for part in self.parts)):
            raise ValueError(
                f"The action space is {space}, and only choices (Discrete, MultiDiscrete, MultiBinary) or amounts "
                "(Box) are accepted, not both at once: write it as one Box, and round the choices in `step`."
            )
        if (outputs := spaces.flatdim(space)) > MAX_OUTPUTS:
            raise ValueError(f"The action space flattens to {outputs:,} numbers, and the limit is {MAX_OUTPUTS:,}.")
        self.widths = [math.prod(part.shape) for part in self.parts]
        if self.discrete:
            ranges = [each for part in self.parts for each in ranges_of(part)]
            self.starts, self.counts = [each.start for each in ranges], [len(each) for each in ranges]
            self.size, self.bounded = math.prod(self.counts), True
            if self._compound and self.size > MAX_COMBINATIONS:
                raise ValueError(
                    f"The action space {space} has more combinations than the limit of {MAX_COMBINATIONS:,}: "
                    "write it as a Box, and round the choices in `step`."
                )
        else:
            self.low, self.high, is_bounded = np.concatenate([_bounds(part) for part in self.parts], axis=1)
            low, high = np.where(is_bounded, self.low, -1.0), np.where(is_bounded, self.high, 1.0)
            self.center = np.where(is_bounded, (low + high) / 2, np.clip(0.0, self.low, self.high))
            self.radius, self.size, self.bounded = (high - low) / 2, len(low), bool(is_bounded.all())

    def refuse_doubtful_bounds(self) -> None:
        if not self.discrete and (2 * self.radius > DOUBTFUL_WIDTH).any():
            raise ValueError(
                f"The bounds of the action space {self.space} are over {DOUBTFUL_WIDTH:,.0f} apart. If they mean "
                '"unbounded", write np.inf. If the actions are really that large, measure them in a larger unit, as '
                "gymnasium.wrappers.RescaleAction does."
            )

    def to_env(self, actions: np.ndarray) -> list[Any]:
        if self.discrete:
            indices = actions.tolist()
            if actions.ndim != 1 or actions.dtype.kind not in "iu" or min(indices) < 0 or max(indices) >= self.size:
                raise ValueError(f"Expected one integer from 0 to {self.size - 1} an environment, got {indices}.")
            if not self._compound:
                return [index + self.starts[0] for index in indices]
            numbers = self.combinations(actions)
        else:
            if actions.shape[1:] != (self.size,):
                raise ValueError(f"Expected actions of shape (environments, {self.size}), got {actions.shape}.")
            if not math.isfinite(sum(actions.ravel().tolist())):
                raise FloatingPointError("An action is NaN or infinite: training diverged. Lower `learning_rate`.")
            numbers = np.minimum(np.maximum(self.center + self.radius * actions, self.low), self.high)
            if not self._compound:
                return _members(self.space, numbers)
        columns = map(_members, self.parts, np.split(numbers, np.cumsum(self.widths)[:-1], axis=1))
        return [put_together(self.space, iter(row)) for row in zip(*columns, strict=True)]

    def combinations(self, indices: np.ndarray) -> np.ndarray:
        """A row of each index's choices."""
        return np.stack(np.unravel_index(indices, self.counts), axis=1) + self.starts

    def from_env(self, action: Any) -> np.ndarray:
        numbers = as_numbers(taken_apart(self.space, action))
        if self.discrete:
            return np.array(np.ravel_multi_index(tuple((numbers - self.starts).astype(int)), self.counts), np.int64)
        return ((numbers - self.center) / np.where(self.radius, self.radius, 1.0)).astype(np.float32)

    def read_mask(self, mask: Any) -> np.ndarray:
        """Whether each index is legal, from a mask that has a 0 or a 1 for each value of each choice in turn."""
        if not self.discrete:
            raise ValueError(f"An `action_mask` is for choices, and the action space is {self.space}.")
        if isinstance(mask, dict) and "action_mask" in mask:
            mask = mask["action_mask"]  # the whole `info`
        flags = as_numbers(taken_apart(self.space, mask) if isinstance(mask, dict) else mask)
        if len(flags) != sum(self.counts) or (flags * (1 - flags)).any():
            raise ValueError(f"The `action_mask` must hold {sum(self.counts)} zeros and ones, got {mask!r}.")
        return reduce(np.outer, np.split(flags, np.cumsum(self.counts)[:-1])).ravel() if self._compound else flags


def _bounds(box: Any) -> np.ndarray:
    """Three rows: each number's least and greatest value, and whether both are real bounds."""
    low, high = np.array([box.low, box.high], np.float64).reshape(2, -1)
    far = NO_BOUND if box.low.dtype.kind in "fb" or box.low.itemsize < 4 else 0.99 * np.iinfo(box.low.dtype).max
    return np.array([low, high, (box.bounded_below & box.bounded_above).ravel() & (-far < low) & (high < far)])


def _members(part: Any, numbers: np.ndarray) -> list[Any]:
    members = (numbers if part.dtype.kind == "f" else numbers.round()).astype(part.dtype).reshape(-1, *part.shape)
    return members.tolist() if isinstance(part, spaces.Discrete) else [members[row, ...] for row in range(len(numbers))]
