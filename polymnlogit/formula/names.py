"""What the names in a formula mean: columns, our functions, or the caller's own."""

from __future__ import annotations

import ast
import builtins
import copy
import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import count
from keyword import iskeyword
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from polymnlogit.common.limits import MAX_NESTING
from polymnlogit.common.messages import warn
from polymnlogit.formula.dialects import function_advice, prefix_advice
from polymnlogit.formula.evaluation import BUILT_IN, LEARNED, Scope, called, column_code, syntax
from polymnlogit.formula.parsing import QUOTED
from polymnlogit.formula.poly import poly
from polymnlogit.frames.columns import absent_column
from polymnlogit.frames.tables import matrix_columns

_POLY_OF_NAMES = re.compile(
    r"poly\(((?!\d)\w+(?:, (?!\d)\w+)*), ((?:degree=)?[1-9]\d?)\)", re.ASCII
)
_ALWAYS_OURS = ("poly", "C", "I", "Q")
# Functions of these packages are saved by name. Others must come back through `env`.
_IMPORTABLE = ("numpy", "scipy.special", "math", "pandas", "patsy", "formulaic.transforms")
# Under whatever name they were imported, these are replaced by ours, which mean the same but also
# count weights, work on Dask and can be saved.
_OF_PATSY = ("center", "standardize", "bs", "cr", "cc", "te", "C", "I", "Q")
_OF_FORMULAIC = ("center", "standardize", "scale", "poly")
# Options that may by chance have as many values as a small table has rows.
_NEVER_PER_ROW = ("levels", "knots", "contrast")


class Resolver(ast.NodeTransformer):
    """Turns factors as typed into canonical code, and gathers what they take from the caller."""

    def __init__(self, columns: Iterable[Any], env: Mapping[str, Any], n_rows: int | None) -> None:
        self._columns = list(columns)
        self._by_text = {str(name): name for name in self._columns}
        # Python normalises identifiers, so that a µ in the code is no longer the µ of the column.
        self._by_identifier = {
            unicodedata.normalize("NFKC", text): name for text, name in self._by_text.items()
        } | self._by_text
        self._env, self._n_rows = env, n_rows
        self._bound: set[str] = set()
        self._captured: dict[str, Any] = {}
        self.arrays: dict[str, Any] = {}  # the caller's variables that act as columns

    def canonical(self, factor: str) -> str:
        """Rewrite a factor as typed into code in which every name has one meaning.

        Columns are spelled by `column_code`, and the engines' functions become ours. Anything else
        that the factor takes from the caller is kept for `scope`.
        """
        if factor in self._by_text:
            return column_code(self._by_text[factor])
        if code := self._poly_of_columns(factor):
            return code
        self._refuse_dotted_dialects(factor)
        tree = self._parse(factor)
        self._bound = _bound_names(tree)
        return ast.unparse(self.visit(tree))

    def _refuse_dotted_dialects(self, factor: str) -> None:
        """Explain Stata's `i.g` and R's `as.factor(g)`, unless the caller has such an attribute."""
        owner, dot, attribute = factor.partition("(")[0].partition(".")
        if not dot:
            return
        advice = prefix_advice(factor, self._by_text) or function_advice(f"{owner}.{attribute}")
        if advice and not hasattr(self._env.get(owner), attribute):
            raise ValueError(advice)

    def _parse(self, factor: str) -> ast.AST:
        """Parse a factor as Python, in which a name between backticks is a column."""
        try:
            tree = syntax(re.sub(QUOTED, _backticks_as_column, factor))
        except (RecursionError, MemoryError):
            raise _too_deep(factor) from None
        except (SyntaxError, ValueError) as error:
            if "(" not in factor:
                raise absent_column(factor, self._columns) from None
            raise ValueError(
                f"{factor} in the formula is not valid Python ({error.args[0]}); put an awkward "
                "column name between backticks"
            ) from None
        if _depth(tree) > MAX_NESTING:
            raise _too_deep(factor)
        return tree

    def _poly_of_columns(self, factor: str) -> str | None:
        """`poly(a, b, 2)` needs no tree, which is slow to walk for thousands of columns."""
        found = _POLY_OF_NAMES.fullmatch(factor)
        if not found or self._env.get("poly", poly) is not poly:
            return None
        names = found[1].split(", ")
        if not all(name in self._by_text and not iskeyword(name) for name in names):
            return None
        return f"poly({', '.join(column_code(self._by_text[name]) for name in names)}, {found[2]})"

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Resolve a call's function, and then its arguments."""
        is_ours = self._use_ours(node)
        name = called(node)
        if name == "Q":
            return self._quoted_column(node)
        if name is None:
            node.func = self.visit(node.func)
        elif not is_ours and name not in _ALWAYS_OURS and name not in self._bound:
            self._capture_function(name)
        node.args = [
            self._option(arg) if name == "C" and at > 0 else self.visit(arg)
            for at, arg in enumerate(node.args)
        ]
        for keyword in node.keywords:
            read = self._option if keyword.arg in _NEVER_PER_ROW else self.visit
            keyword.value = read(keyword.value)
        if name == "poly":
            node.args = [column for arg in node.args for column in matrix_parts(arg)]
        return node

    def _quoted_column(self, call: ast.Call) -> ast.AST:
        """Resolve patsy's `Q("body mass")`."""
        if len(call.args) != 1 or not isinstance(call.args[0], ast.Constant):
            raise ValueError("Q takes one quoted column name, as in Q('body mass')")
        text = str(call.args[0].value)
        if text not in self._by_text:
            raise absent_column(text, self._columns)
        return syntax(column_code(self._by_text[text]))

    def _option(self, node: ast.expr) -> Any:
        """Resolve an argument that is never a column, even if it is as long as one."""
        n_rows, self._n_rows = self._n_rows, None
        try:
            return self.visit(node)
        finally:
            self._n_rows = n_rows

    def _use_ours(self, node: ast.Call) -> bool:
        """Rename a call of an engine's function, with its own defaults. False for any other."""
        function = self._callers_object(node.func)
        module, name = str(getattr(function, "__module__", "")), getattr(function, "__name__", "")
        of_patsy = [known for known in _OF_PATSY if function is getattr(patsy.builtins, known)]
        if of_patsy or function is poly:
            node.func = ast.Name(of_patsy[0] if of_patsy else "poly")
        elif module.startswith("formulaic.") and name in _OF_FORMULAIC:
            node.func = ast.Name(name)
            given = {keyword.arg for keyword in node.keywords}
            if name == "scale" and len(node.args) < 4 and "ddof" not in given:
                node.keywords.append(ast.keyword("ddof", ast.Constant(1)))
            if name == "poly":
                options = {"degree": ast.Constant(1), "raw": ast.Constant(False)}
                options |= zip(options, node.args[1:], strict=False)  # type: ignore[arg-type]
                node.keywords += [ast.keyword(k, v) for k, v in options.items() if k not in given]
                node.args = node.args[:1]
        else:
            if called(node) == "poly" and isinstance(function, FunctionType):
                warn("in a formula, poly is polymnlogit's; to use your own, give it another name")
            return False
        return True

    def _callers_object(self, node: ast.expr) -> Any:
        """What a name such as `bs` or `patsy.bs` is to the caller, or None."""
        if isinstance(node, ast.Attribute):
            module = self._callers_object(node.value)
            return getattr(module, node.attr, None) if isinstance(module, ModuleType) else None
        is_free = isinstance(node, ast.Name) and node.id not in self._bound
        return self._env.get(node.id) if is_free else None  # type: ignore[attr-defined]

    def _capture_function(self, name: str) -> None:
        own = self._env.get(name)
        engines = str(getattr(own, "__module__", "")).startswith(("patsy", "formulaic"))
        if callable(own) and not (engines and name in LEARNED):
            self._captured[name] = own
        elif advice := function_advice(name):
            raise ValueError(advice)
        elif name not in (*BUILT_IN, *LEARNED) and not hasattr(builtins, name):
            raise ValueError(f"the formula calls {name}, which is not defined; import or define it")

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        dotted = ast.unparse(node)
        if dotted in self._by_identifier:
            return syntax(column_code(self._by_identifier[dotted]))
        return self._as_column(node) or self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        # ^ binds less tightly than arithmetic, so the 2 of x^2 + z may lie deep on its right.
        first = node.right
        while isinstance(first, ast.BinOp):
            first = first.left
        if isinstance(node.op, ast.BitXor) and isinstance(first, ast.Constant):
            raise ValueError(
                f"the formula has {ast.unparse(node)}, but ^ is Python's exclusive or; write ** "
                "for a power, or use poly"
            )
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return self._as_column(node) or self.generic_visit(node)

    def _as_column(self, node: ast.Attribute | ast.Subscript) -> ast.AST | None:
        """`df.x` and `df["x"]` of one of the caller's frames."""
        key = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", None)
        name = getattr(node.value, "id", None)
        owner = None if name is None or name in self._by_identifier else self._env.get(name)
        if not isinstance(owner, pd.DataFrame):
            return None
        if not (isinstance(key, str) and key in owner):
            self._captured[str(name)] = owner  # as in df.iloc[0], where it is no matrix
            return None
        self.arrays[ast.unparse(node)] = owner[key]
        return syntax(column_code(ast.unparse(node)))

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """Look a name up in the factor itself, the data, the caller and the built-ins, in turn.

        A variable of the caller's with a value for each row acts as a column.
        """
        name = node.id
        if name in self._bound:
            return node
        if name in self._by_identifier:
            return _column(self._by_identifier[name])
        if f"{name}[0]" in self._by_text:  # a matrix in a dict of data
            width = next(at for at in count() if f"{name}[{at}]" not in self._by_text)
            return _matrix(f"{name}[{at}]" for at in range(width))
        try:
            value = self._env[name]
        except KeyError:
            if name in BUILT_IN or name in ("int", "float", "str", "bool"):
                return node
            raise absent_column(name, self._columns) from None
        per_row = isinstance(value, np.ndarray | pd.Series | pd.Categorical | list)
        if per_row and np.shape(value) == (self._n_rows,):
            self.arrays[name] = value
            return syntax(column_code(name))
        columns = {} if name in self._captured else matrix_columns(name, value)
        if columns and len(value) == self._n_rows:
            self.arrays |= columns
            return _matrix(columns)
        self._captured[name] = value
        return node

    def scope(self) -> Scope:
        constants, imports, objects = {}, {}, {}
        for name, value in self._captured.items():
            if isinstance(value, ModuleType):
                imports[name] = (value.__name__, "")
            elif source := _importable(value):
                imports[name] = source
            elif _is_plain(value):
                constants[name] = copy.deepcopy(value)
            else:
                objects[name] = value
        return Scope(constants, imports, objects, tuple(objects))


def _column(name: Any) -> ast.expr:
    if type(name) is str:
        return ast.Call(ast.Name("Q"), [ast.Constant(name)], [])
    return syntax(column_code(name))


def _matrix(names: Iterable[str]) -> ast.expr:
    return syntax(f"_matrix({', '.join(map(column_code, names))})")


def matrix_parts(node: Any) -> list[ast.expr]:
    """The columns of a matrix, or else the node alone."""
    return node.args if called(node) == "_matrix" else [node]


def _depth(tree: ast.AST) -> int:
    level, depth = [tree], 0
    while level:
        level, depth = [child for node in level for child in ast.iter_child_nodes(node)], depth + 1
    return depth


def _backticks_as_column(quoted: re.Match[str]) -> str:
    """Turn a name between backticks into its column's code. A string stays as it is."""
    text = quoted.group()
    return column_code(text[1:-1]) if text.startswith("`") else text


def _bound_names(tree: ast.AST) -> set[str]:
    """Find the names that code defines for itself, in a lambda or a comprehension."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _too_deep(factor: str) -> ValueError:
    return ValueError(
        f"{factor[:40]}... in the formula nests more than {MAX_NESTING} operations, which is the "
        "limit; compute it as a column of the data first"
    )


def _importable(value: Any) -> tuple[str, str] | None:
    name = getattr(value, "__name__", None)
    for module in _IMPORTABLE if isinstance(name, str) else ():
        if getattr(sys.modules.get(module), str(name), None) is value:
            return module, str(name)
    return None


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.items()))
    if isinstance(value, list | tuple | set):
        return all(map(_is_plain, value))
    return pd.api.types.is_scalar(value) or isinstance(value, np.ndarray | pd.Series | pd.Index)
