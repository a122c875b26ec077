"""Roughness penalties and random intercepts, with strengths that the data choose."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.design.axes import Categorical
from polymnlogit.design.basis import Design
from polymnlogit.design.coding import INTERCEPT
from polymnlogit.numerics.softmax.quadratic import QuadraticTerm, across_classes
from polymnlogit.numerics.solvers.marginal import Tuned, classifies_every_row, tune
from polymnlogit.numerics.solvers.marginal_step import Prior
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.parameters.specification import LogitSpecification
from polymnlogit.penalties.base import AT_LOWER_BOUND, Penalty, Problem, Solved
from polymnlogit.penalties.components import TermPart, parts_of, term_columns
from polymnlogit.penalties.free_part import dependence_beyond
from polymnlogit.penalties.random_intercepts import (
    map_with_every_level,
    random_factors,
    with_every_level,
)
from polymnlogit.penalties.smooth_terms import SmoothTerm, null_hypothesis, term_table, term_tests
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import ModelState, TrainingData

# Where the strengths start: a prior standard deviation of about 1.4 on the scale of log odds.
_START = 1.0


class _Piece(NamedTuple):
    """Some rows of the prior."""

    term: str
    kind: str  # "smooth" or "shrunk"
    strength: object  # pieces with the same share one
    rows: QuadraticTerm


@stored_as("Smooth")
@dataclass(frozen=True)
class Smooth(Penalty):
    """Each `poly` and spline has a roughness penalty, and the terms of `shrink` a ridge too."""

    shrink: Any = None
    strengths: Array | None = None
    terms: tuple[SmoothTerm, ...] = ()

    name = "smooth"
    shrinks = True
    remedies = "For finite estimates pass shrink=True, or merge sparse levels or classes."

    @property
    def bayesian(self) -> bool:
        return True

    @property
    def counts_df(self) -> bool:
        return True

    @property
    def notes(self) -> list[str]:
        return [
            "The data chose each penalty's strength, by the marginal likelihood. AIC and BIC count "
            "the effective degrees of freedom (edf). Errors and tests are approximate, as they "
            "take the strengths as known. Read a smooth term from its plot or margins, not from "
            "its coefficients."
        ]

    def _shrunk(self, design: Design) -> list[str]:
        terms = [term for term in term_columns(design) if term != INTERCEPT]
        if isinstance(self.shrink, bool | np.bool_) or self.shrink is None:
            return terms if self.shrink else []
        names = [self.shrink] if isinstance(self.shrink, str) else self.shrink
        if not (pd.api.types.is_list_like(names) and all(isinstance(n, str) for n in names)):
            raise TypeError(
                f"shrink is {self.shrink!r}; give True, or a list of the formula's terms"
            )
        known = {term.replace(" ", ""): term for term in terms}
        known = {bare[2:-1]: term for bare, term in known.items() if bare[:2] == "C("} | known
        if unknown := [name for name in names if name.replace(" ", "") not in known]:
            raise ValueError(
                f"shrink names {listing(unknown)}, but the terms are {listing(terms, 20)}"
            )
        wanted = {known[name.replace(" ", "")] for name in names}
        return [term for term in terms if term in wanted]

    def recoded(self, model: ModelState[LogitSpecification]) -> ModelState[LogitSpecification]:
        design = model.info.design
        for term, axis in random_factors(design, self._shrunk(design)).items():
            model = with_every_level(model, term, axis)
        return model

    def shrunk_factors(self, design: Design) -> dict[int, Array]:
        axes = {term.axis: design.axes[term.axis] for term in self.terms if term.axis is not None}
        counts = {
            at: len(axis.levels) for at, axis in axes.items() if isinstance(axis, Categorical)
        }
        return {at: np.full(count, 1 / count) for at, count in counts.items()}

    def parameter_map(self, data: TrainingData, specification: LogitSpecification) -> ParameterMap:
        """Only a column that neither the rows nor a penalty identifies is omitted."""
        design = data.info.design
        shrunk = self._shrunk(design)
        seen = [part.outline[part.curved | (part.name in shrunk)] for part in parts_of(data)]
        dependent = dependence_beyond(data, np.vstack(seen))
        n_classes, random = len(data.info.outcome.classes), random_factors(design, shrunk)
        return map_with_every_level(design, n_classes, specification, random, dependent)

    def solve(self, problem: Problem) -> Solved:
        design = problem.data.info.design
        parts, shrunk = parts_of(problem.data), self._shrunk(design)
        random = random_factors(design, shrunk)
        pieces = list(_pieces(problem, parts, shrunk, random))
        grouped = {part.name for part in parts if part.has_factor}
        keys = list(dict.fromkeys(piece.strength for piece in pieces))
        sizes = [len(piece.rows.shift) for piece in pieces]
        groups = np.repeat([keys.index(piece.strength) for piece in pieces], sizes).astype(int)
        exact = np.repeat([p.kind == "shrunk" and p.term in grouped for p in pieces], sizes)
        matrix = np.vstack([np.empty((0, problem.loss.size)), *(p.rows.matrix for p in pieces)])
        shift = np.concatenate([np.empty(0), *(piece.rows.shift for piece in pieces)])
        tuned = tune(
            problem.loss,
            Prior(QuadraticTerm(matrix, shift), groups, exact),
            np.full(len(keys), _START) if self.strengths is None else self.strengths,
            problem.start,
            problem.controls,
            fixed=self.strengths is not None,
        )
        if not pieces:
            problem.cautions.warn(
                "penalty='smooth' has nothing to penalise: the formula has no spline and no poly "
                "above degree 1. Add one, or pass shrink="
            )
        if weak := [p.term for p in pieces if tuned.at_weakest[keys.index(p.strength)]]:
            problem.cautions.warn(f"the penalty on {listing(dict.fromkeys(weak))} {AT_LOWER_BOUND}")
        elif tuned.result.converged and classifies_every_row(problem.loss, tuned.result.point):
            problem.cautions.warn(
                "a penalised term separates the classes completely, so the penalty, not the data, "
                "decides how steep the fit is"
            )
        terms = tuple(_found(problem, parts, pieces, keys, random, tuned))
        settled = replace(self, shrink=tuple(shrunk), strengths=tuned.strengths, terms=terms)
        return Solved(tuned.result, settled, bias_root=tuned.bias_root)

    def term_tests(self, estimate: Any, df: float) -> pd.DataFrame:
        return term_tests(self.terms, estimate.point, estimate.cov_root, df)

    def term_table(self, estimate: Any, df: float) -> pd.DataFrame:
        return term_table(self.terms, self.term_tests(estimate, df), df)

    def effective_df(self, parameters: ParameterMap) -> float:
        return sum(term.edf for term in self.terms)

    def df_by_term(
        self, specification: LogitSpecification, parameters: ParameterMap
    ) -> dict[str, float]:
        return {term.name: term.edf for term in self.terms}


def _pieces(
    problem: Problem, parts: Sequence[TermPart], shrunk: Sequence[str], random: dict[str, int]
) -> Iterator[_Piece]:
    for part in parts:
        if part.curved.any():
            rows = across_classes(problem.parameters.working, part.roughness_rows())
            yield _Piece(part.name, "smooth", ("smooth", part.name), rows)
        if part.name in random:
            yield _Piece(part.name, "shrunk", part.name, _level_effects(problem, part))
        elif part.name in shrunk and not part.curved.all():
            rows = across_classes(problem.parameters.working, part.rows[~part.curved])
            # One slope says too little about a strength, so all standardised slopes share one.
            yield _Piece(part.name, "shrunk", part.name if part.has_factor else None, rows)


def _level_effects(problem: Problem, part: TermPart) -> QuadraticTerm:
    """A row for each contrast of classes and each level. Alone, a level meets only its own θ."""
    parameters, count = problem.parameters, len(part.rows) + 1
    centred = across_classes(parameters.working, linalg.helmert(count).T @ part.rows)
    slots = list(problem.specification.terms[part.name])
    contrasts = linalg.helmert(parameters.working.shape[0])
    by_slot = contrasts[:, [parameters.slots[at].cls for at in slots]] / count
    matrix = centred.matrix + np.repeat(by_slot @ parameters.jacobian[slots], count, axis=0)
    return QuadraticTerm(np.where(np.abs(matrix) < 1e-13, 0, matrix), centred.shift)


def _found(
    problem: Problem,
    parts: Sequence[TermPart],
    pieces: Sequence[_Piece],
    keys: list[object],
    random: dict[str, int],
    tuned: Tuned,
) -> Iterator[SmoothTerm]:
    parameters = problem.parameters
    bound = {*problem.specification.solved().rows, *parameters.omitted}
    free = np.bincount(
        [slot.column for at, slot in enumerate(parameters.slots) if at not in bound],
        minlength=len(problem.data.info.design.columns),
    )
    ends = np.cumsum([0, *(len(piece.rows.shift) for piece in pieces)])
    places = {(p.term, p.kind): slice(*ends[at : at + 2]) for at, p in enumerate(pieces)}
    for part in parts:
        own = {piece.kind: piece for piece in pieces if piece.term == part.name}
        count, std = int(free[list(part.columns)].sum()), None
        if "shrunk" in own:
            std = math.sqrt(2 / tuned.strengths[keys.index(own["shrunk"].strength)])
        rows = [places.get((part.name, kind), slice(0)) for kind in ("smooth", "shrunk")]
        edf = max(count - sum(float(tuned.shrinkage[at].sum()) for at in rows), 0.0)
        words = "random" if part.name in random else ", ".join(own) or "none"
        effects = across_classes(parameters.working, part.rows)
        test = null_hypothesis(effects, tuned.result, *(tuned.bias_root[:, at] for at in rows))
        yield SmoothTerm(part.name, edf, count, words, std, random.get(part.name), test)
