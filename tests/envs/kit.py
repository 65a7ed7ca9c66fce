"""Small parts that the tests of environments, networks and policies share."""

from functools import partial

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import strategies as st

from utils import Policy, Report, Sampler, Task, train
from utils.diagnosis.toy_envs import OneState

quietly = partial(train, progress=False)


def first_action(observations):
    return torch.zeros(len(observations), dtype=torch.long)


def picture(*shape):
    return Box(0, 255, shape, np.uint8)


def climb(task, *, n_envs=8, learning_rate=0.01):
    """Learns one-step tasks, with a network from `task.network`."""
    envs = task.make_envs(n_envs)
    network = task.network(task.observation_size, task.action_size, (8,), output_gain=0.01)
    optimizer = torch.optim.Adam(network.parameters(), learning_rate)
    task.keep(network=network, optimizer=optimizer)
    while True:
        policy = torch.distributions.Categorical(logits=network(envs.observations))
        step = envs.step(policy.sample())
        optimizer.zero_grad()
        (-(policy.log_prob(step.actions) * (step.rewards - step.rewards.mean())).mean()).backward()
        optimizer.step()
        yield Report(network, sampler=Sampler(network))


class Noise(OneState):
    """Shows random members of `observations`. If `masked`, it allows random choices, and fails on any other."""

    def __init__(self, observations, actions=None, masked=False, length=3):
        super().__init__(length, actions=actions)
        self.observation_space, self.masked = observations, masked

    def observe(self):
        return self.observation_space.sample()

    def reset(self, **options):
        return super().reset(**options)[0], self.info()

    def step(self, action):
        if self.masked:
            choices = np.ravel(action - self.action_space.start)
            assert all(legal[choice] for legal, choice in zip(self.legal, choices, strict=True)), "an illegal action"
        return *super().step(action)[:4], self.info()

    def info(self):
        if not self.masked:
            return {}
        counts = np.ravel(getattr(self.action_space, "nvec", None) if self.action_space.shape else self.action_space.n)
        self.legal = [self.np_random.permutation(count) <= self.np_random.integers(count) for count in counts]
        return {"action_mask": np.concatenate(self.legal)}


def random_policy(env):
    """Untrained, with the statistics of a few steps, and outputs that vary with the observation."""
    torch.manual_seed(0)
    task = Task(env)
    still = torch.zeros(1, dtype=torch.long) if task.discrete else torch.zeros(1, task.action_size)
    task.make_envs(1).collect(lambda _: still, 4)
    return Policy.snapshot(task.network(task.observation_size, task.action_size, (8,)), task)


def nested(leaves, max_leaves=2):
    def compounds(parts):
        unsorted = st.builds(lambda b, a: Dict([("b", b), ("a", a)]), parts, parts)
        return st.builds(Tuple, st.lists(parts, min_size=1, max_size=2)) | unsorted

    return st.recursive(leaves, compounds, max_leaves=max_leaves)


CHOICE = (
    st.builds(Discrete, st.integers(1, 3), start=st.integers(-2, 2))
    | st.builds(MultiBinary, st.sampled_from([2, (2, 1)]))
    | st.builds(MultiDiscrete, st.just([[2, 3]]), st.sampled_from([np.int32, np.int64]), start=st.just([[-1, 4]]))
)
AMOUNT = st.builds(
    Box,
    st.sampled_from([-np.inf, -3, 2]),
    st.sampled_from([9, np.inf]),
    st.sampled_from([(), (2,), (2, 1)]),
    st.sampled_from([np.float32, np.float64, np.int64]),
)
PICTURE = st.sampled_from([(16, 18), (2, 16, 18), (16, 18, 3), (2, 16, 18, 3)]).map(lambda shape: picture(*shape))
OBSERVATIONS, ACTIONS = nested(CHOICE | AMOUNT | PICTURE, 3), nested(CHOICE) | nested(AMOUNT)
