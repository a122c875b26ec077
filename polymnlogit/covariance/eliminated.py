"""The bread of a sandwich for the terms beside a factor too large for a dense matrix.

A fit by level has H⁻¹ = V Vᵀ with V = [L, S], where each column of L moves one level, and the few
columns of S are shared. For a function whose gradient g has gᵀL = 0, as the other terms'
coefficients do, H⁻¹g is S Sᵀg. So S in place of V gives it exactly the whole sandwich's variance.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.common.limits import MAX_PARAMETERS
from polymnlogit.numerics.arrowhead import Partition
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.linear import as_dense

NO_ERRORS_OF_LEVELS = (
    f"beyond {MAX_PARAMETERS:,} parameters this covariance leaves out the levels of the largest "
    "factor, so their errors and tests are NaN, as are those of margins and predictions. The other "
    "terms keep their errors, tests and odds ratios"
)


@dataclass(frozen=True, eq=False)
class Eliminated:
    """V, and the level that each of its columns moves."""

    root: sparse.csr_array
    columns: Partition

    @staticmethod
    def of(loss: Likelihood, root: sparse.csr_array) -> Eliminated:
        assert loss.levels is not None
        return Eliminated(root, loss.levels.of_directions(loss.coefficient_map.matrix @ root))

    @cached_property
    def local(self) -> sparse.csr_array:
        """L."""
        return self.root[:, self.columns.local[self.columns.local >= 0]]

    @cached_property
    def shared(self) -> Array:
        """S."""
        return as_dense(self.root[:, self.columns.shared])

    @property
    def is_of_a_level(self) -> Array:
        """Which parameters L moves."""
        return np.diff(self.local.indptr) > 0

    def without_levels(self, values: Array) -> Array:
        """(parameters, any) with NaN for those."""
        return np.where(self.is_of_a_level[:, None], np.nan, values)
