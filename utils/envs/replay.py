"""Transitions, and a buffer of them."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

from utils.envs.scaling import Scales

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


def to_transitions(arrays: list[np.ndarray], device: torch.device) -> Transitions:
    tensors = map(torch.from_numpy, arrays)
    return Transitions._make(tensors if device == CPU else (tensor.to(device) for tensor in tensors))


class Replay:
    """The latest `capacity` transitions. They are stored raw, and scaled by the current statistics when sampled.

    Pictures are stored once. A transition points to the one that follows it, and keeps its next picture aside only
    if there is none, as at the end of an episode.
    """

    def __init__(self, capacity: int, task: "Task", origin: np.ndarray) -> None:
        self.capacity, self._task, self._pixels = capacity, task, task.observations.pixels
        # Stored as offsets from one observation, large values keep their small differences in float32.
        self._origin = origin[self._pixels :] * bool(task.scaling.enabled)
        self._fields = {
            "numbers": np.empty((0, len(self._origin)), np.float32),
            "next_numbers": np.empty((0, len(self._origin)), np.float32),
            "actions": np.empty(0, np.int64) if task.discrete else np.empty((0, task.action_size), np.float32),
            "rewards": np.empty(0, np.float32),
            "terminated": np.empty(0, bool),
            "truncated": np.empty(0, bool),
        }
        if self._pixels:
            are_bytes = all(part.space.dtype == np.uint8 for part in task.observations.pictures)
            self._fields["pictures"] = np.empty((0, self._pixels), np.uint8 if are_bytes else np.float32)
            self._fields["follower"] = np.empty(0, np.int64)
        self._aside: dict[int, np.ndarray] = {}
        self._latest: list[int] = []
        self._scaled_by: Scales | None = None
        self._added = 0
        self._make_room(0)

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def add(self, rows: np.ndarray, next_rows: np.ndarray, **fields: np.ndarray) -> None:
        """Takes a step of each environment, in its own units. `Envs.step` calls this."""
        if min(self._added + len(rows), self.capacity) > len(self._fields["rewards"]):
            self._make_room(self._added + len(rows))
        slots = np.arange(self._added, self._added + len(rows)) % self.capacity
        fields["numbers"] = rows[:, self._pixels :] - self._origin
        fields["next_numbers"] = next_rows[:, self._pixels :] - self._origin
        for name, values in fields.items():
            self._fields[name][slots] = values
        if self._pixels:
            self._add_pictures(slots.tolist(), rows[:, : self._pixels], next_rows[:, : self._pixels])
        self._added += len(rows)

    def sample(self, batch_size: int) -> Transitions:
        """Draws uniformly, with replacement."""
        slots, fields, scales = torch.randint(len(self), (batch_size,)).numpy(), self._fields, self._offset_scales()
        numbers = np.concatenate([fields["numbers"].take(slots, 0), fields["next_numbers"].take(slots, 0)])
        rows = scales.joined(self._pictures(slots.tolist()), numbers) if self._pixels else scales.standardized(numbers)
        actions, rewards = fields["actions"].take(slots, 0), fields["rewards"][slots] / self._task.scaling.reward_scale
        endings = fields["terminated"][slots], fields["truncated"][slots]
        return to_transitions([rows[:batch_size], actions, rewards, rows[batch_size:], *endings], self._task.device)

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint holds of the buffer."""
        fields = {name: values[: len(self)] for name, values in self._fields.items()}
        return {"fields": fields, "aside": self._aside, "origin": self._origin, "added": self._added}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes over the tensors of a saved `state_dict`."""
        self._fields = {name: values.numpy() for name, values in state["fields"].items()}
        self._aside = {slot: picture.numpy() for slot, picture in state["aside"].items()}
        self._origin, self._added = state["origin"].numpy(), state["added"]
        self._latest, self._scaled_by = [], None

    def _offset_scales(self) -> Scales:
        """The current scales, in float32, for offsets from the origin."""
        if (scales := self._task.scaling.scales) is not self._scaled_by:
            mean, spread = (scales.mean - self._origin).astype(np.float32), scales.spread.astype(np.float32)
            self._scaled_by, self._scales = scales, scales._replace(mean=mean, spread=spread)
        return self._scales

    def _pictures(self, slots: list[int]) -> np.ndarray:
        """Those of the slots, and then their next ones."""
        stored, follower = self._fields["pictures"], self._fields["follower"]
        following = [self._aside[slot] if slot in self._aside else stored[follower[slot]] for slot in slots]
        return np.array([stored[slot] for slot in slots] + following)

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
        row_bytes = sum(values.itemsize * math.prod(values.shape[1:]) for values in self._fields.values())
        room = psutil.virtual_memory().available // row_bytes
        if size > 0.9 * room:
            raise MemoryError(
                f"A replay buffer of {size:,} transitions takes {size * row_bytes / 1e9:,.1f} GB, which is more memory "
                f"than is free. Set `buffer_size` to {int(0.8 * room):,} or less."
            )
        for name, values in self._fields.items():
            self._fields[name] = np.empty((size, *values.shape[1:]), values.dtype)
            self._fields[name][: len(self)] = values[: len(self)]
