"""The delta method: functions of the parameters, with their joint covariance.

Every command's estimates come through `delta_method`, and so follow the fit's covariance, its
degrees of freedom and any pooling of imputations.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.covariance.support import NEARLY_ALL, Support, pooled_support
from polymnlogit.inference.estimate import row_lengths
from polymnlogit.inference.pooling import barnard_rubin_df, between_root, d1_df, within_root
from polymnlogit.inference.validity import Validity
from polymnlogit.inference.wald import JointTest, Wald
from polymnlogit.numerics.linear import as_dense
from polymnlogit.numerics.sparse_roots import (
    covariance_of,
    inverse_forms,
    side_by_side,
    with_unknown,
)
from polymnlogit.storage.schema import stored_as


class Pooling(Protocol):
    """What the delta method needs of a `Fitted`."""

    @property
    def members(self) -> Sequence[Any]: ...

    @property
    def validity(self) -> Validity: ...


# A direction in which standardised estimates vary by less than this share is a redundancy.
_REDUNDANT = 1e-9
# Below this ratio of singular values, the covariance of some restrictions is singular.
_SINGULAR = 1e-13
# A larger share of the estimates outside the span of their covariance is more than rounding.
_OUTSIDE = 1e-6


class Linearised(NamedTuple):
    """Some functions at the estimate."""

    values: Array  # (count,)
    gradients: Array  # (count, parameters)
    # A mask of those that separation leaves open, which is to say without an estimate. By default,
    # those that change along a direction in which the likelihood rises for ever.
    open: Array | None = None
    root: Array | None = None  # of their covariance, if θ is not all that they vary with


@stored_as("Derived")
@dataclass(frozen=True, eq=False)
class Derived:
    """Functions of a fit's parameters, with their covariance.

    A fit has one member, or one for each imputation. Those are pooled by Rubin's rules when read.
    """

    estimates: Array  # (members, count)
    roots: tuple[Any, ...]  # of each member's covariance, (count, any); sparse if the fit's is
    open: Array  # (count,): separation leaves these without an estimate, and they are NaN
    validity: Validity
    support: Support | None = None  # how many clusters, PSUs or rows inform them, if few may

    @property
    def values(self) -> Array:
        return self.estimates.mean(axis=0)

    @cached_property
    def _root(self) -> Any:
        if len(self.roots) == 1:
            return self.roots[0]
        return side_by_side([within_root(self.roots), between_root(self.estimates)])

    @property
    def root(self) -> Array:
        """An array R such that the covariance is R Rᵀ."""
        return _as_array(self._root)

    @property
    def covariance(self) -> Array:
        return covariance_of(self._root)

    @property
    def errors(self) -> Array:
        unknown = np.isnan(self.values) | (self.hidden > NEARLY_ALL)
        return np.where(unknown, np.nan, row_lengths(self._root))

    @cached_property
    def hidden(self) -> Array:
        """The share of each variance that a robust covariance cannot see."""
        return np.zeros(len(self.values)) if self.support is None else self.support.hidden

    @cached_property
    def doubts(self) -> list[str]:
        """What to warn of, and to note, wherever the estimates' tests or intervals are shown."""
        return self.validity.estimates_doubts(self.hidden[~np.isnan(self.values)])

    @property
    def missing_share(self) -> Array:
        """The share of each variance that comes from the missing values."""
        errors = self.errors
        return (
            row_lengths(between_root(self.estimates)) / np.where(errors > 0, errors, np.inf)
        ) ** 2

    @property
    def wald(self) -> Wald:
        """Each estimate's own test and interval."""
        wald = self.validity.wald(self.values, self.errors)
        if len(self.estimates) == 1:
            return wald
        df = barnard_rubin_df(self.missing_share, len(self.estimates), self.validity.reference_df)
        return replace(wald, df=df)

    def take(self, chosen: Array) -> Derived:
        """Some of the estimates, by position or by a mask."""
        roots = tuple(root[chosen] for root in self.roots)
        support = None if self.support is None else self.support.take(chosen)
        return Derived(self.estimates[:, chosen], roots, self.open[chosen], self.validity, support)

    def mapped(self, function: Callable[[Array], tuple[Array, Any]]) -> Derived:
        """Functions of the estimates. `function(values)` gives them and their Jacobian.

        One that does not depend on a NaN estimate is not spoiled by it.
        """
        estimates, roots, is_open = [], [], np.zeros(1, dtype=bool)
        for values, root in zip(self.estimates, self.roots, strict=True):
            new, jacobian = function(values)
            jacobian = sparse.csr_array(jacobian)
            jacobian.eliminate_zeros()
            estimates.append(new)
            roots.append(jacobian @ root)
            is_open = is_open | (abs(jacobian) @ self.open != 0)
        # One imputation's Jacobian is near enough to the others' for counting pieces.
        support = None if self.support is None else self.support.of(jacobian)
        return Derived(np.array(estimates), tuple(roots), is_open, self.validity, support)

    def combined(self, matrix: Any) -> Derived:
        """Linear combinations (new, count) of the estimates."""
        matrix = sparse.csr_array(matrix)
        return self.mapped(lambda values: (matrix @ values, matrix))

    def joint_test(self, null: Any = 0.0, *, independent: bool = False) -> JointTest:
        """Test that all the values equal `null`. Redundant ones add no degree of freedom.

        With d the values less `null`, and V their covariance of rank q, Wald's statistic is
        W = dᵀ V⁻ d. It is χ²(q), or W / q is F if the fit has t tests. After imputation V is the
        covariance within imputations, and W / (q (1 + r)) is F, where r is the mean relative
        increase in variance. That is the D1 statistic of Li, Raghunathan and Rubin (1991),
        "Large-sample significance levels from multiply imputed data using moment-based statistics
        and an F reference distribution".

        With `independent` none is redundant, so a singular covariance makes the statistic NaN.
        """
        self.validity.require_wald_tests()
        within, departures = within_root(self.roots), self.values - null
        errors, df = row_lengths(within), self.validity.reference_df
        no_test = JointTest(np.nan, len(departures), df)
        if not len(departures) or not np.isfinite(departures + errors).all():
            return no_test

        # In units of their errors, so that the rank does not depend on the estimates' own units.
        units = np.where(errors > 0, errors, 1)
        standardised, between = departures / units, between_root(self.estimates) / units[:, None]
        both = np.column_stack([standardised, between])
        if sparse.issparse(within) and self.support is None:
            forms = inverse_forms(sparse.diags_array(1 / units) @ within, both)
            if forms is not None:
                return self._judged(forms, len(departures), None)

        axes, singular, _ = np.linalg.svd(_as_array(within) / units[:, None], full_matrices=False)
        kept = singular > (_SINGULAR if independent else _REDUNDANT)
        axes, singular, rank = axes[:, kept], singular[kept], int(kept.sum())
        if rank == 0 or (independent and rank < len(departures)):
            return no_test
        # A covariance from few clusters is singular too, but d then lies outside its span.
        outside = standardised - axes @ (standardised @ axes)
        if np.linalg.norm(outside) > _OUTSIDE * (1 + np.linalg.norm(standardised)):
            return no_test

        whitening = axes.T / singular[:, None]
        support = None if self.support is None else self.support.of(whitening / units)
        return self._judged(((whitening @ both) ** 2).sum(axis=0), rank, support)

    def _judged(self, forms: Array, rank: int, support: Support | None) -> JointTest:
        """From dᵀ V⁻ d, followed by the same for each column of the root between imputations."""
        statistic, df = float(forms[0]), self.validity.reference_df
        if (imputations := len(self.estimates)) > 1:
            increase = float(forms[1:].sum()) / rank
            statistic, df = statistic / (1 + increase), d1_df(increase, rank, imputations, df)
        return self.validity.joint_test(statistic, rank, df, support)


def _as_array(root: Any) -> Array:
    """A sparse root loses its columns of zeros, which are most if the estimates are few."""
    return as_dense(root[:, np.union1d(root.indices, [0])]) if sparse.issparse(root) else root


def delta_method(fitted: Pooling, linearise: Callable[[Any], Linearised]) -> Derived:
    """Estimate functions g(θ), with the covariance G V Gᵀ, where G is their Jacobian at θ̂.

    `linearise` is called for each imputation, so it must take the point and the rows from its own
    argument, not from `fitted`.
    """
    estimates, roots, is_open = [], [], np.zeros(1, dtype=bool)
    supports = []
    for member in fitted.members:
        values, gradients, open_here, root = linearise(member)
        estimate = member.estimate
        is_open = is_open | (estimate.unsettled(gradients) if open_here is None else open_here)
        estimates.append(values)
        roots.append(estimate.known_root(gradients) if root is None else root)
        supports.append(estimate.support_of(gradients))
    roots = [with_unknown(root, is_open) for root in roots]
    values = np.where(is_open, np.nan, estimates)
    return Derived(values, tuple(roots), is_open, fitted.validity, pooled_support(supports))


def linear_functions(fitted: Pooling, matrix: Any, shift: Any = 0.0) -> Derived:
    """matrix @ θ + shift, where exact zeros tell which of them separation leaves alone."""
    return delta_method(
        fitted,
        lambda f: Linearised(
            matrix @ f.estimate.point + shift, matrix, f.estimate.diverges(matrix)
        ),
    )
