"""A quadratic penalty on the parameters."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.linear import CoefficientMap


@dataclass(frozen=True, eq=False)
class QuadraticTerm:
    """½ ‖A θ + b‖², where A is the `matrix` and b the `shift`."""

    matrix: Any  # sparse only for the route by level
    shift: Array

    def times(self, strength: float) -> QuadraticTerm:
        return QuadraticTerm(math.sqrt(strength) * self.matrix, math.sqrt(strength) * self.shift)

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        excess = self.matrix @ point + self.shift
        return float(excess @ excess) / 2, excess @ self.matrix

    @cached_property
    def hessian(self) -> Any:
        return self.matrix.T @ self.matrix


def on_contrasts(contrasts: Array, rows: Any, coefficient_map: CoefficientMap) -> QuadraticTerm:
    """½ Σ (c′ B r)² as a function of θ, for the coefficients B (exponents, features).

    The sum is over the `contrasts` c among the exponents and the `rows` r of the features. The
    term's own rows go contrast by contrast.
    """
    by_features = sparse.kron(contrasts, sparse.csr_array(rows), "csr")
    return QuadraticTerm(
        (by_features @ coefficient_map.matrix).toarray(), by_features @ coefficient_map.shift
    )
