"""The results of a polynomial multinomial logit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.tools.sm_exceptions import CollinearityWarning, ConvergenceWarning

from polymnlogit.design.notices import rows_phrase, warn
from polymnlogit.execution.cluster import is_dask_frame
from polymnlogit.execution.progress import progress
from polymnlogit.execution.threads import threads
from polymnlogit.inference import prediction
from polymnlogit.inference.estimate import critical_value
from polymnlogit.inference.intervals import profile_intervals
from polymnlogit.inference.nesting import has_free_intercepts
from polymnlogit.models import density_fitting, fitting, hypotheses, logit_summary, predicting
from polymnlogit.models.boundaries import boundaries, boundary_notes, polynomial
from polymnlogit.models.margins import get_margeff
from polymnlogit.models.prediction_results import PredictionResults
from polymnlogit.models.results import ClassResults
from polymnlogit.models.saving import stored_as
from polymnlogit.models.separation import Separation
from polymnlogit.numerics.blocks import Array, Block
from polymnlogit.numerics.maximum import maximize
from polymnlogit.numerics.softmax import Totals
from polymnlogit.reports.summary import Summary


@stored_as("PolyMNLogitResults")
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

    model: Any
    _fit: fitting.LogitFit

    @property
    def _coefficients(self) -> Array:
        """Those of the features, (classes, features)."""
        return self._fit.parameters.working.coefficients(self._fit.estimate.point)

    @property
    def _outputs(self) -> dict[str, prediction.Output]:
        return prediction.softmax_outputs(self._coefficients, self.model._facts.outcome.index)

    @property
    def _n_parameters(self) -> int:
        return self._fit.parameters.size

    @property
    def _totals(self) -> Totals:
        return self._fit.totals

    @property
    def _covariance(self) -> Array:
        return self._fit.estimate.covariance(self._fit.parameters.jacobian)

    def _check_new_rows(self, exog: Any, offset: Any) -> None:
        unseen = self._fit.unseen
        if unseen is None or not len(unseen) or exog is None or is_dask_frame(exog):
            return
        output = prediction.Output(partial(prediction.beyond_the_span, unseen), pd.RangeIndex(1))
        if count := int(predicting.table(self.model, output, exog, offset)[0].sum()):
            warn(
                f"the data do not determine the prediction for {rows_phrase(count)}: it rests on "
                "omitted columns being zero, as in a cell without training rows",
                CollinearityWarning,
            )

    polynomial = polynomial
    boundaries = boundaries

    def _contrast_errors(self, contrasts: Array, block: Block) -> Array:
        """The standard error of Σₖ cₖ log Sₖ in each row, for contrasts that sum to zero."""
        gradients = self._fit.parameters.working.pull_rows(contrasts, block.features)
        return self._fit.estimate.delta_errors(gradients.T)

    def _keep_all(self) -> dict[str, Any]:
        self.separation._keep_all()
        return super()._keep_all()

    @property
    def reference(self) -> Any:
        """The label of the class whose exponent is zero."""
        return self.model.reference

    @property
    def params(self) -> pd.Series:
        """The coefficients by (class, term). Under separation, a finite point near the limit."""
        return pd.Series(self._fit.parameters.reported(self._fit.estimate.point), self.model._index)

    @property
    def coef(self) -> pd.DataFrame:
        """`params` as a table of terms by classes, with 0 where a class lacks a term."""
        classes, columns = map(np.array, zip(*self._fit.parameters.slots, strict=True))
        table = np.zeros((len(self.model.exog_names), len(self.classes)))
        table[columns, classes] = self.params
        labels = self.model._facts.outcome.index.rename("class")
        frame = pd.DataFrame(table, pd.Index(self.model.exog_names, name="term"), labels)
        others = np.arange(len(labels)) != self.model._specification.reference
        return frame.iloc[np.unique(columns), others]

    @property
    def bse(self) -> pd.Series:
        """Standard errors: 0 for a fixed coefficient, NaN for one that is omitted or diverges."""
        errors = self._fit.estimate.linear_errors(self._fit.parameters.jacobian)
        errors[list(self._fit.parameters.omitted)] = np.nan
        return pd.Series(errors, self.model._index)

    @property
    def tvalues(self) -> pd.Series:
        return super().tvalues * (np.nan if self._fit.penalty == "ridge" else 1)

    @property
    def llf(self) -> float:
        """Σ w Σ y log S, without any penalty or multinomial coefficient."""
        return -self._fit.maximum.loss

    @property
    def objective(self) -> float:
        """What the fit minimised: minus `llf`, plus any penalty."""
        return self._fit.maximum.value

    @property
    def llr_pvalue(self) -> float:
        """NaN where `llr` is not chi-squared: with `weights`, a penalty, or no free intercepts."""
        plain = not self._fit.penalty and not self.model._facts.has_sampling_weights
        nested = self._remember(
            "null nested",
            lambda: has_free_intercepts(self.model._sample, self._fit.parameters.working),
        )
        valid = plain and nested and self.df_model > 0
        return float(stats.chi2.sf(self.llr, self.df_model)) if valid else np.nan

    @property
    def cov_type(self) -> str:
        return self._fit.cov_type

    @property
    def converged(self) -> bool:
        """Whether the fit reached a maximum. Under separation there is none to reach."""
        return self._fit.maximum.converged

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """`converged`, `iterations`, and the `reason` why the fit stopped."""
        maximum, verdict = self._fit.maximum, self._fit.maximum.verdict
        reason = "converged" if maximum.converged else maximum.stop
        if verdict is not None and verdict.kind != "none" and reason != "maxiter":
            reason = "separation"
        return {
            "converged": self.converged,
            "iterations": len(maximum.history) - 1,
            "reason": reason,
        }

    @property
    def history(self) -> pd.DataFrame:
        """For the start and each iteration: the error with any penalty, decrement and step."""
        value, decrement, step = self._fit.maximum.history.T
        scale = self.model._facts.weight_scale
        columns = {
            "error": (value + self._totals.saturated) / scale,
            "decrement": decrement / scale,
        }
        return pd.DataFrame({**columns, "step": step}).rename_axis("iteration")

    @property
    def separation(self) -> Separation:
        """Whether the unpenalised estimate exists, and if not, why."""

        def unpenalised() -> Any:
            parameters = fitting.unpenalised_map(self.model)
            objective = fitting.objective_of(self.model, parameters, totals=self._totals)
            return parameters, maximize(objective).verdict

        parameters, verdict = self._fit.parameters, self._fit.maximum.verdict
        if verdict is None:
            parameters, verdict = self._remember("unpenalised", unpenalised)
        return Separation(self.model, parameters, self.model._index, verdict, self._remember)

    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Confidence intervals, with the bounds in the columns 0 and 1.

        Parameters
        ----------
        alpha : float
        method : {"wald", "profile"}
            Profile intervals are penalised for a Firth fit, and one-sided for a coefficient that
            goes to infinity. They need the training rows and the nonrobust covariance.
        """
        if method == "wald":
            return super().conf_int(alpha)
        if method != "profile":
            raise ValueError(f"method is {method!r}; choose 'wald' or 'profile'")
        fit, critical = self._fit, critical_value(alpha)
        weighted = self.model._facts.has_sampling_weights
        if (
            fit.penalty == "ridge"
            or fit.cov_type != "nonrobust"
            or weighted
            or not fit.maximum.at_supremum
        ):
            raise ValueError(
                "profile intervals need a fit that converged, without ridge, sampling weights or "
                "a robust covariance; use method='wald'"
            )
        limits = (self.params if fit.penalty else self.separation.limits).to_numpy()
        with (
            threads(),
            np.errstate(all="ignore"),
            progress("Profiling", None, total=len(limits)) as advance,
        ):
            objective = fitting.objective_of(self.model, fit.parameters, totals=fit.totals)
            bounds = profile_intervals(
                objective, fit.parameters, fit.maximum, limits, critical, advance
            )
        if np.isnan(bounds).any():
            warn("some restricted fits failed, and their bounds are NaN", ConvergenceWarning)
        bounds[list(fit.parameters.omitted)] = np.nan
        return pd.DataFrame(bounds, self.model._index)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, *, offset: Any = None
    ) -> PredictionResults:
        """Probabilities with standard errors and intervals. The arguments are as in `predict`."""
        if not transform and self.model.formula is not None:
            raise NotImplementedError(
                "transform=False is not available; pass the variables themselves"
            )
        self._check_new_rows(exog, offset)
        work = partial(
            prediction.logits_with_errors, self._fit.parameters.working, self._fit.estimate
        )
        classes = self.model._facts.outcome.index
        both = predicting.table(
            self.model, prediction.Output(work, classes.append(classes)), exog, offset
        )
        logits, errors = both.iloc[:, : len(classes)], both.iloc[:, len(classes) :]
        return PredictionResults(logits.set_axis(classes, axis=1), errors.set_axis(classes, axis=1))

    get_margeff = get_margeff

    def _predict_from_columns(self, exog: Any, which: str, offset: Any) -> Any:
        coefficients = np.zeros((len(self.classes), len(self.model.exog_names)))
        coefficients[tuple(zip(*self._fit.parameters.slots, strict=True))] = self.params
        return predicting.from_columns(self.model, coefficients, exog, which, offset)

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> Any:
        """Test each linear hypothesis on its own. They take the forms of `constraints`."""
        return hypotheses.t_test(self, r_matrix, cov_p, use_t)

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
            self, r_matrix, use_f, df_constraints, cov_p=cov_p, invcov=invcov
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
        return hypotheses.wald_test_terms(self, skip_single, extra_constraints, combine_terms)

    def compare_lr_test(self, restricted: PolyMNLogitResults) -> tuple[float, float, int]:
        """The likelihood-ratio statistic, p value and degrees of freedom against a nested fit."""
        return hypotheses.compare_lr_test(self, restricted)

    get_density = density_fitting.get_density

    def summary_frame(self, alpha: float = 0.05, *, eform: bool = False) -> pd.DataFrame:
        """The coefficient tables as one frame by (class, term).

        A diverging coefficient has its limit in place of an estimate. `note` marks it, and those
        that are tied, constrained, fixed or omitted.
        """
        table = logit_summary.coefficient_table(self, alpha, eform)
        first = "rrr" if eform else "coef"
        return table.set_axis(
            [first, "std_err", "z", "p_value", "ci_lower", "ci_upper", "note"], axis=1
        )

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        *,
        eform: bool = False,
    ) -> Summary:
        """The fit's facts and a coefficient table for each class.

        `yname` and `xname` rename the outcome and the terms. `eform` gives relative-risk ratios.
        """
        return logit_summary.summarize(
            self, yname, xname, title, alpha, eform, boundary_notes(self)
        )
