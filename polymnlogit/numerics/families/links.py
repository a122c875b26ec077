"""The distributions F of the cumulative model, and the probability F(upper) − F(lower) of a class.

Each has a log-concave density f, which makes −log(F(upper) − F(lower)) convex. See Pratt (1981),
"Concavity of the log likelihood".
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special

from polymnlogit.common.arrays import Array

# Stands for the infinite bound of the first or last class. It is finite so that 0 times it is 0.
UNBOUNDED = 1e100
# A class between two equal bounds keeps this share of its tail, so that its logarithm is finite.
_LEAST_SHARE = 1e-100
_LARGEST_EXPONENT = 460.0  # beyond which exp would overflow in a product
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


class Interval(NamedTuple):
    """The probability P between two bounds, and the sizes of the slopes of log P."""

    log_probability: Array
    at_lower: Array  # f(lower) / P
    at_upper: Array  # f(upper) / P


class Link(ABC):
    """A distribution F with the density f."""

    name: str

    @abstractmethod
    def interval(self, lower: Array, upper: Array) -> Interval:
        """P = F(upper) − F(lower), in a form that keeps its digits in both tails."""

    @abstractmethod
    def density_slope(self, z: Array) -> Array:
        """f′ / f."""

    @abstractmethod
    def quantile(self, shares: Array) -> Array:
        """The inverse of F."""


class Logit(Link):
    """The logistic distribution, which gives proportional odds."""

    name = "logit"

    def density_slope(self, z: Array) -> Array:
        return -np.tanh(z / 2)

    def quantile(self, shares: Array) -> Array:
        return special.logit(shares)

    def interval(self, lower: Array, upper: Array) -> Interval:
        """Here P = F(upper) F(−lower) (1 − exp(lower − upper)), in which nothing cancels."""
        largest = _LARGEST_EXPONENT / 3  # so that the product of three odds is finite
        odds_above, odds_below = (np.exp(np.clip(z, -largest, largest)) for z in (-upper, lower))
        narrowness = 1 / np.expm1(np.clip(upper - lower, _LEAST_SHARE, largest))
        # This is 1 / P − 1 = (1 + odds_above) (1 + odds_below) (1 + narrowness) − 1.
        excess = odds_above + odds_below * (1 + odds_above)
        logs = -np.log1p(excess + narrowness * (1 + excess))
        if max(-upper.min(initial=0), lower.max(initial=0)) > largest:
            logs -= np.maximum(-upper - largest, 0) + np.maximum(lower - largest, 0)
        at_lower = odds_below / (1 + odds_below) + narrowness
        return Interval(logs, at_lower, odds_above / (1 + odds_above) + narrowness)


class Probit(Link):
    """The normal distribution."""

    name = "probit"

    def density_slope(self, z: Array) -> Array:
        return -z

    def quantile(self, shares: Array) -> Array:
        return special.ndtri(shares)

    def interval(self, lower: Array, upper: Array) -> Interval:
        """P is a difference of two tails, and is taken on the side where they are small."""
        on_the_right = lower > -upper
        larger = special.log_ndtr(np.where(on_the_right, -lower, upper))
        smaller = special.log_ndtr(np.where(on_the_right, -upper, lower))
        logs = larger + _log_one_less_exp(np.minimum(smaller - larger, -_LEAST_SHARE))
        at_lower, at_upper = (np.exp(-z * z / 2 - logs) / _ROOT_TWO_PI for z in (lower, upper))
        return Interval(logs, at_lower, at_upper)


class ComplementaryLogLog(Link):
    """F(z) = 1 − exp(−exp z), which gives proportional hazards."""

    name = "cloglog"

    def density_slope(self, z: Array) -> Array:
        return 1 + self._log_above(z)

    def quantile(self, shares: Array) -> Array:
        return np.log(-np.log1p(-shares))

    def interval(self, lower: Array, upper: Array) -> Interval:
        """P is the chance 1 − F(lower) of reaching the class, times that of stopping in it.

        The second is F(log h), for the class's hazard h = exp(upper) − exp(lower). The first, which
        can be tiny, cancels from f / P and is never divided by.
        """
        log_hazard = upper + _log_one_less_exp(np.minimum(lower - upper, -_LEAST_SHARE))
        log_stops, log_passes = self._log_below(log_hazard), self._log_above(log_hazard)
        at_lower = np.exp(np.minimum(lower, _LARGEST_EXPONENT) - log_stops)
        at_upper = np.exp(upper + log_passes - log_stops)
        return Interval(self._log_above(lower) + log_stops, at_lower, at_upper)

    def _log_below(self, z: Array) -> Array:
        """log F. Far to the left F is exp z, which would underflow."""
        left = np.minimum(z + _LARGEST_EXPONENT, 0)
        return left + _log_one_less_exp(self._log_above(np.maximum(z, -_LARGEST_EXPONENT)))

    def _log_above(self, z: Array) -> Array:
        """log(1 − F). Beyond the largest exponent it goes on as a line, so that it still falls."""
        beyond = np.maximum(z - _LARGEST_EXPONENT, 0)
        return -np.exp(np.minimum(z, _LARGEST_EXPONENT)) * (1 + beyond)


LINKS: dict[str, Link] = {link.name: link for link in (Logit(), Probit(), ComplementaryLogLog())}


def _log_one_less_exp(x: Array) -> Array:
    """log(1 − exp x) for x < 0, by whichever of two forms is accurate there."""
    half = -math.log(2)
    return np.where(x > half, np.log(-np.expm1(x)), np.log1p(-np.exp(np.minimum(x, half))))
