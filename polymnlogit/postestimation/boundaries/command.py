"""The results' methods that describe exponents and decision boundaries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.inference.fitted import Fitted
from polymnlogit.postestimation.boundaries import geometry as geometry
from polymnlogit.postestimation.boundaries.section import Section, at_mean_offsets, choose_section

# The summary lists this many boundaries outside the data, the nearest first.
_MOST_NOTED = 4


def polynomial(
    fitted: Fitted, cls: Any, variables: Any = None, *, at: Mapping[Any, Any] | None = None
) -> pd.Series | pd.DataFrame:
    """A class's exponent, without any offset, by raw powers of one or two variables.

    Under separation this is the finite point in `params`: its roots have a meaning, its size none.

    Parameters
    ----------
    cls : label
    variables, at
        As in `boundaries`. The terms that are held add to the coefficients, most to the constant.

    Returns
    -------
    Series or DataFrame
        By power. For two variables, a triangle with powers of the first down and of the second
        across, and NaN beyond the degree.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ poly(age, 2)", df).fit()
    >>> bool(abs(res.polynomial(1)[2] - res.params[1, "age^2"]) < 1e-12)
    True
    """
    info = fitted.info
    info.design.refuse_choices("polynomial", "read the coefficients from params")
    position = info.outcome.position(cls, "cls")
    section = choose_section(info, variables, at)
    values, names = geometry.power_series(section, fitted.coefficients[position])
    powers = [
        pd.RangeIndex(n, name=f"power of {x}") for n, x in zip(values.shape, names, strict=True)
    ]
    if len(powers) == 1:
        return pd.Series(values, powers[0], name=fitted.info.outcome.classes[position])
    return pd.DataFrame(values, *powers)


def boundaries(
    fitted: Fitted,
    variables: Any = None,
    *,
    at: Mapping[Any, Any] | None = None,
    limits: Mapping[Any, tuple[float, float]] | None = None,
    offset: Mapping[Any, float] | None = None,
) -> pd.DataFrame:
    """Where the predicted class changes, along one variable or in the plane of two.

    Parameters
    ----------
    variables : name or pair of names, optional
        By default the numeric predictors that are not in `at`, and of those only the ones in a
        polynomial or spline, if there are any.
    at : dict, optional
        Values of other predictors; by default their means, or their most common levels.
    limits : dict, optional
        ``{variable: (low, high)}``: where to look. By default a polynomial in one variable is
        followed far beyond the data, and anything else across the range of the data.
    offset : dict, optional
        A number for a class that had an offset in the fit. By default its training rows' mean.

    Returns
    -------
    DataFrame
        For one variable, a row for each boundary: its `location`, the classes `below` and `above`
        it, its `std_err` by the delta method (NaN where separation leaves it open), and whether it
        is `in_range` of the data. For two, a row for each point: the number of its `curve`, the
        two variables, and the classes to the `left` and `right` as one follows the curve.
        ``attrs["at"]`` has the values that were held, and ``attrs["offset"]`` any offsets.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ selfLR + age", df).fit()
    >>> res.boundaries(at={"age": 40}).round(2)
       location  below  above  std_err  in_range
    0       4.8      0      1     0.08      True
    """
    section = at_mean_offsets(fitted, choose_section(fitted.info, variables, at, offset, limits))
    with np.errstate(all="ignore"):
        table = (_points if len(section.variables) == 1 else _curves)(fitted, section)
    table.attrs["at"] = section.held
    if section.offset:
        table.attrs["offset"] = dict(section.offset)
    return table


def _points(fitted: Fitted, section: Section) -> pd.DataFrame:
    log, (name,) = fitted.outputs["log"], section.variables
    places, below, above = found = geometry.changes(section, log.function, beyond=True)
    predictor = section.info.design.predictors[name]
    columns = {
        "location": section.as_given(name, places),
        "below": log.columns.take(below),
        "above": log.columns.take(above),
        "std_err": geometry.location_errors(section, fitted, found),
        "in_range": (predictor.low <= places) & (places <= predictor.high),
    }
    return pd.DataFrame(columns)


def _curves(fitted: Fitted, section: Section) -> pd.DataFrame:
    log = fitted.outputs["log"]
    curves = geometry.curves(section, log.function)
    number = np.repeat(np.arange(len(curves)), [curve.points.shape[1] for curve in curves] or 0)
    points = np.hstack([np.empty((2, 0)), *(curve.points for curve in curves)])
    sides = np.array([curve[1:] for curve in curves], dtype=int).reshape(-1, 2)[number]
    places = {x: section.as_given(x, row) for x, row in zip(section.variables, points, strict=True)}
    ours = {"curve": number, "left": log.columns[sides[:, 0]], "right": log.columns[sides[:, 1]]}
    ours = {f"{name}_" if name in places else name: column for name, column in ours.items()}
    first, *last = ours
    return pd.DataFrame(ours | places)[[first, *places, *last]]


def boundary_notes(fitted: Fitted) -> list[str]:
    """For a model of one variable, a note on any boundary outside the data."""
    info = fitted.info
    predictors = list(info.design.predictors.values())
    if len(predictors) != 1 or not predictors[0].low < predictors[0].high:
        return []
    try:
        section = choose_section(info, None, None)
        if not geometry.is_polynomial(section):
            return []
        with np.errstate(all="ignore"):
            places = geometry.changes(section, fitted.log_probabilities, beyond=True).places
    except ValueError:  # An offset, a rank or a look-up table has no value between the rows.
        return []
    (name,), ((low, high),) = section.variables, section.ranges
    distances = np.maximum(low - places, places - high)
    outside = places[np.argsort(distances)][np.count_nonzero(distances <= 0) :]
    if not len(outside):
        return []
    shown = ", ".join(section.in_words(name, place) for place in np.sort(outside[:_MOST_NOTED]))
    more = f" and {len(outside) - _MOST_NOTED} more" if len(outside) > _MOST_NOTED else ""
    return [
        f"The predicted class changes at {name} = {shown}{more}, outside the range of the data "
        f"({section.in_words(name, low)} to {section.in_words(name, high)}). No row supports a "
        "boundary there; see boundaries()."
    ]
