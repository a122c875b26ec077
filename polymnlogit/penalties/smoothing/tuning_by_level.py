"""The choice of strengths beside a large shrunk factor, in time linear in its levels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.by_level.fitting import is_the_minimum, proved_fit
from polymnlogit.numerics.likelihood.firth import log_det_gradient
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.likelihood.penalised import Penalised
from polymnlogit.numerics.linear import CoefficientMap, embedded, unit_rows
from polymnlogit.numerics.optimize.controls import Controls, Log
from polymnlogit.numerics.optimize.newton import Solution
from polymnlogit.numerics.separation.conclusion import SolverResult
from polymnlogit.penalties.smoothing.free_part import free_directions
from polymnlogit.penalties.smoothing.laplace import Expansion
from polymnlogit.penalties.smoothing.laplace_by_level import ExpansionByLevel
from polymnlogit.penalties.smoothing.tuning import FreePart, Tuner

# The prior's unit rows are independent up to this condition, which only rounding exceeds.
_INDEPENDENT = 1e13


class Unproved(Exception):
    """The route by level met a Hessian too near to singular for it. The dense one may do."""


@dataclass(frozen=True)
class TunerByLevel(Tuner):
    """Its prior's rows must be sparse and independent, and hold every level."""

    def __post_init__(self) -> None:
        rows = unit_rows(self._shared_rows)
        if len(rows) > rows.shape[1] or np.linalg.cond(rows) > _INDEPENDENT:
            raise Unproved

    @property
    def _shared_rows(self) -> Array:
        """The prior's rows that hold no level's own parameter, by the shared parameters."""
        rows, partition = self.prior.term.matrix, self.loss.partition
        levels, _ = partition.places
        return rows[abs(rows) @ (levels >= 0) == 0][:, partition.shared].toarray()

    def _first_start(self, objective: Penalised) -> None:
        return None

    def _is_certified(self, objective: Penalised, solution: Solution) -> bool:
        return solution.stop == "converged" and is_the_minimum(objective, solution)

    def _free_part(self) -> FreePart:
        """The prior holds every level, so the factor's features can be left out."""
        loss, whole = self.loss, self.loss.coefficient_map
        shared, features = loss.partition.shared, loss.features.shared
        basis, among_shared = free_directions(self._shared_rows)
        basis = embedded(basis, shared, loss.size)
        places, shape = (
            loss.features.repeated(whole.shape[0]).shared,
            (whole.shape[0], len(features)),
        )
        narrow = CoefficientMap(whole.matrix[places], whole.shift[places], shape)
        rows = loss.rows.map(partial(Block.only, features=features)).cache()
        constant = None if loss.constant is None else int(np.searchsorted(features, loss.constant))
        free = Likelihood(loss.family, rows, narrow.within(basis), constant=constant)
        return FreePart(free, basis, shared[among_shared])

    def _expansion(self, strengths: Array, solution: Solution) -> Expansion:
        hessian = solution.derivatives.hessian
        if not hessian.is_regular:
            raise Unproved
        return ExpansionByLevel(
            self.prior,
            strengths,
            solution.end,
            hessian.factors.inverse_root(),
            log_det_slope=log_det_gradient(self.loss, solution.point, hessian.factors.folded_root),
            partition=self.loss.partition,
        )

    def _row_span(self, expansion: Expansion) -> None:
        return None

    def _finish(self, objective: Penalised, start: Array, log: Log) -> SolverResult:
        if not self.loss.family.is_softmax:
            return super()._finish(objective, start, log)
        result = proved_fit(objective, start, Controls(tol=self.controls.tol), Log(Controls()))
        if result is None:
            raise Unproved
        return replace(result, loss=self.loss.value(result.point), history=np.array(log.rows))
