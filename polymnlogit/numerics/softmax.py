"""The loss of the softmax model, −Σ w y log S, and its derivatives by the free parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Array, Block
from polymnlogit.numerics.curvature import Moments, assemble, information_root, pair_sums
from polymnlogit.numerics.linear import (
    CoefficientMap,
    cholesky_root,
    stack_roots,
    triangular_root,
)
from polymnlogit.numerics.steps import Derivatives

# Odds below e to this power count as zero, which keeps their products clear of slow denormals.
_LEAST_EXPONENT = -300.0
# A row whose other classes are all this far behind its own adds under 1e-26 to the loss.
_SETTLED = -60.0
# A Newton step needs only a few right digits; standard errors are promised to about eight.
STEP_CONDITION, FINAL_CONDITION = 1e13, 1e8


def log_probabilities(exponents: Array) -> Array:
    """log S (classes, rows), right to the last digit also where S is nearly 1."""
    shifted = exponents - exponents.max(axis=0)
    leading = shifted == 0
    others = np.where(leading, 0, np.exp(shifted)).sum(axis=0) + (leading.sum(axis=0) - 1)
    return shifted - np.log1p(others)


def anchors(block: Block) -> Array:
    """A class that each row observes: its label, or that of its largest target."""
    return block.outcome if block.outcome.ndim == 1 else block.outcome.argmax(axis=0)


def flat_cells(classes: Array) -> Array:
    """The places of one class for each row in a flattened (classes, rows) array."""
    return classes.astype(np.intp) * len(classes) + np.arange(len(classes))


def fit_block(coefficients: Array, block: Block) -> tuple[float, Array, Array]:
    """The loss, the probabilities S and the residuals w (m S − y), free of cancellation."""
    return _fit(block, _below_the_top(coefficients, block))


def _below_the_top(coefficients: Array, block: Block) -> Array:
    exponents = block.exponents(coefficients)
    exponents -= exponents.max(axis=0)
    return exponents


def _unsettled(block: Block, exponents: Array) -> Array:
    unsettled = ((exponents < _SETTLED) == block.observed(len(exponents))).any(axis=0)
    if block.outcome.ndim == 2:
        unsettled |= np.count_nonzero(block.outcome, axis=0) > 1
    return np.flatnonzero(unsettled)


def open_rows(choices: Sequence[Array], block: Block) -> Block:
    """The rows that still add to the loss under any of these coefficients."""
    found = [_unsettled(block, _below_the_top(coefficients, block)) for coefficients in choices]
    return block.take(np.unique(np.concatenate(found)))


def _fit_open_rows(coefficients: Array, block: Block) -> tuple[Block, float, Array, Array]:
    """`fit_block` without the rows that are settled, as most soon are under separation."""
    exponents = _below_the_top(coefficients, block)
    if exponents.min(initial=0) < _SETTLED:
        rows = _unsettled(block, exponents)
        if len(rows) < len(block) / 2:
            block, exponents = block.take(rows), exponents.take(rows, axis=1)
    return block, *_fit(block, exponents)


def _fit(block: Block, odds: Array) -> tuple[float, Array, Array]:
    own = flat_cells(anchors(block))
    soft = block.outcome.ndim == 2
    shortfall = -(block.outcome * odds).sum(axis=0) if soft else -odds.ravel()[own]
    if odds.min(initial=0) < _LEAST_EXPONENT:
        kept = odds >= _LEAST_EXPONENT
        np.exp(np.maximum(odds, _LEAST_EXPONENT, out=odds), out=odds)
        odds *= kept
    else:
        np.exp(odds, out=odds)
    own_odds = odds.ravel()[own]
    odds.ravel()[own] = 0
    others = odds.sum(axis=0)
    log_total = np.log1p(others + (own_odds - 1))
    inverse = 1 / (others + own_odds)
    odds *= inverse
    if soft:
        totals = block.outcome.sum(axis=0)
        log_total *= totals
        residuals = odds * totals - block.outcome
        residuals.ravel()[own] = 0
        residuals.ravel()[own] = -residuals.sum(axis=0)
    else:
        residuals = odds.copy()
        residuals.ravel()[own] = -others * inverse
    odds.ravel()[own] = own_odds * inverse
    return float(block.weighted(shortfall + log_total).sum()), odds, block.weighted(residuals)


def _loss(coefficients: Array, block: Block) -> float:
    return _fit_open_rows(coefficients, block)[1]


def _slope(coefficients: Array, block: Block) -> tuple[float, Array]:
    block, loss, _, residuals = _fit_open_rows(coefficients, block)
    return loss, residuals @ block.features.T


def _sums(coefficients: Array, moments: Moments | None, block: Block) -> tuple[float, Array, Array]:
    block, loss, probabilities, residuals = _fit_open_rows(coefficients, block)
    sums = pair_sums(block.features, probabilities, block.mass, moments)
    return loss, residuals @ block.features.T, sums


def expansion(
    rows: Rows[Block], coefficients: Array, moments: Moments | None = None
) -> tuple[float, Array, Array]:
    """The loss, its gradient and its Hessian by the features' coefficients."""
    loss, gradient, sums = rows.map_reduce(partial(_sums, coefficients, moments))
    return loss, gradient, assemble(sums, coefficients.shape, moments)


def row_scores(linear: CoefficientMap, point: Array, block: Block) -> Array:
    """Each row's gradient by θ, as (parameters, rows)."""
    return linear.pull_rows(fit_block(linear.coefficients(point), block)[2], block.features)


def _root(point: Array, linear: CoefficientMap, block: Block) -> Array:
    block, _, probabilities, _ = _fit_open_rows(linear.coefficients(point), block)
    return information_root(block.features, probabilities, block.mass, linear)


def _features_root(block: Block) -> Array:
    return triangular_root((block.features * np.sqrt(1 if block.mass is None else block.mass)).T)


@dataclass(frozen=True)
class Totals:
    """Sums over the rows that do not depend on the parameters."""

    n_rows: int
    target_moments: Array  # Σ w y φ, (classes, features)
    class_totals: Array  # Σ w y
    largest: Array  # max |φ| of each feature
    saturated: float  # Σ w y log(y / m)
    fractional: bool  # whether any target is not a whole number

    def __add__(self, other: Totals) -> Totals:
        return Totals(
            self.n_rows + other.n_rows,
            self.target_moments + other.target_moments,
            self.class_totals + other.class_totals,
            np.maximum(self.largest, other.largest),
            self.saturated + other.saturated,
            self.fractional or other.fractional,
        )


def block_totals(n_classes: int, block: Block) -> Totals:
    targets, features = block.targets(n_classes), block.features
    weighted, saturated, fractional = block.weighted(targets), 0.0, False
    if block.outcome.ndim == 2:
        shares = np.divide(targets, targets.sum(axis=0), np.ones_like(targets), where=targets > 0)
        saturated = float((weighted * np.log(shares)).sum())
        fractional = bool((targets % 1).any())
    largest = np.maximum(features.max(axis=1, initial=0), -features.min(axis=1, initial=0))
    moments = weighted @ features.T
    return Totals(len(block), moments, weighted.sum(axis=1), largest, saturated, fractional)


class Softmax:
    """The loss as a function of θ. `ridge` adds ½ ‖A θ + b‖², given as (A, b)."""

    def __init__(
        self,
        rows: Rows[Block],
        linear: CoefficientMap,
        moments: Moments | None = None,
        *,
        totals: Totals | None = None,
        ridge: tuple[Array, Array] | None = None,
    ) -> None:
        self.rows, self.linear, self.moments, self.ridge = rows, linear, moments, ridge
        self.totals = totals or rows.map_reduce(partial(block_totals, linear.shape[0]))
        self.size = linear.size
        self.mass = float(self.totals.class_totals.sum())

    def penalty(self, point: Array) -> tuple[float, Array]:
        """The ridge term and its gradient."""
        if self.ridge is None:
            return 0.0, np.zeros(self.size)
        excess = self.ridge[0] @ point + self.ridge[1]
        return float(excess @ excess) / 2, excess @ self.ridge[0]

    def loss(self, point: Array) -> float:
        return self.rows.map_reduce(partial(_loss, self.linear.coefficients(point)))

    def value(self, point: Array) -> float:
        return self.loss(point) + self.penalty(point)[0]

    def slope(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient, Σ w (m S − y) φ."""
        loss, gradient = self.rows.map_reduce(partial(_slope, self.linear.coefficients(point)))
        penalty, pull = self.penalty(point)
        return loss + penalty, self.linear.pull(gradient) + pull

    def derivatives(self, point: Array) -> Derivatives:
        coefficients = self.linear.coefficients(point)
        loss, gradient, information = expansion(self.rows, coefficients, self.moments)
        hessian = self.linear.pull_twice(information)
        diagonal = np.diag(information).reshape(self.linear.shape)
        if self.moments is not None:  # moments are rounded relative to the constant's sum
            diagonal = np.maximum(diagonal, diagonal[:, :1])
        sizes = abs(self.linear.matrix).T @ diagonal.ravel()
        if self.ridge is not None:
            hessian += self.ridge[0].T @ self.ridge[0]
            sizes += (self.ridge[0] ** 2).sum(axis=0)
        root = cholesky_root(hessian, FINAL_CONDITION, sizes)
        accurate = root is not None
        root = root if accurate else cholesky_root(hessian, STEP_CONDITION, sizes)
        if root is None:
            root, accurate = self._accurate_root(point) if np.isfinite(loss) else hessian, True
        penalty, pull = self.penalty(point)
        return Derivatives(loss + penalty, self.linear.pull(gradient) + pull, root, accurate)

    def refined(self, point: Array, rough: Derivatives) -> Derivatives:
        """The derivatives with a root that is good enough for standard errors and proofs."""
        if rough.accurate:
            return rough
        return Derivatives(rough.value, rough.gradient, self._accurate_root(point))

    def _accurate_root(self, point: Array) -> Array:
        root = self.rows.map_reduce(partial(_root, point, self.linear), stack_roots)
        return root if self.ridge is None else stack_roots(root, self.ridge[0])

    @cached_property
    def metric(self) -> Array:
        """The root of the information at equal probabilities, which no change of basis alters."""
        n_classes = self.linear.shape[0]
        centring = (np.eye(n_classes) - 1 / n_classes) / np.sqrt(n_classes)
        features = self.rows.map_reduce(_features_root, stack_roots)
        return triangular_root(np.kron(centring, features) @ self.linear.matrix)
