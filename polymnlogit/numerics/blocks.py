"""The block of rows that every objective works on. Arrays are class-major: rows come last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

EPS = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of the data.

    Attributes
    ----------
    features : (features, rows)
    outcome : (rows,) class numbers, where -1 is unlabelled, or (classes, rows) targets
    weights : (rows,), the product of all kinds of weights, or None for ones
    offset : (classes, rows) or None
    frequencies : (rows,), the part of the weights that repeats rows, or None for ones
    groups : (rows,) cluster numbers, or None
    """

    features: Array
    outcome: Array
    weights: Array | None = None
    offset: Array | None = None
    frequencies: Array | None = None
    groups: Array | None = None

    def __len__(self) -> int:
        return self.features.shape[1]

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
            self.features,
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

    def exponents(self, coefficients: Array) -> Array:
        """The exponents (classes, rows) for coefficients (classes, features)."""
        exponents = coefficients @ self.features
        if self.offset is not None:
            exponents += self.offset
        return exponents


def take_rows(array: Array | None, rows: slice | Array) -> Any:
    """Index the last axis, keeping it the contiguous one."""
    if array is None:
        return None
    return array[..., rows] if isinstance(rows, slice) else array.take(rows, axis=-1)


def block_size(n_features: int, n_classes: int) -> int:
    """Few enough rows to stay in cache, and enough that threads seldom wait for the GIL."""
    return int(np.clip(2**19 // (n_features + 2 * n_classes), 512, 64_000))
