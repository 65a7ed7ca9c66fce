"""The chapters' algorithms, run through `train`."""

import inspect
from functools import partial

import torch

from tests.algorithms import CHAPTER_OF
from tests.benchmarks.speed.cases import Case, make_env
from utils import Run, load_chapter, train


def with_defaults(case: Case) -> Case:
    """The case with all its settings spelled out. Functions and classes go by name."""
    _, *parameters = inspect.signature(Trainer(case, 0, "cpu").algorithm).parameters.values()
    defaults = {each.name: getattr(each.default, "__name__", each.default) for each in parameters}
    return case.but(**defaults | case.settings)


class Trainer:
    def __init__(self, case: Case, seed: int, device: str) -> None:
        self.chapter, self.case, self.device = load_chapter(CHAPTER_OF[case.algorithm]), case, device
        self.algorithm = getattr(self.chapter, case.algorithm)
        self.keywords = case.settings | {"seed": seed, "device": device, "progress": False}
        self.run: Run | None = None

    def advance(self, steps: int) -> int:
        """Trains on, and returns the number of steps really taken."""
        if self.run is None:
            before, self.run = 0, train(self.algorithm, partial(make_env, self.case.env), steps=steps, **self.keywords)
        else:
            before = self.run.steps
            self.run.resume(steps=steps)
        self.finish()
        return self.run.steps - before

    def finish(self) -> None:
        """Waits for the work that a GPU still has queued."""
        torch.get_device_module(self.device).synchronize()
