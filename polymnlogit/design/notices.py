"""Warnings that point at the caller's line, however deep they arise."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from typing import Any

from statsmodels.tools.sm_exceptions import ValueWarning


def warn(message: str, category: type[Warning] = ValueWarning) -> None:
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("polymnlogit."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[Any], most: int = 8) -> str:
    """The first few items, quoted, for a message."""
    items = list(items)
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def rows_phrase(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"
