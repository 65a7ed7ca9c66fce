"""What `compile=True` adds to the start of a run in a new process, with an empty cache and then with a full one."""

import os
import tempfile
import time

from tests.benchmarks.speed import windows
from tests.benchmarks.speed.book_trainer import Trainer, with_defaults
from tests.benchmarks.speed.cases import BOOK, SIZES, Case
from tests.benchmarks.speed.options import Options
from tests.benchmarks.speed.records import Row, describe
from tests.benchmarks.speed.remote import Remote

CASES = [("small", "ppo"), ("small", "td3"), ("small", "sac"), ("large", "sac")]


def measure(options: Options) -> list[Row]:
    rows = []
    for size, case in ((size, windows.steady(SIZES[size][name], options)) for size, name in CASES):
        if options.wants(case.name):
            seconds = {}
            with tempfile.TemporaryDirectory() as cache:
                for name in ("cold", "from the cache"):
                    with Remote(BOOK, options, cores=2) as remote:
                        seconds[name] = remote.call(extra_seconds, case, cache, options.device)
            print(
                f"  {case.name:<22}" + ", ".join(f"{name} {each:.1f} s" for name, each in seconds.items()), flush=True
            )
            rows.append({"size": size} | describe(with_defaults(case)) | {"seconds": seconds})
    return rows


def extra_seconds(case: Case, cache: str, device: str) -> float:
    """The first two windows of a compiled run, less the next two. A plain run has made the imports that both need."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TMPDIR"] = tempfile.tempdir = cache
    Trainer(case, 0, device).advance(1)
    started = time.perf_counter()
    trainer = windows.warm_up(Trainer(case.but(compile=True), 0, device))
    middle = time.perf_counter()
    trainer.advance(2 * case.steps)
    return (middle - started) - (time.perf_counter() - middle)
