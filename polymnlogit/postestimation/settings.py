"""The values of `at` in `margins`: numbers and levels, summaries, and functions of the column."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.design.basis import Design
from polymnlogit.numerics.quantiles import quantiles
from polymnlogit.postestimation.samples import Points, Sample
from polymnlogit.postestimation.scenarios import checked_values, observed

_SUMMARIES = ("mean", "median")


class Settings(NamedTuple):
    """What one variable is set to, in turn. A function gives each row a value of its own."""

    labels: Any
    values: list[Any]


def listed_settings(design: Design, at: Any) -> dict[Any, Any]:
    """By variable, a list of what was given, or a dict with labels for it."""
    if at is not None and not isinstance(at, Mapping | pd.Series):
        raise TypeError(
            f"at is a {type(at).__name__}; give values by variable, as in at={{'age': [30, 60]}}. "
            "Rows go in data"
        )
    given: dict[Any, Any] = {}
    for name, values in () if at is None else at.items():
        levels = design.predictors[name].levels if name in design.predictors else None
        is_level = isinstance(values, tuple) and values in (levels or ())
        if isinstance(values, Mapping):
            given[name], values = values, list(values.values())
        else:
            is_several = pd.api.types.is_list_like(values) and not is_level
            given[name] = values = list(values) if is_several else [values]
        if not values or not all(map(pd.api.types.is_hashable, values)):
            raise ValueError(f"at gives no value for {name!r}; give one, or a flat list of them")
    return given


def with_all_levels(design: Design, factors: Sequence[Any], at: Any) -> dict[Any, Any]:
    """`at`, after every level of each of these factors."""
    given, levels = listed_settings(design, at), {}
    for name in factors:
        if not pd.api.types.is_hashable(name):
            raise TypeError(
                f"margins got a {type(name).__name__} in place of a factor's name; write "
                "margins('sex', 'region'), or margins(at={'age': [30, 60]})"
            )
        checked_values(design, name, [], "margins")  # that it is a variable
        if name in given or name in levels:
            raise ValueError(f"{name!r} is set twice; name it once, as a factor or in at")
        if not (own := design.predictors[name].levels):
            raise ValueError(
                f"{name!r} is not a factor of the model, so it has no levels; give its values, as "
                f"in at={{{name!r}: [...]}}"
            )
        levels[name] = list(own)
    return levels | given


def read_settings(design: Design, sample: Sample, name: Any, given: Any) -> Settings:
    """Check one variable's values, and label them. A summary is of all the sample's rows."""
    entries = list(given.values()) if isinstance(given, Mapping) else given
    checked_values(design, name, [], "at")  # that it is a variable
    predictor = design.predictors[name]
    if not isinstance(given, Mapping) and not any(_is_rule(design, name, x) for x in entries):
        values = checked_values(design, name, entries, "at")
        labels = design.frame_at({name: entries})[name] if predictor.is_date else entries
        settings, distinct = (
            Settings(labels if predictor.levels is None else values, values),
            values,
        )
    else:
        values = [_value(design, sample, name, entry) for entry in entries]
        distinct = list(given) if isinstance(given, Mapping) else list(map(_label, entries))
        settings = Settings(distinct, values)
    if len(set(distinct)) < len(distinct):
        raise ValueError(
            f"at gives a value of {name!r} twice; give each once, and label functions in a dict"
        )
    return settings


def _is_rule(design: Design, name: Any, entry: Any) -> bool:
    """Whether it says how to find the value. A factor's level of the same name comes first."""
    is_word = isinstance(entry, str) and entry in ("observed", *_SUMMARIES)
    return callable(entry) or is_word and entry not in (design.predictors[name].levels or ())


def _label(entry: Any) -> str:
    if not callable(entry):
        return str(entry)
    return getattr(entry, "__name__", "<lambda>").replace("<lambda>", "function")


def _value(design: Design, sample: Sample, name: Any, entry: Any) -> Any:
    if not _is_rule(design, name, entry):
        return checked_values(design, name, [entry], "at")[0]
    if callable(entry):
        return entry
    if entry == "observed":
        return observed
    if design.predictors[name].levels is not None:
        raise ValueError(f"at sets {name!r} to its {entry}, but it is categorical; give a level")
    return middle(design, sample, name, entry)


def middle(design: Design, sample: Sample, name: Any, summary: str) -> float:
    """A variable's weighted "mean" or "median", over the rows in which it has a value."""
    rows = sample.rows.map(partial(_weighted_numbers, design, name)).cache()
    total, weight, count = rows.map_reduce(lambda b: (b[0] @ b[1], b[1].sum(), len(b[0])))
    if not weight:
        raise ValueError(f"{name!r} has no {summary}: it is missing or unavailable in every row")
    if summary == "mean":
        return float(total / weight)
    # Quantiles take weights as counts, so small ones are brought up to a mean of 1.
    scale = max(count / weight, 1)
    return float(quantiles(rows.map(lambda b: (b[0], b[1] * scale)), np.array([0.5]))[0])


def _weighted_numbers(design: Design, name: Any, points: Points) -> tuple[Array, Array]:
    if not (design.switches or name in design.filled) or not len(points):
        return points.numbers(name), points.weights
    kept = design.has_value(points.evaluated.frame, name)
    return points.numbers(name)[kept], points.weights[kept]
