"""A penalised softmax fit whose strengths maximise the marginal likelihood."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.arrowhead import Partition
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.by_level.fitting import proved_fit
from polymnlogit.numerics.by_level.likelihood import ArrowSoftmax
from polymnlogit.numerics.likelihood.firth import log_det_gradient
from polymnlogit.numerics.likelihood.likelihood import Softmax
from polymnlogit.numerics.likelihood.penalised import Quadratic, QuadraticTerm
from polymnlogit.numerics.likelihood.warm_start import warm_start
from polymnlogit.numerics.linear import (
    CoefficientMap,
    as_dense,
    condition,
    embedded,
    inverse_root,
    triangular_root,
    unit_rows,
)
from polymnlogit.numerics.optimize.controls import Controls, Log
from polymnlogit.numerics.optimize.newton import TOLERANCE, Iteration, Solution, minimize
from polymnlogit.numerics.separation.conclusion import SolverResult, conclude
from polymnlogit.numerics.separation.constraints import null_space, without_dead_cells
from polymnlogit.numerics.separation.existence import CLOSE_ENOUGH, Existence
from polymnlogit.numerics.separation.recession import Cone
from polymnlogit.numerics.solvers.maximize import maximize
from polymnlogit.penalties.smoothing.laplace import Expansion, Prior, row_span
from polymnlogit.penalties.smoothing.laplace_by_level import ExpansionByLevel

# No strength falls below this share of its start: a prior 10,000 times as wide says nothing.
_WEAKEST = 1e-8
# Between changes of the strengths, a fit stops at this decrement and takes its last step unseen.
_DECREMENT = 1e-9
# A triangular root of this condition gives each degree of freedom to about six digits.
_WELL_CONDITIONED = 1e5
# The prior's unit rows are independent up to this condition, which only rounding exceeds.
_INDEPENDENT = 1e13
# The bounds of a secant's pace, which one odd round must not send far.
_SLOWEST, _FASTEST = 0.1, 4.0
# Enough for any fit that has a minimum, from zero.
_FIRST_ITERATIONS = 40
# Under separation the loss is brought this near its infimum, relative to the total weight.
_NEAR_THE_LIMIT = 1e-11


class Unproved(Exception):
    """The route by level met a Hessian too near to singular for it. The dense one may do."""


class Tuned(NamedTuple):
    """A fit, with the verdict on the part that the prior leaves free, and what it chose."""

    result: SolverResult
    strengths: Array
    shrinkage: Array  # the degrees of freedom that each of the prior's rows takes away
    whitened: Any  # the prior's rows times the root of the covariance
    at_weakest: Array  # which strengths stopped at their lower bound

    def bias_root(self, rows: slice = slice(None)) -> Array:
        """B (parameters, rows), with B Bᵀ = V S V these rows' part of the covariance V."""
        return self.result.cov_root @ as_dense(self.whitened[rows]).T


def tune(
    loss: Softmax,
    prior: Prior,
    strengths: Array,
    start: Array | None,
    controls: Controls,
    *,
    fixed: bool = False,
) -> Tuned:
    """Fit, and choose the strengths unless they are `fixed`. They should start on the weak side.

    A `loss` by level takes a prior whose rows are sparse and independent.
    """
    objective = _penalised(loss, prior.at(strengths))
    if isinstance(loss, ArrowSoftmax):
        rows = unit_rows(shared_rows(loss.partition, prior.term.matrix))
        if len(rows) > rows.shape[1] or np.linalg.cond(rows) > _INDEPENDENT:
            raise Unproved
    if start is None and not isinstance(loss, ArrowSoftmax):
        start = warm_start(objective, maxiter=_FIRST_ITERATIONS, observe=lambda _: None)
    if start is None or objective.value(start) > objective.value(np.zeros(loss.size)):
        start = np.zeros(loss.size)
    first = minimize(objective, start, maxiter=_FIRST_ITERATIONS)
    if first.stop == "converged":
        return _search(loss, prior, strengths, first.point, controls, fixed)
    verdict = _verdict_on_free_part(loss, prior.term.matrix)
    if verdict.cone is None:
        tuned = _search(loss, prior, strengths, first.point, controls, fixed)
        return tuned if verdict.exists else _with_verdict(tuned, kind=verdict.kind)
    kept = np.setdiff1d(np.arange(loss.size), verdict.cone.pivots)
    alive = partial(without_dead_cells, loss.coefficient_map.change(verdict.cone.direction))
    limiting = Softmax(
        loss.rows.map(alive).cache(),
        loss.coefficient_map.only(kept),
        loss.moments,
        totals=loss.totals,
    )
    if isinstance(loss, ArrowSoftmax):
        limiting = ArrowSoftmax(limiting, loss.features)
    held = prior._replace(term=QuadraticTerm(prior.term.matrix[:, kept], prior.term.shift))
    tuned = _search(limiting, held, strengths, verdict.point[kept], controls, fixed)
    return _along_the_cone(loss, tuned, verdict, kept)


def _penalised(loss: Softmax, term: QuadraticTerm) -> Softmax:
    if isinstance(loss, ArrowSoftmax):
        return ArrowSoftmax(loss, loss.features, term)
    return Quadratic(loss, term)


def _search(
    loss: Softmax, prior: Prior, strengths: Array, start: Array, controls: Controls, fixed: bool
) -> Tuned:
    """Each round fits, then moves the strengths as far as its expansion says is best."""
    log, weakest = Log(controls), strengths * _WEAKEST
    change = step = np.zeros(len(strengths))
    while True:
        objective = _penalised(loss, prior.at(strengths))
        solution, here = _fit(loss, objective, prior, strengths, start)
        if not log.rows:
            finite = not isinstance(loss, ArrowSoftmax) and np.isfinite(here.cov_root).all()
            span = row_span(prior, strengths, here.cov_root) if finite else None
        log(Iteration(solution.point, solution.derivatives.value, solution.decrement, 0.0))
        here, before = replace(here, span=span), change
        stuck = not solution.decrement <= CLOSE_ENOUGH * loss.mass + _DECREMENT
        change = 0 * change if fixed or stuck else here.best_change(weakest)
        if not (change.any() and log.iterations_left):
            break
        step = np.maximum(change * _pace(change, before, step), np.log(weakest / strengths))
        strengths, start = strengths * np.exp(step), here.point_after(step)
        # Far from the fit, or where precision runs out, the expansion can mislead.
        moved = _penalised(loss, prior.at(strengths))
        start = start if moved.value(start) < moved.value(solution.point) else solution.point

    result = _finish(objective, here.point, controls.tol, log)
    if change.any() or stuck and not fixed:
        stop = "maxiter" if change.any() else solution.stop
        result = replace(result, converged=False, at_supremum=False, stop=stop)
    found = Existence("none", result.point, result.cov_root, result.loss)
    last = replace(here, point=result.point, cov_root=result.cov_root)
    return Tuned(
        replace(result, existence=found),
        last.strengths,
        last.shrinkage,
        last.whitened,
        last.strengths < 1.01 * weakest,
    )


def _finish(objective: Softmax, start: Array, tol: float | None, log: Log) -> SolverResult:
    if not isinstance(objective, ArrowSoftmax):
        return conclude(
            objective, minimize(objective, start, tol=tol), log, as_asked=tol is not None
        )
    result = proved_fit(objective, start, Controls(tol=tol), Log(Controls()))
    if result is None:
        raise Unproved
    return replace(result, loss=objective.loss(result.point), history=np.array(log.rows))


def classifies_every_row(loss: Softmax, point: Array) -> bool:
    """Whether the classes are completely separated, by what this point shows."""
    return not loss.rows.map_reduce(partial(_errs, loss.coefficient_map.coefficients(point)))


def _errs(coefficients: Array, block: Block) -> int:
    exponents = block.exponents(coefficients)
    leading = exponents == exponents.max(axis=0)
    return int(np.count_nonzero(leading != block.observed(len(exponents))))


def _fit(
    loss: Softmax, objective: Softmax, prior: Prior, strengths: Array, start: Array
) -> tuple[Solution, Expansion]:
    solution = minimize(objective, start, tol=max(_DECREMENT / loss.mass, TOLERANCE))
    point, here, drift = solution.point, solution.derivatives, None
    last = point + solution.step if solution.stop == "converged" else point
    if isinstance(objective, ArrowSoftmax):
        factors = here.root.factors
        if len(factors.dependent):
            raise Unproved
        drift = log_det_gradient(loss, point, factors.folded_root)
        return solution, ExpansionByLevel(
            prior,
            strengths,
            last,
            factors.inverse_root(),
            drift=drift,
            partition=objective.partition,
        )
    if not here.accurate and condition(here.root) > _WELL_CONDITIONED:
        here = objective.refined(point, here)
    cov_root = inverse_root(here.root)
    if prior.exact is not None and prior.exact.any():
        drift = log_det_gradient(loss, point, cov_root)
    return solution, Expansion(prior, strengths, last, cov_root, drift=drift)


def _pace(change: Array, before: Array, step: Array) -> float:
    """The multiple of a proposed change to take, from what the last step did to the proposal.

    This secant damps strengths that swing to and fro, and hurries those that crawl.
    """
    answered = step @ (before - change)
    if answered <= 0:
        return 1.0
    fastest = _FASTEST if np.abs(before).max() < 1 else 1.0
    return float(np.clip(step @ step / answered, _SLOWEST, fastest))


def _verdict_on_free_part(loss: Softmax, rows: Any) -> Existence:
    """Only directions that cost no penalty can run away. The verdict is in all the parameters."""
    whole, blocks = loss.coefficient_map, loss.rows
    if isinstance(loss, ArrowSoftmax):  # the prior holds every level, so the factor can be left out
        shared, features = loss.partition.shared, loss.features.shared
        basis, among = free_directions(shared_rows(loss.partition, rows))
        basis, pivots = embedded(basis, shared, loss.size), shared[among]
        places = loss.features.repeated(whole.shape[0]).shared
        shape = whole.shape[0], len(features)
        whole = CoefficientMap(whole.matrix[places], whole.shift[places], shape)
        blocks = blocks.map(partial(Block.only, features=features)).cache()
    else:
        basis, pivots = free_directions(rows)
    part = CoefficientMap(sparse.csr_array(whole.matrix @ basis), whole.shift, whole.shape)
    totals = loss.totals if blocks is loss.rows else None
    verdict = maximize(Softmax(blocks, part, loss.moments, totals=totals)).existence
    assert verdict is not None
    cone = verdict.cone and Cone(
        basis @ verdict.cone.basis, pivots[verdict.cone.pivots], basis @ verdict.cone.direction
    )
    return replace(verdict, point=basis @ verdict.point, cone=cone)


def shared_rows(partition: Partition, rows: sparse.csr_array) -> Array:
    """The rows of a sparse prior that hold no level's own parameter, by the shared ones."""
    return rows[abs(rows) @ (partition.places[0] >= 0) == 0][:, partition.shared].toarray()


def free_directions(rows: Array) -> tuple[Array, Array]:
    """A basis of the rows' null space, and the parameters in which it is the identity."""
    sizes = np.linalg.norm(rows, axis=0)
    touched, untouched = np.flatnonzero(sizes), np.flatnonzero(sizes == 0)
    basis, pivots = np.eye(len(sizes))[:, untouched], untouched
    if len(touched):
        mixed, among = null_space(triangular_root(unit_rows(rows[:, touched] / sizes[touched])))
        lifted = np.zeros((len(sizes), len(among)))
        lifted[touched] = mixed / sizes[touched, None] * sizes[touched[among]]
        basis, pivots = np.hstack([basis, lifted]), np.concatenate([pivots, touched[among]])
    return basis, pivots


def _with_verdict(tuned: Tuned, **facts: object) -> Tuned:
    existence = replace(tuned.result.existence, **facts)  # type: ignore[type-var]
    return tuned._replace(result=replace(tuned.result, existence=existence, converged=False))


def _along_the_cone(loss: Softmax, tuned: Tuned, verdict: Existence, kept: Array) -> Tuned:
    """From the fit without the dead cells to a point at which they all but vanish."""
    assert verdict.cone is not None

    limit, cov_root = (
        embedded(a, kept, loss.size) for a in (tuned.result.point, tuned.result.cov_root)
    )
    move = verdict.cone.direction / np.abs(verdict.cone.direction).max()
    for _ in range(64):
        move = 2 * move
        if (excess := loss.loss(limit + move) - tuned.result.loss) <= _NEAR_THE_LIMIT * loss.mass:
            break
    result = replace(
        tuned.result,
        point=limit + move,
        loss=tuned.result.loss + excess,
        value=tuned.result.value + excess,
        cov_root=cov_root,
    )
    tuned = tuned._replace(result=result)
    return _with_verdict(
        tuned, kind=verdict.kind, point=limit, cov_root=cov_root, cone=verdict.cone
    )
