"""Levels that cannot occur together, so that no scenario may combine them."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import gammaln

from polymnlogit.common.arrays import Array
from polymnlogit.design.axes import Axis, Categorical
from polymnlogit.design.basis import Design
from polymnlogit.design.counterfactuals import sources
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.blocks import block_size
from polymnlogit.postestimation.samples import Points, Sample
from polymnlogit.postestimation.sampling import sample_of
from polymnlogit.postestimation.scenarios import Scenarios

# Indicators exclude each other if chance would keep any pair of them apart only this rarely.
_BY_CHANCE = 0.01

Levels = list[tuple[int, int]]  # the position of an axis, and that of one of its levels


@dataclass(frozen=True)
class _Table:
    levels: Levels
    never: Array  # (levels, levels): which pairs cannot occur
    present: Array  # (groups, levels): which the sample has


@dataclass(frozen=True)
class Exclusions:
    """Two kinds are recognised, from the training rows, or from the sample if those are gone."""

    fitted: Fitted
    sample: Sample

    def broken_by(self, scenarios: Scenarios) -> Array:
        """(groups, scenarios): where a held level meets one that it excludes."""
        design = self.fitted.info.design
        broken = np.zeros((len(self.sample.groups), len(scenarios)), dtype=bool)
        if scenarios.by_level:
            table = self._of_one_column
        elif any(_is_indicator(design, design.axes[at]) for at in scenarios.held):
            table = self._of_indicators
        else:
            return broken
        held = np.isin([at for at, _ in table.levels], scenarios.held)
        chosen = [level for level in table.levels if level[0] in scenarios.held]
        taken = _marks(design, chosen, scenarios.settings).T > 0
        excluded = taken @ table.never[held]
        broken |= (excluded[:, held] & taken).any(axis=1)
        return broken | table.present[:, ~held] @ excluded[:, ~held].T

    @cached_property
    def _of_one_column(self) -> _Table:
        """Factors made from one column, as I(x > 1) and I(x > 2): each pair of levels not seen."""
        axes = self.fitted.info.design.axes
        factors = {at: axis for at, axis in enumerate(axes) if isinstance(axis, Categorical)}
        uses = Counter(name for axis in factors.values() for name in sources(axis))
        levels = [
            (at, level)
            for at, axis in factors.items()
            if any(uses[name] > 1 for name in sources(axis))
            for level in range(len(axis.levels))
        ]
        _, together, present = self._counts(levels)
        made_of = np.array([[name in sources(axes[at]) for at, _ in levels] for name in uses])
        return _Table(levels, (together == 0) & (made_of.T @ made_of > 0), present)

    @cached_property
    def _of_indicators(self) -> _Table:
        """Columns of 0 and 1 that are never both 1, as the indicators of one variable are."""
        design = self.fitted.info.design
        levels = [(at, 1) for at, axis in enumerate(design.axes) if _is_indicator(design, axis)]
        total, together, present = self._counts(levels)
        # The hypergeometric chance that two columns with these numbers of zeros share no 1.
        zeros = total - np.diag(together)
        neither = np.maximum(zeros + zeros[:, None] - total, 0)
        ways = gammaln(zeros + 1)
        log_chance = ways + ways[:, None] - gammaln(neither + 1) - gammaln(total + 1)
        unlikely = log_chance < math.log(_BY_CHANCE / max(math.comb(len(levels), 2), 1))
        return _Table(levels, (together == 0) & unlikely, present)

    def _counts(self, levels: Levels) -> tuple[float, Array, Array]:
        """The weight of all rows and of each pair of levels, and the levels that each group has."""
        if len(levels) < 2:
            ones = np.ones((len(self.sample.groups), len(levels)), dtype=bool)
            return 1.0, np.eye(len(levels)), ones
        design, size = self.fitted.info.design, block_size(len(levels), 1)
        evidence = self.sample if self.fitted.model.rows is None else sample_of(self.fitted)
        totals, pairs = zip(*evidence.sums(partial(_pairs, design, levels), size), strict=True)
        present = self.sample.sums(partial(_present, design, levels), size)
        return sum(totals), np.sum(pairs, axis=0), np.array(present)


def _is_indicator(design: Design, axis: Axis) -> bool:
    if (predictor := design.predictors.get(axis.expression.column)) is None:
        return False
    if isinstance(axis, Categorical):
        return axis.levels == (0, 1)
    return (predictor.low, predictor.high) == (0, 1)


def _marks(design: Design, levels: Levels, points: Points) -> Array:
    """(levels, rows): 1 where a row has the level."""
    codes = {}
    for at, _ in levels:
        if at not in codes:
            axis = design.axes[at]
            read = axis.codes if isinstance(axis, Categorical) else axis.values
            codes[at] = read(points.evaluated)
    marks = np.array([codes[at] == level for at, level in levels], dtype=float)
    return marks.reshape(len(levels), len(points))


def _pairs(design: Design, levels: Levels, points: Points) -> tuple[float, Array]:
    marks = _marks(design, levels, points)
    return points.weights.sum(), marks * points.weights @ marks.T


def _present(design: Design, levels: Levels, points: Points) -> Array:
    return _marks(design, levels, points).sum(axis=1) > 0
