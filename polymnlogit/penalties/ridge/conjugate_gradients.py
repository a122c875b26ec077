"""Ridge with more parameters than a Hessian is worth: Newton's method by conjugate gradients.

The unknowns are B (classes, columns), the coefficients of standardised columns in every class. The
penalty is alpha/2 times the sum of their squares, apart from the intercepts. A step needs only
products of the Hessian with a direction, each a pass over the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, splu

from polymnlogit.common.arrays import EPS, Array
from polymnlogit.execution.rows import LocalRows, Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.softmax import fit_block
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.optimize.controls import Log
from polymnlogit.numerics.optimize.newton import Iteration

# The relative decrement at which to stop. The last step is still taken, and leaves far less.
_TOLERANCE = 1e-16
# Rows with less than this share of the mean curvature are left out of the steps' Hessian.
_NO_CURVATURE = 1e-4
# A direction in which the rows vary by less than this share of the most moves no probability.
_FLAT = 1e-14
# Finding the principal axes takes the cube of the rows: beyond these, more than it saves.
_MOST_ROTATED = 2_000
_MOST_PRODUCTS, _MOST_HALVINGS = 1000, 40
# Sums of many rounded terms: values that differ by less than this share are equal.
_NOISE = 1e-13


class RidgeColumns(Protocol):
    """The rows, and the linear map from B to the coefficients of their features."""

    rows: Rows[Block]
    penalised: Array  # (columns,): False for the intercept
    variances: Array  # (columns,): about the mean square of each

    def coefficients(self, point: Array) -> Array: ...

    def chain_rule(self, gradient: Array) -> Array: ...


class StandardisedColumns:
    """`matrix`, square and sparse, takes the features' coefficients to the columns'."""

    def __init__(self, rows: Rows[Block], matrix: Any, penalised: Array) -> None:
        self.rows, self.penalised, self.variances = rows, penalised, np.ones(len(penalised))
        self._factors = splu(sparse.csc_array(matrix), permc_spec="NATURAL", diag_pivot_thresh=0)

    def coefficients(self, point: Array) -> Array:
        return self._factors.solve(point.T).T

    def chain_rule(self, gradient: Array) -> Array:
        return self._factors.solve(gradient.T, "T").T


class _RowSpan:
    """With fewer rows than columns, the solution lies in the rows' span: its principal axes."""

    def __init__(self, columns: RidgeColumns) -> None:
        block, self._kept = Block.concatenate(columns.rows.collect()), columns.penalised
        standardised = columns.chain_rule(block.dense().T)
        self._values = standardised[:, self._kept]
        squares, axes = np.linalg.eigh(self._values @ self._values.T)
        used = squares > _FLAT * squares[-1]
        lengths, axes = np.sqrt(squares[used]), axes[:, used]
        self._to_rows, intercept = axes / lengths, standardised[:, ~self._kept]
        self.rows: Rows[Block] = LocalRows(
            [block.with_features(np.vstack([intercept.T, (axes * lengths).T]))]
        )
        self.penalised = np.arange(intercept.shape[1] + len(lengths)) >= intercept.shape[1]
        self.variances = np.append(np.ones(intercept.shape[1]), squares[used] / len(block))

    def coefficients(self, point: Array) -> Array:
        return point

    def chain_rule(self, gradient: Array) -> Array:
        return gradient

    def inward(self, point: Array) -> Array:
        return np.hstack(
            [point[:, ~self._kept], point[:, self._kept] @ self._values.T @ self._to_rows]
        )

    def outward(self, point: Array) -> Array:
        whole = np.empty((len(point), len(self._kept)))
        whole[:, ~self._kept] = point[:, ~self.penalised]
        whole[:, self._kept] = point[:, self.penalised] @ self._to_rows.T @ self._values
        return whole


class WideFit(NamedTuple):
    """B, with the loss and the penalised value there."""

    point: Array
    loss: float
    value: float
    stop: str


def minimize_wide(
    columns: RidgeColumns,
    loss: Likelihood,
    alpha: float,
    start: Array,
    tol: float | None,
    log: Log,
    *,
    may_rotate: bool,
) -> WideFit:
    """From the B `start`, which sums to zero over the classes. Rotating makes the rows dense."""
    has_few_rows = loss.totals.n_rows <= min(len(columns.penalised) / 2, _MOST_ROTATED)
    if not (may_rotate and has_few_rows and columns.rows.in_memory):
        return _Newton(columns, alpha, loss.mass, np.asarray).run(start, tol, log)
    span = _RowSpan(columns)
    found = _Newton(span, alpha, loss.mass, span.outward).run(span.inward(start), tol, log)
    return found._replace(point=span.outward(found.point))


class _Newton:
    def __init__(
        self, columns: RidgeColumns, alpha: float, mass: float, outward: Callable[[Array], Array]
    ) -> None:
        self._outward = outward  # to the B that the log shows
        self._columns, self._strengths, self._mass = columns, alpha * columns.penalised, mass

    def run(self, point: Array, tol: float | None, log: Log) -> WideFit:
        goal, length, accuracy = (_TOLERANCE if tol is None else tol) * self._mass, 0.0, 0.1
        loss, value, gradient = self._evaluate(point)
        while True:
            step = self._step(point, gradient, accuracy)
            decrement = -float(np.vdot(gradient, step))
            log(Iteration(self._outward(point), value, decrement, length))
            if decrement <= goal:
                point = point + step if tol is None else point
                return WideFit(point, *self._evaluate(point)[:2], "converged")
            if len(log.rows) > log.limit:
                return WideFit(point, loss, value, "maxiter")
            for length in 0.5 ** np.arange(_MOST_HALVINGS):
                there = self._evaluate(point + length * step)
                if there[1] <= value - 1e-4 * length * decrement + _NOISE * abs(value):
                    break
            else:
                return WideFit(point, loss, value, "stalled")
            point, (loss, value, gradient) = point + length * step, there
            # Steps grow more exact as the minimum nears.
            accuracy = float(np.clip((decrement / self._mass) ** 0.25, 1e-3, 0.1))

    def _evaluate(self, point: Array) -> tuple[float, float, Array]:
        columns = self._columns
        loss, gradient = columns.rows.map_reduce(
            partial(_loss_and_gradient, columns.coefficients(point))
        )
        of_penalty = self._strengths * point
        return (
            loss,
            loss + float(np.vdot(of_penalty, point)) / 2,
            columns.chain_rule(gradient) + of_penalty,
        )

    def _step(self, point: Array, gradient: Array, accuracy: float) -> Array:
        columns, shape = self._columns, point.shape
        curved = columns.rows.map(partial(_curved_rows, columns.coefficients(point))).cache()
        curvature = curved.map_reduce(_total_curvature) / shape[0]
        diagonal = np.tile(self._strengths + curvature * columns.variances + EPS, shape[0])

        def product(flat: Array) -> Array:
            direction = flat.reshape(shape)
            work = partial(_hessian_product, columns.coefficients(direction))
            return (
                columns.chain_rule(curved.map_reduce(work)) + self._strengths * direction
            ).ravel()

        size = (point.size,) * 2
        step = cg(
            LinearOperator(size, product, dtype=float),
            -gradient.ravel(),
            rtol=accuracy,
            maxiter=_MOST_PRODUCTS,
            M=LinearOperator(size, lambda flat: flat / diagonal, dtype=float),
        )[0].reshape(shape)
        return step - step.mean(axis=0)  # adding the same to every class changes nothing


def _loss_and_gradient(coefficients: Array, block: Block) -> tuple[float, Array]:
    fit = fit_block(coefficients, block)
    return fit.loss, block.gradient(fit.residuals)


def _curved_rows(coefficients: Array, block: Block) -> tuple[Block, Array]:
    """The rows that bear on the Hessian, and their probabilities."""
    shares = fit_block(coefficients, block).probabilities
    curvatures = _curvatures(block, shares)
    kept = np.flatnonzero(curvatures > _NO_CURVATURE * curvatures.sum() / max(len(block), 1))
    return (block.take(kept), shares[:, kept]) if len(kept) < 0.8 * len(block) else (block, shares)


def _curvatures(block: Block, shares: Array) -> Array:
    spread = (shares * (1 - shares)).sum(axis=0)
    return spread if block.mass is None else spread * block.mass


def _total_curvature(rows: tuple[Block, Array]) -> float:
    return float(_curvatures(*rows).sum())


def _hessian_product(direction: Array, rows: tuple[Block, Array]) -> Array:
    block, shares = rows
    change = shares * block.change(direction)
    change -= shares * change.sum(axis=0)
    return block.gradient(change if block.mass is None else change * block.mass)
