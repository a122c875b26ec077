"""`predict` for any model: from the user's table to a labelled one."""

from __future__ import annotations

from collections.abc import Callable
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
from polymnlogit.inference.outputs import CROSSED, Output
from polymnlogit.numerics.blocks import Block
from polymnlogit.prediction.model import PredictionModel, warn_of_crossing
from polymnlogit.prediction.ranges import in_range
from polymnlogit.prediction.tables import new_frame, new_offsets
from polymnlogit.training.data import ModelState
from polymnlogit.training.inputs import exog_frame


def predict(state: ModelState[Any], model: PredictionModel, exog: Any, which: str) -> Any:
    """On new rows, or if `exog` is None the training rows. "mean" and "class" follow from "log"."""
    one_of(which, "which", dict.fromkeys(["mean", *model.outputs, "class", "in_range"]))
    name = which if which in model.outputs else "log"
    if exog is None:
        model.reader.options.refuse_offset("exog")
        if which == "in_range":
            return pd.Series(True, state.data.index, name="in_range")
        output = model.outputs[name]
        values = state.data.by_row(output.function)
        if CROSSED in model.outputs and name != CROSSED:
            warn_of_crossing(state.data.by_row(model.outputs[CROSSED].function), state.data.index)
        return _labelled(which, name, values, state.data.index, output.columns)
    work = partial(_predict_table, model, which, name)
    if not is_dask_frame(exog):
        return work(exog)
    offsets = state.info.offsets_by_class(model.reader.options.offset)
    if not all(np.isscalar(values) for values in offsets.values()):
        raise NotImplementedError("with a Dask frame, an offset must be a column's name")
    # Labels can be missing in one partition and not in another, so they need one type for all.
    typed = partial(_as_objects, work) if which == "class" else work
    return exog.map_partitions(typed, meta=typed(exog._meta))


def _predict_table(model: PredictionModel, which: str, name: str, exog: Any) -> Any:
    info = model.reader.info
    frame = new_frame(info, exog)
    if which == "in_range":
        return pd.Series(in_range(info.design, frame), frame.index, name="in_range")
    values = model.output(name, model.reader.read(frame))
    return _labelled(which, name, values, frame.index, model.outputs[name].columns)


def _as_objects(work: Callable[[Any], pd.Series], exog: Any) -> pd.Series:
    return work(exog).astype(object)


def _labelled(which: str, name: str, values: Array, index: pd.Index, labels: pd.Index) -> Any:
    """What `which` asks for, from the output of that `name`."""
    if which == "class":
        return most_likely(values, labels, index)
    return pd.DataFrame(values if which == name else np.exp(values), index, labels, copy=False)


def most_likely(log_probabilities: Array, classes: pd.Index, index: pd.Index) -> pd.Series:
    """The label of each row's most probable class, and a missing value for an incomplete row."""
    incomplete = np.isnan(log_probabilities).any(axis=1)
    labels = pd.Series(classes.take(np.nan_to_num(log_probabilities, nan=0).argmax(axis=1)))
    if incomplete.any():
        labels = labels.astype(object if labels.dtype.kind in "iub" else labels.dtype)
        labels = labels.mask(incomplete)
    return labels.set_axis(index)


def from_columns(
    model: ModelState[Any],
    outputs_at: Callable[[Array], dict[str, Output]],
    coefficients: Array,
    exog: Any,
    which: str,
    offset: Any,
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
    output = outputs_at(coefficients)[name]
    return _labelled(which, name, quietly(output.function, block).T, frame.index, output.columns)
