"""What must hold for all twelve algorithms. What the boundary does for them all is tested in tests/envs."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from tests.algorithms import BOUNDED, CHAPTER_OF, EITHER, VALUE_BASED, algorithm, briefly
from tests.reader_algorithm import weights
from tests.training.kit import ctrl_c
from utils import evaluate, load_policy, train
from utils.diagnosis.toy_envs import OneState
from utils.settings import check_settings, parameters_of

CHOICES = Discrete(3, start=-1)
UNEVEN = Box(np.array([2.0, -30.0]), np.array([6.0, 10.0]), dtype=np.float64)
UNBOUNDED = Box(-np.inf, np.inf, (2,))
CASES = [pytest.param(name, CHOICES, id=f"{name}-Discrete") for name in VALUE_BASED + EITHER]
CASES += [pytest.param(name, UNEVEN, id=f"{name}-Box") for name in EITHER + BOUNDED]
UNBOUNDED_CASES = [pytest.param(name, UNBOUNDED, id=f"{name}-unbounded") for name in EITHER]


class Awkward(OneState):
    """A coin shows as 500 or 500.2, in one float64 array that is changed in place. Each side has its best action.

    That pays 3,000, as a one-element array, and the other side's pays 0. The episode is cut off after three tosses.
    """

    def __init__(self, actions):
        super().__init__(length=3, truncates=True, actions=actions, reward=self.pay)
        self.observation_space = Dict(coin=Box(0, 1000, (1, 1), np.float64), toss=Discrete(4))
        self.shown = np.zeros((1, 1))
        boxes = [[5, -20], [3, 0]] if actions == UNEVEN else [[1.5, -1.5], [-1.5, 1.5]]
        self.best = np.array([-1, 1] if actions == CHOICES else boxes)

    def observe(self):
        self.coin = int(self.np_random.integers(2))
        self.shown[0, 0] = 500 + 0.2 * self.coin
        return {"coin": self.shown, "toss": self.t}

    def pay(self, action):
        miss = (action - self.best[self.coin]) / (self.best[0] - self.best[1])
        return np.array([3000 * (1 - np.square(miss).mean() if np.ndim(action) else miss == 0)])


@pytest.mark.parametrize(("name", "actions"), CASES)
def test_a_seed_fixes_the_run_whatever_is_done_around_it_and_the_policy_saves(name, actions, tmp_path):
    env = partial(Awkward, actions)
    plain, presses = briefly(name, env), iter([1])
    with pytest.raises(KeyboardInterrupt) as caught:
        briefly(name, env, eval_every=100, save_to=tmp_path, callback=lambda _: ctrl_c(next(presses, 0)))
    eventful = caught.value.run
    assert eventful.steps < 100
    eventful.resume()
    loaded = load_policy(tmp_path / "policy.pt")
    assert torch.equal(weights(loaded), weights(plain.policy))
    assert evaluate(loaded, env, episodes=3).tolist() == evaluate(plain.policy, env, episodes=3).tolist()
    assert not torch.equal(weights(briefly(name, env, seed=1).policy), weights(plain.policy))
    assert {"evaluation", "predicted_return", "discounted_return"} <= set(eventful.history.names())


@pytest.mark.parametrize("name", CHAPTER_OF)
def test_nan_stops_the_run_at_once_and_the_error_carries_it(name):
    def turn_bad(run):
        reported_at.append(run.steps)

    reported_at, actions = [], UNEVEN if name in BOUNDED else CHOICES
    env = partial(OneState, actions=actions, reward=lambda _: np.nan if reported_at else 1.0)
    with pytest.raises(FloatingPointError) as caught:
        briefly(name, env, callback=turn_bad)
    assert f"step {reported_at[0] + 1} of the run" in str(caught.value)
    assert weights(caught.value.run.policy).isfinite().all()


@pytest.mark.parametrize(
    ("name", "actions", "message"),
    [(name, UNEVEN, "Box.*only Discrete") for name in VALUE_BASED]
    + [(name, CHOICES, "Discrete.*only Box") for name in BOUNDED]
    + [(name, UNBOUNDED, "finite low and high") for name in BOUNDED],
)
def test_other_action_spaces_are_refused_before_any_step(name, actions, message):
    with pytest.raises(ValueError, match=message) as caught:
        train(algorithm(name), partial(OneState, actions=actions), steps=100, progress=False)
    assert caught.value.run.steps == 0


@pytest.mark.parametrize("name", CHAPTER_OF)
def test_every_setting_has_a_range_that_holds_its_default(name):
    for setting, parameter in parameters_of(algorithm(name)).items():
        negative = [] if setting == "target_entropy" else [-1, (-1,)]
        for wrong in [*negative, "1", math.nan, *([] if parameter.annotation is bool else [True])]:
            with pytest.raises(ValueError, match=f"`{setting}` must be"):
                train(algorithm(name), pytest.fail, steps=100, **{setting: wrong})
        assert check_settings(algorithm(name), {setting: parameter.default}) == {setting: parameter.default}
    with pytest.raises(ValueError, match="`gamma` must be"):
        train(algorithm(name), pytest.fail, steps=100, gamma=1.5)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "actions"), CASES + UNBOUNDED_CASES)
def test_default_settings_learn_an_awkward_environment(name, actions):
    """The best policy gets 9,000, and none that ignores the coin gets over 6,750. Workers run in processes."""
    steps = 4000 if name in BOUNDED else 10_000
    run = train(algorithm(name), partial(Awkward, actions), steps=steps, progress=False)
    score = evaluate(run.policy, partial(Awkward, actions)).mean()
    print(f"{name} {score:.0f}")
    assert score > 8400 and "predicted_return" in run.history.names()
