"""Several imputations of one table as training data, with one design learned from them all."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.messages import rows_phrase, warn
from polymnlogit.design.column_stats import column_stats
from polymnlogit.execution.cluster import is_dask_frame
from polymnlogit.execution.rows import LocalRows, Rows
from polymnlogit.frames.columns import as_frame
from polymnlogit.frames.sources import Dropped, Source
from polymnlogit.training.data import TrainingData
from polymnlogit.training.inputs import ModelInputs
from polymnlogit.training.preparation import prepare
from polymnlogit.training.survey_structure import Linearisation, ReplicateWeights


class _Stack(Source):
    """The tables one under another. Row r of table i has the position i × `n_rows` + r."""

    def __init__(self, tables: Sequence[ModelInputs]) -> None:
        super().__init__(tables[0].source.data)
        self._tables = tables

    def frames(self, columns: Sequence[Any], extras: Mapping[str, Any]) -> Rows[pd.DataFrame]:
        parts = []
        for at, table in enumerate(self._tables):
            (frame,) = table.source.frames(columns, table.extras).collect()
            parts.append(frame.set_axis(frame.index + at * len(self.data)))
        return LocalRows([pd.concat(parts)])


def read_imputations(frames: Any) -> list[pd.DataFrame]:
    """The argument `frames`, checked."""
    if hasattr(frames, "next_sample"):
        raise TypeError(
            "frames is a MICEData, which imputes without end; give a list of its tables, as in "
            "[imputer.next_sample().copy() for _ in range(20)]"
        )
    if hasattr(frames, "columns") or not isinstance(frames, Iterable):
        raise TypeError(
            "frames must be a list of tables, one for each imputation; from a long table, take "
            "[part for _, part in long.groupby('imputation')]"
        )
    given = list(frames.values() if isinstance(frames, Mapping) else frames)
    if any(map(is_dask_frame, given)):
        raise NotImplementedError("fit_imputed is not available for Dask frames")
    tables = [as_frame(table, f"frames[{at}]") for at, table in enumerate(given)]
    if len(tables) < 2:
        raise ValueError(f"frames has {len(tables)} table(s); pooling needs at least two")
    for at, table in enumerate(tables):
        if len(table) != len(tables[0]):
            raise ValueError(
                f"frames[{at}] has {rows_phrase(len(table))}, and frames[0] {len(tables[0]):,}; "
                "each must be a completed copy of the same table"
            )
    return tables


def prepare_imputations(
    tables: Sequence[ModelInputs], survey: Linearisation | ReplicateWeights | None
) -> TrainingData:
    """The first table's rows, which hold those of the others."""
    stacked = prepare(replace(tables[0], source=_Stack(tables))).with_info(survey=survey)
    first, *others = (
        _one_table(stacked, at, table.source, len(tables)) for at, table in enumerate(tables)
    )
    first.other_imputations = tuple(others)
    _check_repeats([first, *others])
    return first


def _check_repeats(tables: Sequence[TrainingData]) -> None:
    """Warn if the model sees the same rows in every table, which leaves no variance between."""
    first, *others = (table.frame for table in tables)
    if all(first.equals(frame) for frame in others):
        warn(
            f"the {len(tables)} imputations are the same in all that the model uses, so the errors "
            "make no allowance for imputing. If values were imputed there, draw them at random, "
            "and copy each table: statsmodels' next_sample() returns one frame again and again"
        )


def _one_table(stacked: TrainingData, position: int, source: Source, m: int) -> TrainingData:
    (whole,), size = stacked.whole.collect(), len(source.data)
    own = whole.where(np.asarray(whole.frame.index // size == position))
    if not len(own):
        raise ValueError(f"frames[{position}] has no rows to fit; check subset and missing values")
    own = replace(own, whole=own.whole.set_axis(own.whole.index % size))
    stats = column_stats(own)
    dropped = _average(stacked.info.dropped, m)
    info = replace(
        stacked.info,
        n_rows=stats.n_rows,
        nobs=stats.nobs,
        dropped=dropped,
        n_forced=math.ceil(stacked.info.n_forced / m),
    )
    return TrainingData(info, LocalRows([own]), source)


def _average(dropped: Dropped, m: int) -> Dropped:
    """For one table, rounded up so that no loss goes unreported."""

    def each(counts: tuple[tuple[str, int], ...]) -> tuple[tuple[str, int], ...]:
        return tuple((name, math.ceil(count / m)) for name, count in counts)

    return Dropped(
        math.ceil(dropped.missing / m),
        math.ceil(dropped.weightless / m),
        each(dropped.missing_by_column),
        each(dropped.undefined_by_term),
    )
