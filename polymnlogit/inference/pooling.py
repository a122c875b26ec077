"""Rubin's rules, for estimates from several imputations of one table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.sparse_roots import side_by_side


def within_root(roots: Sequence[Any]) -> Any:
    """The root of W, the mean of the m covariances."""
    return side_by_side(roots) / math.sqrt(len(roots))


def between_root(estimates: Array) -> Array:
    """The root of (1 + 1/m) B, where B is the covariance of the estimates (m, count)."""
    m = len(estimates)
    return (estimates - estimates.mean(axis=0)).T * math.sqrt((1 + 1 / m) / max(m - 1, 1))


def barnard_rubin_df(missing_share: Array, m: int, complete_df: float) -> Array:
    """`missing_share` is λ = (1 + 1/m) B / T, the share of the variance due to missing values."""
    with np.errstate(divide="ignore"):
        inverse = missing_share**2 / (m - 1)
        if math.isfinite(complete_df):
            observed = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - missing_share)
            inverse = inverse + 1 / observed
        return 1 / inverse


def missing_information(missing_share: Array, df: Array) -> Array:
    """The fraction of missing information, λ + 2 (1 − λ) / (df + 3)."""
    return missing_share + 2 * (1 - missing_share) / (df + 3)


def d2_test(squares: Array, k: float) -> tuple[float, float]:
    """Pool m statistics d that are each χ²(k), into an F and its denominator's degrees of freedom.

    With r = (1 + 1/m) var √d, the statistic (mean d / k − r (m + 1) / (m − 1)) / (1 + r) is
    F(k, k^(−3/m) (m − 1) (1 + 1/r)²). This is D2 of Li, Meng, Raghunathan and Rubin (1991),
    "Significance levels from repeated p-values with multiply-imputed data".
    """
    m = len(squares)
    increase = (1 + 1 / m) * float(np.var(np.sqrt(squares), ddof=1))
    statistic = (float(squares.mean()) / k - increase * (m + 1) / (m - 1)) / (1 + increase)
    df = k ** (-3 / m) * (m - 1) * (1 + 1 / increase) ** 2 if increase > 1e-12 else math.inf
    return float(np.maximum(statistic, 0)), df


def d1_df(increase: float, k: int, m: int, complete_df: float) -> float:
    """The denominator's degrees of freedom of the D1 test of k restrictions.

    `increase` is their mean relative increase in variance. This is Reiter's small-sample form
    where that is defined. Otherwise it is Li, Raghunathan and Rubin's, lowered for `complete_df` as
    Barnard and Rubin's is, so that one restriction from a few imputations gets its t test.
    """
    t = k * (m - 1)
    adjusted = (complete_df + 1) / (complete_df + 3) * complete_df
    a = increase * t / max(t - 2, 1)
    if t > 4 and math.isfinite(complete_df) and adjusted > 4 * (1 + a):
        c1, c2 = adjusted - 2 * (1 + a), adjusted - 4 * (1 + a)
        inner = (
            a**2 * c1 / ((1 + a) ** 2 * c2)
            + 8 * a**2 * c1 / ((1 + a) * c2**2)
            + 4 * a**2 / ((1 + a) * c2)
            + 4 * a**2 / (c2 * c1)
            + 16 * a**2 * c1 / c2**3
            + 8 * a**2 / c2**2
        )
        return 4 + 1 / (1 / c2 + inner / (t - 4))
    if t > 4:
        inverse = increase**2 / (4 * increase**2 + (t - 4) * (increase + 1 - 2 / t) ** 2)
    else:
        inverse = 2 * (increase / (1 + increase)) ** 2 / (t * (1 + 1 / k))
    if math.isfinite(complete_df):
        inverse += (1 + increase) / adjusted
    return 1 / inverse if inverse else math.inf
