"""The numbers behind a plot of probabilities: along one variable, and for each value of another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.inference.fitted import Fitted
from polymnlogit.postestimation.averages import average_probabilities
from polymnlogit.postestimation.boundaries.plotted_rows import observed_shares, rows_at, some_rows
from polymnlogit.postestimation.boundaries.section import Section, held_levels, one_level_remarks
from polymnlogit.postestimation.extents import extent_of, within_their_rows
from polymnlogit.postestimation.variables import (
    TYPED_DIGITS,
    listed_values,
    predictor_named,
    quantiles_of,
)
from polymnlogit.prediction.errors import with_errors
from polymnlogit.prediction.model import PredictionModel
from polymnlogit.prediction.new_rows import RowOptions, on_new_rows
from polymnlogit.reports.estimate_plots import Estimates

# Points along a curve: a few for each pixel column would add nothing. Each point of an averaged
# curve costs a pass over the rows, so it has fewer.
_CURVE_POINTS, _AVERAGED_POINTS = 400, 40
_MOST_IN_RUG = 400
# A numeric `by` with more values than this is shown at three percentiles.
_FEW_VALUES, _PERCENTILES = 6, (0.1, 0.5, 0.9)
# More lines than this for one class cannot be told apart.
_MOST_GROUPS = 16


def read_by(fitted: Fitted, by: Any) -> dict[Any, list[Any]]:
    """The values of the variable that makes the groups, by its name. Without one it is empty."""
    if by is None:
        return {}
    design = fitted.info.design
    if isinstance(by, Mapping) and len(by) == 1:
        ((name, given),) = by.items()
        values = listed_values(design, name, given, "by")
    elif pd.api.types.is_list_like(by):
        raise ValueError(f"by is {by!r}; name one predictor, or give {{predictor: values}}")
    else:
        name, levels = by, predictor_named(design, by, "by").levels
        values = _usual_numbers(fitted, name) if levels is None else list(levels)
    if not 0 < len(values) <= _MOST_GROUPS:
        raise ValueError(
            f"{name!r} has too many values to draw; choose at most {_MOST_GROUPS} with "
            f"by={{{name!r}: [...]}}"
        )
    return {name: values}


def _usual_numbers(fitted: Fitted, name: Any) -> list[float]:
    if fitted.model.rows is not None:
        distinct = np.unique(some_rows(fitted, [name])[0])
        if len(distinct) <= _FEW_VALUES:
            return distinct.tolist()
    return np.unique(quantiles_of(fitted, name, _PERCENTILES)).tolist()


@dataclass(frozen=True)
class Curves:
    """The probabilities along a section's variable. `by` is from `read_by`."""

    fitted: Fitted
    section: Section
    by: Mapping[Any, Sequence[Any]]
    average: bool
    one_level: bool = False  # whether to hold shrunk factors, as the boundaries do

    @property
    def over_levels(self) -> list[Any]:
        """The predictors of the shrunk factors that the user did not set, to be averaged over.

        That takes the training rows with their own offsets, so otherwise the note names a level.
        """
        info = self.fitted.info
        if self.one_level or self.fitted.model.rows is None:
            return []
        if info.offsets or info.design.unrepeatable:
            return []
        return held_levels(self.fitted, self.section, self.by)

    def to_draw(self, shown: Sequence[int], alpha: float | None, show_data: bool) -> Estimates:
        """The classes at the positions `shown`, with 1 − alpha intervals."""
        fitted, section, (name,) = self.fitted, self.section, self.section.variables
        outcome, levels = fitted.info.outcome, fitted.info.design.predictors[name].levels
        over_levels = [] if self.average else self.over_levels
        is_averaged = self.average or bool(over_levels)
        count = _AVERAGED_POINTS if is_averaged else _CURVE_POINTS
        places: Any = levels or section.grid(count)[0]
        if not levels and self.by and fitted.model.rows is not None:
            ends = [extent_of(fitted, name, group) for group in self._groups]
            places = np.union1d(places, np.clip(ends, *section.ranges[0]))
        shares, rug, remarks = None, None, []
        if show_data and fitted.model.rows is not None:
            shares, remarks = self._shares(shown), [self._whose_shares()]
            if not levels:
                marks = self._rug()
                # So that the curves are smooth where the rows crowd.
                places = np.union1d(places, marks[:: 1 + len(marks) // count])
                rug = section.as_given(name, marks)
        compute = self._averaged if is_averaged else self._at_held_values
        frame = pd.concat(self._labelled(compute(list(places), alpha), places, shown))
        levels_left = [] if self.average else held_levels(fitted, section, self.by)
        if not over_levels:
            remarks = one_level_remarks(section, levels_left) + remarks
        else:
            names = ", ".join(map(section.wording.of, over_levels))
            remarks.insert(0, f"averaged over the levels of {names}")
        if frame[0].isna().any():
            remarks.append("there is no estimate in the gaps")
        estimates = Estimates(
            frame,
            name,
            "Average probability" if self.average else "Probability",
            outcome.heading,
            section.note(*remarks, varied=[*self.by, *levels_left], averaged=self.average),
            1 - (alpha or 0),
            from_zero=True,
            discrete=bool(levels),
            classes=outcome.classes,
            shares=shares,
            rug=rug,
            wording=section.wording,
        )
        return within_their_rows(fitted, estimates)

    @property
    def _groups(self) -> list[dict[Any, Any]]:
        return [{name: v} for name, values in self.by.items() for v in values] or [{}]

    def _at_held_values(self, places: list[Any], alpha: float | None) -> Array:
        """Probabilities and their two bounds, as (groups, classes, places, 3)."""
        fitted, section, (name,) = self.fitted, self.section, self.section.variables
        settings = [section.held | group | {name: places} for group in self._groups]
        rows = pd.concat(map(section.info.design.frame_at, settings), ignore_index=True)
        values = np.exp(on_new_rows(section.info, fitted.log_probabilities, rows, section.offset))
        bounds = np.full((2, *values.shape), np.nan)
        if alpha is not None:
            model = PredictionModel.of(fitted, RowOptions(section.offset))
            model = replace(model, warns_of_extrapolation=False)
            table = with_errors(fitted, model, rows).summary_frame(alpha)
            bounds = table[["ci_lower", "ci_upper"]].to_numpy().T.reshape(bounds.shape)
        return self._by_group(values, *bounds)

    def _averaged(self, places: list[Any], alpha: float | None) -> Array:
        """As `_at_held_values`, with the shrunk factors as they are, or all that is unset."""
        section, at = self.section, dict[Any, Any]()
        if not self.average:
            varied = {*self.over_levels, *self.by, *section.chosen}
            at = {n: [section.as_given(n, v)] for n, v in section.held.items() if n not in varied}
        at |= {name: [value] for name, value in section.chosen.items()}
        at |= {**self.by, self.section.variables[0]: places}
        averages = average_probabilities(self.fitted, at, rows="fixed" if alpha is None else None)
        bounds = [averages.values * np.nan] * 2 if alpha is None else averages.bounds(alpha)
        return self._by_group(averages.values, *bounds)

    def _by_group(self, *parts: Array) -> Array:
        stacked = np.stack(parts, axis=-1)  # (groups × places, classes, 3)
        return stacked.reshape(len(self._groups), -1, *stacked.shape[1:]).swapaxes(1, 2)

    def _labelled(self, values: Array, places: Any, shown: Sequence[int]) -> list[pd.DataFrame]:
        return [
            pd.DataFrame(own[cls], self._index(cls, group, places))
            for cls in shown
            for group, own in zip(self._groups, values, strict=True)
        ]

    def _index(self, cls: int, group: Mapping[Any, Any], places: Any) -> pd.MultiIndex:
        section, (name,) = self.section, self.section.variables
        labels = [section.info.outcome.classes[cls]]
        labels += [section.in_words(by, value, TYPED_DIGITS) for by, value in group.items()]
        levels = [*([label] for label in labels), section.as_given(name, list(places))]
        return pd.MultiIndex.from_product(levels, names=["class", *group, name])

    def _shares(self, shown: Sequence[int]) -> pd.Series:
        fitted, section, parts = self.fitted, self.section, []
        for group in self._groups:
            rows = rows_at(fitted, section.chosen | group)
            places, shares = observed_shares(fitted, section.variables[0], rows, section.ranges[0])
            parts += [pd.Series(shares[cls], self._index(cls, group, places)) for cls in shown]
        return pd.concat([part for part in parts if len(part)] or parts[:1])

    def _whose_shares(self) -> str:
        """Which rows the observed shares are of, if there is any doubt."""
        section, fitted = self.section, self.fitted
        words = [rows_at(fitted, section.chosen, section.wording).words]
        for name in self.by:
            is_exact = all(rows_at(fitted, group).is_exact for group in self._groups)
            if not is_exact:
                words.append(f"{section.wording.of(name)} near each value")
        pooled = len(fitted.members) > 1
        table = " of the first imputation" if pooled else ""
        if any(words):
            return f"observed shares are of the rows{table} with {', '.join(filter(None, words))}"
        remarks = ["are of the first imputation"] * pooled
        remarks += ["are not adjusted for other variables"] * bool(section.held.keys() - self.by)
        return f"observed shares {' and '.join(remarks)}" if remarks else ""

    def _rug(self) -> Array:
        section, ((low, high),) = self.section, self.section.ranges
        (some,), _ = some_rows(self.fitted, section.variables, rows_at(self.fitted, section.chosen))
        some = np.sort(some[(low <= some) & (some <= high)])
        return np.unique(some[:: 1 + len(some) // _MOST_IN_RUG])
