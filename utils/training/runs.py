"""Drives an algorithm: the step budget, progress, evaluation, saving and stopping."""

import json
import signal
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from utils.envs.task import Task
from utils.envs.trials import check_separate
from utils.isolation import Isolation
from utils.policies.evaluation import evaluate
from utils.policies.policy import Policy, read_policy
from utils.progress import progress_bar
from utils.settings import COUNT
from utils.training import signals
from utils.training.checkpoints import Checkpoint, Restorer, checkpoint_of, is_finite
from utils.training.checkups import Checkups, weights_of
from utils.training.folder import POLICY, RunFolder, read_checkpoint
from utils.training.history import History
from utils.training.report import Report, estimate

MOST_IDLE_REPORTS = 10_000
UNUSED = {
    "network": "builds no network with `task.network` or `task.head`",
    "encoder": "builds no network with `task.network` or `task.encoder`",
    "compile": "marks no update with `@task.compile`. A captured update needs batches of one shape, which whole "
    "episodes, and rollouts that stop at an episode's end, do not have",
}


class Run:
    """A training run, made by `train`, which can go on from where it stopped. Leaving `with` closes it.

    Its curves are in `history`, `task` is what the algorithm was given, and `interrupted` says whether Ctrl-C ended it.
    """

    def __init__(
        self,
        task: Task,
        history: History,
        reports: Iterator[Report],
        isolation: Isolation,
        restorer: Restorer | None,
        folder: RunFolder | None,
        progress: bool,
        eval_every: int | None,
        callback: Callable[["Run"], Any] | None,
    ) -> None:
        self.task, self.history, self.interrupted = task, history, False
        self._reports, self._isolation, self._restorer = reports, isolation, restorer
        self._folder, self._progress, self._eval_every, self._callback = folder, progress, eval_every, callback
        self._checkups, self._idle_reports, self._ended_by = Checkups(task, history), 0, ""
        self._report: Report | None = None
        self._policy: Policy | None = None

    def __repr__(self) -> str:
        return f"Run({self.steps:,} steps, latest return {self.history.latest_return():.4g})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def steps(self) -> int:
        """The environment steps taken so far, over all copies of the environment."""
        return self.task.steps_done

    @property
    def report(self) -> Report:
        """What the algorithm last yielded. Its networks are the live ones, which further training changes."""
        if self._report is None:
            raise RuntimeError("The algorithm has made no report in this process, so there is no network to read.")
        return self._report

    @property
    def policy(self) -> Policy:
        """The policy as it was at the latest report, never the best one seen."""
        if not (self._policy or self._report) and self._restorer and self._folder:  # it was found finished
            self._policy = read_policy(self._folder.path / POLICY, self.task.builders, strict=False)
        self._policy = self._policy or Policy.snapshot(self.report.policy, self.task, self.report.sampler)
        return self._policy

    def value(self, observation: Any, action: Any = None, mask: Any = None) -> float:
        """The algorithm's estimate of V(observation), or of Q(observation, action), in the environment's units."""
        actions = self.task.actions
        features = self.task.observations.read(observation, None if mask is None else actions.read_mask(mask))
        return estimate(self.report, self.task, features, None if action is None else actions.from_env(action))

    def plot(self, *names: str, title: str = "") -> np.ndarray:
        """Draws all the run's curves, or those named, as small panels. Returns a flat array of Matplotlib axes."""
        return self.history.plot(*names, title=title)

    def checkpoint(self) -> Checkpoint:
        """What checkpoint.pt holds, and `start_from` reads. Its tensors are the live ones."""
        if self._report is None and self._folder:
            return read_checkpoint(self._folder.path)
        history, generators = json.dumps(self.history.to_data()), self._isolation.generators()
        return checkpoint_of(self.task) | {"history": history, "generators": generators}

    def close(self) -> None:
        """Closes the environments and ends their processes. The policy and the curves remain, but it cannot resume."""
        self._ended_by = self._ended_by or "closed"
        if isinstance(self._reports, Generator):
            self._reports.close()
        self.task.close()

    def resume(self, steps: int | None = None) -> Self:
        """Trains on, in place: for `steps` more, or else to the end of a budget that was cut short.

        After a finished run, the step size decays anew over the added steps. An unfinished one keeps its schedule.
        """
        if self._ended_by:
            raise RuntimeError(f"This run was {self._ended_by}. With `save_to`, `train(..., resume=True)` goes on.")
        task, folder, is_finished = self.task, self._folder, self.steps >= self.task.budget
        if steps is None and is_finished and not self.interrupted:
            raise ValueError("This run has spent its budget. Say how many more `steps` to take.")
        until = task.budget if steps is None else self.steps + COUNT.check("steps", steps)
        if is_finished:
            task.start = self.steps
        task.budget, self.interrupted = max(task.budget, until), False
        stops = [signal.SIGINT, signal.SIGTERM] if folder else [signal.SIGINT]
        try:
            with signals.deferred(*stops) as received, folder.writing() if folder else nullcontext(), self._isolation:
                try:
                    self._train(until, received)
                finally:
                    self._save()
        except (Exception, KeyboardInterrupt) as error:
            error.run, self.interrupted = self, isinstance(error, KeyboardInterrupt)  # type: ignore[union-attr]
            if self._report is not None:
                error.add_note(self._how_to_go_on())
            if self._ended_by:
                self.close()
            raise
        return self

    def _how_to_go_on(self) -> str:
        note = f"Training stopped at step {self.steps:,}. The run is this error's `.run`, which in a notebook is "
        note += "`sys.last_value.run`." + ("" if self._ended_by else " `run.resume()` goes on with it.")
        return note + (" The same call with `resume=True` goes on from its folder." if self._folder else "")

    def _train(self, until: int, signals_received: list[int]) -> None:
        with progress_bar(self.steps, until, "step", self._progress) as bar, torch.enable_grad():
            shown, stop = 0.0, False
            while self.steps < until and not stop:
                self._advance()
                stop = self._call_back() or bool(signals_received)
                if time.monotonic() > shown + 0.2 or self.steps >= until or stop:
                    shown = time.monotonic()
                    bar.set_postfix_str(f"return {self.history.latest_return():.4g}", refresh=False)
                    bar.update(min(self.steps, until) - bar.n)
        if self.steps >= self.task.budget and not signals_received:
            self._checkups.conclude(self.report)

    def _advance(self) -> None:
        task, before, started = self.task, self.steps, time.perf_counter()
        self._ended_by, self._policy = "stopped in the middle of an update", None
        # New scales change the policy: too much for a skill taken over, and for the small steps late in a run.
        task.scaling.settled = task.fraction_done >= 0.5 or task.inherited_steps > 0
        if not isinstance(report := next(self._reports, None), Report):
            raise TypeError(f"An algorithm must yield a Report for as long as it is asked to, got {report!r}.")
        self._idle_reports = self._idle_reports + 1 if self.steps == before else 0
        if self._idle_reports > MOST_IDLE_REPORTS:
            raise RuntimeError("The algorithm keeps reporting without taking a step in `task.make_envs(...)`.")
        if self._report is None:
            self._check_set_up(report)
        self._ended_by, self._report = "", report
        self.history.record(report.metrics, time.perf_counter() - started)
        if self.steps >= min(self._checkups.due, task.budget):
            self._checkups.examine(report)
        if self._eval_every and self.steps // self._eval_every > before // self._eval_every:
            self.history.add({"evaluation": evaluate(self.policy, task.source).mean()})
        if self._folder and self._folder.is_due():
            self._save()

    def _check_set_up(self, report: Report) -> None:
        """Nothing that was asked for may be passed over in silence."""
        for name, given in (self.task.builders | {"compile": self.task.compiler}).items():
            if given and name not in self.task.used:
                raise ValueError(f"`{name}` cannot be used, because this algorithm {UNUSED[name]}.")
        if self._restorer:
            self._restorer.finish(self.task)
        if self._eval_every and len(self.task._simulators) == 1 and not self.task.parallel_envs:
            check_separate(self.task.source)  # evaluation is about to make a second copy
        if self._folder and self._folder.needs_policy and not isinstance(report.policy, nn.Module):
            raise ValueError("`save_to` cannot save this policy, which is a plain function. Report an nn.Module.")

    def _call_back(self) -> bool:
        if self._callback is None:
            return False
        with self._isolation:  # back to the caller's random numbers, so that a callback cannot change the training
            answer = self._callback(self)
        return answer is True or answer is np.True_

    def _save(self) -> None:
        if self._folder and self._report is not None:
            is_sound = is_finite(self.task) and weights_of(self.report.policy).isfinite().all()
            self._folder.save(self.history, (self.policy, self.checkpoint()) if is_sound else None)
