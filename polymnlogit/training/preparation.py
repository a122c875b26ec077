"""From a model's inputs to its training data: read the rows, check them, and learn the design."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from polymnlogit.common.messages import listing
from polymnlogit.design.basis import Predictor
from polymnlogit.design.building import build_design
from polymnlogit.design.collector import collector_paused
from polymnlogit.design.sparse_columns import sparse_design
from polymnlogit.execution.rows import Rows
from polymnlogit.execution.threads import threads
from polymnlogit.formula.evaluation import Scope, column_code, columns_in
from polymnlogit.formula.factor_values import FactorValues, ValueKey
from polymnlogit.formula.factors import Expression, Plain, read_expression, read_factor
from polymnlogit.formula.transforms import Learner
from polymnlogit.frames.sources import (
    GROUPS,
    OUTCOME,
    WEIGHT_KINDS,
    WEIGHTS,
    Source,
    complete_rows,
    describe,
    offset_key,
)
from polymnlogit.frames.sparse_rows import SPARSE
from polymnlogit.training import checks, size
from polymnlogit.training.data import DataInfo, TrainingData
from polymnlogit.training.inputs import ModelInputs
from polymnlogit.training.outcome import Outcome, learn_outcome
from polymnlogit.training.reading import (
    Cleaned,
    DataScan,
    Reader,
    as_individuals,
    levels_in,
    read_all,
)

# A column that is no factor itself, and has more labels than this, is free text such as names,
# which a saved model should not hold.
_MOST_LABELS_KEPT = 50


def prepare(inputs: ModelInputs) -> TrainingData:
    """The checked rows, with all that was learned from them."""
    # Only `fit` is told how many threads it may use.
    with threads(1), collector_paused(inputs.source.in_memory):
        return _prepare(inputs)


def _prepare(inputs: ModelInputs) -> TrainingData:
    asked = size.check_as_asked(inputs)
    predictors = list(dict.fromkeys(c for code in inputs.codes.values() for c in columns_in(code)))
    outcome_columns = [c for code in inputs.outcome.values() for c in columns_in(code)]
    optional = tuple(c for c in outcome_columns if inputs.unlabelled and c not in predictors)
    given = inputs.source.frames(inputs.columns, inputs.extras)
    cleaned = given.map(lambda frame: Cleaned(frame, *complete_rows(frame, optional))).cache()

    complete = cleaned.map(lambda rows: rows.complete)
    learner = Learner(complete, inputs.scope)
    targets = _outcome_expressions(inputs.outcome, learner)
    if len(targets) > 1:
        learner.frames = complete.map(partial(as_individuals, targets, learner.scope)).cache()
    factors = {name: read_factor(name, code, learner) for name, code in inputs.codes.items()}
    expressions = list(dict.fromkeys(q for factor in factors.values() for q in factor.expressions))
    direct = {q.column for q in expressions}
    raw = [Expression(str(c), column_code(c), "either", c) for c in predictors if c not in direct]
    reader = Reader(learner.scope, (*raw, *expressions), targets, tuple(inputs.extras), optional)
    factor_values, scan = read_all(reader, cleaned)

    seen = scan.stats
    keys = {q: ValueKey(q.code, scan.has_labels(q)) for q in expressions}
    _check(inputs, reader, scan)
    outcome = learn_outcome(targets, seen, scan.lost_labels)
    for expression, key in keys.items():
        (checks.check_factor if key.is_categorical else checks.check_varies)(expression, seen)
    size.check_as_found(inputs, asked, len(outcome.classes), factors, keys, seen)
    profiles = {
        name: _describe_predictor(name, scan, is_factor=name in direct) for name in predictors
    }
    for name, factor in factors.items():
        if isinstance(factor, Plain) and factor.contrast is not None:
            factors[name] = _with_offered_levels(factor, learner.scope, inputs.source, given)
    if inputs.is_sparse:
        design = sparse_design(inputs.exog_names or (), inputs.intercept, seen)
    else:
        design = build_design(
            inputs.right_sides, factors, keys, seen, learner.scope, profiles, inputs.drop_cols
        )
    info = DataInfo(
        inputs.finish(replace(design, unrepeatable=tuple(sorted(scan.unrepeatable)))),
        outcome,
        seen.n_rows,
        seen.nobs,
        scan.dropped,
        tuple(describe(kind) for kind in WEIGHT_KINDS if kind in inputs.extras),
        seen.individuals / seen.sampling_weight if WEIGHTS in inputs.extras else 1.0,
        _offset_columns(inputs, outcome),
        inputs.formula,
        inputs.exog_names,
        inputs.named_exog,
        weight_columns=tuple(
            _column_holding(inputs.extras[kind], inputs.source)
            for kind in WEIGHT_KINDS
            if kind in inputs.extras
        ),
    )

    def with_groups(groups: Any) -> Rows[FactorValues]:
        frames = inputs.source.frames(inputs.columns, {**inputs.extras, GROUPS: groups})
        return frames.map(reader.evaluate)

    return TrainingData(
        info, factor_values, inputs.source, None if factor_values.in_memory else with_groups
    )


def _check(inputs: ModelInputs, reader: Reader, scan: DataScan) -> None:
    checks.check_rows(scan.stats, scan.dropped, inputs.missing)
    names = {q.code: q.described for q in (*reader.expressions, *reader.outcome)}
    names |= {key: describe(key) for key in inputs.extras} | {column_code(SPARSE): "exog"}
    checks.check_finite(scan.stats, {**names, OUTCOME: reader.outcome[0].described})
    if scan.unrepeatable and not inputs.source.in_memory:
        raise NotImplementedError(
            f"{listing(sorted(scan.unrepeatable))} depends on the other rows, and a Dask frame "
            "is evaluated a partition at a time; assign it as a column first"
        )


def _with_offered_levels(
    factor: Plain, scope: Scope, source: Source, given: Rows[pd.DataFrame]
) -> Plain:
    """The factor with the levels that its contrast may name, though their rows were dropped."""
    (expression,) = factor.expressions
    offered = outside = levels_in(expression, scope, given)
    if source.in_memory:
        whole = source.without_subset().frames(columns_in(expression.code), {})
        outside = levels_in(expression, scope, whole)
    return replace(factor, offered=offered, outside_subset=outside)


def _outcome_expressions(codes: Mapping[str, str], learner: Learner) -> tuple[Expression, ...]:
    if len(codes) > 1:
        return tuple(
            read_expression(name, code, "numbers", learner) for name, code in codes.items()
        )
    ((name, code),) = codes.items()
    if not code.startswith("C("):
        return (read_expression(name, code, "labels", learner),)
    factor = read_factor(name, code, learner)
    if not isinstance(factor, Plain) or factor.contrast is not None or factor.levels is not None:
        raise ValueError(
            f"outcome {name} has options; choose the reference class with reference=, and the "
            "order of the classes with a pandas Categorical"
        )
    return factor.expressions


def _column_holding(values: Any, source: Source) -> Any:
    """The column of the data that an argument names, or that it is. None for other values."""
    if isinstance(values, str):
        return values
    is_named = isinstance(values, pd.Series) and values.name in source.data.columns
    return values.name if is_named and values.equals(source.data[values.name]) else None


def _offset_columns(inputs: ModelInputs, outcome: Outcome) -> dict[int, Any]:
    offsets = {}
    for at, label in enumerate(inputs.offset_classes):
        values = inputs.extras[offset_key(at)]
        offsets[outcome.position(label, "offset")] = values if isinstance(values, str) else None
    if len(offsets) < len(inputs.offset_classes):
        raise ValueError("offset names a class twice; give each class one offset")
    return offsets


def _describe_predictor(name: Any, scan: DataScan, *, is_factor: bool) -> Predictor:
    code, stats = column_code(name), scan.stats
    if (code, True) in stats.found:
        seen = stats.found[ValueKey(code, True)]
        levels = seen.in_order()
        typical = max(levels, key=seen.weights.__getitem__)
        kept = is_factor or len(levels) <= _MOST_LABELS_KEPT
        return Predictor(typical, levels=tuple(levels) if kept else ())
    seen = stats.found[ValueKey(code, False)]
    low, high = float(seen.low[0]), float(seen.high[0])
    mean = min(max(float(seen.weighted_sum[0]) / stats.weight, low), high)
    return Predictor(mean, low, high, None, name in scan.dates, name in scan.float32)
