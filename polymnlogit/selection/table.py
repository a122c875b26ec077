"""The journal table of several fits or margins."""

from __future__ import annotations

from typing import Any


def table(fits: Any, *, eform: bool = False, stars: bool = False) -> Any:
    """Not built yet."""
    raise NotImplementedError
