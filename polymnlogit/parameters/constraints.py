"""Linear equalities on the reported coefficients, for constraints and for tests."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from copy import copy
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.messages import listing
from polymnlogit.design.rational import Vector, add_multiple
from polymnlogit.training.outcome import Outcome, find_label

Equality = tuple[Vector, Fraction]

_CONSTANT = -1  # the place of the constant while an expression is read
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?(?![\w:.])")
_AFTER_A_NAME = re.compile(r"\s*($|[-+*/=,()])")
_DEEPEST = 100


class NameMatch(NamedTuple):
    """A coefficient's name at the start of some text."""

    length: int
    slot: int


class Names:
    """The reported coefficients by class and term.

    Where exponents belong to something else, such as a gate, `noun` says so and `outcome` lists
    those. A label of several parts is written with colons between them, as "B:2" is.
    """

    def __init__(
        self, outcome: Outcome, names: Sequence[tuple[int, str]], noun: str = "class"
    ) -> None:
        self.outcome, self.size, self.noun = outcome, len(names), noun
        self.terms: dict[int, dict[str, int]] = {}
        for at, (cls, term) in enumerate(names):
            self.terms.setdefault(cls, {})[term] = at

    def with_reference(self, reference: int) -> Names:
        """The same, where the reference class has every term too, those it lacks at `size`."""
        names, every = copy(self), (term for terms in self.terms.values() for term in terms)
        names.terms = {
            **self.terms,
            reference: dict.fromkeys(every, self.size) | self.terms.get(reference, {}),
        }
        return names

    def position(self, label: Any, term: Any, argument: str) -> int:
        terms = self._terms_of(self._owner(label, argument), argument)
        if str(term) not in terms:
            raise ValueError(
                f"{argument} names the term {term!r}, but {self.noun} {label!r} has "
                f"{listing(terms, 20)}"
            )
        return terms[str(term)]

    def _owner(self, label: Any, argument: str) -> int:
        if self.noun == "class":
            return self.outcome.position(label, argument)
        if (found := find_label(label, self.outcome.classes)) is None:
            known = listing(self.outcome.classes[1:])
            raise ValueError(f"{argument} names {label!r}, which is no {self.noun} among {known}")
        return found

    def of_key(self, key: tuple[Any, ...], argument: str) -> int:
        """The position of a coefficient with this label in `params`."""
        *parts, term = key
        label = parts[0] if len(parts) == 1 else ":".join(map(str, parts))
        return self.position(label, term, argument)

    def in_order(self, given: Any, argument: str) -> Any:
        """Values labelled by (class, term) as an array, with 0 for the rest. Others as they are."""
        labels = given.index if isinstance(given, pd.Series) else getattr(given, "columns", None)
        if not isinstance(labels, pd.MultiIndex) or labels.nlevels < 2:
            return given
        values = np.zeros((*given.shape[:-1], self.size + 1))
        values[..., [self.of_key(key, argument) for key in labels]] = given
        return values[..., :-1]

    def _terms_of(self, cls: int, argument: str) -> dict[str, int]:
        if cls not in self.terms:
            raise ValueError(
                f"{argument} names class {self.outcome.classes[cls]!r}, which has no coefficients "
                "(those of the reference class are zero); name another class"
            )
        return self.terms[cls]

    def match(self, text: str, argument: str) -> NameMatch | None:
        """Find the coefficient `class:term` that `text` starts with.

        Labels and terms may hold colons, so each colon is tried, and the longest name wins.
        """
        if quoted := re.match(r"`(?P<name>[^`]*)`(?!:)", text):
            found = self.match(quoted["name"], argument)
            if found is None or found.length < len(quoted["name"]):
                return None
            return NameMatch(quoted.end(), found.slot)
        matches = []
        for colon in re.finditer(":", text[:1000]):
            label, rest = text[: colon.start()], text[colon.end() :]
            cls = find_label(label.strip("`"), self.outcome.classes)
            if cls is None:
                continue
            for term, at in self._terms_of(cls, argument).items():
                for spelling in (term, f"`{term}`"):
                    if rest.startswith(spelling) and _AFTER_A_NAME.match(rest, len(spelling)):
                        matches.append(NameMatch(colon.end() + len(spelling), at))
        return max(matches, default=None)


def read_equalities(given: Any, names: Names, argument: str) -> list[Equality]:
    """Strings or `({(class, term): factor}, value)` pairs, alone or listed; `(R, q)`; or R."""
    if isinstance(given, str):
        return _Parser(given, names, argument).equalities()
    if isinstance(given, Mapping):
        given = (given, 0)
    if isinstance(given, tuple) and len(given) == 2:
        left, right = given
        given = (names.in_order(left, argument), right)
    given = names.in_order(given, argument)
    if _is_pair(given):
        factors, value = given
        if np.isscalar(value):
            return [(_from_mapping(factors, names, argument), _exact(value, argument))]
    is_listed = isinstance(given, list | tuple)
    if is_listed and all(isinstance(item, str | Mapping) or _is_pair(item) for item in given):
        return [found for item in given for found in read_equalities(item, names, argument)]
    return _from_matrix(given, names, argument)


def _from_matrix(given: Any, names: Names, argument: str) -> list[Equality]:
    """Read R β = q from the tuple `(R, q)`, or R β = 0 from R alone."""
    try:
        has_values = isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) > 0
        left, right = given if has_values else (given, 0)
        matrix = np.atleast_2d(np.asarray(left, dtype=float))
        values = np.broadcast_to(np.ravel(right).astype(float), len(matrix))
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape[1:] != (names.size,):
        raise ValueError(
            f"{argument} must be strings such as 'B:x = 0', ({{(class, term): factor}}, value) "
            f"pairs, or (R, q) with a column of R for each of the {names.size} coefficients"
        )
    return [
        ({at: _exact(x, argument) for at, x in enumerate(row) if x}, _exact(value, argument))
        for row, value in zip(matrix.tolist(), values.tolist(), strict=True)
    ]


def read_hypotheses(given: Any, names: Names, reference: int, argument: str) -> list[Equality]:
    """`read_equalities`, where a coefficient of the reference class stands for zero."""
    return [
        ({at: factor for at, factor in vector.items() if at != names.size}, value)
        for vector, value in read_equalities(given, names.with_reference(reference), argument)
    ]


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], Mapping)


def _exact(number: Any, argument: str) -> Fraction:
    """The decimal that the user typed, so that 0.1 + 0.2 = 0.3 is no contradiction."""
    if not isinstance(number, Real) or not math.isfinite(number):
        raise ValueError(f"{argument} holds {number!r}; factors and values must be finite numbers")
    return Fraction(repr(float(number)))


def _from_mapping(factors: Mapping[Any, Any], names: Names, argument: str) -> Vector:
    vector: Vector = {}
    for key, factor in factors.items():
        if not (isinstance(key, tuple) and len(key) >= 2):
            raise ValueError(f"{argument} has the key {key!r}; keys are (class, term) pairs")
        add_multiple(vector, _exact(factor, argument), {names.of_key(key, argument): Fraction(1)})
    return vector


class _Parser:
    """Recursive descent over `a = b = c, d`, where each side is linear in the coefficients."""

    def __init__(self, text: str, names: Names, argument: str) -> None:
        self._text, self._rest, self._names, self._argument = text, text.strip(), names, argument

    def equalities(self) -> list[Equality]:
        found = self._chain()
        while self._take(","):
            found += self._chain()
        if self._rest:
            raise self._error("expected +, -, *, /, = or a comma")
        return found

    def _chain(self) -> list[Equality]:
        sides = [self._sum(0)]
        while self._take("==") or self._take("="):
            sides.append(self._sum(0))
        found = []
        for left, right in zip(sides, sides[1:] or [{}], strict=False):
            vector = dict(left)
            add_multiple(vector, Fraction(-1), right)
            value = -vector.pop(_CONSTANT, Fraction(0))
            if any(abs(number) > 1e300 for number in (value, *vector.values())):
                raise self._error("a number is too large")
            found.append((vector, value))
        return found

    def _sum(self, depth: int) -> Vector:
        total = self._product(depth)
        while (minus := self._take("-")) or self._take("+"):
            add_multiple(total, Fraction(-1 if minus else 1), self._product(depth))
        return total

    def _product(self, depth: int) -> Vector:
        value = self._operand(depth)
        while (divide := self._take("/")) or self._take("*"):
            other = self._operand(depth)
            if not divide and value.keys() <= {_CONSTANT}:
                value, other = other, value
            if other.keys() - {_CONSTANT} or divide and not other:
                raise self._error("it must be linear: multiply and divide only by nonzero numbers")
            factor = other.get(_CONSTANT, Fraction(0))
            scaled: Vector = {}
            add_multiple(scaled, 1 / factor if divide else factor, value)
            value = scaled
        return value

    def _operand(self, depth: int) -> Vector:
        if depth > _DEEPEST:
            raise self._error("it is nested too deeply")
        if found := self._names.match(self._rest, self._argument):
            self._take(self._rest[: found.length])
            return {found.slot: Fraction(1)}
        if number := _NUMBER.match(self._rest):
            self._take(number[0])
            return {_CONSTANT: Fraction(number[0])} if Fraction(number[0]) else {}
        if self._take("+"):
            return self._operand(depth + 1)
        if self._take("-"):
            return {at: -value for at, value in self._operand(depth + 1).items()}
        if self._take("("):
            value = self._sum(depth + 1)
            if not self._take(")"):
                raise self._error("expected )")
            return value
        classes = self._names.outcome.classes
        known = [f"{classes[cls]}:{t}" for cls, terms in self._names.terms.items() for t in terms]
        raise self._error(f"expected a number, or a coefficient among {listing(known)}")

    def _take(self, token: str) -> bool:
        if found := self._rest.startswith(token):
            self._rest = self._rest[len(token) :].lstrip()
        return found

    def _error(self, cause: str) -> ValueError:
        where = f"at {self._rest[:30]!r}" if self._rest else "at its end"
        return ValueError(f"{self._argument} {self._text!r} cannot be read {where}: {cause}")
