"""The stochastic gradient rule of JNDDE."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures.joint_objective import JointObjective
from polymnlogit.numerics.optimize.nonconvex import Descent, IndefiniteHessian

# Rows in a step, and steps in a round, after which the objective is evaluated on all rows.
_BATCH_ROWS = 64
_ROUND_STEPS = 20
# A rate of 1 would forget all but the current rows. The noise costs about
# parameters * rate / (4 * rows in a step) nats a row, which is negligible at the last rate.
_FIRST_RATE = 0.5
_LAST_RATE = 0.003
# The rate halves after this many rounds without a gain.
_PATIENCE = 2
# Shortenings of a step, each to a quarter, before its rows are skipped.
_RETRIES = 4


def stochastic_descent(
    objective: JointObjective,
    start: Array,
    rng: np.random.Generator,
    *,
    tol: float,
    maxiter: int,
    advance: Callable[[float], None] | None = None,
) -> tuple[Array, Descent]:
    """Follow the gradients of a few rows at a time, for at most `maxiter` rounds.

    The paper leaves the step sizes open. Here the gain is a rate times the inverse of the
    complete-data information, so that one schedule suits all data. The rate halves whenever
    rounds stop gaining `tol`, and the best point seen is returned.
    """
    params = best = start
    least, rate, idle = objective.value(start), _FIRST_RATE, 0
    history: list[tuple[float, float, float]] = []
    while rate >= _LAST_RATE and len(history) < maxiter:
        batches = _batches(objective.block, rng)
        metric = objective.metric(params)
        _, axes = IndefiniteHessian(metric, metric).principal_curvatures()
        gain = rate * axes @ axes.T
        for batch in batches:
            params = _step(objective.on(batch), params, gain)
        value = objective.value(params)
        idle = 0 if value < least - tol else idle + 1
        if value < least:
            best, least = params, value
        history.append((least, np.nan, rate))
        if idle == _PATIENCE:
            params, rate, idle = best, rate / 2, 0
        if advance:
            advance(least)
    return best, Descent("converged" if rate < _LAST_RATE else "maxiter", np.array(history))


def _batches(block: Block, rng: np.random.Generator) -> list[Block]:
    """A round's rows, drawn systematically by weight, which is less noisy than independently."""
    mass = block.outcome.sum(axis=0)
    count = _BATCH_ROWS * _ROUND_STEPS
    order = rng.permutation(len(mass))
    places = (np.arange(count) + rng.random()) * (mass.sum() / count)
    rows = rng.permutation(order[np.searchsorted(np.cumsum(mass[order])[:-1], places)])
    return [
        Block(block.dense()[:, part], block.outcome[:, part] / mass[part])
        for part in np.split(rows, _ROUND_STEPS)
    ]


def _step(objective: JointObjective, params: Array, gain: Array) -> Array:
    """One step on a batch, shortened if it would overshoot on that very batch."""
    value, gradient = objective.value_and_gradient(params)
    step = gain @ gradient
    for _ in range(_RETRIES):
        if objective.value(params - step) <= value - step @ gradient / 4:
            return params - step
        step /= 4
    return params
