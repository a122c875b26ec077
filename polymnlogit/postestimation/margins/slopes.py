"""Row-wise derivatives of a function that can only be evaluated, such as a user's formula."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polymnlogit.common.arrays import Array

# About the cube root of the machine precision, where truncation and rounding errors meet.
FIRST_STEP = 1e-5
# Two secants that differ by this share leave about its square as the error of the slope.
AGREEMENT = 1e-3
# Five such cuts reach a step of 3e-13, enough for log(x) over ten orders of magnitude.
CUT, CUTS = 32, 5

# (positions of some rows, a value for each of them) -> (outputs, those rows)
RowFunction = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class DataRange:
    """Where the data lie. A spline may be undefined beyond them, so steps stay inside."""

    low: float
    high: float
    spread: float


def slopes(function: RowFunction, x: Array, at_x: Array, span: DataRange) -> tuple[Array, Array]:
    """The derivative of `function` in each row, given its values `at_x` (outputs, rows).

    The outputs should be of about unit size. Each row's step shrinks until two secants agree.
    Where they never do, the function has a kink or a jump, and the slope just above x is taken
    (just below, at the top of the data).

    Returns
    -------
    slopes : (outputs, rows), NaN where there is no finite slope, as for sqrt(x) at 0
    rough : (rows,), true at kinks and jumps
    """
    beyond = np.maximum(x - span.high, span.low - x)
    first = FIRST_STEP * np.maximum(span.spread, beyond)
    result = np.full(at_x.shape, np.nan)
    rough = np.ones(len(x), dtype=bool)
    for cut in range(CUTS + 1):
        rows = np.flatnonzero(rough)
        step = first[rows] / CUT**cut
        result[:, rows] = _parabola(function, rows, x[rows], at_x[:, rows], step, span)
        rough[rows] = np.isnan(result[0, rows])
        if not rough.any():
            return result, rough
    rows = np.flatnonzero(rough)
    step = first[rows] / CUT
    aside = x[rows] + np.where(x[rows] + 4 * step > span.high, -4, 4) * step
    result[:, rows] = _parabola(function, rows, aside, function(rows, aside), step, span)
    return result, rough


def _parabola(
    function: RowFunction, rows: Array, x: Array, at_x: Array, step: Array, span: DataRange
) -> Array:
    """The slope at x of the parabola through three points, or NaN where they bend too much."""
    step = np.maximum(step, 4 * np.spacing(np.abs(x)))
    below = np.where(x - step < span.low, x + 2 * step, x - step)
    above = np.where(x + step > span.high, x - 2 * step, x + step)
    # Dividing by the steps as they were rounded keeps the digits of a variable such as a year.
    a, b = below - x, above - x
    with np.errstate(all="ignore"):
        left, right = (function(rows, below) - at_x) / a, (function(rows, above) - at_x) / b
        slope = (b * left - a * right) / (b - a)
        size = np.abs(slope).max(axis=0) + np.abs(at_x).max(axis=0, initial=1) / span.spread
        smooth = (np.abs(left - right).max(axis=0) <= AGREEMENT * size) & np.isfinite(size)
    return np.where(smooth, slope, np.nan)
