"""Work with the root R of some estimates' covariance R Rᵀ, which is sparse after a fit by level.

Such a root is [B, C]. Each of the many columns of B meets the few estimates of one level, and the
few columns of C meet all. So R Rᵀ is dense, but B Bᵀ is not.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.linear import check_dense

# Beside variances of 1, a smaller pivot leaves a test statistic fewer than eight right digits.
_LEAST_PIVOT = 1e-8


def side_by_side(roots: Sequence[Any]) -> Any:
    """The root of the sum of the covariances. It is sparse if any of them is."""
    if any(map(sparse.issparse, roots)):
        return sparse.hstack([sparse.csr_array(root) for root in roots], format="csr")
    return np.hstack(roots)


def with_unknown(root: Any, unknown: Array) -> Any:
    """With NaN in the rows that a mask marks. An array is changed in place."""
    if sparse.issparse(root):
        rows = np.flatnonzero(unknown)
        return root + sparse.csr_array((np.full(len(rows), np.nan), (rows, 0 * rows)), root.shape)
    root[unknown] = np.nan
    return root


def covariance_of(root: Any) -> Array:
    """R Rᵀ, unless that is too large."""
    check_dense(root.shape[0], root.shape[0])
    if not sparse.issparse(root):
        return root @ root.T
    narrow, wide = _split(root)
    filled = wide.toarray()
    covariance, within_levels = filled @ filled.T, (narrow @ narrow.T).tocoo()
    covariance[within_levels.row, within_levels.col] += within_levels.data
    unknown = np.isnan(covariance.diagonal())
    covariance[unknown] = covariance[:, unknown] = np.nan
    return covariance


def inverse_forms(root: sparse.csr_array, vectors: Array) -> Array | None:
    """dᵀ (R Rᵀ)⁻¹ d for each column d, where R has rows of unit length. None if nearly singular.

    The solution x of (B Bᵀ + C Cᵀ) x = d is part of that of [[B Bᵀ, C], [Cᵀ, −I]] [x, s] = [d, 0].
    That is an arrowhead, which stays sparse if the estimates outside the levels go last.
    """
    narrow, wide = _split(root)
    count, extra = wide.shape
    system = sparse.bmat([[narrow @ narrow.T, wide], [wide.T, -sparse.eye_array(extra)]], "csr")
    in_a_level = np.diff(narrow.indptr) > 0
    order = np.r_[np.flatnonzero(in_a_level), count : count + extra, np.flatnonzero(~in_a_level)]
    try:
        factors = splu(system[order][:, order].tocsc(), "NATURAL", diag_pivot_thresh=_LEAST_PIVOT)
    except RuntimeError:  # exactly singular
        return None
    if np.abs(factors.U.diagonal()).min() < _LEAST_PIVOT:
        return None
    right = np.pad(vectors, [(0, extra), (0, 0)])[order]
    return (right * factors.solve(right)).sum(axis=0)


def _split(root: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """B and C. Any split is right, and this one is quick."""
    is_wide = np.bincount(root.indices, minlength=root.shape[1]) ** 2 > 4 * root.shape[0]
    return root[:, np.flatnonzero(~is_wide)], root[:, np.flatnonzero(is_wide)]
