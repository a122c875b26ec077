"""Which tests and intervals hold for a fit. No other code decides that."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.covariance.base import CovarianceInfo
from polymnlogit.inference.wald import Wald
from polymnlogit.storage.schema import stored_as


@stored_as("Validity")
@dataclass(frozen=True)
class Validity:
    """The facts of a fit that bear on its tests."""

    covariance: CovarianceInfo
    residual_df: float
    sampling_weights: bool
    fractional_targets: bool
    penalised: bool = False
    shrunk_by: str | None = None  # the name of a penalty that biases the estimates
    at_supremum: bool = True
    separated: bool = False  # or not proved not to be

    @property
    def denominator_df(self) -> float:
        """Of t and F tests."""
        return self.residual_df if self.covariance.df is None else self.covariance.df

    @property
    def reference_df(self) -> float:
        """Of the tests and intervals that the user has not chosen: infinite for z and χ²."""
        return self.denominator_df if self.covariance.use_t else math.inf

    @property
    def needs_rao_scott(self) -> bool:
        """Whether a likelihood ratio is a weighted sum of χ², and AIC's penalty 2 tr(H V)."""
        return self.sampling_weights or self.covariance.from_design

    @property
    def has_wald_tests(self) -> bool:
        return self.shrunk_by is None

    def require_wald_tests(self) -> None:
        if not self.has_wald_tests:
            raise ValueError(
                f"{self.shrunk_by} estimates are biased, and have no tests; fit without the penalty"
            )

    def wald(self, values: Any, errors: Any) -> Wald:
        """Tests and intervals for estimates of this fit that have these standard errors."""
        return Wald(np.asarray(values), np.asarray(errors), self.has_wald_tests, self.reference_df)

    def printed(self, table: pd.DataFrame) -> pd.DataFrame:
        """A `Wald.table` without the columns of the tests, if there are none."""
        return table if self.has_wald_tests else table.drop(columns=table.columns[2:4])

    @property
    def maximised_likelihood(self) -> bool:
        return self.at_supremum and not self.penalised

    @property
    def has_null_test(self) -> bool:
        """Whether the likelihood ratio against the intercepts alone has a p value."""
        trusted = self.covariance.trusts_the_model and not self.sampling_weights
        return trusted and not self.penalised

    def require_likelihood_ratio(self) -> None:
        if self.sampling_weights:
            raise ValueError(
                "with sampling weights the likelihood ratio is not chi-squared; use wald_test"
            )
        if not self.maximised_likelihood:
            raise ValueError(
                "a likelihood-ratio test needs two unpenalised fits that converged; use wald_test"
            )

    @property
    def likelihood_ratio_doubt(self) -> str | None:
        """Why a likelihood ratio that can be computed may not be chi-squared."""
        if not self.covariance.trusts_the_model or self.fractional_targets:
            return (
                "the likelihood-ratio test assumes independent multinomial rows; with a robust "
                "covariance or fractional targets use wald_test"
            )
        if self.separated:
            return "under separation the chi-squared p value is only a rough guide"
        return None

    @property
    def has_likelihood_ratio(self) -> bool:
        """Whether the likelihood ratio is chi-squared, beyond doubt."""
        doubted = self.sampling_weights or self.likelihood_ratio_doubt
        return self.maximised_likelihood and not doubted

    def require_profile(self) -> None:
        trusted = self.covariance.trusts_the_model and not self.sampling_weights
        if not (trusted and self.has_wald_tests and self.at_supremum):
            raise ValueError(
                "profile intervals need a fit that converged, without ridge, sampling weights or "
                "a robust covariance; use method='wald'"
            )
