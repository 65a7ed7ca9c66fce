"""Runs one of the studies through `sweep`, and stores what it found."""

import inspect
import math
from functools import partial
from typing import Any

import gymnasium as gym

from tests.benchmarks.results import stored
from tests.benchmarks.results.studies import Study
from utils import Sweep, animate, sweep
from utils.chapters import BOOK

FINISHED_RUNS = BOOK.parent / "_build" / "results"


def run_study(name: str, study: Study, n_jobs: int) -> None:
    """Only a complete study replaces the stored file. Until then, its runs wait in FINISHED_RUNS."""
    origin = stored.provenance("torch", "gymnasium", "mujoco")
    budget: dict[str, Any] = {"steps": study.steps, "episodes": study.episodes}
    folder = FINISHED_RUNS / origin["commit"] / name  # so that runs of other code never stand in
    results = sweep(study.variants, study.env, seeds=study.seeds, n_jobs=n_jobs, save_to=folder, resume=True, **budget)
    print(results, flush=True)
    settings = {variant: _settings(algorithm) for variant, algorithm in study.variants.items()}
    runs = {variant: _records(results, variant, study.metrics) for variant in study.variants}
    stored.write(name, {**origin, "env": study.env, **budget, "settings": settings, "runs": runs})
    if study.animated:
        median = sorted(next(iter(results.runs.values())), key=lambda run: run.score)[study.seeds // 2]
        clip = partial(gym.make, study.env, max_episode_steps=60, width=400, height=240, camera_name="track")
        animate(median.policy, clip, width=200).save(stored.FOLDER / f"{name}.gif")


def _records(results: Sweep, variant: str, metrics: tuple[str, ...]) -> list[stored.Record]:
    averages = {metric: stored.compact(results.averages(variant, metric)) for metric in metrics}
    return [
        stored.run_record(seed, history.tally.steps, history.curve(), score, history.seconds, cpu_seconds)
        | {metric: values[index] for metric, values in averages.items()}
        for index, (seed, history, _, score, cpu_seconds) in enumerate(results.runs[variant])
    ]


def _settings(algorithm: Any) -> stored.Record:
    """The algorithm's name and every keyword's value, its defaults included."""
    parameters = inspect.signature(algorithm).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return {
        key: _plain(value) for key, value in {"algorithm": algorithm.func, **defaults, **algorithm.keywords}.items()
    }


def _plain(value: Any) -> Any:
    if isinstance(value, partial):
        return _plain(value.func), {key: _plain(each) for key, each in value.keywords.items()}
    return "inf" if value == math.inf else getattr(value, "__name__", value)
