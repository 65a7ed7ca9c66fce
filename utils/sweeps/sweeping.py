"""Trains several variants on several seeds, over all cores or on a cluster."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, nullcontext
from itertools import product
from pathlib import Path
from typing import Any

from utils.envs.source import EnvSource, Source
from utils.envs.task import Task
from utils.files import PathLike, warning_if_unsaved
from utils.isolation import Isolation
from utils.policies.evaluation import evaluate
from utils.progress import progress_bar
from utils.settings import COUNT, SWITCH, WHOLE, check_device, parameters_of, unbind
from utils.sweeps import folder as folders
from utils.sweeps.jobs import Job, on_a_cluster, run_all
from utils.sweeps.results import Result, Sweep
from utils.training.folder import RunFolder, claim, locked
from utils.training.record import record_of
from utils.training.runs import Run
from utils.training.starting import sort_keywords, train
from utils.workers.schedules import stop_workers

Key = tuple[str, int]  # a variant's name and a seed


def sweep(
    variants: Mapping[str, Any],
    env: EnvSource,
    *,
    steps: int,
    seeds: int | Iterable[int] = 5,
    episodes: int = 20,
    n_jobs: int = -1,
    progress: bool = True,
    save_to: PathLike | None = None,
    resume: bool = False,
    **settings: Any,
) -> Sweep:
    """Calls `train` for each variant and seed, and scores each final policy over `episodes` greedy episodes.

    A variant is an algorithm, or a `functools.partial` of one, whose own keywords win over `settings`. If a run fails,
    the others go on, and its error is raised at the end. It carries their results as `.sweep`, as does Ctrl-C's.

    Each run gets a folder in `save_to`. With `resume=True`, finished ones are read and the others go on from their
    checkpoints. Inside `joblib.parallel_config(backend="dask")`, the runs go to the Dask cluster.
    """
    if not isinstance(variants, Mapping) or not variants:
        raise TypeError('`variants` must map names to algorithms, such as {"PPO": ppo}.')
    if SWITCH.check("resume", resume) and save_to is None:
        raise ValueError("`resume=True` goes on from a folder, so it needs `save_to`.")
    seeds = seeds if isinstance(seeds, Iterable) else range(COUNT.check("seeds", seeds))
    if not (seeds := sorted({WHOLE.check("seeds", seed) for seed in seeds})):
        raise ValueError("`seeds` is empty. Give a count, or a list of whole numbers.")
    source, episodes, settings = Source(env), COUNT.check("episodes", episodes), {"steps": steps, **settings}
    calls = {name: _Variant(variant, source, episodes, settings) for name, variant in variants.items()}
    root, results = None if save_to is None else claim(save_to, resume), Sweep({name: [] for name in variants})
    try:
        with locked(root) if root else nullcontext():
            if root and resume:
                _read_finished(root, calls, seeds, results)
            _run_the_rest(root, calls, seeds, results, n_jobs, SWITCH.check("progress", progress))
    except (Exception, KeyboardInterrupt) as error:
        error.sweep = results  # type: ignore[union-attr]
        if any(results.runs.values()) or isinstance(error, KeyboardInterrupt):
            error.add_note("The finished runs are this error's `.sweep`, in a notebook `sys.last_value.sweep`.")
            error.add_note("With `save_to`, the same call with `resume=True` goes on.")
        stop_workers()
        raise
    return results


class _Variant:
    """All that decides a run except its seed, checked."""

    def __init__(self, variant: Callable[..., Any], source: Source, episodes: int, keywords: dict[str, Any]) -> None:
        algorithm, bound = unbind(variant)
        keywords, self.source, self.episodes = keywords | bound, source, episodes
        if taken := keywords.keys() & {"save_to", "resume", "progress", "seed"}:
            raise TypeError(f"Give `{min(taken)}` to `sweep`, not to a variant (seeds go in `seeds`).")
        self.options = {name: keywords.pop(name) for name in parameters_of(train) if name in keywords}
        builders = {name: self.options.pop(name, None) for name in ("network", "encoder")}
        self.algorithm, self.settings, self.builders = sort_keywords(algorithm, keywords, **builders)
        self.options["steps"] = COUNT.check("steps", self.options["steps"])
        check_device(self.options.get("device", "cpu"))
        if isinstance(earlier := self.options.get("start_from"), Run):  # which could not travel
            self.options["start_from"] = earlier.checkpoint()

    def record(self) -> dict[str, str]:
        with Isolation(0):
            return record_of(self.algorithm, self.settings, Task(self.source, **self.builders))

    def job(self, seed: int, folder: Path | None) -> Job:
        if folder and on_a_cluster():
            return self.run_elsewhere, seed, folders.read_files(folder)
        return self.run, seed, folder

    def run(self, seed: int, folder: Path | None) -> tuple[Result, folders.Files]:
        started, save_to = time.process_time(), folder and RunFolder(folder, resume=True, needs_policy=False)
        if folder:
            started -= folders.read_score(folder)["cpu_seconds"]
            (folder / folders.SCORE).unlink(missing_ok=True)
        keywords = self.options | self.builders | self.settings
        try:
            run = train(self.algorithm, self.source, seed=seed, save_to=save_to, progress=False, **keywords)
        except BaseException as error:
            if isinstance(stopped := getattr(error, "run", None), Run):
                stopped.close()
                error.__notes__ = [note for note in getattr(error, "__notes__", []) if "`.run`" not in note]
            raise
        run.close()
        cpu_seconds = time.process_time() - started
        # Each seed has episodes of its own, so that their luck shows in the spread. All variants meet the same ones.
        score = evaluate(run.policy, self.source, self.episodes, seed=seed * self.episodes).mean()
        return Result(seed, run.history, run.policy, float(score), cpu_seconds), {}

    def run_elsewhere(self, seed: int, files: folders.Files) -> tuple[Result, folders.Files]:
        """A cluster's machine may not see the caller's disk, so the run's files travel there and back."""
        with tempfile.TemporaryDirectory() as folder:
            folders.write_files(Path(folder), files)
            return self.run(seed, Path(folder))[0], folders.read_files(Path(folder))


def _read_finished(root: Path, calls: dict[str, _Variant], seeds: list[int], results: Sweep) -> None:
    for name, call in calls.items():
        folders.check_experiment(root, name, call.record())
    for (name, call), seed in product(calls.items(), seeds):
        folder = folders.place_of(root, name, seed)
        if result := folders.take_stock(folder, call.options["steps"], call.episodes, call.builders):
            results.add(name, result)
    print(f"Found {sum(map(len, results.runs.values()))} of {len(calls) * len(seeds)} runs finished in {root.name}.")


def _run_the_rest(
    root: Path | None, calls: dict[str, _Variant], seeds: list[int], results: Sweep, n_jobs: int, progress: bool
) -> None:
    done = {(name, result.seed) for name, runs in results.runs.items() for result in runs}
    places = {key: root and folders.place_of(root, *key) for key in product(calls, seeds) if key not in done}
    jobs = {(name, seed): calls[name].job(seed, folder) for (name, seed), folder in places.items()}
    failures: dict[Key, Exception] = {}
    bar = progress_bar(len(done), len(done) + len(jobs), "run", progress)
    with bar, closing(run_all(jobs, n_jobs)) as outcomes:
        for (name, seed), outcome in outcomes:
            bar.update()
            if isinstance(outcome, Exception):
                failures[name, seed] = outcome
                bar.write(f"The variant {name!r}, seed {seed}, failed: {outcome!r}", file=sys.stderr)
                continue
            result, files = outcome
            results.add(name, result)
            if folder := places[name, seed]:
                budget = {"steps": calls[name].options["steps"], "episodes": calls[name].episodes}
                with warning_if_unsaved(folder):
                    folders.write_files(folder, files)
                    folders.write_result(folder, result, name=str(name), place=list(calls).index(name), **budget)
    if failures:
        ((name, seed), first), *others = [(key, failures[key]) for key in jobs if key in failures]
        first.add_note(f"In the variant {name!r}, seed {seed}.")
        for (name, seed), error in others:
            first.add_note(f"The variant {name!r}, seed {seed}, also failed: {error!r}")
        raise first
