"""Running a fit of the multinomial logit, and telling the user what happened."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from statsmodels.tools.sm_exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    PrecisionWarning,
)

from polymnlogit.design.identification import (
    describe_omitted,
    identified_map,
    moments_of,
    unseen_combinations,
)
from polymnlogit.design.notices import listing, warn
from polymnlogit.design.parameters import ParameterMap, build_map
from polymnlogit.design.sample import Sample
from polymnlogit.execution.progress import progress
from polymnlogit.inference import covariance
from polymnlogit.inference.estimate import Estimate
from polymnlogit.inference.ridge import ridge_terms
from polymnlogit.models.saving import stored_as
from polymnlogit.models.separation import announce, checked_policy
from polymnlogit.numerics.blocks import Array
from polymnlogit.numerics.maximum import Log, Maximum, maximize, rounding_error
from polymnlogit.numerics.newton import Iteration
from polymnlogit.numerics.other_solvers import METHODS, maximize_with
from polymnlogit.numerics.softmax import Softmax, Totals, row_scores

if TYPE_CHECKING:
    from polymnlogit.models.logit import PolyMNLogit

# Rounding that can move a probability by more than this is worth a warning.
_NOTICEABLE = 1e-6
# Residuals below this, on the probability scale, are what the solver left and not the data.
_LEAST_RESIDUAL = 1e-9
_NO_RESIDUAL_VARIATION = (
    "some robust standard errors cannot be estimated, and are NaN: the model fits each row or "
    "cluster exactly, as with a dummy for each. Use fewer terms, or cov_type='nonrobust'"
)


@dataclass(frozen=True)
class Options:
    method: str = "newton"
    maxiter: int | None = None
    tol: float | None = None
    penalty: str | None = None
    alpha: float | None = None
    standardize: bool = True
    on_separation: str = "warn"
    disp: bool | None = None
    callback: Callable[[Array], Any] | None = None

    def __post_init__(self) -> None:
        checked_policy(self.on_separation)
        if self.method not in ("newton", *METHODS):
            raise ValueError(
                f"method is {self.method!r}; choose among {listing(['newton', *METHODS])}"
            )
        if self.penalty not in (None, "firth", "ridge"):
            raise ValueError(f"penalty is {self.penalty!r}; choose 'firth', 'ridge' or None")
        if self.penalty == "firth" and self.method != "newton":
            raise ValueError("penalty='firth' has its own solver; leave method at 'newton'")
        if self.alpha is not None and self.penalty != "ridge":
            raise ValueError("alpha is the strength of the ridge penalty; pass penalty='ridge' too")
        if self.alpha is not None and not (
            isinstance(self.alpha, Real) and 0 < self.alpha < math.inf
        ):
            raise ValueError(f"alpha is {self.alpha!r}; give a positive number, or no penalty")
        if self.tol is not None and not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ValueError(f"tol is {self.tol!r}; give a small number such as 1e-12, or None")
        if self.maxiter is not None and not (
            isinstance(self.maxiter, Integral) and self.maxiter >= 0
        ):
            raise ValueError(f"maxiter is {self.maxiter!r}; give a whole number, or None")


@stored_as("LogitFit")
@dataclass(frozen=True)
class LogitFit:
    parameters: ParameterMap
    maximum: Maximum
    estimate: Estimate  # with the covariance that was asked for
    totals: Totals
    method: str
    penalty: str | None
    alpha: float | None
    standardize: bool
    cov_type: str
    n_groups: int | None
    cautions: tuple[str, ...]  # what was warned of, for the summary to repeat
    unseen: Array | None  # with omitted columns: the combinations of features that no row shows


def objective_of(model: PolyMNLogit, parameters: ParameterMap, **options: Any) -> Softmax:
    return Softmax(
        model._sample.blocks, parameters.working, moments_of(model._facts.design), **options
    )


def unpenalised_map(model: PolyMNLogit) -> ParameterMap:
    structure = model._specification
    return identified_map(model._sample, len(model.classes), structure.slots, structure.solved())


def fit(
    model: PolyMNLogit, options: Options, start_params: Any, cov_type: Any, cov_kwds: Any
) -> LogitFit:
    sample, structure = model._sample, model._specification
    request = covariance.read_request(cov_type, cov_kwds, sample.facts.has_sampling_weights)
    alpha = ridge = None
    if options.penalty == "ridge":
        alpha = 1.0 if options.alpha is None else float(options.alpha)
        parameters = build_map(
            sample.facts.design, len(model.classes), structure.slots, structure.solved()
        )
        ridge = ridge_terms(sample, parameters, alpha, options.standardize)
    else:
        parameters = unpenalised_map(model)
    cautions = []
    if parameters.omitted:
        cautions.append(describe_omitted(sample.facts.design, parameters))
        warn(cautions[-1], CollinearityWarning)

    objective = objective_of(model, parameters, ridge=ridge)
    start = None
    if start_params is not None:
        start = parameters.point_of(model._coefficients(start_params, "start_params"))
    maximum = _solve(objective, parameters, start, options)
    cautions += _report(objective, maximum, options)

    estimate, n_groups = _estimate(request, sample, objective, maximum)
    if estimate.floor is not None:
        unknown = np.isnan(estimate.linear_errors(parameters.jacobian))
        if (unknown & ~estimate.diverges(parameters.jacobian)).any():
            cautions.append(_NO_RESIDUAL_VARIATION)
            warn(cautions[-1])
    return LogitFit(
        parameters,
        maximum,
        estimate,
        objective.totals,
        options.method,
        options.penalty,
        alpha,
        bool(options.standardize),
        request.kind,
        n_groups,
        tuple(cautions),
        unseen_combinations(sample) if parameters.omitted else None,
    )


def _estimate(
    request: covariance.Request, sample: Sample, objective: Softmax, maximum: Maximum
) -> tuple[Estimate, int | None]:
    scores = partial(row_scores, objective.linear, maximum.point)
    factor, n_groups = covariance.sandwich(request, sample, scores, maximum.factor, objective.size)
    cone, floor = maximum.verdict and maximum.verdict.cone, None
    if request.kind != "nonrobust":
        floor = maximum.factor * (_LEAST_RESIDUAL * math.sqrt(objective.mass / sample.facts.nobs))
    return Estimate(maximum.point, factor, cone.basis if cone else None, floor), n_groups


def _solve(
    objective: Softmax, parameters: ParameterMap, start: Array | None, options: Options
) -> Maximum:
    with progress("Fitting", options.disp) as advance:

        def report(iteration: Iteration) -> None:
            advance(f"log-likelihood {-iteration.value:.8g}")
            if options.callback is not None:
                options.callback(parameters.reported(iteration.point))

        limits: Any = {"tol": options.tol, "maxiter": options.maxiter, "log": Log(report)}
        if options.method != "newton" and objective.size:
            return maximize_with(options.method, objective, start, **limits)
        return maximize(objective, start, use_firth=options.penalty == "firth", **limits)


def _report(objective: Softmax, maximum: Maximum, options: Options) -> list[str]:
    """Warn of what went wrong. The solvers themselves never do."""
    kind = "none" if maximum.verdict is None else maximum.verdict.kind
    announce(kind, options.on_separation)
    if kind in ("complete", "undetermined"):  # there is no estimate to fall short of
        return []
    cautions = []
    if not maximum.at_supremum:
        remedy = "Lower the degree, or look for outliers"
        if maximum.stop == "maxiter" or options.tol is not None:
            remedy = "Raise maxiter" if maximum.stop == "maxiter" else "Lower tol"
        cautions.append(
            f"the fit did not converge in {len(maximum.history) - 1} iterations, so the estimates "
            f"and their errors are not reliable. {remedy}"
            + (", or use method='newton'" if options.method != "newton" else "")
        )
        warn(cautions[-1], ConvergenceWarning)
    error = rounding_error(objective, maximum.point)
    if error > _NOTICEABLE or not np.isfinite(maximum.factor).all():
        cautions.append(
            f"precision has run out: rounding may move probabilities by {min(error, 1):.0e}, and "
            "coefficients by more. Lower the degree, or transform long-tailed variables"
        )
        warn(cautions[-1], PrecisionWarning)
    return cautions
