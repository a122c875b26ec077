"""How to spell here what the formulas of R and Stata spell otherwise, for error messages."""

from __future__ import annotations

import re
from collections.abc import Container

_FACTOR = "write R's factor(g) as C(g)"
_SMOOTH = "write mgcv's s(x) as poly(x, 8), and fit with penalty='smooth'"
_RANDOM = (
    "write a random intercept such as (1|g) as C(g), and fit with penalty='smooth', shrink=['g']"
)
_BY_FUNCTION = {
    "cbind": "write R's cbind(s, n - s) ~ x as 's + I(n - s) ~ x'",
    "offset": "pass offset={class: 'column'}, or to an ordinal model offset='column'",
    "factor": _FACTOR,
    "as.factor": _FACTOR,
    "ordered": "write R's ordered(g) as C(g, Poly)",
    "relevel": "write R's relevel(g, ref='b') as C(g, Treatment('b'))",
    "interaction": "write R's interaction(a, b) as C(a):C(b)",
    "ifelse": "write R's ifelse(test, a, b) as np.where(test, a, b), with numpy imported",
    "as.numeric": "convert the column with pandas.to_numeric, in place of R's as.numeric",
    "s": f"{_SMOOTH}. For s(g, bs='re') write C(g), and add shrink=['g']",
    "ti": "write mgcv's ti(x, z) as poly(x, z, 4), and fit with penalty='smooth'",
    "rcs": "write rms's rcs(x, 5) as ns(x, df=4)",
    "pol": "write rms's pol(x, 2) as poly(x, 2)",
    "cluster": "leave cluster(g) out, and fit with cov_type='cluster', cov_kwds={'groups': 'g'}",
}
_BY_OPERATOR = {
    "|": f"{_RANDOM}. A logical 'or' goes inside I(...)",
    "#": "write Stata's a#b as a:b, a##b as a*b, and c.x##c.x as poly(x, 2)",
    "%in%": "write R's b %in% a as a:b, or a + b %in% a as a/b",
}
_STATA_PREFIX = re.compile(r"(?P<prefix>c|i|i?b(?P<base>\d+)|i?bn)\.(?P<name>\w+)")


def function_advice(name: str) -> str | None:
    """For a call of a function that is not defined."""
    return _BY_FUNCTION.get(name)


def operator_advice(rest: str) -> str | None:
    """For the rest of a formula, from a character that is no operator here."""
    return next((text for sign, text in _BY_OPERATOR.items() if rest.startswith(sign)), None)


def prefix_advice(factor: str, columns: Container[str]) -> str | None:
    """For a column with one of Stata's prefixes, such as `i.sex`."""
    found = _STATA_PREFIX.fullmatch(factor)
    if not found or found["name"] not in columns or found["prefix"] in columns:
        return None
    name, base = found["name"], found["base"]
    if found["prefix"] == "c":
        return f"write Stata's {factor} as {name}"
    return f"write Stata's {factor} as C({name}{f', Treatment({base})' if base else ''})"
