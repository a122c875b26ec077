"""Logical combinations of gates: the classes' scores, and the error with its derivatives.

Gate g is on with probability u = 1 / (1 + exp(-q)). A *case* is a row of signs (1 on, -1 off,
0 either), and its probability the product of the u and 1 - u that it names. A class's score is the
sum over its cases, which exclude each other.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import log_expit

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import log_probabilities
from polymnlogit.numerics.optimize.nonconvex import Derivatives


def log_scores(cases: Sequence[Array], exponents: Array) -> Array:
    """The log of each class's score (classes, rows), for the gates' exponents (gates, rows)."""
    logs = _gate_logs(exponents)
    return np.stack([np.logaddexp.reduce(_log_cases(own, logs)) for own in cases])


def log_score_slopes(cases: Sequence[Array], exponents: Array) -> Array:
    """The derivatives (classes, gates, rows) of `log_scores` by the gates' exponents."""
    logs = _gate_logs(exponents)
    return np.stack([_log_sum_derivatives(own, logs)[0] for own in cases])


class LogicalError:
    """-sum(w y log score) per unit of weight, with the scores as they are or summing to 1.

    Parameters
    ----------
    rows : blocks of data
    cases : for each class, signs (cases, gates)
    basis : (gates, features, parameters), so that ``basis @ params`` are the gates' coefficients
    normalize : whether to divide the scores by their sum
    """

    def __init__(
        self, rows: Rows[Block], cases: Sequence[Array], basis: Array, *, normalize: bool
    ) -> None:
        self._rows, self._cases, self._basis, self._normalize = rows, cases, basis, normalize
        self.mass, gram = rows.map_reduce(_mass_and_gram)
        # Steps are measured by the mean square change of the exponents.
        self.gate_metrics = basis.swapaxes(1, 2) @ (gram / self.mass) @ basis

    def value(self, params: Array) -> float:
        coefficients = self._basis @ params
        return self._rows.map_reduce(lambda block: self._value(coefficients, block)) / self.mass

    def derivatives(self, params: Array) -> Derivatives:
        coefficients = self._basis @ params
        value, gradient, hessian = self._rows.map_reduce(lambda b: self._sums(coefficients, b))
        flat = self._basis.reshape(len(hessian), -1)
        return Derivatives(
            value / self.mass,
            gradient.ravel() @ flat / self.mass,
            flat.T @ hessian @ flat / self.mass,
            self.gate_metrics.sum(axis=0),
        )

    def row_gradients(self, params: Array, block: Block) -> Array:
        """The gradient (parameters, rows) of each row's weighted error."""
        slopes = self._by_exponents(block.change(self._basis @ params), block)[0]
        return np.tensordot(self._basis, block.row_gradients(slopes), axes=([0, 1], [0, 1]))

    def _value(self, coefficients: Array, block: Block) -> float:
        logs = log_scores(self._cases, block.change(coefficients))
        logs = log_probabilities(logs) if self._normalize else logs
        return -float(block.weighted(block.targets(len(logs)) * logs).sum())

    def _sums(self, coefficients: Array, block: Block) -> tuple[float, Array, Array]:
        features = block.dense()
        slopes, curvatures = self._by_exponents(coefficients @ features, block)
        hessian = np.empty(coefficients.shape * 2)
        for g, h in combinations_with_replacement(range(len(slopes)), 2):
            hessian[g, :, h] = hessian[h, :, g] = (features * curvatures[g, h]) @ features.T
        value = self._value(coefficients, block)
        return value, slopes @ features.T, hessian.reshape(coefficients.size, -1)

    def _by_exponents(self, exponents: Array, block: Block) -> tuple[Array, Array]:
        """Each row's first (gates, rows) and second (gates, gates, rows) derivatives."""
        logs = _gate_logs(exponents)
        targets = block.weighted(block.targets(len(self._cases)))
        parts = list(zip(self._cases, -targets, strict=True))
        if self._normalize:
            # The sum of the scores is itself a sum over cases: those of all classes.
            parts.append((np.vstack(self._cases), targets.sum(axis=0)))
        slopes, curvatures = np.zeros_like(exponents), np.zeros((len(exponents), *exponents.shape))
        for cases, factor in parts:
            first, second = _log_sum_derivatives(cases, logs)
            slopes += factor * first
            curvatures += factor * second
        return slopes, curvatures


def _mass_and_gram(block: Block) -> tuple[float, Array]:
    mass = np.ones(len(block)) if block.mass is None else block.mass
    return float(mass.sum()), (block.dense() * mass) @ block.dense().T


def _gate_logs(exponents: Array) -> tuple[Array, Array]:
    """log u and log(1 - u)."""
    return log_expit(exponents), log_expit(-exponents)


def _log_cases(cases: Array, logs: tuple[Array, Array]) -> Array:
    return (cases > 0) @ logs[0] + (cases < 0) @ logs[1]


def _log_sum_derivatives(cases: Array, logs: tuple[Array, Array]) -> tuple[Array, Array]:
    """Derivatives by the exponents of the log of a sum of cases.

    A case's log has the slope a = 1 - u in a gate that is on, and -u in one that is off. With
    means over the cases by their shares of the sum, the gradient is mean(a), and the Hessian is
    cov(a) - diag(u (1 - u) mean(|sign|)).
    """
    on, off = np.exp(logs)
    shares = np.exp(log_probabilities(_log_cases(cases, logs)))
    first = ((cases > 0).T @ shares) * off - ((cases < 0).T @ shares) * on
    second = np.zeros((len(first), *first.shape))
    if len(cases) > 1:
        for case, share in zip(cases[..., None], shares, strict=True):
            deviation = (case > 0) * off - (case < 0) * on - first
            second += (share * deviation)[:, None] * deviation
    second[np.diag_indices(len(first))] -= ((cases != 0).T @ shares) * on * off
    return first, second
