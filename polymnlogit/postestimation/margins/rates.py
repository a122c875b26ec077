"""The slopes of the probabilities in many variables at once, with their gradients.

A variable moves the features through each axis that is computed from it. The derivative of a
feature along an axis is exact: a sum of lower Chebyshev polynomials. Only that of an axis such as
log(x) along its variable is taken numerically.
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
    RowTotals,
    ScenarioModel,
    rows_at_once,
    total_weight,
)
from polymnlogit.postestimation.estimates import Averages
from polymnlogit.postestimation.limits import Gaps, Reason
from polymnlogit.postestimation.margins.slopes import DataRange, slopes
from polymnlogit.postestimation.samples import Points
from polymnlogit.postestimation.scales import ScaleSlopes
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
            if name in self.design.filled:  # a missing value has no slope, and adds 0 to a sum
                is_missing = np.isnan(points.numbers(name))
                for some in rows.values():
                    rates[some, is_missing] = 0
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


class SlopeSums(NamedTuple):
    """Weighted sums over some rows. `SlopeModel.block_sums` has the formula."""

    weight: float
    slopes: Array  # (variables, classes)
    by_feature: Array  # J′ φᵀ, as (entries × variables, features)
    by_rate: Array  # J φ′ᵀ, as (entries, rates)
    steepens: Array  # by variable: whether it separates any classes
    reasons: Flags  # to withhold each slope
    gaps: Gaps


class _MeanRates(NamedTuple):
    """What the slopes at the mean row need in place of `SlopeSums`."""

    rows: RowTotals
    rates: Array


class _GroupSums(NamedTuple):
    sums: Any  # `SlopeSums`, or `_MeanRates`
    moving: Any  # by rate: whether it is ever not zero
    rough: Array  # as in `Slopes`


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
            unseen = mapped(averaging.unseen[0]), mapped(averaging.unseen[1][None])
        if averaging.recession is not None:
            probe = averaging.recession.probe
            receding = mapped(probe), mapped(_STILL * np.abs(probe).max(axis=0, keepdims=True))
        return SlopeModel(position, rates, mapped(averaging.fitted.coefficients), unseen, receding)

    @property
    def block_size(self) -> int:
        n_entries = len(self.rates.names) * self.position.scale.n_entries
        return rows_at_once(self.position.scenarios.free, n_entries, len(self.rates.feature))

    def _slopes(self, exponents: Array, rates: Array) -> ScaleSlopes:
        shape = len(exponents), len(self.rates.names), -1
        return self.position.scale.slopes(exponents, (self.exponent_rates @ rates).reshape(shape))

    def by_row(self, points: Points) -> Array:
        """(rows, variables, classes)."""
        exponents = self.position.exponents(0, self.position.block(points)).exponents
        rates, _ = self.rates.at(points)
        return self._slopes(exponents, rates).slopes.T

    def block_sums(self, block: Block, rates: Array) -> SlopeSums:
        """Sum one block's part of the average slopes ∂Pₖ/∂x, and of their gradient.

        With J the Jacobian of P by the exponents, B their coefficients, φ the features and φ′ their
        `rates`, the slope is J B φ′. Its derivative by B has two parts: J′ φᵀ, where J′ is the rate
        at which J itself changes with x, and J φ′ᵀ. The scale holds J as its distinct *entries*.
        """
        exponents, of_classes, gaps = self.position.exponents(0, block)
        reasons = np.tile(of_classes, (len(self.rates.names), 1))
        reasons[self._needs_omitted(block, rates)] |= Reason.OMITTED
        steepens, infinite = self._steepness(np.isfinite(exponents), rates)
        reasons[infinite] |= Reason.SEPARATED

        slopes, entries, entry_rates = self._slopes(exponents, rates)
        return SlopeSums(
            weight=total_weight(block),
            slopes=block.weighted(slopes).sum(axis=2).T,
            by_feature=block.gradient(block.weighted(entry_rates.reshape(-1, len(block)))),
            by_rate=block.weighted(entries) @ rates.T,
            steepens=steepens,
            reasons=Flags(reasons),
            gaps=gaps,
        )

    def _needs_omitted(self, block: Block, rates: Array) -> Array:
        """By variable, whether some row lies or moves where no training row shows the way."""
        needs = np.repeat(self.position.needs_omitted(block), len(self.rates.names))
        if self.unseen is not None:
            direction, rounding = self.unseen
            gaps = block.widest_gap((direction @ rates).reshape(-1, len(needs), len(block)))
            needs |= (gaps > rounding @ np.abs(rates)).any(axis=1)
        return needs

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


def _sums(model: SlopeModel, at_means: bool, points: Points) -> _GroupSums:
    block, (rates, rough) = model.position.block(points), model.rates.at(points)
    if at_means:
        mean = _MeanRates(RowTotals.of(block), rates @ points.weights)
        return _GroupSums(mean, rates.any(axis=1), rough)
    return _GroupSums(model.block_sums(block, rates), rates.any(axis=1), rough)


def average_slopes(averaging: Averaging, model: SlopeModel) -> Slopes:
    """Average the slopes of P or of log P over each group of rows, with their gradients.

    One pass adds up `SlopeModel.block_sums`. Each column of its two parts, J′ φᵀ and J φ′ᵀ, belongs
    to one variable and one feature, and is added to that variable's gradient at that feature.
    """
    found = averaging.sample.sums(partial(_sums, model, averaging.at_means), model.block_size)
    sums, moving, rough = zip(*found, strict=True)
    if averaging.at_means:
        sums = tuple(
            model.block_sums(rows.mean_row(), total[:, None] / rows.weight) for rows, total in sums
        )
    rates, scale, count = model.rates, model.position.scale, len(model.rates.names)
    # A feature is one of the free parts, as no axis is held.
    parts = model.position.scenarios.spread.indices
    # The variable and the feature of each column: first those of J′ φᵀ, then those of J φ′ᵀ.
    variable = np.concatenate([np.repeat(np.arange(count), len(parts)), rates.variable])
    feature = np.concatenate([np.tile(np.arange(len(parts)), count), rates.feature])
    unproved, groups = averaging.unproved([group.gaps for group in sums], 1), []
    for group, why in zip(sums, unproved, strict=True):
        by_feature = group.by_feature[:, parts].reshape(scale.n_entries, -1)
        entries = np.hstack([by_feature, group.by_rate]) / group.weight
        gradients = scale.gradients(entries, variable, feature, (count, len(parts)))
        # A class that the variable splits off has no slope at any row: all its change is a jump.
        is_flat = (abs(gradients).sum(axis=1) == 0).reshape(group.slopes.shape)
        reasons = group.reasons.bits | why
        reasons[group.steepens[:, None] & is_flat] |= Reason.SEPARATED
        groups.append(Averages(group.slopes[None] / group.weight, gradients, reasons[None]))
    still = np.bincount(rates.variable, np.any(moving, axis=0), count) == 0
    return Slopes(Averages.join(groups, axis=0), still, np.any(rough, axis=0))
