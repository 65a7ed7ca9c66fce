"""What a sweep found: scores with intervals, as a table or as curves."""

import html
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from utils.plots.figures import colors_for, figure, in_thousands, plain
from utils.policies.policy import Policy
from utils.sweeps.statistics import binned, interquartile_mean, interval
from utils.training.history import History

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SEEDS_FOR_AN_INTERVAL = 5
LABELS = {"return": "return of training episodes", "evaluation": "return of greedy episodes"}


class Result(NamedTuple):
    """One finished run of a sweep."""

    seed: int
    history: History
    policy: Policy
    score: float  # the mean return of the final policy's greedy episodes
    cpu_seconds: float = 0.0  # spent in `train` by the process that called it


@dataclass(repr=False)
class Sweep:
    """`runs` maps each variant's name to its results, in order of seed. Displayed, it is a table of scores."""

    runs: dict[str, list[Result]]

    def add(self, name: str, result: Result) -> None:
        """Files one more run under a variant's name."""
        self.runs[name] = sorted([*self.runs.get(name, []), result], key=lambda run: run.seed)

    def select(self, *names: str) -> "Sweep":
        """A sweep of only these variants, in this order."""
        return Sweep({name: self.runs[name] for name in names})

    def scores(self, name: str) -> np.ndarray:
        """For each seed, the final policy's mean greedy return."""
        return np.array([run.score for run in self.runs[name]])

    def curves(self, name: str, metric: str = "return") -> tuple[np.ndarray, np.ndarray]:
        """Steps (bins,) and values (seeds, bins) of one of the curves in `History`."""
        histories = [run.history for run in self.runs[name]]
        last_step = min(history.tally.steps for history in histories)
        pairs = [binned(*history.curve(metric), last_step) for history in histories]
        return pairs[0][0], np.array([values for _, values in pairs])

    def averages(self, name: str, metric: str = "return") -> np.ndarray:
        """For each seed, the curve's average height. For returns, that rewards learning early too."""
        return self.curves(name, metric)[1].mean(1)

    def plot(
        self,
        metric: str = "return",
        *,
        title: str = "",
        by_seconds: bool = False,
        legend: bool = True,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The interquartile mean with its 95% interval. Below five seeds, each seed is drawn instead."""
        ax = ax or figure()
        names = [name for name, runs in self.runs.items() if runs]
        for name, color in zip(names, colors_for(names), strict=True):
            x, values = self.curves(name, metric)
            # The bins before a run's first value, as in a warm-up, hold only copies of that value.
            firsts = np.array([min(run.history.curve(metric)[0], default=0) for run in self.runs[name]])
            values[x + x[0] < firsts[:, None]] = np.nan
            x = interquartile_mean(self.curves(name, "seconds")[1]) if by_seconds else x
            # Matplotlib would leave out a label that starts with an underscore.
            label = plain(str(name)).replace("_", "\u200b_", 1)
            if len(values) < SEEDS_FOR_AN_INTERVAL:
                ax.plot(x, values.T, color=color, linewidth=1)[0].set_label(label)
            elif (known := ~np.isnan(values).any(0)).any():
                x, values = x[known], values[:, known]
                ax.plot(x, interquartile_mean(values), color=color, label=label)
                ax.fill_between(x, *interval(values), color=color, alpha=0.18, linewidth=0)
        counts = sorted({len(self.runs[name]) for name in names})
        band = "IQM, 95% interval" if min(counts, default=0) >= SEEDS_FOR_AN_INTERVAL else "a thin line each"
        if legend:
            ax.legend(title=f"{' or '.join(map(str, counts))} seeds: {band}", fontsize=8, title_fontsize=7)
        ax.set(
            xlabel="seconds of training" if by_seconds else "environment steps",
            ylabel=plain(LABELS.get(metric, metric)),
        )
        ax.xaxis.set_major_formatter(in_thousands)
        ax.set_title(plain(title))
        return ax

    def table(self) -> list[list[str]]:
        """A header and a row for each variant: interquartile mean [95% interval], or each seed below five."""
        rows = [
            [str(name), str(len(runs)), _summary(self.scores(name)), _summary(self.averages(name))]
            for name, runs in self.runs.items()
            if runs
        ]
        return [["variant", "seeds", "final greedy return", "average training return"], *rows]

    def __repr__(self) -> str:
        rows = self.table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        header, *rows = ([html.escape(text) for text in row] for row in self.table())
        body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        head = f"<thead><tr><th>{'</th><th>'.join(header)}</th></tr></thead>"
        return f'<table class="dataframe tex2jax_ignore mathjax_ignore">{head}<tbody>{body}</tbody></table>'


def _summary(values: np.ndarray) -> str:
    def text(number: np.ndarray) -> str:
        return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"

    if len(values) < SEEDS_FOR_AN_INTERVAL:
        return ", ".join(map(text, values))
    low, high = interval(values)
    return f"{text(interquartile_mean(values))} [{text(low)}, {text(high)}]"
