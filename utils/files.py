"""Writing files so that a failure leaves the old one whole, and reading them so that damage shows and no code runs."""

import hashlib
import json
import os
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

PathLike = str | os.PathLike[str]
DRAFTS = ".draft-"
DIGEST_BYTES = 32


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Gives a draft to write to, which takes the place of `path` in one move if no error is raised."""
    target = Path(path).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=DRAFTS, dir=target.parent) as folder:
        yield (draft := Path(folder, target.name))
        with draft.open("ab") as file:
            os.fsync(file.fileno())
        draft.replace(target)


@contextmanager
def warning_if_unsaved(folder: Path) -> Iterator[None]:
    """Training goes on after a failed save, since its results are still in memory."""
    try:
        yield
    except (OSError, RuntimeError) as error:  # PyTorch reports a full disk as the second
        warnings.warn(f"The run could not be saved to {folder}, but is not lost: {error}", stacklevel=1)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def read_json(path: PathLike, kind: str) -> Any:
    try:
        return json.loads(Path(path).expanduser().read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not a saved {kind}, or is damaged.") from error


def plain(value: Any) -> Any:
    """The value as tensors and built-in types, which is all that `read_tensors` will open."""
    match value:
        case None | bool() | torch.Tensor():
            return value
        case np.ndarray():
            return torch.from_numpy(np.require(value, requirements=["C", "W"]))
        case np.generic():
            return value.item()
        case str():
            return str.__str__(value)  # the text itself, even of an enumeration's member
        case int() | float():
            return int(value) if isinstance(value, int) else float(value)
        case Mapping():
            return {plain(key): plain(each) for key, each in value.items()}
        case list() | tuple():
            return (list if isinstance(value, list) else tuple)(map(plain, value))
    raise ValueError(f"Only tensors, numbers and text, or containers of them, can be saved, and not {value!r}.")


def write_tensors(path: PathLike, kind: str, version: int, data: Mapping[str, Any]) -> None:
    """Writes what `torch.save` does, followed by its SHA-256 digest."""
    data = plain({"format": f"deep-rl-derived {kind}", "version": version, "digest": True, **data})
    with replacing(path) as draft:
        torch.save(data, draft)
        with draft.open("r+b") as file:
            file.write(_digest(file, draft.stat().st_size))


def read_tensors(path: PathLike, kind: str, newest_version: int) -> dict[str, Any]:
    with Path(path).expanduser().open("rb") as file:
        try:
            sealed = _digest(file, os.fstat(file.fileno()).st_size - DIGEST_BYTES) == file.read()
            file.seek(0)
            data = torch.load(file, weights_only=True, map_location="cpu")
            # Policy format 1 has no digest, only the checksums of its zip archive.
            if not sealed and ("digest" in data or zipfile.ZipFile(file).testzip()):
                raise ValueError("Its checksum is wrong.")
        except Exception as error:
            raise ValueError(f"{path} is not a saved {kind}, or is damaged.") from error
    return check_format(data, path, kind, newest_version)


def check_format(data: Any, path: PathLike, kind: str, newest_version: int) -> dict[str, Any]:
    if not isinstance(data, dict) or data.get("format") != f"deep-rl-derived {kind}":
        raise ValueError(f"{path} is not a saved {kind}.")
    if data["version"] > newest_version:
        raise ValueError(f"{path} has format version {data['version']}. Upgrade deep-rl-derived to read it.")
    return data


def _digest(file: IO[bytes], size: int) -> bytes:
    digest = hashlib.sha256()
    for start in range(0, size, 2**20):
        digest.update(file.read(min(2**20, size - start)))
    return digest.digest()
