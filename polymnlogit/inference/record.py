"""The saved record of a fit, which is the same for every family."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from polymnlogit.common.arrays import Array
from polymnlogit.covariance.base import Covariance, CovarianceInfo
from polymnlogit.inference.estimate import Estimate
from polymnlogit.numerics.families.base import Family
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.separation.conclusion import SolverResult
from polymnlogit.numerics.totals import Totals
from polymnlogit.parameters.identification import choice_likelihood, moments_of
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.penalties.base import Penalty
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import TrainingData


@stored_as("Selection")
@dataclass(frozen=True)
class Selection:
    """What became of a table's columns, where the package wrote the formula."""

    notes: tuple[str, ...]
    spoils_tests: bool  # as the outcome decided which terms there are


@stored_as("LogitFit")
@dataclass(frozen=True)
class Fit:
    """What a fit found."""

    parameters: ParameterMap
    result: SolverResult
    estimate: Estimate  # with the covariance that was asked for
    totals: Totals | None  # None if they are left to the cache
    method: str
    penalty: Penalty
    covariance: CovarianceInfo
    cautions: tuple[str, ...]  # what was warned of, for the summary to repeat
    unseen: Array | None  # with omitted columns: what `unseen_combinations` gives
    members: tuple[Fit, ...] = ()  # the fits to each imputation, if this pools them
    details: Any = None  # a record of what only this family's results show
    # The covariance that was asked for, which can be computed again on the same rows. None
    # without the rows, for a covariance that the user gave, and in files of releases 1 and 2.
    requested: Covariance | None = None
    selection: Selection | None = None

    def without_rows(self) -> Fit:
        """The record without what it knows of single rows, which is their clusters."""
        members = tuple(member.without_rows() for member in self.members)
        return replace(self, requested=None, members=members)


def likelihood_of(
    family: Family, data: TrainingData, parameters: ParameterMap, totals: Totals | None = None
) -> Likelihood:
    """The loss of these rows as a function of the free parameters."""
    design = data.info.design
    if design.alternatives is not None:
        return choice_likelihood(data, parameters.working, totals)
    constant = design.features.index(()) if () in design.features else None
    return Likelihood(
        family, data.blocks, parameters.working, moments_of(design), design.levels, constant, totals
    )
