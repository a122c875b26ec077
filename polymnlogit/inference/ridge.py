"""The ridge penalty, alpha/2 · Σ coefficients², as ½ ‖A θ + b‖² in the working parameters."""

from __future__ import annotations

import math
from functools import partial
from itertools import product

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from polymnlogit.design.axes import Axis, Variable
from polymnlogit.design.basis import Feature
from polymnlogit.design.parameters import ParameterMap
from polymnlogit.design.sample import Sample
from polymnlogit.design.sheets import Sheet
from polymnlogit.design.survey import product_of_weights
from polymnlogit.numerics.blocks import Array


def ridge_terms(
    sample: Sample, parameters: ParameterMap, alpha: float, standardize: bool
) -> tuple[Array, Array]:
    design, working = sample.facts.design, parameters.working
    if standardize:
        # Centred across the classes, so that it does not matter which is the reference.
        centring = np.eye(working.shape[0]) - 1 / working.shape[0]
        rows = np.kron(centring, _standardised_coefficients(sample))
        matrix, shift = rows @ working.matrix, rows @ working.shift
    else:
        slopes = [at for at, (_, c) in enumerate(parameters.slots) if not design.is_constant(c)]
        matrix = parameters.jacobian[slopes].toarray()
        shift = parameters.reported(np.zeros(parameters.size))[slopes]
    return math.sqrt(alpha) * matrix, math.sqrt(alpha) * shift


def _standardised_coefficients(sample: Sample) -> Array:
    """From the features' coefficients to those of products of standardised variables."""
    design = sample.facts.design
    means = _weighted_means(sample, np.zeros(len(design.axes)), 1)
    spreads = np.sqrt(_weighted_means(sample, means, 2))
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


def _weighted_means(sample: Sample, centres: Array, power: int) -> Array:
    """Of (scaled value − centre) ** power, on each variable's axis."""
    work = partial(_weighted_sums, sample.facts.design.axes, centres, power)
    sums, total = sample.sheets.map_reduce(work)
    return sums / total


def _weighted_sums(
    axes: tuple[Axis, ...], centres: Array, power: int, sheet: Sheet
) -> tuple[Array, float]:
    weights = product_of_weights(sheet)
    weights = np.ones(len(sheet)) if weights is None else weights
    sums = np.zeros(len(axes))
    for at, axis in enumerate(axes):
        if isinstance(axis, Variable) and len(sheet):
            scaled = (axis.values(sheet) - axis.center) / axis.scale
            sums[at] = (scaled - centres[at]) ** power @ weights
    return sums, float(weights.sum())
