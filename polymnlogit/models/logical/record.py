"""What a logical fit saves beside the record that every family has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.covariance.base import CovarianceInfo
from polymnlogit.design.rational import Vector
from polymnlogit.inference.estimate import Estimate
from polymnlogit.inference.record import Fit
from polymnlogit.models.logical.gates import joint_kind
from polymnlogit.models.old_formats import old_result, old_ridge
from polymnlogit.numerics.linear import CoefficientMap
from polymnlogit.numerics.separation.existence import Existence
from polymnlogit.parameters.map import ParameterMap, Slot
from polymnlogit.storage.schema import stored_as


@stored_as("Gate")
@dataclass(frozen=True)
class Gate:
    parameters: ParameterMap  # of the exponents (0, q)
    existence: Existence | None = None
    n_rows: int = 0  # that the verdict is about


@stored_as("LogicalDetails")
@dataclass(frozen=True)
class LogicalDetails:
    normalize: bool
    gates: tuple[Gate, ...] = ()  # if they were fitted one by one, each with its verdict


def method_in_words(n_starts: int | None) -> str:
    """For the summary. A convex fit has no starts."""
    return "convex" if n_starts is None else f"local, n_starts={n_starts}"


def joined(gates: Sequence[Gate]) -> ParameterMap:
    """One map for the exponents (0, q₁, q₂, …), with each gate's parameters after the last's."""
    width = gates[0].parameters.working.shape[1]
    slots, pivots, rows, omitted = list[Slot](), list[int](), list[Vector](), list[int]()
    for before, own in enumerate(gate.parameters for gate in gates):
        omitted += [len(slots) + at for at in own.omitted]
        rows += [{len(pivots) + at: factor for at, factor in row.items()} for row in own.rows]
        slots += [Slot(1 + before, column) for _, column in own.slots]
        pivots += [before * width + at for at in own.pivots]
    by_gate = sparse.block_diag([gate.parameters.working.matrix[width:] for gate in gates])
    matrix = sparse.csr_array(sparse.vstack([sparse.csr_array((width, len(pivots))), by_gate]))
    working = CoefficientMap(matrix, np.zeros(matrix.shape[0]), (1 + len(gates), width))
    return ParameterMap(tuple(slots), working, tuple(pivots), tuple(rows), {}, tuple(omitted))


@stored_as("LogicalFit")
def _from_format_2(
    gates: tuple[Gate, ...],
    estimate: Estimate,
    normalize: bool,
    objective: float,
    history: Array,
    converged: bool,
    n_starts: int | None,
    covariance: CovarianceInfo,
    cautions: tuple[str, ...],
    alpha: float | None = None,
) -> Fit:
    kinds = [gate.existence.kind for gate in gates if gate.existence]
    history = np.column_stack([history, np.full(len(history), np.nan)])
    result = old_result(estimate, objective, history, "converged" if converged else "flat")
    if kinds:
        existence = Existence(joint_kind(kinds), result.point, result.cov_root, objective)
        result = replace(result, existence=existence)
    penalty, cautions = old_ridge(alpha, cautions)
    details, method = LogicalDetails(normalize, gates if kinds else ()), method_in_words(n_starts)
    return Fit(
        joined(gates),
        result,
        estimate,
        None,
        method,
        penalty,
        covariance,
        cautions,
        None,
        (),
        details,
    )
