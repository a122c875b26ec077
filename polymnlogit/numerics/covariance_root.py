"""A covariance, held as a root V with V Vᵀ the covariance.

A root keeps twice the digits of the covariance itself, which raw powers of a variable need.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.linear import all_finite, as_dense
from polymnlogit.storage.schema import stored_as


class CovarianceRoot(ABC):
    """V is (parameters, any number of columns)."""

    # Whether a row meets so few of its entries that sparse gradients are worth making.
    is_sparse: ClassVar[bool] = False
    is_missing: ClassVar[bool] = False
    is_deferred: ClassVar[bool] = False
    is_partial: ClassVar[bool] = False

    @property
    @abstractmethod
    def matrix(self) -> Any:
        """V, as an array or a sparse matrix."""

    def of(self, gradients: Any) -> Any:
        """G V: the root for functions with the gradients G. It is sparse if both are."""
        return gradients @ self.matrix

    def dense(self) -> Array:
        """V as an array."""
        return self.matrix

    @property
    def is_finite(self) -> bool:
        return all_finite(self.matrix)


@stored_as("DenseRoot")
@dataclass(frozen=True, eq=False)
class DenseRoot(CovarianceRoot):
    """The usual kind."""

    values: Array

    @property
    def matrix(self) -> Array:
        return self.values


@stored_as("SparseRoot")
@dataclass(frozen=True, eq=False)
class SparseRoot(CovarianceRoot):
    """That of a fit by level."""

    values: sparse.csr_array

    is_sparse = True

    @property
    def matrix(self) -> sparse.csr_array:
        return self.values

    def dense(self) -> Array:
        return as_dense(self.values)


@stored_as("PartialRoot")
@dataclass(frozen=True, eq=False)
class PartialRoot(CovarianceRoot):
    """The rows of a large factor's levels are NaN. A sparse gradient that skips them has errors."""

    values: Array

    is_sparse = is_partial = True

    @property
    def matrix(self) -> Array:
        return self.values


@stored_as("NoRoot")
@dataclass(frozen=True)
class NoRoot(CovarianceRoot):
    """There is no covariance, so every standard error is NaN, even that of a constant."""

    n_parameters: int

    is_missing = True

    @property
    def matrix(self) -> Array:
        return np.full((self.n_parameters, 1), np.nan)

    def of(self, gradients: Any) -> Array:
        return np.full((gradients.shape[0], 1), np.nan)


@stored_as("DeferredRoot")
@dataclass(frozen=True)
class DeferredRoot(CovarianceRoot):
    """The solver needed no Hessian, so V is computed from the rows when it is first used."""

    compute: Callable[[], Array] | None = field(default=None, metadata={"saved": False})

    is_deferred = True

    @property
    def matrix(self) -> Array:
        assert self.compute is not None
        return self.compute()


def root_from(matrix: Any) -> CovarianceRoot:
    """The root that is this array or sparse matrix."""
    return SparseRoot(matrix) if sparse.issparse(matrix) else DenseRoot(matrix)
