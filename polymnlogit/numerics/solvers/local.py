"""A whole fit of a family that is not convex: the local minimum that one start leads to."""

from __future__ import annotations

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.covariance_root import DenseRoot
from polymnlogit.numerics.likelihood.penalised import Criterion
from polymnlogit.numerics.optimize.controls import Controls
from polymnlogit.numerics.optimize.newton import Iteration
from polymnlogit.numerics.optimize.nonconvex import minimize
from polymnlogit.numerics.separation.conclusion import SolverResult

# The predicted gain, per unit of weight, at which to stop: a few times the loss's own rounding.
_TOLERANCE, _MAXITER = 1e-14, 500
# The least curvature, per squared exponent, of a direction that the data determine. Along a
# diverging one it falls with the gain, to about the tolerance.
_FLAT = 1e-8


def local_minimum(objective: Criterion, start: Array, controls: Controls) -> SolverResult:
    """Descend from `start`. The covariance leaves out the directions in which the end is flat."""

    def report(value: float) -> None:
        if controls.report is not None:
            controls.report(Iteration(start, value * objective.mass, np.nan, np.nan))

    tol = _TOLERANCE if controls.tol is None else controls.tol
    maxiter = _MAXITER if controls.maxiter is None else controls.maxiter
    point, descent = minimize(objective, start, tol=tol, maxiter=maxiter, advance=report)
    here = objective.derivatives(point)
    curvatures, axes = here.hessian.principal_curvatures()
    curved = curvatures > _FLAT
    # The minimiser's rows hold the value after a step, and half the decrement before it.
    values, gains, steps = descent.history.T
    history = [objective.value(start), *values], [*2 * gains, np.nan], [0.0, *steps]
    return SolverResult(
        point=point,
        loss=here.value - objective.penalty(point)[0],
        value=here.value,
        cov_root=DenseRoot(axes[:, curved] / np.sqrt(curvatures[curved])),
        converged=descent.converged and bool(curved.all()),
        stop=descent.reason,
        history=np.column_stack(history),
        existence=None,
        at_supremum=descent.converged,
        flat=None if curved.all() else axes[:, ~curved],
    )
