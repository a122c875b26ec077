"""Numbers that a user's arithmetic cannot round, for sums of raw powers that cancel."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from numbers import Integral
from typing import Any

# A float that needs more of its 53 bits than this may itself be rounded, as 2003.0 ** 6 is.
_SURELY_EXACT_BITS = 40


def _is_exact(number: Any) -> bool:
    if isinstance(number, float):
        return (math.frexp(number)[0] * 2**_SURELY_EXACT_BITS).is_integer()
    return isinstance(number, Integral | Fraction)


def _both_ways(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def apply(left: Any, right: Any) -> Any:
        if not all(isinstance(number, float | Integral | Fraction) for number in (left, right)):
            return NotImplemented
        if not (_is_exact(left) and _is_exact(right)):
            # Rounding goes on, so that it shows in the derivatives and is reported.
            return operation(float(left), float(right))
        left, right = (int(x) if isinstance(x, Integral) else x for x in (left, right))
        return Exact(operation(Fraction(left), Fraction(right)))

    return apply, lambda right, left: apply(left, right)


class Exact(Fraction):
    """A fraction that stays one in arithmetic with whole numbers and short floats, such as 0.5."""

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)

    def __neg__(self) -> Exact:
        return Exact(-Fraction(self))

    # NumPy's functions of these names call the methods.
    def exp(self) -> float:
        return math.exp(self)

    def log(self) -> float:
        return math.log(self)

    def sqrt(self) -> float:
        return math.sqrt(self)
