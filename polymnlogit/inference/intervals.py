"""Profile-likelihood intervals for the reported coefficients."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from polymnlogit.design.parameters import ParameterMap
from polymnlogit.numerics import firth
from polymnlogit.numerics.blocks import Array
from polymnlogit.numerics.existence import Verdict
from polymnlogit.numerics.linear import unit_rows
from polymnlogit.numerics.maximum import Maximum
from polymnlogit.numerics.profile import profile_bound
from polymnlogit.numerics.softmax import Softmax


def profile_intervals(
    objective: Softmax,
    parameters: ParameterMap,
    maximum: Maximum,
    limits: Array,
    critical: float,
    advance: Callable[[str], None],
) -> Array:
    """(coefficients, 2). A fit without a verdict is Firth's, whose penalised loss is profiled."""
    verdict = maximum.verdict
    profiled, memory = (objective, 0) if verdict else (firth.Firth(objective), firth.MEMORY)
    point = maximum.point
    estimates = parameters.reported(point)
    bounds = np.column_stack([estimates, estimates])
    for at, functional in enumerate(parameters.jacobian.toarray()):
        for side, sign in enumerate((-1, 1) if functional.any() else ()):
            if np.isnan(limits[at]) or limits[at] == sign * np.inf:
                bounds[at, side] = sign * np.inf
                continue
            if np.isinf(limits[at]):
                path = _back_along_the_cone(verdict, point)
            else:
                direction = unit_rows(functional[None] @ maximum.factor)[0]
                path = sign * critical * (maximum.factor @ direction)
            bounds[at, side] += profile_bound(
                profiled, point, functional, path, critical**2 / 2, memory
            )
        advance("")
    return bounds


def _back_along_the_cone(verdict: Verdict | None, point: Array) -> Array:
    assert verdict is not None and verdict.cone is not None
    direction = verdict.cone.direction
    return -direction / np.abs(direction).max() * max(1, np.abs(point).max() / 16)
