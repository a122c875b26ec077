"""Newton's method for the objectives of mixtures, which are not convex."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import eigh

from polymnlogit.common.arrays import EPS, Array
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


class Derivatives(NamedTuple):
    """An objective near a point. `metric` is positive definite, and measures steps."""

    value: float
    gradient: Array
    hessian: Array
    metric: Array


class Objective(Protocol):
    """A function per unit of weight, which is infinite outside its domain."""

    def value(self, params: Array) -> float: ...

    def derivatives(self, params: Array) -> Derivatives: ...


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


def principal_curvatures(point: Derivatives) -> tuple[Array, Array]:
    """The Hessian's eigenvalues, ascending, and its axes, orthonormal in the metric."""
    try:
        return eigh(point.hessian, stiffened(point.metric), check_finite=False)
    except np.linalg.LinAlgError:
        ridge = np.sqrt(EPS) * np.abs(point.metric).max() * np.eye(len(point.metric))
        return eigh(point.hessian, point.metric + ridge, check_finite=False)


def covariance_root(information: Array, complete: Array) -> Array | None:
    """V with V V' the inverse of the information, or None if that is not regular.

    `complete` is the information that would be had if nothing were hidden.
    """
    curvatures, axes = principal_curvatures(Derivatives(0.0, np.empty(0), information, complete))
    return axes / np.sqrt(curvatures) if curvatures[0] > _REGULAR * abs(curvatures[-1]) else None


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
    turns saddles into slopes, and the damping follows how well the last step was predicted.
    """
    params, damping, reason = start, 0.1, "maxiter"
    history = []
    for _ in range(maxiter):
        point = objective.derivatives(params)
        curvatures, axes = principal_curvatures(point)
        slopes = point.gradient @ axes
        stiffness = np.abs(curvatures) + FLAT * np.abs(curvatures).max() + EPS**2
        decrement = float(slopes @ (slopes / stiffness)) / 2
        noise = 8 * EPS * abs(point.value) + EPS**2
        if decrement <= tol:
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
            reason = "converged" if decrement <= _ROUNDING_DECREMENT else "stalled"
            break
        history.append((value, decrement, float(-step @ slopes) / (2 * decrement)))
        params = trial
        damping *= 0.2 if ratio > 0.7 else 1 if ratio > 0.3 else 2
        if advance:
            advance(value)
    return params, Descent(reason, np.array(history).reshape(-1, 3))
