"""pandas' values as parts that do not depend on the version of pandas that wrote them."""

from __future__ import annotations

import datetime as dt
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from pandas import arrays

from polymnlogit.storage.value_types import Kind, zone_name

_MASKED = {
    "b": arrays.BooleanArray,
    "i": arrays.IntegerArray,
    "u": arrays.IntegerArray,
    "f": arrays.FloatingArray,
}


def _values(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _series(values: Any, index: pd.Index | None = None, name: Any = None) -> pd.Series:
    # Naming the dtype stops pandas from inferring text or dates in an array of objects.
    return pd.Series(values, index=index, name=name, dtype=values.dtype)


def _split_frame(frame: pd.DataFrame) -> tuple[Any, ...]:
    return [_values(column) for _, column in frame.items()], frame.index, frame.columns


def _frame(columns: list[Any], index: pd.Index, names: pd.Index) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(_series, columns))), index=pd.RangeIndex(len(index)))
    frame.index, frame.columns = index, names
    return frame


def _index(values: Any, name: Any) -> pd.Index:
    return pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)


def _in_zone(utc: Any, zone: str | dt.timedelta | None) -> Any:
    if zone is None:
        return utc
    return utc.tz_localize("UTC").tz_convert(zone if isinstance(zone, str) else dt.timezone(zone))


def _split_datetimes(array: Any) -> tuple[Any, ...]:
    return (array if array.tz is None else array.tz_convert(None)).to_numpy(), zone_name(array.tz)


def _split_masked(array: Any) -> tuple[Any, ...]:
    dtype = array.dtype.numpy_dtype
    return array.to_numpy(dtype=dtype, na_value=dtype.type(0)), array.isna()


def _split_strings(array: Any) -> tuple[Any, ...]:
    texts = array.to_numpy(dtype=object, na_value=None).tolist()
    return texts, array.dtype.storage, array.dtype.na_value is pd.NA


def _strings(texts: list[str | None], storage: str, nullable: bool) -> Any:
    storage = "pyarrow" if storage != "python" and find_spec("pyarrow") else "python"
    if nullable:
        return pd.array(texts, dtype=pd.StringDtype(storage))
    try:
        dtype = pd.StringDtype(storage, na_value=np.nan)
    except TypeError:  # before pandas 2.3, such text is held as objects
        return np.array([np.nan if text is None else text for text in texts], dtype=object)
    return pd.array(texts, dtype=dtype)


def _split_arrow(array: Any) -> list[bytes]:
    import pyarrow as pa

    table, sink = pa.table({"values": array.__arrow_array__()}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return [sink.getvalue().to_pybytes()]


def _arrow(stream: bytes) -> Any:
    if not find_spec("pyarrow"):
        raise ImportError("this file holds Arrowhead-backed data; to load it, pip install pyarrow")
    import pyarrow as pa

    return arrays.ArrowExtensionArray(pa.ipc.open_stream(stream).read_all().column(0))


# A subclass comes before its base.
KINDS = (
    Kind("NA", type(pd.NA), lambda _: (), lambda: pd.NA),
    Kind("NaT", type(pd.NaT), lambda _: (), lambda: pd.NaT),
    Kind(
        "Timestamp",
        pd.Timestamp,
        lambda t: (t.to_datetime64(), zone_name(t.tz)),
        lambda utc, zone: _in_zone(pd.Timestamp(utc), zone),
    ),
    Kind("Timedelta", pd.Timedelta, lambda t: [t.to_timedelta64()], pd.Timedelta),
    Kind("Interval", pd.Interval, lambda i: (i.left, i.right, i.closed), pd.Interval),
    Kind(
        "Period",
        pd.Period,
        lambda p: (p.ordinal, p.freqstr),
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    Kind("DataFrame", pd.DataFrame, _split_frame, _frame, subclasses=True),
    Kind("Series", pd.Series, lambda s: (_values(s), s.index, s.name), _series, subclasses=True),
    Kind(
        "RangeIndex",
        pd.RangeIndex,
        lambda i: (i.start, i.stop, i.step, i.name),
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    Kind(
        "MultiIndex",
        pd.MultiIndex,
        lambda i: (list(i.levels), [np.asarray(codes) for codes in i.codes], list(i.names)),
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    Kind("Index", pd.Index, lambda i: (_values(i), i.name), _index, subclasses=True),
    Kind(
        "Categorical",
        pd.Categorical,
        lambda c: (c.codes, c.categories, bool(c.ordered)),
        pd.Categorical.from_codes,
    ),
    Kind(
        "masked",
        tuple(_MASKED.values()),
        _split_masked,
        lambda values, mask: _MASKED[values.dtype.kind](values, mask),
    ),
    Kind(
        "strings",
        (arrays.StringArray, arrays.ArrowStringArray),
        _split_strings,
        _strings,
        subclasses=True,
    ),
    Kind("arrow", arrays.ArrowExtensionArray, _split_arrow, _arrow),
    Kind(
        "datetimes",
        arrays.DatetimeArray,
        _split_datetimes,
        lambda utc, zone: _in_zone(pd.DatetimeIndex(utc), zone).array,
    ),
    Kind(
        "periods",
        arrays.PeriodArray,
        lambda p: (p.asi8, p.freqstr),
        lambda ordinals, freq: arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(freq)),
    ),
    Kind(
        "intervals",
        arrays.IntervalArray,
        lambda i: (i.left, i.right, i.closed),
        arrays.IntervalArray.from_arrays,
    ),
    Kind(
        "sparse column",
        arrays.SparseArray,
        lambda s: (np.asarray(s), s.fill_value),
        lambda values, fill: arrays.SparseArray(values, fill_value=fill),
    ),
)
