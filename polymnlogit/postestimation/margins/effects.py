"""Marginal effects: slopes and discrete changes, at the place that the user chose."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.design.axes import Categorical, Variable
from polymnlogit.design.basis import Design
from polymnlogit.design.counterfactuals import axes_by_column, base_level
from polymnlogit.execution.rows import split_block
from polymnlogit.inference.fitted import Fitted
from polymnlogit.postestimation.engine import Averaging, rows_at_once
from polymnlogit.postestimation.estimates import Averages
from polymnlogit.postestimation.limits import Reason
from polymnlogit.postestimation.margins.rates import SlopeModel, average_slopes
from polymnlogit.postestimation.margins.terms import EffectTerm
from polymnlogit.postestimation.row_sampling import Quantities
from polymnlogit.postestimation.samples import Points, Sample
from polymnlogit.postestimation.scenarios import checked_values
from polymnlogit.postestimation.settings import middle


@dataclass
class EffectPlan:
    """What `get_margeff` was asked for, and what came to light while computing it."""

    terms: list[EffectTerm]
    at: str
    method: str
    given: dict[Any, Any]
    values: dict[Any, Any] = field(default_factory=dict)  # all that were set
    still: set[Any] = field(default_factory=set)  # the variables that move no feature
    rough: set[Any] = field(default_factory=set)  # those with a kink or a jump at some row

    @property
    def labels(self) -> list[str]:
        return [label for term in self.terms for label in term.labels]

    def _columns(self, design: Design) -> list[Any]:
        """For each label, the column that must have a value: a class's own, or a slope's."""
        return [
            None if term.column in design.filled and term.kind != "slope" else term.column
            for term in self.terms
            for _ in term.labels
        ]

    @property
    def _sloped(self) -> list[Any]:
        return [term.name for term in self.terms if term.kind == "slope"]

    def averages(self, fitted: Fitted, sample: Sample) -> Averages:
        """(groups, labels, classes). A group is taken at its own means or medians."""
        apart = self.at in ("mean", "median") and len(sample.groups) > 1
        samples = map(sample.only, range(len(sample.groups))) if apart else [sample]
        return Averages.join([self._averages(self._placed(fitted, s)) for s in samples], axis=0)

    @property
    def quantities(self) -> Quantities:
        held = [{term.name, *self.given} for term in self.terms for _ in term.labels]
        return Quantities(held, at_one_point=self.at != "overall")

    def by_row(self, fitted: Fitted, sample: Sample) -> Array:
        """(rows, labels, classes)."""
        averaging = self._placed(fitted, sample)
        n_entries = len(self.labels) * len(fitted.info.outcome.classes)
        size = rows_at_once(averaging.design, n_entries)
        return averaging.sample.by_row(self._of_placed_rows(averaging), size)

    def of_rows(self, fitted: Fitted, sample: Sample, chosen: Array) -> Callable[[Points], Array]:
        """For `at="overall"`. The positions that are `chosen` must make up whole terms."""
        owners = np.repeat(np.arange(len(self.terms)), [len(term.labels) for term in self.terms])
        plan = replace(self, terms=[self.terms[at] for at in np.unique(owners[chosen])])
        effects = plan._of_placed_rows(plan._placed(fitted, sample))
        return lambda points: effects(points.with_columns(fitted.info.design, self.given))

    def _of_placed_rows(self, averaging: Averaging) -> Callable[[Points], Array]:
        names, example = self._sloped, averaging.sample.example
        model = SlopeModel.of(averaging, names, self.method.endswith("ex")) if names else None
        at_levels = {
            term.name: averaging.of_rows(term.scenarios(averaging.design, example))
            for term in self.terms
            if term.kind != "slope"
        }

        def effects(points: Points) -> Array:
            parts = {}
            if model is not None:
                blocks = split_block(points, model.block_size)
                slopes = np.concatenate([model.by_row(some) for some in blocks])
                parts = {name: slopes[:, [at]] for at, name in enumerate(names)}
            for term in (term for term in self.terms if term.kind != "slope"):
                levels = at_levels[term.name](points)
                parts[term.name] = (levels[:, term.others] - levels[:, [term.base]]) / term.unit
            found = np.concatenate([parts[term.name] for term in self.terms], axis=1)
            if averaging.design.switches or averaging.design.filled:
                is_defined = _is_defined(averaging.design, self._columns(averaging.design), points)
                found = np.where(is_defined, found, np.nan)
            return found

        return effects

    def _placed(self, fitted: Fitted, sample: Sample) -> Averaging:
        design = fitted.info.design
        self.values = typical_values(design, sample, self.at) | self.given
        if self.values:
            set_values = partial(Points.with_columns, design=design, values=self.values)
            rows = sample.rows.map(set_values).cache()
            sample = replace(sample, rows=rows, is_training=False)
        at_means = self.at not in ("overall", "all")
        return Averaging(fitted, sample, log=self.method.startswith("ey"), at_means=at_means)

    def _averages(self, averaging: Averaging) -> Averages:
        parts, names = [], self._sloped
        places = {name: [at] for at, name in enumerate(names)}
        if names:
            model = SlopeModel.of(averaging, names, self.method.endswith("ex"))
            slopes = average_slopes(averaging, model)
            parts.append(slopes.averages)
            self.still.update(names[at] for at in np.flatnonzero(slopes.still))
            self.rough.update(names[at] for at in np.flatnonzero(slopes.rough))
        for term in (term for term in self.terms if term.kind != "slope"):
            levels = averaging.of(term.scenarios(averaging.design, averaging.sample.example))
            start, count = sum(map(len, places.values())), len(term.others)
            parts.append(levels.differences(term.others, [term.base] * count, term.unit))
            places[term.name] = list(range(start, start + count))
        joined = Averages.join(parts).take([at for term in self.terms for at in places[term.name]])
        return (
            _where_defined(averaging, self._columns(averaging.design), joined)
            if averaging.design.switches or averaging.design.filled
            else joined
        )


def _is_defined(design: Design, columns: list[Any], points: Points) -> Array:
    """(rows, effects, classes or 1): whether the variable has a value, and the class can occur."""
    frame, available = points.evaluated.frame, design.available(points.evaluated)
    has_value = np.array([design.has_value(frame, column) for column in columns]).T[:, :, None]
    return has_value if available is None else has_value & available.T[:, None]


def _defined_weight(design: Design, columns: list[Any], points: Points) -> tuple[float, Array]:
    defined = _is_defined(design, columns, points)
    return points.weights.sum(), np.tensordot(points.weights, defined, 1)


def _where_defined(averaging: Averaging, columns: list[Any], over_all: Averages) -> Averages:
    """Means over the rows where an effect is defined, from those to which the others added 0."""
    size = rows_at_once(averaging.design, over_all.values[0].size)
    sums = averaging.sample.sums(partial(_defined_weight, averaging.design, columns), size)
    shares = np.array([defined / total for total, defined in sums])
    shares = np.broadcast_to(shares, over_all.values.shape)
    factors = 1 / np.where(shares > 0, shares, 1)
    gradients = sparse.csr_array(sparse.diags_array(factors.ravel()) @ over_all.gradients)
    reasons = over_all.reasons | np.where(shares > 0, 0, Reason.UNAVAILABLE)
    return Averages(np.where(shares > 0, over_all.values * factors, np.nan), gradients, reasons)


def given_values(design: Design, atexog: Mapping[Any, Any]) -> dict[Any, Any]:
    """The checked values of `atexog` by variable. As in statsmodels, a key may number a column."""
    by_text = {str(name): name for name in design.predictors}
    numbered = {at: by_text[c.name] for at, c in enumerate(design.columns) if c.name in by_text}
    values = {}
    for key, value in atexog.items():
        name = key if key in design.predictors else numbered.get(key, key)
        if not pd.api.types.is_scalar(value) and not isinstance(value, tuple | pd.Interval):
            raise ValueError(f"atexog gives several values for {name!r}; give one, or a DataFrame")
        (values[name],) = checked_values(design, name, [value], "atexog")
    return values


def typical_values(design: Design, sample: Sample, at: str) -> dict[Any, Any]:
    """The values that `at` sets. At the mean or median, factors keep their levels' shares."""
    values: dict[Any, Any] = {}
    for name, positions in axes_by_column(design).items() if at != "overall" else ():
        predictor, axes = design.predictors[name], [design.axes[place] for place in positions]
        if predictor.levels is not None:
            bare = [a for a in axes if isinstance(a, Categorical) and a.expression.column == name]
            if at == "zero" and predictor.levels:
                values[name] = base_level(design, bare[0]) if bare else predictor.levels[0]
        elif predictor.low == predictor.high:
            continue  # a column of ones
        elif at == "zero":
            values[name] = 0.0
        elif at in ("mean", "median") and any(isinstance(axis, Variable) for axis in axes):
            values[name] = middle(design, sample, name, at)
    return values
