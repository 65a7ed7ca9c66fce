"""A run's curves: the critic against the return, the panels, and plain data."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from torch import nn

from tests.probe_envs import Counter
from tests.reader_algorithm import hill_climb, weights
from utils import History, Report, load_history, show, train
from utils.diagnosis.toy_envs import OneState
from utils.envs.stepping import Tally

quiet = partial(train, progress=False)


def with_critic(task, *, worth, kind):
    """Always plays the middle action, and values every state at `worth(observation)` in the environment's units."""
    envs = task.make_envs(1, gamma=0.9)

    def value(observations):
        scales = task.scaling.scales
        return worth(observations[:, 0] * scales.spread[0] + scales.mean[0]) / task.scaling.reward_scale

    critic = (
        {"value": value} if kind == "V" else {"action_value": lambda states, actions: value(states) + actions.sum()}
    )
    action = torch.zeros(1, dtype=torch.long) if task.discrete else torch.zeros(1, 1)
    while True:
        envs.collect(lambda _: action, 10)
        yield Report(torch.zeros_like, **critic)


@pytest.mark.parametrize(("kind", "actions"), [("V", Discrete(1)), ("Q", Discrete(1)), ("Q", Box(2, 6, (1,)))])
@pytest.mark.parametrize(
    ("truncates", "worth", "predicted"),
    [
        (True, lambda t: 10 + 0 * t, 4.0951),
        (False, lambda t: 10 * (1 - 0.9 ** (5 - t)), 4.0951),
        (True, lambda t: 100 + 0 * t, 40.951),
    ],
)
def test_only_a_true_critic_predicts_the_return_and_none_moves_it(kind, actions, truncates, worth, predicted):
    history = quiet(with_critic, partial(Counter, 5, truncates, actions), steps=420, worth=worth, kind=kind).history
    assert history.curve("predicted_return")[0].tolist() == [10, 210, 410, 420]
    assert history.curve("predicted_return")[1] == pytest.approx(predicted, rel=1e-4)
    assert history.curve("discounted_return")[1] == pytest.approx(4.0951)


def test_reading_a_critic_leaves_the_training_alone():
    def reporting(task, *, critic):
        for report in hill_climb(task):
            yield Report(report.policy, critic)

    stateful = nn.Sequential(nn.BatchNorm1d(1), nn.Flatten(0))
    critics = [None, stateful, lambda states: torch.rand(len(states))]
    first, *others = (quiet(reporting, OneState, steps=20, critic=critic) for critic in critics)
    assert "predicted_return" not in first.history.names()
    for run in others:
        assert "predicted_return" in run.history.names() and torch.equal(weights(run.policy), weights(first.policy))
    assert stateful[0].training and stateful[0].num_batches_tracked == 0


def test_one_call_draws_every_curve_and_names_stay_text():
    history = History(Tally(steps=7, episodes=[(3, 1.0, None), (7, 2.0, None)]))
    history.add({"evaluation": 3.0})
    history.record({"predicted_return": 1, "discounted_return": 2, r"$\oops$": 3, "clip_fraction": np.nan}, 0.1)
    axes = history.plot(title=r"$\oops$")
    assert [ax.get_title() for ax in axes] == ["return", "Q against return", r"\$\oops\$", "clip fraction"]
    assert [line.get_ydata().tolist() for line in axes[0].lines[::2]] == [[1, 2], [3]]
    assert show("panels").data
    (ax,) = history.plot("predicted_return")
    assert [text.get_text() for text in ax.get_legend().texts] == ["predicted", "received"]
    plt.close("all")
    with pytest.raises(KeyError, match=r"no curve 'kl'.*clip_fraction"):
        history.plot("kl")


POINTS = st.lists(st.tuples(st.integers(0, 10**9), st.floats(), st.none() | st.just(1.0)), max_size=4)
METRICS = st.dictionaries(st.sampled_from(["kl", "a b", "<é>", "return"]), st.floats())


@given(episodes=POINTS, reports=st.lists(METRICS, max_size=4))
def test_a_history_survives_json(episodes, reports):
    history = History(Tally(episodes=episodes))
    for metrics in reports:
        history.tally.steps += 3
        history.record(metrics, 0.5)
    copy = History.from_data(json.loads(json.dumps(history.to_data())))
    assert (copy.names(), copy.seconds, copy.tally.steps) == (history.names(), history.seconds, history.tally.steps)
    for name in history.names():
        np.testing.assert_array_equal(copy.curve(name), history.curve(name))


def test_format_version_1_opens_and_other_files_are_refused(tmp_path):
    text = '{"format": "deep-rl-derived history", "version": 1, "steps": 9, "seconds": 0.5, "curves": {"return": '
    text += '{"steps": [4, 9], "values": [1.5, 2.5]}}}'
    (path := tmp_path / "history.json").write_text(text)
    assert np.array(load_history(path).curve()).tolist() == [[4, 9], [1.5, 2.5]]
    for other, message in [(text[:50], "damaged"), ("[]", "not a saved"), (text.replace(": 1,", ": 9,"), "version 9")]:
        path.write_text(other)
        with pytest.raises(ValueError, match=message):
            load_history(path)


def test_an_episode_that_does_not_claim_success_is_a_failure():
    history = History(Tally(episodes=[(1, 0.0, None), (2, 0.0, 1.0), (3, 0.0, None), (4, 0.0, 0.0)]))
    assert np.array(history.curve("is_success")).tolist() == [[1, 2, 3, 4], [0, 1, 0, 0]]


def test_a_metric_cannot_take_over_a_built_in_curve():
    (history := History(Tally(episodes=[(1, 5.0, None)]))).record({"return": 7}, 0.1)
    assert history.latest() == {"return": 5, "reported_return": 7, "seconds": 0.1}


def test_a_metric_must_be_one_number():
    with pytest.raises(TypeError, match="'entropy' must be one number"):
        History(Tally()).record({"entropy": torch.ones(2)}, 0.1)
