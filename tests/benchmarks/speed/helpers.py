"""What the helpers cost: `import utils`, `train`'s own work, evaluating, acting, saving, plotting and animating."""

import io
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial, wraps
from pathlib import Path
from typing import Any

import gymnasium as gym
import matplotlib
import numpy as np
import torch

from tests.benchmarks.speed.book_trainer import Trainer
from tests.benchmarks.speed.cases import CARTPOLE, USUAL_RUNS, Case
from tests.benchmarks.speed.options import Options
from tests.benchmarks.speed.records import Row, spread
from utils import Report, Task, animate, evaluate, load_chapter, load_policy, show, sweep, train
from utils.chapters import BOOK

IMPORT = """
import time, torch, gymnasium
started = time.{clock}()
from utils import train
print(time.{clock}() - started)
"""


def measure(options: Options) -> list[Row]:
    rows = []
    for name, unit, once in measures(options):
        if options.wants(name):
            rows.append({"name": name, "unit": unit, "values": [once() for _ in range(min(options.repeats, 3))]})
            print(f"  {name:<48}{spread(rows[-1]['values'])} {unit}", flush=True)
    return rows


def measures(options: Options) -> Iterator[tuple[str, str, Callable[[], float]]]:
    def timed(function: Callable[[], object], calls: int = 1, scale: float = 1.0) -> Callable[[], float]:
        def once() -> float:
            started = options.clock()
            for _ in range(calls):
                function()
            return scale * (options.clock() - started) / calls

        function()  # so that imports on first use are not timed
        return once

    matplotlib.use("agg")
    ppo, steps = load_chapter("policy_gradients").ppo, 2048 if options.quick else 20_000
    results = sweep({"PPO": ppo}, CARTPOLE, steps=steps, seeds=5, n_jobs=1, progress=False, device=options.device)
    policy, observation = results.runs["PPO"][0].policy, gym.make(CARTPOLE).reset(seed=0)[0]

    yield "import utils, after torch and gymnasium", "s", lambda: import_seconds(options)
    yield "load_chapter", "ms", timed(lambda: load_chapter("off_policy"), scale=1e3)
    for case in USUAL_RUNS:
        yield f"train's own share of a run: {case.algorithm}", "%", lambda case=case: overhead(case, options)
    yield "policy.act", "µs", timed(lambda: policy.act(observation), calls=5000, scale=1e6)
    yield "evaluate, 20 episodes of CartPole", "ms", timed(lambda: evaluate(policy, CARTPOLE), scale=1e3)
    module, batch = policy.as_module(), torch.zeros(1024, 4)
    yield "policy.as_module, a batch of 1,024", "µs", timed(lambda: module(batch), calls=200, scale=1e6)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy.pt")
        yield "save and load a policy", "ms", timed(lambda: (policy.save(path), load_policy(path)), scale=1e3)
    for size in (1000,) if options.quick else (1000, 1_000_000):
        yield f"a checkpoint of SAC with {size:,} transitions", "ms", partial(checkpoint_milliseconds, size)
    for parallel in (False, True):
        name = f"8 copies of a 10 ms simulator{', parallel_envs' * parallel}"
        yield name, "steps/s", partial(sleeping_rate, parallel, 8 if options.quick else 32)
    yield "plot a sweep of 5 seeds", "ms", timed(lambda: (results.plot(), show("")), scale=1e3)
    yield "animate an episode of CartPole", "ms", timed(lambda: animate(policy, CARTPOLE), scale=1e3)


class Idle(gym.Env):
    """Has HalfCheetah's sizes, and does nothing but wait."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (17,)), gym.spaces.Box(-1, 1, (6,))

    def __init__(self, seconds: float = 0.0) -> None:
        self.seconds = seconds

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return np.zeros(17), {}

    def step(self, action: Any) -> Any:
        if self.seconds:
            time.sleep(self.seconds)
        return np.zeros(17), float(action[0]), False, False, {}


def checkpoint_milliseconds(transitions: int) -> float:
    """The buffer is filled by a warm-up. Going on for one step then costs a save, and little else."""
    sac, fill = load_chapter("off_policy").sac, {"steps": transitions, "warmup_steps": transitions, "n_envs": 100}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        run = train(sac, Idle, save_to=folder, progress=False, updates_per_step=0.01, **fill)
        started = time.perf_counter()
        run.resume(steps=1)
        return 1e3 * (time.perf_counter() - started)


def sleeping_rate(parallel: bool, rollout_steps: int) -> float:
    """Once the processes have started."""
    ppo, settings = load_chapter("policy_gradients").ppo, {"rollout_steps": rollout_steps, "parallel_envs": parallel}
    with train(ppo, partial(Idle, 0.01), steps=1, progress=False, **settings) as run:
        started = time.perf_counter()
        run.resume(steps=1)
        return 8 * rollout_steps / (time.perf_counter() - started)


def import_seconds(options: Options) -> float:
    command = [sys.executable, "-c", IMPORT.format(clock=options.clock.__name__)]
    return float(subprocess.run(command, cwd=BOOK.parent, capture_output=True, check=True).stdout)


def overhead(case: Case, options: Options) -> float:
    """The percentage of a call to `train`, progress bar included, that is spent outside the algorithm's generator."""
    trainer, inside, clock = Trainer(case, 0, options.device), 0.0, options.clock
    algorithm = trainer.algorithm

    @wraps(algorithm)
    def clocked(task: Task, **settings: Any) -> Iterator[Report]:
        nonlocal inside
        resumed = clock()
        for report in algorithm(task, **settings):
            inside += clock() - resumed
            yield report
            resumed = clock()

    trainer.algorithm, trainer.keywords["progress"] = clocked, True
    with redirect_stdout(io.StringIO()):
        started = clock()
        trainer.advance(case.steps // 10 if options.quick else case.steps)
        return 100 * (1 - inside / (clock() - started))
