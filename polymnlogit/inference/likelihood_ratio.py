"""Likelihood-ratio tests of a model against special cases of it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import stats
from statsmodels.tools.sm_exceptions import InvalidTestWarning

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import warn
from polymnlogit.execution.threads import threads
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.nesting import (
    Restrictions,
    Subspace,
    embedding,
    embedding_by_cell,
    intercept_directions,
    same_rows,
)
from polymnlogit.inference.rao_scott import design_pvalue
from polymnlogit.numerics.likelihood.firth import ExactFirthLoss, FirthLoss
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.linear import as_dense
from polymnlogit.numerics.optimize.newton import minimize
from polymnlogit.numerics.optimize.profile import Restricted
from polymnlogit.numerics.solvers.maximize import maximize

# A restricted fit with this much left to gain leaves the statistic right to about as much.
_CLOSE_ENOUGH = 1e-7
# Two fits that end further apart than this have found different minima.
_ANOTHER_MINIMUM = 1e-4

NO_DESIGN_EFFECT = (
    "the Rao-Scott correction needs the standard errors of all that is tested, and some do not "
    "exist, as under separation; merge the sparse levels or classes"
)


class LikelihoodRatio(NamedTuple):
    """In the order of statsmodels' `compare_lr_test`."""

    statistic: float
    pvalue: float
    df: int


class NotComparable(ValueError):
    """The two fits are not on the same rows, or are not nested."""


def likelihood_ratio(full: Fitted, restricted: Fitted) -> LikelihoodRatio:
    """The test, once the rows show that `restricted` is a special case of `full`."""
    if not (full.family.is_convex and full.family.name == restricted.family.name):
        raise NotComparable(
            "a likelihood-ratio test needs two fits of one convex family; compare AIC or BIC"
        )
    with threads():
        blocks = same_rows(restricted.data, full.data)
        if blocks is None:
            raise NotComparable(
                "the fits are not on the same rows, outcomes and weights (nobs "
                f"{full.info.observations:,} and {restricted.info.observations:,}); drop "
                "incomplete rows first, and fit both to the rest"
            )
        small, large = restricted.parameters.working, full.parameters.working
        has_choices = full.info.design.alternatives or restricted.info.design.alternatives
        embed = embedding_by_cell if has_choices else embedding
        subspace = embed(blocks[0], small, blocks[1], large) if small.size < large.size else None
        if subspace is None:
            raise NotComparable(
                "restricted is not nested in this model with fewer parameters; call "
                "larger.compare_lr_test(smaller), or compare the fits by AIC or BIC"
            )
        if full.validity.penalised:  # the two fits have different penalties, and need the same
            statistic = refitted_ratio(full, subspace.restrictions())
        else:
            statistic = max(2 * (full.llf - restricted.llf), 0.0)
    return LikelihoodRatio(
        statistic, _p_value(full, statistic, subspace.basis), large.size - small.size
    )


def compare_lr_test(full: Fitted, restricted: Fitted) -> LikelihoodRatio:
    """`likelihood_ratio`, with an error or a warning where it does not hold."""
    full.validity.require_likelihood_ratio()
    if full.record.penalty.name != restricted.record.penalty.name:
        raise ValueError(
            "a likelihood-ratio test needs two unpenalised fits, or two with Firth's penalty; fit "
            "both in the same way"
        )
    restricted.validity.require_likelihood_ratio()
    for fitted in (full, restricted):
        fitted.data.require_memory("compare_lr_test, which checks nesting row by row,")
    test = likelihood_ratio(full, restricted)
    if full.validity.needs_rao_scott and np.isnan(test.pvalue):
        warn(NO_DESIGN_EFFECT, InvalidTestWarning)
    elif doubt := full.validity.likelihood_ratio_doubt:
        warn(doubt, InvalidTestWarning)
    return test


def null_p_value(fitted: Fitted, statistic: float) -> float:
    """Of the likelihood ratio against the intercepts alone. NaN where there is no such test."""
    validity, count = fitted.validity, fitted.n_parameters - fitted.null_df
    if not validity.has_null_test or count <= 0:
        return np.nan

    def basis() -> Array | None:
        if not fitted.null_df:
            return None if fitted.parameters.fixed else np.empty((fitted.n_parameters, 0))
        return fitted.cache.remember(
            "null basis", lambda: intercept_directions(fitted.model, fitted.parameters.working)
        )

    if validity.needs_rao_scott:
        found = basis()
        return np.nan if found is None else _p_value(fitted, max(statistic, 0.0), found)
    nested = fitted.cache.remember("null nested", lambda: basis() is not None)
    return float(stats.chi2.sf(statistic, count)) if nested else np.nan


def _p_value(fitted: Fitted, statistic: float, basis: Array) -> float:
    """Against the smaller model that has this basis."""
    size, kept = basis.shape
    if not fitted.validity.needs_rao_scott:
        return float(stats.chi2.sf(statistic, size - kept))
    matrix = Subspace(np.zeros(size), basis).restrictions().matrix
    return design_pvalue(fitted, statistic, matrix)[0]


def refitted_ratio(
    fitted: Fitted, tested: Restrictions, given: Restrictions | None = None
) -> float:
    """Twice the loss that `tested` adds to the model in which `given` holds. NaN if a fit fails.

    With Firth's penalty, both fits take that of the larger of these two models.
    """
    loss = fitted.loss()
    point: Array | None = fitted.estimate.point
    if given is not None and given.size:
        subspace = given.subspace()
        loss, tested, point = _on(subspace, loss), tested.on(subspace), None
    with threads(), np.errstate(all="ignore"):
        if fitted.validity.penalised:
            gain = _penalised_gain(loss, tested.subspace(), point)
        else:
            least = _infimum(loss) if point is None else -fitted.llf
            gain = _infimum(_on(tested.subspace(), loss)) - least
    return float(np.maximum(2 * gain, 0))


def _on(subspace: Subspace, loss: Likelihood) -> Likelihood:
    return loss.with_map(loss.coefficient_map.within(subspace.basis, subspace.origin))


def _infimum(loss: Likelihood) -> float:
    result = maximize(loss)
    return result.loss if result.at_supremum else np.nan


def _penalised_gain(loss: Likelihood, subspace: Subspace, estimate: Array | None) -> float:
    """Firth's loss need not be convex, so the restricted fit starts from two places."""
    zero, subspace = np.zeros(loss.size), subspace._replace(basis=as_dense(subspace.basis))
    whole = Subspace(zero, np.eye(loss.size))
    least, estimate = _firth_minimum(loss, whole, zero if estimate is None else estimate)
    (near, near_point), (far, far_point) = (
        _firth_minimum(loss, subspace, x) for x in (estimate, zero)
    )
    if abs(near - far) > _ANOTHER_MINIMUM:
        warn(
            "Firth's penalised likelihood has several maxima here, and the test compares the "
            "highest that were found; lower the degree, or look for far rows",
            InvalidTestWarning,
        )
        other = _firth_minimum(loss, whole, far_point if far < near else near_point)[0]
        least = np.fmin(least, other)
    return float(np.fmin(near, far) - least)


def _firth_minimum(loss: Likelihood, subspace: Subspace, start: Array) -> tuple[float, Array]:
    """The value on a subspace, which is NaN if the fit fails, and the point."""
    nearest = np.linalg.lstsq(subspace.basis, start - subspace.origin, rcond=None)[0]
    solution = minimize(Restricted(FirthLoss(loss), *subspace), nearest)
    if solution.decrement > _CLOSE_ENOUGH and loss.size <= ExactFirthLoss.most_parameters:
        solution = minimize(Restricted(ExactFirthLoss(loss), *subspace), solution.point)
    value = solution.derivatives.value if solution.decrement <= _CLOSE_ENOUGH else np.nan
    return value, subspace.origin + subspace.basis @ solution.point
