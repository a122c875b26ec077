"""p values and intervals that hold their level for a whole table of estimates at once."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy import interpolate, optimize, special

from polymnlogit.common.arguments import significance
from polymnlogit.common.arrays import Array
from polymnlogit.inference.derived import Derived
from polymnlogit.inference.wald import Wald

ADJUSTMENTS = {
    "holm": "p values by Holm's method, and intervals by Bonferroni's",
    "bonferroni": "p values and intervals by Bonferroni's method",
    "simultaneous": "p values and intervals by their joint normal distribution",
}

# Two tests are one, as the two classes' of a binary outcome are, if their correlation is this near
# ±1 and their statistics agree as well.
_SAME = 1e-10
# The values of |z| at which the chance that any estimate exceeds them is simulated.
_THRESHOLDS = np.r_[0:5:0.2, 5, 5.5, 6, 7, 8, 10, 14, 20, 37]
# The numbers drawn for that, and the fewest draws. They give p to about half a percent of itself.
_NUMBERS, _FEWEST_DRAWS = 2**19, 4_000
# Beyond this many comparisons, that would take more than a few seconds.
_MOST_SIMULTANEOUS = 2_000


@dataclass(frozen=True)
class Multiplicity:
    """A family of two-sided tests. One that is NaN, or that repeats another, does not count."""

    method: str
    counted: Array  # the positions of the distinct tests
    # At each of `_THRESHOLDS`: how many times as often any test rejects as a given one does.
    factors: Array

    @staticmethod
    def of(derived: Derived, method: str) -> Multiplicity:
        errors = derived.errors
        usable = np.flatnonzero(errors > 0)
        sizes = np.abs(derived.values[usable]) / errors[usable]
        # In the order of their statistics, a repeat stands next to the test that it repeats.
        usable, sizes = usable[np.argsort(sizes)], np.sort(sizes)
        directions = derived.root[usable] / errors[usable, None]
        with_previous = np.abs((directions[1:] * directions[:-1]).sum(axis=1))
        is_new = np.ones(len(usable), dtype=bool)
        is_new[1:] = (with_previous < 1 - _SAME) | (np.diff(sizes) > _SAME * (1 + sizes[1:]))
        count = int(is_new.sum())
        factors = np.full(len(_THRESHOLDS), max(count, 1.0))
        if method == "simultaneous" and count > _MOST_SIMULTANEOUS:
            raise ValueError(
                f"adjust='simultaneous' takes at most {_MOST_SIMULTANEOUS:,} comparisons, and "
                f"there are {count:,}; use adjust='holm'"
            )
        if method == "simultaneous" and count > 1:
            factors = _simulated_factors(directions[is_new] @ directions[is_new].T)
        return Multiplicity(method, usable[is_new], factors)

    @property
    def note(self) -> str:
        return (
            f"Adjusted for the {len(self.counted):,} distinct comparisons of all classes: "
            f"{ADJUSTMENTS[self.method]}."
        )

    def adjusted(self, p_values: Array) -> Array:
        if self.method != "holm" or not len(self.counted):
            return np.minimum(self._single_step(p_values), 1)
        rising = np.sort(p_values[self.counted])
        steps = np.maximum.accumulate(rising * np.arange(len(rising), 0, -1))
        # A repeat finds the test that it repeats, though their p values may differ by rounding.
        places = np.searchsorted(rising, p_values * (1 - 1e-6)).clip(max=len(rising) - 1)
        return np.where(np.isnan(p_values), np.nan, np.minimum(steps[places], 1))

    def level_of_each(self, alpha: float) -> float:
        """The level at which each is tested, so that any is rejected with the chance `alpha`."""
        least = significance(alpha) / max(len(self.counted), 1)
        if (self.factors == self.factors[0]).all():
            return alpha / self.factors[0]
        return optimize.brentq(
            lambda p: self._single_step(p) - alpha, least / 2, alpha, xtol=least / 1e9
        )

    def _single_step(self, p_values: Array | float) -> Array:
        z = np.minimum(-special.ndtri(p_values / 2), _THRESHOLDS[-1])
        return p_values * interpolate.PchipInterpolator(_THRESHOLDS, self.factors)(z)


def _simulated_factors(correlations: Array) -> Array:
    """P(max |Z| > z) / P(|Z₁| > z) at each threshold, for normal Z with these correlations.

    That is m times the mean of 1 / S, where each draw is conditional on one of the m estimates
    exceeding z, and S counts all that do (Owen, Maximov and Chertkov, 2019, "Importance sampling
    the union of rare events"). So its relative error stays small however far out z lies.
    """
    count, rng = len(correlations), np.random.default_rng(0)
    variances, axes = np.linalg.eigh(correlations)
    root = (axes * np.sqrt(variances.clip(0))) @ axes.T
    repeats = -(-max(_NUMBERS // count, _FEWEST_DRAWS) // count)
    chosen = np.tile(np.arange(count), repeats)
    draws, slopes = rng.normal(size=(len(chosen), count)) @ root, correlations[chosen]
    residuals = draws - slopes * draws[np.arange(len(chosen)), chosen, None]
    uniform = (np.arange(len(chosen)) + 0.5) / len(chosen)
    factors = []
    for z in _THRESHOLDS:
        beyond = -special.ndtri_exp(special.log_ndtr(-z) + np.log(uniform))
        exceeding = (np.abs(residuals + slopes * beyond[:, None]) > z).sum(axis=1)
        factors.append(count * np.mean(1 / np.maximum(exceeding, 1)))
    return np.maximum(factors, 1)


@dataclass(frozen=True)
class AdjustedWald(Wald):
    """Each estimate keeps its own t distribution. Only the level that it must reach changes."""

    multiplicity: Multiplicity = field(kw_only=True)

    @property
    def p_values(self) -> Array:
        return self.multiplicity.adjusted(super().p_values)

    def bounds(self, alpha: float) -> tuple[Array, Array]:
        return super().bounds(self.multiplicity.level_of_each(alpha))
