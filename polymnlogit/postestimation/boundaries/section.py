"""A line or a plane through the predictors, with the others held fixed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, sentences
from polymnlogit.design.axes import Variable
from polymnlogit.design.basis import Design
from polymnlogit.formula.evaluation import columns_in
from polymnlogit.frames.columns import as_numbers
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.goodness import LogProbabilities
from polymnlogit.numerics.blocks import Block
from polymnlogit.postestimation.variables import TYPED_DIGITS, as_given, in_words
from polymnlogit.prediction.new_rows import on_new_rows
from polymnlogit.reports.wording import AS_NAMED, PlotWording
from polymnlogit.training.data import DataInfo, OffsetsByClass

# Points along each axis of a plane. Their 199 steps, a prime number, keep the grid's lines off
# round values such as 0, where borders tend to lie.
_GRID = 200
# A note names all the values that the user set, and others until it has this many.
_MOST_HELD_NAMED = 6


@dataclass(frozen=True)
class Section:
    """The line or plane on which `variables` vary. `held` has every other predictor's value."""

    info: DataInfo
    variables: tuple[Any, ...]
    held: dict[Any, Any]
    offset: Mapping[Any, Any] | None
    limits: dict[Any, Array]  # of the variables for which the user gave any
    chosen: dict[Any, Any]  # those of `held` that the user set
    remarks: tuple[str, ...] = ()  # for a plot's note
    mean_offsets: tuple[Any, ...] = ()  # the classes whose `offset` is its mean, not the user's
    wording: PlotWording = AS_NAMED

    @property
    def ranges(self) -> Array:
        """(variables, 2): the limits, or else the least and greatest values in the data."""
        seen = self.info.design.predictors
        return np.array([self.limits.get(x, (seen[x].low, seen[x].high)) for x in self.variables])

    def grid(self, points: int = _GRID) -> Array:
        """(variables, points): evenly spaced values across each range."""
        return np.array([np.linspace(low, high, points) for low, high in self.ranges])

    def frame(self, points: Array) -> pd.DataFrame:
        """The rows at `points`, which are (n,) on a line or (variables, n)."""
        moving = zip(self.variables, np.atleast_2d(points), strict=True)
        return self.info.design.frame_at({**self.held, **dict(moving)})

    def evaluate(self, function: Callable[[Block], Array], points: Array) -> Array:
        return on_new_rows(self.info, function, self.frame(points), self.offset).T

    def log_odds(self, log: LogProbabilities) -> Callable[[Array], Array]:
        """Against the first class. Unlike log probabilities, a softmax's are polynomials."""

        def function(points: Array) -> Array:
            logs = self.evaluate(log, points)
            return logs - logs[0]

        return function

    def as_given(self, name: Any, numbers: Any) -> Any:
        """Dates for a variable that held dates, which are computed with as days since 1970."""
        return as_given(self.info.design.predictors[name], numbers)

    def in_words(self, name: Any, value: Any, digits: int = 4) -> str:
        return in_words(self.info.design.predictors[name], value, digits)

    def note(self, *remarks: str, varied: Collection[Any] = (), averaged: bool = False) -> str:
        """Sentences on what a plot holds fixed, with what the user set first, and the remarks."""

        def words(names: Any, digits: int = 4) -> list[str]:
            return [self.setting(name, self.held[name], digits) for name in names]

        named = words(self.chosen, TYPED_DIGITS)
        for label, value in dict(self.offset or {}).items():
            shown = f"{value:.4g} (its mean)" if label in self.mean_offsets else value
            whose = f" of {label}" if self.info.offset_loadings is None else ""
            named.append(f"offset{whose} = {shown}")
        clauses = ["averaged over the rows"] * averaged + [f"at {', '.join(named)}"] * bool(named)
        others = [name for name in self.held if name not in self.chosen and name not in varied]
        if others and not averaged:
            typical = words(others[: max(_MOST_HELD_NAMED - len(named), 0)])
            if left := len(others) - len(typical):
                typical.append(f"{'and ' * bool(typical)}{left} more")
            clauses.append(f"with {self._typical_words(others)} ({', '.join(typical)})")
        return " ".join(sentences(filter(None, [", ".join(clauses), *self.remarks, *remarks])))

    def setting(self, name: Any, value: Any, digits: int = 4) -> str:
        return self.wording.of_setting(name, self.in_words(name, value, digits))

    def _typical_words(self, names: Collection[Any]) -> str:
        are_numbers = {self.info.design.predictors[name].levels is None for name in names}
        kinds = ["mean"] * (True in are_numbers) + ["most common level"] * (False in are_numbers)
        whose = "variable at its" if len(names) == 1 else "variables at their"
        return f"the other {whose} {' or '.join(kinds)}"


def choose_section(
    info: DataInfo,
    variables: Any,
    at: Any,
    offset: Any = None,
    limits: Any = None,
    *,
    most: int = 2,
    factors: bool = False,
    by: Collection[Any] = (),
) -> Section:
    """Check the user's choices. With `most` = 1, the first of several candidates is the default.

    With `factors`, the variable may be categorical, and then has no range and no grid. `by`
    names predictors that the caller will vary too.
    """
    if info.design.switches:
        raise ValueError(
            "boundaries and curves take every class to be available, but this fit has available=; "
            "use margins(at={variable: values}).plot()"
        )
    predictors = info.design.predictors
    if at is not None and not isinstance(at, Mapping | pd.Series):
        raise TypeError("at must map predictors to values, as in {'income': 12}")
    at = {} if at is None else dict(at.items())
    if variables is None:
        variables = _candidates(info.design, [*at, *by], factors)[: 1 if most == 1 else None]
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
    if twice := [name for name in by if name in at or name in chosen]:
        raise ValueError(f"by names {listing(twice)}, which is also in at or on the axis")
    for name in chosen:
        if name in at:
            raise ValueError(f"{name!r} cannot both vary and be held; take it out of at")
        if not (
            predictors[name].low < predictors[name].high or factors and predictors[name].levels
        ):
            kind = "constant" if predictors[name].levels is None else "categorical"
            raise ValueError(f"{name!r} is {kind} in this fit; vary a numeric predictor")
    for name, value in at.items():
        if pd.api.types.is_list_like(value) or pd.isna(value):
            raise ValueError(f"at gives {name!r} the value {value!r}; give a single value")
    if offset is not None and info.offset_loadings is not None:
        offset = info.offsets_by_class(offset)
    if offset is not None and not (
        info.offsets and isinstance(offset, Mapping) and all(map(np.isscalar, offset.values()))
    ):
        raise ValueError("offset is for a fit with offsets, and must map each class to one number")
    # An offset's column is not at hand unless it is a predictor too, so it must be given.
    offsets = {k: column if column in predictors else None for k, column in info.offsets.items()}
    held = {name: at.get(name, p.typical) for name, p in predictors.items() if name not in chosen}
    section = Section(
        replace(info, offsets=offsets), chosen, held, offset, _read_limits(limits, chosen), at
    )
    levels = predictors[chosen[0]].levels
    if levels and limits:
        raise ValueError(f"{chosen[0]!r} is categorical, and takes no limits")
    tried = info.design.frame_at(held) if levels else section.frame(section.grid(9))
    if not len(info.design.evaluate(tried)):
        raise ValueError(f"the formula is undefined at {held}; choose other values with at=")
    return section


def at_mean_offsets(fitted: Fitted, section: Section) -> Section:
    """The section with each offset that is still open at its weighted mean in the training rows."""
    outcome, given = fitted.info.outcome, dict(section.offset or {})
    settled = {outcome.position(label, "offset") for label in given}
    lacking = [
        at for at, column in section.info.offsets.items() if column is None and at not in settled
    ]
    if not lacking or fitted.model.rows is None:
        return section
    sums = [member.data.blocks.map_reduce(_offset_sums) for member in fitted.members]
    means = np.mean([totals / weight for totals, weight in sums], axis=0)
    typical = {outcome.classes[at]: float(means[at]) for at in lacking}
    return replace(section, offset=OffsetsByClass(given | typical), mean_offsets=tuple(typical))


def held_levels(fitted: Fitted, section: Section, varied: Collection[Any] = ()) -> list[Any]:
    """The predictors of the shrunk factors that the user neither set nor varies."""
    names = [
        name
        for axis in fitted.record.penalty.level_terms()
        for name in columns_in(fitted.info.design.axes[axis].expression.code)
    ]
    return [n for n in names if n in section.held and n not in {*section.chosen, *varied}]


def one_level_remarks(section: Section, names: Collection[Any]) -> list[str]:
    """For a plot that holds these shrunk factors, where a reader may expect their population."""
    return [
        f"this is for {section.setting(name, section.held[name])} alone, not the average level"
        for name in names
    ]


def _offset_sums(block: Block) -> tuple[Array, float]:
    assert block.offset is not None
    mass = np.ones(len(block)) if block.mass is None else block.mass
    return block.offset @ mass, mass.sum()


def _read_limits(limits: Any, variables: Sequence[Any]) -> dict[Any, Array]:
    if limits is not None and not (isinstance(limits, Mapping) and set(limits) <= set(variables)):
        raise ValueError(f"limits must map some of {listing(variables)} to (low, high)")
    read = {}
    for name, pair in (limits or {}).items():
        read[name] = ends = as_numbers(pd.Series(pair), "limits")
        if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
            raise ValueError(f"limits of {name!r} are {pair!r}; give a finite (low, high)")
    return read


def _candidates(design: Design, at: Collection[Any], factors: bool) -> list[Any]:
    """The numeric predictors not in `at`: those in a polynomial or spline, if there are any."""
    free = [name for name, p in design.predictors.items() if p.low < p.high and name not in at]
    if factors and not free:
        free = [name for name, p in design.predictors.items() if p.levels and name not in at]
    design.require_variables()
    if not free:
        raise ValueError("no numeric predictor is left to vary; use predict for single points")
    curved = {
        name
        for axis in design.axes
        if isinstance(axis, Variable) and (axis.degree > 1 or axis.part is not None)
        for name in columns_in(axis.expression.code)
    }
    return [name for name in free if name in curved] or free
