"""`train`: checks what it is given, and sets up a run."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import torch

from utils.envs.source import EnvSource, Source
from utils.envs.task import Task
from utils.files import PathLike
from utils.isolation import Isolation
from utils.networks import Builder
from utils.policies.policy import Policy
from utils.settings import (
    COUNT,
    FUNCTION,
    SWITCH,
    WHOLE,
    check_device,
    check_settings,
    fitted_warmups,
    parameters_of,
    unbind,
)
from utils.training.checkpoints import Checkpoint, Restorer
from utils.training.folder import CHECKPOINT, RunFolder, check_record, read_checkpoint
from utils.training.history import History
from utils.training.record import record_of
from utils.training.report import Report
from utils.training.runs import Run

Algorithm = Callable[..., Iterator[Report]]


def train(
    algorithm: Algorithm,
    env: EnvSource,
    *,
    steps: int,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: bool = True,
    eval_every: int | None = None,
    save_to: PathLike | RunFolder | None = None,
    resume: bool = False,
    start_from: Run | PathLike | Checkpoint | None = None,
    callback: Callable[[Run], Any] | None = None,
    parallel_envs: bool = False,
    compile: bool = False,
    network: Builder | None = None,
    encoder: Builder | None = None,
    **settings: Any,
) -> Run:
    """Trains until the first report at or past `steps` environment steps. Other keywords go to the algorithm.

    Ctrl-C stops at the next report, saves, and raises KeyboardInterrupt. That carries the run as `.run`, as does any
    error raised in training.

    :param env: A Gymnasium id, or a class or function that makes a new environment each time it is called.
    :param eval_every: Plays 20 greedy episodes every so many steps, which does not change the training.
    :param save_to: A folder for the policy, the curves and a checkpoint, written as the run goes and when it stops.
    :param resume: Goes on from that folder's checkpoint, if it has one, to `steps` in all.
    :param start_from: An earlier run, or its folder, whose weights and scaling the new run begins with.
    :param callback: Is called with the run after each report. Returning True stops the run, which can resume.
    :param parallel_envs: Gives each copy of the environment its own process.
    :param compile: Captures the algorithm's update as one graph.
    :param network: `network(inputs, outputs)` builds a module to take the place of each MLP.
    :param encoder: `encoder(shape)` builds a module from an observation, or from each picture in it, to features.
    """
    steps, seed, device = COUNT.check("steps", steps), WHOLE.check("seed", seed), check_device(device)
    eval_every = None if eval_every is None else COUNT.check("eval_every", eval_every)
    callback = None if callback is None else FUNCTION.check("callback", callback)
    for name, value in {
        "progress": progress,
        "resume": resume,
        "parallel_envs": parallel_envs,
        "compile": compile,
    }.items():
        SWITCH.check(name, value)
    if resume and save_to is None:
        raise ValueError("`resume=True` goes on from a folder, so it needs `save_to`.")
    algorithm, settings, builders = sort_keywords(algorithm, settings, network=network, encoder=encoder)
    folder = save_to if isinstance(save_to, RunFolder | None) else RunFolder(save_to, resume)
    source, isolation = Source(env), Isolation(seed, device)
    with isolation:
        task = Task(source, seed=seed, device=device, parallel_envs=parallel_envs, **builders)
    if compile:
        from utils.training.compilation import compiled  # Slow to import.

        task.compiler = compiled
    history, restorer = History(task.tally), None
    if folder:
        folder.record = record_of(algorithm, settings, task)
        check_record(folder.path, folder.record)
    if folder and (folder.path / CHECKPOINT).exists():
        restorer = Restorer(checkpoint := read_checkpoint(folder.path), task, isolation)
        history = History.from_data(json.loads(checkpoint["history"]))
        task.tally = history.tally
        del checkpoint  # which may be large, and would otherwise be held for the whole run
        print(f"Found a checkpoint at step {task.steps_done:,} of {steps:,} in {folder.path.name}.")
    elif start_from is not None:
        if isinstance(start_from, Policy):
            raise TypeError("`start_from` takes a run or its folder. A policy alone has no critic to start from.")
        earlier = start_from.checkpoint() if isinstance(start_from, Run) else start_from
        restorer = Restorer(earlier if isinstance(earlier, dict) else read_checkpoint(earlier), task)
    with isolation:
        reports = algorithm(task, **fitted_warmups(algorithm, steps) | settings)
    if not isinstance(reports, Iterator):
        raise TypeError("An algorithm is a generator function: it must `yield Report(...)` after each update.")
    run = Run(task, history, reports, isolation, restorer, folder, progress, eval_every, callback)
    return run.resume(steps - run.steps) if steps > run.steps else run


def sort_keywords(
    algorithm: Algorithm, settings: dict[str, Any], **builders: Any
) -> tuple[Algorithm, dict[str, Any], dict[str, Any]]:
    """The bare algorithm, its checked settings, and the builders that are the task's. `partial` may have bound any."""
    algorithm, bound = unbind(algorithm)
    settings = bound | settings | {name: builder for name, builder in builders.items() if builder is not None}
    for_task = {
        name: settings.pop(name) for name in builders if name in settings and name not in parameters_of(algorithm)
    }
    return algorithm, check_settings(algorithm, settings), for_task
