"""One variable of a model: the values that a user gives it, where its rows lie, and its words.

Dates are computed with as days since 1970.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.design.basis import Design, Predictor
from polymnlogit.frames.columns import as_numbers
from polymnlogit.inference.fitted import AnyFitted
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.quantiles import quantiles

# A plot's range leaves out a tail of this share of the rows, if the tail is longer than
# `_LONG_TAIL` times the range of the rest. A million normal draws reach 0.55 times, and stay.
_TAIL, _LONG_TAIL = 0.01, 0.75


def predictor_named(design: Design, name: Any, argument: str) -> Predictor:
    """The predictor, or an error that lists them."""
    if not pd.api.types.is_hashable(name) or name not in design.predictors:
        raise ValueError(
            f"{argument} names {name!r}, but the predictors are {listing(design.predictors, 20)}"
        )
    return design.predictors[name]


def checked_values(design: Design, name: Any, given: Any, argument: str) -> list[Any]:
    """One value or several, without repeats: levels as the fit has them, or finite numbers."""
    predictor = predictor_named(design, name, argument)
    values = list(given) if pd.api.types.is_list_like(given) else [given]
    if not values or any(pd.api.types.is_list_like(v) or pd.isna(v) for v in values):
        raise ValueError(f"{argument} gives {name!r} {given!r}; give a value, or a list of values")
    if predictor.levels is None:
        column = design.frame_at({name: values})[name]
        values = as_numbers(column, f"{name!r} in {argument}").tolist()
        if not np.isfinite(values).all():
            raise ValueError(f"{argument} gives {name!r} {given!r}; give finite numbers")
    elif levels := predictor.levels:
        if unknown := [value for value in values if value not in levels]:
            raise ValueError(
                f"{argument} gives {name!r} {listing(unknown)}; its levels are {listing(levels)}"
            )
        values = [levels[levels.index(value)] for value in values]
    return list(dict.fromkeys(values))


def quantiles_of(fitted: AnyFitted, name: Any, levels: Sequence[float]) -> Array:
    """Weighted quantiles in the training rows. Without the rows, those shares of the range."""
    predictor, rows = fitted.info.design.predictors[name], fitted.model.rows
    if rows is None:
        return predictor.low + np.array(levels) * (predictor.high - predictor.low)
    # Quantiles take weights as counts, so small ones are brought up to a mean of 1.
    scale = max(fitted.info.n_rows / fitted.totals.class_totals.sum(), 1)
    counted = rows.map_frames(partial(_counted, name, scale)).cache()
    return quantiles(counted, np.array(levels))


def _counted(name: Any, scale: float, frame: pd.DataFrame, block: Block) -> tuple[Array, Array]:
    mass = np.ones(len(block)) if block.mass is None else block.mass
    return as_numbers(frame[name], f"column {name!r}"), mass * scale


def range_to_draw(fitted: AnyFitted, name: Any) -> Array:
    """The range of the rows, less any long thin tail, which would squeeze the rest out of sight."""
    predictor = fitted.info.design.predictors[name]
    # The ends of the bulk are values of rows, so that a single outlier among few has no pull.
    tail = np.ceil(_TAIL * (fitted.info.n_rows - 1)) / max(fitted.info.n_rows - 1, 1)
    ends = np.array([predictor.low, predictor.high])
    bulk = quantiles_of(fitted, name, [tail, 1 - tail])
    if not bulk[0] < bulk[1]:
        return ends
    return np.where(np.abs(ends - bulk) > _LONG_TAIL * (bulk[1] - bulk[0]), bulk, ends)


def as_given(predictor: Predictor, numbers: Any) -> Any:
    """Dates for a variable that held dates."""
    return pd.to_datetime(numbers, unit="D").round("us") if predictor.is_date else numbers


def in_words(predictor: Predictor, value: Any, digits: int = 4) -> str:
    """A value for a note or a label, with enough digits to place it in the variable's range."""
    if predictor.levels is not None or not isinstance(value, float):
        return str(value)
    if predictor.is_date:
        return str(as_given(predictor, value).round("s")).removesuffix(" 00:00:00")
    spread = predictor.high - predictor.low
    extra = int(np.log10(max(1, abs(predictor.low) / spread))) if spread else 0
    return f"{value:.{digits + extra}g}"
