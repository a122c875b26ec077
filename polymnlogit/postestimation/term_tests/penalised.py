"""A penalty's own tests of terms, pooled over any imputations."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
from scipy import stats

from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.pooling import d2_test


def penalised_tests(fitted: Fitted) -> pd.DataFrame | None:
    """By term, the `statistic`, `df`, `pvalue` and `edf`, and for F tests `df_denom`."""
    tables = []
    for member in fitted.members:
        df = member.validity.reference_df
        if (table := member.record.penalty.term_tests(member.estimate, df)) is None:
            return None
        tables.append(table[["statistic", "df", "pvalue", "edf"]].assign(df_denom=df))
    if len(tables) == 1:
        return tables[0] if math.isfinite(df) else tables[0].drop(columns="df_denom")
    terms = tables[0].index
    rows = [_pooled(pd.DataFrame([table.loc[term] for table in tables])) for term in terms]
    return pd.DataFrame(rows, terms, tables[0].columns, float)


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
