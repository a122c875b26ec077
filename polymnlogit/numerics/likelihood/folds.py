"""Cross-validation: dealing the rows into folds, and the one loop over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.cells import anchors
from polymnlogit.numerics.likelihood.likelihood import Likelihood

# More are not dealt one by one, but drawn from the multinomial distribution.
_MOST_INDIVIDUALS = 5_000_000


def fold_shares(
    rows: Rows[Block], n_folds: int, rng: np.random.Generator, groups: Array | None = None
) -> Array:
    """The share of each row (folds, rows), or of each count (folds, classes, rows), held out.

    Each class is dealt evenly among the folds. A frequency or a count stands for so many
    individuals, who go to the folds that they would with a row each. The rows of one of the
    `groups` stay together.
    """
    each_fold = np.arange(n_folds)[:, None]
    if groups is not None:
        distinct, numbers = np.unique(groups, return_inverse=True)
        return rng.permutation(len(distinct))[numbers] % n_folds == each_fold
    blocks = rows.collect()
    if (counts := _individuals(blocks)) is None:
        return (
            _dealt(np.concatenate([anchors(block) for block in blocks]), n_folds, rng) == each_fold
        )
    if counts.sum() > _MOST_INDIVIDUALS:
        held = np.moveaxis(rng.multinomial(counts, np.full(n_folds, 1 / n_folds)), -1, 0)
        return held / np.maximum(counts, 1)
    # The cell of each individual, in the order of a table with a row for each.
    cells = np.arange(counts.size).reshape(counts.shape).T.ravel().repeat(counts.T.ravel())
    if counts.ndim == 2:
        classes = cells // counts.shape[1]
    else:
        classes = np.concatenate([anchors(block) for block in blocks])[cells]
    folds = _dealt(classes, n_folds, rng)
    held = np.bincount(folds * counts.size + cells, minlength=n_folds * counts.size)
    return held.reshape(n_folds, *counts.shape) / np.maximum(counts, 1)


def sparing_last_rows(shares: Array, observed: Array) -> Array:
    """The `fold_shares` less the last rows of a class, which are `observed` as (classes, rows).

    No fit to the others could predict them, and their loss would outweigh all the rest.
    """
    lost = [~(observed & (share < 1)).any(axis=1) for share in shares]
    return np.array([s * ~observed[at].any(axis=0) for s, at in zip(shares, lost, strict=True)])


def _dealt(classes: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """The fold of each individual: each class is shuffled, and dealt out in turn."""
    folds = np.empty(len(classes), dtype=np.intp)
    folds[np.lexsort((rng.random(len(classes)), classes))] = np.arange(len(classes)) % n_folds
    return folds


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


class HeldOut(NamedTuple):
    """What the folds lost, each under the fits to all the others."""

    losses: Array  # (folds, candidates)
    masses: Array  # (folds,): the weight that each held out


def cross_validate(
    loss: Likelihood, shares: Array, fit: Callable[[Likelihood], Iterable[Array]]
) -> HeldOut:
    """Hold out each of the folds `shares` in turn. One with no rows, or with all, is passed over.

    `fit` is given the likelihood of the other rows, and yields the features' coefficients for each
    candidate, such as each strength of a penalty. It must not start from the estimate on all rows:
    whatever a fold's own rows leave open would keep what it had learned from those held out.
    """
    losses, masses = [], []
    for share in shares:
        training, held_out = loss.reweighted(1.0 - share), loss.reweighted(share)
        if training.rows.collect() and held_out.rows.collect():
            losses.append([held_out.value_at(coefficients) for coefficients in fit(training)])
            masses.append(held_out.mass)
    if len(masses) < 2:
        raise ValueError(
            "there are too few rows, or groups of rows, in each class to cross-validate; give "
            "alpha a number, or choose by AIC or BIC"
        )
    return HeldOut(np.array(losses), np.array(masses))
