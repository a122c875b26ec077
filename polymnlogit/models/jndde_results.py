"""The results of joint network and data density estimation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from polymnlogit.inference.densities import JointDensity
from polymnlogit.models.densities import ClassDensities, Origin
from polymnlogit.models.describing import data_facts
from polymnlogit.models.jndde_fitting import JNDDEFit
from polymnlogit.models.saving import stored_as
from polymnlogit.models.subclasses import SubclassResults, sentences
from polymnlogit.reports.summary import Summary


@stored_as("JNDDEResults")
class JNDDEResults(SubclassResults):
    """What `JNDDE.fit` returns.

    `llf` is the log-likelihood of the labels given the variables; `llf_joint`, `aic` and `bic`
    cover the variables too. `predict` also takes ``which="subclass"``.

    Examples
    --------
    >>> import polymnlogit
    >>> iris = polymnlogit.datasets.load("iris")
    >>> res = polymnlogit.JNDDE.from_formula("species ~ .", iris, subclasses=1).fit()
    >>> round(res.llf_joint, 4)
    -263.2037
    """

    _fit: JNDDEFit

    @property
    def _n_parameters(self) -> int:
        return self._fit.n_parameters

    @property
    def llf_joint(self) -> float:
        """Σ w y log f(x, class) over labelled rows, plus Σ w log f(x) over unlabelled ones."""
        return self._fit.llf_joint

    @property
    def objective(self) -> float:
        """What the fit minimised: minus `llf_joint`."""
        return -self.llf_joint

    @property
    def aic(self) -> float:
        return 2 * (self._n_parameters - self.llf_joint)

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs) * self._n_parameters - 2 * self.llf_joint)

    @property
    def floor_binds(self) -> bool:
        """Whether the variance floor holds up a component."""
        return self._fit.floor_binds

    def get_density(self) -> ClassDensities:
        """The fitted class densities."""
        fit, chosen = self._fit, self.model._specification
        owner = chosen.subclasses.owner.repeat(chosen.n_components)
        notes = sentences(fit.core.cautions[:1]) if fit.floor_binds else []
        origin = Origin("jndde", chosen.n_components, chosen.subclasses, None, tuple(notes))
        return ClassDensities(self, JointDensity.closed_form(fit.mixture, owner), origin)

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """The fit's facts, its Gaussian components, and each subclass's coefficients."""
        fit, chosen = self._fit, self.model._specification
        outcome, targets, weights, nobs, dropped = data_facts(self, yname)
        facts: list[tuple[str, Any]] = [
            outcome,
            targets,
            weights,
            ("Method", fit.method),
            ("Central mixture", f"{chosen.n_components} {chosen.covariance}"),
            *self._search_facts(),
            nobs,
            ("Unlabelled", int(fit.unlabelled) if fit.unlabelled.is_integer() else fit.unlabelled),
            dropped,
            ("Free parameters", self._n_parameters),
            ("Log-Lik., joint", self.llf_joint),
            ("Log-Lik., labels", self.llf),
            ("AIC, joint", self.aic),
            ("BIC, joint", self.bic),
        ]
        tables = [*self.get_density()._tables(), *self._coefficient_tables(yname, xname, alpha)]
        title = title or "Joint Network and Data Density Estimation Results"
        return Summary(title, facts, tables, self._notes())
