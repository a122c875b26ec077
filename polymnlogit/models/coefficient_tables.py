"""The coefficients of any family as a table, and in print."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import one_of, significance
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import warn
from polymnlogit.design.wording import Vocabulary, short_name
from polymnlogit.inference.columns import BOUNDS, exponentiated, for_print
from polymnlogit.inference.derived import linear_functions
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.intervals import profile_table
from polymnlogit.inference.pooling import missing_information
from polymnlogit.inference.shrunk_factors import shrunk_factors
from polymnlogit.models.summary import Table, term_names
from polymnlogit.parameters.map import slot_arrays

# Beyond this many columns, a shrunk term's effects would bury the rest of a summary.
_MOST_PRINTED_EFFECTS = 50


# The kinds of interval, and what the summary says of each.
METHOD_NOTES = {
    "wald": [],
    "profile": [
        "The intervals and p values come from the profile likelihood (penalised, for Firth). z is "
        "the signed root of the likelihood ratio."
    ],
    "percentile": ["The intervals are percentiles of the bootstrap's replicates."],
}


def coefficient_table(
    fitted: Fitted, limits: Callable[[], Array], alpha: float, eform: bool, method: str
) -> pd.DataFrame:
    """The named columns, those of any pooling, and a "note". `limits` are under separation."""
    if eform and not fitted.family.has_log_odds:
        raise ValueError(
            "eform=True needs coefficients that are log odds, and this model's are not; use "
            "margins, and contrast them with scale='ratio'"
        )
    warn_of_bias(fitted)
    table = _wald_table(fitted, limits, alpha)
    if one_of(method, "method", METHOD_NOTES) == "profile":
        table = profile_table(fitted, table, alpha)
    elif method == "percentile":
        table[BOUNDS] = percentile_intervals(fitted, alpha)
    if fitted.record.members:
        for name, column in pooling_table(fitted).items():
            table.insert(table.columns.get_loc("note"), name, column.to_numpy())
    return exponentiated(table) if eform else table


def warn_of_bias(fitted: Fitted) -> None:
    """Where intervals are shown, and not at the fit, which may be only for predictions."""
    for doubt in fitted.validity.bias_doubts:
        warn(doubt)


def pooling_table(fitted: Fitted) -> pd.DataFrame:
    """Each pooled coefficient's degrees of freedom, and its fraction of missing information."""
    derived = linear_functions(fitted, fitted.parameters.jacobian)
    df = np.asarray(derived.wald.df)
    columns = {"df": df, "fmi": missing_information(derived.missing_share, df)}
    return pd.DataFrame(columns, fitted.index).where(
        pd.Series(fitted.errors > 0, fitted.index), axis=0
    )


def percentile_intervals(fitted: Fitted, alpha: float) -> Array:
    """The bounds (coefficients, 2) from the quantiles of a bootstrap's estimates."""
    draws, tail = fitted.record.covariance.draws, significance(alpha) / 2
    if draws is None:
        raise ValueError("percentile intervals need a fit with cov_type='bootstrap'")
    if fitted.validity.approximate_tests:
        raise ValueError(
            "percentile intervals leave out the bias of smoothing and shrinking, and cover too "
            "seldom; use method='wald', which allows for it"
        )
    coefficients = np.array([fitted.parameters.reported(draw) for draw in draws])
    # The (n + 1) p-th smallest of n draws has the chance p of lying above the next.
    if len(draws) < (needed := math.ceil(1 / tail) - 1):
        warn(
            f"the whole range of {len(draws)} replicates covers only "
            f"{(len(draws) - 1) / (len(draws) + 1):.1%} of the time. For this level, raise n in "
            f"cov_kwds to at least {needed:,}"
        )
    bounds = np.quantile(coefficients, [tail, 1 - tail], axis=0, method="weibull").T
    return np.where(np.isnan(fitted.errors)[:, None], np.nan, bounds)


def _wald_table(fitted: Fitted, limits: Callable[[], Array], alpha: float) -> pd.DataFrame:
    """With a diverging coefficient's limit in its place, and a last column of remarks."""
    fit, estimates = fitted.record, fitted.params
    diverging = fit.estimate.diverges(fit.parameters.jacobian)
    if diverging.any():
        estimates = np.where(diverging, limits(), estimates)
    table = replace(fitted.wald, values=estimates).table(fitted.index, alpha)
    specification, remarks = fitted.structure, np.full(len(table), "", dtype=object)
    remarks[[at for vector, _ in specification.equalities for at in vector]] = "constrained"
    remarks[list(specification.tied)] = "tied"
    remarks[[not row for row in fit.parameters.rows]] = "fixed"
    if not fit.penalty.has_errors:
        remarks[estimates == 0] = "zero"
    remarks[list(fit.parameters.omitted)] = "omitted"
    remarks[diverging] = "diverges"
    return table.assign(note=remarks)


def exponent_tables(
    fitted: Fitted,
    table: pd.DataFrame,
    yname: str | None,
    xname: Sequence[str] | None,
    alpha: float,
    eform: bool,
) -> list[Table]:
    """The `coefficient_table` in print, exponent by exponent. `xname` may also name each row."""
    table, index = _printable(table), table.index
    if fitted.estimate.cov_root.is_missing:
        table = table.filter(["estimate", "note"])
    table = for_print(table, fitted.wald, alpha, fitted.ratio_words.heading if eform else "coef")
    columns, terms = slot_arrays(fitted.parameters.slots)[1], fitted.info.design.column_names
    if xname is not None and len(xname) == len(table) != len(terms):
        names = list(xname)
    else:
        own = _short_names(fitted) if xname is None else term_names(xname, terms)
        names = np.array(own, dtype=object)[columns].tolist()
    hidden = [at for term in unprinted_terms(fitted).values() for at in term]
    rows_under: dict[str, list[int]] = {}
    for at in np.flatnonzero(~np.isin(columns, hidden)).tolist():
        *label, term = index[at]
        heading, name = fitted.printed_place(tuple(label), term, yname)
        rows_under.setdefault(heading, []).append(at)
        if name != term:
            names[at] = name
    table.index = names
    return [(heading, table.iloc[rows]) for heading, rows in rows_under.items()]


def _short_names(fitted: Fitted) -> list[str]:
    design = fitted.info.design
    wordy = [name for name in design.column_names if "(" in name and "[" in name]
    pieces = Vocabulary(design).read(wordy) if wordy else {}
    return [short_name(pieces[name]) if name in pieces else name for name in design.column_names]


def unprinted_terms(fitted: Fitted) -> dict[str, Sequence[int]]:
    """The shrunk factors and the long shrunk terms, with their columns."""
    shrunk, factors = fitted.record.penalty.shrunk_std, shrunk_factors(fitted)
    return {
        name: columns
        for side in fitted.info.design.right_sides
        for name, columns in side.items()
        if name in factors or name in shrunk and len(columns) > _MOST_PRINTED_EFFECTS
    }


def _printable(table: pd.DataFrame) -> pd.DataFrame:
    """A coefficient table with words for limits, and the column "note" only if it has any."""
    table, estimates = table.copy(), table["estimate"].astype(object)
    for at in np.flatnonzero(table["note"] == "diverges"):
        limit = estimates.iloc[at]
        estimates.iloc[at] = "undetermined" if np.isnan(limit) else f"{limit:+g}".replace("+0", "0")
    table["estimate"] = estimates
    is_held = table["note"].isin(["fixed", "omitted"]).to_numpy()
    table.loc[is_held, table.columns.drop(["estimate", "note"])] = np.nan
    table["note"] = table["note"].replace("diverges", "")
    return table if table["note"].any() else table.drop(columns="note")
