"""A factor's contrast, which keeps its meaning when some levels have no rows to fit."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import filterfalse
from numbers import Integral, Real
from types import FunctionType
from typing import Any

import numpy as np
import patsy
from scipy import sparse

from polymnlogit.common.messages import listing, warn
from polymnlogit.formula.factors import Plain


def is_treatment(factor: Plain) -> bool:
    """Whether each of the factor's columns is the indicator of one level."""
    contrast = factor.contrast
    return contrast is None or contrast is patsy.Treatment or type(contrast) is patsy.Treatment


def contrast_matrix(
    name: str, factor: Plain, full: bool, levels: Sequence[Any]
) -> tuple[sparse.csc_array, list[str]]:
    """The matrix (levels, columns) for the levels that have rows, and its columns' suffixes."""
    present = set(levels)
    # The levels of a term such as qcut change with the rows, so those offered may be others.
    offered = factor.offered if present <= set(factor.offered) else levels
    declared = list(dict.fromkeys(offered if factor.levels is None else factor.levels))
    if unlisted := list(filterfalse(set(declared).__contains__, levels)):
        raise ValueError(f"{name}: the data hold {listing(unlisted)}; add them to levels=")
    kept = [at for at, level in enumerate(declared) if level in present]
    order = [declared[at] for at in kept]

    contrast = factor.contrast if factor.contrast is not None else patsy.Treatment
    contrast = contrast() if isinstance(contrast, type | FunctionType) else contrast
    if type(contrast) is patsy.Treatment and not full:
        contrast = patsy.Treatment(_base(name, factor, contrast.reference, 0, declared, order))
    elif type(contrast) is patsy.Sum:
        contrast = patsy.Sum(_base(name, factor, contrast.omit, -1, declared, order))
    elif type(contrast) is patsy.Poly:
        scores = np.arange(len(declared)) if contrast.scores is None else np.ravel(contrast.scores)
        contrast = patsy.Poly(scores[kept] if len(scores) == len(declared) else scores)
    try:
        matrix, suffixes = _coded(contrast, full, order)
        matrix = matrix[kept] if matrix.shape[0] == len(declared) > len(order) else matrix
        if matrix.shape[0] != len(order):
            raise ValueError(f"it has {matrix.shape[0]} rows")
    except (patsy.PatsyError, ValueError, TypeError, IndexError) as error:
        raise ValueError(
            f"{name}: the contrast does not suit the levels {listing(order)} ({error})"
        ) from None
    position = {level: at for at, level in enumerate(order)}
    return matrix[[position[level] for level in levels]].tocsc(), suffixes


def _coded(contrast: Any, full: bool, order: list[Any]) -> tuple[sparse.csr_array, list[str]]:
    if type(contrast) is patsy.Treatment:
        return _indicators(contrast.reference, full, order)
    if hasattr(contrast, "code_with_intercept"):
        code = contrast.code_with_intercept if full else contrast.code_without_intercept
        contrast = code(order)
    elif not isinstance(contrast, patsy.ContrastMatrix):
        width = np.shape(contrast)[1]
        contrast = patsy.ContrastMatrix(contrast, [f"[custom{j}]" for j in range(width)])
    return sparse.csr_array(contrast.matrix), contrast.column_suffixes


def _indicators(base: Any, full: bool, order: list[Any]) -> tuple[sparse.csr_array, list[str]]:
    """patsy's treatment coding, without its dense square matrix."""
    kept = list(range(len(order)))
    if not full:
        if base is not None and base not in order:
            raise ValueError(f"{base!r} is not one of them")
        del kept[0 if base is None else order.index(base)]
    places = (np.array(kept, dtype=int), np.arange(len(kept)))
    matrix = sparse.csr_array((np.ones(len(kept)), places), shape=(len(order), len(kept)))
    return matrix, [f"[{'' if full else 'T.'}{_printed(order[at])}]" for at in kept]


def _printed(label: Any) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return label if isinstance(label, str) else repr(label)


def _base(
    name: str, factor: Plain, asked: Any, default: int, declared: list[Any], order: list[Any]
) -> Any:
    """The level that a contrast leaves out. If the user chose it, it must have rows."""
    if asked is None and factor.levels is None:
        return None
    if asked is None:
        base = declared[default]
    elif asked in declared or asked in factor.outside_subset:
        base = asked
    elif isinstance(asked, Integral) and -len(declared) <= int(asked) < len(declared):
        base = declared[int(asked)]
        if all(isinstance(level, Real) and not isinstance(level, bool) for level in declared):
            warn(
                f"{name}: {asked} is not a level, so it is read as a position, that of the level "
                f"{base!r}. Name the level itself"
            )
    else:
        return asked  # patsy says what is wrong with it
    if base not in order:
        raise ValueError(
            f"{name}: the base level {base!r} has no rows to fit, after subset, weights and "
            f"missing values; choose among {listing(order)}"
        )
    return base
