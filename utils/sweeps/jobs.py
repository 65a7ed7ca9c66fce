"""Runs independent jobs through joblib, so that one that fails, or kills its process, costs only itself."""

import os
import pickle
import threading
from collections.abc import Callable, Generator, Mapping
from typing import Any, TypeVar

from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from joblib.externals.loky.process_executor import TerminatedWorkerError
from joblib.parallel import get_active_backend

from utils.processes import DIED, Worker, answer, exit_with_parent, outcome
from utils.shipping import pack

Key = TypeVar("Key")
Job = tuple[Callable[..., Any], tuple[Any, ...]]  # a function, which many jobs may share, and plain arguments

_this_thread = threading.local()


def on_a_cluster() -> bool:
    """Whether joblib has been told to use one."""
    return type(get_active_backend()[0]).__module__ != "joblib._parallel_backends"


def run_all(jobs: Mapping[Key, Job], n_jobs: int) -> Generator[tuple[Key, Any], None, None]:
    """Each job's key with its result or its error, as they end."""
    if not (cluster := on_a_cluster()) and effective_n_jobs(n_jobs) == 1:
        yield from ((key, _attempt(function, *arguments)) for key, (function, arguments) in jobs.items())
        return
    packed = {function: pack(function, same_machine=not cluster) for function in {job[0] for job in jobs.values()}}
    requests = {key: (packed[function], *arguments) for key, (function, arguments) in jobs.items()}
    if cluster:
        yield from _finish(requests, n_jobs, None)
    else:
        with parallel_config("loky", inner_max_num_threads=1):
            yield from _finish(requests, n_jobs, os.getpid())


def _finish(requests: dict[Key, Any], n_jobs: int, parent_id: int | None) -> Generator[tuple[Key, Any], None, None]:
    """When a process dies, joblib drops every unfinished job. They run again in halves, until the culprit is alone."""
    keys, left = list(requests), dict(requests)
    parallel = Parallel(n_jobs, batch_size=1, pre_dispatch="all", return_as="generator_unordered")
    try:
        for index, reply in parallel(
            delayed(_serve)(index, parent_id, *requests[key]) for index, key in enumerate(keys)
        ):
            del left[keys[index]]
            yield keys[index], _attempt(outcome, reply)
    except TerminatedWorkerError:
        if len(items := list(left.items())) == len(keys) == 1:
            yield keys[0], RuntimeError(f"The run's {DIED}")
            return
        for half in filter(None, [items[: len(items) // 2], items[len(items) // 2 :]]):
            yield from _finish(dict(half), n_jobs, parent_id)


def _serve(index: int, parent_id: int | None, job: bytes, *arguments: Any) -> tuple[int, bytes]:
    if parent_id:
        exit_with_parent(parent_id)
        return index, answer(job, *arguments)
    # The threads of a cluster's worker would share their random generators, and one crash would end them all.
    worker = vars(_this_thread).pop("worker", None) or Worker()
    if (future := worker.submit(job, *arguments)).exception():
        return index, pickle.dumps((None, RuntimeError(f"The run's {DIED}"), []))
    _this_thread.worker = worker
    return index, future.result()


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return error
