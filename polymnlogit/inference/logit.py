"""A fitted multinomial logit: its saved record, and what commands may see of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.covariance.base import CovarianceInfo
from polymnlogit.inference.cache import DEFERRED_ROOT, Cache
from polymnlogit.inference.deferred import Deferred
from polymnlogit.inference.derived import linear_functions
from polymnlogit.inference.estimate import Estimate
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.outputs import Output, softmax_outputs
from polymnlogit.inference.validity import Validity
from polymnlogit.inference.wald import Wald
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import Softmax, Totals
from polymnlogit.numerics.separation.conclusion import SolverResult
from polymnlogit.numerics.separation.existence import Existence
from polymnlogit.numerics.solvers.maximize import maximize
from polymnlogit.parameters.constraints import Names
from polymnlogit.parameters.identification import moments_of
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.parameters.specification import (
    Structure,
    coefficient_index,
    coefficient_names,
)
from polymnlogit.penalties.base import Penalty, Unpenalised
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import ModelState, TrainingData


@stored_as("LogitFit")
@dataclass(frozen=True)
class LogitFit:
    """What a fit of the multinomial logit found."""

    parameters: ParameterMap
    result: SolverResult
    estimate: Estimate  # with the covariance that was asked for
    totals: Totals
    method: str
    penalty: Penalty
    covariance: CovarianceInfo
    cautions: tuple[str, ...]  # what was warned of, for the summary to repeat
    unseen: Array | None  # with omitted columns: the combinations of features that no row shows
    members: tuple[LogitFit, ...] = ()  # the fits to each imputation, if this pools them

    @property
    def root_is_deferred(self) -> bool:
        """Whether the solver needed no Hessian, and left its root empty."""
        return self.estimate.cov_root.shape[0] != len(self.estimate.point)


@dataclass(frozen=True, eq=False)
class FittedLogit(Fitted[Structure, LogitFit]):
    """Its exponents are linear in the parameters, which most commands rely on."""

    def __post_init__(self) -> None:
        if self.record.root_is_deferred:
            stored: Any = Deferred(partial(_deferred_root, self.model, self.record, self.cache))
            result = replace(self.record.result, cov_root=stored)
            estimate = replace(self.record.estimate, cov_root=stored)
            object.__setattr__(
                self, "record", replace(self.record, result=result, estimate=estimate)
            )

    @property
    def parameters(self) -> ParameterMap:
        return self.record.parameters

    @property
    def coefficients(self) -> Array:
        """Those of the features, (classes, features)."""
        return self.parameters.working.coefficients(self.estimate.point)

    @property
    def params(self) -> Array:
        """The reported coefficients."""
        return self.parameters.reported(self.estimate.point)

    @property
    def errors(self) -> Array:
        """Of `params`: 0 for one that is fixed, NaN for one that is omitted or diverges."""
        errors = self.estimate.linear_errors(self.parameters.jacobian)
        errors[list(self.parameters.omitted)] = np.nan
        return errors

    @property
    def wald(self) -> Wald:
        """The tests and intervals of `params`."""
        wald = self.validity.wald(self.params, self.errors)
        if not self.record.members:
            return wald
        return replace(wald, df=linear_functions(self, self.parameters.jacobian).wald.df)

    @property
    def members(self) -> Sequence[FittedLogit]:
        if not self.record.members:
            return (self,)
        rows = self.model.rows
        tables = (
            [None] * len(self.record.members) if rows is None else [rows, *rows.other_imputations]
        )
        return [
            FittedLogit(
                self.results,
                replace(self.model, info=(data or self).info, rows=data),
                record,
                self.cache.of(f"imputation {at}"),
            )
            for at, (record, data) in enumerate(zip(self.record.members, tables, strict=True))
        ]

    @property
    def index(self) -> pd.MultiIndex:
        """The labels (class, term) of the reported coefficients."""
        return coefficient_index(self.info, self.parameters.slots)

    @property
    def names(self) -> Names:
        """The reported coefficients as hypotheses name them."""
        return coefficient_names(self.info.design, self.info.outcome, self.parameters.slots)

    @property
    def outputs(self) -> dict[str, Output]:
        return softmax_outputs(self.coefficients, self.info.outcome.index)

    @property
    def n_parameters(self) -> int:
        return self.parameters.size

    @property
    def effective_df(self) -> float:
        return self.record.penalty.effective_df(self.parameters)

    @property
    def totals(self) -> Totals:
        return self.record.totals

    @property
    def llf(self) -> float:
        return -self.record.result.loss

    @property
    def converged(self) -> bool:
        return self.record.result.converged

    @property
    def history(self) -> pd.DataFrame:
        value, decrement, step = self.record.result.history.T
        scale = self.info.weight_scale
        columns = {"error": (value + self.totals.saturated) / scale, "decrement": decrement / scale}
        return pd.DataFrame({**columns, "step": step}).rename_axis("iteration")

    @property
    def validity(self) -> Validity:
        result, penalty = self.record.result, self.record.penalty
        return replace(
            super().validity,
            penalised=not isinstance(penalty, Unpenalised),
            shrunk_by=penalty.name if penalty.shrinks else None,
            approximate_tests=penalty.bayesian,
            at_supremum=result.at_supremum,
            separated=result.existence is not None and not result.existence.exists,
        )

    def loss(self, parameters: ParameterMap | None = None) -> Softmax:
        """The loss on the training rows, by default in the fit's own parameters."""
        return loss_of(self.data, parameters or self.parameters, self.totals)

    @property
    def unpenalised(self) -> tuple[ParameterMap, Existence]:
        """The verdict, and the parameters that it is about. A penalised fit must refit for it."""
        if self.record.result.existence is not None:
            return self.parameters, self.record.result.existence

        def refit() -> tuple[ParameterMap, Any]:
            parameters = Unpenalised().parameter_map(self.data, self.model.specification)
            return parameters, maximize(self.loss(parameters)).existence

        return self.cache.remember("unpenalised", refit)

    @property
    def separation_kind(self) -> str | None:
        existence = self.record.result.existence
        return None if existence is None else existence.kind

    @property
    def has_prediction_errors(self) -> bool:
        return True

    def contrast_gradients(self, contrasts: Array, block: Block) -> Any:
        if sparse.issparse(self.estimate.cov_root):
            return block.sparse_row_gradients(contrasts) @ self.parameters.working.matrix
        return self.parameters.working.chain_rule(block.row_gradients(contrasts)).T


def _deferred_root(model: ModelState[Any], fit: LogitFit, cache: Cache) -> Array:
    def compute() -> Array:
        loss = loss_of(model.data, fit.parameters, fit.totals)
        return fit.penalty.deferred_root(model.data, fit.parameters, loss, fit.estimate.point)

    return cache.remember(DEFERRED_ROOT, compute)


def loss_of(data: TrainingData, parameters: ParameterMap, totals: Totals | None = None) -> Softmax:
    """The loss of these rows as a function of the free parameters."""
    design = data.info.design
    return Softmax(
        data.blocks, parameters.working, moments_of(design), totals=totals, levels=design.levels
    )
