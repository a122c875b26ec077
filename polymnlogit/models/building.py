"""From the arguments of a multinomial logit to its state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from polymnlogit.parameters.specification import Structure, build_specification, by_class
from polymnlogit.training import inputs
from polymnlogit.training.data import ModelState, TrainingData
from polymnlogit.training.imputation import prepare_imputations
from polymnlogit.training.preparation import prepare
from polymnlogit.training.survey import read_survey, require_one_design


def state_from_formula(
    formula: str,
    tables: Sequence[Any],
    *,
    subset: Any = None,
    drop_cols: Any = None,
    reference: Any = None,
    weights: Any = None,
    freq_weights: Any = None,
    var_weights: Any = None,
    offset: Any = None,
    class_formulas: Mapping[Any, str] | None = None,
    tie: Any = None,
    constraints: Any = None,
    survey: Any = None,
    missing: str = "drop",
    engine: str | None = None,
    eval_env: Any = None,
) -> ModelState[Structure]:
    """`tables` is the one table, or its imputations."""
    own = by_class(class_formulas, "class_formulas")
    kinds = {"weights": weights, "freq_weights": freq_weights, "var_weights": var_weights}
    samples = [read_survey(survey, table, kinds) for table in tables]
    given = [
        inputs.from_formula(
            formula,
            sample.table,
            subset,
            drop_cols,
            other_right_sides=list(own.values()),
            offset=offset,
            missing=missing,
            engine=engine,
            eval_env=eval_env,
            reserved=sample.columns,
            **sample.per_row,
        )
        for sample in samples
    ]
    structure = samples[0].structure
    require_one_design(samples)
    if len(tables) == 1:
        data = prepare(given[0]).with_info(survey=structure)
    else:
        data = prepare_imputations(given, structure)
    return specified(
        data, reference=reference, own_right_sides=list(own), tie=tie, constraints=constraints
    )


def specified(data: TrainingData, **choices: Any) -> ModelState[Structure]:
    """The state of a model of these rows. The choices are those of `build_specification`."""
    return ModelState(
        data.info, build_specification(data.info.design, data.info.outcome, **choices), data
    )
