"""The check that the terms which `shrink` leaves unpenalised have an estimate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polymnlogit.common.messages import listing
from polymnlogit.design.basis import Design
from polymnlogit.inference.record import likelihood_of
from polymnlogit.numerics.families.base import Family
from polymnlogit.numerics.solvers.maximize import maximize
from polymnlogit.parameters.identification import identified_map
from polymnlogit.parameters.map import Slot
from polymnlogit.parameters.specification import Structure
from polymnlogit.penalties.base import Penalty
from polymnlogit.training.data import ModelState


def require_unshrunk_estimate(
    family: Family, model: ModelState[Structure], penalty: Penalty
) -> None:
    """Refuse unpenalised columns that are dependent, or that separate the classes.

    The penalty rises without bound in every other direction. So the penalised estimate exists, and
    the unpenalised columns are identified, just if that holds for the model of those columns alone.
    """
    design = model.info.design
    if (exempt := penalty.exempt(design)) is None:
        return
    kept = np.flatnonzero(exempt.columns).tolist()
    if all(map(design.is_constant, kept)):
        return
    places = {at: new for new, at in enumerate(kept)}
    part = _of_columns(design, places)
    data = model.data.revised(lambda info: replace(info, design=part))
    parameters = identified_map(data, family.n_exponents, _of_slots(model.specification, places))
    names = np.array([part.columns[slot.column].name for slot in parameters.slots], dtype=object)
    if parameters.omitted:
        raise ValueError(
            f"the unpenalised {listing(dict.fromkeys(names[list(parameters.omitted)]))} depends on "
            "other unpenalised columns; drop its term, or add that to shrink"
        )
    verdict = maximize(likelihood_of(family, data, parameters)).existence
    if verdict is not None and not verdict.exists:
        raise ValueError(
            f"the terms that are not in shrink separate the classes ({verdict.kind}), so no "
            "estimate exists. Fit those alone and read results.separation; then shrink the terms "
            "that it names, or merge sparse levels or classes"
        )


def _of_columns(design: Design, places: dict[int, int]) -> Design:
    """The design of some columns, given with their new positions."""
    columns = [design.columns[at] for at in places]
    used = sorted({at for column in columns for at in column.expansion})
    moved = {at: new for new, at in enumerate(used)}
    return replace(
        design,
        features=tuple(design.features[at] for at in used),
        columns=tuple(
            replace(column, expansion={moved[at]: value for at, value in column.expansion.items()})
            for column in columns
        ),
        right_sides=(),
    )


def _of_slots(whole: Structure, places: dict[int, int]) -> Structure:
    """The coefficients of those columns, in the directions that the equalities leave them."""
    kept = {at: slot for at, slot in enumerate(whole.slots) if slot.column in places}
    moved = {at: new for new, at in enumerate(kept)}
    equalities = tuple(
        (own, 0 * value)
        for vector, value in whole.equalities
        if (own := {moved[at]: factor for at, factor in vector.items() if at in moved})
    )
    slots = tuple(Slot(slot.cls, places[slot.column]) for slot in kept.values())
    return replace(whole, slots=slots, terms={}, equalities=equalities, tied=())
