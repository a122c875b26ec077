"""The one linear map from free parameters to coefficients.

Per-class terms, ties, constraints, omitted columns and the working basis are all in it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.common.limits import check_parameters
from polymnlogit.design.basis import Design
from polymnlogit.design.rational import Echelon, Vector, as_sparse, combine, transpose
from polymnlogit.numerics.linear import CoefficientMap
from polymnlogit.storage.schema import stored_as


class Slot(NamedTuple):
    """A reported coefficient, by the positions of its class and its column."""

    cls: int
    column: int


# Given independent vectors (vectors, classes, features), which depend on earlier ones in the data.
DependenceTest = Callable[[Callable[[], Array]], Sequence[int]]

_ONE = Fraction(1)


@stored_as("ParameterMap")
@dataclass(frozen=True)
class ParameterMap:
    """From the free working parameters θ to the features' coefficients and the reported ones.

    The reported coefficient of slot j is `rows[j] · θ + fixed[j]`.
    """

    slots: tuple[Slot, ...]
    working: CoefficientMap
    pivots: tuple[int, ...]  # where θ stands among the flattened coefficients of the features
    rows: tuple[Vector, ...]
    fixed: Vector
    omitted: tuple[int, ...]  # the slots held at zero because they depend on earlier ones

    def __post_init__(self) -> None:
        object.__setattr__(self, "slots", tuple(map(Slot._make, self.slots)))  # a file has tuples

    @property
    def size(self) -> int:
        return len(self.pivots)

    @cached_property
    def jacobian(self) -> sparse.csr_array:
        return as_sparse(self.rows, self.size)

    def reported(self, point: Array) -> Array:
        return self.jacobian @ point + as_sparse([self.fixed], len(self.slots)).toarray()[0]

    def point_of(self, coefficients: Array) -> Array:
        """The θ that comes nearest to these coefficients (classes, features)."""
        return (coefficients.ravel() - self.working.shift)[list(self.pivots)]

    def restrictions(self, equalities: Sequence[tuple[Vector, Fraction]]) -> tuple[Array, Array]:
        """Independent, well-conditioned (R, q) for which R θ = q says what the equalities do."""
        reduced = Echelon()
        for vector, value in equalities:
            value -= sum(factor * self.fixed.get(at, 0) for at, factor in vector.items())
            rest, excess = reduced.add(combine(vector, self.rows), {0: value} if value else {})
            if excess and not rest:
                raise ValueError(
                    "the hypothesis contradicts itself, or a coefficient that the model fixes"
                )
        rows = list(reduced.rows.values())
        matrix = as_sparse([vector for vector, _ in rows], self.size).toarray()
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
    return as_sparse([total], n_classes * len(design.features)).toarray().reshape(n_classes, -1)


def build_map(
    design: Design,
    n_classes: int,
    slots: Sequence[Slot],
    solved: Echelon | None = None,
    dependent: DependenceTest | None = None,
) -> ParameterMap:
    """`solved` holds the constraints on the slots. `dependent` finds the columns to omit."""
    check_parameters(len(slots))
    solved = solved or Echelon()
    width, vectors = len(design.features), feature_vectors(design, slots)
    free = {at: {at: _ONE} for at in range(len(slots)) if at not in solved.rows}
    for pivot, (row, _) in solved.rows.items():
        for at in row.keys() - {pivot}:
            free[at][pivot] = -row[at]
    fixed = {pivot: value[0] for pivot, (_, value) in solved.rows.items() if value}

    basis: list[tuple[int, Vector, Vector]] = []
    omitted: list[int] = []
    known: dict[object, tuple[int, int, list[tuple[int, Vector, Vector]], list[int]]] = {}
    for classes, members in _linked_groups(slots, free):
        # Classes with the same free columns need the same elimination, only in other places.
        pattern = tuple((at - members[0], slots[at].column) for at in members)
        alike = len(classes) == 1 and all(len(free[at]) == 1 for at in members)
        key = pattern if alike else members[0]
        if key not in known:
            group = {at: (combine(free[at], vectors), free[at]) for at in members}
            known[key] = (classes[0], members[0], *_eliminate(group, classes, width, dependent))
        first_class, first_slot, rows, left_out = known[key]
        across, along = (classes[0] - first_class) * width, members[0] - first_slot
        basis += [(p + across, _moved(v, across), _moved(c, along)) for p, v, c in rows]
        omitted += [at + along for at in left_out]

    size = n_classes * width
    working = CoefficientMap(
        sparse.csr_array(as_sparse([vector for _, vector, _ in basis], size).T),
        as_sparse([combine(fixed, vectors)], size).toarray()[0],
        (n_classes, width),
    )
    reported = tuple(transpose([companion for _, _, companion in basis], len(slots)))
    pivots = tuple(pivot for pivot, _, _ in basis)
    return ParameterMap(tuple(slots), working, pivots, reported, fixed, tuple(sorted(omitted)))


def _moved(vector: Vector, by: int) -> Vector:
    return {at + by: value for at, value in vector.items()}


def _linked_groups(
    slots: Sequence[Slot], free: dict[int, Vector]
) -> list[tuple[list[int], list[int]]]:
    """Sets of classes that constraints join, each with its free slots."""
    group_of = {cls: frozenset([cls]) for cls, _ in slots}
    for vector in (vector for vector in free.values() if len(vector) > 1):
        joined = frozenset().union(*(group_of[slots[at].cls] for at in vector))
        group_of.update(dict.fromkeys(joined, joined))
    members: dict[frozenset[int], list[int]] = {}
    for at in free:
        members.setdefault(group_of[slots[at].cls], []).append(at)
    return [(sorted(classes), slots_of) for classes, slots_of in members.items()]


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

    def dense() -> Array:
        matrix = as_sparse([nested[at] for at in kept], (classes[-1] + 1) * width)
        places = [cls * width + at for cls in classes for at in range(width)]
        return matrix[:, places].toarray().reshape(len(kept), len(classes), width)

    if kept and dependent and (found := set(dependent(dense))):
        kept = [at for position, at in enumerate(kept) if position not in found]
        echelon = Echelon()
        for at in kept:
            echelon.add(*group[at])
    rows = [(pivot, *echelon.rows[pivot]) for pivot in sorted(echelon.rows)]
    return rows, sorted(group.keys() - set(kept))
