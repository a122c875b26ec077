"""A family's probabilities P, or their logarithms, with their Jacobian by the exponents q.

Averages need that Jacobian (classes, exponents) summed over the rows. Only its distinct *entries*
are summed, and the whole matrix is made from them at the end.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import NEVER, Block
from polymnlogit.numerics.curvature import class_pairs
from polymnlogit.numerics.families.base import Family
from polymnlogit.numerics.families.softmax import Softmax, log_softmax, softmax
from polymnlogit.numerics.linear import slices

# Numbers in a temporary array that stays in the processor's cache.
_IN_CACHE = 2**17
# Exponents that differ by less than this have exponentials whose squares are safe to divide by.
_MODERATE = 100


class ScaleSlopes(NamedTuple):
    """What happens in each row when the exponents change at given rates, one for each variable."""

    slopes: Array  # of P or log P, (classes, variables, rows)
    entries: Array  # (entries, rows)
    entry_rates: Array  # (entries, variables, rows)


@dataclass(frozen=True)
class ProbabilityScale:
    """Every element of the Jacobian is an entry. With J that of log P, that of P is P J."""

    family: Family
    log: bool = False

    @property
    def n_classes(self) -> int:
        return self.family.n_classes

    @property
    def n_entries(self) -> int:
        return self.n_classes * self.family.n_exponents

    def values(self, exponents: Array) -> Array:
        """P or log P, as (classes, rows)."""
        logs = self.family.log_probabilities(exponents)
        return logs if self.log else np.exp(logs)

    def values_and_entries(self, exponents: Array) -> tuple[Array, Array]:
        values, jacobian = self.values(exponents), self.family.jacobian(exponents)
        jacobian = jacobian if self.log else jacobian * values[:, None]
        return values, jacobian.reshape(self.n_entries, -1)

    def slopes(self, exponents: Array, rates: Array) -> ScaleSlopes:
        """For the exponents' `rates` r (exponents, variables, rows).

        log P changes at u = J r, so P changes at P u, and P J at P (u J + J′).
        """
        jacobian = self.family.jacobian(exponents)
        slopes = np.einsum("kjn,jvn->kvn", jacobian, rates)
        by_variable = [self.family.jacobian_rate(exponents, r) for r in rates.swapaxes(0, 1)]
        jacobian_rates = np.stack(by_variable, axis=2)
        if not self.log:
            shares = self.values(exponents)[:, None]
            jacobian_rates = jacobian_rates + slopes[:, None] * jacobian[:, :, None]
            slopes, jacobian = shares * slopes, shares * jacobian
            jacobian_rates *= shares[:, None]
        entry_rates = jacobian_rates.reshape(self.n_entries, *rates.shape[1:])
        return ScaleSlopes(slopes, jacobian.reshape(self.n_entries, -1), entry_rates)

    @cached_property
    def _to_jacobian(self) -> sparse.csr_array:
        """From the entries to the flattened Jacobian."""
        return sparse.eye_array(self.n_entries, format="csr")

    def gradients(
        self, entries: Array, quantity: Array, feature: Array, shape: tuple[int, int]
    ) -> sparse.csr_array:
        """Derivatives (quantities × classes, exponents × features) by the coefficients.

        Each column of `entries` is a sum of entries times a `feature`, for a `quantity`. `shape`
        says how many quantities and features there are.
        """
        (n_quantities, n_features), n_exponents = shape, self.family.n_exponents
        k, j = np.divmod(np.arange(self.n_classes * n_exponents)[:, None], n_exponents)
        places = (quantity * self.n_classes + k).ravel(), (j * n_features + feature).ravel()
        values = (self._to_jacobian @ entries).ravel()
        return sparse.csr_array(
            (values, places), (n_quantities * self.n_classes, n_exponents * n_features)
        )

    def sums(self, exponents: Array, block: Block) -> tuple[Array, Array]:
        """The weighted sums of the values (classes,), and of the entries times the features."""
        values, entries = self.values_and_entries(exponents)
        return block.weighted(values).sum(axis=1), block.gradient(block.weighted(entries))

    def can_shift(self, shifts: Array) -> Array:
        """For which of these shifts (exponents, scenarios) `shifted_sums` has a short cut."""
        return np.zeros(shifts.shape[1], dtype=bool)

    def shifted_sums(self, exponents: Array, shifts: Array, block: Block) -> tuple[Array, Array]:
        raise NotImplementedError


@dataclass(frozen=True)
class SoftmaxScale(ProbabilityScale):
    """−∂Sₖ/∂qⱼ = Sₖ Sⱼ is an entry for each pair, and −∂log Sₖ/∂qⱼ = Sⱼ one for each class.

    The Jacobian's rows sum to zero, which gives its diagonal and keeps the digits of 1 − S.
    """

    @property
    def n_entries(self) -> int:
        return self.n_classes if self.log else math.comb(self.n_classes, 2)

    def _entries(self, shares: Array) -> Array:
        first, second = class_pairs(self.n_classes)
        return shares if self.log else shares[first] * shares[second]

    def values(self, exponents: Array) -> Array:
        return log_softmax(exponents) if self.log else softmax(exponents)

    def values_and_entries(self, exponents: Array) -> tuple[Array, Array]:
        shares = softmax(exponents)
        return log_softmax(exponents) if self.log else shares, self._entries(shares)

    def slopes(self, exponents: Array, rates: Array) -> ScaleSlopes:
        """log Sₖ changes at uₖ = rₖ − Σⱼ Sⱼ rⱼ, so Sₖ Sⱼ changes at Sₖ Sⱼ (uₖ + uⱼ)."""
        shares, (first, second) = softmax(exponents), class_pairs(self.n_classes)
        of_logs, entries = rates - np.einsum("kvn,kn->vn", rates, shares), self._entries(shares)
        of_shares = of_logs * shares[:, None]
        if self.log:
            return ScaleSlopes(of_logs, entries, of_shares)
        entry_rates = of_logs[first] + of_logs[second]
        entry_rates *= entries[:, None]
        return ScaleSlopes(of_shares, entries, entry_rates)

    @cached_property
    def _to_jacobian(self) -> sparse.csr_array:
        size, pairs = self.n_classes, class_pairs(self.n_classes)
        number = np.zeros((size, size), dtype=np.intp)
        number[pairs] = np.arange(len(pairs[0]))
        k, j = np.nonzero(~np.eye(size, dtype=bool))
        entry = np.tile(j if self.log else (number + number.T)[k, j], 2)
        places = np.concatenate([k * size + j, k * size + k])
        return sparse.csr_array((np.repeat([-1.0, 1.0], len(k)), (places, entry)))

    def can_shift(self, shifts: Array) -> Array:
        """Which of these shifts (classes, scenarios) `shifted_sums` can take."""
        return (np.ptp(shifts, axis=0) < _MODERATE) & (not self.log)

    def shifted_sums(self, exponents: Array, shifts: Array, block: Block) -> tuple[Array, Array]:
        """`sums` with each of many shifts added to the exponents, with the scenarios first.

        With P = softmax(q) and E = softmax(shift), Sₖ = Eₖ Pₖ / (E · P). So a row in a scenario
        costs one division and no exponential, and the rest is products of matrices.
        """
        shares, factors = softmax(exponents), softmax(shifts)
        count, weighted = factors.shape[1], block.weighted(shares)
        entries = block.weighted(self._entries(shares))
        values = np.zeros((count, self.n_classes))
        moments = np.zeros((count, self.n_entries * block.n_features))
        # Entries are multiplied out with the features or the scenarios, whichever are fewer.
        by_features = block.n_features <= count
        width = count + self.n_entries * min(count, block.n_features)
        for rows in slices(len(block), width, _IN_CACHE):
            inverse, part = factors.T @ shares[:, rows], block.take(rows)
            np.reciprocal(inverse, out=inverse)
            values += inverse @ weighted[:, rows].T
            inverse *= inverse
            if by_features:
                moments += inverse @ part.row_gradients(entries[:, rows]).reshape(-1, len(part)).T
            else:
                products = (inverse[:, None] * entries[:, rows]).reshape(-1, len(part))
                moments += part.gradient(products).reshape(count, -1)
        moments = moments.reshape(count, self.n_entries, -1) * self._entries(factors).T[:, :, None]
        return values * factors.T, moments


class _WhereAvailable(Softmax):
    """The softmax with 0 for all that concerns the logarithm of an unavailable class."""

    def log_probabilities(self, exponents: Array) -> Array:
        return np.where(exponents == NEVER, 0, super().log_probabilities(exponents))

    def jacobian(self, exponents: Array) -> Array:
        return super().jacobian(exponents) * (exponents != NEVER)[:, None]

    def jacobian_rate(self, exponents: Array, rates: Array) -> Array:
        return super().jacobian_rate(exponents, rates) * (exponents != NEVER)[:, None]


def scale_of(family: Family, log: bool, *, some_unavailable: bool = False) -> ProbabilityScale:
    """The quickest scale for this family."""
    if log and some_unavailable:
        return ProbabilityScale(_WhereAvailable(family.n_classes), log)
    return (SoftmaxScale if family.is_softmax else ProbabilityScale)(family, log)
