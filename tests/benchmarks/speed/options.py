"""What the command line asked for."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    quick: bool = False
    only: str = ""
    busy: bool = False

    @property
    def repeats(self) -> int:
        return 1 if self.quick else 5

    @property
    def clock(self) -> Callable[[], float]:
        return time.process_time if self.busy else time.perf_counter

    def wants(self, name: str) -> bool:
        return self.only.lower() in name.lower()
