"""How an observation becomes one flat row: its pictures first, then its other numbers, then the action mask."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from utils.envs.spaces import as_numbers, choices_of, parts_of, taken_apart

MAX_NUMBERS, MAX_PIXELS = 10_000, 300_000
ACCEPTED = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def picture_axes(part: spaces.Space) -> tuple[int, ...] | None:
    """If the part is a picture, its axes, counted from the end: those of the channels, then height and width."""
    if not isinstance(part, spaces.Box) or not 2 <= len(shape := part.shape) <= 4:
        return None
    first = max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))
    is_bytes, side = part.dtype == np.uint8, min(shape[first : first + 2])
    if side < (16 if is_bytes else 32) or part.low.any() or not (is_bytes or np.isin(part.high, (1, 255)).all()):
        return None
    channels = [axis for axis in range(len(shape)) if axis not in (first, first + 1)]
    return tuple(axis - len(shape) for axis in (*channels, first, first + 1))


class Observations:
    """The layout of the row. Discrete parts are one-hot. Without `sees_pictures`, pixels are ordinary numbers."""

    def __init__(self, space: spaces.Space, mask_size: int = 0, sees_pictures: bool = True) -> None:
        self.space, self.mask_size, self.sees_pictures = space, mask_size, sees_pictures
        for path, part in (found := parts_of(space)):
            if not isinstance(part, ACCEPTED):
                raise ValueError(
                    f"The observation{''.join(f'[{key!r}]' for key in path)} is in {part}, which has no fixed size as "
                    "numbers. Leave it out, as gymnasium.wrappers.FilterObservation does, or pad it into a Box."
                )
        self.parts = [part for _, part in found]
        count = sum(spaces.flatdim(part) for part in self.parts)
        are_pictures = [sees_pictures and count <= MAX_PIXELS + MAX_NUMBERS and picture_axes(p) for p in self.parts]
        self.order = sorted(range(len(found)), key=lambda index: not are_pictures[index])
        self.pictures = [part for part, is_picture in zip(self.parts, are_pictures, strict=True) if is_picture]
        self.pixels = sum(part.low.size for part in self.pictures)
        if count - self.pixels > MAX_NUMBERS:
            raise ValueError(
                f"An observation flattens to {count:,} numbers. The limit is {MAX_NUMBERS:,}, beside {MAX_PIXELS:,} in "
                "pictures (Boxes of uint8). Shrink a picture with gymnasium.wrappers.ResizeObservation, and write a "
                "large Discrete space as a Box."
            )
        self.size, self.numbers = int(count) + mask_size, slice(self.pixels, int(count))
        is_precise = not self.pictures or any(part.dtype == np.float64 for part in self.parts)
        self.dtype = np.float64 if is_precise else np.float32
        self._is_one_box = isinstance(space, spaces.Box) and not self.pictures and not mask_size

    def read(self, observation: Any, mask: np.ndarray | None = None) -> np.ndarray:
        """A copy, in the environment's units. With no `mask`, every action is legal."""
        try:
            if self._is_one_box and type(observation) is np.ndarray:
                return observation.astype(np.float64).reshape(self.size)
            values = taken_apart(self.space, observation)
            blocks = [
                self._read_part(self.parts[index], values[index], is_picture=place < len(self.pictures))
                for place, index in enumerate(self.order)
            ]
        except (ValueError, TypeError, IndexError) as error:
            raise ValueError(f"The observation {observation!r} does not fit its space, {self.space}: {error}") from None
        return np.concatenate(
            [*blocks, np.ones(self.mask_size) if mask is None else mask[: self.mask_size]], dtype=self.dtype
        )

    def _read_part(self, part: Any, value: Any, is_picture: bool) -> np.ndarray:
        # No cast to the declared dtype, which would round floats to a careless `dtype=int`.
        numbers = as_numbers(value, self.dtype).reshape(math.prod(part.shape))
        if is_picture and [side for side in np.shape(value) if side > 1] != [side for side in part.shape if side > 1]:
            raise ValueError(f"its shape is {np.shape(value)}")
        is_stored_as_bytes = is_picture and part.dtype == np.uint8 and getattr(value, "dtype", None) != np.uint8
        if is_stored_as_bytes and (numbers != numbers.astype(np.uint8)).any():
            raise ValueError("its pixels are not whole numbers from 0 to 255")
        if isinstance(part, spaces.Box):
            return numbers
        starts, counts = choices_of(part)
        places = numbers - starts
        if not all(0 <= place < count and not place % 1 for place, count in zip(places.tolist(), counts, strict=True)):
            raise ValueError("it is out of range, or not a whole number")
        if isinstance(part, spaces.MultiBinary):
            return numbers
        one_hot = np.zeros(counts.sum())
        one_hot[counts.cumsum() - counts + places.astype(int)] = 1
        return one_hot

    def kinds(self) -> dict[Any, Any]:
        """What each part means to a policy. A Box's bounds do not count, nor does the order of a Dict's keys."""
        return {
            path: (math.prod(part.shape), picture_axes(part) and part.shape)
            if isinstance(part, spaces.Box)
            else np.array(choices_of(part)).tolist()
            for path, part in parts_of(self.space)
        }
