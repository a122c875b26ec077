"""Relative-risk ratios by original variable."""

from __future__ import annotations

from typing import Any

from polymnlogit.inference.logit import FittedLogit


def odds_ratios(
    fitted: FittedLogit,
    variable: Any = None,
    *,
    values: Any = None,
    versus: Any = None,
    at: Any = None,
    pairs: str = "reference",
) -> Any:
    """Not built yet."""
    raise NotImplementedError
