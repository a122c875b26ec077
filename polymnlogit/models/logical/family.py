"""The family of logical combinations: classes as rules over independent gates.

Gate g is on with probability u = 1 / (1 + exp(−q)). A *case* is a row of signs (1 on, −1 off,
0 either), and its probability the product of the u and 1 − u that it names. A class's score is the
sum over its cases, which exclude each other. See Tuerk and Young (2001), "Polynomial softmax
functions for pattern classification".
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit

from polymnlogit.common.arrays import Array
from polymnlogit.models.logical.rules import Rules
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.curvature import Curvature, PairCurvature, class_pairs
from polymnlogit.numerics.families.base import Family, with_first_exponent
from polymnlogit.numerics.families.softmax import log_softmax, softmax


class Gates(Family):
    """The first exponent is zero, and each other is a gate's. P is the scores over their sum.

    The loss is −Σ w y log P with `normalize`, and otherwise −Σ w y log score.
    """

    is_convex = False
    has_log_odds = True

    def __init__(self, rules: Rules, *, normalize: bool) -> None:
        super().__init__(len(rules.cases), 1 + len(rules.gates))
        self.rules, self.normalize = rules, normalize

    @property
    def is_likelihood(self) -> bool:
        return self.normalize or self.rules.partition

    @property
    def has_one_minimum(self) -> bool:
        return self.rules.convex and (self.rules.partition or not self.normalize)

    @property
    def penalty_contrasts(self) -> Array:
        """Each gate is shrunk as a binary logit would be."""
        return with_first_exponent(np.eye(self.n_exponents - 1), axis=1) / np.sqrt(2)

    def exponents(self, coefficients: Array, block: Block) -> Array:
        """An offset belongs to a class, and so to no gate."""
        return block.change(coefficients)

    def predict(self, coefficients: Array, block: Block) -> Array:
        logs = self.log_scores(block.change(coefficients))
        return log_softmax(logs if block.offset is None else logs + block.offset)

    def log_scores(self, exponents: Array) -> Array:
        """The log of each class's score, as (classes, rows)."""
        gates = _GateStates.of(exponents)
        return np.stack([np.logaddexp.reduce(gates.log_cases(own)) for own in self.rules.cases])

    def log_probabilities(self, exponents: Array) -> Array:
        return log_softmax(self.log_scores(exponents))

    def jacobian(self, exponents: Array) -> Array:
        *own, of_sum = (part.slopes for part in self._log_sums(exponents))
        return with_first_exponent(np.array(own) - of_sum, axis=1)

    def jacobian_rate(self, exponents: Array, rates: Array) -> Array:
        *own, of_sum = (
            np.einsum("ghn,hn->gn", part.second_derivatives(), rates[1:] - rates[0])
            for part in self._log_sums(exponents)
        )
        return with_first_exponent(np.array(own) - of_sum, axis=1)

    def loss(self, exponents: Array, block: Block) -> float:
        logs = self.log_probabilities(exponents) if self.normalize else self.log_scores(exponents)
        return -float(np.vdot(block.weighted(block.targets(self.n_classes)), logs))

    def residuals(self, exponents: Array, block: Block) -> Array:
        parts = self._parts_of_loss(exponents, block)
        return with_first_exponent(
            sum((factor * part.slopes for factor, part in parts), np.zeros(1))
        )

    def curvature(self, exponents: Array, block: Block) -> Curvature:
        parts = self._parts_of_loss(exponents, block)
        second = sum((factor * part.second_derivatives() for factor, part in parts), np.zeros(1))
        among_gates = -second[class_pairs(len(second))]
        return PairCurvature(np.vstack([second.sum(axis=1), among_gates]), self.n_exponents)

    def _log_sums(self, exponents: Array) -> Iterator[_LogSum]:
        """Each class's score, and last the sum of the scores, which is a sum over all cases."""
        gates = _GateStates.of(exponents)
        return (_LogSum(own, gates) for own in [*self.rules.cases, np.vstack(self.rules.cases)])

    def _parts_of_loss(self, exponents: Array, block: Block) -> Iterator[tuple[Array, _LogSum]]:
        """The loss is the sum of these factors (rows,) times these logarithms."""
        targets = block.weighted(block.targets(self.n_classes))
        factors = [*-targets, targets.sum(axis=0)] if self.normalize else list(-targets)
        return zip(factors, self._log_sums(exponents), strict=False)


class _GateStates(NamedTuple):
    """log u and log(1 − u), each as (gates, rows)."""

    log_on: Array
    log_off: Array

    @staticmethod
    def of(exponents: Array) -> _GateStates:
        own = exponents[1:] - exponents[0]
        return _GateStates(log_expit(own), log_expit(-own))

    def log_cases(self, cases: Array) -> Array:
        return (cases > 0) @ self.log_on + (cases < 0) @ self.log_off


class _LogSum:
    """The log of a sum of cases, with its derivatives by the gates' exponents.

    A case's log has the slope a = 1 − u in a gate that is on, and −u in one that is off. With means
    over the cases by their shares of the sum, the gradient is mean(a), and the Hessian is
    cov(a) − diag(u (1 − u) mean(|sign|)).
    """

    def __init__(self, cases: Array, gates: _GateStates) -> None:
        self._cases, self._on, self._off = cases, np.exp(gates.log_on), np.exp(gates.log_off)
        self._shares = softmax(gates.log_cases(cases))
        needs_on, needs_off = (cases > 0).T @ self._shares, (cases < 0).T @ self._shares
        self.slopes: Array = needs_on * self._off - needs_off * self._on
        self._needs = needs_on + needs_off

    def second_derivatives(self) -> Array:
        """As (gates, gates, rows)."""
        second = np.zeros((len(self.slopes), *self.slopes.shape))
        if len(self._cases) > 1:
            for case, share in zip(self._cases[..., None], self._shares, strict=True):
                deviation = (case > 0) * self._off - (case < 0) * self._on - self.slopes
                second += (share * deviation)[:, None] * deviation
        second[np.diag_indices(len(second))] -= self._needs * self._on * self._off
        return second
