"""All that a command may see of a fit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.covariance.base import CovarianceInfo
from polymnlogit.inference import goodness
from polymnlogit.inference.cache import Cache
from polymnlogit.inference.estimate import Estimate
from polymnlogit.inference.goodness import LogProbabilities
from polymnlogit.inference.outputs import Output
from polymnlogit.inference.validity import Validity
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import Totals, block_totals
from polymnlogit.storage.schema import restore
from polymnlogit.training.data import DataInfo, ModelState, TrainingData, whole_if_it_is


class FitRecord(Protocol):
    """What the saved record of any fit has."""

    @property
    def estimate(self) -> Estimate: ...

    @property
    def covariance(self) -> CovarianceInfo: ...

    @property
    def cautions(self) -> tuple[str, ...]: ...


Specification = TypeVar("Specification")
Self = TypeVar("Self")
Record = TypeVar("Record", bound=FitRecord)


@dataclass(frozen=True, eq=False)
class Fitted(ABC, Generic[Specification, Record]):
    """A view of some results, made afresh for each command. Each family has a subclass."""

    results: object  # the user's own, only to be handed back to them
    model: ModelState[Specification]
    record: Record
    cache: Cache

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("Fitted", {"results": self.results})

    @property
    @abstractmethod
    def outputs(self) -> dict[str, Output]:
        """The values of `which` for `predict`. "log" gives the log probabilities."""

    @property
    @abstractmethod
    def n_parameters(self) -> int: ...

    @property
    @abstractmethod
    def converged(self) -> bool: ...

    @property
    @abstractmethod
    def history(self) -> pd.DataFrame:
        """By iteration, at least the "error"."""

    @property
    def separation_kind(self) -> str | None:
        """The verdict on the unpenalised estimate, if the fit came with one."""
        return None

    @property
    def has_prediction_errors(self) -> bool:
        """Whether `contrast_gradients` is there."""
        return False

    def contrast_gradients(self, contrasts: Array, block: Block) -> Array:
        """The gradient (rows, parameters) of Σₖ cₖ log Sₖ, for contrasts that sum to zero."""
        raise NotImplementedError

    @property
    def info(self) -> DataInfo:
        return self.model.info

    @property
    def data(self) -> TrainingData:
        """The training rows. An error if they were removed."""
        return self.model.data

    @property
    def estimate(self) -> Estimate:
        return self.record.estimate

    @property
    def members(self: Self) -> Sequence[Self]:
        """The fits that these results pool, one for each imputation. Otherwise only this one."""
        return (self,)

    @property
    def log_probabilities(self) -> LogProbabilities:
        """The function of a block that gives log S, as (classes, rows). It can go to workers."""
        return self.outputs["log"].function

    @property
    def totals(self) -> Totals:
        work = partial(block_totals, len(self.info.outcome.classes))
        return self.cache.remember("totals", lambda: self.data.blocks.map_reduce(work))

    @property
    def llf(self) -> float:
        return self.cache.remember(
            "llf", lambda: goodness.log_likelihood(self.data.blocks, self.log_probabilities)
        )

    @property
    def effective_df(self) -> float:
        """The free parameters, less what a penalty takes away."""
        return self.n_parameters

    @property
    def criterion_df(self) -> float:
        """What AIC and BIC charge for: `effective_df`, or under weights or a design tr(H V)."""
        trace = self.record.covariance.design_trace
        return self.effective_df if trace is None else trace

    @property
    def sample_size(self) -> float:
        """The individuals: `nobs`, or with whole counts as targets their total."""
        if self.info.outcome.target_columns is None or self.totals.fractional:
            return self.info.observations
        if self.model.rows is None and "sample size" not in self.cache.values:
            return whole_if_it_is(self.totals.class_totals.sum())  # all that release 1 kept
        return self.cache.remember("sample size", lambda: self.data.sample_size)

    @property
    def validity(self) -> Validity:
        return Validity(
            self.record.covariance,
            max(self.sample_size - self.effective_df, 0),
            self.info.has_sampling_weights,
            self.totals.fractional,
            pooled=self.record.covariance.kind == "pooled",
        )


AnyFitted = Fitted[Any, Any]
