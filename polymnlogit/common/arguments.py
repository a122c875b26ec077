"""Checks of single arguments. Each returns the value, or raises an error that names it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from polymnlogit.common.messages import listing


def one_of(value: Any, argument: str, choices: Iterable[Any], *, hint: str = "") -> Any:
    """A value from a fixed list of words, which may hold None."""
    choices = list(choices)
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{argument} is {value!r}; choose among {listing(choices)}{hint}")
    return value


def whole_number(value: Any, argument: str, *, least: int = 1, otherwise: str = "") -> int:
    """An integer of at least `least`. `otherwise` ends the message with any other choices."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ValueError(
            f"{argument} is {value!r}; give a whole number of at least {least}{otherwise}"
        )
    return int(value)


def positive_number(value: Any, argument: str, *, otherwise: str = "") -> float:
    """A finite number above zero."""
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{argument} is {value!r}; give a positive number{otherwise}")
    return float(value)


def tolerance(value: Any, *, otherwise: str = "") -> float:
    """The argument `tol`."""
    if not (isinstance(value, Real) and float(value) >= 0):
        raise ValueError(f"tol is {value!r}; give a small number such as 1e-12{otherwise}")
    return float(value)


def significance(alpha: Any) -> float:
    """The argument `alpha` of an interval."""
    if isinstance(alpha, bool) or not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise ValueError(f"alpha is {alpha!r}; give a number between 0 and 1, 0.05 for 95%")
    return float(alpha)


def generator(rng: Any) -> np.random.Generator:
    """The argument `rng`."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"rng is {rng!r}; give a whole number of at least 0, a numpy Generator, or None"
        ) from error
