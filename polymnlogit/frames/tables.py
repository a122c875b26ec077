"""Tables of other libraries as pandas frames, with each column's meaning kept."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types


def to_frame(data: Any, argument: str) -> pd.DataFrame:
    """A Polars or Arrow table, a dict, records or one row as a DataFrame."""
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):
        data = data.collect()
    if hasattr(data, "to_pandas"):
        data = to_pandas(data)
    try:
        if isinstance(data, pd.Series):
            return pd.DataFrame([data.to_dict()], index=[data.name or 0])
        if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
            names = dict.fromkeys(name for row in data for name in row)
            return pd.DataFrame(
                {name: to_column([row.get(name) for row in data]) for name in names}
            )
        if isinstance(data, Mapping):
            scalars = all(types.is_scalar(value) for value in data.values())
            columns: dict[Any, Any] = {}
            for name, values in data.items():
                columns |= matrix_columns(name, values) or {name: to_column(values)}
            return pd.DataFrame(columns, index=[0] if scalars else None)
        if isinstance(data, pd.DataFrame) or getattr(data, "dtype", np.dtype(int)).names:
            return pd.DataFrame(data)
    except (ValueError, AttributeError) as error:
        raise ValueError(f"{argument} cannot be read as a table: {error}") from error
    raise TypeError(
        f"{argument} is a {type(data).__name__}; give a DataFrame, a Polars or Arrow table, "
        "or a dict of named columns"
    )


def matrix_columns(name: Any, values: Any) -> dict[str, Any]:
    """The columns of a matrix X, as X[0], X[1], … Anything else has none."""
    if not isinstance(values, np.ndarray | pd.DataFrame) or values.ndim != 2:
        return {}
    columns = [c for _, c in values.items()] if hasattr(values, "items") else np.asarray(values).T
    return {f"{name}[{at}]" if len(columns) > 1 else name: c for at, c in enumerate(columns)}


def to_column(values: Any) -> Any:
    """A Polars or Arrow column, a list or a masked array as a pandas array, or else `values`."""
    if hasattr(values, "to_pandas"):
        converted = to_pandas(values)
        converted = converted.squeeze(axis=1) if converted.ndim == 2 else converted
        return converted.array if converted.ndim == 1 else converted.to_numpy()
    if np.ma.isMA(values) and values.ndim == 1:
        return pd.Series(pd.array(values.data)).mask(np.ma.getmaskarray(values)).array
    if isinstance(values, list | tuple) and any(value is None for value in values):
        return pd.array(values) if types.infer_dtype(values) == "integer" else values
    return values


def to_pandas(data: Any) -> Any:
    """A table or column of Polars or Arrow, in pandas.

    Left alone, a null would make floats of integers, and the first row would order levels.
    """
    arrow = data.to_arrow() if hasattr(data, "to_arrow") else data
    if not type(arrow).__module__.startswith("pyarrow"):
        return data.to_pandas()
    import pyarrow as pa

    if isinstance(arrow, pa.Array | pa.ChunkedArray):
        return to_pandas(pa.table({"values": arrow}))["values"].rename(getattr(data, "name", None))
    frame = data.to_pandas()
    described = (arrow.schema.pandas_metadata or {}).get("columns", ())
    from_pandas = {c["field_name"] for c in described if c["pandas_type"] == "categorical"}
    for field, column in zip(arrow.schema, arrow.columns, strict=True):
        if not isinstance(frame.get(field.name), pd.Series):
            continue  # it became the index, or its name is repeated
        if pa.types.is_integer(field.type) and column.null_count:
            whole = column.fill_null(0).to_numpy(zero_copy_only=False).copy()
            frame[field.name] = pd.arrays.IntegerArray(whole, np.array(column.is_null()))
        elif pa.types.is_boolean(field.type) and column.null_count:
            frame[field.name] = frame[field.name].astype("boolean")
        elif pa.types.is_dictionary(field.type) and field.name not in from_pandas:
            frame[field.name] = _in_lasting_order(frame[field.name])
    return frame


def _in_lasting_order(column: pd.Series) -> pd.Series:
    """An unordered dictionary lists its labels as they were met, and may hold other columns'."""
    if column.cat.ordered:
        return column
    used = column.cat.remove_unused_categories()
    return used.cat.reorder_categories(used.cat.categories.sort_values())


def dictionary_to_categorical(column: pd.Series) -> pd.Series:
    """A pandas column that is backed by an Arrow dictionary, as a Categorical."""
    return pd.Series(to_column(column.array.__arrow_array__()), column.index)
