"""Each term's own part of an exponent, and the roughness of that part.

An exponent is a sum of centred components, one for each set of variables, splines and factors that
occur together. Each component belongs to the smallest term that has all of its set. So in
`poly(x, 8) * g` the first term is the mean curve, and the interaction the departures from it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations, product
from weakref import WeakKeyDictionary

import numpy as np
from scipy import linalg

from polymnlogit.common.arrays import Array
from polymnlogit.design.basis import Design
from polymnlogit.penalties.smoothing.curves import Basis, bases_of
from polymnlogit.training.data import TrainingData

Component = tuple[int, ...]  # the positions of some bases, in order
Product = dict[int, int]  # a function, other than the constant, from each of some bases

_POLY = re.compile(r"(^|:)poly\(")


@dataclass(frozen=True)
class TermPart:
    """A term's components, in coordinates that are products of the bases' functions."""

    name: str
    columns: tuple[int, ...]  # the design's columns whose highest component is the term's
    bases: dict[int, Basis]
    curved_in: tuple[int, ...]  # the bases along which the term is smoothed
    coordinates: list[Product]
    rows: Array  # (coordinates, features): each coordinate, from the features' coefficients
    outline: Array  # well-conditioned rows that span the same, as do the curved ones among them

    @property
    def has_factor(self) -> bool:
        return any(basis.kind == "levels" for basis in self.bases.values())

    @cached_property
    def _roughness(self) -> Array:
        """The mean of Σ (∂²q/∂xₐ∂x_b)² over the range, as a quadratic form in the coordinates."""
        orders = {at: [c.get(at, 0) for c in self.coordinates] for at in self.bases}
        derivatives = [{a: 2} for a in self.curved_in]
        derivatives += [{a: 1, b: 1} for a, b in permutations(self.curved_in, 2)]
        total = np.zeros((len(self.coordinates),) * 2)
        for taken in derivatives:
            total += math.prod(
                basis.grams[taken.get(at, 0)][np.ix_(orders[at], orders[at])]
                for at, basis in self.bases.items()
            )
        return total

    @cached_property
    def curved(self) -> Array:
        """Which coordinates have any roughness."""
        return np.diag(self._roughness) > 0 if self.curved_in else np.zeros(len(self.rows), bool)

    def roughness_rows(self) -> Array:
        """The root of the roughness, by the features. A gentle curve in the bulk has about one.

        The scale only places the start of the search, which stalls where every curve is too dear.
        """
        form = self._roughness[np.ix_(self.curved, self.curved)]
        bulk = min(self.bases[at].bulk for at in self.curved_in)
        return bulk**2 * linalg.cholesky(form / np.diag(form).min()) @ self.rows[self.curved]


# They take several passes over the rows, and every refit of a bootstrap asks for them again.
_KNOWN: WeakKeyDictionary[TrainingData, dict[object, list[TermPart]]] = WeakKeyDictionary()


def term_columns(design: Design) -> dict[str, list[int]]:
    """The columns of each term, on any of the right-hand sides."""
    columns: dict[str, dict[int, None]] = {}
    for term, places in (item for side in design.right_sides for item in side.items()):
        columns.setdefault(term, {}).update(dict.fromkeys(places))
    return {term: list(places) for term, places in columns.items()}


def parts_of(data: TrainingData, apart: tuple[str, int] | None = None) -> list[TermPart]:
    """The part of every term. That of the intercept has no coordinates.

    Nor has the term that is set `apart`, with its axis: a large factor in no interaction.
    """
    known, (term, axis) = _KNOWN.setdefault(data, {}), apart or (None, None)
    if apart not in known:
        design = data.info.design
        terms = term_columns(design)
        others = {name: columns for name, columns in terms.items() if name != term}
        parts = {p.name: p for p in _split_by_term(design, others, bases_of(data, without=axis))}
        if term is not None and axis is not None:
            nothing = np.empty((0, len(design.features)))
            bases = {-1: Basis("levels", (axis,), nothing, (nothing, nothing, nothing))}
            parts[term] = TermPart(term, tuple(terms[term]), bases, (), [], nothing, nothing)
        known[apart] = [parts[name] for name in terms]
    return known[apart]


def _split_by_term(
    design: Design, terms: dict[str, list[int]], bases: Sequence[Basis]
) -> list[TermPart]:
    features = _products(design, bases)
    holders: dict[Component, list[int]] = {}
    for at, feature in enumerate(features):
        for component in _subsets(feature):
            holders.setdefault(component, []).append(at)
    highest = {
        at: tuple(sorted({b for used in design.columns[at].expansion for b in features[used]}))
        for at in sorted({at for columns in terms.values() for at in columns})
    }
    curved = {}
    for term, columns in terms.items():
        used_features = {at for column in columns for at in design.columns[column].expansion}
        curved[term] = _curved_in(term, [features[at] for at in used_features], bases)
    owners = _owners({term: [highest[at] for at in terms[term]] for term in terms}, curved)

    parts, nothing = [], np.empty((0, len(features)))
    matrices = [basis.from_working for basis in bases], [basis.outline for basis in bases]
    for term in terms:
        own = [c for c, owner in owners.items() if owner == term and c in holders]
        coordinates = {c: _coordinates(c, [features[at] for at in holders[c]], bases) for c in own}
        rows, outline = (
            np.vstack([nothing, *(_rows(c, coordinates[c], holders[c], features, m) for c in own)])
            for m in matrices
        )
        used = {at: bases[at] for component in own for at in component}
        parts.append(
            TermPart(
                term,
                tuple(at for at, top in highest.items() if owners.get(top) == term),
                used,
                tuple(at for at in curved[term] if at in used),
                [dict(zip(c, f, strict=True)) for c in own for f in coordinates[c].tolist()],
                rows,
                outline,
            )
        )
    return parts


def _owners(
    highest: dict[str, list[Component]], curved: dict[str, list[int]]
) -> dict[Component, str]:
    """The term of each component, from the highest component of each of the terms' columns.

    A term that smooths it comes first, then the smallest that has it, then the one of most columns.
    """
    claims = []
    for term, tops in highest.items():
        for top in dict.fromkeys(tops):
            for component in [(), *_subsets(top)]:
                unsmoothed = set(component).isdisjoint(curved[term])
                rank = unsmoothed, len(top), len(curved[term]), -len(tops)
                claims.append((rank, component, term))
    owners: dict[Component, str] = {}
    for _, component, term in sorted(claims, key=lambda claim: claim[0]):
        owners.setdefault(component, term)
    return owners


def _products(design: Design, bases: Sequence[Basis]) -> list[Product]:
    """Each feature as a product of the bases' working functions."""
    place = {axis: (at, nth) for at, b in enumerate(bases) for nth, axis in enumerate(b.axes)}
    return [
        {place[axis][0]: place[axis][1] + order for axis, order in feature if axis in place}
        for feature in design.features
    ]


def _subsets(items: Iterable[int]) -> list[Component]:
    ordered = sorted(items)
    return [c for size in range(1, len(ordered) + 1) for c in combinations(ordered, size)]


def _curved_in(term: str, features: Iterable[Product], bases: Sequence[Basis]) -> list[int]:
    """The term's splines, and if it has a `poly`, the variables in which it is more than linear."""
    is_poly = _POLY.search(term)
    return sorted(
        {
            at
            for feature in features
            for at, order in feature.items()
            if bases[at].kind == "spline" or is_poly and bases[at].kind == "powers" and order > 1
        }
    )


def _coordinates(component: Component, holders: list[Product], bases: Sequence[Basis]) -> Array:
    """(coordinates, bases): the products of new functions that these features can make."""
    tops = {
        tuple(
            feature[at] if bases[at].kind == "powers" else len(bases[at].from_working) - 1
            for at in component
        )
        for feature in holders
    }
    found = {each for top in tops for each in product(*(range(1, last + 1) for last in top))}
    return np.array(sorted(found), dtype=int).reshape(-1, len(component))


def _rows(
    component: Component,
    coordinates: Array,
    holders: list[int],
    features: Sequence[Product],
    matrices: Sequence[Array],
) -> Array:
    """Along each basis outside the component, a feature enters by its mean."""
    block = np.array(
        [
            math.prod(matrices[at][0, f] for at, f in features[held].items() if at not in component)
            for held in holders
        ]
    )
    for at, functions in zip(component, coordinates.T, strict=True):
        block = block * matrices[at][np.ix_(functions, [features[held][at] for held in holders])]
    rows = np.zeros((len(coordinates), len(features)))
    rows[:, holders] = block
    return rows
