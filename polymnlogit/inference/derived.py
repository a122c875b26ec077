"""The delta method: functions of the parameters, with their joint covariance.

Every command's estimates come through `delta_method`, and so follow the fit's covariance, its
degrees of freedom and any pooling of imputations.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.inference.estimate import row_lengths
from polymnlogit.inference.fitted import AnyFitted
from polymnlogit.inference.pooling import barnard_rubin_df, between_root, d1_df, within_root
from polymnlogit.inference.validity import Validity
from polymnlogit.inference.wald import JointTest, Wald
from polymnlogit.storage.schema import stored_as

View = TypeVar("View", bound=AnyFitted)

# A direction in which standardised estimates vary by less than this share is a redundancy.
_REDUNDANT = 1e-9
# Below this ratio of singular values, the covariance of some restrictions is singular.
_SINGULAR = 1e-13


class Linearised(NamedTuple):
    """Some functions at the estimate."""

    values: Array  # (count,)
    gradients: Array  # (count, parameters)
    # Those that separation leaves without an estimate. By default, those that change on its cone.
    open: Array | None = None


@stored_as("Derived")
@dataclass(frozen=True, eq=False)
class Derived:
    """Estimates from each of a fit's `members`, which are pooled by Rubin's rules when read."""

    estimates: Array  # (members, count)
    roots: tuple[Array, ...]  # for each member (count, any): its covariance is root rootᵀ
    open: Array  # (count,): separation leaves these without an estimate, and they are NaN
    validity: Validity

    @property
    def values(self) -> Array:
        return self.estimates.mean(axis=0)

    @cached_property
    def root(self) -> Array:
        """Of the covariance."""
        if len(self.roots) == 1:
            return self.roots[0]
        return np.hstack([within_root(self.roots), between_root(self.estimates)])

    @property
    def covariance(self) -> Array:
        return self.root @ self.root.T

    @property
    def errors(self) -> Array:
        return np.where(np.isnan(self.values), np.nan, row_lengths(self.root))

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
        return Derived(self.estimates[:, chosen], roots, self.open[chosen], self.validity)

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
        return Derived(np.array(estimates), tuple(roots), is_open, self.validity)

    def combined(self, matrix: Any) -> Derived:
        """Linear combinations (new, count) of the estimates."""
        matrix = sparse.csr_array(matrix)
        return self.mapped(lambda values: (matrix @ values, matrix))

    def joint_test(self, null: Any = 0.0, *, independent: bool = False) -> JointTest:
        """That all the values equal `null`. Redundant ones add no degree of freedom.

        With `independent` none is redundant, so a singular covariance makes the statistic NaN.
        """
        self.validity.require_wald_tests()
        within, excess = within_root(self.roots), self.values - null
        scales, df = row_lengths(within), self.validity.reference_df
        if not len(excess) or not np.isfinite(excess + scales).all():
            return JointTest(np.nan, len(excess), df)
        scales = np.where(scales > 0, scales, 1)
        axes, singular, _ = np.linalg.svd(within / scales[:, None], full_matrices=False)
        kept = singular > (_SINGULAR if independent else _REDUNDANT)
        whitening, count = axes[:, kept].T / singular[kept, None] / scales, int(kept.sum())
        # A covariance from few clusters is singular too, but the estimates then lie outside it.
        outside = excess / scales - axes[:, kept] @ (excess / scales @ axes[:, kept])
        stray = np.linalg.norm(outside) > 1e-6 * (1 + np.linalg.norm(excess / scales))
        if not count or stray or independent and count < len(excess):
            return JointTest(np.nan, len(excess), df)
        statistic = float(np.sum((whitening @ excess) ** 2))
        if (m := len(self.estimates)) > 1:  # the D1 statistic
            increase = float(np.sum((whitening @ between_root(self.estimates)) ** 2)) / count
            statistic, df = statistic / (1 + increase), d1_df(increase, count, m, df)
        return JointTest(statistic if math.isinf(df) else statistic / count, count, df)


def delta_method(fitted: View, linearise: Callable[[View], Linearised]) -> Derived:
    """`linearise` must take the point and the rows from its own argument, not from `fitted`."""
    estimates, roots, is_open = [], [], np.zeros(1, dtype=bool)
    for member in fitted.members:
        values, gradients, open_here = linearise(member)
        estimate = member.estimate
        is_open = is_open | (estimate.unsettled(gradients) if open_here is None else open_here)
        estimates.append(values)
        roots.append(estimate.known_root(gradients))
    for root in roots:
        root[is_open] = np.nan
    values = np.where(is_open, np.nan, estimates)
    return Derived(values, tuple(roots), is_open, fitted.validity)


def linear_functions(fitted: AnyFitted, matrix: Any, shift: Any = 0.0) -> Derived:
    """matrix @ θ + shift, where exact zeros tell which of them separation leaves alone."""
    return delta_method(
        fitted,
        lambda f: Linearised(
            matrix @ f.estimate.point + shift, matrix, f.estimate.diverges(matrix)
        ),
    )
