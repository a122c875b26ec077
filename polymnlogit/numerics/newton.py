"""Newton's method with backtracking and damping, for convex objectives."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, Protocol

import numpy as np

from polymnlogit.numerics.blocks import EPS, Array
from polymnlogit.numerics.linear import condition, solve_root, stack_roots

Stop = Literal["converged", "flat", "stalled", "maxiter", "floor"]

MAXITER = 200
# Decrements are relative to the total weight. At this one, exponents are right to about 1e-10.
TOLERANCE = 1e-20
# Below this the objective has stopped changing, even if the parameters have not.
_FLAT = 1e-14
# Features are of order 1, so a step this small leaves even a rarely seen coefficient in place.
_SMALL_STEP = 2e-9
# Sums of many rounded terms: values that differ by less than this share are equal.
_NOISE = 1e-13
_SUFFICIENT_DECREASE, _NEXT_TO_NOTHING = 1e-4, 1e-9
# On an exponential tail a full step gains 1 − 1/e of the decrement, and on a parabola a half.
_TAIL_GAIN = 0.6
_LONGEST, _LITTLE_OF_IT = 8.0, 0.1
_MOST_TRIALS, _FLATTENED = 30, 0.5
# For some steps after one was cut short, a share of the last Hessian is kept, so that the rows
# which cut it stay in sight. That ends once a step promises about the whole loss.
_WARY_STEPS, _REMEMBERED, _ALL_OF_IT = 4, 0.2, 0.9
# A step that promises this many times the whole loss comes from a Hessian that has vanished.
_MOST_PROMISED = 1e4
# Multiples of the objective's metric, added to the Hessian in turn until a step succeeds.
_DAMPINGS = (0.0, 1e-24, 1e-16, 1e-12, 1e-8, 1e-6, 1e-4, 1e-2, 1.0)


@dataclass(frozen=True)
class Derivatives:
    value: float
    gradient: Array
    root: Array  # upper-triangular R with RᵀR the Hessian
    accurate: bool = True  # False if the root is good enough only for a step


class Objective(Protocol):
    mass: float

    @property
    def metric(self) -> Array:
        """The root of a fixed positive definite matrix, to damp with."""

    def value(self, point: Array) -> float: ...

    def slope(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""

    def derivatives(self, point: Array) -> Derivatives: ...


@dataclass(frozen=True)
class Iteration:
    point: Array
    value: float
    decrement: float  # gᵀH⁻¹g: twice the decrease that a full step promises
    step: float  # the multiple of the Newton step that led here


@dataclass(frozen=True)
class Solution:
    point: Array
    derivatives: Derivatives
    step: Array  # the full Newton step from here
    decrement: float
    stop: Stop


Observer = Callable[[Iteration], None]
Secants = Sequence[tuple[Array, Array]]


def newton_step(root: Array, gradient: Array, value: float) -> Array:
    """−H⁻¹g. Where H is nearly singular, parts of g that are mere rounding are left out."""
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


def minimize(
    objective: Objective,
    start: Array,
    *,
    tol: float | None = None,
    maxiter: int = MAXITER,
    memory: int = 0,
    floor: float = -np.inf,
    observe: Observer | None = None,
) -> Solution:
    """Minimise from `start`. `memory` secants correct a Hessian that is only approximate.

    With `tol`, the relative decrement alone decides. Without, the step must vanish too, and the
    fit stops as "flat" where it does not although the objective has stopped changing. A value
    below `floor` stops it too.
    """
    search, secants = _Search(objective), deque[tuple[Array, Array]](maxlen=memory)
    point, here, length, iteration = start, objective.derivatives(start), 0.0, 0
    progress = _Progress(objective.mass, tol, approximate=bool(memory))
    while True:
        solve = partial(newton_step, here.root, value=here.value)
        step = secant_step(solve, here.gradient, secants)
        decrement = float(-here.gradient @ step) if np.isfinite(step).all() else np.inf
        if observe is not None:
            observe(Iteration(point, here.value, decrement, length))

        stop = progress.stop(point, here.value, step, decrement)
        stop = stop or (
            "maxiter" if iteration >= maxiter else "floor" if here.value < floor else None
        )
        if stop:
            return Solution(point, here, step, decrement, stop)

        found = search.advance(point, here, step)
        if found is None:
            return Solution(point, here, step, decrement, "stalled")
        moved, turned = found[0] - point, found[1].gradient - here.gradient
        if memory and moved @ turned > 0:
            secants.append((moved, turned))
        (point, here, length), iteration = found, iteration + 1


class _Progress:
    """Tells when the fit has converged, or has nothing left to gain although it still moves."""

    def __init__(self, mass: float, tol: float | None, *, approximate: bool) -> None:
        self._mass, self._tol = mass, tol
        self._patience, self._shrinkage = (5, 0.9) if approximate else (2, 0.5)
        self._value, self._smallest_step, self._idle = np.inf, np.inf, 0

    def stop(self, point: Array, value: float, step: Array, decrement: float) -> Stop | None:
        if self._tol is not None:
            return "converged" if decrement <= self._tol * self._mass else None
        size = np.abs(step).max(initial=0)
        settled = size <= _SMALL_STEP * np.abs(point).max(initial=1)
        if decrement <= TOLERANCE * self._mass and settled:
            return "converged"
        least_gain = _FLAT * self._mass + _rounding(point, value)
        gaining = decrement > least_gain and self._value - value > least_gain
        if gaining or size < self._shrinkage * self._smallest_step:
            self._smallest_step, self._idle = size, 0
        else:
            self._idle += 1
        self._value = value
        return "flat" if self._idle >= self._patience else None


def _rounding(point: Array, value: float) -> float:
    """What rounding in the exponents does to the value, once the parameters are large."""
    return 0.1 * EPS * float(np.abs(point).max(initial=0)) * abs(value)


class _Search:
    """Finds a lower point along the Newton step, damping the step when that fails."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._expect_full_step = True
        self._last_root, self._wary = np.empty(0), 0

    def advance(
        self, point: Array, here: Derivatives, step: Array
    ) -> tuple[Array, Derivatives, float] | None:
        root = here.root
        if self._wary and -here.gradient @ step < _ALL_OF_IT * abs(here.value):
            root = stack_roots(root, np.sqrt(_REMEMBERED) * self._last_root)
            step = newton_step(root, here.gradient, here.value)
        self._last_root = root
        for damping in _DAMPINGS:
            if damping:
                root = stack_roots(here.root, np.sqrt(damping) * self._objective.metric)
                step = newton_step(root, here.gradient, here.value)
            step = _restrained(point, here, step)
            length, there = self._line(point, here, step)
            self._expect_full_step = length == 1
            self._wary = _WARY_STEPS if length < 1 else max(0, self._wary - 1)
            if length:
                moved = point + length * step
                return moved, there or self._objective.derivatives(moved), length
        return None

    def _line(
        self, point: Array, here: Derivatives, step: Array
    ) -> tuple[float, Derivatives | None]:
        """The length to take, 0 for none, and the derivatives there if they are known."""
        objective, promised = self._objective, float(-here.gradient @ step)
        if not 0 <= promised <= _MOST_PROMISED * max(abs(here.value), 1e-300):
            return 0.0, None
        noise = _NOISE * abs(here.value) + _rounding(point, here.value)
        there = objective.derivatives(point + step) if self._expect_full_step else None
        value, gradient = (there.value, there.gradient) if there else objective.slope(point + step)
        if not value <= here.value - _SUFFICIENT_DECREASE * promised + noise:
            ends = _Trial(0.0, here.value, -promised), _Trial(1.0, value, float(gradient @ step))
            return self._backtrack(point, step, *ends), None
        length, on_a_tail = 1.0, here.value - value > _TAIL_GAIN * promised + noise
        # While the boundaries are still being placed, a longer step strands rows on the wrong side.
        on_a_tail &= not _LITTLE_OF_IT < promised / max(abs(here.value), 1e-300) < _ALL_OF_IT
        # Going further saves iterations under separation, until there is nothing left to gain.
        while on_a_tail and length < _LONGEST and promised / np.exp(length) > EPS * objective.mass:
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
            value, gradient = self._objective.slope(point + length * step)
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
