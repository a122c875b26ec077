"""Exact elimination, which finds the free parameters of each group of linked classes.

`map.build_map` states the method, and joins the groups' parameters into one map.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.design.basis import Design
from polymnlogit.design.rational import (
    ONE,
    Echelon,
    Vector,
    add_multiple,
    as_sparse,
    shift_places,
    transpose,
)

# Says which of some independent directions depend on earlier ones in the data. It is given a
# function that returns them as an array (directions, classes, features), or with `keep_sparse=True`
# as a sparse matrix (directions, classes × features).
DependenceTest = Callable[[Callable[..., Any]], Sequence[int]]

# Coefficients usually belong to one exponent each. A model that shares some has other *owners*, and
# says how many times each owner's terms enter each exponent, as (owners, exponents).
Loadings = tuple[tuple[int, ...], ...]


class Substitution(NamedTuple):
    """The ties and constraints, solved for some slots, which are *bound*. The others are *free*.

    A bound coefficient is β_b = constants[b] + Σ_f effects[f][b] β_f, summed over the free slots f.
    """

    bound: list[int]
    constants: Vector
    effects: dict[int, Vector]  # only for the free slots that move a bound one

    @staticmethod
    def of(solved: Echelon) -> Substitution:
        """Read the result of `solve_equalities`, whose rows say β_b + Σ_f row[f] β_f = value[0]."""
        constants: Vector = {}
        effects: dict[int, Vector] = {}
        for bound, (row, value) in solved.rows.items():
            if value:
                constants[bound] = value[0]
            for free in row.keys() - {bound}:
                effects.setdefault(free, {})[bound] = -row[free]
        return Substitution(list(solved.rows), constants, effects)


class ClassGroup(NamedTuple):
    """Classes that ties or constraints link, or one class that none does."""

    classes: list[int]
    free_slots: Array


class GroupBasis(NamedTuple):
    """A group's free parameters, numbered from zero, and the coefficients that they give."""

    group: ClassGroup
    directions: list[Vector]  # what one unit of each parameter adds to the features' coefficients
    pivots: Array  # the feature's coefficient that each parameter is
    slots: Array  # those whose coefficients depend on the parameters
    rows: list[Vector]  # each of those coefficients, as a combination of the parameters
    omitted: list[int]  # the free slots that depend on earlier ones


def class_groups(class_of_slot: Array, substitution: Substitution) -> list[ClassGroup]:
    """Partition the classes so that no equality joins two groups.

    Groups come in the order of their first free slots. One without a free slot is left out.
    """
    links = {
        (class_of_slot[free], class_of_slot[bound])
        for free, effects in substitution.effects.items()
        for bound in effects
    }
    group_of_class = np.arange(class_of_slot.max(initial=0) + 1)
    for one, other in links:
        group_of_class[group_of_class == group_of_class[other]] = group_of_class[one]

    group_of_slot = group_of_class[class_of_slot]
    free = np.delete(np.arange(len(class_of_slot)), substitution.bound)
    if not len(free):
        return []
    free = free[np.argsort(group_of_slot[free], kind="stable")]
    groups = []
    for free_slots in np.split(free, np.flatnonzero(np.diff(group_of_slot[free])) + 1):
        classes = np.flatnonzero(group_of_class == group_of_slot[free_slots[0]])
        groups.append(ClassGroup(classes.tolist(), free_slots))
    return sorted(groups, key=lambda group: group.free_slots[0])


def one_group(column_of_slot: Array, n_classes: int, substitution: Substitution) -> ClassGroup:
    """All the classes, which shared coefficients link. Its slots go in the order of the columns."""
    free = np.delete(np.arange(len(column_of_slot)), substitution.bound)
    return ClassGroup(list(range(n_classes)), free[np.argsort(column_of_slot[free], kind="stable")])


def on_features(
    design: Design, slots: Sequence[tuple[int, int]], reported: Vector, loadings: Loadings | None
) -> Vector:
    """Turn reported coefficients into those of the features, flattened class by class."""
    n_features = len(design.features)
    total: Vector = {}
    for at, value in reported.items():
        owner, column = slots[at]
        expansion = design.columns[column].expansion
        if design.alternatives is not None:
            cls = None if owner == len(design.alternatives.classes) else owner
            add_multiple(total, value, design.in_exponents(column, cls))
        elif loadings is not None:
            for cls, times in enumerate(loadings[owner]):
                if times:
                    add_multiple(total, value * times, shift_places(expansion, cls * n_features))
        elif value is ONE and len(reported) == 1:  # as for every slot outside the equalities
            return shift_places(expansion, owner * n_features)
        else:
            add_multiple(total, value, shift_places(expansion, owner * n_features))
    return total


def eliminate(
    design: Design,
    slots: Sequence[tuple[int, int]],
    substitution: Substitution,
    group: ClassGroup,
    dependent: DependenceTest | None,
    loadings: Loadings | None,
) -> GroupBasis:
    """Find a well-conditioned basis for the features' coefficients that a group can reach.

    Raising a free slot by one moves the reported coefficients by some b, and the features' by E b.
    Gauss–Jordan elimination turns the vectors E b into the basis. The same row operations on the
    vectors b tell what each vector of the basis is in reported coefficients.
    """
    free_slots = group.free_slots.tolist()
    reported_moves = {at: {at: ONE, **substitution.effects.get(at, {})} for at in free_slots}
    feature_moves = {
        at: on_features(design, slots, move, loadings) for at, move in reported_moves.items()
    }

    echelon = Echelon()
    new_parts: dict[int, Vector] = {}  # what each slot's move adds to the span of the earlier ones
    for at in free_slots:
        new_part, _ = echelon.add(feature_moves[at], reported_moves[at])
        if new_part:
            new_parts[at] = new_part
    kept = list(new_parts)

    # Moves that are independent as formulas can still depend on each other in the rows at hand.
    if kept and dependent is not None:
        as_matrix = _as_matrix(list(new_parts.values()), group.classes, len(design.features))
        if redundant := set(dependent(as_matrix)):
            kept = [at for position, at in enumerate(kept) if position not in redundant]
            echelon = Echelon()
            for at in kept:
                echelon.add(feature_moves[at], reported_moves[at])

    pivots = sorted(echelon.rows)
    basis = [echelon.rows[pivot] for pivot in pivots]
    row_of_slot = transpose([reported for _, reported in basis])
    return GroupBasis(
        group,
        directions=[direction for direction, _ in basis],
        pivots=np.array(pivots, dtype=np.intp),
        slots=np.array(list(row_of_slot), dtype=np.intp),
        rows=list(row_of_slot.values()),
        omitted=sorted(set(free_slots) - set(kept)),
    )


def _as_matrix(directions: list[Vector], classes: list[int], n_features: int) -> Callable[..., Any]:
    """Make the function that a `DependenceTest` calls. A test that needs no matrix builds none."""

    def matrix(*, keep_sparse: bool = False) -> Any:
        in_classes = as_sparse(directions, (classes[-1] + 1) * n_features)
        if len(classes) <= classes[-1]:  # some earlier classes are not in the group
            places = [cls * n_features + at for cls in classes for at in range(n_features)]
            in_classes = in_classes[:, places]
        if keep_sparse:
            return in_classes
        return in_classes.toarray().reshape(len(directions), len(classes), n_features)

    return matrix
