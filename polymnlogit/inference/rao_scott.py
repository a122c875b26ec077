"""Rao and Scott's distribution of a likelihood ratio under sampling weights or a survey design.

It is that of Σ λ χ²(1). The λ are the design effects of the hypothesis R θ = q: the eigenvalues
of (R H⁻¹ Rᵀ)⁻¹ R V Rᵀ, for the information H and the design's covariance V.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import optimize, stats
from statsmodels.tools.sm_exceptions import InvalidTestWarning

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import warn
from polymnlogit.inference.few_pieces import USUAL_LEVEL
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.linear import as_dense, solve_root, triangular_root

# This near the mean, in standard deviations, the saddlepoint formula is 0 / 0; its limit serves.
_AT_THE_MEAN = 1e-4
# With fewer restrictions than this to a degree of freedom, noise in the λ hardly matters.
_MANY_RESTRICTIONS = 0.1


def design_pvalue(
    fitted: Fitted, statistic: float, matrix: Any, term: str | None = None
) -> tuple[float, float]:
    """The p value of a likelihood ratio of the restrictions `matrix`, and their mean λ.

    It warns if few pieces inform the λ. Noise spreads estimated λ apart, so with many restrictions
    on few degrees of freedom the test seldom rejects. Their mean has q times the design's degrees
    of freedom d, so it also warns if only the first-order test, by F(q, q d), is significant.
    """
    validity, effects = fitted.validity, design_effects(fitted, matrix)
    q, df = len(effects), validity.reference_df
    pvalue = tail_probability(statistic, effects, df)
    if np.isnan(pvalue):
        return pvalue, effects.mean()
    support = fitted.estimate.support_of(matrix)
    hidden = np.zeros(q) if support is None else support.principal().hidden
    first_order = stats.f.sf(statistic / effects.sum(), q, q * min(df, 1e9))
    names = None if term is None else np.array([term], dtype=object)
    if doubt := validity.pieces_doubt(hidden.mean(keepdims=True), names):
        warn(doubt, InvalidTestWarning)
    elif q >= max(2, _MANY_RESTRICTIONS * df) and first_order < USUAL_LEVEL <= pvalue:
        warn(
            f"Rao and Scott's test of {q} restrictions rejects too seldom when the design has only "
            f"{df:g} degrees of freedom, so p = {pvalue:.2g} may be too large. If their design "
            f"effects are equal, p is {first_order:.2g}. Test fewer",
            InvalidTestWarning,
        )
    return pvalue, effects.mean()


def design_effects(fitted: Fitted, matrix: Any) -> Array:
    """The λ. They are NaN if the hypothesis involves a quantity that has no standard error."""
    estimate = fitted.estimate
    if np.isnan(estimate.linear_errors(matrix)).any():
        return np.full(matrix.shape[0], np.nan)
    by_model = triangular_root(as_dense(fitted.record.result.cov_root.of(matrix)).T)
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
