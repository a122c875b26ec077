"""From frames of the user's columns to sheets, and what one pass over them finds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.design.factors import Quantity
from polymnlogit.design.outcome import OUTCOME, stack_targets
from polymnlogit.design.scope import Scope
from polymnlogit.design.sheets import Sheet, depends_on_other_rows, evaluate, evaluate_all
from polymnlogit.design.sources import (
    Dropped,
    complete_rows,
    describe,
)
from polymnlogit.design.survey import Survey, survey
from polymnlogit.design.tables import as_numbers, is_dates, is_float32
from polymnlogit.execution.rows import Rows, split_block

# Long enough that Python's overhead is nothing, short enough to stay in cache for three sums.
_SURVEY_ROWS = 100_000

Cleaned = tuple[pd.DataFrame, tuple[pd.DataFrame, Dropped]]  # as given, and its complete rows


@dataclass(frozen=True)
class Findings:
    survey: Survey
    dropped: Dropped
    lost_labels: tuple[Any, ...]
    dates: frozenset[Any]
    float32: frozenset[Any]
    text: frozenset[str]  # the code of the quantities of either kind that turned out to be labels
    unrepeatable: frozenset[str]

    def has_labels(self, quantity: Quantity) -> bool:
        return (
            quantity.code in self.text if quantity.kind == "either" else quantity.kind == "labels"
        )

    def __add__(self, other: Findings) -> Findings:
        return Findings(
            self.survey + other.survey,
            self.dropped + other.dropped,
            tuple(dict.fromkeys(self.lost_labels + other.lost_labels)),
            self.dates | other.dates,
            self.float32 | other.float32,
            self.text | other.text,
            self.unrepeatable | other.unrepeatable,
        )


@dataclass(frozen=True)
class Reader:
    """Turns a frame of the user's columns into a sheet. Holds no data, so it can go to workers."""

    scope: Scope
    quantities: tuple[Quantity, ...]
    outcome: tuple[Quantity, ...]
    extras: tuple[str, ...]
    optional: tuple[Any, ...]

    def sheet(self, frame: pd.DataFrame) -> Sheet:
        return self.read(*complete_rows(frame, self.optional))[0]

    def read(self, frame: pd.DataFrame, dropped: Dropped) -> tuple[Sheet, Dropped]:
        computed = [q for q in self.outcome if q.column is None and not self.optional]
        sheet, undefined = evaluate_all((*self.quantities, *computed), self.scope, frame)
        if not len(sheet):
            return sheet, dropped + undefined
        frame = sheet.whole
        values = {(key, False): as_numbers(frame[key], describe(key)) for key in self.extras}
        columns = [evaluate(quantity, self.scope, frame) for quantity in self.outcome]
        if len(columns) == 1:
            return sheet.with_values({**values, (OUTCOME, True): columns[0]}), dropped + undefined
        targets = stack_targets(self.outcome, columns)
        unlabelled = np.isnan(targets).any(axis=1)
        targets[unlabelled] = 0
        sheet = sheet.with_values({**values, (OUTCOME, False): targets})
        keep: Any = targets.any(axis=1) | unlabelled
        empty = Dropped(weightless=int((~keep).sum()))
        return sheet.where(keep) if empty.weightless else sheet, dropped + undefined + empty

    def examine(self, pair: Cleaned) -> tuple[Sheet, Findings]:
        """The sheet, and all that is learned from it but its survey."""
        given, (frame, dropped) = pair
        sheet, dropped = self.read(frame, dropped)
        lost: tuple[Any, ...] = ()
        if (
            len(sheet) < len(given)
            and len(self.outcome) == 1
            and self.outcome[0].column is not None
        ):
            labels = given[self.outcome[0].column]
            lost = tuple(labels[~given.index.isin(sheet.whole.index)].dropna().unique().tolist())
        either = [
            q for q in self.quantities if q.kind == "either" and (q.code, True) in sheet.values
        ]
        head = frame.iloc[:_SURVEY_ROWS]
        return sheet, Findings(
            Survey(),
            dropped,
            lost,
            frozenset(name for name, column in frame.items() if len(frame) and is_dates(column)),
            frozenset(name for name, dtype in given.dtypes.items() if is_float32(dtype)),
            frozenset(q.code for q in either if self._gives_labels(q, sheet)),
            frozenset(
                q.name for q in self.quantities if depends_on_other_rows(q, self.scope, head)
            ),
        )

    def _gives_labels(self, quantity: Quantity, sheet: Sheet) -> bool:
        if (quantity.code, False) not in sheet.values:
            return True
        return isinstance(evaluate(quantity, self.scope, sheet.whole), pd.Categorical)


def _surveyed(examined: tuple[Sheet, Findings]) -> Findings:
    sheet, findings = examined
    surveys = (survey(part) for part in split_block(sheet, _SURVEY_ROWS))
    return replace(findings, survey=sum(surveys, Survey()))


def read_all(reader: Reader, cleaned: Rows[Cleaned]) -> tuple[Rows[Sheet], Findings]:
    examined = cleaned.map(reader.examine).cache()
    sheets = examined.map(lambda pair: pair[0]).cache()
    if not cleaned.in_memory:
        return sheets, examined.map_reduce(_surveyed)
    ((_, findings),) = examined.collect()
    return sheets, replace(findings, survey=sheets.split(_SURVEY_ROWS).map_reduce(survey))
