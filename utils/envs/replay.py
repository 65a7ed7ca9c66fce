"""Transitions, and a buffer of them."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

if TYPE_CHECKING:
    from utils.envs.task import Task

CPU = torch.device("cpu")


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    # Several times quicker than torch.as_tensor, which matters when it runs a dozen times a step.
    return torch.from_numpy(array) if device == CPU else torch.from_numpy(array).to(device)


class Transitions(NamedTuple):
    """Steps of experience. All fields share their leading dimensions: (envs,), (time, envs) or (batch,)."""

    observations: Tensor  # (..., observation_size)
    actions: Tensor  # (...) integers or (..., action_size) floats, exactly as the algorithm chose them
    rewards: Tensor
    next_observations: Tensor  # where an episode ended, its true last observation
    terminated: Tensor  # booleans: the task is over, and no more reward can follow
    truncated: Tensor  # booleans: the episode was cut off, and the task would have gone on

    @property
    def ended(self) -> Tensor:
        """Where an episode ended, either way."""
        return self.terminated | self.truncated


class Replay:
    """The latest `capacity` transitions. They are stored raw, and scaled by the current statistics when sampled.

    Pictures are stored once. A transition points to the one that follows it, and keeps its next picture aside only
    if there is none, as at the end of an episode.
    """

    def __init__(self, capacity: int, task: "Task", origin: np.ndarray) -> None:
        self.capacity, self._task, self._pixels = capacity, task, task.observations.pixels
        # Stored as offsets from one observation, large values keep their small differences in float32.
        self._origin = origin[self._pixels :] * bool(task.scaling.enabled)
        numbers, is_bytes = (
            (np.float32, len(self._origin)),
            all(p.dtype == np.uint8 for p in task.observations.pictures),
        )
        kinds: dict[str, Any] = {"numbers": numbers, "next_numbers": numbers, "rewards": np.float32}
        kinds |= {"actions": np.int64 if task.discrete else (np.float32, (task.action_size,))}
        kinds |= {"terminated": bool, "truncated": bool}
        if self._pixels:
            kinds |= {"pictures": (np.uint8 if is_bytes else np.float32, (self._pixels,)), "follower": np.int64}
        self._fields = {name: np.empty(0, kind) for name, kind in kinds.items()}
        self._aside: dict[int, np.ndarray] = {}
        self._latest: list[int] = []
        self._added = 0
        self._make_room(0)

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def add(self, rows: np.ndarray, next_rows: np.ndarray, **others: np.ndarray) -> None:
        """Takes a step of each environment, in its own units. `Envs.step` calls this."""
        if min(self._added + len(rows), self.capacity) > len(self._fields["rewards"]):
            self._make_room(self._added + len(rows))
        slots, pixels = np.arange(self._added, self._added + len(rows)) % self.capacity, self._pixels
        numbers = {"numbers": rows[:, pixels:] - self._origin, "next_numbers": next_rows[:, pixels:] - self._origin}
        for name, values in (numbers | others).items():
            self._fields[name][slots] = values
        if pixels:
            self._add_pictures(slots.tolist(), rows[:, :pixels], next_rows[:, :pixels])
        self._added += len(rows)

    def sample(self, batch_size: int) -> Transitions:
        """Draws uniformly, with replacement."""
        slots, scaling = torch.randint(len(self), (batch_size,)).numpy(), self._task.scaling
        drawn = {name: values.take(slots, axis=0) for name, values in self._fields.items()}
        rows, next_rows = drawn["numbers"] + self._origin, drawn["next_numbers"] + self._origin
        if self._pixels:
            pictures, pairs = self._fields["pictures"], zip(slots.tolist(), drawn["follower"], strict=True)
            following = [self._aside[slot] if slot in self._aside else pictures[follower] for slot, follower in pairs]
            rows, next_rows = np.hstack([drawn["pictures"], rows]), np.hstack([following, next_rows])
        arrays = [scaling.scales.apply(rows), drawn["actions"], drawn["rewards"] / scaling.reward_scale]
        arrays += [scaling.scales.apply(next_rows), drawn["terminated"], drawn["truncated"]]
        return Transitions(*[to_tensor(array, self._task.device) for array in arrays])

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint holds of the buffer."""
        fields = {name: values[: len(self)] for name, values in self._fields.items()}
        return {"fields": fields, "aside": self._aside, "origin": self._origin, "added": self._added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes over the tensors of a saved `state_dict`."""
        self._fields = {name: values.numpy() for name, values in state["fields"].items()}
        self._aside = {slot: picture.numpy() for slot, picture in state["aside"].items()}
        self._origin, self._added = state["origin"].numpy(), state["added"]

    def _add_pictures(self, slots: list[int], pictures: np.ndarray, next_pictures: np.ndarray) -> None:
        stored = self._fields["pictures"]
        stored[slots] = pictures
        for earlier, slot in zip(self._latest, slots, strict=False):
            if earlier not in slots and np.array_equal(self._aside[earlier], stored[slot]):
                self._fields["follower"][earlier] = slot
                del self._aside[earlier]
        self._aside.update(zip(slots, (picture.astype(stored.dtype) for picture in next_pictures), strict=True))
        self._latest = slots

    def _make_room(self, needed: int) -> None:
        """For the rest of the run. The system hands over each page of memory only when it is first written."""
        size = min(max(self._task.budget + 1024, 2 * needed), self.capacity)
        row_bytes = sum(values.itemsize * int(np.prod(values.shape[1:])) for values in self._fields.values())
        if size > (most := int(0.9 * psutil.virtual_memory().available / row_bytes)):
            raise MemoryError(
                f"A replay buffer of {size:,} transitions takes {size * row_bytes / 1e9:,.1f} GB, and there is memory "
                f"for {most:,}. Set `buffer_size` to that or less."
            )
        for name, values in self._fields.items():
            self._fields[name] = np.empty((size, *values.shape[1:]), values.dtype)
            self._fields[name][: len(self)] = values[: len(self)]
