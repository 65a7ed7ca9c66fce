import numpy as np
import pytest
from scipy import stats

from utils.sweeps.statistics import binned, interquartile_mean, interval

SCORES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.lognormal(size=shape),
    "two humps": lambda rng, shape: rng.normal(100, 30, shape) + 350 * (rng.random(shape) < 0.5),
    "a few failures": lambda rng, shape: rng.normal(450, 30, shape) - 350 * (rng.random(shape) < 0.15),
    "capped": lambda rng, shape: np.minimum(rng.normal(540, 150, shape), 500),
}


@pytest.mark.parametrize("seeds", [5, 8, 10, 20])
@pytest.mark.parametrize("kind", SCORES)
def test_the_interval_holds_the_true_value_as_often_as_it_says(kind, seeds):
    rng = np.random.default_rng(0)
    truth = stats.trim_mean(SCORES[kind](rng, 200_000), 0.25)
    sweeps = SCORES[kind](rng, (seeds, 10_000))
    sweeps = sweeps[:, np.ptp(sweeps, axis=0) > 0]  # seeds that all tie say nothing of the spread
    low, high = interval(sweeps)
    # One time in 16, five seeds all land on one of two humps, and nothing in them tells of the other.
    assert np.mean((low <= truth) & (truth <= high)) > (0.92 if kind == "two humps" else 0.945)


@pytest.mark.parametrize("seeds", [5, 8, 10, 20])
def test_on_normal_scores_the_interval_is_little_wider_than_it_must_be(seeds):
    low, high = interval(np.random.default_rng(0).normal(size=(seeds, 2000)))
    assert np.mean(high - low) < 1.35 * 2 * stats.t.ppf(0.975, seeds - 1) / seeds**0.5


@pytest.mark.parametrize("seeds", [5, 6, 8, 20, 100])
def test_the_interval_holds_the_estimate_follows_the_units_and_has_a_width_if_the_seeds_differ(seeds):
    rng = np.random.default_rng(seeds)
    sweeps = rng.choice([0.0, 9.0, 10.0, 19.0], (seeds, 500), p=[0.1, 0.1, 0.7, 0.1])
    low, high = interval(sweeps)
    assert np.allclose(interquartile_mean(sweeps), stats.trim_mean(sweeps, 0.25))
    assert np.all((low <= interquartile_mean(sweeps)) & (interquartile_mean(sweeps) <= high))
    assert np.array_equal(high > low, np.ptp(sweeps, axis=0) > 0)
    assert np.allclose(interval(7 - 3 * rng.permutation(sweeps)), (7 - 3 * high, 7 - 3 * low))


def test_bins_average_what_falls_in_them_and_fill_the_gaps():
    centers, values = binned(np.array([1, 3, 10, 100]), np.array([0.0, 2.0, 5.0, 5.0]), 100)
    assert centers[:3].tolist() == [2, 6, 10] and values[:3].tolist() == [1, 3, 5]
