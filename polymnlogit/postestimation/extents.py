"""How far each group's own rows reach along a variable, so that its curve can stop there."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.design.basis import Design
from polymnlogit.formula.factor_values import FactorValues
from polymnlogit.frames.columns import as_numbers
from polymnlogit.inference.fitted import Fitted
from polymnlogit.postestimation.variables import numbers_of
from polymnlogit.reports.estimate_plots import Estimates
from polymnlogit.training.outcome import find_label

# A value of a number makes a group of rows only if this share of them have it, as a dummy's does.
_GROUP_SHARE = 0.05
# Values this close, as a share of the range, are the same: one may have been a float32.
_SLACK = 1e-6


def within_their_rows(fitted: Fitted, estimates: Estimates) -> Estimates:
    """The estimates without the parts of each group's curve that lie beyond that group's rows.

    An end that the user took beyond all the rows stays, since extrapolation was asked for there.
    """
    index, x = estimates.frame.index, estimates.x
    seen, names = fitted.info.design.predictors.get(x), estimates.grouping
    if seen is None or seen.levels is not None or not names or fitted.model.rows is None:
        return estimates
    keys = index.to_frame(index=False, allow_duplicates=True).iloc[:, 1:]
    if (across := keys[x].astype(object).infer_objects()).dtype.kind not in "iufM":
        return estimates  # contrasts, or labelled values
    places, slack = as_numbers(across, str(x)), _SLACK * (seen.high - seen.low)
    stops_low, stops_high = places.min() >= seen.low - slack, places.max() <= seen.high + slack
    groups = list(keys[names].itertuples(index=False, name=None))
    ends = {
        g: extent_of(fitted, x, dict(zip(names, g, strict=True))) for g in dict.fromkeys(groups)
    }
    low, high = np.array([ends[group] for group in groups]).T
    is_beyond = (stops_low & (places < low - slack)) | (stops_high & (places > high + slack))
    if not is_beyond.any() or is_beyond.all():
        return estimates
    note = f"{estimates.note} Each curve stops where its group's data do.".strip()
    return replace(estimates, frame=estimates.frame[~is_beyond], note=note, groups=list(ends))


def extent_of(fitted: Fitted, x: Any, group: Mapping[Any, Any]) -> Array:
    """The least and greatest x in the rows with these values, or ±inf if they make no group."""
    design, values = fitted.info.design, {}
    for name in (name for name in group if name in design.predictors):
        if (levels := design.predictors[name].levels) is None:
            number = pd.to_numeric(str(group[name]), errors="coerce")
            if _count(fitted, x, {name: number})[0] >= _GROUP_SHARE * fitted.info.n_rows:
                values[name] = number
        elif (at := find_label(group[name], levels)) is not None:
            values[name] = levels[at]
    count, *ends = _count(fitted, x, values) if values else (0,)
    return np.array(ends if count else [-np.inf, np.inf])


def _count(fitted: Fitted, x: Any, values: Mapping[Any, Any]) -> tuple[float, float, float]:
    """How many rows have these values, and their least and greatest x."""
    work = partial(_in_block, fitted.info.design, x, values)
    counts, lows, highs = np.transpose(fitted.data.whole.map(work).collect())
    return counts.sum(), lows.min(), highs.max()


def _in_block(
    design: Design, x: Any, values: Mapping[Any, Any], rows: FactorValues
) -> tuple[int, float, float]:
    if not len(rows):
        return 0, np.inf, -np.inf
    frame = rows.frame
    kept = design.has_value(frame, x).copy()
    for name, value in values.items():
        if design.predictors[name].levels is None:
            kept &= np.isclose(numbers_of(frame, name), value, rtol=10 * _SLACK, atol=0)
        else:
            kept &= frame[name].isin([value]).to_numpy()
    numbers = numbers_of(frame, x)[kept]
    return len(numbers), numbers.min(initial=np.inf), numbers.max(initial=-np.inf)
