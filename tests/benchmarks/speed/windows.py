"""Steady rates: a run is warmed up once, and then timed over short windows."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.benchmarks.speed.cases import Case
from tests.benchmarks.speed.options import Options
from tests.benchmarks.speed.remote import trainer_class

WITH_REPLAY = {"dqn", "ddpg", "td3", "sac", "sac_v"}

_trainer: Any  # set only in a measuring process


def steady(case: Case, options: Options) -> Case:
    """The case, ready to be timed in windows. A smoke test gets the shortest that its rollouts allow."""
    if case.algorithm in WITH_REPLAY:
        case = case.but(warmup_steps=1000)
    return replace(case, steps=50 if case.steps < 1000 else min(case.steps, 2048)) if options.quick else case


def warm_up(trainer: Any) -> Any:
    """Passes the random steps, the first updates and any compilation."""
    settings = trainer.case.settings
    trainer.advance(settings.get("warmup_steps", settings.get("learning_starts", 0)) + 2 * trainer.case.steps)
    return trainer


def rate(trainer: Any, options: Options) -> float:
    started = options.clock()
    steps = trainer.advance(trainer.case.steps)
    return steps / (options.clock() - started)


def alternate(measures: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, list[float]]:
    """Takes turns, in an order that reverses each round, so that a drift in the machine's speed favors no one."""
    results: dict[str, list[float]] = {name: [] for name in measures}
    for repeat in range(repeats):
        for name in reversed(results) if repeat % 2 else results:
            results[name].append(measures[name]())
    return results


def start(library: str, case: Case, options: Options) -> None:
    global _trainer
    _trainer = warm_up(trainer_class(library)(case, 0, options.device))


def next_rate(options: Options) -> float:
    return rate(_trainer, options)


def count_updates(trainer: Any, steps: int) -> list[tuple[int, int]]:
    """Trains on, and returns the size of each trained tensor with the number of its optimizer's steps."""
    if hasattr(trainer, "count_updates"):
        return trainer.count_updates(steps)
    counts: Counter[Any] = Counter()
    with register_optimizer_step_post_hook(lambda optimizer, *_: counts.update([optimizer])):
        trainer.advance(steps)
    groups = [(group, count) for optimizer, count in counts.items() for group in optimizer.param_groups]
    return [(tensor.numel(), count) for group, count in groups for tensor in group["params"]]


def next_work() -> dict[str, int]:
    """Over one untimed window: the trained parameters, and the updates of single parameters in all."""
    counts = count_updates(_trainer, _trainer.case.steps)
    return {
        "parameters": sum(size for size, _ in counts),
        "updates": max(count for _, count in counts),
        "parameter_updates": sum(size * count for size, count in counts),
    }
