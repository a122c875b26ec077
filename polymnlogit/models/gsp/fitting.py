"""Running a fit of the GSP in an orthonormal basis, and telling the user what happened."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from statsmodels.tools.sm_exceptions import CollinearityWarning, ConvergenceWarning

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import Cautions
from polymnlogit.covariance.base import Covariance, CovarianceResult, EstimatingEquations
from polymnlogit.models import subclasses as shared
from polymnlogit.models.gsp import objective
from polymnlogit.models.gsp.costs import Cost
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.linear import inverse_root, triangular_root
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.numerics.optimize.nonconvex import Descent, covariance_root
from polymnlogit.parameters.identification import describe_omitted, identified_map
from polymnlogit.postestimation.separation.warning import SeparationWarning
from polymnlogit.training.data import TrainingData

_DIVERGED = (
    "the weights diverge: some subclass splits rows off perfectly or vanishes, so the cost has no "
    "minimum. The coefficients are where the fit stopped and have no standard errors, and "
    "predictions near 0 or 1 are overconfident. Use fewer subclasses or terms, or JNDDE"
)


class Problem:
    """The rows in an orthonormal basis for the columns that they identify, and the way back."""

    def __init__(self, data: TrainingData, subclasses: Subclasses, cost: Cost) -> None:
        self.data, self.n_classes = data, len(subclasses.counts)
        slots = shared.slots_of(data.info, subclasses)
        self.parameters = identified_map(data, len(subclasses), slots)
        rows = Block.concatenate(data.blocks.collect())
        width, rank = rows.n_features, self.parameters.size // (len(subclasses) - 1)
        kept = self.parameters.working.matrix[width : 2 * width, :rank].T  # alike in all subclasses
        mass = rows.weighted(rows.targets(self.n_classes)).sum(axis=0)
        self.total = mass.sum()
        inverse = inverse_root(triangular_root((rows.change(kept) * np.sqrt(mass / self.total)).T))
        self.basis = inverse.T @ kept
        self.back = np.kron(np.eye(len(subclasses) - 1), inverse)
        self.perceptron = objective.Perceptron(subclasses, cost, self._encode(rows))

    def _encode(self, block: Block) -> Block:
        return Block(block.change(self.basis), block.weighted(block.targets(self.n_classes)))

    def conclude(
        self, found: objective.Solution, unit: float, covariance: Covariance
    ) -> shared.SubclassFit:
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
        elif (computed := self._covariance(found.params, covariance)) is None:
            cautions.note(shared.SINGULAR_INFORMATION)
        cov_root = None if computed is None else self.back @ computed.root
        scale = self.total * unit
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
        )

    def _covariance(self, params: Array, covariance: Covariance) -> CovarianceResult | None:
        perceptron = self.perceptron
        hessian = perceptron.derivatives(params).hessian
        cov_root = covariance_root(hessian * self.total, perceptron.complete_information(params))
        if cov_root is None:
            return None

        def scores(block: Block) -> Array:
            return replace(perceptron, block=self._encode(block)).scores(params)

        return covariance.compute(EstimatingEquations(self.data, scores, cov_root))
