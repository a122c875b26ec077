"""The signs of linear functions on a sparse cone, in time linear in a large factor's levels."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.sparse.linalg import splu

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.cells import anchors, dead_cells, gaps_and_sizes
from polymnlogit.numerics.linear import CoefficientMap, slices
from polymnlogit.numerics.separation.constraints import cancelled_product
from polymnlogit.numerics.separation.recession import Cone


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
    probe = coefficient_map.along(cone.basis @ np.random.default_rng(0).uniform(1, 2, size))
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
    cells = np.flatnonzero(dead_cells(coefficient_map.along(cone.direction), block, cone.tie))
    cells = cells[_distinct(gaps_and_sizes(probe, block)[0].ravel()[cells])]
    classes, rows = np.divmod(cells, max(len(block), 1))
    identity = np.eye(coefficient_map.shape[0])
    contrasts = identity[:, anchors(block)[rows]] - identity[:, classes]
    gaps = block.take(rows).sparse_row_gradients(contrasts) @ coefficient_map.matrix
    return cancelled_product(gaps, cone.basis)
