"""A fit along one or two variables with the others held fixed: its polynomials and boundaries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.design.axes import Variable
from polymnlogit.design.basis import Design
from polymnlogit.formula.evaluation import columns_in
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.goodness import LogProbabilities
from polymnlogit.numerics.blocks import Block
from polymnlogit.postestimation.boundaries.contours import Curve, leader_borders
from polymnlogit.postestimation.boundaries.roots import leader_changes
from polymnlogit.postestimation.boundaries.section import Section

# Polynomials are searched out to 4 ** 10, a million, times the range of the data.
_REACHES = 4.0 ** np.arange(11)
# pandas holds dates to about this many days from 1970.
_FURTHEST_DAY = 106_000
# The step of a central difference, relative to the range: its error is near 1e-10 either way.
_STEP = 1e-6
# A transform that strays from a straight line by less than this share of its range is one.
_STRAIGHT = 1e-9


def _axes_of(design: Design, name: Any) -> list[int]:
    return [at for at, axis in enumerate(design.axes) if name in columns_in(axis.expression.code)]


class Changes(NamedTuple):
    """Where the predicted class changes on a line, and the classes on each side."""

    places: Array
    below: Array
    above: Array


def changes(section: Section, log: LogProbabilities, *, beyond: bool) -> Changes:
    """Where the predicted class changes on a line, and the classes below and above.

    With `beyond`, a polynomial is followed outside the data too. Other terms may be undefined or
    periodic there.
    """
    ((low, high),) = section.ranges
    knots = np.array([low, high])
    if beyond and not section.limits and is_polynomial(section):
        reaches = (high - low) * _REACHES
        knots = np.concatenate([low - reaches[::-1], knots, high + reaches])
    if section.info.design.predictors[section.variables[0]].is_date:
        limit = max(_FURTHEST_DAY, -low, high)
        knots = np.unique(np.clip(knots, -limit, limit))
    return Changes(*leader_changes(section.log_odds(log), knots))


def is_polynomial(section: Section) -> bool:
    """Whether the variable enters only as itself, or shifted and scaled as by `center`."""
    design, points = section.info.design, section.grid(12)[0]
    evaluated = design.evaluate(section.frame(points))
    axes = [design.axes[at] for at in _axes_of(design, section.variables[0])]
    return len(evaluated) == len(points) and all(
        isinstance(axis, Variable)
        and axis.part is None
        and (axis.expression.column is not None or _is_straight(axis.values(evaluated)))
        for axis in axes
    )


def _is_straight(values: Array) -> bool:
    return bool(np.abs(np.diff(values, 2)).max() < _STRAIGHT * np.ptp(values))


def location_errors(section: Section, fitted: Fitted, found: Changes) -> Array:
    """By the delta method: the error of the log odds at a boundary, over their slope there."""
    log = fitted.log_probabilities
    places, below, above = found
    if not len(places):
        return places
    classes = np.arange(len(section.info.outcome.classes))[:, None]
    contrasts = (classes == above) * 1.0 - (classes == below)
    ((low, high),) = section.ranges
    step = _STEP * np.maximum(high - low, np.abs(places - low))
    before, after = places - step, places + step
    # A spline may not be defined past the last row.
    before = np.where(places >= low, np.maximum(before, low), before)
    after = np.where(places <= high, np.minimum(after, high), after)
    rise = section.evaluate(log, after) - section.evaluate(log, before)
    slopes = (contrasts * rise).sum(axis=0) / (after - before)
    block = Block(section.info.design.features_of(section.frame(places)), np.full(len(places), -1))
    return fitted.estimate.delta_errors(fitted.contrast_gradients(contrasts, block)) / np.abs(
        slopes
    )


def curves(section: Section, log: LogProbabilities) -> list[Curve]:
    """The borders between predicted classes in a plane."""
    return leader_borders(section.log_odds(log), *section.grid())


def power_series(section: Section, coefficients: Array) -> tuple[Array, list[str]]:
    """The features' `coefficients` by powers of the variables, and what they are powers of.

    Powers that the model lacks, even in its working basis, are NaN.
    """
    design = section.info.design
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
    shared = len(set(columns_in(axis.expression.code)) & set(variables)) > 1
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
