"""The ridge penalty, alpha/2 · Σ coefficients²."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial import Chebyshev, Polynomial

from polymnlogit.common.arguments import positive_number
from polymnlogit.common.arrays import Array
from polymnlogit.design.axes import Axis, Variable
from polymnlogit.design.basis import Feature
from polymnlogit.numerics.optimize.newton import minimize
from polymnlogit.numerics.softmax.loss import Softmax
from polymnlogit.numerics.softmax.quadratic import Quadratic, QuadraticTerm, across_classes
from polymnlogit.numerics.solvers.folds import part_of
from polymnlogit.numerics.solvers.logit import maximize
from polymnlogit.numerics.solvers.marginal import tune
from polymnlogit.numerics.solvers.marginal_step import Prior
from polymnlogit.parameters.map import ParameterMap, build_map
from polymnlogit.parameters.specification import LogitSpecification
from polymnlogit.penalties.base import AT_LOWER_BOUND, Penalty, Problem, Solved
from polymnlogit.penalties.components import term_columns
from polymnlogit.penalties.elastic_net import checked_folds
from polymnlogit.penalties.standardising import axis_moments
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import TrainingData

# Cross-validation tries these multiples of the marginal likelihood's choice, the strongest first.
_MULTIPLES = np.logspace(3, -3, 25)
_FOLDS = 5
# The relative decrement at which a fold's fit stops: far below the noise between folds.
_FOLD_TOLERANCE = 1e-10
_CHOSEN_BY = {"auto": "the marginal likelihood", "cv": f"{_FOLDS}-fold cross-validation"}


@stored_as("Ridge")
@dataclass(frozen=True)
class Ridge(Penalty):
    """With `standardize`, on the coefficients of standardised variables; else on those reported."""

    alpha: Any = 1.0
    standardize: bool = True
    chosen_by: str | None = None  # "auto" or "cv", once `alpha` is the number that it gave
    edf: dict[str, float] | None = None  # by term

    name = "ridge"
    shrinks = True
    takes_any_method = True

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, str) and self.alpha in _CHOSEN_BY):
            positive_number(self.alpha, "alpha", otherwise=", 'auto' or 'cv', or no penalty")

    @property
    def label(self) -> str:
        return f"ridge, alpha={float(self.alpha):{'.4' if self.chosen_by else ''}g}"

    @property
    def strength(self) -> float:
        return float(self.alpha)

    @property
    def bayesian(self) -> bool:
        return self.chosen_by == "auto"

    @property
    def counts_df(self) -> bool:
        return self.chosen_by is not None

    @property
    def notes(self) -> list[str]:
        scale = "standardised" if self.standardize else "reported"
        text = f"Ridge penalty on the {scale} coefficients. They are shrunk toward zero"
        if self.bayesian:
            text += ". Errors and tests allow for that, but take alpha as known. "
        else:
            text += ", so there are no p values, and the errors and intervals leave that bias out. "
        if self.chosen_by is None:
            return [f"{text}AIC and BIC count every coefficient in full."]
        return [
            f"{text}alpha was chosen by {_CHOSEN_BY[self.chosen_by]}. AIC and BIC count the "
            "effective degrees of freedom (edf)."
        ]

    def parameter_map(self, data: TrainingData, specification: LogitSpecification) -> ParameterMap:
        """The penalty identifies every column."""
        n_classes = len(data.info.outcome.classes)
        return build_map(data.info.design, n_classes, specification.slots, specification.solved())

    def solve(self, problem: Problem) -> Solved:
        term = ridge_term(problem.data, problem.parameters, self.standardize)
        if not isinstance(self.alpha, str):
            objective = Quadratic(problem.loss, term.times(self.alpha))
            result = maximize(objective, problem.start, problem.controls)
            return Solved(result, replace(self, edf=_edf(problem, objective.term, result.cov_root)))
        if problem.controls.method != "newton":
            raise ValueError(f"alpha={self.alpha!r} has its own solver; leave method at 'newton'")
        prior = Prior(term, np.zeros(len(term.shift), dtype=int))
        # The features are of order one, so this strength starts every one of them on the weak side.
        weak = np.array([1.0 if self.standardize else 1 / (np.square(term.matrix).sum() or 1)])
        tuned = tune(problem.loss, prior, weak, problem.start, problem.controls)
        if self.alpha == "cv":
            # The marginal likelihood may choose no penalty, or nothing but; neither is a guide.
            centre = tuned.strengths[0]
            centre = np.clip(centre, 1e-2, problem.loss.mass) if self.standardize else centre
            best = np.array([_cross_validated(problem, term, centre * _MULTIPLES)])
            tuned = tune(problem.loss, prior, best, problem.start, problem.controls, fixed=True)
        elif tuned.at_weakest[0]:
            problem.cautions.warn(f"alpha {AT_LOWER_BOUND}")
        alpha = float(tuned.strengths[0])
        edf = _edf(problem, term.times(alpha), tuned.result.cov_root)
        settled = replace(self, alpha=alpha, chosen_by=self.alpha, edf=edf)
        # As after any ridge fit, `separation` is about the model without the penalty.
        result = replace(tuned.result, existence=None)
        return Solved(result, settled, bias_root=tuned.bias_root if settled.bayesian else None)

    def term_table(self, estimate: Any, df: float) -> pd.DataFrame | None:
        return pd.DataFrame({"edf": self.edf}) if self.counts_df else None

    def effective_df(self, parameters: ParameterMap) -> float:
        return sum(self.edf.values()) if self.edf and self.counts_df else parameters.size

    def df_by_term(
        self, specification: LogitSpecification, parameters: ParameterMap
    ) -> dict[str, float]:
        return self.edf or super().df_by_term(specification, parameters)


def _cross_validated(problem: Problem, term: QuadraticTerm, alphas: Array) -> float:
    """The strength with the least held-out loss."""
    shares = checked_folds(problem.data, _FOLDS, np.random.default_rng(0))
    losses = np.zeros(len(alphas))
    for training, held_out in fold_losses(problem.loss, shares):
        point = np.zeros(training.size)
        for at, alpha in enumerate(alphas):
            point = minimize(
                Quadratic(training, term.times(alpha)), point, tol=_FOLD_TOLERANCE
            ).point
            losses[at] += held_out.loss(point)
    return float(alphas[np.argmin(losses)])


def fold_losses(loss: Softmax, shares: Array) -> Iterator[tuple[Softmax, Softmax]]:
    """For each fold that splits the rows, the loss on the others and on its own."""
    for share in shares:
        rest, own = part_of(loss.rows, 1.0 - share), part_of(loss.rows, share)
        if rest.collect() and own.collect():
            yield loss.on_sample(rest, 1.0), loss.on_sample(own, 1.0)


def _edf(problem: Problem, term: QuadraticTerm, cov_root: Array) -> dict[str, float]:
    """diag(V H) by term. Each θ stands for a feature, which counts for its simplest term."""
    design, parameters = problem.data.info.design, problem.parameters
    values = 1 - np.einsum("pr,rp->p", cov_root @ (term.matrix @ cov_root).T, term.matrix)
    terms = term_columns(design)
    owners = {
        feature: term
        for term in sorted(terms, key=lambda term: term.count(":"))[::-1]
        for column in terms[term]
        for feature in design.columns[column].expansion
    }
    owned = np.array([owners[pivot % len(design.features)] for pivot in parameters.pivots])
    return {term: float(values[owned == term].sum()) for term in terms}


def ridge_term(data: TrainingData, parameters: ParameterMap, standardize: bool) -> QuadraticTerm:
    """½ Σ coefficients², without the intercepts, as a function of the working parameters."""
    design = data.info.design
    if standardize:
        return across_classes(parameters.working, _standardised_coefficients(data))
    slopes = [at for at, slot in enumerate(parameters.slots) if not design.is_constant(slot.column)]
    shift = parameters.reported(np.zeros(parameters.size))
    return QuadraticTerm(parameters.jacobian[slopes].toarray(), shift[slopes])


def _standardised_coefficients(data: TrainingData) -> Array:
    """From the features' coefficients to those of products of standardised variables."""
    design = data.info.design
    means, spreads = axis_moments(data)
    entries: dict[Feature, dict[int, float]] = {}
    for at, feature in enumerate(design.features):
        parts = [
            [(((axis, k),) if k else (), value) for k, value in terms.items()]
            for axis, order in feature
            for terms in [_in_standard_units(design.axes[axis], order, means[axis], spreads[axis])]
        ]
        for chosen in product(*parts):
            if monomial := sum((pair for pair, _ in chosen), ()):
                entries.setdefault(monomial, {})[at] = math.prod(value for _, value in chosen)
    matrix = np.zeros((len(entries), len(design.features)))
    for row, values in zip(matrix, entries.values(), strict=True):
        row[list(values)] = list(values.values())
    return matrix


def _in_standard_units(axis: Axis, order: int, mean: float, spread: float) -> dict[int, float]:
    """One function of an axis in powers of the standardised variable, or indicator."""
    if isinstance(axis, Variable):
        # A constant has no units; any will do, as its coefficient is shrunk to zero.
        scaled = Polynomial([mean, spread if spread > 1e-14 * abs(mean) else 1])
        return dict(enumerate(Chebyshev.basis(order)(scaled).coef))
    share = axis.shares[order]
    return {0: share, order: math.sqrt(share * (1 - share))}
