"""Wald and likelihood-ratio tests, as statsmodels' result objects."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.contrast import ContrastResults, WaldTestResults
from statsmodels.tools.sm_exceptions import InvalidTestWarning

from polymnlogit.design.constraints import Equality, read_equalities
from polymnlogit.design.exact import as_sparse, combine
from polymnlogit.design.notices import listing, warn
from polymnlogit.execution.threads import threads
from polymnlogit.inference.estimate import z_values
from polymnlogit.inference.nesting import is_nested, same_rows

if TYPE_CHECKING:
    from polymnlogit.models.logit_results import PolyMNLogitResults

_DIVERGING = (
    "the hypothesis involves a coefficient that diverges under separation, so it has no Wald "
    "test; use compare_lr_test, conf_int(method='profile') or penalty='firth'"
)


def _check_testable(results: PolyMNLogitResults, **covariances: Any) -> None:
    if results._fit.penalty == "ridge":
        raise ValueError("ridge estimates are biased, and have no tests; fit without the penalty")
    for name in (name for name, value in covariances.items() if value is not None):
        raise NotImplementedError(
            f"{name} is not supported, as tests run in the working basis; choose the covariance "
            "with fit(cov_type=...)"
        )


def _denominator(results: PolyMNLogitResults) -> float:
    return results.df_resid if results._fit.n_groups is None else results._fit.n_groups - 1


def _warn_of_no_statistic(results: PolyMNLogitResults) -> None:
    singular = "the covariance of the restrictions is singular: test fewer, or use more clusters"
    warn(singular if results._fit.estimate.cone is None else _DIVERGING, InvalidTestWarning)


def t_test(results: PolyMNLogitResults, hypothesis: Any, cov_p: Any, use_t: Any) -> ContrastResults:
    _check_testable(results, cov_p=cov_p)
    equalities = read_equalities(hypothesis, results.model._names, "r_matrix")
    parameters, estimate = results._fit.parameters, results._fit.estimate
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
    z = z_values(effects - np.array([value for _, value in equalities], dtype=float), errors)
    if use_t:
        return ContrastResults(effect=effects, t=z, sd=errors, df_denom=_denominator(results))
    return ContrastResults(
        effect=effects, statistic=z, sd=errors, df_denom=_denominator(results), distribution="norm"
    )


def _statistic(results: PolyMNLogitResults, equalities: Sequence[Equality]) -> tuple[float, int]:
    matrix, values = results._fit.parameters.restrictions(equalities)
    return results._fit.estimate.wald_statistic(matrix, values) if len(matrix) else np.nan, len(
        matrix
    )


def wald_test(
    results: PolyMNLogitResults,
    hypothesis: Any,
    use_f: Any,
    df_constraints: Any,
    **covariances: Any,
) -> ContrastResults:
    _check_testable(results, **covariances)
    statistic, count = _statistic(
        results, read_equalities(hypothesis, results.model._names, "r_matrix")
    )
    if not count:
        raise ValueError("the model already imposes this hypothesis, so there is nothing to test")
    if np.isnan(statistic):
        _warn_of_no_statistic(results)
    count = count if df_constraints is None else df_constraints
    if use_f and _denominator(results) <= 0:
        raise ValueError("there are no residual degrees of freedom for an F test; use wald_test")
    if use_f:
        return ContrastResults(F=statistic / count, df_denom=_denominator(results), df_num=count)
    return ContrastResults(
        chi2=statistic, df_denom=count, statistic=statistic, distribution="chi2", distargs=(count,)
    )


def wald_test_terms(
    results: PolyMNLogitResults, skip_single: bool, extra_constraints: Any, combine_terms: Any
) -> WaldTestResults:
    _check_testable(results)
    parameters, terms = results._fit.parameters, dict(results.model._specification.terms)
    if skip_single:
        terms = {t: at for t, at in terms.items() if len({parameters.slots[a][1] for a in at}) > 1}
    for part in [combine_terms] if isinstance(combine_terms, str) else combine_terms or ():
        every = results.model._specification.terms
        terms[part] = tuple(at for term, slots in every.items() if part in term for at in slots)
        if not terms[part]:
            raise ValueError(f"combine_terms has {part!r}, which is in none of {listing(every)}")
    # A coefficient that the model fixes at another value is no part of its term's test.
    tests = {
        term: [({at: Fraction(1)}, Fraction(0)) for at in slots if parameters.rows[at]]
        for term, slots in terms.items()
    }
    for name, hypothesis in extra_constraints or ():
        tests[name] = read_equalities(hypothesis, results.model._names, "extra_constraints")
    rows = []
    for equalities in tests.values():
        try:
            statistic, count = _statistic(results, equalities)
        except ValueError:  # the constraints do not allow the whole term to vanish
            statistic, count = np.nan, 0
        rows.append((statistic, stats.chi2.sf(statistic, count), count))
    table = pd.DataFrame(rows, list(tests), ["statistic", "pvalue", "df_constraint"])
    if (table["statistic"].isna() & (table["df_constraint"] > 0)).any():
        _warn_of_no_statistic(results)
    return WaldTestResults(None, "chi2", None, table=table)


def compare_lr_test(full: PolyMNLogitResults, restricted: Any) -> tuple[float, float, int]:
    if not isinstance(restricted, type(full)):
        raise TypeError("restricted must be the results of another PolyMNLogit fit")
    for results in (full, restricted):
        if results.model._facts.has_sampling_weights:
            raise ValueError(
                "with sampling weights the likelihood ratio is not chi-squared; use wald_test"
            )
        if results._fit.penalty or not results._fit.maximum.at_supremum:
            raise ValueError(
                "a likelihood-ratio test needs two unpenalised fits that converged; use wald_test"
            )
        results.model._sample.require_memory("compare_lr_test, which checks nesting row by row,")
    with threads():
        blocks = same_rows(restricted.model._sample, full.model._sample)
        if blocks is None:
            raise ValueError(
                f"the fits are not on the same rows, outcomes and weights (nobs {full.nobs:,} and "
                f"{restricted.nobs:,}); drop incomplete rows first, and fit both to the rest"
            )
        maps = [results._fit.parameters.working for results in (restricted, full)]
        if maps[0].size >= maps[1].size or not is_nested(blocks[0], maps[0], blocks[1], maps[1]):
            raise ValueError(
                "restricted is not nested in this model with fewer parameters; call "
                "larger.compare_lr_test(smaller), or compare the fits by AIC or BIC"
            )
    if full._fit.cov_type != "nonrobust" or full._fit.totals.fractional:
        warn(
            "the likelihood-ratio test assumes independent multinomial rows; with a robust "
            "covariance or fractional targets use wald_test",
            InvalidTestWarning,
        )
    elif full._fit.estimate.cone is not None:
        warn("under separation the chi-squared p value is only a rough guide", InvalidTestWarning)
    statistic, count = max(2 * (full.llf - restricted.llf), 0.0), maps[1].size - maps[0].size
    return statistic, float(stats.chi2.sf(statistic, count)), count
