"""A new interpreter for one library, held to a number of cores."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from typing import Any

import psutil

from tests.benchmarks.speed.cases import BOOK, COMPILED, SB3, SBX
from tests.benchmarks.speed.options import Options

CAN_PIN = hasattr(psutil.Process, "cpu_affinity")  # macOS cannot
TRAINERS = {BOOK: "book_trainer", COMPILED: "book_trainer", SB3: "sb3_trainer", SBX: "sbx_trainer"}


class Remote(ProcessPoolExecutor):
    """Imports its library on first use, and idles between calls."""

    def __init__(self, library: str, options: Options, cores: int = 1) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"), _start, (library, options, cores))
        self.library = library

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.submit(function, *arguments).result()


def trainer_class(library: str) -> Any:
    return import_module(f"tests.benchmarks.speed.{TRAINERS[library]}").Trainer


def _start(library: str, options: Options, cores: int) -> None:
    # Libraries size their pools of threads by these when they start. XLA also counts the cores that it may use.
    if CAN_PIN and not options.busy:
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[-cores:])
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(cores)))
    os.environ.update(XLA_FLAGS=f"--xla_cpu_multi_thread_eigen={str(cores > 1).lower()}", JAX_PLATFORMS="cpu")
    trainer_class(library)
