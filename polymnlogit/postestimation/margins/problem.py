"""Marginal effects and the roots of their covariance, in one pass over the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from polymnlogit.common.arrays import Array
from polymnlogit.design.basis import Design
from polymnlogit.execution.rows import Rows, add
from polymnlogit.inference.estimate import Estimate
from polymnlogit.numerics.linear import CoefficientMap
from polymnlogit.postestimation.margins.effects import EvaluationRows
from polymnlogit.postestimation.margins.points import Points
from polymnlogit.postestimation.margins.terms import Change, Term
from polymnlogit.storage.schema import stored_as

# A change touches a diverging combination of features if this share of it lies there. Numerical
# slopes are right to about 1e-7.
_TOUCHES = 1e-6


@stored_as("Effects")
@dataclass(frozen=True)
class Effects:
    """Arrays by term. Effects that are open or undefined are NaN."""

    values: Array  # (terms, classes), or (rows, terms, classes)
    root: Array | None  # (terms, classes, parameters): the covariance is root rootᵀ
    open: Array  # (terms, classes): separation leaves the effect without an ordinary estimate
    undefined: Array  # the formula has no finite value or slope at some row
    still: Array  # no feature moves
    rough: Array


@dataclass(frozen=True)
class MarginProblem:
    """`on_training_rows` says that separation fixes the limit of each row's probabilities."""

    design: Design
    coefficient_map: CoefficientMap
    estimate: Estimate
    terms: list[Term]
    log: bool
    on_training_rows: bool

    def averaged(self, rows: Rows[Points]) -> Effects:
        """The weighted mean of each row's effects."""
        return self._effects(*rows.map_reduce(self._sums, _add_present))

    def at_mean_features(self, rows: Rows[Points]) -> Effects:
        """The effects at the weighted mean of the features, where a level is its share."""
        weight, features, offset, states, rough = rows.map_reduce(self._means, _add_present)
        position = self._position(features / weight, offset / weight, np.ones(1))
        changes = (Change(s / weight, bool(r)) for s, r in zip(states, rough, strict=True))
        return self._effects(*self._totals(position, changes))

    def by_row(self, rows: Rows[Points]) -> Effects:
        """Each row's effects, without errors."""
        overall = self.averaged(rows)
        values = np.concatenate(rows.map(self._row_effects).collect())
        values[:, overall.open] = np.nan
        return replace(overall, values=values, root=None)

    @cached_property
    def _diverging(self) -> Array:
        """Orthonormal rows that span the combinations of features with diverging coefficients."""
        width = len(self.design.features)
        if self.estimate.cone is None:
            return np.empty((0, width))
        directions = (
            self.coefficient_map.change(self.estimate.cone).swapaxes(0, 1).reshape(width, -1)
        )
        return linalg.orth(directions, rcond=1e-10).T

    def _touches(self, which: Any, vectors: Array) -> bool:
        along = np.abs(self._diverging[:, which] @ vectors)
        return bool((along > _TOUCHES * np.abs(vectors).max(axis=0)).any())

    def _position(self, features: Array, offset: Array, weights: Array) -> EvaluationRows:
        coefficients = self.coefficient_map.coefficients(self.estimate.point)
        return EvaluationRows(coefficients, features, offset, weights, self.log)

    def _position_of(self, points: Points) -> EvaluationRows:
        return self._position(self.design.encode(points.evaluated), points.offset, points.weights)

    def _row_effects(self, points: Points) -> Array:
        position = self._position_of(points)
        effects = [_effect(position, term, term.change(points))[0].T for term in self.terms]
        return np.stack(effects, axis=1)

    def _means(self, points: Points) -> tuple[Any, ...] | None:
        if not len(points):
            return None
        column = points.weights[:, None]
        changes = (term.change(points) for term in self.terms)
        states, rough = zip(*((c.states @ column, int(c.rough)) for c in changes), strict=True)
        features = self.design.encode(points.evaluated) @ column
        return column.sum(), features, points.offset @ column, states, rough

    def _sums(self, points: Points) -> tuple[Any, ...] | None:
        if not len(points):
            return None
        return self._totals(self._position_of(points), (t.change(points) for t in self.terms))

    def _totals(self, position: EvaluationRows, changes: Any) -> tuple[Any, ...]:
        adrift = not self.on_training_rows and self._touches(slice(None), position.features)
        values, gradients, flags = [], [], []
        for term, change in zip(self.terms, changes, strict=True):
            effects, gradient = _effect(position, term, change)
            values.append(effects @ position.weights)
            gradients.append(gradient)
            touches = adrift or self._touches(term.moving, change.direction)
            flags.append((touches, change.direction.any(), change.rough))
        return position.weights.sum(), np.array(values), np.array(gradients), np.array(flags).T

    def _effects(self, weight: float, sums: Array, gradients: Array, flags: Array) -> Effects:
        touches, moves, rough = flags
        values = sums / weight
        by_coefficient = gradients.reshape(values.size, *self.coefficient_map.shape).transpose(
            1, 2, 0
        )
        jacobian = self.coefficient_map.chain_rule(by_coefficient).T / weight
        undefined = ~np.isfinite(values.sum(axis=1) + gradients.sum(axis=(1, 2, 3)))
        is_open = touches[:, None] | self.estimate.unsettled(jacobian).reshape(values.shape)
        root = self.estimate.delta_root(jacobian).reshape(
            *values.shape, self.estimate.cov_root.shape[1]
        )
        blank = is_open | undefined[:, None]
        values[blank] = root[blank] = np.nan
        return Effects(values, root, is_open, undefined, ~moves, rough)


def _effect(position: EvaluationRows, term: Term, change: Change) -> tuple[Array, Array]:
    """The effect (classes, rows), and the gradient of its weighted sum."""
    if term.kind == "slope":
        return position.slope(term.moving, change.direction)
    before, after = (position.level(term.moving, state) for state in change.states)
    units = 2 if term.kind == "count" else 1
    return (after[0] - before[0]) / units, (after[1] - before[1]) / units


def _add_present(left: Any, right: Any) -> Any:
    """A Dask partition may be empty."""
    return add(left, right) if left and right else left or right
