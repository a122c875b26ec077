"""The summary of a multinomial logit: its facts, a table for each class, and its notes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from polymnlogit.inference.estimate import wald_table
from polymnlogit.models.describing import data_facts, data_notes
from polymnlogit.reports.summary import Summary

if TYPE_CHECKING:
    from polymnlogit.models.logit_results import PolyMNLogitResults

# Cluster standard errors tend to be too small with fewer clusters than this.
_FEW_CLUSTERS = 30


def coefficient_table(results: PolyMNLogitResults, alpha: float, eform: bool) -> pd.DataFrame:
    """With a diverging coefficient's limit in its place, and a last column of remarks."""
    fit, estimates = results._fit, results.params
    diverging = fit.estimate.diverges(fit.parameters.jacobian)
    if diverging.any():
        estimates = estimates.where(~diverging, results.separation.limits.to_numpy())
    table = wald_table(estimates, results.bse, alpha)
    if fit.penalty == "ridge":
        table[["z", "P>|z|"]] = np.nan
    if eform:
        with np.errstate(over="ignore"):
            table.iloc[:, [0, 4, 5]] = np.exp(table.iloc[:, [0, 4, 5]])
        table["std err"] *= table["coef"]
        table = table.rename(columns={"coef": "RRR"})
    structure, remarks = results.model._specification, np.full(len(table), "", dtype=object)
    remarks[[at for vector, _ in structure.equalities for at in vector]] = "constrained"
    remarks[list(structure.tied)] = "tied"
    remarks[[not row for row in fit.parameters.rows]] = "fixed"
    remarks[list(fit.parameters.omitted)] = "omitted"
    remarks[diverging] = "diverges"
    return table.assign(note=remarks)


def summarize(
    results: PolyMNLogitResults,
    yname: str | None,
    xname: Sequence[str] | None,
    title: str | None,
    alpha: float,
    eform: bool,
    more_notes: Sequence[str],
) -> Summary:
    table, model = coefficient_table(results, alpha, eform), results.model
    estimates = table.iloc[:, 0].astype(object)
    for at in np.flatnonzero(table["note"] == "diverges"):
        value = estimates.iloc[at]
        estimates.iloc[at] = "undetermined" if np.isnan(value) else f"{value:+g}".replace("+0", "0")
    table[table.columns[0]] = estimates
    table.loc[table["note"].isin(["fixed", "omitted"]).to_numpy(), table.columns[1:6]] = np.nan
    table["note"] = table["note"].replace("diverges", "")
    unused = ["z", "P>|z|"] if results._fit.penalty == "ridge" else []
    table = table.drop(columns=unused if table["note"].any() else [*unused, "note"])

    classes, columns = map(np.array, zip(*model._specification.slots, strict=True))
    if xname is not None and len(xname) not in (len(model.exog_names), len(table)):
        raise ValueError(f"xname has {len(xname)} names; give one for each of {model.exog_names}")
    names = np.array(model.exog_names if xname is None else list(xname), dtype=object)
    table.index = names[columns] if len(names) == len(model.exog_names) else names
    outcome = yname or (
        model.endog_names if model._facts.outcome.target_columns is None else "class"
    )
    tables = [(f"{outcome} = {model.classes[c]}", table[classes == c]) for c in np.unique(classes)]
    title = title or "Polynomial Multinomial Logit Results"
    return Summary(title, _facts(results, yname), tables, [*_notes(results, eform), *more_notes])


def _facts(results: PolyMNLogitResults, yname: str | None) -> list[tuple[str, Any]]:
    fit, (outcome, targets, weights, nobs, dropped) = results._fit, data_facts(results, yname)
    penalty = {None: "none", "firth": "Firth", "ridge": f"ridge, alpha={fit.alpha or 0:g}"}[
        fit.penalty
    ]
    clusters = "" if fit.n_groups is None else f" ({fit.n_groups:,})"
    # Asking for a robust covariance says that the likelihood ratio's assumptions do not hold.
    chi_squared = fit.cov_type == "nonrobust" and not np.isnan(results.llr_pvalue)
    return [
        outcome,
        ("Reference class", str(results.reference)),
        targets,
        weights,
        ("Method", fit.method),
        ("Penalty", penalty),
        ("Covariance Type", fit.cov_type + clusters),
        ("Converged", str(results.converged)),
        ("Separation", results.separation.kind),
        nobs,
        dropped,
        ("Free parameters", results._n_parameters),
        ("Log-Likelihood", results.llf),
        ("LL-Null", results.llnull),
        ("LLR p-value", f"{results.llr_pvalue:.4g}" if chi_squared else "n/a"),
        ("Pseudo R-squ.", f"{round(results.prsquared, 4) + 0:.4f}"),
        ("AIC", results.aic),
        ("BIC", results.bic),
    ]


def _notes(results: PolyMNLogitResults, eform: bool) -> list[str]:
    fit = results._fit
    notes = [f"{text[0].upper()}{text[1:]}." for text in fit.cautions]
    if results.separation.kind != "none" and fit.penalty is None:
        notes += results.separation._paragraphs()
    elif results.separation.kind != "none":
        notes.append(
            f"Without the penalty, separation is {results.separation.kind}: the penalty, not the "
            "data, decides the size of some coefficients."
        )
    if fit.penalty == "firth":
        notes.append(
            "Firth's penalty (Jeffreys prior). The log-likelihood and standard errors are the "
            "unpenalised ones; conf_int(method='profile') is more accurate than these intervals."
        )
    if fit.penalty == "ridge":
        scale = "standardised" if fit.standardize else "reported"
        notes.append(
            f"Ridge penalty on the {scale} coefficients. They are shrunk toward zero, so there are "
            "no p values, and the errors and intervals leave that bias out. AIC and BIC count "
            "every coefficient in full."
        )
    if fit.totals.fractional:
        advice = (
            ", as used here."
            if fit.cov_type != "nonrobust"
            else (": use cov_type='HC0', unless var_weights holds their numbers of trials.")
        )
        notes.append(f"With fractional targets a robust covariance is the appropriate one{advice}")
    facts = results.model._facts
    if fit.cov_type == "nonrobust" and facts.has_sampling_weights:
        notes.append("With sampling weights these nonrobust errors are not valid; use 'HC0'.")
    if facts.outcome.target_columns is not None and not fit.totals.fractional:
        notes.append(
            f"The counts total {fit.totals.class_totals.sum():,.10g}. The number of observations, "
            "the residual degrees of freedom and BIC count rows."
        )
    if fit.n_groups is not None and fit.n_groups < _FEW_CLUSTERS:
        notes.append(f"With only {fit.n_groups} clusters the standard errors may be too small.")
    if eform:
        notes.append("RRR is exp(coef), the relative-risk ratio against the reference class.")
    return notes + data_notes(facts)
