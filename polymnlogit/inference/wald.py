"""Tests and intervals from estimates and their standard errors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from polymnlogit.common.arguments import significance
from polymnlogit.common.arrays import Array


@dataclass(frozen=True)
class Wald:
    """`values` and `errors` have one shape. Unless `tested`, statistics and p values are NaN."""

    values: Array
    errors: Array
    tested: bool = True

    @property
    def statistics(self) -> Array:
        return self.values / np.where((self.errors > 0) & self.tested, self.errors, np.nan)

    @property
    def p_values(self) -> Array:
        return 2 * stats.norm.sf(np.abs(self.statistics))

    def bounds(self, alpha: float) -> tuple[Array, Array]:
        margin = critical_value(alpha) * self.errors
        return self.values - margin, self.values + margin

    def table(self, index: pd.Index, alpha: float) -> pd.DataFrame:
        """The six columns of a statsmodels coefficient table."""
        lower, upper = self.bounds(alpha)
        columns = {"coef": self.values, "std err": self.errors}
        columns |= {"z": self.statistics, "P>|z|": self.p_values}
        columns |= {f"[{alpha / 2:g}": lower, f"{1 - alpha / 2:g}]": upper}
        return pd.DataFrame(columns, index)


def critical_value(alpha: float) -> float:
    """How many standard errors a 1 − alpha interval reaches to each side."""
    return float(stats.norm.isf(significance(alpha) / 2))
