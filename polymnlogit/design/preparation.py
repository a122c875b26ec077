"""From a recipe to a sample: read the rows, check them, and learn the design."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.design import checks
from polymnlogit.design.building import build_design, describe_predictor
from polymnlogit.design.factors import Plain, Quantity, quantity, read_factor
from polymnlogit.design.learning import Learner
from polymnlogit.design.notices import listing
from polymnlogit.design.outcome import OUTCOME, Outcome, learn_outcome, stack_targets
from polymnlogit.design.recipe import Recipe
from polymnlogit.design.sample import Facts, Sample
from polymnlogit.design.scope import Scope, column_code, columns_in
from polymnlogit.design.sheets import Sheet, depends_on_other_rows, evaluate, evaluate_all
from polymnlogit.design.sources import (
    GROUPS,
    WEIGHT_KINDS,
    WEIGHTS,
    Dropped,
    complete_rows,
    describe,
    offset_key,
)
from polymnlogit.design.survey import Survey, survey
from polymnlogit.design.tables import as_numbers, is_dates
from polymnlogit.execution.rows import Rows, split_block

# Long enough that Python's overhead is nothing, short enough to stay in cache for three sums.
_SURVEY_ROWS = 100_000


@dataclass(frozen=True)
class _Findings:
    survey: Survey
    dropped: Dropped
    lost_labels: tuple[Any, ...]
    dates: frozenset[Any]
    text: frozenset[str]  # the code of the quantities of either kind that turned out to be labels
    unrepeatable: frozenset[str]

    def __add__(self, other: _Findings) -> _Findings:
        return _Findings(
            self.survey + other.survey,
            self.dropped + other.dropped,
            tuple(dict.fromkeys(self.lost_labels + other.lost_labels)),
            self.dates | other.dates,
            self.text | other.text,
            self.unrepeatable | other.unrepeatable,
        )


@dataclass(frozen=True)
class _Reader:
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
        keep = targets.any(axis=1) | unlabelled
        empty = Dropped(weightless=int((~keep).sum()))
        return sheet.where(keep) if empty.weightless else sheet, dropped + undefined + empty

    def examine(self, pair: tuple[pd.DataFrame, tuple[pd.DataFrame, Dropped]]) -> Any:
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
        return sheet, _Findings(
            Survey(),
            dropped,
            lost,
            frozenset(name for name, column in frame.items() if len(frame) and is_dates(column)),
            frozenset(q.code for q in either if self._gives_labels(q, sheet)),
            frozenset(
                q.name for q in self.quantities if depends_on_other_rows(q, self.scope, head)
            ),
        )

    def _gives_labels(self, quantity: Quantity, sheet: Sheet) -> bool:
        if (quantity.code, False) not in sheet.values:
            return True
        return isinstance(evaluate(quantity, self.scope, sheet.whole), pd.Categorical)


def _surveyed(examined: tuple[Sheet, _Findings]) -> _Findings:
    sheet, findings = examined
    surveys = (survey(part) for part in split_block(sheet, _SURVEY_ROWS))
    return replace(findings, survey=sum(surveys, Survey()))


def prepare(recipe: Recipe) -> Sample:
    """Read the rows, learn the design from them, and lay them out in blocks."""
    predictors = list(dict.fromkeys(c for code in recipe.codes.values() for c in columns_in(code)))
    outcome_columns = [c for code in recipe.outcome.values() for c in columns_in(code)]
    optional = tuple(c for c in outcome_columns if recipe.unlabelled and c not in predictors)
    given = recipe.source.frames(recipe.columns, recipe.extras)
    pairs = given.map(lambda frame: (frame, complete_rows(frame, optional))).cache()

    learner = Learner(pairs.map(lambda pair: pair[1][0]), recipe.scope)
    factors = {name: read_factor(name, code, learner) for name, code in recipe.codes.items()}
    quantities = list(dict.fromkeys(q for factor in factors.values() for q in factor.quantities))
    direct = {q.column for q in quantities}
    raw = [Quantity(str(c), column_code(c), "either", c) for c in predictors if c not in direct]
    outcome_quantities = _outcome_quantities(recipe.outcome, learner)
    reader = _Reader(
        learner.scope, (*quantities, *raw), outcome_quantities, tuple(recipe.extras), optional
    )

    examined = pairs.map(reader.examine).cache()
    sheets = examined.map(lambda pair: pair[0])
    if recipe.source.in_memory:  # surveyed block by block, to use every thread
        ((_, findings),) = examined.collect()
        findings = replace(findings, survey=sheets.split(_SURVEY_ROWS).map_reduce(survey))
    else:
        findings = examined.map_reduce(_surveyed)

    seen = findings.survey
    checks.check_rows(seen, findings.dropped, recipe.missing)
    keys = {
        q: (q.code, q.kind == "labels" or q.kind == "either" and q.code in findings.text)
        for q in quantities
    }
    checks.check_finite(seen, keys)
    outcome = learn_outcome(outcome_quantities, seen, findings.lost_labels)
    for q in (q for q in quantities if keys[q][1]):
        name = q.name if q.column is None else describe(q.column)
        checks.check_levels(name, seen.found[keys[q]], explicit=q.kind == "labels")
    if findings.unrepeatable and not recipe.source.in_memory:
        raise NotImplementedError(
            f"{listing(sorted(findings.unrepeatable))} depends on the other rows, and a Dask frame "
            "is evaluated a partition at a time; assign it as a column first"
        )
    profiles = {name: describe_predictor(name, seen, name in findings.dates) for name in predictors}
    design = build_design(recipe.sides, factors, keys, seen, learner.scope, profiles)
    facts = Facts(
        recipe.finish(replace(design, unrepeatable=tuple(sorted(findings.unrepeatable)))),
        outcome,
        seen.n_rows,
        seen.nobs,
        findings.dropped,
        tuple(describe(kind) for kind in WEIGHT_KINDS if kind in recipe.extras),
        seen.nobs / seen.sampling_weight if WEIGHTS in recipe.extras else 1.0,
        _offset_columns(recipe, outcome),
        recipe.formula,
        recipe.exog_names,
        recipe.named_exog,
    )

    def with_groups(groups: Any) -> Rows[Sheet]:
        frames = recipe.source.frames(recipe.columns, {**recipe.extras, GROUPS: groups})
        return frames.map(reader.sheet)

    return Sample(facts, sheets, recipe.source, None if sheets.in_memory else with_groups)


def _outcome_quantities(codes: Mapping[str, str], learner: Learner) -> tuple[Quantity, ...]:
    if len(codes) > 1:
        return tuple(quantity(name, code, "numbers", learner) for name, code in codes.items())
    ((name, code),) = codes.items()
    if not code.startswith("C("):
        return (quantity(name, code, "labels", learner),)
    factor = read_factor(name, code, learner)
    if not isinstance(factor, Plain) or factor.contrast is not None or factor.levels is not None:
        raise ValueError(
            f"outcome {name} has options; choose the reference class with reference=, and the "
            "order of the classes with a pandas Categorical"
        )
    return factor.quantities


def _offset_columns(recipe: Recipe, outcome: Outcome) -> dict[int, Any]:
    offsets = {}
    for at, label in enumerate(recipe.offset_classes):
        values = recipe.extras[offset_key(at)]
        offsets[outcome.position(label, "offset")] = values if isinstance(values, str) else None
    if len(offsets) < len(recipe.offset_classes):
        raise ValueError("offset names a class twice; give each class one offset")
    return offsets
