"""A formula's terms. The engine sees only placeholders and operators, so both read alike."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import patsy
from patsy.tokens import normalize_token_spacing

from polymnlogit.common.arguments import one_of
from polymnlogit.common.messages import warn

Term = tuple[str, ...]  # the factors of an interaction, as typed; the intercept has none

QUOTED = r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_NAME = re.compile(r"[^\W\d](?:[^\s~+\-*/:^|()\[\]{}`'\",=<>&%!@#$;?\\])*")
_ATTRIBUTE = re.compile(r"\.[^\W\d][\w.]*")
_TOKEN = re.compile(rf"{QUOTED}|.", re.S)
_SELF_PRODUCT = re.compile(r"\bf(\d+)\s*[:*]\s*f\1\b")
_POWER = re.compile(r"(?:\bf(\d+)|\(\s*f(\d+)\s*\))\s*\*\*\s*(\d+)")


@dataclass(frozen=True)
class Formula:
    outcome: tuple[str, ...]
    terms: tuple[Term, ...]


def choose_engine(engine: str | None) -> str:
    """The engine asked for, or else statsmodels' own choice."""
    if engine is None:
        import statsmodels.formula

        options = getattr(statsmodels.formula, "options", None)
        return getattr(options, "formula_engine", "patsy")
    return one_of(engine, "engine", ["patsy", "formulaic"])


def parse(formula: Any, engine: str, columns: Sequence[Any], reserved: Collection[str]) -> Formula:
    """Split a formula into its outcome and terms. `.` stands for the columns not `reserved`."""
    if not isinstance(formula, str):
        raise TypeError(f"formula is a {type(formula).__name__}; give a string such as 'y ~ x'")
    factors: list[str] = []
    left, _, right = _with_placeholders(formula, factors).rpartition("~")
    outcome = _terms(f"0 + {left}", engine, formula, factors) if left.strip() else []
    if any(len(term) != 1 for term in outcome) or not right.strip():
        raise ValueError(f"formula {formula!r} must read like 'y ~ x + z' or 'a + b + c ~ x'")
    if "." in right:
        taken = {*reserved, *(term[0].strip("`") for term in outcome)}
        others = [_placeholder(f"`{name}`", factors) for name in columns if name not in taken]
        right = right.replace(".", f"({' + '.join(others) or '1'})")
    for bare, bracketed, power in _POWER.findall(right):
        name = factors[int(bare or bracketed)]
        warn(
            f"in a formula, {name}**{power} does not raise {name} to a power: it means {name} "
            f"itself. Write poly({name}, {power}) or I({name}**{power})"
        )
    for name in (factors[int(at)] for at in _SELF_PRODUCT.findall(right)):
        warn(f"in a formula, {name} times {name} is {name} itself; square it with poly({name}, 2)")
    terms = _terms(right, engine, formula, factors)
    return Formula(tuple(term[0] for term in outcome), tuple(terms))


def _placeholder(factor: str, factors: list[str]) -> str:
    if factor.startswith("`") and _NAME.fullmatch(factor[1:-1]):
        factor = factor[1:-1]
    if factor not in factors:
        factors.append(factor)
    return f" f{factors.index(factor)} "


def _with_placeholders(formula: str, factors: list[str]) -> str:
    pieces, at = [], 0
    while at < len(formula):
        end = _end_of_factor(formula, at)
        if end > at:
            pieces.append(_placeholder(_tidy(formula[at:end]), factors))
        elif re.match(r"[\s0-9~+\-*/:^().]", formula[at]):
            pieces.append("**" if formula[at] == "^" else formula[at])
        else:
            raise ValueError(
                f"formula {formula!r} has an unexpected {formula[at]!r}; put arithmetic inside "
                "I(...), and an awkward column name between backticks"
            )
        at = max(end, at + 1)
    return re.sub(r"\s", " ", "".join(pieces))


def _end_of_factor(formula: str, start: int) -> int:
    """Where the name, call or braces at `start` end; `start` itself if there are none."""
    if formula[start] == "{":
        return _end_of_brackets(formula, start)
    head = re.compile("`[^`]+`").match(formula, start) or _NAME.match(formula, start)
    end = head.end() if head else start
    while head and formula[end:].lstrip()[:1] in ("(", "["):
        end = _end_of_brackets(formula, end)
        attribute = _ATTRIBUTE.match(formula, end)
        end = attribute.end() if attribute else end
    return end


def _end_of_brackets(formula: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(formula, start):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
            if not depth:
                return token.end()
    raise ValueError(f"formula {formula!r} has a bracket that is never closed")


def _tidy(factor: str) -> str:
    """The factor with patsy's spacing, so that `poly(x,2)` and `poly(x, 2)` are one."""
    if factor.startswith("{"):
        factor = f"I({factor[1:-1]})"
    if "`" in factor or _NAME.fullmatch(factor):
        return factor
    try:
        return normalize_token_spacing(factor)
    except Exception:  # the evaluator reports invalid code, with its name
        return factor


def _terms(skeleton: str, engine: str, formula: str, factors: Sequence[str]) -> list[Term]:
    try:
        terms = _patsy_terms(skeleton) if engine == "patsy" else _formulaic_terms(skeleton)
        return [tuple(factors[int(name.partition("f")[2])] for name in term) for term in terms]
    except Exception as error:
        cause = str(getattr(error, "message", error)).partition("\n")[0]
        raise ValueError(
            f"formula {formula!r} cannot be read ({cause}); it should be like 'y ~ poly(x, 2) + z'"
        ) from None


def _patsy_terms(skeleton: str) -> list[list[str]]:
    description = patsy.ModelDesc.from_formula(skeleton)
    if description.lhs_termlist:
        raise ValueError("it has more than one ~")
    return [[factor.code for factor in term.factors] for term in description.rhs_termlist]


def _formulaic_terms(skeleton: str) -> list[list[str]]:
    import formulaic

    terms: Any = formulaic.Formula(skeleton, _ordering="none")
    names = [[factor.expr for factor in term.factors if factor.expr != "1"] for term in terms]
    # The engines expand (a + b + c)**2 in different orders. Results follow patsy's in both.
    try:
        order = {frozenset(term): (at, term) for at, term in enumerate(_patsy_terms(skeleton))}
    except patsy.PatsyError:
        order = {}
    ranked = [order.get(frozenset(term), (len(order) if term else 0, term)) for term in names]
    return [term for _, term in sorted(ranked, key=lambda pair: pair[0])]
