"""A figure with a panel for each term: curves, points with whiskers, or a map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.reports import figures
from polymnlogit.reports.estimate_plots import Estimates, draw_panel
from polymnlogit.reports.wording import PlotWording

MISSING = "(missing)"
# Where a band flares, the axis follows it for at most this share of the estimates' range.
_BAND_REACH = 0.35
_PANEL_INCHES = (3.4, 2.7)


@dataclass(frozen=True)
class CurvePanel:
    """Estimates along a variable, whose missing value is drawn apart."""

    estimates: Estimates
    own_legend: bool  # whether its colours mean something else than the other panels' do


@dataclass(frozen=True)
class MapPanel:
    """Rows in the plane of two variables, coloured by the term's effect on one class."""

    places: pd.DataFrame
    values: Array
    outcome: str
    cls: Any


def draw_terms(
    terms: Sequence[CurvePanel | MapPanel], scale: str, caption: str, wording: PlotWording
) -> Any:
    """Draw the panels on one vertical scale, and return the Figure."""
    columns = len(terms) if len(terms) <= 3 else math.ceil(math.sqrt(len(terms)))
    rows = math.ceil(len(terms) / columns)
    figure = figures.new_figure((1.8 + _PANEL_INCHES[0] * columns, 0.8 + _PANEL_INCHES[1] * rows))
    curves = [term.estimates for term in terms if isinstance(term, CurvePanel)]
    shared: dict[str, tuple[Any, ...]] = {}  # a class's line and its marker, drawn on each other
    for at, term in enumerate(terms):
        ax = figure.add_subplot(rows, columns, at + 1)
        ax.spines[["top", "right"]].set_visible(False)
        if isinstance(term, MapPanel):
            _draw_map(ax, term, wording)
            continue
        lines = _draw_curves(ax, replace(term.estimates, wording=wording))
        ax.set_ylim(_limits(curves))
        if term.own_legend:
            _legend_above(ax, term.estimates, lines, wording)
        else:
            shared |= {label: (*shared.get(label, ()), lines[label]) for label in lines}
    figures.label_figure(figure, None, wording.of(scale), caption)
    if shared and curves[0].outcome:
        title = wording.of(curves[0].outcome)
        figures.add_figure_legend(figure, list(shared.values()), list(shared), title)
    return figure


def _limits(curves: Sequence[Estimates]) -> tuple[float, float]:
    values = np.vstack([np.zeros(3), *(each.frame.to_numpy(dtype=float) for each in curves)])
    low, high = np.nanmin(values[:, 0]), np.nanmax(values[:, 0])
    usual_width = np.nanmedian(values[:, 2] - values[:, 1])
    reach = max(_BAND_REACH * (high - low), usual_width) or 1
    low, high = max(np.nanmin(values), low - reach), min(np.nanmax(values), high + reach)
    margin = 0.05 * (high - low or 1)
    return low - margin, high + margin


def _draw_curves(ax: Any, estimates: Estimates) -> dict[str, Any]:
    """Draw the estimates, with those at a missing number to the right, and return the legend."""
    frame, index = estimates.frame, estimates.frame.index
    ax.set_xlabel(estimates.wording.of(estimates.x), **figures.PLAIN_TEXT)
    is_missing, legend = index.codes[-1] < 0, {}
    if is_missing.any():
        keys = [(*key[:-1], MISSING) for key in index[is_missing]]
        apart = frame[is_missing].set_axis(pd.MultiIndex.from_tuples(keys, names=index.names))
        beside = ax.inset_axes((1.04, 0, 0.16, 1), sharey=ax)
        legend = draw_panel(replace(estimates, frame=apart, discrete=True, rug=None), beside)
        beside.spines[["top", "right", "left"]].set_visible(False)
        beside.tick_params(left=False, labelleft=False)
        beside.set_xticks([0], ["\nmissing"], ha="center", fontsize="small", rotation=0)
    if not is_missing.all():
        legend |= draw_panel(replace(estimates, frame=frame[~is_missing]), ax)
    return legend


def _legend_above(
    ax: Any, estimates: Estimates, lines: dict[str, Any], wording: PlotWording
) -> None:
    """It says what the colours are: classes, or for one class the values of a second variable."""
    index, title = estimates.frame.index, wording.of(estimates.outcome)
    if index.nlevels > 2:
        cls = _class_words(estimates.outcome, index[0][0], wording)
        title = f"{cls}, by " * bool(cls) + wording.of(index.names[1])
        order = [wording.of_value(index.names[1], value) for (value,) in estimates.groups]
        lines = {label: lines[label] for label in order if label in lines}
    figures.add_legend_above(ax, list(lines.values()), list(lines), title)


def _class_words(outcome: str, cls: Any, wording: PlotWording) -> str:
    return wording.of_setting(outcome, cls) if outcome else ""


def _draw_map(ax: Any, term: MapPanel, wording: PlotWording) -> None:
    (x, across), (y, up) = term.places.items()
    reach = np.quantile(np.abs(term.values), 0.99) if len(term.values) else 0
    colours = {"cmap": "RdBu_r", "vmin": -(reach or 1), "vmax": reach or 1}
    size = np.clip(8_000 / max(len(term.values), 1), 7, 30)
    dots = ax.scatter(across, up, size, term.values, edgecolors="0.6", linewidths=0.2, **colours)
    bar = ax.inset_axes((1.03, 0, 0.04, 1))
    ax.figure.colorbar(dots, cax=bar)
    bar.tick_params(labelsize="small")
    title = _class_words(term.outcome, term.cls, wording)
    figures.label_axes(ax, wording.of(x), wording.of(y), title)
    figures.thin_ticks(ax)
