"""The journal table of several fits or margins."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import significance, whole_number
from polymnlogit.common.messages import listing
from polymnlogit.reports import journal
from polymnlogit.reports.formatting import one_line
from polymnlogit.selection.table_columns import ORDINARY, TableColumn, column_of
from polymnlogit.storage.schema import stored_as

_STARS = {"***": 0.001, "**": 0.01, "*": 0.05}
# A number that needs more decimals than this, or more digits before the point, gets an exponent.
_LONGEST = 6


@stored_as("JournalTable")
@dataclass(frozen=True, eq=False, repr=False)
class JournalTable:
    """What `polymnlogit.table` returns. It prints as text, and in a notebook as HTML."""

    cells: pd.DataFrame
    footer: pd.DataFrame
    notes: Sequence[str]
    estimates: pd.DataFrame

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def as_text(self) -> str:
        """The table as plain text."""
        return journal.as_text(self.cells, self.footer, self.notes)

    def as_html(self) -> str:
        """The table as HTML."""
        return journal.as_html(self.cells, self.footer, self.notes)

    def as_latex(self, *, longtable: bool = False) -> str:
        """The table as LaTeX, which needs the booktabs package. A `longtable` runs over pages."""
        return journal.as_latex(self.cells, self.footer, self.notes, longtable)

    def as_frame(self) -> pd.DataFrame:
        """The printed cells by (class, term), with a column for each model."""
        return pd.concat([self.cells, pd.concat({"": self.footer}, names=self.cells.index.names)])

    def as_csv(self) -> str:
        """The table as CSV, with plain numbers, and any stars in columns of their own."""
        return journal.as_csv(self.cells, self.footer, self.notes)

    def summary(self) -> JournalTable:
        """The table itself, which has the `as_` methods of a summary."""
        return self

    def summary_frame(self) -> pd.DataFrame:
        """The numbers behind the cells, unrounded, by (model, class, term)."""
        return self.estimates.copy()


def table(
    fits: Any,
    *,
    eform: bool = False,
    stars: bool = False,
    intervals: bool = False,
    alpha: float = 0.05,
    digits: int = 3,
    labels: Mapping[str, str] | None = None,
) -> JournalTable:
    """Several fits side by side, grouped by class, as a journal prints them.

    Parameters
    ----------
    fits : dict or list
        By the names to show: fits, or what `margins`, `get_margeff`, `contrast` or `odds_ratios`
        returns.
    eform : bool
        Show the coefficients of fits as relative-risk ratios.
    stars : bool
        Mark p values below 0.05, 0.01 and 0.001, unless a penalty shrinks the estimates.
    intervals : bool
        Put 1 - alpha intervals under the estimates, in place of standard errors.
    alpha : float
    digits : int
        Decimals. An estimate gets more if its standard error would round to zero.
    labels : dict, optional
        Other words for rows and headings, as in ``{"educ": "Education"}``.

    Returns
    -------
    JournalTable

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ selfLR", df).fit()
    >>> polymnlogit.table({"Base": res}, stars=True).as_frame()["Base"].tolist()[2:4]
    ['1.186***', '(0.078)']
    """
    alpha, digits = significance(alpha), whole_number(digits, "digits", least=0)
    columns = {name: column_of(name, item, eform, alpha) for name, item in _named(fits).items()}
    estimates = pd.concat({name: c.estimates for name, c in columns.items()}, names=["model"])
    printed = {
        name: {key: _cell(row, stars, intervals, digits) for key, row in c.estimates.iterrows()}
        for name, c in columns.items()
    }
    groups = _merged(list(dict.fromkeys(group for group, _ in cells)) for cells in printed.values())
    keys = [
        (group, term)
        for group in groups
        for term in _merged([t for g, t in cells if g == group] for cells in printed.values())
    ]
    lines = {n: [s for key in keys for s in own.get(key, ("", ""))] for n, own in printed.items()}
    footer = _footer(columns)
    words = _read_labels(labels, [*groups, *(term for _, term in keys), *footer.index])
    index = [(words[group], name) for group, term in keys for name in (words[term], "")]
    cells = pd.DataFrame(lines, pd.MultiIndex.from_tuples(index, names=["class", "term"]))
    notes = _notes(columns, estimates, stars, alpha if intervals else None)
    return JournalTable(cells, footer.rename(index=words), notes, estimates)


def _named(fits: Any) -> dict[str, Any]:
    if not isinstance(fits, Mapping):
        listed = fits if isinstance(fits, list | tuple) else [fits]
        fits = {f"({at})": item for at, item in enumerate(listed, 1)}
    named = {one_line(name): item for name, item in fits.items()}
    if not named or len(named) < len(fits):
        raise ValueError("fits must hold at least one fit, and each under a name of its own")
    return named


def _merged(lists: Iterable[list[str]]) -> list[str]:
    """All the names. A new one goes before those that follow it in its own list."""
    merged: list[str] = []
    for names in lists:
        place = len(merged)
        for name in reversed(names):
            if name in merged:
                place = merged.index(name)
            else:
                merged.insert(place, name)
    return merged


def _read_labels(labels: Any, names: Sequence[str]) -> dict[str, str]:
    """What to print for each name."""
    words = {name: name for name in names}
    if labels is not None and not isinstance(labels, Mapping):
        raise TypeError("labels must map rows to their words, as in {'educ': 'Education'}")
    if unknown := [name for name in labels or () if name not in words]:
        raise ValueError(f"labels names {listing(unknown)}, but the rows are {listing(words, 20)}")
    return words | {name: one_line(word) for name, word in (labels or {}).items()}


def _cell(row: pd.Series, stars: bool, intervals: bool, digits: int) -> tuple[str, str]:
    """An estimate, and what stands under it."""
    estimate, error, note = row["estimate"], row["std_err"], row["note"]
    if note == "diverges":
        limit = "undetermined" if np.isnan(estimate) else f"{estimate:+g}".replace("+0", "0")
        return limit, "(diverges)"
    if note == "omitted" or np.isnan(estimate):
        return note or "undetermined", ""
    if note == "zero":  # by the lasso
        return "0", ""
    size = error if 0 < error < math.inf else abs(estimate)
    # Two significant digits of an error that would otherwise show none.
    decimals = 1 - math.floor(math.log10(size)) if 0 < size < 10**-digits else digits
    value, error_text, low, high = (
        _number(x, decimals, digits) for x in (estimate, error, row["ci_lower"], row["ci_upper"])
    )
    if stars:
        value += next((mark for mark, level in _STARS.items() if row["p_value"] < level), "")
    if note == "fixed" or np.isnan(error):
        return value, "(fixed)" if note == "fixed" else ""
    return value, f"[{low}, {high}]" if intervals else f"({error_text})"


def _number(value: float, decimals: int, digits: int) -> str:
    is_long = decimals > max(_LONGEST, digits) or abs(value) >= 10**_LONGEST
    # A ratio near 1 with a tiny error would lose all that it says to an exponent.
    if is_long and not 0.1 < abs(value) < 10:
        return f"{value:.{max(digits - 1, 1)}e}"
    return f"{round(value, decimals) + 0:.{decimals}f}"


def _footer(columns: Mapping[str, TableColumn]) -> pd.DataFrame:
    """The facts that any column has, but for those that are `ORDINARY` in all of them."""
    names = _merged(list(column.facts) for column in columns.values())
    rows = {name: [column.facts.get(name, "") for column in columns.values()] for name in names}
    told = {name: row for name, row in rows.items() if set(row) - {"", ORDINARY.get(name)}}
    if len({column.facts["Estimate"] for column in columns.values()}) == 1:
        del told["Estimate"]  # the first note says it
    return pd.DataFrame.from_dict(told, orient="index", columns=list(columns))


def _notes(
    columns: Mapping[str, TableColumn], estimates: pd.DataFrame, stars: bool, alpha: float | None
) -> list[str]:
    """What the cells are, and then each column's own notes. `alpha` is that of any intervals."""
    below = "standard errors in parentheses"
    if alpha is not None:
        below = f"{100 * (1 - alpha):g}% intervals in brackets"
    kinds = {column.facts["Estimate"] for column in columns.values()}
    notes = [f"Estimates{f' ({kinds.pop()})' if len(kinds) == 1 else ''}, with {below}."]
    if stars and estimates["p_value"].notna().any():
        notes.append(", ".join(f"{mark} p < {p}" for mark, p in reversed(_STARS.items())) + ".")
    if (estimates["note"] == "diverges").any():
        notes.append(
            "A coefficient that diverges under separation has no finite estimate; its limit is "
            "shown, or is undetermined even in sign."
        )
    if (estimates["note"] == "omitted").any():
        notes.append("An omitted column depends on earlier ones, and is held at zero.")
    owners: dict[str, list[str]] = {}
    for name, column in columns.items():
        starless = ["Penalised estimates get no stars."] if stars and column.shrunk else []
        for note in [*column.notes, *starless]:
            owners.setdefault(note, []).append(name)
    for note, names in owners.items():
        notes.append(note if len(names) == len(columns) else f"{', '.join(names)}: {note}")
    return list(map(one_line, notes))
