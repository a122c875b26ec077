"""What separation does to the classes, the factor levels and the reported coefficients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.design.axes import Categorical
from polymnlogit.formula.factor_values import FactorValues
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.base import Family
from polymnlogit.numerics.families.cells import excluded_cells
from polymnlogit.numerics.separation.constraints import cancelled_product
from polymnlogit.numerics.separation.existence import Existence
from polymnlogit.numerics.separation.recession import Cone
from polymnlogit.numerics.separation.signs import signs_on_cone
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import DataInfo, TrainingData, encode

DeadCells = Callable[[Block], Array]  # which (classes, rows) of a block


@stored_as("Extent")
@dataclass(frozen=True)
class Extent:
    n_rows: int  # with a dead cell
    # (classes, classes): whether, in every row of either class, the other's probability vanishes.
    pairs: Array
    # A factor's name, a level, and the classes that vanish in that level but not in all others.
    empty_levels: tuple[tuple[str, Any, tuple[int, ...]], ...]


def coefficient_limits(
    family: Family, data: TrainingData, parameters: ParameterMap, existence: Existence
) -> Array:
    assert existence.cone is not None
    rows = data.blocks.map(family.recession_constraints).cache()
    signs = signs_on_cone(rows, parameters.working, existence.cone, parameters.jacobian)
    return np.where(
        signs == 0, parameters.reported(existence.point), np.where(signs, signs, 1) * np.inf
    )


def dead_cells_of(family: Family, parameters: ParameterMap, existence: Existence) -> DeadCells:
    cone, working = existence.cone, parameters.working
    assert cone is not None
    finite_part, direction = working.coefficients(existence.point), working.along(cone.direction)
    return partial(
        _dead_but_available, partial(family.vanishing_classes, finite_part, direction, cone.tie)
    )


def _dead_but_available(vanishing: DeadCells, block: Block) -> Array:
    """A class that is not on offer owes its probability of zero to no separation."""
    return vanishing(block) & ~excluded_cells(block)


def affected_rows(data: TrainingData, dead: DeadCells) -> Array:
    return np.concatenate(data.blocks.map(lambda block: dead(block).any(axis=0)).collect())


def measure_extent(data: TrainingData, dead: DeadCells) -> Extent:
    factors = [axis for axis in data.info.design.axes if isinstance(axis, Categorical)]
    work = partial(_live_counts, data.info, factors, dead)
    n_rows, live_by_class, live_by_level = data.factor_values.map_reduce(work)
    empty_levels = [
        (factor.name, level, tuple(np.flatnonzero(live == 0).tolist()))
        for factor, counts in zip(factors, live_by_level, strict=True)
        for level, live in zip(factor.levels, counts, strict=True)
        if not live.all()
    ]
    return Extent(int(n_rows), (live_by_class + live_by_class.T) == 0, tuple(empty_levels))


def _live_counts(
    info: DataInfo, factors: list[Categorical], dead: DeadCells, evaluated: FactorValues
) -> Any:
    block = encode(info, evaluated)
    live = ~dead(block)
    by_level = tuple(np.zeros((len(factor.levels), len(live))) for factor in factors)
    for factor, counts in zip(factors, by_level, strict=True) if len(evaluated) else ():
        codes = factor.codes(evaluated)
        counts += np.column_stack([np.bincount(codes, row, len(counts)) for row in live])
    return (~live.all(axis=0)).sum(), block.observed(len(live)) @ live.T.astype(float), by_level


def reported_direction(parameters: ParameterMap, cone: Cone) -> Array:
    """The cone's direction in the reported coefficients, with 1 as its largest size."""
    moves = cancelled_product(parameters.jacobian, cone.basis)
    direction = moves @ cone.direction[cone.pivots]
    return direction / np.abs(direction).max()
