"""Scenarios: the same rows, with some axes held at other values.

A feature is a product of a held part, which is one number in a scenario, and a free part, which
is the same in all scenarios. So a scenario is only another set of coefficients for the free parts,
and the rows are encoded once however many scenarios there are.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.design.axes import Categorical
from polymnlogit.design.basis import Design
from polymnlogit.design.counterfactuals import design_of, sources
from polymnlogit.frames.columns import as_numbers
from polymnlogit.postestimation.samples import Points
from polymnlogit.training.outcome import find_label


@dataclass(frozen=True)
class Scenarios:
    """Some scenarios that hold the same axes."""

    free: Design  # of the free parts. The first is the constant.
    # (features, scenarios × free parts): feature f of scenario s is spread[f, s, :] @ free parts.
    spread: sparse.csr_array
    is_additive: bool  # whether the scenarios differ only in the constant's coefficients
    held: tuple[int, ...]  # the positions of the axes
    settings: Points  # a row for each scenario, with the values of those axes
    by_level: bool = False  # whether an axis is held whatever the columns behind it say
    change: Callable[[Points], Points] | None = None  # what is done to the rows first

    def __len__(self) -> int:
        return len(self.settings)

    def coefficients(self, of_features: Array, *, sizes: bool = False) -> Array:
        """(..., features) as (..., scenarios, free parts), or the `sizes` of the terms in those."""
        flat, width = of_features.reshape(-1, of_features.shape[-1]), len(self.free.features)
        product = np.abs(flat) @ abs(self.spread) if sizes else flat @ self.spread
        return product.reshape(*of_features.shape[:-1], -1, width)

    def map_of(self, at: int, n_classes: int) -> sparse.csr_array:
        """The same for one scenario, as a map between flattened coefficients."""
        width = len(self.free.features)
        spread = self.spread[:, at * width : (at + 1) * width]
        return sparse.kron(sparse.eye_array(n_classes), spread.T, "csr")


def holding(design: Design, held: Collection[int], settings: Points, **how: Any) -> Scenarios:
    """The scenarios in which the `held` axes have the values in each row of `settings`."""
    held = set(held)
    free_parts: dict[Any, int] = {(): 0}
    held_parts: dict[Any, int] = {}
    free_of, held_of = np.empty((2, len(design.features)), dtype=np.intp)
    additive = True
    for at, feature in enumerate(design.features):
        fixed = tuple(pair for pair in feature if pair[0] in held)
        loose = tuple(pair for pair in feature if pair[0] not in held)
        held_of[at] = held_parts.setdefault(fixed, len(held_parts))
        free_of[at] = free_parts.setdefault(loose, len(free_parts))
        additive &= not (fixed and loose)
    # The weights are 1, or NaN where a factor has no level.
    values = settings.block(design_of(design, held_parts)).features.tocsr()
    entries = (values @ sparse.diags_array(settings.weights))[held_of].tocoo()
    places = entries.col.astype(np.intp) * len(free_parts) + free_of[entries.row]
    shape = (len(design.features), len(settings) * len(free_parts))
    spread = sparse.csr_array((entries.data, (entries.row, places)), shape)
    free = design_of(design, free_parts)
    return Scenarios(free, spread, additive, tuple(sorted(held)), settings, **how)


def _copies(example: Points, count: int) -> Points:
    return Points(example.take(np.zeros(count, dtype=np.intp)).evaluated, np.ones(count))


def observed(column: pd.Series) -> pd.Series:
    """The value of `at` that leaves each row's own."""
    return column


def at_values(design: Design, example: Points, values: Mapping[Any, list[Any]]) -> list[Scenarios]:
    """A scenario for each position in the lists of `values`, which are by variable."""
    count = max(map(len, values.values()), default=1)
    constant = {
        name: column
        for name, column in values.items()
        if name not in design.switches and not any(map(callable, column))
    }
    settings = _copies(example, count).with_columns(design, constant)
    moved = {at for at, axis in enumerate(design.axes) if values.keys() & sources(axis)}
    held = {at for at in moved if constant.keys() >= set(sources(design.axes[at]))}
    if held == moved and len(constant) == len(values):
        return [holding(design, held, settings)]
    # An axis such as I(x / z) still varies by row, as do a function's values and the available
    # classes. Those must be computed anew in each scenario.
    scenarios = []
    for at in range(count):
        chosen = {name: column[at] for name, column in values.items() if column[at] is not observed}
        change = partial(Points.with_columns, design=design, values=chosen) if chosen else None
        one = replace(settings.take(slice(at, at + 1)), weights=np.ones(1))
        scenarios.append(holding(design, held, one, change=change))
    return scenarios


def at_levels(design: Design, example: Points, axis: Categorical) -> Scenarios:
    """A scenario for each level of a factor, whatever the columns that it was made from hold."""
    labels = pd.Index(list(axis.levels), tupleize_cols=False)
    levels = pd.Categorical.from_codes(np.arange(len(labels)), labels)
    settings = _copies(example, len(labels))
    settings = replace(settings, evaluated=settings.evaluated.with_values({axis.key: levels}))
    return holding(design, [design.axes.index(axis)], settings, by_level=True)


def shifted(design: Design, example: Points, name: Any, step: float) -> Scenarios:
    """The scenario in which a variable is greater by `step` in every row."""
    return holding(design, (), _copies(example, 1), change=partial(_shift, design, name, step))


def _shift(design: Design, name: Any, step: float, points: Points) -> Points:
    return points.with_columns(design, {name: points.numbers(name) + step})


def checked_values(design: Design, name: Any, values: Sequence[Any], argument: str) -> list[Any]:
    """Values that a user gave for a variable, as its levels or as numbers, with dates in days."""
    if name not in design.predictors:
        raise ValueError(
            f"{argument} has {name!r}, which is not a variable of the model; they are "
            f"{listing(design.predictors, 20)}"
        )
    levels = design.predictors[name].levels
    if levels is None:
        column = design.frame_at({name: list(values)})[name]
        numbers = as_numbers(column, f"{name!r} in {argument}")
        if not np.isfinite(numbers).all():
            wrong = numbers[~np.isfinite(numbers)][0]
            raise ValueError(f"{argument} sets {name!r} to {wrong}; give a finite number")
        return numbers.tolist()
    if not levels:  # free text, of which the model keeps no list
        return list(values)
    known, found = {level: at for at, level in enumerate(levels)}, []
    for value in values:
        at = known.get(value) if pd.api.types.is_hashable(value) else None
        if at is None and (at := find_label(value, levels)) is None:
            raise ValueError(
                f"{argument} sets {name!r} to {value!r}; its levels are {listing(levels)}"
            )
        found.append(levels[at])
    return found
