"""The effects that a table lists: a slope for each number, and a change for each level."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from polymnlogit.common.messages import listing
from polymnlogit.design.axes import Categorical, Variable
from polymnlogit.design.basis import Design
from polymnlogit.design.counterfactuals import axes_by_column, base_level, sources
from polymnlogit.postestimation.samples import Points, Sample
from polymnlogit.postestimation.scenarios import Scenarios, at_levels, at_values, shifted


@dataclass(frozen=True)
class EffectTerm:
    """The effects of one variable. `kind` is "slope", "level", "dummy" or "count".

    All but a slope compare each of some `levels` with the `base` among them.
    """

    name: Any
    kind: str
    levels: tuple[Any, ...] = ()
    base: int = 0
    factor: Categorical | None = None  # one that code made, which is set without its columns
    source: Any = None  # of such a factor, the column of a varying variable that it is made from

    @property
    def column(self) -> Any:
        return self.name if self.factor is None else self.source

    @property
    def others(self) -> list[int]:
        return [at for at in range(len(self.levels)) if at != self.base]

    @property
    def unit(self) -> int:
        return 2 if self.kind == "count" else 1

    @property
    def labels(self) -> list[str]:
        if self.kind != "level":
            return [str(self.name)]
        return [f"{self.name}[T.{self.levels[at]}]" for at in self.others]

    def scenarios(self, design: Design, example: Points) -> list[Scenarios]:
        """One for each of `levels`."""
        if self.factor is not None:
            return [at_levels(design, example, self.factor)]
        if self.kind == "count":
            return [shifted(design, example, self.name, step) for step in self.levels]
        return at_values(design, example, {self.name: list(self.levels)})


def list_terms(
    design: Design, seen: Callable[[], Sample], *, dummy: bool, count: bool
) -> list[EffectTerm]:
    """In the formula's order. `seen` gives the rows that tell dummies and counts.

    A factor made by code, such as `I(age > 65)`, is a term of its own, and stands still while
    the slope of `age` is taken.
    """
    terms: list[EffectTerm] = []
    used = {axis for feature in design.features for axis, _ in feature}
    left = set(used)
    for name, positions in axes_by_column(design).items():
        predictor, axes = (
            design.predictors[name],
            [design.axes[at] for at in positions if at in used],
        )
        smooth = any(isinstance(axis, Variable) for axis in axes)
        bare = [a for a in axes if isinstance(a, Categorical) and a.expression.column == name]
        if bare or (smooth and predictor.levels):
            levels = bare[0].levels if bare else predictor.levels or ()
            base = levels.index(base_level(design, bare[0])) if bare else 0
            terms.append(EffectTerm(name, "level", levels, base))
            left -= set(positions)
        elif smooth and predictor.low < predictor.high:
            terms.append(_numeric_term(design, name, seen, dummy, count))
    for axis in (design.axes[at] for at in sorted(left)):
        if isinstance(axis, Categorical):
            base = axis.levels.index(base_level(design, axis))
            owned = {} if design.alternatives is None else design.alternatives.owners
            source = next((name for name in sources(axis) if name in owned), None)
            terms.append(EffectTerm(axis.name, "level", axis.levels, base, axis, source))
    return [term for term in terms if term.labels]


def _numeric_term(
    design: Design, name: Any, seen: Callable[[], Sample], dummy: bool, count: bool
) -> EffectTerm:
    predictor = design.predictors[name]
    binary = (predictor.low, predictor.high) == (0, 1)
    asked = dummy if binary else count and predictor.low >= 0 and not predictor.is_date
    if not asked or seen().rows.map_reduce(partial(_count_fractions, name)):
        return EffectTerm(name, "slope")
    return EffectTerm(name, "dummy", (0, 1)) if binary else EffectTerm(name, "count", (-1, 1))


def _count_fractions(name: Any, points: Points) -> int:
    return int(np.count_nonzero(points.numbers(name) % 1))


def chosen_terms(terms: list[EffectTerm], variables: Any) -> list[EffectTerm]:
    """Those of the user's `variables`, in their order. A variable brings the steps made from it."""
    if variables is None:
        return terms
    chosen: dict[Any, EffectTerm] = {}
    for name in [variables] if np.ndim(variables) == 0 else variables:
        found = [t for t in terms if name in (t.name, *(sources(t.factor) if t.factor else ()))]
        if not found:
            raise ValueError(
                f"variables has {name!r}, which has no effect in the model; choose among "
                f"{listing((term.name for term in terms), 20)}"
            )
        chosen |= {term.name: term for term in found}
    if not chosen:
        raise ValueError("variables is empty; name at least one, or leave it out for all")
    return list(chosen.values())
