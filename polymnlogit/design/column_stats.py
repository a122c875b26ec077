"""One pass over the rows, for the ranges, levels and totals that the design is built from."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.formula.evaluation import readable
from polymnlogit.formula.factor_values import FactorValues, ValueKey
from polymnlogit.frames.columns import SHORT, text_remedy
from polymnlogit.frames.sources import FREQUENCIES, OUTCOME, WEIGHT_KINDS, WEIGHTS, row_sizes

# Enough values to place the bulk of a variable, few enough to send to the client.
_KEPT_PER_SHEET, _KEPT = 256, 4096


@dataclass(frozen=True)
class Numbers:
    """Each array has an entry for each column of the expression."""

    low: Array
    high: Array
    weighted_sum: Array
    some: Array  # (rows, columns)
    missing_weight: float = 0.0  # of a column that a transform fills

    def __add__(self, other: Numbers) -> Numbers:
        some = np.concatenate([self.some, other.some])
        return Numbers(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.weighted_sum + other.weighted_sum,
            some[::2] if len(some) > _KEPT else some,
            self.missing_weight + other.missing_weight,
        )


@dataclass(frozen=True)
class LevelWeights:
    """The labels of a categorical expression, with their weights."""

    weights: dict[Any, float]  # of the labels that occur
    declared: tuple[Any, ...] | None  # the categories of a Categorical, in its order

    def __add__(self, other: LevelWeights) -> LevelWeights:
        weights = dict(self.weights)
        for label, weight in other.weights.items():
            weights[label] = weights.get(label, 0.0) + weight
        # Partitions that each made their own categories declare no order.
        return LevelWeights(weights, self.declared if self.declared == other.declared else None)

    def in_order(self) -> list[Any]:
        if self.declared is not None:
            return [label for label in self.declared if label in self.weights]
        try:
            return sorted(self.weights)
        except TypeError:
            return sorted(self.weights, key=lambda label: (isinstance(label, str), str(label)))


@dataclass(frozen=True)
class ColumnStats:
    """The totals of some rows, and the `Numbers` or `LevelWeights` of each expression."""

    n_rows: int = 0
    nobs: float = 0.0
    individuals: float = 0.0  # Σ frequency × the size of a row of counts
    sampling_weight: float = 0.0  # Σ individuals × weights
    weight: float = 0.0  # Σ individuals × the other kinds of weights
    found: dict[ValueKey, Any] = field(default_factory=dict)

    def __add__(self, other: ColumnStats) -> ColumnStats:
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        for code, labelled in self.found.keys() ^ other.found.keys():
            if labelled:
                labels = (self.found | other.found)[ValueKey(code, True)].weights
                raise ValueError(f"{readable(code)} {text_remedy(labels)}")
        return ColumnStats(
            self.n_rows + other.n_rows,
            self.nobs + other.nobs,
            self.individuals + other.individuals,
            self.sampling_weight + other.sampling_weight,
            self.weight + other.weight,
            {key: found + other.found[key] for key, found in self.found.items()},
        )


def product_of_weights(
    evaluated: FactorValues, kinds: tuple[str, ...] = WEIGHT_KINDS
) -> Array | None:
    """Each row's product of these kinds of weights, or None if there are none."""
    arrays = [
        evaluated.values[ValueKey(kind, False)]
        for kind in kinds
        if (kind, False) in evaluated.values
    ]
    return np.prod(arrays, axis=0) if arrays else None


def individual_weights(
    evaluated: FactorValues, kinds: tuple[str, ...] = WEIGHT_KINDS
) -> Array | None:
    """What each row weighs in a mean over individuals: a row of counts stands for their total."""
    weights = product_of_weights(evaluated, kinds)
    targets = evaluated.values.get(ValueKey(OUTCOME, False))
    if targets is None:
        return weights
    return row_sizes(targets) if weights is None else row_sizes(targets) * weights


def column_stats(evaluated: FactorValues) -> ColumnStats:
    """The statistics of one block of rows. Those of several blocks add up."""
    if not len(evaluated):
        return ColumnStats()

    def total(weights: Array | None) -> float:
        return float(len(evaluated) if weights is None else weights.sum())

    weights = individual_weights(evaluated)
    together = _numbers_together(evaluated, weights)
    found = {
        key: together.get(key) or (_levels if key.is_categorical else _numbers)(values, weights)
        for key, values in evaluated.values.items()
    }
    nobs = total(product_of_weights(evaluated, (FREQUENCIES,)))
    individuals = total(individual_weights(evaluated, (FREQUENCIES,)))
    sampling_weight = total(individual_weights(evaluated, (FREQUENCIES, WEIGHTS)))
    return ColumnStats(len(evaluated), nobs, individuals, sampling_weight, total(weights), found)


def _numbers_together(evaluated: FactorValues, weights: Array | None) -> dict[ValueKey, Numbers]:
    """Those of all the single columns of a short block, from one matrix."""
    single = {k: v for k, v in evaluated.values.items() if not k.is_categorical and v.ndim == 1}
    if len(evaluated) > SHORT or not single:
        return {}
    every = _numbers(np.array(list(single.values()), dtype=float).T, weights)
    parts = (part[:, None] for part in (every.low, every.high, every.weighted_sum))
    found = zip(single, map(Numbers, *parts, every.some.T[:, :, None]), strict=True)
    return dict(compress(found, ~np.isnan(every.low)))


def _numbers(values: Array, weights: Array | None) -> Numbers:
    if sparse.issparse(values):
        return _sparse_numbers(values, weights)
    weighted_sum = values.sum(axis=0, dtype=float) if weights is None else weights @ values
    low, high, weighted_sum = np.atleast_1d(values.min(axis=0), values.max(axis=0), weighted_sum)
    if values.ndim == 1 and np.isnan(low[0]):
        return _numbers_with_gaps(values, np.ones(len(values)) if weights is None else weights)
    some = values[:: max(1, len(values) // _KEPT_PER_SHEET) | 1].astype(float)
    return Numbers(low * 1.0, high * 1.0, weighted_sum, some.reshape(len(some), -1))


def _numbers_with_gaps(values: Array, weights: Array) -> Numbers:
    gaps = np.isnan(values)
    if gaps.all():
        found = Numbers(np.array([np.inf]), np.array([-np.inf]), np.zeros(1), np.empty((0, 1)))
    else:
        found = _numbers(values[~gaps], weights[~gaps])
    return replace(found, missing_weight=float(weights[gaps].sum()))


def _sparse_numbers(values: Any, weights: Array | None) -> Numbers:
    low, high = (end(axis=0).toarray().ravel() for end in (values.min, values.max))
    weights = np.ones(values.shape[0]) if weights is None else weights
    return Numbers(low, high, weights @ values, np.empty((0, len(low))))


def _levels(values: pd.Categorical, weights: Array | None) -> LevelWeights:
    labels = values.categories
    totals = np.bincount(values.codes.astype(np.intp) + 1, weights, len(labels) + 1)[1:]
    present = np.flatnonzero(totals)
    found = dict(zip(labels[present].tolist(), (totals[present] * 1.0).tolist(), strict=True))
    return LevelWeights(found, tuple(labels.tolist()) if values.ordered else None)
