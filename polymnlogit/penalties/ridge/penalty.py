"""The ridge penalty, alpha/2 · Σ coefficients²."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import positive_number
from polymnlogit.common.arrays import Array
from polymnlogit.common.limits import check_parameters
from polymnlogit.numerics.likelihood.likelihood import Softmax
from polymnlogit.numerics.likelihood.penalised import Quadratic, QuadraticTerm, across_classes
from polymnlogit.numerics.linear import has_dense_route, inverse_root
from polymnlogit.numerics.optimize.newton import minimize
from polymnlogit.numerics.solvers.folds import part_of
from polymnlogit.numerics.solvers.maximize import maximize
from polymnlogit.parameters.map import ParameterMap, build_map
from polymnlogit.parameters.specification import Structure
from polymnlogit.penalties.base import AT_LOWER_BOUND, Penalty, Problem, Solved
from polymnlogit.penalties.elastic_net.penalty import checked_folds
from polymnlogit.penalties.ridge.wide import solve_wide
from polymnlogit.penalties.smoothing.components import term_columns
from polymnlogit.penalties.smoothing.laplace import Prior
from polymnlogit.penalties.smoothing.tuning import tune
from polymnlogit.penalties.standardising import standardised_coefficients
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
        if isinstance(self.standardize, str):
            raise ValueError(f"standardize is {self.standardize!r}; give True or False")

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

    def parameter_map(self, data: TrainingData, specification: Structure) -> ParameterMap:
        """The penalty identifies every column."""
        n_classes = len(data.info.outcome.classes)
        return build_map(data.info.design, n_classes, specification.slots, specification.solved())

    def solve(self, problem: Problem) -> Solved:
        if (
            self.standardize
            and not isinstance(self.alpha, str)
            and (found := solve_wide(problem, self.alpha))
        ):
            return Solved(found, self)
        check_parameters(problem.parameters.size)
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

    def deferred_root(
        self, data: TrainingData, parameters: ParameterMap, loss: Softmax, point: Array
    ) -> Array:
        if not has_dense_route(parameters.size):
            return np.full((parameters.size, 1), np.nan)
        objective = Quadratic(
            loss, ridge_term(data, parameters, self.standardize).times(self.alpha)
        )
        return inverse_root(objective.refined(point, objective.derivatives(point)).root)

    def term_table(self, estimate: Any, df: float) -> pd.DataFrame | None:
        return pd.DataFrame({"edf": self.edf}) if self.counts_df else None

    def effective_df(self, parameters: ParameterMap) -> float:
        return sum(self.edf.values()) if self.edf and self.counts_df else parameters.size

    def df_by_term(self, specification: Structure, parameters: ParameterMap) -> dict[str, float]:
        return self.edf or dict.fromkeys(specification.terms, np.nan)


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
        products, matrix = standardised_coefficients(data)
        return across_classes(parameters.working, matrix[np.flatnonzero(list(map(len, products)))])
    slopes = [at for at, slot in enumerate(parameters.slots) if not design.is_constant(slot.column)]
    shift = parameters.reported(np.zeros(parameters.size))
    return QuadraticTerm(parameters.jacobian[slopes].toarray(), shift[slopes])
