"""A SciPy sparse matrix as one column of a frame, so that its rows are chosen as others are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.storage.schema import stored_as

SPARSE = "<exog>"  # that column's name


class SparseRowsDtype(ExtensionDtype):
    """The type of a column that holds a row of a sparse matrix in each place."""

    name = "sparse rows"
    type = sparse.csr_array

    @classmethod
    def construct_array_type(cls) -> Any:
        return SparseRows


@stored_as("SparseRows")
@dataclass(eq=False, repr=False)
class SparseRows(ExtensionArray):
    """As much of a pandas array as it takes to copy and choose rows."""

    matrix: sparse.csr_array

    @property
    def dtype(self) -> SparseRowsDtype:
        return SparseRowsDtype()

    @property
    def nbytes(self) -> int:
        return self.matrix.data.nbytes + self.matrix.indices.nbytes

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            raise has_no_variables()
        return SparseRows(self.matrix[rows])

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> SparseRows:
        return self[np.asarray(indices)]

    def copy(self) -> SparseRows:
        return SparseRows(self.matrix)  # it is our own, and nothing changes it

    def isna(self) -> Array:
        missing = np.zeros(len(self), dtype=bool)
        entries = np.flatnonzero(np.isnan(self.matrix.data))
        missing[np.searchsorted(self.matrix.indptr, entries, side="right") - 1] = True
        return missing


def sparse_frame(matrix: Any) -> pd.DataFrame:
    """A frame whose one column holds a copy of the matrix."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise ValueError(
            f"exog has shape {matrix.shape} and type {matrix.dtype}; give a matrix of real "
            "numbers, a row per observation"
        )
    rows = sparse.csr_array(matrix, dtype=float, copy=True)
    rows.sum_duplicates()
    return pd.DataFrame({SPARSE: SparseRows(rows)})


def matrix_of(column: pd.Series) -> sparse.csr_array:
    """The matrix that `sparse_frame` put in a column."""
    if not isinstance(column.array, SparseRows):
        raise has_no_variables()
    return column.array.matrix


def has_no_variables() -> NotImplementedError:
    """The error for work that would set, vary or look at one column."""
    return NotImplementedError(
        "this works on the model's variables one by one, and a model of a sparse matrix has none; "
        "fit exog.toarray(), or only the columns that you need"
    )
