"""A whole fit of the softmax model: the start, the solver, and the verdict on existence."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.optimize.newton import Iteration, Solution, minimize
from polymnlogit.numerics.softmax.firth import ExactFirthLoss, FirthLoss
from polymnlogit.numerics.softmax.loss import Softmax
from polymnlogit.numerics.softmax.warm_start import warm_start
from polymnlogit.numerics.solvers.conclusion import SolverResult, conclude, without_verdict
from polymnlogit.numerics.solvers.controls import Controls, Log
from polymnlogit.numerics.solvers.narrowing import descend
from polymnlogit.numerics.solvers.scipy_methods import maximize_with_scipy

# Secants finish nearly all of Firth's fits well within this many steps. The rest, which have rows
# of high leverage, go on with the exact Hessian.
_SECANT_STEPS = 100


def maximize(
    objective: Softmax, start: Array | None = None, controls: Controls | None = None
) -> SolverResult:
    """Fit, and unless there is a penalty prove whether the estimate exists."""
    controls = controls or Controls()
    if controls.method != "newton" and objective.size:
        return maximize_with_scipy(objective, start, controls)
    log = Log(controls)
    solution = _newton(objective, start, controls.tol, log)
    cut_short = controls.maxiter is not None and solution.stop == "maxiter"
    return conclude(objective, solution, log, as_asked=controls.tol is not None or cut_short)


def _newton(objective: Softmax, start: Array | None, tol: float | None, log: Log) -> Solution:
    """Without a start, large data take one from a sample of the rows."""
    warm = warm_start(objective, maxiter=log.limit // 2, observe=log) if start is None else None
    if warm is None:
        return descend(objective, _better_start(objective, start, log), tol, log)
    solution = descend(objective, warm, tol, log)
    if solution.stop in ("flat", "stalled"):
        # Separation, most likely: only Newton's own path is free of the order of the rows.
        log.rows.clear()
        return descend(objective, np.zeros(objective.size), tol, log)
    return solution


def maximize_firth(loss: Softmax, start: Array | None, controls: Controls) -> SolverResult:
    """Fit with Firth's penalty. The covariance is the inverse of the plain information."""
    penalised, log = FirthLoss(loss), Log(controls)
    start = _better_start(penalised, start, log)
    exact_is_affordable = loss.size <= ExactFirthLoss.most_parameters
    steps = min(log.iterations_left, _SECANT_STEPS) if exact_is_affordable else log.iterations_left
    solution = minimize(penalised, start, tol=controls.tol, maxiter=steps, observe=log)
    if solution.stop != "converged" and exact_is_affordable and log.iterations_left:
        log.resume()
        exact, steps = ExactFirthLoss(loss), log.iterations_left
        solution = minimize(exact, solution.point, tol=controls.tol, maxiter=steps, observe=log)
        solution = replace(solution, derivatives=penalised.derivatives(solution.point))
    return without_verdict(loss, solution, log)


def _better_start(objective: Softmax | FirthLoss, start: Array | None, log: Log) -> Array:
    """From a start that is worse than zero, the first step goes straight there."""
    zero = np.zeros(objective.size)
    if start is None or not log.limit or not start.any():
        return zero if start is None else start
    if (value := objective.value(start)) <= objective.value(zero):
        return start
    log(Iteration(start, value, np.nan, 0.0))
    return zero
