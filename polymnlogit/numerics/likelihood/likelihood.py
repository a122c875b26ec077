"""The loss of the softmax model, −Σ w y log S, and its derivatives by the free parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import LocalRows, Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.information import Moments, assemble, information_root
from polymnlogit.numerics.levels import Levels
from polymnlogit.numerics.linear import (
    CoefficientMap,
    cholesky_root,
    require_dense,
    stack_roots,
    triangular_root,
)
from polymnlogit.numerics.optimize.steps import Derivatives
from polymnlogit.storage.schema import stored_as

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


class BlockFit(NamedTuple):
    """The model on one block. The arrays are (classes, rows)."""

    loss: float
    probabilities: Array
    residuals: Array  # w (m S − y)


def fit_block(coefficients: Array, block: Block) -> BlockFit:
    """The loss, the probabilities and the residuals, free of cancellation."""
    return BlockFit(*_fit(block, _below_the_top(coefficients, block)))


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


def _loss_and_gradient(coefficients: Array, block: Block) -> tuple[float, Array]:
    block, loss, _, residuals = _fit_open_rows(coefficients, block)
    return loss, block.gradient(residuals)


def _sums(coefficients: Array, moments: Moments | None, block: Block) -> tuple[float, Array, Array]:
    block, loss, probabilities, residuals = _fit_open_rows(coefficients, block)
    sums = block.information(probabilities, moments)
    return loss, block.gradient(residuals), sums


def expansion(
    rows: Rows[Block], coefficients: Array, moments: Moments | None = None
) -> tuple[float, Array, Array]:
    """The loss, its gradient and its Hessian by the features' coefficients."""
    loss, gradient, sums = rows.map_reduce(partial(_sums, coefficients, moments))
    return loss, gradient, assemble(sums, coefficients.shape, moments)


def row_scores(coefficient_map: CoefficientMap, point: Array, block: Block) -> Any:
    """Each row's gradient by θ, as (parameters, rows). It is sparse if the features are."""
    residuals = fit_block(coefficient_map.coefficients(point), block).residuals
    if block.is_sparse:
        return (block.sparse_row_gradients(residuals) @ coefficient_map.matrix).T
    return coefficient_map.chain_rule(block.row_gradients(residuals))


def _root(point: Array, coefficient_map: CoefficientMap, block: Block) -> Array:
    block, _, probabilities, _ = _fit_open_rows(coefficient_map.coefficients(point), block)
    return information_root(block.dense(), probabilities, block.mass, coefficient_map)


def _features_gram(block: Block) -> Array:
    return block.features.products(
        np.ones((1, len(block))) if block.mass is None else block.mass[None]
    )[0]


def _features_root(block: Block) -> Array:
    return triangular_root((block.dense() * np.sqrt(1 if block.mass is None else block.mass)).T)


@stored_as("Totals")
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
    """The `Totals` of one block."""
    targets = block.targets(n_classes)
    weighted, saturated, fractional = block.weighted(targets), 0.0, False
    if block.outcome.ndim == 2:
        shares = np.divide(targets, targets.sum(axis=0), np.ones_like(targets), where=targets > 0)
        saturated = float((weighted * np.log(shares)).sum())
        fractional = bool((targets % 1).any())
    largest, moments = block.largest(), block.gradient(weighted)
    return Totals(len(block), moments, weighted.sum(axis=1), largest, saturated, fractional)


class Softmax:
    """The loss as a function of θ."""

    secants = 0
    penalised = False

    def __init__(
        self,
        rows: Rows[Block],
        coefficient_map: CoefficientMap,
        moments: Moments | None = None,
        *,
        totals: Totals | None = None,
        levels: Levels | None = None,
    ) -> None:
        self.rows, self.coefficient_map, self.moments = rows, coefficient_map, moments
        self.levels = levels
        self.totals = totals or rows.map_reduce(partial(block_totals, coefficient_map.shape[0]))
        self.size = coefficient_map.size
        self.mass = float(self.totals.class_totals.sum())

    def on_sample(self, rows: Rows[Block], share: float) -> Softmax:
        """The same function on other rows, which stand for this `share` of all."""
        return Softmax(rows, self.coefficient_map, self.moments, levels=self.levels)

    def reweighted(self, factors: Array) -> Softmax:
        """The same function with each row's weight times its factor. The rows must be local."""
        blocks = self.rows.collect()
        parts = np.split(factors * 1.0, np.cumsum([len(block) for block in blocks])[:-1])
        kept = [
            replace(block, weights=block.weighted(part)).take(np.flatnonzero(part))
            for block, part in zip(blocks, parts, strict=True)
            if part.any()
        ]
        return self.on_sample(LocalRows(kept), 1.0)

    def penalty(self, point: Array) -> tuple[float, Array]:
        """What a subclass adds to the loss, and its gradient."""
        return 0.0, np.zeros(self.size)

    def with_penalty_root(self, root: Array) -> Array:
        """The root of a Hessian plus the penalty's, from the root of that Hessian."""
        return root

    def _with_penalty_hessian(self, hessian: Array, sizes: Array) -> tuple[Array, Array]:
        return hessian, sizes

    def loss(self, point: Array) -> float:
        return self.rows.map_reduce(partial(_loss, self.coefficient_map.coefficients(point)))

    def value(self, point: Array) -> float:
        return self.loss(point) + self.penalty(point)[0]

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        """The loss's gradient is Σ w (m S − y) φ."""
        coefficients = self.coefficient_map.coefficients(point)
        return self.with_penalty(
            point, *self.rows.map_reduce(partial(_loss_and_gradient, coefficients))
        )

    def with_penalty(self, point: Array, loss: float, gradient: Array) -> tuple[float, Array]:
        """The value and its gradient by θ, from the loss and its gradient by the coefficients."""
        penalty, penalty_gradient = self.penalty(point)
        return loss + penalty, self.coefficient_map.chain_rule(gradient) + penalty_gradient

    def _require_dense(self) -> None:
        remedy = (
            "Beyond it, a model with one large factor can be fitted without a penalty, or with "
            "penalty='smooth' and shrink= that factor, and has Wald tests and intervals"
        )
        require_dense(max(self.size, self.coefficient_map.shape[1]), "this", remedy)

    def derivatives(self, point: Array) -> Derivatives:
        self._require_dense()
        coefficients = self.coefficient_map.coefficients(point)
        loss, gradient, information = expansion(self.rows, coefficients, self.moments)
        hessian, sizes = self._with_penalty_hessian(
            self.coefficient_map.chain_rule_twice(information), self._rounding_sizes(information)
        )
        root = cholesky_root(hessian, FINAL_CONDITION, sizes)
        accurate = root is not None
        root = root if accurate else cholesky_root(hessian, STEP_CONDITION, sizes)
        if root is None:
            root, accurate = self.accurate_root(point) if np.isfinite(loss) else hessian, True
        return Derivatives(*self.with_penalty(point, loss, gradient), root, accurate)

    def _rounding_sizes(self, information: Array) -> Array:
        """What the rounding errors on the Hessian's diagonal are relative to."""
        diagonal = np.diag(information).reshape(self.coefficient_map.shape)
        if self.moments is not None:  # moments are rounded relative to the constant's sum
            diagonal = np.maximum(diagonal, diagonal[:, :1])
        return self.coefficient_map.absolute_transposed @ diagonal.ravel()

    def refined(self, point: Array, rough: Derivatives) -> Derivatives:
        """The derivatives with a root that is good enough for standard errors and proofs."""
        if rough.accurate:
            return rough
        return Derivatives(rough.value, rough.gradient, self.accurate_root(point))

    def accurate_root(self, point: Array) -> Array:
        work = partial(_root, point, self.coefficient_map)
        return self.with_penalty_root(self.rows.map_reduce(work, stack_roots))

    @cached_property
    def metric(self) -> Any:
        """The root of the information at equal probabilities, which no change of basis alters."""
        self._require_dense()
        n_classes = self.coefficient_map.shape[0]
        centring = (np.eye(n_classes) - 1 / n_classes) / np.sqrt(n_classes)
        features = cholesky_root(self.rows.map_reduce(_features_gram), FINAL_CONDITION)
        if features is None:
            features = self.rows.map_reduce(_features_root, stack_roots)
        return triangular_root(np.kron(centring, features) @ self.coefficient_map.matrix)
