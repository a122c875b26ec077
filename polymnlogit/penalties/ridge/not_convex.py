"""A ridge penalty on an objective that is not convex, and the choice of its strength."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.likelihood.penalised import QuadraticTerm
from polymnlogit.numerics.optimize.nonconvex import (
    FLAT,
    Derivatives,
    Objective,
    minimize,
    principal_curvatures,
)
from polymnlogit.penalties.smoothing.laplace import Expansion, Prior, row_span

# The search begins on the weak side: a strong penalty merges subclasses, which then stay merged.
FIRST_STRENGTH = 0.1
# A prior this wide says nothing about standardised coefficients.
_WEAKEST = 1e-8
# Of the log strength. Longer steps may jump to another optimum; shorter ones move no prediction.
_LONGEST_STEP, _SHORTEST_STEP = 1.5, 1e-3
_ROUNDS = 40
# Each round's fit, a unit weight.
_TOL, _MAXITER = 1e-11, 100
# The change of the log strength over which the Hessian's drift is measured.
_PROBE = 1e-4


@dataclass(frozen=True, eq=False)
class RidgeTerm:
    """½ `strength` ‖`rows` θ‖², for an objective that is a total divided by `mass`."""

    rows: Array
    mass: float
    strength: float

    @cached_property
    def hessian(self) -> Array:
        return self.rows.T @ self.rows * (self.strength / self.mass)

    def value(self, params: Array) -> float:
        return float(params @ self.hessian @ params) / 2


@dataclass(frozen=True, eq=False)
class Ridged:
    """An objective plus its ridge term, if it has one."""

    loss: Objective
    term: RidgeTerm | None

    def value(self, params: Array) -> float:
        return self.loss.value(params) + (self.term.value(params) if self.term else 0.0)

    def derivatives(self, params: Array) -> Derivatives:
        point, term = self.loss.derivatives(params), self.term
        if term is None:
            return point
        return Derivatives(
            point.value + term.value(params),
            point.gradient + term.hessian @ params,
            point.hessian + term.hessian,
            point.metric + term.hessian,
        )


def tune_strength(
    loss: Objective, term: RidgeTerm, params: Array, *, convex: bool
) -> tuple[RidgeTerm, Array]:
    """Follow a local minimum to the strength of greatest marginal likelihood.

    A `convex` loss gets the logit's rule, which holds the Hessian still. On others that rule is
    too strong and merges subclasses, so the Hessian's drift counts. Where few rows can be
    separated that would send the strength to zero, so it then stays above 1 / mass.
    """
    zeros = np.zeros(len(term.rows))
    prior = Prior(QuadraticTerm(term.rows, zeros), zeros.astype(int), exact=zeros == 0)
    weakest = _WEAKEST if convex else 1 / term.mass
    term, reach, last = replace(term, strength=max(term.strength, weakest)), _LONGEST_STEP, 0.0
    for _ in range(_ROUNDS):
        params = minimize(Ridged(loss, term), params, tol=_TOL, maxiter=_MAXITER)[0]
        strengths, (root, hessian) = np.array([term.strength]), _posterior(loss, term, params)
        span = row_span(prior, strengths, root)
        drift = None if convex else _drift(loss, term, params, root, hessian)
        expansion = Expansion(prior, strengths, params, root, span, drift)
        change = float(expansion.best_change(np.array([weakest]))[0])
        reach = min(reach, abs(last)) / 2 if change * last < 0 else reach
        last = float(np.clip(change, -reach, reach))
        if abs(last) < _SHORTEST_STEP:
            break
        term = replace(term, strength=term.strength * np.exp(last))
    return term, params


def _drift(loss: Objective, term: RidgeTerm, params: Array, root: Array, hessian: Array) -> Array:
    """The gradient of ½ log det(Hessian), along the one path that the strength moves θ on."""
    pull = term.mass * term.hessian @ params
    if not pull.any():
        return pull
    path = root @ (pull @ root)
    moved = _posterior(loss, term, params + _PROBE * path)[1]
    slope = np.vdot(root, (moved - hessian) @ root) / (2 * _PROBE)
    return slope * pull / (pull @ path)


def _posterior(loss: Objective, term: RidgeTerm, params: Array) -> tuple[Array, Array]:
    """The root of the covariance, and the total Hessian behind it.

    Where the loss curves downward the data count as saying nothing. Laplace's approximation
    would otherwise be drawn to the strength at which two subclasses merge.
    """
    point = loss.derivatives(params)
    point = point._replace(metric=point.metric + term.hessian)
    curvatures, axes = principal_curvatures(point)
    downward = point.metric @ axes[:, curvatures < 0]
    hessian = point.hessian - (downward * curvatures[curvatures < 0]) @ downward.T + term.hessian
    curvatures, axes = principal_curvatures(point._replace(hessian=hessian))
    curved = curvatures > FLAT * curvatures[-1]
    return axes[:, curved] / np.sqrt(curvatures[curved] * term.mass), hessian * term.mass
