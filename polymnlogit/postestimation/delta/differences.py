"""The derivatives of a user's function by the working parameters, and how far to trust them.

Raw coefficients can be nearly collinear, so the steps are taken in the working parameters, where
the delta method's sums do not cancel.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import EPS, Array
from polymnlogit.inference.estimate import Estimate, row_lengths
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.postestimation.delta.exact import Exact

# Steps start at this many standard errors, and shrink by this factor, at most this many times.
_FIRST_STEP, _SHRINK, _MOST_STEPS = 1 / 8, 4, 8
# Derivatives that are right to this share need no more work.
_ACCURATE = 1e-8


@dataclass(frozen=True)
class UserFunction:
    """A function of the reported coefficients, as one of the working parameters."""

    function: Callable[[pd.Series], Any]
    parameters: ParameterMap
    index: pd.Index
    exact: bool = False

    def _result(self, point: Array) -> Any:
        parameters = self.parameters
        if self.exact:
            exact = list(map(Fraction, point.tolist()))
            coefficients: Any = [
                Exact(sum((f * exact[j] for j, f in row.items()), parameters.fixed.get(at, 0)))
                for at, row in enumerate(parameters.rows)
            ]
        else:
            coefficients = parameters.reported(point)
        with np.errstate(all="ignore"):
            result = self.function(pd.Series(coefficients, self.index))
        return pd.Series(result) if isinstance(result, Mapping) else result

    def labels(self, point: Array) -> pd.Index:
        """Of its values, which are checked here."""
        result = self._result(point)
        values = np.atleast_1d(result)
        if values.ndim != 1 or not len(values) or values.dtype.kind not in "fiu":
            raise TypeError(
                f"function returned a {type(result).__name__} of shape {np.shape(result)}; it must "
                "return a number, or a list, dict or Series of numbers"
            )
        return result.index if isinstance(result, pd.Series) else pd.RangeIndex(len(values))

    def __call__(self, point: Array) -> Array:
        return np.atleast_1d(np.asarray(self._result(point), dtype=float))


class Differentiated(NamedTuple):
    values: Array
    gradients: Array  # (values, parameters)
    uncertainty: Array  # the likely error of each gradient, as a share of its length


def differentiate(function: UserFunction, estimate: Estimate) -> Differentiated:
    """In floating point, or in exact fractions if that is better and the function takes them."""
    scales = row_lengths(estimate.cov_root.matrix)
    # Features are of order 1, so that a longer step would be no small one.
    scales = np.where(scales > 0, np.minimum(scales, 1), 1)
    found = _differentiate(function, estimate.point, scales)
    if not (found.uncertainty < _ACCURATE).all():
        with suppress(TypeError, ValueError, AttributeError, ArithmeticError):
            exact = _differentiate(replace(function, exact=True), estimate.point, scales)
            better = exact.uncertainty < found.uncertainty
            found.values[better], found.gradients[better], found.uncertainty[better] = (
                part[better] for part in exact
            )
    return found


def _differentiate(function: UserFunction, point: Array, scales: Array) -> Differentiated:
    """Central differences with Richardson's extrapolation, at the steps that agree best."""

    def slopes(length: float) -> Array:
        found = np.empty((len(values), len(point)))
        for at, step in enumerate(length * scales):
            move = (np.arange(len(point)) == at) * step
            found[:, at] = (at_point(point + move) - at_point(point - move)) / (2 * length)
        return found

    def at_point(moved: Array) -> Array:
        try:
            return function(moved)
        except (ValueError, ArithmeticError):  # a long step left the function's domain
            return np.full(len(values), np.nan)

    values = function(point).copy()
    best, uncertainty = np.full((len(values), len(point)), np.nan), np.full(len(values), np.inf)
    longer, previous = slopes(_FIRST_STEP), best.copy()
    with np.errstate(all="ignore"):
        for length in _FIRST_STEP / _SHRINK ** np.arange(1, _MOST_STEPS):
            shorter = slopes(length)
            extrapolated = shorter + (shorter - longer) / (_SHRINK**2 - 1)
            error, size = row_lengths(extrapolated - previous), row_lengths(extrapolated)
            # A function that did not change is constant, unless a longer step did change it.
            still = np.where(best.any(axis=1) & np.isfinite(uncertainty), np.inf, 0)
            share = np.where((error == 0) & (size == 0), still, error / size)
            share = np.maximum(share, np.where(size > 0, EPS * np.abs(values) / (length * size), 0))
            better = share < uncertainty
            best[better], uncertainty[better] = extrapolated[better], share[better]
            if (uncertainty < _ACCURATE).all():
                break
            longer, previous = shorter, extrapolated
    return Differentiated(values, best / scales, np.where(np.isfinite(values), uncertainty, np.inf))
