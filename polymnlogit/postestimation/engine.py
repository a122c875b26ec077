"""The average probabilities of some scenarios and their gradients, in one pass over the rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.inference.logit import FittedLogit
from polymnlogit.numerics.blocks import Block, block_size
from polymnlogit.postestimation import support
from polymnlogit.postestimation.estimates import Averages
from polymnlogit.postestimation.samples import Points, Sample
from polymnlogit.postestimation.scales import Scale
from polymnlogit.postestimation.scenarios import Scenarios
from polymnlogit.postestimation.support import Gaps, Reason, Recession


@dataclass(frozen=True)
class ScenarioModel:
    """The fit in some scenarios. It holds no rows, so it can go to workers.

    Coefficients are those of the free parts, as (classes, scenarios, free parts).
    """

    scenarios: Scenarios
    scale: Scale
    coefficients: Array
    unseen: tuple[Array, Array] | None  # a direction without classes, and its rounding
    recession: Recession | None  # in the features
    receding: Array  # (2, classes, scenarios, free parts): its direction and its probe
    proved: bool  # whether the rows are training rows, whose limits the fit has settled

    @staticmethod
    def of(
        fitted: FittedLogit, scenarios: Scenarios, log: bool, is_training: bool
    ) -> ScenarioModel:
        coefficients = scenarios.coefficients(fitted.coefficients)
        if (unseen := support.unseen_direction(fitted)) is not None:
            unseen = (
                scenarios.coefficients(unseen[0]),
                scenarios.coefficients(unseen[1], sizes=True),
            )
        receding = np.zeros((2, len(coefficients), len(scenarios), 0))
        if (recession := Recession.of(fitted)) is not None:
            both = np.stack([recession.direction, recession.probe])
            receding = scenarios.coefficients(both)
            receding *= np.abs(receding) > support.CANCELLED * scenarios.coefficients(
                both, sizes=True
            )
        proved = is_training and not scenarios.held and scenarios.change is None
        scale = Scale(len(coefficients), log)
        return ScenarioModel(scenarios, scale, coefficients, unseen, recession, receding, proved)

    @property
    def block_size(self) -> int:
        return block_size(len(self.scenarios.free.features), self.scale.n_links)

    def block(self, points: Points) -> Block:
        change = self.scenarios.change
        return (points if change is None else change(points)).block(self.scenarios.free)

    def exponents(self, at: int, block: Block) -> tuple[Array, Array, Gaps]:
        """Those of one scenario's limit, each class's reasons, and the gaps yet to prove."""
        exponents = block.exponents(self.coefficients[:, at])
        reasons, (direction, probe) = np.zeros(len(exponents), dtype=int), self.receding[:, :, at]
        if self.recession is None or not probe.any():
            return exponents, reasons, Gaps()
        limit = support.limit_of_rows(direction, probe, block)
        if limit is None:
            return exponents, reasons | Reason.SEPARATED, Gaps()
        dead, cells, leader = limit
        exponents[dead] = -np.inf
        reasons[dead.any(axis=1) & self.scale.log] = Reason.SEPARATED
        if self.proved or not dead.any():
            return exponents, reasons, Gaps()
        span = self.scenarios.coefficients(self.recession.span, only=at)[:, :, 0]
        return exponents, reasons, Gaps({at: support.gap_functionals(span, block, cells, leader)})

    def needs_omitted(self, block: Block) -> Array:
        """For each scenario, whether a row differs along a direction that no training row shows."""
        needs = np.zeros(len(self.scenarios), dtype=bool)
        if self.unseen is not None:
            direction, rounding = self.unseen
            for at in np.flatnonzero((np.abs(direction) > rounding).any(axis=1)):
                change = np.abs(block.change(direction[at : at + 1]))
                needs[at] = (change > block.term_sizes(rounding[at : at + 1])).any()
        return needs

    def sums(self, block: Block) -> tuple[Any, ...]:
        """The weight, and by scenario the values, links, reasons and gaps."""
        count, scale = len(self.scenarios), self.scale
        values = np.empty((count, scale.n_classes))
        links = np.empty((count, scale.n_links, block.n_features))
        reasons, gaps = np.zeros(values.shape, dtype=int), Gaps()
        reasons[self.needs_omitted(block)] = Reason.OMITTED
        shifts = self.coefficients[:, :, 0]
        quick = scale.can_shift(shifts) & ~self.receding.any(axis=(0, 1, 3))
        quick &= self.scenarios.is_additive and quick.sum() > 1
        if quick.any():
            common = self.coefficients[:, quick.argmax()].copy()
            common[:, 0] = 0
            found = scale.shifted_sums(block.exponents(common), shifts[:, quick], block)
            values[quick], links[quick] = found
        for at in np.flatnonzero(~quick).tolist():
            exponents, why, more = self.exponents(at, block)
            values[at], links[at] = scale.sums(exponents, block)
            reasons[at] |= why
            gaps += more
        return np.sum(block.weights), values, links, Flags(reasons), gaps


@dataclass(frozen=True)
class Flags:
    """Reasons, which add up over blocks as sets do."""

    bits: Array

    def __add__(self, other: Flags) -> Flags:
        return Flags(self.bits | other.bits)


def unproved(fitted: FittedLogit, gaps: list[Gaps], count: int) -> Array:
    """(groups, scenarios, 1): the reason, where a class falls behind in only some limits."""
    reasons = np.zeros((len(gaps), count, 1), dtype=int)
    places = [(group, at) for group, some in enumerate(gaps) for at in some.found]
    if places:
        proofs = support.stay_positive(fitted, [gaps[group].found[at] for group, at in places])
        reasons[tuple(np.array(places)[~np.array(proofs)].T)] = Reason.SEPARATED
    return reasons


def feature_sums(block: Block) -> tuple[Any, ...]:
    """What `mean_row` needs of a block."""
    assert block.weights is not None
    offset = 0.0 if block.offset is None else block.offset @ block.weights
    return block.weights.sum(), block.gradient(block.weights[None])[0], offset


def mean_row(weight: float, features: Array, offset: Any) -> Block:
    """One row with the mean of each feature and offset, where a level is its share."""
    offsets = offset[:, None] / weight if np.ndim(offset) else None
    return Block(features[:, None] / weight, np.full(1, -1), np.ones(1), offsets)


def scenario_averages(
    fitted: FittedLogit,
    sample: Sample,
    scenarios: Scenarios,
    *,
    log: bool = False,
    at_means: bool = False,
) -> Averages:
    """The mean of S or of log S in each scenario, or with `at_means` that at the mean row."""
    model = ScenarioModel.of(fitted, scenarios, log, sample.is_training and not at_means)
    sums = sample.sums(partial(_sums, model, at_means), model.block_size)
    if at_means:
        sums = [model.sums(mean_row(*group)) for group in sums]
    weights, totals, links, flags, gaps = zip(*sums, strict=True)
    weight = np.array(weights)[:, None, None]
    reasons = np.array([some.bits for some in flags]) | unproved(fitted, [*gaps], len(scenarios))
    reasons[support.impossible(fitted, sample, scenarios)] |= Reason.IMPOSSIBLE

    spread = scenarios.spread.tocoo()
    scenario, part = np.divmod(spread.col.astype(np.intp), len(scenarios.free.features))
    # (links, groups, entries of the spread)
    by_feature = np.array(links).transpose(2, 0, 1, 3)[:, :, scenario, part] * spread.data
    by_feature /= weight[:, 0]
    quantity = np.arange(len(weights))[:, None] * len(scenarios) + scenario
    gradients = model.scale.gradients(
        by_feature.reshape(len(by_feature), -1),
        quantity.ravel(),
        np.tile(spread.row.astype(np.intp), len(weights)),
        (len(weights) * len(scenarios), spread.shape[0]),
    )
    return Averages(np.array(totals) / weight, gradients, reasons)


def _sums(model: ScenarioModel, at_means: bool, points: Points) -> tuple[Any, ...]:
    block = model.block(points)
    return feature_sums(block) if at_means else model.sums(block)
