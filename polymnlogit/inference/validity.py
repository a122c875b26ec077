"""Which tests and intervals hold for a fit. No other code decides that."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.covariance.base import CovarianceInfo
from polymnlogit.covariance.support import NEARLY_ALL, Support
from polymnlogit.inference.few_pieces import USUAL_LEVEL, Noise, noise_of
from polymnlogit.inference.wald import JointTest, Wald
from polymnlogit.storage.schema import stored_as

_OF_INDEPENDENT_ROWS = ("nonrobust", "HC0", "HC1")
# `few_pieces.py` overstates how often a test rejects. Where it says this, simulations give 7%
# for a variable that is constant within 50 clusters, and 10% for a treatment of six of them.
_TOO_OFTEN = 0.12
# In a sandwich of G effective pieces the limit is at most this, less 1 / G. Where G is small, the
# samples in which an estimate looks well informed are those in which its interval misses most.
_TOO_OFTEN_AMONG_FEW = 0.15
# Beyond this rate, a joint test is warned of if the adjustment overturns its result.
_NOTICEABLY_OFTEN = 0.075
# A joint test that rejects this often is warned of, whatever its result.
_FAR_TOO_OFTEN = 1 / 3
# So is one with a restriction that has more than this share hidden, or three effective pieces.
_MOSTLY_HIDDEN = 1 / 3
# With a bias of this many standard errors, a 95% interval covers 92%.
_NOTICEABLE_BIAS = 0.5
# A term's few effects say little of their standard deviation, which then often comes out near 0.
SHRUNK_WITH_THEIR_ERRORS = (
    "every term is shrunk, for prediction, and a weak effect's error shrinks with it, so its "
    "interval can be far too narrow. For intervals, fit the formula without shrink=True"
)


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
    largest_bias: float = 0.0  # of a shrunk coefficient, in standard errors
    n_pieces: float = math.inf  # the effective number of clusters, PSUs or rows
    terms_chosen: bool = False  # by a search that looked at the outcome
    every_term_shrunk: bool = False  # each by a standard deviation that was learned for it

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
        return (self.shrunk_by is None or self.approximate_tests) and not self.terms_chosen

    def require_wald_tests(self) -> None:
        if self.terms_chosen:
            raise ValueError(
                "the data chose this model's products, so its tests would reject too often; use "
                "fit_auto(..., pairs=False), or fit its formula to other rows"
            )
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
    def bias_doubts(self) -> list[str]:
        """Why the intervals of effects, and of whatever depends on them, may not hold."""
        if self.every_term_shrunk:
            return [SHRUNK_WITH_THEIR_ERRORS]
        if self.largest_bias <= _NOTICEABLE_BIAS:
            return []
        return [
            f"{self.shrunk_by} has shrunk a coefficient by {self.largest_bias:.1f} standard "
            "errors, so intervals cover large effects too seldom. For intervals, fit without the "
            "penalty"
        ]

    def estimates_doubts(self, hidden: Array) -> list[str]:
        """Why the tests and intervals of estimates with these hidden shares may not hold."""
        doubt = self.pieces_doubt(hidden)
        return self.bias_doubts if doubt is None else [doubt, *self.bias_doubts]

    def pieces_doubt(self, hidden: Array, names: Array | None = None) -> str | None:
        return few_pieces_doubt(self.covariance, self.n_pieces, hidden, names, self.reference_df)

    def joint_test(self, chi2: float, q: int, df: float, support: Support | None) -> JointTest:
        """Refer Wald's statistic of q restrictions to χ², or to F if `df` is finite, and judge it.

        A covariance from B bootstrap replicates is itself a sample covariance. So the statistic
        is Hotelling's, and W (B − q) / (q (B − 1)) is F(q, B − q).
        """
        if replicates := self.covariance.n_draws:
            chi2, df = chi2 * (replicates - q) / (replicates - 1), min(df, replicates - q)
        test = JointTest(chi2 if math.isinf(df) else chi2 / q, q, df)
        if support is None:
            return test._replace(doubt=self._joint_doubt(test, np.zeros(q), math.inf))
        principal = support.principal()
        if principal.is_blind.any():
            return test._replace(statistic=np.nan)
        return test._replace(doubt=self._joint_doubt(test, principal.hidden, support.n_pieces))

    def _joint_doubt(self, test: JointTest, hidden: Array, n_pieces: float) -> str | None:
        """If a test is significant only because it takes a noisy covariance as exact, or may be."""
        covariance = self.covariance
        of_weakest = self.pieces_doubt(hidden[-1:])
        if test.df == 1 or (of_weakest and hidden.max() > _MOSTLY_HIDDEN):
            return of_weakest
        noise = noise_of(covariance, hidden.mean(), test.df, n_pieces)
        adjusted, rate = noise.pvalue(test.chi2), noise.rejection_rate(test.denominator_df)
        is_overturned = test.pvalue < USUAL_LEVEL <= adjusted and rate > _NOTICEABLY_OFTEN
        if not is_overturned and rate < _FAR_TOO_OFTEN:
            return None
        remedy = f"Adjusted for that, p = {test.pvalue:.2g} becomes {adjusted:.2g}"
        return (
            f"a Wald test of {test.df} restrictions rejects too often when the covariance has only "
            f"{noise.df:.0f} degrees of freedom. {'Test fewer' if test.df > noise.df else remedy}"
        )

    def margins_doubt(self, test: JointTest, rarest: float) -> str | None:
        """If a joint test of margins is significant only because their covariance is estimated.

        It moves with the estimates, as p (1 − p) / n does with a share p. In simulations that
        does no more harm than noise on half as many degrees of freedom as the `rarest` class has
        individuals.
        """
        if test.df < 2 or not test.pvalue < USUAL_LEVEL:
            return None
        noise = Noise(1.0, rarest / 2, test.df)
        if (
            noise.rejection_rate(math.inf) < _NOTICEABLY_OFTEN
            or noise.pvalue(test.chi2) < USUAL_LEVEL
        ):
            return None
        return (
            f"a joint test of {test.df} margins rejects too often when a class has only "
            f"{rarest:,.0f} individuals, so p = {test.pvalue:.2g} may not be significant. Test the "
            "term with anova(), or test fewer"
        )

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


def few_pieces_doubt(
    covariance: CovarianceInfo,
    n_pieces: float,
    hidden: Array,
    names: Array | None = None,
    reference_df: float | None = None,
) -> str | None:
    """Say which estimates, by their hidden shares, rest on too few pieces to hold their level."""
    if not hidden.any():
        return None
    if reference_df is None:
        reference_df = covariance.df if covariance.use_t and covariance.df else math.inf
    limit = _TOO_OFTEN
    if not covariance.leaves_out_pieces:
        limit = min(limit, _TOO_OFTEN_AMONG_FEW - 1 / n_pieces)
    is_weak = noise_of(covariance, hidden).rejection_rate(reference_df) > limit
    is_weak &= hidden > 0
    if not is_weak.any():
        return None
    which = f"{is_weak.sum():,} of the estimates" if len(hidden) > 1 else "the estimate"
    if names is not None:
        which = listing(dict.fromkeys(names[is_weak]), most=4)
    remedy = "Merge sparse levels or classes, or drop the terms that few of them inform"
    if covariance.offers_jackknife and not covariance.leaves_out_pieces:
        remedy = "Use cov_type='jackknife', or merge sparse levels or classes"
    if hidden.max() > NEARLY_ALL:
        remedy += ". An error that rests on only one is NaN"
    return (
        f"few {covariance.pieces} inform {which} (in effect as few as {1 / hidden.max():.1f}), so "
        f"p values may be too small and intervals too narrow. {remedy}"
    )
