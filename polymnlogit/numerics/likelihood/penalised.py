"""Any likelihood plus a quadratic penalty."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows, add
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.optimize.objective import Derivatives
from polymnlogit.numerics.quadratic import QuadraticTerm


@dataclass(frozen=True, eq=False)
class Penalised:
    """The loss of `likelihood` plus `term`, as a function of θ."""

    likelihood: Likelihood
    term: QuadraticTerm

    secants: ClassVar[int] = 0
    is_penalised: ClassVar[bool] = True

    @property
    def size(self) -> int:
        return self.likelihood.size

    @property
    def mass(self) -> float:
        return self.likelihood.mass

    def start(self) -> Array:
        return self.likelihood.start()

    def on_rows(self, rows: Rows[Block], share: float = 1.0) -> Penalised:
        """The same function on rows that stand for this `share` of all."""
        return Penalised(self.likelihood.on_rows(rows), self.term.times(share))

    def penalty(self, point: Array) -> tuple[float, Array]:
        return self.term.value_and_gradient(point)

    def value(self, point: Array) -> float:
        return self.likelihood.value(point) + self.penalty(point)[0]

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        return add(self.likelihood.value_and_gradient(point), self.penalty(point))

    def quick_value_and_gradient(self, point: Array) -> tuple[float, Array]:
        return add(self.likelihood.quick_value_and_gradient(point), self.penalty(point))

    def derivatives(self, point: Array) -> Derivatives:
        own, (value, gradient) = self.likelihood.derivatives(point), self.penalty(point)
        hessian = own.hessian.penalised(self._penalty_hessian)
        return Derivatives(own.value + value, own.gradient + gradient, hessian)

    @cached_property
    def metric(self) -> Any:
        """With the penalty's Hessian, as only that may identify some parameters."""
        return self.likelihood.metric.penalised(self._penalty_hessian)

    @cached_property
    def _penalty_hessian(self) -> Any:
        return self.likelihood.penalty_hessian(self.term)


# What a solver minimises.
Criterion = Likelihood | Penalised
