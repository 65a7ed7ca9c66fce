"""Watching other processes from a test, by waiting for what they do and never for a time."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from utils.diagnosis.toy_envs import OneState

posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


class Logged(OneState):
    """Has a file in `folder`, named by its process, which says whether it is open."""

    def __init__(self, folder, **settings):
        super().__init__(**settings)
        self.file = Path(folder, f"{os.getpid()}-{os.urandom(8).hex()}.env")
        self.file.write_text("open")

    def close(self):
        self.file.write_text("closed")


def all_closed(folder):
    """And some of them in other processes."""
    files = list(folder.glob("*.env"))
    elsewhere = [file for file in files if not file.name.startswith(f"{os.getpid()}-")]
    return bool(elsewhere) and {file.read_text() for file in files} == {"closed"}


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def helpers():
    """The processes that `utils` has started. Python's own resource trackers live as long as it does."""
    found = set()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found |= {child} if "popen_loky" in " ".join(child.cmdline()) else set()
    return found


@contextmanager
def script(folder, source):
    """Runs it in `folder`, in a process group of its own. Afterward it is killed, and its children must end too."""
    (path := folder / "script.py").write_text(source)
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONUNBUFFERED": "1"}
    options = {"cwd": folder, "env": variables, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, path], **options) as parent:
        try:
            yield parent
        finally:
            children = []
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(parent.pid).children(recursive=True)
            parent.kill()
    wait_until(lambda: not any(map(is_alive, children)))
