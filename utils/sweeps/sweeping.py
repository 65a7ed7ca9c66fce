"""Trains several variants on several seeds, over all cores or on a cluster."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from utils.envs.source import EnvSource, Source
from utils.envs.task import Task
from utils.files import PathLike, replacing, warning_if_unsaved
from utils.isolation import Isolation
from utils.policies.evaluation import evaluate
from utils.progress import progress_bar
from utils.settings import COUNT, SWITCH, WHOLE, check_device, parameters_of, unbind
from utils.sweeps.folder import SCORE, check_experiment, place_of, read_result, read_score, write_score
from utils.sweeps.jobs import Job, on_a_cluster, run_all
from utils.sweeps.results import Result, Sweep
from utils.training.folder import CHECKPOINT, HISTORY, POLICY, RECORD, claim, locked
from utils.training.record import record_of
from utils.training.runs import Run
from utils.training.starting import sort_keywords, train

FILES = RECORD, HISTORY, POLICY, CHECKPOINT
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
    the others go on, and its error is raised at the end with their results as `.sweep`. Ctrl-C raises at once.

    Each run gets a folder in `save_to`. With `resume=True`, finished ones are read and the others go on from their
    checkpoints. Inside `joblib.parallel_config(backend="dask")`, the runs go to the Dask cluster.
    """
    if not isinstance(variants, Mapping) or not variants:
        raise TypeError('`variants` must map names to algorithms, such as {"PPO": ppo}.')
    if SWITCH.check("resume", resume) and save_to is None:
        raise ValueError("`resume=True` goes on from a folder, so it needs `save_to`.")
    seeds = seeds if isinstance(seeds, Iterable) else range(COUNT.check("seeds", seeds))
    seeds, episodes = (
        list(dict.fromkeys(WHOLE.check("seeds", seed) for seed in seeds)),
        COUNT.check("episodes", episodes),
    )
    calls = {
        name: _Variant(each, Source(env), episodes, {"steps": steps, **settings}) for name, each in variants.items()
    }
    root, results = None if save_to is None else claim(save_to, resume), Sweep({name: [] for name in variants})
    try:
        with locked(root) if root else nullcontext():
            jobs = {(name, seed): call.job(root, name, seed) for name, call in calls.items() for seed in seeds}
            if root and resume:
                for name, call in calls.items():
                    check_experiment(root, name, call.record())
                for name, seed in list(jobs):
                    if calls[name].is_finished(folder := place_of(root, name, seed)):
                        results.add(name, read_result(folder, calls[name].builders))
                        del jobs[name, seed]
                print(
                    f"Found {sum(map(len, results.runs.values()))} finished runs in {save_to}, with {len(jobs)} to go."
                )
            _run_jobs(jobs, calls, results, root, n_jobs, progress)
    except (Exception, KeyboardInterrupt) as error:
        error.sweep = results  # type: ignore[union-attr]
        going_on = " The same call with `resume=True` goes on." if root else ""
        if any(results.runs.values()) or isinstance(error, KeyboardInterrupt):
            error.add_note(
                f"The finished runs are this error's `.sweep`, in a notebook `sys.last_value.sweep`.{going_on}"
            )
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

    def is_finished(self, folder: Path) -> bool:
        stored = read_score(folder) if (folder / SCORE).exists() else {"steps": 0}
        if stored["steps"] > self.options["steps"]:
            raise ValueError(f"{folder} has trained for {stored['steps']:,} `steps`, so it cannot resume to fewer.")
        return stored["steps"] == self.options["steps"] and stored["episodes"] == self.episodes

    def job(self, root: Path | None, name: str, seed: int) -> Job:
        folder = root and place_of(root, name, seed)
        return (
            (self.run_elsewhere, (seed, _read_files(folder)))
            if folder and on_a_cluster()
            else (self.run, (seed, folder))
        )

    def run(self, seed: int, folder: Path | None) -> tuple[Result, dict[str, bytes]]:
        started, keywords = time.process_time(), self.options | self.builders | self.settings
        earlier_seconds = read_score(folder)["cpu_seconds"] if folder and (folder / SCORE).exists() else 0.0
        if folder:
            (folder / SCORE).unlink(missing_ok=True)
        run = train(self.algorithm, self.source, seed=seed, save_to=folder, resume=bool(folder), progress=False, **keywords)
        run.close()
        cpu_seconds = earlier_seconds + time.process_time() - started
        # Each seed has episodes of its own, so that their luck shows in the spread. All variants meet the same ones.
        score = evaluate(run.policy, self.source, self.episodes, seed=seed * self.episodes).mean()
        return Result(seed, run.history, run.policy, float(score), cpu_seconds), {}

    def run_elsewhere(self, seed: int, files: dict[str, bytes]) -> tuple[Result, dict[str, bytes]]:
        """A cluster's machine may not see the caller's disk, so the run's files travel there and back."""
        with tempfile.TemporaryDirectory() as folder:
            _write_files(Path(folder), files)
            return self.run(seed, Path(folder))[0], _read_files(Path(folder))


def _run_jobs(
    jobs: dict[Key, Job], calls: dict[str, _Variant], results: Sweep, root: Path | None, n_jobs: int, progress: bool
) -> None:
    failures, found = dict[Key, Exception](), sum(map(len, results.runs.values()))
    with progress_bar(found, found + len(jobs), "run", progress) as bar, closing(run_all(jobs, n_jobs)) as outcomes:
        for (name, seed), outcome in outcomes:
            if isinstance(outcome, Exception):
                failures[name, seed] = outcome
                bar.write(f"The variant {name!r}, seed {seed}, failed: {outcome!r}", file=sys.stderr)
            else:
                results.add(name, outcome[0])
                if root:
                    with warning_if_unsaved(folder := place_of(root, name, seed)):
                        _write_files(folder, outcome[1])
                        budget = {"steps": calls[name].options["steps"], "episodes": calls[name].episodes}
                        write_score(folder, outcome[0], name=str(name), place=list(calls).index(name), **budget)
            bar.update()
    if failures:
        ((name, seed), first), *others = [(key, failures[key]) for key in jobs if key in failures]
        first.add_note(f"In the variant {name!r}, seed {seed}.")
        for (name, seed), error in others:
            first.add_note(f"The variant {name!r}, seed {seed}, also failed: {error!r}")
        raise first


def _read_files(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in FILES if (folder / name).exists()}


def _write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, contents in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(contents)
