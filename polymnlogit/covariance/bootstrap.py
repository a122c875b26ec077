"""The nonparametric bootstrap, by row or by cluster."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polymnlogit.common.arguments import generator, whole_number
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import sentences, warn
from polymnlogit.covariance.base import (
    Covariance,
    CovarianceResult,
    EstimatingEquations,
)
from polymnlogit.covariance.replication import refit_all, root_of
from polymnlogit.covariance.sandwich import cluster_info, require_clusters, warn_of_few_clusters
from polymnlogit.execution.rows import Rows
from polymnlogit.frames.sources import FREQUENCIES
from polymnlogit.numerics.blocks import Block
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import TrainingData

# Of each refit, in standard errors. The draws' own noise is thirty times that, even with 500.
_ACCURACY = 1e-3
# With B draws a z statistic is t on B − 1 degrees of freedom. At this B its test rejects 6.5%.
_FEWEST_DRAWS = 20


@stored_as("Seeds")
@dataclass(frozen=True, eq=False)
class Seeds:
    """One for each replicate, so that neither threads nor a second run can change the result."""

    values: Array


@dataclass(frozen=True)
class Bootstrap(Covariance):
    """The covariance of `n` refits, each to rows or `groups` drawn with replacement."""

    n: int = 500
    groups: Any = None
    rng: Any = 0

    kind = "bootstrap"

    def __post_init__(self) -> None:
        whole_number(self.n, "n in cov_kwds", least=2)

    def needs_refits(self, data: TrainingData) -> bool:
        return True

    def settled(self, data: TrainingData) -> Covariance:
        return replace(self, groups=data.settled_groups(self.groups), rng=self._seeds())

    def _seeds(self) -> Seeds:
        if isinstance(self.rng, Seeds):
            return self.rng
        return Seeds(generator(self.rng).integers(2**63, size=self.n))

    def compute(self, equations: EstimatingEquations) -> CovarianceResult:
        data, info = equations.data, replace(self.info, label=f"bootstrap ({self.n:,})")
        data.require_memory("The bootstrap")
        if self.groups is None:
            draw = _row_draws(data)
        else:
            clusters = data.group_numbers(self.groups)
            count = int(clusters.max()) + 1
            require_clusters(count)
            warn_of_few_clusters(count, equations)
            draw = partial(_cluster_factors, clusters, count)
            info = replace(
                cluster_info(count), kind=info.kind, label=info.label, facts=(("Clusters", count),)
            )
        seeds = self._seeds().values
        found = refit_all(
            equations, self.n, lambda at: draw(generator(seeds[at])), "the bootstrap", _ACCURACY
        )
        deviations = (found.points - found.points.mean(axis=0)) / math.sqrt(len(found.points) - 1)
        info = replace(info, notes=info.notes + found.notes, draws=found.points)
        if len(found.points) < _FEWEST_DRAWS:
            caution = (
                f"the bootstrap has only {len(found.points)} replicates, so its errors are noisy "
                "and its tests reject too often. Raise n in cov_kwds to several hundred"
            )
            warn(caution)
            info = replace(info, notes=(*info.notes, *sentences([caution])))
        return CovarianceResult(root_of(deviations), info)

    def pieces(self, data: TrainingData) -> list[Rows[Block]]:
        return [data.blocks if self.groups is None else data.grouped(self.groups)]


def _row_draws(data: TrainingData) -> Callable[[np.random.Generator], Array]:
    """A row of frequency f is f rows, which are drawn one by one."""
    n_rows = data.info.n_rows
    if "freq_weights" not in data.info.weight_kinds:
        return partial(_cluster_factors, np.arange(n_rows), n_rows)
    frequencies = data.extra(FREQUENCIES)
    shares = frequencies / frequencies.sum()
    return lambda rng: rng.multinomial(round(data.info.nobs), shares) / frequencies


def _cluster_factors(clusters: Array, count: int, rng: np.random.Generator) -> Array:
    """How often each row's cluster is drawn."""
    return np.bincount(rng.integers(count, size=count), minlength=count)[clusters]
