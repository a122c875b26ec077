"""A cheap start for Newton's method: fit a subsample, then L-BFGS on all rows with its Hessian.

Newton's method has the last word, so this can change the time and never the answer.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from polymnlogit.execution.rows import LocalRows
from polymnlogit.numerics.blocks import Array, Block, block_size
from polymnlogit.numerics.linear import condition, solve_root
from polymnlogit.numerics.newton import (
    TOLERANCE,
    Iteration,
    Observer,
    Solution,
    minimize,
    secant_step,
)
from polymnlogit.numerics.softmax import Softmax

_FRACTION = 1 / 8
# A subsample needs this many rows, and this many for each parameter, to give a useful Hessian.
_LEAST_ROWS, _ROWS_PER_PARAMETER = 2_000, 20
_MOST_NUMBERS = 2**22  # in a subsample that is brought from a cluster
_MOST_PASSES = 40


def warm_start(
    objective: Softmax, *, tol: float = TOLERANCE / 10, maxiter: int, observe: Observer | None
) -> Array | None:
    """A point near the minimum, or None if the subsample is of no use."""
    n_rows, (n_classes, n_features) = objective.totals.n_rows, objective.linear.shape
    least = max(_LEAST_ROWS, _ROWS_PER_PARAMETER * objective.size)
    size = n_rows * _FRACTION
    if not objective.rows.in_memory:
        size = min(size, _MOST_NUMBERS / (n_features + n_classes))
    if size < least or not objective.size:
        return None
    sample = Block.concatenate(objective.rows.sample(size / n_rows))
    rows = LocalRows([sample]).split(block_size(n_features, n_classes))
    ridge = objective.ridge and tuple(part * np.sqrt(size / n_rows) for part in objective.ridge)
    small = Softmax(rows, objective.linear, objective.moments, ridge=ridge)  # type: ignore[arg-type]
    rough = _rough_fit(small) if small.totals.class_totals.all() else None
    if rough is None:
        return None
    root = rough.derivatives.root * np.sqrt(objective.mass / small.mass)
    start, passes = rough.point + rough.step, min(maxiter, _MOST_PASSES)
    return _quasi_newton(objective, start, root, tol, passes, observe)


def _rough_fit(objective: Softmax) -> Solution | None:
    """A fit to well within the sampling error, if the estimate seems to exist."""
    tol = 0.1 * objective.size / objective.totals.n_rows
    start = warm_start(objective, tol=tol, maxiter=_MOST_PASSES, observe=None)
    start = np.zeros(objective.size) if start is None else start
    solution = minimize(objective, start, tol=tol, maxiter=12)
    # Under separation the decrement is as large as the loss itself.
    sound = solution.decrement < 0.1 * solution.derivatives.value
    regular = condition(solution.derivatives.root) < 1e7
    return solution if solution.stop == "converged" and sound and regular else None


def _quasi_newton(
    objective: Softmax, point: Array, root: Array, tol: float, passes: int, observe: Observer | None
) -> Array | None:
    def solve(gradient: Array) -> Array:
        return -solve_root(root, solve_root(root, gradient, transposed=True))

    slope = _quick_slope(objective)
    value, gradient = slope(point)
    secants: list[tuple[Array, Array]] = []
    for _ in range(passes):
        step = secant_step(solve, gradient, secants)
        decrement = float(-gradient @ step)
        if not np.isfinite(decrement):
            return None
        if observe is not None:
            observe(Iteration(point, value, decrement, 1.0 if secants else 0.0))
        # The step about to be taken should shrink the decrement as the last one did.
        if secants and decrement**2 <= tol * objective.mass * (secants[-1][0] @ secants[-1][1]):
            return point + step
        for _ in range(4):
            next_value, next_gradient = slope(point + step)
            if next_value <= value + 1e-12 * objective.mass:
                break
            step = step / 4
        else:
            return point
        if not step @ (next_gradient - gradient) > 0:
            return point
        secants.append((step, next_gradient - gradient))
        point, value, gradient = point + step, next_value, next_gradient
    return point


def _quick_slope(objective: Softmax) -> Callable[[Array], tuple[float, Array]]:
    """The value and gradient from the targets' moments, which spares reading the outcome."""
    moments = objective.totals.target_moments

    def slope(point: Array) -> tuple[float, Array]:
        coefficients = objective.linear.coefficients(point)
        active = objective.linear.varying | coefficients.any(axis=1)
        total, fitted = objective.rows.map_reduce(partial(_normalisers, coefficients, active))
        if not np.isfinite(total):  # an exponent overflowed
            return objective.slope(point)
        penalty, pull = objective.penalty(point)
        value = total - float((coefficients * moments).sum()) + penalty
        return value, objective.linear.pull(fitted - moments) + pull

    return slope


def _normalisers(coefficients: Array, active: Array, block: Block) -> tuple[float, Array]:
    """Σ m log Σ exp q less the offsets' part of the likelihood, and Σ m S φ."""
    from_offsets = 0.0
    if block.offset is None:
        odds = coefficients[active] @ block.features
    else:
        odds, active = block.exponents(coefficients), np.ones_like(active)
        from_offsets = float(block.weighted(block.targets(len(odds)) * block.offset).sum())
    np.exp(odds, out=odds)
    total = odds.sum(axis=0)
    total += len(active) - len(odds)
    odds *= (1 if block.mass is None else block.mass) / total
    fitted = np.zeros_like(coefficients)
    fitted[active] = odds @ block.features.T
    np.log(total, out=total)
    return float(total.sum() if block.mass is None else total @ block.mass) - from_offsets, fitted
