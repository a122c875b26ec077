"""`get_margeff` and its results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import one_of
from polymnlogit.common.messages import listing, warn
from polymnlogit.execution.threads import threads
from polymnlogit.inference.logit import FittedLogit
from polymnlogit.inference.predicting import new_frame
from polymnlogit.postestimation.margins import notes as margin_notes
from polymnlogit.postestimation.margins import points
from polymnlogit.postestimation.margins.problem import MarginProblem
from polymnlogit.postestimation.margins.results import HEADINGS, Margins
from polymnlogit.postestimation.margins.terms import list_terms

_PLACES = ("overall", "mean", "median", "zero", "all")


def get_margeff(
    fitted: FittedLogit,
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
    at, method = _choice("at", at, _PLACES), _choice("method", method, HEADINGS)
    if (dummy or count) and method.endswith("ex"):
        raise ValueError(f"method {method!r} needs derivatives; leave dummy and count at False")
    info, design = fitted.info, fitted.info.design
    if design.unrepeatable:
        raise ValueError(
            f"{listing(design.unrepeatable)} depends on the other rows, so one row's variables "
            "cannot be changed alone; compute it as a column of the data first"
        )
    if isinstance(atexog, pd.Series):
        atexog = atexog.to_dict()
    with threads(), np.errstate(all="ignore"):
        if atexog is None or isinstance(atexog, Mapping):
            rows = points.training_points(fitted.data)
            given = points.given_values(design, atexog or {})
            if at == "all":
                fitted.data.require_memory("at='all'")
        else:
            rows, given = points.new_points(info, new_frame(info, atexog)), {}
        # Whether a variable is a dummy or a count is a fact of the training rows.
        seen = points.training_points(fitted.data) if dummy or count else rows
        terms = list_terms(design, seen, elastic=method.endswith("ex"), dummy=dummy, count=count)
        if not terms:
            raise ValueError("the model has no variable, so there are no marginal effects")
        values = points.typical_values(design, rows, at) | given
        rows = rows.map(partial(points.set_values, design, values))
        unchanged = at in ("overall", "all") and (atexog is None or len(atexog) == 0)
        problem = MarginProblem(
            design,
            fitted.parameters.working,
            fitted.estimate,
            terms,
            method.startswith("ey"),
            unchanged,
        )
        compute = {"overall": problem.averaged, "all": problem.by_row}
        effects = compute.get(at, problem.at_mean_features)(rows)
    cautions = margin_notes.cautions(terms, effects, unchanged)
    for caution in cautions:
        warn(caution)
    notes = [] if atexog is None or isinstance(atexog, Mapping) else ["At the rows of atexog."]
    notes += margin_notes.explanations(design, terms, at, method, values)
    notes += [*cautions, *margin_notes.reservations(fitted, terms, effects)]
    options = {"at": at, "method": method}
    return Margins(fitted, [term.name for term in terms], effects, options, notes)


def _choice(argument: str, value: Any, choices: Iterable[str]) -> str:
    hint = "; give values in atexog={variable: value}" if isinstance(value, Mapping) else ""
    return one_of(value.lower() if isinstance(value, str) else value, argument, choices, hint=hint)


def margins(
    fitted: FittedLogit, *, at: Any = None, over: Any = None, data: Any = None, weights: Any = None
) -> Any:
    """Not built yet."""
    raise NotImplementedError
