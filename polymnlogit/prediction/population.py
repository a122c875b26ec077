"""A new level of a shrunk factor, as a draw from the population of its levels."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.linear import CoefficientMap
from polymnlogit.parameters.map import slot_arrays
from polymnlogit.penalties.smoothing.population import LevelSpread
from polymnlogit.prediction.levels import NewLevels

# Entries of order one that cancel leave less than this.
_ROUNDING = 1e-11


def at_population_mean(fitted: Fitted, new: NewLevels) -> Fitted:
    """The same fit, in which the first level of each centred factor stands for its population."""
    if not fitted.record.members:
        parameters = replace(fitted.parameters, working=_centred_map(fitted, new))
        return replace(fitted, record=replace(fitted.record, parameters=parameters))
    members = tuple(at_population_mean(member, new).record for member in fitted.members)
    record = replace(fitted.record, parameters=members[0].parameters, members=members)
    return replace(fitted, record=record)


def _centred_map(fitted: Fitted, new: NewLevels) -> CoefficientMap:
    """The coefficients at the mean of the levels, less the mean of their random intercepts.

    That mean is estimated as zero, but has a variance, which is no part of the population's
    intercept. Without it a row's gradient holds no level's parameter, and stays sparse.
    """
    design, working = fitted.info.design, fitted.parameters.working
    n_exponents, width = working.shape
    centring = sparse.kron(sparse.eye_array(n_exponents), new.centring(design).T, "csr")
    matrix = centring @ working.matrix
    constant = design.features.index(())
    for axis, term in fitted.record.penalty.level_terms().items():
        if design.axes[axis].key in new.centred:
            matrix = matrix - _mean_intercept(fitted, term, constant)
    matrix = sparse.csr_array(matrix * (abs(matrix) > _ROUNDING))
    matrix.eliminate_zeros()
    return CoefficientMap(matrix, centring @ working.shift, working.shape)


def _mean_intercept(fitted: Fitted, term: str, constant: int) -> sparse.csr_array:
    """The mean of the levels' reported intercepts, as a part of each exponent's constant."""
    parameters, slots = fitted.parameters, list(fitted.structure.terms[term])
    n_exponents, width = parameters.working.shape
    owners = slot_arrays(parameters.slots)[0, slots]
    shares = parameters.on_owners(np.eye(n_exponents))[:, owners] / np.bincount(owners)[owners]
    at_constant = sparse.csr_array(([1.0], ([constant], [0])), (width, 1))
    return sparse.kron(sparse.csr_array(shares) @ parameters.jacobian[slots], at_constant, "csr")


def spreads_of(fitted: Fitted, new: NewLevels) -> list[LevelSpread]:
    """The parts of the new levels' variance. Pooled results have the mean of their members'."""
    design, contrasts, members = fitted.info.design, fitted.family.penalty_contrasts, fitted.members
    return [
        replace(spread, across=spread.across / math.sqrt(len(members)))
        for member in members
        for spread in member.record.penalty.level_spreads(
            design, contrasts, member.parameters.working
        )
        if design.axes[spread.axis].key in new.centred
    ]
