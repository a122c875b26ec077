"""The proofs about existence for a model with one large factor, in time linear in its levels."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.sparse.linalg import splu

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.arrow import Factors
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.linear import CoefficientMap, slices
from polymnlogit.numerics.separation.certificate import bounds_suffice
from polymnlogit.numerics.separation.constraints import (
    CANCELLED,
    cancelled_product,
    dead_cells,
    gaps_and_sizes,
)
from polymnlogit.numerics.separation.empty_cells import absent_classes
from polymnlogit.numerics.separation.recession import Cone
from polymnlogit.numerics.softmax.arrow import ArrowSoftmax
from polymnlogit.numerics.softmax.loss import anchors

# A basis that is not of whole numbers comes from a Gram matrix, and is right to about this share.
_ROUGH_TIE = 1e-8


def certified_by_level(objective: ArrowSoftmax, gradient: Array, hessian: Factors) -> bool:
    """The proof of `certificate`. A row meets one level, so its bound does not grow with them."""
    lengths = np.linalg.norm(objective.coefficient_map.change(hessian.folded_root), axis=2)
    reach = objective.rows.map_reduce(partial(_reach, lengths), lambda a, b: np.maximum(a, b))
    slope = np.sqrt(abs(gradient @ hessian.solve(gradient)))
    return bounds_suffice(reach, slope, objective.mass)


def _reach(lengths: Array, block: Block) -> Array:
    return block.term_sizes(lengths).max(axis=1, initial=0)


def counted_cone(objective: ArrowSoftmax) -> Cone | None:
    """The cone, with a sparse basis, that kills the classes which some levels or cells lack.

    Ties can keep such a class alive. The direction is checked on every row, and the caller proves
    that no other cell can die.
    """
    assert objective.levels is not None
    lowering = -(absent_classes(objective).T * 1.0) @ objective.levels.indicators
    if not lowering.any():
        return None
    coefficient_map, rows = objective.coefficient_map, objective.rows
    # Least squares give the direction that comes nearest to lowering just those classes.
    pull = coefficient_map.chain_rule(rows.map_reduce(partial(_pull, lowering)))
    direction = objective.metric.factors.solve(pull)
    for _ in range(2):  # again, if some of the cells could not be killed
        live = objective.gram(partial(_spared, lowering)).rank_factors()
        basis, pivots = live.null_space(), live.dependent
        if not len(pivots):
            return None
        whole = np.round(direction)
        direction = np.where(np.abs(direction - whole) < _ROUGH_TIE**0.5, whole, direction)
        direction = cancelled_product(basis, direction[pivots])
        tie = _ROUGH_TIE if (basis.data % 1).any() else CANCELLED
        probe = basis @ np.random.default_rng(0).uniform(1, 2, len(pivots))
        found, probed = coefficient_map.change(direction), coefficient_map.change(probe)
        if not rows.map_reduce(partial(_count_faults, lowering, found, probed, tie)):
            return Cone(basis, pivots, direction, tie)
        lowering = found
    return None


def _pull(change: Array, block: Block) -> Array:
    moves = block.change(change)
    moves = (moves - moves.mean(axis=0)) / len(moves)
    return block.gradient(moves if block.mass is None else moves * block.mass)


def _spared(direction: Array, block: Block) -> Array:
    return ~dead_cells(direction, block, _ROUGH_TIE)


def _count_faults(wanted: Array, direction: Array, probe: Array, tie: float, block: Block) -> int:
    """The cells that `direction` does not treat as `wanted` does, and live ones that move."""
    live = ~dead_cells(direction, block, tie)
    faulty = live != _spared(wanted, block)
    for gaps, sizes in (gaps_and_sizes(direction, block), gaps_and_sizes(probe, block)):
        faulty |= live & (np.abs(gaps) > tie * sizes)
    return int(np.count_nonzero(faulty))


def signs_by_edges(
    rows: Rows[Block], coefficient_map: CoefficientMap, cone: Cone, functionals: sparse.csr_array
) -> Array | None:
    """`signs_on_cone` for a sparse cone. None unless it has just as many edges as dimensions.

    The cone is then the positive sums of its edges, so their signs decide.
    """
    edges = _edges(rows, coefficient_map, cone)
    if edges is None:
        return None
    along = cancelled_product(cancelled_product(functionals, cone.basis), edges)
    rises, falls = (along > 0).sum(axis=1) > 0, (along < 0).sum(axis=1) > 0
    return np.where(rises & falls, np.nan, 1.0 * rises - falls)


def _edges(
    rows: Rows[Block], coefficient_map: CoefficientMap, cone: Cone
) -> sparse.csr_array | None:
    """(dimension, edges): the inverse of as many constraints, if those imply all the others."""
    size = len(cone.pivots)
    probe = coefficient_map.change(cone.basis @ np.random.default_rng(0).uniform(1, 2, size))
    found = rows.map(partial(_distinct_constraints, coefficient_map, cone, probe)).collect()
    constraints = sparse.vstack(found, format="csr")
    constraints = constraints[_distinct(constraints @ np.random.default_rng(0).uniform(1, 2, size))]
    # A cell that is empty for two reasons has the larger gap, and its constraint is a sum of two.
    costs = (abs(constraints).sign().T * (constraints @ cone.direction[cone.pivots])).tocoo()
    costs = sparse.csr_array((costs.data, np.array(costs.coords, dtype=np.int32)), costs.shape)
    try:
        chosen = min_weight_full_bipartite_matching(costs)[1]
        square = sparse.csc_matrix(constraints[chosen])
        factors = splu(
            sparse.csc_matrix((square.data, square.indices, square.indptr), square.shape)
        )
    except (ValueError, RuntimeError):  # they are too few, or depend on each other
        return None
    parts = []
    for part in slices(size, size, 2**22):
        inverse = factors.solve(np.eye(size, len(range(size)[part]), -part.start))
        sizes = np.abs(inverse)
        parts.append(sparse.csc_array(inverse * (sizes > cone.tie * sizes.max(axis=0))))
    edges = sparse.hstack(parts, format="csr")
    return None if (cancelled_product(constraints, edges).data < 0).any() else edges


def _distinct(values: Array) -> Array:
    """One position for each value, but for rounding."""
    return np.unique(np.round(values, 11), return_index=True)[1]


def _distinct_constraints(
    coefficient_map: CoefficientMap, cone: Cone, probe: Array, block: Block
) -> sparse.csr_array:
    """The dead cells' gaps in the cone's coordinates."""
    cells = np.flatnonzero(dead_cells(coefficient_map.change(cone.direction), block, cone.tie))
    cells = cells[_distinct(gaps_and_sizes(probe, block)[0].ravel()[cells])]
    classes, rows = np.divmod(cells, max(len(block), 1))
    identity = np.eye(coefficient_map.shape[0])
    contrasts = identity[:, anchors(block)[rows]] - identity[:, classes]
    gaps = block.take(rows).sparse_row_gradients(contrasts) @ coefficient_map.matrix
    return cancelled_product(gaps, cone.basis)
