"""What goes wrong when each of a large factor's levels has a coefficient, and only a few rows.

Each level then adds an error of the order of one over its rows. Those errors do not average out as
the levels grow in number, while the standard errors fall. This is the incidental-parameter problem
of Neyman and Scott (1948). The approximations here serve only to decide on warnings.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.inference.record import Fit
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.parameters.map import slot_arrays
from polymnlogit.training.data import TrainingData

# With a bias of this many standard errors, a 95% interval covers 92%.
_NOTICEABLE_BIAS = 0.5
# If the levels take this share of the rows' freedom, a test of a zero coefficient rejects 7%.
_LARGE_SHARE = 0.15
# A χ² statistic whose mean is too large by this many standard deviations rejects 8% of the time.
_NOTICEABLE_EXCESS = 0.25
# With four individuals to a shrunk level, its probabilities' 95% intervals cover 87%.
_FEWEST_IN_A_SHRUNK_LEVEL = 8


def short_levels_doubt(data: TrainingData, loss: Likelihood, fit: Fit) -> str | None:
    """Why the other terms' intervals do not hold, after an unpenalised fit by level.

    With T rows to a level their coefficients are too large by about the share 1 / T, which is
    exact for T = 2 (Andersen 1973). Levels whose rows are all of one class do not count.
    """
    design, parameters, estimate = data.info.design, fit.parameters, fit.estimate
    features = design.levels.by_largest_factor
    assert features is not None
    of_a_level = features.places[0] >= 0
    is_estimated = np.diff(fit.result.cov_root.matrix.indptr) > 0
    moved = abs(parameters.working.matrix) @ is_estimated
    live = of_a_level & moved.reshape(parameters.working.shape).any(axis=0)
    sums = partial(_weight_sums, live * 1.0, data.info.has_sampling_weights)
    total, squares = loss.rows.map_reduce(sums)
    if not total:
        return None
    share = live.sum() * squares / total**2

    is_other = abs(design.expansion) @ of_a_level == 0
    is_other[[at for at in np.flatnonzero(is_other).tolist() if design.is_constant(at)]] = False
    others = np.flatnonzero(is_other[slot_arrays(parameters.slots)[1]])
    errors = estimate.linear_errors(parameters.jacobian[others])
    biases = share * np.abs(parameters.reported(estimate.point)[others])
    biased = others[(errors > 0) & ((biases > _NOTICEABLE_BIAS * errors) | (share > _LARGE_SHARE))]
    if not len(biased):
        return None
    names = dict.fromkeys(design.columns[parameters.slots[at].column].name for at in biased)
    return (
        f"the largest factor has in effect only {1 / share:.0f} rows to a level, so the "
        f"coefficients of {listing(names, 4)} are biased away from zero, by roughly {share:.0%} "
        "of their estimates, and their intervals cover too seldom under any covariance. Use a "
        "conditional logit, or leave the factor out and cluster by it"
    )


def _weight_sums(live: Array, sampled: bool, block: Block) -> Array:
    """Σ w and Σ w² over the individuals in the `live` levels, for Kish's effective number."""
    counts = np.ones(len(block)) if block.frequencies is None else block.frequencies
    mass = counts if block.mass is None else block.mass
    if block.outcome.ndim == 2:  # then var_weights count trials
        counts = counts * block.outcome.sum(axis=0) if sampled else mass
    kept = (block.term_sizes(live[None])[0] > 0) & (counts > 0)
    return np.array([mass[kept].sum(), (mass[kept] ** 2 / counts[kept]).sum()])


def shrunk_levels_doubt(n_levels: int, individuals: float) -> str | None:
    """Why the intervals for one level of a shrunk factor do not hold."""
    if individuals >= _FEWEST_IN_A_SHRUNK_LEVEL * n_levels:
        return None
    return (
        f"a shrunk factor has only {individuals / n_levels:.0f} rows to a level, so its spread is "
        "underestimated, and the intervals of a level's probabilities cover too seldom. For those "
        "of the population, leave the factor out and cluster by it"
    )


def many_levels_doubt(restrictions: int, individuals: float, class_shares: Array) -> str | None:
    """Why a test of so many restrictions does not follow χ².

    By Williams's correction for a table of levels by K classes with the shares p, the mean of the
    likelihood ratio exceeds its q degrees of freedom by q² (Σ 1/p − 1) / (6 n (K − 1)²).
    """
    shares = class_shares[class_shares > 0]
    excess = restrictions**2 * ((1 / shares).sum() - 1) / (6 * individuals * (len(shares) - 1) ** 2)
    if excess <= _NOTICEABLE_EXCESS * math.sqrt(2 * restrictions):
        return None
    return (
        f"the levels have too few rows for a test of {restrictions:,} restrictions, so its p value "
        "may be far too small or too large. Test the factor in a fit with penalty='smooth' that "
        "has it in shrink"
    )
