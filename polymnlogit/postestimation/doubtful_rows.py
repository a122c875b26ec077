"""Rows at which an average may mislead: new levels of a shrunk factor, and crossed curves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import sentences, warn
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.outputs import CROSSED
from polymnlogit.postestimation.samples import Points, Sample

Settings = Sequence[Mapping[Any, Any]]  # each has the values that some variables are set to


def announce_doubtful_rows(fitted: Fitted, sample: Sample, settings: Settings) -> list[str]:
    """Warn of such rows, and give the notes on them. The fit has warned of the training rows."""
    if sample.is_training and not any(settings):
        return []
    found = (
        _new_level_caution(fitted, sample, settings),
        _crossing_caution(fitted, sample, settings),
    )
    cautions = [caution for caution in found if caution]
    for caution in cautions:
        warn(caution)
    return sentences(cautions)


def _new_level_caution(fitted: Fitted, sample: Sample, settings: Settings) -> str | None:
    if sample.is_training:
        return None
    # A row whose factor is set has no new level left.
    changed = (
        points.with_columns(fitted.info.design, values)
        for points in sample.rows.collect()
        if points.new_levels.centred
        for values in settings
    )
    if not any(points.new_levels.centred for points in changed):
        return None
    return (
        "a new level of a shrunk factor has the effect zero, and the errors leave out how much the "
        "levels vary. For one new level use get_prediction, and for their population average over "
        "the training rows"
    )


def _crossing_caution(fitted: Fitted, sample: Sample, settings: Settings) -> str | None:
    if CROSSED not in fitted.outputs:
        return None
    size = fitted.info.design.block_size(len(fitted.info.outcome.classes))
    groups = sample.sums(partial(_weights, fitted, settings), size)
    share = max(crossed.max() / total for crossed, total in groups)
    if not share > 0:
        return None
    return (
        f"the nonparallel curves cross in up to {100 * share:.3g}% of the rows of an average. A "
        "probability would be negative there, so the curves are sorted first, and the estimates "
        "and errors may mislead. Keep nearer the data, free fewer terms, or use kind='adjacent'"
    )


def _weights(fitted: Fitted, settings: Settings, points: Points) -> tuple[Array, float]:
    """The weight of the rows that cross under each setting, and that of all the rows."""
    design, crosses = fitted.info.design, fitted.outputs[CROSSED].function
    blocks = (points.with_columns(design, values).block(design) for values in settings)
    return np.array([crosses(block)[0] @ points.weights for block in blocks]), points.weights.sum()
