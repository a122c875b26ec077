"""The means and spreads by which penalties standardise, over the individuals that the rows hold."""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.design.axes import Axis, Variable
from polymnlogit.design.column_stats import individual_weights
from polymnlogit.formula.factor_values import FactorValues
from polymnlogit.numerics.levels import Feature
from polymnlogit.numerics.linear import slices
from polymnlogit.training.data import DataInfo, TrainingData

_VALUES_AT_ONCE = 2**16  # few enough to stay in cache


def row_masses(evaluated: FactorValues) -> Array:
    """Each row's weight, with a row of counts standing for its individuals."""
    weights = individual_weights(evaluated)
    return np.ones(len(evaluated)) if weights is None else weights


def axis_moments(data: TrainingData) -> tuple[Array, Array]:
    """The mean and standard deviation of (value − center) / scale on each variable's axis."""
    means = _means(data, np.zeros(len(data.info.design.axes)), 1)
    return means, np.sqrt(_means(data, means, 2))


def _means(data: TrainingData, centres: Array, power: int) -> Array:
    sums, total = data.cell_values.map_reduce(partial(_sums, data.info, centres, power))
    return sums / total


def _sums(
    info: DataInfo, centres: Array, power: int, evaluated: FactorValues
) -> tuple[Array, float]:
    sums = np.zeros(len(centres))
    if not len(evaluated):
        return sums, 0.0
    masses = row_masses(evaluated)
    variables = [(at, a) for at, a in enumerate(info.design.axes) if isinstance(a, Variable)]
    if info.design.is_sparse and variables:
        return _sparse_sums([a for _, a in variables], centres, power, evaluated), masses.sum()
    for stretch in slices(len(variables), len(evaluated), _VALUES_AT_ONCE):
        places, axes = map(list, zip(*variables[stretch], strict=True))
        values = np.array([axis.values(evaluated) for axis in axes], dtype=float)
        values -= np.array([axis.center for axis in axes])[:, None]
        values /= np.array([axis.scale for axis in axes])[:, None]
        sums[places] = (values - centres[places, None]) ** power @ masses
    return sums, float(masses.sum())


def _sparse_sums(
    axes: list[Variable], centres: Array, power: int, evaluated: FactorValues
) -> Array:
    """The same sums for the columns of a sparse matrix: over its entries, then over its zeros."""
    matrix, masses = evaluated.values[axes[0].key], row_masses(evaluated)
    entries = matrix[:, [axis.part for axis in axes]].tocoo()
    scaled = entries.data / np.array([axis.scale for axis in axes])[entries.col]
    by_column = partial(np.bincount, entries.col, minlength=len(axes))
    is_full = by_column() == len(masses)
    of_zeros = np.where(is_full, 0, masses.sum() - by_column(masses[entries.row]))
    deviations = (scaled - centres[entries.col]) ** power
    return by_column(deviations * masses[entries.row]) + of_zeros * (-centres) ** power


def standardised_coefficients(data: TrainingData) -> tuple[list[Feature], Any]:
    """Products of standardised variables, and the matrix from features' coefficients to theirs.

    A product is written as a feature is, with powers for orders. The constant is one of them.
    """
    design = data.info.design
    means, spreads = (moment.tolist() for moment in axis_moments(data))

    @cache
    def powers(axis: int, order: int) -> list[tuple[Feature, float]]:
        terms = _in_standard_units(design.axes[axis], order, means[axis], spreads[axis])
        return [(((axis, power),) if power else (), value) for power, value in terms.items()]

    places = {feature: at for at, feature in enumerate(design.features)}
    rows, columns, values = [], [], []
    for at, feature in enumerate(design.features):
        terms = powers(*feature[0]) if feature else [((), 1.0)]
        for pair in feature[1:]:
            terms = [(one + other, a * b) for one, a in terms for other, b in powers(*pair)]
        for standardised, value in terms:
            rows.append(places.setdefault(standardised, len(places)))
            columns.append(at)
            values.append(value)
    return list(places), sparse.csr_array(
        (values, (rows, columns)), (len(places), len(design.features)), float
    )


def _in_standard_units(axis: Axis, order: int, mean: float, spread: float) -> dict[int, float]:
    """One function of an axis in powers of the standardised variable, or indicator."""
    if not isinstance(axis, Variable):
        share = axis.shares[order]
        # A level that every row has is a constant, as below.
        return {0: share, order: math.sqrt(share * (1 - share)) or 1.0}
    # A constant has no units; any will do, as its coefficient is shrunk to zero.
    spread = spread if spread > 1e-14 * abs(mean) else 1.0
    if order == 1:
        return {0: mean, 1: spread}
    return dict(enumerate(Chebyshev.basis(order)(Polynomial([mean, spread])).coef))
