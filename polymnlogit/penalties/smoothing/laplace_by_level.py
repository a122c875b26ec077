"""The marginal likelihood's expansion when the prior has a row for each level of a large factor.

The prior's rows have the covariance Z Zᵀ, which is dense. But Z is sparse, and Zᵀ E Z is an
`Arrowhead` for any diagonal E, so Woodbury's identity is applied among the parameters, not
among the rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.arrowhead import Arrowhead, Partition
from polymnlogit.penalties.smoothing.laplace import Expansion, LocalQuadratic, Rescaled


@dataclass(frozen=True)
class _Root:
    """Z, (rows, parameters). A row has the columns of one level at most, and all shared ones."""

    partition: Partition
    local: sparse.csr_array  # empty in the shared columns
    shared: Array

    @staticmethod
    def of(partition: Partition, matrix: Any) -> _Root:
        local = matrix @ sparse.diags_array(1.0 * (partition.places[0] >= 0))
        return _Root(partition, local, matrix[:, partition.shared].toarray())

    def times(self, other: _Root) -> _Root:
        """The product with a square matrix of the same form."""
        shared = self.local @ other.shared + self.shared @ other.shared[self.partition.shared]
        return _Root(self.partition, self.local @ other.local, shared)

    def gram(self, weights: Array) -> Arrowhead:
        """Zᵀ diag(weights) Z."""
        local = Arrowhead.of(self.partition, self.local.T @ (self.local * weights[:, None]))
        weighted = self.shared * weights[:, None]
        border = self.partition.by_level(self.local.T @ weighted)
        return Arrowhead(self.partition, local.blocks, border, self.shared.T @ weighted)

    def covariance_times(self, vectors: Array) -> Array:
        """Z Zᵀ vectors."""
        return self.local @ (self.local.T @ vectors) + self.shared @ (self.shared.T @ vectors)

    @property
    def variances(self) -> Array:
        return (self.local * self.local).sum(axis=1) + (self.shared**2).sum(axis=1)


@dataclass(frozen=True)
class _SparseGaussian:
    """As `laplace._Gaussian`, with the covariance given by its root."""

    root: _Root
    mean: Array
    pushed: Array

    def rescaled(self, factors: Array) -> Rescaled:
        """The new root is Z (I + Zᵀ E Z)^−½, where E holds the factors less one."""
        excess, partition = factors - 1, self.root.partition
        identity = Arrowhead.of(partition, sparse.eye_array(partition.size))
        middle = identity.plus(self.root.gram(excess)).factors
        root = self.root.times(_Root.of(partition, middle.inverse_root()))
        mean, pushed = (
            each - root.covariance_times(excess * each) for each in (self.mean, self.pushed)
        )
        rise = (self.mean / 2 - self.pushed) @ (excess * mean) + middle.log_determinant / 2
        return Rescaled(float(rise), root, mean, pushed)

    def derivatives(self, change: Array, members: Array) -> LocalQuadratic:
        factors = np.exp(change @ members)
        rise, root, mean, pushed = 0.0, self.root, self.mean, self.pushed
        if change.any():
            rise, root, mean, pushed = self.rescaled(factors)
        scaled = members * factors
        gradient = scaled @ (mean * (mean / 2 - pushed) + root.variances / 2)
        cross = (scaled * mean) @ root.covariance_times((scaled * (pushed - mean / 2)).T)
        grams = list(map(root.gram, scaled))
        squares = np.array([[one.inner(other) for other in grams] for one in grams])
        return LocalQuadratic(rise, gradient, cross + cross.T - squares / 2 + np.diag(gradient))


@dataclass(frozen=True, kw_only=True)
class ExpansionByLevel(Expansion):
    """`cov_root` and the prior's rows are sparse, and those rows are independent."""

    partition: Partition

    @cached_property
    def _posterior(self) -> Any:
        return _SparseGaussian(_Root.of(self.partition, self.whitened), *self._mean_and_pushed)

    @cached_property
    def shrinkage(self) -> Array:
        return (self.whitened * self.whitened).sum(axis=1)
