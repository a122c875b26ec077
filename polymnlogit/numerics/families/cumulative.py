"""The cumulative family, P(Y ≤ class k) = F(zₖ), where zₖ = τₖ − x′βₖ = q₀ − qₖ.

A class lies between the bounds z of the cuts below and above it. See McCullagh (1980), "Regression
models for ordinal data".

Nonparallel bounds can cross. The loss is infinite if they do around a class that a row observes, so
a fit never lets that happen. Elsewhere it would make a probability negative, so predictions sort
the bounds first. That is the rearrangement of Chernozhukov, Fernández-Val and Galichon (2010),
"Quantile and probability curves without crossing".
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.curvature import Curvature, PairCurvature, class_pairs
from polymnlogit.numerics.families.base import RowTerms, with_first_exponent
from polymnlogit.numerics.families.cells import flat_cells
from polymnlogit.numerics.families.links import UNBOUNDED, Interval, Link
from polymnlogit.numerics.families.ordered import OrderedFamily, binary_rows, padded_shares


class _Observed(NamedTuple):
    """The cells of a block that have a target, each with its bounds."""

    places: Array  # in a flattened (classes, rows) array
    weights: Array | float  # w y
    lower: Array
    upper: Array


class Cumulative(OrderedFamily):
    """The proportional odds model, and its relatives with other links."""

    def __init__(self, n_classes: int, link: Link) -> None:
        super().__init__(n_classes)
        self.link = link

    @property
    def name(self) -> str:
        return f"cumulative {self.link.name}"

    @property
    def has_log_odds(self) -> bool:  # type: ignore[override]
        return self.link.name == "logit"

    def crosses(self, exponents: Array) -> Array:
        """The rows in which some bounds are out of order."""
        return np.asarray((exponents[2:] > exponents[1:-1]).any(axis=0))

    # Predictions, from sorted bounds.

    def log_probabilities(self, exponents: Array) -> Array:
        return self._sorted(exponents)[0].log_probability

    def jacobian(self, exponents: Array) -> Array:
        interval, order, _ = self._sorted(exponents)
        return self._by_exponents(-interval.at_lower, interval.at_upper, order)

    def jacobian_rate(self, exponents: Array, rates: Array) -> Array:
        (_, at_lower, at_upper), order, bounds = self._sorted(exponents)
        moves = np.pad(np.take_along_axis(rates[0] - rates[1:], order, 0), [(1, 1), (0, 0)])
        of_densities = self.link.density_slope(bounds) * moves
        of_probabilities = at_upper * moves[1:] - at_lower * moves[:-1]
        by_lower = -at_lower * (of_densities[:-1] - of_probabilities)
        return self._by_exponents(by_lower, at_upper * (of_densities[1:] - of_probabilities), order)

    def _sorted(self, exponents: Array) -> tuple[Interval, Array, Array]:
        """Every class's interval, each row's order of the cuts, and the bounds in that order."""
        bounds = _bounds(exponents)
        order = np.broadcast_to(np.arange(self.n_cuts)[:, None], bounds[1:-1].shape)
        if self.crosses(exponents).any():
            order = bounds[1:-1].argsort(axis=0)
            bounds[1:-1] = np.take_along_axis(bounds[1:-1], order, 0)
        return self.link.interval(bounds[:-1], bounds[1:]), order, bounds

    def _by_exponents(self, by_lower: Array, by_upper: Array, order: Array) -> Array:
        """Derivatives (classes, exponents, rows), from each class's by its own two bounds."""
        by_cut = np.zeros((self.n_classes, *order.shape))
        classes, rows = np.arange(self.n_cuts)[:, None], np.arange(order.shape[1])
        by_cut[classes, order, rows] = -by_upper[:-1]
        by_cut[classes + 1, order, rows] = -by_lower[1:]
        return with_first_exponent(by_cut, axis=1)

    # The loss, from the two bounds of each observed cell.

    def _observed(self, exponents: Array, block: Block) -> _Observed:
        weights: Array | float
        if block.outcome.ndim == 1:
            places, weights = flat_cells(block.outcome), 1.0 if block.mass is None else block.mass
        else:
            places = np.flatnonzero(block.outcome)
            weights = block.weighted(block.outcome).ravel()[places]
        bounds = _bounds(exponents).ravel()
        return _Observed(places, weights, bounds[places], bounds[len(block) :][places])

    def row_losses(self, exponents: Array, block: Block) -> Array:
        cells = self._observed(exponents, block)
        logs = self.link.interval(cells.lower, cells.upper).log_probability
        losses = np.where(cells.upper > cells.lower, -cells.weights * logs, np.inf)
        return np.bincount(cells.places % len(block), losses, len(block))

    def loss(self, exponents: Array, block: Block) -> float:
        return float(self.row_losses(exponents, block).sum())

    def residuals(self, exponents: Array, block: Block) -> Array:
        return self.terms(exponents, block).residuals

    def curvature(self, exponents: Array, block: Block) -> Curvature:
        return self.terms(exponents, block).curvature()

    def terms(self, exponents: Array, block: Block) -> RowTerms:
        cells = self._observed(exponents, block)
        interval = self.link.interval(cells.lower, cells.upper)
        loss = -float((cells.weights * interval.log_probability).sum())
        by_cut = self._at_cuts(cells, -interval.at_lower, interval.at_upper, len(block))
        if not (cells.upper > cells.lower).all():
            loss, by_cut = np.inf, np.full_like(by_cut, np.nan)
        curvature = partial(self._curvature, cells, interval, len(block))
        return RowTerms(block, loss, with_first_exponent(by_cut), curvature)

    def _at_cuts(self, cells: _Observed, at_lower: Array, at_upper: Array, n_rows: int) -> Array:
        """The weighted sums (cuts, rows) of what the cells give their two bounds."""
        sums = np.zeros((self.n_classes + 1) * n_rows)
        sums[cells.places] = cells.weights * at_lower
        sums[n_rows:][cells.places] += cells.weights * at_upper
        return sums.reshape(self.n_classes + 1, n_rows)[1:-1]

    def _curvature(self, cells: _Observed, interval: Interval, n_rows: int) -> Curvature:
        """A cell's loss links its two cuts with each other, and each with the first exponent."""
        _, at_lower, at_upper = interval
        # The mean of f′/f between the bounds. It falls, so only rounding makes a weight negative.
        mean_slope = at_upper - at_lower
        of_lower = at_lower * np.maximum(self.link.density_slope(cells.lower) - mean_slope, 0)
        of_upper = at_upper * np.maximum(mean_slope - self.link.density_slope(cells.upper), 0)
        with_first = self._at_cuts(cells, of_lower, of_upper, n_rows)
        with_next = self._at_cuts(cells, at_lower * at_upper, np.zeros(1), n_rows)[:-1]
        first, second = class_pairs(self.n_exponents)
        pairs = np.flatnonzero((first == 0) | (second == first + 1))
        return PairCurvature(np.vstack([with_first, with_next]), self.n_exponents, pairs)

    # Where to start, and when there is no estimate.

    def start(self, class_totals: Array) -> Array:
        return np.append(0, -self.link.quantile(padded_shares(class_totals).cumsum()[:-1]))

    def recession_constraints(self, block: Block) -> Block:
        """No observed class's upper bound may fall, and no lower bound rise."""
        observed = block.observed(self.n_classes)
        return binary_rows(block, observed[1:], observed[:-1])

    def preferred_constraints(self, block: Block) -> Block:
        """And no bound may gain on the next, or they would cross on the way to infinity.

        The loss cannot see to that: it has only the two bounds of a row's own class.
        """
        cuts, rows = np.indices((self.n_cuts - 1, len(block))).reshape(2, -1)
        ahead, exponents = (cuts + 1).astype(np.int16), np.arange(self.n_exponents)[:, None]
        available = (exponents == ahead) | (exponents == ahead + 1)
        in_order = Block(block.features.take(rows), ahead, available=available)
        return Block.concatenate([self.recession_constraints(block), in_order])

    def curvature_bound(self, exponents: Array, block: Block) -> float:
        """If the bounds move out by u and v, a cell's curvature is at most C (r u² + s v²).

        Here r and s are f/P at its bounds, and C = r + s + |f′/f|.
        """
        cells = self._observed(exponents, block)
        _, at_lower, at_upper = self.link.interval(cells.lower, cells.upper)
        bounds = np.concatenate([cells.lower, cells.upper])
        slopes = np.abs(self.link.density_slope(bounds[np.abs(bounds) < UNBOUNDED]))
        return float((at_lower + at_upper).max(initial=0) + slopes.max(initial=1))


def _bounds(exponents: Array) -> Array:
    """The bounds z (classes + 1, rows), with those below the first class and above the last."""
    bounds = np.empty((len(exponents) + 1, exponents.shape[1]))
    np.subtract(exponents[0], exponents[1:], out=bounds[1:-1])
    bounds[0], bounds[-1] = -UNBOUNDED, UNBOUNDED
    return bounds
