"""The training rows as a plot of boundaries shows them: a few points, or shares in bins."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.frames.columns import as_numbers
from polymnlogit.numerics.blocks import Block
from polymnlogit.training.data import TrainingData

# More points than this hide the regions beneath them, and make a vector file slow.
_MOST_POINTS = 3000
# However rare a class is, about this many of its rows are drawn.
_FEWEST_IN_A_CLASS = 30
# A bin holds about this many rows for each class, within the limits on the number of bins.
_ROWS_PER_SHARE, _FEWEST_BINS, _MOST_BINS = 20, 8, 25
# The most that a point is moved, as a share of the least gap between its variable's values.
_JITTER = 0.3


def some_rows(data: TrainingData, variables: Sequence[Any], totals: Array) -> tuple[Array, Array]:
    """The values (variables, n) and main classes of labelled rows: all, or a seeded selection.

    `totals` is the weight of each class.
    """
    expected = data.info.n_rows * totals / totals.sum()
    chances = np.maximum(_MOST_POINTS / data.info.n_rows, _FEWEST_IN_A_CLASS / expected)
    parts = data.map_frames(partial(_select, variables, chances)).collect()
    values, classes = zip(*parts, strict=True)
    return np.hstack(values), np.concatenate(classes)


def _select(
    variables: Sequence[Any], chances: Array, frame: pd.DataFrame, block: Block
) -> tuple[Array, Array]:
    targets = block.targets(len(chances))
    classes = targets.argmax(axis=0)
    draws = np.random.default_rng(frame.index[:1].tolist() + [len(frame)]).random(len(frame))
    kept = (draws < chances[classes]) & targets.any(axis=0)
    return np.array([_numbers(frame, name)[kept] for name in variables]), classes[kept]


def jittered(places: Array) -> Array | None:
    """Points (variables, n) moved a little apart, or None unless most lie on top of others."""
    if 2 * np.unique(places, axis=1).shape[1] >= places.shape[1]:
        return None
    gaps = [np.diff(np.unique(values)).min(initial=np.ptp(values)) for values in places]
    moves = np.random.default_rng(0).uniform(-_JITTER, _JITTER, places.shape) * np.c_[gaps]
    low, high = places.min(axis=1, keepdims=True), places.max(axis=1, keepdims=True)
    return places + np.where((places + moves < low) | (places + moves > high), -moves, moves)


def binned_shares(data: TrainingData, variable: Any, some: Array) -> tuple[Array, Array]:
    """The mean of the variable in each bin, and the weighted shares (classes, bins) of all rows.

    The bins are about equally full, to judge by `some` values. Few distinct values get one each.
    """
    n_classes = len(data.info.outcome.classes)
    count = np.clip(data.info.nobs // (_ROWS_PER_SHARE * n_classes), _FEWEST_BINS, _MOST_BINS)
    edges = np.unique(some)[1:]
    if len(edges) >= _MOST_BINS:
        edges = np.unique(np.quantile(some, np.arange(1, count) / count))
    work = partial(_bin_sums, variable, edges, n_classes)
    moments, sums = data.map_frames(work).map_reduce(tuple)
    mass = sums.sum(axis=0)
    # Rounding must not put the mean of equal values outside their range.
    seen = data.info.design.predictors[variable]
    centres = np.clip(moments[mass > 0] / mass[mass > 0], seen.low, seen.high)
    return centres, sums[:, mass > 0] / mass[mass > 0]


def _bin_sums(
    variable: Any, edges: Array, n_classes: int, frame: pd.DataFrame, block: Block
) -> tuple[Array, Array]:
    values, targets = _numbers(frame, variable), block.weighted(block.targets(n_classes))
    total = partial(np.bincount, np.searchsorted(edges, values, "right"), minlength=len(edges) + 1)
    return total(values * targets.sum(axis=0)), np.array([total(row) for row in targets])


def _numbers(frame: pd.DataFrame, name: Any) -> Array:
    return as_numbers(frame[name], f"column {name!r}")
