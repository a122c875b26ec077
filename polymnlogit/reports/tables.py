"""statsmodels' `SimpleTable`, with its own rendering replaced by one that escapes every cell."""

from __future__ import annotations

import csv
import html
import io
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import pandas as pd
from statsmodels.iolib.table import SimpleTable

from polymnlogit.reports.formatting import (
    display_width,
    escape_csv,
    escape_latex,
    format_cell,
    format_number,
    one_line,
)

WIDTH = 78  # of statsmodels' summaries; wider only when the cells need it
GAP = 2
# Notebooks and Sphinx would otherwise typeset a label such as $x$.
NO_MATH = "tex2jax_ignore mathjax_ignore"


class Table(SimpleTable):
    """A row of column names, which starts with the heading, over rows that start with a name."""

    has_header = True

    @classmethod
    def from_frame(cls, heading: str, frame: pd.DataFrame) -> Table:
        """Format a frame. Without a heading, the corner holds the names of its index."""
        columns = [one_line(column) for column in frame.columns]
        corner = heading or tuple(name for name in frame.index.names if name is not None)
        rows = [
            [one_line(name), *map(one_line, map(format_cell, values, columns))]
            for name, *values in frame.itertuples(name=None)
        ]
        return cls([[one_line(corner), *columns], *rows])

    @property
    def cells(self) -> list[list[str]]:
        return [[str(cell) for cell in row] for row in self.data]

    def _is_name(self, column: int) -> bool:
        return column == 0

    def column_widths(self) -> list[int]:
        """The least width of each column. A long heading gets a line of its own instead."""
        header, *body = self.cells
        if display_width(header[0]) > WIDTH // 3:
            header[0] = ""
        return [max(map(display_width, column)) for column in zip(header, *body, strict=True)]

    def as_text(self, width: int = WIDTH, columns: list[int] | None = None, **_: Any) -> str:
        widths = columns or self.column_widths()
        width = max(width, natural_width(widths))
        share, extra = divmod(width - natural_width(widths), max(len(widths) - 1, 1))
        widths = [widths[0] + extra, *(w + GAP + share for w in widths[1:])]
        header, *body = self.cells
        lines = ["=" * width]
        if display_width(header[0]) > widths[0]:
            lines.append(header[0])
            header[0] = ""
        lines += [_line(header, widths), "-" * width, *(_line(row, widths) for row in body)]
        return "\n".join([*lines, "=" * width])

    def as_html(self, **_: Any) -> str:
        lines = [f'<table class="simpletable {NO_MATH}">']
        if self.title:
            lines.append(f"<caption>{html.escape(self.title)}</caption>")
        for number, row in enumerate(self.cells):
            lines.append("<tr>")
            for column, cell in enumerate(row):
                tag = "th" if self._is_name(column) or (self.has_header and not number) else "td"
                lines[-1] += f"<{tag}>{html.escape(cell)}</{tag}>"
            lines[-1] += "</tr>"
        return "\n".join([*lines, "</table>"])

    def as_latex_tabular(self, center: bool = True, **_: Any) -> str:
        cells = self.cells
        count = len(cells[0])
        rows = [" & ".join(map(escape_latex, row)) + r" \\" for row in cells]
        if self.has_header:
            rows.insert(1, r"\midrule")
        aligns = "".join("l" if self._is_name(column) else "r" for column in range(count))
        lines = [rf"\begin{{tabular}}{{{aligns}}}"]
        if self.title:
            lines.append(rf"\multicolumn{{{count}}}{{c}}{{{escape_latex(self.title)}}} \\")
        lines += [r"\toprule", *rows, r"\bottomrule", r"\end{tabular}"]
        return "\n".join([r"\begin{center}", *lines, r"\end{center}"] if center else lines)

    def as_csv(self, **_: Any) -> str:
        return csv_text([[self.title], *self.cells] if self.title else self.cells)


class HeaderTable(Table):
    """Names and values under a title, two pairs to a row."""

    has_header = False

    @classmethod
    def from_pairs(cls, title: str, facts: Sequence[tuple[str, object]]) -> HeaderTable:
        """The first half runs down the left, the second down the right; long ones go last."""
        pairs = [
            [one_line(name).removesuffix(":") + ":", one_line(format_number(value))]
            for name, value in facts
        ]
        short = [pair for pair in pairs if _pair_width(pair) <= WIDTH // 2 + 2 * GAP]
        half = (len(short) + 1) // 2
        rows = [a + b for a, b in zip_longest(short[:half], short[half:], fillvalue=["", ""])]
        rows += [[*pair, "", ""] for pair in pairs if pair not in short]
        return cls(rows or [[""] * 4], title=one_line(title))

    def _is_name(self, column: int) -> bool:
        return column % 2 == 0

    def column_widths(self) -> list[int]:
        """The least width of each half. A pair that is alone in its row may overrun."""
        full = [row for row in self.cells if row[2]]
        halves = ([row[:2] for row in full], [row[2:] for row in full])
        return [max(map(_pair_width, half), default=0) + 1 for half in halves]

    def as_text(self, width: int = WIDTH, columns: list[int] | None = None, **_: Any) -> str:
        left, right = self.column_widths()
        width = max(width, natural_width([left, right]))
        left += (width - natural_width([left, right])) // 2
        right = width - left - GAP - 1
        lines = [self.title.center(width).rstrip(), "=" * width]
        for row in self.cells:
            lines.append((_pair(row[:2], left) + " " * (GAP + 1) + _pair(row[2:], right)).rstrip())
        return "\n".join([*lines, "=" * width])


def natural_width(widths: Sequence[int]) -> int:
    """The width of columns that are as close as they may be."""
    return sum(widths) + GAP * (len(widths) - 1)


def csv_text(rows: Iterable[Sequence[str]]) -> str:
    """Rows as CSV. Quoting them all also keeps a semicolon from starting a cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerows(map(escape_csv, row) for row in rows)
    return text.getvalue().removesuffix("\n")


def _line(row: Sequence[str], widths: Sequence[int]) -> str:
    pads = [" " * (width - display_width(cell)) for cell, width in zip(row, widths, strict=True)]
    values = "".join(pad + cell for pad, cell in zip(pads[1:], row[1:], strict=True))
    return (row[0] + pads[0] + values).rstrip()


def _pair_width(pair: Sequence[str]) -> int:
    return sum(map(display_width, pair)) + 1


def _pair(pair: Sequence[str], width: int) -> str:
    return pair[0] + " " * (1 + max(width - _pair_width(pair), 0)) + pair[1]
