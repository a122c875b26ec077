"""The B-spline basis of `bs`, with patsy's arguments and columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.common.limits import check_columns
from polymnlogit.frames.columns import as_numbers


def basis(x: Any, knots: Sequence[float], degree: int, include_intercept: bool) -> Array:
    """The columns at `x`. Beyond the outer knots the end pieces continue, as in R."""
    from scipy.interpolate import BSpline

    columns = BSpline(knots, np.eye(len(knots) - degree - 1), degree)(as_numbers(x, "bs"))
    return columns if include_intercept else columns[:, 1:]


def learn_arguments(
    quantiles: Callable[[Array], Array],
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
    least = int(degree) + bool(include_intercept)
    if df is None and knots is None:
        raise ValueError("give df or knots")
    if df is not None and (df < least or knots is not None and len(knots) != df - least):
        raise ValueError(f"df is {df}; it must be {least} more than the number of inner knots")
    check_columns(df or 0, "bs")
    low, *inner, high = quantiles(np.linspace(0, 1, 2 + (df or least) - least))
    low = low if lower_bound is None else lower_bound
    high = high if upper_bound is None else upper_bound
    inner = inner if knots is None else sorted(knots)
    if not low < high or any(not low <= knot <= high for knot in inner):
        raise ValueError(f"the knots must lie between distinct bounds, here {low:g} and {high:g}")
    if knots is None and (low in inner or high in inner):
        raise ValueError("tied values put a knot on a bound; lower df, or give knots=")
    every = [low] * (int(degree) + 1) + inner + [high] * (int(degree) + 1)
    return [float(knot) for knot in every], int(degree), bool(include_intercept)
