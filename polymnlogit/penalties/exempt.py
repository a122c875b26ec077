"""What ridge and the elastic net leave unpenalised: the intercepts, and terms not in `shrink`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.design.axes import Variable
from polymnlogit.design.basis import Design
from polymnlogit.numerics.levels import Feature
from polymnlogit.parameters.specification import read_terms


@dataclass(frozen=True)
class Exempt:
    """The columns without a penalty, and the products of standardised variables that they hold."""

    columns: Array  # True for each such column of the design
    products: frozenset[Feature]

    @staticmethod
    def of(design: Design, shrink: Any = None, standardize: bool = True) -> Exempt:
        """`shrink` is the user's: None, True, or the terms to penalise."""
        columns = np.array([design.is_constant(at) for at in range(len(design.columns))])
        if shrink is None or shrink is True:
            return Exempt(columns, frozenset({()}))
        shrunk = set(read_terms(design, shrink, "shrink"))
        terms = [pair for side in design.right_sides for pair in side.items()]
        columns[[at for term, own in terms if term not in shrunk for at in own]] = True
        if columns.all():
            raise ValueError("shrink leaves nothing to penalise; name some terms, or leave it out")
        features = {f for at in np.flatnonzero(columns).tolist() for f in _features_of(design, at)}
        products = frozenset({(), *(lower for f in features for lower in _within(design, f))})
        held = [
            design.columns[at].name
            for at in np.flatnonzero(~columns).tolist()
            if standardize and _features_of(design, at) <= products
        ]
        if held:
            raise ValueError(
                f"shrink has {listing(held)}, but not an interaction or a higher power that holds "
                "it; shrink that too, or neither"
            )
        return Exempt(columns, products)

    def penalised(self, products: Sequence[Feature]) -> Array:
        """Which of the products of standardised variables have the penalty."""
        return np.array([each not in self.products for each in products], dtype=bool)


def storable(shrink: Any) -> Any:
    """The argument `shrink`, as a frozen record can hold it."""
    return tuple(shrink) if pd.api.types.is_list_like(shrink) else shrink


def shrink_notes(shrink: Any) -> list[str]:
    """For the foot of a summary."""
    if not isinstance(shrink, str | tuple):
        return []
    return [f"The penalty is only on {listing([shrink] if isinstance(shrink, str) else shrink)}."]


def _features_of(design: Design, column: int) -> set[Feature]:
    return {design.features[at] for at in design.columns[column].expansion}


def _within(design: Design, feature: Feature) -> Iterator[Feature]:
    """The products that centring its variables and indicators brings out of a feature."""
    orders = [
        range(order + 1) if isinstance(design.axes[axis], Variable) else (0, order)
        for axis, order in feature
    ]
    for chosen in product(*orders):
        yield tuple(
            (axis, order) for (axis, _), order in zip(feature, chosen, strict=True) if order
        )
