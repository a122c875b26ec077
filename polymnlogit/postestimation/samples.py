"""The rows that an average runs over: the training rows or a table's, with weights and groups."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.design.basis import Design
from polymnlogit.design.counterfactuals import with_columns
from polymnlogit.execution.rows import Rows, add, split_block
from polymnlogit.formula.factor_values import FactorValues
from polymnlogit.frames.columns import as_labels, as_numbers, is_float32
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.features import take_rows
from polymnlogit.prediction.levels import NewLevels

T = TypeVar("T")


@dataclass(frozen=True)
class Points:
    """A block of the rows."""

    evaluated: FactorValues
    weights: Array  # (rows,): how much each row counts in an average
    offset: Array | None = None  # (classes, rows)
    groups: Array | None = None  # (rows,): numbers from 0, or None if all are in group 0
    new_levels: NewLevels = field(default_factory=NewLevels)  # those that all these rows have
    positions: Array | None = None  # (rows,): in the user's table, or among the training rows

    def __len__(self) -> int:
        return len(self.evaluated)

    def take(self, rows: slice | Array) -> Points:
        return self._with_rows(self.evaluated.take(rows), rows)

    def _with_rows(self, evaluated: FactorValues, rows: slice | Array) -> Points:
        arrays = (self.weights, self.offset, self.groups, self.positions)
        weights, offset, groups, positions = (take_rows(array, rows) for array in arrays)
        return Points(evaluated, weights, offset, groups, self.new_levels, positions)

    def copies(self, size: int) -> Iterator[Points]:
        """Blocks of about this size, in which weighted copies stand for a row with a new level."""
        new = self.new_levels
        if not new:
            yield self
            return
        for rows in split_block(self, new.rows_at_once(size)):
            copies = rows._with_rows(*new.copies(rows.evaluated))
            weights = np.outer(rows.weights, new.shares).ravel()
            yield replace(copies, weights=weights, new_levels=NewLevels(centred=new.centred))

    def by_group(self) -> Iterator[tuple[int, Points]]:
        if len(self) and self.groups is None:
            yield 0, self
        elif len(self):
            for group, rows in pd.Series(self.groups).groupby(self.groups).indices.items():
                yield int(group), self.take(rows)

    def numbers(self, column: Any) -> Array:
        if not len(self):
            return np.empty(0)
        span = self.evaluated.span
        return as_numbers(self.evaluated.whole[column].iloc[span.start : span.stop], str(column))

    def block(self, design: Design) -> Block:
        unlabelled = np.full(len(self), -1, dtype=np.int8)
        block = Block(
            design.encode(self.evaluated),
            unlabelled,
            self.weights,
            self.offset,
            available=design.available(self.evaluated),
        )
        return self.new_levels.centre(design, block)

    def with_columns(self, design: Design, values: Mapping[Any, Any]) -> Points:
        """These rows with other values. One that a factor has no level for gets the weight NaN."""
        if not values or not len(self):
            return self
        values = {
            name: _applied(design, name, value, self.evaluated.frame) if callable(value) else value
            for name, value in values.items()
        }
        evaluated, weights = with_columns(design, self.evaluated, values), self.weights
        if design.has_varying:
            _refuse_new_offers(design, values, self.evaluated.frame, evaluated.frame)
        new_levels = self.new_levels
        for key, column in evaluated.values.items():
            if key.is_categorical and column is not self.evaluated.values.get(key):
                weights = np.where(column.codes < 0, np.nan, weights)
                new_levels = new_levels.without([key])
        return replace(self, evaluated=evaluated, weights=weights, new_levels=new_levels)


def _applied(design: Design, name: Any, function: Callable[..., Any], frame: pd.DataFrame) -> Any:
    """A user's function of a column, in the form that `with_columns` takes.

    It sees a block of rows at a time, so it must give a row the same value among any others.
    """
    is_number = design.predictors[name].levels is None

    def of(column: pd.Series) -> pd.Series:
        column = column.astype(float) if is_number and column.dtype.kind in "iu" else column.copy()
        found = function(column)
        if np.ndim(found) > 1 or np.ndim(found) == 1 and len(found) != len(column):
            raise ValueError(f"the function for {name!r} in at must give one value for each row")
        values = pd.Series(getattr(found, "array", found), range(len(column)))
        return pd.Series(as_numbers(values, f"{name!r} in at")) if is_number else values

    values = of(frame[name])
    if values.isna().any():
        raise ValueError(f"the function for {name!r} in at gives missing values; fill them in")
    codes = pd.factorize(frame[name], sort=True)[0]
    for row in {codes.argmin(), codes.argmax()}:
        alone, among = of(frame[name].iloc[[row]])[0], values[row]
        if not (np.isclose(alone, among, rtol=1e-9, atol=0) if is_number else alone == among):
            raise ValueError(
                f"the function for {name!r} in at depends on the other rows; compute any mean or "
                "quantile first, and use that number in it"
            )
    return values.to_numpy() if is_number else values.tolist()


def _refuse_new_offers(
    design: Design, names: Iterable[Any], before: pd.DataFrame, after: pd.DataFrame
) -> None:
    for name in (name for name in names if name in design.switches):
        if ((after[name] == 1) & (before[name] != 1)).any():
            raise ValueError(
                f"{name!r} is set to true in rows where it was false, and the model has no varying "
                "values of that class there. Use 'observed', or pass a table that has those values"
            )


@dataclass(frozen=True)
class Sample:
    """All the rows. `groups` labels each group, in a categorical column for each of `over`."""

    rows: Rows[Points]
    groups: pd.DataFrame
    is_training: bool  # whether each is a training row, unchanged
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    table_size: int | None = None  # the rows of the user's table, with any that were left out

    @cached_property
    def example(self) -> Points:
        """One row, which shows the columns' types."""
        return self.rows.map_reduce(_first_row, lambda left, right: left or right)

    def sums(self, function: Callable[[Points], T], size: int) -> list[T]:
        """For each group, `function` added up over blocks of at most `size` of its rows."""
        found = self.rows.split(size).map_reduce(partial(_by_group, function, size), _add_by_group)
        return [found[group] for group in sorted(found)]

    def by_row(self, function: Callable[[Points], Array], size: int) -> Array:
        """`function`, whose first axis is the rows, for all rows. One that was left out has NaN."""
        blocks = self.rows.split(size)
        values = np.concatenate(blocks.map(partial(_mean_of_copies, function, size)).collect())
        if self.table_size is None:
            return values
        in_order = np.full((self.table_size, *values.shape[1:]), np.nan)
        in_order[np.concatenate(blocks.map(attrgetter("positions")).collect())] = values
        return in_order

    def only(self, group: int) -> Sample:
        rows = self.rows.map(partial(_in_group, group)).cache()
        return replace(self, rows=rows, groups=self.groups.iloc[[group]])


def _in_group(group: int, points: Points) -> Points:
    return replace(points.take(np.flatnonzero(points.groups == group)), groups=None)


def _first_row(points: Points) -> Points:
    return points.take(np.arange(min(len(points), 1)))


def _by_group(function: Callable[[Points], T], size: int, points: Points) -> dict[int, T]:
    return {
        group: reduce(add, map(function, part.copies(size))) for group, part in points.by_group()
    }


def _mean_of_copies(function: Callable[[Points], Array], size: int, points: Points) -> Array:
    means = [points.new_levels.mean(function(copies).T).T for copies in points.copies(size)]
    return np.concatenate(means)


def _add_by_group(left: dict[int, T], right: dict[int, T]) -> dict[int, T]:
    return left | {g: add(left[g], sums) if g in left else sums for g, sums in right.items()}


def categories(codes: Array, labels: Any) -> pd.Categorical:
    """A column of labels that keeps their order. A float32 is labelled as it prints."""
    index = pd.Index(list(labels), tupleize_cols=False)
    if is_float32(index.dtype) or is_float32(getattr(labels, "dtype", index.dtype)):
        index = pd.Index(np.asarray(as_labels(index.astype(np.float32), "")))
    return pd.Categorical.from_codes(codes, index)


def crossed(cells: pd.DataFrame, name: Any, labels: Any) -> pd.DataFrame:
    """Each of the cells with each of the labels, which make a new categorical column."""
    rows, codes = np.indices((len(cells), len(labels))).reshape(2, -1)
    cells = cells.iloc[rows].reset_index(drop=True)
    cells[name] = categories(codes, labels)
    return cells
