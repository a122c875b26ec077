"""The estimate of the working parameters, and Wald inference on functions of it."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from polymnlogit.numerics.blocks import Array
from polymnlogit.numerics.cells import cancelled_product
from polymnlogit.numerics.linear import unit_rows

# A derivative along the cone this small, beside the whole gradient, comes only from the dead
# cells' remaining probability: the quantity has reached a finite limit.
_SETTLED = 1e-6
# Below this ratio of singular values, the covariance of some restrictions is singular.
_SINGULAR = 1e-13


@dataclass(frozen=True)
class Estimate:
    """θ, and V with covariance V Vᵀ. Under separation θ diverges within the span of `cone`."""

    point: Array
    factor: Array
    cone: Array | None = None
    # Like `factor`: a robust standard error below the one that this gives is mere rounding.
    floor: Array | None = None

    def _errors(self, gradients: Any) -> Array:
        errors = _lengths(gradients @ self.factor)
        if self.floor is not None:
            errors[errors < _lengths(gradients @ self.floor)] = np.nan
        return errors

    def diverges(self, functionals: Array) -> Array:
        """Which of these linear functions (count, parameters) have no finite limit."""
        if self.cone is None:
            return np.zeros(functionals.shape[0], dtype=bool)
        return np.count_nonzero(cancelled_product(_dense(functionals), self.cone), axis=1) > 0

    def linear_errors(self, functionals: Any) -> Array:
        """Standard errors of linear functions, NaN for those that diverge."""
        return np.where(self.diverges(functionals), np.nan, self._errors(functionals))

    def unsettled(self, gradients: Array) -> Array:
        """Which smooth functions, given by their gradients, still change along the cone."""
        if self.cone is None:
            return np.zeros(len(gradients), dtype=bool)
        return _lengths(gradients @ self.cone) > _SETTLED * _lengths(gradients)

    def delta_errors(self, gradients: Array) -> Array:
        """Standard errors of smooth functions, NaN for those that separation leaves open."""
        return np.where(self.unsettled(gradients), np.nan, self._errors(gradients))

    def covariance(self, functionals: Any) -> Array:
        root = functionals @ self.factor
        covariance, unknown = root @ root.T, np.isnan(self.linear_errors(functionals))
        covariance[unknown] = covariance[:, unknown] = np.nan
        return covariance

    def wald_statistic(self, matrix: Array, values: Array) -> float:
        """For R θ = q. NaN if R involves a diverging quantity, or its covariance is singular."""
        root, scales = matrix @ self.factor, self.linear_errors(matrix)
        if not (scales > 0).all():
            return np.nan
        vectors, singular, _ = np.linalg.svd(root / scales[:, None], full_matrices=False)
        if len(singular) < len(matrix) or singular[-1] < _SINGULAR:
            return np.nan
        excess = (matrix @ self.point - values) / scales @ vectors / singular
        return float(excess @ excess)


def _dense(matrix: Any) -> Array:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def _lengths(rows: Array) -> Array:
    """Row lengths that neither overflow nor underflow: a raw coefficient may be 1e-200."""
    return (rows * unit_rows(rows)).sum(axis=1)


def critical_value(alpha: float) -> float:
    if isinstance(alpha, bool) or not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise ValueError(f"alpha is {alpha!r}; give a number between 0 and 1, 0.05 for 95%")
    return float(stats.norm.isf(alpha / 2))


def z_values(estimates: Any, errors: Any) -> Any:
    return estimates / np.where(errors > 0, errors, np.nan)


def p_values(z: Any) -> Array:
    return 2 * stats.norm.sf(np.abs(z))


def wald_table(estimates: pd.Series, errors: Any, alpha: float = 0.05) -> pd.DataFrame:
    """The columns of a statsmodels coefficient table."""
    errors = np.asarray(errors)
    z, margin = z_values(estimates, errors), critical_value(alpha) * errors
    columns = {"coef": estimates, "std err": errors, "z": z, "P>|z|": p_values(z)}
    columns |= {f"[{alpha / 2:g}": estimates - margin, f"{1 - alpha / 2:g}]": estimates + margin}
    return pd.DataFrame(columns, index=estimates.index)
