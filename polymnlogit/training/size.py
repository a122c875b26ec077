"""Counting a model's columns without making them, so that a huge one is refused at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from polymnlogit.common.limits import check_classes, check_columns, check_parameters
from polymnlogit.design.coding import term_name
from polymnlogit.design.column_stats import ColumnStats, Levels
from polymnlogit.formula.evaluation import column_code, columns_in
from polymnlogit.formula.factor_values import ValueKey
from polymnlogit.formula.factors import Expression, Factor, Monomials, least_width
from polymnlogit.formula.terms import Term
from polymnlogit.frames.sources import complete_rows
from polymnlogit.training.inputs import ModelInputs

# With fewer columns than this, learning them is quick, and the classes can be counted afterwards.
_MANY_COLUMNS = 200


def check_as_asked(inputs: ModelInputs) -> None:
    """Refuse what the formula and the outcome show to be too large, before anything is learned."""
    widths = {name: least_width(code, inputs.scope) for name, code in inputs.codes.items()}
    _check(inputs, 2, widths, {})
    if inputs.source.in_memory and sum(widths.values()) > _MANY_COLUMNS:
        _check(inputs, _count_classes(inputs), widths, {})


def _count_classes(inputs: ModelInputs) -> int:
    """In the complete rows, without the cost of reading each predictor. At least 2 if unknown."""
    code, *others = inputs.outcome.values()
    name = columns_in(code)[0] if columns_in(code) else None
    if others or code not in (column_code(name), f"C({column_code(name)})"):
        return max(len(inputs.outcome), 2)
    (frame,) = inputs.source.frames([name], inputs.extras).collect()
    labels = complete_rows(frame)[0][name]
    present = inputs.source.data.notna()[inputs.columns].all(axis=1).to_numpy()
    count = labels[present.take(labels.index, mode="wrap")].nunique()  # imputations are stacked
    check_classes(count, str(name))
    return count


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
    if inputs.in_every_class:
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
