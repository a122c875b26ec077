"""Drawings of regions, errors and class densities. Everything arrives already computed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from polymnlogit.common.arrays import Array
from polymnlogit.reports import figures

# White laid over the places where there are no rows: what lies beneath can just be made out.
_VEIL: dict[str, Any] = {"alpha": 0.8, "zorder": 3.5}
# With more classes tints alone are hard to tell apart, so they deepen and the regions are named.
_FEW_CLASSES = 6
# A name in the plane, and the plate that keeps it legible over points.
_NAME = {"ha": "center", "va": "center", "fontsize": "small", "zorder": 5, **figures.PLAIN_TEXT}
_PLATE = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0}
# A gate is named near the end of its line, away from the region that it bounds.
_ALONG_A_GATE = 0.06
# Errors that span more than this factor get a logarithmic axis.
_LOG_SPAN = 100
# A degree is off the scale if it lies this many times further above the best than the others do.
_OFF_SCALE = 10


@dataclass(frozen=True)
class Labels:
    """The words of a plot: the classes, the outcome they belong to, the variables, and a note."""

    classes: Sequence[object]
    outcome: str
    variables: Sequence[str]
    note: str = ""


def draw_stretches(ax: Any, edges: Array, leaders: Sequence[int], empty: Sequence[Any]) -> None:
    """Tint each stretch between `edges` in its class's colour, with a line at each inner edge.

    The tint fades in the `empty` stretches (start, end), which lie beyond the rows.
    """
    for start, end in empty:
        ax.axvspan(start, end, color="white", linewidth=0, alpha=0.6, zorder=0.5)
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
    remoteness: Array | None,
) -> None:
    """The plane, tinted by predicted class.

    `leads` holds, for each class that has a region, a surface (x, y) that is positive there.
    `borders` are lines (2, n). `contours` is the top probability (x, y) and the levels to draw.
    `points` is some rows (2, n) and their classes. Where `remoteness` (x, y) passes 1 no row is
    near, and the drawing fades.
    """
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    is_crowded = len(labels.classes) > _FEW_CLASSES
    strength = 0.4 if is_crowded else 0.25
    for k, lead in leads.items():
        ax.contourf(*grid, lead.T, levels=[0, np.inf], colors=[_tint(k, strength)], zorder=0)
        if is_crowded:
            _name_region(ax, grid, lead > 0, remoteness, labels.classes[k])
    for border in borders:
        ax.plot(*border, color="black", linewidth=1.2, zorder=3)
    handles: list[Any] = []
    dots: dict[str, Any]
    for k in range(len(labels.classes)):
        handles.append(Patch(color=_tint(k, strength), linewidth=0))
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
    if remoteness is not None and (remoteness > 1).any():
        ax.contourf(*grid, remoteness.T, levels=[1, np.inf], colors="white", **_VEIL)
        handles.append(Patch(facecolor="white", edgecolor="0.8"))
        names.append("no rows near")
    ax.margins(0)
    figures.thin_ticks(ax)
    figures.label_axes(ax, labels.variables[0], labels.variables[1], labels.note)
    figures.add_legend(ax, handles, names, labels.outcome)


def _name_region(
    ax: Any, grid: Sequence[Any], region: Array, remoteness: Array | None, label: object
) -> None:
    """Write a class's name as deep inside its region as can be, and if possible among rows."""
    if not region.any():  # it only ties with another class
        return
    if remoteness is not None and (region & (remoteness <= 1)).any():
        region = region & (remoteness <= 1)
    depths = ndimage.distance_transform_edt(np.pad(region, 1))[1:-1, 1:-1]
    x, y = np.unravel_index(depths.argmax(), depths.shape)
    ax.text(grid[0][x], grid[1][y], str(label), bbox=_PLATE, **_NAME)


def draw_gates(ax: Any, grid: Sequence[Any], exponents: Mapping[str, Array]) -> None:
    """A thin line, with its name, where each gate's exponent (x, y) is zero."""
    for name, surface in exponents.items():
        if surface.min() < 0 < surface.max():
            line = ax.contour(*grid, surface.T, [0], colors="0.2", linewidths=0.6, zorder=4)
            points = max(line.allsegs[0], key=len)
            place = points[round(_ALONG_A_GATE * len(points))]
            ax.text(*place, name, bbox=_PLATE, **_NAME)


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
    off_scale = _off_scale(values.to_numpy(dtype=float))
    for degree, value in values[off_scale].items():
        place, colour = (degree, 0.97), figures.colour(0)
        ax.plot(*place, "^", color=colour, transform=ax.get_xaxis_transform())
        words = {"ha": "center", "va": "top", "fontsize": "x-small", "textcoords": "offset points"}
        ax.annotate(f"{value:.3g}", place, (0, -7), ax.get_xaxis_transform(), **words)
    values = values.mask(off_scale)
    ax.plot(values.index, values, **figures.line_style(0))
    if off_scale.any():
        ax.margins(y=0.2)  # room for their labels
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
    figures.label_axes(ax, "Degree", name, "Triangles are off the scale" * bool(off_scale.any()))
    if handles:
        figures.add_legend(ax, handles, names)


def _off_scale(errors: Array) -> Array:
    """The degrees that blow up, as where a fold is separated, and would flatten all the others."""
    best_so_far = np.fmin.accumulate(errors)
    excess = errors - best_so_far[-1]
    # Errors on their way down set the scale. So does a difference of 1, or of 1%, if they are flat.
    falling = np.isfinite(errors) & (errors <= best_so_far)
    scale = max(excess[falling].max(initial=1), abs(best_so_far[-1]) / 100)
    # So does the first step of a steady rise, as BIC has.
    if (step := excess[excess > scale].min(initial=np.inf)) <= _OFF_SCALE * scale:
        scale = step
    return (excess > _OFF_SCALE * scale) | np.isposinf(errors)


def _plain_ticks(ax: Any) -> None:
    """Whole numbers across, and no offset taken out of the numbers going up."""
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.ticklabel_format(axis="y", useOffset=False)


def _tint(index: int, strength: float) -> Any:
    """A class's colour mixed with white: opaque, as some journals' formats require."""
    from matplotlib.colors import to_rgb

    return tuple(1 - strength * (1 - part) for part in to_rgb(figures.colour(index)))


def draw_curves(ax: Any, labels: Labels, grid: Array, densities: Array) -> None:
    """A shaded curve for each class, from `densities` (classes, grid)."""
    handles = []
    for k, density in enumerate(densities):
        handles += ax.plot(grid, density, **figures.line_style(k))
        ax.fill_between(grid, density, color=figures.colour(k), alpha=0.12, linewidth=0)
    ax.set_ylim(bottom=0)
    ax.margins(x=0)
    figures.label_axes(ax, labels.variables[0], "Density within the class", labels.note)
    figures.add_legend(ax, handles, labels.classes, labels.outcome)


def draw_contours(
    ax: Any, labels: Labels, grid: Sequence[Array], densities: Array, levels: Sequence[Array]
) -> None:
    """Each class's contours at its ascending `levels`, from `densities` (classes, x, y)."""
    from matplotlib.lines import Line2D

    handles = []
    for k, (density, heights) in enumerate(zip(densities, levels, strict=True)):
        style = figures.line_style(k)
        for height in heights[heights < density.max()]:
            shade = {"colors": [style["color"]], "alpha": 0.13, "zorder": 0}
            ax.contourf(*grid, density.T, [height, density.max()], **shade)
            line = {"colors": [style["color"]], "linestyles": [style["linestyle"]]}
            ax.contour(*grid, density.T, [height], linewidths=1.3, **line)
        handles.append(Line2D([], [], **style))
    figures.label_axes(ax, labels.variables[0], labels.variables[1], labels.note)
    figures.add_legend(ax, handles, labels.classes, labels.outcome)
