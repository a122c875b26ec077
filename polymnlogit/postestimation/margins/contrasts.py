"""Pairs of rows of a table, and the differences and ratios of their estimates."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.inference.derived import Derived

# The pairs (earlier, later) among some positions.
PAIRINGS = {
    "reference": lambda count: ((0, later) for later in range(1, count)),
    "pairwise": lambda count: itertools.combinations(range(count), 2),
    "sequential": lambda count: itertools.pairwise(range(count)),
}
SIGNS = {"difference": "-", "ratio": "/"}


def pair_rows(
    cells: pd.DataFrame, name: Any, how: str, scale: str
) -> tuple[pd.DataFrame, Array, Array]:
    """The labels of the comparisons in one column, and the later and the earlier row of each.

    The columns are categorical. Rows are compared where the other columns agree, and a pair
    with a missing row is left out.
    """
    codes = np.column_stack([cells[column].cat.codes for column in cells])
    place, texts = list(cells).index(name), list(map(_operand, cells[name].cat.categories.array))
    rows = {tuple(key): at for at, key in enumerate(codes.tolist())}
    found, labels = [], []
    for early, late in PAIRINGS[how](len(texts)):
        labels.append(f"{texts[late]} {SIGNS[scale]} {texts[early]}")
        for at in np.flatnonzero(codes[:, place] == late):
            before, after = codes[at, :place].tolist(), codes[at, place + 1 :].tolist()
            if (other := rows.get((*before, early, *after))) is not None:
                found.append((before, len(labels) - 1, at, other))
    _, pairs, later, earlier = map(list, zip(*sorted(found), strict=True)) if found else [[]] * 4
    paired = cells.iloc[later].reset_index(drop=True)
    paired[name] = pd.Categorical([labels[at] for at in pairs], list(dict.fromkeys(labels)))
    paired = paired.apply(lambda column: column.cat.remove_unused_categories())
    return paired, np.array(later, dtype=np.intp), np.array(earlier, dtype=np.intp)


def _operand(label: Any) -> str:
    text = str(label)
    return f"({text})" if any(f" {sign} " in text for sign in SIGNS.values()) else text


def differences(derived: Derived, later: Array, earlier: Array) -> Derived:
    """Those at the positions `later`, less those at `earlier`."""
    each = sparse.eye_array(len(derived.values), format="csr")
    return derived.combined(each[later] - each[earlier])


def log_ratios(derived: Derived, later: Array, earlier: Array) -> Derived:
    """The logarithms of their ratios. NaN where one is zero, or where they differ in sign."""
    return derived.mapped(partial(_log_ratios, later, earlier))


def _log_ratios(later: Array, earlier: Array, values: Array) -> tuple[Array, Any]:
    with np.errstate(all="ignore"):
        logs = np.log(values[later] / values[earlier])
        logs[np.isinf(logs)] = np.nan
        rates = np.concatenate([1 / values[later], -1 / values[earlier]]) + np.tile(0 * logs, 2)
    places = np.tile(np.arange(len(logs)), 2), np.concatenate([later, earlier])
    return logs, sparse.csr_array((rates, places), (len(logs), len(values)))


def exponentials(derived: Derived) -> Derived:
    """Ratios, from their logarithms."""
    return derived.mapped(lambda logs: (np.exp(logs), sparse.diags_array(np.exp(logs))))
