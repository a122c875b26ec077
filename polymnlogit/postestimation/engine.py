"""The average probabilities of some scenarios and their gradients, in one pass over the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.design.basis import Design
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.blocks import Block, block_size
from polymnlogit.postestimation import limits
from polymnlogit.postestimation.estimates import Averages
from polymnlogit.postestimation.exclusions import Exclusions
from polymnlogit.postestimation.limits import Gaps, Reason, Recession
from polymnlogit.postestimation.samples import Points, Sample
from polymnlogit.postestimation.scales import ProbabilityScale, scale_of
from polymnlogit.postestimation.scenarios import Scenarios

# The numbers in the largest temporary array, 32 MB. Many classes have very many pairs.
_MOST_ENTRIES = 2**22


def rows_at_once(design: Design, n_entries: int, n_rates: int = 0) -> int:
    """The size of the blocks, whose rows hold the design's features and so many dense rates."""
    size = min(design.block_size(n_entries), block_size(n_rates, n_entries))
    return min(size, max(_MOST_ENTRIES // n_entries, 1))


class InTheLimit(NamedTuple):
    """A block's exponents, with −∞ for the classes that separation rules out."""

    exponents: Array
    reasons: Array  # to withhold each class's average
    gaps: Gaps  # that must yet be proved to grow in every limit


class ScenarioSums(NamedTuple):
    """Sums over some rows, by scenario."""

    weight: float
    values: Array  # (scenarios, classes)
    entries: Array  # the Jacobian's, times the free parts: (scenarios, entries, free parts)
    reasons: Flags
    gaps: Gaps


class RowTotals(NamedTuple):
    """Weighted sums over some rows, from which to make their mean row."""

    weight: float
    features: Array
    offset: Any  # 0 if there is none

    @staticmethod
    def of(block: Block) -> RowTotals:
        assert block.weights is not None
        offset = 0.0 if block.offset is None else block.offset @ block.weights
        return RowTotals(block.weights.sum(), block.gradient(block.weights[None])[0], offset)

    def mean_row(self) -> Block:
        """One row with the mean of each feature and offset, where a level is its share."""
        offsets = self.offset[:, None] / self.weight if np.ndim(self.offset) else None
        return Block(self.features[:, None] / self.weight, np.full(1, -1), np.ones(1), offsets)


@dataclass(frozen=True)
class ScenarioModel:
    """The fit in some scenarios. It holds no rows, so it can go to workers.

    Coefficients are those of the free parts, as (classes, scenarios, free parts).
    """

    scenarios: Scenarios
    scale: ProbabilityScale
    coefficients: Array
    unseen: tuple[Array, Array] | None  # as `limits.unseen_direction` gives it
    recession: Recession | None  # in the features
    receding: Array  # (2, classes, scenarios, free parts): its direction and its probe
    proved: bool  # whether the rows are training rows, whose limits the fit has settled
    open: tuple[Array, Array] | None  # as `limits.open_direction` gives it

    @property
    def block_size(self) -> int:
        return rows_at_once(self.scenarios.free, self.scale.n_entries)

    def block(self, points: Points) -> Block:
        change = self.scenarios.change
        return (points if change is None else change(points)).block(self.scenarios.free)

    def exponents(self, at: int, block: Block) -> InTheLimit:
        """Those of one scenario."""
        exponents = block.exponents(self.coefficients[:, at])
        reasons, (direction, probe) = (
            np.zeros(self.scale.n_classes, dtype=int),
            self.receding[:, :, at],
        )
        if self.open is not None:
            along, rounding = (part[:, at] for part in self.open)
            if (np.abs(block.change(along)) > block.term_sizes(rounding)).any():
                reasons |= Reason.SEPARATED
        if self.recession is None or not probe.any():
            return InTheLimit(exponents, reasons, Gaps())
        if block.available is None and not probe[:, 1:].any():
            # As for a level that lacks a class: one row tells of all.
            block = block.take(slice(1))
        limit = limits.limit_of_rows(direction, probe, self.recession.tie, block)
        if limit is None:
            return InTheLimit(exponents, reasons | Reason.SEPARATED, Gaps())
        dead, cells, leader = limit
        np.copyto(exponents, -np.inf, where=dead)
        reasons[dead.any(axis=1) & self.scale.log] = Reason.SEPARATED
        if self.proved or not dead.any():
            return InTheLimit(exponents, reasons, Gaps())
        span = self.scenarios.map_of(at, len(exponents)) @ self.recession.basis
        gaps = Gaps({at: limits.gap_functionals(span, block, cells, leader)})
        return InTheLimit(exponents, reasons, gaps)

    def needs_omitted(self, block: Block) -> Array:
        """For each scenario, whether a row differs along a direction that no training row shows."""
        needs = np.zeros(len(self.scenarios), dtype=bool)
        if self.unseen is not None:
            direction, rounding = self.unseen
            for at in np.flatnonzero((np.abs(direction) > rounding).any(axis=(0, 2))):
                change = block.widest_gap(block.change(direction[:, at])[:, None])
                needs[at] = (change > block.term_sizes(rounding[at : at + 1])).any()
        return needs

    def by_row(self, points: Points) -> Array:
        """(rows, scenarios, classes)."""
        block, every = self.block(points), range(len(self.scenarios))
        values = [self.scale.values(self.exponents(at, block).exponents) for at in every]
        # A weight of NaN marks a row for which some factor has no level.
        return (np.array(values) + block.weighted(np.zeros(len(block)))).transpose(2, 0, 1)

    def sums(self, block: Block) -> ScenarioSums:
        """Sum one block's part of the averages, and of their gradients."""
        count, scale = len(self.scenarios), self.scale
        values = np.empty((count, scale.n_classes))
        entries = np.empty((count, scale.n_entries, block.n_features))
        reasons, gaps = np.zeros(values.shape, dtype=int), Gaps()
        reasons[self.needs_omitted(block)] = Reason.OMITTED
        shifts = self.coefficients[:, :, 0]
        quick = scale.can_shift(shifts) & ~self.receding.any(axis=(0, 1, 3))
        quick &= self.scenarios.is_additive and quick.sum() > 1
        if quick.any():
            common = self.coefficients[:, quick.argmax()].copy()
            common[:, 0] = 0
            found = scale.shifted_sums(block.exponents(common), shifts[:, quick], block)
            values[quick], entries[quick] = found
        for at in np.flatnonzero(~quick).tolist():
            exponents, why, more = self.exponents(at, block)
            values[at], entries[at] = scale.sums(exponents, block)
            reasons[at] |= why
            gaps += more
        return ScenarioSums(total_weight(block), values, entries, Flags(reasons), gaps)


@dataclass(frozen=True)
class Flags:
    """Reasons, which add up over blocks as sets do."""

    bits: Array

    def __add__(self, other: Flags) -> Flags:
        return Flags(self.bits | other.bits)


def total_weight(block: Block) -> float:
    """NaN if a factor has no level for some row."""
    return float(block.weighted(np.ones(len(block))).sum())


@dataclass(frozen=True)
class Averaging:
    """Means of P, or with `log` of log P. With `at_means`, their values at the mean row instead."""

    fitted: Fitted
    sample: Sample
    log: bool = False
    at_means: bool = False

    @property
    def design(self) -> Design:
        return self.fitted.info.design

    @cached_property
    def unseen(self) -> tuple[Array, Array] | None:
        return limits.unseen_direction(self.fitted)

    @cached_property
    def recession(self) -> Recession | None:
        return Recession.of(self.fitted)

    @cached_property
    def open(self) -> tuple[Array, Array] | None:
        return limits.open_direction(self.fitted)

    @cached_property
    def _receding_axes(self) -> set[int]:
        if self.recession is not None:
            probe = self.recession.probe
        elif self.open is not None:
            probe, _ = self.open
        else:
            return set()
        moved = np.flatnonzero(probe.any(axis=0)).tolist()
        return {axis for at in moved for axis, _ in self.design.features[at]}

    @cached_property
    def _exclusions(self) -> Exclusions:
        return Exclusions(self.fitted, self.sample)

    def model(self, scenarios: Scenarios) -> ScenarioModel:
        spread = scenarios.coefficients
        coefficients = spread(self.fitted.coefficients)
        unseen = self.unseen and (spread(self.unseen[0]), spread(self.unseen[1], sizes=True))
        receding = np.zeros((2, len(coefficients), len(scenarios), 0))
        if self.recession is not None:
            both = np.stack([self.recession.direction, self.recession.probe])
            receding = spread(both)
            receding *= np.abs(receding) > self.recession.tie * spread(both, sizes=True)
        # Holding axes on which the cone does not depend leaves each row's limit as it was.
        changed = bool(self.at_means or scenarios.change or self._receding_axes & {*scenarios.held})
        scale, proved = (
            scale_of(self.fitted.family, self.log, some_unavailable=bool(self.design.switches)),
            self.sample.is_training and not changed,
        )
        # Without these constraints, as for a gate that some classes ignore, no row is settled.
        is_settled, open_parts = proved and self.fitted.family.has_recession_constraints, None
        if self.open is not None and not is_settled:
            open_parts = spread(self.open[0]), spread(self.open[1], sizes=True)
        return ScenarioModel(
            scenarios, scale, coefficients, unseen, self.recession, receding, proved, open_parts
        )

    def of(self, scenarios: list[Scenarios]) -> Averages:
        """A quantity for each scenario."""
        return Averages.join([self._averages(some) for some in scenarios])

    def of_rows(self, scenarios: list[Scenarios]) -> Callable[[Points], Array]:
        """The function that gives some rows' own values, as (rows, scenarios, classes)."""
        return partial(_side_by_side, [self.model(some) for some in scenarios])

    def _averages(self, scenarios: Scenarios) -> Averages:
        """Average P over each group of rows in each scenario, with the gradients.

        These are the predictive margins of Graubard and Korn (1999), "Predictive margins with
        survey data": Σ w P / Σ w, with some variables held. Their gradient by the coefficients is
        Σ w J ⊗ φ / Σ w, for the Jacobian J of P by the exponents. Each feature φ is a held part,
        which is a number in each scenario, times a free part, which varies over the rows. So the
        pass sums J times the free parts, and the held parts multiply those sums afterwards.
        """
        model, n_scenarios = self.model(scenarios), len(scenarios)
        groups = self.sample.sums(partial(_sums, model, self.at_means), model.block_size)
        if self.at_means:
            groups = [model.sums(group.mean_row()) for group in groups]
        weights = np.array([group.weight for group in groups])[:, None]
        values = np.array([group.values for group in groups]) / weights[:, None]

        reasons = np.array([group.reasons.bits for group in groups])
        reasons |= self.unproved([group.gaps for group in groups], n_scenarios)
        reasons[self._exclusions.broken_by(scenarios)] |= Reason.IMPOSSIBLE

        # A held part that is not zero belongs to a feature, a scenario and a free part.
        held = scenarios.spread.tocoo()
        scenario, free_part = np.divmod(held.col.astype(np.intp), len(scenarios.free.features))
        sums = np.array([group.entries for group in groups]).transpose(2, 0, 1, 3)
        means = sums[:, :, scenario, free_part] * held.data / weights  # (entries, groups, held)
        gradients = model.scale.gradients(
            entries=means.reshape(len(means), -1),
            quantity=(np.arange(len(groups))[:, None] * n_scenarios + scenario).ravel(),
            feature=np.tile(held.row.astype(np.intp), len(groups)),
            shape=(len(groups) * n_scenarios, held.shape[0]),
        )
        return Averages(values, gradients, reasons)

    def unproved(self, gaps: list[Gaps], count: int) -> Array:
        """(groups, scenarios, 1): the reason, where a class falls behind in only some limits."""
        reasons = np.zeros((len(gaps), count, 1), dtype=int)
        places = [(group, at) for group, some in enumerate(gaps) for at in some.found]
        if places:
            proofs = limits.stay_positive(self.fitted, [gaps[g].found[at] for g, at in places])
            reasons[tuple(np.array(places)[~np.array(proofs)].T)] = Reason.SEPARATED
        return reasons


def _side_by_side(models: list[ScenarioModel], points: Points) -> Array:
    return np.concatenate([model.by_row(points) for model in models], axis=1)


def _sums(model: ScenarioModel, at_means: bool, points: Points) -> Any:
    block = model.block(points)
    return RowTotals.of(block) if at_means else model.sums(block)
