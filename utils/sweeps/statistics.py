"""Summaries over seeds."""

import numpy as np

BINS = 25


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Over the first axis, without the top and bottom quarter (rounded down): of five seeds, the middle three."""
    cut = len(values) // 4
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(0)


def interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tukey and McLaughlin's 95% interval for the interquartile mean over the first axis."""
    from scipy import stats  # Slow to import, and not needed to train.

    count, cut, ordered = len(values), len(values) // 4, np.sort(values, axis=0)
    error = ordered.clip(ordered[cut], ordered[-1 - cut]).std(0, ddof=1) * count**0.5 / (count - 2 * cut)
    margin = stats.t.ppf(0.975, count - 2 * cut - 1) * error
    return interquartile_mean(values) - margin, interquartile_mean(values) + margin


def binned(steps: np.ndarray, values: np.ndarray, last_step: float) -> tuple[np.ndarray, np.ndarray]:
    """Means over equal stretches of a run, interpolated where a stretch has no data."""
    centers = (np.arange(BINS) + 0.5) * last_step / BINS
    if not len(steps):
        return centers, np.full(BINS, np.nan)
    bins = np.minimum(steps * BINS // last_step, BINS - 1).astype(int)
    counts, sums = np.bincount(bins, minlength=BINS), np.bincount(bins, values, minlength=BINS)
    return centers, np.interp(centers, centers[counts > 0], sums[counts > 0] / counts[counts > 0])
