"""The curves in a plane where the largest of several functions changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.postestimation.boundaries.roots import crossings

# Points are placed to 2 ** -24 of a grid step, which is about 1e-10 of the range.
_BITS = 24
# A lead below this share of its change along an edge is a tie, at that precision.
_TIED = 2.0 ** (4 - _BITS)


class Curve(NamedTuple):
    """Points (2, n) along a border, with the leaders to its left and right as one follows it."""

    points: Array
    left: int
    right: int


def leader_borders(function: Callable[[Array], Array], xs: Array, ys: Array) -> list[Curve]:
    """The borders between the regions of the arg max of `function`, on the grid `xs` by `ys`.

    Marching triangles finds where each pair of values is equal, the function itself places the
    points on the grid's edges, and the parts beneath a third value are cut away. A closed curve
    ends with its first point. A region narrower than a grid step can be missed.

    Parameters
    ----------
    function : maps points (2, n) to values (classes, n), which are NaN where it is not defined
    xs, ys : increasing
    """
    grid = np.stack([np.repeat(xs, len(ys)), np.tile(ys, len(xs))])
    values = function(grid)
    triangles = _triangles(len(xs), len(ys))
    triangles = triangles[np.isfinite(values.sum(axis=0)[triangles]).all(axis=1)]
    leaders = values.argmax(axis=0)[triangles]
    mixed = (leaders != leaders[:, :1]).any(axis=1)
    if not mixed.any():
        return []
    triangles = triangles[mixed]
    pairs = list(combinations(np.unique(leaders[mixed]).tolist(), 2))
    found = [_segments(triangles, values[a, triangles] >= values[b, triangles]) for a, b in pairs]
    # A row for each end of each segment: the two classes, and the vertex where each is ahead.
    owner = np.repeat(np.arange(len(pairs)), [len(edges) for edges in found])
    ends = np.hstack(
        [np.repeat(np.array(pairs)[owner], 2, axis=0), np.vstack(found).reshape(-1, 2)]
    )
    edges, segments = np.unique(ends, axis=0, return_inverse=True)
    segments = segments.reshape(-1, 2)
    left, right, start, end = edges.T
    points = crossings(function, grid[:, start], grid[:, end], left, right, sections=4, bits=_BITS)
    leads = _leads(function(points), values[:, start], values[:, end], left, right)
    curves = []
    for index, pair in enumerate(pairs):
        own = segments[owner == index]
        stretches = _visible(np.delete(leads[:, own], pair, axis=0))
        curves += [Curve(line, *pair) for line in _join(points, own, *stretches)]
    return curves


def _triangles(nx: int, ny: int) -> Array:
    """The vertices (triangles, 3), anticlockwise, of two triangles in each cell."""
    corner = np.arange(nx * ny).reshape(nx, ny)[:-1, :-1].reshape(-1, 1)
    return np.vstack([corner + [0, ny, ny + 1], corner + [0, ny + 1, 1]])


def _segments(triangles: Array, ahead: Array) -> Array:
    """(segments, 2, 2): the edges by which a border enters and leaves each triangle it crosses.

    An edge is its vertex that is ahead, then the other. The side that is ahead lies to the left.
    """
    following, next_ahead = np.roll(triangles, -1, axis=1), np.roll(ahead, -1, axis=1)
    enters, leaves = ahead & ~next_ahead, ~ahead & next_ahead
    vertices = [triangles[enters], following[enters], following[leaves], triangles[leaves]]
    return np.stack(vertices, axis=1).reshape(-1, 2, 2)


def _leads(heights: Array, at_start: Array, at_end: Array, left: Array, right: Array) -> Array:
    """By how much the two values that are equal at each point exceed the others (classes, points).

    Tied coefficients can make many values equal along a whole line. The border there belongs to
    the two that lead on either side of it.
    """
    leads, before, after = (v[left, np.arange(len(left))] - v for v in (heights, at_start, at_end))
    margin = _TIED * np.abs(after - before)
    leading = (at_start.argmax(axis=0) == left) & (at_end.argmax(axis=0) == right)
    return np.where(np.abs(leads) <= margin, np.where(leading, 0, -margin), leads)


def _visible(leads: Array) -> tuple[Array, Array]:
    """The stretch of [0, 1] on each segment where all `leads` (others, segments, 2) are >= 0."""
    before, after = leads[..., 0], leads[..., 1]
    with np.errstate(all="ignore"):
        zero = before / (before - after)
    begin = np.where(before < 0, np.where(after < 0, 1, zero), 0)
    finish = np.where(after < 0, np.where(before < 0, 0, zero), 1)
    return begin.max(axis=0, initial=0), finish.min(axis=0, initial=1)


def _join(points: Array, segments: Array, begin: Array, finish: Array) -> Iterator[Array]:
    """Chain the visible stretches of segments, which are pairs of columns of `points`."""
    seen = np.flatnonzero(begin < finish).tolist()
    starting_at = {segments[s, 0]: s for s in seen if begin[s] == 0}
    after = {s: starting_at.get(segments[s, 1], -1) if finish[s] == 1 else -1 for s in seen}
    source, target = points[:, segments[:, 0]], points[:, segments[:, 1]]
    heads, tails = (source * (1 - t) + target * t for t in (begin, finish))
    continued = set(after.values())
    # Open curves first, each from its beginning. What then remains is closed.
    for segment in sorted(after, key=continued.__contains__):
        chain = []
        while segment in after:
            chain.append(segment)
            segment = after.pop(segment)
        if chain:
            yield np.hstack([heads[:, chain[:1]], tails[:, chain]])
