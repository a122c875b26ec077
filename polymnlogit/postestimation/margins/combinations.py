"""Weighted sums of margins over the classes, such as cumulative shares and mean scores."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.training.outcome import find_label


def read_weights(sums: Any, classes: Sequence[Any]) -> Array:
    """The weights (sums, classes) of `{name: classes or weights}`."""
    if not isinstance(sums, Mapping) or not sums:
        raise TypeError(
            "combine takes a dict from names to classes or to their weights, as in "
            "{'agrees': ['agree', 'strongly agree'], 'score': {'agree': 1, 'strongly agree': 2}}"
        )
    matrix = np.zeros((len(sums), len(classes)))
    for row, (name, given) in zip(matrix, sums.items(), strict=True):
        seen: set[int] = set()
        for label, weight in _labels_and_weights(given):
            if (at := find_label(label, classes)) is None:
                raise ValueError(
                    f"{name!r} has {label!r}, which is none of the classes {listing(classes, 20)}. "
                    "Give weights as a dict from classes to numbers"
                )
            if at in seen:
                raise ValueError(f"{name!r} has {label!r} twice; give weights as a dict")
            if not isinstance(weight, Real) or not math.isfinite(weight):
                raise ValueError(f"{name!r} gives {label!r} the weight {weight!r}; give a number")
            seen.add(at)
            row[at] = weight
        if not row.any():
            raise ValueError(f"{name!r} has no class, or only weights of 0; give at least one")
    return matrix


def _labels_and_weights(given: Any) -> list[tuple[Any, Any]]:
    if isinstance(given, Mapping | pd.Series):
        return list(given.items())
    return [(label, 1) for label in (given if pd.api.types.is_list_like(given) else [given])]


def describe(names: Sequence[Any], weights: Array, classes: Sequence[Any]) -> str:
    """A note that says what each sum is."""
    sums = []
    for name, row in zip(names, weights, strict=True):
        parts = [
            f"[{label}]" if weight == 1 else f"{weight:g} [{label}]"
            for label, weight in zip(classes, row, strict=True)
            if weight
        ]
        sums.append(f"{name} = {' + '.join(parts).replace('+ -', '- ')}")
    return f"Sums over the classes: {'; '.join(sums)}."
