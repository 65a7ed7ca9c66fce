"""The curves of one run, drawn as small panels."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from utils.plots.figures import PALETTE, figure, in_thousands, plain

Curve = tuple[np.ndarray, np.ndarray]

# Each panel's title, and the label of each curve in it. Any other curve has a panel to itself.
SHARED_PANELS = {
    "return": {"return": "training", "evaluation": "greedy"},
    "Q against return": {"predicted_return": "predicted", "discounted_return": "received"},
}
LINE_POINTS, MAX_DOTS = 25, 1000


def draw_panels(curves: Mapping[str, Curve], names: Sequence[str], title: str) -> np.ndarray:
    """A panel for each of `names`, which also shows the other `curves` that belong with it."""
    panels: dict[str, dict[str, str]] = {}
    for name in names:
        shared = {heading: labels for heading, labels in SHARED_PANELS.items() if name in labels}
        panels |= shared or {str(name).replace("_", " "): {name: ""}}
    rows = math.ceil(len(panels) / 3)
    axes = np.atleast_1d(figure(math.ceil(len(panels) / rows), rows, height=2.2))
    last_step = max(steps.max(initial=1) for steps, _ in curves.values())
    for ax, (heading, labels) in zip(axes, panels.items(), strict=False):
        for color, (name, label) in zip(PALETTE, labels.items(), strict=False):
            if name in curves:
                _draw(ax, *curves[name], color, label)
        if len(labels.keys() & curves.keys()) > 1:
            ax.legend(fontsize=7)
        ax.set(title=plain(heading), xlabel="environment steps", xlim=(0, last_step))
        ax.xaxis.set_major_formatter(in_thousands)
    for ax in axes[len(panels) :]:
        ax.remove()
    if title and len(panels) == 1:
        axes[0].set(ylabel=axes[0].get_title(), title=plain(title))
    elif title:
        axes[0].figure.suptitle(plain(title), fontsize=10)
    return axes[: len(panels)]


def _draw(ax: Any, steps: np.ndarray, values: np.ndarray, color: str, label: str) -> None:
    """Faint dots for the points, and a line through the means of consecutive groups of them."""
    stride = len(steps) // MAX_DOTS + 1
    ax.plot(steps[::stride], values[::stride], ".", color=color, markersize=2.5, markeredgewidth=0, alpha=0.4)
    if len(steps):
        groups = np.array_split(np.column_stack([steps, values]), min(len(steps), LINE_POINTS))
        ax.plot(*np.transpose([group.mean(0) for group in groups]), color=color, linewidth=1.3, label=label)
