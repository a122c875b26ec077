"""The training rows of an ordinal model: classes in order, thresholds, and one offset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.messages import listing, warn
from polymnlogit.design.basis import Design
from polymnlogit.design.coding import INTERCEPT
from polymnlogit.frames.sources import offset_key
from polymnlogit.numerics.families.ordered import OrderedFamily
from polymnlogit.training.data import ONE_OFFSET, SINGLE_OFFSET, TrainingData
from polymnlogit.training.inputs import ModelInputs
from polymnlogit.training.outcome import Outcome, find_label

THRESHOLD = "Threshold"


def with_thresholds(offset: Any, inputs: ModelInputs) -> ModelInputs:
    """Give the model an intercept, whether or not the user did, and its one offset."""
    if isinstance(offset, Mapping | pd.DataFrame):
        raise TypeError(ONE_OFFSET)
    if isinstance(offset, str) and inputs.formula is None:
        raise TypeError("offset can be a column's name only with from_formula")
    if INTERCEPT in inputs.drop_cols:
        raise ValueError("drop_cols has the intercept, which here is the thresholds; leave it in")
    (terms,) = inputs.right_sides
    return replace(
        inputs,
        right_sides=(((), *(term for term in terms if term)),),
        intercept=INTERCEPT,
        extras=inputs.extras if offset is None else {**inputs.extras, offset_key(0): offset},
    )


def in_order(data: TrainingData, order: Any, family: OrderedFamily, offset: Any) -> TrainingData:
    """The same rows, with the classes from lowest to highest, and the intercept as thresholds."""
    outcome = _ordered_outcome(data, order)
    design = _with_threshold_column(data.info.design)
    offsets = {} if offset is None else {SINGLE_OFFSET: offset if isinstance(offset, str) else None}
    loadings = tuple(family.cut_loadings.sum(axis=0).tolist())
    return data.revised(
        partial(replace, outcome=outcome, design=design, offsets=offsets, offset_loadings=loadings)
    )


def _with_threshold_column(design: Design) -> Design:
    """A threshold is subtracted, so its column is −1."""
    if THRESHOLD in design.column_names:
        raise ValueError(f"a predictor is called {THRESHOLD!r}, as the thresholds are; rename it")
    (at,) = design.right_sides[0][INTERCEPT]
    columns = list(design.columns)
    negated = {feature: -factor for feature, factor in columns[at].expansion.items()}
    columns[at] = replace(columns[at], name=THRESHOLD, expansion=negated)
    return replace(design, columns=tuple(columns))


def _ordered_outcome(data: TrainingData, order: Any) -> Outcome:
    outcome = data.info.outcome
    if order is None:
        positions, unused = _natural_order(data), list[Any]()
    else:
        positions, unused = _given_order(outcome, order)
    if unused:
        warn(f"the class {listing(unused)} has no rows to fit, and is dropped")
    columns = outcome.target_columns
    return replace(
        outcome,
        classes=tuple(outcome.classes[at] for at in positions),
        dropped=(*outcome.dropped, *unused),
        target_columns=None if columns is None else tuple(columns[at] for at in positions),
    )


def _natural_order(data: TrainingData) -> list[int]:
    """The classes' positions from lowest to highest, if the data say what that is."""
    outcome = data.info.outcome
    positions = list(range(len(outcome.classes)))
    if outcome.target_columns is not None:
        return positions
    column = outcome.expressions[0].column
    if column is not None and getattr(data.source.data[column].dtype, "ordered", False):
        return positions
    if all(isinstance(label, Real | np.bool_ | pd.Interval) for label in outcome.classes):
        by_size = sorted(positions, key=outcome.classes.__getitem__)
        if column is None and by_size != positions:  # as from pd.cut(x, 3, labels=[3, 2, 1])
            raise ValueError(
                f"outcome {outcome.name!r} lists its classes as {listing(outcome.classes)}, which "
                "is not by size. Say with order= which way they run from lowest to highest"
            )
        return by_size
    raise ValueError(
        f"outcome {outcome.name!r} has labels without an order ({listing(outcome.classes)}). List "
        "them from lowest to highest, as in order=['poor', 'fair', 'good'], or make the column a "
        "Categorical with ordered=True"
    )


def _given_order(outcome: Outcome, order: Any) -> tuple[list[int], list[Any]]:
    """The positions of the classes that `order` lists, and its labels that no row has."""
    if not pd.api.types.is_list_like(order, allow_sets=False) or isinstance(order, Mapping):
        raise TypeError(f"order is {order!r}; give a list of the classes, from lowest to highest")
    labels: Sequence[Any] = order.tolist() if hasattr(order, "tolist") else list(order)
    found = [find_label(label, outcome.classes) for label in labels]
    positions = [at for at in found if at is not None]
    if twice := [label for at, label in enumerate(outcome.classes) if positions.count(at) > 1]:
        raise ValueError(f"order has {listing(twice)} twice; list each class once")
    if lacking := [label for at, label in enumerate(outcome.classes) if at not in positions]:
        raise ValueError(
            f"order lacks {listing(lacking)}, which outcome {outcome.name!r} has. Add it, or make "
            "it missing if it has no place in the order"
        )
    unused = [label for label, at in zip(labels, found, strict=True) if at is None]
    return positions, [label for label in unused if find_label(label, outcome.dropped) is None]
