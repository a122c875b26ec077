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
from itertools import combinations, product
from operator import itemgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import linalg

from polymnlogit.common.arrays import Array
from polymnlogit.design.basis import Design
from polymnlogit.numerics.levels import Feature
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
        """The mean of Σ (∂²q/∂xₐ∂x_b)² over the range, as a quadratic form in the coordinates.

        It is built a basis at a time, by the product rule, beside the forms of q² and Σ (∂q/∂xₐ)².
        """
        values = np.ones((len(self.coordinates),) * 2)
        slopes = bends = np.zeros_like(values)
        for at, basis in self.bases.items():
            orders = [coordinate.get(at, 0) for coordinate in self.coordinates]
            value, slope, bend = (gram[orders][:, orders] for gram in basis.grams)
            bends, slopes_before, slopes = bends * value, slopes, slopes * value
            if at in self.curved_in:
                bends += 2 * slopes_before * slope + values * bend
                slopes += values * slope
            values *= value
        return bends

    @cached_property
    def curved(self) -> Array:
        """Which coordinates have any roughness."""
        return np.diag(self._roughness) > 0 if self.curved_in else np.zeros(len(self.rows), bool)

    @property
    def level_counts(self) -> dict[int, int]:
        """The number of levels of each of its factors' bases."""
        return {at: len(b.from_working) for at, b in self.bases.items() if b.kind == "levels"}

    def straight_rows(self) -> Array:
        """The root of the sum of its uncurved effects' squares, over all levels, by the features.

        A coordinate that lacks one of the term's factors is common to all that factor's levels, and
        counts for each. So in `site / plot` it does not matter which plots share a number.
        """
        counts = [
            math.prod(count for at, count in self.level_counts.items() if at not in coordinate)
            for coordinate in self.coordinates
        ]
        return (np.sqrt(counts)[:, None] * self.rows)[~self.curved]

    def roughness_rows(self) -> Array:
        """The root of the roughness, by the features."""
        return self.roughness_root @ self.rows[self.curved]

    @property
    def roughness_root(self) -> Array:
        """By the curved coordinates. A gentle curve in the bulk has a roughness of about one.

        The scale only places the start of the search, which stalls where every curve is too dear.
        """
        form = self._roughness[np.ix_(self.curved, self.curved)]
        bulk = min(self.bases[at].bulk for at in self.curved_in)
        return bulk**2 * linalg.cholesky(form / np.diag(form).min())

    def in_features(self, design: Design, functions: Sequence[Product]) -> Array:
        """Write products of its bases' functions as sums of features: (functions, features)."""
        to_working = {at: np.linalg.inv(basis.from_working) for at, basis in self.bases.items()}
        own_axes = {axis for basis in self.bases.values() for axis in basis.axes}
        sums = np.zeros((len(functions), len(design.features)))
        own = [at for at, f in enumerate(design.features) if own_axes.issuperset(dict(f))]
        features = _products([design.features[at] for at in own], self.bases)
        for at, feature in zip(own, features, strict=True):
            for nth, function in enumerate(functions):
                if feature.keys() <= function.keys():
                    factors = (to_working[b][feature.get(b, 0), function[b]] for b in function)
                    sums[nth, at] = math.prod(factors)
        return sums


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
    known = _KNOWN.setdefault(data, {})
    if apart in known:
        return known[apart]
    design = data.info.design
    terms = term_columns(design)
    if apart is None:
        parts = _split_by_term(design, terms, bases_of(data, without=None))
    else:
        term, axis = apart
        others = {name: columns for name, columns in terms.items() if name != term}
        parts = _split_by_term(design, others, bases_of(data, without=axis))
        no_rows = np.empty((0, len(design.features)))
        bases = {-1: Basis("levels", (axis,), no_rows, (no_rows, no_rows, no_rows))}
        empty = TermPart(term, tuple(terms[term]), bases, (), [], no_rows, no_rows)
        parts.insert(list(terms).index(term), empty)
    known[apart] = parts
    return parts


def _split_by_term(
    design: Design, terms: dict[str, list[int]], bases: Sequence[Basis]
) -> list[TermPart]:
    """Decompose an exponent into main effects and interactions, and give each to one term.

    This is the functional analysis of variance (Gu 2013, Smoothing Spline ANOVA Models). A feature
    is a product of functions fₐ, one from each of some bases a. Write each as its mean plus a
    centred function, and multiply out:

        Πₐ fₐ = Σ_C  Π_{a in C} (fₐ − mean fₐ) · Π_{a not in C} mean fₐ,

    over the subsets C of the feature's bases. The summands of all features for one C make the
    component C. It goes to the term that `_owners` chooses. `terms` holds each term's columns.
    """
    features = _products(design.features, dict(enumerate(bases)))
    contributors: dict[Component, list[int]] = {}  # the features with a summand in each component
    for at, feature in enumerate(features):
        for component in _subsets(feature):
            contributors.setdefault(component, []).append(at)

    highest: dict[int, Component] = {}  # for each column, all the bases that it involves
    curved_in: dict[str, list[int]] = {}  # for each term, the bases along which it is smoothed
    for term, columns in terms.items():
        features_of_term = []
        for column in columns:
            features_of_column = [features[at] for at in design.columns[column].expansion]
            highest[column] = tuple(sorted(set().union(*features_of_column)))
            features_of_term += features_of_column
        curved_in[term] = _curved_in(term, features_of_term, bases)
    owners = _owners(terms, highest, curved_in)

    columns_of: dict[str, list[int]] = {term: [] for term in terms}
    for column in sorted(highest):
        columns_of[owners[highest[column]]].append(column)
    components_of: dict[str, dict[Component, list[int]]] = {term: {} for term in terms}
    for component, term in owners.items():
        if component in contributors:  # the constant has none, and needs no coordinate
            components_of[term][component] = contributors[component]
    return [
        _term_part(term, columns_of[term], components_of[term], curved_in[term], features, bases)
        for term in terms
    ]


def _term_part(
    name: str,
    columns: list[int],
    components: dict[Component, list[int]],
    curved_in: list[int],
    features: Sequence[Product],
    bases: Sequence[Basis],
) -> TermPart:
    """Stack the coordinates of a term's `components`, each given with its contributing features."""
    own_bases = {at: bases[at] for component in components for at in component}
    from_working = [basis.from_working for basis in bases]
    outlines = [basis.outline for basis in bases]
    no_rows = np.empty((0, len(features)))
    coordinates: list[Product] = []
    rows, outline = [no_rows], [no_rows]
    for component, contributors in components.items():
        functions = _coordinates(component, [features[at] for at in contributors], bases)
        coordinates += [dict(zip(component, each, strict=True)) for each in functions.tolist()]
        rows.append(_rows(component, functions, contributors, features, from_working))
        outline.append(_rows(component, functions, contributors, features, outlines))
    return TermPart(
        name,
        columns=tuple(columns),
        bases=own_bases,
        curved_in=tuple(at for at in curved_in if at in own_bases),
        coordinates=coordinates,
        rows=np.vstack(rows),
        outline=np.vstack(outline),
    )


class _Claim(NamedTuple):
    """A term's claim to a component. The least wins, and the parts count in this order."""

    leaves_it_unsmoothed: bool
    n_bases: int  # in the term's column that has the component
    n_curved_bases: int
    minus_n_columns: int


def _owners(
    terms: dict[str, list[int]], highest: dict[int, Component], curved_in: dict[str, list[int]]
) -> dict[Component, str]:
    """Choose the term of each component, among those with a column that contains it.

    A term that smooths it comes first, then the smallest that has it, then the one of most columns.
    """
    claims = []
    for term, columns in terms.items():
        for top in dict.fromkeys(highest[column] for column in columns):
            for component in [(), *_subsets(top)]:
                claim = _Claim(
                    leaves_it_unsmoothed=set(component).isdisjoint(curved_in[term]),
                    n_bases=len(top),
                    n_curved_bases=len(curved_in[term]),
                    minus_n_columns=-len(columns),
                )
                claims.append((claim, (component, term)))
    owners: dict[Component, str] = {}
    for _, (component, term) in sorted(claims, key=itemgetter(0)):  # the earlier term wins a draw
        owners.setdefault(component, term)
    return owners


def _products(features: Sequence[Feature], bases: dict[int, Basis]) -> list[Product]:
    """Each feature as a product of the bases' working functions."""
    basis_of_axis, first_function = {}, {}  # a spline has an axis for each of its functions
    for at, basis in bases.items():
        for nth, axis in enumerate(basis.axes):
            basis_of_axis[axis], first_function[axis] = at, nth
    return [
        {
            basis_of_axis[axis]: first_function[axis] + order
            for axis, order in feature
            if axis in basis_of_axis
        }
        for feature in features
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


def _coordinates(
    component: Component, contributors: list[Product], bases: Sequence[Basis]
) -> Array:
    """List the products of centred functions that these features can make, as (products, bases).

    A polynomial makes the functions up to its degree. A spline's column or a level makes them all.
    """
    last_functions = {
        tuple(
            feature[at] if bases[at].kind == "powers" else len(bases[at].from_working) - 1
            for at in component
        )
        for feature in contributors
    }
    found: set[tuple[int, ...]] = set()
    for lasts in last_functions:
        found.update(product(*(range(1, last + 1) for last in lasts)))
    return np.array(sorted(found), dtype=int).reshape(-1, len(component))


def _rows(
    component: Component,
    coordinates: Array,
    contributors: list[int],
    features: Sequence[Product],
    matrices: Sequence[Array],
) -> Array:
    """Give each feature's part in each coordinate of a component, as (coordinates, features).

    The matrix Mₐ of basis a turns working functions into new ones, so its row 0 holds their means.
    Feature f has Π_{a in C} Mₐ[cₐ, fₐ] · Π_{a not in C} Mₐ[0, fₐ] of coordinate c of component C.
    """
    products = [features[at] for at in contributors]
    block = np.array(
        [
            math.prod(matrices[at][0, f] for at, f in feature.items() if at not in component)
            for feature in products
        ]
    )
    for at, functions in zip(component, coordinates.T, strict=True):
        block = block * matrices[at][np.ix_(functions, [feature[at] for feature in products])]
    rows = np.zeros((len(coordinates), len(features)))
    rows[:, contributors] = block
    return rows
