"""From a solved problem of any family to its saved record, with its covariance."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.common.limits import MAX_PARAMETERS
from polymnlogit.common.messages import Cautions
from polymnlogit.covariance.base import CovarianceInfo, EstimatingEquations, Nonrobust
from polymnlogit.covariance.eliminated import NO_ERRORS_OF_LEVELS, Eliminated
from polymnlogit.covariance.support import Support, measure_support
from polymnlogit.inference.estimate import Estimate
from polymnlogit.inference.record import Fit
from polymnlogit.inference.refitting import Refitter
from polymnlogit.inference.validity import few_pieces_doubt
from polymnlogit.models.options import Request
from polymnlogit.numerics.covariance_root import DenseRoot, NoRoot, PartialRoot, root_from
from polymnlogit.numerics.linear import has_dense_route
from polymnlogit.parameters.identification import unseen_combinations
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.penalties.base import Problem, Solved
from polymnlogit.training.data import TrainingData

# Residuals below this, on the probability scale, are what the solver left and not the data.
_LEAST_RESIDUAL = 1e-9
_NO_RESIDUAL_VARIATION = (
    "some robust standard errors cannot be estimated, and are NaN: the model fits a row or "
    "cluster exactly, as with a dummy for it. Use fewer terms, or cov_type='nonrobust'"
)
# The numbers in a design matrix that may be fetched from Dask's workers: 128 MB.
_MOST_COLLECTED = 2**24
_BEYOND_THE_LIMIT = CovarianceInfo(
    Nonrobust.kind,
    "none",
    notes=(f"With more than {MAX_PARAMETERS:,} coefficients there are no standard errors.",),
)


def recorded(problem: Problem, solved: Solved, request: Request, *, refits: bool = True) -> Fit:
    """Compute the covariance, and gather all that the fit found.

    Without `refits`, the covariances that need them are refused.
    """
    parameters = solved.parameters or problem.parameters
    request = replace(request, covariance=request.covariance.settled(problem.data))
    estimate, covariance = _estimate(problem, solved, request, refits)
    if estimate.cov_root.is_partial:
        problem.cautions.warn(NO_ERRORS_OF_LEVELS)
    if estimate.floor is not None:
        warn_of_weak_errors(problem.cautions, problem.data, parameters, estimate, covariance)
    return Fit(
        parameters=parameters,
        result=solved.result,
        estimate=estimate,
        totals=problem.loss.totals,
        method=request.method,
        penalty=solved.penalty,
        covariance=covariance,
        cautions=problem.cautions.texts,
        unseen=unseen_combinations(problem.data, problem.specification)
        if parameters.omitted
        else None,
        requested=request.covariance,
    )


def warn_of_weak_errors(
    cautions: Cautions,
    data: TrainingData,
    parameters: ParameterMap,
    estimate: Estimate,
    covariance: CovarianceInfo,
) -> None:
    """Of the coefficients whose robust errors are withheld, or rest on few pieces."""
    jacobian = parameters.jacobian
    finite, unknown = ~estimate.diverges(jacobian), np.isnan(estimate.linear_errors(jacobian))
    if estimate.cov_root.is_partial:
        finite &= ~np.isnan(estimate.cov_root.of(jacobian)).any(axis=1)
    if (unknown & finite).any():
        cautions.warn(_NO_RESIDUAL_VARIATION)
    if (support := estimate.support) is not None:
        columns = data.info.design.column_names
        names = np.array([columns[slot.column] for slot in parameters.slots], dtype=object)
        hidden = support.of(jacobian).hidden[~unknown]
        if doubt := few_pieces_doubt(covariance, support.n_informative, hidden, names[~unknown]):
            cautions.warn(doubt)


def _estimate(
    problem: Problem, solved: Solved, request: Request, refits: bool
) -> tuple[Estimate, CovarianceInfo]:
    """Give the point the covariance that was asked for, from the solver's inverse Hessian.

    That is the bread of a sandwich, and the rows' scores are its filling. It stands as it is if
    there can be no errors. If the solver formed no Hessian, that is put off until its first use,
    unless it is needed now or the rows will be gone by then.
    """
    data, loss = problem.data, problem.loss
    point, root = solved.result.point, solved.result.cov_root
    if not solved.penalty.has_errors:
        return Estimate(point, root), CovarianceInfo(Nonrobust.kind, "none")
    if root.is_missing:
        return Estimate(point, root), request.covariance.info
    if root.is_deferred:
        if not has_dense_route(loss.size):
            return Estimate(point, NoRoot(loss.size)), _BEYOND_THE_LIMIT
        if data.in_memory and not (needs_scores(data, request) or request.is_imputation):
            return Estimate(point, root), request.covariance.info
        root = DenseRoot(solved.penalty.deferred_root(problem, point))

    if needs_scores(data, request) and root.is_sparse and not has_dense_route(loss.size):
        return _beside_a_large_factor(problem, solved, request)

    bread = root.dense() if needs_scores(data, request) else root.matrix
    refit = Refitter(problem, solved) if refits and solved.result.converged else None
    equations = EstimatingEquations(
        data, loss.scores(point), bread, refit, point, request.options.disp
    )
    matrix, info = request.covariance.compute(equations)
    if solved.penalty.bayesian and info.trusts_the_model:
        info = replace(info, label="Bayesian")
    elif solved.bias_root is not None:
        matrix = np.hstack([matrix, solved.bias_root()])  # a robust covariance leaves out the bias
    floor = support = None
    if not info.trusts_the_model:
        floor, support = _floor(problem, bread), _support(problem, solved, request, bread, info)
    cone = solved.result.open_directions
    return Estimate(point, root_from(matrix), cone, floor, support), info


def _beside_a_large_factor(
    problem: Problem, solved: Solved, request: Request
) -> tuple[Estimate, CovarianceInfo]:
    """The same with too many parameters for a dense sandwich, which then leaves out the levels."""
    result, loss = solved.result, problem.loss
    eliminated = Eliminated.of(loss, result.cov_root.matrix)
    bread = eliminated.shared
    equations = EstimatingEquations(problem.data, loss.scores(result.point), bread)
    matrix, info = request.covariance.compute(equations)
    if problem.data.info.has_sampling_weights or info.from_design:
        info = replace(info, design_trace=math.nan)  # it is a sum over the levels too
    if info.trusts_the_model:
        return Estimate(result.point, result.cov_root, result.open_directions), info
    if support := _support(problem, solved, request, bread, info, eliminated):
        support = replace(support, loadings=eliminated.without_levels(support.loadings))
    # A column of zeros carries the NaN even if the sandwich has none.
    root = PartialRoot(eliminated.without_levels(np.pad(matrix, [(0, 0), (0, 1)])))
    floor = _floor(problem, bread)
    return Estimate(result.point, root, result.open_directions, floor, support), info


def _floor(problem: Problem, bread: Array) -> Array:
    """Where the residuals vanish a robust error is noise. One below this root's is given as NaN."""
    return bread * (_LEAST_RESIDUAL * math.sqrt(problem.loss.mass / problem.data.info.nobs))


def _support(
    problem: Problem,
    solved: Solved,
    request: Request,
    bread: Array,
    info: CovarianceInfo,
    eliminated: Eliminated | None = None,
) -> Support | None:
    """How many pieces inform each estimate. That needs their rows in memory."""
    data, penalty = problem.data, solved.penalty
    if penalty.shrinks and not penalty.bayesian and info.pieces == "rows":
        return None  # there are no tests, and weights alone do not show that intervals are wanted
    width = len(data.info.design.features) if eliminated is None else bread.shape[1]
    if not data.in_memory and data.info.n_rows * width > _MOST_COLLECTED:
        return None
    # A prior's information is in the Hessian, and has no counterpart with the weights squared.
    sampled = data.info.has_sampling_weights and not penalty.bayesian
    ways = request.covariance.pieces(data)
    return measure_support(
        problem.loss, solved.result.point, bread, ways, sampled=sampled, eliminated=eliminated
    )


def needs_scores(data: TrainingData, request: Request) -> bool:
    """Whether the covariance needs more than the Hessian. AIC under weights does too."""
    return not request.covariance.info.trusts_the_model or data.info.has_sampling_weights
