"""The ridge penalty, alpha/2 · Σ coefficients²."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from polymnlogit.common.arguments import positive_number
from polymnlogit.common.arrays import Array
from polymnlogit.design.axes import Axis, Variable
from polymnlogit.design.basis import Feature
from polymnlogit.numerics.softmax.quadratic import Quadratic, QuadraticTerm
from polymnlogit.numerics.solvers.logit import maximize
from polymnlogit.parameters.map import ParameterMap, build_map
from polymnlogit.parameters.specification import LogitSpecification
from polymnlogit.penalties.base import Penalty, Problem, Solved
from polymnlogit.penalties.standardising import axis_moments
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import TrainingData


@stored_as("Ridge")
@dataclass(frozen=True)
class Ridge(Penalty):
    """With `standardize`, on the coefficients of standardised variables; else on those reported."""

    alpha: float = 1.0
    standardize: bool = True

    name = "ridge"
    shrinks = True
    takes_any_method = True

    def __post_init__(self) -> None:
        positive_number(self.alpha, "alpha", otherwise=", or no penalty")

    @property
    def label(self) -> str:
        return f"ridge, alpha={float(self.alpha):g}"

    @property
    def strength(self) -> float:
        return float(self.alpha)

    @property
    def notes(self) -> list[str]:
        scale = "standardised" if self.standardize else "reported"
        return [
            f"Ridge penalty on the {scale} coefficients. They are shrunk toward zero, so there are "
            "no p values, and the errors and intervals leave that bias out. AIC and BIC count "
            "every coefficient in full."
        ]

    def parameter_map(self, data: TrainingData, specification: LogitSpecification) -> ParameterMap:
        """The penalty identifies every column."""
        n_classes = len(data.info.outcome.classes)
        return build_map(data.info.design, n_classes, specification.slots, specification.solved())

    def solve(self, problem: Problem) -> Solved:
        term = ridge_term(problem.data, problem.parameters, self.standardize).times(self.alpha)
        return Solved(
            maximize(Quadratic(problem.loss, term), problem.start, problem.controls), self
        )


def ridge_term(data: TrainingData, parameters: ParameterMap, standardize: bool) -> QuadraticTerm:
    """½ Σ coefficients², without the intercepts, as a function of the working parameters."""
    design, working = data.info.design, parameters.working
    if standardize:
        # Centred across the classes, so that it does not matter which is the reference.
        centring = np.eye(working.shape[0]) - 1 / working.shape[0]
        rows = np.kron(centring, _standardised_coefficients(data))
        return QuadraticTerm(rows @ working.matrix, rows @ working.shift)
    slopes = [at for at, slot in enumerate(parameters.slots) if not design.is_constant(slot.column)]
    shift = parameters.reported(np.zeros(parameters.size))
    return QuadraticTerm(parameters.jacobian[slopes].toarray(), shift[slopes])


def _standardised_coefficients(data: TrainingData) -> Array:
    """From the features' coefficients to those of products of standardised variables."""
    design = data.info.design
    means, spreads = axis_moments(data)
    entries: dict[Feature, dict[int, float]] = {}
    for at, feature in enumerate(design.features):
        parts = [
            [(((axis, k),) if k else (), value) for k, value in terms.items()]
            for axis, order in feature
            for terms in [_in_standard_units(design.axes[axis], order, means[axis], spreads[axis])]
        ]
        for chosen in product(*parts):
            if monomial := sum((pair for pair, _ in chosen), ()):
                entries.setdefault(monomial, {})[at] = math.prod(value for _, value in chosen)
    matrix = np.zeros((len(entries), len(design.features)))
    for row, values in zip(matrix, entries.values(), strict=True):
        row[list(values)] = list(values.values())
    return matrix


def _in_standard_units(axis: Axis, order: int, mean: float, spread: float) -> dict[int, float]:
    """One function of an axis in powers of the standardised variable, or indicator."""
    if isinstance(axis, Variable):
        # A constant has no units; any will do, as its coefficient is shrunk to zero.
        scaled = Polynomial([mean, spread if spread > 1e-14 * abs(mean) else 1])
        return dict(enumerate(Chebyshev.basis(order)(scaled).coef))
    share = axis.shares[order]
    return {0: share, order: math.sqrt(share * (1 - share))}
