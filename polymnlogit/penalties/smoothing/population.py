"""The population from which a shrunk factor's levels are drawn.

The fit centres each term's effects over the L levels in the data. But if the levels' own slopes
vary with variance σ², their mean slope differs from the population's with variance σ²/L. That mean
is part of the lower term: of `x` beside `x:g`, and of `site` beside `site:plot`. The marginal
likelihood is the same either way, so the fit stands, and the lower term *inherits* the variance:
its test allows for it, and its own standard deviation leaves it out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import linalg

from polymnlogit.common.arrays import Array
from polymnlogit.design.basis import Design
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.linear import CoefficientMap, triangular_root
from polymnlogit.penalties.smoothing.components import Product, TermPart
from polymnlogit.storage.schema import stored_as


class RandomTerm(NamedTuple):
    """A shrunk term with a factor, and the strengths that the fit chose for it."""

    part: TermPart
    smoothing: float  # infinite if it has no curve
    shrinking: float  # infinite if it has nothing else

    def root(self, chosen: Sequence[int], variance: float) -> Array:
        """The root of some coordinates' prior covariance, with this `variance` for the straight."""
        curved = self.part.curved[chosen]
        root = np.diag(np.where(curved, 0, math.sqrt(variance)))
        if curved.any():
            among_curved = (np.cumsum(self.part.curved) - 1)[chosen][curved]
            roughness = self.part.roughness_root[:, among_curved]
            triangle = triangular_root(roughness) * math.sqrt(self.smoothing)
            root[np.ix_(curved, curved)] = linalg.inv(triangle)
        return root

    def of_one_contrast(self, factors: Sequence[int]) -> tuple[list[int], list[Product]]:
        """The coordinates of these factors' first contrast, and what else each is a product of.

        The levels are exchangeable, so one contrast has the variance of one level's effect.
        """
        coordinates = self.part.coordinates
        chosen = [at for at, c in enumerate(coordinates) if all(c.get(f) == 1 for f in factors)]
        return chosen, [
            {basis: order for basis, order in coordinates[at].items() if basis not in factors}
            for at in chosen
        ]


def inherited(part: TermPart, terms: Sequence[RandomTerm]) -> Iterator[tuple[TermPart, Array]]:
    """The terms whose means over their levels fall to `part`, each with that covariance's root."""
    fewest = min(map(len, part.coordinates), default=math.inf)
    higher = [t for t in terms if len(t.part.bases) > fewest and t.part is not part]
    if not any(part.bases.keys() & term.part.bases.keys() for term in higher):
        return
    place = {frozenset(c.items()): at for at, c in enumerate(part.coordinates)}
    for term in higher:
        counts = term.part.level_counts
        for factors in (c for n in range(len(counts)) for c in combinations(counts, n + 1)):
            chosen, rests = term.of_one_contrast(factors)
            places = np.array([place.get(frozenset(rest.items()), -1) for rest in rests], dtype=int)
            if (falls := places >= 0).any():
                own = term.root(chosen, own_variance(term, higher))
                root = np.zeros((len(place), len(chosen)))
                root[places[falls]] = own[falls] / math.sqrt(math.prod(counts[f] for f in factors))
                yield term.part, root


def own_variance(term: RandomTerm, terms: Sequence[RandomTerm]) -> float:
    """The variance of a term's straight effects on one contrast, less what it inherits."""
    straight = ~term.part.curved
    if not straight.any():
        return 1 / term.shrinking
    roots = (root[straight] for _, root in inherited(term.part, terms))
    return max(1 / term.shrinking - sum(np.square(r).sum() / len(r) for r in roots), 0.0)


@stored_as("LevelSpread")
@dataclass(frozen=True)
class LevelSpread:
    """How a new level's exponents vary through one term.

    For a row with the features φ, their covariance is ‖`along` φ‖² · `across` `across`ᵀ.
    """

    axis: int  # of the factor
    across: Array  # (exponents, any)
    along: Array  # (any, features)

    def variances(self, slopes: Array, block: Block) -> Array:
        """Of a function of each row's exponents, which has these `slopes` (exponents, rows)."""
        sizes = np.square(block.change(self.along)).sum(axis=0)
        return sizes * np.square(self.across.T @ slopes).sum(axis=0)


def across_exponents(contrasts: Array, working: CoefficientMap, row: Array) -> Array:
    """The root of the covariance of one effect in all exponents, if its contrasts' is the identity.

    The effect is `row` times the features' coefficients. It may be tied, or missing from a class.
    """
    n_exponents = working.shape[0]
    in_each = np.eye(n_exponents)[:, None] * row[:, None]  # (exponents, features, exponents)
    possible = linalg.orth(working.chain_rule(in_each).T, 1e-9)
    return possible @ np.linalg.pinv(contrasts @ possible)


def intercept_spread(
    design: Design, contrasts: Array, working: CoefficientMap, axis: int, variance: float
) -> LevelSpread:
    """That of random intercepts, whose contrasts have this variance."""
    second_level, along = np.zeros(len(design.features)), np.zeros((1, len(design.features)))
    second_level[design.features.index(((axis, 1),))] = 1
    along[0, design.features.index(())] = math.sqrt(variance)
    return LevelSpread(axis, across_exponents(contrasts, working, second_level), along)


def interaction_spreads(
    design: Design, contrasts: Array, working: CoefficientMap, term: RandomTerm
) -> Iterator[LevelSpread]:
    """Those of an interaction, for each of its factors.

    A new level is predicted at the mean of the L levels, so it is off by the variance (1 + 1/L) σ².
    """
    part = term.part
    for factor, count in part.level_counts.items():
        chosen, rests = term.of_one_contrast([factor])
        if chosen:
            root = term.root(chosen, 1 / term.shrinking) * math.sqrt(1 + 1 / count)
            across = across_exponents(contrasts, working, part.outline[chosen[-1]])
            along = root.T @ part.in_features(design, rests)
            yield LevelSpread(part.bases[factor].axes[0], across, along)
