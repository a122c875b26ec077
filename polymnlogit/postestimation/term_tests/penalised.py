"""A penalty's own tests of terms, pooled over any imputations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from polymnlogit.common.arrays import Array
from polymnlogit.inference.few_pieces import USUAL_LEVEL, noise_of
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.pooling import d2_test


class PenalisedTests(NamedTuple):
    """By term, the `statistic`, `df`, `pvalue` and `edf`, and for F tests `df_denom`."""

    table: pd.DataFrame
    doubts: list[str]  # of significant terms that few clusters, PSUs or rows inform


def penalised_tests(fitted: Fitted, joined: Sequence[str] = ()) -> PenalisedTests | None:
    """Of each term, or of the `joined` ones together. None if there are no such tests."""
    if fitted.validity.terms_chosen:
        return None
    tables, hidden = [], []
    for member in fitted.members:
        df = member.validity.reference_df
        penalty = member.tested_penalty
        if joined:
            penalty = penalty.joined(joined, member.record.result.cov_root)
        if (table := penalty.term_tests(member.estimate, df)) is None:
            return None
        tables.append(table[["statistic", "df", "pvalue", "edf"]].assign(df_denom=df))
        hidden.append(table["hidden"])
    terms = tables[0].index
    if len(tables) == 1:
        table = tables[0] if math.isfinite(df) else tables[0].drop(columns="df_denom")
    else:
        rows = [_pooled(pd.DataFrame([each.loc[term] for each in tables])) for term in terms]
        table = pd.DataFrame(rows, terms, tables[0].columns, float)
    return PenalisedTests(table, _doubts(fitted, table["pvalue"], np.mean(hidden, axis=0)))


def _doubts(fitted: Fitted, pvalues: pd.Series, hidden: Array) -> list[str]:
    """Name the terms that would not be significant if their covariance's noise were allowed for."""
    covariance = fitted.record.covariance
    adjusted = noise_of(covariance, hidden).pvalue(stats.chi2.isf(pvalues, 1))
    is_overturned = (pvalues < USUAL_LEVEL) & (adjusted >= USUAL_LEVEL)
    names = pvalues.index.to_numpy()
    doubt = fitted.validity.pieces_doubt(hidden * is_overturned.to_numpy(), names)
    return [] if doubt is None else [doubt]


def _pooled(tests: pd.DataFrame) -> tuple[float, ...]:
    """One term's test, from its test in each imputation.

    Each imputation chose its own strengths, so the tests have different degrees of freedom and no
    common covariance. Each is replaced by the χ² on their mean degrees of freedom that has the
    same p value, and those are pooled by `d2_test`.
    """
    count = tests["df"].mean(skipna=False)
    squares = stats.chi2.isf(tests["pvalue"], count)
    # Where a p value underflows, the statistic itself will do.
    own = tests["statistic"] * np.where(np.isinf(tests["df_denom"]), 1, tests["df"])
    statistic, df = d2_test(np.where(np.isinf(squares), own, squares), count)
    if math.isinf(df):
        pvalue = stats.chi2.sf(statistic * count, count)
    else:
        pvalue = stats.f.sf(statistic, count, df)
    return statistic, count, pvalue, tests["edf"].mean(), df
