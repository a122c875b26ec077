"""What becomes of the features when a column of the data, or a factor, takes other values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.design.axes import Axis, Categorical
from polymnlogit.design.basis import Design
from polymnlogit.formula.evaluation import columns_in
from polymnlogit.formula.factor_values import FactorValues, evaluate
from polymnlogit.frames.columns import is_dates

_MICROSECONDS_IN_A_DAY = 86_400e6


def axes_of(design: Design, column: Any) -> list[Axis]:
    """The axes whose values depend on a column of the data."""
    return [axis for axis in design.axes if column in columns_in(axis.expression.code)]


def part_using(design: Design, axes: Iterable[Axis]) -> tuple[Array, Design]:
    """The positions of the features that involve these axes, and a design of those alone."""
    chosen = set(map(design.axes.index, axes))
    moving = [at for at, feature in enumerate(design.features) if chosen & dict(feature).keys()]
    needed = sorted({axis for at in moving for axis, _ in design.features[at]})
    features = [
        tuple((needed.index(axis), order) for axis, order in design.features[at]) for at in moving
    ]
    axes = tuple(design.axes[at] for at in needed)
    part = replace(design, axes=axes, features=tuple(features), columns=())
    return np.array(moving, dtype=np.intp), part


def with_columns(
    design: Design,
    evaluated: FactorValues,
    values: Mapping[Any, Any],
    axes: Iterable[Axis] | None = None,
) -> FactorValues:
    """The rows with other values in some columns, and `axes` (by default all) brought in line.

    A column of numbers takes a number or one for each row, with dates in days; any other a level.
    """
    frame = evaluated.frame.copy(deep=False)
    for name, value in values.items():
        like = _numbers_like if design.predictors[name].levels is None else _level_like
        frame[name] = like(frame[name], value)
    if axes is None:
        axes = [axis for name in values for axis in axes_of(design, name)]
    expressions = {axis.key: axis.expression for axis in axes}
    fresh = {
        key: evaluate(expression, design.scope, frame) for key, expression in expressions.items()
    }
    return FactorValues(evaluated.values | fresh, frame, range(len(frame)))


def with_level(evaluated: FactorValues, axis: Categorical, level: Any) -> FactorValues:
    """The rows with one factor at one level, whatever the columns that it was made from hold."""
    labels = pd.Index([level], tupleize_cols=False)
    values = pd.Categorical.from_codes(np.zeros(len(evaluated), dtype=np.int8), labels)
    return evaluated.with_values({axis.key: values})


def base_level(design: Design, axis: Categorical) -> Any:
    """The level at which the factor's own columns are all zero, or else its first."""
    own = design.axes.index(axis)
    candidates = set(range(len(axis.levels)))
    for column in design.columns:
        parts = {design.features[at]: value for at, value in column.expansion.items()}
        constant = parts.pop((), 0)
        if parts and all(dict(feature).keys() == {own} for feature in parts):
            candidates = {at for at in candidates if not constant + parts.get(((own, at),), 0)}
    return axis.levels[min(candidates, default=0)]


def _numbers_like(column: pd.Series, numbers: Any) -> Any:
    numbers = np.broadcast_to(np.asarray(numbers, dtype=float), len(column))
    if not is_dates(column) and column.dtype.kind != "m":
        return numbers
    ticks = np.round(numbers * _MICROSECONDS_IN_A_DAY).astype(np.int64)
    if column.dtype.kind == "m":
        return ticks.view("m8[us]")
    zone = getattr(column.dtype, "tz", None)
    return pd.DatetimeIndex(ticks.view("M8[us]")).tz_localize("UTC").tz_convert(zone)


def _level_like(column: pd.Series, level: Any) -> Any:
    declared = isinstance(column.dtype, pd.CategoricalDtype) and level in column.dtype.categories
    return pd.Series([level], dtype=column.dtype if declared else None).array.repeat(len(column))
