"""The family of logical combinations: classes as rules over independent gates.

Gate g is on with probability u = 1 / (1 + exp(−q)). A *case* is a row of signs (1 on, −1 off,
0 either), and its probability the product of the u and 1 − u that it names. A class's score is the
sum over its cases, which exclude each other. See Tuerk and Young (2001), "Polynomial softmax
functions for pattern classification".
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import product

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.models.logical.rules import Rules
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.curvature import Curvature, PairCurvature, class_pairs
from polymnlogit.numerics.families.base import Family, RowTerms, with_first_exponent
from polymnlogit.numerics.families.softmax import log_softmax


class Gates(Family):
    """The first exponent is zero, and each other is a gate's. P is the scores over their sum.

    The loss is −Σ w y log P with `normalize`, and otherwise −Σ w y log score.
    """

    is_convex = False
    has_log_odds = True

    def __init__(self, rules: Rules, *, normalize: bool) -> None:
        super().__init__(len(rules.cases), 1 + len(rules.gates))
        self.rules, self.normalize = rules, normalize
        self._divides = normalize and not rules.partition  # or else the sum is 1 already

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
        gates = _GateStates(exponents)
        return np.stack([_LogSum(own, gates).value for own in self.rules.cases])

    def log_probabilities(self, exponents: Array) -> Array:
        return log_softmax(self.log_scores(exponents))

    def jacobian(self, exponents: Array) -> Array:
        *own, of_sum = (part.slopes for part in self._log_sums(exponents, with_total=True))
        return with_first_exponent(np.array(own) - of_sum, axis=1)

    def jacobian_rate(self, exponents: Array, rates: Array) -> Array:
        parts = self._log_sums(exponents, with_total=True)
        *own, of_sum = (part.rate_of_slopes(rates[1:] - rates[0]) for part in parts)
        return with_first_exponent(np.array(own) - of_sum, axis=1)

    def loss(self, exponents: Array, block: Block) -> float:
        return _value(self._parts_of_loss(exponents, block))

    def residuals(self, exponents: Array, block: Block) -> Array:
        return self.terms(exponents, block).residuals

    def curvature(self, exponents: Array, block: Block) -> Curvature:
        return _curvature(self._parts_of_loss(exponents, block))

    def terms(self, exponents: Array, block: Block) -> RowTerms:
        parts = self._parts_of_loss(exponents, block)
        slopes = np.sum([factor * part.slopes for factor, part in parts], axis=0)
        curvature = partial(_curvature, parts)
        return RowTerms(block, _value(parts), with_first_exponent(slopes), curvature)

    def _log_sums(self, exponents: Array, *, with_total: bool) -> list[_LogSum]:
        """Each class's score, and last the total of the scores, which is a sum over all cases."""
        gates, total = _GateStates(exponents), [np.vstack(self.rules.cases)] if with_total else []
        return [_LogSum(own, gates) for own in [*self.rules.cases, *total]]

    def _parts_of_loss(self, exponents: Array, block: Block) -> _Parts:
        targets = block.weighted(block.targets(self.n_classes))
        factors = [*-targets, targets.sum(axis=0)] if self._divides else list(-targets)
        return list(zip(factors, self._log_sums(exponents, with_total=self._divides), strict=True))


class _GateStates:
    """The gates' probabilities u and 1 − u and their logs, each as (gates, rows)."""

    def __init__(self, exponents: Array) -> None:
        own = exponents[1:] - exponents[0]
        excess = np.log1p(np.exp(-np.abs(own)))  # a fifth of the time of two calls of log_expit
        self.log_on, self.log_off = np.minimum(own, 0) - excess, np.minimum(-own, 0) - excess

    @cached_property
    def on(self) -> Array:
        return np.exp(self.log_on)

    @cached_property
    def off(self) -> Array:
        return np.exp(self.log_off)


class _LogSum:
    """The log of a sum of cases, with its derivatives by the gates' exponents.

    A case's log has the slope a = 1 − u in a gate that is on, and −u in one that is off. With means
    over the cases by their shares of the sum, the gradient is mean(a), and the Hessian is
    cov(a) − diag(u (1 − u) mean(|sign|)).
    """

    def __init__(self, cases: Array, gates: _GateStates) -> None:
        self.cases, self.gates = cases, gates
        self._needs_on, self._needs_off = (cases > 0) * 1.0, (cases < 0) * 1.0
        logs = self._needs_on @ gates.log_on + self._needs_off @ gates.log_off
        greatest = logs.max(axis=0)
        self.shares = np.exp(logs - greatest)
        total = self.shares.sum(axis=0)
        self.shares /= total
        self.value: Array = greatest + np.log(total)

    @cached_property
    def slopes(self) -> Array:
        """As (gates, rows)."""
        return self._sum_of_slopes(self.shares)

    def rate_of_slopes(self, rates: Array) -> Array:
        """The Hessian times `rates`, both as (gates, rows)."""
        on, off = self.gates.on, self.gates.off
        of_cases = self._needs_on @ (off * rates) - self._needs_off @ (on * rates)
        deviations = of_cases - (self.shares * of_cases).sum(axis=0)
        needed = (self._needs_on + self._needs_off).T @ self.shares
        return self._sum_of_slopes(self.shares * deviations) - needed * on * off * rates

    def _sum_of_slopes(self, weights: Array) -> Array:
        """Σ a over the cases, with these weights (cases, rows)."""
        needs_on, needs_off = self._needs_on.T @ weights, self._needs_off.T @ weights
        return needs_on * self.gates.off - needs_off * self.gates.on


# The loss is the sum of these factors (rows,) times these logarithms.
_Parts = Sequence[tuple[Array, _LogSum]]


def _value(parts: _Parts) -> float:
    return float(sum(factor @ part.value for factor, part in parts))


def _curvature(parts: _Parts) -> Curvature:
    """The pair weights are minus the Hessian, and for the first exponent its row sums."""
    gates = parts[0][1].gates
    row_sums = sum(factor * part.rate_of_slopes(np.ones_like(gates.on)) for factor, part in parts)
    first, second = class_pairs(len(gates.on))
    among_gates = np.zeros((len(first), gates.on.shape[1]))
    # Off the diagonal the Hessian is mean(a) mean(a)ᵀ less than mean(a aᵀ). One case has none.
    if sums := [(factor, part) for factor, part in parts if len(part.cases) > 1]:
        for factor, part in sums:
            among_gates += (factor * part.slopes)[first] * part.slopes[second]
        cases = np.vstack([part.cases for _, part in sums])
        weights = np.vstack([factor * part.shares for factor, part in sums])
        states = (cases > 0, gates.off), (cases < 0, -gates.on)
        for (needs, slope), (other_needs, other_slope) in product(states, repeat=2):
            if (both := needs[:, first] & other_needs[:, second]).any():
                among_gates -= (both.T * 1.0) @ weights * slope[first] * other_slope[second]
    return PairCurvature(np.vstack([row_sums, among_gates]), 1 + len(gates.on))
