"""Which features are held densely, and which as a factor's codes or as a sparse table's entries."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.levels import Crossing, Levels

# A code costs about as much as this many dense indicators.
_LEAST_CELLS = 8
# With fewer coded features than this in all, a dense matrix is as quick and has less overhead.
_LEAST_CODED = 32


@dataclass(frozen=True)
class Layout:
    """Of `size` features, those that are not dense lie in crossings, or in a sparse table."""

    size: int
    dense_at: Array
    crossings: tuple[Crossing, ...]
    places: tuple[Array, ...]  # for each crossing, by its axes' levels: the feature, or −1 for none
    axes: tuple[int, ...]  # those that the dense features and the crossings use
    from_table: sparse.csr_array | None  # (a sparse table's columns, features)

    @staticmethod
    def of(levels: Levels, from_table: sparse.csr_array | None = None) -> Layout:
        features, is_dense = levels.features, np.ones(len(levels.features), dtype=bool)
        crossings = [each for each in levels.crossings if len(each.features) >= _LEAST_CELLS]
        if sum(len(crossing.features) for crossing in crossings) < _LEAST_CODED:
            crossings = []
        places = [np.full([levels.counts[a] for a in c.axes], -1, np.int32) for c in crossings]
        for crossing, table in zip(crossings, places, strict=True):
            table[tuple(crossing.levels)], is_dense[crossing.features] = crossing.features, False
        if from_table is not None:
            is_dense[from_table.indices] = False
        dense_at = np.flatnonzero(is_dense)
        used = [*dense_at.tolist(), *(crossing.features[0] for crossing in crossings)]
        axes = tuple(sorted({axis for at in used for axis, _ in features[at]}))
        return Layout(len(features), dense_at, tuple(crossings), tuple(places), axes, from_table)

    @property
    def width(self) -> int:
        """About how many numbers a row takes."""
        return len(self.dense_at) + 2 * len(self.crossings)

    def entries(
        self, n_rows: int, codes: Mapping[int, Array], functions: Mapping[int, Any]
    ) -> sparse.csr_array:
        """The crossings' features as (rows, features), given each axis's codes or functions."""
        count = len(self.crossings)
        places, values = np.empty((n_rows, count), dtype=np.int32), np.empty((n_rows, count))
        for nth, crossing in enumerate(self.crossings if n_rows else ()):
            # A missing level has no indicator, as the first has none.
            found = self.places[nth][tuple(np.maximum(codes[at], 0) for at in crossing.axes)]
            value = found >= 0
            places[:, nth] = np.where(value, found, crossing.features[0])
            for axis, order in crossing.factor:
                value = value * functions[axis][order]
            values[:, nth] = value
        starts = np.arange(n_rows + 1, dtype=np.int32 if places.size < 2**31 else np.int64) * count
        return sparse.csr_array((values.ravel(), places.ravel(), starts), (n_rows, self.size))
