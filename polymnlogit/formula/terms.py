"""The algebra of terms, with patsy's meanings, on the tree that patsy parses.

patsy's own evaluation recurses once for each `+`, and expands a product however large it is.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from patsy.parse_formula import parse_formula

from polymnlogit.common.limits import check_terms, column_limit

Term = tuple[str, ...]  # the factors of an interaction, as typed; the intercept has none


_LONE_MINUS = re.compile(r"(?:^|(\+))\s*-(?=\s*[a-z])")


class Unreadable(Exception):
    """Operators that parse, but have no meaning together."""


@dataclass
class Terms:
    """The distinct terms of part of a formula, in order."""

    by_factors: dict[frozenset[str], Term] = field(default_factory=dict)
    intercept: bool | None = None  # whether it was added or removed; None if neither

    def add(self, terms: Iterable[Term]) -> Terms:
        for term in terms:
            self.by_factors.setdefault(frozenset(term), term)
            check_terms(len(self.by_factors), column_limit(len(term)))
        return self

    def listed(self) -> list[Term]:
        return list(self.by_factors.values())


def expand(skeleton: str, atoms: Mapping[str, Sequence[str]], lenient: bool) -> list[Term]:
    """The terms of a right-hand side. Each name in it stands for the sum of its `atoms`.

    `lenient` adds what formulaic allows and patsy does not: `(1 + x):z`, `-x` and `x + -z`.
    """
    if lenient:
        skeleton = _LONE_MINUS.sub(lambda found: "-" if found[1] else "1 -", skeleton)
    (tree,) = parse_formula(f"~ {skeleton}").args
    terms = _Algebra(atoms, lenient).value(tree)
    return [()] * (terms.intercept is not False) + terms.listed()


@dataclass(frozen=True)
class _Algebra:
    atoms: Mapping[str, Sequence[str]]
    lenient: bool

    def value(self, node: Any) -> Terms:
        # A long sum leans to the left, so that side is walked in a loop.
        operations = []
        while len(node.args) == 2:
            operations.append((node.type, node.args[1]))
            node = node.args[0]
        terms = self._operand(node)
        for operator, right in reversed(operations):
            terms = self._apply(operator, terms, right)
        return terms

    def _operand(self, node: Any) -> Terms:
        if node.type in ("ZERO", "ONE"):
            return Terms(intercept=node.type == "ONE")
        if node.type == "+":
            return self.value(node.args[0])
        if node.type == "-":
            if node.args[0].type not in ("ZERO", "ONE"):
                raise Unreadable("a minus needs terms on its left")
            return self._apply("-", Terms(), node.args[0])
        if node.type != "PYTHON_EXPR" or node.token.extra not in self.atoms:
            raise Unreadable("an operator is missing, or a number is not inside I(...)")
        return Terms().add((factor,) for factor in self.atoms[node.token.extra])

    def _apply(self, operator: str, left: Terms, node: Any) -> Terms:
        if operator == "**":
            return self._power(left, node)
        right = self.value(node)
        if operator == "+":
            # As in patsy, only a bare 0 removes the intercept from the right: not a (0 + x).
            if right.intercept or node.type == "ZERO":
                left.intercept = right.intercept
            return left.add(right.listed())
        if operator == "-":
            if right.intercept or node.type == "ZERO":
                left.intercept = not right.intercept
            for factors in right.by_factors:
                left.by_factors.pop(factors, None)
            return left
        one, other = (self._factors_of_product(side, operator) for side in (left, right))
        if operator == "/":
            return _from(chain(one, _products([tuple(chain(*one))], other)))
        return _from(chain(*([one, other] if operator == "*" else []), _products(one, other)))

    def _power(self, base: Terms, node: Any) -> Terms:
        text = node.token.extra if node.type in ("ONE", "NUMBER") else ""
        if not text.isdigit() or int(text) < 1:
            raise Unreadable("** needs a positive whole number")
        terms = newest = self._factors_of_product(base, "**")
        result = _from(terms)
        for _ in range(1, min(int(text), len(terms))):
            known = len(result.by_factors)
            newest = _from(_products(terms, newest)).listed()
            if len(result.add(newest).by_factors) == known:
                break
        return result

    def _factors_of_product(self, terms: Terms, operator: str) -> list[Term]:
        if terms.intercept and not (self.lenient and operator == ":"):
            raise Unreadable("1 is the intercept, and interacts with nothing; for 1/x write I(1/x)")
        return [()] * bool(terms.intercept) + terms.listed()


def _products(left: Sequence[Term], right: Sequence[Term]) -> Iterable[Term]:
    return (tuple(dict.fromkeys(one + other)) for one in left for other in right)


def _from(terms: Iterable[Term]) -> Terms:
    result = Terms().add(terms)
    if result.by_factors.pop(frozenset(), None) is not None:
        result.intercept = True
    return result
