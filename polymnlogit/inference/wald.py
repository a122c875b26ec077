"""Tests and intervals from estimates and their standard errors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.contrast import ContrastResults

from polymnlogit.common.arguments import significance
from polymnlogit.common.arrays import Array


@dataclass(frozen=True)
class Wald:
    """Each estimate's test against zero, value / error, and its interval, value ± t × error.

    `values` and `errors` have one shape. Unless `tested`, statistics and p values are NaN.
    """

    values: Array
    errors: Array
    tested: bool = True
    df: float | Array = math.inf  # of the t distribution, for all or for each

    @property
    def statistics(self) -> Array:
        return self.values / np.where((self.errors > 0) & self.tested, self.errors, np.nan)

    @property
    def p_values(self) -> Array:
        return 2 * stats.t.sf(np.abs(self.statistics), self.df)

    def bounds(self, alpha: float) -> tuple[Array, Array]:
        margin = critical_value(alpha, self.df) * self.errors
        return self.values - margin, self.values + margin

    @property
    def letter(self) -> str:
        """What the statistic is called: "z" under the normal distribution, and otherwise "t"."""
        return "z" if np.isinf(self.df).all() else "t"

    def table(self, index: pd.Index, alpha: float) -> pd.DataFrame:
        """Tabulate the estimates. The functions of `columns.py` give them a user's headings."""
        lower, upper = self.bounds(alpha)
        columns = {
            "estimate": self.values,
            "std_err": self.errors,
            "statistic": self.statistics,
            "p_value": self.p_values,
            "ci_lower": lower,
            "ci_upper": upper,
        }
        return pd.DataFrame(columns, index)


def critical_value(alpha: float, df: float | Array = math.inf) -> Any:
    """How many standard errors a 1 − alpha interval reaches to each side."""
    return stats.t.isf(significance(alpha) / 2, df)


class JointTest(NamedTuple):
    """A Wald test. The statistic is F if `denominator_df` is finite, and otherwise χ²."""

    statistic: float
    df: int
    denominator_df: float = math.inf
    doubt: str | None = None  # why it rejects too often, to be warned of where it is reported

    @property
    def chi2(self) -> float:
        """The statistic on the scale of χ²."""
        return self.statistic * (1 if math.isinf(self.denominator_df) else self.df)

    @property
    def pvalue(self) -> float:
        if math.isinf(self.denominator_df):
            return float(stats.chi2.sf(self.statistic, self.df))
        return float(stats.f.sf(self.statistic, self.df, self.denominator_df))

    def adjusted_pvalue(self, covariance_df: float) -> float:
        """Allowing for the noise in a covariance from few PSUs or clusters, as Stata's `svy` does.

        With d degrees of freedom and q restrictions, (d − q + 1) W / (d q) is F(q, d − q + 1).
        """
        left = covariance_df - self.df + 1
        if not self.df or left <= 0:
            return np.nan
        mean = self.chi2 / self.df
        denominator_df = min(left, self.denominator_df)
        return float(stats.f.sf(mean * left / covariance_df, self.df, denominator_df))

    def for_statsmodels(self) -> ContrastResults:
        if math.isinf(self.denominator_df):
            chi2, df = self.statistic, self.df
            return ContrastResults(
                chi2=chi2, df_denom=df, statistic=chi2, distribution="chi2", distargs=(df,)
            )
        return ContrastResults(F=self.statistic, df_denom=self.denominator_df, df_num=self.df)
