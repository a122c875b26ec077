"""The strength of ridge by the marginal likelihood, for a loss that need not be convex."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.likelihood.penalised import Penalised
from polymnlogit.numerics.optimize.nonconvex import FLAT, IndefiniteHessian, minimize
from polymnlogit.numerics.quadratic import QuadraticTerm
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
# The change of the log strength over which the change of the Hessian is measured.
_PROBE = 1e-4


def follow_minimum(loss: Likelihood, term: QuadraticTerm, point: Array) -> tuple[float, Array]:
    """Follow the local minimum at `point` to the best strength of `term`. Return both.

    The criterion is that of `smoothing/laplace.py`. A loss with one minimum gets the logit's rule,
    which holds the Hessian still. On others that rule is too strong and merges subclasses, so the
    Hessian's change counts. Where few rows can be separated that would send the strength to zero,
    so it then stays above 1 / mass.
    """
    count, is_convex = len(term.shift), loss.family.has_one_minimum
    prior = Prior(term, np.zeros(count, dtype=int), exact=np.ones(count, dtype=bool))
    weakest = _WEAKEST if is_convex else 1 / loss.mass
    strength, reach, last_step = max(FIRST_STRENGTH, weakest), _LONGEST_STEP, 0.0
    for _ in range(_ROUNDS):
        objective, strengths = Penalised(loss, term.times(strength)), np.array([strength])
        point = minimize(objective, point, tol=_TOL, maxiter=_MAXITER)[0]
        posterior = posterior_at(objective, point)
        span = row_span(prior, strengths, posterior.cov_root)
        slope = None if is_convex else _log_det_slope(objective, point, posterior)
        expansion = Expansion(prior, strengths, point, posterior.cov_root, span, slope)
        change = float(expansion.best_change(np.array([weakest]))[0])
        if change * last_step < 0:  # it has stepped over the best strength
            reach = min(reach, abs(last_step)) / 2
        last_step = float(np.clip(change, -reach, reach))
        if abs(last_step) < _SHORTEST_STEP:
            break
        strength *= math.exp(last_step)
    return strength, point


class _Posterior(NamedTuple):
    """Laplace's approximation at a point."""

    hessian: Array
    cov_root: Array


def posterior_at(objective: Penalised, point: Array) -> _Posterior:
    """Where the loss curves downward, the data count as saying nothing.

    The approximation would otherwise be drawn to the strength at which two subclasses merge.
    """
    own, penalty = objective.likelihood.derivatives(point).hessian, objective.term.hessian
    metric = own.metric + penalty
    curvatures, axes = IndefiniteHessian(own.matrix, metric).principal_curvatures()
    downward = metric @ axes[:, curvatures < 0]
    hessian = own.matrix - (downward * curvatures[curvatures < 0]) @ downward.T + penalty
    curvatures, axes = IndefiniteHessian(hessian, metric).principal_curvatures()
    curved = curvatures > FLAT * curvatures[-1]
    return _Posterior(hessian, axes[:, curved] / np.sqrt(curvatures[curved]))


def _log_det_slope(objective: Penalised, point: Array, here: _Posterior) -> Array:
    """The gradient of ½ log det(Hessian), along the one path that the strength moves θ on.

    With g the penalty's gradient, that path is H⁻¹g, and the slope along it ½ tr(H⁻¹ dH).
    """
    _, gradient = objective.penalty(point)
    if not gradient.any():
        return gradient
    path = here.cov_root @ (gradient @ here.cov_root)
    change = posterior_at(objective, point + _PROBE * path).hessian - here.hessian
    slope = np.vdot(here.cov_root, change @ here.cov_root) / (2 * _PROBE)
    return slope * gradient / (gradient @ path)
