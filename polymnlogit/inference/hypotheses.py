"""Wald tests, as statsmodels' result objects."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.contrast import ContrastResults, WaldTestResults
from statsmodels.tools.sm_exceptions import InvalidTestWarning

from polymnlogit.common.messages import listing, warn
from polymnlogit.design.rational import as_sparse, combine
from polymnlogit.inference.logit import FittedLogit
from polymnlogit.inference.wald import Wald
from polymnlogit.parameters.constraints import Equality, read_equalities

_DIVERGING = (
    "the hypothesis involves a coefficient that diverges under separation, so it has no Wald "
    "test; use compare_lr_test, conf_int(method='profile') or penalty='firth'"
)


def _check_testable(fitted: FittedLogit, **covariances: Any) -> None:
    fitted.validity.require_wald_tests()
    for name in (name for name, value in covariances.items() if value is not None):
        raise NotImplementedError(
            f"{name} is not supported, as tests run in the working basis; choose the covariance "
            "with fit(cov_type=...)"
        )


def _warn_of_no_statistic(fitted: FittedLogit) -> None:
    singular = "the covariance of the restrictions is singular: test fewer, or use more clusters"
    warn(singular if fitted.estimate.cone is None else _DIVERGING, InvalidTestWarning)


def t_test(fitted: FittedLogit, hypothesis: Any, cov_p: Any, use_t: Any) -> ContrastResults:
    """Each linear hypothesis on its own."""
    _check_testable(fitted, cov_p=cov_p)
    equalities = read_equalities(hypothesis, fitted.names, "r_matrix")
    parameters, estimate = fitted.parameters, fitted.estimate
    rows = as_sparse(
        [combine(vector, parameters.rows) for vector, _ in equalities], parameters.size
    )
    fixed = [sum(f * parameters.fixed.get(at, 0) for at, f in v.items()) for v, _ in equalities]
    diverging = estimate.diverges(rows)
    if diverging.any():
        warn(_DIVERGING, InvalidTestWarning)
    effects = np.where(diverging, np.nan, rows @ estimate.point + np.array(fixed, dtype=float))
    errors = estimate.linear_errors(rows)
    errors[[bool(v) and v.keys() <= set(parameters.omitted) for v, _ in equalities]] = np.nan
    z = Wald(effects - np.array([value for _, value in equalities], dtype=float), errors).statistics
    if use_t:
        return ContrastResults(
            effect=effects, t=z, sd=errors, df_denom=fitted.validity.denominator_df
        )
    return ContrastResults(
        effect=effects,
        statistic=z,
        sd=errors,
        df_denom=fitted.validity.denominator_df,
        distribution="norm",
    )


def _statistic(fitted: FittedLogit, equalities: Sequence[Equality]) -> tuple[float, int]:
    matrix, values = fitted.parameters.restrictions(equalities)
    if not len(matrix):
        return np.nan, 0
    return fitted.estimate.wald_statistic(matrix, values), len(matrix)


def wald_test(
    fitted: FittedLogit,
    hypothesis: Any,
    use_f: Any,
    df_constraints: Any,
    **covariances: Any,
) -> ContrastResults:
    """Linear hypotheses jointly."""
    _check_testable(fitted, **covariances)
    statistic, count = _statistic(fitted, read_equalities(hypothesis, fitted.names, "r_matrix"))
    if not count:
        raise ValueError("the model already imposes this hypothesis, so there is nothing to test")
    if np.isnan(statistic):
        _warn_of_no_statistic(fitted)
    count = count if df_constraints is None else df_constraints
    if use_f and fitted.validity.denominator_df <= 0:
        raise ValueError("there are no residual degrees of freedom for an F test; use wald_test")
    if use_f:
        return ContrastResults(
            F=statistic / count, df_denom=fitted.validity.denominator_df, df_num=count
        )
    return ContrastResults(
        chi2=statistic, df_denom=count, statistic=statistic, distribution="chi2", distargs=(count,)
    )


def wald_test_terms(
    fitted: FittedLogit, skip_single: bool, extra_constraints: Any, combine_terms: Any
) -> WaldTestResults:
    """That each term is zero in all classes."""
    _check_testable(fitted)
    parameters, terms = fitted.parameters, dict(fitted.model.specification.terms)
    if skip_single:
        terms = {
            t: at for t, at in terms.items() if len({parameters.slots[a].column for a in at}) > 1
        }
    for part in [combine_terms] if isinstance(combine_terms, str) else combine_terms or ():
        every = fitted.model.specification.terms
        terms[part] = tuple(at for term, slots in every.items() if part in term for at in slots)
        if not terms[part]:
            raise ValueError(f"combine_terms has {part!r}, which is in none of {listing(every)}")
    # A coefficient that the model fixes at another value is no part of its term's test.
    tests = {
        term: [({at: Fraction(1)}, Fraction(0)) for at in slots if parameters.rows[at]]
        for term, slots in terms.items()
    }
    for name, hypothesis in extra_constraints or ():
        tests[name] = read_equalities(hypothesis, fitted.names, "extra_constraints")
    rows = []
    for equalities in tests.values():
        try:
            statistic, count = _statistic(fitted, equalities)
        except ValueError:  # the constraints do not allow the whole term to vanish
            statistic, count = np.nan, 0
        rows.append((statistic, stats.chi2.sf(statistic, count), count))
    table = pd.DataFrame(rows, list(tests), ["statistic", "pvalue", "df_constraint"])
    if (table["statistic"].isna() & (table["df_constraint"] > 0)).any():
        _warn_of_no_statistic(fitted)
    return WaldTestResults(None, "chi2", None, table=table)
