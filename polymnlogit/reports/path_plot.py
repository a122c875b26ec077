"""The cross-validation curve of a penalty's path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.reports import figures

_MOST_TICKS = 8


def plot_path(table: pd.DataFrame, choices: Mapping[str, float], ax: Any = None) -> Any:
    """The held-out loss with its standard error, and along the top the number of columns."""
    ax = figures.axes(ax)
    alphas, error, spread = table.index.to_numpy(), table["cv_error"], table["cv_se"]
    band = ax.fill_between(
        alphas, error - spread, error + spread, color=figures.colour(0), alpha=0.2, linewidth=0
    )
    ax.plot(alphas, error, marker=".", markersize=3, **figures.line_style(0))
    lines = [
        ax.axvline(alpha, **figures.line_style(at)) for at, alpha in enumerate(choices.values(), 1)
    ]
    ax.set_xscale("log")
    shown = np.unique(np.linspace(0, len(alphas) - 1, _MOST_TICKS).astype(int))
    top = ax.secondary_xaxis("top")
    top.set_xticks(alphas[shown], [str(count) for count in table["columns"].iloc[shown]])
    top.set_xticks([], minor=True)
    top.set_xlabel("columns used")
    figures.label_axes(ax, "alpha", "held-out log loss")
    figures.add_legend(ax, [band, *lines], ["± 1 standard error", *choices])
    return ax
