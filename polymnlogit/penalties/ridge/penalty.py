"""The ridge penalty, alpha/2 · Σ coefficients²."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import positive_number
from polymnlogit.common.arrays import Array
from polymnlogit.design.basis import Design
from polymnlogit.numerics.covariance_root import CovarianceRoot
from polymnlogit.numerics.likelihood.folds import cross_validate
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.likelihood.penalised import Penalised
from polymnlogit.numerics.linear import require_dense
from polymnlogit.numerics.optimize.newton import minimize
from polymnlogit.numerics.quadratic import QuadraticTerm, on_contrasts
from polymnlogit.parameters.identification import WITHOUT_A_MATRIX
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.parameters.specification import Structure
from polymnlogit.penalties.base import AT_LOWER_BOUND, Penalty, Problem, Solved
from polymnlogit.penalties.exempt import Exempt, shrink_notes, storable
from polymnlogit.penalties.ridge.not_convex import FIRST_STRENGTH, follow_minimum, posterior_at
from polymnlogit.penalties.ridge.separable import weaker_strength
from polymnlogit.penalties.ridge.wide import solve_wide
from polymnlogit.penalties.smoothing.components import term_columns
from polymnlogit.penalties.smoothing.laplace import Prior
from polymnlogit.penalties.smoothing.tuning import Tuner
from polymnlogit.penalties.standardising import standardised_coefficients
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import TrainingData
from polymnlogit.training.folds import checked_folds

# Cross-validation tries these multiples of the marginal likelihood's choice, the strongest first.
_MULTIPLES = np.logspace(3, -3, 25)
_FOLDS = 5
# The relative decrement at which a fold's fit stops: far below the noise between folds.
_FOLD_TOLERANCE = 1e-10
# Keeps I − A invertible where only the penalty identifies a coefficient.
_NEARLY_ONE = 1 + 1e-6
_CHOSEN_BY = {
    "auto": "the marginal likelihood",
    "cv": f"{_FOLDS}-fold cross-validation",
    "leave-one-out": "the leave-one-out loss, as the classes can nearly be separated",
}


@stored_as("Ridge")
@dataclass(frozen=True)
class Ridge(Penalty):
    """With `standardize`, on the coefficients of standardised variables; else on those reported."""

    alpha: Any = 1.0
    standardize: bool = True
    chosen_by: str | None = None  # a key of `_CHOSEN_BY`, once `alpha` is the number it gave
    edf: dict[str, float] | None = None  # by term. A family that is not convex has none.
    largest_bias: float = 0.0  # measured only where `alpha` was chosen
    shrink: Any = None  # the terms that have the penalty, if not all

    name = "ridge"
    shrinks = True
    takes_any_method = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "shrink", storable(self.shrink))
        if not (isinstance(self.alpha, str) and self.alpha in ("auto", "cv")):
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
        return self.chosen_by in ("auto", "leave-one-out") and self.counts_df

    @property
    def counts_df(self) -> bool:
        return self.chosen_by is not None and self.edf is not None

    @property
    def notes(self) -> list[str]:
        scale = "standardised" if self.standardize else "reported"
        text = f"Ridge penalty on the {scale} coefficients. They are shrunk toward zero"
        if self.bayesian:
            text += ". Errors and tests allow for that on average, and take alpha as known. "
        else:
            text += ", so there are no p values, and the errors and intervals leave that bias out. "
        text += "".join(f"{note} " for note in shrink_notes(self.shrink))
        if self.chosen_by is not None:
            text += f"alpha was chosen by {_CHOSEN_BY[self.chosen_by]}. "
        if self.largest_bias:
            text += f"It moves a coefficient by up to {self.largest_bias:.1f} standard errors. "
        if self.counts_df:
            return [f"{text}AIC and BIC count the effective degrees of freedom (edf)."]
        return [f"{text}AIC and BIC count every coefficient in full."]

    def exempt(self, design: Design) -> Exempt:
        return Exempt.of(design, self.shrink, self.standardize)

    def parameter_map(
        self, data: TrainingData, specification: Structure, n_exponents: int
    ) -> ParameterMap:
        """The penalty identifies every column."""
        return specification.parameter_map(data.info.design, n_exponents)

    def solve(self, problem: Problem) -> Solved:
        is_given = not isinstance(self.alpha, str)
        exempt = self.exempt(problem.data.info.design)
        if is_given and self.standardize and (found := solve_wide(problem, self.alpha, exempt)):
            return Solved(found, self)
        require_dense(problem.parameters.size, "this model", WITHOUT_A_MATRIX)
        term = ridge_term(problem.data, problem.parameters, problem.loss, self.standardize, exempt)
        if is_given:
            return self._at(self.alpha, problem, term)
        if not problem.loss.family.is_convex:
            first = problem.minimize(Penalised(problem.loss, term.times(FIRST_STRENGTH)))
            alpha, point = follow_minimum(problem.loss, term, first.point)
            objective = Penalised(problem.loss, term := term.times(alpha))
            result = replace(problem, start=point).minimize(objective)
            bias = _largest_bias(term, result.point, posterior_at(objective, result.point).cov_root)
            return Solved(result, replace(self, alpha=alpha, chosen_by="auto", largest_bias=bias))
        if problem.controls.method != "newton":
            raise ValueError(f"alpha={self.alpha!r} has its own solver; leave method at 'newton'")
        return self._tuned(problem, term)

    def _at(self, alpha: float, problem: Problem, term: QuadraticTerm) -> Solved:
        """The fit at a known strength."""
        result = problem.minimize(Penalised(problem.loss, term.times(alpha)))
        edf = None
        if problem.loss.family.is_convex:
            edf = _edf(problem, term.times(alpha), result.cov_root, self)
        return Solved(result, replace(self, alpha=alpha, edf=edf))

    def _tuned(self, problem: Problem, term: QuadraticTerm) -> Solved:
        """The fit of a convex family at the strength that "auto" or "cv" chooses."""
        tuner = Tuner(problem.loss, Prior(term, np.zeros(len(term.shift), int)), problem.controls)
        # The features are of order one, so this strength starts every one of them on the weak side.
        weak = np.array([1.0 if self.standardize else 1 / (np.square(term.matrix).sum() or 1)])
        tuned, chosen_by = tuner.fit(weak, problem.start), self.alpha
        if self.alpha == "cv":
            # The marginal likelihood may choose no penalty, or nothing but; neither is a guide.
            centre = tuned.strengths[0]
            centre = np.clip(centre, 1e-2, problem.loss.mass) if self.standardize else centre
            best = np.array([_cross_validated(problem, term, centre * _MULTIPLES)])
            tuned = replace(tuner, fixed=True).fit(best, problem.start)
        elif tuned.at_weakest[0]:
            problem.cautions.warn(f"alpha {AT_LOWER_BOUND}")
        elif self.standardize:
            slopes = _standardised_slopes(problem.data, self.exempt(problem.data.info.design))
            weaker = weaker_strength(problem, slopes, tuned.strengths[0], tuned.result.point)
            if weaker < tuned.strengths[0]:
                tuned = replace(tuner, fixed=True).fit(np.array([weaker]), tuned.result.point)
                chosen_by = "leave-one-out"
        alpha = float(tuned.strengths[0])
        edf = _edf(problem, term.times(alpha), tuned.result.cov_root, self)
        bias = _largest_bias(term.times(alpha), tuned.result.point, tuned.result.cov_root.dense())
        settled = replace(self, alpha=alpha, chosen_by=chosen_by, edf=edf, largest_bias=bias)
        # As after any ridge fit, `separation` is about the model without the penalty.
        result = replace(tuned.result, existence=None)
        return Solved(result, settled, bias_root=tuned.bias_root if settled.bayesian else None)

    def deferred_root(self, problem: Problem, point: Array) -> Array:
        data, exempt = problem.data, self.exempt(problem.data.info.design)
        term = ridge_term(data, problem.parameters, problem.loss, self.standardize, exempt)
        hessian = Penalised(problem.loss, term.times(self.alpha)).derivatives(point).hessian
        return hessian.refined().covariance_root().dense()

    @property
    def term_table(self) -> pd.DataFrame | None:
        return pd.DataFrame({"edf": self.edf}) if self.counts_df else None

    def pooled(self, members: Sequence[Ridge]) -> Ridge:
        """Chosen strengths differ by factors, so theirs is the geometric mean."""
        alpha, edf = self.alpha, self.edf
        if self.chosen_by is not None:
            alpha = geometric_mean(member.alpha for member in members)
        if edf is not None:
            edf = pd.DataFrame([member.edf for member in members]).mean().to_dict()
        bias = fmean(member.largest_bias for member in members)
        return replace(self, alpha=alpha, edf=edf, largest_bias=bias)

    def effective_df(self, parameters: ParameterMap) -> float:
        return sum(self.edf.values()) if self.edf and self.counts_df else parameters.size

    def df_by_term(self, specification: Structure, parameters: ParameterMap) -> dict[str, float]:
        return self.edf or dict.fromkeys(specification.terms, np.nan)


def _cross_validated(problem: Problem, term: QuadraticTerm, alphas: Array) -> float:
    """The strength with the least held-out loss. Each fit starts from the last, stronger one."""

    def fit_each(training: Likelihood) -> Iterator[Array]:
        point = training.start()
        for alpha in alphas:
            objective = Penalised(training, term.times(alpha))
            point = minimize(objective, point, tol=_FOLD_TOLERANCE).point
            yield training.coefficient_map.coefficients(point)

    shares = checked_folds(problem.data, _FOLDS, np.random.default_rng(0), problem.clusters())
    return float(alphas[cross_validate(problem.loss, shares, fit_each).losses.sum(axis=0).argmin()])


def _largest_bias(term: QuadraticTerm, point: Array, cov_root: Array) -> float:
    """How far the penalty has moved a coefficient, at most, in its Bayesian standard errors.

    In the prior's units the coefficients are u and their covariance A, so one step of Newton's
    method without the penalty gives (I − A)⁻¹ u.
    """
    shrunk, root = term.matrix @ point + term.shift, term.matrix @ cov_root
    covariance = root @ root.T
    moves = covariance @ np.linalg.solve(_NEARLY_ONE * np.eye(len(shrunk)) - covariance, shrunk)
    errors = np.sqrt(covariance.diagonal())
    return float(np.max(np.abs(moves) / np.where(errors > 0, errors, np.inf), initial=0))


def _edf(
    problem: Problem, term: QuadraticTerm, root: CovarianceRoot, ridge: Ridge
) -> dict[str, float]:
    """tr(V H) by term: its free parameters, less r V rᵀ for each of its rows r of the penalty.

    The diagonal of V H has the same sum, but its parts move with the working basis's origin.
    """
    design, parameters = problem.data.info.design, problem.parameters
    terms, exempt = term_columns(design), ridge.exempt(design)
    # A column or a feature counts for the simplest term that has it.
    simplest_last = sorted(terms, key=lambda name: name.count(":"))[::-1]
    of_column = {column: name for name in simplest_last for column in terms[name]}
    of_feature = {
        feature: name
        for name in simplest_last
        for column in terms[name]
        for feature in design.columns[column].expansion
    }
    if ridge.standardize:
        products, matrix = standardised_coefficients(problem.data)
        # A product that is no feature itself counts with one that contains it.
        features = [
            at if at < len(design.features) else matrix.indices[matrix.indptr[at]]
            for at in np.flatnonzero(exempt.penalised(products)).tolist()
        ]
        owners = [of_feature[at] for at in features] * len(problem.loss.family.penalty_contrasts)
        owners += [next(iter(terms))] * (len(term.matrix) - len(owners))  # penalised intercepts
    else:
        columns = (slot.column for slot in parameters.slots)
        owners = [of_column[column] for column in columns if not exempt.columns[column]]
    edf = dict.fromkeys(terms, 0.0)
    for pivot in parameters.pivots:
        edf[of_feature[pivot % len(design.features)]] += 1
    shrinkage = np.square(term.matrix @ root.dense()).sum(axis=1)
    for name, taken in zip(owners, shrinkage.tolist(), strict=True):
        edf[name] -= taken
    return edf


def ridge_term(
    data: TrainingData,
    parameters: ParameterMap,
    loss: Likelihood,
    standardize: bool,
    exempt: Exempt | None = None,
) -> QuadraticTerm:
    """½ Σ coefficients², without the intercepts or what else is `exempt`, as a function of θ."""
    family, exempt = loss.family, exempt or Exempt.of(data.info.design)
    if not standardize:
        is_slope = [not exempt.columns[slot.column] for slot in parameters.slots]
        slopes, shift = np.flatnonzero(is_slope), parameters.reported(np.zeros(parameters.size))
        return QuadraticTerm(parameters.jacobian[slopes].toarray(), shift[slopes])
    slopes = _standardised_slopes(data, exempt)
    term = on_contrasts(family.penalty_contrasts, slopes, parameters.working)
    if not len(family.intercept_contrasts):
        return term
    mean_features = loss.totals.target_moments.sum(axis=0, keepdims=True) / loss.mass
    means = on_contrasts(family.intercept_contrasts, mean_features, loss.coefficient_map)
    return QuadraticTerm(np.vstack([term.matrix, means.matrix]), np.r_[term.shift, means.shift])


def _standardised_slopes(data: TrainingData, exempt: Exempt) -> Any:
    """Give the penalised coefficients of standardised variables, as rows by the features."""
    products, matrix = standardised_coefficients(data)
    return matrix[np.flatnonzero(exempt.penalised(products))]
