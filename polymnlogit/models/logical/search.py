"""The search for a minimum of a logical loss that need not be convex."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import LocalRows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.likelihood.penalised import Criterion
from polymnlogit.numerics.optimize.controls import Controls
from polymnlogit.numerics.optimize.nonconvex import stiffened
from polymnlogit.numerics.separation.conclusion import SolverResult
from polymnlogit.numerics.solvers.local import local_minimum

# Starts are compared on about this many rows, which is plenty to tell one minimum from another.
_SCREEN_ROWS = 10_000
# Losses per unit of weight that differ by less than this belong to the same minimum.
_SAME = 1e-9


def random_starts(loss: Likelihood, count: int, rng: np.random.Generator) -> list[Array]:
    """Points at which each gate's exponent has a root mean square of about 1."""
    sizes, axes = eigh(stiffened(loss.squared_change / loss.mass))
    n_gates = loss.family.n_exponents - 1
    scales = np.sqrt(n_gates / len(sizes) / np.maximum(sizes, 1e-16 * sizes[-1]))
    return [axes @ (scales * rng.standard_normal(len(sizes))) for _ in range(count)]


def best_of(objective: Criterion, starts: Sequence[Array], controls: Controls) -> SolverResult:
    """Descend from each start, and keep the first of the best.

    Large data try the starts on some of the rows. The best end there is then a start for all,
    unless it has diverged: a few rows may be separated when all are not.
    """
    if len(starts) == 1:
        return local_minimum(objective, starts[0], controls)
    screen, least = _on_fewer_rows(objective), np.inf
    for start in starts:
        found = local_minimum(screen, start, controls)
        if (value := objective.value(found.point) / objective.mass) < least - _SAME:
            least, best, origin = value, found, start
        if least < _SAME:  # The loss is never negative, so this cannot be bettered.
            break
    if screen is objective:
        return best
    return local_minimum(objective, best.point if best.flat is None else origin, controls)


def _on_fewer_rows(objective: Criterion) -> Criterion:
    loss = objective.likelihood
    if loss.totals.n_rows <= 2 * _SCREEN_ROWS:
        return objective
    rows = LocalRows[Block](loss.rows.sample(_SCREEN_ROWS / loss.totals.n_rows))
    return objective.on_rows(rows, loss.on_rows(rows).mass / loss.mass)
