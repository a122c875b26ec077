"""Counting a model's columns without making them, so that a huge one is refused at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import pandas as pd

from polymnlogit.common.limits import check_classes, check_columns, check_parameters
from polymnlogit.design.coding import term_name
from polymnlogit.design.column_stats import ColumnStats, Levels
from polymnlogit.execution.rows import Rows
from polymnlogit.formula.factor_values import ValueKey
from polymnlogit.formula.factors import Expression, Factor, Monomials, least_width
from polymnlogit.formula.terms import Term
from polymnlogit.training.inputs import ModelInputs

# With fewer columns than this, learning them is quick, and the classes can be counted afterwards.
_MANY_COLUMNS = 200


def asked_widths(inputs: ModelInputs) -> dict[str, int]:
    """The least columns of each factor. A formula that is too large by itself is refused."""
    widths = {name: least_width(code, inputs.scope) for name, code in inputs.codes.items()}
    _check(inputs, 2, widths, {})
    return widths


def check_before_learning(
    inputs: ModelInputs,
    widths: Mapping[str, int],
    outcome: Sequence[Expression],
    complete: Rows[pd.DataFrame],
) -> None:
    """Refuse a wide formula that has too many classes."""
    if complete.in_memory and sum(widths.values()) > _MANY_COLUMNS:
        (frame,), column = complete.collect(), outcome[0].column
        labelled = len(outcome) == 1 and column is not None
        n_classes = frame[column].nunique() if labelled else len(outcome)
        check_classes(n_classes, outcome[0].name)
        _check(inputs, n_classes, widths, {})


def check_as_found(
    inputs: ModelInputs,
    n_classes: int,
    factors: Mapping[str, Factor],
    keys: Mapping[Expression, ValueKey],
    stats: ColumnStats,
) -> None:
    """Refuse what is too large now that the classes and levels are known."""
    widths, n_levels = {}, {}
    for name, factor in factors.items():
        seen = stats.found[keys[factor.expressions[0]]]
        if isinstance(seen, Levels):
            n_levels[name] = len(seen.weights)
        else:
            widths[name] = len(factor.exponents if isinstance(factor, Monomials) else seen.low)
    _check(inputs, n_classes, widths, n_levels)


def _check(
    inputs: ModelInputs, n_classes: int, widths: Mapping[str, int], n_levels: Mapping[str, int]
) -> None:
    main, *others = (
        count_columns(side, widths, n_levels) - len(inputs.drop_cols) for side in inputs.right_sides
    )
    if inputs.formula is not None:  # with arrays, class_terms may yet leave most columns out
        check_parameters(main * max(n_classes - 1 - len(others), 0) + sum(others))


def count_columns(
    terms: Sequence[Term], widths: Mapping[str, int], n_levels: Mapping[str, int]
) -> int:
    """The columns of a right-hand side. A factor is in `n_levels` if categorical, else in `widths`.

    A term spans each subset of its categorical factors, times its numeric ones. A subset that no
    earlier term has spanned adds Π (levels − 1) · Π widths columns.
    """
    spanned: set[frozenset[str]] = set()
    total = 0
    for term in terms:
        what = f"the formula, with the term {term_name(term)},"
        check_columns(math.prod(n_levels.get(name) or widths[name] for name in term), what)
        pending = [frozenset(name for name in term if n_levels.get(name) != 1)]
        while pending:
            if (part := pending.pop()) not in spanned:
                spanned.add(part)
                total += math.prod(n_levels[f] - 1 if f in n_levels else widths[f] for f in part)
                pending += [part - {name} for name in part if name in n_levels]
        check_columns(total, what)
    return total
