"""How results are printed and stored."""

import json
import platform
import subprocess
from dataclasses import asdict
from datetime import date
from importlib.metadata import distributions
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import torch

from tests.benchmarks.speed.cases import Case
from tests.benchmarks.speed.options import Options
from tests.benchmarks.speed.remote import CAN_PIN
from utils.chapters import BOOK

Row = dict[str, Any]

FORMAT_VERSION = 1
FOLDER = BOOK / "appendix" / "data" / "speed"
PACKAGES = {"torch", "numpy", "gymnasium", "mujoco", "ale-py", "stable-baselines3", "sbx-rl", "jax"}


def describe(case: Case) -> Row:
    return {"name": case.name} | asdict(case)


def spread(values: list[float]) -> str:
    digits = ",.0f" if median(values) >= 100 else ".3g"
    return f"{median(values):{digits}} ({min(values):{digits}} to {max(values):{digits}})"


def origin(options: Options) -> Row:
    """What a reader needs in order to repeat a measurement."""
    installed = {each.name.lower().replace("_", "-"): each.version for each in distributions()}
    return {
        "date": date.today().isoformat(),
        "commit": _git("rev-parse", "--short", "HEAD"),
        "edited_since_commit": _git(
            "diff", "--name-only", "HEAD", "utils", "book/0*", "tests/benchmarks/speed"
        ).split(),
        "versions": {"python": platform.python_version()} | {name: installed.get(name) for name in sorted(PACKAGES)},
        "hardware": {
            "processor": _processor(),
            "cores": psutil.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 2**30),
            "system": f"{platform.system()} {platform.machine()}",
            "gpu": torch.cuda.get_device_name(options.device) if options.device.startswith("cuda") else None,
            "pinned": CAN_PIN and not options.busy,
        },
        "options": asdict(options),
    }


def store(folder: Path, section: str, origin: Row, rows: list[Row], seconds: float) -> Path:
    path = folder / torch.device(origin["options"]["device"]).type / f"{section}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    record = {"format_version": FORMAT_VERSION, **origin, "seconds": seconds, "rows": rows}
    rounded = json.loads(json.dumps(record, allow_nan=False), parse_float=lambda text: float(f"{float(text):.5g}"))
    draft = path.with_suffix(".part")
    draft.write_text(json.dumps(rounded, indent=1) + "\n", encoding="utf-8")
    return draft.replace(path)


def _git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=BOOK.parent, capture_output=True, text=True).stdout.strip()


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())
