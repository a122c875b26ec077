"""statsmodels' other `method=` values, run by SciPy in the working basis."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.likelihood.penalised import Criterion
from polymnlogit.numerics.linear import inverse_root
from polymnlogit.numerics.optimize.controls import Controls, Log
from polymnlogit.numerics.optimize.newton import Iteration, Solution, minimize
from polymnlogit.numerics.separation.existence import CLOSE_ENOUGH

# Each runs until rounding stops it. The Newton decrement then says whether it converged.
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "bfgs": ("BFGS", {"gtol": 1e-12}),
    "lbfgs": ("L-BFGS-B", {"gtol": 1e-12, "ftol": 0, "maxcor": 30, "maxfun": 10**7}),
    "cg": ("CG", {"gtol": 1e-12}),
    "ncg": ("Newton-CG", {"xtol": 1e-12}),
    "nm": ("Nelder-Mead", {"xatol": 1e-9, "fatol": 1e-16, "adaptive": True}),
    "powell": ("Powell", {"xtol": 1e-9, "ftol": 1e-16}),
    "minimize": ("BFGS", {"gtol": 1e-12}),
}


def minimize_with_scipy(
    objective: Criterion, start: Array | None, controls: Controls, log: Log
) -> Solution:
    """Run the method of `controls`, and judge its end as Newton's method would."""
    method, tol, maxiter = controls.method, controls.tol, controls.maxiter
    # In these coordinates the Hessian at equal probabilities is the identity.
    scaling = inverse_root(objective.metric.root) * np.sqrt(objective.mass)
    origin = objective.start() if start is None else start

    def value_and_gradient(position: Array) -> tuple[float, Array]:
        value, gradient = objective.value_and_gradient(origin + scaling @ position)
        return value / objective.mass, gradient @ scaling / objective.mass

    def observe(intermediate_result: Any) -> None:
        point = origin + scaling @ intermediate_result.x
        log(Iteration(point, intermediate_result.fun * objective.mass, np.nan, 1.0))

    log(Iteration(origin, objective.value(origin), np.nan, 0.0))
    name, options = METHODS[method]
    uses_gradient = method not in ("nm", "powell")
    limit = max(2000, 500 * objective.size) if maxiter is None else maxiter
    found = optimize.minimize(
        value_and_gradient if uses_gradient else lambda position: value_and_gradient(position)[0],
        np.zeros(objective.size),
        method=name,
        jac=uses_gradient or None,
        callback=observe,
        options={**options, "maxiter": limit},
    )
    enough = CLOSE_ENOUGH if tol is None else tol
    solution = minimize(objective, origin + scaling @ found.x, tol=enough, maxiter=0)
    if solution.stop != "converged" and found.nit < limit:
        solution = replace(solution, stop="stalled")
    return solution
