"""Which columns of a penalised model neither the rows nor the penalty identify."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.linear import embedded, stack_roots, triangular_root, unit_rows
from polymnlogit.numerics.separation.constraints import null_space
from polymnlogit.parameters.elimination import DependenceTest
from polymnlogit.training.data import TrainingData

# A combination of features is zero in the rows if it is this small beside its terms. Columns of
# float32 were rounded to seven digits.
_ZERO, _ZERO_IN_FLOAT32 = 1e-10, 1e-6


def dependence_beyond(data: TrainingData, penalised: Array, among: Array) -> DependenceTest | None:
    """The test of columns, given rows by the features that a penalty holds. None if all pass.

    The features that are not `among` these are each held by a penalty too.
    """
    free = embedded(free_directions(penalised[:, among])[0], among, penalised.shape[1]).T
    if not len(free):
        return None
    root, sizes = data.blocks.map_reduce(partial(_root_and_sizes, free), _joined)
    sizes[sizes == 0] = 1
    rounded = any(predictor.is_float32 for predictor in data.info.design.predictors.values())
    tolerance = _ZERO_IN_FLOAT32 if rounded else _ZERO
    vanishing = _null_space(root / sizes, tolerance) / sizes @ free
    if not len(vanishing):
        return None
    return partial(_dependent, np.linalg.qr(vanishing.T)[0].T, 1000 * tolerance)


def _root_and_sizes(free: Array, block: Block) -> tuple[Array, Array]:
    return triangular_root(block.change(free).T), np.linalg.norm(block.term_sizes(free), axis=1)


def _joined(one: tuple[Array, Array], other: tuple[Array, Array]) -> tuple[Array, Array]:
    return stack_roots(one[0], other[0]), np.hypot(one[1], other[1])


def _null_space(matrix: Array, tolerance: float) -> Array:
    _, singular, directions = np.linalg.svd(triangular_root(matrix))
    return directions[singular < tolerance]


def _dependent(vanishing: Array, tolerance: float, combinations: Callable[[], Array]) -> list[int]:
    """The combinations (count, classes, features) that earlier ones equal, but for `vanishing`."""
    vectors = combinations()
    vanishing = np.pad(vanishing, [(0, 0), (0, vectors.shape[2] - vanishing.shape[1])])
    vectors = vectors / np.abs(vectors).max(axis=(1, 2), keepdims=True)
    visible = vectors - vectors @ vanishing.T @ vanishing
    relations, found = _null_space(visible.reshape(len(visible), -1).T, tolerance), []
    while len(relations):
        last = np.flatnonzero(np.linalg.norm(relations, axis=0) > tolerance)[-1]
        found.append(int(last))
        relations = linalg.null_space(relations[:, last][None]).T @ relations
    return found


def free_directions(rows: Array) -> tuple[Array, Array]:
    """A basis of the rows' null space, and the parameters in which it is the identity."""
    sizes = np.linalg.norm(rows, axis=0)
    touched, untouched = np.flatnonzero(sizes), np.flatnonzero(sizes == 0)
    basis, pivots = np.eye(len(sizes))[:, untouched], untouched
    if len(touched):
        mixed, among = null_space(triangular_root(unit_rows(rows[:, touched] / sizes[touched])))
        lifted = np.zeros((len(sizes), len(among)))
        lifted[touched] = mixed / sizes[touched, None] * sizes[touched[among]]
        basis, pivots = np.hstack([basis, lifted]), np.concatenate([pivots, touched[among]])
    return basis, pivots
