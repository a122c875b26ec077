"""What a model keeps of a survey's design. Each row's part travels with the row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from polymnlogit.common.arrays import Array
from polymnlogit.storage.schema import stored_as

# The reserved name of the column that numbers each row's unit at the first stage.
UNIT = "<unit>"


def unit_key(stage: int) -> str:
    """The same for any stage, counted from 1."""
    return UNIT if stage == 1 else f"<unit {stage}>"


def replicate_key(position: int) -> str:
    """The reserved name of the column that holds a replicate's weights."""
    return f"<replicate {position}>"


@stored_as("Linearisation")
@dataclass(frozen=True, eq=False)
class Linearisation:
    """The strata and PSUs of the whole sample, whichever of its rows are fitted.

    A unit is a PSU. If every row is a PSU of its own, a unit is a stratum. A later stage of
    sampling is described in the same words: its strata lie within the units of the stage before.
    """

    strata: tuple[Any, ...]  # their labels
    sizes: Array  # the PSUs sampled in each stratum
    fractions: Array  # the share of each stratum's PSUs that was sampled
    stratum_of_unit: Array
    rows_are_psus: bool
    lonely: str
    stage: int = 1
    reached: Array | float = 1.0  # each stratum's chance of being sampled by the earlier stages
    later_stages: tuple[Linearisation, ...] = ()

    @property
    def chances(self) -> Array:
        """Each unit's chance of being sampled, by this stage and the earlier ones."""
        return (self.reached * self.fractions)[self.stratum_of_unit]


@stored_as("ReplicateWeights")
@dataclass(frozen=True, eq=False)
class ReplicateWeights:
    """The variance is Σ scales × squared deviation, over the replicates."""

    method: str
    scales: Array
    mse: bool  # whether deviations are from the estimate, not from the replicates' mean
