"""Finding the columns that depend on earlier ones in the data."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.linear import cholesky_root, stack_roots, triangular_root, unit_rows

# A Gram matrix this well conditioned has full rank beyond any doubt from rounding.
_SURELY_REGULAR = 1e10
_TINY = 1e-300  # the inverse of a smaller square may overflow


def _balanced(block: Block) -> Array:
    # Rows of equal length, or the far rows of a long tail would make the rest look like rounding.
    return unit_rows(block.dense().T)


def _balancing(block: Block) -> Array:
    """The weights (1, rows) that have the effect of `_balanced`."""
    squares = block.features.squared_lengths()[None]
    return 1 / np.where(squares > _TINY, squares, 1)


def _gram(block: Block) -> Array:
    return block.features.products(_balancing(block))[0]


def _root(block: Block) -> Array:
    return triangular_root(_balanced(block))


class Dependence:
    """Tests combinations of the features. A small sample settles it for most data."""

    def __init__(self, rows: Rows[Block], n_rows: int, tolerances: Array) -> None:
        """`tolerances` gives the share of each feature that may be rounding."""
        self._rows, self._tolerances = rows, tolerances
        self._fraction = max(2000, 10 * len(tolerances)) / n_rows

    @cached_property
    def _features_root(self) -> Array | None:
        """None if the features themselves are independent."""
        if self._fraction < 0.5:
            sample = Block.concatenate(self._rows.sample(self._fraction))
            if cholesky_root(_gram(sample), _SURELY_REGULAR) is not None:
                return None
        if cholesky_root(self._rows.map_reduce(_gram), _SURELY_REGULAR) is not None:
            return None
        return self._rows.map_reduce(_root, stack_roots)

    def null_space(self) -> Array:
        """Unit combinations (count, features) that vanish on all the rows."""
        if self._features_root is None:
            return np.empty((0, len(self._tolerances)))
        _, singular, directions = np.linalg.svd(self._features_root)
        return directions[singular <= singular[0] * (np.abs(directions) @ self._tolerances)]

    def __call__(self, combinations: Callable[[], Array]) -> list[int]:
        """Of `combinations()`, (count, classes, features), those in the span of earlier ones."""
        root = self._features_root
        if root is None:
            return []
        vectors = combinations()
        noise = (np.abs(vectors) @ (np.linalg.norm(root, axis=0) * self._tolerances)).sum(axis=1)
        columns = (vectors @ root.T).reshape(len(vectors), -1)
        basis, dependent = np.empty_like(columns), list[int]()
        for at, column in enumerate(columns):
            earlier = basis[: at - len(dependent)]
            for _ in range(2):  # once more removes what rounding left
                column = column - (earlier @ column) @ earlier
            if (norm := np.linalg.norm(column)) <= noise[at]:
                dependent.append(at)
            else:
                basis[len(earlier)] = column / norm
        return dependent
