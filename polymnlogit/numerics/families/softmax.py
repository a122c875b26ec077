"""The softmax family, Sₖ = exp qₖ / Σⱼ exp qⱼ, with an exponent for each class.

Its loss −Σ w y log S has the residuals w (m S − y), where m is the total of a row's targets. See
Tuerk and Young (2001), "Polynomial softmax functions for pattern classification".
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.curvature import Curvature, MultinomialCurvature
from polymnlogit.numerics.families.base import Family, RowTerms
from polymnlogit.numerics.families.cells import anchors, dead_cells, flat_cells
from polymnlogit.numerics.totals import Totals

# Odds below e to this power count as zero, which keeps their products clear of slow denormals.
_LEAST_EXPONENT = -300.0

# A row whose other classes are all this far behind its own adds under 1e-26 to the loss.
_SETTLED = -60.0


class Softmax(Family):
    """The multinomial logit."""

    is_softmax = True
    has_log_odds = True

    def __init__(self, n_classes: int) -> None:
        super().__init__(n_classes, n_classes)

    def log_probabilities(self, exponents: Array) -> Array:
        return log_softmax(exponents)

    def jacobian(self, exponents: Array) -> Array:
        return np.eye(self.n_classes)[:, :, None] - softmax(exponents)

    def jacobian_rate(self, exponents: Array, rates: Array) -> Array:
        shares = softmax(exponents)
        change = -shares * (rates - (shares * rates).sum(axis=0))
        return np.broadcast_to(change, (self.n_classes, *change.shape))

    def contrast_slopes(self, exponents: Array, contrasts: Array) -> Array:
        return contrasts

    def loss(self, exponents: Array, block: Block) -> float:
        return self.terms(exponents, block).loss

    def residuals(self, exponents: Array, block: Block) -> Array:
        return _fit(block, exponents - exponents.max(axis=0)).residuals

    def curvature(self, exponents: Array, block: Block) -> Curvature:
        return MultinomialCurvature(softmax(exponents), block.mass)

    def terms(self, exponents: Array, block: Block) -> RowTerms:
        """Without the rows that are settled, as most soon are under separation."""
        exponents = exponents - exponents.max(axis=0)
        if exponents.min(initial=0) < _SETTLED:
            rows = _unsettled(block, exponents)
            if len(rows) < len(block) / 2:
                block, exponents = block.take(rows), exponents.take(rows, axis=1)
        loss, probabilities, residuals = _fit(block, exponents)
        curvature = partial(MultinomialCurvature, probabilities, block.mass)
        return RowTerms(block, loss, residuals, curvature)

    def quick_sums(
        self, rows: Rows[Block], coefficients: Array, totals: Totals, varying: Array
    ) -> tuple[float, Array] | None:
        """From the targets' moments Σ w y φ, which spares reading the outcome."""
        active = varying | coefficients.any(axis=1)
        total, fitted = rows.map_reduce(partial(_normalisers, coefficients, active))
        if not np.isfinite(total):  # an exponent overflowed
            return None
        moments = totals.target_moments
        return total - float((coefficients * moments).sum()), fitted - moments

    def recession_constraints(self, block: Block) -> Block:
        return block

    def in_the_limit(self, direction: Array, tie: float, block: Block) -> Block:
        return replace(block, available=~dead_cells(direction, block, tie))

    def vanishing_classes(
        self, coefficients: Array, direction: Array, tie: float, block: Block
    ) -> Array:
        return dead_cells(direction, block, tie)


def softmax(exponents: Array) -> Array:
    """The probabilities (classes, rows)."""
    shares = exponents - exponents.max(axis=0)
    np.exp(shares, out=shares)
    shares *= 1 / shares.sum(axis=0)
    return shares


def log_softmax(exponents: Array) -> Array:
    """log S (classes, rows), right to the last digit also where S is nearly 1."""
    shifted = exponents - exponents.max(axis=0)
    leading = shifted == 0
    others = np.where(leading, 0, np.exp(shifted)).sum(axis=0) + (leading.sum(axis=0) - 1)
    return shifted - np.log1p(others)


class BlockFit(NamedTuple):
    """The model on one block. The arrays are (classes, rows)."""

    loss: float
    probabilities: Array
    residuals: Array  # w (m S − y)


def fit_block(coefficients: Array, block: Block) -> BlockFit:
    """The loss, the probabilities and the residuals, free of cancellation."""
    return fit_exponents(block.exponents(coefficients), block)


def fit_exponents(exponents: Array, block: Block) -> BlockFit:
    """`fit_block` from the exponents, which are overwritten."""
    exponents -= exponents.max(axis=0)
    return _fit(block, exponents)


def _unsettled(block: Block, exponents: Array) -> Array:
    unsettled = ((exponents < _SETTLED) == block.observed(len(exponents))).any(axis=0)
    if block.outcome.ndim == 2:
        unsettled |= np.count_nonzero(block.outcome, axis=0) > 1
    return np.flatnonzero(unsettled)


def _fit(block: Block, odds: Array) -> BlockFit:
    """From exponents whose greatest is 0 in each row. They are overwritten.

    With `own` the class that a row observes, 1 − S(own) is summed from the other classes, and never
    taken as a difference.
    """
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
    loss = float(block.weighted(shortfall + log_total).sum())
    return BlockFit(loss, odds, block.weighted(residuals))


def _normalisers(coefficients: Array, active: Array, block: Block) -> tuple[float, Array]:
    """Σ m log Σ exp q less the offsets' part of the likelihood, and Σ m S φ."""
    from_offsets = 0.0
    if block.offset is None and block.available is None:
        odds = block.change(coefficients[active])
    else:
        odds, active = block.exponents(coefficients), np.ones_like(active)
    if block.offset is not None:
        from_offsets = float(block.weighted(block.targets(len(odds)) * block.offset).sum())
    np.exp(odds, out=odds)
    total = odds.sum(axis=0)
    total += len(active) - len(odds)
    odds *= (1 if block.mass is None else block.mass) / total
    fitted = np.zeros_like(coefficients)
    fitted[active] = block.gradient(odds)
    np.log(total, out=total)
    return float(total.sum() if block.mass is None else total @ block.mass) - from_offsets, fitted
