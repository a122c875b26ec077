"""Likelihood-ratio tests of one multinomial logit against another."""

from __future__ import annotations

from typing import NamedTuple

from scipy import stats
from statsmodels.tools.sm_exceptions import InvalidTestWarning

from polymnlogit.common.messages import warn
from polymnlogit.execution.threads import threads
from polymnlogit.inference.logit import FittedLogit
from polymnlogit.inference.nesting import is_nested, same_rows


class LikelihoodRatio(NamedTuple):
    """In the order of statsmodels' `compare_lr_test`."""

    statistic: float
    pvalue: float
    df: int


class NotComparable(ValueError):
    """The two fits are not on the same rows, or are not nested."""


def likelihood_ratio(full: FittedLogit, restricted: FittedLogit) -> LikelihoodRatio:
    """The test, once the rows show that `restricted` is a special case of `full`."""
    with threads():
        blocks = same_rows(restricted.data, full.data)
        if blocks is None:
            raise NotComparable(
                "the fits are not on the same rows, outcomes and weights (nobs "
                f"{full.info.observations:,} and {restricted.info.observations:,}); drop "
                "incomplete rows first, and fit both to the rest"
            )
        small, large = restricted.parameters.working, full.parameters.working
        if small.size >= large.size or not is_nested(blocks[0], small, blocks[1], large):
            raise NotComparable(
                "restricted is not nested in this model with fewer parameters; call "
                "larger.compare_lr_test(smaller), or compare the fits by AIC or BIC"
            )
    statistic, count = max(2 * (full.llf - restricted.llf), 0.0), large.size - small.size
    return LikelihoodRatio(statistic, float(stats.chi2.sf(statistic, count)), count)


def compare_lr_test(full: FittedLogit, restricted: FittedLogit) -> LikelihoodRatio:
    """`likelihood_ratio`, with an error or a warning where it does not hold."""
    for fitted in (full, restricted):
        fitted.validity.require_likelihood_ratio()
        fitted.data.require_memory("compare_lr_test, which checks nesting row by row,")
    test = likelihood_ratio(full, restricted)
    if doubt := full.validity.likelihood_ratio_doubt:
        warn(doubt, InvalidTestWarning)
    return test
