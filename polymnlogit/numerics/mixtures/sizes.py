"""The search for each class's number of subclasses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.mixtures.subclasses import Subclasses

Fit = TypeVar("Fit")

MOST_SUBCLASSES = 6
# BIC is a large-sample rule: with fewer rows than this a subclass, it takes noise for clusters.
_SUBCLASS_ROWS = 5


def most_subclasses(class_totals: Array, room: int) -> Array:
    """How many subclasses each class has the rows for, with `room` for so many in all."""
    most = max(min(MOST_SUBCLASSES, room // len(class_totals)), 1)
    return np.clip(class_totals.round() // _SUBCLASS_ROWS, 1, most).astype(int)


def choose_subclasses(
    fit: Callable[[Subclasses], tuple[Any, Fit]], most: Array
) -> tuple[Subclasses, Fit]:
    """The subclasses whose `fit` returns the least criterion, and what else it returned.

    All classes first grow together, as clusters that alternate show only when all are split.
    Then one class at a time gains or loses a subclass, until no such change helps.
    """
    tried: dict[Subclasses, tuple[Any, Fit]] = {}

    def best() -> Subclasses:
        return min(tried, key=lambda subclasses: tried[subclasses][0])

    def improves(counts: Array) -> bool:
        subclasses = Subclasses(tuple(np.clip(counts, 1, most).tolist()))
        if subclasses in tried:
            return False
        tried[subclasses] = fit(subclasses)
        return best() == subclasses

    for count in range(1, MOST_SUBCLASSES + 1):
        improves(np.full(len(most), count))
        if count >= max(best().counts) + 2:
            break
    unit = np.eye(len(most), dtype=int)
    while sum(improves(best().counts + step) for step in (*-unit, *unit)):
        pass
    return best(), tried[best()][1]
