"""Sums over the rows that no parameter changes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.storage.schema import stored_as


@stored_as("Totals")
@dataclass(frozen=True)
class Totals:
    """Sums over the rows that do not depend on the parameters."""

    n_rows: int
    target_moments: Array  # Σ w y φ, (classes, features)
    class_totals: Array  # Σ w y
    largest: Array  # max |φ| of each feature
    saturated: float  # Σ w y log(y / m)
    fractional: bool  # whether any target is not a whole number

    def __add__(self, other: Totals) -> Totals:
        return Totals(
            self.n_rows + other.n_rows,
            self.target_moments + other.target_moments,
            self.class_totals + other.class_totals,
            np.maximum(self.largest, other.largest),
            self.saturated + other.saturated,
            self.fractional or other.fractional,
        )


def block_totals(n_classes: int, block: Block) -> Totals:
    """The `Totals` of one block."""
    targets = block.targets(n_classes)
    weighted, saturated, fractional = block.weighted(targets), 0.0, False
    if block.outcome.ndim == 2:
        shares = np.divide(targets, targets.sum(axis=0), np.ones_like(targets), where=targets > 0)
        saturated = float((weighted * np.log(shares)).sum())
        fractional = bool((targets % 1).any())
    largest, moments = block.largest(), block.gradient(weighted)
    return Totals(len(block), moments, weighted.sum(axis=1), largest, saturated, fractional)
