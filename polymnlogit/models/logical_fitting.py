"""Running a fit of a logical model, and telling the user what happened."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag
from statsmodels.tools.sm_exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    PerfectSeparationError,
)

from polymnlogit.design.identification import describe_omitted, identified_map
from polymnlogit.design.notices import listing, warn
from polymnlogit.design.parameters import ParameterMap
from polymnlogit.design.sample import Sample
from polymnlogit.execution.progress import progress
from polymnlogit.execution.rows import LocalRows
from polymnlogit.inference import covariance
from polymnlogit.inference.estimate import Estimate
from polymnlogit.models import logical_gates
from polymnlogit.models.fitting import Options
from polymnlogit.models.saving import stored_as
from polymnlogit.models.separation import SeparationWarning
from polymnlogit.numerics import logical_search
from polymnlogit.numerics.blocks import Array
from polymnlogit.numerics.existence import Verdict
from polymnlogit.numerics.logical import LogicalError
from polymnlogit.numerics.maximum import Maximum, maximize
from polymnlogit.numerics.softmax import Softmax

if TYPE_CHECKING:
    from polymnlogit.models.logical import LogicalLogit

# Starts are compared on about this many rows, which is plenty to tell one minimum from another.
_SCREEN_ROWS = 10_000
_MAXITER, _STARTS = 500, 8


@stored_as("Gate")
@dataclass(frozen=True)
class Gate:
    parameters: ParameterMap  # of the exponents (0, q)
    verdict: Verdict | None = None  # None unless the fit is convex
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
    cov_type: str
    n_groups: int | None
    cautions: tuple[str, ...]


@dataclass(frozen=True)
class _Optimum:
    gates: tuple[Gate, ...]
    estimate: Estimate  # with the inverse Hessian for its covariance
    history: Array
    exhausted: bool  # whether it stopped before the objective did
    n_starts: int | None = None


def basis_of(gates: Sequence[Gate]) -> Array:
    """(gates, features, parameters): from all free parameters to the features' coefficients."""
    parts = [gate.parameters.working.change(np.eye(gate.parameters.size))[1] for gate in gates]
    return block_diag(*parts).reshape(len(parts), len(parts[0]), -1)


def fit(
    model: LogicalLogit,
    normalize: bool,
    options: Options,
    n_starts: int | None,
    rng: Any,
    cov_type: Any,
    cov_kwds: Any,
) -> LogicalFit:
    sample, rules = model._sample, model._rules
    if n_starts is not None and not (isinstance(n_starts, Integral) and n_starts >= 1):
        raise ValueError(f"n_starts is {n_starts!r}; give a whole number of at least 1")
    # Scores that do not sum to 1 are no likelihood, and its inverse Hessian no covariance.
    robust = sample.facts.has_sampling_weights or not (normalize or rules.partition)
    request = covariance.read_request(cov_type, cov_kwds, robust)
    if rules.convex and (rules.partition or not normalize):
        optimum = _fit_gates(model, options)
    else:
        optimum = _search(model, normalize, options, n_starts, np.random.default_rng(rng))
    cautions, converged = _report(model, optimum, normalize, options)

    point, cone = optimum.estimate.point, optimum.estimate.cone
    error = LogicalError(sample.blocks, rules.cases, basis_of(optimum.gates), normalize=normalize)
    scores = partial(error.row_gradients, point)
    factor, n_groups = covariance.sandwich(
        request, sample, scores, optimum.estimate.factor, len(point)
    )
    return LogicalFit(
        optimum.gates,
        Estimate(point, factor, cone),
        normalize,
        error.value(point) * error.mass,
        optimum.history,
        converged,
        optimum.n_starts,
        request.kind,
        n_groups,
        tuple(cautions),
    )


def _gate_map(sample: Sample, side: int) -> ParameterMap:
    return identified_map(sample, 2, [(1, at) for at in sample.facts.design.side_columns(side)])


def _fit_gates(model: LogicalLogit, options: Options) -> _Optimum:
    """The convex fit, whose error is a sum of one binary logit's for each gate."""
    gates: list[Gate] = []
    maxima: list[Maximum] = []
    with progress("Fitting", options.disp, total=len(model.gates), unit="gate") as advance:
        for at, side in enumerate(model._specification.sides):
            sample = model._gate_model(at)._sample
            parameters = _gate_map(sample, side)
            objective = Softmax(sample.blocks, parameters.working)
            maxima.append(maximize(objective, tol=options.tol, maxiter=options.maxiter))
            gates.append(Gate(parameters, maxima[-1].verdict, sample.facts.n_rows))
            advance(model.gates[at])
    cones = [
        gate.verdict.cone.basis
        if gate.verdict and gate.verdict.cone
        else np.empty((gate.parameters.size, 0))
        for gate in gates
    ]
    cone = block_diag(*cones)
    point = np.concatenate([maximum.point for maximum in maxima])
    factor = block_diag(*(maximum.factor for maximum in maxima))
    # A gate that has stopped keeps its last values while the others go on.
    steps = np.arange(max(len(maximum.history) for maximum in maxima))
    history = np.sum([m.history[:, :2].take(steps, axis=0, mode="clip") for m in maxima], axis=0)
    exhausted = any(not m.converged and m.verdict and m.verdict.kind == "none" for m in maxima)
    estimate = Estimate(point, factor, cone if cone.size else None)
    return _Optimum(tuple(gates), estimate, history, exhausted)


def _search(
    model: LogicalLogit,
    normalize: bool,
    options: Options,
    n_starts: int | None,
    rng: np.random.Generator,
) -> _Optimum:
    sample, rules = model._sample, model._rules
    gates = tuple(Gate(_gate_map(sample, side)) for side in model._specification.sides)
    error_on = partial(LogicalError, cases=rules.cases, basis=basis_of(gates), normalize=normalize)
    screen = error = error_on(sample.blocks)
    if sample.facts.n_rows > 2 * _SCREEN_ROWS:
        screen = error_on(LocalRows(sample.blocks.sample(_SCREEN_ROWS / sample.facts.n_rows)))
    starts = []
    if rules.convex:
        convex = _fit_gates(model, Options(disp=False))
        starts.append(_same_point(convex, gates))
        # A separated gate is saturated, and may leave the descent no slope to follow.
        n_starts = n_starts or (1 if convex.estimate.cone is None else None)
    starts += logical_search.random_starts(error, (n_starts or _STARTS) - len(starts), rng)
    with progress("Fitting", options.disp) as advance:
        found = logical_search.search(
            error,
            screen,
            starts,
            tol=logical_search.TOLERANCE if options.tol is None else options.tol,
            maxiter=_MAXITER if options.maxiter is None else options.maxiter,
            advance=lambda value: advance(f"objective {value * error.mass:.8g}"),
        )
    lost = np.repeat(found.undetermined, [gate.parameters.size for gate in gates])
    cone = np.eye(len(lost))[:, lost] if lost.any() else None
    estimate = Estimate(found.point, found.factor, cone)
    return _Optimum(gates, estimate, found.history, not found.converged, len(starts))


def _same_point(convex: _Optimum, gates: Sequence[Gate]) -> Array:
    """The convex fit in the parameters of `gates`, which may omit fewer columns."""
    coefficients = basis_of(convex.gates) @ convex.estimate.point
    pairs = zip(gates, coefficients, strict=True)
    return np.concatenate([gate.parameters.point_of(np.stack([0 * q, q])) for gate, q in pairs])


def _report(
    model: LogicalLogit, optimum: _Optimum, normalize: bool, options: Options
) -> tuple[list[str], bool]:
    """Warn of what went wrong. Returns the cautions for the summary, and whether it converged."""
    gates, cautions = dict(zip(model.gates, optimum.gates, strict=True)), []
    for name, gate in gates.items():
        if gate.parameters.omitted:
            cautions.append(
                f"in gate {name}, {describe_omitted(model._facts.design, gate.parameters)}"
            )
            warn(cautions[-1], CollinearityWarning)
    if optimum.exhausted:
        cautions.append(
            f"the fit did not converge in {len(optimum.history) - 1} iterations, so the estimates "
            "and their errors are not reliable. Raise maxiter, or simplify the gates"
        )
        warn(cautions[-1], ConvergenceWarning)
    kinds = {name: gate.verdict.kind for name, gate in gates.items() if gate.verdict}
    one_sided = [] if normalize else model._rules.one_sided
    advice = logical_gates.one_sided_advice(one_sided) if one_sided else logical_gates.REMEDIES
    if separated := [f"gate {name!r} ({kind})" for name, kind in kinds.items() if kind != "none"]:
        message = (
            f"separation in {', '.join(separated)}: no finite estimate was found. "
            f"results.separation.summary() explains. {advice}"
        )
    elif optimum.estimate.cone is not None:
        owners = np.repeat(model.gates, [gate.parameters.size for gate in optimum.gates])
        lost = dict.fromkeys(owners[optimum.estimate.cone.any(axis=1)].tolist())
        message = (
            f"the data do not determine the coefficients of gate {listing(lost)}: the error is "
            "flat along them, as under separation or when the rules have more gates than the data "
            f"need. Predictions can still be used. {advice}"
        )
        cautions.append(message.removesuffix("."))
    else:
        return cautions, not optimum.exhausted
    if options.on_separation == "raise":
        raise PerfectSeparationError(message.replace(" results.separation.summary() explains.", ""))
    if options.on_separation == "warn":
        warn(message, SeparationWarning)
    return cautions, False
