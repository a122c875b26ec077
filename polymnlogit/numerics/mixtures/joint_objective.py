"""The joint log-likelihood of JNDDE, and its derivatives in the natural parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures.gaussian import in_blocks, with_ones
from polymnlogit.numerics.mixtures.joint_family import JointFamily, Network
from polymnlogit.numerics.mixtures.labelling import AT_RANDOM, Labelling
from polymnlogit.numerics.mixtures.subclasses import normalize, outer_rows, softmax_information
from polymnlogit.numerics.optimize.nonconvex import IndefiniteHessian
from polymnlogit.numerics.optimize.objective import Derivatives

# The weight of the barrier at the variance floor. It moves a variance of 100 floors by 2e-8 of
# itself; a much smaller weight makes Newton's method crawl along the floor.
_BARRIER = 1e-4


def loglike(network: Network, block: Block, labelling: Labelling = AT_RANDOM) -> float:
    """Sum of y log f(x, class) or y log f(x | class), and of u log f(x) over unlabelled rows."""
    subclasses, targets = network.subclasses, block.outcome
    components = network.joint.log_components(block.dense())
    by_subclass = components.reshape(len(subclasses), len(network.central), -1)
    joint = subclasses.allocate(normalize(by_subclass.swapaxes(0, 1))[0], targets)[0]
    return float(joint - labelling.by_design(subclasses, network.log_weights, targets.sum(axis=1)))


class Evidence:
    """What a block of rows says about the subclasses and components, at given parameters."""

    def __init__(self, family: JointFamily, params: Array, block: Block) -> None:
        natural, coefficients = family.split(params)
        self._family, self._targets = family, block.outcome
        self._extended = with_ones(block.dense())
        self._statistics = family.statistics(self._extended)
        self._exponents = coefficients @ self._extended
        self._mass = block.outcome.sum(axis=0)
        central, self._components = normalize(natural @ self._statistics)
        value, self._allocation = family.subclasses.allocate(self._exponents, block.outcome)
        #: The log-likelihood, but for the normaliser.
        self.value = value + float(central @ self._mass)

    def observed(self) -> Array:
        """The gradient of `value`: the statistics, summed with s and m at their posteriors."""
        central = (self._components * self._mass) @ self._statistics.T
        return np.concatenate([central.ravel(), (self._allocation @ self._extended.T).ravel()])

    def scores(self, network: Network) -> Array:
        """Each row's gradient of the log-likelihood, as (parameters, rows)."""
        central = outer_rows(self._components * self._mass, self._statistics)
        observed = np.concatenate([central, outer_rows(self._allocation, self._extended)])
        weights, sources = zip(*self._family.strata(network, self._targets), strict=True)
        return observed - np.transpose([self._family.expected(s) for s in sources]) @ weights

    def missing(self) -> Array:
        """The Hessian of `value`: the information lost by not observing s and m."""
        family, start, width = self._family, self._family.n_central, len(self._extended)
        lost = np.zeros((family.size, family.size))
        lost[:start, :start] = softmax_information(self._components, self._mass, self._statistics)
        groups = [*family.subclasses.slices, slice(0, len(family.subclasses))]
        for weights, own in zip(self._targets, groups, strict=True):
            rows = np.flatnonzero(weights)
            if len(rows) and own.stop - own.start > 1:
                span = slice(start + own.start * width, start + own.stop * width)
                shares = normalize(self._exponents[own].take(rows, axis=1))[1]
                features = self._extended.take(rows, axis=1)
                lost[span, span] += softmax_information(shares, weights[rows], features)
        return lost


@dataclass(frozen=True, eq=False)
class _Objective(ABC):
    """The log normaliser, the barrier and any prior, less a term from the data, all a unit weight.

    The argument is the entries `free` of the natural parameters; the others stay as in `base`.
    The metric is the complete-data information, so that a well-damped step is like one of EM.
    """

    family: JointFamily
    base: Array
    free: Array

    mass: ClassVar[float] = 1.0

    @abstractmethod
    def _data(self, full: Array, order: int) -> tuple[Any, ...]:
        """The data's term and its derivatives, at least up to `order`."""

    def _strata(self, network: Network) -> list[tuple[Any, Network]]:
        """Each sample's share of the weight, and the network whose normaliser its rows have."""
        return [(1.0, network)]

    def expand(self, params: Array) -> Array:
        """All the natural parameters."""
        full = self.base.copy()
        full[self.free] = params
        return full

    def network(self, params: Array) -> Network:
        """The network at a point of finite value."""
        network = self.family.network(self.expand(params))
        assert network is not None
        return network

    def value(self, params: Array) -> float:
        full = self.expand(params)
        network = self.family.network(full)
        return np.inf if network is None else self._model_value(network) - self._data(full, 0)[0]

    def value_and_gradient(self, params: Array) -> tuple[float, Array]:
        network = self.network(params)
        value, observed = self._data(self.expand(params), 1)[:2]
        return self._model_value(network) - value, self._gradient(network, observed)

    def derivatives(self, params: Array) -> Derivatives:
        network, metric = self.network(params), self.metric(params)
        value, observed, missing = self._data(self.expand(params), 2)
        return Derivatives(
            self._model_value(network) - value,
            self._gradient(network, observed),
            IndefiniteHessian(metric - missing[np.ix_(self.free, self.free)], metric),
        )

    def metric(self, params: Array) -> Array:
        """The complete-data information, with the curvature of the barrier and the prior."""
        family, network = self.family, self.network(params)
        metric = sum(share * family.information(source) for share, source in self._strata(network))
        metric += _BARRIER * family.barrier_hessian(network) + family.prior_hessian(network)
        return metric[np.ix_(self.free, self.free)]

    def _model_value(self, network: Network) -> float:
        penalty = self.family.shape.penalty(network.central)
        normalizer = sum(share * source.log_normalizer for share, source in self._strata(network))
        return normalizer + _BARRIER * self.family.barrier(network) + penalty

    def _gradient(self, network: Network, observed: Array) -> Array:
        family = self.family
        model = sum(share * family.expected(source) for share, source in self._strata(network))
        model += _BARRIER * family.barrier_gradient(network)
        return (model + family.prior_gradient(network) - observed)[self.free]


@dataclass(frozen=True, eq=False)
class MomentObjective(_Objective):
    """Minus the log-likelihood were s and m observed: convex, and set by the mean statistics."""

    observed: Array

    def _data(self, full: Array, order: int) -> tuple[Any, ...]:
        return float(full @ self.observed), self.observed, np.zeros((len(full), len(full)))


@dataclass(frozen=True, eq=False)
class JointObjective(_Objective):
    """Minus the joint log-likelihood of a block."""

    block: Block

    def on(self, block: Block) -> JointObjective:
        """The same objective on other rows."""
        return replace(self, block=block)

    @cached_property
    def _totals(self) -> Array:
        return self.block.outcome.sum(axis=1)

    def _strata(self, network: Network) -> list[tuple[Any, Network]]:
        return self.family.strata(network, self._totals / self._totals.sum())

    def _data(self, full: Array, order: int) -> tuple[Any, ...]:
        def terms(block: Block) -> tuple[Any, ...]:
            evidence = Evidence(self.family, full, block)
            derivatives = (evidence.observed, evidence.missing)[:order]
            return block.outcome.sum(), evidence.value, *(compute() for compute in derivatives)

        total, *sums = in_blocks(self.block).map_reduce(terms)
        return tuple(value / total for value in sums)
