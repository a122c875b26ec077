"""A fitted model's outputs on new rows, block by block."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.chebyshev import chebvander

from polymnlogit.common.arrays import Array
from polymnlogit.design.axes import Variable
from polymnlogit.design.basis import Design, infinite_values
from polymnlogit.execution.rows import LocalRows
from polymnlogit.execution.threads import quietly, threads
from polymnlogit.formula.factor_values import FactorValues
from polymnlogit.frames.columns import SHORT, as_numbers
from polymnlogit.frames.sources import aligned, gather
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.features import take_rows
from polymnlogit.numerics.levels import Feature
from polymnlogit.numerics.likelihood.likelihood import log_probabilities
from polymnlogit.training.data import DataInfo

_CLEARLY_NONZERO = 1e-4  # far above the rounding with which columns count as dependent
_HANDFUL = 32  # beyond these rows, a loop over the features is as fast
_FAR = 1e100  # a larger feature is left to `Design.encode`, which guards against overflow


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
    offsets = new_offsets(info, frame, offset)
    evaluated, rows = evaluate_rows(info.design, frame)
    values = on_evaluated(info, function, evaluated, take_rows(offsets, rows))
    return spread(values, rows, len(frame))


def evaluate_rows(design: Design, frame: pd.DataFrame) -> tuple[FactorValues, Array]:
    """The expressions on the complete rows, and the positions of those rows."""
    numbers = _plain_numbers(design, frame)
    if numbers is not None:
        values = {axis.key: numbers[axis.expression.column] for axis in design.axes}
        return FactorValues(values, frame, range(len(frame))), np.arange(len(frame))
    evaluated = design.evaluate(gather(frame, list(design.predictors), {}, copy=False))
    return evaluated, evaluated.whole.index.to_numpy()


def _plain_numbers(design: Design, frame: pd.DataFrame) -> dict[Any, Array] | None:
    """The columns, if they are finite numbers that the formula takes as they are.

    That spares a few rows pandas' cost for each column, which is most of their time.
    """
    names = list(design.predictors)
    if (
        not 0 < len(frame) <= SHORT
        or design.is_sparse
        or any(a.key.is_categorical or a.expression.column is None for a in design.axes)
        or any(predictor.is_date for predictor in design.predictors.values())
    ):
        return None
    if (columns := frame.columns.tolist()) != names:
        position = {name: at for at, name in enumerate(columns)}
        if len(position) < len(columns) or not all(name in position for name in names):
            return None
        frame = frame.take([position[name] for name in names], axis=1)
    numbers = frame.to_numpy()
    if numbers.dtype.kind not in "fiu" or not np.isfinite(numbers).all():
        return None
    return dict(zip(names, numbers.T.astype(float), strict=True))


def on_evaluated(
    info: DataInfo,
    function: Callable[[Block], Array],
    evaluated: FactorValues,
    offsets: Array | None,
) -> Array:
    """`function` of each block, as (rows, columns), with NaN where an offset is missing."""
    design = info.design

    def work(part: FactorValues) -> Array:
        offset = take_rows(offsets, slice(part.span.start, part.span.stop))
        few = _features_of_a_handful(design, part)
        features = design.encode(part, bounded=True) if few is None else few
        block = Block(features, np.full(len(part), -1), offset=offset)
        values = function(block).T
        if offset is not None:
            values = np.where(np.isnan(offset).any(axis=0)[:, None], np.nan, values)
        return values

    size = design.block_size(len(info.outcome.classes), evaluated)
    if len(evaluated) <= size:
        return quietly(work, evaluated)
    with threads():
        return np.concatenate(LocalRows[FactorValues]([evaluated]).split(size).map(work).collect())


def _features_of_a_handful(design: Design, evaluated: FactorValues) -> Array | None:
    """`Design.encode` for all variables at once, where its loop over features would be the cost."""
    if not 0 < len(evaluated) <= _HANDFUL or design.is_sparse:
        return None
    axes = [axis for axis in design.axes if isinstance(axis, Variable)]
    if not axes or len(axes) < len(design.axes):
        return None
    centers, scales = np.array([(axis.center, axis.scale) for axis in axes]).T[:, :, None]
    scaled = (np.array([axis.values(evaluated) for axis in axes]) - centers) * (1 / scales)
    axis, order = _factors(design.features)
    features = chebvander(scaled, order.max())[axis, :, order].prod(axis=0)
    return features if np.abs(features).max() < _FAR else None


@lru_cache(maxsize=8)
def _factors(features: tuple[Feature, ...]) -> Array:
    """The axes and the orders (2, factors, features) of each feature's factors, padded with T₀."""
    most = max(map(len, features))
    return np.array([[*feature, *[(0, 0)] * (most - len(feature))] for feature in features]).T


def spread(values: Array, rows: Array, n_rows: int) -> Array:
    """The values at these rising positions among so many rows, and NaN at the others."""
    if len(rows) == n_rows:
        return values.astype(float, copy=False)
    result = np.full((n_rows, values.shape[1]), np.nan)
    result[rows] = values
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
    sizes = _CLEARLY_NONZERO * np.sqrt(block.features.squared_lengths())
    return np.atleast_2d((np.abs(block.change(unseen)) > sizes).any(axis=0))
