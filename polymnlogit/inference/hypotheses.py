"""Wald tests, as statsmodels' result objects."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults, WaldTestResults
from statsmodels.tools.sm_exceptions import InvalidTestWarning

from polymnlogit.common.messages import FINITE_PENALTIES, listing, warn
from polymnlogit.covariance.eliminated import NO_ERRORS_OF_LEVELS
from polymnlogit.design.rational import as_sparse, combine
from polymnlogit.inference.derived import linear_functions
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.wald import JointTest, Wald
from polymnlogit.parameters.constraints import Equality, read_hypotheses
from polymnlogit.parameters.map import ContradictionError

_DIVERGING = (
    "the hypothesis involves a coefficient that diverges under separation, so it has no Wald "
    f"test; use compare_lr_test, conf_int(method='profile') or {FINITE_PENALTIES}"
)


def _check_testable(fitted: Fitted, **covariances: Any) -> None:
    fitted.validity.require_wald_tests()
    for name in (name for name, value in covariances.items() if value is not None):
        raise NotImplementedError(
            f"{name} is not supported, as tests run in the working basis; choose the covariance "
            "with fit(cov_type=...), or pass yours to with_covariance"
        )


def warn_of_doubts(tests: Iterable[JointTest]) -> None:
    """Once for each reason that `Validity` found why a test rejects too often."""
    for doubt in dict.fromkeys(test.doubt for test in tests if test.doubt):
        warn(doubt, InvalidTestWarning)


def _warn_of_unsound_tests(fitted: Fitted, tests: Sequence[JointTest]) -> None:
    warn_of_doubts(tests)
    singular = "the covariance of the restrictions is singular: test fewer, or use more clusters"
    if fitted.why_no_errors:
        warn(fitted.why_no_errors, InvalidTestWarning)
    elif any(test.df and np.isnan(test.statistic) for test in tests):
        if fitted.estimate.cov_root.is_partial:
            warn(NO_ERRORS_OF_LEVELS, InvalidTestWarning)
            return
        warn(singular if fitted.estimate.cone is None else _DIVERGING, InvalidTestWarning)


def _read(fitted: Fitted, hypothesis: Any, argument: str) -> list[Equality]:
    return read_hypotheses(hypothesis, fitted.names, fitted.structure.reference, argument)


def t_test(fitted: Fitted, hypothesis: Any, cov_p: Any, use_t: Any) -> ContrastResults:
    """Each linear hypothesis on its own."""
    _check_testable(fitted, cov_p=cov_p)
    equalities, parameters = _read(fitted, hypothesis, "r_matrix"), fitted.parameters
    rows = [combine(vector, parameters.rows) for vector, _ in equalities]
    fixed = [sum(f * parameters.fixed.get(at, 0) for at, f in v.items()) for v, _ in equalities]
    derived = linear_functions(fitted, as_sparse(rows, parameters.size), np.array(fixed, float))
    if fitted.why_no_errors:
        warn(fitted.why_no_errors, InvalidTestWarning)
    elif derived.open.any():
        warn(_DIVERGING, InvalidTestWarning)
    for doubt in derived.doubts:
        warn(doubt, InvalidTestWarning)
    effects, errors, df = derived.values, derived.errors, derived.wald.df
    errors[[bool(v) and v.keys() <= set(parameters.omitted) for v, _ in equalities]] = np.nan
    z = Wald(effects - np.array([value for _, value in equalities], dtype=float), errors).statistics
    own_df, residual_df = not np.isinf(df).all(), fitted.validity.denominator_df
    if own_df if use_t is None else use_t:
        return ContrastResults(
            effect=effects, t=z, sd=errors, df_denom=df if own_df else residual_df
        )
    return ContrastResults(
        effect=effects, statistic=z, sd=errors, df_denom=residual_df, distribution="norm"
    )


def _joint_test(fitted: Fitted, equalities: Sequence[Equality]) -> JointTest:
    matrix, values = fitted.parameters.restrictions(equalities)
    return linear_functions(fitted, matrix).joint_test(values, independent=True)


def joint_test_if_possible(fitted: Fitted, equalities: Sequence[Equality]) -> JointTest:
    """The Wald test, or NaN on no degrees of freedom if the model's constraints rule it out."""
    try:
        return _joint_test(fitted, equalities)
    except ContradictionError:
        return JointTest(np.nan, 0, fitted.validity.reference_df)


def wald_test(
    fitted: Fitted,
    hypothesis: Any,
    use_f: Any,
    df_constraints: Any,
    **covariances: Any,
) -> ContrastResults:
    """Linear hypotheses jointly."""
    _check_testable(fitted, **covariances)
    test = _joint_test(fitted, _read(fitted, hypothesis, "r_matrix"))
    if not test.df:
        raise ValueError("the model already imposes this hypothesis, so there is nothing to test")
    _warn_of_unsound_tests(fitted, [test])
    count, is_f = test.df if df_constraints is None else df_constraints, _is_f(test)
    chi2 = test.chi2
    if not (is_f if use_f is None else use_f):
        return JointTest(chi2, count).for_statsmodels()
    df = test.denominator_df if is_f else fitted.validity.denominator_df
    if df <= 0:
        raise ValueError("there are no residual degrees of freedom for an F test; use wald_test")
    return ContrastResults(F=chi2 / count, df_denom=df, df_num=count)


def _is_f(test: JointTest) -> bool:
    return math.isfinite(test.denominator_df)


def wald_table(fitted: Fitted, tests: Sequence[JointTest], index: pd.Index) -> pd.DataFrame:
    """A row for each test. If they are F tests, a last column has `df_denom`."""
    _warn_of_unsound_tests(fitted, tests)
    rows = [(test.statistic, test.df, test.pvalue, test.denominator_df) for test in tests]
    table = pd.DataFrame(rows, index, ["statistic", "df", "pvalue", "df_denom"])
    return table if any(map(_is_f, tests)) else table.drop(columns="df_denom")


def vanishing(fitted: Fitted, slots: Iterable[int]) -> list[Equality]:
    """That these coefficients are zero. One that the model fixes at a value keeps it."""
    rows, omitted = fitted.parameters.rows, set(fitted.parameters.omitted)
    return [({at: Fraction(1)}, Fraction(0)) for at in slots if rows[at] or at in omitted]


def interactions_of(fitted: Fitted) -> dict[str, list[str]]:
    """For each term but the intercept, the terms that have all its factors and more."""
    design, slots = fitted.info.design, fitted.parameters.slots
    parts = {}
    for term, positions in fitted.structure.terms.items():
        columns = [design.columns[at] for at in {slots[at].column for at in positions}]
        axes = {axis for c in columns for at in c.expansion for axis, _ in design.features[at]}
        if axes:  # they tell the interaction `a:b` from a column of that name
            parts[term] = Counter(term.split(":")), axes
    return {
        term: [other for other, (more, wider) in parts.items() if axes <= wider and names < more]
        for term, (names, axes) in parts.items()
    }


def wald_test_terms(
    fitted: Fitted, skip_single: bool, extra_constraints: Any, combine_terms: Any
) -> WaldTestResults:
    """That each term is zero in all classes."""
    _check_testable(fitted)
    slots, every = fitted.parameters.slots, fitted.structure.terms
    terms = {
        term: positions
        for term, positions in every.items()
        if not skip_single or len({slots[at].column for at in positions}) > 1
    }
    combined = [combine_terms] if isinstance(combine_terms, str) else list(combine_terms or ())
    if doubt := fitted.validity.many_restrictions_doubt:
        warn(doubt, InvalidTestWarning)
    _warn_of_interactions(fitted, [term for term in terms if term not in combined])
    for part in combined:
        terms[part] = tuple(at for term in every if part in term for at in every[term])
        if not terms[part]:
            raise ValueError(f"combine_terms has {part!r}, which is in none of {listing(every)}")
    hypotheses = {term: vanishing(fitted, positions) for term, positions in terms.items()}
    for name, hypothesis in extra_constraints or ():
        hypotheses[name] = _read(fitted, hypothesis, "extra_constraints")
    tests = [joint_test_if_possible(fitted, equalities) for equalities in hypotheses.values()]
    table = wald_table(fitted, tests, pd.Index(list(hypotheses)))
    table.insert(2, "df_constraint", table.pop("df"))
    return WaldTestResults(None, "F" if "df_denom" in table else "chi2", None, table=table)


def _warn_of_interactions(fitted: Fitted, tested: Sequence[str]) -> None:
    interactions = interactions_of(fitted)
    if inside := [term for term in tested if interactions.get(term)]:
        warn(
            f"an interaction contains {listing(inside)}, so wald_test_terms tests each only where "
            "the interaction's other variables are 0 or at their base level; anova() tests the "
            "term as a whole",
            InvalidTestWarning,
        )
