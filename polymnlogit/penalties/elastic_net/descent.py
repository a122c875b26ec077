"""Minimising the elastic net on a working set of columns, at one strength after another."""

from __future__ import annotations

from collections import deque

import numpy as np
from scipy import linalg
from scipy.optimize import nnls

from polymnlogit.common.arrays import Array
from polymnlogit.penalties.elastic_net.objective import Norm, WorkingSet

# No matrix is made for more moving coefficients than this: it would take over 100 MB.
LARGEST_HESSIAN = 4000
# A Hessian is kept, even for the next strength, while each step cuts the slopes to this share.
_GOOD_PROGRESS = 0.3
# Relative to the diagonal. Columns may be dependent, and all classes' coefficients always are.
_DAMPING = 1e-11
# A rise in the objective this small, relative to it, is rounding.
_ROUNDING = 1e-13
# Fewer gradient steps than the first seldom finish a fit. The second count as one iteration.
_FEW_STEPS, _MANY_STEPS = 12, 200


class ProximalNewton:
    """The current coefficients, with their loss, gradient and a Hessian from nearby."""

    def __init__(self, working: WorkingSet, coefficients: Array, n_rows: int) -> None:
        self.working, self.coefficients, self._n_rows = working, coefficients, n_rows
        self.loss, self.gradient = working.loss_and_gradient(coefficients)
        self._penalised = working.layout.penalised
        self._places, self._hessian = np.zeros(0, dtype=np.intp), np.zeros((0, 0))
        self._steepness = 1.0

    def value(self, norm: Norm) -> float:
        return self.loss + norm.value(self.coefficients, self._penalised)

    def try_from(self, guess: Array, norm: Norm) -> None:
        """Move to these coefficients if they are better."""
        loss, gradient = self.working.loss_and_gradient(guess)
        if loss + norm.value(guess, self._penalised) < self.value(norm):
            self.coefficients, self.loss, self.gradient = guess, loss, gradient

    def run(self, norm: Norm, allowed: Array, maxiter: int) -> tuple[list[float], bool]:
        """Step until each column's slopes are within `allowed`.

        Returns the objective at the start and after each iteration, and whether they now are.
        """
        values, before = [], np.inf
        for iteration in range(maxiter + 1):
            values.append(self.value(norm))
            slopes = norm.lengths(norm.slopes(self.coefficients, self.gradient, self._penalised))
            excess = (slopes / allowed).max(initial=0)
            if excess <= 1 or iteration == maxiter:
                break
            moving = self._moving(norm, slopes)
            if not iteration and (price := self._price(len(moving))) >= _FEW_STEPS:
                self._gradient_steps(norm, allowed, price)
                continue
            refresh, before = excess > _GOOD_PROGRESS * before, excess
            if len(moving) > LARGEST_HESSIAN or not self._newton_step(norm, moving, refresh):
                self._gradient_steps(norm, allowed, _MANY_STEPS)
        return values, bool(excess <= 1)

    def _price(self, size: int) -> int:
        """About how many gradient steps take as long as Newton's method, by measurement.

        So many are tried first. They often do on wide tables, and at worst double the time.
        """
        n_owners, n_columns = self.coefficients.shape
        return int(
            (min(size, LARGEST_HESSIAN) / 60) ** 2
            / (1 + self._n_rows * n_owners * (n_columns + 50) / 1e6)
        )

    def _moving(self, norm: Norm, slopes: Array) -> Array:
        """The places of the nonzero groups, and of the zero ones that most want to leave zero."""
        active = (norm.lengths(self.coefficients) > 0) | ~self._penalised | (norm.l1 == 0)
        urge = np.where(active, 0, slopes)
        room = 20 + np.count_nonzero(active) // 2
        least = np.partition(urge, -room, axis=None)[-room] if urge.size > room else 0
        return np.flatnonzero((active | (urge > 0) & (urge >= least)) & self.working.layout.free)

    def _curvature(self, norm: Norm, moving: Array, refresh: bool) -> Array:
        """The loss's Hessian. A new one also covers the coefficients likely to move next."""
        at = np.searchsorted(self._places, moving)
        if refresh or at[-1] == len(self._places) or (self._places[at] != moving).any():
            free = self.working.layout.free
            nearness = np.where(free, norm.lengths(self.gradient), -1).ravel()
            nearness[moving] = np.inf
            count = min(len(moving) + len(moving) // 3 + 24, np.count_nonzero(free))
            self._places = np.sort(np.argsort(-nearness)[:count])
            self._hessian = self.working.hessian(self.coefficients, self._places)
            at = np.searchsorted(self._places, moving)
        return self._hessian.take(at, axis=0).take(at, axis=1)

    def _newton_step(self, norm: Norm, moving: Array, refresh: bool) -> bool:
        """The penalty is smooth until a group passes through zero, so the step stops each there."""
        shape, hessian = self.coefficients.shape, self._curvature(norm, moving, refresh)
        column, here = moving % shape[1], self.coefficients.take(moving)
        penalised, groups = self._penalised[column], column if norm.grouped else moving
        lengths = norm.lengths(self.coefficients).take(groups)
        downhill = -norm.units(self.gradient).take(moving)
        units = np.where(lengths > 0, norm.units(self.coefficients).take(moving), downhill)
        slopes = self.gradient.take(moving) + penalised * (norm.l1 * units + norm.l2 * here)
        if norm.grouped:
            # A zero group bends as it will at about the length that it is going to have.
            reach = np.sqrt(np.bincount(groups, slopes**2)) / np.bincount(groups, np.diag(hessian))
            lengths = np.where(lengths > 0, lengths, reach[groups])
        add_penalty_curvature(hessian, norm, penalised, groups, units, lengths)

        root = damped_root(hessian)
        if root is None:
            return False
        bounded = units * penalised * (norm.l1 > 0)
        target = _bounded_minimum(root, slopes, here, bounded, groups)
        if target is None:
            return False
        value = self.value(norm)
        for share in 0.5 ** np.arange(20):
            trial = self.coefficients.copy()
            trial.flat[moving] = target if share == 1 else here + share * (target - here)
            loss, gradient = self.working.loss_and_gradient(trial)
            if loss + norm.value(trial, self._penalised) <= value * (1 + _ROUNDING):
                self._learn(trial - self.coefficients, gradient - self.gradient)
                self.coefficients, self.loss, self.gradient = trial, loss, gradient
                return True
        return False

    def _learn(self, step: Array, change: Array) -> None:
        """The BFGS update, which keeps an old Hessian right along the path."""
        step, change = step.take(self._places), change.take(self._places)
        expected = self._hessian @ step
        found, foreseen = change @ step, expected @ step
        if 0 < foreseen / 10 < found < 10 * foreseen:
            pair = np.array([change / np.sqrt(found), expected / np.sqrt(foreseen)])
            self._hessian += pair.T * [1, -1] @ pair

    def _gradient_steps(self, norm: Norm, allowed: Array, count: int) -> None:
        """Wright, Nowak and Figueiredo's SpaRSA: proximal steps of Barzilai and Borwein's size."""
        squares, penalised = self.working.layout.sizes**2, self._penalised
        recent = deque([self.value(norm)], maxlen=10)
        for _ in range(count):
            rates = 1 / (self._steepness * squares)
            trial = self.coefficients - rates * self.gradient
            trial = norm.shrunk(trial, rates * norm.l1 * penalised)
            trial /= 1 + rates * norm.l2 * penalised
            loss, gradient = self.working.loss_and_gradient(trial)
            value, step = loss + norm.value(trial, penalised), trial - self.coefficients
            if not value <= max(recent) * (1 + _ROUNDING):
                self._steepness *= 4
                continue
            if (bend := np.vdot(gradient - self.gradient, step)) > 0:
                self._steepness = bend / np.vdot(step * squares, step)
            self.coefficients, self.loss, self.gradient = trial, loss, gradient
            recent.append(value)
            if (norm.lengths(norm.slopes(trial, gradient, penalised)) <= allowed).all():
                break
        self._places = self._places[:0]


def add_penalty_curvature(
    hessian: Array, norm: Norm, penalised: Array, groups: Array, units: Array, lengths: Array
) -> None:
    """Add l2 I, and within each group l1 (I − u uᵀ) / length, for its unit vector u."""
    hessian.flat[:: len(hessian) + 1] += norm.l2 * penalised
    if norm.grouped and norm.l1:
        bends = np.divide(norm.l1, lengths, np.zeros(len(units)), where=penalised & (lengths > 0))
        down, across = np.nonzero(groups[:, None] == groups)
        hessian[down, across] += bends[down] * ((down == across) - units[down] * units[across])


def damped_root(hessian: Array) -> Array | None:
    """The Cholesky factor, once the diagonal is raised, in place, just enough to have one."""
    diagonal = np.diag(hessian) + np.finfo(float).tiny ** 0.5
    for damping in (_DAMPING, 1e-8, 1e-5):
        hessian.flat[:: len(hessian) + 1] = diagonal * (1 + damping)
        root, failed = linalg.lapack.dpotrf(hessian.T, lower=True, clean=False)
        if not failed:
            return root
    return None


def _bounded_minimum(
    root: Array, slopes: Array, here: Array, units: Array, groups: Array
) -> Array | None:
    """The minimum of the quadratic model where units · coefficients ≥ 0 in each group.

    Few bounds are ever reached, so the dual problem in just those is small.
    """

    def solve(right: Array, *, transposed: bool = False) -> Array:
        return linalg.lapack.dtrtrs(root, right, lower=True, trans=transposed)[0]

    scaled = solve(slopes)
    target = here - solve(scaled, transposed=True)
    met, normals = np.zeros(0, dtype=np.intp), np.zeros((len(here), 0))
    multipliers = np.zeros(0)
    while np.isfinite(target).all():
        crossed = np.bincount(groups, units * target) < 0
        crossed[met] = False
        if not crossed.any():
            crossed[met] = multipliers > 0
            return np.where(crossed[groups], 0, target)
        new = np.flatnonzero(crossed)
        met = np.concatenate([met, new])
        normals = np.hstack([normals, solve(units[:, None] * (groups[:, None] == new))])
        room = np.bincount(groups, units * here)[met] - scaled @ normals
        small = damped_root(normals.T @ normals)
        if small is None:
            return None
        try:
            right = -linalg.lapack.dtrtrs(small, room, lower=True)[0]
            multipliers = nnls(np.tril(small).T, right, maxiter=30 * len(met))[0]
        except (RuntimeError, ValueError):  # it gave up, or met a value that is not finite
            return None
        target = here - solve(scaled - normals @ multipliers, transposed=True)
    return None
