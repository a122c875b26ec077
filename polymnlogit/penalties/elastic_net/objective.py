"""The elastic net's objective: its penalty, and the loss as a function of a few columns.

Its coefficients B are (owners, columns). An owner is a class, or several that a tie joins.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.softmax import fit_block
from polymnlogit.numerics.linear import slices


@dataclass(frozen=True)
class NetLayout:
    """What the coefficients B mean."""

    columns: sparse.csr_array  # (columns, features)
    owners: Array  # (owners, classes): 1 for each class of an owner
    free: Array  # (owners, columns): which coefficients exist
    penalised: Array  # (columns,): False for the intercept, and for the terms not in `shrink`
    sizes: Array  # (columns,): root mean squares
    reference: int

    def only(self, chosen: Array) -> NetLayout:
        return NetLayout(
            self.columns[chosen],
            self.owners,
            self.free[:, chosen],
            self.penalised[chosen],
            self.sizes[chosen],
            self.reference,
        )

    def of_features(self, coefficients: Array) -> Array:
        """B as the features' coefficients (classes, features)."""
        return self.owners.T @ (coefficients @ self.columns)


@dataclass(frozen=True)
class Norm:
    """The penalty l1 Σ |group| + l2/2 Σ B². A group is a coefficient, or a column's if grouped."""

    l1: float
    l2: float
    grouped: bool

    def times(self, alpha: float) -> Norm:
        return replace(self, l1=self.l1 * alpha, l2=self.l2 * alpha)

    def lengths(self, values: Array) -> Array:
        """Of the groups, in a shape that broadcasts against B."""
        return np.sqrt((values * values).sum(axis=0))[None] if self.grouped else np.abs(values)

    def value(self, coefficients: Array, penalised: Array) -> float:
        lengths = self.lengths(coefficients) * penalised
        return float((lengths * (self.l1 + self.l2 / 2 * lengths)).sum())

    def units(self, values: Array) -> Array:
        """Each group at length 1, or 0."""
        if not self.grouped:
            return np.sign(values)
        lengths = self.lengths(values)
        return values / np.where(lengths > 0, lengths, 1)

    def shrunk(self, values: Array, by: Array | float) -> Array:
        """Each group shortened by so much, down to exactly zero."""
        return self.units(values) * np.maximum(self.lengths(values) - by, 0)

    def slopes(self, coefficients: Array, gradient: Array, penalised: Array) -> Array:
        """The least subgradient of the loss plus the penalty, which is zero at the optimum."""
        l1 = self.l1 * penalised
        of_penalty = l1 * self.units(coefficients) + self.l2 * penalised * coefficients
        return np.where(
            self.lengths(coefficients) > 0, gradient + of_penalty, self.shrunk(gradient, l1)
        )


class WorkingSet:
    """The loss when only the `chosen` columns may be nonzero. They are laid out once, densely."""

    def __init__(self, rows: Rows[Block], whole: NetLayout, chosen: Array) -> None:
        self.whole, self.chosen, self.layout = whole, chosen, whole.only(chosen)
        self._pairs = rows.map(partial(_with_narrow, self.layout.columns)).cache()

    def loss_and_gradient(self, coefficients: Array) -> tuple[float, Array]:
        owners = self.layout.owners
        loss, gradient = self._pairs.map_reduce(partial(_narrow_sums, owners.T @ coefficients))
        return loss, owners @ gradient * self.layout.free

    def whole_gradient(self, coefficients: Array) -> Array:
        """The gradient by all the columns, chosen or not."""
        owners = self.layout.owners
        by_features = self._pairs.map_reduce(partial(_whole_gradient, owners.T @ coefficients))
        return owners @ (self.whole.columns @ by_features.T).T * self.whole.free

    def hessian(self, coefficients: Array, places: Array) -> Array:
        """By the coefficients at these sorted places of the flattened B."""
        owners = self.layout.owners
        owner, column = np.divmod(places, coefficients.shape[1])
        work = partial(_hessian, owners.T @ coefficients, owners, owner, column)
        return self._pairs.map_reduce(work)


def _with_narrow(columns: sparse.csr_array, block: Block) -> tuple[Block, Block]:
    values = np.ascontiguousarray(block.change(columns))
    return block, block.with_features(values)


def _narrow_sums(coefficients: Array, pair: tuple[Block, Block]) -> tuple[float, Array]:
    _, narrow = pair
    fit = fit_block(coefficients, narrow)
    return fit.loss, narrow.gradient(fit.residuals)


def _whole_gradient(coefficients: Array, pair: tuple[Block, Block]) -> Array:
    block, narrow = pair
    return block.gradient(fit_block(coefficients, narrow).residuals)


def _hessian(
    coefficients: Array, owners: Array, owner: Array, column: Array, pair: tuple[Block, Block]
) -> Array:
    """Σ m x x′ cov(the class is one owner's, it is the other's), for each two coefficients."""
    _, narrow = pair
    probabilities = fit_block(coefficients, narrow).probabilities
    mass = np.ones(len(narrow)) if narrow.mass is None else narrow.mass
    edges = np.searchsorted(owner, np.arange(len(owners) + 1))
    spans = [slice(*edge) for edge in zip(edges, edges[1:], strict=False)]
    shares = owners @ probabilities * np.sqrt(mass)

    # Owners that share a class get a form of the covariance that is free of cancellation.
    overlapping, shared = [], owners @ owners.T
    for one, other in combinations_with_replacement(np.unique(owner), 2):
        if shared[one, other]:
            a, b = owners[one], owners[other]
            cases = np.array([a * b, (1 - a) * (1 - b), a * (1 - b), b * (1 - a)]) @ probabilities
            weights = mass * (cases[0] * cases[1] - cases[2] * cases[3])
            overlapping.append((spans[one], spans[other], weights))

    hessian = np.zeros((len(owner), len(owner)))
    for rows in slices(len(narrow), len(owner), budget=max(2**18, len(owner) ** 2)):
        values = narrow.dense()[column, rows]
        part = np.empty_like(hessian)
        if len(owners) > 1:
            scaled = values * shares[owner, rows]
            np.negative(scaled @ scaled.T, out=part)
        for down, across, weights in overlapping:
            part[down, across] = values[down] * weights[rows] @ values[across].T
            part[across, down] = part[down, across].T
        hessian += part
    return hessian
