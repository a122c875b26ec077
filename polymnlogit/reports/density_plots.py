"""Drawings of class densities. Everything arrives already computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from polymnlogit.common.arrays import Array
from polymnlogit.reports import figures
from polymnlogit.reports.plots import Labels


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
