"""`info["action_mask"]`: no illegal action reaches the environment."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from torch.testing import assert_close

from tests.envs.kit import Noise, climb, first_action, picture, quietly
from tests.reader_algorithm import hill_climb
from utils import ILLEGAL, Task, evaluate, load_policy
from utils.diagnosis.toy_envs import OneState
from utils.envs.actions import Actions

SPACES = [Discrete(4, start=-1), MultiDiscrete([2, 3], start=[1, 0])]


@pytest.mark.parametrize("actions", SPACES, ids=str)
@pytest.mark.parametrize("algorithm", [climb, hill_climb])
def test_no_illegal_action_in_training_or_evaluation(algorithm, actions, tmp_path):
    env = partial(Noise, Box(0, 1, (2,)), actions, masked=True)
    quietly(algorithm, env, steps=200).policy.save(tmp_path / "policy.pt")
    policy = load_policy(tmp_path / "policy.pt")
    assert evaluate(policy, env, sample=algorithm is climb).min() == evaluate(policy, env).min() == 3
    assert evaluate(policy.act, env).min() == 3
    with pytest.raises(AssertionError, match="illegal"):
        evaluate(lambda observation: policy.act(observation), env)  # which is not shown the mask


class MaskedElsewhere(gym.Wrapper):
    def __init__(self, where):
        super().__init__(Noise(Box(0, 1, (2,)), Discrete(4), masked=True))
        self.where = where
        if where == "observation":
            self.observation_space = Dict(seen=self.env.observation_space, action_mask=Box(0, 1, (4,)))
        if where == "method":
            self.action_masks = lambda: self.latest

    def reset(self, **options):
        return self.moved(*super().reset(**options))

    def step(self, action):
        return self.moved(*super().step(action))

    def moved(self, observation, *rest):
        self.latest = rest[-1]["action_mask"]
        if self.where == "observation":
            observation = {"seen": observation, "action_mask": self.latest}
        return observation, *rest[:-1], {"action_masks": self.latest} if self.where == "plural" else {}


@pytest.mark.parametrize("parallel_envs", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("where", ["method", "plural", "observation"])
def test_a_mask_written_for_another_library_is_obeyed(where, parallel_envs):
    env = partial(MaskedElsewhere, where)
    assert evaluate(quietly(climb, env, steps=200, parallel_envs=parallel_envs).policy, env).min() == 3


def test_taxi_never_pays_the_fine_for_an_illegal_action():
    taxi = max(name for name in gym.registry if name.startswith("Taxi"))
    task = Task(taxi)
    rewards = task.make_envs(2, normalize=False).collect(lambda _: torch.tensor([4, 5]), 200).rewards
    assert rewards.min() == -1
    assert evaluate(quietly(hill_climb, taxi, steps=20).policy, taxi, 2).min() >= -200


@pytest.mark.parametrize(("extra_inputs", "extra_outputs"), [(0, 0), (0, 1), (2, 0)])
@pytest.mark.parametrize("space", [Box(0, 1), picture(16, 16)], ids=str)
def test_a_network_scores_exactly_the_illegal_actions_as_illegal(extra_inputs, extra_outputs, space):
    task = Task(partial(Noise, space, Discrete(4), masked=True))
    envs = task.make_envs(2)
    replay = envs.make_replay(9)
    for _ in range(4):
        envs.step(first_action(range(2)), store_in=replay)
    rows = torch.stack([*replay.sample(2)[::3], envs.observations])
    mask, further = rows[..., -4:], torch.rand(3, 2, extra_inputs, requires_grad=True)
    assert set(mask.unique().tolist()) == {0, 1}
    network = task.network(task.observation_size + extra_inputs, 4 + extra_outputs, (8,))
    outputs = network(torch.cat([rows, further], -1))
    assert_close(outputs > ILLEGAL, torch.cat([mask == 1, torch.ones(3, 2, extra_outputs, dtype=bool)], -1))
    assert torch.autograd.grad(outputs.sum(), further)[0].all()


@pytest.mark.parametrize(
    ("space", "mask", "legal"),
    [
        (Discrete(3), [True, False, True], [0, 2]),
        (Discrete(3), torch.tensor([0, 1, 0]), [1]),
        (Discrete(3), {"action_mask": [0, 1, 1], "prob": 1.0}, [1, 2]),
        (MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1])), [3, 5]),
        (Dict(a=Discrete(2), b=Discrete(2)), {"b": [1, 0], "a": [1, 1]}, [0, 2]),
    ],
)
def test_the_ways_to_write_a_mask(space, mask, legal):
    assert np.flatnonzero(Actions(space).read_mask(mask)).tolist() == legal


def with_masks(*masks, actions=None):
    """An episode of three steps, with a mask or None for its reset and for each step."""

    class Scripted(OneState):
        def reset(self, **options):
            return super().reset(**options)[0], self.info()

        def step(self, action):
            return *super().step(action)[:4], self.info()

        def info(self):
            return {} if masks[self.t] is None else {"action_mask": masks[self.t]}

    return partial(Scripted, 3, actions=actions)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (with_masks([1, 0], [1, 1], [0, 0]), "allows no action, at step 2"),
        (with_masks([0, 0]), "allows no action, at step 0"),
        (with_masks([1, 0], None), "some steps only, at step 1"),
        (with_masks(None, [1, 0]), "some steps only, at step 1"),
        (with_masks([1, 0, 1]), "must hold 2 zeros and ones"),
        (with_masks([0, -np.inf]), "must hold 2 zeros and ones"),
        (with_masks([1], actions=Box(0, 1)), "is for choices"),
    ],
)
def test_a_faulty_mask_is_refused(env, message):
    for use in (partial(quietly, climb, steps=99), partial(evaluate, lambda _: 0)):
        with pytest.raises(ValueError, match=message):
            use(env)


@pytest.mark.parametrize("last", [None, [0, 0]])
def test_an_episodes_last_mask_may_allow_nothing(last):
    env = with_masks([1, 0], [0, 1], [1, 0], last)
    batch = Task(env).make_envs(1).collect(first_action)
    assert batch.next_observations[:, 0, -2:].tolist() == [[0, 1], [1, 0], [1, 1]]


def test_a_policy_that_needs_masks_says_so():
    policy = quietly(climb, with_masks(*[[0, 1]] * 4), steps=8).policy
    assert [policy.act([0], mask) for mask in ([1, 0], [0, 1])] == [0, 1]
    with pytest.raises(ValueError, match="allows no action"):
        policy.act([0], [0, 0])
    with pytest.raises(ValueError, match="gives none"):
        evaluate(policy, OneState)
