"""The shrunk factors that a reader knows by their standard deviation, and not level by level."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from polymnlogit.design.axes import Categorical
from polymnlogit.design.wording import factors_of
from polymnlogit.inference.fitted import Fitted
from polymnlogit.parameters.specification import read_terms

# Two levels have a difference, and no spread to speak of.
_FEWEST_LEVELS = 3
# Shrinking every term is a remedy for separation, and makes no random effect of race or region.
_FEWEST_IF_ALL_ARE_SHRUNK = 10


class ShrunkFactor(NamedTuple):
    """A shrunk term that has a factor: random intercepts, or random slopes."""

    std: float
    columns: Sequence[int]
    axis: Categorical  # of its largest factor


def shrunk_factors(fitted: Fitted) -> dict[str, ShrunkFactor]:
    """By the name of the term."""
    design, spreads = fitted.info.design, fitted.record.penalty.shrunk_std
    if not spreads:
        return {}
    all_shrunk = spreads.keys() >= set(read_terms(design, True, "shrink"))
    fewest, found = _FEWEST_IF_ALL_ARE_SHRUNK if all_shrunk else _FEWEST_LEVELS, {}
    for term, columns in (pair for side in design.right_sides for pair in side.items()):
        factors = factors_of(design, columns[-1]) if term in spreads else []
        axis = max(factors, key=lambda axis: len(axis.levels), default=None)
        if axis is not None and len(axis.levels) >= fewest:
            found[term] = ShrunkFactor(spreads[term], columns, axis)
    return found


def unasked_variables(fitted: Fitted, names: Sequence[Any]) -> list[Any]:
    """Those with random intercepts, which effects and ratios leave out if any other remains."""
    intercepts = fitted.record.penalty.level_terms().values()
    axes = [factor.axis for term, factor in shrunk_factors(fitted).items() if term in intercepts]
    shrunk = {
        axis.name if axis.expression.column is None else axis.expression.column for axis in axes
    }
    unasked = [name for name in names if name in shrunk]
    return unasked if len(unasked) < len(names) else []
