"""The prior of a smooth fit, piece by piece: each term's roughness, and its shrinkage."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from polymnlogit.common.arrays import Array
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
from polymnlogit.penalties.smoothing.random_intercepts import random_factors
from polymnlogit.penalties.smoothing.terms import SmoothTerm, null_hypothesis
from polymnlogit.penalties.smoothing.tuning import Tuned

# Entries of order one that cancel leave less than this.
_ROUNDING = 1e-13


class Piece(NamedTuple):
    """Some rows of the prior."""

    part: TermPart
    kind: str  # "smooth", "shrunk", or "departures" from parallel slopes
    rows: QuadraticTerm

    @property
    def is_variance(self) -> bool:
        """Whether its strength is one over a variance among a factor's levels."""
        return self.kind == "shrunk" and self.part.has_factor

    @property
    def strength(self) -> tuple[str, str | None]:
        """Pieces with the same share one. One slope says too little, so all slopes do."""
        return self.kind, self.part.name if self.kind == "smooth" or self.is_variance else None


class SmoothPrior:
    """The pieces of a model, and what a fit under them found."""

    def __init__(
        self, problem: Problem, shrunk: Collection[str], large: LargeFactor | None
    ) -> None:
        """With a `large` factor the prior is sparse, and that factor's part has no coordinates."""
        self._problem, self._large = problem, large and large.term
        family = problem.loss.family
        contrasts, self._departures = family.penalty_contrasts, family.departure_contrasts
        self._contrasts = contrasts[: len(contrasts) - len(self._departures)]
        self._working = problem.parameters.working
        self._parts = parts_of(problem.data, large and (large.term, large.axis))
        self._random = random_factors(problem.data.info.design, shrunk)
        self._with_levels = [p for p in self._parts if p.name in shrunk and p.has_factor]
        self.pieces = [p for part in self._parts for p in self._split(part, part.name in shrunk)]
        distinct = list(dict.fromkeys(piece.strength for piece in self.pieces))
        self.n_strengths = len(distinct)
        self.groups = [distinct.index(piece.strength) for piece in self.pieces]
        self._sizes = [len(piece.rows.shift) for piece in self.pieces]

    def _in_all_classes(self, rows: Array) -> QuadraticTerm:
        return on_contrasts(self._contrasts, rows, self._working)

    def _split(self, part: TermPart, shrunk: bool) -> Iterator[Piece]:
        if part.curved.any():
            yield Piece(part, "smooth", self._in_all_classes(part.roughness_rows()))
        if part.name == self._large:
            slots = self._problem.specification.terms[part.name]
            yield Piece(
                part, "shrunk", level_effects(self._contrasts, self._problem.parameters, slots)
            )
        elif part.name in self._random:
            yield Piece(part, "shrunk", self._level_effects(part, self._contrasts))
        elif shrunk and not part.curved.all():
            yield Piece(part, "shrunk", self._in_all_classes(part.straight_rows()))
        if not self._may_depart(part):
            return
        if part.name in self._random:
            yield Piece(part, "departures", self._level_effects(part, self._departures))
        else:
            # A departure that bends costs more, by its roughness.
            curved = [part.roughness_rows()] if part.curved.any() else []
            rows, working = np.vstack([part.rows[~part.curved], *curved]), self._working
            yield Piece(part, "departures", on_contrasts(self._departures, rows, working))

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
        rows += [piece.rows for piece in self.pieces]
        matrices, shifts = [term.matrix for term in rows], [term.shift for term in rows]
        if self._large:
            matrix = sparse.vstack(list(map(sparse.csr_array, matrices)), format="csr")
        else:
            matrix = np.vstack(matrices)
        return Prior(
            QuadraticTerm(matrix, np.concatenate(shifts)),
            np.repeat(np.array(self.groups, dtype=int), self._sizes),
            np.repeat([piece.is_variance for piece in self.pieces], self._sizes),
        )

    def terms(self, tuned: Tuned) -> Iterator[SmoothTerm]:
        """A term's edf are its free parameters, less what its pieces take away."""
        free = self._free_by_column()
        ends = np.cumsum([0, *self._sizes])
        random = self._random_terms(tuned)
        for part in self._parts:
            own = {piece.kind: at for at, piece in enumerate(self.pieces) if piece.part is part}
            rows = [
                slice(ends[own[kind]], ends[own[kind] + 1]) if kind in own else slice(0)
                for kind in ("smooth", "shrunk", "departures")
            ]
            edf = free[list(part.columns)].sum() - sum(tuned.shrinkage[at].sum() for at in rows)
            std = None
            if "shrunk" in own:  # the difference of two classes has twice a contrast's variance
                variance = 1 / tuned.strengths[self.groups[own["shrunk"]]]
                if part.name in random:
                    variance = own_variance(random[part.name], list(random.values()))
                std = math.sqrt(2 * variance)
            hypothesis: Any
            if part.name == self._large:
                term = self.pieces[own["shrunk"]].rows.times(
                    tuned.strengths[self.groups[own["shrunk"]]]
                )
                effects = term.matrix @ tuned.result.point
                hypothesis = LevelsHypothesis.of(effects, tuned.whitened[rows[1]])
            else:
                contrasts = self._contrasts
                if "departures" in own:
                    contrasts = np.vstack([contrasts, self._departures])
                effects = on_contrasts(contrasts, part.rows, self._working)
                smooth, *shrunk = map(tuned.bias_root, rows)
                drawn = self._inherited_root(part, contrasts, list(random.values()))
                hypothesis = null_hypothesis(
                    effects, tuned.result, smooth, np.hstack(shrunk), drawn
                )
            yield SmoothTerm(
                part.name,
                max(float(edf), 0.0),
                "random" if part.name in self._random else ", ".join(own) or "none",
                std,
                self._random.get(part.name),
                hypothesis,
                self._spreads(random[part.name]) if part.name in random else (),
            )

    def _random_terms(self, tuned: Tuned) -> dict[str, RandomTerm]:
        pieces = zip(self.pieces, tuned.strengths[self.groups].tolist(), strict=True)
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
        if (axis := self._random.get(term.part.name)) is None:
            return tuple(interaction_spreads(design, self._contrasts, working, term))
        return (intercept_spread(design, self._contrasts, working, axis, 1 / term.shrinking),)

    def _free_by_column(self) -> Array:
        parameters = self._problem.parameters
        bound = {*self._problem.specification.solved().rows, *parameters.omitted}
        columns = [slot.column for at, slot in enumerate(parameters.slots) if at not in bound]
        return np.bincount(columns, minlength=len(self._problem.data.info.design.columns))
