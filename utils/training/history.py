"""The curves that a run leaves."""

import json
import math
from array import array
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any, SupportsFloat

import numpy as np
from torch import Tensor

from utils.envs.stepping import Tally
from utils.files import PathLike, check_format, read_json, write_text
from utils.plots.panels import draw_panels

FORMAT_VERSION = 1
BUILT_IN = "return", "evaluation", "seconds"


class History:
    """A run's curves: the returns of its episodes, its evaluations, its clock, and the metrics that it reported."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.seconds = 0.0  # spent in the algorithm, evaluation excluded
        self._points: dict[str, Any] = defaultdict(partial(array, "d"))  # steps and values, alternating
        self._points.update({name: array("d") for name in BUILT_IN})

    def record(self, metrics: Mapping[str, SupportsFloat], seconds: float) -> None:
        """Takes in one report, and the time that it took. `train` calls this."""
        self.seconds += seconds
        self.add({f"reported_{name}" if name in BUILT_IN else name: value for name, value in metrics.items()})
        self._curves()["seconds"].extend((self.tally.steps, self.seconds))

    def add(self, metrics: Mapping[str, SupportsFloat]) -> None:
        """Adds a point to each metric's curve, at the present step."""
        for name, value in metrics.items():
            try:
                number = value.item() if isinstance(value, Tensor | np.ndarray) else float(value)
            except (TypeError, ValueError, RuntimeError):
                raise TypeError(f"The metric {name!r} must be one number, such as a mean, got {value!r}.") from None
            self._points[name].extend((self.tally.steps, number))

    def names(self) -> list[str]:
        """The curves that have at least one point."""
        return [name for name, points in self._curves().items() if points]

    def curve(self, name: str = "return") -> tuple[np.ndarray, np.ndarray]:
        """Steps and values of "return" (training episodes), or of another curve among `names()`."""
        if name not in self._curves():
            raise KeyError(f"There is no curve {name!r}. This run has: {', '.join(map(str, self._points))}.")
        steps, values = np.array(self._points[name]).reshape(-1, 2).T
        return steps, values

    def latest(self) -> dict[str, float]:
        """The last value of each curve."""
        return {name: self._points[name][-1] for name in self.names()}

    def latest_return(self, episodes: int = 10) -> float:
        """The mean return of the last few training episodes, or NaN if none has ended."""
        latest = self._curves()["return"][-2 * episodes :][1::2]
        return sum(latest) / len(latest) if latest else math.nan

    def plot(self, *names: str, title: str = "") -> np.ndarray:
        """Draws the named curves, or all but "seconds", as small panels. Returns a flat array of Matplotlib axes."""
        chosen = names or [name for name in self.names() if name != "seconds"] or ["return"]
        return draw_panels({name: self.curve(name) for name in [*chosen, *self.names()]}, chosen, title)

    def to_data(self) -> dict[str, Any]:
        """The history as dicts, lists and numbers, with a format version. `History.from_data` reverses it."""
        points = {str(name): self._points[name] for name in self.names()}
        curves = {name: {"steps": [*map(int, each[::2])], "values": [*each[1::2]]} for name, each in points.items()}
        totals = {"steps": int(self.tally.steps), "seconds": self.seconds}
        return {"format": "deep-rl-derived history", "version": FORMAT_VERSION, **totals, "curves": curves}

    @classmethod
    def from_data(cls, data: Any) -> "History":
        """Rebuilds a history from the result of `to_data`."""
        history = cls(Tally(check_format(data, "This", "history", FORMAT_VERSION)["steps"]))
        history.seconds = data["seconds"]
        for name, curve in data["curves"].items():
            history._points[name].extend(np.column_stack([curve["steps"], curve["values"]]).ravel().tolist())
        return history

    def save(self, path: PathLike) -> None:
        """Writes `to_data()` as JSON. If that fails, a file already at `path` is left whole."""
        write_text(path, json.dumps(self.to_data()))

    def _curves(self) -> dict[str, "array[float]"]:
        """Brought up to date. Once an episode has said `is_success`, those that do not say count as failures."""
        points, episodes, self.tally.episodes = self._points, self.tally.episodes, []
        for step, total, success in episodes:
            if success is not None and "is_success" not in points:
                points["is_success"].extend(number for earlier in points["return"][::2] for number in (earlier, 0))
            if "is_success" in points:
                points["is_success"].extend((step, success or 0))
            points["return"].extend((step, total))
        return points


def load_history(path: PathLike) -> History:
    """Reads a file written by `History.save`, such as the history.json of `train(..., save_to=folder)`."""
    return History.from_data(read_json(path, "history"))
