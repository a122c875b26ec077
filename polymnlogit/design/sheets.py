"""Evaluated quantities for some rows: the step between a frame and a block."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.design.factors import Quantity
from polymnlogit.design.scope import Scope, columns_in
from polymnlogit.design.sources import Dropped
from polymnlogit.design.tables import as_labels, as_numbers, is_labels, missing_rows, plain
from polymnlogit.numerics.blocks import Array

Key = tuple[str, bool]  # the code, and whether its values are labels


@dataclass(frozen=True)
class Sheet:
    """`values` holds an array of numbers, rows first, or a Categorical, for each key."""

    values: dict[Key, Any]
    whole: pd.DataFrame
    span: range

    def __len__(self) -> int:
        return len(self.span)

    def take(self, rows: slice) -> Sheet:
        return Sheet({k: v[rows] for k, v in self.values.items()}, self.whole, self.span[rows])

    def where(self, keep: Array) -> Sheet:
        frame = self.frame[keep]
        return Sheet({k: v[keep] for k, v in self.values.items()}, frame, range(len(frame)))

    @property
    def frame(self) -> pd.DataFrame:
        """The columns that the values came from."""
        return self.whole.iloc[self.span.start : self.span.stop]

    def with_values(self, values: dict[Key, Any]) -> Sheet:
        return replace(self, values=self.values | values)


def evaluate(quantity: Quantity, scope: Scope, frame: pd.DataFrame) -> Any:
    """A quantity's numbers, or its labels as a Categorical."""
    name = quantity.described
    if quantity.column is not None:
        values = frame[quantity.column]
        if quantity.kind != "labels" and values.dtype in (np.float64, np.int64):
            return values.to_numpy()
    else:
        values = scope.evaluate(quantity.code, frame, keep_integers=quantity.kind == "labels")
        values = _one_for_each_row(values, name, frame)
    as_categories = values.ndim == 1 and quantity.kind == "either" and is_labels(values)
    if quantity.kind == "labels" or as_categories:
        return as_labels(values, name)
    numbers = as_numbers(values, name)
    return numbers[:, 0] if numbers.shape[1:] == (1,) else numbers


def _one_for_each_row(values: Any, name: str, frame: pd.DataFrame) -> Any:
    values = getattr(values, "__wrapped__", values)  # formulaic's proxy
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
    quantities: Iterable[Quantity], scope: Scope, frame: pd.DataFrame
) -> tuple[Sheet, Dropped]:
    """The sheet of the rows on which every quantity is defined."""
    values, undefined = {}, []
    drop = np.zeros(len(frame), dtype=bool)
    for quantity in quantities if len(frame) else ():
        if quantity.kind != "either" and (quantity.code, quantity.kind == "labels") in values:
            continue
        result = evaluate(quantity, scope, frame)
        values[quantity.code, isinstance(result, pd.Categorical)] = result
        if quantity.column is None and (missing := missing_rows(result)) is not None:
            undefined.append((quantity.name, int(missing.sum())))
            drop |= missing
    sheet = Sheet(values, frame, range(len(frame)))
    dropped = Dropped(missing=int(drop.sum()), undefined_by_term=tuple(undefined))
    return sheet.where(~drop) if undefined else sheet, dropped


def depends_on_other_rows(quantity: Quantity, scope: Scope, frame: pd.DataFrame) -> bool:
    """Whether some rows alone get other values than among all, as with ranks and lags."""
    if quantity.column is not None or len(frame) < 2:
        return False
    whole = evaluate(quantity, scope, frame)
    # A row alone is its own rank, median and extreme, which shows in the extreme rows if anywhere.
    ranked = [
        whole.codes if isinstance(whole, pd.Categorical) else whole.reshape(len(whole), -1)[:, 0]
    ]
    ranked += [
        frame[c].to_numpy() for c in columns_in(quantity.code) if frame[c].dtype.kind in "fi"
    ]
    extremes = {
        int(pick(np.nan_to_num(values))) for values in ranked for pick in (np.argmin, np.argmax)
    }
    noise = 1e-13 * np.abs(ranked[0][np.isfinite(ranked[0])]).max(initial=0)
    spread = np.unique(np.linspace(1, len(frame) - 1, 7, dtype=int))[::-1]
    for rows in (spread, *([row] for row in extremes | {len(frame) // 2})):
        try:
            alone, among = np.asarray(evaluate(quantity, scope, frame.iloc[rows])), whole[rows]
        except ValueError:
            return True
        if isinstance(among, pd.Categorical):
            if not pd.Index(alone, dtype=object).equals(pd.Index(among, dtype=object)):
                return True
        elif alone.shape != among.shape or not np.allclose(
            alone, among, 1e-9, noise, equal_nan=True
        ):
            return True
    return False
