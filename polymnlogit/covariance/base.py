"""What a covariance is given and what it returns, and the one that trusts the model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.solvers.conclusion import SolverResult
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import TrainingData

Scores = Callable[[Block], Array]  # each row's weighted score, (parameters, rows)
# The fit with each row's weight times a factor, in the same basis. It changes no model.
Refit = Callable[[Array], SolverResult]


@dataclass(frozen=True)
class EstimatingEquations:
    """A fit as a covariance sees it. `refit` is None for a model that cannot be refitted."""

    data: TrainingData
    scores: Scores
    inverse_hessian_root: Array
    refit: Refit | None = None

    @property
    def n_parameters(self) -> int:
        return len(self.inverse_hessian_root)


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

    @property
    def trusts_the_model(self) -> bool:
        return self.kind == Nonrobust.kind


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
        return CovarianceInfo(self.kind, self.kind)

    @abstractmethod
    def compute(self, equations: EstimatingEquations) -> CovarianceResult: ...


@dataclass(frozen=True)
class Nonrobust(Covariance):
    """The inverse of the information."""

    kind = "nonrobust"

    def compute(self, equations: EstimatingEquations) -> CovarianceResult:
        return CovarianceResult(equations.inverse_hessian_root, self.info)
