"""Steps per second when each library may use two cores. `train` still takes one thread."""

from tests.benchmarks.speed.cases import SIZES
from tests.benchmarks.speed.options import Options
from tests.benchmarks.speed.rates import compare_all
from tests.benchmarks.speed.records import Row


def measure(options: Options) -> list[Row]:
    cases = [(size, SIZES[size][name]) for size in ("small", "large") for name in ("ppo", "sac")]
    return compare_all(cases, options, cores=2)
