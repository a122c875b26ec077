"""Transforms that give a value for every row, even one that is missing or far out.

A column that a formula reads only through them may have missing values, and its rows are kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.frames.columns import as_labels, as_numbers, missing_rows, plain

FILLING = ("bounded", "evened", "missing", "category")
MISSING_LEVEL, OTHER_LEVEL = "(missing)", "(other)"
# `evened` joins the quantiles at these levels by straight lines.
EVENED_LEVELS = np.linspace(0, 1, 33)


def missing(values: Any) -> Array:
    """Tell where a value is missing."""
    found = missing_rows(pd.Series(values))
    return np.zeros(len(values), dtype=bool) if found is None else found


def bounded(values: Any, low: float, median: float, high: float) -> Array:
    """Hold numbers between `low` and `high`, and put the `median` where they are missing."""
    numbers = as_numbers(values, "its argument")
    return np.where(np.isnan(numbers), median, np.clip(numbers, low, high))


def evened(values: Any, quantiles: Array) -> Array:
    """Give the mean of a number's place in its range and in its ranks, each from 0 to 1.

    That draws in a long tail, and keeps the distances that ranks alone would lose. `quantiles` are
    those at `EVENED_LEVELS`. Tied ones share their mean rank.
    """
    knots, knot_of_quantile = np.unique(quantiles, return_inverse=True)
    ranks = np.bincount(knot_of_quantile, EVENED_LEVELS) / np.bincount(knot_of_quantile)
    places = (_from_0_to_1(knots) + _from_0_to_1(ranks)) / 2
    return np.interp(bounded(values, *quantiles[[0, len(quantiles) // 2, -1]]), knots, places)


def _from_0_to_1(rising: Array) -> Array:
    return (rising - rising[0]) / (rising[-1] - rising[0] or 1)


def category(values: Any, kept: Sequence[Any] | None = None) -> pd.Categorical:
    """Give labels with a level for missing ones, and one for all that are not among the `kept`."""
    column = pd.Series(values)
    is_present = ~missing(column)
    present = as_labels(plain(column[is_present]), "its argument")
    labels = present.categories.tolist()
    if kept is not None:
        known = set(kept)
        labels = [label if label in known else OTHER_LEVEL for label in labels]
    in_order = labels if present.ordered else sorted(labels, key=_numbers_first)
    levels = pd.Index([*in_order, MISSING_LEVEL], dtype=object).unique()
    level_of_label = levels.get_indexer(pd.Index([*labels, MISSING_LEVEL], dtype=object))
    codes = np.full(len(column), level_of_label[-1])
    codes[is_present] = level_of_label[present.codes]
    return pd.Categorical.from_codes(codes, levels, validate=False)


def _numbers_first(label: Any) -> tuple[float, str]:
    return (float(label), "") if isinstance(label, Real) else (np.inf, str(label))
