"""The block of rows that every objective works on. Arrays are class-major: rows come last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.curvature import Curvature
from polymnlogit.numerics.features import DenseFeatures, SparseFeatures, take_rows
from polymnlogit.numerics.information import Moments

# The exponent of a class that cannot occur. It is finite, so that zero times it is zero.
NEVER = -1e200


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of the data.

    Attributes
    ----------
    _features : (features, rows), dense or sparse. Other code reaches them through the methods.
    outcome : (rows,) class numbers, where -1 is unlabelled, or (classes, rows) targets
    weights : (rows,), the product of all kinds of weights, or None for ones
    offset : (classes, rows) or None
    frequencies : (rows,), the part of the weights that repeats rows, or None for ones
    groups : (rows,) cluster numbers, or None
    available : (classes, rows), false where a class cannot occur, or None if all can
    positions : (rows,) among the training rows, or None
    """

    _features: Array | SparseFeatures
    outcome: Array
    weights: Array | None = None
    offset: Array | None = None
    frequencies: Array | None = None
    groups: Array | None = None
    available: Array | None = None
    positions: Array | None = None

    def __len__(self) -> int:
        return self._features.shape[1]

    @property
    def features(self) -> DenseFeatures | SparseFeatures:
        if isinstance(self._features, SparseFeatures):
            return self._features
        return DenseFeatures(self._features)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self._features, SparseFeatures)

    def take(self, rows: slice | Array) -> Block:
        """The rows of a slice, or at the given positions."""
        return Block(self.features.take(rows), *(take_rows(a, rows) for a in self._arrays()))

    @staticmethod
    def concatenate(blocks: Sequence[Block]) -> Block:
        """One block with the rows of all."""
        blocks = [block for block in blocks if len(block)] or blocks[:1]
        arrays = zip(*(block._arrays() for block in blocks), strict=True)
        joined: list[Any] = [None if a[0] is None else np.concatenate(a, axis=-1) for a in arrays]
        features = [block.features for block in blocks]
        return Block(features[0].concatenate(features), *joined)

    def _arrays(self) -> list[Any]:
        return [
            self.outcome,
            self.weights,
            self.offset,
            self.frequencies,
            self.groups,
            self.available,
            self.positions,
        ]

    def targets(self, n_classes: int) -> Array:
        """The targets y as (classes, rows), without the weights."""
        if self.outcome.ndim == 2:
            return self.outcome
        return (self.outcome == np.arange(n_classes, dtype=self.outcome.dtype)[:, None]) * 1.0

    def observed(self, n_classes: int) -> Array:
        """Where y > 0, as (classes, rows)."""
        if self.outcome.ndim == 2:
            return self.outcome > 0
        return self.outcome == np.arange(n_classes, dtype=self.outcome.dtype)[:, None]

    def weighted(self, values: Array) -> Array:
        """`values`, whose last axis is the rows, times the weights."""
        return values if self.weights is None else values * self.weights

    @cached_property
    def mass(self) -> Array | None:
        """Each row's weight times the total of its targets, or None for ones."""
        return self.weights if self.outcome.ndim == 1 else self.weighted(self.outcome.sum(axis=0))

    @property
    def n_features(self) -> int:
        return self._features.shape[0]

    def best_size(self, n_classes: int) -> int:
        """The `block_size` for rows like these."""
        return block_size(self.n_features, n_classes, self.features.width)

    def exponents(self, coefficients: Array) -> Array:
        """The exponents (classes, rows) for coefficients (classes, features), with any offsets."""
        return self.with_fixed_parts(self.change(coefficients))

    def with_fixed_parts(self, exponents: Array) -> Array:
        """Add the offsets to exponents, and rule out the unavailable classes, in place."""
        if self.offset is not None:
            exponents += self.offset
        if self.available is not None:
            np.copyto(exponents, NEVER, where=~self.available)
        return exponents

    def change(self, direction: Any) -> Array:
        """What coefficients (..., features) add to the exponents, as (..., rows)."""
        return self.features.change(direction)

    def changes(self, directions: Array) -> Array:
        """`change` for (classes, features, directions), as (classes, rows, directions)."""
        return self.features.changes(directions)

    def widest_gap(self, changes: Array) -> Array:
        """The range of changes (classes, count, rows) over each row's available classes."""
        offered = True if self.available is None else self.available[:, None]
        highest = changes.max(axis=0, where=offered, initial=-np.inf)
        return highest - changes.min(axis=0, where=offered, initial=np.inf)

    def term_sizes(self, direction: Array) -> Array:
        """`change` with every term taken as positive, which bounds its rounding error."""
        return self.features.absolute().change(np.abs(direction))

    def gradient(self, by_exponents: Array) -> Array:
        """Σ over rows of derivatives by the exponents (..., rows) times the features."""
        return self.features.gradient(by_exponents)

    def row_gradients(self, by_exponents: Array) -> Array:
        """Each row's term of `gradient`, as (classes, features, rows)."""
        return by_exponents[:, None] * self.dense()

    def sparse_row_gradients(self, by_exponents: Array) -> sparse.csr_array:
        """`row_gradients` as (rows, flattened coefficients)."""
        features = sparse.csr_array(self.features.tocsr().T)
        return sparse.hstack([features * row[:, None] for row in by_exponents], format="csr")

    def information(self, curvature: Curvature, moments: Moments | None) -> Array:
        """The sums from which `information.assemble` makes the information."""
        return self.features.pair_sums(curvature, moments)

    def largest(self) -> Array:
        """The greatest size of each feature."""
        return self.features.largest()

    def dense(self) -> Array:
        """The features as a matrix (features, rows), to factorise, or as a mixture's points."""
        return self.features.toarray()

    def with_features(self, features: Array | SparseFeatures) -> Block:
        """The same rows, with other features."""
        return replace(self, _features=features)

    def only(self, features: Array) -> Block:
        """The same rows, with just the features at these rising positions."""
        return self.with_features(self.features.only(features))

    def constant_only(self) -> Block:
        """The same rows, with 1 as their only feature."""
        return self.with_features(np.ones((1, len(self))))


def block_size(n_features: int, n_classes: int, width: int | None = None) -> int:
    """Few enough rows to stay in cache, and enough that threads seldom wait for the GIL.

    `width` is how many numbers a row takes, if the features are sparse. Then `dense()` should
    still take little memory, but a block's sums by feature must not cost more than its rows do.
    """
    width = n_features if width is None else width
    size = int(np.clip(2**19 // (width + 2 * n_classes), 512, 64_000))
    return size if width == n_features else max(min(size, 2**25 // n_features), 2 * n_features)
