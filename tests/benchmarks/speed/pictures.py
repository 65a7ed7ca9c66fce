"""Steps per second of PPO on Pong."""

from tests.benchmarks.speed.cases import PICTURES
from tests.benchmarks.speed.options import Options
from tests.benchmarks.speed.rates import compare_all
from tests.benchmarks.speed.records import Row


def measure(options: Options) -> list[Row]:
    return compare_all([("pictures", PICTURES)], options)
