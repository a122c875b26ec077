"""The separation that counting proves: a level, or a cell of an interaction, that lacks a class.

Lowering that class's exponent there, and nowhere else, is a direction of recession.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import linalg, sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.separation.recession import Cone, cone_around

# The first level's count is a difference, so this share of its terms may be rounding. A count
# that is wrongly taken for zero costs only time, as the direction is checked on every row.
_NO_COUNT = 1e-13
# The least squares are on indicators, so an exact solution misses by far less than this share.
_EXACT = 1e-9


def absent_classes(objective: Likelihood) -> Array:
    """(cells, classes): which classes each of the levels' `indicators` lacks, if it has rows."""
    assert objective.levels is not None
    indicators, moments = objective.levels.indicators, objective.totals.target_moments.T
    absent = indicators @ moments <= _NO_COUNT * (abs(indicators) @ moments)
    return absent & ~absent.all(axis=1, keepdims=True)


def empty_cell_cone(objective: Likelihood) -> Cone | None:
    """The cone that kills just the empty cells which the parameters can lower on their own."""
    if objective.levels is None or not objective.levels.counts or not objective.size:
        return None
    indicators, absent = objective.levels.indicators, absent_classes(objective)
    if not absent.any():
        return None
    # Ties may let the absent classes fall only together, and per-class terms only one by one.
    cells, classes = np.nonzero(absent)
    several = np.flatnonzero(absent.sum(axis=1) > 1)
    lowered = np.vstack([np.eye(absent.shape[1])[classes], absent[several]])
    direction = _lowering(objective, indicators[np.concatenate([cells, several])], lowered)
    if not direction.any():
        return None
    return cone_around(objective.rows, objective.coefficient_map, direction)


def _lowering(objective: Likelihood, indicators: sparse.csr_array, classes: Array) -> Array:
    """The sum of the directions that each lower some `classes` by 1 where an indicator is 1.

    Those that the parameters cannot follow are left out. It is enough to follow them on the rows,
    and up to a change in all classes alike, so omitted columns and the reference are no obstacle.
    """
    assert objective.levels is not None
    (n_classes, n_features), matrix = (
        objective.coefficient_map.shape,
        objective.coefficient_map.matrix,
    )
    used = np.unique(objective.levels.indicators.indices)
    is_used = np.tile(np.isin(np.arange(n_features), used), n_classes)
    usable = np.flatnonzero(abs(matrix).T @ ~is_used == 0)
    moves = matrix[np.flatnonzero(is_used)][:, usable]

    gram = objective.rows.map_reduce(partial(_gram, used))
    metric = np.kron(np.eye(n_classes) - 1 / n_classes, gram)
    wanted = -(classes[:, :, None] * indicators[:, used].toarray()[:, None]).reshape(
        len(classes), -1
    )
    right_sides = metric @ wanted.T
    steps = linalg.lstsq(moves.T @ metric @ moves, moves.T @ right_sides, lapack_driver="gelsy")[0]
    sizes = np.einsum("ij,ji->i", wanted, right_sides)
    reached = np.einsum("ij,ij->j", steps, moves.T @ right_sides) >= (1 - _EXACT) * sizes

    direction = np.zeros(objective.size)
    direction[usable] = steps[:, reached].sum(axis=1)
    whole = np.round(direction)
    return np.where(np.abs(direction - whole) < _EXACT**0.5, whole, direction)


def _gram(used: Array, block: Block) -> Array:
    return block.gradient(block.change(np.eye(block.n_features)[used]))[:, used]
