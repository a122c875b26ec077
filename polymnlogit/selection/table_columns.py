"""A fit, or a table of its margins or ratios, as one column of a journal's table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.messages import sentences
from polymnlogit.inference.fitted import Fitted
from polymnlogit.models.results import ClassResults, fitted_of
from polymnlogit.postestimation.margins.display import LEVELS
from polymnlogit.postestimation.margins.results import Margins, heading_of
from polymnlogit.postestimation.odds_ratios.results import OddsRatios
from polymnlogit.postestimation.variables import TYPED_DIGITS, in_words
from polymnlogit.reports.formatting import one_line

# What a reader takes for granted: a fact is printed only if some column departs from it.
ORDINARY = {"Covariance": "nonrobust", "Weights": "none", "Penalty": "none", "Separation": "none"}
_NUMBERS = ["estimate", "std_err", "p_value", "ci_lower", "ci_upper"]
# Levels of an index whose values speak for themselves.
_PLAIN_LEVELS = ("term", "variable", "contrast")

Row = tuple[str, str]  # the heading of its group, and its own name


class TableColumn(NamedTuple):
    """One model's part of the table."""

    estimates: pd.DataFrame  # `_NUMBERS` and a "note", by each row's heading and name in print
    facts: dict[str, str]  # for the foot of the table
    notes: list[str]
    shrunk: bool  # by a penalty, and so without p values


def column_of(name: str, item: Any, eform: bool, alpha: float) -> TableColumn:
    """Read what the user gave as `fits[name]`. `eform` is for coefficients alone."""
    if isinstance(item, ClassResults):
        return _of_coefficients(item, eform, alpha)
    if isinstance(item, Margins):
        return _of_margins(item, alpha)
    if isinstance(item, OddsRatios):
        return _of_ratios(item, alpha)
    raise TypeError(
        f"fits[{name!r}] is a {type(item).__name__}; give a fit, or what its margins, get_margeff "
        "or odds_ratios returns"
    )


def _of_coefficients(results: ClassResults, eform: bool, alpha: float) -> TableColumn:
    fitted, frame = fitted_of(results), results.summary_frame(alpha, eform=eform)
    table = frame.rename(columns={fitted.ratio_words.column if eform else "coef": "estimate"})
    places = (fitted.printed_place(tuple(label), term) for *label, term in table.index)
    design = fitted.info.design
    # The coefficient of a varying column is measured against no class.
    varying = {name for at, name in enumerate(design.column_names) if design.varies(at)}
    rows = [(head if name in varying else head + fitted.versus, name) for head, name in places]
    scale = "log odds" if fitted.family.has_log_odds else "coefficients"
    kind = fitted.ratio_words.in_full if eform else scale
    column = _column(fitted, table, rows, kind, sentences(fitted.record.cautions))
    return column._replace(facts=column.facts | _fit_statistics(results))


def _of_margins(margins: Margins, alpha: float) -> TableColumn:
    fitted, table = fitted_of(margins.results), margins.tidy(alpha)[_NUMBERS].copy()
    if margins.kind in LEVELS:  # that one is zero is no hypothesis
        table["p_value"] = np.nan
    rows = _rows_in_words(fitted, margins.summary_frame().index, {})
    return _column(fitted, table, rows, heading_of(margins), margins.notes)


def _of_ratios(ratios: OddsRatios, alpha: float) -> TableColumn:
    fitted, words = ratios.fitted, ratios.fitted.ratio_words
    table = ratios.summary_frame(alpha).rename(columns={words.column: "estimate"})
    # The headings name the base, which keeps apart the rows of fits with different references.
    names = fitted.odds_names(ratios.pairs)
    rows = _rows_in_words(fitted, table.index, dict(zip(names.keys, names.headings, strict=True)))
    return _column(fitted, table, rows, words.in_full, ratios.notes)


def _column(
    fitted: Fitted, table: pd.DataFrame, rows: list[Row], kind: str, notes: list[str]
) -> TableColumn:
    """Add what holds for any estimates of this fit. `kind` says what they are."""
    if fitted.validity.sampling_weights and fitted.record.covariance.trusts_the_model:
        notes = [*notes, "With sampling weights these nonrobust errors are not valid."]
    estimates = table[_NUMBERS].assign(note=table.get("note", ""))
    shrunk = fitted.validity.shrunk_by is not None
    if shrunk:
        estimates["p_value"] = np.nan
    printed = [(one_line(heading), one_line(name)) for heading, name in rows]
    estimates.index = pd.MultiIndex.from_tuples(printed, names=["class", "term"])
    return TableColumn(estimates, {"Estimate": kind} | _facts(fitted), notes, shrunk)


def _rows_in_words(fitted: Fitted, index: pd.Index, headings: Mapping[Any, str]) -> list[Row]:
    """Head each row by its class, or that class's entry in `headings`, and name it by the rest."""
    outcome, predictors = fitted.info.outcome, fitted.info.design.predictors
    if index.nlevels == 1:
        return [("", f"{outcome.heading} = {cls}") for cls in index]
    rows: list[Row] = []
    for cls, *values in index:
        parts = []
        for name, value in zip(index.names[1:], values, strict=True):
            if name in predictors and not (name in _PLAIN_LEVELS and isinstance(value, str)):
                value = in_words(predictors[name], value, TYPED_DIGITS)
            parts.append(value if name in _PLAIN_LEVELS else f"{name} = {value}")
        rows.append((headings.get(cls, f"{outcome.heading} = {cls}"), one_line(tuple(parts))))
    return rows


def _facts(fitted: Fitted) -> dict[str, str]:
    covariance = fitted.record.covariance
    facts = {
        "Model": fitted.model_kind,
        "Observations": f"{fitted.sample_size:,.10g}",
        "Weights": ", ".join(fitted.info.weight_kinds) or "none",
        "Covariance": covariance.label,
        **{name: f"{v:,}" if isinstance(v, int) else v for name, v in covariance.facts},
        "Penalty": fitted.record.penalty.label,
        "Separation": fitted.separation_kind or "",
    }
    return {name: one_line(value) for name, value in facts.items()}


def _fit_statistics(results: ClassResults) -> dict[str, str]:
    """Blank where the fit has none, as after pooling; the criteria are those of `compare`."""
    fitted = fitted_of(results)
    validity = fitted.validity
    name = "Log pseudo-likelihood" if validity.needs_rao_scott else "Log-likelihood"
    statistics = {name: results.llf}
    if fitted.has_criteria:
        design = "" if validity.covariance.design_trace is None else " (design)"
        statistics |= {f"AIC{design}": results.aic, f"BIC{design}": results.bic}
    return {name: f"{value:.1f}" for name, value in statistics.items() if np.isfinite(value)}
