"""The results of a polynomial multinomial logit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import one_of, significance
from polymnlogit.common.arrays import Array
from polymnlogit.covariance.base import design_trace
from polymnlogit.covariance.given import given_covariance
from polymnlogit.inference import hypotheses
from polymnlogit.inference.cache import Cache
from polymnlogit.inference.columns import BOUNDS, exponentiated, for_frame
from polymnlogit.inference.estimate import Estimate
from polymnlogit.inference.intervals import profile_intervals, profile_table
from polymnlogit.inference.likelihood_ratio import compare_lr_test, null_p_value
from polymnlogit.inference.logit import FittedLogit, LogitFit
from polymnlogit.inference.wald import Wald
from polymnlogit.models.logit.summary import (
    class_tables,
    coefficient_table,
    fit_notes,
    penalty_tables,
)
from polymnlogit.models.results import ClassResults, command
from polymnlogit.models.saving import saved_as
from polymnlogit.models.summary import Fact, summarize
from polymnlogit.postestimation.boundaries.command import boundaries, boundary_notes, polynomial
from polymnlogit.postestimation.delta.command import delta
from polymnlogit.postestimation.densities.command import get_density
from polymnlogit.postestimation.diagnostics.command import get_influence, goodness_of_fit
from polymnlogit.postestimation.margins.command import get_margeff, margins
from polymnlogit.postestimation.odds_ratios.command import odds_ratios
from polymnlogit.postestimation.separation.report import Separation, outlive_rows, separation_of
from polymnlogit.postestimation.term_tests.command import anova, combination_tests
from polymnlogit.prediction.errors import get_prediction
from polymnlogit.prediction.predict import from_columns
from polymnlogit.reports.summary import Summary

# The kinds of interval, and what the summary says of each.
_METHOD_NOTES = {
    "wald": [],
    "profile": [
        "The intervals and p values come from the profile likelihood (penalised, for Firth). z is "
        "the signed root of the likelihood ratio."
    ],
    "percentile": ["The intervals are percentiles of the bootstrap's replicates."],
}


@saved_as("PolyMNLogitResults")
class PolyMNLogitResults(ClassResults):
    """What `PolyMNLogit.fit` returns.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ poly(age, 2) + selfLR", df).fit()
    >>> list(res.coef.index), res.separation.kind
    (['Intercept', 'age', 'age^2', 'selfLR'], 'none')
    """

    _fit: LogitFit

    @property
    def _fitted(self) -> FittedLogit:
        return FittedLogit(self, self._state, self._fit, self._cache)

    @property
    def _covariance(self) -> Array:
        return self._fitted.estimate.covariance(self._fit.parameters.jacobian)

    @property
    def _wald(self) -> Wald:
        return self._fitted.wald

    def _outlive_rows(self) -> None:
        if self._fit.result.existence is not None:
            outlive_rows(self.separation)
        super()._outlive_rows()

    anova = command(anova)
    boundaries = command(boundaries)
    delta = command(delta)
    get_density = command(get_density)
    get_influence = command(get_influence)
    get_margeff = command(get_margeff)
    goodness_of_fit = command(goodness_of_fit)
    margins = command(margins)
    odds_ratios = command(odds_ratios)
    polynomial = command(polynomial)
    test_combine = command(combination_tests)

    @property
    def reference(self) -> Any:
        """The label of the class whose exponent is zero."""
        return self.model.reference

    @property
    def params(self) -> pd.Series:
        """The coefficients by (class, term). Under separation, a finite point near the limit."""
        return pd.Series(self._fitted.params, self._fitted.index)

    @property
    def coef(self) -> pd.DataFrame:
        """`params` as a table of terms by classes, with 0 where a class lacks a term."""
        classes, columns = map(np.array, zip(*self._fit.parameters.slots, strict=True))
        table = np.zeros((len(self.model.exog_names), len(self.classes)))
        table[columns, classes] = self.params
        labels = self._state.info.outcome.index.rename("class")
        frame = pd.DataFrame(table, pd.Index(self.model.exog_names, name="term"), labels)
        others = np.arange(len(labels)) != self._state.specification.reference
        return frame.iloc[np.unique(columns), others]

    @property
    def bse(self) -> pd.Series:
        """Standard errors: 0 for a fixed coefficient, NaN for one that is omitted or diverges."""
        return pd.Series(self._fitted.errors, self._fitted.index)

    @property
    def objective(self) -> float:
        """What the fit minimised: minus `llf`, plus any penalty."""
        return self._fit.result.value

    @property
    def alpha(self) -> float | None:
        """The strength of a ridge or elastic-net penalty, as it was given or chosen."""
        return self._fit.penalty.strength

    @property
    def edf(self) -> pd.Series:
        """The effective degrees of freedom of each term, summed over the classes."""
        fits, specification = self._fit.members or [self._fit], self._state.specification
        by_term = [fit.penalty.df_by_term(specification, fit.parameters) for fit in fits]
        return pd.DataFrame(by_term, dtype=float).mean().rename("edf").rename_axis("term")

    @property
    def shrunk_std(self) -> pd.Series:
        """The standard deviation of each shrunk term's effects on the log odds of two classes."""
        by_term = [fit.penalty.shrunk_std for fit in self._fit.members or [self._fit]]
        return pd.DataFrame(by_term, dtype=float).mean().rename("std").rename_axis("term")

    @property
    def llr_pvalue(self) -> float:
        """With `weights` or a design it has Rao and Scott's correction.

        It is NaN with a penalty, without free intercepts, and under any other robust covariance.
        """
        return null_p_value(self._fitted, self.llr)

    @property
    def converged(self) -> bool:
        """Whether the fit reached a maximum. Under separation there is none to reach."""
        return self._fit.result.converged

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """`converged`, `iterations`, and the `reason` why the fit stopped."""
        result, existence = self._fit.result, self._fit.result.existence
        reason = "converged" if result.converged else result.stop
        if existence is not None and existence.kind != "none" and reason != "maxiter":
            reason = "separation"
        return {
            "converged": self.converged,
            "iterations": len(result.history) - 1,
            "reason": reason,
        }

    @property
    def history(self) -> pd.DataFrame:
        """For the start and each iteration: the error with any penalty, decrement and step."""
        return self._fitted.history

    @property
    def separation(self) -> Separation:
        """Whether the unpenalised estimate exists, and if not, why.

        After a smooth fit it concerns the unpenalised part. After any other penalty this fits again
        without it, which needs the training rows.
        """
        return separation_of(self._fitted)

    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Confidence intervals, with the bounds in the columns 0 and 1.

        Parameters
        ----------
        alpha : float
        method : {"wald", "profile", "percentile"}
            Profile intervals are penalised for a Firth fit, and one-sided for a coefficient that
            goes to infinity. They need the training rows and the nonrobust covariance.
            Percentile intervals are for the bootstrap.
        """
        if one_of(method, "method", _METHOD_NOTES) == "wald":
            return super().conf_int(alpha)
        fitted = self._fitted
        if method == "percentile":
            return pd.DataFrame(_percentile_intervals(fitted, alpha), fitted.index)
        fitted.validity.require_profile()
        limits = self.params if fitted.validity.penalised else self.separation.limits
        return pd.DataFrame(profile_intervals(fitted, limits.to_numpy(), alpha), fitted.index)

    def with_covariance(self, V: Any, df: float | None = None) -> PolyMNLogitResults:
        """New results, whose tests, intervals and margins all use a covariance of your own.

        Parameters
        ----------
        V : array_like
            In the order of `params`, or labelled as `cov_params()` is.
        df : float, optional
            Its degrees of freedom, for t and F tests.
        """
        fitted, fit = self._fitted, self._fit
        root, info = given_covariance(
            V, df, fitted.info.design, fit.parameters, fitted.index, np.isnan(fitted.errors)
        )
        if fit.covariance.design_trace is not None:
            info = replace(info, design_trace=design_trace(fit.result.cov_root, root))
        estimate = Estimate(fit.estimate.point, root, fit.estimate.cone)
        fit = replace(fit, estimate=estimate, covariance=info)
        return PolyMNLogitResults(self.model, fit, Cache(dict(self._cache.values)))

    get_prediction = command(get_prediction)

    def _predict_from_columns(self, exog: Any, which: str, offset: Any) -> Any:
        coefficients = np.zeros((len(self.classes), len(self.model.exog_names)))
        coefficients[tuple(zip(*self._fit.parameters.slots, strict=True))] = self.params
        return from_columns(self._state, coefficients, exog, which, offset)

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> Any:
        """Test each linear hypothesis on its own. They take the forms of `constraints`."""
        return hypotheses.t_test(self._fitted, r_matrix, cov_p, use_t)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test linear hypotheses jointly. Redundant ones do not count as degrees of freedom."""
        return hypotheses.wald_test(
            self._fitted, r_matrix, use_f, df_constraints, cov_p=cov_p, invcov=invcov
        )

    def f_test(self, r_matrix: Any, cov_p: Any = None, invcov: Any = None) -> Any:
        """`wald_test` with the F distribution."""
        return self.wald_test(r_matrix, cov_p, invcov, use_f=True)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Any = None,
        combine_terms: Any = None,
        scalar: bool = True,
    ) -> Any:
        """Test that each term is zero in all classes. A `poly` is one term."""
        return hypotheses.wald_test_terms(
            self._fitted, skip_single, extra_constraints, combine_terms
        )

    def compare_lr_test(self, restricted: PolyMNLogitResults) -> tuple[float, float, int]:
        """The likelihood-ratio statistic, p value and degrees of freedom against a nested fit."""
        if not isinstance(restricted, PolyMNLogitResults):
            raise TypeError("restricted must be the results of another PolyMNLogit fit")
        return compare_lr_test(self._fitted, restricted._fitted)

    def summary_frame(
        self, alpha: float = 0.05, *, eform: bool = False, method: str = "wald"
    ) -> pd.DataFrame:
        """The coefficient tables as one frame by (class, term).

        A diverging coefficient has its limit in place of an estimate. `note` marks it, and those
        that are tied, constrained, fixed or omitted.
        """
        table = self._coefficient_table(alpha, eform, method)
        return for_frame(table, self._wald, "rrr" if eform else "coef")

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        *,
        eform: bool = False,
        method: str = "wald",
    ) -> Summary:
        """The fit's facts and a coefficient table for each class.

        `yname` and `xname` rename the outcome and the terms. `eform` gives relative-risk ratios.
        `method` is that of `conf_int`; "profile" also gives likelihood-ratio tests.
        """
        fitted = self._fitted
        return summarize(
            fitted,
            title or "Polynomial Multinomial Logit Results",
            yname,
            about_outcome=[("Reference class", str(self.reference))],
            about_fit=[
                ("Method", self._fit.method),
                ("Penalty", self._fit.penalty.label),
                ("Covariance Type", self._fit.covariance.label),
                ("Converged", str(self.converged)),
                ("Separation", fitted.separation_kind or "not checked"),
            ],
            statistics=self._statistics(),
            tables=[
                *penalty_tables(fitted),
                *class_tables(
                    fitted,
                    self._coefficient_table(alpha, eform, method),
                    yname,
                    xname,
                    alpha,
                    eform,
                ),
            ],
            notes=[*fit_notes(fitted, eform), *_METHOD_NOTES[method]],
            last_notes=boundary_notes(fitted),
        )

    def _coefficient_table(self, alpha: float, eform: bool, method: str) -> pd.DataFrame:
        fitted = self._fitted
        table = coefficient_table(fitted, alpha)
        if one_of(method, "method", _METHOD_NOTES) == "profile":
            table = profile_table(fitted, table, alpha)
        elif method == "percentile":
            table[BOUNDS] = _percentile_intervals(fitted, alpha)
        return exponentiated(table) if eform else table

    def _statistics(self) -> list[Fact]:
        pvalue, design = (
            self.llr_pvalue,
            "" if self._fit.covariance.design_trace is None else " (design)",
        )
        return [
            ("Log-Likelihood", self.llf),
            ("LL-Null", self.llnull),
            ("LLR p-value", "n/a" if np.isnan(pvalue) else f"{pvalue:.4g}"),
            ("Pseudo R-squ.", f"{round(self.prsquared, 4) + 0:.4f}"),
            (f"AIC{design}", self.aic),
            (f"BIC{design}", self.bic),
        ]


def _percentile_intervals(fitted: FittedLogit, alpha: float) -> Array:
    draws, tail = fitted.record.covariance.draws, significance(alpha) / 2
    if draws is None:
        raise ValueError("percentile intervals need a fit with cov_type='bootstrap'")
    coefficients = np.array([fitted.parameters.reported(draw) for draw in draws])
    # The (n + 1) p-th smallest of n draws has the chance p of lying above the next.
    bounds = np.quantile(coefficients, [tail, 1 - tail], axis=0, method="weibull").T
    return np.where(np.isnan(fitted.errors)[:, None], np.nan, bounds)
