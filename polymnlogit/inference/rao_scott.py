"""Rao and Scott's distribution of a likelihood ratio under sampling weights or a survey design.

It is that of Σ λ χ²(1). The λ are the design effects of the hypothesis R θ = q: the eigenvalues
of (R H⁻¹ Rᵀ)⁻¹ R V Rᵀ, for the information H and the design's covariance V.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import optimize, stats

from polymnlogit.common.arrays import Array
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.linear import solve_root, triangular_root

# This near the mean, in standard deviations, the saddlepoint formula is 0 / 0; its limit serves.
_AT_THE_MEAN = 1e-4


def design_effects(fitted: Fitted, matrix: Array) -> Array:
    """The λ. They are NaN if the hypothesis involves a quantity that has no standard error."""
    estimate = fitted.estimate
    if np.isnan(estimate.linear_errors(matrix)).any():
        return np.full(len(matrix), np.nan)
    by_model = triangular_root(fitted.record.result.cov_root.of(matrix).T)
    whitened = solve_root(by_model, estimate.delta_root(matrix), transposed=True)
    return np.maximum(np.linalg.eigvalsh(whitened @ whitened.T), 0)


def tail_probability(statistic: float, effects: Array, df: float = math.inf) -> float:
    """P(Σ λ χ²(1) > statistic × χ²(df) / df), which is to the sum what F is to χ².

    This is the approximation of Kuonen, "Saddlepoint approximations for distributions of
    quadratic forms in normal variables", as in R's survey package.
    """
    if not (statistic >= 0 and effects.max() > 0):
        return np.nan
    weights, counts, x = effects / effects.max(), np.ones(len(effects)), statistic / effects.max()
    if x < 1e-20:
        return 1.0
    if math.isfinite(df):
        weights, counts, x = np.append(weights, -x / df), np.append(counts, df), 0.0

    def slope(t: float) -> float:  # of the cumulant generating function K, less x
        return float(counts @ (weights / (1 - 2 * t * weights))) - x

    variance = 2 * counts @ weights**2
    if abs(slope(0)) < _AT_THE_MEAN * math.sqrt(variance):
        skewness = 8 * counts @ weights**3 / variance**1.5
        return float(stats.norm.sf(skewness / 6 - slope(0) / math.sqrt(variance)))
    # K has poles at 1 / 2 and, with a negative weight, at 1 / (2 × that weight).
    low = -len(effects) / x if x else (1 - 1e-14) / (2 * weights[-1])
    t = optimize.brentq(slope, low, (1 - 1e-14) / 2, xtol=1e-300, maxiter=500)
    w = math.copysign(math.sqrt(2 * t * x + counts @ np.log1p(-2 * t * weights)), t)
    v = t * math.sqrt(2 * counts @ (weights / (1 - 2 * t * weights)) ** 2)
    return float(stats.norm.sf(w + math.log(v / w) / w))
