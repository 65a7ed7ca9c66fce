"""Runs independent jobs, so that one that fails, or kills its process, costs only itself."""

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from typing import Any, TypeVar

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from utils.processes import Worker, first_to_answer, hire, idle, outcome, stop
from utils.shipping import pack

Key = TypeVar("Key")
Job = tuple[Any, ...]  # a function, which many jobs may share, and then plain arguments

SECONDS_TO_SAVE = 60


def on_a_cluster() -> bool:
    """Whether joblib has been told to use one."""
    return type(get_active_backend()[0]).__module__ != "joblib._parallel_backends"


def run_all(jobs: Mapping[Key, Job], n_jobs: int) -> Generator[tuple[Key, Any], None, None]:
    """Each job's key with its result or its error, as they end. Closing it stops those that are running here."""
    if not (cluster := on_a_cluster()) and effective_n_jobs(n_jobs) == 1:
        yield from ((key, _attempt(*job)) for key, job in jobs.items())
        return
    packed = {function: pack(function, same_machine=not cluster) for function in {job[0] for job in jobs.values()}}
    requests = [(key, packed[function], *arguments) for key, (function, *arguments) in jobs.items()]
    if cluster:
        parallel = Parallel(n_jobs, batch_size=1, pre_dispatch="all", return_as="generator_unordered")
        replies = parallel(delayed(_run_on_cluster)(*request) for request in requests)
    else:
        replies = _run_here(requests, effective_n_jobs(n_jobs))
    with closing(replies):
        yield from ((key, _attempt(outcome, reply)) for key, reply in replies)


def _run_here(requests: list[Job], processes: int) -> Generator[tuple[Any, bytes], None, None]:
    busy: dict[Worker, Any] = {}
    try:
        while requests or busy:
            if requests and len(busy) < processes:
                key, *request = requests.pop(0)
                busy[worker := hire()] = key
                worker.send(*request)
            else:
                reply = (worker := first_to_answer(busy)).reply()
                idle.append(worker)
                yield busy.pop(worker), reply
    finally:
        stop(busy, SECONDS_TO_SAVE)


def _run_on_cluster(*request: Any) -> tuple[Any, bytes]:
    """The threads of a cluster's worker would share their random generators, and one crash would end them all."""
    (answer,) = _run_here([request], processes=1)
    return answer


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return error
