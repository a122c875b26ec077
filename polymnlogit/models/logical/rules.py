"""Logical rules such as ``u & ~(v | w)``: parsed here, and never evaluated as code.

    rule    = product { "|" product }
    product = factor { "&" factor }
    factor  = { "~" } ( name | "(" rule ")" )

A rule becomes a truth table, and that a list of *cases*: products of gates and their negations,
no two of which hold together. The rule's probability is then the sum of its cases', however often
a gate appears in the text. The rule ``else`` holds where no other does.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.storage.schema import stored_as

# A rule's truth table has 2 ** gates entries: a megabyte at this limit.
MAX_GATES = 20
# Each case costs a pass over the rows. An OR of eight ANDs of two gates has 255.
MAX_CASES = 256
# Far beyond any rule that a person writes, and well inside Python's recursion limit.
MAX_DEPTH = 50

_ELSE = "else"
_TOKEN = re.compile(r"\w+|\S")
_HINTS = {"and": "&", "or": "|", "not": "~", "!": "~", "*": "&", "+": "|", "-": "~"}


@dataclass(frozen=True, eq=False)
class Rules:
    """The rules of all classes.

    Attributes
    ----------
    gates : the gates' names, in order of first appearance
    cases : for each class, (cases, gates): 1 where the gate is on, -1 off, 0 either
    """

    gates: tuple[str, ...]
    cases: tuple[Array, ...]

    @property
    def convex(self) -> bool:
        """Whether every rule comes down to ANDs of gates and their negations."""
        return all(len(cases) == 1 for cases in self.cases)

    @property
    def one_sided(self) -> list[str]:
        """The gates that every class would have on, or every class off, in rules of ANDs."""
        columns = zip(self.gates, np.vstack(self.cases).T, strict=True)
        return [gate for gate, signs in columns if not signs.min() < 0 < signs.max()]

    @cached_property
    def partition(self) -> bool:
        """Whether exactly one rule holds in each state of the gates, so that scores sum to 1."""
        cases = np.vstack(self.cases)
        share = sum(Fraction(1, 2 ** int(count)) for count in np.count_nonzero(cases, axis=1))
        # Two cases exclude each other when some gate is on in one and off in the other.
        return share == 1 and all(
            (cases[:row] * case < 0).any(axis=1).all() for row, case in enumerate(cases)
        )


def parse_rules(rules: Mapping[Any, str]) -> Rules:
    """Parse ``{class: rule}``, keeping the classes' order."""
    rest = [label for label, text in rules.items() if str(text).strip() == _ELSE]
    parsed = {label: _RuleParser(label, text) for label, text in rules.items() if label not in rest}
    gates = list(dict.fromkeys(gate for rule in parsed.values() for gate in rule.gates))
    if _ELSE in gates:  # another rule has a gate of this name
        return _checked({label: _RuleParser(label, text) for label, text in rules.items()}, rules)
    if len(rest) > 1 or not parsed:
        raise ValueError(
            f"rules: 'else' is the rule of {listing(rest)}; give it to one class, and rules of "
            "gates to the others"
        )
    for label in rest:
        parsed[label] = _Otherwise(label, [rules[other] for other in parsed])
    return _checked(parsed, rules)


def _checked(parsed: dict[Any, _RuleParser], rules: Mapping[Any, str]) -> Rules:
    gates = list(dict.fromkeys(gate for rule in parsed.values() for gate in rule.gates))
    cases = [parsed[label].cases(gates) for label in rules]
    for gate, signs in zip(gates, np.vstack(cases).T, strict=True):
        if not signs.any():
            raise ValueError(f"rules: gate {gate!r} changes the truth of no rule; remove it")
    seen: dict[bytes, Any] = {}
    for label, own in zip(rules, cases, strict=True):
        first = seen.setdefault(own.tobytes(), label)
        if first is not label:
            raise ValueError(
                f"rules: classes {first!r} and {label!r} have equivalent rules, so nothing could "
                "tell them apart; change one, or merge the classes"
            )
    return Rules(tuple(gates), tuple(cases))


class _RuleParser:
    """Recursive descent over one rule. A truth table has an axis of length 2 for each gate."""

    _NEVER = "can never be true; look for a gate that must be both on and off"

    def __init__(self, label: Any, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"rules: the rule of class {label!r} must be text such as 'u & ~v'")
        self._label, self._text = label, text
        self._tokens = list(_TOKEN.finditer(text))
        self._position = 0
        names = (token[0] for token in self._tokens if _is_name(token[0]))
        self.gates = list(dict.fromkeys(names))
        if len(self.gates) > MAX_GATES:
            self._fail(f"has {len(self.gates)} gates; use at most {MAX_GATES} in one rule")
        self._table = self._rule(0)
        if self._position < len(self._tokens):
            self._expected("'&' or '|'")
        if not self._table.any():
            self._fail(self._NEVER)
        if self._table.all():
            self._fail("is always true; make it depend on a gate")

    def cases(self, gates: Sequence[str]) -> Array:
        """The cases over all `gates`. Equivalent rules give equal arrays."""
        columns = np.array([gates.index(gate) for gate in self.gates])
        found = []
        for case in _expand(self._table.transpose(np.argsort(columns))):
            found.append(case)
            if len(found) > MAX_CASES:
                self._fail(f"splits into more than {MAX_CASES} separate cases; simplify it")
        cases = np.zeros((len(found), len(gates)), dtype=np.int8)
        cases[:, np.sort(columns)] = found
        return cases

    def _rule(self, depth: int) -> Array:
        if depth > MAX_DEPTH:
            self._fail(f"nests brackets more than {MAX_DEPTH} deep; simplify it")
        table = self._product(depth)
        while self._accept("|"):
            table = table | self._product(depth)
        return table

    def _product(self, depth: int) -> Array:
        table = self._factor(depth)
        while self._accept("&"):
            table = table & self._factor(depth)
        return table

    def _factor(self, depth: int) -> Array:
        negated = False
        while self._accept("~"):
            negated = not negated
        if self._accept("("):
            table = self._rule(depth + 1)
            if not self._accept(")"):
                self._expected("'&', '|' or ')'")
        elif (name := self._next()) in self.gates:
            self._position += 1
            shape = [2 if gate == name else 1 for gate in self.gates]
            table = np.array([False, True]).reshape(shape)
        else:
            self._expected("a gate's name, '~' or '('")
        return ~table if negated else table

    def _next(self) -> str:
        return self._tokens[self._position][0] if self._position < len(self._tokens) else ""

    def _accept(self, symbol: str) -> bool:
        found = self._next() == symbol
        self._position += found
        return found

    def _expected(self, wanted: str) -> NoReturn:
        token = self._next()
        if not token:
            self._fail(f"ends where it needs {wanted}")
        place = self._tokens[self._position].start() + 1
        hint = f"; write {_HINTS[token.lower()]!r} instead" if token.lower() in _HINTS else ""
        self._fail(f"has {token[:20]!r} at character {place}, where it needs {wanted}{hint}")

    def _fail(self, problem: str) -> NoReturn:
        shown = self._text if len(self._text) <= 60 else self._text[:57] + "..."
        raise ValueError(f"rules: the rule {shown!r} of class {self._label!r} {problem}")


class _Otherwise(_RuleParser):
    """The rule ``else``: none of the other rules."""

    _NEVER = "can never be true, as the other rules cover every state of the gates; narrow one"

    def __init__(self, label: Any, others: Sequence[str]) -> None:
        super().__init__(label, " & ".join(f"~({text})" for text in others))

    def _fail(self, problem: str) -> NoReturn:
        raise ValueError(f"rules: the rule 'else' of class {self._label!r} {problem}")


def _is_name(token: str) -> bool:
    return token.isidentifier() and token.lower() not in _HINTS


def _expand(table: Array) -> Iterator[tuple[int, ...]]:
    """Shannon's expansion of a truth table, skipping gates that make no difference."""
    if table.all():
        yield (0,) * table.ndim
    elif table.any():
        off, on = table
        branches = [(0, on)] if np.array_equal(off, on) else [(1, on), (-1, off)]
        for sign, rest in branches:
            yield from ((sign, *case) for case in _expand(rest))


@stored_as("Logic")
@dataclass(frozen=True)
class Logic:
    """What a logical model saves of its rules."""

    rules: dict[int, str]  # by the class's position, in the user's order, which orders the gates
    right_sides: tuple[int, ...]  # each gate's, in the design

    @cached_property
    def parsed(self) -> Rules:
        """With the cases in the order of the classes."""
        parsed = parse_rules(self.rules)
        return Rules(parsed.gates, tuple(parsed.cases[at] for at in np.argsort(list(self.rules))))
