"""Which features belong to a factor's level, or to a cell of an interaction."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.arrowhead import Partition

Feature = tuple[tuple[int, int], ...]  # (axis, function) pairs; the constant has none


class Crossing(NamedTuple):
    """The features that are one `factor` times the indicator of a cell of some categorical axes.

    A row lies in one cell, so at most one of them is not zero.
    """

    axes: tuple[int, ...]
    factor: Feature  # of variables alone
    features: Array
    levels: Array  # (axes, features)


@dataclass(frozen=True)
class Levels:
    """On a factor's axis, function l is the indicator of level l. Level 0 has none of its own."""

    features: Sequence[Feature]
    counts: Mapping[int, int]  # the number of levels on each factor's axis

    @cached_property
    def crossings(self) -> list[Crossing]:
        found: dict[Feature, list[int]] = defaultdict(list)
        for at, feature in enumerate(self.features if self.counts else ()):
            found[tuple([(a, 0 if a in self.counts else nth) for a, nth in feature])].append(at)
        crossings = []
        for pattern, places in found.items():
            if crossed := [nth for nth, (axis, _) in enumerate(pattern) if axis in self.counts]:
                axes = tuple(pattern[nth][0] for nth in crossed)
                factor = tuple(pair for pair in pattern if pair[0] not in axes)
                levels = [[self.features[at][nth][1] for at in places] for nth in crossed]
                crossings.append(Crossing(axes, factor, np.array(places), np.array(levels)))
        return crossings

    @cached_property
    def by_largest_factor(self) -> Partition | None:
        """The features by the levels of the factor that is in most of them."""
        uses = Counter[int]()
        for crossing in self.crossings:
            uses.update(dict.fromkeys(crossing.axes, len(crossing.features)))
        if not uses:
            return None
        largest, levels = uses.most_common(1)[0][0], np.full(len(self.features), -1)
        for crossing in (each for each in self.crossings if largest in each.axes):
            levels[crossing.features] = crossing.levels[crossing.axes.index(largest)]
        return Partition.of(levels, self.counts[largest])

    def of_directions(self, changes: sparse.csr_array) -> Partition:
        """Which columns of (flattened coefficients, directions) move just one of those levels."""
        features = self.by_largest_factor
        assert features is not None
        return features.repeated(changes.shape[0] // features.size).of_columns(changes)

    @cached_property
    def indicators(self) -> sparse.csr_array:
        """(cells, features): a row for each level or cell whose indicator the features span."""
        pure = {crossing.axes: crossing for crossing in self.crossings if not crossing.factor}
        count = 2 + sum(len(crossing.features) for crossing in pure.values())
        parts = [
            self._cells(axes, [each for each in pure.values() if set(each.axes) <= set(axes)])
            for axes in sorted(pure)
            if math.prod(self.counts[axis] for axis in axes) <= count
        ]
        return sparse.vstack([sparse.csr_array((0, len(self.features))), *parts], format="csr")

    def _cells(self, axes: tuple[int, ...], within: Sequence[Crossing]) -> sparse.csr_array:
        """The indicators of the cells of these axes, from the crossings of some of them."""
        places = np.full([self.counts[axis] for axis in axes], -1)  # by each axis's function
        places.flat[0] = self.features.index(()) if () in self.features else -1
        for crossing in within:
            levels = dict(zip(crossing.axes, crossing.levels, strict=True))
            places[tuple(levels.get(axis, 0) for axis in axes)] = crossing.features
        cells = sparse.csr_array(reduce(_kron, map(_level_indicators, places.shape)))
        cells = cells[abs(cells) @ (places.ravel() < 0) == 0]
        entries = cells.data, places.ravel()[cells.indices], cells.indptr
        return sparse.csr_array(entries, (cells.shape[0], len(self.features)))


def _kron(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    return sparse.kron(left, right, "csr")


def _level_indicators(count: int) -> sparse.csr_array:
    """(levels, functions). The indicator of level 0 is 1 less those of all the others."""
    values = np.repeat([1.0, -1.0, 1.0], [1, count - 1, count - 1])
    return sparse.csr_array((values, np.r_[:count, 1:count], np.r_[0, count : 2 * count]))
