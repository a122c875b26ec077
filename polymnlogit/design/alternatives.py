"""The classes as alternatives of a choice: each has values of its own, and may not be on offer."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.formula.evaluation import column_code, column_name, columns_in, readable, syntax
from polymnlogit.formula.factors import Expression
from polymnlogit.frames.columns import column_of
from polymnlogit.storage.schema import stored_as

# In place of a class: what is the same for all of a row's classes.
COMMON = -1


@stored_as("Alternatives")
@dataclass(frozen=True)
class Alternatives:
    """The columns of a wide table that belong to each class, in the order of the classes."""

    classes: tuple[Any, ...]
    varying: dict[str, tuple[Any, ...]]  # by the variable's name in the formula
    available: tuple[Any, ...] = ()  # None for a class that always is; empty if all always are

    @cached_property
    def owners(self) -> dict[Any, int]:
        """The class of each varying variable's column."""
        return {name: cls for names in self.varying.values() for cls, name in enumerate(names)}

    @cached_property
    def switches(self) -> list[Any]:
        """The columns that say whether a class is available."""
        return list(dict.fromkeys(name for name in self.available if name is not None))

    def varies(self, code: str) -> bool:
        """Whether a formula's code has a varying variable."""
        return not self.varying.keys().isdisjoint(columns_in(code))

    def columns_for(self, names: Iterable[Any]) -> list[Any]:
        """The table's columns that these names of a formula stand for."""
        return [column for name in names for column in self.varying.get(name, [name])]

    def for_each_class(self, expression: Expression) -> list[Expression]:
        """An expression of varying variables, in each class's own columns."""
        if expression.column is not None:
            names = self.varying[expression.column]
            return [Expression(str(n), column_code(n), expression.kind, n) for n in names]
        tree = syntax(expression.code)
        calls: list[Any] = [node for node in ast.walk(tree) if column_name(node) in self.varying]
        columns, expressions = [self.varying[column_name(call)] for call in calls], []
        for cls in range(len(self.classes)):
            for call, names in zip(calls, columns, strict=True):
                call.args = [ast.Constant(names[cls])]
            code = ast.unparse(tree)
            expressions.append(replace(expression, name=readable(code), code=code))
        return expressions

    def availability(self, frame: pd.DataFrame, rows: slice = slice(None)) -> Array:
        """(classes, rows), for a frame that has been `filled`."""
        available = np.ones((len(self.classes), len(range(len(frame))[rows])), dtype=bool)
        for cls, name in enumerate(self.available):
            if name is not None:
                available[cls] = frame[name].to_numpy()[rows] == 1
        return available

    def has_value(self, frame: pd.DataFrame, column: Any) -> Array:
        """Which rows have a value of their own in a column, and not one that was `filled` in."""
        if column not in self.owners or not self.available:
            return np.ones(len(frame), dtype=bool)
        switch = self.available[self.owners[column]]
        return np.ones(len(frame), dtype=bool) if switch is None else frame[switch].to_numpy() == 1

    def filled(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame, where a class that is not available has the values of the first that is.

        Its own may be missing or a code, and affect nothing. These stand-ins keep the row
        complete, every term defined, and each variable's range that of the available cells.
        """
        frame = self._with_constants_spread(frame)
        if not self.available:
            return frame
        changed: dict[Any, Any] = {name: _switch(frame, name) for name in self.switches}
        available = self.availability(pd.DataFrame(changed))
        if self.varying and not available.all():
            classes, rows = np.indices(available.shape)
            cells = np.where(available, classes, available.argmax(axis=0)) * len(frame) + rows
            for names in self.varying.values():
                values = _end_to_end(frame, names).take(cells.ravel()).infer_objects().array
                for cls, name in enumerate(names):
                    changed[name] = values[cls * len(frame) : (cls + 1) * len(frame)]
        others = frame.loc[:, ~frame.columns.isin(list(changed))]
        filled = pd.concat([others, pd.DataFrame(changed, frame.index)], axis=1)
        filled.attrs = frame.attrs
        return filled

    def _with_constants_spread(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`widen` leaves a variable whole if it is equal across the classes. Copy it for each."""
        for variable, names in self.varying.items():
            if variable in frame.columns and not frame.columns.isin(names).any():
                frame = frame.assign(**dict.fromkeys(names, column_of(frame, variable).array))
        return frame

    def stacked(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The long table: a row for each available cell, with the variables by their own names."""
        cells = np.flatnonzero(self.availability(frame))
        common = frame.loc[:, ~frame.columns.isin([*self.owners, *self.switches])]
        long = common.take(cells % max(len(frame), 1)).reset_index(drop=True)
        for variable, names in self.varying.items():
            long[variable] = _end_to_end(frame, names).take(cells).array
        return long


def _end_to_end(frame: pd.DataFrame, names: Iterable[Any]) -> pd.Series:
    return pd.concat([column_of(frame, name) for name in names], ignore_index=True)


def _switch(frame: pd.DataFrame, name: Any) -> Array:
    """A column of availability as booleans, or as numbers if some are missing."""
    column = column_of(frame, name)
    if column.dtype == bool:
        return column.to_numpy()
    given = column.dropna()
    if wrong := [value for value in given.unique().tolist() if value not in (0, 1)]:
        raise ValueError(
            f"column {name!r} says whether a class is available, but holds {listing(wrong, 3)}; "
            "make it True or False, or 1 or 0"
        )
    if len(given) == len(column):
        return given.to_numpy(dtype=bool)
    numbers = np.full(len(column), np.nan)
    numbers[column.notna().to_numpy()] = given.to_numpy(dtype=bool)
    return numbers
