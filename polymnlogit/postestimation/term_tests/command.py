"""Tests of terms and of classes."""

from __future__ import annotations

from typing import Any

from polymnlogit.inference.logit import FittedLogit


def anova(fitted: FittedLogit, *, test: str | None = None) -> Any:
    """Not built yet."""
    raise NotImplementedError


def combination_tests(fitted: FittedLogit) -> Any:
    """Not built yet."""
    raise NotImplementedError
