"""A fitted model's outputs on new rows, block by block."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.design.basis import infinite_values
from polymnlogit.execution.rows import LocalRows
from polymnlogit.formula.factor_values import FactorValues
from polymnlogit.frames.columns import as_numbers
from polymnlogit.frames.sources import aligned, gather
from polymnlogit.numerics.blocks import Block, block_size
from polymnlogit.numerics.softmax.loss import log_probabilities
from polymnlogit.training.data import DataInfo

_CLEARLY_NONZERO = 1e-4  # far above the rounding with which columns count as dependent


@dataclass(frozen=True)
class Output:
    """Something that a model computes for each row. `function` gives (columns, rows)."""

    function: Callable[[Block], Array]
    columns: pd.Index


def new_offsets(info: DataInfo, frame: pd.DataFrame, offset: Any) -> Array | None:
    """The offsets (classes, rows) of new rows: those given, or else the columns of the fit."""
    if offset is not None and not isinstance(offset, Mapping | pd.DataFrame):
        raise TypeError("offset must map each class to its values, as in {'B': 'exposure'}")
    given = {} if offset is None else dict(offset.items())
    chosen = info.offsets | {info.outcome.position(k, "offset"): v for k, v in given.items()}
    if not chosen:
        return None
    offsets = np.zeros((len(info.outcome.classes), len(frame)))
    for position, values in chosen.items():
        if values is None:
            label = info.outcome.classes[position]
            raise ValueError(
                f"the fit had an offset for class {label!r}; pass offset={{{label!r}: ...}}"
            )
        is_number = isinstance(values, int | float | np.number)
        offsets[position] = (
            values if is_number else as_numbers(aligned(values, frame, "offset"), "offset")
        )
    if np.isinf(offsets).any():
        raise infinite_values("offset")
    return offsets


def on_new_rows(
    info: DataInfo, function: Callable[[Block], Array], frame: pd.DataFrame, offset: Any = None
) -> Array:
    """`function` of each block, as (rows, columns), with NaN for incomplete rows."""
    design = info.design
    offsets = new_offsets(info, frame, offset)
    evaluated = design.evaluate(gather(frame, list(design.predictors), {}))

    def work(part: FactorValues) -> tuple[Array, Array]:
        rows = part.whole.index[part.span.start : part.span.stop].to_numpy()
        offset = None if offsets is None else offsets[:, rows]
        block = Block(design.encode(part, bounded=True), np.full(len(part), -1), offset=offset)
        return rows, function(block).T

    parts = LocalRows[FactorValues]([evaluated]).split(
        block_size(len(design.features), len(info.outcome.classes))
    )
    result = None
    for rows, values in parts.map(work).stream():
        result = np.full((len(frame), values.shape[1]), np.nan) if result is None else result
        result[rows] = values
    assert result is not None
    if offsets is not None:
        result[np.isnan(offsets).any(axis=0)] = np.nan
    return result


def most_likely(log_probabilities: Array, classes: pd.Index, index: pd.Index) -> pd.Series:
    """The label of each row's most probable class, and a missing value for an incomplete row."""
    incomplete = np.isnan(log_probabilities).any(axis=1)
    labels = pd.Series(classes.take(np.nan_to_num(log_probabilities, nan=0).argmax(axis=1)))
    if incomplete.any():
        labels = labels.astype(object if labels.dtype.kind in "iub" else labels.dtype)
        labels = labels.mask(incomplete)
    return labels.set_axis(index)


def softmax_outputs(coefficients: Array, classes: pd.Index) -> dict[str, Output]:
    """The exponents and log probabilities, for the features' coefficients."""
    exponents = partial(_exponents, coefficients)
    return {
        "linear": Output(exponents, classes),
        "log": Output(lambda block: log_probabilities(exponents(block)), classes),
    }


def _exponents(coefficients: Array, block: Block) -> Array:
    return block.exponents(coefficients)


def beyond_the_span(unseen: Array, block: Block) -> Array:
    """As (1, rows): whether combinations that were zero in every training row are not here."""
    sizes = _CLEARLY_NONZERO * np.abs(block.dense()).max(axis=0)
    return (np.abs(block.change(unseen)) > sizes).any(axis=0)[None]
