"""The results of a logical model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import sentences
from polymnlogit.inference.columns import for_frame, for_print
from polymnlogit.models.logical.fitted import FittedGates
from polymnlogit.models.logical.fitting import LogicalFit
from polymnlogit.models.logical.gates import GateSeparation, gate_model
from polymnlogit.models.results import ClassResults, command
from polymnlogit.models.ridge import ridge_facts
from polymnlogit.models.saving import saved_as
from polymnlogit.models.summary import printable, summarize, term_names
from polymnlogit.postestimation.boundaries.command import boundaries, boundary_notes
from polymnlogit.postestimation.separation.report import Separation, outlive_rows
from polymnlogit.prediction.errors import get_prediction
from polymnlogit.prediction.results import PredictionResults
from polymnlogit.reports.summary import Summary


@saved_as("LogicalLogitResults")
class LogicalLogitResults(ClassResults):
    """What `LogicalLogit.fit` returns.

    `predict` also takes ``which="score"`` for the scores before they are divided by their sum,
    ``"gate"`` for the gates' probabilities, and ``"linear"`` for the gates' exponents.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> df["side"] = df.PID.map(lambda pid: "D" if pid < 3 else "R" if pid > 3 else "none")
    >>> rules = {"none": "~leans", "D": "leans & ~right", "R": "leans & right"}
    >>> res = polymnlogit.LogicalLogit.from_formula("side ~ selfLR", df, rules=rules).fit()
    >>> list(res.coef), res.separation.kind
    (['leans', 'right'], 'none')
    """

    _fit: LogicalFit

    boundaries = command(boundaries)

    @property
    def _fitted(self) -> FittedGates:
        return FittedGates(self, self._state, self._fit, self._cache)

    @cached_property
    def _jacobian(self) -> Array:
        return block_diag(*(gate.parameters.jacobian.toarray() for gate in self._fit.gates))

    @cached_property
    def _index(self) -> pd.MultiIndex:
        names, gates = self.model.exog_names, zip(self.model.gates, self._fit.gates, strict=True)
        pairs = [(name, names[at]) for name, gate in gates for _, at in gate.parameters.slots]
        return pd.MultiIndex.from_tuples(pairs, names=["gate", "term"])

    @property
    def _omitted(self) -> Array:
        return np.count_nonzero(self._jacobian, axis=1) == 0

    @property
    def _covariance(self) -> Array:
        return self._fit.estimate.covariance(self._jacobian)

    def get_prediction(
        self,
        exog: Any = None,
        *,
        offset: Any = None,
        outside: str = "extrapolate",
        unseen: str = "raise",
    ) -> PredictionResults:
        """Probabilities with standard errors and intervals. The arguments are as in `predict`."""
        return get_prediction(self._fitted, exog, offset=offset, outside=outside, unseen=unseen)

    def _outlive_rows(self) -> None:
        for report in (self.separation or {}).values():
            outlive_rows(report)
        super()._outlive_rows()

    @property
    def params(self) -> pd.Series:
        """The coefficients by (gate, term). Under separation, a finite point near the limit."""
        return pd.Series(self._jacobian @ self._fit.estimate.point, self._index)

    @property
    def coef(self) -> pd.DataFrame:
        """`params` as a table of terms by gates, with 0 where a gate lacks a term."""
        table = self.params.unstack("gate", fill_value=0.0)
        return table.loc[self._index.unique("term"), self.model.gates]

    @property
    def bse(self) -> pd.Series:
        """Standard errors: NaN for a coefficient that is omitted, or that the data leave open."""
        errors = self._fit.estimate.linear_errors(self._jacobian)
        return pd.Series(np.where(self._omitted, np.nan, errors), self._index)

    @property
    def objective(self) -> float:
        """What the fit minimised: -Σ w y log(score), plus any penalty."""
        return self._fit.objective

    @property
    def alpha(self) -> float | None:
        """The strength of the ridge penalty, as given or chosen. None without one."""
        return self._fit.alpha

    @property
    def converged(self) -> bool:
        """Whether the fit reached a minimum. Under separation there is none to reach."""
        return self._fit.converged

    @property
    def history(self) -> pd.DataFrame:
        """For the start and each iteration: the objective as an error, and the Newton decrement."""
        return self._fitted.history

    @property
    def separation(self) -> GateSeparation | None:
        """Whether each gate's estimate exists. None if the fit is not convex, or is penalised."""
        reports = {}
        for at, (name, gate) in enumerate(zip(self.model.gates, self._fit.gates, strict=True)):
            if gate.existence is None:
                return None
            reports[name] = Separation(
                gate_model(self._state, at, gate.n_rows),
                gate.parameters,
                self._index[self._index.get_level_values("gate") == name],
                gate.existence,
                self._cache.of(name),
            )
        return GateSeparation(reports, self._state.specification.parsed.one_sided)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficient tables as one frame by (gate, term).

        A diverging coefficient has its limit in place of an estimate, or NaN if that is unknown.
        """
        return for_frame(self._table(alpha), self._wald)

    def _table(self, alpha: float) -> pd.DataFrame:
        diverging = self._fit.estimate.diverges(self._jacobian)
        limits = np.nan if self.separation is None else self.separation.limits.to_numpy()
        wald = self._fitted.validity.wald(self.params.where(~diverging, limits), self.bse)
        table = wald.table(self._index, alpha)
        return table.assign(note=np.select([diverging, self._omitted], ["diverges", "omitted"], ""))

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """The fit's facts, the rules, and a coefficient table for each gate.

        `yname` and `xname` rename the outcome and the terms.
        """
        fitted, fit, terms = self._fitted, self._fit, self.model.exog_names
        names = dict(zip(terms, term_names(xname, terms), strict=True))
        table = for_print(printable(self._table(alpha)), self._wald, alpha).rename(names, level=1)
        return summarize(
            fitted,
            title or "Logical Logit Results",
            yname,
            about_fit=[
                ("Scores", "sum to 1" if self._is_likelihood else "unnormalised"),
                ("Method", "convex" if fit.n_starts is None else f"local, n_starts={fit.n_starts}"),
                *ridge_facts(fit.alpha),
                ("Covariance Type", fit.covariance.label),
                ("Converged", str(self.converged)),
                ("Separation", fitted.separation_kind or "not checked"),
            ],
            statistics=[
                ("Objective", self.objective),
                ("Log-Likelihood", self.llf),
                ("LL-Null", self.llnull),
                ("AIC", self.aic if self._is_likelihood else "n/a"),
                ("BIC", self.bic if self._is_likelihood else "n/a"),
            ],
            tables=[(f"gate {gate}", table.xs(gate)) for gate in self.model.gates],
            notes=self._notes(),
            last_notes=boundary_notes(fitted),
        )

    @property
    def _is_likelihood(self) -> bool:
        return self._fit.normalize or self._state.specification.parsed.partition

    def _notes(self) -> list[str]:
        rules = "; ".join(f"{label} if {text}" for label, text in self.model.rules.items())
        rules = rules if "else" in self.model.gates else rules.replace(" if else", " otherwise")
        notes = [f"Rules: {rules}.", *sentences(self._fit.cautions)]
        if self.separation is not None and self.separation.kind != "none":
            notes += self.separation._paragraphs()
        if self._fit.n_starts is not None:
            notes.append(
                "The problem is not convex: other coefficients may fit as well or better. Raise "
                "n_starts to look for them."
            )
        if not self._is_likelihood:
            notes.append(
                "The scores need not sum to 1, so this is not maximum likelihood, and the "
                "probabilities may be poorly calibrated; for that use fit(normalize=True)."
            )
        if self._fitted.totals.fractional and self.cov_type == "nonrobust":
            notes.append("With fractional targets a robust covariance is the appropriate one.")
        return [*notes, *self._fit.covariance.notes]
