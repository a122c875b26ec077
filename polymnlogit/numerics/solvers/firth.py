"""A whole fit with Firth's penalty."""

from __future__ import annotations

from dataclasses import replace

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.likelihood.firth import ExactFirthLoss, FirthLoss
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.optimize.controls import Controls, Log
from polymnlogit.numerics.optimize.newton import minimize
from polymnlogit.numerics.separation.conclusion import SolverResult, without_verdict
from polymnlogit.numerics.solvers.maximize import better_start

# Secants finish nearly all of Firth's fits well within this many steps. The rest, which have rows
# of high leverage, go on with the exact Hessian.
_SECANT_STEPS = 100


def maximize_firth(loss: Likelihood, start: Array | None, controls: Controls) -> SolverResult:
    """Fit with Firth's penalty. The covariance is the inverse of the plain information."""
    penalised, log = FirthLoss(loss), Log(controls)
    start = better_start(penalised, start, log)
    exact_is_affordable = loss.size <= ExactFirthLoss.most_parameters
    steps = min(log.iterations_left, _SECANT_STEPS) if exact_is_affordable else log.iterations_left
    solution = minimize(penalised, start, tol=controls.tol, maxiter=steps, observe=log)
    if solution.stop != "converged" and exact_is_affordable and log.iterations_left:
        log.resume()
        exact, steps = ExactFirthLoss(loss), log.iterations_left
        solution = minimize(exact, solution.point, tol=controls.tol, maxiter=steps, observe=log)
        solution = replace(solution, derivatives=penalised.derivatives(solution.point))
    return without_verdict(loss, solution, log)
