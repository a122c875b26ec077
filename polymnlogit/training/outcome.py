"""The outcome: class labels, or a column of targets for each class."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.limits import check_classes
from polymnlogit.common.messages import listing, warn
from polymnlogit.design.axes import level_codes
from polymnlogit.design.column_stats import ColumnStats
from polymnlogit.formula.factor_values import FactorValues, ValueKey
from polymnlogit.formula.factors import Expression
from polymnlogit.frames.columns import numbers_as_text
from polymnlogit.frames.sources import OUTCOME
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.checks import check_labels

# Numeric labels beyond this many, or fractional ones beyond a handful, suggest a measurement.
_MOST_NUMERIC_CLASSES, _MOST_FRACTIONAL_CLASSES = 30, 10


@stored_as("Outcome")
@dataclass(frozen=True)
class Outcome:
    """The classes, in order, and where their targets come from."""

    name: str
    classes: tuple[Any, ...]
    dropped: tuple[Any, ...] = ()  # classes without a row of positive weight
    target_columns: tuple[int, ...] | None = None  # None for labels
    # What the labels, or all the target columns, are in a frame. Release 1's files have none.
    expressions: tuple[Expression, ...] = field(default=(), compare=False)

    @property
    def index(self) -> pd.Index:
        return pd.Index(list(self.classes), tupleize_cols=False)

    @property
    def heading(self) -> str:
        """What to call the outcome beside one of its classes."""
        return self.name if self.target_columns is None else "class"

    def position(self, label: Any, argument: str) -> int:
        """Where a class is. `1`, `1.0` and `"1"` all find the label 1.0."""
        found = find_label(label, self.classes)
        if found is None:
            gone = find_label(label, self.dropped) is not None
            cause = "has no rows in this fit" if gone else "is not a class"
            raise ValueError(
                f"{argument} names {label!r}, which {cause}; the classes are "
                f"{listing(self.classes)}"
            )
        return found

    def encode(self, evaluated: FactorValues) -> Array:
        """Class numbers (rows,), or targets (classes, rows)."""
        if self.target_columns is None:
            if not len(evaluated):
                return np.empty(0, dtype=np.int16)
            return level_codes(evaluated.values[ValueKey(OUTCOME, True)], self.classes, self.name)
        if not len(evaluated):
            return np.empty((len(self.classes), 0))
        return np.ascontiguousarray(
            evaluated.values[ValueKey(OUTCOME, False)].T[list(self.target_columns)]
        )


def find_label(label: Any, labels: Sequence[Any]) -> int | None:
    """The position of a label, which may be given as its text, or None."""
    for matches in (
        lambda known: pd.api.types.is_hashable(label) and label is not pd.NA and known == label,
        lambda known: str(known) == str(label),
        lambda known: (
            isinstance(label, str) and not isinstance(known, str) and known == _number(label)
        ),
    ):
        for at, known in enumerate(labels):
            if matches(known) is True or matches(known) is np.True_:
                return at
    return None


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def learn_outcome(
    expressions: Sequence[Expression], stats: ColumnStats, lost: Collection[Any]
) -> Outcome:
    """`lost` holds the labels of the rows that were dropped."""
    names = [q.name if q.column is None else q.column for q in expressions]
    if len(expressions) == 1:
        outcome = _from_labels(expressions[0], str(names[0]), stats, lost)
    else:
        outcome = _from_targets(names, stats)
    if not outcome.classes:
        raise ValueError(f"outcome {outcome.name!r} is missing in every row; label some")
    if len(outcome.classes) < 2:
        raise ValueError(
            f"outcome {outcome.name!r} has only 1 class in the rows used "
            f"({listing(outcome.classes)}); at least two are needed. Check subset, weights and "
            "missing values"
        )
    if outcome.dropped:
        warn(f"the class {listing(outcome.dropped)} has no rows to fit, and is dropped")
    return replace(outcome, expressions=tuple(expressions))


def outcome_of_choices(expressions: Sequence[Expression], classes: tuple[Any, ...]) -> Outcome:
    """The outcome among known alternatives. One that is never chosen stays, as it competes."""
    name = " + ".join(str(q.name if q.column is None else q.column) for q in expressions)
    check_classes(len(classes), name)
    check_labels(f"outcome {name!r}", classes)
    target_columns = tuple(range(len(classes))) if len(expressions) > 1 else None
    return Outcome(name, classes, (), target_columns, tuple(expressions))


def _from_labels(
    expression: Expression, name: str, stats: ColumnStats, lost: Collection[Any]
) -> Outcome:
    seen = stats.found[ValueKey(OUTCOME, True)]
    check_classes(len(seen.weights), name)
    classes = seen.in_order()
    numeric = numbers_as_text(classes)
    fractional = any(isinstance(x, float) and not x.is_integer() for x in classes)
    most = _MOST_FRACTIONAL_CLASSES if fractional else _MOST_NUMERIC_CLASSES
    proportions = fractional and all(isinstance(x, int | float) and 0 <= x <= 1 for x in classes)
    sparse = len(numeric) > max(4, stats.nobs / 2)
    explicit = seen.declared is not None or expression.name.startswith("C(")
    if not explicit and (len(numeric) > most or proportions or sparse):
        warn(
            f"outcome {name!r} looks continuous, yet each of its {len(classes):,} values is fitted "
            "as a class. Group it first; give proportions as columns, 'p + q ~ ...'; or write "
            f"C({name}) if the values are classes"
        )
    check_labels(f"outcome {name!r}", classes)
    unused = [x for x in dict.fromkeys([*(seen.declared or ()), *lost]) if x not in seen.weights]
    return Outcome(name, tuple(classes), tuple(unused))


def _from_targets(names: Sequence[Any], stats: ColumnStats) -> Outcome:
    name = " + ".join(map(str, names))
    check_classes(len(names), name)
    seen = stats.found[ValueKey(OUTCOME, False)]
    used = [at for at in range(len(names)) if seen.high[at] > 0]
    if np.all(np.abs(seen.some.sum(axis=1) - 100) <= 0.5 * len(names)):
        warn(
            f"the rows of {name} all sum to about 100, and are fitted as 100 observations each. If "
            "they are percentages, divide them by 100, or standard errors are ten times too small"
        )
    if len(seen.some) == stats.n_rows:
        _check_for_totals(name, seen.some)
    unused = tuple(label for at, label in enumerate(names) if at not in used)
    return Outcome(name, tuple(names[at] for at in used), unused, tuple(used))


def _check_for_totals(name: str, table: Array) -> None:
    """A table of counts often comes with its margins, which would count everyone twice."""
    for what, lines in (("row", table), ("column", table.T)):
        # In a smaller table, or one of few individuals, a line may be the others' sum by chance.
        large = len(lines) > 2 and lines.size >= 8 and lines.sum() >= 10 * lines.size
        if large and (2 * lines == lines.sum(axis=0)).all(axis=1).any():
            warn(
                f"one {what} of {name} is the sum of all the others, and is fitted like them. If "
                "it holds totals, leave it out"
            )


def stack_targets(expressions: Sequence[Expression], columns: Sequence[Array]) -> Array:
    """The targets as (rows, classes)."""
    for expression, column in zip(expressions, columns, strict=True):
        if column.ndim != 1 or (column < 0).any() or np.isinf(column).any():
            raise ValueError(
                f"target {expression.name!r} has negative or infinite values, or several columns; "
                "targets are counts or probabilities, finite and at least 0"
            )
    return np.array(columns, dtype=float).T
