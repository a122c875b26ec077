"""The shares in which classes of known densities are mixed in some unlabelled rows."""

from __future__ import annotations

import numpy as np
from scipy import optimize

from polymnlogit.common.arrays import Array

# The search holds shares at or above this, so that every row stays possible.
LEAST_SHARE = 1e-12
# At the maximum no class's mean likelihood ratio is above 1. This much more is still converged.
_SLACK = 1e-5


def likeliest_shares(ratios: Array, weights: Array, start: Array) -> tuple[Array, bool]:
    """The shares s of greatest Σ w log(R s), and whether the search converged.

    R is (rows, classes), each row in proportion to f(x | class). With weights that sum to 1, the
    maximum of Σ w log(R s) − Σ s over s ≥ 0 sums to 1 too, so bounds are the only constraint.
    """
    weights = weights / weights.sum()

    def loss(shares: Array) -> tuple[float, Array]:
        mixed = ratios @ shares
        return shares.sum() - weights @ np.log(mixed), 1 - (weights / mixed) @ ratios

    bounds = optimize.Bounds(LEAST_SHARE, np.inf)
    options = {"ftol": 0, "gtol": 1e-10, "maxcor": 30, "maxls": 60}
    found = optimize.minimize(
        loss, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options
    )
    return found.x, bool(loss(found.x / found.x.sum())[1].min() > -_SLACK)
