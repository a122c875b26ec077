"""Which coefficients a model has, and the equalities among them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.limits import check_coefficients
from polymnlogit.common.messages import listing, warn
from polymnlogit.design.basis import Design
from polymnlogit.design.coding import INTERCEPT
from polymnlogit.design.collector import collector_paused
from polymnlogit.design.rational import Echelon, as_array, solve_equalities
from polymnlogit.numerics.families.base import Family
from polymnlogit.parameters.constraints import Equality, Names, read_equalities
from polymnlogit.parameters.elimination import DependenceTest, Loadings, on_features
from polymnlogit.parameters.map import (
    ParameterMap,
    Slot,
    as_slots,
    build_map,
    loading_matrix,
    slot_arrays,
)
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import DataInfo
from polymnlogit.training.outcome import Outcome

# The label of coefficients that all classes share. Their owner comes after the classes.
ALL = "all"

RightSide = Mapping[str, Sequence[int]]  # its terms, with the positions of their columns


@stored_as("Structure")
@dataclass(frozen=True)
class Structure:
    """The reference class, the reported coefficients, and their ties and constraints."""

    reference: int
    slots: tuple[Slot, ...]
    terms: dict[str, tuple[int, ...]]  # the slots of each term of the formulas, in all classes
    equalities: tuple[Equality, ...]
    tied: tuple[int, ...]
    loadings: Loadings | None = None  # if some coefficients are shared among the exponents

    def __post_init__(self) -> None:
        object.__setattr__(self, "slots", as_slots(self.slots))

    def is_plain_logit(self, family: Family) -> bool:
        """Whether each coefficient is one class's in a softmax, as Firth and the lasso need."""
        return family.is_softmax and self.loadings is None

    def solved(self) -> Echelon:
        solved = solve_equalities(self.equalities)
        if solved is None:
            raise ValueError(
                "the constraints contradict each other or the ties: no coefficients satisfy them "
                "all. Remove one"
            )
        return solved

    def parameter_map(
        self, design: Design, n_exponents: int, dependent: DependenceTest | None = None
    ) -> ParameterMap:
        """The map from the free parameters. Columns that `dependent` names are omitted."""
        return build_map(design, n_exponents, self.slots, self.solved(), dependent, self.loadings)

    def feature_coefficients(self, design: Design, n_exponents: int, reported: Array) -> Array:
        """The features' coefficients (exponents, features) for reported ones, rounded only once."""
        exact = {at: Fraction(value) for at, value in enumerate(reported.tolist()) if value}
        total = on_features(design, self.slots, exact, self.loadings)
        return as_array(total, n_exponents * len(design.features)).reshape(n_exponents, -1)

    def column_coefficients(self, design: Design, n_exponents: int, reported: Array) -> Array:
        """The reported coefficients as a table (exponents, columns), with 0 where there is none."""
        design.refuse_choices("a table of the design's columns", "pass the variables themselves")
        loadings = loading_matrix(self.loadings, n_exponents)
        by_owner = np.zeros((len(loadings), len(design.columns)))
        by_owner[tuple(slot_arrays(self.slots))] = reported
        return loadings.T @ by_owner


def owners_of(design: Design, outcome: Outcome) -> Outcome:
    """What the coefficients belong to: the classes, and with varying variables `ALL` too."""
    return replace(outcome, classes=(*outcome.classes, ALL)) if design.has_varying else outcome


def coefficient_names(
    design: Design, owners: Outcome, slots: Sequence[Slot], noun: str = "class"
) -> Names:
    """The reported coefficients as constraints and hypotheses name them. See `Names`."""
    return Names(owners, [(cls, design.columns[column].name) for cls, column in slots], noun)


def coefficient_index(
    info: DataInfo, slots: Sequence[Slot], exponents: pd.Index | None = None
) -> pd.MultiIndex:
    """The reported coefficients' labels: one of `exponents`, by default a class, and a term."""
    labels = info.outcome.index.rename("class") if exponents is None else exponents
    owners, columns = slot_arrays(slots)
    levels, codes = [labels], [owners]
    if isinstance(labels, pd.MultiIndex):
        levels, codes = list(labels.levels), [numbers[owners] for numbers in labels.codes]
    levels.append(pd.Index(info.design.column_names))
    codes.append(columns)
    for at, numbers in enumerate(codes):  # as remove_unused_levels does, at a third of its cost
        used, codes[at] = np.unique(numbers, return_inverse=True)
        levels[at] = levels[at] if len(used) == len(levels[at]) else levels[at].take(used)
    return pd.MultiIndex(levels, codes, names=[*labels.names, "term"], verify_integrity=False)


def free_structure(design: Design, right_sides: Sequence[int]) -> Structure:
    """The first exponent is zero, and each other has one of the design's right-hand sides."""
    slots: list[Slot] = []
    terms: dict[str, tuple[int, ...]] = {}
    for exponent, side in enumerate(right_sides, 1):
        place = {column: len(slots) + nth for nth, column in enumerate(design.side_columns(side))}
        slots += [Slot(exponent, column) for column in place]
        for term, columns in design.right_sides[side].items():
            terms[term] = (*terms.get(term, ()), *(place[column] for column in columns))
    return Structure(0, tuple(slots), terms, (), ())


def read_terms(design: Design, given: Any, argument: str) -> list[str]:
    """The terms that an argument names, in the formula's order. True is all but the intercept.

    Spaces do not matter, and `g` finds the term `C(g)`.
    """
    every = dict.fromkeys(term for side in design.right_sides for term in side)
    terms = [term for term in every if term != INTERCEPT]
    if isinstance(given, bool | np.bool_) or given is None:
        return terms if given else []
    names = [given] if isinstance(given, str) else given
    if not (pd.api.types.is_list_like(names) and all(isinstance(n, str) for n in names)):
        raise TypeError(f"{argument} is {given!r}; give True, or a list of the formula's terms")
    known = {term.replace(" ", ""): term for term in terms}
    known = {bare[2:-1]: term for bare, term in known.items() if bare[:2] == "C("} | known
    if unknown := [name for name in names if name.replace(" ", "") not in known]:
        raise ValueError(
            f"{argument} names {listing(unknown)}, but the terms are {listing(terms, 20)}"
        )
    wanted = {known[name.replace(" ", "")] for name in names}
    return [term for term in terms if term in wanted]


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
    specific: Any = None,
) -> Structure:
    """List a model's coefficients, class by class, and read its ties and constraints.

    `own_right_sides` names the classes that have the design's further right-hand sides, in order.
    """
    zero = 0 if reference is None else outcome.position(reference, "reference")
    other_class = partial(_other_class, outcome, zero)
    side_of_class: dict[int, RightSide] = {
        cls: design.right_sides[0] for cls in range(len(outcome.classes)) if cls != zero
    }
    for label, side in zip(own_right_sides, design.right_sides[1:], strict=True):
        side_of_class[other_class(label, "class_formulas")] = side
    for label, names in by_class(class_terms, "class_terms").items():
        side_of_class[other_class(label, "class_terms")] = _chosen_side(design, names)

    if design.has_varying or specific is not None:
        side_of_class = _with_shared_terms(design, side_of_class, zero, specific)
    owners = owners_of(design, outcome)
    slots, slot_number = _slots(side_of_class, len(owners.classes), len(design.columns))
    equalities = _ties(tie, design, outcome, zero, slot_number)
    tied = tuple(sorted({at for vector, _ in equalities for at in vector}))
    if constraints is not None:
        names = coefficient_names(design, owners, slots)
        equalities += read_equalities(constraints, names, "constraints")
    terms = _slots_by_term(_distinct(side_of_class).values(), slot_number)
    if design.has_varying:  # in the formula's order, though the shared ones have the first slots
        terms = {term: terms[term] for side in design.right_sides for term in side if term in terms}
    specification = Structure(zero, slots, terms, tuple(equalities), tied)
    specification.solved()  # refuses a contradiction now, and not at the fit
    return specification


def _with_shared_terms(
    design: Design, side_of_class: Mapping[int, RightSide], reference: int, specific: Any
) -> dict[int, RightSide]:
    """Move the main side's varying terms from the classes to their shared owner, which is first.

    The `specific` ones stay, and the reference class gets them too, as its values are its own.
    """
    main = design.right_sides[0]
    varying = [term for term, columns in main.items() if any(map(design.varies, columns))]
    kept = read_terms(design, specific, "specific")
    if specific is True:
        kept = varying
    if fixed := [term for term in kept if term not in varying]:
        raise ValueError(
            f"specific names {listing(fixed)}, which has no variable of varying=, and so has a "
            "coefficient for each class already; leave it out"
        )
    if not design.has_varying:
        return dict(side_of_class)
    shared = {term: main[term] for term in varying if term not in kept}
    taken = set(chain(*shared.values()))
    rest = {
        key: {term: [at for at in columns if at not in taken] for term, columns in side.items()}
        for key, side in _distinct(side_of_class).items()
    }
    own: dict[int, RightSide] = {cls: rest[id(side)] for cls, side in side_of_class.items()}
    own[reference] = {term: main[term] for term in kept}
    return {len(own): shared, **dict(sorted(own.items()))}


def _other_class(outcome: Outcome, reference: int, label: Any, argument: str) -> int:
    """The position of the class that an argument names, which may not be the reference."""
    if (cls := outcome.position(label, argument)) == reference:
        raise ValueError(
            f"{argument} names {label!r}, the reference class, whose exponent is zero; choose "
            "another with reference="
        )
    return cls


def _chosen_side(design: Design, names: Any) -> RightSide:
    """The main right-hand side, with only the columns that `class_terms` names for one class."""
    chosen = {at for name in _listed(names) for at in _columns(design, name, "class_terms")}
    return {
        term: tuple(at for at in columns if at in chosen)
        for term, columns in design.right_sides[0].items()
    }


def _distinct(side_of_class: Mapping[int, RightSide]) -> dict[int, RightSide]:
    """The right-hand sides by their `id`. Most classes share one, which may be very long."""
    return {id(side): side for side in side_of_class.values()}


def _slots(
    side_of_class: Mapping[int, RightSide], n_classes: int, n_columns: int
) -> tuple[tuple[Slot, ...], Array]:
    """Give each class a slot for each column of its right-hand side.

    Also returns the slots' numbers as a table (classes, columns), with −1 where there is none.
    """
    columns_of_side = {
        key: list(dict.fromkeys(chain(*side.values())))
        for key, side in _distinct(side_of_class).items()
    }
    columns_of_class = {cls: columns_of_side[id(side)] for cls, side in side_of_class.items()}
    n_slots = sum(map(len, columns_of_class.values()))
    check_coefficients(n_slots)
    if not n_slots:
        raise ValueError("the model has no coefficients; give it at least an intercept")
    slots: list[Slot] = []
    slot_number = np.full((n_classes, n_columns), -1)
    for cls, columns in columns_of_class.items():
        slot_number[cls, columns] = len(slots) + np.arange(len(columns))
        slots += as_slots(zip(repeat(cls), columns))
    return tuple(slots), slot_number


def _ties(
    tie: Any, design: Design, outcome: Outcome, reference: int, slot_number: Array
) -> list[Equality]:
    """Equate each tied column's coefficient in the first of its classes with those in the rest.

    `tie` lists terms to tie in all classes, or maps each term to its classes.
    """
    n_classes = len(outcome.classes)
    labels_of_term = tie if isinstance(tie, Mapping) else dict.fromkeys(_listed(tie))
    equalities: list[Equality] = []
    for name, labels in labels_of_term.items():
        if labels is None:
            classes = [cls for cls in range(n_classes) if cls != reference]
        else:
            classes = [_other_class(outcome, reference, label, "tie") for label in _listed(labels)]
        for column in _columns(design, name, "tie"):
            members = [at for at in slot_number[classes, column].tolist() if at >= 0]
            if labels is not None and len(members) < len(classes):
                raise ValueError(f"tie: not all of {listing(labels)} have the term {name!r}")
            if len(members) < 2:
                if n_classes > 2:
                    warn(f"tie has no effect on {name!r}: fewer than two classes have its columns")
                continue
            first = members[0]
            for other in sorted(set(members) - {first}):
                equalities.append(({first: Fraction(1), other: Fraction(-1)}, Fraction(0)))
    return equalities


def _slots_by_term(sides: Iterable[RightSide], slot_number: Array) -> dict[str, tuple[int, ...]]:
    """Gather each term's slots. `slot_number` (classes, columns) is −1 where there is none."""
    terms: dict[str, set[int]] = {}
    for side in sides:
        for term, columns in side.items():
            if columns:
                terms.setdefault(term, set()).update(columns)
    by_column = slot_number.T.tolist()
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
