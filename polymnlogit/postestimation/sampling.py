"""From the arguments `data`, `over` and `weights` to the rows of an average."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, rows_phrase, sentences
from polymnlogit.design.counterfactuals import design_of
from polymnlogit.execution.cluster import is_dask_frame
from polymnlogit.execution.rows import LocalRows, Rows
from polymnlogit.formula.evaluation import column_code, columns_in
from polymnlogit.formula.factor_values import FactorValues, evaluate
from polymnlogit.formula.factors import Expression
from polymnlogit.frames.columns import as_numbers, plain
from polymnlogit.frames.sources import GROUPS, aligned, gather
from polymnlogit.inference.fitted import Fitted
from polymnlogit.postestimation.samples import Points, Sample, categories
from polymnlogit.prediction.model import PredictionModel
from polymnlogit.prediction.new_rows import DEFAULT_OPTIONS, NewRows, RowOptions
from polymnlogit.prediction.tables import new_frame
from polymnlogit.training.data import DataInfo, TrainingData, encode

# More groups than this come from a measurement or an identifier, given by mistake.
MOST_GROUPS = 5_000


def sample_of(
    fitted: Fitted,
    data: Any = None,
    over: Any = None,
    weights: Any = None,
    options: RowOptions = DEFAULT_OPTIONS,
    argument: str = "data",
) -> Sample:
    """The training rows, or those of `data`, which messages call `argument`."""
    keys = [] if over is None else list(over) if isinstance(over, list | tuple) else [over]
    names = [
        key if isinstance(key, str) else str(getattr(key, "name", "") or "over") for key in keys
    ]
    if len(set(names)) < len(names):
        raise ValueError(
            f"over has the names {listing(names)}; give each column once, and a label for each "
            "row as a Series or an array"
        )
    wanted = [("over", key) for key in keys]
    if weights is not None and not isinstance(weights, Real):
        wanted.append(("weights", weights))
    if data is None:
        options.refuse_offset(argument)
        parts, table_size = _training_parts(fitted.data, wanted), None
        notes, cautions = list[str](), list[str]()
    else:
        table, cautions = _read_table(fitted, data, options, argument)
        parts, notes = _table_parts(table, wanted, argument, weights is None)
        table_size = len(table.frame)
        if options.outside == "clip":
            notes.append("Each variable is held within its range in the training rows.")
    if weights is not None:
        notes.append("The rows are weighted as `weights` says, in place of the fit's weights.")
    labelled = parts.map(partial(_weigh_and_label, names, weights)).cache()
    found, n_rows, unlabelled = labelled.map_reduce(_census)
    if not n_rows:
        raise ValueError("no row is left to average over; check weights and over")
    if unlabelled:
        cautions.append(f"No group has the {rows_phrase(unlabelled)} where over is missing.")
    groups = _distinct(pd.concat(found))[1] if names else pd.DataFrame(index=range(1))
    rows = labelled.map(partial(_renumber, groups)).cache()
    for name in names:
        codes, labels = pd.factorize(groups[name], sort=True)
        groups = groups.assign(**{name: categories(codes, labels)})
    return Sample(rows, groups, data is None, tuple(notes), tuple(cautions), table_size)


Part = tuple[Points, list[pd.Series]]  # rows, and the columns that were asked for
Wanted = list[tuple[str, Any]]  # an argument's name, and the column that it gives


def _training_parts(data: TrainingData, wanted: Wanted) -> Rows[Part]:
    """A row counts by its weights times the total of its targets, as its repeated rows would."""
    info = replace(data.info, design=design_of(data.info.design, ()))
    whole = data.whole
    if data.in_memory:
        (evaluated,) = whole.collect()
        columns = [_training_column(data, *pair) for pair in wanted]
        points = replace(_training_points(info, evaluated), positions=np.arange(len(evaluated)))
        return LocalRows([(points, columns)])
    keys = [key for _, key in wanted]
    others = [key for key in keys if not isinstance(key, str) or key not in info.design.predictors]
    if len(others) > 1 or not all(isinstance(key, str) for key in others):
        raise NotImplementedError(
            "with a Dask frame, over and weights must be names of columns, and at most one may "
            "be outside the formula; or pass a pandas table as data"
        )
    if others:
        if others[0] not in data.source.data.columns:
            raise ValueError(f"over or weights names {others[0]!r}, which is not in the data")
        assert data.with_groups is not None
        whole = data.with_groups(others[0])
    return whole.map(partial(_partition, info, [GROUPS if k in others else k for k in keys]))


def _partition(info: DataInfo, keys: list[Any], evaluated: FactorValues) -> Part:
    return _training_points(info, evaluated), [evaluated.frame[key] for key in keys]


def _training_points(info: DataInfo, evaluated: FactorValues) -> Points:
    block = encode(info, evaluated)
    ones = np.broadcast_to(1.0, len(evaluated))
    return Points(evaluated, ones if block.mass is None else block.mass, block.offset)


def _training_column(data: TrainingData, argument: str, key: Any) -> pd.Series:
    frame, source = data.frame, data.source.data
    if isinstance(key, str) and key in frame.columns:
        return frame[key]
    if isinstance(key, str) and key not in source.columns:
        raise ValueError(
            f"{argument} names {key!r}, which is not a column of the data ({listing(source)}). "
            "Results that were saved or pickled keep only the columns of their formula: give the "
            f"column itself as a Series, as in {argument}=df[{key!r}], or the rows as a table"
        )
    return aligned(key, source, argument).iloc[frame.index]


def _read_table(
    fitted: Fitted, table: Any, options: RowOptions, argument: str
) -> tuple[NewRows, list[str]]:
    """The rows, which must be complete, and what to warn of.

    Omitted columns are left to the averages, which know of any variables that they set.
    """
    if is_dask_frame(table):
        raise NotImplementedError(f"{argument} is a Dask frame; give a table that is in memory")
    if options.offset is not None and not fitted.info.offsets:
        raise ValueError(
            "the fit had no offset, so margins with one would not be those of this model; leave "
            "offset out, or fit with it"
        )
    frame, model = new_frame(fitted.info, table), PredictionModel.of(fitted, options)
    if not len(frame):
        raise ValueError(f"{argument} has no rows; give at least one")
    rows = model.reader.read(frame)
    if rows.n_incomplete:
        raise ValueError(
            f"{argument} has missing or undefined values in {rows_phrase(rows.n_incomplete)}; "
            "fill them in or drop those rows"
        )
    cautions = rows.cautions(argument)
    if rows.is_left_out.all():
        raise ValueError(
            f"no row is left to average over, with {' and '.join(cautions)}; give other rows, or "
            "use outside='clip' or unseen='average'"
        )
    return rows, sentences([*cautions, *model.extrapolation_cautions(rows)])


def _table_parts(
    table: NewRows, wanted: Wanted, argument: str, own_weights: bool
) -> tuple[Rows[Part], list[str]]:
    frame = table.frame
    weights, how = table_weights(table.info, frame) if own_weights else (np.ones(len(frame)), "")
    columns = [aligned(key, frame, name) for name, key in wanted]
    parts = []
    for batch in filter(len, table.batches):
        rows = batch.positions
        points = Points(
            batch.evaluated,
            weights[rows],
            batch.offsets,
            new_levels=batch.new_levels,
            positions=rows,
        )
        parts.append((points, [column.iloc[rows] for column in columns]))
    notes = [f"At the rows of {argument}{how}."]
    if any(batch.new_levels.averaged for batch in table.batches):
        notes.append("A row with a new level is averaged over the training levels.")
    return LocalRows(parts), notes


def table_weights(info: DataInfo, frame: pd.DataFrame) -> tuple[Array, str]:
    """The weights and the counts of the fit, as far as the table has them, and words for that."""
    names = [name for name in info.weight_columns if name in frame.columns]
    factors = [_checked(frame[name], f"column {name!r}") for name in names]
    words = [repr(name) for name in names]
    if (totals := _table_counts(info, frame)) is not None:
        factors.append(_checked(totals, f"the total of {info.outcome.name}"))
        words.append(f"the total of {info.outcome.name}")
    if factors:
        return np.prod(factors, axis=0), f", weighted by {' and '.join(words)}"
    unused = ", all alike: the table lacks the fit's weights" if info.weight_kinds else ""
    return np.ones(len(frame)), unused


def _table_counts(info: DataInfo, frame: pd.DataFrame) -> pd.Series | None:
    """The total of each row's targets, if the fit had targets and the table has their columns."""
    outcome = info.outcome
    # A file of release 1 has only the names of the targets.
    expressions = outcome.expressions or [
        Expression(str(name), column_code(name), "numbers", name) for name in outcome.classes
    ]
    columns = list(dict.fromkeys(name for q in expressions for name in columns_in(q.code)))
    if outcome.target_columns is None or not set(columns) <= set(frame.columns):
        return None
    counts = gather(frame, columns, {}).apply(plain)
    return pd.Series(sum(evaluate(q, info.design.scope, counts) for q in expressions))


def _checked(column: pd.Series, name: str) -> Array:
    weights = as_numbers(column, name)
    if wrong := int(np.count_nonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise ValueError(
            f"{name} is missing, negative or infinite in {rows_phrase(wrong)}; the weights of an "
            "average must be finite and at least 0. Correct them, or give weights=1 for equal ones"
        )
    return weights


Labelled = tuple[Points, pd.DataFrame, int]  # rows, their own groups, and how many are in none


def _weigh_and_label(names: list[Any], weights: Any, part: Part) -> Labelled:
    points, columns = part
    if weights is not None:
        given = (
            pd.Series(weights, range(len(points))) if len(columns) == len(names) else columns[-1]
        )
        points = replace(points, weights=_checked(given, "weights"))
    labels = pd.DataFrame(
        {name: column.array for name, column in zip(names, columns, strict=False)},
        index=range(len(points)),
    )
    counted = points.weights > 0
    kept = counted & labels.notna().all(axis=1).to_numpy() if names else counted
    if not kept.all():
        points, labels = points.take(np.flatnonzero(kept)), labels[kept]
    if names:
        numbers, labels = _distinct(labels)
        points = replace(points, groups=numbers)
    return points, labels, int(counted.sum() - kept.sum())


def _distinct(labels: pd.DataFrame) -> tuple[Array, pd.DataFrame]:
    """Each row's group, and the groups in the order of their labels."""
    numbers = labels.groupby(list(labels), observed=True).ngroup().to_numpy(dtype=np.intp)
    count = numbers.max(initial=-1) + 1
    if count > MOST_GROUPS:
        raise ValueError(
            f"over makes {count:,} groups, and the limit is {MOST_GROUPS:,}; cut a measurement "
            "into bands first, as with pandas.cut"
        )
    member = np.empty(count, dtype=np.intp)
    member[numbers] = np.arange(len(numbers))
    return numbers, labels.iloc[member].reset_index(drop=True)


def _census(labelled: Labelled) -> tuple[list[pd.DataFrame], int, int]:
    points, groups, unlabelled = labelled
    return [groups] if len(points) and len(groups.columns) else [], len(points), unlabelled


def _renumber(groups: pd.DataFrame, labelled: Labelled) -> Points:
    points, own, _ = labelled
    if points.groups is None or not len(points):
        return points
    numbers = pd.MultiIndex.from_frame(groups).get_indexer(pd.MultiIndex.from_frame(own))
    return replace(points, groups=numbers[points.groups])
