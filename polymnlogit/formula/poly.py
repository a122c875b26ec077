"""The `poly` transform: its monomials, their names, and its use in plain patsy and formulaic."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations_with_replacement
from numbers import Integral, Real
from typing import Any

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.common.limits import MAX_DEGREE, check_columns, column_limit
from polymnlogit.frames.columns import as_numbers

Monomial = tuple[tuple[int, int], ...]  # (variable, power) pairs, without powers of zero

# A residual this small, relative to the column before, means too few distinct values.
_DEGENERATE = 1e-10


def checked_degree(degree: Any, n_variables: int) -> int:
    whole = isinstance(degree, Integral) or isinstance(degree, Real) and float(degree).is_integer()
    if isinstance(degree, bool) or not whole or degree < 1 or not n_variables:
        raise ValueError(
            f"poly needs variables and a whole degree of at least 1, not {degree!r}: "
            "write poly(x, 3) or poly(x1, x2, degree=3)"
        )
    degree = int(degree)
    if degree <= 10**6:
        count = math.comb(n_variables + degree, degree) - 1
        what = f"poly of {n_variables} variables at degree {degree}"
        check_columns(count, what, column_limit(degree))
    if degree > MAX_DEGREE:
        raise ValueError(f"poly has degree {degree}; the limit is {MAX_DEGREE}")
    return degree


def powers(n_variables: int, degree: int) -> list[Monomial]:
    """The monomials of total degree 1 to `degree`, in graded order."""
    return [
        tuple(Counter(chosen).items()) if total > 1 else ((chosen[0], 1),)
        for total in range(1, degree + 1)
        for chosen in combinations_with_replacement(range(n_variables), total)
    ]


def monomial_name(names: Sequence[str], monomial: Monomial, raw: bool = True) -> str:
    if not raw:
        return "*".join(f"P{power}({names[at]})" for at, power in monomial)
    return "*".join(names[at] if power == 1 else f"{names[at]}^{power}" for at, power in monomial)


def orthogonal_columns(x: Array, recurrence: Sequence[Sequence[float]]) -> list[Array]:
    """P₀ … P_L, from the pairs (aⱼ, bⱼ) in bⱼ₊₁ Pⱼ₊₁ = (x − aⱼ) Pⱼ − bⱼ Pⱼ₋₁ and P₀ = 1/b₀."""
    columns = [np.zeros_like(x), np.full_like(x, 1 / recurrence[0][1])]
    for (shift, norm), (_, next_norm) in zip(recurrence, recurrence[1:], strict=False):
        columns.append(((x - shift) * columns[-1] - norm * columns[-2]) / next_norm)
    return columns[1:]


def learn_recurrence(total: Any, degree: int, name: str) -> list[tuple[float, float]]:
    """The recurrence of R's orthonormal polynomials. `total(f)` sums f(x) over the data."""
    recurrence = [(0.0, math.sqrt(total(np.ones_like)))]
    for _ in range(degree):
        norm = recurrence[-1][1]
        known = tuple(recurrence)
        shift = total(lambda x, known=known: x * orthogonal_columns(x, known)[-1] ** 2)
        recurrence[-1:] = [(shift, norm), (0.0, 1.0)]
        known = tuple(recurrence)
        next_norm = math.sqrt(total(lambda x, known=known: orthogonal_columns(x, known)[-1] ** 2))
        if not next_norm > _DEGENERATE * (norm if len(recurrence) > 2 else abs(shift) * 1e-4):
            raise ValueError(
                f"{name} has too few distinct values for orthogonal polynomials of degree "
                f"{degree}; the highest degree they allow is {len(recurrence) - 2}"
            )
        recurrence[-1] = (0.0, next_norm)
    return recurrence


def _arguments(args: Sequence[Any], degree: Any) -> tuple[list[Array], int]:
    if degree is None and args and np.ndim(args[-1]) == 0:
        args, degree = args[:-1], args[-1]
    variables = [column for arg in args for column in np.atleast_2d(as_numbers(arg, "poly").T)]
    return variables, checked_degree(degree, len(variables))


def _recurrences(variables: Sequence[Array], degree: int) -> list[Any]:
    complete = np.all(np.isfinite(variables), axis=0)
    return [
        learn_recurrence(lambda f, x=x: float(f(x[complete]).sum()), degree, "a variable of poly")
        for x in variables
    ]


def poly(
    *args: Any,
    degree: int | None = None,
    raw: bool = True,
    _state: dict[str, Any] | None = None,
    _metadata: Any = None,
    _spec: Any = None,
    _context: Any = None,
) -> Any:
    """All monomials of total degree 1 to `degree`, in graded order.

    In this package's formulas it needs no import, and is fitted in a well-conditioned basis of the
    same span. Import it to get the columns themselves, or to use it in patsy or formulaic.

    Parameters
    ----------
    *args : array_like
        The variables, then the degree unless it is given by keyword. Dates count days since 1970.
    degree : int
    raw : bool
        False gives products of R's orthonormal polynomials instead of raw powers.

    Returns
    -------
    ndarray
        A row for each value and a column for each monomial.

    Examples
    --------
    >>> poly([1, 2], [3, 4], degree=2)
    array([[ 1.,  3.,  1.,  3.,  9.],
           [ 2.,  4.,  4.,  8., 16.]])
    """
    variables, degree = _arguments(args, degree)
    if raw:
        bases = [[x**power for power in range(degree + 1)] for x in variables]
    else:
        state = {} if _state is None else _state
        if "recurrences" not in state:
            state["recurrences"] = _recurrences(variables, degree)
        pairs = zip(variables, state["recurrences"], strict=True)
        bases = [orthogonal_columns(x, recurrence) for x, recurrence in pairs]
    monomials = powers(len(variables), degree)
    matrix = np.column_stack([math.prod(bases[at][p] for at, p in m) for m in monomials])
    if _spec is None:
        return matrix
    from formulaic.materializers.types import FactorValues

    return FactorValues(matrix, column_names=tuple(map(str, range(len(monomials)))))


class _PatsyPoly:
    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self.degree = 1
        self.state: dict[str, Any] = {}

    def memorize_chunk(self, *args: Any, degree: int | None = None, raw: bool = True) -> None:
        if not raw:
            variables, self.degree = _arguments(args, degree)
            self.chunks.append(np.array(variables))

    def memorize_finish(self) -> None:
        if self.chunks:
            self.state["recurrences"] = _recurrences(list(np.hstack(self.chunks)), self.degree)
        self.chunks = []

    def transform(self, *args: Any, **options: Any) -> Array:
        return poly(*args, **options, _state=self.state)


vars(poly).update(
    __patsy_stateful_transform__=_PatsyPoly,
    __is_stateful_transform__=True,
    get_required_variables=lambda *args, **options: (),
)
