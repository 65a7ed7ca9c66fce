"""Playing episodes with a finished policy."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from utils.envs.simulator import Simulator
from utils.envs.source import EnvSource, Source
from utils.envs.trials import refuse_known_statistics
from utils.isolation import Isolation
from utils.policies.policy import Policy
from utils.settings import COUNT, SWITCH, WHOLE

Player = Policy | Callable[..., Any]

STEPS_AFTER_A_CUT = 10_000


def evaluate(policy: Player, env: EnvSource, episodes: int = 20, *, seed: int = 0, sample: bool = False) -> np.ndarray:
    """The undiscounted return of each episode. `policy` may also be a function from an observation to an action.

    The episodes are played one after another in one environment, greedily unless `sample` is set. Number i is reset
    with `seed + i`, so two policies that are given one seed meet the same starts. A function with a parameter named
    `mask` is given the environment's action mask.
    """
    episodes, seed, source = COUNT.check("episodes", episodes), WHOLE.check("seed", seed), Source(env)
    returns, longest = [], 0
    # The offsets keep the global streams of the policy and the environment apart from those that `reset` may choose.
    with Isolation(seed + 2**31, dtype=source.dtype), Simulator(source, seed + 2**30) as simulator:
        for number in range(episodes):
            for _ in play(policy, simulator, seed + number, SWITCH.check("sample", sample)):
                pass
            returns.append(simulator.episode_return)
            if simulator.episode_steps < simulator.limit:
                longest = max(longest, simulator.episode_steps)
            else:  # one episode that never ended is enough to wait for
                simulator.limit = min(simulator.limit, max(STEPS_AFTER_A_CUT, 10 * longest))
    return np.array(returns)


def play(policy: Player, simulator: Simulator, seed: int, sample: bool = False) -> Iterator[None]:
    """Plays one episode, pausing after the reset and after every step."""
    if not isinstance(policy, Policy) and (sample or not callable(policy)):
        wanted = "to `sample` from" if sample else "or a function"
        raise TypeError(f"Expected a policy, such as `run.policy`, {wanted}, got {type(policy).__name__}.")
    takes_mask = False
    with suppress(TypeError, ValueError):  # a Policy has no signature, nor have some built-in functions
        takes_mask = "mask" in inspect.signature(policy).parameters  # type: ignore[arg-type]
    with torch.enable_grad():  # an environment may use autograd
        simulator.reset(seed)
        if isinstance(policy, Policy) and simulator.layout is not policy.observations:
            _fit(policy, simulator)
        yield
        ended = False
        while not ended:
            if isinstance(policy, Policy):
                (action,) = policy.choose([simulator.features], simulator.mask, sample)
            elif takes_mask:
                action = policy(simulator.observation, mask=simulator.info.get("action_mask"))
            else:
                action = policy(simulator.observation)
            ended = any(simulator.step(action)[1:])
            yield


def _fit(policy: Policy, simulator: Simulator) -> None:
    """From here on, the simulator reads its observations in the policy's layout."""
    if policy.observations.kinds() != simulator.layout.kinds() or policy.actions.space != simulator.actions.space:
        raise ValueError(
            f"{policy} does not fit this environment, which has observations in {simulator.layout.space} "
            f"and actions in {simulator.actions.space}."
        )
    if policy.observations.mask_size and simulator.mask is None:
        raise ValueError('This policy was trained with an `info["action_mask"]`, and this environment gives none.')
    simulator.layout, simulator.actions = policy.observations, policy.actions
    simulator.features = policy.observations.read(simulator.observation, simulator.mask)
    refuse_known_statistics(simulator.env)
