"""Linear equations that are mostly simple, as those that drop a factor of many levels are."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.linear import as_dense

# Beside entries of order 1 this is rounding. Exact zeros tell what separation leaves finite.
ROUNDING = 1e-10
# An equation is solved for an unknown at sight only if that has a coefficient of this size.
_SAFE_PIVOT = 0.01
# Equations that are dependent to within this count once. It is above the rounding with which a fit
# omits a column.
DEPENDENT = 1e-6


class Solutions(NamedTuple):
    """All the x with A x = 0."""

    basis: sparse.csr_array  # it is the identity in the unknowns that are not `solved`
    solved: Array
    independent: Array  # as many of the equations, which imply the rest


def solutions(matrix: sparse.csr_array, rank: int | None = None) -> Solutions:
    """Solve equations whose entries are of order 1. Without `rank`, that is found too.

    An equation with one unknown sets it to zero. One with an unknown that no other has is solved
    for that, last. Only the rest need a dense QR factorisation.
    """
    size, entries = matrix.shape[1], matrix.tocoo()
    kept = np.abs(entries.data) > ROUNDING
    rows, columns, values = entries.row[kept], entries.col[kept], entries.data[kept]
    is_safe = np.abs(values) >= _SAFE_PIVOT

    is_alone = is_safe & (np.bincount(rows)[rows] == 1)
    zeros, first = np.unique(columns[is_alone], return_index=True)
    left = ~np.isin(columns, zeros)

    own = np.flatnonzero(left & is_safe & (np.bincount(columns)[columns] == 1))
    own = own[np.argsort(-np.abs(values[own]), kind="stable")]
    own = own[np.unique(rows[own], return_index=True)[1]]
    is_last = np.isin(rows, rows[own])

    hard_rows, at_row = np.unique(rows[left & ~is_last], return_inverse=True)
    hard_columns, at_column = np.unique(columns[left & ~is_last], return_inverse=True)
    shape = len(hard_rows), len(hard_columns)
    hard = as_dense(sparse.csr_array((values[left & ~is_last], (at_row, at_column)), shape))
    chosen, order, slopes = _by_qr(hard, None if rank is None else rank - len(zeros) - len(own))
    pivots, others = np.split(hard_columns[order], [len(chosen)])

    solved = np.concatenate([zeros, columns[own], pivots])
    free = np.setdiff1d(np.arange(size), solved)
    basis = sparse.csr_array((np.ones(len(free)), (free, np.arange(len(free)))), (size, len(free)))
    if slopes.nnz:
        places = pivots[slopes.row], np.searchsorted(free, others[slopes.col])
        basis = basis + sparse.csr_array((slopes.data, places), basis.shape)
    if len(own):
        nth = np.searchsorted(rows[own], rows[is_last])
        ratios = values[is_last] / values[own][nth], (columns[own][nth], columns[is_last])
        basis = basis - sparse.csr_array(ratios, (size, size)) @ basis
    independent = np.concatenate([rows[is_alone][first], rows[own], hard_rows[chosen]])
    return Solutions(basis, solved, np.sort(independent))


def _by_qr(matrix: Array, rank: int | None) -> tuple[Array, Array, sparse.coo_array]:
    """Independent rows; the unknowns, with the solved ones first; and those by the others."""
    if not matrix.size or (rank is not None and rank <= 0):
        return np.arange(0), np.arange(matrix.shape[1]), sparse.coo_array((0, matrix.shape[1]))
    triangle, order = linalg.qr(matrix, mode="r", pivoting=True)
    if rank is None:
        rank = int((np.abs(triangle.diagonal()) > DEPENDENT).sum())
    chosen, slopes = np.arange(len(matrix)), triangle[:rank, rank:]
    if rank < len(matrix):
        chosen = linalg.qr(matrix.T, mode="r", pivoting=True)[1][:rank]
    if slopes.size:
        slopes = -linalg.solve_triangular(triangle[:rank, :rank], slopes)
    return chosen, order, sparse.coo_array(np.where(np.abs(slopes) > ROUNDING, slopes, 0))
