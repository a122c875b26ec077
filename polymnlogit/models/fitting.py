"""Running a fit of the multinomial logit, and telling the user what happened."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from statsmodels.tools.sm_exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    PrecisionWarning,
)

from polymnlogit.common.arrays import Array
from polymnlogit.common.limits import MAX_PARAMETERS
from polymnlogit.common.messages import Cautions
from polymnlogit.covariance.base import (
    Covariance,
    CovarianceInfo,
    EstimatingEquations,
    Nonrobust,
    Replicate,
)
from polymnlogit.execution.progress import progress
from polymnlogit.inference.estimate import Estimate
from polymnlogit.inference.logit import LogitFit, loss_of
from polymnlogit.models.options import Options
from polymnlogit.numerics.likelihood.likelihood import Softmax, row_scores
from polymnlogit.numerics.linear import (
    all_finite,
    as_dense,
    has_dense_route,
    require_dense,
    triangular_root,
)
from polymnlogit.numerics.optimize.controls import Controls
from polymnlogit.numerics.optimize.newton import Iteration
from polymnlogit.numerics.separation.conclusion import SolverResult, rounding_error
from polymnlogit.numerics.solvers.maximize import maximize
from polymnlogit.parameters.identification import (
    describe_omitted,
    unseen_combinations,
)
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.parameters.specification import Structure
from polymnlogit.penalties.base import Penalty, Problem, Solved
from polymnlogit.penalties.firth import Firth
from polymnlogit.postestimation.separation.warning import announce, remedies_for
from polymnlogit.training.data import ModelState, TrainingData

# Rounding that can move a probability by more than this is worth a warning.
_NOTICEABLE = 1e-6
# Residuals below this, on the probability scale, are what the solver left and not the data.
_LEAST_RESIDUAL = 1e-9
_NO_RESIDUAL_VARIATION = (
    "some robust standard errors cannot be estimated, and are NaN: the model fits each row or "
    "cluster exactly, as with a dummy for each. Use fewer terms, or cov_type='nonrobust'"
)
# Rows of a cell that lacks a class all have the same tiny residual, in any resample too.
_ROBUST_UNDER_SEPARATION = (
    "the data are separated, so robust, survey and bootstrap errors are far too small for the "
    "coefficients that only Firth's penalty keeps finite (results.separation names them). Merge "
    "the sparse levels or classes, or judge those coefficients with cov_type='nonrobust'"
)


_BEYOND_THE_LIMIT = CovarianceInfo(
    Nonrobust.kind,
    "none",
    notes=(f"With more than {MAX_PARAMETERS:,} coefficients there are no standard errors.",),
)


@dataclass(frozen=True)
class Request:
    """The arguments of `fit`, checked."""

    method: str
    options: Options
    penalty: Penalty
    covariance: Covariance
    start: Array | None  # the features' coefficients
    callback: Callable[[Array], Any] | None


def fit(model: ModelState[Structure], request: Request) -> LogitFit:
    """Solve, warn, and compute the covariance."""
    data, cautions = model.data, Cautions()
    parameters = request.penalty.parameter_map(data, model.specification)
    if parameters.omitted:
        cautions.warn(describe_omitted(data.info.design, parameters), CollinearityWarning)

    # Ridge and the lasso go without errors beyond the limit, so they are not refused.
    gives_errors = request.penalty.bayesian or not request.penalty.shrinks
    if gives_errors and _needs_scores(data, request):
        remedy = "Use cov_type='nonrobust' without weights=; freq_weights and var_weights will do"
        require_dense(parameters.size, "this covariance", remedy)

    loss, options = loss_of(data, parameters), request.options
    start = None if request.start is None else parameters.point_of(request.start)
    with progress("Fitting", options.disp) as advance:
        report = partial(_show, advance, request.callback, parameters)
        controls = Controls(request.method, options.tol, options.maxiter, report)
        problem = Problem(data, model.specification, parameters, loss, start, controls, cautions)
        solved = request.penalty.solve(problem)
    parameters = solved.parameters or parameters
    _report(loss, solved.result, request, cautions)

    estimate, covariance = _estimate(problem, solved, request)
    if isinstance(solved.penalty, Firth) and not covariance.trusts_the_model:
        existence = maximize(loss).existence
        if existence is not None and existence.kind in ("complete", "quasi-complete"):
            cautions.warn(_ROBUST_UNDER_SEPARATION)
    if estimate.floor is not None:
        unknown = np.isnan(estimate.linear_errors(parameters.jacobian))
        if (unknown & ~estimate.diverges(parameters.jacobian)).any():
            cautions.warn(_NO_RESIDUAL_VARIATION)
    return LogitFit(
        parameters=parameters,
        result=solved.result,
        estimate=estimate,
        totals=loss.totals,
        method=request.method,
        penalty=solved.penalty,
        covariance=covariance,
        cautions=cautions.texts,
        unseen=unseen_combinations(data) if parameters.omitted else None,
    )


def _show(
    advance: Callable[[str], None],
    callback: Callable[[Array], Any] | None,
    parameters: ParameterMap,
    iteration: Iteration,
) -> None:
    advance(f"log-likelihood {-iteration.value:.8g}")
    if callback is not None:
        callback(parameters.reported(iteration.point))


def _estimate(
    problem: Problem, solved: Solved, request: Request
) -> tuple[Estimate, CovarianceInfo]:
    result, loss = solved.result, problem.loss
    if not solved.penalty.has_errors:
        return Estimate(result.point, result.cov_root), CovarianceInfo(Nonrobust.kind, "none")
    if result.cov_root.shape[0] != len(result.point):  # the solver left it for its first use
        if not has_dense_route(problem.parameters.size):
            return Estimate(result.point, result.cov_root), _BEYOND_THE_LIMIT
        if request.covariance.info.trusts_the_model and _can_wait(problem.data):
            return Estimate(result.point, result.cov_root), request.covariance.info
        root = solved.penalty.deferred_root(problem.data, problem.parameters, loss, result.point)
        result = replace(result, cov_root=root)
    cone = result.existence and result.existence.cone
    if _needs_scores(problem.data, request):
        result = replace(result, cov_root=as_dense(result.cov_root))
    equations = EstimatingEquations(
        problem.data,
        partial(row_scores, loss.coefficient_map, result.point),
        result.cov_root,
        _Refit(problem, solved) if result.converged else None,
        result.point,
        request.options.disp,
    )
    root, info = request.covariance.compute(equations)
    if solved.penalty.bayesian and info.trusts_the_model:
        info = replace(info, label="Bayesian")
    elif solved.bias_root is not None:
        root = np.hstack([root, solved.bias_root()])  # a robust covariance leaves out the bias
    floor = None
    if not info.trusts_the_model:
        floor = result.cov_root * (_LEAST_RESIDUAL * math.sqrt(loss.mass / problem.data.info.nobs))
    return Estimate(result.point, root, cone.basis if cone else None, floor), info


def _needs_scores(data: TrainingData, request: Request) -> bool:
    """Whether the covariance needs more than the Hessian. AIC under weights does too."""
    return not request.covariance.info.trusts_the_model or data.info.has_sampling_weights


def _can_wait(data: TrainingData) -> bool:
    """Whether the covariance may be computed later. AIC under weights needs it now."""
    return data.in_memory and not data.info.has_sampling_weights


@dataclass(frozen=True)
class _Refit:
    """From the estimate and its Hessian, with the penalty as the fit settled it."""

    problem: Problem
    solved: Solved

    @cached_property
    def _controls(self) -> Controls:
        root = self.solved.result.cov_root
        square = root.shape == (self.problem.loss.size,) * 2 and not sparse.issparse(root)
        return Controls(nearby_root=triangular_root(np.linalg.inv(root)) if square else None)

    def __call__(self, factors: Array, accuracy: float | None) -> Replicate:
        if not factors.any():
            return Replicate(None, "have no rows")
        loss, start = self.problem.loss.reweighted(factors), self.solved.result.point
        if not loss.totals.class_totals.all():
            return Replicate(None, "lose a class")
        # The decrement is the squared distance from the minimum, in standard errors.
        tol = (
            None if accuracy is None else accuracy**2 / max(loss.mass, self.problem.data.info.nobs)
        )
        controls = replace(self._controls, tol=tol)
        again = replace(
            self.problem, loss=loss, start=start, controls=controls, cautions=Cautions()
        )
        result = self.solved.penalty.solve(again).result
        if result.converged:
            return Replicate(result.point)
        if result.existence is None or result.existence.exists:
            return Replicate(None, "do not converge")
        return Replicate(None, "are separated or lose a level")


def _report(loss: Softmax, result: SolverResult, request: Request, cautions: Cautions) -> None:
    """Warn of what went wrong. The solvers themselves never do."""
    kind = "none" if result.existence is None else result.existence.kind
    remedies = request.penalty.remedies or remedies_for(result.existence)
    announce(kind, request.options.on_separation, remedies)
    if kind in ("complete", "undetermined"):  # there is no estimate to fall short of
        return
    if not result.at_supremum:
        cautions.warn(
            f"the fit did not converge in {len(result.history) - 1} iterations, so the estimates "
            f"and their errors are not reliable. {_remedy(result, request)}",
            ConvergenceWarning,
        )
    error = rounding_error(loss, result.point)
    singular = request.penalty.has_errors and not all_finite(result.cov_root)
    if error > _NOTICEABLE or singular:
        cautions.warn(
            f"precision has run out: rounding may move probabilities by {min(error, 1):.0e}, and "
            "coefficients by more. Lower the degree, or transform long-tailed variables",
            PrecisionWarning,
        )


def _remedy(result: SolverResult, request: Request) -> str:
    remedy = "Lower the degree, transform long-tailed variables, or use penalty='ridge'"
    if result.stop == "maxiter":
        remedy = "Raise maxiter"
    elif request.options.tol is not None:
        remedy = "Leave tol at its default"
    return remedy if request.method == "newton" else f"{remedy}, or use method='newton'"
