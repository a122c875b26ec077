"""From a finished classifier and its data to class densities, by either route."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.execution.progress import progress
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures.gaussian import Shape, with_ones
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.numerics.optimize.nonconvex import MAX_PARAMETERS
from polymnlogit.postestimation.densities.joint_density import JointDensity
from polymnlogit.postestimation.densities.mixture_selection import (
    Trial,
    fit_central,
    fit_marginal,
    select,
)
from polymnlogit.postestimation.densities.quadrature import LogProbabilities, class_masses

# The most components that BIC may choose.
MAX_COMPONENTS = 12
# BIC tries no central mixture with more parameters, as Newton's method would take minutes.
_SEARCHED_PARAMETERS = 600
# Exponents that are this close to a plane, for their size, are linear.
_LINEAR = 1e-9


@dataclass(frozen=True, eq=False)
class Scaling:
    """The weighted mean and standard deviation of each variable."""

    centre: Array
    scale: Array

    @staticmethod
    def of(points: Array, weights: Array, *, common: bool = False) -> Scaling:
        """With `common`, all variables share one scale, which keeps spheres spherical."""
        centre = np.average(points, axis=1, weights=weights)
        variances = np.average((points - centre[:, None]) ** 2, axis=1, weights=weights)
        return Scaling(
            centre, np.sqrt(np.full_like(centre, variances.mean()) if common else variances)
        )

    def apply(self, points: Array) -> Array:
        return (points - self.centre[:, None]) / self.scale[:, None]

    def undo(self, scores: Array) -> Array:
        return self.centre[:, None] + self.scale[:, None] * scores

    @property
    def log_volume(self) -> float:
        """What standardising adds to a log density."""
        return float(np.log(self.scale).sum())


def weighted_targets(n_classes: int, block: Block) -> Array:
    """w y as (classes + 1, rows). The last row is the weight of the rows without a label."""
    targets = block.targets(n_classes)
    return block.weighted(np.vstack([targets, ~targets.any(axis=0)]))


def linear_coefficients(exponents: Callable[[Array], Array], scaling: Scaling) -> Array | None:
    """Each exponent's row (b, w) for standardised variables, or None if any is not linear.

    They are probed within and far beyond the data, so the formula's form does not matter.
    """
    size = len(scaling.scale)
    scores = np.random.default_rng(0).standard_normal((size, 16 * (size + 8)))
    scores *= np.resize([0.3, 1, 3, 100], scores.shape[1])
    try:
        logs = exponents(scaling.undo(scores))
    except ValueError:  # a term is infinite or undefined out there
        return None
    if not np.isfinite(logs).all():
        return None
    odds, extended = logs - logs[0], with_ones(scores)
    coefficients = np.linalg.lstsq(extended.T, odds.T, rcond=None)[0].T
    # Probes at a huge centre are rounded, which must not pass for curvature.
    rounding = 1e-7 * np.abs(scaling.centre / scaling.scale).max()
    misfit = np.abs(odds - coefficients @ extended).max()
    return coefficients if misfit <= _LINEAR * (1 + rounding) * (1 + np.abs(odds).max()) else None


def closed_form_fits(n_variables: int, n_exponents: int, n_components: int) -> bool:
    """Whether the closed form with this many components is within the limit on parameters."""
    central = n_components * Shape().size(n_variables)
    return central + n_exponents * (n_variables + 1) <= MAX_PARAMETERS


def estimate(
    block: Block,
    scaling: Scaling,
    classifier: LogProbabilities,
    coefficients: Array | None,
    subclasses: Subclasses,
    n_components: int | None,
) -> tuple[JointDensity, list[Trial]]:
    """The densities, in closed form if `coefficients` are given, and the sizes tried, best first.

    `block` holds standardised variables and weighted targets. `n_components=None` asks for BIC.
    """
    rng = np.random.default_rng(0)  # the same fit always gives the same densities
    nobs = block.outcome.sum()
    affordable = nobs if coefficients is None else min(nobs, _SEARCHED_PARAMETERS)
    most = int(np.clip(affordable // Shape().size(block.n_features), 1, MAX_COMPONENTS))
    counts = range(1, most + 1) if n_components is None else [n_components]
    with progress("Fitting densities", None, unit="size") as advance:

        def fit(count: int) -> Trial:
            advance(f"{count} components")
            if coefficients is None:
                return fit_marginal(block, rng, count)
            return fit_central(block, coefficients, subclasses, rng, count)

        trials = select(fit, counts, nobs)
    mixture = trials[0].mixture.rescaled(scaling.centre, scaling.scale)
    if coefficients is not None:
        owner = subclasses.owner.repeat(trials[0].n_components)
        return JointDensity.closed_form(mixture, owner), trials
    masses, errors = class_masses(mixture, classifier, rng)
    with np.errstate(divide="ignore"):
        return JointDensity(mixture, np.log(masses), errors), trials
