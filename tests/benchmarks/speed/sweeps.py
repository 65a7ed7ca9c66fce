"""A sweep of 8 runs over all cores, against the same sweep in sequence."""

import time
from functools import partial
from statistics import median

from tests.benchmarks.speed import windows
from tests.benchmarks.speed.book_trainer import Trainer, with_defaults
from tests.benchmarks.speed.cases import SWEPT
from tests.benchmarks.speed.options import Options
from tests.benchmarks.speed.records import Row, describe, spread
from utils import stop_workers, sweep

RUNS = 8


def measure(options: Options) -> list[Row]:
    if not options.wants(SWEPT.name):
        return []
    variants = {SWEPT.name: Trainer(SWEPT, 0, options.device).algorithm}

    def seconds(n_jobs: int, steps: int = 2048 if options.quick else SWEPT.steps, seeds: int = RUNS) -> float:
        started = time.perf_counter()
        sweep(variants, SWEPT.env, steps=steps, seeds=seeds, n_jobs=n_jobs, progress=False, device=options.device)
        return time.perf_counter() - started

    seconds(1, steps=2048, seeds=1)
    first = seconds(-1)
    turns = {"in sequence": partial(seconds, 1), "side by side": partial(seconds, -1)}
    times = windows.alternate(turns, min(options.repeats, 3)) | {"side by side, starting the processes": [first]}
    stop_workers()
    for name, values in times.items():
        print(f"  {name:<38}{spread(values)} s, {median(times['in sequence']) / median(values):.2f}x", flush=True)
    return [describe(with_defaults(SWEPT)) | {"runs": RUNS, "seconds": times}]
