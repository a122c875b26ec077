"""Separation in many rows, found on few: a sample, and then the rows nearest its boundaries.

Placing a boundary in a narrow gap takes Newton's method dozens of steps, and only the rows beside
the gap matter to them. So it fits only the sample, which tells the span of the cone. The direction
is then the one of widest margin on the rows taken so far, until it suits them all.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from scipy import optimize

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import LocalRows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.cells import CANCELLED, excluded_cells, gaps_and_sizes
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.linear import CoefficientMap, inverse_root, triangular_root, unit_rows
from polymnlogit.numerics.optimize.newton import minimize
from polymnlogit.numerics.separation.certificate import certified
from polymnlogit.numerics.separation.constraints import constraint_rows
from polymnlogit.numerics.separation.recession import Cone, Span, cone_around, find_cone

_MOST_ROUNDS, _MOST_STEPS = 20, 80
# At this decrement the dead cells' probabilities sum to about as little, so that the live ones
# stand out above the second figure.
_DECREMENT, _LEAST_LIVE = 1e-5, 1e-4
# Each row on the wrong side brings in this many of the nearest ones, and there are always some.
_NEIGHBOURS, _LEAST_ADDED = 2, 100
_MOST_ADDED = 0.03  # of the rows in one round, however poor the direction
# A margin is 1 / ‖z‖, and least squares resolve only its square.
_LEAST_SQUARED_MARGIN = 1e-13


def cone_from_few_rows(objective: Likelihood, count: int) -> Cone | None:
    """A cone of recession, starting from about `count` rows. None says nothing of the rest."""
    rows, coefficient_map = objective.rows, objective.coefficient_map
    sample = Block.concatenate(rows.sample(count / objective.totals.n_rows))
    cone = _cone_of_sample(objective.on_rows(LocalRows([sample])))
    if cone is None:
        return None
    span, inside = Span(coefficient_map, cone.basis), cone.direction[cone.pivots]
    known = _constraints(coefficient_map, span, sample) @ cone.basis
    for _ in range(_MOST_ROUNDS):
        direction = cone.basis @ inside
        added = rows.map_reduce(partial(_rows_to_add, coefficient_map.along(direction)))
        if not added:
            return cone_around(rows, coefficient_map, direction)
        # In these coordinates the last direction lies well inside, however thin the cone is.
        whitening = inverse_root(triangular_root(known / (known @ inside)[:, None]))
        more = _constraints(coefficient_map, span, Block.concatenate(added)) @ cone.basis
        known = np.vstack([known, more])
        if not len(more) or (widest := _widest(unit_rows(known @ whitening))) is None:
            return None
        inside = whitening @ widest
    return None


def _cone_of_sample(small: Likelihood) -> Cone | None:
    zero, tol = np.zeros(small.size), _DECREMENT / small.mass
    solution = minimize(small, zero, tol=tol, maxiter=_MOST_STEPS)
    if certified(small, solution.point, solution.derivatives):
        return None
    if solution.derivatives.value < _LEAST_LIVE:  # every cell is dead
        return Cone(np.eye(small.size), np.arange(small.size), solution.point)
    cone = find_cone(small.rows, small.coefficient_map, solution.point, _LEAST_LIVE)
    return cone if cone is not None and cone.direction.any() else None


def _constraints(coefficient_map: CoefficientMap, span: Span, block: Block) -> Array:
    return constraint_rows(coefficient_map, block, np.flatnonzero(span.movement(block)))


def _widest(constraints: Array) -> Array | None:
    """About the shortest z with `constraints @ z` ≥ 1, by Lawson and Hanson's least distance."""
    if not np.isfinite(constraints).all():
        return None
    size = constraints.shape[1]
    batch = min(4 * size, len(constraints))
    active, margins = np.empty(0, np.intp), constraints @ constraints.mean(axis=0)
    for _ in range(10 * _MOST_ROUNDS):
        active = np.union1d(active, np.argpartition(margins, batch - 1)[:batch])
        matrix, target = (
            np.vstack([constraints[active].T, np.ones(len(active))]),
            np.eye(size + 1)[-1],
        )
        try:
            weights = optimize.nnls(matrix, target)[0]
        except (RuntimeError, ValueError, np.linalg.LinAlgError):
            return None
        rest = target - matrix @ weights
        if not rest[-1] > _LEAST_SQUARED_MARGIN:
            return None
        widest, active = -rest[:-1] / rest[-1], active[weights > 0]
        if (margins := constraints @ widest).min() > 0.5:
            return widest
    return None


def _rows_to_add(direction: Array, block: Block) -> list[Block]:
    """Nothing if the direction recedes. Otherwise the rows that it fails or nearly fails."""
    gaps, sizes = gaps_and_sizes(direction, block)
    gaps = np.where(block.observed(len(gaps)), -np.abs(gaps), gaps)
    moved = (np.abs(gaps) > CANCELLED * sizes) & ~excluded_cells(block)
    margins = np.divide(gaps, sizes, np.full_like(gaps, np.inf), where=moved).min(axis=0)
    if not (wrong := int(np.count_nonzero(margins < 0))):
        return []
    count = min(_NEIGHBOURS * wrong + _LEAST_ADDED, math.ceil(_MOST_ADDED * len(block)))
    return [block.take(np.argpartition(margins, count - 1)[:count])]
