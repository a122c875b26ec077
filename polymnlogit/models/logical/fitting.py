"""Running a fit of a logical model, and telling the user what happened."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from statsmodels.tools.sm_exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    PerfectSeparationError,
)

from polymnlogit.common.arguments import generator
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import Cautions, listing, warn
from polymnlogit.covariance.base import Covariance, CovarianceInfo, EstimatingEquations
from polymnlogit.execution.progress import progress
from polymnlogit.execution.rows import LocalRows
from polymnlogit.inference.estimate import Estimate
from polymnlogit.models.logical import search
from polymnlogit.models.logical.gates import REMEDIES, gate_model, one_sided_advice
from polymnlogit.models.logical.objective import LogicalError
from polymnlogit.models.logical.specification import Logic
from polymnlogit.models.options import Options
from polymnlogit.models.ridge import RidgeRequest
from polymnlogit.numerics.likelihood.likelihood import Softmax
from polymnlogit.numerics.optimize.controls import Controls
from polymnlogit.numerics.optimize.nonconvex import minimize
from polymnlogit.numerics.separation.conclusion import SolverResult
from polymnlogit.numerics.separation.existence import Existence
from polymnlogit.numerics.solvers.maximize import maximize
from polymnlogit.parameters.identification import describe_omitted, identified_map
from polymnlogit.parameters.map import ParameterMap, Slot, build_map
from polymnlogit.penalties.ridge.not_convex import FIRST_STRENGTH, Ridged, RidgeTerm, tune_strength
from polymnlogit.penalties.ridge.penalty import ridge_term
from polymnlogit.postestimation.separation.warning import SeparationWarning
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import ModelState, TrainingData

# Starts are compared on about this many rows, which is plenty to tell one minimum from another.
_SCREEN_ROWS = 10_000
_MAXITER, _STARTS = 500, 8
# A fit that is only the start of another stops at this gain a row.
_START_TOL = 1e-6


@stored_as("Gate")
@dataclass(frozen=True)
class Gate:
    parameters: ParameterMap  # of the exponents (0, q)
    existence: Existence | None = None  # None unless the fit is convex
    n_rows: int = 0  # that the verdict is about


@stored_as("LogicalFit")
@dataclass(frozen=True)
class LogicalFit:
    gates: tuple[Gate, ...]
    estimate: Estimate  # of all gates' free parameters, one gate after another
    normalize: bool
    objective: float
    history: Array  # (iterations + 1, 2): objective, decrement
    converged: bool
    n_starts: int | None  # None for the convex fit
    covariance: CovarianceInfo
    cautions: tuple[str, ...]
    alpha: float | None = None  # of a ridge penalty


@dataclass(frozen=True)
class Request:
    """The arguments of `fit`, checked."""

    normalize: bool
    options: Options
    ridge: RidgeRequest | None
    covariance: Covariance
    n_starts: int | None
    rng: Any


@dataclass(frozen=True)
class _Optimum:
    gates: tuple[Gate, ...]
    estimate: Estimate  # with the inverse Hessian for its covariance
    history: Array
    exhausted: bool  # whether it stopped before the objective did
    n_starts: int | None = None
    ridge: RidgeTerm | None = None


def basis_of(gates: Sequence[Gate]) -> Array:
    """(gates, features, parameters): from all free parameters to the features' coefficients."""
    parts = [gate.parameters.working.change(np.eye(gate.parameters.size))[1] for gate in gates]
    return block_diag(*parts).reshape(len(parts), len(parts[0]), -1)


def fit(model: ModelState[Logic], request: Request) -> LogicalFit:
    data, rules, normalize = model.data, model.specification.parsed, request.normalize
    if _is_convex(model, normalize) and not request.ridge:
        optimum = _fit_gates(model, request.options)
    else:
        optimum = _search(model, request)
    cautions, converged = _report(model, optimum, normalize, request.options)
    if request.ridge:
        cautions.note(request.ridge.note)

    point, cone = optimum.estimate.point, optimum.estimate.cone
    error = LogicalError(data.blocks, rules.cases, basis_of(optimum.gates), normalize=normalize)
    scores = partial(error.row_gradients, point)
    cov_root, described = request.covariance.compute(
        EstimatingEquations(data, scores, optimum.estimate.cov_root)
    )
    return LogicalFit(
        optimum.gates,
        Estimate(point, cov_root, cone),
        normalize,
        Ridged(error, optimum.ridge).value(point) * error.mass,
        optimum.history,
        converged,
        optimum.n_starts,
        described,
        cautions.texts,
        float(optimum.ridge.strength) if optimum.ridge else None,
    )


def _is_convex(model: ModelState[Logic], normalize: bool) -> bool:
    rules = model.specification.parsed
    return rules.convex and (rules.partition or not normalize)


def _gate_map(data: TrainingData, side: int, *, ridged: bool = False) -> ParameterMap:
    """A ridge identifies every column."""
    slots = [Slot(1, at) for at in data.info.design.side_columns(side)]
    return build_map(data.info.design, 2, slots) if ridged else identified_map(data, 2, slots)


def _fit_gates(model: ModelState[Logic], options: Options) -> _Optimum:
    """The convex fit, whose error is a sum of one binary logit's for each gate."""
    gates: list[Gate] = []
    results: list[SolverResult] = []
    with progress(
        "Fitting", options.disp, total=len(model.specification.parsed.gates), unit="gate"
    ) as advance:
        for at, side in enumerate(model.specification.right_sides):
            data = gate_model(model, at).data
            parameters = _gate_map(data, side)
            objective = Softmax(data.blocks, parameters.working)
            results.append(
                maximize(objective, controls=Controls(tol=options.tol, maxiter=options.maxiter))
            )
            gates.append(Gate(parameters, results[-1].existence, data.info.n_rows))
            advance(model.specification.parsed.gates[at])
    cones = [
        gate.existence.cone.basis
        if gate.existence and gate.existence.cone
        else np.empty((gate.parameters.size, 0))
        for gate in gates
    ]
    cone = block_diag(*cones)
    point = np.concatenate([result.point for result in results])
    cov_root = block_diag(*(result.cov_root for result in results))
    # A gate that has stopped keeps its last values while the others go on.
    steps = np.arange(max(len(result.history) for result in results))
    history = np.sum([m.history[:, :2].take(steps, axis=0, mode="clip") for m in results], axis=0)
    exhausted = any(not m.converged and m.existence and m.existence.kind == "none" for m in results)
    estimate = Estimate(point, cov_root, cone if cone.size else None)
    return _Optimum(tuple(gates), estimate, history, exhausted)


def _search(model: ModelState[Logic], request: Request) -> _Optimum:
    """The best local minimum of several starts. With a ridge, a convex error comes here too."""
    data, rules, options = model.data, model.specification.parsed, request.options
    sides, rng = model.specification.right_sides, generator(request.rng)
    gates = tuple(Gate(_gate_map(data, side, ridged=bool(request.ridge))) for side in sides)
    error_on = partial(
        LogicalError, cases=rules.cases, basis=basis_of(gates), normalize=request.normalize
    )
    screen = error = error_on(data.blocks)
    if data.info.n_rows > 2 * _SCREEN_ROWS:
        screen = error_on(LocalRows(data.blocks.sample(_SCREEN_ROWS / data.info.n_rows)))
    convex, n_starts, ridge = _is_convex(model, request.normalize), request.n_starts, None
    starts = []
    if request.ridge:
        rows = [ridge_term(data, gate.parameters, standardize=True).matrix for gate in gates]
        ridge = RidgeTerm(block_diag(*rows), error.mass, request.ridge.alpha or FIRST_STRENGTH)
        if rules.convex:
            unnormalised = Ridged(error_on(data.blocks, normalize=False), ridge)
            zero = np.zeros(len(ridge.hessian))
            starts.append(
                zero
                if convex
                else minimize(unnormalised, zero, tol=_START_TOL, maxiter=_MAXITER)[0]
            )
            n_starts = 1 if convex else n_starts or 1
    elif rules.convex:
        unpenalised = _fit_gates(model, Options(disp=False))
        starts.append(_same_point(unpenalised, gates))
        # A separated gate is saturated, and may leave the descent no slope to follow.
        n_starts = n_starts or (1 if unpenalised.estimate.cone is None else None)
    starts += search.random_starts(error, (n_starts or _STARTS) - len(starts), rng)
    with progress("Fitting", options.disp) as advance:
        descend = partial(
            search.search,
            error,
            screen,
            tol=search.TOLERANCE if options.tol is None else options.tol,
            maxiter=_MAXITER if options.maxiter is None else options.maxiter,
            advance=lambda value: advance(f"objective {value * error.mass:.8g}"),
        )
        found = descend(starts, ridge=ridge)
        if ridge and request.ridge and request.ridge.alpha is None:
            ridge, point = tune_strength(error, ridge, found.point, convex=convex)
            found = descend([point, *starts[1:]], ridge=ridge)
    lost = np.repeat(found.undetermined, [gate.parameters.size for gate in gates])
    cone = np.eye(len(lost))[:, lost] if lost.any() else None
    estimate, count = Estimate(found.point, found.cov_root, cone), None if convex else len(starts)
    return _Optimum(gates, estimate, found.history, not found.converged, count, ridge)


def _same_point(convex: _Optimum, gates: Sequence[Gate]) -> Array:
    """The convex fit in the parameters of `gates`, which may omit fewer columns."""
    coefficients = basis_of(convex.gates) @ convex.estimate.point
    pairs = zip(gates, coefficients, strict=True)
    return np.concatenate([gate.parameters.point_of(np.stack([0 * q, q])) for gate, q in pairs])


def _report(
    model: ModelState[Logic], optimum: _Optimum, normalize: bool, options: Options
) -> tuple[Cautions, bool]:
    """Warn of what went wrong. Returns the cautions for the summary, and whether it converged."""
    gates, cautions = (
        dict(zip(model.specification.parsed.gates, optimum.gates, strict=True)),
        Cautions(),
    )
    for name, gate in gates.items():
        if gate.parameters.omitted:
            cautions.warn(
                f"in gate {name}, {describe_omitted(model.info.design, gate.parameters)}",
                CollinearityWarning,
            )
    if optimum.exhausted:
        cautions.warn(
            f"the fit did not converge in {len(optimum.history) - 1} iterations, so the estimates "
            "and their errors are not reliable. Raise maxiter, or simplify the gates",
            ConvergenceWarning,
        )
    kinds = {name: gate.existence.kind for name, gate in gates.items() if gate.existence}
    one_sided = [] if normalize else model.specification.parsed.one_sided
    advice = one_sided_advice(one_sided) if one_sided else REMEDIES
    if separated := [f"gate {name!r} ({kind})" for name, kind in kinds.items() if kind != "none"]:
        message = (
            f"separation in {', '.join(separated)}: no finite estimate was found. "
            f"results.separation.summary() explains. {advice}"
        )
    elif optimum.estimate.cone is not None:
        owners = np.repeat(
            model.specification.parsed.gates, [gate.parameters.size for gate in optimum.gates]
        )
        lost = dict.fromkeys(owners[optimum.estimate.cone.any(axis=1)].tolist())
        message = (
            f"the data do not determine the coefficients of gate {listing(lost)}: the error is "
            "flat along them, as under separation or when the rules have more gates than the data "
            f"need. Predictions can still be used. {advice}"
        )
        cautions.note(message.removesuffix("."))
    else:
        return cautions, not optimum.exhausted
    if options.on_separation == "raise":
        raise PerfectSeparationError(message.replace(" results.separation.summary() explains.", ""))
    if options.on_separation == "warn":
        warn(message, SeparationWarning)
    return cautions, False
