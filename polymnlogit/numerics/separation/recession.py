"""The cone of directions of recession: its span, a direction inside it, and the signs on it."""

from __future__ import annotations

import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize, sparse

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.linear import CoefficientMap, stack_roots, unit_rows
from polymnlogit.numerics.separation.constraints import (
    CANCELLED,
    WorstConstraints,
    cancelled_product,
    gaps_and_sizes,
    null_space,
)
from polymnlogit.numerics.softmax.loss import fit_block
from polymnlogit.storage.schema import stored_as

_MOST_ROUNDS = 200
# A unit functional this near the cone of the constraints lies in it.
_INSIDE = 1e-9


@stored_as("Cone")
@dataclass(frozen=True)
class Cone:
    """The directions along which the likelihood never falls."""

    basis: Array  # (parameters, dimension): the span of the cone
    pivots: Array  # the rows in which the basis is the identity
    direction: Array  # kills every cell that any direction of recession does


def find_cone(
    rows: Rows[Block], coefficient_map: CoefficientMap, point: Array, least_live: float
) -> Cone | None:
    """The largest cone that keeps alive the cells whose probability is above `least_live`.

    The guess only saves time. The direction is checked against every cell, and the caller proves
    that no other cell can die. None if the linear programs fail.
    """
    most = max(100, 2 * coefficient_map.size)
    live = np.zeros((coefficient_map.size,) * 2)
    basis, pivots = null_space(live)
    while len(pivots):
        work = partial(
            _live_cells, coefficient_map, point, least_live, _probes(coefficient_map, basis), most
        )
        live = stack_roots(live, rows.map_reduce(work).rows)
        dimension, (basis, pivots) = len(pivots), null_space(live)
        if len(pivots) == dimension:
            break

    known, direction = np.empty((0, coefficient_map.size)), point
    for _ in range(_MOST_ROUNDS):
        direction = cancelled_product(basis, direction[pivots])
        if not len(pivots):
            return Cone(basis, pivots, direction)
        check = partial(
            _surviving_cells, coefficient_map, direction, _probes(coefficient_map, basis), most
        )
        survivors, observed = rows.map_reduce(check)
        if not len(survivors.rows) + len(observed.rows):
            return Cone(basis, pivots, direction)
        count, known = len(known), np.unique(np.vstack([known, survivors.rows]), axis=0)
        solved = _kill_most(unit_rows(cancelled_product(known, basis)))
        if solved is None:
            return None
        direction = basis @ solved[0]
        live = stack_roots(live, known[solved[1]], observed.rows)
        dimension, (basis, pivots) = len(pivots), null_space(live)
        if len(known) == count and len(pivots) == dimension:
            return None
    return None


def _probes(coefficient_map: CoefficientMap, basis: Array) -> list[Array]:
    """Directions in general position: a gap that is zero along them is zero on the whole span."""
    mixtures = np.random.default_rng(0).uniform(-1, 1, (2, basis.shape[1]))
    return [coefficient_map.change(basis @ mixture) for mixture in mixtures]


def _movement(probes: list[Array], block: Block) -> Array:
    """About how much the span can change each cell's gap, and 0 if it cannot."""
    moves = (gaps_and_sizes(probe, block) for probe in probes)
    return np.add(*(np.abs(gaps) * (np.abs(gaps) > CANCELLED * sizes) for gaps, sizes in moves))


def _scattered(values: Array) -> Array:
    """Scores in [0, 1) that pick cells as if at random, so that those picked span much."""
    return np.modf(np.frexp(values)[0] * 1e6)[0]


def _live_cells(
    coefficient_map: CoefficientMap,
    point: Array,
    least: float,
    probes: list[Array],
    most: int,
    block: Block,
) -> WorstConstraints:
    """Cells that are taken to be live, but whose gaps the span still changes."""
    probabilities = fit_block(coefficient_map.coefficients(point), block).probabilities
    movement = _movement(probes, block)
    chosen = ((probabilities > least) | block.observed(len(probabilities))) & (movement > 0)
    return WorstConstraints.of(coefficient_map, block, chosen, _scattered(movement), most)


def _surviving_cells(
    coefficient_map: CoefficientMap, direction: Array, probes: list[Array], most: int, block: Block
) -> tuple[WorstConstraints, WorstConstraints]:
    """Of the cells whose gaps the span changes: those not yet dead, and the observed ones."""
    gaps, sizes = gaps_and_sizes(coefficient_map.change(direction), block)
    movement, observed = _movement(probes, block), block.observed(len(gaps))
    alive = (movement > 0) & ~observed & (gaps <= CANCELLED * sizes)
    scores = gaps / movement + CANCELLED * _scattered(movement)  # distinct, also where gaps are 0
    return (
        WorstConstraints.of(coefficient_map, block, alive, scores, most),
        WorstConstraints.of(
            coefficient_map, block, (movement > 0) & observed, _scattered(movement), most
        ),
    )


def _kill_most(constraints: Array) -> tuple[Array, Array] | None:
    """A z that makes as many of `constraints @ z` positive as can be, and those that stay 0."""
    count, size = constraints.shape
    result = optimize.linprog(
        np.concatenate([np.zeros(size), -np.ones(count)]),
        A_ub=sparse.hstack([sparse.csr_array(-constraints), sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * size + [(0, 1)] * count,
    )
    return (result.x[:size], result.x[size:] < 0.5) if result.success else None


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
    probes, most = _probes(coefficient_map, cone.basis), 10 + len(cone.pivots)

    def nearest(direction: Array, count: int) -> Array:
        found = rows.map_reduce(partial(_nearest_cells, coefficient_map, direction, probes, count))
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


def _nearest_cells(
    coefficient_map: CoefficientMap, direction: Array, probes: list[Array], most: int, block: Block
) -> WorstConstraints:
    gaps, movement = (
        gaps_and_sizes(coefficient_map.change(direction), block)[0],
        _movement(probes, block),
    )
    return WorstConstraints.of(coefficient_map, block, movement > 0, gaps / movement, most)
