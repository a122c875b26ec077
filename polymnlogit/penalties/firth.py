"""Firth's penalty, which removes the leading bias and keeps every estimate finite."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from polymnlogit.design.rational import Echelon
from polymnlogit.numerics.likelihood.firth import FirthLoss
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.optimize.objective import ConvexObjective
from polymnlogit.numerics.solvers.maximize import maximize_firth
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.penalties.base import Penalty, Problem, Solved
from polymnlogit.storage.schema import stored_as

# An ordinary fit takes 10 to 30 iterations, also under separation.
_HARD_FIT = 45


@stored_as("Firth")
@dataclass(frozen=True)
class Firth(Penalty):
    """Minus ½ log det(information), for the information of the free reported coefficients."""

    name = "Firth"
    needs_softmax = True

    @property
    def notes(self) -> list[str]:
        return [
            "Firth's penalty (Jeffreys prior). The log-likelihood and standard errors are the "
            "unpenalised ones; conf_int(method='profile') is more accurate than these intervals."
        ]

    def solve(self, problem: Problem) -> Solved:
        result = maximize_firth(problem.loss, problem.start, problem.controls)
        if result.converged and len(result.history) > _HARD_FIT:
            problem.cautions.note(
                "the penalised likelihood was hard to maximise, as when a few far rows decide a "
                "high power. It may then have several maxima, of which this is one: lower the "
                "degree, or compare objective from other start_params"
            )
        shift = _log_volume(problem.parameters, problem.specification.solved())
        result = replace(result, value=result.value + shift, history=result.history + [shift, 0, 0])
        return Solved(result, self)

    def profiled(self, loss: Likelihood) -> ConvexObjective:
        return FirthLoss(loss)


def _log_volume(parameters: ParameterMap, solved: Echelon) -> float:
    """log |det J|, with J the free reported coefficients' derivatives by θ.

    Their information is J⁻ᵀ H J⁻¹, so their penalty exceeds that of θ by this constant.
    """
    echelon, total = Echelon(), 0.0
    for slot, row in enumerate(parameters.rows):
        if row and slot not in solved.rows:
            rest, _ = echelon.reduce(row, {})
            echelon.add(rest, {})
            pivot = max(map(abs, rest.values()))  # the one that `add` took
            total += math.log(pivot.numerator) - math.log(pivot.denominator)
    return total
