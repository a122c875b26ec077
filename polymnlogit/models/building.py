"""From the arguments that describe a model's data to its training rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from polymnlogit.training import inputs
from polymnlogit.training.data import TrainingData
from polymnlogit.training.imputation import prepare_imputations
from polymnlogit.training.inputs import ModelInputs, exog_frame
from polymnlogit.training.preparation import prepare
from polymnlogit.training.survey import read_survey, require_one_design


class Imputations(NamedTuple):
    """Completed copies of one table, which `fit_imputed` gives `from_formula` as its data."""

    tables: Sequence[pd.DataFrame]


# What a model changes in the inputs before any row is read.
Adapt = Callable[[ModelInputs], ModelInputs]


def _as_they_are(given: ModelInputs) -> ModelInputs:
    return given


def rows_from_formula(
    formula: str,
    data: Any,
    survey: Any,
    weights: Mapping[str, Any],
    adapt: Adapt = _as_they_are,
    reserved: Sequence[Any] = (),
    **options: Any,
) -> TrainingData:
    """`weights` are by kind, and the options are those of `inputs.from_formula`."""
    tables = data.tables if isinstance(data, Imputations) else [data]
    samples = [read_survey(survey, table, weights) for table in tables]
    given = [
        inputs.from_formula(
            formula,
            sample.table,
            reserved=[*reserved, *sample.columns],
            **options,
            **sample.per_row,
        )
        for sample in samples
    ]
    given = list(map(adapt, given))
    require_one_design(samples)
    if len(tables) == 1:
        return prepare(given[0]).with_info(survey=samples[0].structure)
    return prepare_imputations(given, samples[0].structure)


def rows_from_arrays(
    endog: Any,
    exog: Any,
    survey: Any,
    weights: Mapping[str, Any],
    adapt: Adapt = _as_they_are,
    **options: Any,
) -> TrainingData:
    """The same, with the options of `inputs.from_arrays`."""
    sample = read_survey(survey, exog_frame(exog) if survey else exog, weights)
    given = inputs.from_arrays(endog, exog, **options, **sample.per_row)
    return prepare(adapt(given)).with_info(survey=sample.structure)
