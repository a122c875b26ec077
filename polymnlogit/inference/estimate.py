"""The estimate of the working parameters, and the delta method for functions of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.covariance.support import Support
from polymnlogit.numerics.covariance_root import CovarianceRoot
from polymnlogit.numerics.linear import as_dense, unit_rows
from polymnlogit.numerics.separation.constraints import cancelled_product
from polymnlogit.numerics.sparse_roots import covariance_of
from polymnlogit.storage.schema import stored_as

# A derivative along the cone this small, beside the whole gradient, comes only from the dead
# cells' remaining probability: the quantity has reached a finite limit.
_SETTLED = 1e-6


@stored_as("Estimate")
@dataclass(frozen=True)
class Estimate:
    """θ and its covariance. Under separation θ diverges within the span of `cone`."""

    point: Array
    cov_root: CovarianceRoot
    cone: Any = None  # sparse with a large factor
    # Like `cov_root`: a robust standard error below the one that this gives is mere rounding.
    floor: Array | None = None
    support: Support | None = None  # of a robust covariance, unless it is ample for every estimate

    def delta_root(self, gradients: Any) -> Array:
        """The root of the covariance of functions with these gradients (count, parameters)."""
        return as_dense(self.cov_root.of(gradients))

    def known_root(self, gradients: Any) -> Any:
        """The root, which may be sparse, with NaN for a robust error that is mere rounding."""
        root = self.cov_root.of(gradients)
        if self.floor is not None:
            root[row_lengths(root) < row_lengths(gradients @ self.floor)] = np.nan
        return root

    def _errors(self, gradients: Any) -> Array:
        errors = row_lengths(self.known_root(gradients))
        if self.support is not None:
            errors[self.support.blind_among(gradients)] = np.nan
        return errors

    def support_of(self, gradients: Any) -> Support | None:
        return None if self.support is None else self.support.of(gradients)

    def diverges(self, functionals: Any) -> Array:
        """Which of these linear functions (count, parameters) have no finite limit."""
        if self.cone is None:
            return np.zeros(functionals.shape[0], dtype=bool)
        return (cancelled_product(functionals, self.cone) != 0).sum(axis=1) > 0

    def linear_errors(self, functionals: Any) -> Array:
        """Standard errors of linear functions, NaN for those that diverge."""
        return np.where(self.diverges(functionals), np.nan, self._errors(functionals))

    def unsettled(self, gradients: Any) -> Array:
        """Which smooth functions, given by their gradients, still change along the cone."""
        if self.cone is None:
            return np.zeros(gradients.shape[0], dtype=bool)
        return row_lengths(gradients @ self.cone) > _SETTLED * row_lengths(gradients)

    def delta_errors(self, gradients: Any) -> Array:
        """Standard errors of smooth functions, NaN for those that separation leaves open."""
        return np.where(self.unsettled(gradients), np.nan, self._errors(gradients))

    def covariance(self, functionals: Any) -> Array:
        covariance = covariance_of(self.cov_root.of(functionals))
        unknown = np.isnan(self.linear_errors(functionals))
        covariance[unknown] = covariance[:, unknown] = np.nan
        return covariance


def row_lengths(rows: Any) -> Array:
    """Lengths that neither overflow nor underflow: a raw coefficient may be 1e-200."""
    if sparse.issparse(rows):
        rows = sparse.csr_array(rows)
        lengths, filled = np.zeros(rows.shape[0]), np.diff(rows.indptr) > 0
        lengths[filled] = np.hypot.reduceat(np.abs(rows.data), rows.indptr[:-1][filled])
        return lengths
    return (rows * unit_rows(rows)).sum(axis=1)
