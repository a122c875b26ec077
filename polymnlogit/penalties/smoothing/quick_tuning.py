"""Strengths for prediction, at a cost that grows only in step with the classes.

The prior is ½ Σ λ (r·Bₖ)², over some rows r by the features and the classes' centred coefficients
Bₖ. The strengths λ are chosen in two stages, both from the `ClassBlocks`.

1. Fellner and Schall's update sets λ = edf / Σ (r·Bₖ)², where the marginal likelihood is level. See
   Wood and Fasiolo (2017), "A generalized Fellner-Schall method for smoothing parameter
   optimization with application to Tweedie location, scale and shape models". One term says little
   of its own strength. So each gets one more degree of freedom, at the common strength of its kind.
2. Laplace's approximation shrinks too much where the classes are nearly separable. So all the
   strengths are halved together, for as long as that clearly lowers the leave-one-out loss.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.optimize.newton import Iteration
from polymnlogit.numerics.solvers.by_products import Evaluated, Features, NewtonByProducts
from polymnlogit.penalties.smoothing.class_blocks import ClassBlocks

_PSEUDO_DF = 1.0
_WEAKEST, _STRONGEST = 1e-4, 1e7
_LONGEST_CHANGE = 20.0  # the greatest factor by which one round changes a strength
_MOST_ROUNDS = 12
# The rounds end when they move the terms' degrees of freedom by less than this share of the total.
_SETTLED = 0.03
# A halving must lower the leave-one-out loss by this share, which noise seldom does.
_CLEAR_GAIN = 0.02
_MOST_HALVINGS = 8
# Between changes of the strengths, a fit stops when its decrement is this share of its value.
_ROUGHLY = 1e-2
_MOST_ROUGH_STEPS = 10

Observer = Callable[[Iteration], None]


class FeaturePrior(NamedTuple):
    """A prior that is the same in every class. Its rows must be independent."""

    rows: sparse.csr_array  # (rows, features)
    groups: Array  # each row's strength
    kinds: Array  # each strength's kind, as a number

    def matrix(self, strengths: Array) -> sparse.csr_array:
        return sparse.csr_array(self.rows.T @ (self.rows * strengths[self.groups, None]))


class QuickFit(NamedTuple):
    """Coefficients that are near their best for these strengths, and the blocks there."""

    strengths: Array
    blocks: ClassBlocks

    @property
    def coefficients(self) -> Array:
        return self.blocks.coefficients


@dataclass(frozen=True)
class QuickTuner:
    """Fits a softmax with every feature in every class, under a `prior`."""

    rows: Rows[Block]
    mass: float
    prior: FeaturePrior
    observe: Observer

    def at(self, strengths: Array, coefficients: Array) -> QuickFit:
        penalty = self.prior.matrix(strengths).toarray()
        return QuickFit(strengths, ClassBlocks.at(self.rows, coefficients, penalty))

    def by_marginal_likelihood(self, fit: QuickFit) -> QuickFit:
        """Do stage 1, from any fit."""
        fit, edf = self._refit(fit.strengths, fit), np.full(len(fit.strengths), np.inf)
        for _ in range(_MOST_ROUNDS):
            before, edf = edf, np.bincount(self.prior.groups, self.edf_by_row(fit))
            if np.abs(edf - before).sum() < _SETTLED * max(edf.sum(), 1):
                break
            fit = self._refit(self._updated(fit, edf), fit)
        return fit

    def relaxed(self, fit: QuickFit) -> tuple[QuickFit, float]:
        """Do stage 2, and give the leave-one-out loss too."""
        loss = fit.blocks.left_out_loss(self.rows)
        for _ in range(_MOST_HALVINGS):
            weaker = self._refit(fit.strengths / 2, fit)
            if not (lower := weaker.blocks.left_out_loss(self.rows)) < (1 - _CLEAR_GAIN) * loss:
                break
            fit, loss = weaker, lower
        return fit, loss

    def finish(self, fit: QuickFit, tol: float, limit: int) -> tuple[Evaluated, str]:
        """Converge at the fit's strengths. Give the end, and the reason for stopping."""
        newton = self._newton(fit.strengths, fit.blocks)
        end, step, stop = newton.run(fit.coefficients, tol, limit, self.observe)
        return newton.evaluate(end.point + step) if stop == "converged" else end, stop

    def edf_by_row(self, fit: QuickFit) -> Array:
        """Give each row of the prior its K − 1 degrees of freedom, less λ r V rᵀ."""
        rows, n_contrasts = self.prior.rows, len(fit.coefficients) - 1
        variances = (rows * (rows @ fit.blocks.total_covariance)).sum(axis=1)
        return np.maximum(n_contrasts - fit.strengths[self.prior.groups] * variances, 1e-12)

    def _updated(self, fit: QuickFit, edf: Array) -> Array:
        prior, old = self.prior, fit.strengths
        squares = np.bincount(prior.groups, np.square(prior.rows @ fit.coefficients.T).sum(axis=1))
        common_variance = np.bincount(prior.kinds, squares) / np.bincount(prior.kinds, edf)
        variance = (squares + _PSEUDO_DF * common_variance[prior.kinds]) / (edf + _PSEUDO_DF)
        new = np.clip(1 / variance, old / _LONGEST_CHANGE, old * _LONGEST_CHANGE)
        return np.clip(new, _WEAKEST, _STRONGEST)

    def _refit(self, strengths: Array, fit: QuickFit) -> QuickFit:
        """Move to other strengths. The old blocks are near enough to precondition the steps."""
        newton = self._newton(strengths, fit.blocks)
        here = newton.evaluate(fit.coefficients)
        for _ in range(_MOST_ROUGH_STEPS):
            step = newton.step(here, accuracy=0.1)
            decrement = -float(np.vdot(here.gradient, step))
            here, length = newton.along(here, step)
            if decrement < _ROUGHLY * here.value:
                break
        self.observe(Iteration(here.point, here.value, decrement, length))
        return self.at(strengths, here.point)

    def _newton(self, strengths: Array, blocks: ClassBlocks) -> NewtonByProducts:
        penalty = self.prior.matrix(strengths)
        return NewtonByProducts(
            Features(self.rows), lambda b: (penalty @ b.T).T, lambda _: blocks.solve, self.mass
        )
