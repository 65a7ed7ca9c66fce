"""Summaries over seeds."""

import numpy as np

BINS = 25


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Over the first axis, without the top and bottom quarter (rounded down): of five seeds, the middle three."""
    cut = len(values) // 4
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(0)


def interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A 95% interval for the interquartile mean over the first axis: it spans those for the mean and the median.

    An interval made from the middle seeds alone, or by resampling a few, is too narrow when seeds fail or tie.
    """
    from scipy import stats  # Slow to import, and not needed to train.

    count = len(values)
    mean, margin = values.mean(0), stats.t.ppf(0.975, count - 1) * values.std(0, ddof=1) / count**0.5
    # The number of seeds below the true median is binomial, with a standard deviation of sqrt(count) / 2.
    reach = min(1.96 * count**0.5 / 2 / (count - 1), 0.5)
    ends = [mean - margin, mean + margin, *np.quantile(values, [0.5 - reach, 0.5 + reach], axis=0)]
    ends.append(interquartile_mean(values))
    return np.min(ends, axis=0), np.max(ends, axis=0)


def binned(steps: np.ndarray, values: np.ndarray, last_step: float) -> tuple[np.ndarray, np.ndarray]:
    """Means over equal stretches of a run, interpolated where a stretch has no data."""
    centers = (np.arange(BINS) + 0.5) * last_step / BINS
    if not len(steps):
        return centers, np.full(BINS, np.nan)
    bins = np.minimum(steps * BINS // last_step, BINS - 1).astype(int)
    counts, sums = np.bincount(bins, minlength=BINS), np.bincount(bins, values, minlength=BINS)
    return centers, np.interp(centers, centers[counts > 0], sums[counts > 0] / counts[counts > 0])
