"""The effects that a table of margins lists, each as a change in some of the features."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.design.axes import Axis, Categorical, Variable
from polymnlogit.design.basis import Design
from polymnlogit.design.counterfactuals import (
    axes_of,
    base_level,
    part_using,
    with_columns,
    with_level,
)
from polymnlogit.execution.rows import Rows
from polymnlogit.postestimation.margins.points import Points
from polymnlogit.postestimation.margins.slopes import Span, slopes


@dataclass(frozen=True)
class Change:
    """In each row, the rates of the features that move, or their values before and after."""

    states: Array  # (1 or 2, moving features, rows)
    rough: bool = False  # whether a row sits on a kink or a jump

    @property
    def direction(self) -> Array:
        return self.states[0] if len(self.states) == 1 else self.states[1] - self.states[0]


@dataclass(frozen=True)
class Term:
    """One row of the table. `kind` is "slope", "level", "dummy" or "count"."""

    name: str
    kind: str
    moving: Array
    change: Callable[[Points], Change]
    base: str = ""  # for a level, what it is compared with


def list_terms(
    design: Design, rows: Rows[Points], *, elastic: bool, dummy: bool, count: bool
) -> list[Term]:
    """A term for each numeric variable and each level but the base, in the formula's order.

    A factor made by code, such as `I(age > 65)`, is a term of its own, and stands still while
    the slope of `age` is taken.
    """
    terms: list[Term] = []
    covered: set[Axis] = set()
    for name, predictor in design.predictors.items():
        axes = axes_of(design, name)
        smooth: list[Axis] = [axis for axis in axes if isinstance(axis, Variable)]
        bare = [a for a in axes if isinstance(a, Categorical) and a.expression.column == name]
        if bare or (smooth and predictor.levels):
            levels = bare[0].levels if bare else predictor.levels or ()
            base = base_level(design, bare[0]) if bare else levels[0]
            setter = partial(_set_column, design, name)
            terms += _level_terms(str(name), design, axes, setter, levels, base)
            covered.update(axes)
        elif smooth and predictor.low < predictor.high:
            kind = _kind(design, name, rows, dummy, count)
            moving, part = part_using(design, smooth if kind == "slope" else axes)
            if kind == "slope":
                change = partial(_rates, part, smooth, name, elastic and not predictor.is_date)
            else:
                change = partial(_unit_step, design, part, name, kind)
            terms.append(Term(str(name), kind, moving, change))
    for axis in design.axes:
        if isinstance(axis, Categorical) and axis not in covered:
            setter, base = partial(_set_factor, axis), base_level(design, axis)
            terms += _level_terms(axis.name, design, [axis], setter, axis.levels, base)
    return [term for term in terms if len(term.moving)]


def _kind(design: Design, name: Any, rows: Rows[Points], dummy: bool, count: bool) -> str:
    predictor = design.predictors[name]
    binary = (predictor.low, predictor.high) == (0, 1)
    asked = dummy if binary else count and predictor.low >= 0 and not predictor.is_date
    if not asked or rows.map_reduce(lambda points: np.count_nonzero(points.numbers(name) % 1)):
        return "slope"
    return "dummy" if binary else "count"


def _set_column(design: Design, name: Any, points: Points, value: Any) -> Any:
    return with_columns(design, points.evaluated, {name: value})


def _set_factor(axis: Categorical, points: Points, level: Any) -> Any:
    return with_level(points.evaluated, axis, level)


def _level_terms(
    name: str, design: Design, axes: list[Axis], setter: Any, levels: tuple[Any, ...], base: Any
) -> Iterator[Term]:
    moving, part = part_using(design, axes)
    for level in levels:
        if level != base:
            change = partial(_between, part, setter, base, level)
            yield Term(f"{name}[T.{level}]", "level", moving, change, f"{name} = {base}")


def _between(part: Design, setter: Any, before: Any, after: Any, points: Points) -> Change:
    return Change(np.stack([part.encode(setter(points, value)) for value in (before, after)]))


def _unit_step(design: Design, part: Design, name: Any, kind: str, points: Points) -> Change:
    x = points.numbers(name)
    before, after = (0, 1) if kind == "dummy" else (x - 1, x + 1)
    return _between(part, partial(_set_column, design, name), before, after, points)


def _rates(part: Design, axes: list[Axis], name: Any, elastic: bool, points: Points) -> Change:
    def features(rows: Array, values: Array) -> Array:
        evaluated = points.evaluated
        if len(rows) < len(evaluated):
            evaluated = evaluated.where(np.isin(np.arange(len(evaluated)), rows))
        return part.encode(with_columns(part, evaluated, {name: values}, axes))

    predictor, x = part.predictors[name], points.numbers(name)
    span = Span(predictor.low, predictor.high, (predictor.high - predictor.low) / 4)
    rates, rough = slopes(features, x, part.encode(points.evaluated), span)
    return Change((rates * x if elastic else rates)[None], bool(rough.any()))
