"""Spline bases: `bs` with patsy's columns, and `ns` with R's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polymnlogit.common.arguments import whole_number
from polymnlogit.common.arrays import Array
from polymnlogit.common.limits import check_columns
from polymnlogit.common.messages import warn
from polymnlogit.frames.columns import as_numbers, same_but_for_rounding

Quantiles = Callable[[Array], Array]


def basis(
    x: Any, knots: Sequence[float], degree: int, include_intercept: bool, derivative: int = 0
) -> Array:
    """The columns of `bs` at `x`. Beyond the outer knots the end pieces continue, as in R."""
    from scipy.interpolate import BSpline

    # An inner knot on a bound adds a B-spline of no width, whose column is zero.
    before, after = (list(knots).count(knots[end]) - degree - 1 for end in (0, -1))
    proper = knots[before : len(knots) - after]
    splines = BSpline(proper, np.eye(len(proper) - degree - 1), degree)
    columns = splines(as_numbers(x, "bs"), nu=derivative)
    columns = np.pad(columns, [(0, 0), (before, after)]) if before or after else columns
    return columns if include_intercept else columns[:, 1:]


def natural_basis(
    x: Any, knots: Sequence[float], include_intercept: bool, derivative: int = 0
) -> Array:
    """The columns of `ns` at `x`: the cubic B-splines' combinations that are straight outside."""
    x, bounds = as_numbers(x, "ns"), np.array([knots[0], knots[-1]])
    curvatures = basis(bounds, knots, 3, include_intercept, 2)
    straight = np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
    inside = np.clip(x, *bounds)
    columns = basis(inside, knots, 3, include_intercept, derivative) @ straight
    if derivative == 0:
        beyond = np.flatnonzero(x != inside)
        slopes = basis(bounds, knots, 3, include_intercept, 1) @ straight
        excess = (x - inside)[beyond]
        columns[beyond] += excess[:, None] * slopes[(excess > 0) * 1]
    return columns


def learn_arguments(
    quantiles: Quantiles,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> tuple[list[float], int, bool]:
    """The arguments of `basis` for those of `bs`."""
    if degree < 0 or int(degree) != degree:
        raise ValueError(f"degree is {degree!r}; give a whole number of at least 0")
    degree = int(degree)
    least = degree + bool(include_intercept)
    low, inner, high = _place_knots(quantiles, df, knots, least, lower_bound, upper_bound)
    return [low] * (degree + 1) + inner + [high] * (degree + 1), degree, bool(include_intercept)


def learn_natural(
    quantiles_between: Callable[[Any, Any], Quantiles],
    df: int | None = None,
    knots: Sequence[float] | None = None,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> tuple[list[float], bool]:
    """The arguments of `natural_basis` for those of `ns`. As in R, far values place no knots."""
    quantiles, least = quantiles_between(lower_bound, upper_bound), 1 + bool(include_intercept)
    low, inner, high = _place_knots(quantiles, df, knots, least, lower_bound, upper_bound)
    if low in inner or high in inner:
        between = [knot for knot in inner if low < knot < high]
        if knots is not None or not between:
            raise ValueError("every inner knot must lie inside the bounds; give other knots=")
        # Moved an eighth of the way to the next knot, which keeps the number of columns.
        moved = {low: low + (between[0] - low) / 8, high: high - (high - between[-1]) / 8}
        inner = [moved.get(knot, knot) for knot in inner]
        warn("tied values put a knot of ns on a bound; it is moved a little inside")
    return [low] * 4 + inner + [high] * 4, bool(include_intercept)


def _place_knots(
    quantiles: Quantiles, df: Any, knots: Any, least: int, low: Any, high: Any
) -> tuple[float, list[float], float]:
    """The bounds, and the knots between them. `least` is the df of a spline without any."""
    if df is None and knots is None:
        raise ValueError("give df or knots")
    knots = None if knots is None else sorted(np.atleast_1d(knots))
    if df is not None and (
        whole_number(df, "df") < least or knots is not None and len(knots) != df - least
    ):
        raise ValueError(f"df is {df}; it must be {least} more than the number of inner knots")
    check_columns(df or least + len(knots), "the spline")
    first, *inner, last = quantiles(np.linspace(0, 1, 2 + (df - least if knots is None else 0)))
    low, high = float(first if low is None else low), float(last if high is None else high)
    inner = [float(knot) for knot in (inner if knots is None else knots)]
    distinct = low < high and not same_but_for_rounding(low, high)
    if not distinct or any(not low <= knot <= high for knot in inner):
        raise ValueError(f"the knots must lie between distinct bounds, here {low:g} and {high:g}")
    return low, inner, high
