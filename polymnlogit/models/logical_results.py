"""The results of a logical model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import expit

from polymnlogit.inference.estimate import wald_table
from polymnlogit.inference.prediction import Output
from polymnlogit.models import predicting
from polymnlogit.models.boundaries import boundaries, boundary_notes
from polymnlogit.models.describing import data_facts, data_notes
from polymnlogit.models.logical_fitting import LogicalFit, basis_of
from polymnlogit.models.logical_gates import GateSeparation
from polymnlogit.models.prediction_results import PredictionResults
from polymnlogit.models.results import ClassResults
from polymnlogit.models.saving import stored_as
from polymnlogit.models.separation import Separation
from polymnlogit.numerics.blocks import Array, Block
from polymnlogit.numerics.logical import log_score_slopes, log_scores
from polymnlogit.numerics.softmax import log_probabilities
from polymnlogit.reports.summary import Summary


@stored_as("LogicalLogitResults")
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

    model: Any
    _fit: LogicalFit

    boundaries = boundaries

    @cached_property
    def _basis(self) -> Array:
        return basis_of(self._fit.gates)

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
    def _outputs(self) -> dict[str, Output]:
        coefficients, cases = self._basis @ self._fit.estimate.point, self.model._rules.cases
        classes, gates = self.model._facts.outcome.index, pd.Index(self.model.gates)

        def logs(block: Block) -> Array:
            return log_scores(cases, block.exponents(coefficients))

        return {
            "log": Output(lambda block: log_probabilities(logs(block)), classes),
            "score": Output(lambda block: np.exp(logs(block)), classes),
            "gate": Output(lambda block: expit(block.exponents(coefficients)), gates),
            "linear": Output(lambda block: block.exponents(coefficients), gates),
        }

    @property
    def _n_parameters(self) -> int:
        return len(self._fit.estimate.point)

    @property
    def _covariance(self) -> Array:
        return self._fit.estimate.covariance(self._jacobian)

    def _contrast_errors(self, contrasts: Array, block: Block) -> Array:
        """The standard error of Σₖ cₖ log Sₖ in each row, for contrasts that sum to zero."""
        exponents = block.exponents(self._basis @ self._fit.estimate.point)
        slopes = (contrasts[:, None] * log_score_slopes(self.model._rules.cases, exponents)).sum(0)
        gradients = np.tensordot(slopes[:, None] * block.features, self._basis, ([0, 1], [0, 1]))
        return self._fit.estimate.delta_errors(gradients)

    def _logits_with_errors(self, block: Block) -> Array:
        """Each class's log odds against all others, and under them their standard errors."""
        logs = self._outputs["log"].function(block)
        logits, errors = np.empty((2, *logs.shape))
        for cls in range(len(logs)):
            others = np.delete(logs, cls, axis=0)
            logits[cls] = logs[cls] - np.logaddexp.reduce(others)
            contrasts = np.insert(-np.exp(log_probabilities(others)), cls, 1, axis=0)
            errors[cls] = self._contrast_errors(contrasts, block)
        return np.vstack([logits, errors])

    def get_prediction(self, exog: Any = None) -> PredictionResults:
        """Probabilities with standard errors and intervals, for new rows or the training rows."""
        classes = self.model._facts.outcome.index
        output = Output(self._logits_with_errors, classes.append(classes))
        both = predicting.table(self.model, output, exog, None)
        return PredictionResults(both.iloc[:, : len(classes)], both.iloc[:, len(classes) :])

    def _keep_all(self) -> dict[str, Any]:
        for report in (self.separation or {}).values():
            report._keep_all()
        return super()._keep_all()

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
        """What the fit minimised: -Σ w y log(score), which is minus `llf` if scores sum to 1."""
        return self._fit.objective

    @property
    def converged(self) -> bool:
        """Whether the fit reached a minimum. Under separation there is none to reach."""
        return self._fit.converged

    @property
    def cov_type(self) -> str:
        return self._fit.cov_type

    @property
    def history(self) -> pd.DataFrame:
        """For the start and each iteration: the objective as an error, and the Newton decrement."""
        history = (self._fit.history + [self._totals.saturated, 0]) / self.model._facts.weight_scale
        return pd.DataFrame(history, columns=["error", "decrement"]).rename_axis("iteration")

    @cached_property
    def separation(self) -> GateSeparation | None:
        """Whether each gate's estimate exists. None if the fit is not convex: there is no proof."""
        reports = {}
        for at, (name, gate) in enumerate(zip(self.model.gates, self._fit.gates, strict=True)):
            if gate.verdict is None:
                return None
            reports[name] = Separation(
                self.model._gate_model(at, gate.n_rows),
                gate.parameters,
                self._index[self._index.get_level_values("gate") == name],
                gate.verdict,
                partial(self._remember_of_gate, name),
            )
        return GateSeparation(reports, self.model._rules.one_sided)

    def _remember_of_gate(self, gate: str, name: str, compute: Any) -> Any:
        return self._remember(f"{name} of {gate}", compute)

    def remove_data(self) -> None:
        """Forget the training rows. `summary`, and `predict` on new rows, still work."""
        super().remove_data()
        del self.separation  # Its reports hold each gate's rows.

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficient tables as one frame by (gate, term).

        A diverging coefficient has its limit in place of an estimate, or NaN if that is unknown.
        """
        names = ["coef", "std_err", "z", "p_value", "ci_lower", "ci_upper", "note"]
        return self._table(alpha).set_axis(names, axis=1)

    def _table(self, alpha: float) -> pd.DataFrame:
        diverging = self._fit.estimate.diverges(self._jacobian)
        limits = np.nan if self.separation is None else self.separation.limits.to_numpy()
        table = wald_table(self.params.where(~diverging, limits), self.bse, alpha)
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
        table, terms = self._table(alpha), self.model.exog_names
        if xname is not None and len(xname) != len(terms):
            raise ValueError(f"xname has {len(xname)} names; give one for each of {terms}")
        table = table.rename(
            dict(zip(terms, terms if xname is None else xname, strict=True)), level=1
        )
        words = ["undetermined" if np.isnan(x) else f"{x:+g}" for x in table["coef"]]
        table["coef"] = table["coef"].astype(object).mask(table["note"] == "diverges", words)
        table["note"] = table["note"].replace("diverges", "")
        table = table if table["note"].any() else table.drop(columns="note")
        tables = [(f"gate {gate}", table.xs(gate)) for gate in self.model.gates]
        return Summary(title or "Logical Logit Results", self._facts(yname), tables, self._notes())

    @property
    def _is_likelihood(self) -> bool:
        return self._fit.normalize or self.model._rules.partition

    def _facts(self, yname: str | None) -> list[tuple[str, object]]:
        fit, (outcome, targets, weights, nobs, dropped) = self._fit, data_facts(self, yname)
        clusters = "" if fit.n_groups is None else f" ({fit.n_groups:,})"
        return [
            outcome,
            targets,
            weights,
            ("Scores", "sum to 1" if self._is_likelihood else "unnormalised"),
            ("Method", "convex" if fit.n_starts is None else f"local, n_starts={fit.n_starts}"),
            ("Covariance Type", fit.cov_type + clusters),
            ("Converged", str(self.converged)),
            ("Separation", "not checked" if self.separation is None else self.separation.kind),
            nobs,
            dropped,
            ("Free parameters", self._n_parameters),
            ("Objective", self.objective),
            ("Log-Likelihood", self.llf),
            ("LL-Null", self.llnull),
            ("AIC", self.aic if self._is_likelihood else "n/a"),
            ("BIC", self.bic if self._is_likelihood else "n/a"),
        ]

    def _notes(self) -> list[str]:
        rules = "; ".join(f"{label} if {text}" for label, text in self.model.rules.items())
        notes = [f"Rules: {rules}.", *(f"{x[0].upper()}{x[1:]}." for x in self._fit.cautions)]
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
        if self._totals.fractional and self.cov_type == "nonrobust":
            notes.append("With fractional targets a robust covariance is the appropriate one.")
        return notes + data_notes(self.model._facts) + boundary_notes(self)
