"""Profile-likelihood intervals and tests for the reported coefficients."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import warn
from polymnlogit.execution.progress import progress
from polymnlogit.execution.threads import threads
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.hypotheses import vanishing
from polymnlogit.inference.likelihood_ratio import refitted_ratio
from polymnlogit.inference.nesting import Restrictions
from polymnlogit.inference.wald import critical_value
from polymnlogit.numerics.linear import require_dense, unit_rows
from polymnlogit.numerics.optimize.profile import profile_bound
from polymnlogit.numerics.separation.existence import Existence


def require_profile(fitted: Fitted) -> None:
    """Refuse a fit that has no profile likelihood."""
    if not fitted.family.is_convex:
        raise ValueError("profile intervals need a convex likelihood; use method='wald'")
    fitted.validity.require_profile()


def profile_table(fitted: Fitted, table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Replace the tests and bounds in a `Wald.table` of the coefficients by the likelihood's.

    The statistic becomes sign(b) √LR, where LR is the likelihood ratio against a coefficient of
    zero. A diverging coefficient must have its limit as its estimate. Other columns are kept.
    """
    require_profile(fitted)
    lower, upper = profile_intervals(fitted, table["estimate"].to_numpy(), alpha).T
    ratios = np.full(len(table), np.nan)
    with progress("Testing", None, total=len(table)) as advance:
        for at in (at for at, row in enumerate(fitted.parameters.rows) if row):
            zero = Restrictions(*fitted.parameters.restrictions(vanishing(fitted, [at])))
            ratios[at] = refitted_ratio(fitted, zero)
            advance("")
    return table.assign(
        statistic=np.sign(fitted.params) * np.sqrt(ratios),
        p_value=stats.chi2.sf(ratios, 1),
        ci_lower=lower,
        ci_upper=upper,
    )


def profile_intervals(fitted: Fitted, limits: Array, alpha: float) -> Array:
    """(coefficients, 2). `limits` are the coefficients', infinite or NaN where they diverge."""
    require_dense(fitted.n_parameters, "a profile interval", "Use method='wald'")
    critical = critical_value(alpha)
    with (
        threads(),
        np.errstate(all="ignore"),
        progress("Profiling", None, total=len(limits)) as advance,
    ):
        bounds = _bounds(fitted, limits, critical, advance)
    if np.isnan(bounds).any():
        warn("some restricted fits failed, and their bounds are NaN", ConvergenceWarning)
    bounds[list(fitted.parameters.omitted)] = np.nan
    return bounds


def _bounds(
    fitted: Fitted, limits: Array, critical: float, advance: Callable[[str], None]
) -> Array:
    parameters, result = fitted.parameters, fitted.record.result
    profiled, point, existence = (
        fitted.record.penalty.profiled(fitted.loss()),
        result.point,
        result.existence,
    )
    estimates = parameters.reported(point)
    bounds = np.column_stack([estimates, estimates])
    for at, functional in enumerate(parameters.jacobian.toarray()):
        for side, sign in enumerate((-1, 1) if functional.any() else ()):
            if np.isnan(limits[at]) or limits[at] == sign * np.inf:
                bounds[at, side] = sign * np.inf
                continue
            if np.isinf(limits[at]):
                path = _back_along_the_cone(existence, point)
            else:
                direction = unit_rows(result.cov_root.of(functional[None]))[0]
                path = sign * critical * (result.cov_root.matrix @ direction)
            bounds[at, side] += profile_bound(profiled, point, functional, path, critical**2 / 2)
        advance("")
    return bounds


def _back_along_the_cone(existence: Existence | None, point: Array) -> Array:
    assert existence is not None and existence.cone is not None
    direction = existence.cone.direction
    return -direction / np.abs(direction).max() * max(1, np.abs(point).max() / 16)
