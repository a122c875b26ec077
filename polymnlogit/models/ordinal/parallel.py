"""The test that a term has the same slopes at every cut."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import InvalidTestWarning

from polymnlogit.common.messages import warn
from polymnlogit.execution.threads import threads
from polymnlogit.inference.cache import Cache
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.hypotheses import interactions_of
from polymnlogit.inference.nesting import Restrictions
from polymnlogit.models.convex_fitting import fit_convex
from polymnlogit.models.options import Options, Request
from polymnlogit.models.ordinal.crossing import NEGLIGIBLE, overstatement
from polymnlogit.models.ordinal.structure import ordinal_structure, slope_terms
from polymnlogit.models.pooling import fit_or_pool
from polymnlogit.parameters.constraints import Equality
from polymnlogit.parameters.specification import ALL
from polymnlogit.penalties.base import Unpenalised
from polymnlogit.postestimation.term_tests.command import Hypothesis, chosen_test, hypothesis_table


def parallel_tests(fitted: Fitted, *, test: str | None = None) -> pd.DataFrame:
    """Test, term by term and then for all terms, that the slopes are the same at every cut.

    Each test fits the model again with that term nonparallel, under the fit's own covariance. As
    in `anova`, the terms inside an interaction are free while it is tested, and it is parallel
    while they are. See Peterson and Harrell (1990), "Partial proportional odds models for ordinal
    response variables".

    Parameters
    ----------
    test : {"lr", "wald"}, optional
        As in `anova`: by default the likelihood ratio, where that holds.

    Returns
    -------
    DataFrame
        By term and "all", the columns of `anova`. A small `pvalue` speaks against parallel slopes.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyOrdinal.from_formula("PID ~ selfLR + age", df).fit()
    >>> res.test_parallel()["df"].to_dict()
    {'selfLR': 5, 'age': 5, 'all': 10}
    """
    terms, interactions = slope_terms(fitted.info.design), interactions_of(fitted)
    _check_testable(fitted, terms)
    test, tables = chosen_test(fitted, test), []
    for term in terms:
        inside = [other for other, wider in interactions.items() if term in wider]
        larger = _with_nonparallel(fitted, [term, *inside])
        tables.append(_test(larger, term, [term], interactions.get(term, []), test))
    tables.append(_test(_with_nonparallel(fitted, terms), ALL, terms, [], test))
    return pd.concat(tables)


def _check_testable(fitted: Fitted, terms: list[str]) -> None:
    if fitted.family.n_classes == 2 or not terms:
        raise ValueError("there is nothing to test: that needs a predictor, and three classes")
    if fitted.validity.penalised:
        raise ValueError(
            "a penalised fit has no test of parallel slopes; fit without the penalty, or pass "
            "nonparallel= with penalty='smooth' and let the data shrink the departures"
        )
    fitted.data  # noqa: B018  # an error if the rows were removed
    if fitted.record.requested is None:
        raise ValueError(
            "the test refits the model, and a given covariance says nothing of those fits; call "
            "it on the results that fit returned"
        )


def _with_nonparallel(fitted: Fitted, terms: Collection[str]) -> Fitted:
    """The fit in which these terms are nonparallel too."""
    old, covariance = fitted.model.specification, fitted.record.requested
    if set(terms) <= set(old.nonparallel):
        return fitted
    assert covariance is not None
    design, n_classes = fitted.info.design, fitted.family.n_classes
    structure = ordinal_structure(design, n_classes, old.kind, old.link, {*old.nonparallel, *terms})
    model = replace(fitted.model, specification=structure)
    request = Request(Options(on_separation="ignore", disp=False), Unpenalised(), covariance)
    with threads(), np.errstate(all="ignore"):
        record = fit_or_pool(partial(fit_convex, fitted.family), model, request)
    return replace(fitted, model=model, record=record, cache=Cache())


def _test(
    larger: Fitted, name: str, tested: list[str], given: list[str], test: str
) -> pd.DataFrame:
    """The row for parallel `tested` terms, if the `given` ones are. NaN if the fit is unsound."""
    known = _parallel(larger, given)
    hypothesis = Hypothesis(_parallel(larger, [*tested, *given]).beyond(known), known)
    table = hypothesis_table(larger, {name: hypothesis}, test)
    is_sound = all(member.record.result.at_supremum for member in larger.members)  # or it warned
    if is_sound and max(map(overstatement, larger.members)) > NEGLIGIBLE:
        warn(
            f"there is no test of {name!r}: with free slopes the curves cross, and give some rows "
            "probabilities that sum to over 1. Merge sparse classes, or use kind='adjacent'",
            InvalidTestWarning,
        )
        is_sound = False
    if not is_sound:
        table[table.filter(regex="statistic|pvalue").columns] = np.nan
    return table


def _parallel(fitted: Fitted, terms: Collection[str]) -> Restrictions:
    """That each column of these terms has its first cut's coefficient at the later cuts too."""
    slots_of_column: dict[int, list[int]] = defaultdict(list)
    for term in terms:
        for at in fitted.structure.terms[term]:
            slots_of_column[fitted.structure.slots[at].column].append(at)
    equalities: list[Equality] = [
        ({first: Fraction(1), other: Fraction(-1)}, Fraction(0))
        for first, *others in slots_of_column.values()
        for other in others
    ]
    return Restrictions(*fitted.parameters.restrictions(equalities))
