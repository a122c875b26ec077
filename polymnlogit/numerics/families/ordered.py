"""Families for ordered classes: what all share, and the adjacent and the sequential kind.

Between K ordered classes lie K − 1 *cuts*. Cut k has the linear predictor ηₖ = x′βₖ − τₖ, which
rises with the chance of the classes above it. The kinds differ in which odds that is the logarithm
of. See Agresti (2010), Analysis of Ordinal Categorical Data, chapters 3 and 4.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from scipy import linalg
from scipy.special import expit, log_expit

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.curvature import Curvature, PairCurvature
from polymnlogit.numerics.families.base import Family, RowTerms, with_first_exponent
from polymnlogit.numerics.families.softmax import Softmax

# The share of an average class that each one gains for the start, since a fold may lack a class.
_PADDING = 1e-4


class OrderedFamily(Family):
    """It has K exponents, and unless a subclass says otherwise ηₖ = qₖ − q₀."""

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_exponents = n_classes

    @property
    def n_cuts(self) -> int:
        return self.n_classes - 1

    @property
    def cut_pairs(self) -> list[tuple[int, int]]:
        """For each cut, the two exponents whose difference is its η."""
        return [(cut, 0) for cut in range(1, self.n_classes)]

    @property
    def cut_contrasts(self) -> Array:
        """The matrix (cuts, exponents) that gives η from q."""
        above, below = np.eye(self.n_exponents)[np.transpose(self.cut_pairs)]
        return above - below

    @property
    def cut_loadings(self) -> Array:
        """Its inverse, with q₀ = 0: how often each cut's η enters each exponent."""
        inverse = np.linalg.inv(self.cut_contrasts[:, 1:]).T
        return np.pad(np.rint(inverse).astype(int), [(0, 0), (1, 0)])

    @property
    def penalty_contrasts(self) -> Array:
        """A slope's mean over the cuts, and its `departure_contrasts`.

        Their squares add up to half the mean of βₖ², as a logit's do with two classes.
        """
        mean = self.cut_contrasts.mean(axis=0) / math.sqrt(2)
        return np.vstack([mean, self.departure_contrasts])

    @property
    def departure_contrasts(self) -> Array:
        return linalg.helmert(self.n_cuts) @ self.cut_contrasts / math.sqrt(2 * self.n_cuts)


def padded_shares(class_totals: Array) -> Array:
    """The classes' shares, none of them zero."""
    totals = class_totals + _PADDING * class_totals.mean()
    return totals / totals.sum()


def binary_rows(block: Block, rising: Array, falling: Array) -> Block:
    """Rows of a softmax, each with two available classes, that constrain one cut of one row.

    A direction of recession may not lower η where `rising` (cuts, rows), nor raise it where
    `falling`.
    """
    sides, cuts, rows = np.nonzero([falling, rising])
    available = np.arange(len(rising) + 1)[:, None] == cuts + 1
    available[0] = True
    outcome = (sides * (cuts + 1)).astype(np.int16)
    return Block(block.features.take(rows), outcome, available=available)


class Adjacent(OrderedFamily, Softmax):
    """log(Pₖ / Pₖ₋₁) = ηₖ. That is a softmax whose exponents are partial sums of η."""

    @property
    def cut_pairs(self) -> list[tuple[int, int]]:
        return [(cut, cut - 1) for cut in range(1, self.n_classes)]


class Sequential(OrderedFamily):
    """A row that has reached cut k passes it with the odds exp ηₖ: K − 1 binary logits."""

    has_log_odds = True

    @property
    def _passed(self) -> Array:
        """(classes, cuts): whether a class lies above a cut."""
        return np.tri(self.n_classes, self.n_cuts, -1)

    @property
    def _stopped(self) -> Array:
        """(classes, cuts): whether a class lies just below a cut."""
        return np.eye(self.n_classes, self.n_cuts)

    def log_probabilities(self, exponents: Array) -> Array:
        linear = exponents[1:] - exponents[0]
        return self._passed @ log_expit(linear) + self._stopped @ log_expit(-linear)

    def jacobian(self, exponents: Array) -> Array:
        linear = exponents[1:] - exponents[0]
        slopes = self._passed[..., None] * expit(-linear) - self._stopped[..., None] * expit(linear)
        return with_first_exponent(slopes, axis=1)

    def jacobian_rate(self, exponents: Array, rates: Array) -> Array:
        linear, reached = exponents[1:] - exponents[0], self._passed + self._stopped
        changes = -expit(linear) * expit(-linear) * (rates[1:] - rates[0])
        return with_first_exponent(reached[..., None] * changes, axis=1)

    def terms(self, exponents: Array, block: Block) -> RowTerms:
        linear = exponents[1:] - exponents[0]
        targets = block.weighted(block.targets(self.n_classes))
        passing, stopping = self._passed.T @ targets, targets[:-1]
        log_passes = log_expit(linear)
        loss = -np.vdot(passing, log_passes) - np.vdot(stopping, log_expit(-linear))
        passes, stops = np.exp(log_passes), expit(-linear)
        residuals = with_first_exponent(stopping * passes - passing * stops)
        weights = (passing + stopping) * passes * stops
        # The pairs (0, k) come first among all the pairs.
        curvature = partial(PairCurvature, weights, self.n_exponents, np.arange(self.n_cuts))
        return RowTerms(block, float(loss), residuals, curvature)

    def curvature(self, exponents: Array, block: Block) -> Curvature:
        return self.terms(exponents, block).curvature()

    def residuals(self, exponents: Array, block: Block) -> Array:
        return self.terms(exponents, block).residuals

    def start(self, class_totals: Array) -> Array:
        shares = padded_shares(class_totals)
        return np.append(0, np.log(self._passed.T @ shares / shares[:-1]))

    def recession_constraints(self, block: Block) -> Block:
        observed = block.observed(self.n_classes)
        return binary_rows(block, self._passed.T @ observed > 0, observed[:-1])

    def curvature_bound(self, exponents: Array, block: Block) -> float:
        return 1.0
