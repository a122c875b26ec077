"""The design of a sparse matrix, whose columns are scaled but never centred."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from polymnlogit.design.axes import Variable
from polymnlogit.design.basis import Column, Design, Predictor
from polymnlogit.design.column_stats import ColumnStats
from polymnlogit.design.rational import ONE
from polymnlogit.formula.evaluation import Scope, column_code
from polymnlogit.formula.factor_values import ValueKey
from polymnlogit.formula.factors import Expression
from polymnlogit.frames.sparse_rows import SPARSE
from polymnlogit.numerics.levels import Feature


def sparse_design(names: Sequence[str], intercept: str, stats: ColumnStats) -> Design:
    """Each column is a term and a feature. The one called `intercept`, if any, is the constant."""
    expression = Expression("exog", column_code(SPARSE), "numbers", SPARSE)
    seen = stats.found[ValueKey(expression.code, False)]
    sizes = np.maximum(seen.high, -seen.low)
    scales = 2.0 ** np.floor(np.log2(np.where(sizes > 0, sizes, 1)))
    exact = cache(Fraction)
    axes: list[Variable] = []
    features: list[Feature] = []
    columns = []
    for at, (name, scale) in enumerate(zip(names, scales.tolist(), strict=True)):
        if name == intercept:
            features.append(())
            columns.append(Column(name, {at: ONE}, {}))
        else:
            features.append(((len(axes), 1),))
            columns.append(Column(name, {at: exact(scale)}, {len(axes): 1}))
            axes.append(Variable(name, expression, at, 0.0, scale, 1))
    terms: dict[str, tuple[int, ...]] = {name: (at,) for at, name in enumerate(names)}
    predictors = {SPARSE: Predictor(math.nan)}
    return Design(Scope(), predictors, tuple(axes), tuple(features), tuple(columns), (terms,))
