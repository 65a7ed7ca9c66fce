"""Trains an algorithm on each rung of the ladder, and says where it first goes wrong."""

import math
import textwrap
import traceback
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from utils.diagnosis.ladder import GAMMA, LADDER, MOST_ENTROPY, TEMPERATURE, Observation, Rung
from utils.diagnosis.toy_envs import ACTIONS, CHOICES, POINTS, OneState
from utils.envs.source import EnvSource
from utils.settings import COUNT, WHOLE, check_device, parameters_of
from utils.training.runs import Run
from utils.training.starting import Algorithm, sort_keywords, train

VALUE_MARGIN = 0.25  # half of the smallest gap between a right answer and a well-known wrong one
ACTION_MARGIN = 0.1  # how far from 0 a continuous action must lean, the right way
LEAST_STEPS = 600  # of learning, on each rung
SECOND_TRY = 4  # times as many steps
NO_BOOTSTRAP = "The algorithm waits for whole episodes, and does not bootstrap. If it should, this is a fault."
CRASH = (
    "`raise diagnosis.error` shows the traceback. If the algorithm is meant for one kind of action only, begin it "
    'with `task.require("discrete")` or `task.require("bounded continuous")`.'
)


@dataclass(repr=False)
class Diagnosis:
    """What `diagnose` found. Displayed, it is the report.

    `failed` is the name of the first rung that failed, or None, and `error` is the exception, if that was a crash.
    `skipped` maps the name of each rung or kind of action that did not apply to the reason.
    """

    failed: str | None = None
    error: Exception | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        """Whether every rung that applies was passed."""
        return self.failed is None

    def __repr__(self) -> str:
        verdict = "Every rung that applies was passed." if self.passed else f'The rung "{self.failed}" failed.'
        return "\n".join([verdict, *self.lines])

    def _add(self, label: str, *texts: str) -> None:
        for text in texts:
            self.lines += textwrap.wrap(
                text, 88, initial_indent=f"{label:9}", subsequent_indent=" " * 9, break_on_hyphens=False
            )
            label = ""

    def _skip(self, name: str, reason: str) -> None:
        self.skipped[name] = reason
        self._add("skipped", f"{name}: {reason}")


class Reading(NamedTuple):
    right: bool
    text: str


def diagnose(
    algorithm: Algorithm, *, seed: int = 0, device: str = "cpu", steps: int | None = None, **settings: Any
) -> Diagnosis:
    """Trains `algorithm` on a ladder of tiny tasks with known answers, up to the first wrong answer or crash.

    Other keywords go to the algorithm, except that the ladder sets `gamma`, and on its last rung `temperature`.
    `steps` is the budget of a rung, which by default suits the size of the algorithm's batches. A rung fails only if a
    second try, four times as long, fails too. A bare `raise NotImplementedError` marks a stub, and is raised again.
    """
    check_device(device)
    steps = None if steps is None else COUNT.check("steps", steps)
    algorithm, settings, builders = sort_keywords(algorithm, settings, network=None, encoder=None)
    patient = _Patient(algorithm, settings | builders, WHOLE.check("seed", seed), device)
    diagnosis, name = Diagnosis(), "start"
    try:
        pilots = patient.pilots(diagnosis)
        for rung in LADDER:
            # Values do not depend on the kind of action, so one kind is enough for them.
            for kind in list(pilots)[: None if rung.aims else 1]:
                name = rung.name
                if not patient.climb(rung, kind, pilots[kind], steps, diagnosis):
                    diagnosis.failed = name
                    return diagnosis
    except Exception as error:
        if isinstance(error, NotImplementedError) and not error.args:
            raise
        diagnosis.failed, diagnosis.error = name, error
        diagnosis._add("CRASHED", f"{name}: {_describe(error)}", CRASH)
    return diagnosis


class _Patient:
    """An algorithm with its settings. `known` holds its defaults too."""

    def __init__(self, algorithm: Algorithm, settings: dict[str, Any], seed: int, device: str) -> None:
        self.known = {name: each.default for name, each in parameters_of(algorithm).items()} | settings
        settings = settings | ({"gamma": GAMMA} if "gamma" in self.known else {})
        self.algorithm, self.seed = algorithm, seed
        self.keywords: dict[str, Any] = {"seed": seed, "device": device, "progress": False} | settings

    def train(self, env: EnvSource, steps: int, **settings: Any) -> Run:
        # On several rungs no action is better than another, and a policy that stays as it was is no cause for alarm.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The policy is untrained")
            with train(self.algorithm, env, steps=steps, **self.keywords | settings) as run:
                return run

    def pilots(self, diagnosis: Diagnosis) -> dict[str, Run]:
        """A run up to the first report, for each kind of action with which the algorithm can take a step."""
        runs, refusals = {}, {}
        for kind, actions in ACTIONS.items():
            try:
                runs[kind] = self.train(partial(OneState, actions=actions), steps=1)
            except Exception as error:
                if not hasattr(error, "run") or error.run.steps:
                    raise
                refusals[kind] = error
        if not runs:
            # Of two errors, one may only be the refusal of a kind that the algorithm was never meant for.
            raise min(refusals.values(), key=lambda error: isinstance(error, ValueError) and "action" in str(error))
        for kind, refusal in refusals.items():
            diagnosis._skip(f"{kind} actions", str(refusal).partition("\n")[0])
        return runs

    def budget(self, pilot: Run) -> int:
        """Larger batches need fewer updates, but more steps. With replay, a batch is one step in each environment."""
        warmup = self.known.get("warmup_steps")
        batch = pilot.steps if warmup is None else self.known.get("n_envs", 1)
        return (warmup or 0) + max(LEAST_STEPS, round(350 * math.sqrt(batch)))

    def climb(self, rung: Rung, kind: str, pilot: Run, steps: int | None, diagnosis: Diagnosis) -> bool:
        """Adds the rung's lines to the diagnosis, and says whether to go on."""
        if reason := self.reason_to_skip(rung, pilot):
            diagnosis._skip(rung.name, reason)
            return True
        steps, soft = steps or self.budget(pilot), "temperature" in rung.needs
        title, env = f"{rung.name}, {kind}" if rung.aims else rung.name, partial(rung.env, actions=ACTIONS[kind])
        settings: dict[str, Any] = {"temperature": TEMPERATURE} if soft else {}
        if isinstance(warmup := self.known.get("warmup_steps"), int):
            settings["warmup_steps"] = min(warmup, max(steps - LEAST_STEPS, steps // 2))
        for seed, budget in enumerate([steps, SECOND_TRY * steps], start=self.seed):
            run = self.train(env, budget, seed=seed, **settings)
            readings = [*self.read_values(run, rung.values, soft), *_read_actions(run, rung.aims)]
            if all(reading.right for reading in readings):
                diagnosis._add("passed", title)
                return True
            if self.learned_whole_returns(run, rung, kind):
                diagnosis._skip(rung.name, NO_BOOTSTRAP)
                return True
        diagnosis._add("FAILED", f"{title}: {rung.task}", *(reading.text for reading in readings))
        diagnosis._add("meaning", rung.meaning, f"If the algorithm is only slow, raise `steps` from {steps}.")
        return False

    def reason_to_skip(self, rung: Rung, pilot: Run) -> str | None:
        if rung.values and not _critics(pilot):
            return "The algorithm reports no critic."
        missing = [f"`{name}`" for name in rung.needs if name not in self.known]
        return f"The algorithm has no setting {' or '.join(missing)}." if missing else None

    def learned_whole_returns(self, run: Run, rung: Rung, kind: str) -> bool:
        """Values without a bootstrap are a fault, unless the algorithm never learns in the middle of an episode."""
        if not rung.without_bootstrap or not all(right for right, _ in self.read_values(run, rung.without_bootstrap)):
            return False
        length = 211  # a prime, so that no rollout of a round length ends with an episode
        return self.train(partial(OneState, length, True, ACTIONS[kind]), steps=1).steps % length == 0

    def read_values(self, run: Run, values: Mapping[Observation, float], soft: bool = False) -> Iterator[Reading]:
        """A `soft` rung's answer includes the entropy bonus. On the others, a soft critic is allowed one."""
        bonus = (TEMPERATURE if soft else self.temperature(run)) * MOST_ENTROPY / (1 - GAMMA)
        for critic in _critics(run):
            for observation, value in values.items():
                seen = run.value(observation, run.policy.act(observation) if critic == "Q" else None)
                # Q leaves out the entropy of the first action.
                highest = value + bonus * (GAMMA if critic == "Q" else 1)
                lowest = highest if soft else value
                expected = f"{lowest:.2f}" + (f" to {highest:.2f}" if highest > lowest + 0.05 else "")
                right = lowest - VALUE_MARGIN < seen < highest + VALUE_MARGIN
                yield Reading(right, f"{critic} at {list(observation)}: expected {expected}, saw {seen:z.2f}")

    def temperature(self, run: Run) -> float:
        try:
            return float(run.history.curve("temperature")[1][-1])
        except KeyError:
            return self.known.get("temperature") or 0.0


def _critics(run: Run) -> list[str]:
    return [name for name, kind in {"V": "value", "Q": "action_value"}.items() if getattr(run.report, kind) is not None]


def _read_actions(run: Run, aims: Mapping[Observation, int]) -> Iterator[Reading]:
    for observation, aim in aims.items():
        seen, where = run.policy.act(observation), f"action at {list(observation)}"
        if run.task.discrete:
            yield Reading(seen == CHOICES[aim], f"{where}: expected {CHOICES[aim]}, saw {seen}")
        else:
            right, shown = (seen * np.sign(POINTS[aim]) > ACTION_MARGIN).all(), seen.astype(float).round(2).tolist()
            yield Reading(bool(right), f"{where}: expected it to lean toward {POINTS[aim].tolist()}, saw {shown}")


def _describe(error: Exception) -> str:
    """The error, and the last line of the algorithm's own code that ran."""
    frames = zip(traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__), strict=True)
    own = [
        f" (in `{summary.name}`: {summary.line or f'line {summary.lineno}'})"
        for (frame, _), summary in frames
        if frame.f_globals.get("__name__", "").partition(".")[0] not in {"utils", "torch", "numpy", "gymnasium"}
    ]
    return f"{type(error).__name__}: {error}{own[-1] if own else ''}"
