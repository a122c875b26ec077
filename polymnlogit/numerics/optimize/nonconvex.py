"""Newton's method for objectives that are not convex, such as those of mixtures."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from polymnlogit.common.arrays import EPS, Array
from polymnlogit.numerics.optimize.objective import Objective
from polymnlogit.numerics.quadratic import QuadraticTerm
from polymnlogit.storage.schema import stored_as

# The Hessian has this many rows at most: 72 MB, and seconds to decompose.
MAX_PARAMETERS = 3000
# Curvature below this fraction of the largest is rounding error.
FLAT = 1e-14
# Added to the metric's diagonal, relatively, so that it factorises when a component has died.
_JITTER = 1e-13
# When rounding hides every further gain, a predicted gain below this still counts as converged.
_ROUNDING_DECREMENT = 1e-7
# With less than this share of the complete-data information in some direction, the estimate
# lies on a ridge, as when two subclasses coincide. Regular fits keep 1e-4 or more.
_REGULAR = 1e-6


@dataclass(frozen=True, eq=False)
class IndefiniteHessian:
    """A Hessian that may curve downward. `metric` is positive definite, and measures steps."""

    matrix: Array
    metric: Array

    def penalised(self, penalty: QuadraticTerm) -> IndefiniteHessian:
        return IndefiniteHessian(self.matrix + penalty.hessian, self.metric + penalty.hessian)

    def principal_curvatures(self) -> tuple[Array, Array]:
        """The eigenvalues, ascending, and their axes, which are orthonormal in the metric."""
        try:
            return eigh(self.matrix, stiffened(self.metric), check_finite=False)
        except np.linalg.LinAlgError:
            ridge = np.sqrt(EPS) * np.abs(self.metric).max() * np.eye(len(self.metric))
            return eigh(self.matrix, self.metric + ridge, check_finite=False)


def regular_inverse_root(information: Array, complete: Array) -> Array | None:
    """V with V Vᵀ the inverse of the information, or None if that is not regular.

    `complete` is the information that would be had if nothing were hidden.
    """
    curvatures, axes = IndefiniteHessian(information, complete).principal_curvatures()
    return axes / np.sqrt(curvatures) if curvatures[0] > _REGULAR * abs(curvatures[-1]) else None


@stored_as("Descent")
@dataclass(frozen=True, eq=False)
class Descent:
    """How an iteration went. `history` has a row (objective, decrement, step) for each pass."""

    reason: str
    history: Array

    @property
    def converged(self) -> bool:
        return self.reason == "converged"


def stiffened(metric: Array) -> Array:
    """A positive semidefinite matrix, made definite beyond rounding."""
    diagonal = np.diag(metric)
    return metric + np.diag(_JITTER * diagonal + EPS**2 * diagonal.max())


def minimize(
    objective: Objective,
    start: Array,
    *,
    tol: float,
    maxiter: int,
    advance: Callable[[float], None] | None = None,
) -> tuple[Array, Descent]:
    """Descend to a local minimum, stopping when a Newton step would gain less than `tol`.

    Along each principal axis the step is -slope / (|curvature| + damping). The absolute value
    turns saddles into slopes, as in Dauphin et al. (2014), "Identifying and attacking the saddle
    point problem in high-dimensional non-convex optimization". The damping follows how well the
    last step was predicted. `tol` and what `advance` is told are for each unit of weight.
    """
    params, damping, reason, mass = start, 0.1, "maxiter", objective.mass
    history = []
    for _ in range(maxiter):
        point = objective.derivatives(params)
        curvatures, axes = point.hessian.principal_curvatures()
        slopes = point.gradient @ axes
        stiffness = np.abs(curvatures) + FLAT * np.abs(curvatures).max() + EPS**2
        decrement = float(slopes @ (slopes / stiffness)) / 2
        noise = 8 * EPS * abs(point.value) + EPS**2 * mass
        if decrement <= tol * mass:
            # The last step is free, and doubles the correct digits.
            trial = params - axes @ (slopes / stiffness)
            value = objective.value(trial)
            taken = value <= point.value + noise
            history.append((value if taken else point.value, decrement, float(taken)))
            params, reason = trial if taken else params, "converged"
            break
        while True:
            step = -slopes / (stiffness + damping)
            predicted = -step @ (slopes + curvatures * step / 2)
            trial = params + axes @ step
            value = objective.value(trial)
            ratio = (point.value - value) / predicted
            if ratio > 0.05 or not predicted > noise:
                break
            damping = max(4 * damping, stiffness.min() / 2)
        if not (ratio > 0.05 and predicted > noise):
            history.append((point.value, decrement, 0.0))
            reason = "converged" if decrement <= _ROUNDING_DECREMENT * mass else "stalled"
            break
        history.append((value, decrement, float(-step @ slopes) / (2 * decrement)))
        params = trial
        damping *= 0.2 if ratio > 0.7 else 1 if ratio > 0.3 else 2
        if advance:
            advance(value / mass)
    return params, Descent(reason, np.array(history).reshape(-1, 3))
