"""Drawings of probabilities, regions and errors. Everything arrives already computed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.reports import figures

_GREY = "0.35"
# Errors that span more than this factor get a logarithmic axis.
_LOG_SPAN = 100


@dataclass(frozen=True)
class Labels:
    """The words of a plot: the classes, the outcome they belong to, the variables, and a note."""

    classes: Sequence[object]
    outcome: str
    variables: Sequence[str]
    note: str = ""


class Band(NamedTuple):
    """Pointwise intervals, as (classes, grid), and their level."""

    lower: Array
    upper: Array
    level: float


def draw_probabilities(
    ax: Any,
    labels: Labels,
    shown: Sequence[int],
    grid: Array,
    probabilities: Array,
    *,
    band: Band | None,
    shares: tuple[Array, Array] | None,
    rug: Array | None,
) -> None:
    """A curve for each class in `shown`, from `probabilities` (classes, grid).

    `shares` is the bins' centres and the classes' observed shares (classes, bins). `rug` marks
    where rows lie.
    """
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    handles: list[Any] = []
    names = [labels.classes[k] for k in shown]
    for k in shown:
        style = figures.line_style(k)
        ax.plot(grid, probabilities[k], zorder=3, **style)
        if band is not None:
            ax.fill_between(
                grid, band.lower[k], band.upper[k], color=style["color"], alpha=0.15, lw=0
            )
        if shares is not None:
            dots = {"marker": figures.marker(k), "markersize": 4, "markeredgewidth": 0}
            ax.plot(shares[0], shares[1][k], linestyle="", color=style["color"], zorder=4, **dots)
            style |= dots
        handles.append(Line2D([], [], **style))
    if band is not None:
        handles.append(Patch(color=_GREY, alpha=0.2, linewidth=0))
        names.append(f"{100 * band.level:g}% interval")
    if shares is not None:
        handles.append(Line2D([], [], color=_GREY, linestyle="", marker="o", markersize=3.5))
        names.append("observed share")
    if rug is not None:
        ax.vlines(rug, 0, 0.02, transform=ax.get_xaxis_transform(), color=_GREY, linewidth=0.4)
    top = min(1.03, ax.get_ylim()[1])
    ax.set_ylim(-0.04 * top, top)
    ax.margins(x=0.01)
    figures.label_axes(ax, labels.variables[0], "Probability", labels.note)
    figures.add_legend(ax, handles, names, labels.outcome)


def draw_stretches(ax: Any, edges: Array, leaders: Sequence[int]) -> None:
    """Tint each stretch between `edges` in its class's colour, with a line at each inner edge."""
    for start, end, leader in zip(edges[:-1], edges[1:], leaders, strict=True):
        ax.axvspan(start, end, color=_tint(leader, 0.13), linewidth=0, zorder=0)
    for place in edges[1:-1]:
        ax.axvline(place, color="black", linewidth=1)


def draw_regions(
    ax: Any,
    labels: Labels,
    grid: Sequence[Any],
    leads: Mapping[int, Array],
    borders: Sequence[Any],
    *,
    contours: tuple[Array, Sequence[float]],
    points: tuple[Sequence[Any], Array] | None,
) -> None:
    """The plane, tinted by predicted class.

    `leads` holds, for each class that has a region, a surface (x, y) that is positive there.
    `borders` are lines (2, n). `contours` is the top probability (x, y) and the levels to draw.
    `points` is some rows (2, n) and their classes.
    """
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    for k, lead in leads.items():
        ax.contourf(*grid, lead.T, levels=[0, np.inf], colors=[_tint(k, 0.25)], zorder=0)
    for border in borders:
        ax.plot(*border, color="black", linewidth=1.2, zorder=3)
    handles: list[Any] = []
    dots: dict[str, Any]
    for k in range(len(labels.classes)):
        handles.append(Patch(color=_tint(k, 0.25), linewidth=0))
        if points is not None:
            places, classes = points
            dots = {"marker": figures.marker(k), "color": figures.colour(k), "markeredgewidth": 0}
            size = float(np.clip(90 / np.sqrt(1 + len(classes)), 1.8, 5))
            # Rare classes go on top of common ones.
            layer = 2 - np.sum(classes == k) / (1 + len(classes))
            own = (values[classes == k] for values in places)
            ax.plot(*own, linestyle="", markersize=size, zorder=layer, clip_on=False, **dots)
            handles[-1] = (handles[-1], Line2D([], [], linestyle="", markersize=5, **dots))
    names = list(labels.classes)
    top, levels = contours
    for level in levels:
        dashes: Any = "--" if level > 0.75 else ":"
        ax.contour(*grid, top.T, [level], colors="0.15", linewidths=0.8, linestyles=dashes)
        handles.append(Line2D([], [], color="0.15", linewidth=0.8, linestyle=dashes))
        names.append(f"p = {level:g}")
    ax.set(xlim=grid[0][[0, -1]], ylim=grid[1][[0, -1]])
    figures.label_axes(ax, labels.variables[0], labels.variables[1], labels.note)
    figures.add_legend(ax, handles, names, labels.outcome)


def draw_history(ax: Any, history: pd.DataFrame, note: str) -> None:
    """A line for each column, against the iteration."""
    handles = [
        ax.plot(history.index, history[name], marker=figures.marker(k), markersize=3, **style)[0]
        for k, name in enumerate(history)
        for style in [figures.line_style(k)]
    ]
    _plain_ticks(ax)
    values = history.to_numpy()
    positive = values[values > 0]
    if len(positive) and positive.max() > _LOG_SPAN * positive.min():
        ax.set_yscale("log", nonpositive="mask")
    figures.label_axes(ax, "Iteration", " and ".join(history).capitalize(), note)
    if len(handles) > 1:
        figures.add_legend(ax, handles, list(history))


def draw_degrees(
    ax: Any, values: pd.Series, separated: Array, name: str, chosen: int | None, reason: str
) -> None:
    """`values` against the degree, hollow where `separated`, with the `chosen` degree."""
    ax.plot(values.index, values, **figures.line_style(0))
    handles, names = [], []
    for rows, face, text in [(~separated, None, "not separated"), (separated, "w", "separated")]:
        style = {"color": figures.colour(0), "markerfacecolor": face}
        if rows.any():
            handles += ax.plot(values.index[rows], values[rows], "o", **style)
            names.append(text)
    if not separated.any():
        handles, names = [], []
    if chosen is not None:
        handles.append(ax.axvline(chosen, zorder=1, **figures.line_style(1)))
        names.append(reason)
    _plain_ticks(ax)
    # The error of a separated fit stands for zero, and would stretch a logarithmic axis.
    if 1 < values.min() < values.max() / _LOG_SPAN:
        ax.set_yscale("log")
    figures.label_axes(ax, "Degree", name)
    if handles:
        figures.add_legend(ax, handles, names)


def _plain_ticks(ax: Any) -> None:
    """Whole numbers across, and no offset taken out of the numbers going up."""
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.ticklabel_format(axis="y", useOffset=False)


def _tint(index: int, strength: float) -> Any:
    """A class's colour mixed with white: opaque, as some journals' formats require."""
    from matplotlib.colors import to_rgb

    return tuple(1 - strength * (1 - part) for part in to_rgb(figures.colour(index)))
