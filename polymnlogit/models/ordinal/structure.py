"""The coefficients of an ordinal model: slopes that all cuts share, and each cut's own."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import one_of
from polymnlogit.common.limits import check_coefficients
from polymnlogit.design.basis import Design
from polymnlogit.design.coding import INTERCEPT
from polymnlogit.numerics.families.cumulative import Cumulative
from polymnlogit.numerics.families.links import LINKS
from polymnlogit.numerics.families.ordered import Adjacent, OrderedFamily, Sequential
from polymnlogit.parameters.map import Slot
from polymnlogit.parameters.specification import ALL, Structure
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.outcome import Outcome

# The owners of coefficients are the exponent that is zero, all cuts together, and then each cut.
SHARED, FIRST_CUT = 1, 2


@stored_as("OrdinalStructure")
@dataclass(frozen=True)
class OrdinalStructure(Structure):
    kind: str = "cumulative"
    link: str = "logit"
    nonparallel: tuple[str, ...] = ()  # the terms with a slope for each cut


def check_kind(kind: Any, link: Any) -> None:
    one_of(kind, "kind", ["cumulative", "adjacent", "sequential"])
    if one_of(link, "link", LINKS) != "logit" and kind != "cumulative":
        raise ValueError(f"link={link!r} is for kind='cumulative'; kind={kind!r} has only 'logit'")


def family_of(kind: str, link: str, n_classes: int) -> OrderedFamily:
    if kind == "cumulative":
        return Cumulative(n_classes, LINKS[link])
    return Adjacent(n_classes) if kind == "adjacent" else Sequential(n_classes)


def cut_labels(outcome: Outcome) -> list[str]:
    """Each cut by the classes on its two sides, as in "poor|fair"."""
    return [f"{below}|{above}" for below, above in pairwise(outcome.classes)]


def owner_labels(outcome: Outcome) -> pd.Index:
    return pd.Index(["", ALL, *cut_labels(outcome)], name="cut")


def slope_terms(design: Design) -> list[str]:
    return [
        term for term, columns in design.right_sides[0].items() if term != INTERCEPT and columns
    ]


def ordinal_structure(
    design: Design, n_classes: int, kind: str, link: str, nonparallel: Collection[str]
) -> OrdinalStructure:
    """List the shared slopes, then each cut's own slopes, and then the thresholds."""
    side, terms = design.right_sides[0], slope_terms(design)
    cuts = range(FIRST_CUT, FIRST_CUT + n_classes - 1)
    owned = [(SHARED, term) for term in terms if term not in nonparallel]
    owned += [(cut, term) for cut in cuts for term in terms if term in nonparallel]
    owned += [(cut, INTERCEPT) for cut in cuts]
    check_coefficients(sum(len(side[term]) for _, term in owned))

    slots: list[Slot] = []
    slots_of_term: dict[str, list[int]] = {term: [] for term in [INTERCEPT, *terms]}
    for owner, term in owned:
        for column in side[term]:
            slots_of_term[term].append(len(slots))
            slots.append(Slot(owner, column))

    # How often each owner's coefficients enter each exponent: shared ones as all cuts' together.
    by_cut = family_of(kind, link, n_classes).cut_loadings
    loadings = np.vstack([np.zeros(n_classes, int), by_cut.sum(axis=0), by_cut])
    return OrdinalStructure(
        reference=0,
        slots=tuple(slots),
        terms={term: tuple(own) for term, own in slots_of_term.items()},
        equalities=(),
        tied=(),
        loadings=tuple(map(tuple, loadings.tolist())),
        kind=kind,
        link=link,
        nonparallel=tuple(term for term in terms if term in nonparallel),
    )
