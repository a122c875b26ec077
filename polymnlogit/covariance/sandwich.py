"""Sandwich covariances, H⁻¹ M H⁻¹."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import warn
from polymnlogit.covariance.base import (
    Covariance,
    CovarianceInfo,
    CovarianceResult,
    EstimatingEquations,
)
from polymnlogit.covariance.scores import cluster_sizes
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.training.data import ClusterNumbers, TrainingData

# Cluster standard errors tend to be too small with fewer clusters than this.
_FEW_CLUSTERS = 30
# With fewer than this, 95% intervals can miss several times as often as they should.
_TOO_FEW_CLUSTERS = 10


@dataclass(frozen=True)
class HC0(Covariance):
    """Rows are independent, but need not follow the model."""

    kind = "HC0"

    def compute(self, equations: EstimatingEquations) -> CovarianceResult:
        scores = equations.whitened
        return CovarianceResult(
            scores.sandwich_root(scores.by_row(equations.data.blocks)), self.info
        )


@dataclass(frozen=True)
class HC1(HC0):
    """HC0 times n / (n − k)."""

    kind = "HC1"

    def compute(self, equations: EstimatingEquations) -> CovarianceResult:
        correction = (nobs := equations.data.info.nobs) / _residual_df(nobs, equations, self.kind)
        return CovarianceResult(super().compute(equations).root * math.sqrt(correction), self.info)


@dataclass(frozen=True)
class Cluster(Covariance):
    """Clusters are independent. The correction is G / (G − 1) · (n − 1) / (n − k).

    With two kinds of cluster, rows that share neither are independent: the covariances by each
    kind are added, and that by their intersections is taken away.
    """

    groups: Any = None
    use_correction: bool = True

    kind = "cluster"

    def __post_init__(self) -> None:
        if self.groups is None:
            raise ValueError(
                "cov_type='cluster' needs cov_kwds={'groups': a column's name or values}"
            )

    def settled(self, data: TrainingData) -> Covariance:
        if not data.in_memory:
            return self
        return replace(self, groups=[data.settled_groups(way) for way in _ways(self.groups)])

    def compute(self, equations: EstimatingEquations) -> CovarianceResult:
        data, ways = equations.data, _ways(self.groups)
        if len(ways) == 1:
            middle, n_groups = self._middle(equations, data.grouped(ways[0]))
            info = cluster_info(n_groups)
        else:
            middle, n_groups, info = self._two_way(equations, ways)
        warn_of_few_clusters(n_groups, equations)
        return CovarianceResult(equations.whitened.sandwich_root(middle), info)

    def pieces(self, data: TrainingData) -> list[Rows[Block]]:
        return [data.grouped(way) for way in _ways(self.groups)]

    def _two_way(
        self, equations: EstimatingEquations, ways: list[Any]
    ) -> tuple[Array, int, CovarianceInfo]:
        data = equations.data
        data.require_memory("Clustering in two ways")
        first, second = map(data.group_numbers, ways)
        (one, n_one), (other, n_other), (both, _) = (
            self._middle(equations, data.numbered(numbers))
            for numbers in (first, second, first * (second.max() + 1) + second)
        )
        middle, fewest = one + other - both, min(n_one, n_other)
        info = replace(cluster_info(fewest), label=f"cluster ({n_one:,} × {n_other:,})")
        if np.isfinite(middle).all() and np.linalg.eigvalsh(middle).min(initial=0) < -1e-10:
            note = "The two-way covariance had negative eigenvalues, which were set to zero."
            info = replace(info, notes=(*info.notes, note))
        return middle, fewest, info

    def _middle(self, equations: EstimatingEquations, rows: Rows[Block]) -> tuple[Array, int]:
        n_groups, correction = len(cluster_sizes(rows)[0]), 1.0
        require_clusters(n_groups)
        if self.use_correction:
            n = equations.data.sample_size
            correction = n_groups / (n_groups - 1) * (n - 1) / _residual_df(n, equations, self.kind)
        parts = equations.whitened.by_cluster(rows, n_groups, equations.design_size)
        return correction * reduce(np.add, (sums.T @ sums for _, sums in parts)), n_groups


def cluster_info(n_groups: int) -> CovarianceInfo:
    """The description of a covariance from this many clusters."""
    notes = []
    if n_groups < _FEW_CLUSTERS:
        notes.append(f"With only {n_groups} clusters the standard errors may be too small.")
    return CovarianceInfo(Cluster.kind, f"cluster ({n_groups:,})", n_groups - 1, tuple(notes))


def require_clusters(n_groups: int) -> None:
    if n_groups < 2:
        raise ValueError("groups has a single cluster; a cluster covariance needs at least two")


def warn_of_few_clusters(n_groups: int, equations: EstimatingEquations) -> None:
    if n_groups < _TOO_FEW_CLUSTERS:
        remedy = "Use cov_type='jackknife', or cluster" if equations.can_refit else "Cluster"
        warn(
            f"there are only {n_groups} clusters, so the standard errors may be far too small. "
            f"{remedy} at a finer level if that is valid"
        )


def coarsest_clusters(groups: Any, data: TrainingData) -> Array:
    """Each row's cluster. Of two ways of clustering, that with the fewer."""
    data.require_memory("Cross-validation")
    return min(map(data.group_numbers, _ways(groups)), key=np.max)


def _ways(groups: Any) -> list[Any]:
    """One column of clusters or two, each a name or values."""
    ways = [groups]
    if isinstance(groups, pd.DataFrame):
        ways = [column for _, column in groups.items()]
    elif isinstance(groups, np.ndarray) and groups.ndim == 2:
        ways = list(groups.T)
    elif isinstance(groups, list | tuple) and len(groups) <= 3:
        columns = all(
            isinstance(way, str | ClusterNumbers) or pd.api.types.is_list_like(way)
            for way in groups
        )
        ways = list(groups) if columns else ways
    if not 1 <= len(ways) <= 2:
        raise ValueError(f"groups has {len(ways)} columns; cluster in one way or in two")
    return ways


def _residual_df(n: float, equations: EstimatingEquations, kind: str) -> float:
    if n <= equations.n_parameters:
        raise ValueError(f"cov_type={kind!r} needs more rows than parameters; use 'HC0'")
    return n - equations.n_parameters
