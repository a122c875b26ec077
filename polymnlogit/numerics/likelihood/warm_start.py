"""A cheap start for Newton's method: fit a subsample, then L-BFGS on all rows with its Hessian.

Newton's method has the last word, so this can change the time and never the answer.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import LocalRows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.hessian import FactoredHessian, Hessian
from polymnlogit.numerics.likelihood.penalised import Criterion
from polymnlogit.numerics.optimize.newton import (
    TOLERANCE,
    Iteration,
    Observer,
    Secant,
    Solution,
    minimize,
    secant_step,
)

_FRACTION = 1 / 8
# A subsample needs this many rows, and this many for each parameter, to give a useful Hessian.
_LEAST_ROWS, _ROWS_PER_PARAMETER = 2_000, 20
_MOST_NUMBERS = 2**22  # in a subsample that is brought from a cluster
_MOST_PASSES = 40
# Under separation a late step is still this long, and adds this share to the parameters.
_LONG_STEP, _GROWTH = 2.0, 0.1


def warm_start(
    objective: Criterion, *, tol: float = TOLERANCE / 30, maxiter: int, observe: Observer | None
) -> Array | None:
    """A point near the minimum, or None if the subsample is of no use."""
    return from_sample(objective, sample_fit(objective), tol=tol, maxiter=maxiter, observe=observe)


def least_sample(objective: Criterion) -> int:
    """The fewest rows that can stand for all, or 0 if all are not many more."""
    least = max(_LEAST_ROWS, _ROWS_PER_PARAMETER * objective.size)
    return least if objective.size and least <= _sample_size(objective) else 0


def _sample_size(objective: Criterion) -> float:
    size = objective.likelihood.totals.n_rows * _FRACTION
    if objective.likelihood.rows.in_memory:
        return size
    return min(size, _MOST_NUMBERS / sum(objective.likelihood.coefficient_map.shape))


class SampleFit(NamedTuple):
    """The fit to a subsample."""

    point: Array
    hessian: Hessian  # scaled to all the rows
    runs_away: bool  # whether it still grows as it would under separation


def sample_fit(objective: Criterion) -> SampleFit | None:
    """None if the rows are few, or the subsample seems to have no estimate."""
    if not least_sample(objective):
        return None
    share = _sample_size(objective) / objective.likelihood.totals.n_rows
    sample = Block.concatenate(objective.likelihood.rows.sample(share))
    rows = LocalRows[Block]([sample]).split(
        sample.best_size(objective.likelihood.coefficient_map.shape[0])
    )
    small = objective.on_rows(rows, share)
    rough = _rough_fit(small) if small.likelihood.totals.class_totals.all() else None
    if rough is None:
        return None
    hessian = FactoredHessian(rough.derivatives.hessian.root * np.sqrt(objective.mass / small.mass))
    runs_away = np.abs(rough.step).max() > max(_LONG_STEP, _GROWTH * np.abs(rough.point).max())
    return SampleFit(rough.point + rough.step, hessian, bool(runs_away))


def from_sample(
    objective: Criterion,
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
    return _quasi_newton(objective, rough.point, rough.hessian, tol, passes, observe)


def refined_start(
    objective: Criterion,
    start: Array,
    hessian: Hessian,
    *,
    maxiter: int,
    tol: float | None = None,
    observe: Observer | None = None,
) -> Array | None:
    """A point near the minimum, from a start and a Hessian near it."""
    if not hessian.is_regular:
        return None
    goal = TOLERANCE / 30 if tol is None else tol / 3
    return _quasi_newton(objective, start, hessian, goal, min(maxiter, _MOST_PASSES), observe)


def _rough_fit(objective: Criterion) -> Solution | None:
    """A fit to well within the sampling error, if the estimate seems to exist."""
    tol, origin = 0.1 * objective.size / objective.likelihood.totals.n_rows, objective.start()
    start = warm_start(objective, tol=tol, maxiter=_MOST_PASSES, observe=None)
    if start is None and objective.likelihood.hessian_cost > 15 and not objective.is_penalised:
        start = _quasi_newton(objective, origin, objective.metric, tol / 10, _MOST_PASSES, None)
    solution = minimize(objective, origin if start is None else start, tol=tol, maxiter=9)
    # Under separation the decrement is as large as the loss itself.
    sound = solution.decrement < 0.1 * solution.derivatives.value
    regular = solution.derivatives.hessian.is_regular
    return solution if solution.stop == "converged" and sound and regular else None


def _quasi_newton(
    objective: Criterion,
    point: Array,
    hessian: Hessian,
    tol: float,
    passes: int,
    observe: Observer | None,
) -> Array | None:
    """Take L-BFGS steps that `hessian` seeds, until the decrement is about `tol` a unit weight.

    A fresh Hessian replaces it whenever that costs less than the passes that it should save. None
    means that the steps broke down.
    """
    cost, goal = objective.likelihood.hessian_cost, tol * objective.mass
    value, gradient = objective.quick_value_and_gradient(point)
    secants: list[Secant] = []
    decrements: list[float] = []
    for _ in range(passes):
        if len(secants) >= cost / 2 and _passes_left(decrements, goal) > cost + 4:
            hessian, secants, decrements = objective.derivatives(point).hessian, [], []
            if not hessian.is_regular:
                break
        step = secant_step(partial(_newton_step, hessian), gradient, secants)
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
            next_value, next_gradient = objective.quick_value_and_gradient(point + step)
            if next_value <= value + 1e-12 * objective.mass:
                break
            step = step / 4
        else:
            break
        if not step @ (next_gradient - gradient) > 0:
            break
        secants.append(Secant(step, next_gradient - gradient))
        point, value, gradient = point + step, next_value, next_gradient
    return point


def _newton_step(hessian: Hessian, gradient: Array) -> Array:
    return -hessian.solve(gradient)


def _passes_left(decrements: list[float], goal: float) -> float:
    """Until the decrement reaches the goal, at the rate of the last two steps."""
    recent = decrements[-3:]
    if recent[-1] <= goal:
        return 0.0
    if not recent[-1] < recent[0]:
        return np.inf
    return float((len(recent) - 1) * np.log(recent[-1] / goal) / np.log(recent[0] / recent[-1]))
