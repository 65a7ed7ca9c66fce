"""The little that the studies add to the chapters' code, all of it passed in through the algorithms' own arguments."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from utils import Report, Task, load_chapter
from utils.training.starting import Algorithm

Agent: Any = load_chapter("policy_gradients").Agent


class NarrowAgent(Agent):
    """Starts with log sigma at -0.5, as Tianshou's PPO does, where the chapter starts at log 0.5."""

    def __init__(self, task: Task, hidden: tuple[int, ...], activation: type[nn.Module]) -> None:
        super().__init__(task, hidden, activation)
        nn.init.constant_(self.log_std, -0.5)


def at_random_learning_rate(
    task: Task, *, method: Algorithm, low: float, high: float, **settings: Any
) -> Iterator[Report]:
    """Draws it log-uniformly. A seed gives every variant the same draw."""
    rate = low * (high / low) ** np.random.uniform()
    for report in method(task, learning_rate=rate, **settings):
        yield replace(report, metrics={"learning_rate": rate})
