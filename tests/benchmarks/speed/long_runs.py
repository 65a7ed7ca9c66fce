"""Does a run of ten times the usual length take ten times as long, and how much memory does it gain?"""

from dataclasses import replace
from itertools import pairwise
from statistics import median

import psutil

from tests.benchmarks.speed.book_trainer import Trainer, with_defaults
from tests.benchmarks.speed.cases import BOOK, USUAL_RUNS, Case
from tests.benchmarks.speed.options import Options
from tests.benchmarks.speed.records import Row, describe
from tests.benchmarks.speed.remote import Remote
from utils import Run

TENTHS = 10


def measure(options: Options) -> list[Row]:
    rows = []
    for case in USUAL_RUNS:
        if options.wants(case.name):
            case = replace(case, steps=case.steps // 20) if options.quick else case
            with Remote(BOOK, options) as remote:
                rows.append(row := describe(with_defaults(case)) | remote.call(usual_and_long, case, options))
            ratio, gain = sum(row["tenth_seconds"]) / median(row["usual_seconds"]), row["mib"][-1] - row["mib"][0]
            print(f"  {case.name:<18}{ratio:.1f} times as long, {gain:+.1f} MiB after the first tenth", flush=True)
    return rows


def usual_and_long(case: Case, options: Options) -> Row:
    """The long run's seconds in each tenth and resident memory after it, and a usual run's seconds before and after."""
    clock, marks, mib = options.clock, [], []

    def usual() -> float:
        trainer, started = Trainer(case, 0, options.device), clock()
        trainer.advance(case.steps)
        return clock() - started

    def watch(run: Run) -> None:
        if len(marks) <= min(run.steps // case.steps, TENTHS):
            long.finish()
            marks.append(clock())
            mib.append(psutil.Process().memory_info().rss / 2**20)

    Trainer(case, 0, options.device).advance(2048)  # so that neither run pays for the first call's imports
    before, long = usual(), Trainer(replace(case, steps=TENTHS * case.steps), 0, options.device)
    marks.append(clock())
    long.keywords["callback"] = watch
    long.advance(long.case.steps)
    tenths = [end - start for start, end in pairwise(marks)]
    return {"usual_seconds": [before, usual()], "tenth_seconds": tenths, "mib": mib}
