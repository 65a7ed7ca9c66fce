"""Every setting of the benchmark. What a case leaves out is the chapter's default."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import gymnasium as gym

BOOK, COMPILED, SB3, SBX = "book", "book, compiled", "Stable-Baselines3", "SBX"
CARTPOLE, PENDULUM, CHEETAH, PONG = "CartPole-v1", "Pendulum-v1", "HalfCheetah-v5", "ALE/Pong-v5"


@dataclass(frozen=True)
class Case:
    algorithm: str
    env: str
    steps: int  # of one timed window, or the budget of a whole run
    settings: dict[str, Any] = field(default_factory=dict)  # an activation goes by its name in torch.nn

    @property
    def name(self) -> str:
        return f"{self.algorithm} {self.env}"

    def but(self, **settings: Any) -> Self:
        return replace(self, settings=self.settings | settings)


PPO_PAPER = {"n_envs": 1, "rollout_steps": 2048, "batch_size": 64, "epochs": 10, "learning_rate": 3e-4}
OFF_POLICY_PAPERS = {"learning_rate": 3e-4, "tau": 0.005}

# A window is a whole number of rollouts, and takes Stable-Baselines3 about a second or less.
SMALL = {
    "dqn": Case("dqn", CARTPOLE, 5120),
    "ppo": Case("ppo", CARTPOLE, 8192),
    "a2c": Case("a2c", CARTPOLE, 8192),
    "ddpg": Case("ddpg", PENDULUM, 500),
    "td3": Case("td3", PENDULUM, 500),
    "sac": Case("sac", PENDULUM, 400),
}
LARGE = {
    "ppo": Case("ppo", CHEETAH, 2048, {"hidden": (64, 64), **PPO_PAPER}),
    "a2c": Case("a2c", CHEETAH, 4096, {"hidden": (200,), "learning_rate": 7e-4}),
    "ddpg": Case("ddpg", CHEETAH, 200, {"hidden": (400, 300), "batch_size": 64, **OFF_POLICY_PAPERS}),
    "td3": Case("td3", CHEETAH, 200, {"hidden": (400, 300), "batch_size": 100, **OFF_POLICY_PAPERS}),
    "sac": Case("sac", CHEETAH, 100, {"hidden": (256, 256), "batch_size": 256, **OFF_POLICY_PAPERS}),
}
# Tasks and sizes that played no part in making the code faster.
UNTUNED = {
    "ppo": Case("ppo", "Acrobot-v1", 4096, {"hidden": (128, 128), "n_envs": 16, "batch_size": 512}),
    "td3": Case("td3", "MountainCarContinuous-v0", 400, {"hidden": (32, 32), "batch_size": 64}),
    "sac": Case("sac", "Hopper-v5", 200, {"hidden": (128, 128), "batch_size": 192}),
}
SIZES = {"small": SMALL, "large": LARGE, "untuned": UNTUNED}
PICTURES = Case("ppo", PONG, 1024, {"hidden": (), "epochs": 4, "learning_rate": 2.5e-4, "entropy_weight": 0.01})
OTHERS = [
    Case("reinforce", CARTPOLE, 10_000),
    Case("sac_v", PENDULUM, 400),
    *(Case(name, CARTPOLE, 5000) for name in ("async_q", "async_sarsa", "async_nstep_q", "a3c")),
]
USUAL_RUNS = [Case("ppo", CARTPOLE, 49_152), Case("a2c", CARTPOLE, 15_000), Case("sac", PENDULUM, 5000)]
SWEPT = Case("ppo", CARTPOLE, 20_480)
WIDTHS = (64, 128, 256, 512)  # and two more beside a GPU


def make_env(name: str) -> gym.Env:
    """Every library gets Pong through Gymnasium's own wrappers, as four gray frames of 84 x 84."""
    if name != PONG:
        return gym.make(name, disable_env_checker=True)
    game = gym.make(f"ale_py:{PONG}", frameskip=1, repeat_action_probability=0.0, disable_env_checker=True)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(game), 4)
