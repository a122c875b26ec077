"""`predict` for any model: from the user's table to a labelled one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import one_of
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.execution.cluster import is_dask_frame
from polymnlogit.execution.threads import quietly, threads
from polymnlogit.frames.columns import as_frame
from polymnlogit.frames.sources import gather
from polymnlogit.inference.prediction import (
    Output,
    most_likely,
    new_offsets,
    on_new_rows,
    softmax_outputs,
)
from polymnlogit.numerics.blocks import Block
from polymnlogit.training.data import DataInfo, ModelState
from polymnlogit.training.inputs import exog_frame


def new_frame(info: DataInfo, exog: Any) -> pd.DataFrame:
    """New rows as a frame with the fit's column names."""
    names = info.exog_names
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


def table(model: ModelState[Any], output: Output, exog: Any, offset: Any) -> pd.DataFrame:
    """An output on new rows, or on the training rows if `exog` is None."""
    if exog is None and offset is None:
        return pd.DataFrame(model.data.by_row(output.function), model.data.index, output.columns)
    if exog is None:
        raise ValueError("offset is for new rows; pass them as exog too")
    return _table(model.info, output, offset, exog)


def _table(info: DataInfo, output: Output, offset: Any, exog: Any) -> pd.DataFrame:
    frame = new_frame(info, exog)
    with threads():
        values = on_new_rows(info, output.function, frame, offset)
    return pd.DataFrame(values, frame.index, output.columns, copy=False)


def predict(
    model: ModelState[Any], outputs: Mapping[str, Output], exog: Any, which: str, offset: Any
) -> Any:
    """`outputs` has at least "log", from which "mean" and "class" follow."""
    log = outputs["log"]
    outputs = {"mean": Output(partial(_exponential, log.function), log.columns), **outputs}
    one_of(which, "which", [*outputs, "class", "in_range"])
    output = outputs.get(which, log)
    if exog is None and which == "in_range":
        return pd.Series(True, model.data.index, name="in_range")
    if exog is None:
        return _finish(which, table(model, output, None, offset))
    work = partial(_predict_rows, model.info, output, which, offset)
    if not is_dask_frame(exog):
        return work(exog)
    if offset is not None and not all(np.isscalar(values) for values in offset.values()):
        raise NotImplementedError("with a Dask frame, an offset must be a column's name")
    # Labels can be missing in one partition and not in another, so they need one type for all.
    typed = partial(_as_objects, work) if which == "class" else work
    return exog.map_partitions(typed, meta=typed(exog._meta))


def _exponential(function: Callable[[Block], Array], block: Block) -> Array:
    return np.exp(function(block))


def _as_objects(work: Callable[[Any], pd.Series], exog: Any) -> pd.Series:
    return work(exog).astype(object)


def _predict_rows(info: DataInfo, output: Output, which: str, offset: Any, exog: Any) -> Any:
    if which != "in_range":
        return _finish(which, _table(info, output, offset, exog))
    frame = new_frame(info, exog)
    columns = gather(frame, list(info.design.predictors), {})
    inside = ~info.design.outside(columns) & columns.notna().all(axis=1).to_numpy()
    return pd.Series(inside, frame.index, name="in_range")


def _finish(which: str, values: pd.DataFrame) -> Any:
    if which != "class":
        return values
    return most_likely(values.to_numpy(), values.columns, values.index)


def from_columns(
    model: ModelState[Any], coefficients: Array, exog: Any, which: str, offset: Any
) -> Any:
    """`predict` from the reported columns and their coefficients (classes, columns)."""
    names = model.info.design.column_names
    frame = exog_frame(np.atleast_2d(exog) if np.ndim(exog) == 1 else exog)
    if set(names) <= set(frame.columns):
        frame = frame[names]
    if frame.shape[1] != coefficients.shape[1] or which not in ("mean", "log", "linear", "class"):
        raise ValueError(
            f"with transform=False, exog must have the columns {listing(names)}, and "
            "which must be 'mean', 'log', 'linear' or 'class'"
        )
    offsets = new_offsets(model.info, frame, offset)
    block = Block(frame.to_numpy(dtype=float).T, np.full(len(frame), -1), offset=offsets)
    output = softmax_outputs(coefficients, model.info.outcome.index)[
        "linear" if which == "linear" else "log"
    ]
    values = pd.DataFrame(quietly(output.function, block).T, frame.index, output.columns)
    return np.exp(values) if which == "mean" else _finish(which, values)
