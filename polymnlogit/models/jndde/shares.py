"""The classes' shares: their intervals, and what the unlabelled rows say against them.

A `block` holds the standardised rows, with the unlabelled ones at full weight.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures.joint import with_unlabelled_shares
from polymnlogit.numerics.mixtures.joint_family import Network
from polymnlogit.training.data import TrainingData

# The p value below which labels are no random sample. Equal counts are rare by chance, and are
# half of the evidence already.
_LEVEL, _LEVEL_IF_EQUAL = 0.001, 0.05
# A class that is expected in fewer unlabelled rows than this has a share of zero.
_ABSENT = 0.01
# A share's variance is at most this many times the binomial one where its interval holds.
_MOST_INFLATION = 5.0


def share_table(
    shares: pd.Series, errors: Array | None, n_rows: float, critical: float
) -> pd.DataFrame:
    """The shares with intervals, from the `errors` of their log odds and the rows that show them.

    An interval holds each p within `critical` standard errors of the estimate s, as Wilson's
    does, with the variance at p taken as var(s) + (p (1 − p) − s (1 − s)) / n. If all of the
    variance is binomial, n is s (1 − s) / var(s). If the densities' part is the same at every p,
    n is `n_rows`. Either alone misses too often on one side, so the outer bounds are taken.
    """
    share = shares.to_numpy()
    spread = share * (1 - share)
    error = spread * (np.nan if errors is None else errors)
    stretch = critical**2 / np.array([spread / error**2, np.full(len(share), n_rows)])
    centre = share + stretch / 2
    margin = np.sqrt((1 + stretch) * (critical * error) ** 2 + (stretch * (0.5 - share)) ** 2)
    lower, upper = np.clip([centre - margin, centre + margin] / (1 + stretch), 0, 1)
    columns = {"std_err": error, "ci_lower": lower.min(axis=0), "ci_upper": upper.max(axis=0)}
    return pd.DataFrame({"share": share, **columns}, shares.index)


def interval_doubts(table: pd.DataFrame, n_rows: float) -> list[str]:
    """Why the intervals of a `share_table` from labels by class may be too short.

    A sample that overstates how far apart the classes are also understates the shares' errors.
    """
    binomial = table["share"] * (1 - table["share"]) / n_rows
    if not (vague := table.index[table["std_err"] ** 2 > _MOST_INFLATION * binomial].tolist()):
        return []
    return [
        f"the error in the share of {listing(vague)} comes mostly from the fitted densities, as "
        "the classes overlap much or have few labels. Intervals are then a little too short; more "
        "labels, or variables that tell the classes apart, would help"
    ]


def absent_classes(data: TrainingData, block: Block, network: Network) -> list[Any]:
    """Those whose share, estimated from the unlabelled rows alone, lies on the boundary."""
    unlabelled = data.sample_size * block.outcome[-1].sum() / block.outcome.sum()
    shares = np.exp(with_unlabelled_shares(network, block).log_shares)
    return list(data.info.outcome.index[shares * unlabelled < _ABSENT])


def look_collected_by_class(data: TrainingData, block: Block, network: Network) -> bool:
    """Whether the labelled rows have another mix of classes than the unlabelled ones."""
    if not block.outcome[-1].any():
        return False
    counts = block.outcome[:-1].sum(axis=1)
    level = _LEVEL_IF_EQUAL if np.allclose(counts, counts[0], atol=0) else _LEVEL
    return _p_value_of_one_population(data, block, network) < level


def _p_value_of_one_population(data: TrainingData, block: Block, network: Network) -> float:
    """Hotelling's test that labelled and unlabelled rows have the same mean probabilities.

    Both sides are read through the same fit, so the test does not need its densities to be right.
    """
    probabilities = np.exp(network.log_posteriors(block.dense()))[1:]
    sides = np.array([block.outcome[:-1].sum(axis=0), block.outcome[-1]])
    totals = sides.sum(axis=1)
    sizes = totals * data.sample_size / totals.sum()
    if data.info.has_sampling_weights:
        sizes = totals**2 / (sides**2).sum(axis=1)  # Kish's effective sizes
    gap = probabilities @ (sides[0] / totals[0] - sides[1] / totals[1])
    spread = np.atleast_2d(np.cov(probabilities, aweights=sides.sum(axis=0), ddof=0))
    statistic = gap @ np.linalg.pinv(spread, hermitian=True) @ gap / (1 / sizes).sum()
    return float(stats.chi2.sf(statistic, len(gap)))
