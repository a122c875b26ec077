"""A whole fit of the softmax model: the start, the solver, and the verdict on existence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polymnlogit.execution.rows import LocalRows
from polymnlogit.numerics import firth
from polymnlogit.numerics.blocks import EPS, Array, Block, block_size
from polymnlogit.numerics.existence import CLOSE_ENOUGH, Verdict, finished, judge, settle
from polymnlogit.numerics.linear import inverse_root
from polymnlogit.numerics.newton import MAXITER, Iteration, Solution, minimize
from polymnlogit.numerics.shortcut import warm_start
from polymnlogit.numerics.softmax import Softmax, fit_block, open_rows

# Under separation the loss is brought this near its infimum, relative to the total weight.
_NEAR_THE_LIMIT = 1e-11
# At a loss this small for each unit of weight, most of the rows are settled.
_NEARLY_SEPARATED, _MANY_ROWS = 3e-3, 5_000


@dataclass(frozen=True)
class Maximum:
    point: Array
    loss: float  # without any penalty
    value: float  # with it
    factor: Array  # V, with V Vᵀ the inverse information
    converged: bool
    stop: str
    history: Array  # (iterations + 1, 3): value, decrement, step
    verdict: Verdict | None  # None for a penalised fit
    at_supremum: bool  # converged, or under separation as near as makes no difference


class Log:
    """Records the iterations of one or more runs of a solver as one history."""

    def __init__(self, report: Callable[[Iteration], None] | None = None) -> None:
        self.rows: list[tuple[float, float, float]] = []
        self._report, self._resuming = report, False

    def resume(self) -> None:
        """The next run starts from the point last recorded."""
        self._resuming = True

    def __call__(self, iteration: Iteration) -> None:
        if self._resuming:
            self._resuming = False
            return
        if self.rows:
            # The start of a later run was reached by a whole step of the run before.
            iteration = replace(iteration, step=iteration.step or 1.0)
            if self._report is not None:
                self._report(iteration)
        self.rows.append((iteration.value, iteration.decrement, iteration.step))

    def left_of(self, maxiter: int) -> int:
        return max(0, maxiter - len(self.rows) + self._resuming)


def maximize(
    objective: Softmax,
    start: Array | None = None,
    *,
    use_firth: bool = False,
    tol: float | None = None,
    maxiter: int | None = None,
    log: Log | None = None,
) -> Maximum:
    """Without a start, large data take the shortcut. A user's limits are never exceeded."""
    log, limit = log or Log(), MAXITER if maxiter is None else maxiter
    zero = np.zeros(objective.size)
    if use_firth:
        penalised = firth.Firth(objective)
        start = _better_start(penalised, start, limit, log)
        options = {"tol": tol, "maxiter": log.left_of(limit), "observe": log}
        solution = minimize(penalised, start, memory=firth.MEMORY, **options)  # type: ignore[arg-type]
        return conclude(objective, solution, log, penalised=True)

    warm = None if start is not None else warm_start(objective, maxiter=limit // 2, observe=log)
    start = warm if warm is not None else _better_start(objective, start, limit, log)
    solution = _descend(objective, start, tol, limit, log)
    if warm is not None and solution.stop in ("flat", "stalled"):
        # Separation, most likely: only Newton's own path is free of the order of the rows.
        log.rows.clear()
        solution = _descend(objective, zero, tol, limit, log)
    as_asked = tol is not None or maxiter is not None and solution.stop == "maxiter"
    return conclude(objective, solution, log, as_asked=as_asked)


def _descend(
    objective: Softmax, start: Array, tol: float | None, limit: int, log: Log, depth: int = 0
) -> Solution:
    """Newton's method. Near separation its many late steps need only the few open rows."""

    def run(point: Array, floor: float = -np.inf) -> Solution:
        maxiter = log.left_of(limit)
        return minimize(objective, point, tol=tol, maxiter=maxiter, floor=floor, observe=log)

    rows, floor = objective.rows, _NEARLY_SEPARATED / 5**depth * objective.mass
    n_rows = sum(map(len, rows.collect())) if rows.in_memory and objective.ridge is None else 0
    solution = run(start, floor if n_rows > _MANY_ROWS else -np.inf)
    if solution.stop != "floor":
        return solution
    point, ended, logged = solution.point, [solution.point], len(log.rows)
    # Rows that were settled may open again, and then join the others for another try.
    for _ in range(1 if depth else 5):
        at = [objective.linear.coefficients(end) for end in ended]
        few = Block.concatenate(rows.map(partial(open_rows, at)).collect())
        if len(few) > n_rows / 2:
            break
        parts = LocalRows[Block]([few]).split(block_size(*objective.linear.shape[::-1]))
        problem = Softmax(parts, objective.linear, objective.moments, totals=objective.totals)
        log.resume()
        narrow = _descend(problem, point, tol, limit, log, depth + 1)
        if objective.value(narrow.point) <= narrow.derivatives.value + floor / 50:
            point = narrow.point
            break
        ended.append(narrow.point)
        del log.rows[logged:]
    log.resume()
    return run(point)


def _better_start(
    objective: Softmax | firth.Firth, start: Array | None, limit: int, log: Log
) -> Array:
    """From a start that is worse than zero, the first step goes straight there."""
    zero = np.zeros(objective.size)
    if start is None or not limit or not start.any():
        return zero if start is None else start
    if (value := objective.value(start)) <= objective.value(zero):
        return start
    log(Iteration(start, value, np.nan, 0.0))
    return zero


def conclude(
    objective: Softmax,
    solution: Solution,
    log: Log,
    *,
    penalised: bool = False,
    as_asked: bool = False,
) -> Maximum:
    """Add the covariance and the verdict. `as_asked` keeps the point where the solver left it."""
    settled = True
    if objective.ridge is not None and not as_asked:
        solution, settled = settle(objective, solution)
    point, here, history = solution.point, solution.derivatives, np.array(log.rows)
    close = solution.decrement <= CLOSE_ENOUGH * objective.mass
    converged = settled and (solution.stop == "converged" or close and solution.stop != "maxiter")
    if solution.stop == "converged" and not as_asked:
        point = point + solution.step
    if penalised or objective.ridge is not None:
        factor = inverse_root(objective.refined(solution.point, here).root)
        loss = objective.loss(point)
        return Maximum(
            point, loss, here.value, factor, converged, solution.stop, history, None, converged
        )

    verdict = judge(objective, solution)
    loss, factor = here.value, verdict.factor
    if verdict.cone is not None:
        point = point if as_asked else near_the_limit(objective, verdict, point)
        loss, converged = objective.loss(point), False
    elif verdict.point is not solution.point:  # the proof took the solver further
        verdict, at_minimum = finished(objective, verdict)
        if as_asked:
            factor = inverse_root(objective.refined(point, here).root)
        else:
            point, loss, factor, converged = verdict.point, verdict.loss, verdict.factor, at_minimum
    converged = bool(converged and verdict.kind == "none")
    near = verdict.cone is not None and bool(
        loss - verdict.loss <= 100 * _NEAR_THE_LIMIT * objective.mass
    )
    return Maximum(
        point, loss, loss, factor, converged, solution.stop, history, verdict, converged or near
    )


def near_the_limit(objective: Softmax, verdict: Verdict, reached: Array) -> Array:
    """The limiting model's estimate, moved along the cone as far as the solver went.

    If that is too short, or so far that rounding shows in the loss, the cone's own direction
    serves instead.
    """
    cone = verdict.cone
    assert cone is not None
    unit = cone.direction / np.abs(cone.direction).max()
    moves = [cone.basis @ reached[cone.pivots], *(unit * 2.0**power for power in range(3, 64))]
    errors = []
    for move in moves:
        errors.append(abs(objective.loss(verdict.point + move) - verdict.loss))
        if errors[-1] <= _NEAR_THE_LIMIT * objective.mass:
            break
    return verdict.point + moves[int(np.nanargmin(errors))]


def rounding_error(objective: Softmax, point: Array) -> float:
    """A bound on how far rounding in the exponents moves a fitted probability."""
    coefficients = objective.linear.coefficients(point)
    bound = EPS * float((np.abs(coefficients) @ objective.totals.largest).max())
    if bound < 1e-9:
        return bound
    return objective.rows.map_reduce(partial(_rounding_error, coefficients), max)


def _rounding_error(coefficients: Array, block: Block) -> float:
    probabilities = fit_block(coefficients, block)[1]
    errors = EPS * np.abs(coefficients) @ np.abs(block.features)
    return float((probabilities * (1 - probabilities) * errors).max(initial=0))
