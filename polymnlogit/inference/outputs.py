"""What a fitted model computes for each row of a block, and the labels of subclasses."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, rows_phrase
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.base import Family
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.training.data import DataInfo

# The output that is 1 where the cumulative curves of an ordinal model cross.
CROSSED = "crossed"
_CLEARLY_NONZERO = 1e-4  # far above the rounding with which columns count as dependent


@dataclass(frozen=True)
class Output:
    """Something that a model computes for each row. `function` gives (columns, rows)."""

    function: Callable[[Block], Array]
    columns: pd.Index


def outputs_of(
    family: Family, classes: pd.Index, exponents: pd.Index, coefficients: Array
) -> dict[str, Output]:
    """The exponents and the log probabilities, for the features' coefficients."""
    columns = exponents if exponents.nlevels > 1 else exponents.rename(None)
    return {
        "linear": Output(partial(_if_available, family.exponents, coefficients), columns),
        "log": Output(partial(_if_available, family.predict, coefficients), classes),
    }


def _if_available(
    function: Callable[[Array, Block], Array], coefficients: Array, block: Block
) -> Array:
    values = function(coefficients, block)
    return values if block.available is None else np.where(block.available, values, -np.inf)


def beyond_the_span(unseen: Array, block: Block) -> Array:
    """As (1, rows): whether combinations that were zero in every training row are not here.

    Those of a choice model are (count, classes, features), and matter where they move the odds.
    """
    sizes = _CLEARLY_NONZERO * np.sqrt(block.features.squared_lengths())
    changes = block.change(unseen)
    if unseen.ndim == 3:
        changes = block.widest_gap(changes.swapaxes(0, 1))
    return np.atleast_2d((np.abs(changes) > sizes).any(axis=0))


def subclass_index(info: DataInfo, subclasses: Subclasses) -> pd.MultiIndex:
    """(class, subclass), with subclasses numbered from 1 within their class."""
    numbers = np.concatenate([np.arange(count) for count in subclasses.counts])
    levels = [info.outcome.index, pd.RangeIndex(1, max(subclasses.counts) + 1)]
    return pd.MultiIndex(levels, [subclasses.owner, numbers], names=["class", "subclass"])


def describe_crossing(count: int, labels: Collection[Any] = ()) -> str:
    """The warning that cumulative curves cross in so many rows, with any labels of those."""
    which = f" (index {listing(labels)})" if len(labels) else ""
    return (
        f"the nonparallel curves cross in {rows_phrase(count)}{which}. A probability would be "
        "negative there, so the curves are sorted first; predict(which='crossed') marks the rows. "
        "Free fewer terms, or use penalty='smooth' or kind='adjacent'"
    )
