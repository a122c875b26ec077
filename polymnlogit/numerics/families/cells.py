"""Cells, the (class, row) pairs of a softmax, and how far a direction moves each.

A cell's gap is how far its class falls behind the row's anchor along a direction. In a direction
of recession no gap is negative, and observed cells have none. A cell with a positive gap is dead.
"""

from __future__ import annotations

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block

# A sum this small beside the sizes of its terms is zero: far above rounding, below real data.
CANCELLED = 1e-11


def anchors(block: Block) -> Array:
    """A class that each row observes: its label, or that of its largest target."""
    return block.outcome if block.outcome.ndim == 1 else block.outcome.argmax(axis=0)


def flat_cells(classes: Array) -> Array:
    """The places of one class for each row in a flattened (classes, rows) array."""
    return classes.astype(np.intp) * len(classes) + np.arange(len(classes))


def gaps_and_sizes(direction: Array, block: Block) -> tuple[Array, Array]:
    """Each cell's gap along `direction` (classes, features), and the size of the terms in it."""
    own = flat_cells(anchors(block))
    change, sizes = block.change(direction), block.term_sizes(direction)
    return change.ravel()[own] - change, sizes.ravel()[own] + sizes


def dead_cells(direction: Array, block: Block, least_gap: float = CANCELLED) -> Array:
    """Where a class falls behind along `direction`, as (classes, rows)."""
    gaps, sizes = gaps_and_sizes(direction, block)
    return (gaps > least_gap * sizes) & ~block.observed(len(direction)) | excluded_cells(block)


def excluded_cells(block: Block) -> Array:
    """The cells that are not available, as in a limiting model. They constrain no direction."""
    return np.zeros((1, len(block)), bool) if block.available is None else ~block.available
