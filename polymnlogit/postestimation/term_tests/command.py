"""Tests of terms and of classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning, InvalidTestWarning

from polymnlogit.common.arguments import one_of
from polymnlogit.common.messages import listing, warn
from polymnlogit.design.rational import Vector, add_multiple, solve_equalities
from polymnlogit.execution.progress import progress
from polymnlogit.inference.derived import linear_functions
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.hypotheses import (
    interactions_of,
    joint_test_if_possible,
    vanishing,
    wald_table,
)
from polymnlogit.inference.likelihood_ratio import NO_DESIGN_EFFECT, refitted_ratio
from polymnlogit.inference.nesting import Restrictions, Subspace
from polymnlogit.inference.rao_scott import design_pvalue
from polymnlogit.inference.short_levels import many_levels_doubt
from polymnlogit.inference.wald import JointTest
from polymnlogit.numerics.equations import DEPENDENT, ROUNDING
from polymnlogit.numerics.linear import CoefficientMap
from polymnlogit.parameters.constraints import Equality
from polymnlogit.parameters.map import ContradictionError
from polymnlogit.postestimation.term_tests.penalised import penalised_tests


class Hypothesis(NamedTuple):
    """That `tested` holds in the model where `given` does, as a term's interactions are zero."""

    tested: Restrictions
    given: Restrictions


def anova(fitted: Fitted, *, test: str | None = None) -> pd.DataFrame:
    """Type II tests: each term, in all classes, after all the terms that do not contain it.

    They depend neither on the coding of factors nor on the origin of variables.

    Parameters
    ----------
    test : {"lr", "wald"}, optional
        By default the likelihood ratio where that holds. It is penalised for a Firth fit, and has
        Rao and Scott's correction under sampling weights or a survey design. A smooth fit has
        approximate Wald tests only.

    Returns
    -------
    DataFrame
        By term, the `statistic`, its `df` and `pvalue`. The columns' name tells the test. F tests
        add `df_denom`, and Rao-Scott tests the mean `design_effect`. Under a survey design, Wald
        tests add Stata's `adjusted_pvalue`, which is the one to report.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ poly(age, 2) * selfLR", df).fit()
    >>> res.anova()["df"].to_dict()
    {'poly(age, 2)': 2, 'selfLR': 1, 'poly(age, 2):selfLR': 2}
    """
    test = chosen_test(fitted, test)
    if fitted.validity.approximate_tests:
        return table_of_a_penalty(fitted)
    interactions = interactions_of(fitted)
    hypotheses = {term: hypothesis_of(fitted, [term], interactions) for term in interactions}
    return hypothesis_table(fitted, hypotheses, test)


def chosen_test(fitted: Fitted, test: str | None) -> str:
    """The user's `test` if the fit has it, or else the likelihood ratio where that holds."""
    validity = fitted.validity
    validity.require_wald_tests()
    if test is None:
        holds = validity.likelihood_ratio_fits_the_sample and not validity.likelihood_ratio_refusal
        return "lr" if holds and fitted.model.rows is not None else "wald"
    if one_of(test, "test", ["lr", "wald", None]) == "lr":
        validity.require_likelihood_ratio()
    return test


def hypothesis_table(fitted: Fitted, hypotheses: dict[str, Hypothesis], test: str) -> pd.DataFrame:
    """The table of `anova` for any hypotheses, by their names."""
    if empty := [term for term, (tested, _) in hypotheses.items() if not tested.size]:
        warn(
            f"there is nothing to test in {listing(empty)}: other terms give the same fit, or the "
            "constraints do not let it vanish",
            InvalidTestWarning,
        )
    index = pd.Index(list(hypotheses), name="term")
    if test == "lr":
        return _likelihood_ratios(fitted, list(hypotheses.values()), index)
    return _wald_table(fitted, [_wald(fitted, *h) for h in hypotheses.values()], index)


def table_of_a_penalty(fitted: Fitted, joined: Sequence[str] = ()) -> pd.DataFrame:
    """The table of `anova` for a smooth fit, or one row for the `joined` terms together."""
    if fitted.validity.terms_chosen:
        fitted.validity.require_wald_tests()
    tests = penalised_tests(fitted, joined)
    if tests is None:
        raise ValueError(
            f"{fitted.record.penalty.name} fits have no tests of terms; fit without the penalty, "
            "or with penalty='smooth'"
        )
    table, doubts = tests
    for doubt in doubts:
        warn(doubt, InvalidTestWarning)
    heading = "approximate Wald F" if "df_denom" in table else "approximate Wald"
    return table.rename_axis(index="term", columns=heading)


def hypothesis_of(
    fitted: Fitted,
    terms: Sequence[str],
    interactions: dict[str, list[str]],
    further: Sequence[Equality] = (),
) -> Hypothesis:
    """That the terms are zero and `further` equalities hold, once their interactions are gone."""
    own = {at for term in terms for at in fitted.structure.terms[term]}
    higher = {at for term in terms for at in _higher_slots(fitted, term, interactions)}
    given = _without(fitted, higher - own - {at for vector, _ in further for at in vector})
    both = _without(fitted, higher | own, further)
    if given is None or both is None or both.size <= given.size:
        nothing = Restrictions(sparse.csr_array((0, fitted.n_parameters)), np.empty(0))
        return Hypothesis(nothing, nothing)
    return Hypothesis(both.beyond(given), given)


def _higher_slots(fitted: Fitted, term: str, interactions: dict[str, list[str]]) -> set[int]:
    """The coefficients that must go before a term's test is the same at any origin.

    Those are its interactions'. A term that shares columns with it, as a class's `poly(x, 3)` does
    with the others' `poly(x, 2)`, adds its own interactions and its further powers.
    """
    design, terms = fitted.info.design, fitted.structure.terms

    def axes_of(slot: int) -> set[int]:
        column = design.columns[fitted.parameters.slots[slot].column]
        return {axis for at in column.expansion for axis, _ in design.features[at]}

    own, higher = set(terms[term]), set[int]()
    for other in interactions:
        if own.isdisjoint(terms[other]):
            continue
        higher.update(at for interaction in interactions[other] for at in terms[interaction])
        if further := set(terms[other]) - own:
            axes = set().union(*map(axes_of, own))
            higher.update(at for at in further if axes_of(at) & axes)
    return higher - own


def _wald_table(fitted: Fitted, tests: list[JointTest], index: pd.Index) -> pd.DataFrame:
    table, validity = wald_table(fitted, tests, index), fitted.validity
    _warn_of_many_levels(fitted, table)
    if validity.covariance.from_design:
        table["adjusted_pvalue"] = [test.adjusted_pvalue(validity.denominator_df) for test in tests]
    return table.rename_axis(columns="Wald F" if "df_denom" in table else "Wald chi2")


def _warn_of_many_levels(fitted: Fitted, table: pd.DataFrame) -> None:
    counts = table["df"][table["statistic"].notna()]
    if fitted.record.result.cov_root.is_sparse and len(counts):
        doubt = many_levels_doubt(int(counts.max()), fitted.sample_size, fitted.class_shares)
        if doubt:
            warn(doubt, InvalidTestWarning)


def _wald(fitted: Fitted, tested: Restrictions, given: Restrictions) -> JointTest:
    """The statistic of both hypotheses together, less that of `given`."""

    def test(restrictions: Restrictions) -> JointTest:
        matrix, values = restrictions
        return linear_functions(fitted, matrix).joint_test(values, independent=True)

    if not given.size:
        return test(tested)
    together, validity = test(tested.joined(given)), fitted.validity
    if np.isnan(together.statistic):
        return JointTest(np.nan, tested.size, validity.reference_df)
    if fitted.estimate.cov_root.is_sparse and validity.covariance.trusts_the_model:
        # The regression is needed only to pool a test or to judge it, and would be dense.
        gain = max(together.chi2 - test(given).chi2, 0)
        return validity.joint_test(gain, tested.size, validity.reference_df, None)
    return test(tested.given(given, fitted.estimate.cov_root))


def _likelihood_ratios(
    fitted: Fitted, hypotheses: list[Hypothesis], index: pd.Index
) -> pd.DataFrame:
    validity, statistics = fitted.validity, []
    with progress("Terms", None, total=len(hypotheses), unit="term") as advance:
        for tested, given in hypotheses:
            statistics.append(refitted_ratio(fitted, tested, given) if tested.size else np.nan)
            advance("")
    counts = np.array([tested.size for tested, _ in hypotheses], dtype=int)
    table = pd.DataFrame({"statistic": np.array(statistics), "df": counts}, index)
    if len(failed := index[table["statistic"].isna() & (counts > 0)]):
        warn(
            f"a fit without {listing(failed)} did not converge; it has no test", ConvergenceWarning
        )
    _warn_of_many_levels(fitted, table)
    if validity.needs_rao_scott:
        return _with_rao_scott(fitted, hypotheses, table).rename_axis(columns="Rao-Scott LR")
    if doubt := validity.likelihood_ratio_doubt:
        warn(doubt, InvalidTestWarning)
    holds = validity.likelihood_ratio_fits_the_sample
    table["pvalue"] = stats.chi2.sf(statistics, counts) if holds else np.nan
    return table.rename_axis(columns="penalised LR" if validity.penalised else "LR chi2")


def _with_rao_scott(
    fitted: Fitted, hypotheses: list[Hypothesis], table: pd.DataFrame
) -> pd.DataFrame:
    df, p_values, means = fitted.validity.reference_df, [], []
    for (tested, given), (term, statistic) in zip(
        hypotheses, table["statistic"].items(), strict=True
    ):
        pvalue = mean = np.nan
        if tested.size and not fitted.estimate.diverges(given.matrix).any():
            # Under the hypothesis the design effects are the same at the whole model's estimate.
            matrix = tested.given(given, fitted.record.result.cov_root).matrix
            pvalue, mean = design_pvalue(fitted, statistic, matrix, str(term))
        p_values.append(pvalue)
        means.append(mean)
    if (np.isnan(means) & (table["df"] > 0)).any():
        warn(NO_DESIGN_EFFECT, InvalidTestWarning)
    table = table.assign(pvalue=p_values, design_effect=means)
    return table.assign(df_denom=df) if math.isfinite(df) else table


def combination_tests(fitted: Fitted) -> pd.DataFrame:
    """For each pair of classes, the Wald test that no predictor tells them apart.

    A large p value says that the data give no reason to keep the two classes separate.

    Returns
    -------
    DataFrame
        By (class, versus), the `statistic`, its `df` and `pvalue`, and for F tests `df_denom`.
        A survey design adds Stata's `adjusted_pvalue`, which is the one to report.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("PID ~ selfLR + age", df).fit()
    >>> res.test_combine().shape
    (21, 3)
    """
    fitted.info.design.refuse_choices("test_combine", "compare coefficients with wald_test")
    fitted.validity.require_wald_tests()
    if doubt := fitted.validity.many_restrictions_doubt:
        warn(doubt, InvalidTestWarning)
    classes, slopes = fitted.info.outcome.index, _slopes(fitted)
    pairs = list(combinations(range(len(classes)), 2))
    tests = [joint_test_if_possible(fitted, _equal(slopes[a], slopes[b])) for a, b in pairs]
    index = pd.MultiIndex([classes] * 2, list(zip(*pairs, strict=True)), names=["class", "versus"])
    return _wald_table(fitted, tests, index)


def _slopes(fitted: Fitted) -> list[dict[int, Vector]]:
    """By class, the coefficient of each feature but the constant, as a sum of reported ones."""
    design = fitted.info.design
    slopes: list[dict[int, Vector]] = [{} for _ in fitted.info.outcome.classes]
    for at, (cls, column) in enumerate(fitted.parameters.slots):
        for feature, factor in design.columns[column].expansion.items():
            if design.features[feature]:
                slopes[cls].setdefault(feature, {})[at] = factor
    return slopes


def _equal(one: dict[int, Vector], other: dict[int, Vector]) -> list[Equality]:
    differences = {feature: dict(vector) for feature, vector in one.items()}
    for feature, vector in other.items():
        add_multiple(differences.setdefault(feature, {}), Fraction(-1), vector)
    return [(vector, Fraction(0)) for vector in differences.values()]


def _without(
    fitted: Fitted, slots: set[int], further: Sequence[Equality] = ()
) -> Restrictions | None:
    """Restrict the fit to the model without these slots. None if its constraints forbid that."""
    specification, parameters = fitted.structure, fitted.parameters
    equalities = [*vanishing(fitted, sorted(slots)), *further]
    # What a choice model omits need not be a relation among the features, so it stays omitted.
    is_choice = fitted.info.design.alternatives is not None
    is_plain = not (slots or further) or slots >= set(parameters.omitted)
    if is_plain or is_choice or not fitted.family.is_convex:
        try:
            return Restrictions(*parameters.restrictions(equalities))
        except ContradictionError:
            return None
    # An omitted column that stays may take the place of one that goes, as a state's does for
    # its region's.
    restricted = replace(specification, equalities=(*specification.equalities, *equalities))
    if solve_equalities(restricted.equalities) is None:
        return None
    smaller = restricted.parameter_map(fitted.info.design, fitted.family.n_exponents)
    return _on_the_rows(fitted, smaller.working)


def _on_the_rows(fitted: Fitted, smaller: CoefficientMap) -> Restrictions:
    """What keeps the fit's exponents, on its rows, among those of a smaller model.

    Each direction of that model is D θ + U a, where D is the fit's map and U holds the combinations
    of features that no row shows. D is the identity at its pivots, so the other places tell a.
    """
    larger, unseen = fitted.parameters.working, fitted.record.unseen
    assert unseen is not None
    pivots = np.array(fitted.parameters.pivots, dtype=int)
    shift = sparse.csr_array((smaller.shift - larger.shift)[:, None])
    wanted = sparse.hstack([smaller.matrix, shift], format="csr")
    hidden = np.kron(np.eye(larger.shape[0]), unseen.T)
    beyond, hidden_beyond = (each - larger.matrix @ each[pivots] for each in (wanted, hidden))
    parts = np.linalg.pinv(hidden_beyond) @ beyond
    through_hidden = sparse.csr_array(hidden[pivots]) @ sparse.csr_array(parts)
    points = wanted[pivots] - through_hidden
    points = sparse.csr_array(points * (abs(points) > ROUNDING))
    moving = np.flatnonzero((points**2).sum(axis=0)[:-1] > DEPENDENT**2)
    origin = points[:, [-1]].toarray().ravel()
    return Subspace(origin, points[:, moving]).restrictions(independent=False)
