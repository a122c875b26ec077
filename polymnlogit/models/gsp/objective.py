"""The generalized softmax perceptron: a class's probability is the sum over its subclasses.

In a `Block` the features are orthonormal under the weights, and the outcome is the weighted
targets (classes, rows). The parameters are the coefficients of all subclasses but the first.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.models.gsp.costs import Cost, cross_entropy
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures import starts as seeds
from polymnlogit.numerics.mixtures.gaussian import in_blocks
from polymnlogit.numerics.mixtures.subclasses import (
    Subclasses,
    normalize,
    outer_rows,
    softmax_information,
)
from polymnlogit.numerics.optimize.nonconvex import FLAT, Derivatives, Descent, minimize
from polymnlogit.penalties.ridge.not_convex import Ridged, RidgeTerm

# A direction with less information than this a row is one in which the softmax has saturated.
# Diverging fits stop far below it, and ordinary ones have 1e-5 or more.
_SATURATED = 1e-7
# On an exponential tail a Newton step moves the exponents by about 1; at a minimum, by nothing.
_STILL_MOVING = 0.01
# Starts whose costs differ by less than this a row have tied.
_TIE = 1e-8
# Other costs go flat on badly wrong rows, so each start first takes a few cross-entropy steps.
_WARM_STEPS = 5


@dataclass(frozen=True, eq=False)
class Perceptron:
    """A cost a unit weight, as a function of the coefficients."""

    subclasses: Subclasses
    cost: Cost
    block: Block

    def coefficients(self, params: Array) -> Array:
        """The coefficients (subclasses, features)."""
        width = len(self.block.dense())
        return np.concatenate([np.zeros(width), params]).reshape(-1, width)

    def value(self, params: Array) -> float:
        def total(block: Block) -> float:
            exponents = block.exponents(self.coefficients(params))
            return self.cost(self.subclasses.log_probabilities(exponents), block.outcome)[0]

        return in_blocks(self.block).map_reduce(total) / self.block.outcome.sum()

    def derivatives(self, params: Array) -> Derivatives:
        sums = in_blocks(self.block).map_reduce(partial(self._derivatives, params))
        value, gradient, hessian = (part / self.block.outcome.sum() for part in sums)
        width = len(self.block.dense())
        return Derivatives(value, gradient[width:], hessian[width:, width:], np.eye(len(params)))

    def scores(self, params: Array) -> Array:
        """Each row's gradient of the total cost, as (parameters, rows)."""
        _, slopes, _, within, shares = self._forward(params, self.block)
        return outer_rows(self._pulls(slopes, within, shares)[1:], self.block.dense())

    def complete_information(self, params: Array) -> Array:
        """The information a unit weight if each row's subclass were observed."""

        def information(block: Block) -> Array:
            shares = normalize(block.exponents(self.coefficients(params)))[1]
            return softmax_information(shares, block.outcome.sum(axis=0), block.dense())

        width = len(self.block.dense())
        total = in_blocks(self.block).map_reduce(information)
        return total[width:, width:] / self.block.outcome.sum()

    def shares(self, params: Array) -> Array:
        """Each subclass's mean probability over the rows."""
        mass = self.block.outcome.sum(axis=0)
        return normalize(self.block.exponents(self.coefficients(params)))[1] @ mass / mass.sum()

    def diverges(self, params: Array) -> bool:
        """Whether the cost is approached, not attained: the weights are on their way to infinity.

        Saturated outputs alone do not show it, as a minimum may hold them. The cost must also
        be flat, or still draw Newton's method onwards.
        """
        if np.linalg.eigvalsh(self.complete_information(params))[0] > _SATURATED:
            return False
        point = self.derivatives(params)
        curvatures, axes = np.linalg.eigh(point.hessian)
        if curvatures[0] <= FLAT * curvatures[-1]:
            return True
        step = self.coefficients(axes @ (point.gradient @ axes / curvatures))
        return bool(np.abs(step @ self.block.dense()).max() > _STILL_MOVING)

    def _forward(self, params: Array, block: Block) -> tuple[float, Array, Array, Array, Array]:
        exponents = block.exponents(self.coefficients(params))
        pooled, within = self.subclasses.pool(exponents - exponents.max(axis=0))
        total, outputs = normalize(pooled)
        value, slopes, bends = self.cost(pooled - total, block.outcome)
        return value, slopes, bends, within, within * outputs[self.subclasses.owner]

    def _pulls(self, slopes: Array, within: Array, shares: Array) -> Array:
        """The gradient in the exponents. That of log y is the softmax within less that of all."""
        return slopes[self.subclasses.owner] * within - slopes.sum(axis=0) * shares

    def _derivatives(self, params: Array, block: Block) -> tuple[float, Array, Array]:
        value, slopes, bends, within, shares = self._forward(params, block)
        features, width = block.dense(), len(block.dense())
        hessian = softmax_information(shares, -slopes.sum(axis=0), features)
        for own, slope, bend in zip(self.subclasses.slices, slopes, bends, strict=True):
            span = slice(own.start * width, own.stop * width)
            hessian[span, span] += softmax_information(within[own], slope, features)
            if bend.any():
                change = -shares
                change[own] += within[own]
                spread = outer_rows(change, features)
                hessian += (spread * bend) @ spread.T
        return value, (self._pulls(slopes, within, shares) @ features.T).ravel(), hessian


@dataclass(frozen=True, eq=False)
class Solution:
    """The best start, and the cost a unit weight at which each start ended on the search sample."""

    params: Array
    descent: Descent
    diverged: bool
    costs: Array
    agreeing: int
    ridge: RidgeTerm | None = None


def fit(
    perceptron: Perceptron,
    n_starts: int,
    rng: np.random.Generator,
    *,
    tol: float,
    maxiter: int,
    advance: Callable[[float], None] | None = None,
    ridge: RidgeTerm | None = None,
    pilot: Array | None = None,
) -> Solution:
    """The least cost, with any `ridge`, that `n_starts` starts reach.

    A `pilot` takes the place of the last random start. Among ties, finite weights win.
    """

    def descend(loss: Perceptron, start: Array) -> tuple[Array, Descent]:
        return minimize(Ridged(loss, ridge), start, tol=tol, maxiter=maxiter, advance=advance)

    def diverges(loss: Perceptron, params: Array) -> bool:
        return ridge is None and loss.diverges(params)

    small = replace(perceptron, block=seeds.search_sample(perceptron.block, rng))
    if max(perceptron.subclasses.counts) == 1 and perceptron.cost is cross_entropy:
        n_starts = 1  # the problem is convex
    starts = [_start(small, rng, wild=at > 0) for at in range(n_starts - (pilot is not None))]
    ends = [descend(small, start) for start in (starts if pilot is None else [*starts, pilot])]
    costs = np.array([descent.history[-1, 0] for _, descent in ends])
    tied = [ends[at] for at in np.argsort(costs, kind="stable") if costs[at] <= costs.min() + _TIE]
    params, descent = min(tied, key=lambda end: diverges(small, end[0]))
    if len(perceptron.block) > seeds.SEARCH_ROWS:
        params, descent = descend(perceptron, params)
    coefficients = perceptron.coefficients(params)
    coefficients = coefficients[perceptron.subclasses.by_size(perceptron.shares(params))]
    params = (coefficients[1:] - coefficients[0]).ravel()
    return Solution(params, descent, diverges(perceptron, params), costs, len(tied), ridge)


def _start(perceptron: Perceptron, rng: np.random.Generator, *, wild: bool) -> Array:
    """Divide each class at random, and regress the log odds of that division on the features."""
    block, subclasses = perceptron.block, perceptron.subclasses
    mass = block.outcome.sum(axis=0)
    allocation = seeds.split_classes(block.dense(), block.outcome, subclasses, rng, wild=wild)
    # Scaled by the number of subclasses, least squares is about Newton's first step from zero.
    coefficients = len(subclasses) * allocation @ block.dense().T / mass.sum()
    params = (coefficients[1:] - coefficients[0]).ravel()
    if perceptron.cost is not cross_entropy:
        warm = replace(perceptron, cost=cross_entropy)
        params = minimize(warm, params, tol=0.0, maxiter=_WARM_STEPS)[0]
    return params
