"""Sandwich covariances, H⁻¹ M H⁻¹, in blocks of rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.covariance.base import (
    Covariance,
    CovarianceInfo,
    CovarianceResult,
    EstimatingEquations,
    Scores,
)
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.linear import slices
from polymnlogit.training.data import TrainingData

# The clusters' scores are summed in several passes if they would take more numbers than an eighth
# of the design matrix does, within these bounds.
_MOST_SUMS = (2**18, 2**22)
# An eigenvalue of the middle matrix below this share of the largest is rounding.
_NEGLIGIBLE = 1e-14
# Cluster standard errors tend to be too small with fewer clusters than this.
_FEW_CLUSTERS = 30


@dataclass(frozen=True)
class HC0(Covariance):
    """Rows are independent, but need not follow the model."""

    kind = "HC0"

    def compute(self, equations: EstimatingEquations) -> CovarianceResult:
        size = equations.inverse_hessian_root.shape[1]
        middle = equations.data.blocks.map_reduce(partial(_row_middle, _whitener(equations), size))
        return CovarianceResult(sandwich_root(equations, middle), self.info)


@dataclass(frozen=True)
class HC1(HC0):
    """HC0 times n / (n − k)."""

    kind = "HC1"

    def compute(self, equations: EstimatingEquations) -> CovarianceResult:
        correction = equations.data.info.nobs / _residual_df(equations, self.kind)
        return CovarianceResult(super().compute(equations).root * math.sqrt(correction), self.info)


@dataclass(frozen=True)
class Cluster(Covariance):
    """Clusters are independent. The correction is G / (G − 1) · (n − 1) / (n − k)."""

    groups: Any = None
    use_correction: bool = True

    kind = "cluster"

    def __post_init__(self) -> None:
        if self.groups is None:
            raise ValueError(
                "cov_type='cluster' needs cov_kwds={'groups': a column's name or values}"
            )

    def compute(self, equations: EstimatingEquations) -> CovarianceResult:
        data, size = equations.data, equations.inverse_hessian_root.shape[1]
        residual_df = _residual_df(equations, self.kind) if self.use_correction else None
        middle, n_groups = _cluster_middle(data, self.groups, _whitener(equations), size)
        if residual_df is not None:
            middle *= n_groups / (n_groups - 1) * (data.info.nobs - 1) / residual_df
        return CovarianceResult(sandwich_root(equations, middle), cluster_info(n_groups))


def cluster_info(n_groups: int) -> CovarianceInfo:
    """The description of a covariance from this many clusters."""
    notes = []
    if n_groups < _FEW_CLUSTERS:
        notes.append(f"With only {n_groups} clusters the standard errors may be too small.")
    return CovarianceInfo(Cluster.kind, f"cluster ({n_groups:,})", n_groups - 1, tuple(notes))


def _residual_df(equations: EstimatingEquations, kind: str) -> float:
    if equations.data.info.nobs <= equations.n_parameters:
        raise ValueError(f"cov_type={kind!r} needs more rows than parameters; use 'HC0'")
    return equations.data.info.nobs - equations.n_parameters


def sandwich_root(equations: EstimatingEquations, middle: Array) -> Array:
    """The root of the covariance, for a `middle` matrix of whitened scores."""
    bread = equations.inverse_hessian_root
    if not np.isfinite(middle).all():
        return np.full_like(bread, np.nan)
    values, vectors = np.linalg.eigh(middle)
    kept = values > _NEGLIGIBLE * values.max(initial=0)
    return bread @ vectors[:, kept] * np.sqrt(values[kept])


def _whitener(equations: EstimatingEquations) -> Callable[[Block], Iterator[tuple[Block, Array]]]:
    """Whitened scores keep the middle matrix near the identity, however poor H's condition."""
    return partial(_whitened, equations.scores, equations.inverse_hessian_root)


def _whitened(scores: Scores, bread: Array, block: Block) -> Iterator[tuple[Block, Array]]:
    for part in map(block.take, slices(len(block), len(bread))):
        yield part, scores(part).T @ bread


def _row_middle(whitened: Any, size: int, block: Block) -> Array:
    """Σ s sᵀ, where a row of frequency f stands for f rows, each with the score s / f."""
    middle = np.zeros((size, size))
    for part, scores in whitened(block):
        if part.frequencies is not None:
            scores /= np.sqrt(part.frequencies)[:, None]
        middle += scores.T @ scores
    return middle


@dataclass(frozen=True)
class _Sums:
    """Sums by cluster, in pieces that are merged only once they have doubled in size."""

    pieces: tuple[tuple[Array, Array], ...]

    @staticmethod
    def of(groups: Array, values: Array) -> _Sums:
        labels, which = np.unique(groups, return_inverse=True)
        members = (np.ones(len(which)), (which, np.arange(len(which))))
        return _Sums(((labels, sparse.csr_array(members, (len(labels), len(which))) @ values),))

    def __add__(self, other: _Sums) -> _Sums:
        both = _Sums(self.pieces + other.pieces)
        sizes = [len(labels) for labels, _ in both.pieces]
        return both.merged() if sum(sizes) > 2 * sizes[0] else both

    def merged(self) -> _Sums:
        return _Sums.of(*map(np.concatenate, zip(*self.pieces, strict=True)))


def _cluster_middle(data: TrainingData, groups: Any, whitened: Any, size: int) -> tuple[Array, int]:
    rows, design_size = (
        data.grouped(groups),
        data.info.n_rows * len(data.info.design.features),
    )
    n_groups = len(rows.map_reduce(_clusters).merged().pieces[0][0])
    if n_groups < 2:
        raise ValueError("groups has a single cluster; a cluster covariance needs at least two")
    middle, n_passes = (
        np.zeros((size, size)),
        1 + n_groups * size // int(np.clip(design_size / 8, *_MOST_SUMS)),
    )
    for turn in range(n_passes):
        work = partial(_cluster_sums, whitened, size, n_passes, turn)
        sums = rows.map_reduce(work).merged().pieces[0][1]
        middle += sums.T @ sums
    return middle, n_groups


def _clusters(block: Block) -> _Sums:
    return _Sums.of(np.asarray(block.groups), np.empty((len(block), 0)))


def _cluster_sums(whitened: Any, size: int, n_passes: int, turn: int, block: Block) -> _Sums:
    block = block.take(np.flatnonzero(np.asarray(block.groups) % np.uint64(n_passes) == turn))
    nothing = _Sums.of(np.empty(0, np.uint64), np.empty((0, size)))
    return sum((_Sums.of(part.groups, scores) for part, scores in whitened(block)), nothing)
