"""A family: the one part of a model that knows its likelihood.

Every model here gives each row a few *exponents* q, which are linear in the parameters. A family
turns those into the probabilities P of the classes. Fitting, penalties, covariances and commands
are written against this class, so a new model needs only a new family.

Only the differences among a row's exponents may matter. A family that needs K − 1 free numbers
therefore takes K exponents, and measures from the first, which the model holds at zero.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import linalg

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.curvature import Curvature, PairCurvature
from polymnlogit.numerics.totals import Totals

# An exponent this far from the first stands for an infinite one.
_FAR = 500.0


class RowTerms(NamedTuple):
    """The loss of a block and its derivatives by the exponents."""

    rows: Block  # to which the rest belongs: the block, or as much of it as adds anything
    loss: float
    residuals: Array  # the first derivatives, (exponents, rows)
    curvature: Callable[[], Curvature]  # the second, which are computed only if they are needed


class Family(ABC):
    """A subclass must give log P and two of its derivatives. The rest has defaults.

    A row with weight w and targets y has the loss −w Σₖ yₖ log Pₖ, so its `residuals` follow from
    the `jacobian`, and its `curvature` from the `jacobian_rate`.

    It sees arrays only, with the rows last, and holds no data, so it can go to Dask's workers.
    """

    # Whether the loss is convex, with no negative pair weight. Otherwise fits find a local minimum.
    is_convex: ClassVar[bool] = True
    # Whether log odds are differences of exponents. Firth's penalty, the elastic net, odds ratios
    # and several short cuts rest on that.
    is_softmax: ClassVar[bool] = False
    # Whether the exponents are log odds, of classes or their parts, so that exp(coef) is a ratio.
    has_log_odds: ClassVar[bool] = False

    def __init__(self, n_classes: int, n_exponents: int) -> None:
        self.n_classes, self.n_exponents = n_classes, n_exponents

    @property
    def name(self) -> str:
        """Two families of one name give the same probabilities for the same exponents."""
        return "softmax" if self.is_softmax else type(self).__name__

    @property
    def has_one_minimum(self) -> bool:
        """Whether this member's loss is convex, though that of others in the family may not be."""
        return self.is_convex

    @abstractmethod
    def log_probabilities(self, exponents: Array) -> Array:
        """log P, as (classes, rows)."""

    @abstractmethod
    def jacobian(self, exponents: Array) -> Array:
        """∂ log Pₖ / ∂qⱼ, as (classes, exponents, rows)."""

    @abstractmethod
    def jacobian_rate(self, exponents: Array, rates: Array) -> Array:
        """Σᵢ rᵢ ∂² log Pₖ / ∂qⱼ∂qᵢ: the `jacobian`'s slope along `rates` r (exponents, rows)."""

    def exponents(self, coefficients: Array, block: Block) -> Array:
        """Those of a block, with its offsets, for the features' coefficients."""
        return block.exponents(coefficients)

    def predict(self, coefficients: Array, block: Block) -> Array:
        """log P on a block."""
        return self.log_probabilities(self.exponents(coefficients, block))

    def contrast_slopes(self, exponents: Array, contrasts: Array) -> Array:
        """∂ Σₖ cₖ log Pₖ / ∂q, for contrasts c (classes, rows) that sum to zero in each row."""
        return np.einsum("kn,kjn->jn", contrasts, self.jacobian(exponents))

    # The loss is −Σ w y log P, for the weights w and targets y, unless a family has another.

    @property
    def is_likelihood(self) -> bool:
        """Whether the loss is minus the log-likelihood."""
        return True

    def loss(self, exponents: Array, block: Block) -> float:
        return float(self.row_losses(exponents, block).sum())

    def row_losses(self, exponents: Array, block: Block) -> Array:
        """−w Σ y log P in each row."""
        targets = block.weighted(block.targets(self.n_classes))
        return -(targets * np.where(targets > 0, self.log_probabilities(exponents), 0)).sum(axis=0)

    def residuals(self, exponents: Array, block: Block) -> Array:
        """∂ loss / ∂q in every row, as (exponents, rows)."""
        targets = block.weighted(block.targets(self.n_classes))
        return -np.einsum("kn,kjn->jn", targets, self.jacobian(exponents))

    def curvature(self, exponents: Array, block: Block) -> Curvature:
        """The pair weights −∂² loss / ∂qⱼ∂qₖ, for j < k.

        Only differences of exponents matter, so the Hessian's columns sum to zero, and these
        give its diagonal too.
        """
        targets, weights = block.weighted(block.targets(self.n_classes)), []
        for j, unit in enumerate(np.eye(self.n_exponents)[:-1]):
            rate = self.jacobian_rate(exponents, np.broadcast_to(unit[:, None], exponents.shape))
            weights.append(np.einsum("kn,kjn->jn", targets, rate[:, j + 1 :]))
        return PairCurvature(np.vstack(weights), self.n_exponents)

    def terms(self, exponents: Array, block: Block) -> RowTerms:
        """The loss, residuals and curvature together, for a family that can share their work."""
        loss, residuals = self.loss(exponents, block), self.residuals(exponents, block)
        return RowTerms(block, loss, residuals, partial(self.curvature, exponents, block))

    def quick_sums(
        self, rows: Rows[Block], coefficients: Array, totals: Totals, varying: Array
    ) -> tuple[float, Array] | None:
        """The loss and its gradient by the coefficients, if there is a quick and rough way."""
        return None

    # Where to start, what to penalise, and when there is no estimate.

    def start(self, class_totals: Array) -> Array:
        """Exponents at which every class is possible, for the intercepts to start from."""
        return np.zeros(self.n_exponents)

    @property
    def penalty_contrasts(self) -> Array:
        """The contrasts (count, exponents) among the slopes that a penalty shrinks.

        By default they are orthonormal, so that no exponent is special, not even the reference.
        """
        return linalg.helmert(self.n_exponents)

    @property
    def departure_contrasts(self) -> Array:
        """The last of those, if they measure departures from parallel slopes."""
        return np.empty((0, self.n_exponents))

    @property
    def intercept_contrasts(self) -> Array:
        """Those among the exponents' means that ridge shrinks too. Usually there are none."""
        return np.empty((0, self.n_exponents))

    @property
    def has_recession_constraints(self) -> bool:
        return type(self).recession_constraints is not Family.recession_constraints

    def recession_constraints(self, block: Block) -> Block:
        """Recode a block as rows of a softmax that has the same directions of recession.

        Those are the directions in which the exponents can go for ever without raising the loss.
        Whether an estimate exists depends on those directions alone. So a family that gives this
        gets the softmax's proof of existence, and one that does not is "not checked".
        """
        raise NotImplementedError

    def preferred_constraints(self, block: Block) -> Block:
        """`recession_constraints`, and any more that a direction must meet to predict sensibly."""
        return self.recession_constraints(block)

    def curvature_bound(self, exponents: Array, block: Block) -> float:
        """The C of `separation/certificate.py`, with which most fits prove their own existence."""
        return math.inf

    def in_the_limit(self, direction: Array, tie: float, block: Block) -> Block:
        """The block as it is infinitely far along a direction of recession (exponents, features).

        Each exponent that leaves the first behind, or falls behind it, is put far away for good.
        A move below the share `tie` of its terms is rounding.
        """
        moves, sizes = block.change(direction), block.term_sizes(direction)
        moves = moves - moves[0]
        offset = _FAR * np.sign(moves) * (np.abs(moves) > tie * (sizes + sizes[0]))
        return replace(block, offset=offset if block.offset is None else offset + block.offset)

    def vanishing_classes(
        self, coefficients: Array, direction: Array, tie: float, block: Block
    ) -> Array:
        """Where a probability goes to zero from these coefficients on, as (classes, rows)."""
        return self.predict(coefficients, self.in_the_limit(direction, tie, block)) < -_FAR / 2


def with_first_exponent(derivatives: Array, axis: int = 0) -> Array:
    """Derivatives by all exponents, from those by the others less the first, along an axis."""
    return np.concatenate([-derivatives.sum(axis, keepdims=True), derivatives], axis)
