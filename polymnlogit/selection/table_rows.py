"""The rows of a journal's table: what each stands for, which are shown, and in what words."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

import pandas as pd

from polymnlogit.common.messages import listing
from polymnlogit.design.wording import NamePiece, whole_words
from polymnlogit.reports.formatting import one_line

T = TypeVar("T")
_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Belongs(Enum):
    """Whose a row is, which decides its place when the classes are columns."""

    CLASS = auto()  # one class's, or one cut's
    ALL = auto()  # a coefficient that all classes or cuts share, in a column of its own
    FIT = auto()  # as a threshold: under its own heading, in the fit's first column
    EACH = auto()  # as a standard deviation: under its own heading, in all the fit's columns


APART = (Belongs.FIT, Belongs.EACH)


@dataclass(frozen=True)
class Row:
    """What an estimate is of."""

    heading: str  # of its group, such as "party = Rep vs Dem"
    name: str  # as the fit or its margins call it
    pieces: tuple[NamePiece, ...]
    within: tuple[NamePiece, ...] = ()  # the group or the setting in which it is taken
    belongs: Belongs = Belongs.CLASS
    term: str = ""
    variables: frozenset[str] = frozenset()
    outcome: str = ""
    is_constant: bool = False
    short: str = ""  # its name in print, if that differs

    @property
    def own_names(self) -> set[str]:
        """What a user may call this row and its like, apart from the variables in it."""
        return {self.name, self.short, self.term, ":".join(p.variable for p in self.pieces)} - {""}

    @property
    def names(self) -> set[str]:
        return self.own_names | self.variables

    @property
    def meaning(self) -> tuple[Any, ...]:
        """Equal for rows of several fits that differ only in how their factors were spelled."""
        return tuple(tuple(piece[:2] for piece in part) for part in (self.pieces, self.within))

    @property
    def block(self) -> tuple[Any, ...]:
        """Equal for the rows that stand under one variable's name."""
        return tuple(tuple(p.variable for p in part) for part in (self.pieces, self.within))

    @property
    def has_levels(self) -> bool:
        return any(piece.level is not None for piece in (*self.pieces, *self.within))


def merged(lists: Iterable[Sequence[T]]) -> list[T]:
    """All the items. A new one goes before those that follow it in its own list."""
    items: list[T] = []
    for own in lists:
        place = len(items)
        for item in reversed(own):
            if item in items:
                place = items.index(item)
            else:
                items.insert(place, item)
    return items


class RowChoice:
    """The arguments `keep`, `drop`, `order` and `intercepts`, checked against all the rows."""

    def __init__(
        self, rows: Sequence[Row], keep: Any, drop: Any, order: Any, intercepts: bool
    ) -> None:
        headings = dict.fromkeys(row.heading for row in rows)
        known = {*headings, *(name for row in rows for name in row.names)}
        offered = [*dict.fromkeys(name for row in rows for name in _simplest(row)), *headings]
        kept = _read_names(keep, "keep", known, offered)
        if keep is not None and not kept:
            raise ValueError("keep is empty; name at least one variable, or leave it out for all")
        self._headings = headings.keys() & set(kept)
        self._kept = set(kept) - self._headings
        self._dropped = set(_read_names(drop, "drop", known, offered))
        ordered = _read_names(order, "order", known, offered)
        self._ranks = {name: at for at, name in enumerate(dict.fromkeys(ordered))}
        self._intercepts = intercepts

    def shows(self, row: Row) -> bool:
        if self._dropped & {row.heading, *row.names}:
            return False
        if self._headings and row.heading not in self._headings:
            return False
        if self._kept:
            return bool(self._kept & row.names)
        return self._intercepts or not row.is_constant

    def rank(self, row: Row) -> int:
        """An interaction that is not named itself follows the last of its variables."""
        if named := [self._ranks[name] for name in row.own_names & self._ranks.keys()]:
            return min(named)
        return max(map(self.rank_of, row.variables), default=len(self._ranks))

    def rank_of(self, name: str) -> int:
        return self._ranks.get(name, len(self._ranks))


def _simplest(row: Row) -> list[str]:
    return sorted(row.variables) or [row.term or row.name]


def _read_names(given: Any, argument: str, known: Collection[str], offered: list[str]) -> list[str]:
    listed = given if pd.api.types.is_list_like(given) else [] if given is None else [given]
    names = list(map(one_line, listed))
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"{argument} names {listing(unknown)}, but the table has {listing(offered, 30)}"
        )
    return names


class Wording:
    """The user's words for variables, levels, classes, and whole rows or headings.

    `levels` has those of each variable of the fits, and the classes of each outcome. `others` are
    further names that may have a label. A fit's variable needs no row, so that one dict serves for
    all the tables of a study.
    """

    def __init__(
        self,
        given: Any,
        rows: Sequence[Row],
        levels: Mapping[str, Collection[str]],
        others: Iterable[str],
    ) -> None:
        if given is not None and not isinstance(given, Mapping | pd.Series):
            raise TypeError("labels must map names to their words, as in {'educ': 'Education'}")
        pairs = () if given is None else given.items()
        self._words = {one_line(name): one_line(word) for name, word in pairs}
        self._levels = levels
        variables = dict.fromkeys(name for row in rows for name in _simplest(row))
        self._variables = whole_words(name for row in rows for name in row.variables)
        known = {*variables, *others, *levels}
        for row in rows:
            known |= {row.heading, row.name, row.short or row.name}
            for variable, level, *_ in (*row.pieces, *row.within):
                known |= {variable, *(() if level is None else (level, f"{variable} = {level}"))}
        for variable, own in levels.items():
            known |= {*own, *(f"{variable} = {level}" for level in own)}
        if unknown := [name for name in self._words if name not in known]:
            raise ValueError(
                f"labels names {listing(unknown)}, but the table has {listing(variables, 30)}. "
                "Name a level as in 'sex = 1'"
            )

    def of(self, name: str) -> str:
        """For a name that is labelled whole or not at all."""
        return self._words.get(name, name)

    def of_heading(self, row: Row) -> str:
        """A label for "vote = 1" is the class's alone if the outcome has one too."""
        outcome, classes = row.outcome, self._of_levels(row.outcome)
        is_class = outcome in self._words and row.heading.removeprefix(f"{outcome} = ") in classes
        if row.belongs in APART or row.heading in self._words and not is_class:
            return self.of(row.heading)
        return self._replaced(row.heading, classes | {outcome: self.of(outcome)})

    def of_classes(self, outcome: str) -> list[str]:
        words = self._of_levels(outcome)
        return [words.get(name, name) for name in self._levels[outcome]]

    def of_row(self, row: Row) -> str:
        """For a row that stands alone. It keeps its name unless some part of it has a label."""
        pieces = (*row.within, *row.pieces)
        if (whole := self._of_whole(row)) is not None:
            return whole
        if all((self._variable(p), self._level(p)) == p[:2] for p in pieces):
            return row.name
        parts = []
        for piece in pieces:
            levels = [self._level(piece), self._level(piece._replace(level=piece.base or None))]
            contrast = " vs ".join(level for level in levels if level is not None)
            parts.append(": ".join(filter(None, [_raised(self._variable(piece)), contrast])))
        count = len(row.within)
        return ", ".join([*parts[:count], " × ".join(parts[count:])])

    def of_block(self, row: Row) -> str:
        """The variables alone, to stand above their levels."""
        if not row.has_levels and (whole := self._of_whole(row)) is not None:
            return whole
        own = " × ".join(_raised(self._variable(piece)) for piece in row.pieces)
        within = " and ".join(map(self._variable, row.within))
        return f"{own}, by {within}" if within else own

    def of_levels(self, row: Row) -> str:
        """The levels alone."""
        own, within = (
            [level for piece in part if (level := self._level(piece)) is not None]
            for part in (row.pieces, row.within)
        )
        levels = ": ".join(filter(None, [", ".join(within), " × ".join(own)]))
        return self._of_whole(row) or levels

    def _of_whole(self, row: Row) -> str | None:
        return self._words.get(row.name, self._words.get(row.short))

    def _variable(self, piece: NamePiece) -> str:
        if piece.variable in self._words:
            return self.of(piece.variable)
        return self._variables.sub(lambda found: self.of(found[0]), piece.variable)

    def _level(self, piece: NamePiece) -> str | None:
        if piece.level is None:
            return None
        words = self._of_levels(piece.variable, piece.level)
        if piece.level in self._levels.get(piece.variable, ()) or piece.level in words:
            return words.get(piece.level, piece.level)
        return self._replaced(piece.level, words)  # a contrast, such as "b - a"

    def _of_levels(self, variable: str, *more: str) -> dict[str, str]:
        """The labels of a variable's levels. "sex = 1" is for that variable, and "1" for any."""
        levels, prefix = self._levels.get(variable, ()), f"{variable} = "
        words = {
            name: word
            for name, word in self._words.items()
            if (name in levels or name in more) and not self._variables.fullmatch(name)
        }
        own = {name: word for name, word in self._words.items() if name.startswith(prefix)}
        return words | {name.removeprefix(prefix): word for name, word in own.items()}

    @staticmethod
    def _replaced(text: str, words: Mapping[str, str]) -> str:
        return whole_words(words).sub(lambda found: words[found[0]], text)


def _raised(text: str) -> str:
    return re.sub(r"\^(\d+)(?![\d.])", lambda found: found[1].translate(_RAISED), text)
