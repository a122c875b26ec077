"""`margins` and `get_margeff`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import one_of
from polymnlogit.common.messages import warn
from polymnlogit.execution.threads import threads
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.shrunk_factors import unasked_variables
from polymnlogit.postestimation.averages import (
    average_probabilities,
    cell_names,
    require_separate_rows,
)
from polymnlogit.postestimation.doubtful_rows import announce_doubtful_rows
from polymnlogit.postestimation.estimates import announce, check_size, derive
from polymnlogit.postestimation.limits import Reason
from polymnlogit.postestimation.margins import notes as margin_notes
from polymnlogit.postestimation.margins.effects import EffectPlan, given_values
from polymnlogit.postestimation.margins.results import HEADINGS, Margins, labelled, unused_name
from polymnlogit.postestimation.margins.terms import chosen_terms, list_terms
from polymnlogit.postestimation.row_sampling import row_sampling
from polymnlogit.postestimation.samples import crossed
from polymnlogit.postestimation.sampling import sample_of
from polymnlogit.postestimation.settings import with_all_levels
from polymnlogit.prediction.new_rows import RowOptions

_PLACES = ("overall", "mean", "median", "zero", "all")


def get_margeff(
    fitted: Fitted,
    at: str = "overall",
    method: str = "dydx",
    atexog: Any = None,
    dummy: bool = False,
    count: bool = False,
    *,
    variables: Any = None,
    over: Any = None,
    weights: Any = None,
    offset: Any = None,
    outside: str = "extrapolate",
    unseen: str = "raise",
    rows: str | None = None,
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
        ``{variable: value}`` sets variables in every row. A table replaces the training rows,
        and is weighted as `data` is in `margins`.
    dummy : bool
        Give a numeric variable that holds only 0 and 1 the change from 0 to 1.
    count : bool
        Give any other variable of whole numbers from 0 up half the change from x − 1 to x + 1.
    variables : str or list, optional
        The variables whose effects are wanted. By default, all but a shrunk factor.
    over, weights
        As in `margins`: the groups to average within, and other weights for the rows.
    offset, outside, unseen
        For a table in `atexog`, as in `margins`. With ``at="all"`` a row that is left out has NaN.
    rows : {"fixed", "sampled"}, optional
        As in `margins`. Only ``at="overall"`` averages over the rows, so only it can be "sampled".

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
    design = fitted.info.design
    design.require_variables()
    require_separate_rows(design)
    if design.switches and at not in ("overall", "all"):
        raise ValueError(
            f"at={at!r} makes one typical row, but the rows differ in their available classes; "
            "use at='overall', or give that row as a table in atexog"
        )
    atexog = atexog.to_dict() if isinstance(atexog, pd.Series) else atexog
    table = None if isinstance(atexog, Mapping) else atexog
    if at == "all":
        if over is not None or weights is not None:
            raise ValueError("at='all' takes no average; leave out over and weights")
        if table is None:
            fitted.data.require_memory("at='all'")
        weights = 1  # which keeps a table's rows of weight 0
    row_options = RowOptions(offset, outside, unseen)
    read = partial(
        sample_of, data=table, over=over, weights=weights, options=row_options, argument="atexog"
    )
    with threads(), np.errstate(all="ignore"):
        sample = read(fitted)
        # Whether a variable is a dummy or a count is a fact of the training rows.
        terms = list_terms(design, cache(partial(sample_of, fitted)), dummy=dummy, count=count)
        if not terms:
            raise ValueError("the model has no variable, so there are no marginal effects")
        given = given_values(design, atexog) if isinstance(atexog, Mapping) else {}
        unasked = unasked_variables(fitted, [t.name for t in terms] if variables is None else [])
        terms = [term for term in chosen_terms(terms, variables) if term.name not in unasked]
        plan = EffectPlan(terms, at, method, given)
        check_size(fitted, len(plan.labels) * len(sample.groups), "Choose some by variables=")
        sampling = row_sampling(fitted, sample, plan.quantities, rows)
        derived, reasons = derive(fitted, sample, read, plan, sampling)
        doubts = announce_doubtful_rows(fitted, sample, [given])
        by_row = _by_row(fitted, plan, read, derived.open, reasons) if at == "all" else None

    name = unused_name(sample.groups, "variable", "effect of")
    cells = crossed(sample.groups, name, plan.labels)
    names = plan.labels if over is None else cell_names(cells)
    flat, rough = margin_notes.steps(plan, table is None and not plan.values)
    for caution in (*sample.cautions, *flat):
        warn(caution)
    notes = [] if at == "all" else [*sample.notes, *sample.cautions, *sampling.notes]
    notes += [*margin_notes.explanations(fitted, plan, over is not None), *flat, *rough, *doubts]
    if design.switches and at != "all":
        notes.append(
            "Each effect is averaged over the rows where its class is available, and for a varying "
            "variable that variable's class too."
        )
    notes += [*announce(names, reasons, "effect"), *margin_notes.reservations(fitted)]
    options = {"at": at, "method": method}
    return Margins(fitted, labelled(fitted, cells), derived, "effect", options, notes, by_row)


def _by_row(fitted: Fitted, plan: EffectPlan, read: Any, withheld: Any, reasons: Any) -> Any:
    """Each row's effects. A point where the formula is undefined spoils only its own."""
    effects = np.mean([plan.by_row(member, read(member)) for member in fitted.members], axis=0)
    effects[:, withheld.reshape(-1, len(reasons)).T & (reasons != Reason.UNDEFINED)[:, None]] = (
        np.nan
    )
    return effects


def _choice(argument: str, value: Any, choices: Iterable[str]) -> str:
    hint = "; give values in atexog={variable: value}" if isinstance(value, Mapping) else ""
    return one_of(value.lower() if isinstance(value, str) else value, argument, choices, hint=hint)


def margins(
    fitted: Fitted,
    *variables: Any,
    at: Any = None,
    over: Any = None,
    data: Any = None,
    weights: Any = None,
    offset: Any = None,
    outside: str = "extrapolate",
    unseen: str = "raise",
    rows: str | None = None,
) -> Margins:
    """Each class's predicted probability, averaged over the rows, as Stata's `margins` gives it.

    Standard errors come from the fit's covariance by the delta method.

    Parameters
    ----------
    *variables : names
        Factors to set to each of their levels in every row. Several are crossed, as Stata's
        ``margins a#b`` crosses them.
    at : dict, optional
        ``{variable: value or values}`` sets variables in every row. Several values make a grid.
        A value may also be "mean", "median", "observed", or a function that takes the column and
        works row by row. ``{variable: {label: value}}`` labels the values.
    over : str, Series or list of them, optional
        Average within the groups of these columns, which need not be in the model.
    data : table, optional
        Rows to use in place of the training rows. They are weighted by the columns that held the
        fit's weights and counts, if the table has them.
    weights : str, array or number, optional
        Each row's whole weight in the average, in place of those. 1 makes all rows alike.
    offset, outside, unseen
        For the rows of `data`, as in `predict`. A row that would get NaN is left out, and a warning
        counts those. `offset` is only for a fit that had offsets.
    rows : {"fixed", "sampled"}, optional
        With "fixed" the errors are those of the coefficients alone. With "sampled" they also have
        the sampling of the training rows, by the fit's design or clusters, or by the levels of a
        shrunk factor. That is the default under `survey=`, and with a shrunk factor of ten or more
        levels. The rows of `data` are always fixed.

    Returns
    -------
    Margins

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("PID ~ poly(age, 2) + educ + income", df).fit()
    >>> table = res.margins(at={"age": [30, 60]}, over="vote").summary_frame()
    >>> table.index.names
    FrozenList(['class', 'vote', 'age'])
    """
    at = with_all_levels(fitted.info.design, variables, at)
    averages = average_probabilities(
        fitted, at, over, data, weights, RowOptions(offset, outside, unseen), rows
    )
    notes = [*averages.notes, *margin_notes.reservations(fitted)]
    labels = labelled(fitted, averages.categories)
    return Margins(fitted, labels, averages.derived, "probability", {}, notes)
