"""From where a solver stopped to the result: the last step, the covariance and the verdict."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polymnlogit.common.arrays import EPS, Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.covariance_root import CovarianceRoot
from polymnlogit.numerics.families.base import Family
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.likelihood.penalised import Criterion
from polymnlogit.numerics.optimize.controls import Log
from polymnlogit.numerics.optimize.newton import Solution
from polymnlogit.numerics.separation.existence import (
    CLOSE_ENOUGH,
    Existence,
    Kind,
    finished,
    judge,
    settle,
    through_the_limit,
)
from polymnlogit.numerics.separation.limit import Limit
from polymnlogit.storage.schema import stored_as

# Under separation the loss is brought this near its infimum, relative to the total weight.
_NEAR_THE_LIMIT = 1e-11


@stored_as("Maximum")
@dataclass(frozen=True)
class SolverResult:
    """A finished fit in the working parameters."""

    point: Array
    loss: float  # without any penalty
    value: float  # with it
    cov_root: CovarianceRoot  # of the inverse Hessian
    converged: bool
    stop: str
    history: Array  # (iterations + 1, 3): value, decrement, step
    existence: Existence | None  # None if it was not checked, as after most penalties
    at_supremum: bool  # converged, or under separation as near as makes no difference
    # For a loss that is not convex: the directions (parameters, count) in which it is flat,
    flat: Array | None = None
    # and the value at which each start ended.
    starts: Array | None = None

    @property
    def open_directions(self) -> Any:
        """A basis of the directions in which the data leave θ open, if there are any."""
        return self.existence.cone.basis if self.existence and self.existence.cone else self.flat


def conclude(objective: Criterion, solution: Solution, log: Log, *, as_asked: bool) -> SolverResult:
    """Turn a solver's end into a result. A plain softmax gets the verdict on its existence.

    `as_asked` keeps the point where the solver left it, as a user's limits require.
    """
    loss = objective.likelihood
    if not loss.family.is_softmax:
        return without_verdict(objective, solution, log, as_asked=as_asked)
    if objective.is_penalised:
        solution, proved = (solution, True) if as_asked else settle(objective, solution)
        return without_verdict(objective, solution, log, as_asked=as_asked, proved=proved)
    existence = judge(loss, solution)
    result = where_it_stopped(loss, solution, log, existence, as_asked)
    if existence.cone is not None:
        return _under_separation(loss, result, existence, as_asked)
    if existence.point is not solution.point:
        return _after_a_late_proof(loss, result, solution, existence, as_asked)
    return result


def with_verdict(result: SolverResult, kind: Kind) -> SolverResult:
    """A result with a verdict that was reached elsewhere, and that has no cone."""
    existence = Existence(kind, result.point, result.cov_root, result.loss)
    return replace(result, existence=existence, converged=result.converged and kind == "none")


def from_the_limit(limit: Limit, rest: SolverResult, kind: Kind | None = None) -> SolverResult:
    """The result of a separated fit, from that of its limiting model and any known `kind`."""
    assert rest.existence is not None
    point, existence = limit.approached(rest.point), through_the_limit(limit, rest.existence)
    loss = max(limit.whole.value(point), rest.loss)  # only rounding can put it below
    return replace(
        rest,
        point=point,
        loss=loss,
        value=loss + (rest.value - rest.loss),
        cov_root=existence.cov_root,
        converged=False,
        existence=replace(existence, kind=kind or existence.kind),
        at_supremum=rest.existence.exists is not None and _is_near(limit.whole, loss, existence),
    )


def without_verdict(
    objective: Criterion,
    solution: Solution,
    log: Log,
    *,
    as_asked: bool = False,
    proved: bool = True,
) -> SolverResult:
    """The result of a fit that proves nothing of existence, as a penalised one need not."""
    point, here = solution.point if as_asked else solution.end, solution.derivatives
    converged = proved and _converged(solution, objective.mass)
    return SolverResult(
        point=point,
        loss=objective.likelihood.value(point),
        value=here.value,
        cov_root=here.hessian.refined().covariance_root(),
        converged=converged,
        stop=solution.stop,
        history=np.array(log.rows),
        existence=None,
        at_supremum=converged,
    )


def _converged(solution: Solution, mass: float) -> bool:
    close = solution.decrement <= CLOSE_ENOUGH * mass
    return bool(solution.stop == "converged" or close and solution.stop != "maxiter")


def where_it_stopped(
    objective: Criterion, solution: Solution, log: Log, existence: Existence, as_asked: bool
) -> SolverResult:
    """The result at the solver's own point."""
    converged = _converged(solution, objective.mass) and existence.kind == "none"
    return SolverResult(
        point=solution.point if as_asked else solution.end,
        loss=solution.derivatives.value,
        value=solution.derivatives.value,
        cov_root=existence.cov_root,
        converged=converged,
        stop=solution.stop,
        history=np.array(log.rows),
        existence=existence,
        at_supremum=converged,
    )


def _under_separation(
    objective: Likelihood, result: SolverResult, existence: Existence, as_asked: bool
) -> SolverResult:
    point = result.point if as_asked else _near_the_limit(objective, existence, result.point)
    loss = objective.value(point)
    near = _is_near(objective, loss, existence)
    return replace(result, point=point, loss=loss, value=loss, at_supremum=near)


def _is_near(objective: Likelihood, loss: float, existence: Existence) -> bool:
    return bool(loss - existence.loss <= 100 * _NEAR_THE_LIMIT * objective.mass)


def _after_a_late_proof(
    objective: Likelihood,
    result: SolverResult,
    solution: Solution,
    existence: Existence,
    as_asked: bool,
) -> SolverResult:
    """The search for a proof took the solver further than it had gone."""
    existence, at_minimum = finished(objective, existence)
    if as_asked:
        root = solution.derivatives.hessian.refined().covariance_root()
        return replace(result, cov_root=root, existence=existence)
    return replace(
        result,
        point=existence.point,
        loss=existence.loss,
        value=existence.loss,
        cov_root=existence.cov_root,
        converged=at_minimum,
        existence=existence,
        at_supremum=at_minimum,
    )


def _near_the_limit(objective: Likelihood, existence: Existence, reached: Array) -> Array:
    """The limiting model's estimate, moved along the cone as far as the solver went.

    If that is too short, or so far that rounding shows in the loss, the cone's own direction
    serves instead. If nothing comes nearer than the solver did, its point stays.
    """
    cone = existence.cone
    assert cone is not None
    unit = cone.direction / np.abs(cone.direction).max(initial=0)
    moves = [cone.basis @ reached[cone.pivots], *(unit * 2.0**power for power in range(3, 64))]
    points, errors = [*(existence.point + move for move in moves), reached], []
    for point in points:
        errors.append(abs(objective.value(point) - existence.loss))
        if errors[-1] <= _NEAR_THE_LIMIT * objective.mass:
            break
    return points[int(np.nanargmin(errors))]


def rounding_error(objective: Likelihood, point: Array) -> float:
    """A bound on how far rounding in the exponents moves a fitted probability."""
    coefficients = objective.coefficient_map.coefficients(point)
    # Class by class, as a second such table would be large for a choice among hundreds.
    bound = EPS * float(np.max([np.abs(row) @ objective.totals.largest for row in coefficients]))
    if bound < 1e-9:
        return bound
    return objective.rows.map_reduce(partial(_rounding_error, objective.family, coefficients), max)


def _rounding_error(family: Family, coefficients: Array, block: Block) -> float:
    probabilities = np.exp(family.predict(coefficients, block))
    errors = EPS * block.term_sizes(coefficients)
    return float((probabilities * (1 - probabilities) * errors).max(initial=0))
