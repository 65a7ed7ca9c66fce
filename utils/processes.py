"""Helper processes. They are new interpreters, since a fork can hang PyTorch, and they never outlive their parent."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Collection
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from typing import Any

import cloudpickle
import psutil
from joblib.externals.loky.backend import get_context

from utils.shipping import ONE_THREAD, pack_reply

DIED = RuntimeError("A worker process died. It was killed, crashed or ran out of memory.")

idle: list["Worker"] = []


class Worker:
    """One process, which keeps its state between jobs. loky's executor would replace one whose memory has grown."""

    def __init__(self) -> None:
        multiprocessing.current_process().daemon = False  # Dask's are daemons, which may not start processes
        context, self.is_busy = get_context("loky"), False
        self.pipe, their_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(their_end, os.getpid()), daemon=True, env=ONE_THREAD)
        with their_end, ExitStack() as stack:
            with suppress(ValueError):  # Ctrl-C is the parent's business. Only the main thread can pass that on.
                stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
            self.process.start()

    def send(self, job: bytes, *arguments: Any) -> None:
        """Starts the pickled function."""
        self.is_busy = True
        with suppress(OSError):  # a death shows in the reply
            self.pipe.send((job, *arguments))

    def reply(self) -> bytes:
        """Waits for what `outcome` reads."""
        first_to_answer([self])
        with suppress(EOFError, OSError):
            if self.pipe.poll():
                reply, self.is_busy = self.pipe.recv_bytes(), False
                return reply
        return pickle.dumps((None, DIED, []))


def hire() -> Worker:
    """An idle worker if there is one, since a new one takes seconds to import PyTorch."""
    with suppress(IndexError):
        while True:
            (worker := idle.pop()).send(pickle.dumps(int))
            worker.reply()
            if not worker.is_busy:  # or else it has died
                return worker
    return Worker()


def first_to_answer(workers: Collection[Worker]) -> Worker:
    """Or to die. That need not close its pipe, which a process that it started may hold too."""
    while True:
        ready = wait([worker.pipe for worker in workers], timeout=1)
        for worker in workers:
            if worker.pipe in ready or not (ready or worker.process.is_alive()):
                return worker


def outcome(reply: bytes) -> Any:
    """Returns, raises and warns here as the job did there."""
    result, error, caught = pickle.loads(reply)
    for warning in caught:
        warnings.warn(warning, stacklevel=1)
    if error is not None:
        raise error
    return result


def stop(workers: Collection[Worker], patience: float = 5) -> None:
    """Gives them `patience` seconds to save and to close their environments. Then kills all that is left of them."""
    deadline, family = time.monotonic() + patience, []
    try:
        for worker in workers:
            with suppress(psutil.Error, OSError):
                if worker.process.is_alive():
                    family += [process := psutil.Process(worker.process.pid), *process.children(recursive=True)]
                    worker.process.terminate() if worker.is_busy else worker.pipe.send(None)
        for worker in workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
    finally:
        _kill(family)
        for worker in workers:
            worker.process.join(1)


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _serve(pipe: Any, parent_id: int) -> None:
    multiprocessing.current_process().daemon = False
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # environments are closed at exit
    threading.Thread(target=_exit_with_parent, args=(parent_id,), daemon=True).start()
    with suppress(EOFError, ConnectionError, SystemExit):
        while request := pipe.recv():
            pipe.send_bytes(_answer(*request))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # so that the closing is not cut short


def _exit_with_parent(parent_id: int) -> None:
    """A killed kernel cannot clean up after itself."""
    with suppress(psutil.Error):
        parent = psutil.Process(parent_id)
        while parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    _kill([*psutil.Process().children(recursive=True), psutil.Process()])


def _answer(job: bytes, *arguments: Any) -> bytes:
    with warnings.catch_warnings(record=True) as caught:
        try:
            return pack_reply((pickle.loads(job)(*arguments), None, [warning.message for warning in caught]))
        except Exception as error:
            vars(error).pop("run", None)  # it holds a generator, which cannot travel
            error.add_note(f"In a worker process:\n{''.join(traceback.format_exception(error))}")
            try:
                pickle.loads(cloudpickle.dumps(error))
            except Exception:
                return pack_reply((None, RuntimeError("".join(traceback.format_exception_only(error))), []))
            return pack_reply((None, error, []))
