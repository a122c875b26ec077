"""The means and spreads by which penalties standardise, over the individuals that the rows hold."""

from __future__ import annotations

from functools import partial

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.design.axes import Variable
from polymnlogit.design.column_stats import individual_weights
from polymnlogit.formula.factor_values import FactorValues
from polymnlogit.training.data import DataInfo, TrainingData


def row_masses(evaluated: FactorValues) -> Array:
    """Each row's weight, with a row of counts standing for its individuals."""
    weights = individual_weights(evaluated)
    return np.ones(len(evaluated)) if weights is None else weights


def axis_moments(data: TrainingData) -> tuple[Array, Array]:
    """The mean and standard deviation of (value − center) / scale on each variable's axis."""
    means = _means(data, np.zeros(len(data.info.design.axes)), 1)
    return means, np.sqrt(_means(data, means, 2))


def _means(data: TrainingData, centres: Array, power: int) -> Array:
    sums, total = data.factor_values.map_reduce(partial(_sums, data.info, centres, power))
    return sums / total


def _sums(
    info: DataInfo, centres: Array, power: int, evaluated: FactorValues
) -> tuple[Array, float]:
    sums = np.zeros(len(centres))
    if not len(evaluated):
        return sums, 0.0
    masses = row_masses(evaluated)
    for at, axis in enumerate(info.design.axes):
        if isinstance(axis, Variable):
            scaled = (axis.values(evaluated) - axis.center) / axis.scale
            sums[at] = (scaled - centres[at]) ** power @ masses
    return sums, float(masses.sum())
