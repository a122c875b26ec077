"""`predict` for any model: from the user's table to a labelled one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polymnlogit.common.arguments import one_of
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.execution.cluster import is_dask_frame
from polymnlogit.execution.threads import quietly
from polymnlogit.frames.columns import as_frame
from polymnlogit.frames.sources import gather
from polymnlogit.inference.outputs import (
    Output,
    most_likely,
    new_offsets,
    on_new_rows,
    softmax_outputs,
)
from polymnlogit.numerics.blocks import Block
from polymnlogit.training.data import DataInfo, ModelState
from polymnlogit.training.inputs import exog_frame, sparse_new_rows

# The output of this name on a frame with this `offset`, as (rows, columns).
OnRows = Callable[[str, pd.DataFrame, Any], Array]


def new_frame(info: DataInfo, exog: Any) -> pd.DataFrame:
    """New rows as a frame with the fit's column names."""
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


def table(model: ModelState[Any], output: Output, exog: Any, offset: Any) -> pd.DataFrame:
    """An output on new rows, or on the training rows if `exog` is None."""
    if exog is None and offset is None:
        return pd.DataFrame(model.data.by_row(output.function), model.data.index, output.columns)
    if exog is None:
        raise ValueError("offset is for new rows; pass them as exog too")
    frame = new_frame(model.info, exog)
    values = on_new_rows(model.info, output.function, frame, offset)
    return pd.DataFrame(values, frame.index, output.columns, copy=False)


def predict(
    model: ModelState[Any],
    outputs: Mapping[str, Output],
    exog: Any,
    which: str,
    offset: Any,
    on_rows: OnRows | None = None,
) -> Any:
    """`outputs` has at least "log", from which "mean" and "class" follow."""
    one_of(which, "which", dict.fromkeys(["mean", *outputs, "class", "in_range"]))
    name = which if which in outputs else "log"
    if exog is None and which == "in_range":
        return pd.Series(True, model.data.index, name="in_range")
    if exog is None:
        values = table(model, outputs[name], None, offset)
        return _finish(which, name, values.to_numpy(), values.index, values.columns)
    on_rows = on_rows or partial(_as_they_are, model.info, outputs)
    work = partial(_predict_rows, model.info, on_rows, which, name, outputs[name].columns, offset)
    if not is_dask_frame(exog):
        return work(exog)
    if offset is not None and not all(np.isscalar(values) for values in offset.values()):
        raise NotImplementedError("with a Dask frame, an offset must be a column's name")
    # Labels can be missing in one partition and not in another, so they need one type for all.
    typed = partial(_as_objects, work) if which == "class" else work
    return exog.map_partitions(typed, meta=typed(exog._meta))


def _as_they_are(
    info: DataInfo, outputs: Mapping[str, Output], name: str, frame: pd.DataFrame, offset: Any
) -> Array:
    return on_new_rows(info, outputs[name].function, frame, offset)


def _as_objects(work: Callable[[Any], pd.Series], exog: Any) -> pd.Series:
    return work(exog).astype(object)


def _predict_rows(
    info: DataInfo, on_rows: OnRows, which: str, name: str, labels: pd.Index, offset: Any, exog: Any
) -> Any:
    frame = new_frame(info, exog)
    if which != "in_range":
        return _finish(which, name, on_rows(name, frame, offset), frame.index, labels)
    columns = gather(frame, list(info.design.predictors), {}, copy=False)
    inside = ~info.design.outside(columns) & columns.notna().all(axis=1).to_numpy()
    return pd.Series(inside, frame.index, name="in_range")


def _finish(which: str, name: str, values: Array, index: pd.Index, labels: pd.Index) -> Any:
    """What `which` asks for, from the output of that `name`."""
    if which == "class":
        return most_likely(values, labels, index)
    return pd.DataFrame(values if which == name else np.exp(values), index, labels, copy=False)


def holds_columns(info: DataInfo, exog: Any) -> bool:
    """Whether `exog` has the columns of a formula's design, as `model.exog` has, not variables."""
    if info.formula is None:
        return False
    if isinstance(exog, pd.DataFrame):
        given = set(exog.columns)
        return given >= set(info.design.column_names) and not given >= set(info.design.predictors)
    return isinstance(exog, np.ndarray | list) and np.asarray(exog).dtype.kind in "fiub"


def from_columns(
    model: ModelState[Any], coefficients: Array, exog: Any, which: str, offset: Any
) -> Any:
    """`predict` from the reported columns and their coefficients (classes, columns)."""
    names = model.info.design.column_names
    exog = exog.toarray() if sparse.issparse(exog) else exog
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
    name = "linear" if which == "linear" else "log"
    output = softmax_outputs(coefficients, model.info.outcome.index)[name]
    return _finish(which, name, quietly(output.function, block).T, frame.index, output.columns)
