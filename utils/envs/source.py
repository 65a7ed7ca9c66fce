"""What makes the user's environment, and the checks that a new one must pass."""

import inspect
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import torch

OLD_GYM = (
    "This environment follows the old Gym interface. Subclass gymnasium.Env, have `reset(self, *, seed=None, "
    "options=None)` return (observation, info), and `step` return (observation, reward, terminated, truncated, info)."
)


class Source:
    """Makes the environment when called. `dtype` is the default that its author's own PyTorch code expects."""

    def __init__(self, env: "EnvSource") -> None:
        self.given: EnvSource = env.given if isinstance(env, Source) else env
        self.dtype: torch.dtype = env.dtype if isinstance(env, Source) else torch.get_default_dtype()
        _refuse_vector(env := self.given)
        if not isinstance(env, str) and not callable(env):
            raise TypeError(
                f"Expected an id or a function that makes the environment, got an instance of {type(env).__name__}. "
                'Several copies are needed: pass "CartPole-v1", MyEnv or lambda: MyEnv(...).'
            )
        self.factory = partial(gym.make, env, disable_env_checker=True) if isinstance(env, str) else env
        try:
            inspect.signature(self.factory).bind()
        except TypeError as error:
            raise TypeError(f"The environment cannot be made, {error}: pass lambda: MyEnv(...).") from None

    def __call__(self) -> gym.Env:
        _refuse_vector(env := self.factory())
        if env is None:
            raise TypeError("The function that makes the environment gave None: it must `return` the environment.")
        if not isinstance(env, gym.Env):
            raise TypeError(f"Expected a gymnasium.Env, got {type(env).__name__}. From Gym? {OLD_GYM}")
        if isinstance(self.given, str) and type(inner := getattr(env, "env", None)) is gym.wrappers.OrderEnforcing:
            vars(env)["env"] = inner.env  # a Simulator always resets first, so this check at every step can go
        return env


EnvSource = str | Callable[[], gym.Env]


def layers_of(env: gym.Env) -> list[gym.Env]:
    """The wrappers, from the outside in, and then the environment itself."""
    return [env, *layers_of(env.env)] if isinstance(env, gym.Wrapper) else [env]


def check_interface(env: gym.Env) -> None:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise TypeError(f"The environment must set `self.{name}` to a space from gymnasium.spaces.")
    # Wrappers, those of gymnasium.make included, always pass `options`.
    keywords = ["seed"] if env is env.unwrapped else ["seed", "options"]
    try:
        inspect.signature(env.unwrapped.reset).bind(**dict.fromkeys(keywords))
    except TypeError:
        raise TypeError(f"`reset` must accept `{'` and `'.join(keywords)}`. {OLD_GYM}") from None


def _refuse_vector(env: object) -> None:
    if isinstance(env, gym.vector.VectorEnv):
        raise TypeError("This is a vector environment. Pass what makes a single one, and set `n_envs` for copies.")
