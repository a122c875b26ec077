"""The rows that a model is fitted to, as blocks for the numerics and as frames."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from polymnlogit.design.basis import Design
from polymnlogit.design.notices import rows_phrase
from polymnlogit.design.outcome import Outcome
from polymnlogit.design.sheets import Sheet
from polymnlogit.design.sources import FREQUENCIES, GROUPS, Dropped, Source, aligned, offset_key
from polymnlogit.design.survey import product_of_weights
from polymnlogit.execution.rows import LocalRows, Rows
from polymnlogit.numerics.blocks import Block, block_size

T = TypeVar("T")


@dataclass(frozen=True)
class Facts:
    """What is known of the training rows, without any of them."""

    design: Design
    outcome: Outcome
    n_rows: int
    nobs: float
    dropped: Dropped
    weight_kinds: tuple[str, ...]  # of "weights", "freq_weights" and "var_weights"
    weight_scale: float  # what `weights` were multiplied by, to have mean 1
    # The column that held each class's offset, by the class's position. None for an array.
    offsets: dict[int, Any]
    formula: str | None
    exog_names: tuple[Any, ...] | None  # without a formula: the columns of exog, in order
    named_exog: bool  # whether those names were the user's

    @property
    def has_sampling_weights(self) -> bool:
        return "weights" in self.weight_kinds


class Sample:
    """`with_groups` reads the sheets of a Dask frame again, with the named column of clusters."""

    def __init__(
        self,
        facts: Facts,
        sheets: Rows[Sheet],
        source: Source,
        with_groups: Callable[[Any], Rows[Sheet]] | None = None,
    ) -> None:
        self.facts, self.source, self._with_groups = facts, source, with_groups
        self.in_memory = sheets.in_memory
        self._block_size = block_size(len(facts.design.features), len(facts.outcome.classes))
        self._whole = sheets
        self.sheets = sheets.split(self._block_size)

    @cached_property
    def blocks(self) -> Rows[Block]:
        """Laid out on first use, when the fit's threads can share the work."""
        return self.sheets.map(partial(encode, self.facts)).cache()

    @property
    def frame(self) -> pd.DataFrame:
        """The columns that the model uses, indexed by position in the user's data."""
        self.require_memory("A result with a row for each observation")
        return self._whole.collect()[0].frame

    @property
    def index(self) -> pd.Index:
        """The labels that the rows have in the user's data."""
        positions = self.frame.index
        return self.source.data.index[positions]

    def require_memory(self, what: str) -> None:
        if not self.in_memory:
            raise NotImplementedError(
                f"{what} is not available for a Dask frame; fit a pandas DataFrame, such as "
                "frame.sample(frac=0.1).compute(). predict takes a Dask frame, and is lazy"
            )

    def map_frames(self, function: Callable[[pd.DataFrame, Block], T]) -> Rows[T]:
        """`function(frame, block)` for each block, with the columns that it came from."""
        return self.sheets.map(partial(_with_frame, function, self.facts))

    def grouped(self, groups: Any) -> Rows[Block]:
        """The blocks with each row's cluster."""
        if self._with_groups is not None:
            sheets = self._with_groups(groups).split(self._block_size)
            return sheets.map(partial(_with_frame, _with_hashed_groups, self.facts))
        column = aligned(groups, self.source.data, "groups").iloc[self.frame.index]
        numbers = pd.factorize(_complete_groups(column))[0].astype(np.uint64)
        blocks = self.blocks.collect()
        parts = np.split(numbers, np.cumsum([len(block) for block in blocks])[:-1])
        return LocalRows(replace(b, groups=part) for b, part in zip(blocks, parts, strict=True))

    def state(self) -> dict[str, Any]:
        """The rows in a form that a file can hold."""
        return {"frame": self.frame.set_axis(self.index), "values": self._whole.collect()[0].values}

    @staticmethod
    def restore(facts: Facts, state: dict[str, Any]) -> Sample:
        frame = state["frame"].reset_index(drop=True)
        sheet = Sheet(state["values"], frame, range(len(frame)))
        return Sample(facts, LocalRows([sheet]), Source(state["frame"]))


def _complete_groups(column: pd.Series) -> pd.Series:
    if count := int(column.isna().sum()):
        raise ValueError(
            f"groups is missing in {rows_phrase(count)} of the fit; give every row a cluster, or "
            "drop those rows before making the model"
        )
    return column


def _with_hashed_groups(frame: pd.DataFrame, block: Block) -> Block:
    column = _complete_groups(frame[GROUPS])
    if column.dtype.kind == "f" and (column % 1 == 0).all():
        column = column.astype(np.int64)  # as in partitions that hold the same numbers as integers
    elif column.dtype.kind == "f":
        raise ValueError("with a Dask frame, groups must be whole numbers or text")
    return replace(block, groups=pd.util.hash_pandas_object(column, index=False).to_numpy())


def _with_frame(function: Callable[[pd.DataFrame, Block], T], facts: Facts, sheet: Sheet) -> T:
    return function(sheet.frame, encode(facts, sheet))


def encode(facts: Facts, sheet: Sheet) -> Block:
    weights = product_of_weights(sheet)
    offset = np.zeros((len(facts.outcome.classes), len(sheet))) if facts.offsets else None
    for at, position in enumerate(facts.offsets if len(sheet) else ()):
        offset[position] = sheet.values[offset_key(at), False]  # type: ignore[index]
    return Block(
        facts.design.encode(sheet),
        facts.outcome.encode(sheet),
        None if weights is None else weights * facts.weight_scale,
        offset,
        sheet.values.get((FREQUENCIES, False)),
    )
