"""One value as text: numbers that stay readable, and labels that stay text in any markup."""

from __future__ import annotations

import math
import re
import unicodedata
from numbers import Integral, Real

import numpy as np
import pandas as pd

_P_VALUE = re.compile(r"(P|Pr) ?\(?>.*|p[ _-]?values?", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(inf|\d+\.?\d*(e[+-]?\d+)?)")
# Decimals by size: at least three significant digits, and a log-likelihood keeps its fraction.
_DECIMALS = ((1e-2, 5), (1e3, 4), (1e6, 3), (1e9, 1))
_FIXED_DECIMALS = {"z": 3, "t": 3, "chi2": 3, "F": 3, "fmi": 3, "df": 1, "edf": 1}
_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
# Signs that pdflatex knows only as mathematics.
_SIGNS = {
    **{"≥": r"\geq", "≤": r"\leq", "≧": r"\geq", "≦": r"\leq", "⩾": r"\geq", "⩽": r"\leq"},
    **{"≠": r"\neq", "≈": r"\approx", "∼": r"\sim", "≡": r"\equiv", "∈": r"\in"},
    **{"−": "-", "∞": r"\infty", "√": r"\surd", "∆": r"\Delta", "′": "'", "″": "''"},
    **{"↔": r"\leftrightarrow", "⇒": r"\Rightarrow", "⁻": "^-", "⁺": "^+", "ς": r"\varsigma"},
}
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (\w+)")
# TeX has no command for the Greek letters that look like Latin ones.
_LIKE_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))


def format_number(value: object) -> str:
    """A number with at least three significant digits. Missing is blank; text is kept.

    Examples
    --------
    >>> [format_number(x) for x in (944, -1700.1234, 0.00206, 3e-12, float("inf"), float("nan"))]
    ['944', '-1700.123', '0.00206', '3.000e-12', '+inf', '']
    """
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, Integral | np.timedelta64) or not isinstance(value, Real):
        return str(value)
    number = float(value)
    if math.isnan(number):
        return ""
    if math.isinf(number):
        return f"{number:+}"
    if number == 0:
        return "0"
    if abs(number) >= 1e-3:
        for limit, decimals in _DECIMALS:
            if abs(number) < limit:
                return f"{number:.{decimals}f}"
    return f"{number:.3e}"


def format_cell(value: object, column: str) -> str:
    """A cell of the named column. Tests and degrees of freedom have fixed decimals."""
    decimals = 3 if _P_VALUE.fullmatch(column) else _FIXED_DECIMALS.get(column)
    if decimals and isinstance(value, float | np.floating) and abs(float(value)) < 1e6:
        return f"{value:.{decimals}f}"
    return format_number(value)


def one_line(label: object) -> str:
    """A label as one line of text; the levels of a tuple are joined."""
    text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    return "".join(" " if unicodedata.category(c) in ("Cc", "Zl", "Zp") else c for c in text)


def display_width(text: str) -> int:
    """The terminal columns that the text fills: two for a wide character, none for an accent."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def escape_latex(text: str) -> str:
    """LaTeX that prints the text as it is."""
    escaped = re.sub(r"-(?=-)", "-{}", unicodedata.normalize("NFC", text).translate(_LATEX))
    escaped = re.sub(r"[^\x00-\xff]", lambda found: _for_pdflatex(found[0]), escaped)
    # After the \\ that ends a row, a bracket or a star would be read as its argument.
    return "{}" + escaped if escaped.lstrip().startswith(("[", "*")) else escaped


def _for_pdflatex(character: str) -> str:
    """A sign, a Greek letter, a raised or lowered digit or a space, in words that LaTeX knows."""
    kind, *_ = unicodedata.decomposition(character).split() or [""]
    plain = unicodedata.normalize("NFKC", character)
    if character in _SIGNS:
        return rf"\ensuremath{{{_SIGNS[character]}}}"
    if character in _LIKE_LATIN:
        return _LIKE_LATIN[character]
    if greek := _GREEK.fullmatch(unicodedata.name(character, "")):
        name = greek[2].lower().replace("lamda", "lambda")
        command = name.title() if greek[1] == "CAPITAL" else name
        return rf"\ensuremath{{\{command}}}" if "Α" <= character <= "ω" else character
    if kind in ("<super>", "<sub>") and plain.isascii() and plain.isalnum():
        return rf"\text{kind[1:-1]}script{{{plain}}}"
    return " " if character.isspace() else character


def escape_markdown(text: str) -> str:
    """Markdown that prints the text as it is, in a table's cell too."""
    return re.sub(r"[\\`*_\[\]<>|&$~^@#]", r"\\\g<0>", text)


def escape_csv(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, or read as a negative."""
    runs = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    is_bracketed = text.startswith("(") and text.endswith(")") and _NUMBER.fullmatch(text[1:-1])
    return "'" + text if runs or is_bracketed else text
