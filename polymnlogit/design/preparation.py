"""From a recipe to a sample: read the rows, check them, and learn the design."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from polymnlogit.design import checks
from polymnlogit.design.building import build_design, describe_predictor
from polymnlogit.design.factors import Plain, Quantity, quantity, read_factor
from polymnlogit.design.learning import Learner
from polymnlogit.design.notices import listing
from polymnlogit.design.outcome import OUTCOME, Outcome, learn_outcome
from polymnlogit.design.reading import Findings, Reader, read_all
from polymnlogit.design.recipe import Recipe
from polymnlogit.design.sample import Facts, Sample
from polymnlogit.design.scope import column_code, columns_in
from polymnlogit.design.sheets import Sheet
from polymnlogit.design.sources import (
    GROUPS,
    WEIGHT_KINDS,
    WEIGHTS,
    complete_rows,
    describe,
    offset_key,
)
from polymnlogit.execution.rows import Rows


def prepare(recipe: Recipe) -> Sample:
    predictors = list(dict.fromkeys(c for code in recipe.codes.values() for c in columns_in(code)))
    outcome_columns = [c for code in recipe.outcome.values() for c in columns_in(code)]
    optional = tuple(c for c in outcome_columns if recipe.unlabelled and c not in predictors)
    given = recipe.source.frames(recipe.columns, recipe.extras)
    cleaned = given.map(lambda frame: (frame, complete_rows(frame, optional))).cache()

    learner = Learner(cleaned.map(lambda pair: pair[1][0]), recipe.scope)
    factors = {name: read_factor(name, code, learner) for name, code in recipe.codes.items()}
    quantities = list(dict.fromkeys(q for factor in factors.values() for q in factor.quantities))
    direct = {q.column for q in quantities}
    raw = [Quantity(str(c), column_code(c), "either", c) for c in predictors if c not in direct]
    targets = _outcome_quantities(recipe.outcome, learner)
    reader = Reader(learner.scope, (*raw, *quantities), targets, tuple(recipe.extras), optional)
    sheets, findings = read_all(reader, cleaned)

    seen = findings.survey
    keys = {q: (q.code, findings.has_labels(q)) for q in quantities}
    _check(recipe, reader, findings)
    outcome = learn_outcome(targets, seen, findings.lost_labels)
    for factor in (q for q in quantities if keys[q][1]):
        checks.check_factor(factor, seen)
    profiles = {
        name: describe_predictor(name, findings, is_factor=name in direct) for name in predictors
    }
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


def _check(recipe: Recipe, reader: Reader, findings: Findings) -> None:
    checks.check_rows(findings.survey, findings.dropped, recipe.missing)
    names = {q.code: q.described for q in (*reader.quantities, *reader.outcome)}
    names |= {key: describe(key) for key in recipe.extras}
    checks.check_finite(findings.survey, {**names, OUTCOME: reader.outcome[0].described})
    if findings.unrepeatable and not recipe.source.in_memory:
        raise NotImplementedError(
            f"{listing(sorted(findings.unrepeatable))} depends on the other rows, and a Dask frame "
            "is evaluated a partition at a time; assign it as a column first"
        )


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
