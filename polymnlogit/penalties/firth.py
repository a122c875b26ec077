"""Firth's penalty, which removes the leading bias and keeps every estimate finite."""

from __future__ import annotations

from dataclasses import dataclass

from polymnlogit.numerics.optimize.steps import Objective
from polymnlogit.numerics.softmax.firth import FirthLoss
from polymnlogit.numerics.softmax.loss import Softmax
from polymnlogit.numerics.solvers.logit import maximize_firth
from polymnlogit.penalties.base import Penalty, Problem, Solved
from polymnlogit.storage.schema import stored_as


@stored_as("Firth")
@dataclass(frozen=True)
class Firth(Penalty):
    """Minus ½ log det(information)."""

    name = "Firth"

    @property
    def notes(self) -> list[str]:
        return [
            "Firth's penalty (Jeffreys prior). The log-likelihood and standard errors are the "
            "unpenalised ones; conf_int(method='profile') is more accurate than these intervals."
        ]

    def solve(self, problem: Problem) -> Solved:
        return Solved(maximize_firth(problem.loss, problem.start, problem.controls), self)

    def profiled(self, loss: Softmax) -> Objective:
        return FirthLoss(loss)
