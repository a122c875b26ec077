"""Newton's method near separation, where its many late steps need only the few open rows.

A row is settled once its own class is so far ahead that it adds nothing to the loss.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import LocalRows, Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import Softmax, open_rows
from polymnlogit.numerics.optimize.controls import Log
from polymnlogit.numerics.optimize.newton import Solution, minimize

# At a loss this small for each unit of weight, most of the rows are settled.
_NEARLY_SEPARATED = 3e-3
# With fewer rows than this, setting some aside saves nothing.
_MANY_ROWS = 5_000
# Settled rows may open again, and then join the others for another of this many tries.
_TRIES = 5


def descend(
    objective: Softmax, start: Array, tol: float | None, log: Log, depth: int = 0
) -> Solution:
    """Minimise on all rows until most are settled, then on the rest, and finish on all.

    `depth` counts how often the rows have been narrowed already.
    """

    def newton(point: Array, floor: float = -np.inf) -> Solution:
        maxiter = log.iterations_left
        return minimize(objective, point, tol=tol, maxiter=maxiter, floor=floor, observe=log)

    if objective.penalised or _count_local(objective.rows) <= _MANY_ROWS:
        return newton(start)
    solution = newton(start, _floor(objective, depth))
    if solution.stop != "floor":
        return solution
    point = _descend_on_open_rows(objective, solution.point, tol, log, depth)
    log.resume()
    return newton(point)


def _descend_on_open_rows(
    objective: Softmax, start: Array, tol: float | None, log: Log, depth: int
) -> Array:
    """Where the open rows lead if that suits the others too, and otherwise `start`."""
    visited, logged = [start], len(log.rows)
    for _ in range(1 if depth else _TRIES):
        narrowed = _open_at(objective, visited)
        if narrowed is None:
            break
        log.resume()
        end = descend(narrowed, start, tol, log, depth + 1)
        from_settled_rows = objective.value(end.point) - end.derivatives.value
        if from_settled_rows <= _floor(objective, depth) / 50:
            return end.point
        visited.append(end.point)
        del log.rows[logged:]
    return start


def _open_at(objective: Softmax, points: list[Array]) -> Softmax | None:
    """The loss of the rows that are open at any of the points. None if most rows are."""
    coefficient_map = objective.coefficient_map
    choices = [coefficient_map.coefficients(point) for point in points]
    few = Block.concatenate(objective.rows.map(partial(open_rows, choices)).collect())
    if len(few) > _count_local(objective.rows) / 2:
        return None
    rows = LocalRows[Block]([few]).split(few.best_size(coefficient_map.shape[0]))
    return Softmax(rows, coefficient_map, objective.moments, totals=objective.totals)


def _floor(objective: Softmax, depth: int) -> float:
    """The loss at which the rows are narrowed."""
    return _NEARLY_SEPARATED / 5**depth * objective.mass


def _count_local(rows: Rows[Block]) -> int:
    return sum(map(len, rows.collect())) if rows.in_memory else 0
