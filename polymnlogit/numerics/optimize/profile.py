"""Profile likelihood: how far a linear function of θ can move before the loss rises too much."""

from __future__ import annotations

import numpy as np
from scipy import optimize

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.hessian import FactoredHessian
from polymnlogit.numerics.linear import triangular_root
from polymnlogit.numerics.optimize.newton import minimize
from polymnlogit.numerics.optimize.objective import ConvexObjective, Derivatives

_MOST_DOUBLINGS = 60
# The loss of a restricted fit must be right to about this much, to place a bound to six digits.
_LOSS_ERROR = 1e-9


class Restricted:
    """The objective on the subspace origin + basis @ u."""

    def __init__(self, objective: ConvexObjective, origin: Array, basis: Array) -> None:
        self._objective, self._origin, self._basis = objective, origin, basis
        self.mass, self.secants = objective.mass, objective.secants

    @property
    def metric(self) -> FactoredHessian:
        return self._restricted(self._objective.metric)

    def _restricted(self, hessian: FactoredHessian) -> FactoredHessian:
        return FactoredHessian(triangular_root(hessian.root @ self._basis))

    def value(self, point: Array) -> float:
        return self._objective.value(self._origin + self._basis @ point)

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = self._objective.value_and_gradient(self._origin + self._basis @ point)
        return value, gradient @ self._basis

    def derivatives(self, point: Array) -> Derivatives:
        full = self._objective.derivatives(self._origin + self._basis @ point)
        return Derivatives(full.value, full.gradient @ self._basis, self._restricted(full.hessian))


def profile_bound(
    objective: ConvexObjective, point: Array, functional: Array, path: Array, rise: float
) -> float:
    """The change in `functional · θ` at which the least value is `rise` above that at `point`.

    `path` is a first guess at the move there. NaN if a restricted fit fails.
    """
    pivot = int(np.abs(functional).argmax())
    basis = np.delete(np.eye(len(point)), pivot, axis=1)
    basis[pivot] = -np.delete(functional, pivot) / functional[pivot]
    least, known = objective.value(point), {0.0: np.zeros(len(point) - 1)}

    def excess(length: float) -> float:
        restricted = Restricted(objective, point + length * path, basis)
        near = known[min(known, key=lambda other: abs(other - length))]
        # Far along the path it is better to start afresh, with the other parameters at zero.
        starts = [near, known[0.0], -np.delete(point + length * path, pivot)]
        start = min(starts, key=lambda guess: np.nan_to_num(restricted.value(guess), nan=np.inf))
        solution = minimize(restricted, start, tol=_LOSS_ERROR / objective.mass)
        if not solution.decrement <= 1e4 * _LOSS_ERROR:
            raise FloatingPointError
        known[length] = known.get(length, solution.point)
        return float(np.sqrt(max(solution.derivatives.value - least, 0)) - np.sqrt(rise))

    low, high = 0.0, 1.0
    try:
        for _ in range(_MOST_DOUBLINGS):
            if excess(high) > 0:
                length = optimize.brentq(excess, low, high, xtol=1e-12, rtol=1e-9)
                return float(length * (functional @ path))
            low, high = high, 2 * high
    except FloatingPointError:
        return np.nan
    return float(np.sign(functional @ path) * np.inf)
