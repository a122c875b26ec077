"""A cheap start for Newton's method: fit a subsample, then L-BFGS on all rows with its Hessian.

Newton's method has the last word, so this can change the time and never the answer.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import LocalRows
from polymnlogit.numerics.arrowhead import Arrowhead
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import Softmax
from polymnlogit.numerics.linear import condition, solve_root
from polymnlogit.numerics.optimize.newton import (
    TOLERANCE,
    Iteration,
    Observer,
    Solution,
    minimize,
)
from polymnlogit.numerics.optimize.steps import secant_step

_FRACTION = 1 / 8
# A subsample needs this many rows, and this many for each parameter, to give a useful Hessian.
_LEAST_ROWS, _ROWS_PER_PARAMETER = 2_000, 20
_MOST_NUMBERS = 2**22  # in a subsample that is brought from a cluster
_MOST_PASSES = 40
# Under separation a late step is still this long, and adds this share to the parameters.
_LONG_STEP, _GROWTH = 2.0, 0.1
_REGULAR = 1e7  # a root of a worse condition is no guide away from its own point


def warm_start(
    objective: Softmax, *, tol: float = TOLERANCE / 30, maxiter: int, observe: Observer | None
) -> Array | None:
    """A point near the minimum, or None if the subsample is of no use."""
    return from_sample(objective, sample_fit(objective), tol=tol, maxiter=maxiter, observe=observe)


def least_sample(objective: Softmax) -> int:
    """The fewest rows that can stand for all, or 0 if all are not many more."""
    least = max(_LEAST_ROWS, _ROWS_PER_PARAMETER * objective.size)
    return least if objective.size and least <= _sample_size(objective) else 0


def _sample_size(objective: Softmax) -> float:
    size = objective.totals.n_rows * _FRACTION
    if objective.rows.in_memory:
        return size
    return min(size, _MOST_NUMBERS / sum(objective.coefficient_map.shape))


class SampleFit(NamedTuple):
    """The fit to a subsample."""

    point: Array
    root: Array  # of the Hessian, scaled to all the rows
    runs_away: bool  # whether it still grows as it would under separation


def sample_fit(objective: Softmax) -> SampleFit | None:
    """None if the rows are few, or the subsample seems to have no estimate."""
    if not least_sample(objective):
        return None
    share = _sample_size(objective) / objective.totals.n_rows
    sample = Block.concatenate(objective.rows.sample(share))
    rows = LocalRows[Block]([sample]).split(sample.best_size(objective.coefficient_map.shape[0]))
    small = objective.on_sample(rows, share)
    rough = _rough_fit(small) if small.totals.class_totals.all() else None
    if rough is None:
        return None
    root = rough.derivatives.root * np.sqrt(objective.mass / small.mass)
    runs_away = np.abs(rough.step).max() > max(_LONG_STEP, _GROWTH * np.abs(rough.point).max())
    return SampleFit(rough.point + rough.step, root, bool(runs_away))


def from_sample(
    objective: Softmax,
    rough: SampleFit | None,
    *,
    tol: float = TOLERANCE / 30,
    maxiter: int,
    observe: Observer | None,
) -> Array | None:
    """The subsample's fit, refined on all the rows."""
    if rough is None:
        return None
    passes = min(maxiter, _MOST_PASSES)
    return _quasi_newton(objective, rough.point, rough.root, tol, passes, observe)


def refined_start(
    objective: Softmax,
    start: Array,
    root: Any,
    *,
    maxiter: int,
    tol: float | None = None,
    observe: Observer | None = None,
) -> Array | None:
    """A point near the minimum, from a start and the root of a Hessian near it."""
    if not _is_regular(root):
        return None
    goal = TOLERANCE / 30 if tol is None else tol / 3
    return _quasi_newton(objective, start, root, goal, min(maxiter, _MOST_PASSES), observe)


def _is_regular(root: Any) -> bool:
    return (
        not len(root.factors.dependent)
        if isinstance(root, Arrowhead)
        else condition(root) < _REGULAR
    )


def _hessian_cost(objective: Softmax) -> float:
    """Roughly, in passes for the gradient."""
    n_classes, n_features = objective.coefficient_map.shape
    if hasattr(objective, "partition"):
        return 4 + n_classes / 2
    return 4 + (n_classes / 2 if objective.moments else n_classes * n_features / 16)


def _rough_fit(objective: Softmax) -> Solution | None:
    """A fit to well within the sampling error, if the estimate seems to exist."""
    tol, zero = 0.1 * objective.size / objective.totals.n_rows, np.zeros(objective.size)
    start = warm_start(objective, tol=tol, maxiter=_MOST_PASSES, observe=None)
    if start is None and _hessian_cost(objective) > 15 and not objective.penalised:
        start = _quasi_newton(objective, zero, objective.metric, tol / 10, _MOST_PASSES, None)
    solution = minimize(objective, zero if start is None else start, tol=tol, maxiter=9)
    # Under separation the decrement is as large as the loss itself.
    sound = solution.decrement < 0.1 * solution.derivatives.value
    regular = condition(solution.derivatives.root) < _REGULAR
    return solution if solution.stop == "converged" and sound and regular else None


def _quasi_newton(
    objective: Softmax, point: Array, root: Any, tol: float, passes: int, observe: Observer | None
) -> Array | None:
    value_and_gradient, cost, goal = (
        _quick_gradient(objective),
        _hessian_cost(objective),
        tol * objective.mass,
    )
    value, gradient = value_and_gradient(point)
    secants: list[tuple[Array, Array]] = []
    decrements: list[float] = []
    for _ in range(passes):
        if len(secants) >= cost / 2 and _passes_left(decrements, goal) > cost + 4:
            root, secants, decrements = objective.derivatives(point).root, [], []
            if not _is_regular(root):
                break
        step = secant_step(partial(_solve, root), gradient, secants)
        decrements.append(float(-gradient @ step))
        if not np.isfinite(decrements[-1]):
            return None
        if observe is not None:
            observe(Iteration(point, value, decrements[-1], 0.0))
        # A poorly determined parameter can still be moving when the decrement is at its goal.
        nearly_still = np.abs(step).max() <= 1e4 * np.sqrt(tol) * np.abs(point).max(initial=1)
        if nearly_still and _passes_left(decrements, goal) <= 1:
            return point + step
        for _ in range(4):
            next_value, next_gradient = value_and_gradient(point + step)
            if next_value <= value + 1e-12 * objective.mass:
                break
            step = step / 4
        else:
            break
        if not step @ (next_gradient - gradient) > 0:
            break
        secants.append((step, next_gradient - gradient))
        point, value, gradient = point + step, next_value, next_gradient
    return point


def _solve(root: Any, gradient: Array) -> Array:
    if isinstance(root, Arrowhead):
        return -root.factors.solve(gradient)
    return -solve_root(root, solve_root(root, gradient, transposed=True))


def _passes_left(decrements: list[float], goal: float) -> float:
    """Until the decrement reaches the goal, at the rate of the last two steps."""
    recent = decrements[-3:]
    if recent[-1] <= goal:
        return 0.0
    if not recent[-1] < recent[0]:
        return np.inf
    return float((len(recent) - 1) * np.log(recent[-1] / goal) / np.log(recent[0] / recent[-1]))


def _quick_gradient(objective: Softmax) -> Callable[[Array], tuple[float, Array]]:
    """The value and gradient from the targets' moments, which spares reading the outcome."""
    moments = objective.totals.target_moments

    def value_and_gradient(point: Array) -> tuple[float, Array]:
        coefficients = objective.coefficient_map.coefficients(point)
        active = objective.coefficient_map.varying | coefficients.any(axis=1)
        total, fitted = objective.rows.map_reduce(partial(_normalisers, coefficients, active))
        if not np.isfinite(total):  # an exponent overflowed
            return objective.value_and_gradient(point)
        loss = total - float((coefficients * moments).sum())
        return objective.with_penalty(point, loss, fitted - moments)

    return value_and_gradient


def _normalisers(coefficients: Array, active: Array, block: Block) -> tuple[float, Array]:
    """Σ m log Σ exp q less the offsets' part of the likelihood, and Σ m S φ."""
    from_offsets = 0.0
    if block.offset is None:
        odds = block.change(coefficients[active])
    else:
        odds, active = block.exponents(coefficients), np.ones_like(active)
        from_offsets = float(block.weighted(block.targets(len(odds)) * block.offset).sum())
    np.exp(odds, out=odds)
    total = odds.sum(axis=0)
    total += len(active) - len(odds)
    odds *= (1 if block.mass is None else block.mass) / total
    fitted = np.zeros_like(coefficients)
    fitted[active] = block.gradient(odds)
    np.log(total, out=total)
    return float(total.sum() if block.mass is None else total @ block.mass) - from_offsets, fitted
