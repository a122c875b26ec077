"""The exponents as a sum of effects, one for each set of variables that the formula's terms read.

Which part of `x * z` belongs to x must not depend on the origin of z, nor on a factor's base level.
So each feature, a product Π hᵢ with one function for each variable, is written in the centred
functions hᵢ − mean(hᵢ) and multiplied out. That is the functional analysis of variance (Hoeffding,
1948), with each variable weighted by its own distribution in the rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import FINITE_PENALTIES, listing
from polymnlogit.design.alternatives import COMMON
from polymnlogit.design.basis import Design
from polymnlogit.design.counterfactuals import design_of, sources
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.levels import Feature
from polymnlogit.training.data import encode

Variables = frozenset[Any]

# The sample has as many rows as keep its features, and each pass over all the effects, to about
# this many numbers, within these bounds.
_NUMBERS, _FEWEST_ROWS, _MOST_ROWS = 2**24, 3_000, 20_000
# A longer list of variables is cut short in a term's name.
_MOST_NAMED = 4


@dataclass(frozen=True)
class Effect:
    """What a term adds to the exponents: B M (φ − φ̄), for the features' coefficients B."""

    name: str
    variables: tuple[Any, ...]
    terms: tuple[str, ...]  # of the formula
    features: Array  # the rising positions of φ in the sample's block
    matrix: sparse.csc_array  # M, (the fit's features, those of φ)
    means: Array  # φ̄

    def of(self, coefficients: Array, block: Block) -> Array:
        """As (rows of the coefficients, rows of the block)."""
        own = coefficients @ self.matrix
        return block.only(self.features).change(own) - (own @ self.means)[:, None]

    def gradients(self, block: Block) -> Array:
        """M (φ − φ̄), as (the fit's features, rows)."""
        return self.matrix @ (block.only(self.features).dense() - self.means[:, None])


class Decomposition:
    """A fit's effects, on its training rows or an even sample of them, from every imputation."""

    def __init__(self, fitted: Fitted) -> None:
        design = fitted.info.design
        design.require_variables()
        self.fitted, self._structure = fitted, _FeatureStructure(design)
        self._terms = self._structure.terms_by_variables()
        if not self._terms:
            raise ValueError("the model has no variable, so it has no terms to compare or draw")
        # The fit's features come first, and then the further products that centring needs.
        wider = design_of(design, self._structure.place)
        width = max(min(len(wider.features), 2_000), len(self._terms) * fitted.family.n_exponents)
        size = np.clip(_NUMBERS // width, _FEWEST_ROWS, _MOST_ROWS) / len(fitted.members)
        self._samples, blocks = [], []
        for member in fitted.members:
            for rows in filter(len, member.data.whole.sample(size / member.info.n_rows)):
                self._samples.append(rows)
                blocks.append(encode(replace(member.info, design=wider), rows))
        self.block = Block.concatenate(blocks)
        mass = self.block.mass
        # A row without a label or a count still shows where the variables lie.
        self.weights = np.ones(len(self.block)) if mass is None or not mass.any() else mass
        self._means = _feature_means(wider, self.block, self.weights)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The variables in the sample's rows."""
        return pd.concat([rows.frame for rows in self._samples], ignore_index=True)

    @property
    def coefficients(self) -> Array:
        """The fit's, for the features of `block`."""
        own = self.fitted.coefficients
        return np.pad(own, [(0, 0), (0, self.block.n_features - own.shape[1])])

    @cached_property
    def effects(self) -> list[Effect]:
        structure, design = self._structure, self.fitted.info.design
        to_centred = structure.multiplied_out(self._means)[: len(design.features)].tocsc()
        from_centred = structure.multiplied_out(-self._means)
        effects, order = [], {name: at for at, name in enumerate(structure.variable_names)}
        by_owner = structure.products_by_owner(self._terms)
        listed = [tuple(sorted(variables, key=order.__getitem__)) for variables in by_owner]
        for name, variables, own in zip(_names(listed), listed, by_owner.values(), strict=True):
            features = np.unique(from_centred[own].indices)
            matrix = sparse.csc_array(to_centred[:, own] @ from_centred[own][:, features])
            terms = tuple(self._terms.get(frozenset(variables), ()))
            effects.append(Effect(name, variables, terms, features, matrix, self._means[features]))
        return effects

    @property
    def cautions(self) -> list[str]:
        """Why the effects may say more than the data do."""
        fitted, cautions = self.fitted, []
        if fitted.validity.separated:
            cautions.append(
                "under separation some terms have no finite size, and are shown where the fit "
                f"stopped; fit with {FINITE_PENALTIES}"
            )
        if omitted := fitted.parameters.omitted:
            names = dict.fromkeys(fitted.index.get_level_values(-1)[list(omitted)])
            cautions.append(
                f"the data do not determine {listing(names, 4)}, so the terms that overlap there "
                "share their effect arbitrarily; drop the redundant terms, or merge levels"
            )
        return cautions


class _FeatureStructure:
    """Each feature as a product of one function for each variable, and all its sub-products."""

    def __init__(self, design: Design) -> None:
        self._design = design
        varying = {} if design.alternatives is None else design.alternatives.varying
        self._varying = frozenset(varying)
        variable_of = {column: name for name, columns in varying.items() for column in columns}
        self.variable_names = dict.fromkeys(variable_of.get(c, c) for c in design.predictors)
        self._reads = [
            frozenset(variable_of.get(column, column) for column in sources(axis))
            for axis in design.axes
        ]
        products = chain(design.features, *map(self._products, design.features))
        self.place = {feature: at for at, feature in enumerate(dict.fromkeys(products))}

    def _functions(self, feature: Feature) -> list[Feature]:
        by_variable: dict[Variables, Feature] = {}
        for pair in feature:
            reads = self._reads[pair[0]]
            by_variable[reads] = (*by_variable.get(reads, ()), pair)
        return list(by_variable.values())

    def _products(self, feature: Feature) -> Iterator[Feature]:
        """Of every subset of its functions."""
        functions = self._functions(feature)
        for count in range(len(functions) + 1):
            for chosen in combinations(functions, count):
                kept = set(chain(*chosen))
                yield tuple(pair for pair in feature if pair in kept)

    def _variables(self, feature: Feature) -> Variables:
        return frozenset().union(*(self._reads[axis] for axis, _ in feature))

    def _features_of(self, term: str) -> list[Feature]:
        design = self._design
        columns = (at for side in design.right_sides for at in side.get(term, ()))
        places = {at for column in columns for at in design.columns[column].expansion}
        return [design.features[at] for at in sorted(places)]

    def terms_by_variables(self) -> dict[Variables, list[str]]:
        """The formula's terms but the intercept, by the variables that they read."""
        terms: dict[Variables, list[str]] = {}
        for term in dict.fromkeys(chain(*self._design.right_sides)):
            if variables := self._variables(tuple(chain(*self._features_of(term)))):
                terms.setdefault(variables, []).append(term)
        return terms

    def products_by_owner(self, terms: dict[Variables, list[str]]) -> dict[Variables, list[int]]:
        """The centred products that make up each effect.

        A product belongs to the terms of exactly its variables. Without any it belongs to the
        smallest terms that give rise to it, as x does to `poly(x, z, 2)`. If that is no one set,
        or if only they vary among a choice's classes, it makes an effect of its own.
        """
        holders: dict[Variables, set[Variables]] = {}
        for variables, names in terms.items():
            for feature in chain(*map(self._features_of, names)):
                for product in self._products(feature):
                    holders.setdefault(self._variables(product), set()).add(variables)

        def owner(variables: Variables) -> Variables:
            if variables in terms:
                return variables
            every = holders.get(variables, set())
            least = [one for one in every if not any(other < one for other in every)]
            if len(least) != 1 or (least[0] & self._varying and not variables & self._varying):
                return variables
            return least[0]

        owners = {variables: owner(variables) for variables in holders if variables}
        owned: dict[Variables, list[int]] = {variables: [] for variables in terms}
        for product, at in self.place.items():
            if (variables := self._variables(product)) in owners:
                owned.setdefault(owners[variables], []).append(at)
        return {variables: places for variables, places in owned.items() if places}

    def multiplied_out(self, shifts: Array) -> sparse.csr_array:
        """The matrix whose row for each product Π hᵢ gives Π (hᵢ + shiftᵢ) in the products."""
        entries = []
        for feature, row in self.place.items():
            functions = self._functions(feature)
            for product in self._products(feature):
                absent = (shifts[self.place[h]] for h in functions if h[0] not in product)
                entries.append((math.prod(absent, start=1.0), row, self.place[product]))
        values, rows, columns = zip(*entries, strict=True)
        return sparse.csr_array((values, (rows, columns)), (len(self.place),) * 2)


def _feature_means(design: Design, block: Block, weights: Array) -> Array:
    """A varying variable's features are averaged over the rows where their class is available."""
    means = block.gradient(weights[None])[0] / weights.sum()
    if not design.has_varying or block.available is None:
        return means
    offered, owners = block.available * weights, np.array(design.feature_owners)
    totals = offered.sum(axis=1, keepdims=True)
    by_class = block.gradient(offered / np.where(totals > 0, totals, 1))
    return np.where(owners == COMMON, means, by_class[owners, np.arange(len(owners))])


def _names(sets: Sequence[tuple[Any, ...]]) -> list[str]:
    """Such as "age" and "age:sex". A long one is cut short, unless another would read the same."""
    whole = pd.Series([":".join(map(str, variables)) for variables in sets])
    short = pd.Series(
        [
            f"{each[0]}:{each[1]} and {len(each) - 2} more" if len(each) > _MOST_NAMED else name
            for each, name in zip(sets, whole, strict=True)
        ]
    )
    return short.mask(short.duplicated(keep=False), whole).tolist()
