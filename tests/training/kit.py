"""A tiny algorithm that can resume, and ways to disturb it."""

import os
import signal
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from unittest.mock import patch

import numpy as np
import torch

from utils import Count, Report, train
from utils.diagnosis.toy_envs import OneState

POINTS_OF_A_SAVE = range(10)


class Levers(OneState):
    """Each episode is the same single step, so a run that starts its episodes afresh misses nothing.

    It is cut off, not terminated, so that target networks matter.
    """

    def __init__(self, actions=None):
        super().__init__(truncates=True, actions=actions, reward=lambda action: -float(np.square(action - 0.7).sum()))

    def observe(self):
        return np.float32([0.5])


def climb(task, *, hidden=(4,), n_envs: Count = 2, learning_rate=0.05, normalize=False, after_step=lambda task: None):
    envs = task.make_envs(n_envs, normalize=normalize)
    network = task.network(task.observation_size, task.action_size, hidden)
    optimizer = torch.optim.Adam(network.parameters())
    task.keep(network=network, optimizer=optimizer)
    while True:
        done = task.fraction_done
        optimizer.param_groups[0]["lr"] = learning_rate * (1 - done)
        policy = torch.distributions.Categorical(logits=network(envs.observations))
        step = envs.step(policy.sample())
        after_step(task)
        optimizer.zero_grad()
        (-(policy.log_prob(step.actions) * step.rewards).mean()).backward()
        optimizer.step()
        yield Report(network, metrics={"done": done})


quiet = partial(train, algorithm=climb, env=Levers, steps=20, progress=False)


def at_step(step, act):
    """For `after_step` or `callback`. All of these have one name, so a folder takes them for the same setting."""
    return lambda owner: act() if getattr(owner, "task", owner).steps_done == step else None


def stop_at(step):
    return lambda run: run.steps >= step


def ctrl_c(presses=1):
    for _ in range(presses):
        signal.raise_signal(signal.SIGINT)


@contextmanager
def fault_in_a_save(point, fault):
    """Calls `fault` before a file is flushed, before it is moved into place, or when half of it is written."""
    calls, save = count(), torch.save

    def before(function):
        def faulty(*args):
            if next(calls) == point:
                fault()
            return function(*args)

        return faulty

    def save_in_halves(data, path):
        save(data, path)
        os.truncate(path, path.stat().st_size // 2)
        before(save)(data, path)

    with ExitStack() as stack:
        for owner, name, faulty in [
            (os, "fsync", before(os.fsync)),
            (os, "replace", before(os.replace)),
            (torch, "save", save_in_halves),
        ]:
            stack.enter_context(patch.object(owner, name, faulty))
        yield
    assert next(calls) > point, "no save came that far"


def run_into(fault, point, folder):
    """Stops cleanly at step 10, and meets the fault in the next save, at step 12."""
    quiet(save_to=folder, callback=stop_at(10))
    with fault_in_a_save(point, fault):
        return quiet(save_to=folder, resume=True, callback=stop_at(14))
