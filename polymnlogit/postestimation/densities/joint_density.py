"""Class densities that agree with a classifier: f(x, class) = g(x) P(class | x).

The density g of the variables is a Gaussian mixture. In the closed form each of its components
belongs to one class; on the marginal route the class probabilities cut it up.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.mixtures.gaussian import Mixture
from polymnlogit.postestimation.densities.quadrature import LogProbabilities, even_normals
from polymnlogit.storage.schema import stored_as

# A plot reaches this many standard deviations beyond each component that matters.
_VIEW = 3.3
# A plot averages over 2 to this power draws of the variables that it leaves out. All its points
# share them, so curves are smooth.
_HIDDEN_POWER = 7


@stored_as("JointDensity")
@dataclass(frozen=True, eq=False)
class JointDensity:
    """A mixture over the original variables, and what the class probabilities make of it.

    Attributes
    ----------
    log_masses : (classes,)
        The log integrals of g times each class's probability. They sum to less than 1 if the
        formula is undefined somewhere, as log(x) is; the densities are zero there.
    errors : (classes,)
        The integration errors of those integrals.
    owner : (components,) or None
        The class of each component, in the closed form.
    """

    mixture: Mixture
    log_masses: Array
    errors: Array
    owner: Array | None = None

    @staticmethod
    def closed_form(mixture: Mixture, owner: Array) -> JointDensity:
        """The densities whose components are each wholly of one class."""
        masses = [np.logaddexp.reduce(mixture.log_weights[owner == k]) for k in np.unique(owner)]
        return JointDensity(mixture, np.array(masses), np.zeros(len(masses)), owner)

    @property
    def coverage(self) -> float:
        """The share of the mixture that lies where the formula is defined."""
        return float(np.exp(self.log_masses).sum())

    @property
    def priors(self) -> Array:
        return np.exp(self.log_masses) / self.coverage

    def logpdf(self, points: Array, log_probabilities: Array) -> Array:
        """log f(x | class), as (classes, rows)."""
        # The mixture's term, which is huge far out, comes last, so that it is rounded only once.
        return (log_probabilities - self.log_masses[:, None]) + self.mixture.logpdf(points)

    def marginal_logpdf(self, points: Array, log_probabilities: Array) -> Array:
        """log f(x)."""
        defined = np.isfinite(log_probabilities).any(axis=0)
        return np.where(defined, self.mixture.logpdf(points) - np.log(self.coverage), -np.inf)

    def sample(
        self, count: int, classifier: LogProbabilities, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Independent points (variables, count), and their classes."""
        points, classes = np.empty((self.mixture.means.shape[1], count)), np.empty(count, int)
        pending = np.arange(count)
        while len(pending):
            points[:, pending] = self.mixture.sample(len(pending), rng)
            cumulative = np.exp(classifier(points[:, pending])).cumsum(axis=0)
            classes[pending] = (cumulative < rng.random(len(pending)) * cumulative[-1]).sum(axis=0)
            pending = pending[cumulative[-1] == 0]
        return points, classes

    def view(self, shown: list[int], steps: int) -> list[Array]:
        """For each variable shown, a grid that covers every class."""
        mixture = self.mixture
        heavy = mixture.log_weights >= np.log(0.01) + self.log_masses.min()
        means = mixture.means[heavy]
        reach = _VIEW * np.sqrt(np.diagonal(mixture.covariances[heavy], axis1=1, axis2=2))
        low, high = (means - reach).min(axis=0), (means + reach).max(axis=0)
        return [np.linspace(low[at], high[at], steps) for at in shown]

    def projected(self, shown: list[int], points: Array, classifier: LogProbabilities) -> Array:
        """Each class's density of the variables `shown`, with the others integrated out."""
        mixture = self.mixture
        order = shown + [at for at in range(mixture.means.shape[1]) if at not in shown]
        size = len(shown)
        covariances = mixture.covariances[:, order][:, :, order]
        seen = Mixture(mixture.log_weights, mixture.means[:, shown], covariances[:, :size, :size])
        parts = np.exp(seen.log_components(points))
        masses = np.exp(self.log_masses)[:, None]
        if self.owner is not None:
            return (self.owner == np.arange(len(masses))[:, None]) @ parts / masses
        hidden, rng = len(order) - size, np.random.default_rng(0)
        draws = even_normals(hidden, _HIDDEN_POWER, rng) if hidden else np.empty((0, 1))
        total = np.zeros((len(masses), points.shape[1]))
        for at, factor in enumerate(np.linalg.cholesky(covariances)):
            scores = seen.whiteners[at] @ (points - seen.means[at][:, None])
            near = np.flatnonzero((scores**2).sum(axis=0) < (2 * _VIEW) ** 2)
            centres = mixture.means[at, order][:, None] + factor[:, :size] @ scores[:, near]
            full = centres[:, :, None] + (factor[:, size:] @ draws)[:, None]
            shares = np.exp(classifier(full.reshape(len(order), -1)[np.argsort(order)]))
            shares = shares.reshape(len(masses), len(near), draws.shape[1]).mean(axis=2)
            total[:, near] += parts[at, near] * shares
        return total / masses


def enclosing_levels(density: Array, shares: Array) -> Array:
    """The heights of the contours that enclose these shares of a density on a regular grid."""
    heights = np.sort(density, axis=None)[::-1]
    enclosed = np.cumsum(heights)
    return heights[np.searchsorted(enclosed, shares * enclosed[-1])]
