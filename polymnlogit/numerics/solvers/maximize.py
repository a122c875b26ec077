"""A whole fit of the softmax model: the start, the solver, and the verdict on existence."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.by_level.fitting import maximize_by_level
from polymnlogit.numerics.likelihood.firth import ExactFirthLoss, FirthLoss
from polymnlogit.numerics.likelihood.likelihood import Softmax
from polymnlogit.numerics.likelihood.warm_start import (
    SampleFit,
    from_sample,
    least_sample,
    refined_start,
    sample_fit,
)
from polymnlogit.numerics.linear import require_dense
from polymnlogit.numerics.optimize.controls import Controls, Log
from polymnlogit.numerics.optimize.newton import Iteration, Solution, minimize
from polymnlogit.numerics.separation.conclusion import (
    SolverResult,
    conclude,
    from_the_limit,
    without_verdict,
)
from polymnlogit.numerics.separation.empty_cells import empty_cell_cone
from polymnlogit.numerics.separation.existence import VANISHED, finished
from polymnlogit.numerics.separation.few_rows import cone_from_few_rows
from polymnlogit.numerics.separation.limit import Limit
from polymnlogit.numerics.separation.recession import NO_GUESS, Cone, find_cone
from polymnlogit.numerics.solvers import routes
from polymnlogit.numerics.solvers.narrowing import descend
from polymnlogit.numerics.solvers.scipy_methods import maximize_with_scipy

# Secants finish nearly all of Firth's fits well within this many steps. The rest, which have rows
# of high leverage, go on with the exact Hessian.
_SECANT_STEPS = 100
# Newton's method crawls where far rows wall in a separation. After this many steps, linear
# programs look for one.
_PATIENCE = 100


def maximize(
    objective: Softmax, start: Array | None = None, controls: Controls | None = None
) -> SolverResult:
    """Fit, and unless there is a penalty prove whether the estimate exists.

    Cells that are known to die are taken out as early as can be, as they slow Newton's method.
    """
    controls = controls or Controls()
    if by_level := routes.by_level(objective, controls.method):
        if result := maximize_by_level(by_level, start, controls):
            return result
        what = "a separation that counting the levels' classes does not explain"
        remedy = "Drop interactions with the largest factor, or shrink it with penalty='smooth'"
        require_dense(objective.size, f"the fit is nearly singular, as under {what}, and", remedy)
    remedy = "Beyond it, Newton's method fits one large factor beside up to a few hundred columns"
    require_dense(objective.size, "this fit", f"{remedy}. Use fewer terms, levels or classes")
    return _maximize(objective, start, controls, Log(controls))


def _maximize(
    objective: Softmax, start: Array | None, controls: Controls, log: Log
) -> SolverResult:
    may_separate = not objective.penalised and log.iterations_left > 0
    if may_separate and (cone := empty_cell_cone(objective)):
        return _in_the_limit(objective, cone, start, controls, log)
    if controls.method != "newton" and objective.size:
        return maximize_with_scipy(objective, start, controls, log)

    rough = sample_fit(objective) if start is None else None
    # Steps on few rows are not iterations of this fit, so a caller's limits rule them out.
    unlimited = start is None and controls.tol is None and controls.maxiter is None
    suspect = may_separate and unlimited and (rough is None or rough.runs_away)
    count = least_sample(objective) if suspect else 0
    if count and (cone := cone_from_few_rows(objective, count)):
        return _in_the_limit(objective, cone, None, controls, log)

    with log.at_most(_PATIENCE):
        solution = _newton(objective, start, rough, controls, log)
    if solution.stop == "maxiter" and log.iterations_left:
        log.resume()
        overlap = solution.derivatives.value > VANISHED * objective.mass
        if may_separate and overlap and (cone := _cone_by_programs(objective, solution.point)):
            return _in_the_limit(objective, cone, solution.point, controls, log)
        solution = descend(objective, solution.point, controls.tol, log)
    cut_short = controls.maxiter is not None and solution.stop == "maxiter"
    users_tol = controls.tol is not None and controls.nearby_root is None  # not a refit's
    return conclude(objective, solution, log, as_asked=users_tol or cut_short)


def _cone_by_programs(objective: Softmax, point: Array) -> Cone | None:
    cone = find_cone(objective.rows, objective.coefficient_map, point, NO_GUESS)
    return cone if cone and len(cone.pivots) else None


def _in_the_limit(
    objective: Softmax, cone: Cone, start: Array | None, controls: Controls, log: Log
) -> SolverResult:
    """Fit without the cells that `cone` kills."""
    limit = Limit(objective, cone)
    if start is not None:
        start = limit.reduced(start)
    if controls.report is not None:
        log.translate(limit.embedded, limit.approached(np.zeros(limit.loss.size)))
    rest = _maximize(limit.loss, start, replace(controls, nearby_root=None), log)
    if controls.method != "newton" and rest.existence is not None:
        # The limits must not depend on where another method stopped.
        rest = replace(rest, existence=finished(limit.loss, rest.existence)[0])
    return from_the_limit(objective, limit, rest)


def _newton(
    objective: Softmax, start: Array | None, rough: SampleFit | None, controls: Controls, log: Log
) -> Solution:
    """Large data take a start from a sample of the rows, and a refit from a nearby Hessian."""
    tol, passes, warm = controls.tol, log.iterations_left // 2, None
    if start is None:
        warm = from_sample(objective, rough, maxiter=passes, observe=log)
    elif controls.nearby_root is not None:
        warm = refined_start(objective, start, controls.nearby_root, tol=tol, maxiter=passes)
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
