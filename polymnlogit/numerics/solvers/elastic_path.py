"""The elastic net along falling strengths, each fit started from the last, and in folds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.softmax.loss import Softmax, fit_block
from polymnlogit.numerics.solvers.elastic_descent import (
    LARGEST_HESSIAN,
    Descent,
    add_penalty_curvature,
    damped_root,
)
from polymnlogit.numerics.solvers.elastic_objective import Layout, Norm, WorkingSet
from polymnlogit.numerics.solvers.folds import part_of

# How nearly the optimality conditions must hold, relative to alpha: for a fit; for a row of a
# path; and for a fold or a fit on the way, whose error is then far below one step of the path.
EXACT, CLOSE, ROUGH = 1e-8, 1e-6, 5e-3
MAXITER = 200
# A column's slope carries rounding of about this share of its size times the total weight.
_ROUNDING = 1e-13
# The default path is glmnet's: its length, and its last strength as a share of its first.
_LENGTH, _LAST_IF_TALL, _LAST_IF_WIDE = 100, 1e-4, 1e-2
# It ends early once the rows are fitted all but exactly, or the fit has stopped changing.
_EXPLAINED, _NO_GAIN = 0.999, 1e-5
# Ridge zeroes nothing at any strength, so its path starts as if it had this share of lasso.
_LEAST_LASSO = 1e-3
# The working set is dense even if the data are not, and this many numbers take 2 GB.
_MOST_NUMBERS = 250_000_000


class Stop(NamedTuple):
    """The fit at one strength."""

    alpha: float
    coefficients: Array  # (owners, columns)
    loss: float
    value: float
    iterations: int
    converged: bool


class CrossValidation(NamedTuple):
    """By strength: the held-out log loss, and its standard error."""

    errors: Array
    standard_errors: Array

    @property
    def best(self) -> int:
        return int(self.errors.argmin())

    @property
    def sparsest(self) -> int:
        """The first, and so strongest, within one standard error of the best."""
        return int(np.argmax(self.errors <= (self.errors + self.standard_errors)[self.best]))


@dataclass(frozen=True)
class Net:
    """An elastic net on some rows. `norm` is the penalty at alpha = 1."""

    loss: Softmax
    layout: Layout
    norm: Norm

    @cached_property
    def _null(self) -> tuple[Descent, Array]:
        """The fit of the intercepts alone, and its gradient by all the columns."""
        chosen = np.flatnonzero(~self.layout.penalised)
        working = WorkingSet(self.loss.rows, self.layout, chosen)
        descent = Descent(working, np.zeros(working.layout.free.shape), self.loss.totals.n_rows)
        if len(chosen):
            descent.run(self.norm, self._allowed(np.inf, EXACT)[chosen], MAXITER)
        return descent, working.whole_gradient(descent.coefficients)

    @property
    def first_alpha(self) -> float:
        """The least strength that leaves only the intercepts."""
        return self._first_alpha(self._null[1])

    def _first_alpha(self, gradient: Array) -> float:
        steepest = (self.norm.lengths(gradient) * self.layout.penalised).max()
        steepest = max(steepest, _ROUNDING * self.loss.mass)
        return float(steepest / max(self.norm.l1, _LEAST_LASSO * self.norm.l2)) * (1 + EXACT)

    def _allowed(self, alpha: float, tolerance: float) -> Array:
        mass, sizes = self.loss.mass, self.layout.sizes
        return tolerance * np.minimum(alpha, sizes * mass / 100) + _ROUNDING * mass * sizes

    def walk(
        self, alphas: Sequence[float] | Array, tolerance: float, maxiter: int = MAXITER
    ) -> Iterator[Stop]:
        """The fits at falling strengths. A long way down is taken in rough steps."""
        null, gradient = self._null
        coefficients = np.zeros(self.layout.free.shape)
        coefficients[:, null.working.chosen] = null.coefficients
        previous, descent = self.first_alpha, None
        behind: list[Array] = []
        for wanted in alphas:
            halvings = max(0, int(np.log2(previous / wanted) - 0.5))
            for alpha in wanted * 2.0 ** np.arange(halvings, -1, -1):
                norm, used = self.norm.times(alpha), 0
                allowed = self._allowed(alpha, tolerance if alpha == wanted else ROUGH)
                behind = [*behind[-1:], coefficients]
                while True:
                    # A zero column whose slope is beyond the penalty's has to join the set.
                    urge = self.norm.lengths(gradient).max(axis=0)
                    wanting = urge > norm.l1 + allowed
                    if descent is not None:
                        wanting[descent.working.chosen] = False
                    if descent is None or wanting.any():
                        descent = self._descent(coefficients, urge, norm)
                    elif used:
                        break
                    chosen = descent.working.chosen
                    if not used and len(behind) == 2:
                        descent.try_from(_ahead(*(b[:, chosen] for b in behind), norm), norm)
                    iterations, converged = descent.run(
                        norm, allowed[chosen], max(maxiter - used, 0)
                    )
                    used += max(iterations, 1)
                    coefficients = np.zeros_like(coefficients)
                    coefficients[:, chosen] = descent.coefficients
                    if not converged or len(chosen) == len(urge):
                        break
                    gradient = descent.working.whole_gradient(descent.coefficients)
            assert descent is not None
            yield Stop(wanted, coefficients, descent.loss, descent.value(norm), used, converged)
            previous = min(previous, wanted)

    def _descent(self, coefficients: Array, urge: Array, norm: Norm) -> Descent:
        """On the nonzero columns, and enough of the steepest others to last for a while."""
        kept = coefficients.any(axis=0) | ~self.layout.penalised
        count = 2 * np.count_nonzero(kept) + 60 if norm.l1 else len(kept)
        chosen = np.sort(np.argsort(-np.where(kept, np.inf, urge), kind="stable")[:count])
        if len(chosen) > LARGEST_HESSIAN and len(chosen) * self.loss.totals.n_rows > _MOST_NUMBERS:
            raise ValueError(
                f"at this strength the elastic net works on {len(chosen):,} columns at once, too "
                "many for so many rows; raise alpha or l1_ratio, or use penalty='ridge'"
            )
        working = WorkingSet(self.loss.rows, self.layout, chosen)
        return Descent(working, coefficients[:, chosen], self.loss.totals.n_rows)

    def path(self, alphas: Array | None) -> Iterator[Stop]:
        """By default from `first_alpha` down, in equal ratios, until nothing more is gained."""
        if alphas is not None:
            yield from self.walk(alphas, CLOSE)
            return
        layout, (null, gradient) = self.layout, self._null
        # A high power is large, and enters long before the rest. The end must not depend on it.
        smallest = layout.sizes[layout.penalised & layout.free.any(axis=0)].min()
        level = self._first_alpha(gradient * (smallest / layout.sizes))
        last = level * (_LAST_IF_TALL if self.loss.mass > len(layout.sizes) else _LAST_IF_WIDE)
        last *= 1 if self.norm.l1 else _LEAST_LASSO
        gained = 0.0
        for stop in self.walk(np.geomspace(self.first_alpha, last, _LENGTH), CLOSE):
            yield stop
            gain, gained = null.loss - stop.loss - gained, null.loss - stop.loss
            settled = stop.alpha < level / 10 and gain < _NO_GAIN * gained
            exact = gained > _EXPLAINED * (null.loss + self.loss.totals.saturated)
            if settled or exact or not stop.converged:
                return

    def cross_validate(
        self, alphas: Array, shares: Array, advance: Callable[[], None]
    ) -> CrossValidation:
        """`shares` are the folds, and `advance` is called after each fit."""
        losses, masses = [], []
        for share in shares:
            rest, held = _split(self.loss, share)
            if not held.collect():
                continue
            fold = Net(self.loss.on_sample(rest, 1.0), self.layout, self.norm)
            masses.append(self.loss.mass - fold.loss.mass)
            # The loss is a sum, so fewer rows take a weaker penalty to be shrunk as much.
            for stop in fold.walk(alphas * (fold.loss.mass / self.loss.mass), ROUGH):
                work = partial(_loss, self.layout.of_features(stop.coefficients))
                losses.append(held.map_reduce(work) / masses[-1])
                advance()
        if len(masses) < 2:
            raise ValueError(
                "there are too few rows, or groups of rows, in each class to cross-validate; "
                "give alpha a number"
            )
        table = np.reshape(losses, (len(masses), -1))
        means = np.average(table, axis=0, weights=masses)
        variances = np.average((table - means) ** 2, axis=0, weights=masses)
        return CrossValidation(means, np.sqrt(variances / (len(masses) - 1)))

    def degrees_of_freedom(self, stop: Stop) -> Array:
        """Each column's part of tr (H + P)⁻¹ H, for the curvatures of the loss and the penalty.

        For the lasso that is the number of independent nonzero coefficients.
        """
        layout, norm = self.layout, self.norm.times(stop.alpha)
        active = (norm.lengths(stop.coefficients) > 0) | ~layout.penalised
        chosen, found = np.flatnonzero(active.any(axis=0)), np.zeros(len(layout.sizes))
        places = np.flatnonzero((active & layout.free)[:, chosen])
        if not len(places) or len(places) > LARGEST_HESSIAN:
            found[chosen] = np.nan
            return found
        coefficients, column = stop.coefficients[:, chosen], places % len(chosen)
        hessian = WorkingSet(self.loss.rows, layout, chosen).hessian(coefficients, places)
        total, groups = hessian.copy(), column if norm.grouped else places
        units, lengths = norm.units(coefficients).take(places), norm.lengths(coefficients)
        penalised = layout.penalised[chosen][column]
        add_penalty_curvature(total, norm, penalised, groups, units, lengths.take(groups))
        root = damped_root(total)
        parts = np.nan if root is None else np.diag(linalg.cho_solve((root, True), hessian))
        np.add.at(found, chosen[column], parts)
        return found


def _ahead(before: Array, last: Array, norm: Norm) -> Array:
    """The path continued in a straight line, but not through zero."""
    guess = 2 * last - before
    return guess * ((guess * last).sum(axis=0) > 0 if norm.grouped else guess * last > 0)


def _split(loss: Softmax, share: Array) -> tuple[Rows[Block], Rows[Block]]:
    """The rows to fit and to hold out. The last of a class stay in: no fit could predict them."""
    n_classes = len(loss.totals.class_totals)
    observed = np.hstack([block.observed(n_classes) for block in loss.rows.collect()])
    lost = ~(observed & (share < 1)).any(axis=1)
    share = share * ~observed[lost].any(axis=0)
    return part_of(loss.rows, 1.0 - share), part_of(loss.rows, share)


def _loss(coefficients: Array, block: Block) -> float:
    return fit_block(coefficients, block).loss
