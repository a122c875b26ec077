"""Relative-risk ratios by original variable."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from polymnlogit.common.arguments import one_of
from polymnlogit.design.axes import Categorical
from polymnlogit.design.basis import Design, Predictor
from polymnlogit.design.counterfactuals import axes_of, base_level
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.shrunk_factors import unasked_variables
from polymnlogit.postestimation.odds_ratios.ratios import (
    Comparison,
    Setting,
    is_straight,
    settings_of,
)
from polymnlogit.postestimation.odds_ratios.results import OddsRatios
from polymnlogit.postestimation.variables import listed_values, predictor_named, quantiles_of

# Where a curve is read off, unless the user says.
_PERCENTILES = (0.1, 0.25, 0.75, 0.9)
# Each combination of held values evaluates the formula anew; more than this is a slip.
_MOST_SETTINGS = 1000


def odds_ratios(
    fitted: Fitted,
    variable: Any = None,
    *,
    values: Any = None,
    versus: Any = None,
    at: Mapping[Any, Any] | None = None,
    pairs: str = "reference",
) -> OddsRatios:
    """The factor by which a change in one variable multiplies the odds between two classes.

    All the terms that hold the variable move together. With more than two classes these are
    also called relative-risk ratios.

    Parameters
    ----------
    variable : name or list of names, optional
        Columns of the data; by default all the predictors but a shrunk factor.
    values : list, optional
        For one variable. By default a factor's levels; one unit more of a number that enters as a
        straight line; and the 10th, 25th, 75th and 90th percentiles of any other number.
    versus : value, optional
        What they are compared with; by default the base level, or the median.
    at : dict, optional
        Values of the variables that it interacts with; by default their means, or their most
        common levels. A list gives the ratios at each of its values.
    pairs : {"reference", "all"}
        Each class against the reference class, or every pair of classes. For an ordinal model,
        "all" lists every cut even if their ratios are equal.

    Returns
    -------
    OddsRatios

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ poly(age, 2) + selfLR", df).fit()
    >>> table = res.odds_ratios("age", values=[30, 70], versus=50).summary_frame()
    >>> list(table.index)
    [(1, 'age', '30 vs 50'), (1, 'age', '70 vs 50')]
    """
    design = fitted.info.design
    one_of(pairs, "pairs", ["reference", "all"])
    held = _read_at(design, at)
    names = _read_variables(design, variable, held)
    unasked = unasked_variables(fitted, names if variable is None else [])
    names = [name for name in names if name not in unasked]
    if len(names) > 1 and not (values is None and versus is None):
        raise ValueError("values and versus are for one variable; name it, as in odds_ratios('x')")
    comparisons = [_comparison(fitted, name, values, versus, settings_of(held)) for name in names]
    ratios = OddsRatios(fitted, fitted.odds_pairs(pairs), comparisons, held, values is not None)
    ratios.summary_frame()  # so that an undefined value fails here, and not when it is printed
    return ratios


def _read_at(design: Design, at: Any) -> dict[Any, list[Any]]:
    if at is None:
        return {}
    if not isinstance(at, Mapping | pd.Series):
        raise TypeError("at must map predictors to values, as in {'income': 12}")
    held = {name: listed_values(design, name, given, "at") for name, given in at.items()}
    if (count := math.prod(map(len, held.values()))) > _MOST_SETTINGS:
        raise ValueError(f"at has {count:,} combinations; give at most {_MOST_SETTINGS:,}")
    return held


def _read_variables(design: Design, variable: Any, held: Mapping[Any, list[Any]]) -> list[Any]:
    if variable is None:
        free = (name for name, predictor in design.predictors.items() if _varies(predictor))
        names = [
            name for name in free if len(held.get(name, ())) < 2 and name not in design.switches
        ]
    else:
        names = list(variable) if pd.api.types.is_list_like(variable) else [variable]
        for name in names:
            if not _varies(predictor_named(design, name, "variable")):
                raise ValueError(f"{name!r} is constant in this fit, and has no ratio")
            if name in design.switches:
                raise ValueError(f"{name!r} says whether a class is available, and has no ratio")
            if name in held and (len(names) == 1 or len(held[name]) > 1):
                raise ValueError(f"{name!r} cannot both vary and be held; use values= and versus=")
    design.require_variables()
    if not names:
        raise ValueError("no predictor is left to vary, so there is no ratio")
    return list(dict.fromkeys(names))


def _varies(predictor: Predictor) -> bool:
    if predictor.levels is None:
        return predictor.low < predictor.high
    return len(predictor.levels) != 1


def _comparison(
    fitted: Fitted, name: Any, values: Any, versus: Any, settings: Sequence[Setting]
) -> Comparison:
    """What the user gave, with the defaults filled in."""
    design, predictor = fitted.info.design, fitted.info.design.predictors[name]
    is_number = predictor.levels is None
    if is_number and values is None and versus is None and is_straight(design, name, settings):
        return Comparison(name, (predictor.high,), predictor.low, per_unit=True)
    if versus is None:
        versus = quantiles_of(fitted, name, [0.5]).item() if is_number else _base(design, name)
    elif pd.api.types.is_list_like(versus):
        raise ValueError(f"versus is {versus!r}; give a single value")
    else:
        (versus,) = listed_values(design, name, versus, "versus")
    if values is not None:
        return Comparison(name, tuple(listed_values(design, name, values, "values")), versus)
    if predictor.levels == ():
        raise ValueError(f"{name!r} has too many labels to list; choose some with values=")
    usual = predictor.levels or quantiles_of(fitted, name, _PERCENTILES).tolist()
    # Where nearly all rows share one value, so do the percentiles.
    choices = [predictor.low, predictor.high] if set(usual) == {versus} else usual
    return Comparison(name, tuple(v for v in dict.fromkeys(choices) if v != versus), versus)


def _base(design: Design, name: Any) -> Any:
    for axis in axes_of(design, name):
        if isinstance(axis, Categorical) and axis.expression.column == name:
            return base_level(design, axis)
    predictor = design.predictors[name]
    return predictor.levels[0] if predictor.levels else predictor.typical
