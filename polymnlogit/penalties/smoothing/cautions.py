"""Warnings of shrunk terms that would be misread as a mixed model's."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from polymnlogit.common.messages import listing
from polymnlogit.penalties.base import Problem
from polymnlogit.penalties.smoothing.terms import SmoothTerm, TermHypothesis
from polymnlogit.penalties.smoothing.tuning import Tuned

# With a bias of more standard errors than this, a 95% interval covers less than 92% of the time.
_MOST_BIAS = 0.5
# Nobody gives random intercepts to fewer, so such a column is a score or a count.
_FEWEST_LEVELS = 5


def warn_of_short_levels(
    problem: Problem, terms: Sequence[SmoothTerm], random: Collection[str], tuned: Tuned
) -> None:
    """Warn if the `random` terms have too few rows to a level for the other terms' intervals.

    The fit maximises over the levels' effects, where a mixed model integrates over them. That pulls
    the other coefficients toward zero (Breslow and Lin 1995, "Bias correction in generalised linear
    mixed models with a single component of dispersion"). The step `to_mixed_model` measures by how
    much, in each term's own standard errors.
    """
    edf = {term.name: term.edf for term in terms if term.name in random}
    if not edf or not tuned.result.converged or tuned.to_mixed_model is None:
        return
    # The step integrates every term out. Each accounts for a part of it, by its edf.
    step = tuned.to_mixed_model * sum(edf.values()) / sum(term.edf for term in terms)
    share_lost = {}
    for term in terms:
        if term.name in random or not isinstance(term.hypothesis, TermHypothesis):
            continue
        whitened = term.hypothesis.matrix
        bias = np.linalg.norm(whitened @ step)
        unbiased = whitened @ (tuned.result.point + step) + term.hypothesis.shift
        if bias > _MOST_BIAS:
            share_lost[term.name] = bias / np.linalg.norm(unbiased)
    if share_lost:
        problem.cautions.warn(
            f"the levels of {max(edf, key=edf.__getitem__)} have too few rows for random effects: "
            f"the coefficients of {listing(share_lost)} are biased toward zero, by roughly "
            f"{max(share_lost.values()):.0%}, and their intervals cover too seldom. For inference, "
            "leave the factor out and fit with cov_type='cluster' and its levels as the groups"
        )


def warn_of_numbered_levels(problem: Problem, named: Collection[str]) -> None:
    """Warn if what `shrink` names is a column of whole numbers that was meant as a factor.

    Several shrunk slopes are a ridge, but one or two say next to nothing of their spread.
    """
    data = problem.data
    predictors = data.info.design.predictors
    numeric = [name for name in named if name in predictors and predictors[name].levels is None]
    if len(numeric) > 2 or not data.in_memory:
        return
    for name in numeric:
        column = data.frame[name]
        if column.dtype.kind not in "iuf" or (column % 1).any():
            continue
        if _FEWEST_LEVELS <= column.nunique() < len(column):
            problem.cautions.warn(
                f"shrink names {name!r}, which the formula takes as a number, so one slope is "
                f"shrunk. For random intercepts write C({name}) in the formula"
            )
