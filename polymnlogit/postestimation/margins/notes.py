"""The notes under a table of marginal effects."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from polymnlogit.common.messages import listing, sentences
from polymnlogit.design.basis import Design, Predictor
from polymnlogit.inference.logit import FittedLogit
from polymnlogit.postestimation.margins.problem import Effects
from polymnlogit.postestimation.margins.terms import Term


def _named(terms: list[Term], chosen: Iterable[Any]) -> str:
    return listing(term.name for term, keep in zip(terms, chosen, strict=True) if keep)


def explanations(
    design: Design, terms: list[Term], at: str, method: str, values: Mapping[Any, Any]
) -> list[str]:
    """Where and how the effects were taken."""
    notes = []
    bases = list(dict.fromkeys(term.base for term in terms if term.base))
    dates = [name for name, predictor in design.predictors.items() if predictor.is_date]
    if values:
        shown = [f"{name} = {_shown(design.predictors[name], values[name])}" for name in values]
        notes.append(f"At {', '.join(shown)}.")
    if bases and at in ("mean", "median"):
        notes.append("Each level that is not set stands at its share of the rows.")
    if bases:
        notes.append(f"The effect of a level is the discrete change from {'; '.join(bases)}.")
    if names := _named(terms, (term.kind == "dummy" for term in terms)):
        notes.append(f"For {names}, the discrete change from 0 to 1.")
    if names := _named(terms, (term.kind == "count" for term in terms)):
        notes.append(f"For {names}, half the change from one less to one more.")
    if dates:
        notes.append(f"The effect of {listing(dates)} is per day.")
    if method.endswith("ex") and (bases or dates):
        notes.append("Levels and dates take no logarithm.")
    return notes


def _shown(predictor: Predictor, value: Any) -> str:
    if predictor.is_date:
        return str(pd.Timestamp(round(value * 86_400), unit="s")).removesuffix(" 00:00:00")
    return f"{value:.6g}" if predictor.levels is None else str(value)


def cautions(terms: list[Term], effects: Effects, on_training_rows: bool) -> list[str]:
    """What a reader of the numbers alone would misread. The fit has warned of its own troubles."""
    cautions = []
    if names := _named(terms, effects.undefined):
        cautions.append(
            f"No effect is given for {names}: the formula has no finite value or slope at some of "
            "the points, as log(x) and sqrt(x) have none at 0."
        )
    flat = effects.still & [on_training_rows and term.kind == "slope" for term in terms]
    if names := _named(terms, flat):
        cautions.append(
            f"The slope of {names} is 0 because it enters only through steps. Write a step as a "
            "factor, such as C(x > 5), or compute it as a column, to get its effect."
        )
    return cautions


def reservations(fitted: FittedLogit, terms: list[Term], effects: Effects) -> list[str]:
    validity = fitted.validity
    notes = sentences(fitted.record.cautions)
    if names := _named(terms, effects.rough & ~effects.undefined):
        notes.append(
            f"The formula has a kink or a jump in {names} at some rows. The slope just above it "
            "is used, and jumps are not counted."
        )
    if effects.open.any():
        notes.append(
            "Undetermined effects depend on coefficients that diverge under separation. Fit with "
            "penalty='firth' to estimate them."
        )
    if not validity.penalised and fitted.separation_kind == "undetermined":
        notes.append("Whether the estimate exists is undetermined: do not rely on these effects.")
    if fitted.parameters.omitted:
        notes.append("The data do not identify effects that run through omitted columns.")
    if validity.shrunk_by:
        notes.append(
            f"{validity.shrunk_by.capitalize()} shrinks effects: there are no p values, and "
            "intervals omit that bias."
        )
    if fitted.info.offsets:
        notes.append("Offsets are held fixed.")
    return notes
