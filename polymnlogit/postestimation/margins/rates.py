"""The slopes of the probabilities in many variables at once, with their gradients.

A variable moves the features through each axis that is computed from it. The derivative of a
feature along an axis is exact: a sum of lower Chebyshev polynomials. Only that of an axis such as
log(x) along its variable is taken numerically.

With q' the exponents' rates, (log Sₖ)' = uₖ = q'ₖ − Σⱼ Sⱼ q'ⱼ and S'ₖ = Sₖ uₖ.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.design.axes import Variable
from polymnlogit.design.basis import Design
from polymnlogit.design.counterfactuals import axes_by_column, design_of, with_columns
from polymnlogit.numerics.blocks import Block
from polymnlogit.postestimation.engine import (
    Averaging,
    Flags,
    ScenarioModel,
    feature_sums,
    mean_row,
    rows_at_once,
    total_weight,
)
from polymnlogit.postestimation.estimates import Averages
from polymnlogit.postestimation.limits import Reason
from polymnlogit.postestimation.margins.slopes import DataRange, slopes
from polymnlogit.postestimation.samples import Points
from polymnlogit.postestimation.scales import softmax
from polymnlogit.postestimation.scenarios import at_values

# A rate is zero if it is this share of its terms. Numerical slopes are right to about 1e-7.
_STILL = 1e-6


@dataclass(frozen=True)
class FeatureRates:
    """A row of rates for each variable, each of its axes, and each feature with that axis."""

    design: Design
    names: Sequence[Any]
    elastic: bool  # whether rates are by the logarithms of the variables
    lower: Design  # of the products that the derivatives are made of
    derivatives: sparse.csr_array  # (rates, those products)
    variable: Array  # (rates,), in rising order
    feature: Array  # (rates,)
    rows: list[dict[int, slice]]  # for each variable, the rates of each of its axes

    @staticmethod
    def of(design: Design, names: Sequence[Any], elastic: bool) -> FeatureRates:
        using = defaultdict(list)
        for at, feature in enumerate(design.features):
            for axis, order in feature:
                using[axis].append((at, order))
        products: dict[Any, int] = {}
        entries, owners, axes = [], list[tuple[int, int]](), axes_by_column(design)
        rows: list[dict[int, slice]] = [{} for _ in names]
        for number, name in enumerate(names):
            for place in axes[name]:
                if not isinstance(variable := design.axes[place], Variable):
                    continue
                rows[number][place] = slice(len(owners), len(owners) + len(using[place]))
                for at, order in using[place]:
                    for lower, value in _derivative(order):
                        pairs = ((a, lower if a == place else n) for a, n in design.features[at])
                        key = tuple(pair for pair in pairs if pair[1])
                        column = products.setdefault(key, len(products))
                        entries.append((value / variable.scale, len(owners), column))
                    owners.append((number, at))
        values, *places = zip(*entries, strict=True)
        derivatives = sparse.csr_array((values, tuple(places)))
        lower_design, (variables, features) = design_of(design, products), np.array(owners).T
        return FeatureRates(
            design, names, elastic, lower_design, derivatives, variables, features, rows
        )

    def at(self, points: Points) -> tuple[Array, Array]:
        """The rates (rates, rows), and for each variable whether a row is on a kink or a jump."""
        rates = points.block(self.lower).change(self.derivatives)
        rough = np.zeros(len(self.names), dtype=bool)
        for number, (name, rows) in enumerate(zip(self.names, self.rows, strict=True)):
            if computed := [a for a in rows if self.design.axes[a].expression.column is None]:
                axes: Any = [self.design.axes[at] for at in computed]
                factors, rough[number] = _axis_rates(self.design, axes, name, points)
                for at, factor in zip(computed, factors, strict=True):
                    rates[rows[at]] *= factor
            if self.elastic and not self.design.predictors[name].is_date:
                x = points.numbers(name)
                for some in rows.values():
                    rates[some] *= x
        return rates, rough

    def to_exponents(self, coefficients: Array) -> sparse.csr_array:
        """The map (classes × variables, rates) to the rates of these coefficients' exponents."""
        classes, rates = np.indices((len(coefficients), len(self.feature))).reshape(2, -1)
        places = classes * len(self.names) + self.variable[rates], rates
        shape = len(coefficients) * len(self.names), len(self.feature)
        return sparse.csr_array((coefficients[:, self.feature].ravel(), places), shape)


@cache
def _derivative(order: int) -> list[tuple[int, float]]:
    """The Chebyshev series of the derivative of one Chebyshev polynomial."""
    return [term for term in enumerate(chebyshev.chebder([0] * order + [1])) if term[1]]


def _axis_rates(
    design: Design, axes: list[Variable], name: Any, points: Points
) -> tuple[Array, bool]:
    def scaled(evaluated: Any) -> Array:
        return np.stack([(axis.values(evaluated) - axis.center) / axis.scale for axis in axes])

    def moved(rows: Array, values: Array) -> Array:
        some = points if len(rows) == len(points) else points.take(rows)
        return scaled(with_columns(design, some.evaluated, {name: values}, axes))

    seen = design.predictors[name]
    span = DataRange(seen.low, seen.high, (seen.high - seen.low) / 4)
    rates, rough = slopes(moved, points.numbers(name), scaled(points.evaluated), span)
    return rates * [[axis.scale] for axis in axes], bool(rough.any())


class Slopes(NamedTuple):
    """The average slopes, and two facts of each variable."""

    averages: Averages
    still: Array  # it moves no feature in any row
    rough: Array  # some row is on a kink or a jump


@dataclass(frozen=True)
class SlopeModel:
    """The fit's slopes in a block of rows. It holds no rows, so it can go to workers."""

    position: ScenarioModel  # of the rows as they are
    rates: FeatureRates
    exponent_rates: sparse.csr_array
    # Directions that the data leave open, as maps like `exponent_rates`, each with its rounding.
    unseen: tuple[sparse.csr_array, sparse.csr_array] | None
    receding: tuple[sparse.csr_array, sparse.csr_array] | None

    @staticmethod
    def of(averaging: Averaging, names: Sequence[Any], elastic: bool) -> SlopeModel:
        design = averaging.fitted.info.design
        position = averaging.model(at_values(design, averaging.sample.example, {})[0])
        rates = FeatureRates.of(design, names, elastic)
        mapped, unseen, receding = rates.to_exponents, None, None
        if averaging.unseen is not None:
            unseen = mapped(averaging.unseen[0][None]), mapped(averaging.unseen[1][None])
        if averaging.recession is not None:
            probe = averaging.recession.probe
            receding = mapped(probe), mapped(_STILL * np.abs(probe).max(axis=0, keepdims=True))
        return SlopeModel(position, rates, mapped(averaging.fitted.coefficients), unseen, receding)

    @property
    def block_size(self) -> int:
        n_links = len(self.rates.names) * self.position.scale.n_links
        return rows_at_once(self.position.scenarios.free, n_links, len(self.rates.feature))

    def log_rates(self, shares: Array, rates: Array) -> Array:
        """u, as (classes, variables, rows)."""
        log_rates = (self.exponent_rates @ rates).reshape(len(shares), len(self.rates.names), -1)
        log_rates -= np.einsum("kvi,ki->vi", log_rates, shares)
        return log_rates

    def by_row(self, points: Points) -> Array:
        """(rows, variables, classes)."""
        shares = softmax(self.position.exponents(0, self.position.block(points))[0])
        log_rates = self.log_rates(shares, self.rates.at(points)[0])
        return (log_rates if self.position.scale.log else log_rates * shares[:, None]).T

    def sums(self, block: Block, rates: Array) -> tuple[Any, ...]:
        """The weight, the slopes, the links' rates by feature, the links by rate, and doubts."""
        scale, count = self.position.scale, len(self.rates.names)
        exponents, why, gaps = self.position.exponents(0, block)
        reasons = np.tile(why | Reason.OMITTED * self.position.needs_omitted(block)[0], (count, 1))
        if self.unseen is not None:
            direction, rounding = self.unseen
            moves = np.abs(direction @ rates) > rounding @ np.abs(rates)
            reasons[moves.any(axis=1)] |= Reason.OMITTED
        steepens, infinite = self._steepness(np.isfinite(exponents), rates)
        reasons[infinite] |= Reason.SEPARATED
        shares = softmax(exponents)
        log_rates, links = self.log_rates(shares, rates), block.weighted(scale.links(shares))
        weights = block.weighted(np.ones_like(shares) if scale.log else shares)
        values = np.einsum("kvi,ki->vk", log_rates, weights)
        link_rates = scale.link_rates(log_rates) * links[:, None]
        by_feature = block.gradient(link_rates.reshape(-1, len(block)))
        sums = total_weight(block), values, by_feature, links @ rates.T
        return *sums, steepens, Flags(reasons), gaps

    def _steepness(self, live: Array, rates: Array) -> tuple[Array, Array]:
        """By variable, whether a gap's rate diverges: between any classes, and between live ones.

        A class that vanishes does so exponentially, and takes its part of the slope with it.
        """
        count = len(self.rates.names)
        if self.receding is None or not self.receding[0].count_nonzero():
            return np.zeros(count, dtype=bool), np.zeros(count, dtype=bool)
        change = (self.receding[0] @ rates).reshape(len(live), count, -1)
        leading = np.take_along_axis(change, live.argmax(axis=0)[None, None], axis=0)
        diverges = np.abs(change - leading) > self.receding[1] @ np.abs(rates)
        return diverges.any(axis=(0, 2)), (diverges & live[:, None]).any(axis=(0, 2))


def _sums(model: SlopeModel, at_means: bool, points: Points) -> tuple[Any, ...]:
    block, (rates, rough) = model.position.block(points), model.rates.at(points)
    sums = (*feature_sums(block), rates @ points.weights) if at_means else model.sums(block, rates)
    return sums, rates.any(axis=1), rough


def average_slopes(averaging: Averaging, model: SlopeModel) -> Slopes:
    """The slopes of S or of log S, by group."""
    found = averaging.sample.sums(partial(_sums, model, averaging.at_means), model.block_size)
    sums, moving, rough = zip(*found, strict=True)
    if averaging.at_means:
        sums = tuple(model.sums(mean_row(*s[:3]), s[3][:, None] / s[0]) for s in sums)
    rates, scale, count = model.rates, model.position.scale, len(model.rates.names)
    # A feature is one of the free parts, as no axis is held.
    parts = model.position.scenarios.spread.indices
    quantity = np.concatenate([np.repeat(np.arange(count), len(parts)), rates.variable])
    feature = np.concatenate([np.tile(np.arange(len(parts)), count), rates.feature])
    unproved, groups = averaging.unproved([group[-1] for group in sums], 1), []
    for group, why in zip(sums, unproved, strict=True):
        weight, values, by_feature, by_rate, steepens, flags, _ = group
        links = np.hstack([by_feature[:, parts].reshape(scale.n_links, -1), by_rate]) / weight
        gradients = scale.gradients(links, quantity, feature, (count, len(parts)))
        # A class that the variable splits off has no slope at any row: all its change is a jump.
        jumps = steepens[:, None] & (abs(gradients).sum(axis=1) == 0).reshape(values.shape)
        reasons = flags.bits | why | jumps * Reason.SEPARATED
        groups.append(Averages(values[None] / weight, gradients, reasons[None]))
    still = np.bincount(rates.variable, np.any(moving, axis=0), count) == 0
    return Slopes(Averages.join(groups, axis=0), still, np.any(rough, axis=0))
