"""The points on a line where the largest of several functions changes."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations

import numpy as np
from numpy.polynomial import chebyshev

from polymnlogit.common.arrays import Array

# A piece is interpolated at this many Chebyshev points: exactly, for polynomials of lower degree.
_NODES = 32
# An interpolant is good enough when its last coefficients are this small beside the smallest
# values on the piece. Comparing with the largest would hide the bulk of long-tailed data.
_RESOLVED = 1e-9
# A kink or a jump is never resolved. These bound the halvings, and the pieces halved at once.
_MAX_DEPTH, _MAX_PIECES = 24, 256
# A lead smaller than this, relative to the values, may be rounding: some thousand ulps.
_ROUNDING = 1e-12

_POINTS = chebyshev.chebpts1(_NODES)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_POINTS, _NODES - 1)).T


def leader_changes(function: Callable[[Array], Array], knots: Array) -> tuple[Array, Array, Array]:
    """Where the arg max of `function` changes, between the first and the last knot.

    The real roots of the Chebyshev interpolants of all differences cut the line into stretches
    with one leader each. The function itself then names the leaders and fixes the places, so a
    crossing beneath a third function, or a touch without a crossing, does not count.

    Parameters
    ----------
    function : maps points (n,) to values (classes, n), which are NaN where it is not defined
    knots : increasing ends of the first pieces

    Returns
    -------
    The places, increasing, and the numbers of the leaders below and above each.
    """
    cuts = np.unique(np.concatenate([knots, *_candidates(function, knots)]))
    probes = np.sort(np.concatenate([knots, (cuts[:-1] + cuts[1:]) / 2]))
    values = function(probes)
    defined = np.isfinite(values).all(axis=0)
    probes, leaders = probes[defined], _clear_leaders(values[:, defined])
    probes, leaders = probes[leaders >= 0], leaders[leaders >= 0]
    changes = np.flatnonzero(np.diff(leaders))
    below, above = leaders[changes], leaders[changes + 1]
    places = crossings(function, probes[changes], probes[changes + 1], below, above, sections=64)
    return places, below, above


def crossings(
    function: Callable[[Array], Array],
    start: Array,
    end: Array,
    first: Array,
    second: Array,
    *,
    sections: int = 2,
    bits: int = 54,
) -> Array:
    """On each of n segments, the point where value `first` falls below value `second`.

    `start` and `end` are (n,) or (dimensions, n). Each call of `function` cuts every segment into
    `sections`, until 2 ** -bits of its length is left.
    """
    if not len(first):
        return start
    segments = np.arange(len(first))
    inner = np.arange(1, sections)
    for _ in range(int(np.ceil(bits / np.log2(sections)))):
        step = (end - start) / sections
        points = start[..., None] + step[..., None] * inner
        values = function(points.reshape(*start.shape[:-1], -1)).reshape(-1, *points.shape[-2:])
        ahead = values[first, segments] >= values[second, segments]
        start = start + step * np.cumprod(ahead, axis=1).sum(axis=1)
        end = start + step
    return (start + end) / 2


def _candidates(function: Callable[[Array], Array], knots: Array) -> list[Array]:
    """The interpolants' roots and nodes, halving each piece until it is resolved."""
    centres, radii = (knots[:-1] + knots[1:]) / 2, np.diff(knots) / 2
    found = []
    for depth in range(_MAX_DEPTH + 1):
        points = centres[:, None] + radii[:, None] * _POINTS
        pieces = function(points.ravel()).reshape(-1, *points.shape).swapaxes(0, 1)
        found.append(points.ravel())
        may_halve = depth < _MAX_DEPTH and len(centres) <= _MAX_PIECES
        halve = np.zeros(len(centres), dtype=bool)
        for piece, values in enumerate(pieces):
            defined = np.isfinite(values).all(axis=0)
            if not defined.all():
                halve[piece] = may_halve and defined.any()
                continue
            coefficients = values @ _TO_COEFFICIENTS
            small = np.abs(values).max(axis=0).min()
            if may_halve and np.abs(coefficients[:, -4:]).max() > _RESOLVED * max(small, 1):
                halve[piece] = True
            else:
                found.append(centres[piece] + radii[piece] * _roots_of_differences(coefficients))
        if not halve.any():
            break
        centres, radii = centres[halve], radii[halve] / 2
        centres, radii = np.concatenate([centres - radii, centres + radii]), np.tile(radii, 2)
    return found


def _roots_of_differences(coefficients: Array) -> Array:
    """The roots in [-1, 1] of the differences of those Chebyshev series that might lead there."""
    differences = coefficients[:, None] - coefficients
    # As |T| <= 1, a series whose constant outweighs the rest keeps its sign.
    behind = -differences[..., 0] > np.abs(differences[..., 1:]).sum(axis=-1)
    noise = _ROUNDING / 100 * np.abs(coefficients).max()
    roots = [
        chebyshev.chebroots(chebyshev.chebtrim(differences[pair], noise))
        for pair in combinations(np.flatnonzero(~behind.any(axis=1)), 2)
    ]
    # Rounding can turn two close real roots into a complex pair, and a spare cut does no harm.
    places = np.concatenate([np.empty(0), *roots]).real
    return places[np.abs(places) <= 1]


def _clear_leaders(values: Array) -> Array:
    """The arg max of each column, or -1 where rounding might have decided it."""
    noise = _ROUNDING * np.maximum(np.abs(values).max(axis=0), 1)
    near_top = values >= values.max(axis=0) - noise
    for index in range(1, len(values)):
        # Of functions that are equal everywhere, the first stands for all.
        if (np.abs(values[:index] - values[index]) <= noise).all(axis=1).any():
            near_top[index] = False
    return np.where(near_top.sum(axis=0) == 1, near_top.argmax(axis=0), -1)
