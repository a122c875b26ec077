"""The limiting model: what is left to fit once a cone's dead cells are taken out."""

from __future__ import annotations

from functools import partial

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import Softmax
from polymnlogit.numerics.linear import embedded
from polymnlogit.numerics.separation.constraints import (
    dead_cells,
    excluded_cells,
    gaps_and_sizes,
    without_dead_cells,
)
from polymnlogit.numerics.separation.recession import Cone

# A dead cell this far behind the top of its row has a probability below 1e-13.
_FAR_BEHIND = 30.0
# How many times the size of a tie a dead cell's gap is kept, when two directions are added.
_CLEAR_OF_A_TIE = 1e3


class Limit:
    """`loss` is the limiting model. Its parameters are those of `whole` but the cone's pivots."""

    def __init__(self, whole: Softmax, cone: Cone) -> None:
        self._whole, self.cone = whole, cone
        self._kept = np.setdiff1d(np.arange(whole.size), cone.pivots)
        self._direction = whole.coefficient_map.change(cone.direction)
        rows = whole.rows.map(partial(without_dead_cells, self._direction, least_gap=cone.tie))
        coefficient_map = whole.coefficient_map.only(self._kept)
        self.loss = Softmax(rows.cache(), coefficient_map, whole.moments, totals=whole.totals)

    def reduced(self, point: Array) -> Array:
        """The limiting model's point that gives the live cells the same odds."""
        return (point - self.cone.basis @ point[self.cone.pivots])[self._kept]

    def embedded(self, values: Array) -> Array:
        """A point, or columns of directions, of the limiting model among all the parameters."""
        return embedded(values, self._kept, self._whole.size)

    def approached(self, point: Array) -> Array:
        """A point of the whole model whose loss is the limiting model's at `point`."""
        point = self.embedded(point)
        work = partial(_lead, self._whole.coefficient_map.coefficients(point))
        return point + self._length(work) * self.cone.direction

    def joined(self, further: Cone | None) -> Cone:
        """The whole model's cone, given the limiting model's."""
        if further is None or not len(further.pivots):
            return self.cone
        basis, pivots = self.embedded(further.basis), self._kept[further.pivots]
        first, tie = (
            self.cone.basis - basis @ self.cone.basis[pivots],
            max(self.cone.tie, further.tie),
        )
        direction = self.embedded(further.direction)
        work = partial(_revival, self._whole.coefficient_map.change(direction), tie)
        length = max(
            self._length(work), np.abs(direction).max() / np.abs(self.cone.direction).max()
        )
        direction += length * self.cone.direction
        return Cone(np.hstack([first, basis]), np.r_[self.cone.pivots, pivots], direction, tie)

    def _length(self, needed: partial[Array]) -> float:
        """The least multiple of the direction that gives each dead cell the gap it needs."""
        work = partial(_least_multiple, self._direction, self.cone.tie, needed)
        return self._whole.rows.map_reduce(work, max)


def _least_multiple(direction: Array, tie: float, needed: partial[Array], block: Block) -> float:
    dead = dead_cells(direction, block, tie) & ~excluded_cells(block)
    return float((needed(block)[dead] / gaps_and_sizes(direction, block)[0][dead]).max(initial=0))


def _lead(coefficients: Array, block: Block) -> Array:
    """The gap that puts each cell far behind its row's own class."""
    exponents = block.exponents(coefficients)
    own = np.where(block.observed(len(exponents)), exponents, -np.inf).max(axis=0)
    return exponents - own + _FAR_BEHIND


def _revival(direction: Array, tie: float, block: Block) -> Array:
    """The gap that keeps each cell dead when `direction` is added."""
    gaps, sizes = gaps_and_sizes(direction, block)
    return _CLEAR_OF_A_TIE * tie * sizes - 2 * gaps
