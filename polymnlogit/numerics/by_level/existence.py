"""The proofs about existence for a model with one large factor, in time linear in its levels."""

from __future__ import annotations

from functools import partial

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.arrowhead import Factors
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.by_level.likelihood import LikelihoodByLevel
from polymnlogit.numerics.families.cells import CANCELLED, dead_cells, gaps_and_sizes
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.separation.certificate import bounds_suffice
from polymnlogit.numerics.separation.constraints import cancelled_product
from polymnlogit.numerics.separation.empty_cells import absent_classes
from polymnlogit.numerics.separation.recession import Cone

# A basis that is not of whole numbers comes from a Gram matrix, and is right to about this share.
_ROUGH_TIE = 1e-8


def certified_by_level(
    objective: Likelihood, point: Array, gradient: Array, hessian: Factors
) -> bool:
    """The proof of `certificate`. A row meets one level, so its bound does not grow with them."""
    lengths = np.linalg.norm(objective.coefficient_map.change(hessian.folded_root), axis=2)
    reach = objective.rows.map_reduce(partial(_reach, lengths), lambda a, b: np.maximum(a, b))
    slope = np.sqrt(abs(gradient @ hessian.solve(gradient)))
    return bounds_suffice(objective, point, reach, slope)


def _reach(lengths: Array, block: Block) -> Array:
    return block.term_sizes(lengths).max(axis=1, initial=0)


def counted_cone(objective: LikelihoodByLevel) -> Cone | None:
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
    right_side = coefficient_map.chain_rule(rows.map_reduce(partial(_metric_times, lowering)))
    direction = objective.metric.solve(right_side)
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
        found, probed = coefficient_map.along(direction), coefficient_map.change(probe)
        if not rows.map_reduce(partial(_count_faults, lowering, found, probed, tie)):
            return Cone(basis, pivots, direction, tie)
        lowering = found
    return None


def _metric_times(change: Array, block: Block) -> Array:
    """The information at equal probabilities, times a change of the coefficients."""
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
