"""The penalised information of a softmax, one class at a time.

With K classes and p features the whole matrix costs K³p³ to invert. Class k's own block,

    Hₖ = Σ w Sₖ (1 − Sₖ) K/(K − 1) φφᵀ + the penalty's matrix,

costs p³. The factor K/(K − 1) makes it stand for the information about coefficients that sum to
zero over the classes. That is exact for two classes, and wherever all are equally likely.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.softmax import softmax
from polymnlogit.numerics.solvers.by_products import bearing_rows

# Rows with less than this share of a class's mean curvature are left out of its block.
_NO_CURVATURE = 1e-2
# A row that its own fit explains almost wholly is taken to keep this share of its residual.
_LEAST_RESIDUAL_SHARE = 1e-2


class SingularBlock(Exception):
    """Rounding has left a block without an inverse."""


@dataclass(frozen=True)
class ClassBlocks:
    """The inverses Vₖ of the blocks at some coefficients. Two classes share one."""

    coefficients: Array  # (classes, features)
    inverses: Array  # (classes or 1, features, features)

    @staticmethod
    def at(rows: Rows[Block], coefficients: Array, penalty: Array) -> ClassBlocks:
        blocks = rows.map_reduce(partial(_information, coefficients))
        for block in blocks:
            root, failed = linalg.lapack.dpotrf(block + penalty)
            if failed:
                raise SingularBlock
            upper = linalg.lapack.dpotri(root, overwrite_c=True)[0]
            np.add(upper, upper.T, out=block)
            block[np.diag_indices_from(block)] /= 2
        return ClassBlocks(coefficients, blocks)

    def solve(self, gradient: Array) -> Array:
        """Give about the whole inverse times a gradient (classes, features)."""
        solved = (self.inverses @ gradient[:, :, None])[:, :, 0]
        return solved - solved.mean(axis=0)

    @property
    def total_covariance(self) -> Array:
        """The covariance of the features' coefficients, summed over K − 1 contrasts of classes."""
        return self.inverses.mean(axis=0) * (len(self.coefficients) - 1)

    def left_out_loss(self, rows: Rows[Block]) -> float:
        """Approximate the loss of predicting each individual from a fit to all the others.

        Without an individual of class y, one Newton step moves its exponent k by

            hₖ (Sₖ − yₖ) / (1 − cₖ hₖ),  where hₖ = φᵀVₖφ and cₖ = Sₖ (1 − Sₖ) K/(K − 1).

        See Rad and Maleki (2020), "A scalable estimate of the out-of-sample prediction error via
        approximate leave-one-out cross-validation".
        """
        return rows.map_reduce(self._left_out_loss)

    def _left_out_loss(self, block: Block) -> float:
        exponents = block.exponents(self.coefficients)
        shares, counts = softmax(exponents), block.weighted(block.targets(len(exponents)))
        curvatures, features = _curvatures(shares), block.dense()
        variances = np.zeros(shares.shape)
        for at, inverse in enumerate(self.inverses):
            moved = bearing_rows(curvatures[at] + (counts[at] > 0), block, _NO_CURVATURE / 10)
            moved = moved if len(self.inverses) > 1 else np.arange(len(block))
            own = features.take(moved, axis=1)
            variances[at, moved] = np.einsum("fn,fn->n", inverse @ own, own)
        variances[len(self.inverses) :] = variances[0]
        if block.mass is not None:  # a row that weighs less than one individual goes whole
            variances *= np.minimum(block.mass, 1)
        reach = variances / np.maximum(1 - curvatures * variances, _LEAST_RESIDUAL_SHARE)

        # Exponent k if the individual is of another class, and if it is of class k.
        as_other = exponents + reach * shares
        as_other -= as_other.max(axis=0)
        as_own, odds = as_other - reach, np.exp(as_other)
        rivals = np.maximum(odds.sum(axis=0) - odds, np.finfo(float).tiny)
        return float((counts * np.logaddexp(0, np.log(rivals) - as_own)).sum())


def _curvatures(shares: Array) -> Array:
    return shares * (1 - shares) * (len(shares) / (len(shares) - 1))


def _information(coefficients: Array, block: Block) -> Array:
    curvatures = _curvatures(softmax(block.exponents(coefficients)))
    curvatures = curvatures[:1] if len(curvatures) == 2 else curvatures
    roots = np.sqrt(curvatures if block.mass is None else curvatures * block.mass)
    by_row = np.ascontiguousarray(block.dense().T)
    sums = np.empty((len(curvatures), block.n_features, block.n_features))
    for at, curvature in enumerate(curvatures):
        kept = bearing_rows(curvature, block, _NO_CURVATURE)
        scaled = by_row[kept]
        scaled *= roots[at, kept, None]
        np.matmul(scaled.T, scaled, out=sums[at])
    return sums
