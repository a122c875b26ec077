"""Which tests and intervals hold for a fit. No other code decides that."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from polymnlogit.covariance.base import CovarianceInfo
from polymnlogit.inference.wald import Wald
from polymnlogit.storage.schema import stored_as

_OF_INDEPENDENT_ROWS = ("nonrobust", "HC0", "HC1")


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
    pooled: bool = False  # over several imputations
    approximate_tests: bool = False  # a learned penalty is a prior, and the covariance Bayesian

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
        return self.shrunk_by is None or self.approximate_tests

    def require_wald_tests(self) -> None:
        if not self.has_wald_tests:
            raise ValueError(
                f"{self.shrunk_by} estimates are biased, and have no tests; fit without the penalty"
            )

    @property
    def many_restrictions_doubt(self) -> str | None:
        """Why a Wald test of all of a term's or a class's coefficients would mislead."""
        if self.approximate_tests:
            return (
                "a penalty leaves fewer degrees of freedom than coefficients, so these p values "
                "are too large; use anova(), or fit without the penalty"
            )
        return None

    def wald(self, values: Any, errors: Any) -> Wald:
        """Tests and intervals for estimates of this fit that have these standard errors."""
        return Wald(np.asarray(values), np.asarray(errors), self.has_wald_tests, self.reference_df)

    @property
    def maximised_likelihood(self) -> bool:
        return self.at_supremum and not self.penalised and not self.pooled

    @property
    def likelihood_ratio_refusal(self) -> str | None:
        """Why there is no likelihood-ratio test. Firth's penalty has a penalised one."""
        if self.pooled:
            return "pooled fits have no likelihood ratio"
        if self.shrunk_by or self.approximate_tests or not self.at_supremum:
            return "a likelihood-ratio test needs fits that converged, with no penalty but Firth's"
        if self.needs_rao_scott and self.penalised:
            return "with sampling weights a penalised likelihood ratio has no known distribution"
        if self.needs_rao_scott and self.covariance.trusts_the_model:
            return "with sampling weights a likelihood-ratio test needs a robust covariance"
        return None

    def require_likelihood_ratio(self) -> None:
        if refusal := self.likelihood_ratio_refusal:
            raise ValueError(f"{refusal}; use wald_test or anova(test='wald')")

    @property
    def likelihood_ratio_fits_the_sample(self) -> bool:
        """Whether the rows are what the test assumes, or Rao and Scott's correction makes up."""
        multinomial = self.covariance.trusts_the_model and not self.fractional_targets
        return self.needs_rao_scott or multinomial

    @property
    def likelihood_ratio_doubt(self) -> str | None:
        """Why a likelihood ratio that can be computed may not have its usual distribution."""
        if not self.likelihood_ratio_fits_the_sample:
            return (
                "the likelihood-ratio test assumes independent multinomial rows; with a robust "
                "covariance or fractional targets use wald_test"
            )
        if self.separated:
            return "under separation the chi-squared p value is only a rough guide"
        return None

    @property
    def has_likelihood_ratio(self) -> bool:
        """Whether twice a gain in `llf` has a known distribution, beyond doubt."""
        doubted = self.likelihood_ratio_refusal or self.likelihood_ratio_doubt
        return self.maximised_likelihood and not doubted

    @property
    def has_null_test(self) -> bool:
        """Whether the likelihood ratio against the intercepts alone has a p value."""
        # Sampling weights need a robust covariance. Without them, one says not to trust the model.
        suits = self.needs_rao_scott != self.covariance.trusts_the_model
        return suits and not self.penalised and not self.pooled

    @property
    def goodness_of_fit_refusal(self) -> str | None:
        """Why observed and expected counts, though they can be compared, have no p value."""
        if self.needs_rao_scott or self.covariance.kind not in _OF_INDEPENDENT_ROWS:
            return "goodness-of-fit tests assume independent rows without sampling weights"
        if not (self.has_wald_tests and self.at_supremum):
            return "goodness-of-fit tests need a fit that converged, without ridge or elastic net"
        return None

    def require_profile(self) -> None:
        trusted = self.covariance.trusts_the_model and not self.sampling_weights
        if self.likelihood_ratio_refusal or not trusted:
            raise ValueError(
                "profile intervals need one fit that converged, without ridge or smoothing, "
                "sampling weights or a robust covariance; use method='wald'"
            )
