"""Tables and columns as people have them, to the few plain kinds that the rest expects."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.frames.sparse_rows import SparseRows, has_no_variables
from polymnlogit.frames.tables import dictionary_to_categorical, to_frame

_NUMBER_AS_TEXT = re.compile(r"[\s(+\-−<>$€£¥]*\d*[.,]?\d[\d.,'\s]*(e[+-]?\d+)?[\s)%$€£¥]*", re.I)
# What a few hundred operations can leave of rounding, relative to the result.
ROUNDING = 1e-13
FLOAT32_ROUNDING = 3e-7  # a few units in its last place, since it has few to spare
# Up to this many rows, copying a column costs less than making a Series of it.
SHORT = 5_000
# From this many columns on, taking them from a frame together costs less than one by one.
MANY_COLUMNS = 8
_PLAIN_NUMBERS = tuple(map(np.dtype, (np.float64, np.float32, np.int64)))
_NARROW_INTEGERS = frozenset(map(np.dtype, ("i1", "i2", "i4", "u1", "u2", "u4")))
_SECONDS_IN_A_DAY = 86_400
STORED_AS_TEXT = "holds numbers stored as text"
_OUR_INDEX = "polymnlogit: rows go by position"


def as_frame(data: Any, argument: str = "data") -> pd.DataFrame:
    """A pandas view of a DataFrame, a Polars or Arrow table, a dict, or records."""
    if isinstance(data, pd.DataFrame):
        return data
    frame = to_frame(data, argument)
    labelled = isinstance(data, Mapping) and any(
        isinstance(values, pd.Series | pd.DataFrame) for values in data.values()
    )
    return frame if labelled else without_index(frame)


def without_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Mark a new frame's index as ours, so that no Series of the user's is aligned with it."""
    frame.attrs[_OUR_INDEX] = True
    return frame


def has_index(frame: pd.DataFrame) -> bool:
    """Whether the index is the user's own, so that a Series can be aligned with it."""
    return _OUR_INDEX not in frame.attrs


def absent_column(name: Any, columns: Iterable[Any], what: str = "the data") -> ValueError:
    """The error for a column that is not there, with the likely cause."""
    columns = list(columns)
    wanted = str(name).strip().casefold()
    texts = [str(column) for column in columns]
    alike = [text for text in texts if text.strip(" \t\ufeff\xa0").casefold() == wanted]
    if alike:
        hint = f"Did you mean {alike[0]!r}? Backticks quote an awkward name"
    elif spread := spread_columns(name, columns):
        hint = (
            f"It has a value for each class, in {listing(spread, 3)}. If the formula uses it, list "
            "it in varying="
        )
    elif any(wanted in re.split(r"[;\t|,]", text.casefold()) for text in texts):
        hint = "The file seems to use another separator: read it with sep=';' or the like"
    elif any(text.startswith("Unnamed: ") for text in texts[1:]) or _is_a_title(texts):
        hint = "If the file starts with title rows, read it with skiprows="
    else:
        hint = "Check the spelling; backticks quote an awkward name"
    return ValueError(f"{name!r} is not a column of {what} ({listing(columns)}). {hint}")


def spread_columns(name: Any, columns: Iterable[Any]) -> list[str]:
    """The columns, one for each class, that `widen` made of this one. If it did not, none."""
    texts = list(map(str, columns))
    labels = [text.removeprefix("available_") for text in texts if text.startswith("available_")]
    spread = [f"{name}_{label}" for label in labels]
    return spread if set(spread) <= set(texts) else []


def _is_a_title(names: list[str]) -> bool:
    return len(names) == 1 and not names[0].isidentifier()


def column_of(frame: pd.DataFrame, name: Any, what: str = "the data") -> pd.Series:
    """The one column of this name, or an error that says why there is none."""
    if name not in frame.columns:
        raise absent_column(name, frame.columns, what)
    column = frame[name]
    if isinstance(column, pd.DataFrame):
        raise ValueError(f"{what} has several columns named {name!r}; rename or drop all but one")
    return column


def plain_numbers(frame: pd.DataFrame) -> tuple[dict[Any, Array], bool]:
    """The float64, float32 and int64 columns as arrays, and whether none of them has a NaN.

    Those of a short frame are taken as one matrix, which makes a wide one cheap.
    """
    names, dtypes = frame.columns.tolist(), frame.dtypes.tolist()
    found: dict[Any, Array] = {}
    is_complete = True
    for wanted in _PLAIN_NUMBERS:
        places = [at for at, dtype in enumerate(dtypes) if dtype is wanted or dtype == wanted]
        if len(frame) > SHORT or len(places) < MANY_COLUMNS and len(places) < len(names):
            parts = [frame[names[at]].to_numpy()[None] for at in places]
        else:
            alike = frame if len(places) == len(names) else frame.take(places, axis=1)
            parts = [np.ascontiguousarray(alike.to_numpy().T)]
        found.update(zip((names[at] for at in places), chain(*parts), strict=True))
        is_complete = is_complete and all(missing_rows(part) is None for part in parts)
    return found, is_complete


def with_wide_integers(frame: pd.DataFrame) -> pd.DataFrame:
    """Many narrow integer columns, such as pixels, made int64 together. `plain` does the rest."""
    if len(frame) > SHORT or frame.shape[1] < MANY_COLUMNS:
        return frame
    is_narrow = np.array([dtype in _NARROW_INTEGERS for dtype in frame.dtypes.tolist()])
    narrow, others = np.flatnonzero(is_narrow), np.flatnonzero(~is_narrow)
    if len(narrow) < MANY_COLUMNS:
        return frame
    parts = [frame.take(narrow, axis=1).astype(np.int64), frame.take(others, axis=1)]
    return pd.concat(parts, axis=1).take(np.argsort([*narrow, *others]), axis=1)


def missing_rows(column: Any) -> Array | None:
    """Where a column or matrix is missing, or None if nowhere."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub":
        values = np.asarray(column)
        if values.dtype.kind != "f" or not values.size or not np.isnan(values.min()):
            return None
        missing = np.isnan(values)
    elif types.is_float_dtype(column.dtype):
        # Arrow and nullable floats can hold NaN beside their own missing value.
        missing = np.isnan(column.to_numpy(dtype=float, na_value=np.nan))
    else:
        missing = np.asarray(pd.isna(column))
    missing = missing if missing.ndim == 1 else missing.any(axis=1)
    return missing if missing.any() else None


def plain(column: pd.Series) -> pd.Series:
    """A column as float64, float32, dates, Categorical or text; if complete, int64 or bool too."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype) or dtype in (np.float64, np.int64, np.bool_):
        return column
    if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary"):
        return dictionary_to_categorical(column)
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind not in "fiubU":
        column = column.astype(object)
    kind = types.infer_dtype(column, skipna=True) if column.dtype == object else column.dtype.kind
    if kind in ("f", "floating", "mixed-integer-float", "decimal"):
        width = np.dtype(f"f{_float_bytes(dtype)}")
        return pd.Series(column.to_numpy(dtype=width, na_value=np.nan), index=column.index)
    if kind in ("date", "datetime"):
        return _as_dates(column)
    if kind == "timedelta":
        return pd.to_timedelta(column)
    if column.hasnans:
        return column
    if kind in ("i", "u", "integer"):
        return column.astype(np.int64) if not len(column) or column.max() < 2**63 else column
    return column.astype(bool) if kind in ("b", "boolean") else column


def _as_dates(objects: pd.Series) -> pd.Series:
    """Times in several zones, such as summer's and winter's offsets, are put in UTC."""
    zones = {str(getattr(value, "tzinfo", None)) for value in objects.dropna()}
    return pd.to_datetime(objects, utc=len(zones) > 1 and "None" not in zones)


def is_labels(values: Any) -> bool:
    """Whether a formula treats these values as categories."""
    return values.dtype.kind not in "fiucMm" and not isinstance(values.dtype, pd.PeriodDtype)


def numbers_as_text(labels: Iterable[Any]) -> list[Any]:
    """The labels that look like numbers."""
    return [label for label in labels if _NUMBER_AS_TEXT.fullmatch(str(label))]


def text_remedy(labels: Iterable[Any]) -> str:
    """What a column of numbers read as text holds, and how to read it properly."""
    texts = [label for label in labels if isinstance(label, str)]
    numbers = numbers_as_text(texts)
    for mark, remedy in [
        (",", "read the file with decimal=',' or thousands=','"),
        ("−", "replace its typographic minus by '-', and convert with pandas.to_numeric"),
        ("(", "write its negative numbers with a minus, and convert with pandas.to_numeric"),
        ("%", "strip the % sign and convert with pandas.to_numeric"),
    ]:
        if marked := [text for text in numbers if mark in text]:
            return f"holds text such as {marked[0]!r}; {remedy}"
    strays = sorted(set(texts) - set(numbers))
    if strays and len(strays) == len(set(labels)):
        return (
            f"holds words such as {strays[0]!r}; enter it as a term of its own, which makes it a "
            "factor, and not inside poly or arithmetic"
        )
    if strays:
        return (
            f"holds text such as {strays[0]!r} among its numbers; name it in na_values= when "
            "reading the file, or use pandas.to_numeric(..., errors='coerce')"
        )
    if not texts:
        return f"holds labels such as {listing(list(labels)[:1])}; convert it to numbers"
    return f"{STORED_AS_TEXT}, such as {texts[0]!r}; convert it with pandas.to_numeric"


def as_numbers(values: Any, name: str) -> Array:
    """Floats. Dates count days since 1970, and durations count days."""
    if np.ndim(values) == 2:
        if np.asarray(values[:0]).dtype.kind in "fiub":
            return np.asarray(values, dtype=float)
        columns = pd.DataFrame(values).items()
        return np.column_stack([as_numbers(column, name) for _, column in columns])
    column = values if isinstance(values, pd.Series) else pd.Series(values)
    if isinstance(column.array, SparseRows):
        raise has_no_variables()
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    column = plain(column)
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, unit="s", tz=column.dt.tz)
    if column.dtype.kind == "m":
        column = column.dt.total_seconds() / _SECONDS_IN_A_DAY
    if column.dtype.kind == "c":
        raise ValueError(f"{name} holds complex numbers; use their real part or modulus")
    if column.dtype == np.float64:
        return column.to_numpy()
    present = column.dropna()
    if len(present) and is_labels(plain(present)) and plain(present).dtype.kind != "b":
        raise ValueError(f"{name} must be numeric, but {text_remedy(present.unique().tolist())}")
    return column.to_numpy(dtype=float, na_value=np.nan)


def as_labels(values: Any, name: str) -> pd.Categorical:
    """Codes and labels. `ordered` marks labels whose order the user has declared."""
    if np.ndim(values) != 1:
        raise ValueError(f"{name} has several columns; categories must be a single column")
    if isinstance(values.dtype, pd.CategoricalDtype):
        declared = pd.Categorical(values).as_ordered()
        if is_float32(declared.categories.dtype):
            return declared.rename_categories(_as_printed(declared.categories))
        return declared
    if is_float32(values.dtype):
        codes, labels = pd.factorize(np.asarray(values))
        labels = _as_printed(np.asarray(labels, dtype=values.dtype))
        return pd.Categorical.from_codes(codes, pd.Index(labels), validate=False)
    try:
        codes, labels = _factorize(values)
    except TypeError as error:
        raise ValueError(f"{name} holds values that cannot be labels ({error})") from error
    return pd.Categorical.from_codes(codes, pd.Index(labels), validate=False)


def _as_printed(narrow: Any) -> Array:
    """The float32 2.1 as the label 2.1, not 2.0999999046325684."""
    return np.asarray(narrow).astype(str).astype(float)


def _factorize(values: Any) -> tuple[Array, Any]:
    if values.dtype == np.int64 and len(values):
        # Small integers are their own codes, which saves hashing every row.
        numbers = np.asarray(values)
        low, high = int(numbers.min()), int(numbers.max())
        if low >= 0 and high < 127:
            return numbers.astype(np.int8), np.arange(high + 1)
    return pd.factorize(values)


def is_dates(column: Any) -> bool:
    """Whether a column, or its type, holds dates or periods."""
    dtype = getattr(column, "dtype", column)
    return dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype)


def same_but_for_rounding(one: float, other: float, rounding: float = ROUNDING) -> bool:
    """Whether two numbers differ as little as 0.3 and 0.1 + 0.2 do."""
    return math.isclose(one, other, rel_tol=rounding)


def is_float32(dtype: Any) -> bool:
    """Whether a type has about seven digits, or fewer."""
    return _float_bytes(dtype) <= 4


def _float_bytes(dtype: Any) -> int:
    dtype = getattr(dtype, "subtype", dtype)  # of a sparse column
    return min(getattr(dtype, "itemsize", 8), 8) if dtype.kind == "f" else 8
