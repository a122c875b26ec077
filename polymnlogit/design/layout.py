"""Which features are held densely, and which as a factor's codes or as a sparse table's entries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array

Feature = tuple[tuple[int, int], ...]  # (axis, function) pairs; the constant has none

# A code costs about as much as this many dense indicators.
_LEAST_CELLS = 8
# With fewer coded features than this in all, a dense matrix is as quick and has less overhead.
_LEAST_CODED = 32


class Crossing(NamedTuple):
    """The features that are one `factor` times the indicator of a cell of some categorical axes.

    A row lies in one cell, so at most one of them is not zero.
    """

    axes: tuple[int, ...]
    factor: Feature  # of variables alone
    places: Array  # by each axis's level: the cell's feature, or −1 if it has none


@dataclass(frozen=True)
class Layout:
    """Of `size` features, those that are not dense lie in crossings, or in a sparse table."""

    size: int
    dense_at: Array
    crossings: tuple[Crossing, ...]
    axes: tuple[int, ...]  # those that the dense features and the crossings use
    from_table: sparse.csr_array | None  # (a sparse table's columns, features)

    @staticmethod
    def of(
        features: Sequence[Feature],
        counts: Mapping[int, int],
        from_table: sparse.csr_array | None = None,
    ) -> Layout:
        """`counts` gives the number of levels on each factor's axis."""
        cells: dict[tuple[tuple[int, ...], Feature], dict[int, list[int]]] = {}
        for at, feature in enumerate(features if counts else ()):
            if crossed := tuple(axis for axis, _ in feature if axis in counts):
                factor = tuple(pair for pair in feature if pair[0] not in counts)
                levels = [level for axis, level in feature if axis in counts]
                cells.setdefault((crossed, factor), {})[at] = levels
        cells = {key: found for key, found in cells.items() if len(found) >= _LEAST_CELLS}
        if sum(map(len, cells.values())) < _LEAST_CODED:
            cells = {}
        crossings, is_dense = [], np.ones(len(features), dtype=bool)
        for (crossed, factor), found in cells.items():
            places = np.full([counts[axis] for axis in crossed], -1, dtype=np.int32)
            places[tuple(np.array(list(found.values())).T)] = list(found)
            crossings.append(Crossing(crossed, factor, places))
            is_dense[list(found)] = False
        if from_table is not None:
            is_dense[from_table.indices] = False
        dense_at = np.flatnonzero(is_dense)
        used = [*(features[at] for at in dense_at), *(features[c.places.max()] for c in crossings)]
        axes = tuple(sorted({axis for feature in used for axis, _ in feature}))
        return Layout(len(features), dense_at, tuple(crossings), axes, from_table)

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
            found = crossing.places[tuple(np.maximum(codes[at], 0) for at in crossing.axes)]
            value = found >= 0
            places[:, nth] = np.where(value, found, crossing.places.max())
            for axis, order in crossing.factor:
                value = value * functions[axis][order]
            values[:, nth] = value
        starts = np.arange(n_rows + 1, dtype=np.int32 if places.size < 2**31 else np.int64) * count
        return sparse.csr_array((values.ravel(), places.ravel(), starts), (n_rows, self.size))
