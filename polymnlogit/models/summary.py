"""The one builder of summaries. Each family supplies its own facts, tables and notes."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from polymnlogit.common.messages import listing, rows_phrase
from polymnlogit.inference.fitted import Fitted
from polymnlogit.penalties.base import Penalty
from polymnlogit.reports.summary import Summary
from polymnlogit.training.data import DataInfo

Fact = tuple[str, object]
Table = tuple[str, pd.DataFrame]


def summarize(
    fitted: Fitted,
    title: str,
    yname: str | None,
    *,
    about_fit: Sequence[Fact],
    statistics: Sequence[Fact],
    tables: Sequence[Table],
    notes: Sequence[str],
    about_outcome: Sequence[Fact] = (),
    about_rows: Sequence[Fact] = (),
    last_notes: Sequence[str] = (),
) -> Summary:
    """A family's parts, among those that describe the data."""
    info = fitted.info
    facts = [
        ("Dep. Variable", yname or info.outcome.name),
        *about_outcome,
        ("Targets", _kind_of_targets(fitted)),
        ("Weights", info.weights_in_words),
        *about_fit,
        ("No. Observations", info.observations),
        *about_rows,
        *fitted.record.covariance.facts,
        ("Rows dropped", info.dropped.missing + info.dropped.weightless),
        ("Free parameters", fitted.n_parameters),
        *statistics,
    ]
    return Summary(title, facts, tables, [*notes, *_data_notes(info), *last_notes])


def term_names(xname: Sequence[str] | None, terms: Sequence[str]) -> list[str]:
    """The user's names for the terms, or else their own."""
    if xname is not None and len(xname) != len(terms):
        raise ValueError(f"xname has {len(xname)} names; give one for each of {list(terms)}")
    return list(terms if xname is None else xname)


def penalty_facts(penalty: Penalty) -> list[Fact]:
    """For the head of a summary that names a penalty only if there is one."""
    return [("Penalty", penalty.label)] if penalty.shrinks else []


def _kind_of_targets(fitted: Fitted) -> str:
    if fitted.info.outcome.target_columns is None:
        return "labels"
    return "fractions" if fitted.totals.fractional else "counts"


def _data_notes(info: DataInfo) -> list[str]:
    dropped, notes = info.dropped, []
    if dropped.missing:
        causes = [
            f"{name}: {n:,}" for name, n in dropped.missing_by_column + dropped.undefined_by_term
        ]
        notes.append(
            f"{rows_phrase(dropped.missing)} dropped for missing values ({'; '.join(causes)})."
        )
    if dropped.weightless:
        notes.append(f"{rows_phrase(dropped.weightless)} dropped for zero weight.")
    if info.n_forced:
        notes.append(
            f"Only one class is available in {rows_phrase(info.n_forced)}. Such a row counts as an "
            "observation, but tells nothing of the coefficients."
        )
    if info.outcome.dropped:
        notes.append(f"Classes dropped for having no rows: {listing(info.outcome.dropped)}.")
    if not info.nobs.is_integer() or info.nobs < info.n_rows:
        notes.append(
            "freq_weights count rows, but these are not whole numbers. If they are sampling "
            "weights, pass them as weights=, or the standard errors are wrong."
        )
    if info.offsets and info.offset_loadings is not None:
        notes.append("An offset is added to the linear predictor.")
    elif info.offsets:
        classes = [info.outcome.classes[position] for position in info.offsets]
        notes.append(f"An offset enters the exponent of {listing(classes)}.")
    return notes
