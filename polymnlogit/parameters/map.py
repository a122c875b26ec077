"""The one linear map from free parameters to coefficients.

Per-class terms, ties, constraints, omitted columns and the working basis are all in it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.common.limits import check_coefficients
from polymnlogit.design.basis import Design
from polymnlogit.design.collector import collector_paused
from polymnlogit.design.rational import (
    ONE,
    Echelon,
    Vector,
    add_multiple,
    as_array,
    as_sparse,
    combine,
    sparse_parts,
    transpose,
)
from polymnlogit.numerics.linear import CoefficientMap, as_dense
from polymnlogit.storage.schema import stored_as


class ContradictionError(ValueError):
    """A hypothesis that no parameters of the model can satisfy."""


class Slot(NamedTuple):
    """A reported coefficient, by the positions of its class and its column."""

    cls: int
    column: int


# Given independent vectors (vectors, classes, features), which depend on earlier ones in the data.
DependenceTest = Callable[[Callable[..., Any]], Sequence[int]]


def as_slots(pairs: Iterable[tuple[int, int]]) -> tuple[Slot, ...]:
    """Pairs (class, column) as slots. A file holds them as plain tuples."""
    if isinstance(pairs, tuple) and pairs and type(pairs[0]) is Slot:
        return pairs
    return tuple(map(partial(tuple.__new__, Slot), pairs))  # thrice as fast as Slot._make


def slot_arrays(slots: Sequence[Slot]) -> Array:
    """The classes and the columns of the slots, as (2, slots)."""
    return np.fromiter(chain.from_iterable(slots), np.intp, 2 * len(slots)).reshape(-1, 2).T


@stored_as("SharedRows")
@dataclass(frozen=True, eq=False)
class SharedRows(Sequence[Vector]):
    """Vectors that are copies of a few, moved along: those of one class serve all like it."""

    distinct: tuple[Vector, ...]
    which: Array
    shifts: Array

    def __len__(self) -> int:
        return len(self.which)

    def __getitem__(self, at: Any) -> Any:
        return _moved(self.distinct[self.which[at]], int(self.shifts[at]))

    def __iter__(self) -> Iterator[Vector]:
        return map(_moved, map(self.distinct.__getitem__, self.which), self.shifts.tolist())

    def as_sparse(self, width: int) -> sparse.csr_array:
        values, places, starts = sparse_parts(self.distinct)
        lengths = np.diff(starts)[self.which]
        ends = np.cumsum(lengths)
        taken = np.arange(lengths.sum()) + np.repeat(starts[self.which] + lengths - ends, lengths)
        places = places[taken] + np.repeat(self.shifts, lengths)
        return sparse.csr_array((values[taken], places, np.append(0, ends)), (len(self), width))


@stored_as("ParameterMap")
@dataclass(frozen=True)
class ParameterMap:
    """From the free working parameters θ to the features' coefficients and the reported ones.

    The reported coefficient of slot j is `rows[j] · θ + fixed[j]`.
    """

    slots: tuple[Slot, ...]
    working: CoefficientMap
    pivots: tuple[int, ...]  # where θ stands among the flattened coefficients of the features
    rows: Sequence[Vector]
    fixed: Vector
    omitted: tuple[int, ...]  # the slots held at zero because they depend on earlier ones

    def __post_init__(self) -> None:
        object.__setattr__(self, "slots", as_slots(self.slots))

    @property
    def size(self) -> int:
        return len(self.pivots)

    @cached_property
    def jacobian(self) -> sparse.csr_array:
        if isinstance(self.rows, SharedRows):
            return self.rows.as_sparse(self.size)
        return as_sparse(self.rows, self.size)

    @cached_property
    def _pivot_array(self) -> Array:
        return np.array(self.pivots, dtype=np.intp)

    def reported(self, point: Array) -> Array:
        return self.jacobian @ point + as_array(self.fixed, len(self.slots))

    def point_of(self, coefficients: Array) -> Array:
        """The θ that comes nearest to these coefficients (classes, features)."""
        return (coefficients.ravel() - self.working.shift)[self._pivot_array]

    def restrictions(self, equalities: Sequence[tuple[Vector, Fraction]]) -> tuple[Array, Array]:
        """Independent, well-conditioned (R, q) for which R θ = q says what the equalities do."""
        reduced = Echelon()
        for vector, value in equalities:
            value -= sum(factor * self.fixed.get(at, 0) for at, factor in vector.items())
            rest, excess = reduced.add(combine(vector, self.rows), {0: value} if value else {})
            if excess and not rest:
                raise ContradictionError(
                    "the hypothesis contradicts itself, or a coefficient that the model fixes"
                )
        rows = list(reduced.rows.values())
        matrix = as_dense(as_sparse([vector for vector, _ in rows], self.size))
        return matrix, np.array([float(value.get(0, 0)) for _, value in rows])


def feature_vectors(design: Design, slots: Sequence[Slot]) -> list[Vector]:
    """What one unit of each reported coefficient adds to the flattened features' coefficients."""
    width = len(design.features)
    return [
        {cls * width + at: value for at, value in design.columns[column].expansion.items()}
        for cls, column in slots
    ]


def feature_coefficients(
    design: Design, n_classes: int, slots: Sequence[Slot], reported: Array
) -> Array:
    """The features' coefficients (classes, features) for reported ones, rounded only once."""
    exact = {at: Fraction(value) for at, value in enumerate(reported.tolist()) if value}
    total = combine(exact, feature_vectors(design, slots))
    return as_array(total, n_classes * len(design.features)).reshape(n_classes, -1)


@collector_paused()
def build_map(
    design: Design,
    n_classes: int,
    slots: Sequence[Slot],
    solved: Echelon | None = None,
    dependent: DependenceTest | None = None,
) -> ParameterMap:
    """`solved` holds the constraints on the slots. `dependent` finds the columns to omit."""
    check_coefficients(len(slots))
    bound, width = (solved or Echelon()).rows, len(design.features)
    followers: dict[int, Vector] = {}  # for a free slot, the bound ones that move with it
    for pivot, (row, _) in bound.items():
        for at in row.keys() - {pivot}:
            followers.setdefault(at, {})[pivot] = -row[at]
    fixed = {pivot: value[0] for pivot, (_, value) in bound.items() if value}
    classes, columns = slot_arrays(slots)

    def on_features(moves: Vector) -> Vector:
        total: Vector = {}
        for at, factor in moves.items():
            cls, column = slots[at]
            moved = _moved(design.columns[column].expansion, cls * width)
            if factor is ONE and len(moves) == 1:
                return moved
            add_multiple(total, factor, moved)
        return total

    # θ has a stretch for each group. Groups with the same free columns need the same elimination.
    known: dict[object, _Eliminated] = {}
    directions: list[Vector] = []
    rows: list[Vector] = [{}]
    row_numbers, row_shifts = np.zeros((2, len(slots)), dtype=np.intp)
    stretches, omitted, size = [np.empty((3, 0), dtype=np.intp)], [], 0
    for linked, members in _linked_groups(classes, bound, followers):
        first, pattern = int(members[0]), (members - members[0], columns[members])
        is_alone = not followers or followers.keys().isdisjoint(members.tolist())
        key = np.array(pattern).tobytes() if is_alone else first
        if key not in known:
            moves = {at: {at: ONE, **followers.get(at, {})} for at in members.tolist()}
            group = {at: (on_features(move), move) for at, move in moves.items()}
            basis, left_out = _eliminate(group, linked, width, dependent)
            by_slot = transpose([companion for _, _, companion in basis])
            known[key] = _Eliminated(
                np.array([pivot for pivot, _, _ in basis], dtype=np.intp) - linked[0] * width,
                np.arange(len(basis)) + len(directions),
                np.array(list(by_slot), dtype=np.intp) - first,
                np.arange(len(by_slot)) + len(rows),
                [at - first for at in left_out],
                linked[0],
            )
            directions += [vector for _, vector, _ in basis]
            rows += by_slot.values()
        found = known[key]
        row_numbers[found.slots + first], row_shifts[found.slots + first] = found.rows, size
        across = np.full(len(found.pivots), (linked[0] - found.first_class) * width)
        stretches.append(np.array([found.pivots + linked[0] * width, found.directions, across]))
        omitted += [at + first for at in found.omitted]
        size += len(found.pivots)

    pivots, *copies = np.hstack(stretches)
    working = CoefficientMap(
        sparse.csr_array(SharedRows(tuple(directions), *copies).as_sparse(n_classes * width).T),
        as_array(on_features(fixed), n_classes * width),
        (n_classes, width),
    )
    reported = SharedRows(tuple(rows), row_numbers, row_shifts)
    return ParameterMap(
        tuple(slots), working, tuple(pivots.tolist()), reported, fixed, tuple(sorted(omitted))
    )


class _Eliminated(NamedTuple):
    """A group's stretch of θ. Places count from its first class and its first slot."""

    pivots: Array
    directions: Array  # the number of each parameter's vector on the features
    slots: Array  # those that depend on θ
    rows: Array  # the number of each one's row
    omitted: list[int]
    first_class: int


def _moved(vector: Vector, by: int) -> Vector:
    return {at + by: value for at, value in vector.items()}


def _linked_groups(
    classes: Array, bound: Iterable[int], followers: dict[int, Vector]
) -> list[tuple[list[int], Array]]:
    """Sets of classes that constraints join, each with its free slots. `classes` is by slot."""
    group_of = np.arange(classes.max(initial=0) + 1)
    for one, other in {(classes[a], classes[b]) for a, others in followers.items() for b in others}:
        group_of[group_of == group_of[other]] = group_of[one]
    free = np.delete(np.arange(len(classes)), list(bound))
    free = free[np.argsort(group_of[classes[free]], kind="stable")]
    groups = np.split(free, np.flatnonzero(np.diff(group_of[classes[free]])) + 1)
    return [
        (np.flatnonzero(group_of == group_of[classes[members[0]]]).tolist(), members)
        for members in sorted(filter(len, groups), key=lambda members: members[0])
    ]


def _eliminate(
    group: dict[int, tuple[Vector, Vector]],
    classes: list[int],
    width: int,
    dependent: DependenceTest | None,
) -> tuple[list[tuple[int, Vector, Vector]], list[int]]:
    """A well-conditioned basis for the span of a group's free slots, and the slots omitted."""
    echelon = Echelon()
    nested = {at: echelon.add(*pair)[0] for at, pair in group.items()}
    kept = [at for at, vector in nested.items() if vector]

    def dense(*, keep_sparse: bool = False) -> Any:
        matrix = as_sparse([nested[at] for at in kept], (classes[-1] + 1) * width)
        places = [cls * width + at for cls in classes for at in range(width)]
        if keep_sparse:
            return matrix[:, places]
        return matrix[:, places].toarray().reshape(len(kept), len(classes), width)

    if kept and dependent and (found := set(dependent(dense))):
        kept = [at for position, at in enumerate(kept) if position not in found]
        echelon = Echelon()
        for at in kept:
            echelon.add(*group[at])
    rows = [(pivot, *echelon.rows[pivot]) for pivot in sorted(echelon.rows)]
    return rows, sorted(group.keys() - set(kept))
