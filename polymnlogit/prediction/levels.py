"""Levels that the fit never saw, and what stands in for them.

A new level of a shrunk factor has the effect zero, which is the mean of the levels' effects. So
its features are the mean of the levels' features: the factor is *centred*. Any other factor is
*averaged*: the row is copied once for each training level, and what is found for the copies is
weighted by the levels' shares. Probabilities are averaged, not exponents, because a level that
lacks a class has no finite exponent.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logsumexp

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.design.axes import Categorical
from polymnlogit.design.basis import Design
from polymnlogit.formula.factor_values import FactorValues, ValueKey
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.features import SparseFeatures

# A row is copied once for each combination of its averaged factors' levels.
_MOST_COMBINATIONS = 100_000
# The most entries in a block's centred features, which have one for each level: 32 MB of them.
_MOST_ENTRIES = 2**22


@dataclass(frozen=True)
class NewLevels:
    """The factors of which some rows have new levels. By default there are none."""

    averaged: tuple[Categorical, ...] = ()
    # By the key of its axis, the weights that average a shrunk factor's effects to zero.
    centred: Mapping[ValueKey, Array] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.averaged or self.centred)

    @property
    def n_copies(self) -> int:
        return math.prod(len(axis.levels) for axis in self.averaged)

    @property
    def shares(self) -> Array:
        """The weight of each copy of a row: the product of its levels' shares. They sum to 1."""
        if self.n_copies > _MOST_COMBINATIONS:
            raise ValueError(
                f"some rows have new levels of all of {listing(a.name for a in self.averaged)}, "
                f"and would be averaged over {self.n_copies:,} combinations; the limit is "
                f"{_MOST_COMBINATIONS:,}. Pass unseen='nan', or fit with penalty='smooth' and "
                "shrink those factors"
            )
        shares = np.ones(1)
        for axis in self.averaged:
            shares = np.outer(shares, axis.shares).ravel()
        return shares

    def without(self, keys: Collection[ValueKey]) -> NewLevels:
        """What is left once these factors are set to known levels."""
        return NewLevels(
            tuple(axis for axis in self.averaged if axis.key not in keys),
            {key: weights for key, weights in self.centred.items() if key not in keys},
        )

    def copies(self, evaluated: FactorValues) -> tuple[FactorValues, Array]:
        """The copies of the first row, then those of the next; and the row behind each copy."""
        origins = np.arange(len(evaluated)).repeat(len(self.shares))
        combinations = np.indices([len(axis.levels) for axis in self.averaged])
        levels = {
            axis.key: _at_levels(axis, np.tile(codes.ravel(), len(evaluated)))
            for axis, codes in zip(self.averaged, combinations, strict=True)
        }
        return evaluated.take(origins).with_values(levels), origins

    def mean(self, values: Array, *, in_logs: bool = False) -> Array:
        """Each row's weighted mean over its copies, which lie along the last axis."""
        if not self.averaged:
            return values
        by_row = values.reshape(*values.shape[:-1], -1, self.n_copies)
        return logsumexp(by_row, axis=-1, b=self.shares) if in_logs else by_row @ self.shares

    def centring(self, design: Design) -> sparse.csr_array:
        """The matrix M that takes features φ at the centred factors' first levels to their mean.

        The first level has no indicator. So the feature "level l times the rest" becomes the
        weight of l times the feature "the rest". Exponents are B M φ for coefficients B, so M can
        be applied to either.
        """
        size = len(design.features)
        place = {feature: at for at, feature in enumerate(design.features)}
        weights_of = {at: self.centred.get(axis.key) for at, axis in enumerate(design.axes)}
        factors, rests = np.ones(size), np.empty(size, dtype=np.intp)
        for at, feature in enumerate(design.features):
            rest = []
            for axis, level in feature:
                if (weights := weights_of[axis]) is None:
                    rest.append((axis, level))
                else:
                    factors[at] *= weights[level]
            rests[at] = place[tuple(rest)]
        return sparse.csr_array((factors, (np.arange(size), rests)), (size, size))

    def centre(self, design: Design, block: Block) -> Block:
        """The block with the mean of the centred factors' features, in place of a first level's."""
        if not self.centred:
            return block
        centring, features = self.centring(design), block.features
        if not block.is_sparse:
            return block.with_features(centring @ features.toarray())
        entries = sparse.csr_array((centring @ features.tocsr()).T)
        none_dense = np.empty((0, len(block))), np.empty(0, dtype=np.intp)
        return block.with_features(SparseFeatures(*none_dense, entries))

    def rows_at_once(self, block_size: int) -> int:
        """How many rows to take, so that their centred copies make a block of about this size."""
        entries = math.prod(map(len, self.centred.values()))
        return max(min(block_size, _MOST_ENTRIES // entries) // self.n_copies, 1)


def at_first_levels(evaluated: FactorValues, axes: Iterable[Categorical]) -> FactorValues:
    """The rows with these factors at their first levels, so that they can be encoded."""
    first = np.zeros(len(evaluated), dtype=int)
    return evaluated.with_values({axis.key: _at_levels(axis, first) for axis in axes})


def _at_levels(axis: Categorical, codes: Array) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(axis.levels, tupleize_cols=False))


def is_new(axis: Categorical, values: pd.Categorical) -> Array:
    """Whether each value is a new level, and not a known one that has come in another type."""
    levels = set(axis.levels)
    used = values.categories[np.unique(values.codes)].tolist()
    if not (strange := [label for label in used if label not in levels]):
        return np.zeros(len(values), dtype=bool)
    spellings = {(isinstance(level, str), _spelling(level)): level for level in levels}
    for label in strange:
        if (other := (not isinstance(label, str), _spelling(label))) in spellings:
            raise ValueError(
                f"{axis.name} has the level {label!r} where the fit had {spellings[other]!r}; "
                "give the column the type that it had in the fit"
            )
    # `level_codes` matches a fraction that has been through float32.
    new = {x for x in strange if not (isinstance(x, float) and (False, _spelling(x)) in spellings)}
    return np.array([label in new for label in values.categories.tolist()])[values.codes]


def _spelling(label: Any) -> float | str:
    """What a number, a boolean or a date shares with its text, or a fraction with its float32."""
    try:
        number = float(label)
    except (TypeError, ValueError):
        text = str(label).removesuffix(" 00:00:00")
        return {"false": 0.0, "true": 1.0}.get(text.lower(), text)
    return float(np.float32(number)) if number % 1 else number
