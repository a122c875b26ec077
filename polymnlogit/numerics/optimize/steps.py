"""What a convex objective offers, and the steps that its derivatives suggest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from polymnlogit.common.arrays import EPS, Array
from polymnlogit.numerics.arrowhead import Arrowhead
from polymnlogit.numerics.linear import condition, solve_root, stack_roots

Secants = Sequence[tuple[Array, Array]]  # changes of the point and of the gradient


@dataclass(frozen=True)
class Derivatives:
    """An objective's value, gradient and Hessian at a point."""

    value: float
    gradient: Array
    root: Any  # upper-triangular R with RᵀR the Hessian, or else the Hessian as an `Arrowhead`
    accurate: bool = True  # False if the root is good enough only for a step


class Objective(Protocol):
    """What Newton's method needs of a function of θ."""

    mass: float  # the total weight, to which tolerances are relative
    secants: int  # how many correct its Hessian, if that is only approximate

    @property
    def metric(self) -> Any:
        """The root of a fixed positive definite matrix, to damp with."""

    def value(self, point: Array) -> float: ...

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""

    def derivatives(self, point: Array) -> Derivatives: ...


def damped(root: Any, factor: float, other: Any) -> Any:
    """The root of one Hessian plus `factor` times another."""
    if isinstance(root, Arrowhead):
        return root.plus(other, factor)
    return stack_roots(root, np.sqrt(factor) * other)


def newton_step(root: Any, gradient: Array, value: float) -> Array:
    """−H⁻¹g. Where H is nearly singular, parts of g that are mere rounding are left out."""
    if isinstance(root, Arrowhead):
        if len(root.factors.dependent):
            return np.full_like(gradient, np.inf)
        return -root.factors.solve(gradient)
    if condition(root) < 1e6:
        return -solve_root(root, solve_root(root, gradient, transposed=True))
    norms = np.linalg.norm(root, axis=0)
    if not np.isfinite(norms).all() or gradient[norms == 0].any():
        return np.full_like(gradient, np.inf)
    norms[norms == 0] = 1
    _, singular, directions = np.linalg.svd(root / norms)
    parts = directions @ (gradient / norms)
    parts[np.abs(parts) <= 8 * EPS * np.sqrt(abs(value))] = 0
    return -(parts / np.maximum(singular, EPS) ** 2) @ directions / norms


def secant_step(solve: Callable[[Array], Array], gradient: Array, secants: Secants) -> Array:
    """The L-BFGS step. `solve(g)` is the step of the Hessian that the secants correct."""
    factors = []
    for moved, turned in reversed(secants):
        factors.append(moved @ gradient / (moved @ turned))
        gradient = gradient - factors[-1] * turned
    step = solve(gradient)
    for (moved, turned), factor in zip(secants, reversed(factors), strict=True):
        step -= (factor + turned @ step / (moved @ turned)) * moved
    return step


def rounding_noise(point: Array, value: float) -> float:
    """What rounding in the exponents does to the value, once the parameters are large."""
    return 0.1 * EPS * float(np.abs(point).max(initial=0)) * abs(value)
