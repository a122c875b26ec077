"""The plots that the results of every model share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import significance
from polymnlogit.common.arrays import Array
from polymnlogit.execution.threads import threads
from polymnlogit.inference.fitted import AnyFitted
from polymnlogit.inference.prediction_results import predict_with_errors
from polymnlogit.postestimation.boundaries import geometry as geometry
from polymnlogit.postestimation.boundaries.plotted_rows import binned_shares, jittered, some_rows
from polymnlogit.postestimation.boundaries.section import Section, choose_section
from polymnlogit.reports import figures, plots

# Points along a curve: a few for each pixel column would add nothing.
_CURVE_POINTS = 400
_MOST_IN_RUG = 400
# Contours of the predicted class's probability.
_LEVELS = (0.6, 0.9)
# A contour is left out if it encloses less than this share of the plane, or leaves less outside:
# it would lie on top of the borders.
_VISIBLE = 0.01
_MOST_HELD_NAMED = 6


def plot_probabilities(
    fitted: AnyFitted,
    variable: Any = None,
    *,
    at: Mapping[Any, Any] | None = None,
    classes: Sequence[Any] | None = None,
    alpha: float | None = 0.05,
    show_data: bool = True,
    limits: Mapping[Any, tuple[float, float]] | None = None,
    offset: Mapping[Any, float] | None = None,
    ax: Any = None,
) -> Any:
    """Draw each class's probability against one variable, and return the Figure.

    Parameters
    ----------
    variable : name, optional
        By default the first numeric predictor that is not in `at`, preferring one in a polynomial.
    at : dict, optional
        Values of other predictors; by default their means, or their most common levels.
    classes : list, optional
        The classes to draw; by default all.
    alpha : float or None
        The bands are pointwise 1 - alpha intervals, for models that have `get_prediction`.
    show_data : bool
        Add a rug, and the classes' shares in bins of the variable. The shares are of all rows,
        whatever their other predictors.
    limits : dict, optional
        ``{variable: (low, high)}``; by default the range of the data.
    offset : dict, optional
        A number for each class that had an offset in the fit.
    ax : Axes, optional

    Examples
    --------
    >>> import polymnlogit
    >>> from matplotlib.figure import Figure
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("PID ~ poly(age, 2) + educ", df).fit()
    >>> res.plot_probabilities(classes=[0, 6], ax=Figure().subplots()).axes[0].get_xlabel()
    'age'
    """
    section = choose_section(fitted.info, variable, at, offset, limits, most=1)
    if classes is None:
        classes = fitted.info.outcome.classes
    classes = list(classes) if pd.api.types.is_list_like(classes) else [classes]
    shown = [section.info.outcome.position(label, "classes") for label in classes]
    if alpha is not None:
        significance(alpha)  # for its error, before there is a figure
    ax = figures.axes(ax)
    with threads(), np.errstate(all="ignore"):
        _draw_curves(fitted, section, shown, alpha, show_data, ax)
    return figures.figure_of(ax)


def plot_boundaries(
    fitted: AnyFitted,
    variables: Any = None,
    *,
    at: Mapping[Any, Any] | None = None,
    show_data: bool = True,
    limits: Mapping[Any, tuple[float, float]] | None = None,
    offset: Mapping[Any, float] | None = None,
    ax: Any = None,
) -> Any:
    """Draw the regions of the predicted classes, and return the Figure.

    In two variables, broken contours show where the predicted class has probability 0.6 and 0.9.
    In one, the regions lie behind the probability curves.

    Parameters
    ----------
    variables : name or pair of names, optional
        By default the numeric predictors that are not in `at`, and of those only the ones in a
        polynomial or spline, if there are any.
    at, limits, offset, ax
        As in `plot_probabilities`.
    show_data : bool
        Add the training rows: about 3,000 of them at most, with some of every class.

    Examples
    --------
    >>> import polymnlogit
    >>> from matplotlib.figure import Figure
    >>> df = polymnlogit.datasets.load("iris")
    >>> model = polymnlogit.PolyMNLogit.from_formula("species ~ sepal_length + sepal_width", df)
    >>> model.fit(penalty="firth").plot_boundaries(ax=Figure().subplots()).axes[0].get_ylabel()
    'sepal_width'
    """
    section = choose_section(fitted.info, variables, at, offset, limits)
    ax = figures.axes(ax, size=(6.4, 4.0 if len(section.variables) == 1 else 4.8))
    with threads(), np.errstate(all="ignore"):
        if len(section.variables) == 2:
            _draw_plane(fitted, section, show_data, ax)
        else:
            _draw_curves(
                fitted, section, range(len(fitted.info.outcome.classes)), None, show_data, ax
            )
            _draw_stretches(fitted, section, ax)
    return figures.figure_of(ax)


def plot_convergence(fitted: AnyFitted, *, ax: Any = None) -> Any:
    """Draw the error and the Newton decrement of each iteration, and return the Figure.

    Examples
    --------
    >>> import polymnlogit
    >>> from matplotlib.figure import Figure
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ selfLR", df).fit()
    >>> res.plot_convergence(ax=Figure().subplots()).axes[0].get_xlabel()
    'Iteration'
    """
    history = fitted.history.filter(["error", "decrement"]).dropna(axis=1, how="all")
    note = "Converged" if fitted.converged else "Did not converge"
    kind = fitted.separation_kind or "none"
    if not fitted.converged and kind.endswith("complete"):
        note = f"{kind.capitalize()} separation: there is no finite optimum"
    ax = figures.axes(ax)
    plots.draw_history(ax, history, note)
    return figures.figure_of(ax)


def _draw_curves(
    fitted: AnyFitted, section: Section, shown: Sequence[int], alpha: Any, show_data: bool, ax: Any
) -> None:
    as_given = partial(section.as_given, section.variables[0])
    (grid,), shares, rug, remark = section.grid(_CURVE_POINTS), None, None, ""
    if show_data and fitted.model.rows is not None:
        marks, centres, observed = _rug_and_shares(fitted, section)
        grid = np.union1d(grid, marks)  # so that the curves are smooth where the rows crowd
        shares, rug = (as_given(centres), observed), as_given(marks)
        remark = "shares are of all rows" if section.held else ""
    probabilities = np.exp(section.evaluate(fitted.log_probabilities, grid))
    labels, band = _labels(section, remark), _band(fitted, section, grid, alpha)
    plots.draw_probabilities(
        ax, labels, shown, as_given(grid), probabilities, band=band, shares=shares, rug=rug
    )


def _rug_and_shares(fitted: AnyFitted, section: Section) -> tuple[Array, Array, Array]:
    """Within the limits: some of the variable's values, the bins' centres, and their shares."""
    data, ((low, high),) = fitted.data, section.ranges
    (some,), _ = some_rows(data, section.variables, fitted.totals.class_totals)
    centres, shares = binned_shares(data, section.variables[0], some)
    inside = (low <= centres) & (centres <= high)
    some = np.sort(some[(low <= some) & (some <= high)])
    return np.unique(some[:: 1 + len(some) // _MOST_IN_RUG]), centres[inside], shares[:, inside]


def _band(
    fitted: AnyFitted, section: Section, grid: Array, alpha: float | None
) -> plots.Band | None:
    """The intervals' ends (classes, grid) and their level, if the fit has any."""
    if alpha is None or not fitted.has_prediction_errors:
        return None
    table = predict_with_errors(fitted, section.frame(grid), section.offset).summary_frame(alpha)
    lower, upper = table[["ci_lower", "ci_upper"]].to_numpy().reshape(len(grid), -1, 2).T
    return plots.Band(lower, upper, 1 - alpha) if (lower < upper).any() else None


def _draw_stretches(fitted: AnyFitted, section: Section, ax: Any) -> None:
    log, ((low, high),) = fitted.log_probabilities, section.ranges
    edges = np.array([low, *geometry.changes(section, log, beyond=False).places, high])
    leaders = section.evaluate(log, (edges[:-1] + edges[1:]) / 2).argmax(axis=0)
    plots.draw_stretches(ax, section.as_given(section.variables[0], edges), leaders)


def _draw_plane(fitted: AnyFitted, section: Section, show_data: bool, ax: Any) -> None:
    def as_given(points: Any) -> list[Any]:
        return [section.as_given(*pair) for pair in zip(section.variables, points, strict=True)]

    points, remarks = None, list[str]()
    if show_data and fitted.model.rows is not None:
        places, classes, remarks = _points(fitted, section)
        points = as_given(places), classes
    log, axes = fitted.log_probabilities, section.grid()
    logs = section.evaluate(log, np.reshape(np.meshgrid(*axes, indexing="ij"), (2, -1)))
    logs = logs.reshape(-1, *map(len, axes))
    top = np.exp(logs.max(axis=0))
    levels = [level for level in _LEVELS if _VISIBLE < np.mean(top < level) < 1 - _VISIBLE]
    plots.draw_regions(
        ax,
        _labels(section, *remarks),
        as_given(axes),
        _leads(logs),
        [as_given(curve.points) for curve in geometry.curves(section, log)],
        contours=(top, levels),
        points=points,
    )


def _points(fitted: AnyFitted, section: Section) -> tuple[Array, Array, list[str]]:
    """The rows to draw in the plane, their classes, and what the reader should know of them."""
    totals, n_rows = fitted.totals.class_totals, section.info.n_rows
    places, classes = some_rows(fitted.data, section.variables, totals)
    low, high = section.ranges.T[..., None]
    inside = ((low <= places) & (places <= high)).all(axis=0)
    places, classes = places[:, inside], classes[inside]
    remarks = [f"{len(classes):,} of {n_rows:,} rows shown"] if len(classes) < n_rows else []
    if (apart := jittered(places)) is not None:
        return apart, classes, [*remarks, "points jittered"]
    return places, classes, remarks


def _leads(logs: Array) -> dict[int, Array]:
    """For each class that is predicted somewhere, its log odds against the best other class."""
    leaders = np.unique(logs.argmax(axis=0)).tolist()
    return {k: logs[k] - np.delete(logs, k, axis=0).max(axis=0) for k in leaders}


def _labels(section: Section, *remarks: str) -> plots.Labels:
    held = [f"{name} = {section.in_words(name, value)}" for name, value in section.held.items()]
    held += [f"offset of {label} = {value}" for label, value in dict(section.offset or {}).items()]
    if len(held) > _MOST_HELD_NAMED:
        held[_MOST_HELD_NAMED:] = [f"and {len(held) - _MOST_HELD_NAMED} more"]
    note = "; ".join(filter(None, ["At " + ", ".join(held) if held else "", *remarks]))
    outcome = section.info.outcome
    title = outcome.heading
    return plots.Labels(outcome.classes, title, section.variables, note)
