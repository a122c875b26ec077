"""The search for a minimum of a logical error that is not convex."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from polymnlogit.common.arrays import Array
from polymnlogit.models.logical.objective import LogicalError
from polymnlogit.numerics.optimize.nonconvex import minimize, principal_curvatures, stiffened
from polymnlogit.penalties.ridge.not_convex import Ridged, RidgeTerm

# The predicted gain, per unit of weight, at which to stop: a few times the error's own rounding.
TOLERANCE = 1e-14
# Errors per unit of weight that differ by less than this belong to the same minimum.
_SAME = 1e-9
# The least curvature, per unit of weight and of squared exponent, of a direction that the data
# determine. Along a diverging one it falls with the gain, to about the tolerance.
_FLAT = 1e-8
# A gate takes part in the flat directions if this share of one's squared length is in it.
_INVOLVED = 1e-4


@dataclass(frozen=True)
class LocalMinimum:
    """`cov_root` V gives the inverse Hessian V Vᵀ, but for the gates that are `undetermined`."""

    point: Array
    history: Array  # (iterations + 1, 2): the total error, and the decrement
    converged: bool
    cov_root: Array
    undetermined: Array


def random_starts(error: LogicalError, count: int, rng: np.random.Generator) -> list[Array]:
    """Points at which each gate's exponent has a root mean square of about 1."""
    metric = stiffened(error.gate_metrics.sum(axis=0))
    sizes, axes = eigh(metric)
    scales = np.sqrt(len(error.gate_metrics) / len(sizes) / np.maximum(sizes, 1e-16 * sizes[-1]))
    return [axes @ (scales * rng.standard_normal(len(sizes))) for _ in range(count)]


def search(
    error: LogicalError,
    screen: LogicalError,
    starts: Sequence[Array],
    *,
    tol: float,
    maxiter: int,
    advance: Callable[[float], None],
    ridge: RidgeTerm | None = None,
) -> LocalMinimum:
    """Descend from each start, with any `ridge` added, and keep the first of the best.

    `screen` is `error`, or for large data the same on some of the rows. Its best point is then a
    start for `error`, unless it has diverged: a few rows may be separated when all are not.
    """

    def descend(loss: LogicalError, start: Array) -> LocalMinimum:
        objective = Ridged(loss, ridge)
        point, descent = minimize(objective, start, tol=tol, maxiter=maxiter, advance=advance)
        # The solver's rows hold the value after a step, and half the decrement before it.
        values, gains = descent.history[:, :2].T
        columns = [np.append(objective.value(start), values), np.append(2 * gains, np.nan)]
        history = np.column_stack(columns) * loss.mass
        return LocalMinimum(point, history, descent.converged, *_curvature(loss, ridge, point))

    if len(starts) == 1:
        return descend(error, starts[0])
    least = np.inf
    for start in starts:
        found = descend(screen, start)
        if (value := Ridged(error, ridge).value(found.point)) < least - _SAME:
            least, best, origin = value, found, start
        if least < _SAME:  # The error is never negative, so this cannot be bettered.
            break
    if screen is error:
        return best
    return descend(error, origin if best.undetermined.any() else best.point)


def _curvature(error: LogicalError, ridge: RidgeTerm | None, point: Array) -> tuple[Array, Array]:
    """The factor of the inverse Hessian where that is curved, and the gates where it is not."""
    curvatures, axes = principal_curvatures(Ridged(error, ridge).derivatives(point))
    curved = curvatures > _FLAT
    flat = axes[:, ~curved]
    shares = np.einsum("pa,gpq,qa->g", flat, error.gate_metrics, flat)
    return axes[:, curved] / np.sqrt(curvatures[curved] * error.mass), shares > _INVOLVED
