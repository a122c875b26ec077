"""The layout of a journal's table: groups of estimates down, models across, and facts at the foot.

`cells` holds text by (group, row), and a row without a name belongs to the one above it.
"""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import pandas as pd

from polymnlogit.reports.formatting import display_width, escape_latex
from polymnlogit.reports.tables import GAP, NO_MATH, WIDTH, csv_text

# Stars and closing brackets hang to the right, so that the digits line up.
_HANGING = re.compile(r"(.*?)(\*{1,3}|[)\]])?")
_HANG = 3


class _Line(NamedTuple):
    kind: str  # "header", "group", "estimates" or "fact"
    name: str
    cells: Sequence[tuple[str, str]] = ()  # each with what hangs from it
    ruled: bool = False  # whether a rule lies above it


def _lines(cells: pd.DataFrame, footer: pd.DataFrame) -> list[_Line]:
    lines, last = [_Line("header", "", [(name, "") for name in cells.columns])], None
    for (group, name), *row in cells.itertuples(name=None):
        if group and group != last:
            lines.append(_Line("group", group, ruled=True))
        split = [match.groups("") for match in map(_HANGING.fullmatch, row) if match]
        ruled = not group and group != last
        lines.append(_Line("estimates", name, [(body, hang) for body, hang in split], ruled))
        last = group
    for at, (name, *row) in enumerate(footer.itertuples(name=None)):
        lines.append(_Line("fact", name, [(cell, "") for cell in row], ruled=not at))
    return lines


def as_text(cells: pd.DataFrame, footer: pd.DataFrame, notes: Sequence[str]) -> str:
    """For a terminal."""
    lines = _lines(cells, footer)
    full = [[line.name, *(body for body, _ in line.cells)] for line in lines if line.cells]
    first, *widths = (max(map(display_width, column)) for column in zip(*full, strict=True))
    rows = []
    for line in lines:
        text = " " * GAP * (line.kind == "estimates") + line.name
        text += " " * (first + GAP - display_width(text))
        for (body, hang), width in zip(line.cells, widths, strict=False):  # a group has no cells
            text += " " * (GAP + width - display_width(body)) + body + hang.ljust(_HANG)
        rows.append(text)
    width = max(map(display_width, rows))
    text_lines = ["=" * width]
    for line, row in zip(lines, rows, strict=True):
        text_lines += ["-" * width] * line.ruled + [row.rstrip()]
    wrapped = [
        textwrap.fill(note, max(width, WIDTH), break_long_words=False, break_on_hyphens=False)
        for note in notes
    ]
    return "\n".join([*text_lines, "=" * width, *wrapped])


def as_csv(cells: pd.DataFrame, footer: pd.DataFrame, notes: Sequence[str]) -> str:
    """For a spreadsheet, which must find plain numbers: no parentheses, and the stars apart."""
    starred = any(cell.endswith("*") for cell in cells.to_numpy().ravel())

    def spread(row: Sequence[str], stars: Sequence[str]) -> list[str]:
        """Each model's cell, and then any column for its stars."""
        return list(chain(*zip(row, stars, strict=True)) if starred else row)

    rows = [["class", "term", *spread(list(cells), [f"{name} stars" for name in cells])]]
    for (group, name), *row in cells.itertuples(name=None):
        numbers = [cell.strip("()*") for cell in row]
        rows.append([group, name, *spread(numbers, ["*" * cell.count("*") for cell in row])])
    for name, *row in footer.itertuples(name=None):
        rows.append(["", name, *spread(row, [""] * len(row))])
    first, *others = notes
    notes = [first.replace("errors in parentheses", "errors below them"), *others]
    return csv_text([*rows, *([note] for note in notes)])


def as_html(cells: pd.DataFrame, footer: pd.DataFrame, notes: Sequence[str]) -> str:
    """One table with its own styles, so that it can be pasted into a word processor."""
    rows = []
    for line in _lines(cells, footer):
        rule = "border-top:1px solid;" * line.ruled
        face = "font-style:italic;" if line.kind == "group" else "font-weight:normal;"
        indent = "padding-left:1em;" * (line.kind == "estimates")
        span = f' colspan="{1 + cells.shape[1]}"' * (line.kind == "group")
        row = (
            f'<th{span} style="text-align:left;{face}{indent}{rule}">{html.escape(line.name)}</th>'
        )
        tag = "th" if line.kind == "header" else "td"
        for body, hang in line.cells:
            hung = f'<span style="display:inline-block;width:1.6em;text-align:left">{hang}</span>'
            row += f'<{tag} style="text-align:right;{rule}">{html.escape(body)}{hung}</{tag}>'
        rows.append(f"<tr>{row}</tr>")
    style = "border-collapse:collapse;border-top:2px solid;border-bottom:2px solid"
    paragraphs = [f'<p class="{NO_MATH}"><small>{html.escape(note)}</small></p>' for note in notes]
    return "\n".join([f'<table class="{NO_MATH}" style="{style}">', *rows, "</table>", *paragraphs])


def as_latex(cells: pd.DataFrame, footer: pd.DataFrame, notes: Sequence[str], long: bool) -> str:
    """A `tabular` for the booktabs package, or if `long` a `longtable`, and then the notes."""
    environment, count = "longtable" if long else "tabular", cells.shape[1]
    # The space after each column is for what hangs from it.
    columns = "l" + r"r@{\hspace{2em}}" * count
    rows = [rf"\begin{{{environment}}}{{{columns}}}", r"\toprule"]
    for line in _lines(cells, footer):
        name = escape_latex(line.name)
        if line.kind == "group":
            parts = [rf"\multicolumn{{{1 + count}}}{{l}}{{\textit{{{name}}}}}"]
        elif line.kind == "estimates":
            parts = [rf"\quad {name}", *(_latex_number(*cell) for cell in line.cells)]
        else:
            parts = [name, *(_latex_fact(body) for body, _ in line.cells)]
        # No page may end between a heading or an estimate and the line below it.
        joined = long and line.kind in ("group", "estimates") and bool(line.name)
        rows += [r"\midrule"] * line.ruled + [" & ".join(parts) + r" \\" + "*" * joined]
        rows += [r"\endhead"] * (long and line.kind == "header")
    rows += [r"\bottomrule", rf"\end{{{environment}}}"]
    text = escape_latex(" ".join(notes))
    return "\n".join([*rows, rf"\par\smallskip{{\footnotesize\noindent {text}\par}}"])


def _latex_number(body: str, hang: str) -> str:
    """A cell of estimates, which never holds a user's words."""
    if not re.search(r"\d|inf", body):
        return body + (rf"\rlap{{{hang}}}" if hang else "")
    body = re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", body).replace("inf", r"\infty")
    hang = f"^{{{hang}}}" if hang.startswith("*") else hang
    return f"${body}$" + (rf"\rlap{{${hang}$}}" if hang else "")


def _latex_fact(text: str) -> str:
    return f"${text}$" if re.fullmatch(r"-[\d.]+", text) else escape_latex(text)
