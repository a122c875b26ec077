"""The softmax loss plus a quadratic penalty."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import Softmax
from polymnlogit.numerics.linear import CoefficientMap, stack_roots


class QuadraticTerm(NamedTuple):
    """½ ‖A θ + b‖²."""

    matrix: Any  # sparse only for the route by level
    shift: Array

    def times(self, strength: float) -> QuadraticTerm:
        return QuadraticTerm(math.sqrt(strength) * self.matrix, math.sqrt(strength) * self.shift)

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        excess = self.matrix @ point + self.shift
        return float(excess @ excess) / 2, excess @ self.matrix


def across_classes(coefficient_map: CoefficientMap, rows: Array) -> QuadraticTerm:
    """½ Σ ‖rows · (a class's coefficients − their mean over the classes)‖², as a function of θ.

    No class is special in it, not even the reference. Its rows go by contrast among the classes.
    """
    contrasts = linalg.helmert(coefficient_map.shape[0])
    by_features = sparse.kron(contrasts, sparse.csr_array(rows), "csr")
    return QuadraticTerm(
        (by_features @ coefficient_map.matrix).toarray(), by_features @ coefficient_map.shift
    )


class Quadratic(Softmax):
    """The loss plus `term`, as a function of θ."""

    penalised = True

    def __init__(self, loss: Softmax, term: QuadraticTerm) -> None:
        super().__init__(
            loss.rows, loss.coefficient_map, loss.moments, totals=loss.totals, levels=loss.levels
        )
        self.term = term

    def on_sample(self, rows: Rows[Block], share: float) -> Softmax:
        return Quadratic(super().on_sample(rows, share), self.term.times(share))

    @cached_property
    def metric(self) -> Array:
        """With the penalty's Hessian, as only that may identify some parameters."""
        return self.with_penalty_root(super().metric)

    def penalty(self, point: Array) -> tuple[float, Array]:
        return self.term.value_and_gradient(point)

    def with_penalty_root(self, root: Array) -> Array:
        return stack_roots(root, self.term.matrix)

    @cached_property
    def _hessian(self) -> Array:
        return self.term.matrix.T @ self.term.matrix

    def _with_penalty_hessian(self, hessian: Array, sizes: Array) -> tuple[Array, Array]:
        return hessian + self._hessian, sizes + np.diag(self._hessian)
