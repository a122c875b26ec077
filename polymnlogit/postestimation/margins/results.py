"""A table of marginal effects."""

from __future__ import annotations

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.inference.logit import FittedLogit
from polymnlogit.inference.wald import Wald
from polymnlogit.postestimation.margins.problem import Effects
from polymnlogit.reports.formatting import format_number
from polymnlogit.reports.summary import Summary
from polymnlogit.storage.schema import stored_as

# The headings are statsmodels' own, its misprint included, so that code written for it runs.
HEADINGS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}


_COLUMNS = ["Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."]


@stored_as("Margins")
class Margins:
    """What `get_margeff` returns. Arrays have statsmodels' shapes.

    Attributes
    ----------
    margeff : ndarray
        (variables, classes), or with ``at="all"`` (rows, variables, classes). NaN where there is
        no ordinary estimate; the summary says why.
    variables, classes : list
        The labels of those axes.
    margeff_options : dict
        `at` and `method`.
    """

    def __init__(
        self,
        fitted: FittedLogit,
        variables: list[str],
        effects: Effects,
        options: dict[str, str],
        notes: list[str],
    ) -> None:
        self.results, self.variables = fitted.results, variables
        self.classes = list(fitted.info.outcome.classes)
        self.margeff, self.margeff_options = effects.values, dict(options)
        self._fitted, self._effects, self._options, self._notes = fitted, effects, options, notes

    @property
    def _wald(self) -> Wald:
        return self._fitted.validity.wald(self.margeff, self.margeff_se)

    @property
    def _root(self) -> Array:
        if self._effects.root is None:
            raise ValueError("with at='all' there is only margeff; choose another `at` for errors")
        return self._effects.root

    @property
    def margeff_se(self) -> Array:
        """Standard errors, (variables, classes)."""
        return np.where(np.isnan(self.margeff), np.nan, np.linalg.norm(self._root, axis=2))

    @property
    def margeff_cov(self) -> Array:
        """The covariance of the effects, in the order of the rows of `summary_frame`."""
        root = np.concatenate(self._root.swapaxes(0, 1))
        return root @ root.T

    @property
    def tvalues(self) -> Array:
        """z statistics, (variables, classes); NaN after ridge."""
        return self._wald.statistics

    @property
    def pvalues(self) -> Array:
        """Two-sided p values, (variables, classes)."""
        return self._wald.p_values

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Wald intervals, (variables, 2, classes)."""
        return np.stack(self._wald.bounds(alpha), axis=1)

    def _table(self, alpha: float) -> pd.DataFrame:
        labels = [self._fitted.info.outcome.index, self.variables]
        codes = np.indices(self.margeff.T.shape).reshape(2, -1)
        index = pd.MultiIndex(labels, codes, names=["class", "variable"])
        wald = self._fitted.validity.wald(self.margeff.T.ravel(), self.margeff_se.T.ravel())
        heading = HEADINGS[self._options["method"]]
        return wald.table(index, alpha).rename(columns={"coef": heading})

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each (class, variable), with statsmodels' columns: `dy/dx` comes first."""
        table = self._table(alpha)
        return table.set_axis([table.columns[0], *_COLUMNS], axis=1)

    def summary(self, alpha: float = 0.05) -> Summary:
        """A table for each class, with notes on how each effect was taken."""
        fitted, table = (
            self._fitted,
            self._fitted.validity.printed(self._table(alpha)).droplevel("class"),
        )
        effects = table.iloc[:, 0].map(format_number)
        table[table.columns[0]] = effects.mask(self._effects.open.T.ravel(), "undetermined").array
        outcome, size = fitted.info.outcome, len(self.variables)
        tables = [
            (f"{outcome.heading} = {label}", table.iloc[at * size : (at + 1) * size])
            for at, label in enumerate(self.classes)
        ]
        facts = [
            ("Dep. Variable", outcome.name),
            ("Method", self._options["method"]),
            ("At", self._options["at"]),
            ("No. Observations", fitted.info.observations),
            ("Weights", ", ".join(fitted.info.weight_kinds) or "none"),
            ("Covariance Type", fitted.record.covariance.kind),
        ]
        return Summary("Marginal Effects", facts, tables, self._notes)
