"""Building the design from a formula's factors and the statistics of their columns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import Any

from polymnlogit.common.limits import MAX_COLUMNS, check_columns
from polymnlogit.common.messages import listing, warn
from polymnlogit.design.axes import Axis, Categorical, Variable, place
from polymnlogit.design.basis import Column, Design, Predictor
from polymnlogit.design.coding import AxisId, Product, coded_terms, term_name
from polymnlogit.design.column_stats import ColumnStats, LevelWeights
from polymnlogit.design.rational import ONE
from polymnlogit.formula.evaluation import Scope
from polymnlogit.formula.factor_values import ValueKey
from polymnlogit.formula.factors import Expression, Factor
from polymnlogit.formula.terms import Term
from polymnlogit.frames.columns import FLOAT32_ROUNDING, ROUNDING
from polymnlogit.numerics.levels import Feature

# Squares of features must stay finite, so a feature may reach 10 to this power.
_LARGEST_POWER = 140

Series = list[tuple[Feature, Fraction]]  # a sum of features


def build_design(
    right_sides: Sequence[Sequence[Term]],
    factors: Mapping[str, Factor],
    keys: Mapping[Expression, ValueKey],
    stats: ColumnStats,
    scope: Scope,
    predictors: dict[Any, Predictor],
    drop_cols: Sequence[str] = (),
) -> Design:
    """The reported columns of every right-hand side, and the features that span them."""
    products: dict[str, Product] = {}
    names_by_term = []
    for terms in right_sides:
        coded = list(coded_terms(terms, factors, keys, stats.found))
        _register([column for _, columns in coded for column in columns], products)
        names_by_term.append({term_name(t): [c.name for c in columns] for t, columns in coded})
        if empty := [term_name(term) for term, columns in coded if not columns]:
            warn(f"{listing(empty)} is omitted: its factor has a single level in the rows used")
    if unknown := [name for name in drop_cols if name not in products]:
        raise ValueError(f"drop_cols names {listing(unknown)}; the columns are {listing(products)}")
    for name in drop_cols:
        products.pop(name, None)
    position = {name: at for at, name in enumerate(products)}
    layouts = tuple(
        {
            term: kept
            for term, names in side.items()
            if (kept := tuple(position[name] for name in names if name in position))
        }
        for side in names_by_term
    )
    axes = _axes(list(products.values()), keys, stats, predictors)
    features, columns = _expand(list(products.values()), axes)
    return Design(scope, predictors, tuple(axes.values()), features, columns, layouts)


def _register(columns: Sequence[Product], products: dict[str, Product]) -> None:
    seen: set[str] = set()
    repeated = []
    for column in columns:
        if products.setdefault(column.name, column).parts != column.parts:
            raise ValueError(
                f"two different columns are both called {column.name!r}; rename the variable, or "
                "make the labels of its levels distinct"
            )
        if column.name in seen:
            repeated.append(column.name)
        seen.add(column.name)
    if repeated:
        warn(f"the formula gives {listing(repeated)} twice; the repeat is omitted")


def _axes(
    products: Sequence[Product],
    keys: Mapping[Expression, ValueKey],
    stats: ColumnStats,
    predictors: Mapping[Any, Predictor],
) -> dict[AxisId, Axis]:
    degrees: dict[AxisId, int] = {}
    for axis, values in (part for column in products for part in column.parts.items()):
        degrees[axis] = max(degrees.get(axis, 0), len(values) - 1)
    expressions = {key: expression for expression, key in reversed(list(keys.items()))}
    axes: dict[AxisId, Axis] = {}
    for (key, part), degree in degrees.items():
        expression, seen = expressions[key], stats.found[key]
        name = expression.name if expression.column is None else str(expression.column)
        if isinstance(seen, LevelWeights):
            levels = tuple(seen.in_order())
            shares = tuple(seen.weights[level] / stats.weight for level in levels)
            expression = (
                expression if expression.column is None else replace(expression, kind="labels")
            )
            axes[AxisId(key, part)] = Categorical(name, expression, levels, shares)
            continue
        low, high = float(seen.low[part or 0]), float(seen.high[part or 0])
        source = predictors.get(expression.column)
        rounding = FLOAT32_ROUNDING if source and source.is_float32 else ROUNDING
        center, scale = place(seen.some[:, part or 0], low, high, degree, rounding)
        reach = 2 * max(high - center, center - low, scale) / scale
        if degree * math.log10(reach) > _LARGEST_POWER:
            raise ValueError(
                f"{name} runs from {low:g} to {high:g}, far beyond the bulk of its values: its "
                f"power {degree} overflows. Look for a missing-value code, or take logarithms"
            )
        name = name if part is None else f"{name}[{part}]"
        expression = Expression(expression.name, expression.code, "numbers", expression.column)
        axes[AxisId(key, part)] = Variable(name, expression, part, center, scale, degree)
    return axes


def _times(left: Series, right: Series) -> Series:
    return [(one + other, a * b) for one, a in left for other, b in right]


def _expand(
    products: Sequence[Product], axes: Mapping[AxisId, Axis]
) -> tuple[tuple[Feature, ...], tuple[Column, ...]]:
    position = {axis: at for at, axis in enumerate(axes)}

    known: dict[tuple[AxisId, int], Series] = {}

    def series(axis: AxisId, values: tuple[Any, ...]) -> Series:
        if axis.key.is_categorical and len(values) == 1 and values[0][0]:
            level, value = values[0]  # a later level's indicator is a feature as it stands
            return [(((position[axis], level),), value)]
        # Columns share their parts' very tuples, and fractions are slow to hash.
        if (key := (axis, id(values))) not in known:
            at, expanded = position[axis], sorted(axes[axis].expand(values).items())
            known[key] = [(((at, order),) if order else (), value) for order, value in expanded]
        return known[key]

    features: dict[Feature, int] = {}
    columns, most = [], MAX_COLUMNS + 2 * len(products)
    for column in products:
        ids = sorted(column.parts, key=position.__getitem__)
        parts = [series(axis, column.parts[axis]) for axis in ids] or [[((), ONE)]]
        if (size := max(len(features), math.prod(map(len, parts)))) > most:
            check_columns(size, "the working basis", most)
        terms = reduce(_times, parts)
        expansion = {features.setdefault(feature, len(features)): value for feature, value in terms}
        powers = {
            position[axis]: len(column.parts[axis]) - 1
            for axis in ids
            if not axis.key.is_categorical
        }
        columns.append(Column(column.name, expansion, powers))
    return tuple(features), tuple(columns)
