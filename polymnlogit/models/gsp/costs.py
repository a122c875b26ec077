"""Strict-sense Bayesian costs: those whose expectation is least at the true posterior."""

from __future__ import annotations

import numpy as np
from scipy.interpolate import CubicSpline, PPoly
from scipy.special import expit

from polymnlogit.common.arrays import Array

# g is tabulated on these log odds. The step keeps ten digits of the integral of a smooth g.
# Nearer to 1 than the last, 1 - y has too few digits to differentiate.
_LOG_ODDS = np.linspace(-40.0, 20.0, 6001)


def quadratic(log_outputs: Array, targets: Array) -> tuple[float, Array, Array]:
    """The sum of (y - d)^2 / 2."""
    outputs, mass = np.exp(log_outputs), targets.sum(axis=0)
    residuals = outputs - targets / mass
    slopes = mass * residuals * outputs
    return float((residuals**2 @ mass).sum()) / 2, slopes, slopes + mass * outputs**2


class GeneralCost:
    """The sum of the integrals of g(a) (a - d) da from d to y.

    Each is d L1(y) + (1 - d) L0(y) less its value at y = d, where L1 integrates g(a) (1 - a)
    from y to 1 and L0 integrates g(a) a from 0 to y. Both are tabulated once, in the log odds,
    where the poles that g may have at 0 and 1 do no harm.
    """

    #: Where g is needed.
    points = expit(_LOG_ODDS)

    def __init__(self, g: Array) -> None:
        a = self.points
        self._absent = CubicSpline(_LOG_ODDS, g * a**2 * (1 - a)).antiderivative()
        # Mirrored, so that the sum starts at the end where it is small.
        mirrored = (g * a * (1 - a) ** 2)[::-1]
        self._present = CubicSpline(-_LOG_ODDS[::-1], mirrored).antiderivative()

    def __call__(self, log_outputs: Array, targets: Array) -> tuple[float, Array, Array]:
        mass = targets.sum(axis=0)
        others = mass - targets
        top = np.log(self.points[-1])
        rest = -np.expm1(np.minimum(log_outputs, top))
        log_odds = np.minimum(log_outputs, top) - np.log(rest)
        present, absent = _extended(self._present, -log_odds), _extended(self._absent, log_odds)
        value = np.vdot(targets, present[0]) + np.vdot(others, absent[0])
        slopes = (others * absent[1] - targets * present[1]) * (log_outputs < top)
        bends = (others * absent[2] + targets * present[2]) * (log_outputs < top)
        soft = (targets > 0) & (others > 0)
        least = np.log(targets[soft]) - np.log(others[soft])
        value -= targets[soft] @ _extended(self._present, -least)[0]
        value -= others[soft] @ _extended(self._absent, least)[0]
        return float(value), slopes / rest, (bends + slopes * (1 - rest)) / rest**2


def _extended(spline: PPoly, at: Array) -> tuple[Array, Array, Array]:
    """An integral and two derivatives: zero before its table, and straight after it."""
    inside = np.clip(at, spline.x[0], spline.x[-1])
    slope = spline(inside, 1) * (at >= inside)
    return spline(inside) + slope * (at - inside), slope, spline(inside, 2) * (at == inside)
