"""A sweep's folder: a run's folder for each variant and seed, NAME/seed-N, with a score.json once it is finished."""

import json
import re
import shutil
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from utils.files import PathLike, check_format, read_json, replacing, write_tensors, write_text
from utils.networks import Builder
from utils.policies import policy as policies
from utils.sweeps.results import Result, Sweep
from utils.training.folder import CHECKPOINT, HISTORY, POLICY, RECORD, check_record, read_checkpoint, read_record
from utils.training.history import History, load_history
from utils.training.record import Record, differences

SCORE = "score.json"
FORMAT_VERSION = 2
Builders = Mapping[str, Builder | None]
Files = dict[str, bytes]


def place_of(root: Path, name: str, seed: int) -> Path:
    """Only letters and digits of the name reach the path. Its checksum keeps similar names apart."""
    label = re.sub(r"[^A-Za-z0-9]+", "_", str(name))[:40]
    return root / f"{label}-{zlib.crc32(str(name).encode()):08x}" / f"seed-{seed}"


def check_experiment(root: Path, name: str, record: Record) -> None:
    """A variant's stored runs must be of the same call, and those of the others of the same environment."""
    if any(root.glob("*/seed-*.json")) or (root / HISTORY).exists():
        raise FileExistsError(f"{root} holds one run, or a sweep in an older format, and a sweep cannot resume either.")
    environment = {key: record[key] for key in ("env", "observation_space", "action_space")}
    for folder in (path.parent for path in root.glob(f"*/seed-*/{RECORD}")):
        stored = read_record(folder)
        if folder.parent == place_of(root, name, 0).parent:
            check_record(folder, record | {"seed": stored["seed"]})
        elif found := differences(stored, stored | environment):
            raise ValueError(f"{root} holds another experiment, so it cannot resume: {found}.")


def take_stock(folder: Path, steps: int, episodes: int, builders: Builders) -> Result | None:
    """The run's result, if it is finished. Otherwise it leaves the folder fit for `train` to go on in."""
    try:
        score = read_score(folder)
        if (score["steps"], score["episodes"]) == (steps, episodes):
            return _read_result(folder, builders)
        if score["steps"] <= steps:
            kept = read_checkpoint(folder)["kept"] if (folder / CHECKPOINT).exists() else {}
            if all(name.startswith("replay ") for name in kept):  # no weights, so it starts over
                (folder / CHECKPOINT).unlink(missing_ok=True)
            return None
    except (ValueError, FileNotFoundError) as error:
        shutil.rmtree(aside := folder.with_name(f"damaged-{folder.name}"), ignore_errors=True)
        warnings.warn(f"{error} The run is repeated, and its files are now in {folder.rename(aside)}.", stacklevel=3)
        return None
    raise ValueError(f"{folder} has trained for {score['steps']:,} `steps`, so it cannot resume to fewer.")


def write_result(folder: Path, result: Result, **facts: Any) -> None:
    """The score comes last, and after the curves and the policy again, since the run's own saving may have failed."""
    (folder / RECORD).stat()
    result.history.save(folder / HISTORY)
    write_tensors(folder / POLICY, "policy", policies.FORMAT_VERSION, result.policy.to_data())
    data = {"format": "deep-rl-derived score", "version": FORMAT_VERSION, "seed": result.seed, **facts}
    write_text(folder / SCORE, json.dumps(data | {"score": result.score, "cpu_seconds": result.cpu_seconds}))


def read_score(folder: Path) -> dict[str, Any]:
    if not (path := folder / SCORE).exists():
        return {"steps": 0, "episodes": 0, "cpu_seconds": 0.0}
    return check_format(read_json(path, "score"), path, "score", FORMAT_VERSION)


def read_files(folder: Path) -> Files:
    paths = [folder / name for name in (RECORD, HISTORY, POLICY, CHECKPOINT, SCORE)]
    return {path.name: path.read_bytes() for path in paths if path.exists()}


def write_files(folder: Path, files: Files) -> None:
    (folder / SCORE).unlink(missing_ok=True)
    for name, contents in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(contents)


def load_sweep(path: PathLike, *, network: Builder | None = None, encoder: Builder | None = None) -> Sweep:
    """Reads the finished runs in the `save_to` folder of a sweep.

    `network` and `encoder` are needed only to act with a policy that holds classes of your own.
    """
    root, results = Path(path).expanduser(), Sweep({})
    scores = {path.parent: read_score(path.parent) for path in root.glob(f"*/seed-*/{SCORE}")}
    for folder in sorted(scores, key=lambda folder: (scores[folder]["place"], folder)):
        results.add(scores[folder]["name"], _read_result(folder, {"network": network, "encoder": encoder}))
    labels = [folder.name.rpartition("-")[0] for folder in {path.parent for path in root.glob("*/seed-*.json")}]
    for file in sorted(root.glob("*/seed-*.json")):  # format 1 named a folder by a label and a digest of the code
        label = file.parent.name.rpartition("-")[0]
        results.add(label if labels.count(label) == 1 else file.parent.name, _read_format_1(file))
    if not results.runs:
        raise FileNotFoundError(f"{path} holds no finished run of a sweep.")
    if unfinished := [each for each in root.glob(f"*/seed-*/{RECORD}") if each.parent not in scores]:
        warnings.warn(f"{len(unfinished)} runs in {path} are unfinished, and are left out.", stacklevel=2)
    return results


def _read_result(folder: Path, builders: Builders) -> Result:
    data, policy = read_score(folder), policies.read_policy(folder / POLICY, builders, strict=False)
    return Result(data["seed"], load_history(folder / HISTORY), policy, data["score"], data["cpu_seconds"])


def _read_format_1(file: Path) -> Result:
    data = read_json(file, "run of a sweep")
    policy = policies.read_policy(file.with_suffix(".pt" if data["whole_policy"] else ".scaling.pt"), {}, strict=False)
    seed = int(file.stem.removeprefix("seed-"))
    return Result(seed, History.from_data(data["history"]), policy, data["score"], data["cpu_seconds"])
