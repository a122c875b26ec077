"""The one linear map from free parameters to coefficients.

Per-class terms, ties, constraints, omitted columns and the working basis are all in it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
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
    as_array,
    as_sparse,
    combine,
    shift_places,
    sparse_parts,
)
from polymnlogit.numerics.linear import CoefficientMap
from polymnlogit.parameters.elimination import (
    DependenceTest,
    GroupBasis,
    Loadings,
    Substitution,
    class_groups,
    eliminate,
    on_features,
    one_group,
)
from polymnlogit.storage.schema import stored_as


class ContradictionError(ValueError):
    """A hypothesis that no parameters of the model can satisfy."""


class Slot(NamedTuple):
    """A reported coefficient, by the positions of its class, or other owner, and its column."""

    cls: int
    column: int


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
    """Many vectors that are copies of a few: vector j is `distinct[which[j]]`, `shifts[j]` on.

    Classes with the same columns have the same vectors, but for their places.
    """

    distinct: tuple[Vector, ...]
    which: Array
    shifts: Array

    def __len__(self) -> int:
        return len(self.which)

    def __getitem__(self, at: Any) -> Any:
        return shift_places(self.distinct[self.which[at]], int(self.shifts[at]))

    def __iter__(self) -> Iterator[Vector]:
        return map(shift_places, map(self.distinct.__getitem__, self.which), self.shifts.tolist())

    def as_sparse(self, width: int) -> sparse.csr_array:
        """The vectors as the rows of a matrix of floats. Each distinct one is rounded once."""
        values, places, starts = sparse_parts(self.distinct)
        lengths = np.diff(starts)[self.which]
        row_starts = np.append(0, np.cumsum(lengths))
        # Entry i of row j is entry i of the distinct vector that the row copies.
        within_row = np.arange(lengths.sum()) - np.repeat(row_starts[:-1], lengths)
        copied = np.repeat(starts[self.which], lengths) + within_row
        columns = places[copied] + np.repeat(self.shifts, lengths)
        return sparse.csr_array((values[copied], columns, row_starts), (len(self), width))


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
    loadings: Loadings | None = None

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

    def on_owners(self, contrasts: Array) -> Array:
        """Contrasts (count, exponents) as contrasts among the owners of the coefficients."""
        return contrasts if self.loadings is None else contrasts @ np.transpose(self.loadings)

    def point_of(self, coefficients: Array) -> Array:
        """The θ that comes nearest to these coefficients (classes, features)."""
        return (coefficients.ravel() - self.working.shift)[self._pivot_array]

    def restrictions(self, equalities: Sequence[tuple[Vector, Fraction]]) -> tuple[Any, Array]:
        """A sparse, well-conditioned R of full rank, and q: R θ = q says what the equalities do."""
        reduced = Echelon()
        for vector, value in equalities:
            value -= sum(factor * self.fixed.get(at, 0) for at, factor in vector.items())
            rest, excess = reduced.add(combine(vector, self.rows), {0: value} if value else {})
            if excess and not rest:
                raise ContradictionError(
                    "the hypothesis contradicts itself, or a coefficient that the model fixes"
                )
        rows = list(reduced.rows.values())
        matrix = as_sparse([vector for vector, _ in rows], self.size)
        return matrix, np.array([float(value.get(0, 0)) for _, value in rows])


def loading_matrix(loadings: Loadings | None, n_exponents: int) -> Array:
    """How often each owner's terms enter each exponent. By default each exponent is an owner."""
    return np.eye(n_exponents) if loadings is None else np.array(loadings, dtype=float)


def feature_vectors(
    design: Design, slots: Sequence[Slot], loadings: Loadings | None
) -> list[Vector]:
    """What one unit of each reported coefficient adds to the flattened features' coefficients."""
    return [on_features(design, slots, {at: ONE}, loadings) for at in range(len(slots))]


@collector_paused()
def build_map(
    design: Design,
    n_classes: int,
    slots: Sequence[Slot],
    solved: Echelon | None = None,
    dependent: DependenceTest | None = None,
    loadings: Loadings | None = None,
) -> ParameterMap:
    """Choose the free parameters θ of a model, and map them to its coefficients.

    The reported coefficients β, one for each slot, give the features' coefficients w = E β, where E
    holds the columns' expansions. β is a poor thing to fit: it may be constrained or redundant, and
    raw powers are nearly collinear. So the map is built in four steps, in exact fractions.

    1. The ties and constraints, `solved` for some slots, leave β = β₀ + N γ with γ free.
    2. Gauss–Jordan elimination gives a basis D of the columns of E N, so that w = E β₀ + D θ. The
       rows of D at the pivots are the identity. So θ is some of the features' coefficients, less
       their part of E β₀, and is as well conditioned as they are.
    3. The same operations on the columns of N give the matrix J in β = β₀ + J θ.
    4. A free slot is omitted, and held at zero, if its column of E N depends on earlier ones:
       exactly, or in the data as `dependent` judges.

    D and J have a diagonal block for each group of classes that equalities link. Most groups are
    one class with the same columns as the others, so their block is found once and copied. With
    `loadings`, a slot's column enters several exponents in E, and all the classes are one group.
    So they are in a choice model, whose rows may identify a column in some classes only.
    """
    check_coefficients(len(slots))
    n_features = len(design.features)
    substitution = Substitution.of(solved or Echelon())
    if loadings is None and design.alternatives is None:
        bases, blocks = _diagonal_blocks(design, slots, substitution, dependent)
    else:
        group = one_group(slot_arrays(slots)[1], n_classes, substitution)
        bases = [eliminate(design, slots, substitution, group, dependent, loadings)]
        blocks = [_DiagonalBlock(0, slice(0, len(bases[0].pivots)), 0, 0)]

    pivots: list[int] = []
    omitted: list[int] = []
    for block in blocks:
        basis = bases[block.basis]
        pivots += (basis.pivots + block.feature_shift).tolist()
        omitted += [at + block.slot_shift for at in basis.omitted]

    directions = _directions(bases, blocks).as_sparse(n_classes * n_features)
    constants = on_features(design, slots, substitution.constants, loadings)
    origin = as_array(constants, n_classes * n_features)
    return ParameterMap(
        slots=tuple(slots),
        working=CoefficientMap(sparse.csr_array(directions.T), origin, (n_classes, n_features)),
        pivots=tuple(pivots),
        rows=_reported_rows(bases, blocks, len(slots)),
        fixed=substitution.constants,
        omitted=tuple(sorted(omitted)),
        loadings=loadings,
    )


class _DiagonalBlock(NamedTuple):
    """One group's part of D and J: a basis, moved from the group for which it was found."""

    basis: int  # its position among the distinct bases
    parameters: slice  # the group's part of θ
    feature_shift: int
    slot_shift: int


def _diagonal_blocks(
    design: Design,
    slots: Sequence[Slot],
    substitution: Substitution,
    dependent: DependenceTest | None,
) -> tuple[list[GroupBasis], list[_DiagonalBlock]]:
    """Find the distinct bases, and a block for each group of classes in the order of θ."""
    class_of_slot, column_of_slot = slot_arrays(slots)
    bases: list[GroupBasis] = []
    basis_of_pattern: dict[bytes | int, int] = {}
    blocks, n_parameters = [], 0
    for group in class_groups(class_of_slot, substitution):
        free, first_slot = group.free_slots, int(group.free_slots[0])
        pattern: bytes | int
        if substitution.effects and not substitution.effects.keys().isdisjoint(free.tolist()):
            pattern = first_slot  # its equalities make it like no other group
        else:
            pattern = np.array([free - first_slot, column_of_slot[free]]).tobytes()
        if pattern not in basis_of_pattern:
            basis_of_pattern[pattern] = len(bases)
            bases.append(eliminate(design, slots, substitution, group, dependent, None))

        basis = bases[basis_of_pattern[pattern]]
        blocks.append(
            _DiagonalBlock(
                basis=basis_of_pattern[pattern],
                parameters=slice(n_parameters, n_parameters + len(basis.pivots)),
                feature_shift=(group.classes[0] - basis.group.classes[0]) * len(design.features),
                slot_shift=first_slot - int(basis.group.free_slots[0]),
            )
        )
        n_parameters += len(basis.pivots)
    return bases, blocks


def _directions(bases: list[GroupBasis], blocks: list[_DiagonalBlock]) -> SharedRows:
    """Assemble the columns of D: what one unit of each θ adds to the features' coefficients."""
    distinct: list[Vector] = []
    numbers_by_basis = []
    for basis in bases:
        numbers_by_basis.append(len(distinct) + np.arange(len(basis.directions)))
        distinct += basis.directions
    n_parameters = blocks[-1].parameters.stop if blocks else 0
    which, shifts = np.zeros((2, n_parameters), dtype=np.intp)
    for block in blocks:
        which[block.parameters] = numbers_by_basis[block.basis]
        shifts[block.parameters] = block.feature_shift
    return SharedRows(tuple(distinct), which, shifts)


def _reported_rows(
    bases: list[GroupBasis], blocks: list[_DiagonalBlock], n_slots: int
) -> SharedRows:
    """Assemble the rows of J: each reported coefficient as a combination of θ."""
    distinct: list[Vector] = [{}]  # row 0 serves the slots that are fixed or omitted
    numbers_by_basis = []
    for basis in bases:
        numbers_by_basis.append(len(distinct) + np.arange(len(basis.rows)))
        distinct += basis.rows
    which, shifts = np.zeros((2, n_slots), dtype=np.intp)
    for block in blocks:
        own_slots = bases[block.basis].slots + block.slot_shift
        which[own_slots] = numbers_by_basis[block.basis]
        shifts[own_slots] = block.parameters.start
    return SharedRows(tuple(distinct), which, shifts)
