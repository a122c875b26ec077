"""From frames of the user's columns to factor values, and what one pass over them finds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.design.column_stats import ColumnStats, column_stats
from polymnlogit.execution.rows import Rows, split_block
from polymnlogit.formula.evaluation import Scope, columns_in
from polymnlogit.formula.factor_values import (
    FactorValues,
    ValueKey,
    depends_on_other_rows,
    evaluate,
    evaluate_all,
)
from polymnlogit.formula.factors import Expression
from polymnlogit.frames.columns import as_labels, as_numbers, is_dates, is_float32, plain
from polymnlogit.frames.sources import (
    FREQUENCIES,
    OUTCOME,
    Dropped,
    complete_rows,
    describe,
    row_counts,
    row_sizes,
)
from polymnlogit.training.outcome import stack_targets

# Long enough that Python's overhead is nothing, short enough to stay in cache for three sums.
_SCAN_ROWS = 100_000


class Cleaned(NamedTuple):
    """A frame as it was given, its complete rows, and the count of the others."""

    given: pd.DataFrame
    complete: pd.DataFrame
    dropped: Dropped


@dataclass(frozen=True)
class DataScan:
    stats: ColumnStats
    dropped: Dropped
    lost_labels: tuple[Any, ...]
    dates: frozenset[Any]
    float32: frozenset[Any]
    text: frozenset[str]  # the code of the expressions of either kind that gave labels
    unrepeatable: frozenset[str]

    def has_labels(self, expression: Expression) -> bool:
        return (
            expression.code in self.text
            if expression.kind == "either"
            else expression.kind == "labels"
        )

    def __add__(self, other: DataScan) -> DataScan:
        return DataScan(
            self.stats + other.stats,
            self.dropped + other.dropped,
            tuple(dict.fromkeys(self.lost_labels + other.lost_labels)),
            self.dates | other.dates,
            self.float32 | other.float32,
            self.text | other.text,
            self.unrepeatable | other.unrepeatable,
        )


@dataclass(frozen=True)
class Reader:
    """Evaluates a frame of the user's columns. Holds no data, so it can go to workers."""

    scope: Scope
    expressions: tuple[Expression, ...]
    outcome: tuple[Expression, ...]
    extras: tuple[str, ...]
    unlabelled: tuple[Any, ...]  # the outcome's columns, if they may be missing
    filled: tuple[Any, ...] = ()  # predictors that may be

    @property
    def optional(self) -> set[Any]:
        return {*self.unlabelled, *self.filled}

    def evaluate(self, frame: pd.DataFrame) -> FactorValues:
        return self.read(*complete_rows(frame, self.optional))[0]

    def read(self, frame: pd.DataFrame, dropped: Dropped) -> tuple[FactorValues, Dropped]:
        computed = [q for q in self.outcome if q.column is None and not self.unlabelled]
        evaluated, undefined = evaluate_all((*self.expressions, *computed), self.scope, frame)
        if not len(evaluated):
            return evaluated, dropped + undefined
        frame = evaluated.whole
        values = {
            ValueKey(key, False): as_numbers(frame[key], describe(key)) for key in self.extras
        }
        columns = [evaluate(expression, self.scope, frame) for expression in self.outcome]
        if len(columns) == 1:
            return evaluated.with_values(
                {**values, ValueKey(OUTCOME, True): columns[0]}
            ), dropped + undefined
        targets = stack_targets(self.outcome, columns)
        unlabelled = np.isnan(targets).any(axis=1)
        targets[unlabelled] = 0
        evaluated = evaluated.with_values({**values, ValueKey(OUTCOME, False): targets})
        keep: Any = targets.any(axis=1) | unlabelled
        empty = Dropped(weightless=int((~keep).sum()))
        return evaluated.where(keep) if empty.weightless else evaluated, dropped + undefined + empty

    def examine(self, rows: Cleaned) -> tuple[FactorValues, DataScan]:
        """The values, and all that is learned from them but their statistics."""
        given, frame, dropped = rows
        evaluated, dropped = self.read(frame, dropped)
        lost: tuple[Any, ...] = ()
        if (
            len(evaluated) < len(given)
            and len(self.outcome) == 1
            and self.outcome[0].column is not None
        ):
            labels = given[self.outcome[0].column]
            labels = plain(labels[~given.index.isin(evaluated.whole.index)].dropna())
            lost = tuple(as_labels(labels, self.outcome[0].described).unique().tolist())
        either = [
            q for q in self.expressions if q.kind == "either" and (q.code, True) in evaluated.values
        ]
        head = frame.iloc[:_SCAN_ROWS]
        return evaluated, DataScan(
            ColumnStats(),
            dropped,
            lost,
            _columns_where(is_dates, frame) if len(frame) else frozenset(),
            _columns_where(is_float32, given),
            frozenset(q.code for q in either if self._gives_labels(q, evaluated)),
            frozenset(
                q.name for q in self.expressions if depends_on_other_rows(q, self.scope, head)
            ),
        )

    def _gives_labels(self, expression: Expression, evaluated: FactorValues) -> bool:
        if (expression.code, False) not in evaluated.values:
            return True
        return isinstance(evaluate(expression, self.scope, evaluated.whole), pd.Categorical)


def _columns_where(holds: Callable[[Any], bool], frame: pd.DataFrame) -> frozenset[Any]:
    """The columns of whose type something holds."""
    return frozenset(compress(frame.columns.tolist(), map(holds, frame.dtypes.tolist())))


def as_individuals(
    outcome: tuple[Expression, ...], scope: Scope, frame: pd.DataFrame
) -> pd.DataFrame:
    """The rows as transforms learn from them: counts become frequencies, and empty rows go."""
    if not len(frame):
        return frame
    targets = stack_targets(outcome, [evaluate(column, scope, frame) for column in outcome])
    counted = frame.assign(**{FREQUENCIES: row_counts(frame) * row_sizes(targets)})
    return counted[targets.any(axis=1)]


def levels_in(expression: Expression, scope: Scope, frames: Rows[pd.DataFrame]) -> tuple[Any, ...]:
    """A factor's declared levels, or those of every row that has it, whatever else is missing."""

    def stats(frame: pd.DataFrame) -> ColumnStats:
        complete, _ = complete_rows(frame[columns_in(expression.code)])
        return column_stats(evaluate_all([expression], scope, complete)[0])

    try:
        seen = frames.map_reduce(stats).found[ValueKey(expression.code, True)]
    except ValueError:  # rows that are not fitted need not make sense
        return ()
    return seen.declared or tuple(seen.in_order())


def _with_stats(examined: tuple[FactorValues, DataScan]) -> DataScan:
    evaluated, scan = examined
    parts = (column_stats(part) for part in split_block(evaluated, _SCAN_ROWS))
    return replace(scan, stats=sum(parts, ColumnStats()))


def read_all(reader: Reader, cleaned: Rows[Cleaned]) -> tuple[Rows[FactorValues], DataScan]:
    examined = cleaned.map(reader.examine).cache()
    factor_values = examined.map(lambda pair: pair[0]).cache()
    if not cleaned.in_memory:
        return factor_values, examined.map_reduce(_with_stats)
    ((_, scan),) = examined.collect()
    return factor_values, replace(
        scan, stats=factor_values.split(_SCAN_ROWS).map_reduce(column_stats)
    )
