"""Rows' outcomes beside their predicted probabilities, and groups of such rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.proportion import proportion_confint

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, rows_phrase, warn
from polymnlogit.execution.cluster import is_dask_frame
from polymnlogit.formula.evaluation import column_code, columns_in
from polymnlogit.formula.factor_values import FactorValues, ValueKey
from polymnlogit.formula.factors import Expression
from polymnlogit.frames.sources import FREQUENCIES, OUTCOME, WEIGHTS, aligned, complete_rows, gather
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.blocks import Block
from polymnlogit.prediction.model import PredictionModel
from polymnlogit.prediction.new_rows import RowOptions
from polymnlogit.prediction.tables import new_frame
from polymnlogit.training.data import DataInfo
from polymnlogit.training.outcome import Outcome
from polymnlogit.training.reading import Reader

# Equal rows can get log probabilities that differ by this share, through the order of sums.
_TIED = 1e-10


@dataclass(frozen=True)
class Observed:
    """The matrices are (rows, classes)."""

    positions: Array  # among the rows that were given
    logs: Array  # of the probabilities
    counts: Array  # the targets times all the weights
    frequencies: Array  # how many rows each stands for
    is_weighted: bool  # whether sampling weights make the counts less precise than their size

    @property
    def expected(self) -> Array:
        return np.exp(self.logs) * self.counts.sum(axis=1, keepdims=True)

    def scores(self) -> pd.Series:
        """The individuals' mean log loss, Brier score and accuracy."""
        shares, probabilities = self.counts / self.counts.sum(), np.exp(self.logs)
        squares = 1 - 2 * probabilities + (probabilities**2).sum(axis=1, keepdims=True)
        scores = {
            "log_loss": -(shares * np.where(shares > 0, self.logs, 0)).sum(),
            "brier": (shares * squares).sum(),
            "accuracy": shares[np.arange(len(shares)), self.logs.argmax(axis=1)].sum(),
        }
        return pd.Series(scores)

    def groups(self, cls: int, count: int) -> Array:
        """Each row's group, by falling probability of a class. Ties stay together.

        With no more distinct probabilities than groups, each is a group.
        """
        order = np.argsort(-self.logs[:, cls])
        logs = self.logs[order, cls]
        ties = np.cumsum(np.append(False, logs[1:] < logs[:-1] * (1 + _TIED)))
        sizes = np.bincount(ties, self.counts.sum(axis=1)[order])
        if len(sizes) > count:
            before = (np.cumsum(sizes) - sizes) / sizes.sum()
            places = np.minimum(np.floor(count * before + _TIED), count - 1)
            ties = np.unique(places, return_inverse=True)[1][ties]
        return ties[np.argsort(order)]

    def reliability(self, cls: int, count: int) -> pd.DataFrame:
        """By group, a class's mean probability, and its share with Wilson's 95% interval."""
        total = partial(np.bincount, self.groups(cls, count))
        masses = self.counts.sum(axis=1)
        sizes = total(masses)
        shares = np.minimum(total(self.counts[:, cls]) / sizes, 1)
        # Kish's effective size
        trials = sizes**2 / total(masses**2 / self.frequencies) if self.is_weighted else sizes
        lower, upper = proportion_confint(shares * trials, trials, method="wilson")
        predicted = total(masses * np.exp(self.logs[:, cls])) / sizes
        columns = {"predicted": predicted, "observed": shares, "lower": lower, "upper": upper}
        return pd.DataFrame(columns)


def training_rows(fitted: Fitted) -> Observed:
    """Those that have an outcome."""
    data, size = fitted.data, len(fitted.info.outcome.classes)
    data.require_memory("A comparison of observed and expected counts")
    outcomes = data.by_row(partial(_counts_and_frequencies, size))
    labelled = np.flatnonzero(outcomes[:, :size].any(axis=1))
    logs, outcomes = data.by_row(fitted.log_probabilities)[labelled], outcomes[labelled]
    counts, frequencies = outcomes[:, :size], outcomes[:, size]
    return Observed(labelled, logs, counts, frequencies, fitted.info.has_sampling_weights)


def _counts_and_frequencies(size: int, block: Block) -> Array:
    frequencies = np.ones(len(block)) if block.frequencies is None else block.frequencies
    return np.vstack([block.weighted(block.targets(size)), frequencies])


def new_rows(fitted: Fitted, data: Any, options: RowOptions) -> Observed:
    """The rows of a table that have an outcome and a prediction. Warnings count the others."""
    info, model = fitted.info, PredictionModel.of(fitted, options)
    frame, expressions = _as_table(info, data), _outcome_expressions(info)
    columns = list(dict.fromkeys(name for q in expressions for name in columns_in(q.code)))
    if absent := [name for name in columns if name not in frame.columns]:
        raise ValueError(f"data lacks the outcome, {listing(absent)}; add it, or use predict")
    weights = _weight_columns(info, frame)
    reader = Reader(info.design.scope, (), expressions, tuple(weights), ())
    values, dropped = reader.read(*complete_rows(gather(frame, columns, weights)))
    rows, positions = model.reader.read(frame), values.frame.index.to_numpy()
    logs = model.output("log", rows)[positions]
    known = ~np.isnan(logs).any(axis=1)
    cautions = rows.cautions("data", among=positions)
    if not known.any():
        raise ValueError(
            "; ".join(
                [
                    "data has no complete row",
                    *cautions,
                    "each needs its outcome and all the predictors",
                ]
            )
        )
    if incomplete := dropped.missing + int(np.sum(~known & ~rows.is_left_out[positions])):
        cautions.append(f"{rows_phrase(incomplete)} of data left out for missing values")
    for caution in cautions:
        warn(caution)
    factors = {key: values.values[ValueKey(key, False)] for key in weights}
    counts = (
        _targets(info.outcome, values)
        * np.prod([np.ones(len(logs)), *factors.values()], axis=0)[:, None]
    )
    frequencies = factors.get(FREQUENCIES, np.ones(len(logs)))
    return Observed(
        positions[known], logs[known], counts[known], frequencies[known], WEIGHTS in weights
    )


def _targets(outcome: Outcome, values: FactorValues) -> Array:
    encoded = outcome.encode(values)
    if outcome.target_columns is None:
        return np.eye(len(outcome.classes))[encoded]
    if np.count_nonzero(values.values[ValueKey(OUTCOME, False)]) > np.count_nonzero(encoded):
        raise ValueError(
            f"data has counts of {listing(outcome.dropped)}, which the fit never saw; leave those "
            "rows out"
        )
    return encoded.T


def _outcome_expressions(info: DataInfo) -> tuple[Expression, ...]:
    outcome = info.outcome
    if outcome.expressions:
        return outcome.expressions
    # An older file keeps only the names, which serve if they are those of columns.
    if outcome.target_columns is None:
        return (Expression(outcome.name, column_code(outcome.name), "labels", outcome.name),)
    return tuple(Expression(n, column_code(n), "numbers", n) for n in outcome.name.split(" + "))


def _as_table(info: DataInfo, data: Any) -> pd.DataFrame:
    if is_dask_frame(data):
        raise NotImplementedError("data cannot be a Dask frame here; compute it, or a sample of it")
    if info.formula is not None:
        return new_frame(info, data)
    if not (isinstance(data, tuple) and len(data) == 2):
        raise TypeError("for a model made from arrays, data must be the pair (endog, exog)")
    endog, frame = data[0], new_frame(info, data[1]).copy(deep=False)
    names = [expression.column for expression in _outcome_expressions(info)]
    if len(names) == 1:
        endog = {names[0]: endog}
    elif not isinstance(endog, pd.DataFrame):
        endog = {
            name: column.to_numpy() for name, column in pd.DataFrame(endog, columns=names).items()
        }
    for name, column in endog.items():
        frame[name] = aligned(column, frame, "endog").array
    return frame


def _weight_columns(info: DataInfo, frame: pd.DataFrame) -> dict[str, Any]:
    """The fit's columns of weights that the table has too, by their reserved names."""
    named = dict(zip(info.weight_kinds, info.weight_columns, strict=False))
    found = {kind: name for kind, name in named.items() if name is not None and name in frame}
    if lacking := [kind for kind in info.weight_kinds if kind not in found]:
        remedy = "give the model a column's name, and data that column"
        if info.survey is not None:
            remedy = (
                "name a column in SurveyDesign(weights=), even if they follow from fpc, and give "
                "data that column"
            )
        warn(
            f"the fit had {listing(lacking)}, but data has no column for them, so its rows count "
            f"equally; to weight them, {remedy}"
        )
    return {f"<{kind}>": name for kind, name in found.items()}
