"""The search for a region that tells two sets of classes apart.

From random starts most fits of many gates end in a poor minimum. So each part of a region starts
as a polygon round the rows that it should hold. It then gains or loses one gate at a time, and each
fit starts from the one before.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import LocalRows
from polymnlogit.models.logical.family import Gates
from polymnlogit.models.logical.rules import parse_rules
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.linear import CoefficientMap
from polymnlogit.numerics.optimize.nonconvex import minimize
from polymnlogit.selection.rules.structures import ONE_GATE, REVERSED, RegionShape

# A fit stops when it has this much log-likelihood left to gain. BIC charges about 10 for a gate.
_TOLERANCE, _MAXITER = 0.03, 25
# A direction with less than this share of the greatest variance has none.
_NO_VARIANCE = 1e-10
# Added to a cloud's variances, where all the rows have 1, as it may be flat or a single row.
_LEAST_VARIANCE = 1e-3
# A new gate's distance from its cloud's centre and its slope, in the cloud's standard deviations.
_RADIUS, _SLOPE = 1.5, 3.0
# How many places are tried for a new gate or part, before it is fitted at the best.
_TRIALS = 12
# The fewest gates in each part. With fewer the shape is one of another kind.
_FEWEST = {"polygon": (1,), "hole": (1, 2), "union": (2, 2)}
# The gates that a new part starts with, if there is room.
_NEW_PART = 3


class Region(NamedTuple):
    shape: RegionShape
    gates: Array  # (gates, features): their coefficients, part by part
    loss: float

    def part(self, at: int) -> Array:
        return np.split(self.gates, np.cumsum(self.shape.sizes))[at]


class _Cloud(NamedTuple):
    """Some weighted rows: their mean, and axes (features, axes) along which they have variance 1.

    The axes begin with that on which the cloud is narrowest, compared with all the rows.
    """

    centre: Array
    axes: Array


class RegionSearch:
    """The best fit found of each shape, on the rows of one split.

    `features` is (features, rows), `targets` (2, rows) holds the weights of the two sides, and
    `charge` is what a gate must lower the loss by.
    """

    def __init__(
        self, features: Array, targets: Array, charge: float, rng: np.random.Generator
    ) -> None:
        shares = targets.sum(axis=0) / targets.sum()
        self._basis = _unit_axes(features, shares)
        self._features, self._targets = self._basis.T @ features, targets
        # Orthonormal features have for their means the coefficients of the constant 1.
        self._one = self._features @ shares
        self._directions = _unit_axes(self._features - self._one[:, None], shares, greatest=1)
        self._charge, self._rng = charge, rng
        self._losses: dict[RegionShape, Likelihood] = {}
        self.found: dict[RegionShape, Region] = {}
        self.line = self._fit(ONE_GATE, np.zeros((1, len(self._one))))
        self.found[REVERSED] = Region(REVERSED, -self.line.gates, self.line.loss)

    def score(self, region: Region) -> float:
        return region.loss + self._charge * region.shape.n_gates

    def coefficients(self, region: Region) -> Array:
        """(gates, features), for the features as they were given."""
        return region.gates @ self._basis.T

    def explore(self, most: int, advance: Callable[[str], None]) -> None:
        """Look for regions of up to `most` gates, round each side in turn."""
        if most < 2 or not self._directions.size:
            return
        for inside in (0, 1):
            advance("regions")
            polygon = self._polygon(inside, most)
            if most >= 3 and self._could_win(3):
                self._climb(self._with_hole(polygon, most), most)
            if most >= 4 and self._could_win(4):
                self._climb(self._union(inside, most), most)

    def region(self, shape: RegionShape) -> Region:
        """The best fit of this shape. If the search passed it by, it is made from the nearest."""
        if shape not in self.found:
            alike = [r for s, r in self.found.items() if s._replace(sizes=shape.sizes) == shape]
            region = min(alike, key=self.score, default=None) or self._afresh(shape)
            for part, size in enumerate(shape.sizes):
                while excess := region.shape.sizes[part] - size:
                    region = (self._pruned if excess > 0 else self._grown)(region, part)
        return self.found[shape]

    def _afresh(self, shape: RegionShape) -> Region:
        parts = [self._polygons_round(self._targets[shape.inside], size) for size in shape.sizes]
        return self._fit_best(shape, np.hstack(parts))

    def _could_win(self, n_gates: int) -> bool:
        """Whether so many gates would have the best score yet, if they left no loss."""
        return self._charge * n_gates < min(map(self.score, self.found.values()))

    def _polygon(self, inside: int, most: int) -> Region:
        """The better of one that grows from the single gate, and one that starts closed."""
        starts = [self.found[REVERSED if inside else ONE_GATE]]
        if self._could_win(2):
            starts.append(self._afresh(RegionShape("polygon", (min(_NEW_PART, most),), inside)))
        return self._best(self._climb(start, most) for start in starts)

    def _with_hole(self, polygon: Region, most: int) -> Region:
        """A hole round the rows of the other side that lie in the polygon."""
        while polygon.shape.n_gates > most - 2:
            polygon = self._pruned(polygon, 0)
        inside, size = polygon.shape.inside, min(_NEW_PART, most - polygon.shape.n_gates)
        well_inside = self._held(polygon.gates) ** 4  # so that the rows at its edges count little
        holes = self._polygons_round(self._targets[1 - inside] * well_inside, size)
        shape = RegionShape("hole", (polygon.shape.n_gates, size), inside)
        return self._fit_best(shape, [np.vstack([polygon.gates, hole]) for hole in holes])

    def _union(self, inside: int, most: int) -> Region:
        """A part round each half of the side's rows, which are cut across their widest axis."""
        weights = self._targets[inside]
        centre, axes = self._cloud(weights)
        in_first = axes[:, -1] @ (self._features - centre[:, None]) > 0
        sizes = min(_NEW_PART, most - most // 2), min(_NEW_PART, most // 2)
        parts = map(self._polygons_round, (weights * in_first, weights * ~in_first), sizes)
        return self._fit_best(RegionShape("union", sizes, inside), np.hstack(list(parts)))

    def _climb(self, region: Region, most: int) -> Region:
        """Take away or add one gate at a time, for as long as that lowers the score."""
        while True:
            shape, moves = region.shape, []
            for part, fewest in enumerate(_FEWEST[shape.kind]):
                if shape.sizes[part] > fewest:
                    moves.append(self._pruned(region, part))
                if shape.n_gates < most and self._could_win(shape.n_gates + 1):
                    moves.append(self._grown(region, part))
            if (best := self._best([region, *moves])) is region:
                return region
            region = best

    def _best(self, regions: Iterable[Region]) -> Region:
        return min(regions, key=self.score)

    def _pruned(self, region: Region, part: int) -> Region:
        """Without the gate of this part that is missed least."""
        first = sum(region.shape.sizes[:part])
        own = range(first, first + region.shape.sizes[part])
        trials = [np.delete(region.gates, at, axis=0) for at in own]
        return self._fit_best(region.shape.changed(part, -1), trials)

    def _grown(self, region: Region, part: int) -> Region:
        """With one more gate in this part, which cuts off some row that it should not hold."""
        shape, held = region.shape, self._held(region.part(part))
        wanted = 1 - shape.inside if (shape.kind, part) == ("hole", 1) else shape.inside
        cloud, strays = self._cloud(self._targets[wanted] * held), self._targets[1 - wanted] * held
        rows = self._rng.choice(len(held), _TRIALS, p=_shares(strays))
        offsets = (self._features[:, rows].T - cloud.centre) @ cloud.axes
        distances = np.linalg.norm(offsets, axis=1) + _LEAST_VARIANCE
        gates = self._facing(cloud, offsets / distances[:, None], np.maximum(distances, 1))
        trials = [np.insert(region.gates, sum(shape.sizes[:part]), g, axis=0) for g in gates]
        return self._fit_best(shape.changed(part, 1), trials)

    def _polygons_round(self, weights: Array, size: int) -> Array:
        """Regular polygons (trials, gates, features) round some rows, each turned another way.

        They lie in the plane where the rows are most compact.
        """
        cloud, polygons = self._cloud(weights), []
        plane = np.eye(2, cloud.axes.shape[1])
        for turn in self._rng.random(_TRIALS):
            angles = 2 * np.pi * (np.arange(size) / size + turn)
            normals = np.column_stack([np.cos(angles), np.sin(angles)]) @ plane
            polygons.append(self._facing(cloud, normals, np.full(size, _RADIUS)))
        return np.array(polygons)

    def _facing(self, cloud: _Cloud, normals: Array, distances: Array) -> Array:
        """Gates that are on at a cloud's centre, and turn off so far along its axes' `normals`."""
        slopes = normals @ cloud.axes.T
        return _SLOPE * (np.outer(distances + slopes @ cloud.centre, self._one) - slopes)

    def _cloud(self, weights: Array) -> _Cloud:
        shares = _shares(weights)
        centre = self._features @ shares
        deviations = self._directions.T @ (self._features - centre[:, None])
        variances, axes = np.linalg.eigh((deviations * shares) @ deviations.T)
        return _Cloud(centre, self._directions @ axes / np.sqrt(variances + _LEAST_VARIANCE))

    def _held(self, gates: Array) -> Array:
        """The probability in each row that all these gates are on."""
        return expit(gates @ self._features).prod(axis=0)

    def _fit_best(self, shape: RegionShape, starts: Iterable[Array]) -> Region:
        return self._fit(shape, min(starts, key=lambda s: self._loss(shape).value(s.ravel())))

    def _fit(self, shape: RegionShape, start: Array) -> Region:
        loss = self._loss(shape)
        point, descent = minimize(loss, start.ravel(), tol=_TOLERANCE / loss.mass, maxiter=_MAXITER)
        region = Region(shape, point.reshape(start.shape), descent.history[-1, 0])
        self.found[shape] = self._best([self.found.get(shape, region), region])
        return region

    def _loss(self, shape: RegionShape) -> Likelihood:
        if shape not in self._losses:
            block = Block(self._features, self._targets[[shape.inside, 1 - shape.inside]])
            free = _all_free(shape.n_gates, len(self._features))
            self._losses[shape] = Likelihood(_family(shape), LocalRows([block]), free)
        return self._losses[shape]


@cache
def _family(shape: RegionShape) -> Gates:
    rule = shape.rule([f"g{at}" for at in range(shape.n_gates)])
    return Gates(parse_rules({"inside": rule, "outside": "else"}), normalize=False)


@cache
def _all_free(n_gates: int, width: int) -> CoefficientMap:
    """The first exponent is zero, and θ is the gates' coefficients."""
    matrix = sparse.csr_array(sparse.eye((1 + n_gates) * width, n_gates * width, -width))
    return CoefficientMap(matrix, np.zeros(matrix.shape[0]), (1 + n_gates, width))


def _unit_axes(values: Array, shares: Array, greatest: float | None = None) -> Array:
    """Combinations (values, axes) that are orthonormal over the rows."""
    squares, axes = np.linalg.eigh((values * shares) @ values.T)
    kept = squares > _NO_VARIANCE * (greatest or squares[-1])
    return axes[:, kept] / np.sqrt(squares[kept])


def _shares(weights: Array) -> Array:
    """Weights that sum to 1. If all are zero, every row has the same."""
    weights = weights if weights.any() else np.ones(len(weights))
    return weights / weights.sum()
