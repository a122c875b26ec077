"""The Hessian of a convex objective, and what Newton's method asks of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from polymnlogit.common.arrays import EPS, Array
from polymnlogit.numerics.covariance_root import CovarianceRoot, DenseRoot
from polymnlogit.numerics.linear import (
    cholesky_root,
    condition,
    inverse_root,
    solve_root,
    stack_roots,
)
from polymnlogit.numerics.quadratic import QuadraticTerm

# A Newton step needs only a few right digits; standard errors are promised to about eight.
STEP_CONDITION, FINAL_CONDITION = 1e13, 1e8
# A root of a worse condition is no guide away from its own point.
_REGULAR = 1e7
# Up to this condition of its root, a Hessian cannot magnify rounding in the gradient into a step.
_TAME = 1e6


class Hessian(ABC):
    """A positive semidefinite matrix H: a `FactoredHessian`, or by level an `Arrowhead`."""

    @abstractmethod
    def solve(self, right: Array) -> Array:
        """H⁻¹ right, for a regular H."""

    @abstractmethod
    def newton_step(self, gradient: Array, value: float) -> Array:
        """−H⁻¹g for an objective of this `value`. It is infinite if there is no such step."""

    @abstractmethod
    def plus(self, other: Any, factor: float = 1.0) -> Hessian:
        """H plus `factor` times another Hessian of the same kind."""

    @abstractmethod
    def covariance_root(self) -> CovarianceRoot:
        """The root of H⁻¹."""

    @property
    @abstractmethod
    def is_regular(self) -> bool:
        """Whether H is far enough from singular to guide steps from other points too."""

    def penalised(self, penalty: Any) -> Hessian:
        """H plus a penalty's Hessian, as `Likelihood.penalty_hessian` gives that."""
        return self.plus(penalty)

    def refined(self) -> Hessian:
        """The same H, with enough right digits for standard errors and proofs."""
        return self


class FactoredHessian(Hessian):
    """H = RᵀR for the upper-triangular `root` R."""

    def __init__(self, root: Array) -> None:
        self._root = root

    @property
    def root(self) -> Array:
        return self._root

    def solve(self, right: Array) -> Array:
        return solve_root(self.root, solve_root(self.root, right, transposed=True))

    def newton_step(self, gradient: Array, value: float) -> Array:
        """Solve H s = −g, by the SVD of the scaled root where H is nearly singular.

        The parts of g along its singular vectors that are mere rounding are then left out.
        """
        if condition(self.root) < _TAME:
            return -self.solve(gradient)
        norms = np.linalg.norm(self.root, axis=0)
        if not np.isfinite(norms).all() or gradient[norms == 0].any():
            return np.full_like(gradient, np.inf)
        norms[norms == 0] = 1
        _, singular, directions = np.linalg.svd(self.root / norms)
        parts = directions @ (gradient / norms)
        parts[np.abs(parts) <= 8 * EPS * np.sqrt(abs(value))] = 0
        return -(parts / np.maximum(singular, EPS) ** 2) @ directions / norms

    def plus(self, other: FactoredHessian, factor: float = 1.0) -> FactoredHessian:
        return FactoredHessian(stack_roots(self.root, np.sqrt(factor) * other.root))

    def penalised(self, penalty: QuadraticTerm) -> FactoredHessian:
        return FactoredHessian(stack_roots(self.root, penalty.matrix))

    def covariance_root(self) -> CovarianceRoot:
        return DenseRoot(inverse_root(self.root))

    @property
    def is_regular(self) -> bool:
        return condition(self.root) < _REGULAR

    def by_qr(self) -> FactoredHessian:
        """The same H, with the most accurate root that there is."""
        return self


class SummedHessian(FactoredHessian):
    """A matrix that was summed over the rows. It is factorised when its root is first needed.

    Cholesky's method is quick, but squares the condition. Where that would leave too few digits,
    `root_by_qr` goes over the rows again. `sizes` says what the rounding errors on the diagonal
    are relative to.
    """

    def __init__(self, matrix: Array, sizes: Array, root_by_qr: Callable[[], Array]) -> None:
        self._matrix, self._sizes, self._root_by_qr = matrix, sizes, root_by_qr
        self._is_rough = False

    @cached_property
    def root(self) -> Array:
        matrix = self._matrix
        del self._matrix  # it is as large as the root
        if (root := cholesky_root(matrix, FINAL_CONDITION, self._sizes)) is not None:
            return root
        if (root := cholesky_root(matrix, STEP_CONDITION, self._sizes)) is not None:
            self._is_rough = True
            return root
        return self._root_by_qr() if np.isfinite(matrix).all() else matrix

    def penalised(self, penalty: QuadraticTerm) -> SummedHessian:
        own_root = self._root_by_qr
        return SummedHessian(
            self._matrix + penalty.hessian,
            self._sizes + np.diag(penalty.hessian),
            lambda: stack_roots(own_root(), penalty.matrix),
        )

    def refined(self) -> FactoredHessian:
        root = self.root
        return self.by_qr() if self._is_rough else FactoredHessian(root)

    def by_qr(self) -> FactoredHessian:
        return FactoredHessian(self._root_by_qr())
