"""Running a fit of the GSP in an orthonormal basis, and telling the user what happened."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from statsmodels.tools.sm_exceptions import CollinearityWarning, ConvergenceWarning

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import Cautions
from polymnlogit.covariance.base import Covariance, CovarianceResult, EstimatingEquations
from polymnlogit.models import subclasses as shared
from polymnlogit.models.gsp import objective
from polymnlogit.models.gsp.costs import Cost, cross_entropy
from polymnlogit.models.options import Search
from polymnlogit.models.ridge import RidgeRequest
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import block_totals
from polymnlogit.numerics.linear import inverse_root, triangular_root
from polymnlogit.numerics.mixtures.sizes import choose_subclasses, most_subclasses
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.numerics.optimize.nonconvex import MAX_PARAMETERS, Descent, covariance_root
from polymnlogit.parameters.identification import describe_omitted, identified_map
from polymnlogit.parameters.map import build_map
from polymnlogit.penalties.ridge.not_convex import FIRST_STRENGTH, Ridged, RidgeTerm, tune_strength
from polymnlogit.penalties.ridge.penalty import ridge_term
from polymnlogit.postestimation.separation.warning import SeparationWarning
from polymnlogit.training.data import TrainingData

_DIVERGED = (
    "the weights diverge: some subclass splits rows off perfectly or vanishes, so the cost has no "
    "minimum. The coefficients are where the fit stopped and have no standard errors, and "
    "predictions near 0 or 1 are overconfident. Use penalty='ridge', or fewer subclasses or terms"
)


# The fits by which subclasses and a strength are chosen stop at this gain a row.
_ROUGH_TOL = 1e-7


@dataclass(frozen=True)
class Request:
    """The arguments of `fit`, checked. `unit` is the factor that was taken out of the cost."""

    cost: Cost
    unit: float
    ridge: RidgeRequest | None
    search: Search
    rng: np.random.Generator
    advance: Callable[[float], None]


def choose(data: TrainingData, request: Request) -> tuple[Subclasses, Array]:
    """The subclasses of least BIC under the cross-entropy, and their fit's parameters."""
    search = replace(request.search, tol=max(request.search.tol, _ROUGH_TOL))
    request = replace(request, cost=cross_entropy, unit=1.0, search=search)
    charge, least = np.log(data.sample_size), np.inf

    def judged(subclasses: Subclasses) -> tuple[float, Array]:
        nonlocal least
        problem = Problem(data, subclasses, request)
        bic = charge * problem.parameters.size
        if bic >= least:  # not even a perfect fit would pay for so many parameters
            return np.inf, np.empty(0)
        params = problem.solve().params
        bic += 2 * problem.total * problem.perceptron.value(params)
        least = min(least, bic)
        return bic, params

    totals = data.blocks.map_reduce(partial(block_totals, len(data.info.outcome.classes)))
    room = 1 + MAX_PARAMETERS // len(data.info.design.side_columns(0))
    return choose_subclasses(judged, most_subclasses(totals.class_totals, room))


class Problem:
    """The rows in an orthonormal basis for the columns that they identify, and the way back.

    A ridge identifies every column, and counts among the rows that make the basis.
    """

    def __init__(self, data: TrainingData, subclasses: Subclasses, request: Request) -> None:
        self.data, self.request, self.n_classes = data, request, len(subclasses.counts)
        slots, count = shared.slots_of(data.info, subclasses), len(subclasses)
        if request.ridge:
            self.parameters = build_map(data.info.design, count, slots)
        else:
            self.parameters = identified_map(data, count, slots)
        rows = Block.concatenate(data.blocks.collect())
        width, rank = rows.n_features, self.parameters.size // (count - 1)
        kept = self.parameters.working.matrix[width : 2 * width, :rank].T  # alike in all subclasses
        mass = rows.weighted(rows.targets(self.n_classes)).sum(axis=0)
        self.total = mass.sum()
        design, ridge = (rows.change(kept) * np.sqrt(mass / self.total)).T, None
        if request.ridge:
            ridge = ridge_term(data, self.parameters, standardize=True).matrix
            design = np.vstack([design, ridge[:, :rank] / np.sqrt(self.total)])
            # The intercepts within a class are pulled together, or a spare one would run to -inf.
            owner, means = subclasses.owner, kept @ rows.gradient(mass / self.total)
            within = np.eye(count) - (owner[:, None] == owner) / np.take(subclasses.counts, owner)
            ridge = np.vstack([ridge, np.kron(within[within.any(axis=1), 1:], means)])
        inverse = inverse_root(triangular_root(design))
        self.basis = inverse.T @ kept
        self.back = np.kron(np.eye(count - 1), inverse)
        self._ridge_rows = None if ridge is None else ridge @ self.back
        self.perceptron = objective.Perceptron(subclasses, request.cost, self._encode(rows))

    def solve(self, pilot: Array | None = None) -> objective.Solution:
        """The best of the starts, at the strength that was given or that the best one chooses."""
        request, search, ridge = self.request, self.request.search, None
        fit = partial(
            objective.fit,
            self.perceptron,
            search.n_starts,
            request.rng,
            maxiter=search.maxiter,
            advance=request.advance,
        )
        if request.ridge and self._ridge_rows is not None:
            strength = request.ridge.alpha or FIRST_STRENGTH
            ridge = RidgeTerm(self._ridge_rows, self.total * request.unit, strength)
            if request.ridge.alpha is None:
                first = fit(tol=_ROUGH_TOL, ridge=ridge, pilot=pilot)
                convex = len(self.perceptron.subclasses) == self.n_classes
                ridge, pilot = tune_strength(self.perceptron, ridge, first.params, convex=convex)
        return fit(tol=search.tol, ridge=ridge, pilot=pilot)

    def _encode(self, block: Block) -> Block:
        return Block(block.change(self.basis), block.weighted(block.targets(self.n_classes)))

    def conclude(self, found: objective.Solution, covariance: Covariance) -> shared.SubclassFit:
        """The fit in the model's parameters, with its covariance. This warns of what went wrong."""
        cautions, computed = Cautions(), None
        if self.parameters.omitted:
            cautions.warn(
                describe_omitted(self.data.info.design, self.parameters), CollinearityWarning
            )
        if found.diverged:
            cautions.warn(_DIVERGED, SeparationWarning)
        elif not found.descent.converged:
            cautions.warn(shared.not_converged(found.descent), ConvergenceWarning)
        elif (computed := self._covariance(found, covariance)) is None:
            cautions.note(shared.SINGULAR_INFORMATION)
        if self.request.ridge:
            cautions.note(self.request.ridge.note)
        cov_root = None if computed is None else self.back @ computed.root
        scale = self.total * self.request.unit
        return shared.SubclassFit(
            self.parameters,
            shared.estimate_of(self.back @ found.params, cov_root),
            Descent(
                "diverged" if found.diverged else found.descent.reason,
                found.descent.history * [scale, scale, 1],
            ),
            found.costs * scale,
            found.agreeing,
            covariance.info if computed is None else computed.info,
            cautions.texts,
            self.perceptron.subclasses,
            "ridge" if found.ridge else None,
            found.ridge.value(found.params) * scale if found.ridge else 0.0,
        )

    def _covariance(
        self, found: objective.Solution, covariance: Covariance
    ) -> CovarianceResult | None:
        perceptron, params = self.perceptron, found.params
        hessian = Ridged(perceptron, found.ridge).derivatives(params).hessian
        complete = perceptron.complete_information(params)
        complete += found.ridge.hessian if found.ridge else 0.0
        cov_root = covariance_root(hessian * self.total, complete)
        if cov_root is None:
            return None

        def scores(block: Block) -> Array:
            return replace(perceptron, block=self._encode(block)).scores(params)

        return covariance.compute(EstimatingEquations(self.data, scores, cov_root))
