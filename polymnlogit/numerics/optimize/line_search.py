"""How far to go along a Newton step, and how to damp one that fails."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import EPS, Array
from polymnlogit.numerics.hessian import Hessian
from polymnlogit.numerics.optimize.objective import ConvexObjective, Derivatives, rounding_noise

# Sums of many rounded terms: values that differ by less than this share are equal.
_NOISE = 1e-13
# Wolfe's conditions, with a slope flat enough to stop close to a wall.
_SUFFICIENT_DECREASE, _FLATTENED, _MOST_TRIALS = 1e-4, 0.5, 30
# On an exponential tail a full step gains 1 − 1/e of the decrement, and on a parabola a half.
_TAIL_GAIN = 0.6
# Longer steps on a tail overshoot more often than they save an iteration.
_LONGEST = 8.0
# Shares of the loss that a step promises: no visible change, a small part, and about all of it.
_NEXT_TO_NOTHING, _LITTLE_OF_IT, _ALL_OF_IT = 1e-9, 0.1, 0.9
# For some steps after one was cut short, a share of the last Hessian is kept, so that the rows
# which cut it stay in sight.
_WARY_STEPS, _REMEMBERED = 4, 0.2
# A step that promises this many times the whole loss comes from a Hessian that has vanished.
_MOST_PROMISED = 1e4
# Multiples of the objective's metric, added to the Hessian in turn until a step succeeds.
_DAMPINGS = (0.0, 1e-24, 1e-16, 1e-12, 1e-8, 1e-6, 1e-4, 1e-2, 1.0)


class Advance(NamedTuple):
    """Where a line search arrived, and the multiple of the Newton step that led there."""

    point: Array
    derivatives: Derivatives
    length: float


class LineSearch:
    """Finds a lower point along the Newton step, damping the step when that fails."""

    def __init__(self, objective: ConvexObjective) -> None:
        self._objective = objective
        self._expect_full_step = True
        self._last_hessian: Hessian | None = None
        self._wary = 0

    def advance(self, point: Array, here: Derivatives, step: Array) -> Advance | None:
        hessian = here.hessian
        if self._wary and -here.gradient @ step < _ALL_OF_IT * abs(here.value):
            hessian = hessian.plus(self._last_hessian, _REMEMBERED)
            step = hessian.newton_step(here.gradient, here.value)
        self._last_hessian = hessian
        for damping in _DAMPINGS:
            if damping:
                hessian = here.hessian.plus(self._objective.metric, damping)
                step = hessian.newton_step(here.gradient, here.value)
            step = _restrained(point, here, step)
            length, there = self._line(point, here, step)
            self._expect_full_step = length == 1
            self._wary = _WARY_STEPS if length < 1 else max(0, self._wary - 1)
            if length:
                moved = point + length * step
                return Advance(moved, there or self._objective.derivatives(moved), length)
        return None

    def _line(
        self, point: Array, here: Derivatives, step: Array
    ) -> tuple[float, Derivatives | None]:
        """Choose the multiple of `step` to take, 0 for none, with the derivatives there if known.

        The full step s stands if it meets Armijo's condition, f(θ + s) ≤ f(θ) + c gᵀs, to within
        rounding. If it does not, it is cut back. If it gains more than a parabola would, the loss
        is on an exponential tail, as under separation, and the step is lengthened. See Nocedal and
        Wright (2006), Numerical Optimization, chapter 3.
        """
        objective, promised = self._objective, float(-here.gradient @ step)
        size_of_loss = max(abs(here.value), 1e-300)
        if not 0 <= promised <= _MOST_PROMISED * size_of_loss:
            return 0.0, None
        noise = _NOISE * abs(here.value) + rounding_noise(point, here.value)
        # If the full step is likely to stand, the same pass gives the next step's Hessian.
        there = objective.derivatives(point + step) if self._expect_full_step else None
        value, gradient = (
            (there.value, there.gradient) if there else objective.value_and_gradient(point + step)
        )
        if not value <= here.value - _SUFFICIENT_DECREASE * promised + noise:
            ends = _Trial(0.0, here.value, -promised), _Trial(1.0, value, float(gradient @ step))
            return self._backtrack(point, step, *ends), None
        on_a_tail = here.value - value > _TAIL_GAIN * promised + noise
        # While the boundaries are still being placed, a longer step strands rows on the wrong side.
        still_placing = _LITTLE_OF_IT < promised / size_of_loss < _ALL_OF_IT
        if not on_a_tail or still_placing:
            return 1.0, there
        length = 1.0
        # A tail has about promised × exp(−length) left to gain. Double while that shows.
        while length < _LONGEST and promised / np.exp(length) > EPS * objective.mass:
            further = objective.value(point + 2 * length * step)
            if not further < value - noise:
                break
            length, value = 2 * length, further
        return length, there if length == 1 else None

    def _backtrack(self, point: Array, step: Array, low: _Trial, high: _Trial) -> float:
        """A length at which the slope has flattened.

        A far row on the right side of its boundary has no curvature, and is met like a wall.
        Stopping at the wall, not merely short of it, shows it to the next Hessian.
        """
        start = low
        for _ in range(_MOST_TRIALS):
            width = high.length - low.length
            # Where the tangents at the two ends cross: the wall itself, if there is one.
            turn = (high.slope - low.slope) * width
            share = (low.value - high.value + high.slope * width) / turn if turn > 0 else 0
            length = low.length + width * (share if 0 < share < 1 else 0.1)
            value, gradient = self._objective.value_and_gradient(point + length * step)
            trial = _Trial(length, value, float(gradient @ step))
            if value < start.value and abs(trial.slope) <= -_FLATTENED * start.slope:
                return length
            low, high = (trial, high) if trial.slope < 0 else (low, trial)
        return low.length if low.value < start.value - _NOISE * abs(start.value) else 0.0


def _restrained(point: Array, here: Derivatives, step: Array) -> Array:
    """A step that gains next to nothing may not inflate the parameters: that only loses digits."""
    allowed, size = max(_LONGEST, np.abs(point).max(initial=0) / 4), np.abs(step).max(initial=0)
    futile = -here.gradient @ step < _NEXT_TO_NOTHING * abs(here.value)
    return step * (allowed / size) if futile and allowed < size < np.inf else step


class _Trial(NamedTuple):
    length: float
    value: float
    slope: float
