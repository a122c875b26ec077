"""A fit, or a table of its margins or ratios, as one column of a journal's table."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.messages import sentences
from polymnlogit.inference.fitted import AnyFitted
from polymnlogit.models.logit.results import PolyMNLogitResults
from polymnlogit.models.results import fitted_of
from polymnlogit.postestimation.margins.results import Margins
from polymnlogit.postestimation.odds_ratios.results import OddsRatios
from polymnlogit.postestimation.variables import TYPED_DIGITS, in_words
from polymnlogit.reports.formatting import one_line

# What a reader takes for granted: a fact is printed only if some column departs from it.
ORDINARY = {"Covariance": "nonrobust", "Weights": "none", "Penalty": "none", "Separation": "none"}
_NUMBERS = ["estimate", "std_err", "p_value", "ci_lower", "ci_upper"]
# Levels of an index whose values speak for themselves.
_PLAIN_LEVELS = ("term", "variable", "contrast")


class Column(NamedTuple):
    """`estimates` has `_NUMBERS` and a "note", by the words for (class, term)."""

    estimates: pd.DataFrame
    facts: dict[str, str]
    notes: list[str]
    shrunk: bool  # by a penalty, and so without p values


def column_of(name: str, item: Any, eform: bool, alpha: float) -> Column:
    """`eform` is for coefficients alone."""
    if isinstance(item, PolyMNLogitResults):
        fitted, frame = fitted_of(item), item.summary_frame(alpha, eform=eform)
        kind = "relative-risk ratio" if eform else "log odds"
        facts, notes = _facts(fitted) | _fit_statistics(item), sentences(fitted.record.cautions)
    elif isinstance(item, Margins | OddsRatios):
        fitted, frame = fitted_of(item.results), item.summary_frame(alpha)
        kind = "relative-risk ratio" if isinstance(item, OddsRatios) else str(frame.columns[0])
        facts, notes = _facts(fitted), list(item.notes)
    else:
        raise TypeError(
            f"fits[{name!r}] is a {type(item).__name__}; give a PolyMNLogit fit, or what its "
            "margins, get_margeff or odds_ratios returns"
        )
    if fitted.validity.sampling_weights and fitted.record.covariance.trusts_the_model:
        notes.append("With sampling weights these nonrobust errors are not valid.")
    estimates = frame.iloc[:, [0, 1, 3, 4, 5]].set_axis(_NUMBERS, axis=1)
    shrunk = fitted.validity.shrunk_by is not None
    # That a probability is zero is no hypothesis.
    if shrunk or isinstance(item, Margins) and item.kind == "probability":
        estimates = estimates.assign(p_value=np.nan)
    index = _in_words(fitted, frame.index, against_reference=not isinstance(item, Margins))
    estimates = estimates.assign(note=frame.get("note", "")).set_axis(index)
    return Column(estimates, {"Estimate": kind} | facts, notes, shrunk)


def _in_words(fitted: AnyFitted, index: pd.Index, *, against_reference: bool) -> pd.MultiIndex:
    """The heading and the name of each row. Fits with different references share no heading."""
    outcome, predictors = fitted.info.outcome, fitted.info.design.predictors
    reference = outcome.classes[fitted.model.specification.reference]
    keys = []
    for cls, *values in index if index.nlevels > 1 else zip(index):
        versus = f" vs {reference}" if against_reference and cls in outcome.classes else ""
        heading, parts = one_line(f"{outcome.heading} = {cls}{versus}"), []
        for name, value in zip(index.names[1:], values, strict=True):
            if name in predictors and not (name in _PLAIN_LEVELS and isinstance(value, str)):
                value = in_words(predictors[name], value, TYPED_DIGITS)
            parts.append(value if name in _PLAIN_LEVELS else f"{name} = {value}")
        keys.append((heading, one_line(tuple(parts))) if parts else ("", heading))
    return pd.MultiIndex.from_tuples(keys, names=["class", "term"])


def _facts(fitted: AnyFitted) -> dict[str, str]:
    covariance = fitted.record.covariance
    facts = {
        "Observations": f"{fitted.sample_size:,.10g}",
        "Weights": ", ".join(fitted.info.weight_kinds) or "none",
        "Covariance": covariance.label,
        **{name: f"{v:,}" if isinstance(v, int) else v for name, v in covariance.facts},
        "Penalty": fitted.record.penalty.label,
        "Separation": fitted.separation_kind or "",
    }
    return {name: one_line(value) for name, value in facts.items()}


def _fit_statistics(results: PolyMNLogitResults) -> dict[str, str]:
    """Blank where the fit has none, as after pooling; the criteria are those of `compare`."""
    fitted = fitted_of(results)
    validity = fitted.validity
    name = "Log pseudo-likelihood" if validity.needs_rao_scott else "Log-likelihood"
    statistics = {name: results.llf}
    if validity.at_supremum and fitted.record.penalty.counts_df:
        design = "" if validity.covariance.design_trace is None else " (design)"
        statistics |= {f"AIC{design}": results.aic, f"BIC{design}": results.bic}
    return {name: f"{value:.1f}" for name, value in statistics.items() if np.isfinite(value)}
