"""Shrinking covariances, as if there were more rows in which the variables are uncorrelated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from polymnlogit.common.arrays import Array

# The imaginary rows that the marginal likelihood chooses among, for each variable. More would
# hardly change one covariance, but would force the components of a mixture to be alike.
_ROWS_TRIED = np.geomspace(0.002, 8.0, 37)


class CovariancePrior(NamedTuple):
    """Imaginary rows with the covariance `target`, `weight` times as many as the real ones.

    Several priors may be stacked: `weight` is (...,) and `target` (..., d, d).
    """

    weight: Array
    target: Array

    def blend(self, scatter: Array) -> Array:
        """The covariance of the real and the imaginary rows together."""
        weight = self.weight[..., None, None]
        return (scatter + weight * self.target) / (1 + weight)

    def penalty(self, covariances: Array) -> float:
        """For each real row: weight times the mean Kullback-Leibler divergence from the target."""
        ratios = np.linalg.solve(covariances, self.target[None])
        traces = np.trace(ratios, axis1=1, axis2=2) - len(self.target)
        return float(self.weight * (traces - np.linalg.slogdet(ratios)[1]).mean() / 2)


@dataclass(frozen=True)
class Shrinkage:
    """The rule (1 - share) S + share diag(S), for the pooled covariance S within subclasses.

    Without a `share`, the data choose it, and the covariance is also widened for the error in
    its own estimate and in the means.
    """

    share: float | None

    def prior(self, scatter: Array, n_rows: Array, n_means: int, floor: float) -> CovariancePrior:
        """The prior that does this to each S (..., d, d), in standardised variables."""
        size = scatter.shape[-1]
        variances = np.diagonal(scatter, axis1=-2, axis2=-1)
        # A variable that is tied within all subclasses gets the variance of one row that differs.
        variances = np.where(variances > floor, variances, 1 / n_rows[..., None])
        diagonal = variances[..., None] * np.eye(size)
        if self.share is not None:
            return CovariancePrior(np.full(n_rows.shape, self.share / (1 - self.share)), diagonal)
        df = np.maximum(n_rows - n_means, 1.0)
        scales = np.sqrt(variances)
        rows = _imaginary_rows(scatter / (scales[..., None] * scales[..., None, :]), df)
        # The bias of S, the variance of the means, and the bias of a Wishart matrix's inverse.
        widening = np.maximum(n_rows / df, 1) * (1 + n_means / n_rows) * (1 + size / (df + rows))
        weight, widening = (rows / df)[..., None, None], widening[..., None, None]
        return CovariancePrior(rows / df, widening * diagonal + (widening - 1) * scatter / weight)


def _imaginary_rows(correlations: Array, df: Array) -> Array:
    """The r of greatest marginal likelihood, under an inverse Wishart prior whose mean is I.

    With n degrees of freedom, v = r + d + 1, and the correlations' eigenvalues e, its log is
    log Γ_d((v + n) / 2) - log Γ_d(v / 2) + (v d / 2) log r - ((v + n) / 2) Σ log(r + n e).
    """
    size = correlations.shape[-1]
    rows, df = _ROWS_TRIED[:, None] * size, df[..., None, None]
    spectrum = np.maximum(np.linalg.eigvalsh(correlations), 0)[..., None, :]
    prior_df = rows + size + 1
    halves = (prior_df - np.arange(size)) / 2
    terms = gammaln(halves + df / 2) - gammaln(halves) + prior_df / 2 * np.log(rows)
    terms -= (prior_df + df) / 2 * np.log(rows + df * spectrum)
    return rows[terms.sum(axis=-1).argmax(axis=-1), 0]
