"""The jackknife, which leaves out one cluster or one row at a time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.covariance.base import (
    Covariance,
    CovarianceInfo,
    CovarianceResult,
    EstimatingEquations,
)
from polymnlogit.covariance.replication import refit_all, root_of
from polymnlogit.covariance.sandwich import require_clusters
from polymnlogit.execution.rows import Rows
from polymnlogit.frames.sources import FREQUENCIES
from polymnlogit.numerics.blocks import Block
from polymnlogit.training.data import TrainingData
from polymnlogit.training.survey_structure import Linearisation, unit_key


@dataclass(frozen=True)
class Jackknife(Covariance):
    """(G − 1) / G · Σ (θ₍g₎ − θ)(θ₍g₎ − θ)ᵀ, where θ₍g₎ is the estimate without cluster g.

    Tests use t on G − 1 degrees of freedom. This is CV3 of MacKinnon, Nielsen and Webb (2023),
    "Fast and reliable jackknife and bootstrap methods for cluster-robust inference". Without
    `groups` the clusters are a survey's PSUs, whatever their strata, or else the rows.
    """

    groups: Any = None

    kind = "jackknife"

    def needs_refits(self, data: TrainingData) -> bool:
        return True

    def settled(self, data: TrainingData) -> Covariance:
        return replace(self, groups=data.settled_groups(self.groups))

    def compute(self, equations: EstimatingEquations) -> CovarianceResult:
        data = equations.data
        data.require_memory("The jackknife")
        clusters, unit = self._clusters(data), "clusters"
        if clusters is None:
            clusters, unit = np.arange(data.info.n_rows), "rows"
        # A row of frequency f is f rows, which leave one at a time and all give the same refit.
        copies = np.ones(clusters.max() + 1)
        if unit == "rows" and "freq_weights" in data.info.weight_kinds:
            copies = np.maximum(data.extra(FREQUENCIES), 1)
        require_clusters(count := round(copies.sum()))
        found = refit_all(
            equations, len(copies), lambda at: 1 - (clusters == at) / copies[at], "the jackknife"
        )
        # Refits without an estimate are made up for by the others.
        scales = copies[found.kept] * (count - 1) / copies[found.kept].sum()
        root = root_of((found.points - equations.point) * np.sqrt(scales)[:, None])
        label = f"jackknife ({count:,} {unit})"
        info = CovarianceInfo(self.kind, label, count - 1, found.notes, use_t=True, pieces=unit)
        return CovarianceResult(root, info)

    def pieces(self, data: TrainingData) -> list[Rows[Block]]:
        clusters = self._clusters(data)
        return [data.blocks if clusters is None else data.numbered(clusters)]

    def _clusters(self, data: TrainingData) -> Array | None:
        """Each row's cluster, from 0 up, or None if the rows are the clusters."""
        design = data.info.survey
        if self.groups is not None:
            return data.group_numbers(self.groups)
        if design is None:
            return None
        if not isinstance(design, Linearisation):
            raise ValueError(
                "replicate weights do not tell the PSUs for cov_type='jackknife' to leave out; "
                "use cov_type='survey', or give cov_kwds={'groups': ...}"
            )
        if design.rows_are_psus:
            return None
        return np.unique(data.extra(unit_key(design.stage)), return_inverse=True)[1]
