"""Softmax probabilities S, or their logarithms, with their derivatives by the exponents q.

Those derivatives form a matrix (classes, classes) whose rows sum to zero. Only the sizes of its
off-diagonal entries, the *links*, are summed over the rows of the data. The diagonal is made from
them at the end, which saves work and keeps the digits of 1 − S.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import log_probabilities
from polymnlogit.numerics.linear import slices

# Numbers in a temporary array that stays in the processor's cache.
_IN_CACHE = 2**17
# Exponents that differ by less than this have exponentials whose squares are safe to divide by.
_MODERATE = 100


def softmax(exponents: Array) -> Array:
    """The probabilities (classes, rows)."""
    shares = exponents - exponents.max(axis=0)
    np.exp(shares, out=shares)
    shares *= 1 / shares.sum(axis=0)
    return shares


@dataclass(frozen=True)
class Scale:
    """−∂Sₖ/∂qⱼ = Sₖ Sⱼ is a link for each pair, and −∂log Sₖ/∂qⱼ = Sⱼ one for each class."""

    n_classes: int
    log: bool = False

    @cached_property
    def pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(self.n_classes, 1)

    @property
    def n_links(self) -> int:
        return self.n_classes if self.log else len(self.pairs[0])

    def links(self, shares: Array) -> Array:
        return shares if self.log else shares[self.pairs[0]] * shares[self.pairs[1]]

    def link_rates(self, log_rates: Array) -> Array:
        """The rates of the links' logarithms, from those of log S."""
        return log_rates if self.log else log_rates[self.pairs[0]] + log_rates[self.pairs[1]]

    @cached_property
    def _expansion(self) -> sparse.csr_array:
        """From the links to the flattened matrix of derivatives."""
        size = self.n_classes
        number = np.zeros((size, size), dtype=np.intp)
        number[self.pairs] = np.arange(len(self.pairs[0]))
        k, j = np.nonzero(~np.eye(size, dtype=bool))
        link = np.tile(j if self.log else (number + number.T)[k, j], 2)
        places = np.concatenate([k * size + j, k * size + k])
        return sparse.csr_array((np.repeat([-1.0, 1.0], len(k)), (places, link)))

    def gradients(
        self, links: Array, quantity: Array, feature: Array, shape: tuple[int, int]
    ) -> sparse.csr_array:
        """Derivatives (quantities × classes, classes × features) by the coefficients.

        Each column of `links` is a sum of links times a `feature`, for a `quantity`. `shape` says
        how many quantities and features there are.
        """
        size = self.n_classes
        k, j = np.divmod(np.arange(size**2)[:, None], size)
        places = ((quantity * size + k).ravel(), (j * shape[1] + feature).ravel())
        values = (self._expansion @ links).ravel()
        return sparse.csr_array((values, places), (shape[0] * size, size * shape[1]))

    def sums(self, exponents: Array, block: Block) -> tuple[Array, Array]:
        """The weighted sums of the values (classes,), and of the links times the features."""
        shares = softmax(exponents)
        values = log_probabilities(exponents) if self.log else shares
        return block.weighted(values).sum(axis=1), block.gradient(
            block.weighted(self.links(shares))
        )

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
        links = block.weighted(self.links(shares))
        values = np.zeros((count, self.n_classes))
        moments = np.zeros((count, self.n_links * block.n_features))
        # The links are multiplied out with the features or with the scenarios, whichever are fewer.
        by_features = block.n_features <= count
        width = count + self.n_links * min(count, block.n_features)
        for rows in slices(len(block), width, _IN_CACHE):
            inverse, part = factors.T @ shares[:, rows], block.take(rows)
            np.reciprocal(inverse, out=inverse)
            values += inverse @ weighted[:, rows].T
            inverse *= inverse
            if by_features:
                moments += inverse @ part.row_gradients(links[:, rows]).reshape(-1, len(part)).T
            else:
                products = (inverse[:, None] * links[:, rows]).reshape(-1, len(part))
                moments += part.gradient(products).reshape(count, -1)
        moments = moments.reshape(count, self.n_links, -1) * self.links(factors).T[:, :, None]
        return values * factors.T, moments
