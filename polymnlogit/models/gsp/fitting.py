"""Running a fit of the GSP, and telling the user what happened."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from statsmodels.tools.sm_exceptions import CollinearityWarning, ConvergenceWarning

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import Cautions
from polymnlogit.inference.record import Fit, likelihood_of
from polymnlogit.models.fitting import recorded
from polymnlogit.models.gsp.search import OrthonormalLoss, SubclassSearch, tied_for_best
from polymnlogit.models.old_formats import old_ridge
from polymnlogit.models.options import Request
from polymnlogit.models.subclasses import SINGULAR_INFORMATION, not_converged, subclass_structure
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.covariance_root import DenseRoot
from polymnlogit.numerics.linear import inverse_root, triangular_root
from polymnlogit.numerics.mixtures.perceptron import Perceptron
from polymnlogit.numerics.mixtures.sizes import choose_subclasses, most_subclasses
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.numerics.optimize.controls import Controls
from polymnlogit.numerics.optimize.nonconvex import (
    MAX_PARAMETERS,
    IndefiniteHessian,
    regular_inverse_root,
)
from polymnlogit.numerics.totals import block_totals
from polymnlogit.parameters.identification import describe_omitted
from polymnlogit.penalties.base import Penalty, Problem, Solved
from polymnlogit.penalties.ridge.penalty import ridge_term
from polymnlogit.postestimation.separation.warning import SeparationWarning
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import TrainingData

_DIVERGED = (
    "the weights diverge: some subclass splits rows off perfectly or vanishes, so the cost has no "
    "minimum. The coefficients are where the fit stopped and have no standard errors, and "
    "predictions near 0 or 1 are overconfident. Use penalty='ridge', or fewer subclasses or terms"
)
# The fits by which subclasses are chosen stop at this gain a row.
_ROUGH_TOL = 1e-7


@stored_as("GSPDetails")
@dataclass(frozen=True)
class GSPDetails:
    """What a GSP's fit saves beside the record that every family has."""

    subclasses: Subclasses | None  # release 1 kept them in the model alone
    agreeing: int  # starts that ended where the best one did
    cost: str
    shares: Array  # each subclass's mean probability


@stored_as("GSPFit")
def _from_format_2(core: Fit, cost: str, shares: Array, alpha: float | None = None) -> Fit:
    penalty, cautions = old_ridge(alpha, core.cautions)
    details = GSPDetails(**core.details, cost=cost, shares=shares)
    return replace(core, penalty=penalty, cautions=cautions, details=details)


def choose(
    data: TrainingData, penalty: Penalty, search: SubclassSearch
) -> tuple[Subclasses, Array]:
    """The subclasses of least BIC under the cross-entropy, and their fit's point."""
    search = replace(search, limits=replace(search.limits, tol=max(search.limits.tol, _ROUGH_TOL)))
    charge, least = np.log(data.sample_size), np.inf

    def judged(subclasses: Subclasses) -> tuple[float, Array]:
        nonlocal least
        problem = GSPProblem(data, Perceptron(subclasses), 1.0, penalty)
        bic = charge * problem.loss.size
        if bic >= least:  # not even a perfect fit would pay for so many parameters
            return np.inf, np.empty(0)
        point = problem.solve(search).result.point
        bic += 2 * problem.loss.value(point)
        least = min(least, bic)
        return bic, point

    totals = data.blocks.map_reduce(partial(block_totals, len(data.info.outcome.classes)))
    room = 1 + MAX_PARAMETERS // len(data.info.design.side_columns(0))
    return choose_subclasses(judged, most_subclasses(totals.class_totals, room))


class GSPProblem:
    """The rows in an orthonormal basis for the columns that they identify, and the way back.

    `unit` is a factor that was taken out of the family's cost, so that tolerances do not depend on
    its scale. It goes into the weights.
    """

    def __init__(
        self, data: TrainingData, family: Perceptron, unit: float, penalty: Penalty
    ) -> None:
        structure = subclass_structure(data.info, family.subclasses)
        parameters = penalty.parameter_map(data, structure, family.n_exponents)
        own_loss = likelihood_of(family, data, parameters)
        self._own = Problem(data, structure, parameters, own_loss, None, Controls(), Cautions())
        self._unit, self._penalty = unit, penalty

        rows, n_free = Block.concatenate(data.blocks.collect()), family.n_exponents - 1
        width, rank = rows.n_features, parameters.size // n_free
        kept = parameters.working.matrix[width : 2 * width, :rank].T  # alike in all subclasses
        targets = rows.weighted(rows.targets(family.n_classes))
        design = (rows.change(kept) * np.sqrt(targets.sum(axis=0))).T
        if penalty.shrinks:  # ridge identifies every column, so it counts among the rows
            ridge = ridge_term(data, parameters, own_loss, standardize=True).matrix
            design = np.vstack(
                [design, ridge[: len(ridge) - len(family.intercept_contrasts), :rank]]
            )
        inverse = inverse_root(triangular_root(design / np.sqrt(targets.sum())))
        self._back = np.kron(np.eye(n_free), inverse)  # to the model's own parameters
        self.loss = OrthonormalLoss.of(family, Block(rows.change(inverse.T @ kept), unit * targets))

    def solve(self, search: SubclassSearch, pilot: Array | None = None) -> Solved:
        """The best of the starts, in the orthonormal basis."""
        return self._penalty.solve(replace(self._orthonormal, start=pilot, search=search))

    @property
    def _orthonormal(self) -> Problem:
        parameters = self._own.parameters
        parameters = replace(parameters, working=parameters.working.within(self._back))
        return replace(self._own, parameters=parameters, loss=self.loss)

    def conclude(self, solved: Solved, request: Request, cost: str) -> Fit:
        """The fit in the model's parameters, with its covariance. This warns of what went wrong."""
        found, own, cautions, root = solved.result, self._own, self._own.cautions, None
        if own.parameters.omitted:
            omitted = describe_omitted(own.data.info.design, own.parameters)
            cautions.warn(omitted, CollinearityWarning)
        if found.stop == "diverged":
            cautions.warn(_DIVERGED, SeparationWarning)
        elif not found.converged:
            cautions.warn(not_converged(found.stop, len(found.history)), ConvergenceWarning)
        elif (root := self._inverse_root(solved)) is None:
            cautions.note(SINGULAR_INFORMATION)

        result = replace(found, point=self._back @ found.point)
        if root is not None:
            result = replace(result, cov_root=DenseRoot(self._back @ root * np.sqrt(self._unit)))
        fit = recorded(own, solved._replace(result=result), request, refits=False)
        agreeing = len(tied_for_best(np.asarray(found.starts), self.loss.mass))
        details = GSPDetails(
            self.loss.family.subclasses, agreeing, cost, self.loss.shares(found.point)
        )
        return replace(fit, details=details)

    def _inverse_root(self, solved: Solved) -> Array | None:
        """That of the Hessian, with any ridge. None if some subclasses cannot be told apart."""
        point, alpha = solved.result.point, solved.penalty.strength
        hessian = self.loss.derivatives(point).hessian.matrix
        information = IndefiniteHessian(hessian, self.loss.complete_information(point))
        if alpha is not None:
            term = ridge_term(self._own.data, self._orthonormal.parameters, self.loss, True)
            information = information.penalised(term.times(alpha))
        return regular_inverse_root(information.matrix, information.metric)
