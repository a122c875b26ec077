"""Evaluated expressions for some rows: the step between a frame and a block."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.formula.evaluation import Scope, columns_in, fills_a_column
from polymnlogit.formula.factors import Expression
from polymnlogit.frames.columns import (
    SHORT,
    as_labels,
    as_numbers,
    is_float32,
    is_labels,
    missing_rows,
    plain,
    plain_numbers,
)
from polymnlogit.frames.sources import Dropped
from polymnlogit.frames.sparse_rows import SPARSE, matrix_of


class ValueKey(NamedTuple):
    """What some values are kept under: one expression can give both numbers and labels."""

    code: str
    is_categorical: bool


@dataclass(frozen=True)
class FactorValues:
    """`values` holds numbers, rows first and perhaps sparse, or a Categorical, for each key."""

    values: dict[ValueKey, Any]
    whole: pd.DataFrame
    span: range

    def __len__(self) -> int:
        return len(self.span)

    def take(self, rows: slice | Array) -> FactorValues:
        """The rows of a slice, or at the given positions."""
        values = {key: column[rows] for key, column in self.values.items()}
        if isinstance(rows, slice):
            return FactorValues(values, self.whole, self.span[rows])
        return FactorValues(values, self.frame.iloc[rows], range(len(rows)))

    def where(self, keep: Array) -> FactorValues:
        frame = self.frame[keep]
        return FactorValues({k: v[keep] for k, v in self.values.items()}, frame, range(len(frame)))

    @property
    def frame(self) -> pd.DataFrame:
        """The columns that the values came from."""
        return self.whole.iloc[self.span.start : self.span.stop]

    def with_values(self, values: dict[ValueKey, Any]) -> FactorValues:
        return replace(self, values=self.values | values)


def evaluate(expression: Expression, scope: Scope, frame: pd.DataFrame) -> Any:
    """An expression's numbers, or its labels as a Categorical."""
    name = expression.described
    if expression.column == SPARSE:
        return matrix_of(frame[SPARSE])
    if expression.column is not None:
        values = frame[expression.column]
        if expression.kind != "labels" and values.dtype in (np.float64, np.int64):
            return values.to_numpy()
    else:
        values = scope.evaluate(expression.code, frame, keep_integers=expression.kind == "labels")
        values = _one_for_each_row(values, name, frame)
    as_categories = values.ndim == 1 and expression.kind == "either" and is_labels(values)
    if expression.kind == "labels" or as_categories:
        return as_labels(values, name)
    numbers = as_numbers(values, name)
    return numbers[:, 0] if numbers.shape[1:] == (1,) else numbers


def _one_for_each_row(values: Any, name: str, frame: pd.DataFrame) -> Any:
    described = getattr(values, "__formulaic_metadata__", None)
    values = getattr(values, "__wrapped__", values)  # formulaic's proxy
    if described is not None and described.kind.value == "categorical":
        values = pd.Categorical(values)
    if isinstance(values, dict):
        values = pd.DataFrame({k: v for k, v in values.items() if not str(k).startswith("__")})
    if np.ndim(values) not in (1, 2) or len(values) != len(frame):
        raise ValueError(
            f"{name} has shape {np.shape(values)}, but must give a value for each of the "
            f"{len(frame):,} rows"
        )
    if np.ndim(values) == 2:
        return values if isinstance(values, pd.DataFrame) else np.asarray(values)
    return plain(pd.Series(values))


def evaluate_all(
    expressions: Iterable[Expression], scope: Scope, frame: pd.DataFrame
) -> tuple[FactorValues, Dropped]:
    """The values on the rows where every expression is defined."""
    values, undefined = {}, []
    drop = np.zeros(len(frame), dtype=bool)
    numbers = plain_numbers(frame)[0] if len(frame) <= SHORT else {}
    for expression in expressions if len(frame) else ():
        if expression.column in numbers and expression.kind != "labels":
            column = numbers[expression.column]
            is_narrow = column.itemsize < 8
            values[ValueKey(expression.code, False)] = column.astype(float) if is_narrow else column
            continue
        if expression.kind != "either" and (expression.code, expression.kind == "labels") in values:
            continue
        result = evaluate(expression, scope, frame)
        values[ValueKey(expression.code, isinstance(result, pd.Categorical))] = result
        if expression.column is None and (missing := missing_rows(result)) is not None:
            undefined.append((expression.name, int(missing.sum())))
            drop |= missing
    evaluated = FactorValues(values, frame, range(len(frame)))
    dropped = Dropped(missing=int(drop.sum()), undefined_by_term=tuple(undefined))
    return evaluated.where(~drop) if undefined else evaluated, dropped


def depends_on_other_rows(expression: Expression, scope: Scope, frame: pd.DataFrame) -> bool:
    """Whether some rows alone get other values than among all, as with ranks and lags."""
    if expression.column is not None or fills_a_column(expression.code) or len(frame) < 2:
        return False
    whole = evaluate(expression, scope, frame)
    # A row alone is its own rank, median and extreme, which shows in the extreme rows if anywhere.
    ranked = [
        whole.codes if isinstance(whole, pd.Categorical) else whole.reshape(len(whole), -1)[:, 0]
    ]
    ranked += [
        frame[c].to_numpy() for c in columns_in(expression.code) if frame[c].dtype.kind in "fi"
    ]
    extremes = {
        int(pick(np.nan_to_num(values))) for values in ranked for pick in (np.argmin, np.argmax)
    }
    narrow = any(is_float32(frame[c].dtype) for c in columns_in(expression.code))
    digits = 1e-5 if narrow else 1e-9  # sums may run in another order on fewer rows
    noise = 1e-13 * np.abs(ranked[0][np.isfinite(ranked[0])]).max(initial=0)
    spread = np.unique(np.linspace(1, len(frame) - 1, 7, dtype=int))[::-1]
    for rows in (spread, *([row] for row in extremes | {len(frame) // 2})):
        try:
            alone, among = np.asarray(evaluate(expression, scope, frame.iloc[rows])), whole[rows]
        except ValueError:
            return True
        if isinstance(among, pd.Categorical):
            if not pd.Index(alone, dtype=object).equals(pd.Index(among, dtype=object)):
                return True
        elif alone.shape != among.shape or not np.allclose(
            alone, among, digits, noise, equal_nan=True
        ):
            return True
    return False
