"""`predict` for rows that lie beyond the training rows, or have new levels."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from polymnlogit.common.arguments import one_of
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, warn
from polymnlogit.design.axes import Categorical, Variable
from polymnlogit.design.basis import Design
from polymnlogit.design.counterfactuals import with_columns
from polymnlogit.execution.cluster import is_dask_frame
from polymnlogit.formula.evaluation import called, columns_in
from polymnlogit.formula.factor_values import FactorValues
from polymnlogit.frames.columns import as_numbers
from polymnlogit.frames.sources import gather
from polymnlogit.inference import predicting
from polymnlogit.inference.fitted import AnyFitted
from polymnlogit.inference.logit import FittedLogit
from polymnlogit.inference.outputs import (
    Output,
    evaluate_rows,
    new_offsets,
    on_evaluated,
    softmax_outputs,
    spread,
)
from polymnlogit.numerics.features import take_rows
from polymnlogit.numerics.linear import slices
from polymnlogit.training.data import DataInfo

OUTSIDE, UNSEEN = ("extrapolate", "clip", "nan"), ("raise", "nan", "average")
# From this degree on, a curve can turn sharply just past the last training row.
_WILD_DEGREE = 3
# A probability that moves by more than this would change what a reader concludes.
_A_LOT = 0.1
# "average" predicts a row once for each combination of its new factors' levels.
_MOST_COMBINATIONS = 100_000
_SPLINE = "_spline_basis"


def predict_new_rows(
    fitted: AnyFitted, exog: Any, which: str, offset: Any, *, outside: str, unseen: str
) -> Any:
    """The results' `predict`."""
    rules = NewRows.of(fitted, outside, unseen, checked=not is_dask_frame(exog))
    return predicting.predict(fitted.model, rules.outputs, exog, which, offset, rules.output)


@dataclass(frozen=True)
class NewRows:
    """A fit's outputs under the user's rules for new rows. It can go to Dask's workers."""

    info: DataInfo
    outputs: Mapping[str, Output]
    outside: str
    unseen: str
    shrunk: dict[int, Array]  # as `Penalty.shrunk_factors` gives them
    coefficients: Array | None  # the features', if any factor is shrunk
    check: Callable[[Any, Any], None] | None  # `Fitted.check_new_rows`

    @staticmethod
    def of(fitted: AnyFitted, outside: str, unseen: str, *, checked: bool = True) -> NewRows:
        if outside in ("clip", "nan") and fitted.info.design.is_sparse:
            raise NotImplementedError(
                f"outside={outside!r} needs each column's range, which a model of a sparse matrix "
                "does not keep; fit exog.toarray()"
            )
        shrunk, coefficients = {}, None
        if isinstance(fitted, FittedLogit):
            shrunk = fitted.record.penalty.shrunk_factors(fitted.info.design)
            coefficients = fitted.coefficients if shrunk else None
        return NewRows(
            fitted.info,
            fitted.outputs,
            one_of(outside, "outside", OUTSIDE),
            one_of(unseen, "unseen", UNSEEN),
            shrunk,
            coefficients,
            fitted.check_new_rows if checked else None,
        )

    def output(self, name: str, frame: pd.DataFrame, offset: Any) -> Array:
        """The output of this name, as (rows, columns)."""
        design, offsets = self.info.design, new_offsets(self.info, frame, offset)
        if self.outside == "extrapolate":
            values = self._at_any_level(name, frame, offsets, self.check)
            self._warn_of_wild_curves(frame, offsets, values if name == "log" else None)
            return values
        used = gather(frame, list(design.predictors), {}, copy=False)
        inside, beyond = _clipped(design, used, design.predictors)
        if self.outside == "clip":
            return self._at_any_level(name, inside, offsets, self.check)
        rows = np.flatnonzero(~_any(beyond.values(), len(frame)))
        values = self._at_any_level(name, inside.iloc[rows], take_rows(offsets, rows), self.check)
        return spread(values, rows, len(frame))

    def _warn_of_wild_curves(
        self, frame: pd.DataFrame, offsets: Array | None, logs: Array | None
    ) -> None:
        if not (wild := _wild_columns(self.info.design)) or not len(frame):
            return
        inside, beyond = _clipped(self.info.design, frame, wild)
        if not beyond:
            return
        rows = np.flatnonzero(_any(beyond.values(), len(frame)))
        offsets = take_rows(offsets, rows)
        free = self._at_any_level("log", frame.iloc[rows], offsets) if logs is None else logs[rows]
        held = self._at_any_level("log", inside.iloc[rows], offsets)
        moved = rows[(np.abs(np.exp(free) - np.exp(held)) > _A_LOT).any(axis=1)]
        # The text holds no count, so that Python shows it once for a loop over many batches.
        if names := [name for name, where in beyond.items() if where[moved].any()]:
            warn(
                f"some rows lie beyond the training range of {listing(names)}, where a term of "
                f"degree {_WILD_DEGREE} or more moves their probabilities by over {_A_LOT}. "
                "outside='clip' holds them at the edge of the range, and outside='nan' gives NaN"
            )

    def _at_any_level(
        self,
        name: str,
        frame: pd.DataFrame,
        offsets: Array | None,
        check: Callable[[Any, Any], None] | None = None,
    ) -> Array:
        evaluated, rows = evaluate_rows(self.info.design, frame)
        offsets, new = take_rows(offsets, rows), self._new_levels(evaluated)
        if check is not None:
            known = frame.iloc[rows[~_any(new.values(), len(rows))]] if new else frame
            check(known, {self.info.outcome.classes[at]: 0 for at in self.info.offsets})
        if not new:
            values = on_evaluated(self.info, self.outputs[name].function, evaluated, offsets)
            return spread(values, rows, len(frame))
        values = np.full((len(frame), len(self.outputs[name].columns)), np.nan)
        patterns, kinds = np.unique(list(new.values()), axis=1, return_inverse=True)
        for kind, pattern in enumerate(patterns.T):
            axes = [axis for axis, is_new in zip(new, pattern, strict=True) if is_new]
            if not axes or self.unseen != "nan":
                alike = np.flatnonzero(kinds == kind)
                values[rows[alike]] = self._averaged(name, axes, evaluated, offsets, alike)
        return values

    def _new_levels(self, evaluated: FactorValues) -> dict[int, Array]:
        """By axis, the rows whose level is new. One that must be refused is left to be."""
        found = {}
        for at, axis in enumerate(self.info.design.axes if len(evaluated) else ()):
            if isinstance(axis, Categorical) and (self.unseen != "raise" or at in self.shrunk):
                found[at] = _is_new(axis, evaluated.values[axis.key])
        return {at: is_new for at, is_new in found.items() if is_new.any()}

    def _averaged(
        self, name: str, new: list[int], evaluated: FactorValues, offsets: Array | None, rows: Array
    ) -> Array:
        """The output on rows whose levels are new on these axes.

        Probabilities are averaged, not exponents: a level without some class has no finite one.
        """
        design, function = self.info.design, self.outputs[name].function
        axes: list[Any] = [design.axes[at] for at in new]
        shares = [[1.0] if at in self.shrunk else a.shares for at, a in zip(new, axes, strict=True)]
        if effects := {at: self.shrunk[at] for at in new if at in self.shrunk}:
            assert self.coefficients is not None
            coefficients = _without_effects(design, self.coefficients, effects)
            function = softmax_outputs(coefficients, self.info.outcome.index)[name].function
        count = math.prod(map(len, shares))
        _check_average(name, count, [axis.name for axis in axes])
        codes = np.indices(list(map(len, shares))).reshape(len(axes), count)
        weights = math.prod(
            (np.take(share, code) for share, code in zip(shares, codes, strict=True)),
            start=np.ones(count),
        )
        found = []
        for stretch in slices(len(rows), count * len(design.axes)):
            repeated = np.repeat(rows[stretch], count)
            values = {key: column[repeated] for key, column in evaluated.values.items()}
            for axis, code in zip(axes, codes, strict=True):
                levels = pd.Index(axis.levels, tupleize_cols=False)
                values[axis.key] = pd.Categorical.from_codes(np.resize(code, len(repeated)), levels)
            copies = FactorValues(values, evaluated.whole, range(len(repeated)))
            outputs = on_evaluated(self.info, function, copies, take_rows(offsets, repeated))
            outputs = outputs.reshape(-1, count, outputs.shape[1])
            in_logs = name == "log"
            found.append(logsumexp(outputs, 1, weights[:, None]) if in_logs else weights @ outputs)
        return np.concatenate(found)


def _is_new(axis: Categorical, values: pd.Categorical) -> Array:
    """Whether each value is a new level, and not a known one that has come in another type."""
    levels = set(axis.levels)
    used = values.categories[np.unique(values.codes)].tolist()
    if not (strange := [label for label in used if label not in levels]):
        return np.zeros(len(values), dtype=bool)
    spellings = {(isinstance(level, str), _spelling(level)): level for level in levels}
    for label in strange:
        if (other := (not isinstance(label, str), _spelling(label))) in spellings:
            raise ValueError(
                f"{axis.name} has the level {label!r} where the fit had {spellings[other]!r}; "
                "give the column the type that it had in the fit"
            )
    # `level_codes` matches a fraction that has been through float32.
    new = {x for x in strange if not (isinstance(x, float) and (False, _spelling(x)) in spellings)}
    return np.array([label in new for label in values.categories.tolist()])[values.codes]


def _spelling(label: Any) -> float | str:
    """What 7 and "007" have in common, or a date and its text, or a fraction and its float32."""
    try:
        number = float(label)
    except (TypeError, ValueError):
        return str(label).removesuffix(" 00:00:00")
    return float(np.float32(number)) if number % 1 else number


def _check_average(name: str, count: int, factors: list[str]) -> None:
    if count > _MOST_COMBINATIONS:
        raise ValueError(
            f"some rows have new levels of all of {listing(factors)}, and would be averaged over "
            f"{count:,} combinations; the limit is {_MOST_COMBINATIONS:,}. Pass unseen='nan', or "
            "fit with penalty='smooth' and shrink those factors"
        )
    if count > 1 and name == "linear":
        raise ValueError(
            f"unseen='average' averages probabilities over the levels of {listing(factors)}, so "
            "those rows have no exponents; use which='log'"
        )


def _without_effects(design: Design, coefficients: Array, effects: Mapping[int, Array]) -> Array:
    """Coefficients under which the first level of each of these axes has the effect zero."""
    place = {feature: at for at, feature in enumerate(design.features)}
    coefficients = coefficients.copy()
    for axis, weights in effects.items():
        for at, feature in enumerate(design.features):
            if level := dict(feature).get(axis):
                rest = tuple(pair for pair in feature if pair[0] != axis)
                coefficients[:, place[rest]] += weights[level] * coefficients[:, at]
    return coefficients


def _wild_columns(design: Design) -> list[Any]:
    """The columns of the data that enter a term of high degree, or a spline of one."""
    wild: set[int] = set()
    if max(design.total_degrees) >= _WILD_DEGREE:
        for feature, degree in zip(design.features, design.total_degrees, strict=True):
            wild.update(axis for axis, _ in feature if degree >= _WILD_DEGREE)
    expressions = {
        axis.expression.code: axis.expression
        for at, axis in enumerate(design.axes)
        if isinstance(axis, Variable)
        and (at in wild or _spline_degree(axis.expression.code) >= _WILD_DEGREE)
    }
    used = (
        columns_in(code) if expression.column is None else [expression.column]
        for code, expression in expressions.items()
    )
    return list(dict.fromkeys(name for names in used for name in names))


def _spline_degree(code: str) -> int:
    """`bs` is kept as `_spline_basis(x, *(knots, degree, include_intercept))`."""
    nodes: Any = ast.walk(ast.parse(code)) if _SPLINE in code else ()
    learned = (ast.literal_eval(node.args[1].value) for node in nodes if called(node) == _SPLINE)
    return max((degree for _, degree, _ in learned), default=0)


def _clipped(
    design: Design, frame: pd.DataFrame, names: Iterable[Any]
) -> tuple[pd.DataFrame, dict[Any, Array]]:
    """The rows with these columns held within their training ranges, and who was beyond each."""
    beyond, held = {}, {}
    for name in names:
        predictor = design.predictors[name]
        if (where := replace(design, predictors={name: predictor}).outside(frame)).any():
            numbers = as_numbers(frame[name], f"column {name!r}")
            beyond[name], held[name] = where, np.clip(numbers, predictor.low, predictor.high)
    if not held:
        return frame, beyond
    used = gather(frame, list(design.predictors), {}, copy=False)
    clipped = with_columns(design, FactorValues({}, used, range(len(used))), held, axes=()).frame
    # A comparison in the formula sees a float32 in its own precision.
    kept = {name: used[name].dtype for name in held if used[name].dtype == np.float32}
    return clipped.astype(kept), beyond


def _any(masks: Iterable[Array], size: int) -> Array:
    return np.any([np.zeros(size, dtype=bool), *masks], axis=0)
