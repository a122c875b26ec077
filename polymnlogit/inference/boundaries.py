"""A fit along one or two variables with the others held fixed: its polynomials and boundaries."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.design.axes import Variable
from polymnlogit.design.basis import Design
from polymnlogit.design.notices import listing
from polymnlogit.design.sample import Facts
from polymnlogit.design.scope import columns_in
from polymnlogit.design.tables import as_numbers
from polymnlogit.inference.prediction import on_new_rows
from polymnlogit.numerics.blocks import Array, Block
from polymnlogit.numerics.contours import Curve, leader_borders
from polymnlogit.numerics.roots import leader_changes

# Points along each axis of a plane. Their 199 steps, a prime number, keep the grid's lines off
# round values such as 0, where borders tend to lie.
_GRID = 200
# Polynomials are searched out to 4 ** 10, a million, times the range of the data.
_REACHES = 4.0 ** np.arange(11)
# pandas holds dates to about this many days from 1970.
_FURTHEST_DAY = 106_000
# The step of a central difference, relative to the range: its error is near 1e-10 either way.
_STEP = 1e-6
# A transform that strays from a straight line by less than this share of its range is one.
_STRAIGHT = 1e-9

LogProbabilities = Callable[[Block], Array]


@dataclass(frozen=True)
class Section:
    """The line or plane on which `variables` vary. `held` has every other predictor's value."""

    facts: Facts
    variables: tuple[Any, ...]
    held: dict[Any, Any]
    offset: Mapping[Any, Any] | None
    limits: dict[Any, Array]  # of the variables for which the user gave any

    @property
    def ranges(self) -> Array:
        """(variables, 2): the limits, or else the least and greatest values in the data."""
        seen = self.facts.design.predictors
        return np.array([self.limits.get(x, (seen[x].low, seen[x].high)) for x in self.variables])

    def grid(self, points: int = _GRID) -> Array:
        """(variables, points): evenly spaced values across each range."""
        return np.array([np.linspace(low, high, points) for low, high in self.ranges])

    def frame(self, points: Array) -> pd.DataFrame:
        """The rows at `points`, which are (n,) on a line or (variables, n)."""
        moving = zip(self.variables, np.atleast_2d(points), strict=True)
        return self.facts.design.frame_at({**self.held, **dict(moving)})

    def evaluate(self, function: Callable[[Block], Array], points: Array) -> Array:
        return on_new_rows(self.facts, function, self.frame(points), self.offset).T

    def log_odds(self, log: LogProbabilities) -> Callable[[Array], Array]:
        """Against the first class. Unlike log probabilities, a softmax's are polynomials."""

        def function(points: Array) -> Array:
            logs = self.evaluate(log, points)
            return logs - logs[0]

        return function

    def as_given(self, name: Any, numbers: Any) -> Any:
        """Dates for a variable that held dates, which are computed with as days since 1970."""
        is_date = self.facts.design.predictors[name].is_date
        return pd.to_datetime(numbers, unit="D").round("us") if is_date else numbers

    def in_words(self, name: Any, value: Any, digits: int = 4) -> str:
        """A value of a predictor for a note, with enough digits to place it in its range."""
        predictor = self.facts.design.predictors[name]
        if predictor.levels is not None or not isinstance(value, float):
            return str(value)
        if predictor.is_date:
            return str(self.as_given(name, value).round("s")).removesuffix(" 00:00:00")
        spread = predictor.high - predictor.low
        extra = int(np.log10(max(1, abs(predictor.low) / spread))) if spread else 0
        return f"{value:.{digits + extra}g}"


def choose_section(
    facts: Facts, variables: Any, at: Any, offset: Any = None, limits: Any = None, *, most: int = 2
) -> Section:
    """Check the user's choices. With `most` = 1, the first of several candidates is the default."""
    predictors = facts.design.predictors
    if at is not None and not isinstance(at, Mapping | pd.Series):
        raise TypeError("at must map predictors to values, as in {'income': 12}")
    at = {} if at is None else dict(at.items())
    if variables is None:
        variables = _candidates(facts.design, at)[: 1 if most == 1 else None]
        if len(variables) > most:
            raise ValueError(f"variables must say which one or two of {listing(variables)} to vary")
    chosen = tuple(variables) if pd.api.types.is_list_like(variables) else (variables,)
    if not 1 <= len(set(chosen)) == len(chosen) <= most:
        wanted = "one predictor" if most == 1 else "one predictor, or two different ones"
        raise ValueError(f"variables is {variables!r}; name {wanted}")
    for argument, names in (("variables", chosen), ("at", at)):
        if unknown := [name for name in names if name not in predictors]:
            raise ValueError(
                f"{argument} names {listing(unknown)}, but the predictors are {listing(predictors)}"
            )
    for name in chosen:
        if name in at:
            raise ValueError(f"{name!r} cannot both vary and be held; take it out of at")
        if not predictors[name].low < predictors[name].high:
            kind = "constant" if predictors[name].levels is None else "categorical"
            raise ValueError(f"{name!r} is {kind} in this fit; vary a numeric predictor")
    for name, value in at.items():
        if pd.api.types.is_list_like(value) or pd.isna(value):
            raise ValueError(f"at gives {name!r} the value {value!r}; give a single value")
    if offset is not None and not (
        facts.offsets and isinstance(offset, Mapping) and all(map(np.isscalar, offset.values()))
    ):
        raise ValueError("offset is for a fit with offsets, and must map each class to one number")
    # An offset's column is not at hand unless it is a predictor too, so it must be given.
    offsets = {k: column if column in predictors else None for k, column in facts.offsets.items()}
    held = {name: at.get(name, p.typical) for name, p in predictors.items() if name not in chosen}
    section = Section(
        replace(facts, offsets=offsets), chosen, held, offset, _read_limits(limits, chosen)
    )
    if not len(facts.design.sheet(section.frame(section.grid(9)))):
        raise ValueError(f"the formula is undefined at {held}; choose other values with at=")
    return section


def _read_limits(limits: Any, variables: Sequence[Any]) -> dict[Any, Array]:
    if limits is not None and not (isinstance(limits, Mapping) and set(limits) <= set(variables)):
        raise ValueError(f"limits must map some of {listing(variables)} to (low, high)")
    read = {}
    for name, pair in (limits or {}).items():
        read[name] = ends = as_numbers(pd.Series(pair), "limits")
        if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
            raise ValueError(f"limits of {name!r} are {pair!r}; give a finite (low, high)")
    return read


def _candidates(design: Design, at: Mapping[Any, Any]) -> list[Any]:
    """The numeric predictors not in `at`: those in a polynomial or spline, if there are any."""
    free = [name for name, p in design.predictors.items() if p.low < p.high and name not in at]
    if not free:
        raise ValueError("no numeric predictor is left to vary; use predict for single points")
    curved = {
        name
        for axis in design.axes
        if isinstance(axis, Variable) and (axis.degree > 1 or axis.part is not None)
        for name in columns_in(axis.quantity.code)
    }
    return [name for name in free if name in curved] or free


def _axes_of(design: Design, name: Any) -> list[int]:
    return [at for at, axis in enumerate(design.axes) if name in columns_in(axis.quantity.code)]


def changes(section: Section, log: LogProbabilities, *, beyond: bool) -> tuple[Array, Array, Array]:
    """Where the predicted class changes on a line, and the classes below and above.

    With `beyond`, a polynomial is followed outside the data too. Other terms may be undefined or
    periodic there.
    """
    ((low, high),) = section.ranges
    knots = np.array([low, high])
    if beyond and not section.limits and is_polynomial(section):
        reaches = (high - low) * _REACHES
        knots = np.concatenate([low - reaches[::-1], knots, high + reaches])
    if section.facts.design.predictors[section.variables[0]].is_date:
        limit = max(_FURTHEST_DAY, -low, high)
        knots = np.unique(np.clip(knots, -limit, limit))
    return leader_changes(section.log_odds(log), knots)


def is_polynomial(section: Section) -> bool:
    """Whether the variable enters only as itself, or shifted and scaled as by `center`."""
    design, points = section.facts.design, section.grid(12)[0]
    sheet = design.sheet(section.frame(points))
    axes = [design.axes[at] for at in _axes_of(design, section.variables[0])]
    return len(sheet) == len(points) and all(
        isinstance(axis, Variable)
        and axis.part is None
        and (axis.quantity.column is not None or _is_straight(axis.values(sheet)))
        for axis in axes
    )


def _is_straight(values: Array) -> bool:
    return bool(np.abs(np.diff(values, 2)).max() < _STRAIGHT * np.ptp(values))


def location_errors(
    section: Section,
    log: LogProbabilities,
    found: tuple[Array, Array, Array],
    contrast_errors: Callable[[Array, Block], Array],
) -> Array:
    """By the delta method: the error of the log odds at a boundary, over their slope there.

    `contrast_errors(c, block)` gives the standard error of Σₖ cₖ log Sₖ in each row.
    """
    places, below, above = found
    if not len(places):
        return places
    classes = np.arange(len(section.facts.outcome.classes))[:, None]
    contrasts = (classes == above) * 1.0 - (classes == below)
    ((low, high),) = section.ranges
    step = _STEP * np.maximum(high - low, np.abs(places - low))
    before, after = places - step, places + step
    # A spline may not be defined past the last row.
    before = np.where(places >= low, np.maximum(before, low), before)
    after = np.where(places <= high, np.minimum(after, high), after)
    rise = section.evaluate(log, after) - section.evaluate(log, before)
    slopes = (contrasts * rise).sum(axis=0) / (after - before)
    block = Block(section.facts.design.features_of(section.frame(places)), np.full(len(places), -1))
    return contrast_errors(contrasts, block) / np.abs(slopes)


def curves(section: Section, log: LogProbabilities) -> list[Curve]:
    """The borders between predicted classes in a plane."""
    return leader_borders(section.log_odds(log), *section.grid())


def power_series(section: Section, coefficients: Array) -> tuple[Array, list[str]]:
    """The features' `coefficients` by powers of the variables, and what they are powers of.

    Powers that the model lacks, even in its working basis, are NaN.
    """
    design = section.facts.design
    positions = [_only_axis(design, name, section.variables) for name in section.variables]
    axes: Sequence[Any] = [design.axes[at] for at in positions]
    # Each feature is a product of the variables' Chebyshev polynomials and a factor that is held.
    rests = [tuple(pair for pair in f if pair[0] not in positions) for f in design.features]
    others = replace(design, features=tuple(dict.fromkeys(rests)))
    values = others.features_of(section.frame(section.ranges[:, 1:]))[:, 0]
    held = dict(zip(others.features, values, strict=True))
    total = np.zeros([axis.degree + 1 for axis in axes], dtype=object)
    present = np.zeros(total.shape, dtype=bool)
    for feature, rest, coefficient in zip(design.features, rests, coefficients, strict=True):
        orders = [dict(feature).get(at, 0) for at in positions]
        factors = [_powers(a.center, a.scale, n) for a, n in zip(axes, orders, strict=True)]
        corner = tuple(slice(order + 1) for order in orders)
        total[corner] += reduce(np.multiply.outer, factors) * Fraction(coefficient * held[rest])
        present[corner] = True
    return np.where(present, total.astype(float), np.nan), [axis.name for axis in axes]


def _only_axis(design: Design, name: Any, variables: Sequence[Any]) -> int:
    first, *more = _axes_of(design, name)
    axis = design.axes[first]
    shared = len(set(columns_in(axis.quantity.code)) & set(variables)) > 1
    if more or shared or not isinstance(axis, Variable):
        raise ValueError(
            f"the exponent is not a polynomial in {name!r}, which enters through "
            f"{listing(design.axes[at].name for at in [first, *more])}; see coef instead"
        )
    return first


def _powers(center: float, scale: float, order: int) -> Array:
    """The exact coefficients of 1, x, x², … in T((x − center) / scale)."""
    line = np.array([-Fraction(center), Fraction(1)]) / Fraction(scale)
    series = [np.array([Fraction(1)]), line]
    while len(series) <= order:
        series.append(2 * np.convolve(line, series[-1]) - np.append(series[-2], [0, 0]))
    return series[order]
