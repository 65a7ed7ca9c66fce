"""The speed benchmark: `python -m tests.benchmarks.bench [SECTION ...]`. Run it on an otherwise idle machine.

Each section is stored as it ends, in book/appendix/data/speed/DEVICE/SECTION.json, which the appendix "Speed" reads.
"""

import argparse
import time
from importlib import import_module
from pathlib import Path

from tests.benchmarks.speed.options import Options

# Imported on demand, because every measuring process imports this file and must start without any library loaded.
SECTIONS = {
    "rates": "steps per second against the peers, at equal settings",
    "two_cores": "the same, when each library may use two cores",
    "pictures": "the same, for PPO on Pong",
    "compiling": "seconds until a compiled run has made its first updates, cold and from the cache",
    "others": "steps per second of the algorithms that have no peer",
    "helpers": "import, train's overhead, evaluating, acting, saving and the features of `train`",
    "sweeps": "a sweep of 8 runs against the same runs in sequence",
    "long_runs": "time and memory of a run ten times the usual length",
    "widths": "steps per second against the networks' width",
    "breakdown": "where a step's time goes",
}


def main() -> None:
    listing = "\n".join(f"  {name:<12}{purpose}" for name, purpose in SECTIONS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"sections:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="all of them, if none is named")
    parser.add_argument("--device", default="cpu", help="such as cuda")
    parser.add_argument("--quick", action="store_true", help="a smoke test: too short to mean anything, and not stored")
    parser.add_argument("--only", default="", metavar="TEXT", help="just the rows whose names hold TEXT; not stored")
    parser.add_argument("--busy", action="store_true", help="count CPU seconds, for a machine in use; not stored")
    parser.add_argument("--into", type=Path, metavar="FOLDER", help="store there instead, even a partial run")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"There is no section {min(unknown)!r}. The sections: {', '.join(SECTIONS)}.")

    from tests.benchmarks.speed import records
    from utils.settings import check_device

    try:
        check_device(arguments.device)
    except (ValueError, RuntimeError) as error:
        parser.error(str(error))
    options = Options(arguments.device, arguments.quick, arguments.only, arguments.busy)
    folder = arguments.into or (records.FOLDER if options == Options(options.device) else None)
    for name in arguments.sections or SECTIONS:
        print(f"\n{name}: {SECTIONS[name]}", flush=True)
        origin, started = records.origin(options), time.perf_counter()
        rows = import_module(f"tests.benchmarks.speed.{name}").measure(options)
        seconds = time.perf_counter() - started
        stored = f", stored in {records.store(folder, name, origin, rows, seconds)}" if folder and rows else ""
        print(f"{len(rows)} rows in {seconds:.0f} s{stored}", flush=True)


if __name__ == "__main__":
    main()
