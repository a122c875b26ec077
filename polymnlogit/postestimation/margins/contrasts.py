"""Pairs of rows of a table, their differences and ratios, and the joint test of those."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.inference.derived import Derived
from polymnlogit.inference.wald import JointTest

# The pairs (earlier, later) among some positions.
PAIRINGS = {
    "reference": lambda count: ((0, later) for later in range(1, count)),
    "pairwise": lambda count: itertools.combinations(range(count), 2),
    "sequential": lambda count: itertools.pairwise(range(count)),
}
SIGNS = {"difference": "-", "ratio": "/"}

# Curvature alone gives the root of a covariance singular values of about 1 / the rarest class's
# size, beside the largest. A joint test keeps those this many times larger, within these bounds.
_BEYOND_CURVATURE, _LEAST_CUT, _GREATEST_CUT = 3, 0.01, 0.1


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


def joint_test(derived: Derived, rarest: float) -> JointTest:
    """That all the estimates are zero. The `rarest` class has this many individuals.

    Differences at many values of a variable are all set by its few coefficients. Where those are
    zero their covariance is singular, but at the estimate curvature leaves it only nearly so, and
    the usual statistic then rejects a true hypothesis almost always. So the test is of the
    leading principal components.
    """
    errors = derived.errors
    if not np.isfinite(errors).all() or not errors.any():
        return derived.joint_test()
    scales = np.where(errors > 0, errors, np.inf)
    axes, singular, _ = np.linalg.svd(derived.root / scales[:, None], full_matrices=False)
    kept = singular > singular[0] * np.clip(_BEYOND_CURVATURE / rarest, _LEAST_CUT, _GREATEST_CUT)
    if kept.sum() >= (derived.validity.covariance.df or np.inf):
        return derived.joint_test()  # few clusters are the cause, and leave no test
    return derived.combined(axes[:, kept].T / scales).joint_test()
