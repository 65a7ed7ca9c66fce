"""A run's folder: run.json says which experiment it is, beside its policy.pt, history.json and checkpoint.pt."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from filelock import FileLock, Timeout

from utils.files import (
    DRAFTS,
    PathLike,
    check_format,
    read_json,
    read_tensors,
    warning_if_unsaved,
    write_tensors,
    write_text,
)
from utils.policies import policy as policies
from utils.training.checkpoints import Checkpoint
from utils.training.history import History
from utils.training.record import Record, differences

RECORD, POLICY, HISTORY, CHECKPOINT = "run.json", "policy.pt", "history.json", "checkpoint.pt"
FORMAT_VERSION = 1
SECONDS_BETWEEN_SAVES = 30.0


def holds_runs(folder: Path) -> bool:
    return any((folder / name).exists() for name in (POLICY, HISTORY, CHECKPOINT)) or any(folder.glob("*/seed-*"))


def claim(path: PathLike, resume: bool) -> Path:
    """Makes the folder, so that one that cannot be written to, or is taken, fails before anything else is done."""
    folder = Path(path).expanduser().resolve()
    if not resume and holds_runs(folder):
        raise FileExistsError(
            f"{folder} holds an earlier run. Pass `resume=True` to go on with it, or give `save_to` a new folder."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".lock").touch()
    except OSError as error:
        raise OSError(f"`save_to` must be a folder that can be written to, and {folder} is not: {error}") from None
    return folder


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise FileExistsError(f"Another run is writing to {folder} now. Give `save_to` a folder of its own.") from None
    with lock:
        yield


def read_record(folder: Path) -> Record:
    return check_format(read_json(folder / RECORD, "run"), folder / RECORD, "run", FORMAT_VERSION)["record"]


def check_record(folder: Path, record: Record) -> None:
    if not holds_runs(folder):
        return
    if not (folder / RECORD).exists():
        raise FileExistsError(f"{folder} holds results with no checkpoint, so they cannot resume. Use a new folder.")
    if found := differences(read_record(folder), record):
        raise ValueError(f"{folder} holds another experiment, so it cannot resume: {found}.")


def read_checkpoint(folder: PathLike) -> Checkpoint:
    if not (path := Path(folder).expanduser() / CHECKPOINT).exists():
        raise FileNotFoundError(f"{folder} holds no {CHECKPOINT}. Name the `save_to` folder of one run.")
    return read_tensors(path, "checkpoint", FORMAT_VERSION)


class RunFolder:
    """A save that the disk refuses only warns. Without `needs_policy`, the curves are worth saving by themselves."""

    def __init__(self, path: PathLike, resume: bool, needs_policy: bool = True) -> None:
        self.path, self.needs_policy, self.record = claim(path, resume), needs_policy, Record()
        self._stamp, self._next_time = _stamp(self.path), 0.0

    @contextmanager
    def writing(self) -> Iterator[None]:
        with locked(self.path):
            if _stamp(self.path) != self._stamp:
                raise FileExistsError(f"Another run has written to {self.path}. Go on from that with `resume=True`.")
            for draft in self.path.glob(f"{DRAFTS}*"):  # left by a process that was killed
                shutil.rmtree(draft)
            try:
                yield
            finally:
                self._stamp = _stamp(self.path)

    def is_due(self) -> bool:
        return monotonic() >= self._next_time

    def save(self, history: History, state: tuple[policies.Policy, Checkpoint] | None) -> None:
        """The checkpoint comes last, so that the other files are never older than it."""
        started = monotonic()
        with warning_if_unsaved(self.path):
            header = {"format": "deep-rl-derived run", "version": FORMAT_VERSION}
            write_text(self.path / RECORD, json.dumps(header | {"record": self.record}, indent=1))
            history.save(self.path / HISTORY)
            if state:
                write_tensors(self.path / POLICY, "policy", policies.FORMAT_VERSION, state[0].to_data())
                write_tensors(self.path / CHECKPOINT, "checkpoint", FORMAT_VERSION, state[1])
        # However large the buffer and however slow the disk, saving takes at most a fortieth of the time.
        self._next_time = started + max(SECONDS_BETWEEN_SAVES, 40 * (monotonic() - started))


def _stamp(folder: Path) -> list[tuple[int, int]]:
    return [(path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob(HISTORY)]
