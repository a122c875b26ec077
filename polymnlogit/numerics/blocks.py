"""The block of rows that every objective works on. Arrays are class-major: rows come last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.information import Moments, pair_sums


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of the data.

    Attributes
    ----------
    _features : (features, rows). Other code reaches them through the methods.
    outcome : (rows,) class numbers, where -1 is unlabelled, or (classes, rows) targets
    weights : (rows,), the product of all kinds of weights, or None for ones
    offset : (classes, rows) or None
    frequencies : (rows,), the part of the weights that repeats rows, or None for ones
    groups : (rows,) cluster numbers, or None
    """

    _features: Array
    outcome: Array
    weights: Array | None = None
    offset: Array | None = None
    frequencies: Array | None = None
    groups: Array | None = None

    def __len__(self) -> int:
        return self._features.shape[1]

    def take(self, rows: slice | Array) -> Block:
        """The rows of a slice, or at the given positions."""
        return Block(*(take_rows(array, rows) for array in self._arrays()))

    @staticmethod
    def concatenate(blocks: Sequence[Block]) -> Block:
        """One block with the rows of all."""
        arrays = zip(*(block._arrays() for block in blocks), strict=True)
        joined: list[Any] = [None if a[0] is None else np.concatenate(a, axis=-1) for a in arrays]
        return Block(*joined)

    def _arrays(self) -> list[Any]:
        return [
            self._features,
            self.outcome,
            self.weights,
            self.offset,
            self.frequencies,
            self.groups,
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
        return len(self._features)

    def exponents(self, coefficients: Array) -> Array:
        """The exponents (classes, rows) for coefficients (classes, features), with any offsets."""
        exponents = self.change(coefficients)
        if self.offset is not None:
            exponents += self.offset
        return exponents

    def change(self, direction: Any) -> Array:
        """What coefficients (..., features) add to the exponents, as (..., rows)."""
        return direction @ self._features

    def changes(self, directions: Array) -> Array:
        """`change` for (classes, features, directions), as (classes, rows, directions)."""
        return self._features.T @ directions

    def term_sizes(self, direction: Array) -> Array:
        """`change` with every term taken as positive, which bounds its rounding error."""
        return np.abs(direction) @ np.abs(self._features)

    def gradient(self, by_exponents: Array) -> Array:
        """Σ over rows of derivatives by the exponents (..., rows) times the features."""
        return by_exponents @ self._features.T

    def row_gradients(self, by_exponents: Array) -> Array:
        """Each row's term of `gradient`, as (classes, features, rows)."""
        return by_exponents[:, None] * self._features

    def information(self, probabilities: Array, moments: Moments | None) -> Array:
        """The sums from which `information.assemble` makes the information."""
        return pair_sums(self._features, probabilities, self.mass, moments)

    def largest(self) -> Array:
        """The greatest size of each feature."""
        return np.maximum(
            self._features.max(axis=1, initial=0), -self._features.min(axis=1, initial=0)
        )

    def dense(self) -> Array:
        """The features as a matrix (features, rows), to factorise, or as a mixture's points."""
        return self._features

    def constant_only(self) -> Block:
        """The same rows, with 1 as their only feature."""
        return replace(self, _features=np.ones((1, len(self))))


def take_rows(array: Array | None, rows: slice | Array) -> Any:
    """Index the last axis, keeping it the contiguous one."""
    if array is None:
        return None
    return array[..., rows] if isinstance(rows, slice) else array.take(rows, axis=-1)


def block_size(n_features: int, n_classes: int) -> int:
    """Few enough rows to stay in cache, and enough that threads seldom wait for the GIL."""
    return int(np.clip(2**19 // (n_features + 2 * n_classes), 512, 64_000))
