"""A script that resumes every algorithm's folder, and writes down what each found there."""

import copy
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from tests.algorithms import CHAPTER_OF, WITH_WORKERS, briefly
from tests.chapters.features import Board, actions_for
from tests.training.kit import Levers
from utils import Task
from utils.files import plain

SYNCHRONOUS = [name for name in CHAPTER_OF if name not in WITH_WORKERS]


def rich(name, **options):
    """With scaling, pictures and, where they apply, masks."""
    actions = actions_for(name)
    return briefly(name, partial(Board, actions, pictures=True, masks=not actions.shape), steps=150, **options)


def memoryless(name, **options):
    """With nothing that new episodes could change, so that a resumed run must equal one that was left alone."""
    return briefly(name, partial(Levers, actions_for(name)), steps=200, normalize=False, **options)


def state_of(things):
    states = {name: thing.state_dict() if hasattr(thing, "state_dict") else thing for name, thing in things.items()}
    return copy.deepcopy(plain(states))


def surroundings_of(task):
    clock = [task.steps_done, task.fraction_done, task.fraction_of_life]
    return state_of({"scaling": task.scaling, "clock": clock})


def resume(name, folder):
    found, keep, make_envs = {}, Task.keep, Task.make_envs

    def watched_keep(task, **things):
        found.update(surroundings_of(task) | found)
        keep(task, **things)
        found.update(state_of(things))

    def watched_make_envs(task, *args, **kwargs):
        found.update(surroundings_of(task) | found)
        return make_envs(task, *args, **kwargs)

    with patch.multiple(Task, keep=watched_keep, make_envs=watched_make_envs):
        rich(name, save_to=folder, resume=True)
    torch.save(found, folder / "found.pt")


if __name__ == "__main__":
    for name in CHAPTER_OF:
        resume(name, Path(sys.argv[1], "rich", name))
    for name in SYNCHRONOUS:
        memoryless(name, save_to=Path(sys.argv[1], "memoryless", name), resume=True)
