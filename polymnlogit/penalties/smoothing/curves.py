"""The functions of each variable, spline or factor, in a basis that tells straight from curved.

Function 0 is the constant and the others are centred, so products of them split an exponent into
main effects and interactions that depend on no origin, unit or base level.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.polynomial import chebyshev, legendre
from scipy import linalg

from polymnlogit.common.arrays import Array
from polymnlogit.design.axes import Categorical, Variable
from polymnlogit.design.basis import Design
from polymnlogit.formula.factor_values import FactorValues
from polymnlogit.frames.columns import as_numbers
from polymnlogit.penalties.smoothing.spline_grid import spline_arguments, spline_grid
from polymnlogit.penalties.standardising import axis_moments, row_masses
from polymnlogit.training.data import TrainingData

# On [−1, 1] the gentlest curve of unit size has a root roughness above 2, and a line's is rounding.
_STRAIGHT = 0.05
# A combination of a spline's columns that varies less than this, relatively, is constant.
_CONSTANT = 1e-9
# A polynomial turns sharply where its penalty ends. So where a variable reaches further than this
# many standard deviations, the penalty goes on for this share of the excess. On real tables that
# removed the worst held-out losses, at little cost to the others.
_SHORT_TAIL, _PAST_THE_TAIL = 2.5, 0.8
# A normal sample reaches about this many typical deviations from its mean.
_BULK_IN_SPREADS = 5.0


@dataclass(frozen=True)
class Basis:
    """The new functions of one axis, or of all the axes of a spline.

    `grams` holds the mean products of the functions, of their slopes and of their second
    derivatives, over the variable's range mapped to [−1, 1].
    """

    kind: str  # "powers", "spline" or "levels"
    axes: tuple[int, ...]
    from_working: Array  # (new, working): from the working functions' coefficients to the new ones'
    grams: tuple[Array, Array, Array]
    # The share of the range over which the data could show a curve: small if they have a long tail.
    bulk: float = 1.0

    @cached_property
    def outline(self) -> Array:
        """Like `from_working`, with the same curved part, but well conditioned for any range."""
        if self.kind != "powers":
            return self.from_working
        return np.vstack([self.from_working[:1], np.eye(len(self.from_working))[1:]])


@dataclass(frozen=True)
class _Powers:
    """Legendre polynomials of a variable, from `low` to `high`."""

    at: int
    axis: Variable
    low: float
    high: float
    mean: float

    @staticmethod
    def beyond(at: int, axis: Variable, ends: Array, mean: float, spread: float) -> _Powers:
        """Past any long tail, where new rows will fall. `mean` and `spread` are in scaled units."""
        mean, spread = axis.center + axis.scale * mean, axis.scale * spread
        tails = np.maximum(np.abs(ends - mean) - _SHORT_TAIL * spread, 0)
        low, high = ends + _PAST_THE_TAIL * tails * [-1, 1]
        return _Powers(at, axis, low, high, mean)

    def values(self, evaluated: FactorValues) -> Array:
        unit = (self.axis.values(evaluated) - self.low) / (self.high - self.low) * 2 - 1
        return legendre.legvander(unit, self.axis.degree) * self._norms

    @property
    def _norms(self) -> Array:
        return np.sqrt(2 * np.arange(self.axis.degree + 1) + 1)

    def basis(self) -> Basis:
        axis, series = self.axis, np.diag(self._norms)
        nodes, weights = legendre.leggauss(axis.degree + 1)
        roots = np.sqrt(weights / 2)
        value, slope, bend = (
            legendre.legval(nodes, legendre.legder(series, order)) * roots for order in range(3)
        )
        scaled = (self.low - axis.center + (nodes + 1) / 2 * (self.high - self.low)) / axis.scale
        from_working = np.triu(value * roots @ chebyshev.chebvander(scaled, axis.degree))
        grams = np.eye(len(value)), slope @ slope.T, bend @ bend.T
        return Basis("powers", (self.at,), from_working, grams)


class _Spline:
    """The combinations of a spline's columns that are orthonormal, in order of roughness."""

    def __init__(self, design: Design, places: Sequence[int], ranges: Array) -> None:
        self.places = tuple(places)
        self.axes = [axis for at in places if isinstance(axis := design.axes[at], Variable)]
        grid = spline_grid(design.scope, self.axes[0].expression.code, ranges)
        parts = [axis.part or 0 for axis in self.axes]
        scales = np.array([axis.scale for axis in self.axes])
        centres = np.array([axis.center for axis in self.axes])
        columns = (grid.values[:, parts] - centres) / scales
        self.means = grid.weights @ columns
        centred = (columns - self.means) * np.sqrt(grid.weights)[:, None]
        lengths = np.linalg.norm(centred, axis=0)
        lengths[lengths == 0] = 1
        _, sizes, directions = np.linalg.svd(centred / lengths, full_matrices=False)
        varying = sizes > _CONSTANT * sizes[0]
        sizes, directions = sizes[varying], directions[varying]
        whitening = (directions / lengths).T / sizes
        _, self.bends, turn = np.linalg.svd(
            grid.bends[:, parts] / scales @ whitening, full_matrices=False
        )
        self.bends, turn = np.where(self.bends < _STRAIGHT, 0, self.bends)[::-1], turn[::-1]
        self.combinations = whitening @ turn.T
        self.inverse = turn * sizes @ directions * lengths
        self.slopes = grid.slopes[:, parts] / scales @ self.combinations

    def values(self, evaluated: FactorValues) -> Array:
        columns = [(axis.values(evaluated) - axis.center) / axis.scale for axis in self.axes]
        functions = (np.column_stack(columns) - self.means) @ self.combinations
        return np.column_stack([np.ones(len(functions)), functions])

    def basis(self) -> Basis:
        from_working = linalg.block_diag(1, self.inverse)
        from_working[0, 1:] = self.means
        slopes = linalg.block_diag(0, self.slopes.T @ self.slopes)
        grams = np.eye(len(slopes)), slopes, np.diag([0, *self.bends**2])
        bends = self.bends[self.bends > 0]
        bulk = np.sqrt(bends.min() / np.median(bends)) if len(bends) else 1.0
        return Basis("spline", self.places, from_working, grams, float(bulk))


def bases_of(data: TrainingData, without: int | None = None) -> list[Basis]:
    """One for each variable, spline and factor of the design, but that on the axis `without`."""
    means, spreads = axis_moments(data)
    curves = _curves(data, means, spreads)
    sums = data.cell_values.map_reduce(partial(_moments, curves))
    bases = [
        _standardised(c.basis(), each / each[0, 0]) for c, each in zip(curves, sums, strict=True)
    ]
    polynomials = {
        at: c for at, c in enumerate(curves) if isinstance(c, _Powers) and c.axis.degree > 1
    }
    roots = data.cell_values.map_reduce(partial(_root_deviations, list(polynomials.values())))
    for at, total in zip(polynomials, roots, strict=True):
        spread = (total / sums[at][0, 0]) ** 2
        bases[at] = replace(bases[at], bulk=min(_BULK_IN_SPREADS * spread, 1.0) or 1.0)
    counts = data.info.design.levels.counts
    return bases + [_levels(at, count) for at, count in counts.items() if at != without]


def _curves(data: TrainingData, means: Array, spreads: Array) -> list[_Powers | _Spline]:
    """The numeric axes, with those of a spline together, each on its variables' ranges."""
    design, variables = data.info.design, {}
    splines: dict[str, list[int]] = {}
    for at, axis in enumerate(design.axes):
        if isinstance(axis, Categorical):
            continue
        if axis.degree == 1 and spline_arguments(axis.expression.code):
            splines.setdefault(axis.expression.code, []).append(at)
        else:
            variables[at] = axis
    arguments = [[ast.unparse(node) for node in spline_arguments(code)] for code in splines]
    work = partial(_ranges, design, list(variables.values()), sum(arguments, []))
    ranges = data.cell_values.map_reduce(work, lambda a, b: np.maximum(a, b)) * [-1, 1]
    # A constant has no range; any will do.
    ranges[:, 1] += (ranges[:, 0] == ranges[:, 1]) * np.maximum(np.abs(ranges[:, 0]), 1)
    each = iter(ranges)
    curves: list[_Powers | _Spline] = [
        _Powers.beyond(at, axis, next(each), means[at], spreads[at])
        for at, axis in variables.items()
    ]
    for places, codes in zip(splines.values(), arguments, strict=True):
        curves.append(_Spline(design, places, np.array([next(each) for _ in codes])))
    return curves


def _levels(at: int, count: int) -> Basis:
    """The mean over the levels, and orthonormal contrasts among them."""
    from_levels = linalg.helmert(count, full=True)
    from_levels[0] = 1 / count
    from_working = from_levels.copy()
    from_working[:, 0] = np.arange(count) == 0
    zero = np.zeros((count, count))
    return Basis(
        "levels", (at,), from_working, (np.diag([count] + [1.0] * (count - 1)), zero, zero)
    )


def _ranges(
    design: Design, variables: Sequence[Variable], codes: Sequence[str], evaluated: FactorValues
) -> Array:
    """Minus the least value and the greatest, so that blocks combine by their maximum."""
    if not len(evaluated):
        return np.full((len(variables) + len(codes), 2), -np.inf)
    values = [axis.values(evaluated) for axis in variables]
    values += [as_numbers(design.scope.evaluate(code, evaluated.frame), code) for code in codes]
    return np.array([(-float(v.min()), float(v.max())) for v in values]).reshape(-1, 2)


def _moments(curves: Sequence[_Powers | _Spline], evaluated: FactorValues) -> tuple[Array, ...]:
    """For each curve, the weighted sums of its functions and of their squares."""
    if not len(evaluated):
        return (np.zeros((2, 1)),) * len(curves)
    weights = row_masses(evaluated)
    tables = (curve.values(evaluated) for curve in curves)
    return tuple(np.array([weights @ table, weights @ table**2]) for table in tables)


def _root_deviations(curves: Sequence[_Powers], evaluated: FactorValues) -> Array:
    """Sums of √|x − mean|, which far values move little, with half the range as the unit."""
    if not len(evaluated):
        return np.zeros(len(curves))
    deviations = (2 * (c.axis.values(evaluated) - c.mean) / (c.high - c.low) for c in curves)
    return np.array([row_masses(evaluated) @ np.sqrt(np.abs(each)) for each in deviations])


def _standardised(basis: Basis, moments: Array) -> Basis:
    """Centred on the data, with each straight function at a standard deviation of one."""
    means, squares = moments
    variances = squares - means**2
    straight = (np.diag(basis.grams[2]) == 0) & (variances > 1e-12 * squares)
    spreads = np.sqrt(np.where(straight, variances, 1))
    from_working = spreads[:, None] * basis.from_working
    from_working[0] = means @ basis.from_working
    functions = np.diag(1 / spreads)  # the new functions, in the old ones
    functions[0, 1:] = -means[1:] / spreads[1:]
    value, slope, bend = (functions.T @ gram @ functions for gram in basis.grams)
    return replace(basis, from_working=from_working, grams=(value, slope, bend))
