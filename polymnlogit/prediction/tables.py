"""From what the user gives as new rows to a frame, and its offsets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.design.basis import infinite_values
from polymnlogit.frames.columns import as_frame, as_numbers
from polymnlogit.frames.sources import aligned
from polymnlogit.training.data import DataInfo
from polymnlogit.training.inputs import exog_frame, sparse_new_rows


def new_frame(info: DataInfo, exog: Any) -> pd.DataFrame:
    """New rows as a frame with the fit's column names, and stand-ins for unavailable classes."""
    frame, alternatives = _named_frame(info, exog), info.design.alternatives
    return frame if alternatives is None else alternatives.filled(frame)


def _named_frame(info: DataInfo, exog: Any) -> pd.DataFrame:
    names = info.exog_names
    if names is not None and info.design.is_sparse:
        return sparse_new_rows(exog, len(names))
    exog = exog.toarray() if sparse.issparse(exog) else exog
    if isinstance(exog, pd.Series) and [exog.name] == list(info.design.predictors):
        exog = exog if exog.name in exog.index else exog.to_frame()  # a column, not a row
    if names is None:
        return as_frame(exog, "exog")
    if isinstance(exog, pd.Series) and set(names) <= set(exog.index) and len(names) > 1:
        return as_frame(exog, "exog")
    labelled = hasattr(exog, "columns") or isinstance(exog, Mapping)
    one_row = not labelled and np.ndim(exog) == 1 and len(names) > 1
    frame = exog_frame(np.asarray(exog)[None] if one_row else exog)
    if labelled and (info.named_exog or set(info.design.predictors) <= set(frame.columns)):
        return frame
    if frame.shape[1] != len(names):
        raise ValueError(
            f"exog has {frame.shape[1]} columns, but the fit had {len(names)}: {listing(names)}"
        )
    return frame.set_axis(list(names), axis=1)


def holds_columns(info: DataInfo, exog: Any) -> bool:
    """Whether `exog` has the columns of a formula's design, as `model.exog` has, not variables."""
    if info.formula is None:
        return False
    if isinstance(exog, pd.DataFrame):
        given = set(exog.columns)
        return given >= set(info.design.column_names) and not given >= set(info.design.predictors)
    return isinstance(exog, np.ndarray | list) and np.asarray(exog).dtype.kind in "fiub"


def new_offsets(info: DataInfo, frame: pd.DataFrame, offset: Any) -> Array | None:
    """The offsets (classes, rows) of new rows: those given, or else the columns of the fit."""
    given = info.offsets_by_class(offset)
    chosen = info.offsets | {info.outcome.position(k, "offset"): v for k, v in given.items()}
    if not chosen:
        return None
    offsets = np.zeros((len(info.outcome.classes), len(frame)))
    for position, values in chosen.items():
        if values is None and info.offset_loadings is not None:
            raise ValueError("the fit had an offset; pass offset=")
        if values is None:
            label = info.outcome.classes[position]
            raise ValueError(
                f"the fit had an offset for class {label!r}; pass offset={{{label!r}: ...}}"
            )
        is_number = isinstance(values, int | float | np.number)
        offsets[position] = (
            values if is_number else as_numbers(aligned(values, frame, "offset"), "offset")
        )
    if info.design.alternatives is not None:
        offsets[~info.design.alternatives.availability(frame)] = 0
    if np.isinf(offsets).any():
        raise infinite_values("offset")
    return info.spread(offsets)
