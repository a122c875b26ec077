"""What a covariance is given and what it returns, and the one that trusts the model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.covariance.scores import Scores, WhitenedScores
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import TrainingData


class Replicate(NamedTuple):
    """A refit's estimate, or else why it has none."""

    point: Array | None
    failure: str = ""  # ends the sentence "3 replicates ..."
    is_separated: bool = False  # whether a penalty would have given it an estimate


# The fit with each row's weight times a factor, in the same basis. It changes no model.
Refit = Callable[[Array, float | None], Replicate]


@dataclass(frozen=True)
class EstimatingEquations:
    """A fit as a covariance sees it. `refit` is None for a model that cannot be refitted."""

    data: TrainingData
    scores: Scores
    inverse_hessian_root: Array
    refit: Refit | None = None
    point: Array | None = None  # the estimate, if there is a `refit`
    disp: bool | None = None  # whether refits show progress
    n_fitted: int | None = None  # the fit's parameters, if these estimates are functions of them

    @property
    def n_parameters(self) -> int:
        """For small-sample corrections."""
        return len(self.inverse_hessian_root) if self.n_fitted is None else self.n_fitted

    @property
    def can_refit(self) -> bool:
        return self.refit is not None and self.data.in_memory

    @property
    def whitened(self) -> WhitenedScores:
        return WhitenedScores(self.scores, self.inverse_hessian_root)

    @property
    def design_size(self) -> int:
        """The numbers in the design matrix, to which the memory of a covariance is kept small."""
        return self.data.info.n_rows * len(self.data.info.design.features)


@stored_as("CovarianceInfo")
@dataclass(frozen=True)
class CovarianceInfo:
    """What results remember of their covariance, beside its root."""

    kind: str  # `cov_type`
    label: str  # for the head of the summary
    df: float | None = None  # its own degrees of freedom, such as the clusters less one
    notes: tuple[str, ...] = ()  # for the foot of the summary
    use_t: bool = False  # whether tests and intervals use t and F
    facts: tuple[tuple[str, Any], ...] = ()  # more for the head of the summary
    from_design: bool = False  # whether it follows a survey's design
    # Under sampling weights or a design, tr(H V): the parameters times their mean design effect.
    design_trace: float | None = None
    draws: Array | None = None  # a bootstrap's estimates, (replicates, parameters)
    pieces: str = "clusters"  # what a robust covariance takes as independent, for messages
    pooled_draws: int = 0  # after imputation, how many draws the bootstraps are worth together
    offers_jackknife: bool = True  # whether cov_type="jackknife" would work for the same fit

    @property
    def n_draws(self) -> int:
        """Of a bootstrap, and otherwise 0."""
        return self.pooled_draws if self.draws is None else len(self.draws)

    @property
    def trusts_the_model(self) -> bool:
        return self.kind == Nonrobust.kind

    @property
    def leaves_out_pieces(self) -> bool:
        """Whether it is a jackknife, whose errors err upward where a sandwich's err downward."""
        return "jackknife" in self.label


class CovarianceResult(NamedTuple):
    """V, with V Vᵀ the covariance of the working parameters, and its description."""

    root: Array
    info: CovarianceInfo


class Covariance(ABC):
    """A covariance is a frozen dataclass, whose fields are the `cov_kwds` that it takes."""

    kind: ClassVar[str]

    @property
    def info(self) -> CovarianceInfo:
        """What can be said of it before it is computed."""
        return CovarianceInfo(self.kind, self.kind, pieces="rows")

    def settled(self, data: TrainingData) -> Covariance:
        """The same, with its clusters read and its seeds drawn, to be saved and computed again."""
        return self

    def of_imputation(self, position: int) -> Covariance:
        """The same, for one of several imputations."""
        return self

    def clusters(self, data: TrainingData) -> Array | None:
        """Each row's cluster, if `groups` declares any, for cross-validation to keep whole."""
        return None

    def needs_refits(self, data: TrainingData) -> bool:
        """Whether it fits the model again, where a sandwich needs only the scores."""
        return False

    @abstractmethod
    def compute(self, equations: EstimatingEquations) -> CovarianceResult: ...

    def pieces(self, data: TrainingData) -> list[Rows[Block]]:
        """The rows, with what is taken as independent for their `groups`, once for each way.

        By default that is each row, and they have no groups.
        """
        return [data.blocks]


@dataclass(frozen=True)
class Nonrobust(Covariance):
    """The inverse of the information."""

    kind = "nonrobust"

    def compute(self, equations: EstimatingEquations) -> CovarianceResult:
        return CovarianceResult(equations.inverse_hessian_root, self.info)


def design_trace(inverse_hessian_root: Array, root: Array) -> float | None:
    """tr(H V). Directions that diverge under separation count at the others' mean."""
    size, finite = inverse_hessian_root.shape
    if not finite or not np.isfinite(root).all() or not np.isfinite(inverse_hessian_root).all():
        return None
    scales = np.abs(inverse_hessian_root).max(axis=1, keepdims=True)
    scales[scales == 0] = 1
    whitened = np.linalg.lstsq(inverse_hessian_root / scales, root / scales, rcond=None)[0]
    return float((whitened**2).sum() * size / finite)
