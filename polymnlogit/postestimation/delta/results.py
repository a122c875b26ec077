"""A table of functions of the coefficients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.inference.columns import for_frame, for_print
from polymnlogit.inference.derived import Derived
from polymnlogit.inference.hypotheses import warn_of_many_restrictions
from polymnlogit.reports.summary import Summary
from polymnlogit.storage.schema import stored_as


@stored_as("DeltaResults")
@dataclass(frozen=True, eq=False, repr=False)
class DeltaResults:
    """What `delta` returns."""

    derived: Derived
    labels: pd.Index
    notes: tuple[str, ...]

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """For each value: its estimate and standard error, the test against 0, and its interval."""
        wald = self.derived.wald
        return for_frame(wald.table(self.labels, alpha), wald, "estimate")

    def summary(self, alpha: float = 0.05) -> Summary:
        """The same table, in print."""
        validity = self.derived.validity
        wald = self.derived.wald
        tables = [("", for_print(wald.table(self.labels, alpha), wald, alpha, "estimate"))]
        facts = [("Covariance Type", validity.covariance.label)]
        return Summary("Delta Method", facts, tables, self.notes)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Wald intervals, with the bounds in the columns 0 and 1."""
        return pd.DataFrame(np.column_stack(self.derived.wald.bounds(alpha)), self.labels)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the values."""
        return pd.DataFrame(self.derived.covariance, self.labels, self.labels)

    def wald_test(self, null: Any = 0.0) -> Any:
        """That all the values equal `null`: a number, or one for each."""
        if np.shape(null) not in ((), (len(self.labels),)):
            raise ValueError(f"null must be a number, or one for each of {len(self.labels)} values")
        null = null[self.labels] if isinstance(null, pd.Series) else null
        test = self.derived.joint_test(np.asarray(null, dtype=float))
        warn_of_many_restrictions(self.derived.validity, [test])
        return test.for_statsmodels()
