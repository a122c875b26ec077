"""Cross-validation of a softmax model, in its working basis."""

from __future__ import annotations

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.optimize.newton import minimize
from polymnlogit.numerics.softmax.loss import Softmax, anchors
from polymnlogit.numerics.softmax.warm_start import warm_start

# The relative decrement at which a fold's fit stops: far below the noise between folds.
_TOLERANCE = 1e-12


def fold_shares(rows: Rows[Block], n_folds: int, rng: np.random.Generator) -> Array:
    """(folds, rows): the share of each row that each fold holds out.

    Each class is dealt evenly among the folds. A row of frequency f stands for f rows, which go
    to the folds one by one.
    """
    blocks = rows.collect()
    if blocks[0].frequencies is not None:
        counts = np.concatenate([np.asarray(block.frequencies) for block in blocks])
        counts = np.maximum(counts.round(), 1).astype(np.int64)
        return rng.multinomial(counts, np.full(n_folds, 1 / n_folds)).T / counts
    classes = np.concatenate([anchors(block) for block in blocks])
    folds = np.empty(len(classes), dtype=np.intp)
    folds[np.lexsort((rng.random(len(classes)), classes))] = np.arange(len(classes)) % n_folds
    return folds == np.arange(n_folds)[:, None]


def held_out_loss(objective: Softmax, shares: Array) -> float:
    """Minus the log-likelihood of each fold under the fit to the others, summed.

    No fit starts from the estimate on all rows: whatever a fold's own rows leave open would keep
    what it had learned from the rows held out.
    """
    total = 0.0
    for share in (share for share in shares if 0 < share.sum() < len(share)):
        training = objective.reweighted(1.0 - share)
        start = warm_start(training, maxiter=100, observe=lambda _: None)
        start = np.zeros(objective.size) if start is None else start
        total += objective.reweighted(share).loss(minimize(training, start, tol=_TOLERANCE).point)
    return total
