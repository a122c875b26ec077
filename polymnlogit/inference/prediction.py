"""A fitted model's outputs on new rows, block by block."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.design.basis import infinite_values
from polymnlogit.design.sample import Facts
from polymnlogit.design.sheets import Sheet
from polymnlogit.design.sources import aligned, gather
from polymnlogit.design.tables import as_numbers
from polymnlogit.execution.rows import LocalRows
from polymnlogit.inference.estimate import Estimate
from polymnlogit.numerics.blocks import Array, Block, block_size
from polymnlogit.numerics.linear import CoefficientMap, slices
from polymnlogit.numerics.softmax import log_probabilities

_CLEARLY_NONZERO = 1e-4  # far above the rounding with which columns count as dependent


@dataclass(frozen=True)
class Output:
    """Something that a model computes for each row. `function` gives (columns, rows)."""

    function: Callable[[Block], Array]
    columns: pd.Index


def new_offsets(facts: Facts, frame: pd.DataFrame, offset: Any) -> Array | None:
    """The offsets (classes, rows) of new rows: those given, or else the columns of the fit."""
    if offset is not None and not isinstance(offset, Mapping | pd.DataFrame):
        raise TypeError("offset must map each class to its values, as in {'B': 'exposure'}")
    given = {} if offset is None else dict(offset.items())
    chosen = facts.offsets | {facts.outcome.position(k, "offset"): v for k, v in given.items()}
    if not chosen:
        return None
    offsets = np.zeros((len(facts.outcome.classes), len(frame)))
    for position, values in chosen.items():
        if values is None:
            label = facts.outcome.classes[position]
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
    facts: Facts, function: Callable[[Block], Array], frame: pd.DataFrame, offset: Any = None
) -> Array:
    """`function` of each block, as (rows, columns), with NaN for incomplete rows."""
    design = facts.design
    offsets = new_offsets(facts, frame, offset)
    sheet = design.sheet(gather(frame, list(design.predictors), {}))

    def work(part: Sheet) -> tuple[Array, Array]:
        rows = part.whole.index[part.span.start : part.span.stop].to_numpy()
        offset = None if offsets is None else offsets[:, rows]
        block = Block(design.encode(part, bounded=True), np.full(len(part), -1), offset=offset)
        return rows, function(block).T

    parts = LocalRows[Sheet]([sheet]).split(
        block_size(len(design.features), len(facts.outcome.classes))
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
    linear = partial(_exponents, coefficients)
    return {
        "linear": Output(linear, classes),
        "log": Output(lambda block: log_probabilities(linear(block)), classes),
    }


def _exponents(coefficients: Array, block: Block) -> Array:
    return block.exponents(coefficients)


def logits_with_errors(linear: CoefficientMap, estimate: Estimate, block: Block) -> Array:
    """Each class's log odds against all others, and under them their standard errors."""
    exponents = block.exponents(linear.coefficients(estimate.point))
    result = np.empty((2, *exponents.shape))
    for cls in range(len(exponents)):
        others = np.delete(exponents, cls, axis=0)
        log_shares = log_probabilities(others)
        result[0, cls] = exponents[cls] - (others.max(axis=0) - log_shares.max(axis=0))
        slopes = np.insert(-np.exp(log_shares), cls, 1, axis=0)
        for rows in slices(len(block), len(linear.shift)):
            gradients = linear.pull_rows(slopes[:, rows], block.features[:, rows])
            result[1, cls, rows] = estimate.delta_errors(gradients.T)
    return result.reshape(2 * len(exponents), len(block))


def beyond_the_span(unseen: Array, block: Block) -> Array:
    """As (1, rows): whether combinations that were zero in every training row are not here."""
    sizes = _CLEARLY_NONZERO * np.abs(block.features).max(axis=0)
    return (np.abs(unseen @ block.features) > sizes).any(axis=0)[None]
