"""Which combinations of the features mark a factor's level, or a cell of an interaction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product, repeat

import numpy as np
from scipy import sparse

from polymnlogit.numerics.arrow import Partition


@dataclass(frozen=True)
class Levels:
    """A feature is a product of (axis, function) pairs, and the constant has none.

    On a factor's axis, function l is the indicator of level l. Level 0 has none of its own.
    """

    features: Sequence[tuple[tuple[int, int], ...]]
    counts: Mapping[int, int]  # the number of levels on each factor's axis

    @cached_property
    def by_largest_factor(self) -> Partition | None:
        """The features by the levels of the factor that is in most of them."""
        uses = Counter(axis for f in self.features for axis, _ in f if axis in self.counts)
        if not uses:
            return None
        largest = uses.most_common(1)[0][0]
        levels = np.array([dict(feature).get(largest, -1) for feature in self.features])
        return Partition.of(levels, self.counts[largest])

    @cached_property
    def indicators(self) -> sparse.csr_array:
        """(cells, features): a row for each level or cell whose indicator the features span."""
        place = {
            feature: at
            for at, feature in enumerate(self.features)
            if all(axis in self.counts for axis, _ in feature)
        }
        rows, columns, signs, count = list[int](), list[int](), list[float](), 0
        for axes in sorted({tuple([axis for axis, _ in feature]) for feature in place} - {()}):
            if np.prod([float(self.counts[axis]) for axis in axes]) > len(place) + 1:
                continue
            for cell in product(*(zip(repeat(axis), range(self.counts[axis])) for axis in axes)):
                terms = {cell: 1.0} if cell in place else self._indicator(cell)
                if terms.keys() <= place.keys():
                    rows += [count] * len(terms)
                    columns += map(place.__getitem__, terms)
                    signs += terms.values()
                    count += 1
        return sparse.csr_array((signs, (rows, columns)), (count, len(self.features)))

    def _indicator(
        self, cell: Sequence[tuple[int, int]]
    ) -> dict[tuple[tuple[int, int], ...], float]:
        """A cell's indicator by feature. That of level 0 is 1 less those of all the others."""
        terms: dict[tuple[tuple[int, int], ...], float] = {(): 1.0}
        for axis, level in cell:
            if level:
                terms = {(*feature, (axis, level)): sign for feature, sign in terms.items()}
            else:
                terms |= {
                    (*feature, (axis, other)): -sign
                    for feature, sign in terms.items()
                    for other in range(1, self.counts[axis])
                }
        return terms
