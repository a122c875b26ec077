"""Symmetric matrices in the shape of an arrowhead, and their factorisation by a Schur complement.

No row of the data lies in two levels of a factor, so a Hessian has no entry between two levels:

    H = [[D, C], [Cᵀ, A]],    where D has a small block for each level.

With U Uᵀ = D⁻¹, block by block, and T Tᵀ = (A − Cᵀ D⁻¹ C)⁻¹, the inverse of H is V Vᵀ for
V = [[U, −D⁻¹ C T], [0, T]]. That is as sparse as H, and all of it costs time linear in the levels.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.covariance_root import CovarianceRoot, SparseRoot
from polymnlogit.numerics.hessian import Hessian

# A pivot below this share of its diagonal entry has no right digit left for a Newton step.
_VANISHED = 1e-13
# In a Gram matrix, a pivot below this share marks a dependent column, to be checked on the rows.
_DEPENDENT = 1e-10
# An entry of a null vector that adds less than this share, beside its own pivot, is rounding.
_NEGLIGIBLE = 1e-8


@dataclass(frozen=True, eq=False)
class Partition:
    """Which positions belong to one level, and which all levels share."""

    local: Array  # (levels, most in a level), padded with −1
    shared: Array
    size: int

    @staticmethod
    def of(levels: Array, n_levels: int) -> Partition:
        """From each position's level, which is −1 for a shared one."""
        order = np.argsort(levels, kind="stable")
        shared, rest = np.split(order, [np.count_nonzero(levels < 0)])
        counts = np.bincount(levels[rest], minlength=n_levels)
        local = np.full((n_levels, max(counts.max(), 1)), -1)
        local[np.arange(local.shape[1]) < counts[:, None]] = rest
        return Partition(local, shared, len(levels))

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """Each position's level or −1, and its place in that level or among the shared ones."""
        levels, places = np.full((2, self.size), -1)
        used = self.local >= 0
        levels[self.local[used]], places[self.local[used]] = np.nonzero(used)
        places[self.shared] = np.arange(len(self.shared))
        return levels, places

    @cached_property
    def columns(self) -> Array:
        """A column for each position, where the levels lie on top of each other after the rest."""
        levels, places = self.places
        return places + len(self.shared) * (levels >= 0)

    def repeated(self, count: int) -> Partition:
        """For `count` copies of the positions, one after another."""
        starts = self.size * np.arange(count)[:, None]
        local = np.where(self.local[:, None] >= 0, self.local[:, None] + starts, -1)
        shared = (self.shared + starts).ravel()
        return Partition(local.reshape(len(local), -1), shared, count * self.size)

    def of_columns(self, matrix: Any) -> Partition:
        """For the columns of a sparse (positions, columns): those within one level are local."""
        entries = matrix.tocoo()
        levels = self.places[0][entries.row]
        low, high = np.full(matrix.shape[1], len(self.local)), np.full(matrix.shape[1], -1)
        np.minimum.at(low, entries.col, levels)
        np.maximum.at(high, entries.col, levels)
        return Partition.of(np.where(low == high, high, -1), len(self.local))

    def by_level(self, values: Array) -> Array:
        """(positions, ...) as (levels, most in a level, ...), with zeros for the padding."""
        return np.concatenate([values, np.zeros((1, *values.shape[1:]))])[self.local]

    def joined(self, local: Array, shared: Array) -> Array:
        """The reverse of `by_level`, with these values for the shared positions."""
        values = np.empty((self.size + 1, *shared.shape[1:]))
        values[self.local], values[self.shared] = local, shared
        return values[:-1]

    def matrix(self, blocks: Array, border: Array, corner: Array) -> sparse.csr_array:
        """[[blocks, border], [0, corner]], with rows and columns in the order of the positions."""
        n_levels, most, count = border.shape
        values = self.joined(
            np.concatenate([blocks, border], axis=2), np.pad(corner, [(0, 0), (most, 0)])
        )
        columns = np.empty(values.shape, dtype=np.int32)
        columns[:, :most], columns[:, most:] = self.local[self.places[0]], self.shared
        kept = (values != 0) & (columns >= 0)
        starts = np.r_[0, np.cumsum(kept.sum(axis=1))]
        return sparse.csr_array((values[kept], columns[kept], starts), (self.size, self.size))


@dataclass(frozen=True, eq=False)
class Arrowhead(Hessian):
    """The matrix H of this file, in its three parts."""

    partition: Partition
    blocks: Array  # D, (levels, most, most)
    border: Array  # C, (levels, most, shared)
    corner: Array  # A

    @staticmethod
    def of(partition: Partition, matrix: Any) -> Arrowhead:
        """From a sparse matrix of that shape."""
        (n_levels, most), shared = partition.local.shape, partition.shared
        entries, (levels, places) = matrix.tocoo(), partition.places
        local = (levels[entries.row] >= 0) & (levels[entries.col] >= 0)
        rows, columns = entries.row[local], entries.col[local]
        blocks = np.zeros((n_levels, most, most))
        blocks[levels[rows], places[rows], places[columns]] = entries.data[local]
        edge = matrix.tocsr()[:, shared].toarray()
        return Arrowhead(partition, blocks, partition.by_level(edge), edge[shared])

    def plus(self, other: Arrowhead, factor: float = 1.0) -> Arrowhead:
        return Arrowhead(
            self.partition,
            self.blocks + factor * other.blocks,
            self.border + factor * other.border,
            self.corner + factor * other.corner,
        )

    def inner(self, other: Arrowhead) -> float:
        """The trace of the product."""
        off_diagonal = np.vdot(self.border, other.border)
        diagonal = np.vdot(self.blocks, other.blocks) + np.vdot(self.corner, other.corner)
        return float(diagonal + 2 * off_diagonal)

    @property
    def diagonal(self) -> Array:
        return self.partition.joined(np.einsum("lii->li", self.blocks), np.diag(self.corner))

    def __matmul__(self, matrix: Array) -> Array:
        local, shared = self.partition.by_level(matrix), matrix[self.partition.shared]
        return self.partition.joined(
            self.blocks @ local + np.tensordot(self.border, shared, 1),
            np.tensordot(self.border, local, ([0, 1], [0, 1])) + self.corner @ shared,
        )

    def chain_rule(self, matrix: sparse.csr_array, columns: Partition) -> Arrowhead:
        """Mᵀ H M, where `columns` is `partition.of_columns(M)`."""
        entries, (levels, places) = matrix.tocoo(), columns.places
        local = levels[entries.col] >= 0
        rows, at = entries.row[local], entries.col[local]
        maps = np.zeros((*self.blocks.shape[:2], columns.local.shape[1]))
        maps[levels[at], self.partition.places[1][rows], places[at]] = entries.data[local]
        edge = matrix.T @ (self @ matrix[:, columns.shared].toarray())
        blocks = maps.swapaxes(1, 2) @ self.blocks @ maps
        return Arrowhead(columns, blocks, columns.by_level(edge), edge[columns.shared])

    @cached_property
    def factors(self) -> Factors:
        return Factors(self, _VANISHED)

    def solve(self, right: Array) -> Array:
        return self.factors.solve(right)

    def newton_step(self, gradient: Array, value: float) -> Array:
        return -self.solve(gradient) if self.is_regular else np.full_like(gradient, np.inf)

    def covariance_root(self) -> CovarianceRoot:
        return SparseRoot(self.factors.inverse_root())

    @property
    def is_regular(self) -> bool:
        return not len(self.factors.dependent)

    def rank_factors(self) -> Factors:
        """For a Gram matrix that may be singular."""
        return Factors(self, _DEPENDENT)


def feature_arrowhead(features: Partition, sums: Array) -> Arrowhead:
    """From sums (classes, classes, features, `features.columns`), by the flattened coefficients."""
    coefficients, count = features.repeated(len(sums)), len(features.shared)
    rows = sums.transpose(0, 2, 1, 3)
    edge = rows[..., :count].reshape(coefficients.size, -1)
    blocks = coefficients.by_level(rows[..., count:].reshape(coefficients.size, -1))
    return Arrowhead(coefficients, blocks, coefficients.by_level(edge), edge[coefficients.shared])


class Factors:
    """The parts of V. A position that depends on earlier ones is left out: its column is zero."""

    def __init__(self, matrix: Arrowhead, least_pivot: float) -> None:
        self.partition, self._diagonal = matrix.partition, matrix.diagonal
        least = least_pivot * self._diagonal
        self._local, self._local_null = _whiten(matrix.blocks, self.partition.by_level(least))
        whitened = self._local.swapaxes(1, 2) @ matrix.border
        flat = whitened.reshape(self.partition.local.size, -1)
        (self._shared,), (self._shared_null,) = _whiten(
            (matrix.corner - flat.T @ flat)[None], least[self.partition.shared][None]
        )
        self._following = -self._local @ whitened  # how the levels follow the shared positions

    @cached_property
    def _pivots(self) -> Array:
        return self.partition.joined(np.einsum("lii->li", self._local), np.diag(self._shared))

    @property
    def dependent(self) -> Array:
        return np.flatnonzero(self._pivots == 0)

    @property
    def log_determinant(self) -> float:
        return float(-2 * np.log(self._pivots).sum())

    @property
    def condition(self) -> float:
        """The largest variance inflation. The inverse loses about so many times the rounding."""
        return float(((self.folded_root**2).sum(axis=1) * self._diagonal).max(initial=1))

    def solve(self, right: Array) -> Array:
        """H⁻¹ right."""
        local = self.partition.by_level(right)
        shared = right[self.partition.shared] + np.tensordot(local, self._following, 2)
        shared = self._shared @ (shared @ self._shared)
        local = np.einsum("lij,lj->li", self._local, np.einsum("li,lij->lj", local, self._local))
        return self.partition.joined(local + np.tensordot(self._following, shared, 1), shared)

    @cached_property
    def _border(self) -> Array:
        return np.tensordot(self._following, self._shared, 1)

    def inverse_root(self) -> sparse.csr_array:
        """V."""
        return self.partition.matrix(self._local, self._border, self._shared)

    @cached_property
    def folded_root(self) -> Array:
        """V with its levels' columns on top of each other: right for any function of one level."""
        shared = np.pad(self._shared, [(0, 0), (self._local.shape[1], 0)])
        return self.partition.joined(np.concatenate([self._local, self._border], axis=2), shared)

    def null_space(self) -> sparse.csr_array:
        """A basis (positions, dependent) that is the identity in the dependent positions."""
        following = np.tensordot(self._following, self._shared_null, 1)
        basis = self.partition.matrix(self._local_null, following, self._shared_null)
        basis, sizes = basis[:, self.dependent].tocoo(), np.sqrt(self._diagonal)
        values, own = basis.data, sizes[self.dependent][basis.col]
        # Exact zeros tell which coefficients stay finite, and whole numbers keep sums exact.
        slack = _NEGLIGIBLE * np.divide(
            own, sizes[basis.row], 0 * own, where=own * sizes[basis.row] > 0
        )
        whole = np.round(values)
        basis.data = np.where(np.abs(values - whole) <= slack, whole, values)
        basis.eliminate_zeros()
        return basis.tocsr()


def _whiten(matrices: Array, least_pivots: Array) -> tuple[Array, Array]:
    """Gram and Schmidt's process under each matrix G of a stack.

    It gives the triangular U with Uᵀ G U the identity. Where a pivot is too small, that column of
    U is zero, and the same column of the second result is a null vector of G.
    """
    roots, null = np.zeros((2, *matrices.shape))
    for at in range(matrices.shape[1]):
        earlier = roots[:, :at, :at]
        parts = matrices[:, None, at, :at] @ earlier
        pivots = matrices[:, at, at] - (parts**2).sum(axis=(1, 2))
        vectors = np.ones((len(matrices), at + 1))
        vectors[:, :at] = -(earlier @ parts.swapaxes(1, 2))[:, :, 0]
        regular = (pivots > least_pivots[:, at])[:, None]
        roots[:, : at + 1, at] = vectors * regular / np.sqrt(np.where(regular, pivots[:, None], 1))
        null[:, : at + 1, at] = vectors * ~regular
    return roots, null
