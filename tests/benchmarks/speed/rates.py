"""Steps per second against the peers, with the same networks, batches and numbers of updates."""

from contextlib import ExitStack
from functools import partial
from statistics import median

import gymnasium as gym

from tests.benchmarks.speed import matching, windows
from tests.benchmarks.speed.book_trainer import with_defaults
from tests.benchmarks.speed.cases import BOOK, COMPILED, SB3, SBX, SIZES, Case, make_env
from tests.benchmarks.speed.options import Options
from tests.benchmarks.speed.records import Row, describe, spread
from tests.benchmarks.speed.remote import Remote


def measure(options: Options) -> list[Row]:
    return compare_all([(size, case) for size, cases in SIZES.items() for case in cases.values()], options)


def compare_all(cases: list[tuple[str, Case]], options: Options, cores: int = 1) -> list[Row]:
    """SBX has no A2C, and no way to give PPO the same encoder. The JAX that it installs runs on the CPU only."""
    rows = []
    with ExitStack() as stack:
        remotes = [stack.enter_context(Remote(library, options, cores)) for library in (BOOK, COMPILED, SB3, SBX)]
        for size, case in cases:
            has_sbx = options.device == "cpu" and case.algorithm != "a2c" and size != "pictures"
            if options.wants(f"{case.name} {size}"):
                rows.append({"size": size} | compare(case, remotes if has_sbx else remotes[:-1], options))
    return rows


def compare(case: Case, remotes: list[Remote], options: Options) -> Row:
    case = windows.steady(case, options).but(normalize=False)
    complete = with_defaults(case)
    peer_case, own_cases = matching.for_peer(complete), {BOOK: case, COMPILED: case.but(compile=True)}
    for remote in remotes:
        remote.call(windows.start, remote.library, own_cases.get(remote.library, peer_case), options)
    # A captured graph calls no optimizer. The tests check that it makes the plain run's updates.
    work = {remote.library: remote.call(windows.next_work) for remote in remotes if remote.library != COMPILED}
    check_equal_work(complete, work)
    turns = {remote.library: partial(remote.call, windows.next_rate, options) for remote in remotes}
    rates = windows.alternate(turns, options.repeats)
    for library, values in rates.items():
        plain, compiled = (median(rates[ours]) / median(values) for ours in own_cases)
        ratios = "" if library in own_cases else f"  book is {plain:.2f}x, compiled {compiled:.2f}x"
        print(f"  {case.name:<30}{library:<19}{spread(values)} steps/s{ratios}", flush=True)
    return describe(complete) | {"peer_settings": peer_case.settings, "work": work, "steps_per_second": rates}


def check_equal_work(case: Case, work: dict[str, dict[str, int]]) -> None:
    with make_env(case.env) as env:
        extra = matching.extra_parameters(case, gym.spaces.flatdim(env.action_space))
    expected = dict(work[BOOK])
    expected["parameters"] -= extra
    expected["parameter_updates"] -= extra * expected["updates"]
    for library, counts in work.items():
        if library != BOOK and counts != expected:
            raise RuntimeError(f"{case.name} is not a fair comparison: the book does {expected}, {library} {counts}.")
