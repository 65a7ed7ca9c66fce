"""SBX, the JAX version of Stable-Baselines3."""

from typing import Any

import jax
import sbx

from tests.benchmarks.speed import sb3_trainer


class Trainer(sb3_trainer.Trainer):
    library = sbx

    def activation(self, name: str) -> Any:
        return getattr(jax.nn, name.lower().replace("leaky", "leaky_"))

    def finish(self) -> None:
        """SBX reads its losses after every update, so nothing is left queued."""

    def count_updates(self, steps: int) -> list[tuple[int, int]]:
        before = [int(state.step) for state in self.train_states()]
        self.advance(steps)
        states = zip(self.train_states(), before, strict=True)
        return [(leaf.size, int(state.step) - at) for state, at in states for leaf in jax.tree.leaves(state.params)]

    def train_states(self) -> list[Any]:
        attributes = vars(self.model.policy) | vars(self.model)
        return [
            attributes[name] for name in ("actor_state", "qf_state", "vf_state", "ent_coef_state") if name in attributes
        ]
