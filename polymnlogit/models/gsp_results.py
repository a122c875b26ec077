"""The results of a generalized softmax perceptron."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from polymnlogit.models import density_fitting
from polymnlogit.models.densities import ClassDensities
from polymnlogit.models.describing import data_facts
from polymnlogit.models.saving import stored_as
from polymnlogit.models.subclasses import SubclassFit, SubclassResults
from polymnlogit.numerics.blocks import Array
from polymnlogit.reports.summary import Summary


@stored_as("GSPFit")
@dataclass(frozen=True)
class GSPFit:
    core: SubclassFit
    cost: str
    shares: Array  # each subclass's mean probability


@stored_as("GSPResults")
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
    def _n_parameters(self) -> int:
        return self._core.parameters.size

    @property
    def cost(self) -> str:
        """Which was minimised: "cross-entropy", "quadratic" or "general"."""
        return self._fit.cost

    @property
    def objective(self) -> float:
        """What the fit minimised: minus `llf`, or the total of another cost."""
        last = float(self._core.descent.history[-1, 0])
        return -self.llf if self.cost == "cross-entropy" else last

    @property
    def starts(self) -> pd.Series:
        """The `objective` at which each start ended; on large data, estimated from a sample."""
        return super().starts - (self._totals.saturated if self.cost == "cross-entropy" else 0)

    @property
    def diverged(self) -> bool:
        """Whether the weights were on their way to infinity when the fit stopped."""
        return self._core.descent.reason == "diverged"

    def get_density(
        self, n_components: int | str = "bic", *, method: str = "auto"
    ) -> ClassDensities:
        """Class densities that agree with this fit, as from a `PolyMNLogit` fit."""
        obstacle = "the weights diverge" if self.diverged else None
        return density_fitting.fit(self, self.model._subclasses, n_components, method, obstacle)

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """The fit's facts, each subclass's share, and its coefficients."""
        outcome, targets, weights, nobs, dropped = data_facts(self, yname)
        likelihood = self.cost == "cross-entropy"
        facts: list[tuple[str, Any]] = [
            outcome,
            targets,
            weights,
            ("Cost", self.cost),
            *self._search_facts(),
            nobs,
            dropped,
            ("Free parameters", self._n_parameters),
            ("Log-Likelihood", self.llf),
            ("LL-Null", self.llnull),
            *(
                [("AIC", self.aic), ("BIC", self.bic)]
                if likelihood
                else [("Total cost", self.objective)]
            ),
        ]
        shares = pd.DataFrame({"mean probability": self._fit.shares}, self._subclass_index)
        tables = [("Class, subclass", shares), *self._coefficient_tables(yname, xname, alpha)]
        return Summary(
            title or "Generalized Softmax Perceptron Results", facts, tables, self._notes()
        )
