"""A worker's side of `in_processes`."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from utils.envs.scaling import Scales
from utils.envs.source import Source
from utils.envs.stepping import Envs
from utils.envs.task import Task
from utils.isolation import Isolation

Metrics = Mapping[str, float]
Shared = dict[str, Any]
Work = Callable[[Task, Envs, Shared], Iterator[Metrics]]

_own = SimpleNamespace(task=None)  # filled only in a worker process


def tensors_in(thing: Any) -> list[Tensor]:
    match thing:
        case Tensor():
            return [thing]
        case nn.Module():
            return [*thing.parameters(), *thing.buffers()]
        case dict():
            return tensors_in(list(thing.values()))
        case list() | tuple():
            return [tensor for each in thing for tensor in tensors_in(each)]
    raise TypeError(f"Workers can share tensors, modules and lists of tensors, and not {thing!r}.")


def map_into_memory(tensors: list[Tensor], folder: str) -> None:
    for number, tensor in enumerate(tensors):
        tensor.data = torch.from_numpy(np.load(Path(folder, f"{number}.npy"), mmap_mode="r+"))


def take_turn(worker: Iterator[Metrics], task: Task) -> Metrics:
    before, metrics = task.steps_done, next(worker, None)
    if metrics is None or task.steps_done == before:
        raise RuntimeError("A worker must step its environment and yield a dict, for as long as it is asked to.")
    return metrics


def set_up(
    source: Source,
    work: Work,
    shared: Shared,
    counts: Tensor,
    folder: str,
    gamma: float,
    normalize: bool,
    rank: int,
    seed: int,
) -> None:
    map_into_memory([counts, *tensors_in(shared)], folder)
    _own.rank, _own.step_counts, _own.isolation = rank, counts.numpy(), Isolation(seed)
    with _own.isolation:
        _own.task = task = Task(source, seed=seed)
        task.scaling.borrowed = True
        _own.worker = work(task, task.make_envs(1, gamma, normalize), shared)


def run_round(until: int, clock: dict[str, int], scales: Scales, reward_scale: float) -> tuple[Any, ...]:
    task, step_counts, metrics = _own.task, _own.step_counts, list[Metrics]()
    vars(task).update(clock)
    task.tally.episodes, task.tally.latest_episode = [], None
    task.scaling.scales, task.scaling.reward_scale = scales, reward_scale
    with _own.isolation:
        # At least one turn, so that a worker that wakes late is not left out of the short rounds.
        while not metrics or step_counts.sum() < until:
            task.tally.steps = before = int(step_counts.sum())
            metrics.append(take_turn(_own.worker, task))
            step_counts[_own.rank] += task.tally.steps - before
    return metrics, task.tally.episodes, task.tally.latest_episode, task.scaling.take_rows()


def close() -> None:
    if _own.task:
        _own.task.close()
    _own.task = _own.worker = None
