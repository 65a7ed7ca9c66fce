"""Runs several copies of a loop on common tensors: at once in processes, or in turn in this one."""

import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from utils.envs.task import Task
from utils.processes import Worker, first_to_answer, hire, idle, outcome, stop
from utils.shipping import pack
from utils.workers import inside
from utils.workers.inside import Metrics, Shared, Work, map_into_memory, take_turn, tensors_in

ROUND_STEPS = 500  # for each worker

_lock = threading.RLock()
_serving: list[object] = []  # the run whose environments the workers hold, if any
_workers: list[Worker] = []


def in_turn(
    task: Task, work: Work, shared: Shared, n_workers: int, gamma: float = 0.99, normalize: bool = True
) -> Iterator[Metrics]:
    """Advances one worker after another to its next yield, repeatably. Yields their mean metrics after each round.

    `work(task, envs, shared)` is a generator. It steps its one environment in `envs`, reads and writes the tensors,
    modules and lists of tensors in `shared`, and yields a dict of numbers wherever it may be paused. Its
    `task.steps_done` counts every worker's steps.
    """
    _require_cpu(task)
    workers = cycle([work(task, task.make_envs(1, gamma, normalize), shared) for _ in range(n_workers)])
    while True:
        until, metrics = _end_of_round(task, 1), []
        while task.steps_done < until:
            metrics.append(take_turn(next(workers), task))
        yield _means(metrics)


def in_processes(
    task: Task, work: Work, shared: Shared, n_workers: int, gamma: float = 0.99, normalize: bool = True
) -> Iterator[Metrics]:
    """Like `in_turn`, with a process for each worker and no order among them. They are idle at each yield.

    The processes serve one run at a time. A run that is resumed after another has used them starts `work` afresh.
    """
    _require_cpu(task)
    task.scaling.enable(normalize)
    this_run = object()
    try:
        while True:
            with _lock:
                if this_run not in _serving:
                    step_counts = _start(task, work, shared, n_workers, gamma)
                    _serving.append(this_run)
                clock = {"start": task.start, "budget": task.budget, "inherited_steps": task.inherited_steps}
                order = _end_of_round(task, n_workers), clock, task.scaling.scales, task.scaling.reward_scale
                replies = _call(pickle.dumps(inside.run_round), [order] * n_workers)
            metrics, episodes, latest, rows = zip(*replies, strict=True)
            task.tally.steps = int(step_counts.sum())
            task.tally.episodes += sorted((one for each in episodes for one in each), key=lambda episode: episode[0])
            task.tally.latest_episode = next(filter(None, latest), task.tally.latest_episode)
            for each in rows:
                task.scaling.watch(*each)
            yield _means([turn for each in metrics for turn in each])
    finally:
        with _lock:
            if this_run in _serving:
                _release()


def stop_workers() -> None:
    """Ends the processes that sweeps and workers keep for later, to free their memory. The next run starts new ones."""
    with _lock:
        everyone = _workers + idle
        del _serving[:], _workers[:], idle[:]
        stop(everyone)


def _start(task: Task, work: Work, shared: Shared, n_workers: int, gamma: float) -> torch.Tensor:
    """Moves the tensors into memory that the workers map too, and returns their step counts, which lie there also."""
    _release()
    _workers.extend(hire() for _ in range(n_workers))
    # One count for each worker, since additions to a common one could be lost.
    step_counts = torch.tensor([task.steps_done] + [0] * (n_workers - 1))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for number, tensor in enumerate(tensors := [step_counts, *tensors_in(shared)]):
            np.save(Path(folder, f"{number}.npy"), tensor.numpy(force=True))
        settings = folder, gamma, bool(task.scaling.enabled)
        job = pack(partial(inside.set_up, task.source, work, shared, step_counts, *settings))
        map_into_memory(tensors, folder)
        _call(job, [(rank, int(torch.randint(2**31, ()))) for rank in range(n_workers)])
    return step_counts


def _call(job: bytes, arguments: list[tuple[Any, ...]]) -> list[Any]:
    """Runs the job with `arguments[i]` in process i, all at once. Any failure ends every process."""
    results: dict[Worker, Any] = {}
    try:
        for worker, each in zip(_workers, arguments, strict=True):
            worker.send(job, *each)
        while waiting := [worker for worker in _workers if worker not in results]:
            worker = first_to_answer(waiting)
            results[worker] = outcome(worker.reply())
    except BaseException:
        stop_workers()
        raise
    return [results[worker] for worker in _workers]


def _release() -> None:
    """Has the workers close their environments, and leaves them idle."""
    with suppress(Exception):  # one that has died since is no concern of the next run
        _call(pickle.dumps(inside.close), [()] * len(_workers))
    idle.extend(_workers)
    del _serving[:], _workers[:]


def _require_cpu(task: Task) -> None:
    if task.device.type != "cpu":
        raise ValueError(f'Workers run on the CPU, and `device` is "{task.device}". Use device="cpu".')


def _end_of_round(task: Task, processes: int) -> int:
    """Early rounds are short, because the scaling statistics still move quickly."""
    steps = min(task.steps_done // 8, ROUND_STEPS * processes, task.budget - task.steps_done)
    return task.steps_done + max(steps, 1)


def _means(metrics: list[Metrics]) -> Metrics:
    names = dict.fromkeys(name for turn in metrics for name in turn)
    return {name: fmean(turn[name] for turn in metrics if name in turn) for name in names}
