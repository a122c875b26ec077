"""The folds of the training rows, for every cross-validation."""

from __future__ import annotations

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.likelihood.folds import fold_shares, sparing_last_rows
from polymnlogit.training.data import TrainingData


def checked_folds(
    data: TrainingData, count: int, rng: np.random.Generator, clusters: Array | None = None
) -> Array:
    """The `fold_shares` of these rows, in `count` folds.

    The `clusters` of a covariance stay whole, and so do a survey's PSUs. The last rows of a
    class are never held out.
    """
    data.require_memory("Cross-validation")
    if count > (size := max(data.sample_size, data.info.n_rows)):
        raise ValueError(f"folds is {count}, but there are only {size:g} rows; use fewer")
    shares = fold_shares(
        data.blocks, count, rng, data.fold_groups if clusters is None else clusters
    )
    n_classes = len(data.info.outcome.classes)
    observed = np.hstack([block.observed(n_classes) for block in data.blocks.collect()])
    return sparing_last_rows(shares, observed)
