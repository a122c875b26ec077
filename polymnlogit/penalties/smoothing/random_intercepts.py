"""A shrunk factor has a coefficient for every level, which only its penalty identifies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction

import numpy as np
from scipy import sparse

from polymnlogit.design.axes import Categorical
from polymnlogit.design.basis import Column, Design
from polymnlogit.design.coding import INTERCEPT
from polymnlogit.design.rational import as_sparse
from polymnlogit.numerics.linear import CoefficientMap
from polymnlogit.parameters.elimination import DependenceTest
from polymnlogit.parameters.map import ParameterMap, Slot
from polymnlogit.parameters.specification import Structure
from polymnlogit.penalties.smoothing.components import term_columns
from polymnlogit.training.data import ModelState

_ONE = Fraction(1)


def random_factors(design: Design, shrunk: Collection[str]) -> dict[str, int]:
    """The shrunk terms that are one whole factor beside an intercept, each with its axis."""
    found = {}
    for term, columns in term_columns(design).items():
        if term not in shrunk or any(term in s and INTERCEPT not in s for s in design.right_sides):
            continue
        features = {design.features[at] for c in columns for at in design.columns[c].expansion}
        axes = {axis for feature in features for axis, _ in feature}
        axis, width = design.axes[min(axes, default=0)], min(len(columns), len(features - {()}))
        if len(axes) == 1 and isinstance(axis, Categorical) and width >= len(axis.levels) - 1:
            found[term] = min(axes)
    return found


def with_every_level(model: ModelState[Structure], term: str, axis: int) -> ModelState[Structure]:
    """The same model, with the term's columns replaced by an indicator of each level."""
    design, old = model.info.design, term_columns(model.info.design)[term]
    indicators = _indicators(design, term, axis)
    if [design.columns[at] for at in old] == indicators:
        return model
    columns: list[Column] = []
    moved: dict[int, list[int]] = {at: [] for at in old}
    for at, column in enumerate(design.columns):
        new = indicators if at == old[0] else [] if at in moved else [column]
        moved[at] = list(range(len(columns), len(columns) + len(new)))
        columns += new
    sides = tuple(
        {name: tuple(new for at in places for new in moved[at]) for name, places in side.items()}
        for side in design.right_sides
    )
    rows = model.data.revised(
        lambda info: replace(
            info, design=replace(info.design, columns=tuple(columns), right_sides=sides)
        ),
        same_blocks=True,
    )
    return ModelState(rows.info, _with_moved_slots(model.specification, moved, term), rows)


def _indicators(design: Design, term: str, at: int) -> list[Column]:
    axis, place = design.axes[at], {feature: nth for nth, feature in enumerate(design.features)}
    assert isinstance(axis, Categorical)
    later = [place[((at, level),)] for level in range(1, len(axis.levels))]
    expansions = [{place[()]: _ONE} | dict.fromkeys(later, -_ONE), *({f: _ONE} for f in later)]
    return [
        Column(f"{term}[{level}]", expansion, {})
        for level, expansion in zip(axis.levels, expansions, strict=True)
    ]


def _with_moved_slots(old: Structure, moved: dict[int, list[int]], term: str) -> Structure:
    slots: list[Slot] = []
    places = []
    for cls, column in old.slots:
        places.append(range(len(slots), len(slots) + len(moved[column])))
        slots += [Slot(cls, new) for new in moved[column]]
    # What is asked of every column of the term alike holds for every level.
    own = set(old.terms[term])
    asked = Counter(
        tuple((old.slots[at].cls, factor) for at, factor in vector.items())
        for vector, value in old.equalities
        if vector.keys() <= own and len({old.slots[at].column for at in vector}) == 1 and not value
    )
    width = len({old.slots[at].column for at in own})
    alike = sum(count for count in asked.values() if count == width)
    if alike < sum(bool(own & vector.keys()) for vector, _ in old.equalities):
        raise ValueError(
            f"a constraint or tie names single levels of {term}, to which shrink gives random "
            "intercepts; tie the whole term, or leave it out of shrink"
        )
    equalities = []
    for vector, value in old.equalities:
        for chosen in zip(*(places[at] for at in vector), strict=True):
            equalities.append((dict(zip(chosen, vector.values(), strict=True)), value))
    return replace(
        old,
        slots=tuple(slots),
        terms={name: tuple(n for at in ats for n in places[at]) for name, ats in old.terms.items()},
        equalities=tuple(equalities),
        tied=tuple(new for at in old.tied for new in places[at]),
    )


def map_with_every_level(
    design: Design,
    n_classes: int,
    specification: Structure,
    terms: Collection[str],
    dependent: DependenceTest | None,
) -> ParameterMap:
    """A map in which each level of these terms has a parameter of its own.

    The first level's indicator is a combination of the features. While the map is built it stands
    as a further feature, which `dependent` sees after the others.
    """
    firsts = [term_columns(design)[term][0] for term in terms]
    width, columns = len(design.features), list(design.columns)
    for nth, at in enumerate(firsts):
        columns[at] = replace(columns[at], expansion={width + nth: _ONE})
    wider = replace(design, features=design.features + ((),) * len(firsts), columns=tuple(columns))
    built = specification.parameter_map(wider, n_classes, dependent)
    if not firsts:
        return built
    extras = as_sparse([design.columns[at].expansion for at in firsts], width)
    fold = sparse.kron(
        sparse.identity(n_classes), sparse.hstack([sparse.identity(width), extras.T])
    )
    working = CoefficientMap(
        sparse.csr_array(fold @ built.working.matrix),
        fold @ built.working.shift,
        (n_classes, width),
    )
    # A start leaves the first levels at zero, where the reference class's coefficients are.
    classes, features = np.divmod(np.array(built.pivots, dtype=int), len(wider.features))
    pivots = np.where(features < width, classes * width + features, specification.reference * width)
    return replace(built, working=working, pivots=tuple(pivots.tolist()))
