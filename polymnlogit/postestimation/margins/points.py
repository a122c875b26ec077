"""The rows at which marginal effects are taken: the training rows, or others, with values set."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, rows_phrase
from polymnlogit.design.axes import Categorical, Variable
from polymnlogit.design.basis import Design
from polymnlogit.design.counterfactuals import axes_of, base_level, with_columns
from polymnlogit.execution.rows import LocalRows, Rows
from polymnlogit.formula.factor_values import FactorValues
from polymnlogit.frames.columns import as_numbers
from polymnlogit.frames.sources import gather
from polymnlogit.inference.prediction import new_offsets
from polymnlogit.numerics.blocks import block_size, take_rows
from polymnlogit.numerics.quantiles import quantiles
from polymnlogit.training.data import DataInfo, TrainingData, encode


@dataclass(frozen=True)
class Points:
    evaluated: FactorValues
    weights: Array  # (rows,): how much each row counts in an average
    offset: Array  # (classes, rows)

    def __len__(self) -> int:
        return len(self.evaluated)

    def take(self, rows: slice) -> Points:
        return Points(self.evaluated.take(rows), self.weights[rows], take_rows(self.offset, rows))

    def numbers(self, column: Any) -> Array:
        if not len(self):
            return np.empty(0)
        return as_numbers(self.evaluated.frame[column], f"column {column!r}")


def training_points(data: TrainingData) -> Rows[Points]:
    """A row counts by its weights times the total of its targets, as its repeated rows would."""
    return data.factor_values.map(partial(_training_points, data.info))


def _training_points(info: DataInfo, evaluated: FactorValues) -> Points:
    block = encode(info, evaluated)
    return _points(info, evaluated, block.mass, block.offset)


def _points(
    info: DataInfo, evaluated: FactorValues, weights: Array | None, offset: Array | None
) -> Points:
    return Points(
        evaluated,
        np.ones(len(evaluated)) if weights is None else weights,
        np.zeros((len(info.outcome.classes), len(evaluated))) if offset is None else offset,
    )


def new_points(info: DataInfo, frame: pd.DataFrame) -> Rows[Points]:
    design = info.design
    if not len(frame):
        raise ValueError("atexog has no rows; give at least one")
    if None in info.offsets.values():
        raise ValueError(
            "the fit's offset was not a column, so a table in atexog cannot hold it; give "
            "atexog as {variable: value}, or fit with the offset as a column's name"
        )
    evaluated = design.evaluate(gather(frame, list(design.predictors), {}))
    offset = new_offsets(info, frame, None)
    complete = np.isin(np.arange(len(frame)), evaluated.frame.index)
    if offset is not None:
        complete &= ~np.isnan(offset).any(axis=0)
    if not complete.all():
        raise ValueError(
            f"atexog has missing or undefined values in {rows_phrase(int((~complete).sum()))}; "
            "fill them in or drop those rows"
        )
    size = block_size(len(design.features), len(info.outcome.classes))
    return LocalRows([_points(info, evaluated, None, offset)]).split(size)


def given_values(design: Design, atexog: Mapping[Any, Any]) -> dict[Any, Any]:
    """The checked values of `atexog` by variable. As in statsmodels, a key may number a column."""
    by_text = {str(name): name for name in design.predictors}
    numbered = {at: by_text[c.name] for at, c in enumerate(design.columns) if c.name in by_text}
    values = {}
    for key, value in atexog.items():
        name = key if key in design.predictors else numbered.get(key)
        if name is None:
            raise ValueError(
                f"atexog has {key!r}, which is not a variable of the model; they are "
                f"{listing(design.predictors, 20)}"
            )
        levels = design.predictors[name].levels
        if not pd.api.types.is_scalar(value) and not isinstance(value, tuple | pd.Interval):
            raise ValueError(f"atexog gives several values for {name!r}; give one, or a DataFrame")
        if levels is None:
            value = as_numbers(design.frame_at({name: value})[name], f"{name!r} in atexog")[0]
            if not np.isfinite(value):
                raise ValueError(f"atexog sets {name!r} to {value}; give a finite number")
        elif levels and value not in levels:
            raise ValueError(f"atexog sets {name!r} to {value!r}; its levels are {listing(levels)}")
        values[name] = value
    return values


def typical_values(design: Design, rows: Rows[Points], at: str) -> dict[Any, Any]:
    """The values that `at` sets. At the mean or median, factors keep their levels' shares."""
    values: dict[Any, Any] = {}
    for name, predictor in design.predictors.items():
        axes = axes_of(design, name)
        if predictor.levels is not None:
            bare = [a for a in axes if isinstance(a, Categorical) and a.expression.column == name]
            if at == "zero" and predictor.levels:
                values[name] = base_level(design, bare[0]) if bare else predictor.levels[0]
        elif predictor.low == predictor.high:
            continue  # a column of ones
        elif at == "zero":
            values[name] = 0.0
        elif at in ("mean", "median") and any(isinstance(axis, Variable) for axis in axes):
            values[name] = _middle(rows.map(partial(_weighted_numbers, name)).cache(), at)
    return values


def _weighted_numbers(name: Any, points: Points) -> tuple[Array, Array]:
    return points.numbers(name), points.weights


def _middle(rows: Rows[tuple[Array, Array]], at: str) -> float:
    total, weight, count = rows.map_reduce(lambda b: (b[0] @ b[1], b[1].sum(), len(b[0])))
    if at == "mean":
        return float(total / weight)
    # Quantiles take weights as counts, so small ones are brought up to a mean of 1.
    scale = max(count / weight, 1)
    return float(quantiles(rows.map(lambda b: (b[0], b[1] * scale)), np.array([0.5]))[0])


def set_values(design: Design, values: Mapping[Any, Any], points: Points) -> Points:
    if not values or not len(points):
        return points
    return replace(points, evaluated=with_columns(design, points.evaluated, values))
