"""What the minimisers ask of a function of the parameters θ."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from polymnlogit.common.arrays import EPS, Array


@dataclass(frozen=True)
class Derivatives:
    """An objective's value, gradient and Hessian at a point."""

    value: float
    gradient: Array
    hessian: Any  # a `Hessian`, or if the objective is not convex an `IndefiniteHessian`

    def refined(self) -> Derivatives:
        """With a Hessian that is good enough for standard errors and proofs."""
        return replace(self, hessian=self.hessian.refined())


class Objective(Protocol):
    """A function to minimise, which is infinite outside its domain."""

    @property
    def mass(self) -> float:
        """The total weight, to which tolerances are relative."""

    def value(self, point: Array) -> float: ...

    def derivatives(self, point: Array) -> Derivatives: ...


class ConvexObjective(Objective, Protocol):
    """What Newton's method with a line search needs beside."""

    @property
    def secants(self) -> int:
        """How many secant pairs correct its Hessian, if that is only approximate."""

    @property
    def metric(self) -> Any:
        """A fixed positive definite `Hessian`, to damp with."""

    def value_and_gradient(self, point: Array) -> tuple[float, Array]: ...


def rounding_noise(point: Array, value: float) -> float:
    """What rounding in the exponents does to the value, once the parameters are large."""
    return 0.1 * EPS * float(np.abs(point).max(initial=0)) * abs(value)
