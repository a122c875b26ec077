"""Which coefficients a multinomial logit has, and the equalities among them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.limits import check_coefficients
from polymnlogit.common.messages import listing, warn
from polymnlogit.design.basis import Design
from polymnlogit.design.collector import collector_paused
from polymnlogit.design.rational import Echelon, solve_equalities
from polymnlogit.parameters.constraints import Equality, Names, read_equalities
from polymnlogit.parameters.map import Slot, as_slots, slot_arrays
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import DataInfo
from polymnlogit.training.outcome import Outcome


@stored_as("Structure")
@dataclass(frozen=True)
class Structure:
    """The reference class, the reported coefficients, and their ties and constraints."""

    reference: int
    slots: tuple[Slot, ...]
    terms: dict[str, tuple[int, ...]]  # the slots of each term of the formulas, in all classes
    equalities: tuple[Equality, ...]
    tied: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "slots", as_slots(self.slots))

    def solved(self) -> Echelon:
        solved = solve_equalities(self.equalities)
        if solved is None:
            raise ValueError(
                "the constraints contradict each other or the ties: no coefficients satisfy them "
                "all. Remove one"
            )
        return solved


def coefficient_names(design: Design, outcome: Outcome, slots: Sequence[Slot]) -> Names:
    """The reported coefficients as constraints and hypotheses name them."""
    return Names(outcome, [(cls, design.columns[column].name) for cls, column in slots])


def coefficient_index(info: DataInfo, slots: Sequence[Slot]) -> pd.MultiIndex:
    """The labels (class, term) of the reported coefficients."""
    levels = [info.outcome.index, pd.Index(info.design.column_names)]
    codes = list(slot_arrays(slots))
    for at, numbers in enumerate(codes):  # as remove_unused_levels does, at a third of its cost
        used, codes[at] = np.unique(numbers, return_inverse=True)
        levels[at] = levels[at] if len(used) == len(levels[at]) else levels[at].take(used)
    return pd.MultiIndex(levels, codes, names=["class", "term"], verify_integrity=False)


def by_class(given: Any, argument: str) -> dict[Any, Any]:
    """An argument that maps classes to something, as a dict."""
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f"{argument} must be a dict with classes as its keys")
    return dict(given or {})


@collector_paused()
def build_specification(
    design: Design,
    outcome: Outcome,
    *,
    reference: Any = None,
    own_right_sides: Sequence[Any] = (),
    class_terms: Any = None,
    tie: Any = None,
    constraints: Any = None,
) -> Structure:
    """`own_sides` lists the classes that have the design's further right-hand sides, in order."""
    zero = 0 if reference is None else outcome.position(reference, "reference")
    right_sides = {cls: design.right_sides[0] for cls in range(len(outcome.classes)) if cls != zero}

    def other_class(label: Any, argument: str) -> int:
        if (cls := outcome.position(label, argument)) == zero:
            raise ValueError(
                f"{argument} names {label!r}, the reference class, whose exponent is zero; choose "
                "another with reference="
            )
        return cls

    for label, side in zip(own_right_sides, design.right_sides[1:], strict=True):
        right_sides[other_class(label, "class_formulas")] = side
    for label, wanted in by_class(class_terms, "class_terms").items():
        chosen = {at for name in _listed(wanted) for at in _columns(design, name, "class_terms")}
        side = {
            term: tuple(a for a in at if a in chosen) for term, at in design.right_sides[0].items()
        }
        right_sides[other_class(label, "class_terms")] = side

    sides = {id(side): side for side in right_sides.values()}  # most classes share one
    listed = {key: list(dict.fromkeys(chain(*side.values()))) for key, side in sides.items()}
    columns = {cls: listed[id(side)] for cls, side in right_sides.items()}
    check_coefficients(sum(map(len, columns.values())))
    slots = as_slots(chain(*(zip(repeat(cls), own) for cls, own in columns.items())))
    position, start = np.full((len(outcome.classes), len(design.columns)), -1), 0
    for cls, own in columns.items():
        position[cls, own], start = np.arange(start, start + len(own)), start + len(own)
    if not slots:
        raise ValueError("the model has no coefficients; give it at least an intercept")

    equalities: list[Equality] = []
    ties = tie if isinstance(tie, Mapping) else dict.fromkeys(_listed(tie))
    for name, labels in ties.items():
        classes = (
            right_sides if labels is None else [other_class(x, "tie") for x in _listed(labels)]
        )
        for column in _columns(design, name, "tie"):
            members = [at for at in position[list(classes), column].tolist() if at >= 0]
            if labels is not None and len(members) < len(classes):
                raise ValueError(f"tie: not all of {listing(labels)} have the term {name!r}")
            if len(members) < 2 < len(outcome.classes):
                warn(f"tie has no effect on {name!r}: fewer than two classes have its columns")
            others = sorted(set(members[1:]) - set(members[:1]))
            equalities += [
                ({members[0]: Fraction(1), a: Fraction(-1)}, Fraction(0)) for a in others
            ]
    tied = tuple(sorted({at for vector, _ in equalities for at in vector}))
    if constraints is not None:
        names = coefficient_names(design, outcome, slots)
        equalities += read_equalities(constraints, names, "constraints")
    by_term = _slots_by_term(sides.values(), position)
    specification = Structure(zero, slots, by_term, tuple(equalities), tied)
    specification.solved()
    return specification


def _slots_by_term(
    sides: Iterable[Mapping[str, Sequence[int]]], position: Array
) -> dict[str, tuple[int, ...]]:
    """`position` (classes, columns) numbers the slots, and is −1 where there is none."""
    terms: dict[str, set[int]] = {}
    for term, columns in (item for side in sides for item in side.items() if item[1]):
        terms.setdefault(term, set()).update(columns)
    by_column = position.T.tolist()
    return {
        term: tuple(sorted([at for column in columns for at in by_column[column] if at >= 0]))
        for term, columns in terms.items()
    }


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return [given] if isinstance(given, str) or not hasattr(given, "__iter__") else list(given)


def _columns(design: Design, name: Any, argument: str) -> Sequence[int]:
    """The columns that a name stands for: a column's, a whole term's, or a position."""
    names = [column.name for column in design.columns]
    if str(name) in names:
        return [names.index(str(name))]
    for term, columns in (item for side in design.right_sides for item in side.items()):
        if term.replace(" ", "") == str(name).replace(" ", ""):
            return columns
    if argument == "class_terms" and name in range(len(names)):
        return [int(name)]
    raise ValueError(f"{argument} names {name!r}, but the terms are {listing(names, 20)}")
