"""What becomes of a Wald test when its covariance rests on few independent pieces.

The estimated covariance of q restrictions is taken to be b times the true one, with the noise of a
Wishart matrix on ν degrees of freedom. Then the statistic W has Hotelling's distribution:
b W (ν − q + 1) / (ν q) is F(q, ν − q + 1). Both b and ν follow from the hidden share h of
`covariance/support.py`. This is an approximation, which serves only to decide on warnings.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from polymnlogit.covariance.base import CovarianceInfo

# The level at which a reader's conclusion changes.
USUAL_LEVEL = 0.05


class Noise(NamedTuple):
    """The bias b and the degrees of freedom ν of a covariance."""

    bias: Any
    df: Any
    restrictions: int = 1

    def pvalue(self, chi2: Any) -> Any:
        """Of Wald's statistic. It is 1 if the covariance cannot tell the restrictions apart."""
        q, df = self.restrictions, np.minimum(self.df, 1e9)
        left = np.maximum(df - q + 1, 1e-9)
        return stats.f.sf(self.bias * chi2 * left / (np.maximum(df, 1e-9) * q), q, left)

    def rejection_rate(self, reference_df: float) -> Any:
        """How often the usual test, by χ² or by F on `reference_df`, rejects a true hypothesis."""
        q = self.restrictions
        if math.isinf(reference_df):
            return self.pvalue(stats.chi2.isf(USUAL_LEVEL, q))
        return self.pvalue(q * stats.f.isf(USUAL_LEVEL, q, reference_df))


def noise_of(
    covariance: CovarianceInfo, hidden: Any, restrictions: int = 1, n_pieces: float = math.inf
) -> Noise:
    """For restrictions whose mean hidden share is h, from G effective pieces.

    A sandwich sees 1 − h of the variance, and the jackknife about 1 / (1 − h), before their factors
    for the number of clusters. ν + 1 = (q + 1) / (h + max(h, q / G)) matches the total variance of
    the covariance's entries. It is G for equal pieces, and 1 / h for one restriction.
    """
    q, own_df = restrictions, covariance.df or math.inf
    hidden = np.clip(hidden, 1e-9, 1 - 1e-9)
    bias = np.minimum((1 - hidden) * (1 + 1 / own_df), 1)
    df = np.minimum((q + 1) / (hidden + np.maximum(hidden, q / n_pieces)) - 1, own_df)
    return Noise(1 / bias if covariance.leaves_out_pieces else bias, df, q)
