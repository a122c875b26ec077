"""State to JSON and plain arrays, and back. Only the classes that the caller lists are built."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from enum import Enum
from fractions import Fraction
from itertools import chain
from typing import Any

import numpy as np

from polymnlogit.storage import pandas_types, value_types
from polymnlogit.storage.schema import arguments, stored_fields

Types = Mapping[str, type]
# By format, the oldest first, and by record: how its fields become those of the next format.
Upgrades = Mapping[int, Mapping[str, Callable[[dict[str, Any]], dict[str, Any]]]]

_KINDS = {kind.tag: kind for kind in (*value_types.KINDS, *pandas_types.KINDS)}
_KIND_OF_CLASS = {cls: _KINDS[cls.__name__.lower()] for cls in (tuple, dict, Fraction)}
# From this length on, a tuple of integers, or of pairs of them, is set aside as an array.
_LONG = 200
# Other programs read JSON numbers as doubles, which hold integers exactly up to here.
_EXACT_INTEGERS = 2**53


class Encoder:
    """Turns values into JSON, setting aside their arrays in `arrays`."""

    def __init__(self, types: Types) -> None:
        self.arrays: list[np.ndarray] = []
        self._numbers: dict[int, int] = {}
        self._names = {cls: name for name, cls in types.items()}

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if (
            value is None
            or cls in (str, bool)
            or (cls is int and abs(value) <= _EXACT_INTEGERS)
            or (cls is float and math.isfinite(value))
        ):
            return value
        if cls is list:
            return [self.encode(item) for item in value]
        if cls is np.ndarray and not value.dtype.hasobject:
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.arrays)
                self.arrays.append(value)
            return {"array": self._numbers[id(value)]}
        if cls in self._names:
            if isinstance(value, Enum):
                return {"enum": [self._names[cls], value.name]}
            name, unsaved = self._names[cls], _unsaved(cls)
            fields = stored_fields(name, value).items()
            return {"record": [name, {k: self.encode(v) for k, v in fields if k not in unsaved}]}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            value = tuple(value)  # the names of its parts belong to the code
        if cls is tuple and len(value) >= _LONG and (table := _as_integers(value)) is not None:
            return {"integers": [self.encode(table)]}
        for kind in [_KIND_OF_CLASS[cls]] if cls in _KIND_OF_CLASS else _KINDS.values():
            if kind.holds(value):
                return {kind.tag: [self.encode(part) for part in kind.split(value)]}
        raise TypeError(
            f"cannot save a value of type {cls.__module__}.{cls.__qualname__}; "
            "use numbers, text or dates for labels and levels"
        )


class Decoder:
    """Rebuilds values from JSON; `array(number)` fetches an array that was set aside."""

    def __init__(
        self, types: Types, array: Callable[[int], np.ndarray], upgrades: Upgrades
    ) -> None:
        self._types, self._upgrades = types, upgrades
        self._array = array

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, parts),) = node.items()
        if tag == "array":
            return self._array(parts)
        if tag == "enum":
            return _known(self._types, parts[0])[parts[1]]
        if tag == "record":
            return self._record(*parts)
        return _known(_KINDS, tag).join(*self.decode(parts))

    def _record(self, name: str, saved: dict[str, Any]) -> Any:
        cls = _known(self._types, name)
        fields = {field: self.decode(node) for field, node in saved.items()}
        for upgrades in self._upgrades.values():
            fields = upgrades.get(name, dict)(fields)
        values = arguments(name, fields)
        for field in _unsaved(cls).values():
            if field.default is field.default_factory is dataclasses.MISSING:
                values[field.name] = None
        return cls(**values)


def _as_integers(items: tuple[Any, ...]) -> np.ndarray | None:
    """Small whole numbers, or pairs of them, as an array. None for anything else."""
    are_pairs = all(isinstance(item, tuple) and len(item) == 2 for item in items)
    flat = list(chain.from_iterable(items)) if are_pairs else items
    if set(map(type, flat)) != {int} or not -(2**31) <= min(flat) <= max(flat) < 2**31:
        return None
    return np.array(flat, dtype=np.int32).reshape((-1, 2) if are_pairs else -1)


def _known(table: Mapping[str, Any], name: str) -> Any:
    if name not in table:
        raise ValueError(f"it holds a {name!r}, which this version of polymnlogit does not know")
    return table[name]


def _unsaved(cls: type) -> dict[str, dataclasses.Field[Any]]:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {f.name: f for f in fields if f.init and not f.metadata.get("saved", True)}
