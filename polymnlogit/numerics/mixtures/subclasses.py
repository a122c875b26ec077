"""Classes made of subclasses: the softmax within and across classes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.storage.schema import stored_as


def normalize(exponents: Array) -> tuple[Array, Array]:
    """The log-sum-exp and the softmax over the first axis."""
    if len(exponents) == 1:
        return exponents[0], np.ones_like(exponents)
    top = exponents.max(axis=0)
    shares = np.exp(exponents - top)
    total = shares.sum(axis=0)
    shares /= total
    return top + np.log(total), shares


def outer_rows(left: Array, right: Array) -> Array:
    """The Kronecker product within each row: (a, rows) and (b, rows) give (a * b, rows)."""
    return (left[:, None] * right).reshape(len(left) * len(right), -1)


def softmax_information(shares: Array, weights: Array, features: Array) -> Array:
    """The sum over rows of weight * (diag(p) - p p') kron f f', for shares p and features f."""
    count, size = len(shares), len(features)
    if count == 1:
        return np.zeros((size, size))
    spread = outer_rows(shares, features)
    blocks = -((spread * weights) @ spread.T).reshape(count, size, count, size)
    # Each row of blocks sums to zero, which gives the diagonal without forming 1 - p.
    own = np.arange(count)
    blocks[own, :, own] = 0
    blocks[own, :, own] = -blocks.sum(axis=2)
    return blocks.reshape(count * size, -1)


@stored_as("Subclasses")
@dataclass(frozen=True)
class Subclasses:
    """How many subclasses each class has. They are numbered class by class."""

    counts: tuple[int, ...]

    def __len__(self) -> int:
        return sum(self.counts)

    @cached_property
    def owner(self) -> Array:
        """The class of each subclass."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def slices(self) -> list[slice]:
        """The subclasses of each class."""
        ends = np.cumsum(self.counts).tolist()
        return [slice(end - count, end) for end, count in zip(ends, self.counts, strict=True)]

    def by_size(self, sizes: Array) -> Array:
        """The order that puts each class's largest subclass first, so that all starts agree."""
        return np.lexsort([-sizes, self.owner])

    def pool(self, exponents: Array) -> tuple[Array, Array]:
        """Each class's log-sum-exp, and each subclass's share of its class."""
        pooled, within = zip(*(normalize(exponents[own]) for own in self.slices), strict=True)
        return np.array(pooled), np.concatenate(within)

    def log_probabilities(self, exponents: Array) -> Array:
        """The log of each class's sum of softmax outputs, as (classes, rows)."""
        pooled = self.pool(exponents - exponents.max(axis=0))[0]
        return pooled - normalize(pooled)[0]

    def allocate(self, exponents: Array, targets: Array) -> tuple[float, Array]:
        """Share out the rows' weights among the subclasses that their labels allow.

        `targets` is (classes + 1, rows), weighted; its last row is the unlabelled weight u.
        Returns sum(y * log-sum-exp of the class + u * log-sum-exp of all), and its gradient in
        the exponents, which is the allocation.
        """
        values, allocation = self.allocate_rows(exponents, targets)
        return float(values.sum()), allocation

    def allocate_rows(self, exponents: Array, targets: Array) -> tuple[Array, Array]:
        """`allocate` with each row's own value. More axes may come before that of the rows."""
        pooled, within = self.pool(exponents)
        labelled, unlabelled = targets[:-1], targets[-1]
        values = np.einsum("k...,k...->...", labelled, pooled)
        if unlabelled.any():
            total, shares = normalize(pooled)
            values += unlabelled * total
            labelled = labelled + unlabelled * shares
        return values, within * labelled[self.owner]
