"""The strata, units and sampling fractions of each stage of a survey, counted in its table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, rows_phrase
from polymnlogit.execution.cluster import DaskRows, is_dask_frame
from polymnlogit.frames.columns import as_frame, as_numbers
from polymnlogit.frames.sources import WEIGHTS, aligned
from polymnlogit.training.survey_structure import Linearisation, unit_key

_PARTS = ("strata", "psu", "fpc")
Stage = Mapping[str, Any]  # the columns that the user gave for one stage, by their part


class StagedSample(NamedTuple):
    """A table with its stages counted."""

    table: Any  # the user's, with the columns of `per_row` added if it is a Dask frame
    per_row: dict[str, Any]  # each stage's units, and any weights that follow, by reserved name
    columns: list[str]  # those of the table that the design names
    structure: Linearisation


def read_stages(
    table: Any, stated: Mapping[str, Any], lonely: str, *, needs_weights: bool
) -> StagedSample:
    """`stated` holds those of `strata`, `psu` and `fpc` that were given.

    A cell is a set of rows that agree in all of them, at every stage. The design is worked out on
    the cells, which are few enough to hold even for a Dask frame.
    """
    frame = None if is_dask_frame(table) else as_frame(table)
    stages = _by_stage(stated, None if frame is None else len(frame))
    given = [column for stage in stages for column in stage.values()]
    names = [column for column in given if isinstance(column, str)]
    if frame is not None:
        cells = _count_cells(_labels(frame, stages))
    elif len(names) < len(given):
        raise NotImplementedError("with a Dask frame, strata, psu and fpc must be columns' names")
    else:
        _labels(table._meta, stages)  # names a missing column at once
        needed = table[list(dict.fromkeys(names)) or table.columns[:1].tolist()]
        labels = DaskRows[pd.DataFrame](needed.to_delayed()).map(partial(_labels, stages=stages))
        cells = labels.map_reduce(_count_cells, _merge_cells)

    designs, by_cell = _linearisations(cells, stages, lonely)
    if needs_weights and designs[0].fractions.any():
        chances = designs[-1].chances[by_cell[unit_key(len(stages))]]
        by_cell[WEIGHTS] = _inverse(chances)
    structure = replace(designs[0], later_stages=tuple(designs[1:]))
    if frame is not None:
        return StagedSample(table, _by_row(frame, stages, cells.index, by_cell), names, structure)
    meta = table._meta.assign(**{key: values[:0] for key, values in by_cell.items()})
    assign = partial(_with_columns, stages=stages, cells=cells.index, by_cell=by_cell)
    table = table.map_partitions(assign, meta=meta)
    return StagedSample(table, {key: key for key in by_cell}, names, structure)


def _by_stage(stated: Mapping[str, Any], n_rows: int | None) -> list[Stage]:
    """The columns of each stage, the first stage first."""
    listed = {part: _as_list(columns, n_rows) for part, columns in stated.items()}
    stages: list[dict[str, Any]] = [{} for _ in range(max(map(len, listed.values()), default=1))]
    for part, columns in listed.items():
        for stage, column in zip(stages, columns, strict=False):
            if column is not None:
                stage[part] = column
    if any("psu" not in stage for stage in stages[:-1]):
        raise ValueError(
            f"the design has {len(stages)} stages, but psu lacks the units of some; list a column "
            "for each, as in psu=['school', 'pupil']. Only the last may be left out, for the rows"
        )
    return [*stages]


def _as_list(columns: Any, n_rows: int | None) -> list[Any]:
    """Tell a list of columns from one column that is a list of values."""
    if isinstance(columns, pd.DataFrame):
        return [column for _, column in columns.items()]
    if not isinstance(columns, list | tuple) or len(columns) in (0, n_rows):
        return [columns]
    are_columns = (c is None or isinstance(c, str) or pd.api.types.is_list_like(c) for c in columns)
    return list(columns) if all(are_columns) else [columns]


def _labels(frame: pd.DataFrame, stages: Sequence[Stage]) -> pd.DataFrame:
    """Each row's stratum, unit and correction at each stage, with 0 for what the design lacks."""
    labels = pd.DataFrame(index=pd.RangeIndex(len(frame)))
    for number, stage in enumerate(stages, 1):
        for part in _PARTS:
            labels[f"{part} {number}"] = _complete(frame, stage[part], part) if part in stage else 0
    return labels


def _complete(frame: pd.DataFrame, values: Any, part: str) -> Any:
    column = aligned(values, frame, part).reset_index(drop=True)
    if count := int(column.isna().sum()):
        raise ValueError(
            f"{part} is missing in {rows_phrase(count)}; fill it in, or drop those rows if "
            "they are no part of the sample"
        )
    return as_numbers(column, part) if part == "fpc" else column


def _count_cells(labels: pd.DataFrame) -> pd.Series:
    """The rows of each cell."""
    return labels.groupby(list(labels), observed=True, sort=False).size()


def _merge_cells(left: pd.Series, right: pd.Series) -> pd.Series:
    if not (len(left) and len(right)):
        return left if len(left) else right
    both = pd.concat([left, right])
    return both.groupby(level=list(both.index.names), observed=True, sort=False).sum()


def _by_row(
    frame: pd.DataFrame, stages: Sequence[Stage], cells: pd.Index, by_cell: Mapping[str, Array]
) -> dict[str, Array]:
    """Give each row the values of its cell."""
    cell = cells.get_indexer(pd.MultiIndex.from_frame(_labels(frame, stages)))
    return {key: values[cell] for key, values in by_cell.items()}


def _with_columns(part: pd.DataFrame, **design: Any) -> pd.DataFrame:
    return part.assign(**_by_row(part, **design))


def _linearisations(
    cells: pd.Series, stages: Sequence[Stage], lonely: str
) -> tuple[list[Linearisation], dict[str, Array]]:
    """Describe each stage, and number each cell's unit in it."""
    labels = cells.index.to_frame(index=False)
    designs, units = [], {}
    path: list[str] = []  # the columns that lead to a stratum or a unit, whose labels may repeat
    named: list[str] = []  # those of them that the user gave
    chances = np.ones(len(cells))
    for number, stage in enumerate(stages, 1):
        path.append(f"strata {number}")
        named += path[-1:] if "strata" in stage else []
        stratum, first_of_stratum = _numbered(labels, path)
        strata = _names(labels.iloc[first_of_stratum], named or path)
        path.append(f"psu {number}")
        named.append(path[-1])
        unit, first_of_unit = _numbered(labels, path)

        stratum_of_unit, of_rows = stratum[first_of_unit], "psu" not in stage
        sizes = np.bincount(stratum, cells) if of_rows else np.bincount(stratum_of_unit) * 1.0
        fpc = labels[f"fpc {number}"].to_numpy(dtype=float)
        fractions = _fractions(fpc, stratum, strata, sizes, number)
        reached = chances[first_of_stratum]
        designs.append(
            Linearisation(
                strata, sizes, fractions, stratum_of_unit, of_rows, lonely, number, reached
            )
        )
        units[unit_key(number)], chances = unit, designs[-1].chances[unit]
    return designs, units


def _numbered(labels: pd.DataFrame, columns: list[str]) -> tuple[Array, Array]:
    """Number the groups of cells that agree in these columns, and find the first cell of each."""
    numbers = labels.groupby(columns, observed=True, sort=False).ngroup().to_numpy()
    return numbers, np.unique(numbers, return_index=True)[1]


def _names(labels: pd.DataFrame, columns: list[str]) -> tuple[Any, ...]:
    """A label for each row of `labels`, which is a tuple if it takes several columns."""
    values = [labels[column].tolist() for column in columns]
    return tuple(values[0] if len(values) == 1 else zip(*values, strict=True))


def _fractions(
    stated: Array, stratum: Array, strata: tuple[Any, ...], sizes: Array, stage: int
) -> Array:
    """The share of each stratum's units that was sampled, from each cell's `fpc`."""
    name, units, place = ("fpc", "PSUs", "stratum")
    if stage > 1:
        name, units, place = (f"the fpc of stage {stage}", "units", "cluster")
    fpc = np.zeros(len(strata))
    fpc[stratum] = stated
    if varying := [strata[at] for at in np.unique(stratum[fpc[stratum] != stated])]:
        raise ValueError(
            f"{name} varies within {place} {listing(varying)}; give one value a {place}"
        )
    are_counts = (fpc > 1).any()
    if wrong := [strata[at] for at in np.flatnonzero(fpc < (sizes if are_counts else 0))]:
        raise ValueError(
            f"{name} is less than the {units} sampled in {place} {listing(wrong)}; give the number "
            f"of {units} in each {place}'s population, or in every row the share that was sampled"
        )
    return sizes / fpc if are_counts else fpc


def _inverse(chances: Array) -> Array:
    """The weights of rows that had these chances of being sampled."""
    if not chances.all():
        raise ValueError(
            "the weights do not follow from fpc, which lacks a stage or has a share of 0; give "
            "SurveyDesign the weights, or the population's size at every stage"
        )
    return 1 / chances
