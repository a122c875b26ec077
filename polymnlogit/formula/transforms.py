"""Transforms that learn from the data. What they learn is written into the code as numbers.

So `center(x)` becomes `x - 47.04`, which means the same on any rows, in any later version.
"""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import whole_number
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import warn
from polymnlogit.execution.rows import Rows
from polymnlogit.formula import filling, splines
from polymnlogit.formula.evaluation import LEARNED, Scope, called, columns_in, readable, syntax
from polymnlogit.frames.columns import ROUNDING, as_numbers
from polymnlogit.frames.sources import FREQUENCIES, row_counts
from polymnlogit.numerics.quantiles import quantiles

_MOST_REPEATS = 20_000_000  # rows that are quick to write out
# A result with this many values for as many rows has one for each: no one asks for 37 quantiles.
_PROBE_ROWS = 37


def weighted_values(
    scope: Scope, code: str, matrix: bool, frame: pd.DataFrame
) -> tuple[Array, Array]:
    """The finite values of some code, and how many rows each stands for."""
    if not len(frame):
        return np.empty(0), np.empty(0)
    values = as_numbers(scope.evaluate(code, frame), repr(readable(code)))
    if values.ndim != 1 and not matrix:
        raise ValueError(f"{readable(code)} has several columns; transform them one at a time")
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    return values[finite], row_counts(frame)[finite]


def weighted_total(values: Rows[tuple[Array, Array]], function: Callable[[Array], Array]) -> Any:
    """A float, or a list with one for each column of a matrix."""
    total = values.map_reduce(lambda block: block[1] @ function(block[0]) if len(block[1]) else 0.0)
    return np.asarray(total).tolist()


def _literal(numbers: Array) -> str:
    return repr(numbers.tolist()).replace("inf", "1e999")


def _between(low: Any, high: Any, block: tuple[Array, Array]) -> tuple[Array, Array]:
    values, counts = block
    inside = np.clip(values, -np.inf if low is None else low, high) == values
    return values[inside], counts[inside]


def _repeated(frame: pd.DataFrame, code: str, typed: str) -> pd.DataFrame:
    """The code's columns, with each row as often as its frequency says."""
    if FREQUENCIES not in frame:
        return frame
    counts = row_counts(frame)
    whole = counts.round()
    if not np.allclose(counts, whole, rtol=1e-9) or whole.sum() > _MOST_REPEATS:
        warn(
            f"{typed} takes no account of freq_weights or counts that are fractional or sum to "
            f"over {_MOST_REPEATS:,}; use center, standardize, bs or ns, or write the numbers out"
        )
        return frame
    rows = np.arange(len(frame)).repeat(whole.astype(int))
    return frame[columns_in(code)].iloc[rows].reset_index(drop=True)


def _gives_booleans(scope: Scope, code: str, frame: pd.DataFrame) -> bool:
    return len(frame) > 0 and np.asarray(scope.evaluate(code, frame.iloc[:1])).dtype == bool


def _level_counts(scope: Scope, code: str, frame: pd.DataFrame) -> Counter[Any]:
    levels = filling.category(scope.evaluate(code, frame, keep_integers=True))
    counts = np.bincount(levels.codes, row_counts(frame), len(levels.categories))
    found = zip(levels.categories.tolist(), counts.tolist(), strict=True)
    return +Counter({label: n for label, n in found if label != filling.MISSING_LEVEL})


def _tail(tail: float = 0) -> float:
    if not 0 <= tail < 0.5:
        raise ValueError(f"tail is {tail!r}; give the share to clip at each end, such as 0.01")
    return tail


def _most_levels(most: int | None = None) -> int | None:
    return None if most is None else whole_number(most, "most")


def _no_options(*args: Any, **options: Any) -> None:
    if args or options:
        raise ValueError("it takes one variable, and no options")


class Learner(ast.NodeTransformer):
    """Replaces each call that depends on all the rows by one that does not, innermost first."""

    def __init__(self, frames: Rows[pd.DataFrame], scope: Scope) -> None:
        self.frames, self.scope = frames, scope
        self._known: dict[tuple[str, ...], str] = {}  # so that the same call gives the same code

    def frozen(self, code: str) -> str:
        return ast.unparse(self.visit(syntax(code)))

    def values(self, code: str, *, matrix: bool = False) -> Rows[tuple[Array, Array]]:
        return self.frames.map(partial(weighted_values, self.scope, code, matrix)).cache()

    def gives_booleans(self, code: str) -> bool:
        return self.frames.map_reduce(partial(_gives_booleans, self.scope, code), max)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = called(node)
        if name == "Q":
            return node
        typed = readable(ast.unparse(node))
        self.generic_visit(node)
        code = ast.unparse(node)
        if name == "C" or not columns_in(code):
            return node
        function = self.scope.namespace().get(name or "")
        if name is None and not columns_in(dotted := ast.unparse(node.func)):
            with suppress(ValueError):  # such as a method of a lambda's argument
                function = self.scope.evaluate(dotted)
        if name in LEARNED and function is None:
            try:
                return syntax(getattr(self, f"_{name}")(*self._split_arguments(node)))
            except (TypeError, ValueError, IndexError) as error:
                raise ValueError(f"{typed} cannot be evaluated: {error}") from error
        if {"__patsy_stateful_transform__", "__is_stateful_transform__"} & set(dir(function)):
            return self._stateful(node, function, typed)
        return self._reduction(node, code, typed)

    def _split_arguments(self, node: ast.Call) -> tuple[str, list[Any], dict[Any, Any]]:
        if not node.args:
            raise ValueError("give the variable first, without a keyword")
        args, options = self._evaluate_arguments(node.args[1:], node.keywords, None)
        return ast.unparse(node.args[0]), args, options

    def _evaluate_arguments(
        self, args: list[ast.expr], keywords: list[ast.keyword], frame: pd.DataFrame | None
    ) -> tuple[list[Any], dict[Any, Any]]:
        def value(node: ast.expr) -> Any:
            return self.scope.evaluate(ast.unparse(node), frame)

        return [value(arg) for arg in args], {k.arg: value(k.value) for k in keywords}

    def _center(self, x: str, args: list[Any], options: dict[str, Any]) -> str:
        return self._scaled(x, True, False, *args, **options)

    def _standardize(self, x: str, args: list[Any], options: dict[str, Any]) -> str:
        options = {"rescale" if key == "scale" else key: value for key, value in options.items()}
        return self._scaled(x, *args, **options)

    _scale = _standardize

    def _scaled(self, x: str, center: bool = True, rescale: bool = True, ddof: float = 0) -> str:
        if not all(isinstance(flag, bool) for flag in (center, rescale)):
            raise ValueError("its options are True or False; for other numbers write I((x - a)/b)")
        values = self.values(x, matrix=True)
        count = np.max(weighted_total(values, np.ones_like))
        if not count > ddof:
            raise ValueError("it has too few finite values")
        mean = np.divide(weighted_total(values, np.positive), count)
        squares = weighted_total(values, lambda v: (v - mean) ** 2)
        spread = np.sqrt(np.divide(squares, count - ddof))
        # Centring a constant would leave its rounding as a variable. Dividing by ∞ leaves zero.
        constant = spread <= ROUNDING * np.abs(mean)
        divisor = np.where(constant, np.inf if center else 1, spread if rescale else 1)
        code = f"(_numbers({x}) - {(mean * center).tolist()!r})"
        return code if (divisor == 1).all() else f"({code} / {_literal(divisor)})"

    def _bs(self, x: str, args: list[Any], options: dict[str, Any]) -> str:
        learned = splines.learn_arguments(partial(quantiles, self.values(x)), *args, **options)
        return f"_spline_basis({x}, *{learned!r})"

    def _ns(self, x: str, args: list[Any], options: dict[str, Any]) -> str:
        def quantiles_between(low: float | None, high: float | None) -> splines.Quantiles:
            return partial(quantiles, self.values(x).map(partial(_between, low, high)))

        learned = splines.learn_natural(quantiles_between, *args, **options)
        return f"_natural_basis({x}, *{learned!r})"

    def _bounded(self, x: str, args: list[Any], options: dict[str, Any]) -> str:
        tail = _tail(*args, **options)
        low, median, high = self._quantiles(x, np.array([tail, 0.5, 1 - tail])).tolist()
        return f"_bounded({x}, {low!r}, {median!r}, {high!r})"

    def _evened(self, x: str, args: list[Any], options: dict[str, Any]) -> str:
        _no_options(*args, **options)
        known = self._named(("evened", x), lambda: self._quantiles(x, filling.EVENED_LEVELS))
        return f"_evened({x}, {known})"

    def _missing(self, x: str, args: list[Any], options: dict[str, Any]) -> str:
        _no_options(*args, **options)
        return f"_missing({x})"

    def _category(self, x: str, args: list[Any], options: dict[str, Any]) -> str:
        if (most := _most_levels(*args, **options)) is None:
            return f"_category({x})"

        def commonest() -> list[Any]:
            counts = self.frames.map_reduce(partial(_level_counts, self.scope, x))
            return sorted(counts, key=lambda label: (-counts[label], str(label)))[:most]

        return f"_category({x}, {self._named(('category', x, str(most)), commonest)})"

    def _quantiles(self, x: str, levels: Array) -> Array:
        values = self.values(x)
        if not weighted_total(values, np.ones_like):
            raise ValueError("it has no finite values")
        return quantiles(values, levels)

    def _named(self, call: tuple[str, ...], learn: Callable[[], Any]) -> str:
        if call not in self._known:
            self._known[call] = self._constant(learn()).id
        return self._known[call]

    def _stateful(self, node: ast.Call, function: Any, typed: str) -> ast.AST:
        if not self.frames.in_memory:
            raise NotImplementedError(
                f"{typed} cannot learn from a Dask frame; use poly, bs, ns, center or standardize"
            )
        (frame,) = self.frames.collect()
        frame = _repeated(frame, ast.unparse(node), typed)
        args, options = self._evaluate_arguments(node.args, node.keywords, frame)
        state: dict[str, Any] = {}
        try:
            if hasattr(function, "__patsy_stateful_transform__"):
                transform = function.__patsy_stateful_transform__()
                transform.memorize_chunk(*args, **options)
                transform.memorize_finish()
                state = vars(transform)
            else:
                function(*args, **options, _state=state)
        except Exception as error:
            raise ValueError(f"{typed} cannot be evaluated: {error}") from error
        node.args = [node.func, self._constant(state), *node.args]
        node.func = ast.Name("_stateful")
        return node

    def _reduction(self, node: ast.Call, code: str, typed: str) -> ast.AST:
        """A call such as `x.mean()` keeps the value it has on the training rows."""
        if not self.frames.in_memory:
            return node
        (frame,) = self.frames.collect()
        if not len(frame):
            return node
        probe = frame[columns_in(code)].iloc[np.arange(_PROBE_ROWS) % len(frame)]
        try:
            few = np.shape(self.scope.evaluate(code, probe.reset_index(drop=True)))
            if few[:1] == (_PROBE_ROWS,):
                return node
            value = self.scope.evaluate(code, _repeated(frame, code, typed))
        except ValueError:  # reported when the whole factor is evaluated
            return node
        small = isinstance(value, np.ndarray | pd.Series) and value.shape == few
        return self._constant(value) if small or pd.api.types.is_scalar(value) else node

    def _constant(self, value: Any) -> ast.Name:
        name = f"_learned{len(self.scope.constants)}"
        constants = {**self.scope.constants, name: copy.deepcopy(value)}
        self.scope = replace(self.scope, constants=constants)
        return ast.Name(name)
