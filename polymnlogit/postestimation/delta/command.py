"""Any function of the coefficients."""

from __future__ import annotations

from typing import Any

from polymnlogit.inference.logit import FittedLogit


def delta(fitted: FittedLogit, function: Any) -> Any:
    """Not built yet."""
    raise NotImplementedError
