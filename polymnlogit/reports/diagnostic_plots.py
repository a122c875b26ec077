"""Drawings of calibration, of influence, and of the held-out loss along a penalty's path."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.reports import figures
from polymnlogit.reports.formatting import one_line

_GREY = "0.55"
_MOST_LABELLED = 5
# The width and height of a label, as shares of the axes.
_LABEL_SIZE = 0.1, 0.04
# More points than this would make a PDF slow to open.
_MOST_VECTOR_POINTS = 5000
_MOST_TICKS = 8


def draw_calibration(
    curves: Sequence[pd.DataFrame], classes: Sequence[Any], outcome: str, note: str, ax: Any
) -> Any:
    """Each curve has the columns predicted, observed, lower and upper. Returns the Figure."""
    panels = figures.panels(len(curves)) if ax is None else [figures.axes(ax)]
    handles = []
    for at, curve in enumerate(curves):
        panel, style = panels[at % len(panels)], figures.line_style(at) | {"linewidth": 1.2}
        style |= {"marker": figures.marker(at), "markersize": 4}
        handles += panel.plot(curve["predicted"], curve["observed"], **style)
        bounds = curve["lower"], curve["upper"]
        panel.vlines(curve["predicted"], *bounds, color=style["color"], linewidth=1, alpha=0.6)
    top = max(max(curve["predicted"].max(), curve["upper"].max()) for curve in curves)
    for panel in panels:
        panel.plot([0, top], [0, top], color=_GREY, linewidth=0.8, zorder=1)
    words = "Predicted probability", "Observed share", f"{note}, in groups, with 95% intervals"
    figure = figures.figure_of(panels[0])
    if ax is None:
        for panel, cls in zip(panels, classes, strict=True):
            panel.set_title(f"{outcome} = {cls}", fontsize="medium", **figures.PLAIN_TEXT)
        figures.label_figure(figure, *words)
    else:
        figures.label_axes(ax, *words)
        figures.add_legend(ax, handles, classes, outcome)
    return figure


def draw_influence(leverage: pd.Series, distances: pd.Series, ax: Any) -> Any:
    """Returns the Figure."""
    ax, x, y = figures.axes(ax), leverage.to_numpy(), distances.to_numpy()
    many = len(x) > _MOST_VECTOR_POINTS
    ax.plot(x, y, "o", color=figures.colour(0), markersize=3, alpha=0.5, mew=0, rasterized=many)
    for together in _neighbours(x, y, np.argsort(-y)[: min(_MOST_LABELLED, np.isfinite(y).sum())]):
        place = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
        at, label = together[0], ", ".join(map(one_line, leverage.index[together]))
        ax.annotate(label, (x[at], y[at]), fontsize="small", **place, **figures.PLAIN_TEXT)
    ax.margins(x=0.08)
    unseen = int(np.isnan(y).sum())
    note = f"Not shown, as each alone decides a coefficient: {unseen:,} rows" if unseen else ""
    figures.label_axes(ax, "Leverage", "Cook's distance", note)
    return figures.figure_of(ax)


def _neighbours(x: Array, y: Array, chosen: Array) -> list[list[int]]:
    """The chosen points, in groups whose labels would otherwise cover each other."""
    points, groups = np.column_stack([x, y]), list[list[int]]()
    for at in chosen:
        near = np.abs(points - points[at]) <= np.nanmax(points, axis=0) * _LABEL_SIZE
        if group := next((group for group in groups if near[group[0]].all()), None):
            group.append(at)
        else:
            groups.append([at])
    return groups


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
