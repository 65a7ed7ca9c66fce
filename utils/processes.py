"""Helper processes. They are new interpreters, since a fork can hang PyTorch, and they never outlive their parent."""

import io
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from concurrent.futures import BrokenExecutor, Future
from functools import cache
from operator import attrgetter
from typing import Any

import cloudpickle
import psutil
from joblib.externals.loky import ProcessPoolExecutor

DIED = "process died. It was killed, crashed or ran out of memory."


class Worker:
    """One process, which is kept between calls."""

    def __init__(self) -> None:
        multiprocessing.current_process().daemon = False  # Dask's are daemons, which may not start processes
        self._executor = ProcessPoolExecutor(1, initializer=serve_parent, initargs=(os.getpid(),))

    def submit(self, job: bytes, *arguments: Any) -> Future[bytes]:
        """Starts the pickled function. A process that has died shows in the future, as one that dies now would."""
        try:
            return self._executor.submit(answer, job, *arguments)
        except (BrokenExecutor, RuntimeError) as error:
            future = Future[bytes]()
            future.set_exception(error)
            return future

    def kill(self) -> None:
        self._executor.shutdown(kill_workers=True)


def serve_parent(parent_id: int) -> None:
    """Leaves Ctrl-C to the parent, and ends with it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent(parent_id)


@cache
def exit_with_parent(parent_id: int) -> None:
    """A killed kernel cannot clean up after itself."""

    def watch() -> None:
        try:
            parent = psutil.Process(parent_id)
            while parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def answer(job: bytes, *arguments: Any) -> bytes:
    """Calls the pickled function, and packs what it returned or raised, with its warnings, for `outcome`."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            return _dumps((pickle.loads(job)(*arguments), None, [warning.message for warning in caught]))
        except Exception as error:
            vars(error).pop("run", None)  # it holds a generator, which cannot travel
            error.add_note(f"In a worker process:\n{''.join(traceback.format_exception(error))}")
            try:
                pickle.loads(cloudpickle.dumps(error))
            except Exception:
                return _dumps((None, RuntimeError("".join(traceback.format_exception_only(error))), []))
            return _dumps((None, error, []))


def outcome(reply: bytes | Future[bytes]) -> Any:
    """Returns, raises and warns here as the job did there."""
    if isinstance(reply, Future) and reply.exception():
        raise RuntimeError(f"A worker {DIED}") from None
    result, error, caught = pickle.loads(reply.result() if isinstance(reply, Future) else reply)
    for warning in caught:
        warnings.warn(warning, stacklevel=1)
    if error is not None:
        raise error
    return result


def _dumps(value: Any) -> bytes:
    _Returning(file := io.BytesIO()).dump(value)
    return file.getvalue()


class _Returning(cloudpickle.Pickler):
    """The user's classes go home by name. Sent whole, they would overwrite the originals' methods with copies."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            return _class_at_home, (value.__module__, value.__qualname__, cloudpickle.dumps(value))
        return super().reducer_override(value)


def _class_at_home(module: str, name: str, whole: bytes) -> type:
    try:
        return attrgetter(name)(sys.modules[module])
    except (KeyError, AttributeError):
        return pickle.loads(whole)
