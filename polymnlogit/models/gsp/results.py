"""The results of a generalized softmax perceptron."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.models.ridge import ridge_facts
from polymnlogit.models.saving import saved_as
from polymnlogit.models.subclasses import FittedSubclasses, SubclassFit, SubclassResults
from polymnlogit.models.summary import summarize
from polymnlogit.postestimation.densities.command import fit_densities
from polymnlogit.postestimation.densities.results import ClassDensities
from polymnlogit.reports.summary import Summary
from polymnlogit.storage.schema import stored_as


@stored_as("GSPFit")
@dataclass(frozen=True)
class GSPFit:
    core: SubclassFit
    cost: str
    shares: Array  # each subclass's mean probability
    alpha: float | None = None


@saved_as("GSPResults")
class GSPResults(SubclassResults):
    """What `GSP.fit` returns.

    `predict` also takes ``which="subclass"``, for a column for each (class, subclass).

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.GSP.from_formula("vote ~ selfLR", df, subclasses=1).fit()
    >>> res.predict({"selfLR": [4]}, which="subclass").columns.tolist()
    [(0, 1), (1, 1)]
    """

    _fit: GSPFit

    @property
    def _fitted(self) -> FittedSubclasses:
        state, core = self._state, self._core
        subclasses = core.subclasses or state.specification
        return FittedSubclasses(self, state, core, self._cache, subclasses, core.parameters.size)

    @property
    def alpha(self) -> float | None:
        """The strength of the ridge penalty, as given or chosen. None without one."""
        return self._fit.alpha

    @property
    def cost(self) -> str:
        """Which was minimised: "cross-entropy", "quadratic" or "general"."""
        return self._fit.cost

    @property
    def objective(self) -> float:
        """What the fit minimised: minus `llf`, or the total of another cost, plus any penalty."""
        last = float(self._core.descent.history[-1, 0])
        return self._core.penalty - self.llf if self.cost == "cross-entropy" else last

    @property
    def starts(self) -> pd.Series:
        """The `objective` at which each start ended; on large data, estimated from a sample."""
        return super().starts - (
            self._fitted.totals.saturated if self.cost == "cross-entropy" else 0
        )

    @property
    def diverged(self) -> bool:
        """Whether the weights were on their way to infinity when the fit stopped."""
        return self._core.descent.reason == "diverged"

    def get_density(
        self, n_components: int | str = "bic", *, method: str = "auto"
    ) -> ClassDensities:
        """Class densities that agree with this fit, as from a `PolyMNLogit` fit."""
        fitted, obstacle = self._fitted, "the weights diverge" if self.diverged else None
        return fit_densities(fitted, fitted.subclasses, n_components, method, lambda: obstacle)

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """The fit's facts, each subclass's share, and its coefficients."""
        criteria = [("AIC", self.aic), ("BIC", self.bic)]
        if self.cost != "cross-entropy":
            criteria = [("Total cost", self.objective - self._core.penalty)]
        shares = pd.DataFrame({"mean probability": self._fit.shares}, self._subclass_index)
        return summarize(
            self._fitted,
            title or "Generalized Softmax Perceptron Results",
            yname,
            about_fit=[("Cost", self.cost), *ridge_facts(self.alpha), *self._search_facts()],
            statistics=[("Log-Likelihood", self.llf), ("LL-Null", self.llnull), *criteria],
            tables=[("Class, subclass", shares), *self._coefficient_tables(yname, xname, alpha)],
            notes=self._notes(chosen=self._state.specification is None),
        )
