"""Running statistics that bring observations and rewards to a size that networks learn well."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from utils.envs.observations import Observations

LIMIT, RARE = 5.0, 0.05


class Moments:
    """The mean and variance of each column of all the rows seen, and the share that `moved` from the first."""

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.variance = 0, np.zeros(size), np.zeros(size)
        self.first, self.moved = np.zeros(size), np.zeros(size)

    def add(self, rows: np.ndarray) -> None:
        if len(rows):
            self.first = self.first if self.count else rows[:1].copy()
            self.count += len(rows)
            share, shift = len(rows) / self.count, rows.mean(0) - self.mean
            self.mean = self.mean + share * shift
            self.moved = (1 - share) * self.moved + share * (rows != self.first).mean(0)
            self.variance = (1 - share) * self.variance + share * rows.var(0) + share * (1 - share) * shift**2


class Scales(NamedTuple):
    """Divides the first columns, the pixels, by `brightest`, and standardizes the others.

    Past `limit`, values grow only logarithmically, so that rare ones stay apart.
    """

    mean: np.ndarray
    spread: np.ndarray
    limit: float
    brightest: np.ndarray = np.ones(0, np.float32)
    clips: bool = False  # as the policies in files of format 1 were trained to

    def apply(self, rows: np.ndarray) -> np.ndarray:
        if pixels := len(self.brightest):
            return self.joined(rows[:, :pixels], rows[:, pixels:])
        return self.standardized(rows)

    def joined(self, pictures: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Scaled rows, from their two halves."""
        rows = np.empty((len(numbers), len(self.brightest) + len(self.mean)), np.float32)
        np.divide(pictures, self.brightest, out=rows[:, : len(self.brightest)])
        rows[:, len(self.brightest) :] = self.standardized(numbers)
        return rows

    def standardized(self, numbers: np.ndarray) -> np.ndarray:
        scaled = ((numbers - self.mean) / self.spread).astype(np.float32, copy=False)
        sizes = np.abs(scaled)
        is_within = not sizes.size or sizes.item(sizes.argmax()) <= self.limit  # argmax is far quicker than max
        return scaled if is_within else self.limited(scaled, np.arcsinh)

    def limited(self, scaled: Any, asinh: Callable[[Any], Any]) -> Any:
        """For arrays and tensors alike."""
        clipped = scaled.clip(-self.limit, self.limit)
        return clipped if self.clips else clipped + self.limit * asinh((scaled - clipped) / self.limit)


class Scaling:
    """Standardizes observations, and divides rewards by the root mean square of their discounted running sum.

    Rewards are not centered: a constant added to them would change whether ending an episode pays. Pictures are only
    brought to [0, 1], which is all that happens when it is not `enabled`.
    """

    def __init__(self, layout: Observations) -> None:
        self.enabled: bool | None = None  # until the first environments are made
        self.settled = False  # while set, observations keep their present scales
        self.borrowed = False  # in a worker, whose scales are set by the owner of the statistics, who takes its rows
        brightest = [np.full(part.size, part.space.high.max() or 1) for part in layout.pictures]
        numbers, self.reward_scale = layout.size - layout.pixels, 1.0
        self.scales = Scales(np.zeros(numbers), np.ones(numbers), math.inf, np.hstack([[], *brightest]).astype("f4"))
        self.observation_moments, self.return_moments = Moments(numbers - layout.mask_size), Moments(1)
        are_amounts = [[not part.ranges] * part.size for part in layout.parts if not part.axes]
        self._are_amounts = np.hstack([[], *are_amounts]).astype(bool)
        self._rows: list[np.ndarray] = []
        self._sums: list[float] = []

    def enable(self, normalize: bool) -> None:
        if self.enabled not in (None, normalize):
            raise ValueError(f"A policy has one scaling, and this run's was made with `normalize={self.enabled}`.")
        self.enabled, self.scales = normalize, self.scales._replace(limit=LIMIT if normalize else math.inf)

    def watch(self, numbers: np.ndarray, discounted_sums: list[float]) -> None:
        """Takes in some observations, without their pictures and their mask."""
        if self.enabled:
            self._rows.append(numbers)
            self._sums += discounted_sums
            # An update costs more than a step, so it waits until the new rows could move the statistics.
            if not self.borrowed and len(self._rows) * len(numbers) >= min(self.observation_moments.count / 16, 256):
                self._refresh(*self.take_rows())

    def take_rows(self) -> tuple[np.ndarray, list[float]]:
        rows = np.concatenate(self._rows or [np.empty((0, 0))], dtype=np.float64), self._sums
        self._rows, self._sums = [], []
        return rows

    def _refresh(self, rows: np.ndarray, sums: list[float]) -> None:
        self.observation_moments.add(rows)
        self.return_moments.add(np.array(sums))
        if not self.settled:
            mean, deviation = self.observation_moments.mean, np.sqrt(self.observation_moments.variance)
            # The rare moves of an amount are many deviations long, too far out for a network to tell them apart. So
            # as they get rarer, its spread goes over to the size of a move.
            moved = np.where(self._are_amounts, self.observation_moments.moved, 0.0)
            moved[moved == 0] = 1.0
            stretch = np.clip(RARE / moved, 1.0, moved**-0.5)
            # A feature that has never moved has only rounding error for a spread.
            spread = np.where(deviation > 1e-12 * np.abs(mean), deviation * stretch, 1.0)
            mask = slice(len(mean), None)  # which stays zeros and ones
            mean, spread = np.append(mean, self.scales.mean[mask]), np.append(spread, self.scales.spread[mask])
            self.scales = self.scales._replace(mean=mean, spread=spread)
        self.reward_scale = np.sqrt(self.return_moments.variance + self.return_moments.mean**2).item() or 1.0

    def state_dict(self) -> dict[str, Any]:
        moments = [dict(vars(each)) for each in (self.observation_moments, self.return_moments)]
        return {"enabled": self.enabled, "scales": self.scales, "reward_scale": self.reward_scale, "moments": moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.enabled, self.reward_scale = state["enabled"], state["reward_scale"]
        self.scales = Scales(*map(as_array, state["scales"]))
        for moments, saved in zip((self.observation_moments, self.return_moments), state["moments"], strict=True):
            vars(moments).update({name: as_array(value) for name, value in saved.items()})


def as_array(value: Any) -> Any:
    """Files hold arrays as tensors."""
    return value.numpy() if hasattr(value, "numpy") else value
