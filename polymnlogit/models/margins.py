"""`get_margeff` and its results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from polymnlogit.design.notices import listing, warn
from polymnlogit.execution.threads import threads
from polymnlogit.inference import margin_points
from polymnlogit.inference.estimate import critical_value, p_values, wald_table, z_values
from polymnlogit.inference.margin_terms import list_terms
from polymnlogit.inference.margins import Effects, MarginProblem
from polymnlogit.models import margin_notes
from polymnlogit.models.predicting import new_frame
from polymnlogit.numerics.blocks import Array
from polymnlogit.reports.cells import format_number
from polymnlogit.reports.summary import Summary

if TYPE_CHECKING:
    from polymnlogit.models.logit_results import PolyMNLogitResults

_PLACES = ("overall", "mean", "median", "zero", "all")
# The headings are statsmodels' own, its misprint included, so that code written for it runs.
_HEADINGS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}
_COLUMNS = ["Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."]


def get_margeff(
    self: PolyMNLogitResults,
    at: str = "overall",
    method: str = "dydx",
    atexog: Any = None,
    dummy: bool = False,
    count: bool = False,
) -> Margins:
    """The effect of each variable on each class's probability, through all its terms.

    A numeric variable gets a derivative, and a categorical one the change from its base level to
    each other level. Standard errors come from the fit's covariance by the delta method.

    Parameters
    ----------
    at : {"overall", "mean", "median", "zero", "all"}
        The weighted average over the rows; the effect with each numeric variable at its mean or
        median and each level at its share; at zero and the base levels; or each row's effect.
    method : {"dydx", "eyex", "dyex", "eydx"}
        "ey" takes the logarithm of the probability, and "ex" that of a numeric variable.
    atexog : dict or table, optional
        ``{variable: value}`` sets variables in every row. A table replaces the training rows.
    dummy : bool
        Give a numeric variable that holds only 0 and 1 the change from 0 to 1.
    count : bool
        Give any other variable of whole numbers from 0 up half the change from x − 1 to x + 1.

    Returns
    -------
    Margins

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("PID ~ poly(age, 2) + educ + income", df).fit()
    >>> print(round(res.get_margeff().summary_frame().loc[(0, "age"), "dy/dx"], 5))
    0.00206
    """
    at, method = _choice("at", at, _PLACES), _choice("method", method, _HEADINGS)
    if (dummy or count) and method.endswith("ex"):
        raise ValueError(f"method {method!r} needs derivatives; leave dummy and count at False")
    facts, fit, design = self.model._facts, self._fit, self.model._facts.design
    if design.unrepeatable:
        raise ValueError(
            f"{listing(design.unrepeatable)} depends on the other rows, so one row's variables "
            "cannot be changed alone; compute it as a column of the data first"
        )
    if isinstance(atexog, pd.Series):
        atexog = atexog.to_dict()
    with threads(), np.errstate(all="ignore"):
        if atexog is None or isinstance(atexog, Mapping):
            rows = margin_points.training_points(self.model._sample)
            given = margin_points.given_values(design, atexog or {})
            if at == "all":
                self.model._sample.require_memory("at='all'")
        else:
            rows, given = margin_points.new_points(facts, new_frame(facts, atexog)), {}
        # Whether a variable is a dummy or a count is a fact of the training rows.
        seen = margin_points.training_points(self.model._sample) if dummy or count else rows
        terms = list_terms(design, seen, elastic=method.endswith("ex"), dummy=dummy, count=count)
        if not terms:
            raise ValueError("the model has no variable, so there are no marginal effects")
        values = margin_points.typical_values(design, rows, at) | given
        rows = rows.map(partial(margin_points.set_values, design, values))
        unchanged = at in ("overall", "all") and (atexog is None or len(atexog) == 0)
        problem = MarginProblem(
            design, fit.parameters.working, fit.estimate, terms, method.startswith("ey"), unchanged
        )
        compute = {"overall": problem.averaged, "all": problem.by_row}
        effects = compute.get(at, problem.at_mean_features)(rows)
    cautions = margin_notes.cautions(terms, effects, unchanged)
    for caution in cautions:
        warn(caution)
    notes = [] if atexog is None or isinstance(atexog, Mapping) else ["At the rows of atexog."]
    notes += margin_notes.explanations(design, terms, at, method, values)
    notes += [*cautions, *margin_notes.reservations(self, terms, effects)]
    return Margins(self, [term.name for term in terms], effects, at, method, notes)


def _choice(argument: str, value: Any, choices: Iterable[str]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        hint = "; give values in atexog={variable: value}" if isinstance(value, Mapping) else ""
        raise ValueError(f"{argument} is {value!r}; choose among {listing(choices)}{hint}")
    return value.lower()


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
        results: PolyMNLogitResults,
        variables: list[str],
        effects: Effects,
        at: str,
        method: str,
        notes: list[str],
    ) -> None:
        self.results, self.variables, self.classes = results, variables, results.classes
        self.margeff, self.margeff_options = effects.values, {"at": at, "method": method}
        self._effects, self._notes = effects, notes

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
        ridge = self.results._fit.penalty == "ridge"
        return z_values(self.margeff, self.margeff_se) * (np.nan if ridge else 1)

    @property
    def pvalues(self) -> Array:
        """Two-sided p values, (variables, classes)."""
        return p_values(self.tvalues)

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Wald intervals, (variables, 2, classes)."""
        margin = critical_value(alpha) * self.margeff_se
        return np.stack([self.margeff - margin, self.margeff + margin], axis=1)

    def _table(self, alpha: float) -> pd.DataFrame:
        errors = self.margeff_se.T.ravel()
        labels = [self.results.model._facts.outcome.index, self.variables]
        codes = np.indices(self.margeff.T.shape).reshape(2, -1)
        index = pd.MultiIndex(labels, codes, names=["class", "variable"])
        table = wald_table(pd.Series(self.margeff.T.ravel(), index), errors, alpha)
        table["z"], table["P>|z|"] = self.tvalues.T.ravel(), self.pvalues.T.ravel()
        return table.rename(columns={"coef": _HEADINGS[self.margeff_options["method"]]})

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each (class, variable), with statsmodels' columns: `dy/dx` comes first."""
        table = self._table(alpha)
        return table.set_axis([table.columns[0], *_COLUMNS], axis=1)

    def summary(self, alpha: float = 0.05) -> Summary:
        """A table for each class, with notes on how each effect was taken."""
        results, table = self.results, self._table(alpha).droplevel("class")
        effects = table.iloc[:, 0].map(format_number)
        table[table.columns[0]] = effects.mask(self._effects.open.T.ravel(), "undetermined").array
        if results._fit.penalty == "ridge":
            table = table.drop(columns=["z", "P>|z|"])
        outcome, size = results.model._facts.outcome, len(self.variables)
        name = outcome.name if outcome.target_columns is None else "class"
        tables = [
            (f"{name} = {label}", table.iloc[at * size : (at + 1) * size])
            for at, label in enumerate(self.classes)
        ]
        facts = [
            ("Dep. Variable", outcome.name),
            ("Method", self.margeff_options["method"]),
            ("At", self.margeff_options["at"]),
            ("No. Observations", results.nobs),
            ("Weights", ", ".join(results.model._facts.weight_kinds) or "none"),
            ("Covariance Type", results.cov_type),
        ]
        return Summary("Marginal Effects", facts, tables, self._notes)
