"""Sandwich covariances, H⁻¹ M H⁻¹, in blocks of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from polymnlogit.design.sample import Sample
from polymnlogit.numerics.blocks import Array, Block
from polymnlogit.numerics.linear import slices

Scores = Callable[[Block], Array]  # each row's weighted score, (parameters, rows)

_KINDS = {"nonrobust": "nonrobust", "hc0": "HC0", "hc1": "HC1", "cluster": "cluster"}
# The clusters' scores are summed in several passes if they would take more numbers than an eighth
# of the design matrix does, within these bounds.
_MOST_SUMS = (2**18, 2**22)
# An eigenvalue of the middle matrix below this share of the largest is rounding.
_NEGLIGIBLE = 1e-14


@dataclass(frozen=True)
class Request:
    kind: str
    groups: Any = None
    corrected: bool = True


def read_request(cov_type: Any, cov_kwds: Mapping[str, Any] | None, weighted: bool) -> Request:
    """`weighted` says that there are sampling weights, whose default is HC0."""
    default = "HC0" if weighted else "nonrobust"
    kind = _KINDS.get(str(default if cov_type is None else cov_type).lower())
    if kind is None:
        raise ValueError(f"cov_type is {cov_type!r}; choose 'nonrobust', 'HC0', 'HC1' or 'cluster'")
    options = dict(cov_kwds or {})
    if unknown := sorted(
        set(options) - ({"groups", "use_correction"} if kind == "cluster" else set())
    ):
        raise ValueError(
            f"cov_kwds has {unknown[0]!r}, which cov_type={kind!r} does not take; 'groups' and "
            "'use_correction' go with cov_type='cluster'"
        )
    if kind == "cluster" and options.get("groups") is None:
        raise ValueError("cov_type='cluster' needs cov_kwds={'groups': a column's name or values}")
    return Request(kind, options.get("groups"), bool(options.get("use_correction", True)))


def sandwich(
    request: Request, sample: Sample, scores: Scores, factor: Array, n_parameters: int
) -> tuple[Array, int | None]:
    """The factor of the covariance, from that of H⁻¹, and the number of clusters."""
    nobs, n_groups, correction = sample.facts.nobs, None, 1.0
    if request.kind == "nonrobust":
        return factor, None
    if request.kind != "HC0" and request.corrected and nobs <= n_parameters:
        raise ValueError(f"cov_type={request.kind!r} needs more rows than parameters; use 'HC0'")
    # Scores are whitened first, so that the middle matrix is near the identity however poorly
    # H is conditioned.
    whitened = partial(_whitened, scores, factor)
    if request.kind == "cluster":
        middle, n_groups = _cluster_middle(sample, request.groups, whitened, factor.shape[1])
        if request.corrected:
            correction = n_groups / (n_groups - 1) * (nobs - 1) / (nobs - n_parameters)
    else:
        middle = sample.blocks.map_reduce(partial(_row_middle, whitened, factor.shape[1]))
        correction = nobs / (nobs - n_parameters) if request.kind == "HC1" else 1.0
    if not np.isfinite(middle).all():
        return np.full_like(factor, np.nan), n_groups
    values, vectors = np.linalg.eigh(correction * middle)
    kept = values > _NEGLIGIBLE * values.max(initial=0)
    return factor @ vectors[:, kept] * np.sqrt(values[kept]), n_groups


def _whitened(scores: Scores, factor: Array, block: Block) -> Iterator[tuple[Block, Array]]:
    for part in map(block.take, slices(len(block), len(factor))):
        yield part, scores(part).T @ factor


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


def _cluster_middle(sample: Sample, groups: Any, whitened: Any, size: int) -> tuple[Array, int]:
    rows, design_size = (
        sample.grouped(groups),
        sample.facts.n_rows * len(sample.facts.design.features),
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
