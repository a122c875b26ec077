"""Fits of the same rows, side by side."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from polymnlogit.execution.threads import threads
from polymnlogit.inference.nesting import is_nested, same_rows
from polymnlogit.models.logit_results import PolyMNLogitResults
from polymnlogit.models.results import ClassResults

# Sums over the same rows that agree this closely, relatively, differ by rounding alone.
_ROUNDING = 1e-9


def compare(fits: Mapping[Any, ClassResults] | Sequence[ClassResults]) -> pd.DataFrame:
    """A table with a row for each fit. They can be of any of the models, on the same rows.

    Parameters
    ----------
    fits : dict or list
        Results, by the names to show.

    Returns
    -------
    DataFrame
        `parameters` counts the free ones. `error` and `accuracy` are on the training rows, with
        their weights. `aic` and `bic` are NaN unless the fit maximised `llf`. `lr_stat`, `lr_df`
        and `lr_pvalue` test a multinomial logit against the row above, if that is nested in it
        and both have their rows in memory.
        The p value is NaN where the statistic is not chi-squared: under separation, and with
        sampling weights, fractional targets or a robust covariance. `separation` is the verdict,
        for fits that have one, and `converged` is False under separation.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> sides = ["selfLR", "selfLR + income"]
    >>> fits = {x: polymnlogit.PolyMNLogit.from_formula(f"vote ~ {x}", df).fit() for x in sides}
    >>> polymnlogit.compare(fits)["parameters"].to_dict()
    {'selfLR': 2, 'selfLR + income': 3}
    """
    named = dict(enumerate(fits)) if isinstance(fits, list | tuple) else fits
    if not isinstance(named, Mapping) or not named:
        raise TypeError("fits must be a dict or a list of results, as in {'linear': res1, ...}")
    rows, first, previous = [], next(iter(named)), None
    with threads():
        for name, results in named.items():
            if not isinstance(results, ClassResults):
                raise TypeError(
                    f"fits[{name!r}] is a {type(results).__name__}; give what the fit() of one of "
                    "this package's models returns"
                )
            if not _on_same_rows(named[first], results):
                raise ValueError(
                    f"fits {first!r} and {name!r} are not on the same rows, outcomes and weights "
                    f"(nobs {named[first].nobs:,} and {results.nobs:,}); drop incomplete rows "
                    "first, and fit all to the rest"
                )
            rows.append(_row(results, previous))
            previous = results
    return pd.DataFrame(rows, pd.Index(list(named), tupleize_cols=False))


def _row(results: Any, previous: Any) -> dict[str, Any]:
    counts, maximised = results.pred_table().to_numpy(), _maximised_likelihood(results)
    statistic, count, p_value = _likelihood_ratio(results, previous)
    return {
        "parameters": results._n_parameters,
        "error": results.error,
        "accuracy": np.trace(counts) / counts.sum(),
        "llf": results.llf,
        "aic": results.aic if maximised else np.nan,
        "bic": results.bic if maximised else np.nan,
        "lr_stat": statistic,
        "lr_df": count,
        "lr_pvalue": p_value,
        "separation": getattr(getattr(results, "separation", None), "kind", "not checked"),
        "converged": results.converged,
    }


def _maximised_likelihood(results: Any) -> bool:
    """Whether the objective is minus `llf`, with no penalty, other cost or density in it."""
    if isinstance(results, PolyMNLogitResults):
        return not results._fit.penalty and results._fit.maximum.at_supremum
    rounding = _ROUNDING * results._totals.class_totals.sum()
    return math.isclose(results.objective, -results.llf, abs_tol=rounding)


def _has_rows(results: Any) -> bool:
    return results.model._rows is not None and results.model._rows.in_memory


def _on_same_rows(one: Any, other: Any) -> bool:
    """Row by row where that is possible, and by the classes' totals always."""
    totals = [dict(zip(r.classes, r._totals.class_totals, strict=True)) for r in (one, other)]
    # Unlabelled rows take part in the rescaling of sampling weights, but not in these totals.
    scales = [r.model._facts.weight_scale for r in (one, other)]
    if totals[0].keys() != totals[1].keys() or not all(
        math.isclose(total / scales[0], totals[1][label] / scales[1], rel_tol=_ROUNDING)
        for label, total in totals[0].items()
    ):
        return False
    alike = one.classes == other.classes and one.model._facts.n_rows == other.model._facts.n_rows
    # Without a formula the rows may have no labels to match.
    if one is other or not alike or not all(_has_rows(r) and r.model.formula for r in (one, other)):
        return True
    return same_rows(one.model._sample, other.model._sample) is not None


def _likelihood_ratio(full: Any, restricted: Any) -> tuple[float, float, float]:
    pair, untested = (restricted, full), (np.nan, np.nan, np.nan)
    if not all(
        isinstance(r, PolyMNLogitResults) and _maximised_likelihood(r) and _has_rows(r)
        for r in pair
    ):
        return untested
    count = full._n_parameters - restricted._n_parameters
    blocks = same_rows(restricted.model._sample, full.model._sample) if count > 0 else None
    small, large = (results._fit.parameters.working for results in pair)
    if blocks is None or not is_nested(blocks[0], small, blocks[1], large):
        return untested
    statistic = max(2 * (full.llf - restricted.llf), 0.0)
    regular = full.converged and full.cov_type == "nonrobust" and not full._totals.fractional
    valid = regular and not full.model._facts.has_sampling_weights
    return statistic, count, stats.chi2.sf(statistic, count) if valid else np.nan
