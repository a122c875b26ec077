"""How the labelled rows were drawn, which decides what they say of the classes' shares.

`totals` are the sums of the weighted targets: one for each class, then the unlabelled weight.
Arrays by subclass or by target may have a further axis, for many fits at once.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.mixtures.subclasses import (
    Subclasses,
)

# In EM a label counts for this much in the shares: above rounding, so that none is stuck at zero.
_TRACE = 1e-9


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
