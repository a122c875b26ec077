"""Random intercepts for a factor of many levels, without a dense matrix of the levels."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from polymnlogit.common.arrays import Array
from polymnlogit.design.basis import Design
from polymnlogit.numerics.arrowhead import Partition
from polymnlogit.numerics.covariance_root import CovarianceRoot
from polymnlogit.numerics.quadratic import QuadraticTerm
from polymnlogit.numerics.solvers import routes
from polymnlogit.parameters.elimination import DependenceTest
from polymnlogit.parameters.map import ParameterMap, slot_arrays
from polymnlogit.parameters.specification import Structure
from polymnlogit.penalties.smoothing.random_intercepts import random_factors
from polymnlogit.penalties.smoothing.terms import satterthwaite
from polymnlogit.storage.schema import stored_as

# Conjugate gradients stop at this relative residual.
_RESIDUAL = 1e-10


class LargeFactor(NamedTuple):
    """A shrunk factor whose levels each meet only their own rows of the prior."""

    term: str
    axis: int
    features: Partition


def large_factor(
    design: Design, specification: Structure, n_exponents: int, shrunk: Collection[str]
) -> LargeFactor | None:
    """The factor to eliminate. Every class has it, no interaction does, and nothing is tied."""
    if design.alternatives is not None:
        return None
    features = routes.large_factor(design.levels, n_exponents)
    if features is None or features.local.shape[1] > 1 or specification.equalities:
        return None
    for term, axis in random_factors(design, shrunk).items():
        count = design.levels.counts[axis]
        n_owners = n_exponents - 1 if specification.loadings is None else 1
        in_every_class = len(specification.terms[term]) == count * n_owners
        if design.features[features.local.max()][0][0] == axis and in_every_class:
            return LargeFactor(term, axis, features)
    return None


def level_effects(
    contrasts: Array, parameters: ParameterMap, slots: Collection[int]
) -> QuadraticTerm:
    """The prior's rows, as a sparse matrix: one for each contrast of classes and each level."""
    owners = np.unique(slot_arrays(parameters.slots)[0, list(slots)])
    each_level = sparse.eye_array(len(slots) // len(owners))
    by_slot = sparse.kron(parameters.on_owners(contrasts)[:, owners], each_level, "csr")
    by_slot.eliminate_zeros()
    return QuadraticTerm(by_slot @ parameters.jacobian[list(slots)], np.zeros(by_slot.shape[0]))


def among_the_rest(
    test: DependenceTest, is_level: Array, combinations: Callable[..., Any]
) -> list[int]:
    """`test` on the combinations without a feature that `is_level`. The prior holds the others."""
    vectors = combinations(keep_sparse=True)
    count = vectors.shape[1] // len(is_level)
    rest = np.flatnonzero(abs(vectors) @ np.tile(is_level, count) == 0)
    return rest[test(lambda: vectors[rest].toarray().reshape(len(rest), count, -1))].tolist()


@stored_as("LevelsHypothesis")
@dataclass(frozen=True)
class LevelsHypothesis:
    """`TermHypothesis` for a large factor. It holds the test under the Bayesian covariance."""

    squares: float
    weights_sum: float
    weights_squares: float

    @staticmethod
    def of(effects: Array, whitened: sparse.csr_array) -> LevelsHypothesis | None:
        """From effects whose prior is the identity, and the root Z of their covariance A.

        The weights are the eigenvalues of I − A, whose sums need only traces.
        """
        variances, count = (whitened * whitened).sum(axis=1), len(effects)
        covariance = LinearOperator((count, count), lambda v: whitened @ (v @ whitened))
        solved, failed = cg(
            covariance, effects, rtol=_RESIDUAL, M=sparse.diags_array(1 / variances)
        )
        gram = whitened.T @ whitened
        squares = count - 2 * variances.sum() + (gram * gram).sum()
        # Of a factor that is shrunk to nothing, this difference leaves only rounding.
        if failed or not squares > 1e-13 * count:
            return None
        return LevelsHypothesis(effects @ solved, count - variances.sum(), squares)

    def test(self, point: Array, cov_root: CovarianceRoot, df: float) -> tuple[float, float, float]:
        if not cov_root.is_sparse:  # a robust covariance
            return math.nan, math.nan, math.nan
        return satterthwaite(self.squares, self.weights_sum, self.weights_squares, df)
