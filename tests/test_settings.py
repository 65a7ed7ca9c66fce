"""The ranges of settings. That all of the book's algorithms declare them is tested in tests/chapters."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import cloudpickle
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import utils
from tests.training.kit import quiet
from utils import Count, Fraction, Limit, NonNegative, Number, Positive, Warmup, Widths
from utils.settings import check_settings, fitted_warmups

if TYPE_CHECKING:
    from utils import Task


def checked(annotation, value):
    def algorithm(task, *, setting=None):
        pass

    algorithm.__annotations__["setting"] = annotation
    return check_settings(algorithm, {"setting": value})["setting"]


@pytest.mark.parametrize(
    ("annotation", "accepted", "refused"),
    [
        (Count, [1, 1e5, np.int32(3)], [0, 2.5, math.inf]),
        (Warmup, [0, 1e3], [-1, 0.5, math.inf]),
        (Fraction, [0, 1, np.float32(0.5)], [-1e-9, 1.001]),
        (Positive, [1e-30, 7], [0, math.inf]),
        (Limit, [0.1, math.inf], [0, -math.inf]),
        (NonNegative, [0, 2], [-1e-9, math.inf]),
        (Number, [-3, 0], [math.inf, -math.inf]),
        (Widths, [(), (64,)], [64, (0,), (6.5,), "64"]),
        (Callable[[int], int], [abs, int], [1, "relu"]),
        (type[torch.nn.Module], [torch.nn.ReLU, partial(torch.nn.ELU, 2)], ["relu"]),
    ],
)
def test_each_range_and_its_optional_form(annotation, accepted, refused):
    for form in (annotation, annotation | None):
        assert [checked(form, value) for value in accepted] == accepted
        for value in [*refused, math.nan, "1", True, 1j]:
            with pytest.raises(ValueError, match="`setting` must be"):
                checked(form, value)
    assert checked(annotation | None, None) is None
    with pytest.raises(ValueError, match="`setting` must be"):
        checked(annotation, None)


def test_a_switch_is_a_real_bool():
    assert checked(bool, np.False_) is False and checked(bool | None, True) is True
    for value in ("False", 0, 1, None):
        with pytest.raises(ValueError, match="True or False"):
            checked(bool, value)


@given(st.integers(1, 2**53), st.sampled_from([int, float, np.int64, np.float64]))
def test_a_count_arrives_as_an_int(number, kind):
    count = checked(Count, kind(number))
    assert count == number and type(count) is int


def written_as_text(
    task: "Task",
    *,
    gamma: "Fraction" = 0.9,
    rate: "utils.Positive | None" = None,
    warmup_steps: "Warmup" = 100,
    normalize: "bool" = True,
    other: "Task | None" = None,
):
    """As `from __future__ import annotations` leaves them."""


def sent_to_another_process(function):
    copy = type(function)(function.__code__, {"__name__": "__main__"})
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    return cloudpickle.loads(cloudpickle.dumps(copy))


@pytest.mark.parametrize("algorithm", [written_as_text, sent_to_another_process(written_as_text)])
def test_annotations_written_as_text_count_too(algorithm):
    for name, value in {"gamma": 2, "rate": -1, "warmup_steps": -1, "normalize": "False"}.items():
        with pytest.raises(ValueError, match=f"`{name}` must be"):
            check_settings(algorithm, {name: value})
    assert check_settings(algorithm, {"rate": None, "other": 3}) == {"rate": None, "other": 3}
    assert fitted_warmups(algorithm, 50) == {"warmup_steps": 25}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rte": 1}, "no setting `learning_rte`. Did you mean `learning_rate`"),
        ({"steps": 0}, "`steps` must be"),
        ({"steps": "10"}, "`steps` must be"),
        ({"seed": -1}, "`seed` must be"),
        ({"n_envs": 2.5}, "`n_envs` must be"),
        ({"algorithm": partial(written_as_text, gamma=1.5)}, "`gamma` must be between 0 and 1"),
        ({"eval_every": 0}, "`eval_every` must be"),
        ({"callback": [print]}, "`callback` must be"),
        ({"compile": "False"}, "`compile` must be"),
        ({"device": "gpu"}, "`device`"),
        pytest.param({"device": "cuda"}, "`device`", marks=pytest.mark.skipif(torch.cuda.is_available(), reason="GPU")),
    ],
)
def test_train_names_a_bad_setting_before_the_environment_is_made(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quiet(env=pytest.fail, **options)
