"""Whether one softmax model is a special case of another on the same rows."""

from __future__ import annotations

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.linear import CoefficientMap, slices, stack_roots, unit_rows
from polymnlogit.training.data import TrainingData

# An exponent is in the larger model's span if least squares leaves less than this share of it.
_IN_SPAN = 1e-8
_ENOUGH_ROWS = 50_000  # to tell whether columns add up to a constant


def _in_index_order(data: TrainingData, like: TrainingData) -> Block | None:
    """All of a sample's rows, in the order of another's if they are the same rows."""
    block, index, wanted = Block.concatenate(data.blocks.collect()), data.index, like.index
    if index.equals(wanted):
        return block
    if len(index) != len(wanted) or not index.is_unique or not wanted.isin(index).all():
        return None
    return block.take(index.get_indexer(wanted))


def same_rows(first: TrainingData, second: TrainingData) -> tuple[Block, Block] | None:
    """The two samples' rows, if they have the same labels, outcomes and weights."""
    one, other = _in_index_order(first, first), _in_index_order(second, first)
    count = len(first.info.outcome.classes)
    if one is None or other is None or first.info.outcome.classes != second.info.outcome.classes:
        return None
    equal = np.allclose(
        one.weighted(one.targets(count)), other.weighted(other.targets(count)), 1e-12, 0
    )
    return (one, other) if equal else None


def is_nested(
    small: Block, small_map: CoefficientMap, large: Block, large_map: CoefficientMap
) -> bool:
    """Whether every set of probabilities that the small model can give, the large one can."""
    n_classes = large_map.shape[0]
    offsets = [
        np.zeros((n_classes, len(b))) if b.offset is None else b.offset for b in (small, large)
    ]
    parts = [large.dense(), small.dense(), offsets[0] - offsets[1]]
    edges = np.cumsum([len(part) for part in parts])
    # The columns of this root stand in for the features: they have the same linear relations.
    root = np.zeros((edges[-1],) * 2)
    for rows in slices(len(large), edges[-1]):
        root = stack_roots(root, unit_rows(np.vstack([part[:, rows] for part in parts]).T))
    large_root, small_root, offset_root = np.split(root, edges[:-1], axis=1)
    centring = np.eye(n_classes) - 1 / n_classes

    def exponents(features: Array, coefficient_map: CoefficientMap) -> tuple[Array, Array]:
        stand_in = np.kron(centring, features)
        return stand_in @ coefficient_map.matrix, stand_in @ coefficient_map.shift

    span, large_fixed = exponents(large_root, large_map)
    wanted, small_fixed = exponents(small_root, small_map)
    fixed = [small_fixed, -large_fixed, (centring @ offset_root.T).ravel()]
    sizes = np.append(np.linalg.norm(wanted, axis=0), np.linalg.norm(fixed))
    wanted = np.column_stack([wanted, sum(fixed)])
    basis = np.linalg.qr(span)[0]
    left = np.linalg.norm(wanted - basis @ (basis.T @ wanted), axis=0)
    return bool((left <= _IN_SPAN * sizes).all())


def has_free_intercepts(data: TrainingData, coefficient_map: CoefficientMap) -> bool:
    """Whether the model with intercepts and offsets alone is a special case of this one."""
    count = coefficient_map.shape[0]
    features = data.info.design.features
    if () in features and not coefficient_map.shift.any():  # the usual case needs no rows
        alone = np.diff(coefficient_map.matrix.tocsc().indptr) == 1
        constants = coefficient_map.matrix[features.index(()) :: len(features)]
        if constants[:, alone].nnz >= count - 1:
            return True
    block = Block.concatenate(data.blocks.sample(_ENOUGH_ROWS / data.info.n_rows))
    return is_nested(
        block.constant_only(),
        CoefficientMap.intercepts(count),
        block,
        coefficient_map,
    )
