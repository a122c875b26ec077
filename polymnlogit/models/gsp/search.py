"""The GSP's search from several starts, in a basis that is orthonormal on the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.models.options import StartOptions
from polymnlogit.models.subclasses import result_of_search
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.softmax import softmax
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.likelihood.penalised import Criterion
from polymnlogit.numerics.linear import CoefficientMap
from polymnlogit.numerics.mixtures import starts as seeds
from polymnlogit.numerics.mixtures.gaussian import in_blocks
from polymnlogit.numerics.mixtures.perceptron import Perceptron
from polymnlogit.numerics.mixtures.subclasses import softmax_information
from polymnlogit.numerics.optimize.nonconvex import FLAT, Descent, minimize
from polymnlogit.numerics.separation.conclusion import SolverResult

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
class OrthonormalLoss(Likelihood):
    """The features are orthonormal under the weights, and the outcome is the weighted targets.

    The parameters are the coefficients of all subclasses but the first.
    """

    family: Perceptron

    @staticmethod
    def of(family: Perceptron, block: Block) -> OrthonormalLoss:
        count, width = family.n_exponents, block.n_features
        matrix = sparse.eye_array(count * width, format="csr")[:, width:]
        after_first = CoefficientMap(matrix, np.zeros(count * width), (count, width))
        return OrthonormalLoss(family, in_blocks(block), after_first)

    @cached_property
    def block(self) -> Block:
        return Block.concatenate(self.rows.collect())

    @cached_property
    def squared_change(self) -> Array:
        return self.mass * np.eye(self.size)

    def _subclass_probabilities(self, point: Array, block: Block) -> Array:
        return softmax(block.change(self.coefficient_map.coefficients(point)))

    def complete_information(self, point: Array) -> Array:
        """The information that there would be if each row's subclass were observed."""

        def information(block: Block) -> Array:
            shares = self._subclass_probabilities(point, block)
            return softmax_information(shares, block.outcome.sum(axis=0), block.dense())

        return self.coefficient_map.chain_rule_twice(self.rows.map_reduce(information))

    def shares(self, point: Array) -> Array:
        """Each subclass's mean probability over the rows."""
        shares = self._subclass_probabilities(point, self.block)
        return shares @ self.block.outcome.sum(axis=0) / self.mass

    def diverges(self, point: Array) -> bool:
        """Whether the cost is approached, not attained: the weights are on their way to infinity.

        Saturated outputs alone do not show it, as a minimum may hold them. The cost must also
        be flat, or still draw Newton's method onwards.
        """
        if np.linalg.eigvalsh(self.complete_information(point))[0] > _SATURATED * self.mass:
            return False
        here = self.derivatives(point)
        curvatures, axes = np.linalg.eigh(here.hessian.matrix)
        if curvatures[0] <= FLAT * curvatures[-1]:
            return True
        step = self.coefficient_map.change(axes @ (here.gradient @ axes / curvatures))
        return bool(np.abs(self.block.change(step)).max() > _STILL_MOVING)


@dataclass(frozen=True)
class SubclassSearch:
    """A `Search`. Its results have no covariance yet."""

    limits: StartOptions
    rng: np.random.Generator
    advance: Callable[[float], None]

    def __call__(self, objective: Any, pilot: Array | None) -> SolverResult:
        """Keep the best start. A `pilot` replaces the last. Among ties, finite weights win."""
        loss: OrthonormalLoss = objective.likelihood
        sample = seeds.search_sample(loss.block, self.rng)
        small = objective.on_rows(in_blocks(sample), sample.outcome.sum() / loss.mass)
        count = 1 if loss.family.has_one_minimum else self.limits.n_starts
        count -= pilot is not None
        starts = [self._start(small.likelihood, wild=at > 0) for at in range(count)]
        ends = [self._descend(small, at) for at in (starts if pilot is None else [*starts, pilot])]
        values = np.array([descent.history[-1, 0] for _, descent in ends]) * loss.mass / small.mass

        tied = [ends[at] for at in tied_for_best(values, loss.mass)]
        point, descent = min(tied, key=lambda end: _diverges(small, end[0]))
        if len(loss.block) > seeds.SEARCH_ROWS:
            point, descent = self._descend(objective, point)
        point = _largest_first(loss, point)
        if _diverges(objective, point):
            descent = replace(descent, reason="diverged")
        return result_of_search(point, None, descent, objective.penalty(point)[0], values)

    def _descend(self, objective: Criterion, start: Array) -> tuple[Array, Descent]:
        tol, maxiter = self.limits.tol, self.limits.maxiter
        return minimize(objective, start, tol=tol, maxiter=maxiter, advance=self.advance)

    def _start(self, loss: OrthonormalLoss, *, wild: bool) -> Array:
        """Divide each class at random, and regress the log odds of that on the features."""
        points, subclasses = loss.block.dense(), loss.family.subclasses
        allocation = seeds.split_classes(
            points, loss.block.outcome, subclasses, self.rng, wild=wild
        )
        # Scaled by the number of subclasses, least squares is about Newton's first step from zero.
        coefficients = len(subclasses) * allocation @ points.T / loss.mass
        start = (coefficients[1:] - coefficients[0]).ravel()
        if loss.family.is_likelihood:
            return start
        warm = replace(loss, family=Perceptron(subclasses))
        return minimize(warm, start, tol=0.0, maxiter=_WARM_STEPS)[0]


def tied_for_best(values: Array, mass: float) -> list[int]:
    """The starts that ended where the best one did, the lowest first."""
    return [
        at for at in np.argsort(values, kind="stable") if values[at] <= values.min() + _TIE * mass
    ]


def _diverges(objective: Any, point: Array) -> bool:
    return not objective.is_penalised and objective.diverges(point)


def _largest_first(loss: OrthonormalLoss, point: Array) -> Array:
    """The same fit with each class's subclasses in order of size, so that all starts agree."""
    order = loss.family.subclasses.by_size(loss.shares(point))
    coefficients = loss.coefficient_map.coefficients(point)[order]
    return (coefficients[1:] - coefficients[0]).ravel()
