"""The state of a run as data, and the way back."""

from typing import Any

import torch
from torch import Tensor, nn

from utils.envs.replay import Replay
from utils.envs.task import Task
from utils.isolation import Isolation
from utils.training.record import differences, spaces_of

Checkpoint = dict[str, Any]


def checkpoint_of(task: Task) -> Checkpoint:
    """Its tensors are the live ones."""
    kept = {name: thing.state_dict() if hasattr(thing, "state_dict") else thing for name, thing in task.kept.items()}
    return {
        "kept": kept,
        "modules": [name for name, thing in task.kept.items() if isinstance(thing, nn.Module)],
        "spaces": spaces_of(task),
        "scaling": task.scaling.state_dict(),
        "clock": {"start": task.start, "budget": task.budget, "inherited_steps": task.inherited_steps},
        "experience": task.experience,
    }


def is_finite(task: Task) -> bool:
    """A run that has diverged must not replace its last good checkpoint."""
    modules = [thing for thing in task.kept.values() if isinstance(thing, nn.Module)]
    return all(parameter.isfinite().all() for module in modules for parameter in module.parameters())


class Restorer:
    """Gives a task the state in a checkpoint: the scaling at once, and each kept thing when the algorithm names it.

    Given the run's `isolation`, it resumes. Otherwise it starts a new run from the weights and the scaling.
    """

    def __init__(self, checkpoint: Checkpoint, task: Task, isolation: Isolation | None = None) -> None:
        if found := differences(checkpoint["spaces"], spaces_of(task)):
            raise ValueError(f"The earlier run has other spaces: {found}.")
        self._isolation, self._generators = isolation, checkpoint["generators"]
        self._left = {name: checkpoint["kept"][name] for name in checkpoint["kept" if isolation else "modules"]}
        self._has_loaded = False
        task.scaling.load_state_dict(checkpoint["scaling"])
        task.on_keep = self._load
        if isolation:
            vars(task).update(checkpoint["clock"])
        else:
            task.inherited_steps = checkpoint["experience"]

    def finish(self, task: Task) -> None:
        """By its first report, the algorithm must have claimed everything."""
        task.on_keep = None
        if self._left:
            raise ValueError(f"The earlier run kept `{'`, `'.join(self._left)}`, and this algorithm does not.")
        if not self._has_loaded:
            raise ValueError(
                "The earlier run cannot resume, or start another: its algorithm names no weights with `task.keep`."
            )

    def _load(self, name: str, thing: Any) -> None:
        if self._isolation:  # after the set-up has drawn its weights
            self._isolation.set_generators(self._generators)
        elif not isinstance(thing, nn.Module):
            return
        if name not in self._left:
            raise ValueError(f"This algorithm keeps `{name}`, and the earlier run did not.")
        try:
            _load_into(thing, self._left.pop(name))
        except (RuntimeError, ValueError, KeyError, TypeError) as error:
            raise ValueError(f"The earlier run's `{name}` does not fit this algorithm's: {error}") from None
        self._has_loaded |= not isinstance(thing, Replay)


@torch.no_grad()
def _load_into(thing: Any, state: Any) -> None:
    if hasattr(thing, "load_state_dict"):
        thing.load_state_dict(state)
    elif isinstance(thing, Tensor):
        thing.copy_(state.view_as(thing))  # which, unlike the copy, does not broadcast
    else:
        for each, saved in zip(thing, state, strict=True):
            _load_into(each, saved)
