"""Where a step's time goes. Each moment is charged to the innermost part that is running."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median
from typing import Any
from unittest import mock

import torch

from tests.benchmarks.speed import windows
from tests.benchmarks.speed.book_trainer import Trainer, with_defaults
from tests.benchmarks.speed.cases import PICTURES, SIZES, Case
from tests.benchmarks.speed.options import Options
from tests.benchmarks.speed.records import Row, describe
from utils import Envs, Replay, Task
from utils.envs.simulator import Simulator

CASES = [(size, SIZES[size][name]) for size, name in [("small", "ppo"), ("small", "sac"), ("large", "sac")]]


class Stopwatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock, self.running = clock, "the rest"
        self.restart()

    def restart(self) -> None:
        self.seconds: dict[str, float] = Counter()
        self.since = self.clock()

    def switch(self, part: str) -> str:
        now, previous = self.clock(), self.running
        self.seconds[previous] += now - self.since
        self.running, self.since = part, now
        return previous

    def charging(self, part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def charged(*arguments: Any, **keywords: Any) -> Any:
            outer = self.switch(part)
            result = function(*arguments, **keywords)
            self.switch(outer)
            return result

        return charged


def measure(options: Options) -> list[Row]:
    return [
        {"size": size, "compiled": compiled} | break_down(windows.steady(case, options).but(compile=compiled), options)
        for size, case in [*CASES, ("pictures", PICTURES)]
        for compiled in (False, True)
        if options.wants(case.name)
    ]


def watched(trainer: Trainer, stopwatch: Stopwatch) -> list[Any]:
    """Patches that charge each part to the stopwatch. Nothing inside a compiled update can be watched."""
    collect, compile_ = Envs.collect, Task.compile

    def collecting(envs: Envs, act: Callable[..., Any], steps: int) -> Any:
        return stopwatch.charging("boundary", collect)(envs, stopwatch.charging("acting", act), steps)

    def compiling(task: Task, function: Callable[..., Any]) -> Any:
        return stopwatch.charging("update" if function.__name__ == "update" else "acting", compile_(task, function))

    places = [
        ("environment", Simulator, "step"),
        ("environment", Simulator, "reset"),
        ("boundary", Simulator, "_observe"),
    ]
    places += [("boundary", Envs, "step"), ("boundary", Replay, "sample")]
    places += [("acting", trainer.chapter, "behave")] if hasattr(trainer.chapter, "behave") else []
    if not trainer.keywords["compile"]:
        places += [("backward", torch.Tensor, "backward"), ("optimizer", torch.nn.utils, "clip_grad_norm_")]
        places += [("optimizer", torch.optim.Adam, "zero_grad"), ("optimizer", torch.optim.Adam, "step")]
        places += [("optimizer", trainer.chapter, "polyak")] if hasattr(trainer.chapter, "polyak") else []
    patches = [
        mock.patch.object(owner, name, stopwatch.charging(part, getattr(owner, name))) for part, owner, name in places
    ]
    return [*patches, mock.patch.object(Envs, "collect", collecting), mock.patch.object(Task, "compile", compiling)]


def break_down(case: Case, options: Options) -> Row:
    trainer = Trainer(case, 0, options.device)

    def after_the_gpu() -> float:
        trainer.finish()
        return options.clock()

    stopwatch = Stopwatch(options.clock if options.device == "cpu" else after_the_gpu)
    microseconds: dict[str, list[float]] = {}
    with ExitStack() as stack:
        for patch in watched(trainer, stopwatch):
            stack.enter_context(patch)
        windows.warm_up(trainer)
        for _ in range(min(options.repeats, 3)):
            stopwatch.restart()
            steps = trainer.advance(case.steps)
            stopwatch.switch("the rest")
            for part, seconds in stopwatch.seconds.items():
                microseconds.setdefault(part, []).append(1e6 * seconds / steps)
    listing = ", ".join(f"{part} {median(values):.1f}" for part, values in microseconds.items())
    print(f"  {case.name:<20}{listing} µs a step", flush=True)
    return describe(with_defaults(case)) | {"microseconds_per_step": microseconds}
