"""How well a model fits, and which rows drive it."""

from __future__ import annotations

from typing import Any

from polymnlogit.inference.fitted import AnyFitted
from polymnlogit.inference.logit import FittedLogit


def goodness_of_fit(fitted: FittedLogit, *, groups: int = 10) -> Any:
    """Not built yet."""
    raise NotImplementedError


def get_influence(fitted: FittedLogit) -> Any:
    """Not built yet."""
    raise NotImplementedError


def plot_calibration(fitted: AnyFitted, data: Any = None, *, ax: Any = None) -> Any:
    """Not built yet."""
    raise NotImplementedError


def score(fitted: AnyFitted, data: Any) -> Any:
    """Not built yet."""
    raise NotImplementedError
