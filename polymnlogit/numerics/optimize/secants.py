"""Quasi-Newton steps, in which secants correct a Hessian that is only roughly right."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from polymnlogit.common.arrays import Array


class Secant(NamedTuple):
    """A change `s` of the point, and the change `y` of the gradient that came with it."""

    s: Array
    y: Array


def secant_step(
    solve: Callable[[Array], Array], gradient: Array, secants: Sequence[Secant]
) -> Array:
    """Take the L-BFGS step. `solve(g)` is the step −H⁻¹g of the Hessian that is corrected.

    This is the two-loop recursion of Nocedal (1980), "Updating quasi-Newton matrices with limited
    storage".
    """
    factors = []
    for s, y in reversed(secants):
        factors.append(s @ gradient / (s @ y))
        gradient = gradient - factors[-1] * y
    step = solve(gradient)
    for (s, y), factor in zip(secants, reversed(factors), strict=True):
        step -= (factor + y @ step / (s @ y)) * s
    return step
