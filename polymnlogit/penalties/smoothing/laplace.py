"""The next strengths of a Gaussian prior, from one fit and without another pass over the rows.

Minus the log of the marginal likelihood is, by Laplace's approximation,

    penalised loss + ½ log det(H + Σ λS) − ½ log pseudo-det(Σ λS).

With the loss held to its quadratic expansion, that is a function of the strengths alone. Minimising
it and fitting in turn ends where Fellner and Schall's updates do, in fewer rounds. See Wood
and Fasiolo (2017), "A generalized Fellner-Schall method for smoothing parameter optimization with
application to Tweedie location, scale and shape models".

That leaves out how H changes with the strengths, which shrinks the variance of small clusters too
far. So a strength can be `exact`, and allow for it. The others do not: near separation the exact
criterion rewards a vanishing H, and gives steep fits that predict badly.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.linear import cholesky_root, unit_rows
from polymnlogit.numerics.quadratic import QuadraticTerm

# A slope this small, by log strength, leaves a strength right to about three digits.
SETTLED = 1e-4
# One expansion is trusted for this change of each log strength.
_REACH = 6.0
_LONGEST_STEP, _MOST_STEPS, _MOST_HALVINGS = 3.0, 12, 8
# Unit rows that leave less than this new depend on the others.
_DEPENDENT = 1e-7
_SURELY_INDEPENDENT = 1e10  # a condition of their products that spares the SVD


class Prior(NamedTuple):
    """The penalty ½ Σ λ (a·θ + b)² over the rows of `term`. `groups` gives each row's strength."""

    term: QuadraticTerm
    groups: Array
    exact: Array | None = None  # the rows whose strengths allow for the change of H

    def at(self, strengths: Array) -> QuadraticTerm:
        roots = np.sqrt(strengths)[self.groups]
        matrix = self.term.matrix * roots[:, None]
        return QuadraticTerm(
            matrix.tocsr() if sparse.issparse(matrix) else matrix, roots * self.term.shift
        )


class LocalQuadratic(NamedTuple):
    """A function of the log strengths, with its derivatives."""

    value: float
    gradient: Array
    hessian: Array


class Rescaled(NamedTuple):
    """The normal distribution of the prior's rows after a change of the strengths."""

    rise: float  # of −log(its normalising constant)
    covariance: Any  # by level, its root
    mean: Array
    pushed: Array


def row_span(prior: Prior, strengths: Array, cov_root: Array) -> Array | None:
    """A basis of the values that the prior's rows can take together. None if they can take any."""
    whitened = prior.at(strengths).matrix @ cov_root
    lengths = np.linalg.norm(whitened, axis=1)
    unit = unit_rows(whitened)
    if cholesky_root(unit @ unit.T, _SURELY_INDEPENDENT) is not None:
        return None
    left, singular, _ = np.linalg.svd(unit, full_matrices=False)
    return (lengths / np.sqrt(strengths)[prior.groups])[:, None] * left[:, singular > _DEPENDENT]


@dataclass(frozen=True)
class _Gaussian:
    """The prior's rows, each times the root of its strength, under some normal distribution."""

    covariance: Array
    mean: Array
    # Their covariance with the linear part of ½ log det, which is how far that pushes their mean.
    pushed: Array

    def rescaled(self, factors: Array) -> Rescaled:
        """With each row's strength times a factor, by Woodbury's identity."""
        excess = factors - 1
        matrix = self.covariance * excess + np.eye(len(factors))
        factorised = linalg.lu_factor(matrix, check_finite=False)
        right = np.column_stack([self.mean, self.pushed, self.covariance])
        solved = linalg.lu_solve(factorised, right, check_finite=False)
        rise = (self.mean / 2 - self.pushed) @ (excess * solved[:, 0])
        rise += np.log(np.abs(np.diag(factorised[0]))).sum() / 2
        return Rescaled(float(rise), solved[:, 2:], solved[:, 0], solved[:, 1])

    def derivatives(self, change: Array, members: Array) -> LocalQuadratic:
        """Of that rise, by the log strengths. `members` is (strengths, rows)."""
        factors, rise = np.exp(change @ members), 0.0
        covariance, mean, pushed = self.covariance, self.mean, self.pushed
        if change.any():
            rise, covariance, mean, pushed = self.rescaled(factors)
        gradient = members @ (factors * (mean * (mean / 2 - pushed) + np.diag(covariance) / 2))
        cross = np.outer(mean, pushed - mean / 2)
        second = covariance * (cross + cross.T - covariance / 2)
        scaled = members * factors
        return LocalQuadratic(rise, gradient, scaled @ second @ scaled.T + np.diag(gradient))


@dataclass(frozen=True)
class Expansion:
    """Minus the log of the marginal likelihood near a fit, as a function of the log strengths.

    With a quadratic loss the posterior is normal, about `point`, with the covariance (H + Σ λS)⁻¹
    that is `cov_root` times its transpose. The marginal likelihood is the posterior's normalising
    constant over the prior's. New strengths change both only through the prior's rows, so all the
    work is on the distribution of those rows.

    `span` is the prior's `row_span`. `log_det_slope`, which exact strengths need, is the gradient
    of ½ log det(H + Σ λS) by θ.
    """

    prior: Prior
    strengths: Array
    point: Array
    cov_root: Array
    span: Array | None = None
    log_det_slope: Array | None = None

    @cached_property
    def _term(self) -> QuadraticTerm:
        return self.prior.at(self.strengths)

    @cached_property
    def whitened(self) -> Array:
        """(rows, parameters): the prior's rows times `cov_root`."""
        return self._term.matrix @ self.cov_root

    @cached_property
    def _members(self) -> Array:
        return (self.prior.groups == np.arange(len(self.strengths))[:, None]) * 1.0

    @property
    def _mean_and_pushed(self) -> tuple[Array, Array]:
        mean = self._term.matrix @ self.point + self._term.shift
        pushed = np.zeros(len(mean))
        if self.log_det_slope is not None:
            pushed = self.whitened @ (self.log_det_slope @ self.cov_root) * self.prior.exact
        return mean, pushed

    @cached_property
    def _posterior(self) -> _Gaussian:
        return _Gaussian(self.whitened @ self.whitened.T, *self._mean_and_pushed)

    @cached_property
    def _before_data(self) -> _Gaussian | None:
        """The prior itself, if its rows are dependent. Otherwise each row adds ½ log λ."""
        if self.span is None:
            return None
        basis = np.linalg.qr(np.sqrt(self.strengths)[self.prior.groups, None] * self.span)[0]
        fixed = self._term.shift - basis @ (self._term.shift @ basis)
        return _Gaussian(basis @ basis.T, fixed, 0 * fixed)

    @cached_property
    def shrinkage(self) -> Array:
        """The degrees of freedom that each of the prior's rows takes away."""
        return np.einsum("ij,ij->i", self.whitened, self.whitened)

    def derivatives(self, change: Array) -> LocalQuadratic:
        """The rise of the criterion with this change of the log strengths."""
        after, before = self._posterior.derivatives(change, self._members), self._before_data
        if before is not None:
            prior = before.derivatives(change, self._members)
        else:
            half_ranks = self._members.sum(axis=1) / 2
            prior = LocalQuadratic(float(half_ranks @ change), half_ranks, 0 * after.hessian)
        return LocalQuadratic(
            after.value - prior.value,
            after.gradient - prior.gradient,
            after.hessian - prior.hessian,
        )

    def point_after(self, change: Array) -> Array:
        """Where the fit should move to."""
        factors = np.exp(change)[self.prior.groups]
        mean = self._posterior.rescaled(factors).mean
        return self.point - self.cov_root @ (((factors - 1) * mean) @ self.whitened)

    def best_change(self, weakest: Array) -> Array:
        """Of the log strengths, by Newton's method. All zero once they are settled."""
        change = np.zeros(len(self.strengths))
        low = np.clip(np.log(weakest / self.strengths), -_REACH, 0)
        here = self.derivatives(change)
        for count in range(_MOST_STEPS):
            free = _unsettled(here, SETTLED / (4 if count else 1))
            free &= np.where(here.gradient > 0, change > low + 1e-9, change < _REACH)
            if not free.any():
                break
            step = _newton_step(here, free)
            for _ in range(_MOST_HALVINGS):
                tried = np.clip(change + step, low, _REACH)
                if (there := self.derivatives(tried)).value < here.value:
                    break
                step /= 2
            else:
                break
            change, here = tried, there
        return change


def _unsettled(derivatives: LocalQuadratic, tolerance: float) -> Array:
    """The criterion is flat near an infinite strength, which is no minimum if it is concave."""
    leaving = (derivatives.gradient > tolerance / 1000) & (np.diag(derivatives.hessian) < 0)
    return (np.abs(derivatives.gradient) > tolerance) | leaving


def _newton_step(derivatives: LocalQuadratic, free: Array) -> Array:
    """Downhill also where the criterion is concave."""
    gradient = derivatives.gradient[free]
    # The added curvature bounds the steps of strengths on which the criterion is straight.
    curvatures, directions = np.linalg.eigh(derivatives.hessian[np.ix_(free, free)])
    parts = gradient @ directions
    curvatures = np.maximum(np.abs(curvatures), np.abs(parts) / _LONGEST_STEP + 1e-12)
    step = np.zeros(len(free))
    step[free] = -directions @ (parts / curvatures)
    # Toward an infinite strength it falls as exp(−log λ), where Newton's steps stay at 1.
    tail = (np.abs(step - 1) < 0.1) & (derivatives.gradient > -0.05)
    return np.where(tail, _LONGEST_STEP, step)
