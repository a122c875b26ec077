"""The kinds of value that a file can hold, each as a list of simpler parts.

The tags and the order of the parts are the file format: add to them, but never change them.
"""

from __future__ import annotations

import datetime as dt
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Kind:
    """How to take apart a value of these classes, and how to put it together again."""

    tag: str
    classes: type | tuple[type, ...]
    split: Callable[[Any], Iterable[Any]]
    join: Callable[..., Any]
    # A subclass may behave differently from what would come back, so most kinds refuse them.
    subclasses: bool = False

    def holds(self, value: object) -> bool:
        if self.subclasses:
            return isinstance(value, self.classes)
        return type(value) in (self.classes if isinstance(self.classes, tuple) else [self.classes])


def zone_name(zone: dt.tzinfo | None) -> str | dt.timedelta | None:
    """A time zone of zoneinfo, pytz or dateutil as its IANA name or its fixed offset."""
    if zone is None:
        return None
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    name = name or getattr(zone, "_filename", "").partition("zoneinfo/")[2]
    if not name and zone.utcoffset(None) is None:
        raise TypeError(f"cannot save the time zone {zone!r}; use a named one, such as 'UTC'")
    return name or zone.utcoffset(None)


def _zone(name: str | dt.timedelta | None) -> dt.tzinfo | None:
    if name is None:
        return None
    return ZoneInfo(name) if isinstance(name, str) else dt.timezone(name)


def _datetime(text: str, zone: str | dt.timedelta | None) -> dt.datetime:
    moment = dt.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(_zone(zone))


def _split_objects(array: np.ndarray) -> tuple[Any, ...]:
    if array.dtype != object:
        raise TypeError("cannot save a record array that holds objects; use a DataFrame")
    return list(array.shape), list(array.flat)


def _objects(shape: list[int], items: list[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)


def _integers(table: np.ndarray) -> tuple[Any, ...]:
    return tuple(map(tuple, table.tolist()) if table.ndim == 2 else table.tolist())


def _split_sparse(matrix: Any) -> tuple[Any, ...]:
    entries = matrix.tocoo()
    is_array = isinstance(matrix, sparse.sparray)
    return matrix.format, is_array, list(matrix.shape), entries.data, list(entries.coords)


def _sparse(layout: str, is_array: bool, shape: list[int], data: Any, coords: Any) -> Any:
    build = sparse.coo_array if is_array else sparse.coo_matrix
    return build((data, tuple(coords)), shape=tuple(shape)).asformat(layout)


KINDS = (
    Kind("tuple", tuple, iter, lambda *items: items),
    Kind("integers", (), iter, _integers),  # a long tuple, which the encoder itself takes apart
    Kind("dict", (dict, OrderedDict), lambda d: map(list, d.items()), lambda *pairs: dict(pairs)),
    Kind("int", int, lambda n: [hex(n)], lambda text: int(text, 16)),
    Kind("float", float, lambda x: [repr(x)], float),
    Kind("complex", complex, lambda z: (z.real, z.imag), complex),
    Kind("bytes", bytes, lambda b: [np.frombuffer(b, np.uint8)], lambda array: array.tobytes()),
    Kind("set", set, lambda s: sorted(s, key=repr), lambda *items: set(items)),
    Kind("frozenset", frozenset, lambda s: sorted(s, key=repr), lambda *items: frozenset(items)),
    Kind("range", range, lambda r: (r.start, r.stop, r.step), range),
    Kind("slice", slice, lambda s: (s.start, s.stop, s.step), slice),
    Kind("fraction", Fraction, lambda f: (f.numerator, f.denominator), Fraction),
    Kind("decimal", Decimal, lambda d: [str(d)], Decimal),
    Kind("uuid", UUID, lambda u: [str(u)], UUID),
    Kind("date", dt.date, lambda d: [d.isoformat()], dt.date.fromisoformat),
    Kind("datetime", dt.datetime, lambda d: (d.isoformat(), zone_name(d.tzinfo)), _datetime),
    Kind(
        "time",
        dt.time,
        lambda t: (t.replace(tzinfo=None).isoformat(), zone_name(t.tzinfo)),
        lambda text, zone: dt.time.fromisoformat(text).replace(tzinfo=_zone(zone)),
    ),
    Kind("timedelta", dt.timedelta, lambda t: (t.days, t.seconds, t.microseconds), dt.timedelta),
    Kind("float64", np.float64, lambda x: [float(x)], np.float64),
    Kind("scalar", np.generic, lambda x: [np.asarray(x)], lambda a: a[()], subclasses=True),
    Kind("objects", np.ndarray, _split_objects, _objects),
    Kind("sparse", (sparse.sparray, sparse.spmatrix), _split_sparse, _sparse, subclasses=True),
)
