"""The tables and notes of a multinomial logit's summary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from polymnlogit.common.messages import sentences
from polymnlogit.inference.columns import for_print
from polymnlogit.inference.logit import FittedLogit
from polymnlogit.models.summary import Table, printable, term_names
from polymnlogit.postestimation.separation.report import paragraphs, separation_of

# Beyond this many columns, a shrunk term's effects would bury the rest of a summary.
_MOST_PRINTED_EFFECTS = 50


def coefficient_table(fitted: FittedLogit, alpha: float) -> pd.DataFrame:
    """With a diverging coefficient's limit in its place, and a last column of remarks."""
    fit, estimates = fitted.record, fitted.params
    diverging = fit.estimate.diverges(fit.parameters.jacobian)
    if diverging.any():
        estimates = np.where(diverging, separation_of(fitted).limits, estimates)
    table = replace(fitted.wald, values=estimates).table(fitted.index, alpha)
    specification, remarks = fitted.model.specification, np.full(len(table), "", dtype=object)
    remarks[[at for vector, _ in specification.equalities for at in vector]] = "constrained"
    remarks[list(specification.tied)] = "tied"
    remarks[[not row for row in fit.parameters.rows]] = "fixed"
    if not fit.penalty.has_errors:
        remarks[estimates == 0] = "zero"
    remarks[list(fit.parameters.omitted)] = "omitted"
    remarks[diverging] = "diverges"
    return table.assign(note=remarks)


def class_tables(
    fitted: FittedLogit,
    table: pd.DataFrame,
    yname: str | None,
    xname: Sequence[str] | None,
    alpha: float,
    eform: bool,
) -> list[Table]:
    """The `coefficient_table` in print, class by class. `xname` may also name each row."""
    outcome, table = fitted.info.outcome, printable(table)
    if not fitted.record.penalty.has_errors:
        table = table.filter(["estimate", "note"])
    table = for_print(table, fitted.wald, alpha, "RRR" if eform else "coef")
    classes, columns = map(np.array, zip(*fitted.parameters.slots, strict=True))
    terms = fitted.info.design.column_names
    if xname is not None and len(xname) == len(table) != len(terms):
        table.index = list(xname)
    else:
        table.index = np.array(term_names(xname, terms), dtype=object)[columns]
    heading = yname or outcome.heading
    shown = ~np.isin(columns, [at for term in _unprinted_terms(fitted).values() for at in term])
    return [
        (f"{heading} = {outcome.classes[at]}", table[shown & (classes == at)])
        for at in np.unique(classes[shown])
    ]


def _unprinted_terms(fitted: FittedLogit) -> dict[str, Sequence[int]]:
    """The long shrunk terms, with their columns."""
    shrunk = fitted.record.penalty.shrunk_std
    return {
        name: columns
        for side in fitted.info.design.right_sides
        for name, columns in side.items()
        if name in shrunk and len(columns) > _MOST_PRINTED_EFFECTS
    }


def fit_notes(fitted: FittedLogit, eform: bool) -> list[str]:
    fit, kind = fitted.record, fitted.separation_kind
    notes = sentences(fit.cautions)
    if kind not in (None, "none"):
        if fitted.validity.penalised:
            notes.append(
                "The part of the model that has no penalty separates the classes. shrink=True "
                "penalises all but the intercepts, and keeps every estimate finite."
            )
        # A penalised fit's report is not kept when its rows are removed.
        if fitted.model.rows is not None or not fitted.validity.penalised:
            notes += paragraphs(separation_of(fitted))
    notes += fit.penalty.notes
    if unprinted := _unprinted_terms(fitted):
        notes.append(f"The coefficients of {', '.join(unprinted)} are only in summary_frame().")
    if fit.totals.fractional:
        advice = (
            ", as used here."
            if not fit.covariance.trusts_the_model
            else (": use cov_type='HC0', unless var_weights holds their numbers of trials.")
        )
        notes.append(f"With fractional targets a robust covariance is the appropriate one{advice}")
    info = fitted.info
    if fit.covariance.trusts_the_model and info.has_sampling_weights:
        notes.append("With sampling weights these nonrobust errors are not valid; use 'HC0'.")
    if info.outcome.target_columns is not None and not fit.totals.fractional:
        notes.append(
            f"The counts total {fit.totals.class_totals.sum():,.10g}. The number of observations "
            "counts rows; the residual degrees of freedom and BIC count individuals."
        )
        if fit.covariance.kind in ("HC0", "HC1", "bootstrap") and fit.covariance.df is None:
            notes.append("This covariance takes the rows, not the individuals, as independent.")
    notes += fit.covariance.notes
    if eform:
        notes.append("RRR is exp(coef), the relative-risk ratio against the reference class.")
    return notes


def penalty_tables(fitted: FittedLogit) -> list[Table]:
    """What a penalty puts before the coefficients."""
    terms = fitted.record.penalty.term_table(fitted.estimate, fitted.validity.reference_df)
    return [] if terms is None else [("Terms", terms)]
