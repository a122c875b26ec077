"""The parts of a summary that describe the data, the same for every model."""

from __future__ import annotations

from typing import Any

from polymnlogit.design.notices import listing, rows_phrase
from polymnlogit.design.sample import Facts


def kind_of_targets(facts: Facts, fractional: bool) -> str:
    if facts.outcome.target_columns is None:
        return "labels"
    return "fractions" if fractional else "counts"


def data_facts(results: Any, yname: str | None = None) -> list[tuple[str, object]]:
    facts: Facts = results.model._facts
    return [
        ("Dep. Variable", yname or facts.outcome.name),
        ("Targets", kind_of_targets(facts, results._totals.fractional)),
        ("Weights", ", ".join(facts.weight_kinds) or "none"),
        ("No. Observations", results.nobs),
        ("Rows dropped", facts.dropped.missing + facts.dropped.weightless),
    ]


def data_notes(facts: Facts) -> list[str]:
    dropped, notes = facts.dropped, []
    if dropped.missing:
        causes = [
            f"{name}: {n:,}" for name, n in dropped.missing_by_column + dropped.undefined_by_term
        ]
        notes.append(
            f"{rows_phrase(dropped.missing)} dropped for missing values ({'; '.join(causes)})."
        )
    if dropped.weightless:
        notes.append(f"{rows_phrase(dropped.weightless)} dropped for zero weight.")
    if facts.outcome.dropped:
        notes.append(f"Classes dropped for having no rows: {listing(facts.outcome.dropped)}.")
    if not facts.nobs.is_integer() or facts.nobs < facts.n_rows:
        notes.append(
            "freq_weights count rows, but these are not whole numbers. If they are sampling "
            "weights, pass them as weights=, or the standard errors are wrong."
        )
    if facts.offsets:
        classes = [facts.outcome.classes[position] for position in facts.offsets]
        notes.append(f"An offset enters the exponent of {listing(classes)}.")
    return notes
