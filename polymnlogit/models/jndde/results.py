"""The results of joint network and data density estimation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from polymnlogit.common.messages import sentences
from polymnlogit.models.jndde.fitting import JNDDEFit
from polymnlogit.models.saving import saved_as
from polymnlogit.models.subclasses import FittedSubclasses, SubclassResults
from polymnlogit.models.summary import summarize
from polymnlogit.postestimation.densities.joint_density import JointDensity
from polymnlogit.postestimation.densities.results import ClassDensities, Origin, component_tables
from polymnlogit.reports.summary import Summary


@saved_as("JNDDEResults")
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
    def _fitted(self) -> FittedSubclasses:
        state, size = self._state, self._fit.n_parameters
        return FittedSubclasses(
            self, state, self._core, self._cache, state.specification.subclasses, size
        )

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
        return 2 * (self._fitted.n_parameters - self.llf_joint)

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs) * self._fitted.n_parameters - 2 * self.llf_joint)

    @property
    def floor_binds(self) -> bool:
        """Whether the variance floor holds up a component."""
        return self._fit.floor_binds

    def get_density(self) -> ClassDensities:
        """The fitted class densities."""
        fit, chosen = self._fit, self._state.specification
        owner = chosen.subclasses.owner.repeat(chosen.n_components)
        notes = sentences(fit.core.cautions[:1]) if fit.floor_binds else []
        origin = Origin("jndde", chosen.n_components, chosen.subclasses, None, tuple(notes))
        return ClassDensities(self._fitted, JointDensity.closed_form(fit.mixture, owner), origin)

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """The fit's facts, its Gaussian components, and each subclass's coefficients."""
        fit, chosen = self._fit, self._state.specification
        unlabelled = int(fit.unlabelled) if fit.unlabelled.is_integer() else fit.unlabelled
        return summarize(
            self._fitted,
            title or "Joint Network and Data Density Estimation Results",
            yname,
            about_fit=[
                ("Method", fit.method),
                ("Central mixture", f"{chosen.n_components} {chosen.covariance}"),
                *self._search_facts(),
            ],
            about_rows=[("Unlabelled", unlabelled)],
            statistics=[
                ("Log-Lik., joint", self.llf_joint),
                ("Log-Lik., labels", self.llf),
                ("AIC, joint", self.aic),
                ("BIC, joint", self.bic),
            ],
            tables=[
                *component_tables(self.get_density()),
                *self._coefficient_tables(yname, xname, alpha),
            ],
            notes=self._notes(),
        )
