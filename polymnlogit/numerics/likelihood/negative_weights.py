"""Estimates under weights of which a few are negative, as a survey's replicates may have.

The solvers and the proof of existence need a convex loss. So they fit the rows of positive weight,
and the others are subtracted afterwards.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.likelihood.likelihood import Likelihood, expansion

_MOST_STEPS = 30
# The decrement for a unit of weight at which one more step leaves only rounding.
_TOLERANCE = 1e-14


def less_rows(
    positive: Likelihood, negative: Likelihood, start: Array, cov_root: Array
) -> Array | None:
    """Minimise the loss of `positive` less that of `negative`, by Newton's method.

    `start` and `cov_root` come from the fit of `positive` alone. Whatever they owe to a penalty is
    kept as a quadratic, which is exact for all but Firth's. None means that no minimum is near.
    """
    gradient, hessian = _derivatives(positive, start)
    root = np.linalg.pinv(cov_root)
    penalty_gradient, penalty_hessian = -gradient, root.T @ root - hessian
    point = start
    for _ in range(_MOST_STEPS):
        gradient, hessian = _derivatives(positive, point)
        less_gradient, less_hessian = _derivatives(negative, point)
        gradient = gradient - less_gradient + penalty_gradient + penalty_hessian @ (point - start)
        try:
            factor = linalg.cho_factor(hessian - less_hessian + penalty_hessian)
        except (linalg.LinAlgError, ValueError):
            return None
        step = -linalg.cho_solve(factor, gradient)
        point = point + step
        if -gradient @ step < _TOLERANCE * positive.mass:
            return point
    return None


def _derivatives(loss: Likelihood, point: Array) -> tuple[Array, Array]:
    """The gradient, and the Hessian as a plain matrix."""
    to_coefficients = loss.coefficient_map
    coefficients = to_coefficients.coefficients(point)
    _, gradient, hessian = expansion(loss.family, loss.rows, coefficients, loss.moments)
    return to_coefficients.chain_rule(gradient), to_coefficients.chain_rule_twice(hessian)
