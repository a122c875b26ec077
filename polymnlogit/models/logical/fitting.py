"""Fitting a logical model, from several starts if need be, and telling the user what happened."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag, eigh
from statsmodels.tools.sm_exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    PerfectSeparationError,
)

from polymnlogit.common.arguments import generator
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import Cautions, listing, warn
from polymnlogit.execution.progress import progress
from polymnlogit.execution.rows import LocalRows
from polymnlogit.inference.record import Fit, likelihood_of
from polymnlogit.models.fitting import recorded
from polymnlogit.models.logical.family import Gates
from polymnlogit.models.logical.gates import REMEDIES, gate_model, joint_kind, one_sided_advice
from polymnlogit.models.logical.record import Gate, LogicalDetails, joined, method_in_words
from polymnlogit.models.logical.rules import Logic
from polymnlogit.models.options import Options, Request
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.covariance_root import DenseRoot
from polymnlogit.numerics.families.softmax import Softmax
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.likelihood.penalised import Criterion, Penalised
from polymnlogit.numerics.optimize.controls import Controls
from polymnlogit.numerics.optimize.nonconvex import stiffened
from polymnlogit.numerics.separation.conclusion import SolverResult, with_verdict
from polymnlogit.numerics.solvers.local import local_minimum
from polymnlogit.numerics.solvers.maximize import maximize
from polymnlogit.parameters.identification import describe_omitted, identified_map
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.parameters.specification import free_structure
from polymnlogit.penalties.base import Problem, Solved
from polymnlogit.postestimation.separation.warning import SeparationWarning
from polymnlogit.training.data import ModelState

_STARTS = 8
# A fit that is only the start of another stops at this gain a row.
_START_TOL = 1e-6
# A gate takes part in the flat directions if this share of one's squared length is in it.
_INVOLVED = 1e-4
# Starts are compared on about this many rows, which is plenty to tell one minimum from another.
_SCREEN_ROWS = 10_000
# Losses per unit of weight that differ by less than this belong to the same minimum.
_SAME = 1e-9


def fit_logical(
    family: Gates, n_starts: int | None, rng: Any, model: ModelState[Logic], request: Request
) -> Fit:
    """Gate by gate with a proof of existence, if the loss allows. Otherwise from several starts."""
    data, structure = model.data, free_structure(model.info.design, model.specification.right_sides)
    options, gates, count = request.options, tuple[Gate, ...](), None
    by_gate = family.has_one_minimum and not request.penalty.shrinks
    if by_gate:
        gates, result = _fit_each_gate(model, options)
        parameters = joined(gates)
    else:
        parameters = request.penalty.parameter_map(data, structure, family.n_exponents)
    loss = likelihood_of(family, data, parameters)
    start = None if request.start is None else parameters.point_of(request.start)
    problem = Problem(data, structure, parameters, loss, start, Controls(), Cautions())
    if by_gate:
        solved = Solved(result, request.penalty)
    else:
        with progress("Fitting", options.disp) as advance:
            controls = Controls(
                tol=options.tol,
                maxiter=options.maxiter,
                report=lambda iteration: advance(f"objective {iteration.value:.8g}"),
            )
            search = _Search(family, model, problem, controls, n_starts, generator(rng))
            solved = request.penalty.solve(replace(problem, search=search))
        count = None if family.has_one_minimum else len(search.starts)

    _report(family, gates, problem, solved.result, options)
    fit = recorded(problem, solved, replace(request, method=method_in_words(count)))
    return replace(fit, details=LogicalDetails(family.normalize, gates))


def _fit_each_gate(
    model: ModelState[Logic], options: Options
) -> tuple[tuple[Gate, ...], SolverResult]:
    """With rules of ANDs, the unnormalised loss is a sum of one binary logit's for each gate."""
    names, gates, results = model.specification.parsed.gates, [], []
    with progress("Fitting", options.disp, total=len(names), unit="gate") as advance:
        for at, side in enumerate(model.specification.right_sides):
            data = gate_model(model, at).data
            parameters = identified_map(data, 2, free_structure(data.info.design, [side]))
            loss = Likelihood(Softmax(2), data.blocks, parameters.working)
            results.append(maximize(loss, None, Controls(tol=options.tol, maxiter=options.maxiter)))
            gates.append(Gate(parameters, results[-1].existence, data.info.n_rows))
            advance(names[at])
    return tuple(gates), _side_by_side(results)


def _side_by_side(results: Sequence[SolverResult]) -> SolverResult:
    """The result of the sum of losses that share no parameter."""
    kinds = [result.existence.kind for result in results if result.existence]
    cones = [
        np.empty((len(r.point), 0)) if r.open_directions is None else r.open_directions
        for r in results
    ]
    flat, loss = block_diag(*cones), sum(result.loss for result in results)
    # A gate that has stopped keeps its last values while the others go on.
    steps = np.arange(max(len(result.history) for result in results))
    history = np.sum([r.history.take(steps, axis=0, mode="clip") for r in results], axis=0)
    ran_out = any(
        kind == "none" and not r.converged for kind, r in zip(kinds, results, strict=True)
    )
    together = SolverResult(
        point=np.concatenate([result.point for result in results]),
        loss=loss,
        value=loss,
        cov_root=DenseRoot(block_diag(*(result.cov_root.dense() for result in results))),
        converged=not ran_out,
        stop="maxiter" if ran_out else "converged",
        history=history,
        existence=None,
        at_supremum=not ran_out,
        flat=flat if flat.size else None,
    )
    return with_verdict(together, joint_kind(kinds))


@dataclass
class _Search:
    """A `Search`. It starts at the user's point, or the convex unnormalised fit; then at random."""

    family: Gates
    model: ModelState[Logic]
    problem: Problem
    controls: Controls
    n_starts: int | None
    rng: np.random.Generator
    starts: list[Array] = field(default_factory=list)

    def __call__(self, objective: Criterion, first: Array | None) -> SolverResult:
        self.starts = self.starts or self._make_starts(objective)
        if first is not None and first is self.problem.start and objective.is_penalised:
            first = _softened(objective, first, _gate_of_each_parameter(self.problem.parameters))
        starts = self.starts if first is None else [first, *self.starts[1:]]
        found = _best_of(objective, starts, self.controls)
        return found if found.flat is None else replace(found, flat=self._whole_gates(found.flat))

    def _make_starts(self, objective: Criterion) -> list[Array]:
        loss, starts, count = self.problem.loss, [], self.n_starts
        if self.family.has_one_minimum:
            return [loss.start()]
        if self.problem.start is not None:
            starts, count = [self.problem.start], count or 1
        elif self.family.rules.convex and isinstance(objective, Penalised):
            unnormalised = replace(loss, family=Gates(self.family.rules, normalize=False))
            convex = Penalised(unnormalised, objective.term)
            starts.append(local_minimum(convex, loss.start(), Controls(tol=_START_TOL)).point)
            count = count or 1
        elif self.family.rules.convex:
            gates, result = _fit_each_gate(self.model, Options(disp=False))
            coefficients = joined(gates).working.coefficients(result.point)
            starts.append(self.problem.parameters.point_of(coefficients))
            # A separated gate is saturated, and may leave the descent no slope to follow.
            count = count or (1 if result.flat is None else None)
        return starts + _random_starts(loss, (count or _STARTS) - len(starts), self.rng)

    def _whole_gates(self, flat: Array) -> Array:
        """A basis of all the parameters of each gate that takes part in the flat directions."""
        gate_of = _gate_of_each_parameter(self.problem.parameters)
        squared_lengths = (flat * (self.problem.loss.squared_change @ flat)).sum(axis=1)
        involved = np.bincount(gate_of, squared_lengths) > _INVOLVED
        return np.eye(len(gate_of))[:, involved[gate_of]]


def from_random_starts(loss: Likelihood, rng: np.random.Generator, controls: Controls) -> Array:
    """The best point that the usual number of random starts leads to."""
    return _best_of(loss, _random_starts(loss, _STARTS, rng), controls).point


def _softened(objective: Criterion, point: Array, gate_of: Array) -> Array:
    """Halve each gate for as long as that helps, which leaves its boundary in place.

    A separated fit's gates are very steep. From there a penalty would pull in the slopes and leave
    the intercepts, so that each gate ended up always on or always off.
    """
    for gate in np.unique(gate_of):
        halves = np.where(gate_of == gate, 0.5, 1)
        while objective.value(point * halves) < objective.value(point):
            point = point * halves
    return point


def _gate_of_each_parameter(parameters: ParameterMap) -> Array:
    _, width = parameters.working.shape
    return np.array(parameters.pivots) // width - 1


def _report(
    family: Gates, gates: Sequence[Gate], problem: Problem, result: SolverResult, options: Options
) -> None:
    """Warn of what went wrong."""
    names, parameters, cautions = family.rules.gates, problem.parameters, problem.cautions
    for exponent, name in enumerate(names, 1):
        if own := tuple(at for at in parameters.omitted if parameters.slots[at].cls == exponent):
            omitted = describe_omitted(problem.data.info.design, replace(parameters, omitted=own))
            cautions.warn(f"in gate {name}, {omitted}", CollinearityWarning)
    if not result.at_supremum:
        cautions.warn(
            f"the fit did not converge in {len(result.history) - 1} iterations, so the estimates "
            "and their errors are not reliable. Raise maxiter, or simplify the gates",
            ConvergenceWarning,
        )

    one_sided = [] if family.normalize else family.rules.one_sided
    advice = one_sided_advice(one_sided) if one_sided else REMEDIES
    kinds = {name: g.existence.kind for name, g in zip(names, gates, strict=False) if g.existence}
    if separated := [f"gate {name!r} ({kind})" for name, kind in kinds.items() if kind != "none"]:
        message = (
            f"separation in {', '.join(separated)}: no finite estimate was found. "
            f"results.separation.summary() explains. {advice}"
        )
    elif result.flat is not None:
        owners = np.unique(_gate_of_each_parameter(parameters)[result.flat.any(axis=1)])
        lost = [names[at] for at in owners]
        message = (
            f"the data do not determine the coefficients of gate {listing(lost)}: the error is "
            "flat along them, as under separation or when the rules have more gates than the data "
            f"need. Predictions can still be used. {advice}"
        )
        cautions.note(message.removesuffix("."))
    else:
        return
    if options.on_separation == "raise":
        raise PerfectSeparationError(message.replace(" results.separation.summary() explains.", ""))
    if options.on_separation == "warn":
        warn(message, SeparationWarning)


def _random_starts(loss: Likelihood, count: int, rng: np.random.Generator) -> list[Array]:
    """Points at which each gate's exponent has a root mean square of about 1."""
    sizes, axes = eigh(stiffened(loss.squared_change / loss.mass))
    n_gates = loss.family.n_exponents - 1
    scales = np.sqrt(n_gates / len(sizes) / np.maximum(sizes, 1e-16 * sizes[-1]))
    return [axes @ (scales * rng.standard_normal(len(sizes))) for _ in range(count)]


def _best_of(objective: Criterion, starts: Sequence[Array], controls: Controls) -> SolverResult:
    """Descend from each start, and keep the first of the best.

    Large data try the starts on some of the rows. The best end there is then a start for all,
    unless it has diverged: a few rows may be separated when all are not.
    """
    if len(starts) == 1:
        return local_minimum(objective, starts[0], controls)
    screen, least = _on_fewer_rows(objective), np.inf
    for start in starts:
        found = local_minimum(screen, start, controls)
        if (value := objective.value(found.point) / objective.mass) < least - _SAME:
            least, best, origin = value, found, start
        if least < _SAME:  # The loss is never negative, so this cannot be bettered.
            break
    if screen is objective:
        return best
    return local_minimum(objective, best.point if best.flat is None else origin, controls)


def _on_fewer_rows(objective: Criterion) -> Criterion:
    loss = objective.likelihood
    if loss.totals.n_rows <= 2 * _SCREEN_ROWS:
        return objective
    rows = LocalRows[Block](loss.rows.sample(_SCREEN_ROWS / loss.totals.n_rows))
    return objective.on_rows(rows, loss.on_rows(rows).mass / loss.mass)
