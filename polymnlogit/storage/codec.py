"""State to JSON and plain arrays, and back. Only the classes that the caller lists are built."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

import numpy as np

from polymnlogit.storage import kinds, pandas_kinds

Types = Mapping[str, type]

_KINDS = {kind.tag: kind for kind in (*kinds.KINDS, *pandas_kinds.KINDS)}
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
            fields = {
                field.name: self.encode(getattr(value, field.name))
                for field in dataclasses.fields(value)
                if field.init and field.metadata.get("saved", True)
            }
            return {"record": [self._names[cls], fields]}
        for kind in _KINDS.values():
            if kind.holds(value):
                return {kind.tag: [self.encode(part) for part in kind.split(value)]}
        raise TypeError(
            f"cannot save a value of type {cls.__module__}.{cls.__qualname__}; "
            "use numbers, text or dates for labels and levels"
        )


class Decoder:
    """Rebuilds values from JSON; `array(number)` fetches an array that was set aside."""

    def __init__(self, types: Types, array: Callable[[int], np.ndarray]) -> None:
        self._types = types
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
            return self._record(_known(self._types, parts[0]), parts[1])
        return _known(_KINDS, tag).join(*self.decode(parts))

    def _record(self, cls: type, saved: dict[str, Any]) -> Any:
        values = {name: self.decode(node) for name, node in saved.items()}
        for field in dataclasses.fields(cls):
            required = field.default is field.default_factory is dataclasses.MISSING
            if field.init and required and not field.metadata.get("saved", True):
                values[field.name] = None
        return cls(**values)


def _known(table: Mapping[str, Any], name: str) -> Any:
    if name not in table:
        raise ValueError(f"it holds a {name!r}, which this version of polymnlogit does not know")
    return table[name]
