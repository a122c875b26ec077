"""The verdict on whether the estimate exists. Each kind but "undetermined" comes with a proof."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.covariance_root import CovarianceRoot, DenseRoot
from polymnlogit.numerics.families.cells import dead_cells
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.likelihood.penalised import Criterion
from polymnlogit.numerics.optimize.newton import TOLERANCE, Solution, minimize
from polymnlogit.numerics.separation.certificate import certified
from polymnlogit.numerics.separation.constraints import BEYOND_ROUNDING
from polymnlogit.numerics.separation.limit import Limit
from polymnlogit.numerics.separation.recession import NO_GUESS, Cone, find_cone
from polymnlogit.storage.schema import stored_as

Kind = Literal["none", "quasi-complete", "complete", "undetermined"]

# The probability above which a cell is first guessed to be live, in each attempt. The last
# attempt guesses nothing. Between attempts Newton's method goes on, to sharpen the guess.
_GUESSES = (1e-6, 1e-6, 1e-3, 1e-6, NO_GUESS)
_FURTHER_STEPS = 20
# Where rounding ends the descent, a relative decrement below this still counts as converged.
CLOSE_ENOUGH = 1e-12
# A loss below this for each unit of weight suggests complete separation.
VANISHED = 1e-3


@stored_as("Verdict")
@dataclass(frozen=True)
class Existence:
    """The verdict. `point` is where the proof was made, and `cov_root` the covariance there.

    Under separation both are those of the limiting model, with the cone's pivots held at zero.
    """

    kind: Kind
    point: Array
    cov_root: CovarianceRoot
    loss: float  # the infimum
    cone: Cone | None = None

    @property
    def exists(self) -> bool | None:
        """None if neither could be proved."""
        return None if self.kind == "undetermined" else self.kind == "none"


def judge(objective: Likelihood, solution: Solution) -> Existence:
    """Decide whether a softmax's estimate exists, starting from where Newton's method stopped.

    The kinds are those of Albert and Anderson (1984), "On the existence of maximum likelihood
    estimates in logistic regression models". Each attempt tries three proofs:

    - Separation is complete if the point itself puts every row's own class strictly ahead.
    - The estimate exists if the gradient is small enough beside the Hessian to be `certified`.
    - There is separation if linear programs find a cone whose limiting model has an estimate.

    If none holds, Newton's method goes on for the next attempt. After the last, the verdict is
    "undetermined".
    """
    for attempt, guess in enumerate(_GUESSES):
        # Only a loss that has all but vanished is worth this pass.
        vanished = solution.derivatives.value < VANISHED * objective.mass
        if vanished and _all_dead(objective, solution.point):
            size = objective.size
            everything = Cone(np.eye(size), np.arange(size), solution.point)
            return _complete(everything)
        # Either proof is final, so the likelier one goes first.
        flat = solution.stop == "flat"
        if flat and (existence := _proved_separation(objective, solution.point, guess)):
            return existence
        if proved := _proved_minimum(objective, solution):
            return _at_minimum("none", proved)
        # A fit that was merely cut short goes on before it pays for linear programs.
        cut_short = attempt == 0 and solution.stop == "maxiter"
        if not (flat or cut_short) and (
            existence := _proved_separation(objective, solution.point, guess)
        ):
            return existence
        solution = _go_on(objective, solution)
    return _at_minimum("undetermined", _refined(solution))


def _complete(cone: Cone) -> Existence:
    size = len(cone.direction)
    return Existence("complete", np.zeros(size), DenseRoot(np.empty((size, 0))), 0.0, cone)


def _all_dead(objective: Likelihood, direction: Array) -> bool:
    """Whether each row has just one live cell along this direction."""
    n_classes = objective.coefficient_map.shape[0]
    dead = objective.rows.map_reduce(
        partial(_count_dead, objective.coefficient_map.along(direction))
    )
    return dead == (n_classes - 1) * objective.totals.n_rows


def _count_dead(direction: Array, block: Block) -> int:
    return int(np.count_nonzero(dead_cells(direction, block, BEYOND_ROUNDING)))


def _go_on(objective: Criterion, solution: Solution) -> Solution:
    if solution.stop == "maxiter" or solution.decrement > CLOSE_ENOUGH * objective.mass:
        solution = minimize(objective, solution.point)
        if solution.stop == "converged":
            return solution
    # A far row or a light one can hold the curvature long after the loss has stopped changing.
    return replace(minimize(objective, solution.point, tol=0, maxiter=_FURTHER_STEPS), stop="flat")


def _refined(solution: Solution) -> Solution:
    return replace(solution, derivatives=solution.derivatives.refined())


def _proved_minimum(objective: Criterion, solution: Solution) -> Solution | None:
    solution = _refined(solution)
    return solution if certified(objective, solution.point, solution.derivatives) else None


def _at_minimum(kind: Kind, solution: Solution) -> Existence:
    here = solution.derivatives
    return Existence(kind, solution.point, here.hessian.covariance_root(), here.value)


def _proved_separation(objective: Likelihood, point: Array, guess: float) -> Existence | None:
    """If the model without the dead cells has an estimate, no other cell can die."""
    cone = find_cone(objective.rows, objective.coefficient_map, point, guess)
    if cone is None or not len(cone.pivots):
        return None
    if len(cone.pivots) == objective.size and _all_dead(objective, cone.direction):
        return _complete(cone)
    limit = Limit(objective, cone)
    # Far out along the cone, too few digits of the rest are left to start from.
    start = min(limit.reduced(point), np.zeros(limit.loss.size), key=limit.loss.value)
    solution, proved = settle(limit.loss, minimize(limit.loss, start))
    # Without a guess, the linear programs have themselves found every dead cell.
    if not (proved or guess == NO_GUESS and solution.decrement < TOLERANCE * objective.mass):
        return None
    return through_the_limit(limit, replace(_at_minimum("none", solution), point=solution.end))


def through_the_limit(limit: Limit, rest: Existence) -> Existence:
    """The verdict on a separated model, from that on its limiting model.

    If that is undetermined, the estimate still does not exist, though more cells may die.
    """
    point, cov_root = limit.embedded(rest.point), limit.embedded_root(rest.cov_root)
    if rest.kind == "undetermined" and rest.loss < VANISHED * limit.loss.mass:
        return Existence("undetermined", limit.approached(rest.point), cov_root, rest.loss)
    cone = limit.joined(rest.cone)
    if rest.kind == "complete":
        return _complete(cone)
    return Existence("quasi-complete", point, cov_root, rest.loss, cone)


def finished(objective: Likelihood, existence: Existence) -> tuple[Existence, bool]:
    """Move a verdict of "none" from where its proof held to the minimum, and say if it is there."""
    if existence.kind != "none":
        return existence, False
    solution, proved = settle(objective, minimize(objective, existence.point))
    return _at_minimum("none", solution), proved


def settle(objective: Criterion, solution: Solution) -> tuple[Solution, bool]:
    """Go on until the point is proved to be the minimum, and say whether it is.

    A small decrement is not enough, as one far row can make it small. Nor is the certificate,
    which can hold some way from the minimum.
    """
    for _ in range(4):
        close = solution.decrement <= CLOSE_ENOUGH * objective.mass
        if close and (proved := _proved_minimum(objective, solution)):
            return proved, True
        solution = minimize(objective, _go_on(objective, solution).point)
    return _refined(solution), False
