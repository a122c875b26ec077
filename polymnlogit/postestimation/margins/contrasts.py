"""Pairs of rows of a table, their differences and ratios, and the joint test of those."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.inference.derived import Derived
from polymnlogit.inference.wald import JointTest
from polymnlogit.training.outcome import find_label

# The pairs (earlier, later) among some positions, of which the first is the reference.
PAIRINGS: dict[str, Callable[[list[int]], Iterable[tuple[int, int]]]] = {
    "reference": lambda order: ((order[0], later) for later in order[1:]),
    "pairwise": lambda order: itertools.combinations(order, 2),
    "sequential": itertools.pairwise,
}
SIGNS = {"difference": "-", "ratio": "/"}

# Curvature alone gives the root of a covariance singular values of about 1 / the rarest class's
# size, beside the largest. A joint test keeps those this many times larger, within these bounds.
_BEYOND_CURVATURE, _LEAST_CUT, _GREATEST_CUT = 3, 0.01, 0.1


class Pairs(NamedTuple):
    """Comparisons between the rows of a table."""

    labels: pd.DataFrame  # a row for each comparison
    later: Array  # the positions of the rows a in a − b, or in a / b
    earlier: Array  # and of the rows b


def pair_rows(cells: pd.DataFrame, name: Any, how: str, scale: str, reference: Any) -> Pairs:
    """Pair the rows that differ in the column `name` and agree in all the others.

    The columns are categorical. A pair with a missing row is left out. The comparisons take the
    place of that column's values, so the columns before it still vary slowest.
    """
    codes = np.column_stack([cells[column].cat.codes for column in cells])
    place, texts = list(cells).index(name), list(map(_operand, cells[name].cat.categories.array))
    row_with = {tuple(key): at for at, key in enumerate(codes.tolist())}
    names: list[str] = []  # of the comparisons, such as "5 - 3"
    found = []
    first = 0 if reference is None else _position(cells[name].cat.categories, reference, name)
    for early, late in PAIRINGS[how](sorted(range(len(texts)), key=lambda at: at != first)):
        for row in np.flatnonzero(codes[:, place] == late):
            before, after = codes[row, :place].tolist(), codes[row, place + 1 :].tolist()
            if (partner := row_with.get((*before, early, *after))) is not None:
                found.append((*before, len(names), row, partner))
        names.append(f"{texts[late]} {SIGNS[scale]} {texts[early]}")
    *_, comparison, later, earlier = np.array(sorted(found), np.intp).reshape(-1, place + 3).T
    labels = cells.iloc[later].reset_index(drop=True)
    labels[name] = pd.Categorical([names[at] for at in comparison], list(dict.fromkeys(names)))
    return Pairs(labels.apply(lambda column: column.cat.remove_unused_categories()), later, earlier)


def _position(values: pd.Index, reference: Any, name: Any) -> int:
    if isinstance(values, pd.DatetimeIndex) and isinstance(reference, str):
        reference = pd.to_datetime(reference, errors="coerce")
    if (found := find_label(reference, values.tolist())) is None:
        raise ValueError(
            f"reference is {reference!r}, but the values of {name!r} are {listing(values.tolist())}"
        )
    return found


def _operand(label: Any) -> str:
    text = str(label)
    return f"({text})" if any(f" {sign} " in text for sign in SIGNS.values()) else text


def differences(derived: Derived, pairs: Pairs) -> Derived:
    """Subtract the earlier estimate of each pair from the later."""
    each = sparse.eye_array(len(derived.values), format="csr")
    return derived.combined(each[pairs.later] - each[pairs.earlier])


def log_ratios(derived: Derived, pairs: Pairs) -> Derived:
    """Take log(a / b) of each pair. It is NaN where one is zero, or where they differ in sign."""
    return derived.mapped(partial(_log_ratios, pairs))


def _log_ratios(pairs: Pairs, values: Array) -> tuple[Array, Any]:
    """Return log(a / b) and its Jacobian, which has 1 / a and −1 / b in each row."""
    later, earlier = values[pairs.later], values[pairs.earlier]
    with np.errstate(all="ignore"):
        logs = np.log(later / earlier)
        defined = np.isfinite(logs)
        derivatives = np.where(defined, [1 / later, -1 / earlier], np.nan)
    rows, columns = np.tile(np.arange(len(logs)), 2), np.concatenate([pairs.later, pairs.earlier])
    jacobian = sparse.csr_array((derivatives.ravel(), (rows, columns)), (len(logs), len(values)))
    return np.where(defined, logs, np.nan), jacobian


def exponentials(derived: Derived) -> Derived:
    """Ratios, from their logarithms."""
    return derived.mapped(lambda logs: (np.exp(logs), sparse.diags_array(np.exp(logs))))


def joint_test(derived: Derived, rarest: float, alike: Array | None = None) -> JointTest:
    """Test that all the estimates are zero. The `rarest` class has this many individuals.

    Differences at many values of a variable are all set by its few coefficients. Where those are
    zero their covariance is singular, but at the estimate curvature leaves it only nearly so, and
    the usual statistic then rejects a true hypothesis almost always. So the test is of the
    leading principal components.

    Estimates with the same number in `alike` get one scale. Where classes share their slopes, a
    middle class's difference can be all curvature, which its own small error would magnify.
    """
    errors = derived.errors
    if not np.isfinite(errors).all() or not errors.any():
        return derived.joint_test()
    if alike is not None:
        errors = np.sqrt(np.bincount(alike, errors**2) / np.bincount(alike))[alike]
    scales = np.where(errors > 0, errors, np.inf)
    axes, singular, _ = np.linalg.svd(derived.root / scales[:, None], full_matrices=False)
    kept = singular > singular[0] * np.clip(_BEYOND_CURVATURE / rarest, _LEAST_CUT, _GREATEST_CUT)
    if kept.sum() >= (derived.validity.covariance.df or np.inf):
        return derived.joint_test()  # few clusters are the cause, and leave no test
    return derived.combined(axes[:, kept].T / scales).joint_test()
