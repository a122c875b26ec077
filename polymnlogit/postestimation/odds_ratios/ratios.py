"""Log ratios of odds, as linear functions of the parameters.

For classes k and l, and rows x and x₀ that differ in one variable, with features f,

    log ratio = (βₖ − βₗ) · (f(x) − f(x₀)).

It is formed in the working basis, so a polynomial far from zero loses no digits.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.design.basis import Design
from polymnlogit.design.counterfactuals import axes_of, part_using
from polymnlogit.inference.derived import Derived, linear_functions
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.outputs import beyond_the_span
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.features import SparseFeatures
from polymnlogit.storage.schema import stored_as

# Features that stray from a straight line by less than this share of their change are one:
# rounding in a variable far from zero stays well below it, and any real bend far above.
_STRAIGHT = 1e-8
# Values at which straightness is tried: enough to meet a step that is 1% of the range wide.
_TRIED = 101

Setting = Mapping[Any, Any]  # one value for each of some variables


@stored_as("OddsComparison")
@dataclass(frozen=True)
class Comparison:
    """Some values of a variable against one. `per_unit` divides by the distance between them."""

    variable: Any
    values: tuple[Any, ...]
    versus: Any
    per_unit: bool = False


def settings_of(at: Mapping[Any, Sequence[Any]]) -> list[Setting]:
    """Every combination of the held values."""
    return [dict(zip(at, values, strict=True)) for values in product(*at.values())]


def is_straight(design: Design, name: Any, settings: Sequence[Setting]) -> bool:
    """Whether one unit more of a numeric variable multiplies the odds alike across its range."""
    predictor = design.predictors[name]
    low, *values = np.linspace(predictor.low, predictor.high, _TRIED)
    shares = (np.array(values) - low) / (values[-1] - low)
    for setting in settings:
        try:
            changes = _changes(design, Comparison(name, tuple(values), low), setting)[1].toarray()
        except ValueError:  # undefined somewhere between the rows, which a line never is
            return False
        bends = np.abs(changes - shares[:, None] * changes[-1])
        if (bends > _STRAIGHT * np.abs(changes).max(axis=0)).any():
            return False
    return True


def log_ratios(
    fitted: Fitted,
    pairs: Sequence[tuple[int, int]],
    comparisons: Sequence[Comparison],
    settings: Sequence[Setting],
) -> tuple[Derived, Array]:
    """By pair of classes, comparison, setting and value; and which rest on omitted columns."""
    design, working = fitted.info.design, fitted.parameters.working
    changes = sparse.vstack(
        [_among_all_features(design, *both) for both in product(comparisons, settings)], "csr"
    )
    first, second = np.eye(working.shape[0])[np.transpose(pairs)]
    on_coefficients = sparse.csr_array(sparse.kron(first - second, changes))
    derived = linear_functions(
        fitted, on_coefficients @ working.matrix, on_coefficients @ working.shift
    )
    unidentified = np.any([_unidentified(m, pairs, changes) for m in fitted.members], axis=0)
    return derived, unidentified.ravel()


def _changes(design: Design, comparison: Comparison, setting: Setting) -> tuple[Array, Any]:
    """The positions of the features that the variable moves, and f(x) − f(x₀) (values, those)."""
    name, values = comparison.variable, [comparison.versus, *comparison.values]
    moving, part = part_using(design, axes_of(design, name))
    evaluated = part.evaluate(design.frame_at({**setting, name: values}))
    rows = Block(part.encode(evaluated, bounded=True), np.full(len(evaluated), -1))
    features = sparse.csr_array(rows.features.tocsr().T)
    defined = set(evaluated.frame.index[~np.isnan(features.sum(axis=1))])
    if undefined := [value for at, value in enumerate(values) if at not in defined]:
        raise ValueError(
            f"the formula is undefined where {name!r} is {listing(undefined)}; choose other "
            "values, or hold the other variables elsewhere with at="
        )
    changes = features[1:] - features[np.zeros(len(values) - 1, dtype=int)]
    return moving, changes / (values[1] - values[0]) if comparison.per_unit else changes


def _among_all_features(design: Design, comparison: Comparison, setting: Setting) -> Any:
    moving, changes = _changes(design, comparison, setting)
    return changes @ sparse.eye_array(len(design.features), format="csr")[moving]


def _unidentified(fitted: Fitted, pairs: Sequence[tuple[int, int]], changes: Any) -> Array:
    """(pairs, changes): whether the ratio would differ had other columns been omitted."""
    unseen, parameters = fitted.record.unseen, fitted.parameters
    if unseen is None or not len(unseen):
        return np.zeros((len(pairs), changes.shape[0]), dtype=bool)
    count = changes.shape[0]
    features = SparseFeatures(np.empty((0, count)), np.arange(0), changes)
    block = Block(features, np.full(count, -1))
    if fitted.info.design.alternatives is not None:
        return np.vstack([beyond_the_span(unseen[:, list(pair)], block) for pair in pairs])
    # Classes may have terms of their own, but a constraint can carry an omission to any class.
    affected = np.isin(pairs, [parameters.slots[at].cls for at in parameters.omitted]).any(axis=1)
    linked = bool(fitted.structure.equalities or fitted.structure.tied or parameters.loadings)
    return np.outer(affected | linked, beyond_the_span(unseen, block))
