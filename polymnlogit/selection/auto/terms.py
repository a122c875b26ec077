"""The terms for a table's columns, within limits that keep the fit quick."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from polymnlogit.common.messages import listing
from polymnlogit.formula.parsing import in_formula
from polymnlogit.penalties.smoothing.quick_route import MOST_IN_BLOCKS
from polymnlogit.selection.auto.columns import TAIL, ExaminedColumn

_DEGREE = 6
# Limits on the design: all its columns, its curves, a factor's levels, and its products' columns.
_MOST_COLUMNS, _MOST_CURVES, _MOST_LEVELS, _MOST_PRODUCTS = 1_200, 60, 100, 300
_MOST_LEVELS_IN_PRODUCTS = 16


@dataclass(frozen=True)
class TermPlan:
    """The columns of the table that the formula uses, in their order, and those with a curve."""

    used: tuple[ExaminedColumn, ...]
    curved: frozenset[Any]
    room: int  # for the columns of products
    notes: tuple[str, ...]

    @staticmethod
    def of(candidates: Sequence[ExaminedColumn], n_classes: int) -> TermPlan:
        """Where a limit binds, the columns most related to the outcome come first."""
        usable = [each for each in candidates if each.kind in ("number", "labels")]
        ranked = sorted(usable, key=lambda each: -each.association)
        limit = min(_MOST_COLUMNS, math.isqrt(MOST_IN_BLOCKS // n_classes)) - 1
        kept, width = set(), 0
        for each in ranked:
            if width + _width(each) <= limit:
                kept.add(each.name)
                width += _width(each)
        could_curve = [each for each in ranked if each.name in kept and _degree(each)]
        curved = set()
        for each in could_curve[:_MOST_CURVES]:
            if width + _degree(each) <= limit:
                curved.add(each.name)
                width += _degree(each)

        used = tuple(each for each in usable if each.name in kept)
        constant, identifiers = (
            [each.name for each in candidates if each.kind == kind]
            for kind in ("constant", "identifier")
        )
        names_by_remark = {
            "Left out as constant": constant,
            "Left out as identifiers": identifiers,
            f"Left out to keep within {limit:,} columns, as the least related to the outcome": [
                each.name for each in usable if each.name not in kept
            ],
            f"Only {len(curved)} numbers have curves. These less related ones have lines": [
                each.name for each in could_curve if each.name not in curved
            ],
            f"All but the {_MOST_LEVELS} commonest levels are merged in": [
                each.name for each in used if _has_too_many_levels(each)
            ],
        }
        notes = [f"{text}: {listing(names)}." for text, names in names_by_remark.items() if names]
        return TermPlan(used, frozenset(curved), min(limit - width, _MOST_PRODUCTS), tuple(notes))

    @property
    def pairable(self) -> list[ExaminedColumn]:
        """The columns that can enter products: numbers, and factors with few levels."""
        return [each for each in self.used if 0 < _main_width(each) < _MOST_LEVELS_IN_PRODUCTS]

    def paired(self, ranked: Sequence[ExaminedColumn]) -> list[ExaminedColumn]:
        """Take from these, in order, each whose products with the earlier ones have room."""
        chosen, width, room = [], 0, self.room
        for each in ranked:
            if (needed := width * _main_width(each)) <= room:
                chosen.append(each)
                width, room = width + _main_width(each), room - needed
        return [each for each in self.used if each in chosen] if len(chosen) > 1 else []

    def right_side(self, paired: Sequence[ExaminedColumn] = ()) -> str:
        terms = []
        for each in self.used:
            name = in_formula(str(each.name))
            if _main_width(each) and each not in paired:
                terms.append(_main_term(each))
            if each.name in self.curved:
                terms.append(f"poly(evened({name}), {_degree(each)})")
            if each.kind == "number" and each.has_missing:
                terms.append(f"missing({name})")
        if paired:
            terms.append(f"({' + '.join(map(_main_term, paired))})**2")
        return " + ".join(terms) or "1"


def _main_term(column: ExaminedColumn) -> str:
    """Write a number's straight line, or a factor."""
    name = in_formula(str(column.name))
    if column.kind == "number":
        return f"bounded({name}, {TAIL})" if column.has_long_tail else f"bounded({name})"
    return f"category({name}{f', {_MOST_LEVELS}' if _has_too_many_levels(column) else ''})"


def _has_too_many_levels(column: ExaminedColumn) -> bool:
    return column.kind == "labels" and column.n_values > _MOST_LEVELS + 1


def _main_width(column: ExaminedColumn) -> int:
    if column.kind == "number":
        return int(column.n_values > 1)
    return min(column.n_values, _MOST_LEVELS + 1) + column.has_missing - 1


def _width(column: ExaminedColumn) -> int:
    return _main_width(column) + (column.kind == "number" and column.has_missing)


def _degree(column: ExaminedColumn) -> int:
    """Give the degree of its curve, or 0 if it can have none."""
    can_curve = column.kind == "number" and column.n_values > 2
    return min(_DEGREE, column.n_values - 1) if can_curve else 0
