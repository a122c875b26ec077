"""The second derivatives of each row's loss by its exponents.

Adding one number to all of a row's exponents changes no probability. So the row's Hessian is

    Σ wⱼₖ (eⱼ − eₖ)(eⱼ − eₖ)ᵀ    over the pairs of exponents j < k,

and the *pair weights* wⱼₖ = −∂²loss/∂qⱼ∂qₖ say all there is. In a convex family none is negative,
so nothing cancels in their sums, however near 1 a probability is.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array


@cache
def class_pairs(n_exponents: int) -> tuple[Array, ...]:
    """The first and the second member of each pair j < k."""
    return np.triu_indices(n_exponents, 1)


class Contrast(NamedTuple):
    """One term v c cᵀ of each row's Hessian."""

    variances: Array  # v, (rows,)
    coefficients: Callable[[Array], Array]  # c (exponents, rows), for the rows at some positions


class Curvature(ABC):
    """The pair weights of one block of rows."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The numbers of exponents and of rows."""

    @property
    def active_pairs(self) -> Array | slice:
        """The pairs that may have a weight, among `class_pairs`."""
        return slice(None)

    @abstractmethod
    def pair_weights(self, rows: slice) -> Array:
        """As (`active_pairs`, rows)."""

    @abstractmethod
    def contrasts(self) -> Iterator[Contrast]:
        """The same Hessians as sums of squares, for a QR factorisation."""

    def product_factors(self) -> Array | None:
        """The u (exponents, rows) with wⱼₖ = uⱼ uₖ, if the weights have that form."""
        return None


@dataclass(frozen=True)
class PairCurvature(Curvature):
    """Any pair weights, written out."""

    weights: Array  # (pairs, rows)
    n_exponents: int
    pairs: Array | None = None  # their positions among `class_pairs`, if the others are all zero

    @property
    def shape(self) -> tuple[int, ...]:
        return self.n_exponents, self.weights.shape[1]

    @property
    def active_pairs(self) -> Array | slice:
        return slice(None) if self.pairs is None else self.pairs

    def pair_weights(self, rows: slice) -> Array:
        return self.weights[:, rows]

    def contrasts(self) -> Iterator[Contrast]:
        unit = np.eye(self.n_exponents)
        first, second = (members[self.active_pairs] for members in class_pairs(self.n_exponents))
        for weights, j, k in zip(self.weights, first, second, strict=True):
            yield Contrast(weights, partial(_for_each_row, unit[j] - unit[k]))


def _for_each_row(contrast: Array, rows: Array) -> Array:
    return np.repeat(contrast[:, None], len(rows), axis=1)


@dataclass(frozen=True)
class MultinomialCurvature(Curvature):
    """The softmax's pair weights m Sⱼ Sₖ, for probabilities S and each row's mass m."""

    probabilities: Array
    mass: Array | None  # None for ones

    @property
    def shape(self) -> tuple[int, ...]:
        return self.probabilities.shape

    def pair_weights(self, rows: slice) -> Array:
        shares, (first, second) = self.probabilities[:, rows], class_pairs(self.shape[0])
        weights = (shares if self.mass is None else shares * self.mass[rows])[first]
        weights *= shares[second]
        return weights

    def contrasts(self) -> Iterator[Contrast]:
        """A multinomial draw is a chain of K − 1 binary ones: class k, or a later class."""
        shares, mass = self.probabilities, 1 if self.mass is None else self.mass
        from_here_on = np.cumsum(shares[::-1], axis=0)[::-1]

        def against_later(cls: int, rows: Array) -> Array:
            contrast = np.zeros((len(shares), len(rows)))
            contrast[cls] = 1
            contrast[cls + 1 :] = -shares[cls + 1 :, rows] / from_here_on[cls + 1, rows]
            return contrast

        for cls in range(len(shares) - 1):
            variances = shares[cls] * from_here_on[cls + 1] / from_here_on[cls] * mass
            yield Contrast(variances, partial(against_later, cls))

    def product_factors(self) -> Array:
        return self.probabilities if self.mass is None else self.probabilities * np.sqrt(self.mass)
