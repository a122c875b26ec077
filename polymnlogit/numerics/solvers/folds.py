"""Cross-validation of a softmax model, in its working basis."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import LocalRows, Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import Softmax, anchors
from polymnlogit.numerics.likelihood.warm_start import warm_start
from polymnlogit.numerics.optimize.newton import minimize

# The relative decrement at which a fold's fit stops: far below the noise between folds.
_TOLERANCE = 1e-12


def fold_shares(
    rows: Rows[Block], n_folds: int, rng: np.random.Generator, groups: Array | None = None
) -> Array:
    """The share of each row (folds, rows), or of each count (folds, classes, rows), held out.

    Each class is dealt evenly among the folds. A frequency or a count stands for so many
    individuals, who go to the folds one by one. The rows of one of the `groups` stay together.
    """
    each_fold = np.arange(n_folds)[:, None]
    if groups is not None:
        distinct, numbers = np.unique(groups, return_inverse=True)
        return rng.permutation(len(distinct))[numbers] % n_folds == each_fold
    blocks = rows.collect()
    if (counts := _individuals(blocks)) is not None:
        dealt = rng.multinomial(counts, np.full(n_folds, 1 / n_folds))
        return np.moveaxis(dealt, -1, 0) / np.maximum(counts, 1)
    classes = np.concatenate([anchors(block) for block in blocks])
    folds = np.empty(len(classes), dtype=np.intp)
    folds[np.lexsort((rng.random(len(classes)), classes))] = np.arange(len(classes)) % n_folds
    return folds == each_fold


def _individuals(blocks: list[Block]) -> Array | None:
    """How many each row, or each count, stands for. None if each row is one."""
    counts = None
    if blocks[0].frequencies is not None:
        frequencies = np.concatenate([np.asarray(block.frequencies) for block in blocks])
        counts = np.maximum(frequencies.round(), 1)
    if blocks[0].outcome.ndim == 2:
        targets = np.concatenate([block.outcome for block in blocks], axis=1)
        if not (targets % 1).any() and targets.sum(axis=0).max() > 1:
            counts = targets if counts is None else targets * counts
    return None if counts is None else counts.astype(np.int64)


def part_of(rows: Rows[Block], share: Array) -> Rows[Block]:
    """That share of each row, or of each count. The rows must be local."""
    blocks, kept = rows.collect(), []
    parts = np.split(share * 1.0, np.cumsum([len(block) for block in blocks])[:-1], axis=-1)
    for block, part in zip(blocks, parts, strict=True):
        if part.ndim == 2:
            block = replace(block, outcome=block.outcome * part)
            part = block.outcome.sum(axis=0)
        elif not np.isin(part, (0, 1)).all():
            block = replace(block, weights=block.weighted(part))
        if part.any():
            kept.append(block.take(np.flatnonzero(part)))
    return LocalRows(kept)


def held_out_loss(objective: Softmax, shares: Array) -> float:
    """Minus the log-likelihood of each fold under the fit to the others, summed.

    No fit starts from the estimate on all rows: whatever a fold's own rows leave open would keep
    what it had learned from the rows held out.
    """
    total = 0.0
    for share in shares:
        rest, held = part_of(objective.rows, 1.0 - share), part_of(objective.rows, share)
        if not (rest.collect() and held.collect()):
            continue
        training = objective.on_sample(rest, 1.0)
        start = warm_start(training, maxiter=100, observe=lambda _: None)
        start = np.zeros(objective.size) if start is None else start
        point = minimize(training, start, tol=_TOLERANCE).point
        total += objective.on_sample(held, 1.0).loss(point)
    return total
