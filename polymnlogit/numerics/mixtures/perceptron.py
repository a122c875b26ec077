"""The family of the generalized softmax perceptron, whose classes are sums of subclasses.

A class's probability is the sum of its subclasses' softmax outputs. See Arribas, Cid-Sueiro, Adali
and Figueiras-Vidal (1999), "Neural networks to estimate ML multi-class constrained conditional
probability density functions".
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.curvature import Curvature, PairCurvature, class_pairs
from polymnlogit.numerics.families.base import Family, RowTerms
from polymnlogit.numerics.mixtures.subclasses import Subclasses, normalize

# From the log outputs and the weighted targets, both (classes, rows): the total cost, and its
# first and second derivatives in each log output.
Cost = Callable[[Array, Array], tuple[float, Array, Array]]


def cross_entropy(log_outputs: Array, targets: Array) -> tuple[float, Array, Array]:
    """The sum of d log(d / y), for targets d and outputs y: the Kullback-Leibler error."""
    saturated = xlogy(targets, targets / targets.sum(axis=0))
    return float((saturated - targets * log_outputs).sum()), -targets, np.zeros_like(targets)


class _Shares(NamedTuple):
    """Each array has the rows last."""

    log_outputs: Array  # log P, by class
    within: Array  # each subclass's share of its class
    overall: Array  # and of all


class Perceptron(Family):
    """There is an exponent for each subclass, and the loss is a `cost` of log P."""

    is_convex = False
    has_log_odds = True

    def __init__(self, subclasses: Subclasses, cost: Cost = cross_entropy) -> None:
        super().__init__(len(subclasses.counts), len(subclasses))
        self.subclasses, self.cost = subclasses, cost
        # (classes, subclasses, 1): whether a subclass is of a class.
        self._owns = (subclasses.owner == np.arange(self.n_classes)[:, None])[:, :, None]

    @property
    def is_likelihood(self) -> bool:
        return self.cost is cross_entropy

    @property
    def has_one_minimum(self) -> bool:
        return self.is_likelihood and self.n_exponents == self.n_classes

    @property
    def intercept_contrasts(self) -> Array:
        """The intercepts within a class are pulled together, or a spare one would run to −∞."""
        owner, counts = self.subclasses.owner, self.subclasses.counts
        within = np.eye(len(owner)) - (owner[:, None] == owner) / np.take(counts, owner)
        return within[within.any(axis=1)]

    def exponents(self, coefficients: Array, block: Block) -> Array:
        """A class's offset goes to each of its subclasses."""
        exponents = block.change(coefficients)
        return (
            exponents if block.offset is None else exponents + block.offset[self.subclasses.owner]
        )

    def log_probabilities(self, exponents: Array) -> Array:
        return self.subclasses.log_probabilities(exponents)

    def jacobian(self, exponents: Array) -> Array:
        """The softmax within the class, less that over all subclasses."""
        shares = self._shares(exponents)
        return self._owns * shares.within - shares.overall

    def jacobian_rate(self, exponents: Array, rates: Array) -> Array:
        _, within, overall = self._shares(exponents)
        means = (self._owns * (within * rates)).sum(axis=1)[self.subclasses.owner]
        overall_rates = overall * (rates - (overall * rates).sum(axis=0))
        return self._owns * (within * (rates - means)) - overall_rates

    def loss(self, exponents: Array, block: Block) -> float:
        targets = block.weighted(block.targets(self.n_classes))
        value, _, _ = self.cost(self.log_probabilities(exponents), targets)
        return value

    def residuals(self, exponents: Array, block: Block) -> Array:
        return self.terms(exponents, block).residuals

    def curvature(self, exponents: Array, block: Block) -> Curvature:
        return self.terms(exponents, block).curvature()

    def terms(self, exponents: Array, block: Block) -> RowTerms:
        """By the chain rule, from the cost's derivatives in log P."""
        shares, owner = self._shares(exponents), self.subclasses.owner
        targets = block.weighted(block.targets(self.n_classes))
        value, slopes, bends = self.cost(shares.log_outputs, targets)
        by_own_class, by_all = slopes[owner] * shares.within, slopes.sum(axis=0) * shares.overall

        def curvature() -> Curvature:
            first, second = class_pairs(self.n_exponents)
            weights, are_kin = (
                -by_all[first] * shares.overall[second],
                owner[first] == owner[second],
            )
            weights[are_kin] += by_own_class[first[are_kin]] * shares.within[second[are_kin]]
            if bends.any():
                jacobian = self._owns * shares.within - shares.overall
                for bend, row in zip(bends, jacobian, strict=True):
                    weights -= bend * row[first] * row[second]
            return PairCurvature(weights, self.n_exponents)

        return RowTerms(block, value, by_own_class - by_all, curvature)

    def _shares(self, exponents: Array) -> _Shares:
        pooled, within = self.subclasses.pool(exponents - exponents.max(axis=0))
        total, outputs = normalize(pooled)
        return _Shares(pooled - total, within, within * outputs[self.subclasses.owner])
