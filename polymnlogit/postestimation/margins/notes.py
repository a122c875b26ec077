"""The notes under a table of margins or effects."""

from __future__ import annotations

from typing import Any

import pandas as pd

from polymnlogit.common.messages import APPROXIMATE_TESTS, listing, sentences
from polymnlogit.design.basis import Predictor
from polymnlogit.inference.fitted import Fitted
from polymnlogit.postestimation.margins.effects import EffectPlan

FROM_BASE = "The effect of a level is the discrete change from"


def explanations(fitted: Fitted, plan: EffectPlan, grouped: bool) -> list[str]:
    """Where and how the effects were taken."""
    notes, design, terms, values = [], fitted.info.design, plan.terms, plan.values
    bases = [f"{t.name} = {t.levels[t.base]}" for t in terms if t.kind == "level"]
    dates = [t.name for t in terms if t.kind == "slope" and design.predictors[t.name].is_date]
    if grouped and plan.at in ("mean", "median"):
        values = plan.given
        notes.append(f"Each group is taken at its own {plan.at}s.")
    if values:
        shown = [f"{name} = {_shown(design.predictors[name], values[name])}" for name in values]
        notes.append(f"At {', '.join(shown)}.")
    if bases and plan.at in ("mean", "median"):
        notes.append("Each level that is not set stands at its share of the rows.")
        if fitted.validity.separated:
            notes.append("A class that one level lacks then vanishes; at='overall' avoids that.")
    if bases:
        notes.append(f"{FROM_BASE} {'; '.join(bases)}.")
    if names := listing(str(term.name) for term in terms if term.kind == "dummy"):
        notes.append(f"For {names}, the discrete change from 0 to 1.")
    if names := listing(str(term.name) for term in terms if term.kind == "count"):
        notes.append(f"For {names}, half the change from one less to one more.")
    if dates:
        notes.append(f"The effect of {listing(dates)} is per day.")
    if plan.method.endswith("ex") and (bases or dates):
        notes.append("Levels and dates take no logarithm.")
    return notes


def _shown(predictor: Predictor, value: Any) -> str:
    if predictor.is_date:
        return str(pd.Timestamp(round(value * 86_400), unit="s")).removesuffix(" 00:00:00")
    return f"{value:.6g}" if predictor.levels is None else str(value)


def steps(plan: EffectPlan, on_training_rows: bool) -> tuple[list[str], list[str]]:
    """What to warn of, and what to note, where the formula is not smooth."""
    cautions, notes = [], []
    if on_training_rows and (names := listing(t.name for t in plan.terms if t.name in plan.still)):
        cautions.append(
            f"The slope of {names} is 0 because it enters only through steps. Write a step as a "
            "factor, such as C(x > 5), or compute it as a column, to get its effect."
        )
    if names := listing(term.name for term in plan.terms if term.name in plan.rough):
        notes.append(
            f"The formula has a kink or a jump in {names} at some rows. The slope just above it "
            "is used, and jumps are not counted."
        )
    return cautions, notes


def reservations(fitted: Fitted) -> list[str]:
    """What holds of any estimate from this fit."""
    validity = fitted.validity
    notes = [*sentences(fitted.record.cautions), *fitted.record.covariance.notes]
    if fitted.separation_kind == "undetermined":
        notes.append("Whether the estimate exists is undetermined: do not rely on these numbers.")
    elif validity.separated:
        notes.append(
            "The fit is separated. These are its limits, and the errors take the probabilities "
            "that vanish there as known. A slope does not count the jump where a class vanishes."
        )
        if not fitted.family.is_softmax:
            notes[-1] += " An estimate that vanishes, or whose limit is not proved, is left out."
    if not fitted.record.penalty.has_errors:
        notes.append("This penalty shrinks effects, and gives no standard errors.")
    elif validity.approximate_tests:
        notes.append(APPROXIMATE_TESTS)
    elif validity.shrunk_by:
        notes.append(
            f"{validity.shrunk_by.capitalize()} shrinks effects: there are no p values, and "
            "intervals omit that bias."
        )
    if fitted.info.offsets:
        notes.append("Offsets are held fixed.")
    return notes
