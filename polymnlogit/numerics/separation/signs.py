"""The signs that linear functions of the parameters take on the cone of recession."""

from __future__ import annotations

import warnings
from contextlib import suppress
from functools import partial

import numpy as np
from scipy import optimize

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.linear import CoefficientMap, unit_rows
from polymnlogit.numerics.separation.constraints import (
    WorstConstraints,
    cancelled_product,
    gaps_and_sizes,
)
from polymnlogit.numerics.separation.recession import Cone, Span

# A unit functional this near the cone of the constraints lies in it.
_INSIDE = 1e-9


def signs_on_cone(
    rows: Rows[Block], coefficient_map: CoefficientMap, cone: Cone, functionals: Array
) -> Array:
    """For each row of `functionals`: 0 if it is zero on the cone, ±1 if of one sign, else NaN.

    By Farkas' lemma it is never negative exactly when it is a positive sum of the constraints.
    What non-negative least squares leaves over is otherwise a direction that makes it negative.
    """
    reduced = unit_rows(cancelled_product(functionals, cone.basis))
    signs = np.sign(cancelled_product(reduced, cone.direction[cone.pivots]))
    signs[(signs == 0) & reduced.any(axis=1)] = np.nan
    span, most = Span(coefficient_map, cone.basis), 10 + len(cone.pivots)

    def nearest(direction: Array, count: int) -> Array:
        found = rows.map_reduce(partial(_nearest_cells, span, direction, count))
        return unit_rows(cancelled_product(found.rows, cone.basis))

    known = nearest(cone.direction, 10 * most)
    for at in range(len(signs)):
        while abs(signs[at]) == 1:
            rest = _left_over(known, signs[at] * reduced[at])
            if (size := np.linalg.norm(rest)) <= _INSIDE:
                break
            found = nearest(cone.basis @ rest, most)
            violated, count = found[found @ rest < -1e-12 * size], len(known)
            known = np.unique(np.vstack([known, violated]), axis=0)
            if len(known) == count:  # `rest` is in the cone, and may settle others too
                signs[signs * (reduced @ rest) < -1e-4 * size] = np.nan
                signs[at] = np.nan
    return signs


def _left_over(constraints: Array, functional: Array) -> Array:
    """The nearest positive sum of the constraints, less the functional."""
    with suppress(RuntimeError, ValueError, np.linalg.LinAlgError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        rest = optimize.nnls(constraints.T, functional)[0] @ constraints - functional
        if (constraints @ rest).min() > -1e-13 and abs(rest @ (rest + functional)) < 1e-13:
            return rest
    # nnls is quick, but can return a wrong answer on degenerate problems.
    bounded = optimize.lsq_linear(constraints.T, functional, (0, np.inf), "bvls", tol=1e-15)
    return bounded.fun


def _nearest_cells(span: Span, direction: Array, most: int, block: Block) -> WorstConstraints:
    gaps = gaps_and_sizes(span.coefficient_map.change(direction), block)[0]
    movement = span.movement(block)
    return WorstConstraints.of(span.coefficient_map, block, movement > 0, gaps / movement, most)
