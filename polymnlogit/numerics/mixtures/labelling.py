"""How the labelled rows were drawn, which decides what they say of the classes' shares.

`totals` are the sums of the weighted targets: one for each class, then the unlabelled weight.
Arrays by subclass or by target may have a further axis, for many fits at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.mixtures.subclasses import (
    Subclasses,
    normalize,
    softmax_information,
)
from polymnlogit.numerics.optimize.nonconvex import IndefiniteHessian, minimize
from polymnlogit.numerics.optimize.objective import Derivatives

# In EM a label counts for this much in the shares: above rounding, so that none is stuck at zero.
_TRACE = 1e-9
# The shares of given densities are cheap to find, so they are taken to rounding.
_TOL, _PASSES = 1e-13, 100


class Stratum(NamedTuple):
    """The rows of some `targets`, which are a random sample of the subclasses in a mask."""

    targets: slice
    subclasses: Array


class Labelling:
    """As it stands: labelled rows are a sample of all rows, with the likelihood f(x, class)."""

    name = "random"
    tells_shares = True

    def strata(self, subclasses: Subclasses) -> list[Stratum]:
        """The samples that the rows are made of."""
        return [Stratum(slice(None), np.ones(len(subclasses), dtype=bool))]

    def weights(self, subclasses: Subclasses, masses: Array, totals: Array) -> Array:
        """EM's estimate of the subclasses' weights, from the masses allocated to them."""
        return masses / masses.sum(axis=0)

    def by_design(self, subclasses: Subclasses, log_weights: Array, totals: Array) -> Array | float:
        """The part of the joint log-likelihood that was not left to chance."""
        return 0.0


class ByClass(Labelling):
    """Each class's labelled rows are a sample of that class, with the likelihood f(x | class).

    Only the unlabelled rows then show the classes' shares.
    """

    name = "by_class"
    tells_shares = False

    def strata(self, subclasses: Subclasses) -> list[Stratum]:
        classes = range(len(subclasses.counts))
        labelled = [Stratum(slice(at, at + 1), subclasses.owner == at) for at in classes]
        return [*labelled, Stratum(slice(-1, None), np.ones(len(subclasses), dtype=bool))]

    def weights(self, subclasses: Subclasses, masses: Array, totals: Array) -> Array:
        by_class = np.array([masses[own].sum(axis=0) for own in subclasses.slices])
        unlabelled = np.maximum(by_class - totals[:-1], 0) + _TRACE * by_class
        return masses * (unlabelled / unlabelled.sum(axis=0) / by_class)[subclasses.owner]

    def by_design(self, subclasses: Subclasses, log_weights: Array, totals: Array) -> Array | float:
        return (totals[:-1] * subclasses.pool(log_weights)[0]).sum(axis=0)


AT_RANDOM, BY_CLASS = Labelling(), ByClass()


def log_shares_of(log_densities: Array, weights: Array) -> Array:
    """The log π of greatest Σ w log Σⱼ πⱼ f(x | j), for log f(x | j) as (classes, rows)."""
    objective = _SharesObjective(log_densities - log_densities.max(axis=0), weights / weights.sum())
    odds = minimize(objective, np.zeros(len(log_densities) - 1), tol=_TOL, maxiter=_PASSES)[0]
    return np.r_[0, odds] - np.logaddexp.reduce(np.r_[0, odds])


@dataclass(frozen=True, eq=False)
class _SharesObjective:
    """Minus that log-likelihood, in the log odds against the first class."""

    log_densities: Array
    weights: Array
    mass: float = 1.0

    def value(self, point: Array) -> float:
        odds = np.r_[0, point][:, None]
        return float(normalize(odds)[0][0] - normalize(odds + self.log_densities)[0] @ self.weights)

    def derivatives(self, point: Array) -> Derivatives:
        odds, ones = np.r_[0, point][:, None], np.ones((1, len(self.weights)))
        shares, posteriors = normalize(odds)[1], normalize(odds + self.log_densities)[1]
        complete = softmax_information(shares, np.ones(1), ones[:, :1])[1:, 1:]
        missing = softmax_information(posteriors, self.weights, ones)[1:, 1:]
        gradient = (shares[:, 0] - posteriors @ self.weights)[1:]
        return Derivatives(
            self.value(point), gradient, IndefiniteHessian(complete - missing, complete)
        )
