"""Gaussian mixtures, and their fit by expectation-maximisation (EM).

Points are (variables, rows). In a `Block` the features are the standardised variables and the
outcome is the weighted targets of `Subclasses.allocate`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from polymnlogit.common.arrays import EPS, Array
from polymnlogit.execution.rows import LocalRows, Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures.labelling import AT_RANDOM, Labelling
from polymnlogit.numerics.mixtures.shrinkage import CovariancePrior
from polymnlogit.numerics.mixtures.subclasses import Subclasses, normalize
from polymnlogit.numerics.optimize.nonconvex import Descent
from polymnlogit.storage.schema import stored_as

COVARIANCES = ("full", "diagonal", "spherical")

# A standard deviation may shrink to a thousandth of the data's: far below any real cluster, yet
# large enough that fourth moments keep a few digits.
VARIANCE_FLOOR = 1e-6
# A variance within this factor of the floor is held up by it.
_NEAR_FLOOR = 2.0
# Rows in a block, so that its temporaries stay in the cache.
_BLOCK_ROWS = 4096


@stored_as("Mixture")
@dataclass(frozen=True, eq=False)
class Mixture:
    """Log weights (components,), means (components, d) and covariances (components, d, d)."""

    log_weights: Array
    means: Array
    covariances: Array

    def __len__(self) -> int:
        return len(self.log_weights)

    @cached_property
    def factors(self) -> Array:
        """The lower Cholesky factors of the covariances."""
        return np.linalg.cholesky(self.covariances)

    @cached_property
    def whiteners(self) -> Array:
        """The inverses of `factors`."""
        return np.linalg.inv(self.factors)

    @cached_property
    def log_peaks(self) -> Array:
        """The log of each weight times its component's density at its mean."""
        scales = np.diagonal(self.factors, axis1=1, axis2=2) * np.sqrt(2 * np.pi)
        return self.log_weights - np.log(scales).sum(axis=1)

    def log_components(self, points: Array) -> Array:
        """The log of each weight times its component's density, as (components, rows)."""
        scores = self.whiteners @ (points - self.means[:, :, None])
        return self.log_peaks[:, None] - np.einsum("mdn,mdn->mn", scores, scores) / 2

    def logpdf(self, points: Array) -> Array:
        """The log density at each point."""
        parts = np.array_split(points, points.shape[1] // _BLOCK_ROWS + 1, axis=1)
        return np.concatenate([np.logaddexp.reduce(self.log_components(part)) for part in parts])

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Independent draws, as (variables, count)."""
        chosen = rng.choice(len(self), count, p=normalize(self.log_weights)[1])
        points = rng.standard_normal((count, self.means.shape[1]))
        for at, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            points[chosen == at] = mean + points[chosen == at] @ factor.T
        return points.T

    def take(self, order: Array) -> Mixture:
        """The components in another order."""
        return Mixture(self.log_weights[order], self.means[order], self.covariances[order])

    def rescaled(self, centre: Array, scale: Array) -> Mixture:
        """The distribution of centre + scale * x."""
        covariances = self.covariances * np.outer(scale, scale)
        return Mixture(self.log_weights, centre + scale * self.means, covariances)


@dataclass(frozen=True)
class Shape:
    """The covariances allowed: one of `COVARIANCES`, with no eigenvalue below the floor.

    A `prior` pulls them toward its target.
    """

    covariance: str = "full"
    floor: float = VARIANCE_FLOOR
    prior: CovariancePrior | None = None

    def penalty(self, mixture: Mixture) -> float:
        """What the prior takes off the log-likelihood of each unit of weight."""
        return self.prior.penalty(mixture.covariances) if self.prior else 0.0

    def nearest(self, scatter: Array) -> Array:
        """The allowed covariances of greatest likelihood, for scatter matrices (..., d, d)."""
        if self.covariance == "full":
            variances, axes = np.linalg.eigh(scatter)
            lift = np.maximum(self.floor - variances, 0)
            return scatter + (axes * lift[..., None, :]) @ axes.swapaxes(-1, -2)
        variances = np.diagonal(scatter, axis1=-2, axis2=-1)
        if self.covariance == "spherical":
            variances = variances.mean(axis=-1, keepdims=True)
        return np.maximum(variances, self.floor)[..., None] * np.eye(scatter.shape[-1])

    def binds(self, mixture: Mixture) -> Array:
        """Whether the floor holds up each component."""
        return np.linalg.eigvalsh(mixture.covariances)[:, 0] < _NEAR_FLOOR * self.floor

    def size(self, n_variables: int) -> int:
        """The parameters of one component: its weight, mean and covariance."""
        spread = {"full": n_variables * (n_variables + 1) // 2, "diagonal": n_variables}
        return 1 + n_variables + spread.get(self.covariance, 1)


def in_blocks(block: Block) -> Rows[Block]:
    """The rows in blocks that fit in the cache."""
    return LocalRows([block]).split(_BLOCK_ROWS)


def with_ones(points: Array) -> Array:
    """The points below a row of ones."""
    return np.concatenate([np.ones((1, points.shape[1])), points])


def moments(points: Array, allocation: Array) -> Array:
    """Each component's weighted sum of (1, x)(1, x)', as (components, d + 1, d + 1)."""
    extended = with_ones(points)
    return (allocation[:, None] * extended) @ extended.T


def from_moments(sums: Array, shape: Shape, *, tied: bool) -> Mixture:
    """The mixture of greatest likelihood given `moments`. If `tied`, it has one covariance."""
    mass = sums[:, 0, 0] + EPS**2 * sums[:, 0, 0].sum()  # an empty component keeps a finite log
    means = sums[:, 0, 1:] / mass[:, None]
    scatter = sums[:, 1:, 1:] - mass[:, None, None] * means[:, :, None] * means[:, None]
    if tied:
        pooled = scatter.sum(axis=0) / mass.sum()
        pooled = shape.nearest(shape.prior.blend(pooled) if shape.prior else pooled)
        covariances = pooled[None].repeat(len(mass), 0)
    else:
        covariances = shape.nearest(scatter / mass[:, None, None])
    return Mixture(np.log(mass / mass.sum()), means, covariances)


def _expectation(
    mixture: Mixture, subclasses: Subclasses, block: Block
) -> tuple[float, Array, Array]:
    value, allocation = subclasses.allocate(mixture.log_components(block.dense()), block.outcome)
    return value, moments(block.dense(), allocation), block.outcome.sum(axis=1)


def expectation_maximization(
    rows: Rows[Block],
    mixture: Mixture,
    subclasses: Subclasses,
    shape: Shape,
    *,
    tied: bool,
    tol: float,
    maxiter: int,
    labelling: Labelling = AT_RANDOM,
) -> tuple[Mixture, Descent]:
    """Improve a mixture, one component a subclass, until a pass gains under `tol` a unit weight.

    The last objective in the history is that of the mixture returned.
    """
    history: list[tuple[float, float, float]] = []
    last = np.inf
    while True:
        loglike, sums, totals = rows.map_reduce(partial(_expectation, mixture, subclasses))
        loglike = loglike - float(labelling.by_design(subclasses, mixture.log_weights, totals))
        value = shape.penalty(mixture) - loglike / sums[:, 0, 0].sum()
        gain, last = last - value, value
        history.append((value, gain if history else np.nan, 1.0))
        if gain <= tol or len(history) > maxiter:
            return mixture, Descent("converged" if gain <= tol else "maxiter", np.array(history))
        mixture = from_moments(sums, shape, tied=tied)
        weights = labelling.weights(subclasses, np.exp(mixture.log_weights) * totals.sum(), totals)
        mixture = replace(mixture, log_weights=np.log(weights))
