"""Translates a chapter's settings into the keywords that make a peer do the same work."""

import math
from dataclasses import replace

from tests.benchmarks.speed.cases import CARTPOLE, Case

RENAMED = {
    "lam": "gae_lambda",
    "rollout_steps": "n_steps",
    "epochs": "n_epochs",
    "value_weight": "vf_coef",
    "entropy_weight": "ent_coef",
    "warmup_steps": "learning_starts",
    "actor_delay": "policy_delay",
    "smoothing_std": "target_policy_noise",
    "smoothing_clip": "target_noise_clip",
    "clip": "clip_range",
    "final_epsilon": "exploration_final_eps",
}
SAME = {"gamma", "learning_rate", "batch_size", "buffer_size", "tau", "max_grad_norm"}
SAME |= {"n_envs", "hidden", "activation", "noise_std"}  # which the peer's Trainer applies
# The only values that a peer can match, and has without being told.
IMPLIED = {
    "normalize": False,
    "target": "dqn_target",
    "updates_per_step": 1.0,
    "objective": "clipped",
    "kl_weight": 0.0,
    "saturation_weight": 0.1,  # a little work that the peers are spared
    "kl_target": 0.01,
    "next_action": "target_action",
    "target_period": 1,
    "noise_reversion": 1.0,
    "n_critics": 2,
    "temperature": None,
    "target_entropy": None,
}


def for_peer(case: Case) -> Case:
    """Takes a case with its defaults spelled out. Refuses a setting that would otherwise be left unmatched."""
    keywords: dict = {"annealed": ("learning_rate",)}
    settings = dict(case.settings)
    if settings.get("architecture") in ("Agent", "default_agent"):
        del settings["architecture"]
    if case.algorithm == "a2c" and settings["entropy_weight"] is None:
        settings["entropy_weight"] = 0.01 if case.env == CARTPOLE else 0.001
    if case.algorithm == "dqn" and settings["updates_per_step"] is None:
        del settings["updates_per_step"]
        keywords |= {"train_freq": 1, "target_update_interval": settings.pop("target_period") * settings["n_envs"]}
        keywords |= {"activation": "LeakyReLU", "exploration_fraction": 0.2}
    for name, value in settings.items():
        if name in SAME or name in RENAMED:
            keywords[RENAMED.get(name, name)] = value
        elif IMPLIED.get(name, math.nan) != value:
            raise ValueError(
                f"The peers are not told about {case.algorithm}'s {name}={value!r}. Add it to matching.py."
            )
    if case.algorithm == "sac":
        keywords["ent_coef"] = "auto_0.01"
    if case.algorithm == "a2c":
        keywords["activation"] = "Tanh" if case.env == CARTPOLE else "ReLU"
        # The chapter's loss is a sum over the rollout, and the peer's a mean.
        keywords["max_grad_norm"] /= keywords["n_steps"]
    return replace(case, settings=keywords)


def extra_parameters(case: Case, action_size: int) -> int:
    """The chapter's Gaussian A2C computes its spread from the state. The peer's keeps one number an action."""
    return case.settings["hidden"][-1] * action_size if case.algorithm == "a2c" and case.env != CARTPOLE else 0
