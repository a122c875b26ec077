"""The prior of a smooth fit, piece by piece: each term's roughness, and its shrinkage."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from polymnlogit.common.arrays import Array
from polymnlogit.design.coding import INTERCEPT
from polymnlogit.numerics.quadratic import QuadraticTerm, on_contrasts
from polymnlogit.penalties.base import Problem
from polymnlogit.penalties.smoothing.components import TermPart, parts_of
from polymnlogit.penalties.smoothing.laplace import Prior
from polymnlogit.penalties.smoothing.large_factor import (
    LargeFactor,
    LevelsHypothesis,
    level_effects,
)
from polymnlogit.penalties.smoothing.population import (
    LevelSpread,
    RandomTerm,
    across_exponents,
    inherited,
    interaction_spreads,
    intercept_spread,
    own_variance,
)
from polymnlogit.penalties.smoothing.quick_tuning import FeaturePrior
from polymnlogit.penalties.smoothing.random_intercepts import random_factors
from polymnlogit.penalties.smoothing.terms import SmoothTerm, TermHypothesis, null_hypothesis
from polymnlogit.penalties.smoothing.tuning import Tuned

# Entries of order one that cancel leave less than this.
_ROUNDING = 1e-13


class Piece(NamedTuple):
    """Some rows of the prior."""

    part: TermPart
    kind: str  # "smooth", "shrunk", or "departures" from parallel slopes

    @property
    def is_variance(self) -> bool:
        """Whether its strength is one over a variance among a factor's levels."""
        return self.kind == "shrunk" and self.part.has_factor

    @property
    def strength(self) -> tuple[str, str | None]:
        """Pieces with the same share one. One slope says too little, so all slopes do."""
        return self.kind, self.part.name if self.kind == "smooth" or self.is_variance else None

    @property
    def quick_strength(self) -> tuple[str, str | None]:
        """The same for quick tuning. It draws together those of a kind, which comes first."""
        if self.kind == "smooth":
            return "curve", self.part.name
        if min(map(len, self.part.coordinates)) > 1:
            return "product", None
        return "factor" if self.is_variance else "slope", self.part.name

    def by_features(self) -> Array:
        """Give its rows in any one class."""
        return self.part.roughness_rows() if self.kind == "smooth" else self.part.straight_rows()


class SmoothPrior:
    """The pieces of a model, and what a fit under them found."""

    def __init__(
        self,
        problem: Problem,
        shrunk: Collection[str],
        large: LargeFactor | None = None,
        *,
        is_quick: bool = False,
    ) -> None:
        """With a `large` factor the prior is sparse, and that factor's part has no coordinates."""
        self._problem, self._large = problem, large and large.term
        family = problem.loss.family
        contrasts, self._departures = family.penalty_contrasts, family.departure_contrasts
        self._contrasts = contrasts[: len(contrasts) - len(self._departures)]
        self._working = problem.parameters.working
        self._parts = parts_of(problem.data, large and (large.term, large.axis))
        self.random = random_factors(problem.data.info.design, shrunk)
        self._with_levels = [p for p in self._parts if p.name in shrunk and p.has_factor]
        self.pieces = [p for part in self._parts for p in self._split(part, part.name in shrunk)]
        keys = [piece.quick_strength if is_quick else piece.strength for piece in self.pieces]
        numbers = {key: at for at, key in enumerate(dict.fromkeys(keys))}
        self.groups = [numbers[key] for key in keys]
        self.kinds = [kind for kind, _ in numbers]  # of the strengths

    def _split(self, part: TermPart, shrunk: bool) -> Iterator[Piece]:
        if part.curved.any():
            yield Piece(part, "smooth")
        if part.name == self._large or shrunk and not part.curved.all():
            yield Piece(part, "shrunk")
        if self._may_depart(part):
            yield Piece(part, "departures")

    @cached_property
    def _rows(self) -> list[QuadraticTerm]:
        """Each piece's rows in all classes, by θ."""
        return [self._rows_of(piece) for piece in self.pieces]

    def _rows_of(self, piece: Piece) -> QuadraticTerm:
        part, departs = piece.part, piece.kind == "departures"
        contrasts = self._departures if departs else self._contrasts
        if part.name == self._large:
            slots = self._problem.specification.terms[part.name]
            return level_effects(contrasts, self._problem.parameters, slots)
        if part.name in self.random:
            return self._level_effects(part, contrasts)
        if not departs:
            return on_contrasts(contrasts, piece.by_features(), self._working)
        # A departure that bends costs more, by its roughness.
        curved = [part.roughness_rows()] if part.curved.any() else []
        return on_contrasts(contrasts, np.vstack([part.rows[~part.curved], *curved]), self._working)

    def _may_depart(self, part: TermPart) -> bool:
        """Whether the family has parallel slopes, and this term is free of them."""
        if not len(self._departures) or not len(part.rows):
            return False
        slots = self._problem.specification.terms[part.name]
        return len(slots) > len(part.columns)

    def _level_effects(self, part: TermPart, contrasts: Array) -> QuadraticTerm:
        """A row for each contrast of classes and each level: its centred effect plus their mean.

        Unless the factor is in an interaction, a level's rows hold only that level's parameters.
        """
        parameters, count = self._problem.parameters, len(part.rows) + 1
        centred = on_contrasts(contrasts, linalg.helmert(count).T @ part.rows, self._working)
        slots = list(self._problem.specification.terms[part.name])
        owners = [parameters.slots[at].cls for at in slots]
        by_slot = parameters.on_owners(contrasts)[:, owners] / count
        matrix = centred.matrix + np.repeat(by_slot @ parameters.jacobian[slots], count, axis=0)
        return QuadraticTerm(np.where(np.abs(matrix) < _ROUNDING, 0, matrix), centred.shift)

    def stacked(self) -> Prior:
        rows = [QuadraticTerm(np.empty((0, self._problem.loss.size)), np.empty(0))]
        rows += self._rows
        sizes = [len(term.shift) for term in self._rows]
        matrices, shifts = [term.matrix for term in rows], [term.shift for term in rows]
        if self._large:
            matrix = sparse.vstack(list(map(sparse.csr_array, matrices)), format="csr")
        else:
            matrix = np.vstack(matrices)
        return Prior(
            QuadraticTerm(matrix, np.concatenate(shifts)),
            np.repeat(np.array(self.groups, dtype=int), sizes),
            np.repeat([piece.is_variance for piece in self.pieces], sizes),
        )

    def by_features(self) -> FeaturePrior:
        """Give the prior of any one class, for quick tuning."""
        rows = [sparse.csr_array(piece.by_features()) for piece in self.pieces]
        groups = np.repeat(self.groups, [each.shape[0] for each in rows])
        kinds = np.unique(self.kinds, return_inverse=True)[1]
        return FeaturePrior(sparse.csr_array(sparse.vstack(rows)), groups, kinds)

    def terms(self, tuned: Tuned) -> list[SmoothTerm]:
        """Describe and test each term. Its edf are its free parameters, less its shrinkage."""
        ends = np.cumsum([0, *(len(term.shift) for term in self._rows)])
        places = list(map(slice, ends[:-1], ends[1:]))
        free, random = self._free_by_column(), self._random_terms(tuned.strengths)
        terms = []
        for part, own in zip(self._parts, self._pieces_by_part(), strict=True):
            rows = {kind: places[at] for kind, at in own.items()}
            shrinkage = sum(tuned.shrinkage[at].sum() for at in rows.values())
            edf = free[list(part.columns)].sum() - shrinkage
            term = self._term(part, own, edf, tuned.strengths, random)
            if part.name == self._large:
                prior = self._rows[own["shrunk"]].times(tuned.strengths[self.groups[own["shrunk"]]])
                effects = prior.matrix @ tuned.result.point
                hypothesis: Any = LevelsHypothesis.of(effects, tuned.whitened[rows["shrunk"]])
            else:
                hypothesis = self._hypothesis(part, rows, tuned, list(random.values()))
            terms.append(replace(term, hypothesis=hypothesis))
        return terms

    def untested_terms(self, strengths: Array, edf_by_row: Array) -> list[SmoothTerm]:
        """Describe each term after quick tuning, from the edf of the rows of `by_features`."""
        sizes = [np.sum(piece.part.curved == (piece.kind == "smooth")) for piece in self.pieces]
        by_piece, random = np.split(edf_by_row, np.cumsum(sizes)), self._random_terms(strengths)
        terms = []
        for part, own in zip(self._parts, self._pieces_by_part(), strict=True):
            n_free = len(part.rows) - sum(sizes[at] for at in own.values())
            n_free += part.name == INTERCEPT  # which has no coordinate
            edf = n_free * len(self._contrasts) + sum(by_piece[at].sum() for at in own.values())
            terms.append(self._term(part, own, edf, strengths, random))
        return terms

    def _pieces_by_part(self) -> list[dict[str, int]]:
        """List the positions of each part's pieces, by their kinds."""
        found: dict[str, dict[str, int]] = {part.name: {} for part in self._parts}
        for at, piece in enumerate(self.pieces):
            found[piece.part.name][piece.kind] = at
        return list(found.values())

    def _term(
        self,
        part: TermPart,
        own: dict[str, int],
        edf: float,
        strengths: Array,
        random: dict[str, RandomTerm],
    ) -> SmoothTerm:
        std = None
        if "shrunk" in own:  # the difference of two classes has twice a contrast's variance
            variance = 1 / strengths[self.groups[own["shrunk"]]]
            if part.name in random:
                variance = own_variance(random[part.name], list(random.values()))
            std = math.sqrt(2 * variance)
        return SmoothTerm(
            part.name,
            max(float(edf), 0.0),
            "random" if part.name in self.random else ", ".join(own) or "none",
            std,
            self.random.get(part.name),
            None,
            self._spreads(random[part.name]) if part.name in random else (),
        )

    def _hypothesis(
        self, part: TermPart, rows: dict[str, slice], tuned: Tuned, random: Sequence[RandomTerm]
    ) -> TermHypothesis | None:
        """That the term is zero. `rows` are its pieces' among the prior's, by their kinds."""
        contrasts = self._contrasts
        if "departures" in rows:
            contrasts = np.vstack([contrasts, self._departures])
        effects = on_contrasts(contrasts, part.rows, self._working)
        kinds = ("smooth", "shrunk", "departures")
        smooth, *shrunk = (tuned.bias_root(rows.get(kind, slice(0))) for kind in kinds)
        drawn = self._inherited_root(part, contrasts, random)
        return null_hypothesis(effects, tuned.result, smooth, np.hstack(shrunk), drawn)

    def _random_terms(self, by_group: Array) -> dict[str, RandomTerm]:
        pieces = zip(self.pieces, by_group[self.groups].tolist(), strict=True)
        strengths = {(piece.part.name, piece.kind): strength for piece, strength in pieces}
        return {
            part.name: RandomTerm(
                part,
                smoothing=strengths.get((part.name, "smooth"), math.inf),
                shrinking=strengths.get((part.name, "shrunk"), math.inf),
            )
            for part in self._with_levels
        }

    def _inherited_root(
        self, part: TermPart, contrasts: Array, random: Sequence[RandomTerm]
    ) -> Array:
        """The root of the covariance that a term's effects on these contrasts inherit."""
        roots = [np.empty((len(contrasts) * len(part.rows), 0))]
        for higher, root in inherited(part, random):
            across = across_exponents(self._contrasts, self._working, higher.outline[-1])
            roots.append(np.kron(contrasts @ across, root))
        return np.hstack(roots)

    def _spreads(self, term: RandomTerm) -> tuple[LevelSpread, ...]:
        design, working = self._problem.data.info.design, self._working
        if (axis := self.random.get(term.part.name)) is None:
            return tuple(interaction_spreads(design, self._contrasts, working, term))
        return (intercept_spread(design, self._contrasts, working, axis, 1 / term.shrinking),)

    def _free_by_column(self) -> Array:
        parameters = self._problem.parameters
        bound = {*self._problem.specification.solved().rows, *parameters.omitted}
        columns = [slot.column for at, slot in enumerate(parameters.slots) if at not in bound]
        return np.bincount(columns, minlength=len(self._problem.data.info.design.columns))
