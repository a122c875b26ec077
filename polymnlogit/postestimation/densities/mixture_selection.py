"""The mixtures behind the densities of a finished fit, with their size chosen by BIC."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures import starts as seeds
from polymnlogit.numerics.mixtures.gaussian import (
    Mixture,
    Shape,
    expectation_maximization,
    from_moments,
    in_blocks,
    moments,
)
from polymnlogit.numerics.mixtures.joint import Fitter
from polymnlogit.numerics.mixtures.joint_family import JointFamily
from polymnlogit.numerics.mixtures.subclasses import Subclasses

_STARTS = 4
# A gain a row far below what one more parameter costs in BIC.
_TOL = 1e-6
_NEWTON_PASSES = 100
_EM_PASSES = 500
# On more rows than this, passes are cut in proportion, but not below a twentieth. They start from
# the fit to a sample, and overlapping components would drift for minutes for no visible gain.
_MANY_ROWS = 25_000
# The search for a size ends after this many sizes that are no better.
_PATIENCE = 2


@dataclass(frozen=True, eq=False)
class Trial:
    """The density of the standardised variables for one number of components."""

    mixture: Mixture
    n_components: int
    n_parameters: int
    loglike: float  # a unit weight
    floored: bool
    converged: bool

    def bic(self, nobs: float) -> float:
        """The Bayesian information criterion."""
        return self.n_parameters * np.log(nobs) - 2 * nobs * self.loglike


def _passes(most: int, block: Block) -> int:
    return int(most * np.clip(_MANY_ROWS / len(block), 1 / 20, 1))


def fit_central(
    block: Block, coefficients: Array, subclasses: Subclasses, rng: np.random.Generator, count: int
) -> Trial:
    """The closed form: hold each subclass's row (b, w), and fit the central mixture."""
    family = JointFamily(len(block.dense()), count, subclasses, Shape())
    fitter = Fitter(family, rng, _TOL, _NEWTON_PASSES, held=coefficients)
    best = fitter.search(block, _STARTS, last_maxiter=_passes(_NEWTON_PASSES, block))[0]
    size = len(family.free(coefficients=False))
    return Trial(
        best.network.in_order().joint,
        count,
        size,
        best.loglike,
        best.floored,
        best.descent.converged,
    )


def fit_marginal(block: Block, rng: np.random.Generator, count: int) -> Trial:
    """An ordinary Gaussian mixture for the variables, whatever their class."""
    shape, components = Shape(), Subclasses((count,))
    mass = block.outcome.sum(axis=0)
    block = Block(block.dense(), np.array([mass, np.zeros_like(mass)]))
    size = count * shape.size(len(block.dense())) - 1

    def improve(start: Mixture, rows: Block) -> Trial:
        mixture, descent = expectation_maximization(
            in_blocks(rows),
            start,
            components,
            shape,
            tied=False,
            tol=_TOL,
            maxiter=_passes(_EM_PASSES, rows),
        )
        floored = bool(shape.binds(mixture).any())
        return Trial(mixture, count, size, -descent.history[-1, 0], floored, descent.converged)

    sample, trials = seeds.search_sample(block, rng), []
    for at in range(_STARTS if count > 1 else 1):
        points = sample.dense()
        allocation = seeds.split_classes(points, sample.outcome, components, rng, wild=at > 1)
        trials.append(improve(from_moments(moments(points, allocation), shape, tied=False), sample))
    best = max(trials, key=lambda trial: (not trial.floored, trial.loglike))
    if len(block) > seeds.SEARCH_ROWS:
        best = improve(best.mixture, block)
    return replace(best, mixture=best.mixture.take(np.argsort(-best.mixture.log_weights)))


def select(fit: Callable[[int], Trial], counts: Iterable[int], nobs: float) -> list[Trial]:
    """Try sizes in turn until they stop helping. The best comes first, then the others.

    A spike on tied values has any likelihood we please, so fits on the floor rank last.
    """
    trials: list[Trial] = []
    for count in counts:
        trials.append(fit(count))
        trials.sort(key=lambda trial: (trial.floored, trial.floored or trial.bic(nobs)))
        if count >= trials[0].n_components + _PATIENCE:
            break
    return trials
