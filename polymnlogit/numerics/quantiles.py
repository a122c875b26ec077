"""Exact weighted quantiles of values that may be spread over a cluster."""

from __future__ import annotations

from functools import partial

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows

_DIGIT_BITS = 16
_MANY_RANKS = 32  # beyond this, a histogram for each would outweigh a sort
_SIGN = np.uint64(1 << 63)


def quantiles(rows: Rows[tuple[Array, Array]], levels: Array) -> Array:
    """NumPy's default quantiles, with each (value, count) pair standing for `count` values."""
    total = rows.map_reduce(lambda block: float(block[1].sum()))
    places = np.asarray(levels, dtype=float) * max(total - 1, 0)
    below = np.floor(places)
    ranks = np.concatenate([below, np.minimum(below + 1, max(total - 1, 0))])
    lower, upper = np.split(_order_statistics(rows, ranks), 2)
    return lower + (places - below) * (upper - lower)


def _order_statistics(rows: Rows[tuple[Array, Array]], ranks: Array) -> Array:
    """Radix selection: each pass fixes 16 more bits of every wanted value."""
    if rows.in_memory and (len(ranks) > _MANY_RANKS or _count(rows) < 2**_DIGIT_BITS):
        values, counts = map(np.concatenate, zip(*rows.collect(), strict=True))
        order = np.argsort(values)
        at = np.searchsorted(counts[order].cumsum(), ranks, side="right")
        return values[order][np.minimum(at, len(values) - 1)]
    prefixes = np.zeros(len(ranks), dtype=np.uint64)
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        distinct, which = np.unique(prefixes, return_inverse=True)
        counts = rows.map_reduce(partial(_digit_counts, distinct, shift))[which]
        running = counts.cumsum(axis=1)
        last = counts.shape[1] - 1 - (counts[:, ::-1] > 0).argmax(axis=1)
        digits = np.minimum((running <= ranks[:, None]).sum(axis=1), last)
        ranks = ranks - (running - counts)[np.arange(len(ranks)), digits]
        prefixes = prefixes << np.uint64(_DIGIT_BITS) | digits.astype(np.uint64)
    return np.where(prefixes & _SIGN, prefixes ^ _SIGN, ~prefixes).view(float)


def _count(rows: Rows[tuple[Array, Array]]) -> int:
    return rows.map_reduce(lambda block: len(block[0]))


def _digit_counts(prefixes: Array, shift: int, block: tuple[Array, Array]) -> Array:
    values, counts = block
    bits = np.ascontiguousarray(values, dtype=float).view(np.uint64)
    keys = np.where(bits & _SIGN, ~bits, bits | _SIGN) >> np.uint64(shift)  # ordered as the values
    heads = keys >> np.uint64(_DIGIT_BITS)
    digits = (keys & np.uint64(2**_DIGIT_BITS - 1)).astype(np.intp)
    chosen = (heads == prefix for prefix in prefixes)
    return np.array(
        [np.bincount(digits[c], counts[c], 2**_DIGIT_BITS) for c in chosen], dtype=float
    )
