"""The same fit under other weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import Cautions
from polymnlogit.covariance.base import Replicate
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.hessian import FactoredHessian, Hessian
from polymnlogit.numerics.likelihood.negative_weights import less_rows
from polymnlogit.numerics.linear import triangular_root
from polymnlogit.numerics.optimize.controls import Controls
from polymnlogit.penalties.base import Problem, Solved
from polymnlogit.penalties.firth import Firth


@dataclass(frozen=True)
class Refitter:
    """Refits under other weights, for the bootstrap and for replicate weights.

    Each starts from the estimate and its Hessian, with the penalty as the fit settled it.
    """

    problem: Problem
    solved: Solved

    @cached_property
    def _hessian(self) -> Hessian | None:
        root, loss = self.solved.result.cov_root, self.problem.loss
        if root.is_sparse or root.is_deferred or not loss.family.is_convex:
            return None
        if root.matrix.shape != (loss.size,) * 2:
            return None
        return FactoredHessian(triangular_root(np.linalg.inv(root.matrix)))

    def __call__(self, factors: Array, accuracy: float | None) -> Replicate:
        if not (factors > 0).any():
            return Replicate(None, "have no rows")
        loss, start = self.problem.loss.reweighted(factors.clip(0)), self.solved.result.point
        # An alternative of a choice need not be chosen, unless it has an intercept: then the
        # replicate is separated.
        is_choice = self.problem.data.info.design.alternatives is not None
        if not is_choice and not loss.totals.class_totals.all():
            return Replicate(None, "lose a class")
        # The decrement is the squared distance from the minimum, in standard errors.
        tol = (
            None if accuracy is None else accuracy**2 / max(loss.mass, self.problem.data.info.nobs)
        )
        controls = Controls(tol=tol, is_refit=True, nearby_hessian=self._hessian)
        again = replace(
            self.problem,
            loss=loss,
            start=start,
            controls=controls,
            cautions=Cautions(),
            search=None,
        )
        result = self.solved.penalty.solve(again).result
        if result.converged and (factors < 0).any():
            negative = self.problem.loss.reweighted((-factors).clip(0))
            point = less_rows(loss, negative, result.point, result.cov_root.dense())
            return Replicate(point, "have too much negative weight" if point is None else "")
        if result.converged:
            return Replicate(result.point)
        if isinstance(self.solved.penalty, Firth):  # which separation does not trouble
            return Replicate(None, "do not converge" if loss.metric.is_regular else "lose a level")
        if result.flat is None and (result.existence is None or result.existence.exists):
            return Replicate(None, "do not converge")
        return Replicate(None, "are separated or lose a level", is_separated=True)


def refitter_of(fitted: Fitted) -> Refitter:
    """For results, which may have been saved and loaded since the fit."""
    record = fitted.record
    return Refitter(fitted.problem, Solved(record.result, record.penalty))
