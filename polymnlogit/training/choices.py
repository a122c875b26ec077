"""The arguments `varying` and `available`, and what the rows of a choice model must satisfy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, rows_phrase, warn
from polymnlogit.design.alternatives import Alternatives
from polymnlogit.design.basis import Predictor
from polymnlogit.design.column_stats import individual_weights
from polymnlogit.execution.rows import Rows
from polymnlogit.formula.evaluation import bare_column, column_code, columns_in
from polymnlogit.formula.factor_values import FactorValues, ValueKey
from polymnlogit.formula.factors import Expression
from polymnlogit.frames.sources import Source, offset_key
from polymnlogit.frames.widen import AVAILABLE, ROW_NUMBERS
from polymnlogit.training.inputs import ModelInputs
from polymnlogit.training.outcome import Outcome, find_label
from polymnlogit.training.reading import DataScan, levels_in

# How a variable's columns are named: a pattern such as "price_{}", or a column for each class.
Spelling = str | Mapping[Any, Any]


def read_varying(varying: Any) -> dict[str, Spelling]:
    """The argument `varying`, as the spelling of each variable."""
    if varying is None:
        return {}
    if isinstance(varying, Mapping):
        given = dict(varying)
    else:
        names = list(varying) if pd.api.types.is_list_like(varying) else [varying]
        given = dict(zip(names, names, strict=True))
    if not all(isinstance(name, str) for name in given):
        raise TypeError(f"varying is {varying!r}; give the variables' names, as in ['price']")
    return {name: _spelling(value, "varying") for name, value in given.items()}


def _spelling(given: Any, argument: str) -> Spelling:
    if isinstance(given, str):
        return given if "{}" in given else given + "_{}"
    if not isinstance(given, Mapping):
        raise TypeError(
            f"{argument} has {given!r}; give the start of the columns' names, a pattern such as "
            "'price.{}', or a dict from each class to its column"
        )
    return given


def with_alternatives(
    varying: Mapping[str, Spelling], available: Any, inputs: ModelInputs
) -> ModelInputs:
    """Find each class's columns. Without `varying` and `available` the inputs stay as they are."""
    if not varying and available is None:
        return inputs
    if inputs.is_sparse:
        raise TypeError("varying and available need named columns; give exog as a DataFrame")
    offered = None if available is None else _spelling(available, "available")
    spellings = [*varying.values(), *([] if offered is None else [offered])]
    present = set(inputs.source.data.columns)
    classes = _classes(inputs, spellings, present)
    present |= _spread_constants(inputs.source, varying, classes, present)
    alternatives = Alternatives(
        classes,
        {name: _columns(each, classes, present, "varying") for name, each in varying.items()},
        () if offered is None else _columns(offered, classes, present, "available"),
    )
    if inputs.formula is None:
        inputs = _with_varying_terms(inputs, alternatives)
    _check_names(inputs, alternatives)
    if available is None:
        _warn_of_unused_availability(inputs.source, classes)
    used = {name: names for name, names in alternatives.varying.items() if name in inputs.columns}
    return replace(
        inputs, alternatives=replace(alternatives, varying=used), in_every_class=not varying
    )


def _classes(inputs: ModelInputs, spellings: list[Spelling], present: set[Any]) -> tuple[Any, ...]:
    """The alternatives. One that nobody chose still competes, so it counts if it is declared."""
    if len(inputs.outcome) > 1:
        return tuple(bare_column(code) or name for name, code in inputs.outcome.items())
    ((name, code),) = inputs.outcome.items()
    code = code[2:-1] if code.startswith("C(") else code
    frames = inputs.source.without_subset().frames(columns_in(code), {})
    expression = Expression(name, code, "labels", bare_column(code))
    classes = list(levels_in(expression, inputs.scope, frames))
    for spelling in (each for each in spellings if not isinstance(each, str)):
        classes += [label for label in spelling if find_label(label, classes) is None]
    if len(classes) < 2:
        raise ValueError(
            f"outcome {name!r} has {len(classes)} class(es), and a choice needs two. Make it a "
            "Categorical whose categories are all the alternatives, as polymnlogit.widen does"
        )
    patterns = [each for each in spellings if isinstance(each, str)]
    if patterns and (unchosen := _other_labels(patterns, classes, present)):
        warn(
            f"the table has columns for {listing(unchosen)}, which outcome {name!r} never is, so "
            "they are left out. If they are alternatives, make the outcome a Categorical with "
            "them among its categories"
        )
    return tuple(classes)


def _spread_constants(
    source: Source, varying: Mapping[str, Spelling], classes: Sequence[Any], present: set[Any]
) -> set[Any]:
    """Copy for each class a variable that `widen` left whole, as it is equal across them.

    The fit then names and omits it. Returns the new columns' names.
    """
    copies: dict[str, Any] = {}
    for name, spelling in varying.items():
        if spelling == f"{name}_{{}}" and name in present and source.in_memory:
            columns = [_spelled(f"{name}_{{}}", label, present) for label in classes]
            if present.isdisjoint(columns):
                copies |= dict.fromkeys(columns, name)
    if copies:
        source.add_columns(copies)
    return set(copies)


def _spelled(pattern: str, label: Any, present: set[Any]) -> str:
    """A class's column. The label 1.0, of a column with missing values, finds `price_1`."""
    name = pattern.replace("{}", str(label))
    if name not in present and isinstance(label, float) and label.is_integer():
        return pattern.replace("{}", str(int(label)))
    return name


def _other_labels(patterns: list[str], classes: Sequence[Any], present: set[Any]) -> list[str]:
    """The labels that have a column in every pattern, but are no class."""
    start, _, end = patterns[0].partition("{}")
    others = present - {_spelled(each, label, present) for each in patterns for label in classes}
    labels = [
        name.removeprefix(start).removesuffix(end)
        for name in others
        if isinstance(name, str) and name.startswith(start) and name.endswith(end)
    ]
    return sorted(x for x in labels if all(_spelled(p, x, present) in others for p in patterns))


def _columns(
    spelling: Spelling, classes: Sequence[Any], present: set[Any], argument: str
) -> tuple[Any, ...]:
    """The column of each class. A class that a dict of `available` leaves out has None."""
    names: list[Any]
    if isinstance(spelling, str):
        names = [_spelled(spelling, label, present) for label in classes]
    else:
        by_position = {find_label(label, classes): name for label, name in spelling.items()}
        if None in by_position or not spelling:
            raise ValueError(f"{argument} must have classes as its keys: {listing(classes)}")
        names = [by_position.get(at) for at in range(len(classes))]
    for label, name in zip(classes, names, strict=True):
        if name is None and argument == "available":
            continue
        if not pd.api.types.is_hashable(name) or name not in present:
            which = "a column" if name is None else f"the column {name!r}"
            raise ValueError(
                f"{argument} needs {which} for class {label!r}, and the data have none. Add it, "
                "give the columns' names in a dict, or drop that class from the outcome"
            )
    return tuple(names)


def _with_varying_terms(inputs: ModelInputs, alternatives: Alternatives) -> ModelInputs:
    """Without a formula each column is a term. Make one term of each variable's columns."""
    variables = {c: name for name, columns in alternatives.varying.items() for c in columns}
    terms, codes = [], {}
    for term in inputs.right_sides[0]:
        column = bare_column(inputs.codes[term[0]]) if term else None
        if not term:
            terms.append(term)
        elif column not in alternatives.switches:
            name = variables.get(column, column)
            codes[f"`{name}`"] = column_code(name)
            terms.append((f"`{name}`",))
    if inputs.intercept in (*variables, *alternatives.switches):
        raise ValueError(
            f"column {inputs.intercept!r} is all ones, and would be taken for the intercept; put "
            "a column of ones first, or use from_formula"
        )
    return replace(inputs, codes=codes, right_sides=(tuple(dict.fromkeys(terms)),))


def _check_names(inputs: ModelInputs, alternatives: Alternatives) -> None:
    counts = Counter([*alternatives.columns_for(alternatives.varying), *alternatives.switches])
    if twice := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"varying names the column {listing(twice)} twice; copy it first")
    if direct := [name for name in inputs.columns if name in counts]:
        raise ValueError(
            f"the formula has {listing(direct)}, which varying or available takes for one class. "
            "Write the variable's own name; specific= gives it a coefficient for each class"
        )
    if alternatives.varying and find_label("all", alternatives.classes) is not None:
        raise ValueError("a class is called 'all', as the shared coefficients are; rename it")


def _warn_of_unused_availability(source: Source, classes: Sequence[Any]) -> None:
    """`widen` always writes these columns, and a fit that overlooks them loses the smaller sets."""
    present = set(source.data.columns)
    names = [_spelled(f"{AVAILABLE}_{{}}", label, present) for label in classes]
    if source.in_memory and present.issuperset(names) and source.data[names].eq(0).any(axis=None):
        warn(
            f"the columns {listing(names, 3)} say that some classes are not on offer, but the "
            "model takes all to be, and leaves out the cases that lack a class's values. Pass "
            f"available={AVAILABLE!r}, or drop those columns"
        )


def check_unlabelled(source: Source, outcome: Any, by_class: Sequence[str]) -> None:
    """Refuse terms with a coefficient for each class, if the classes are only `widen`'s numbers."""
    dtype = source.data.dtypes.get(outcome)
    if by_class and isinstance(dtype, pd.CategoricalDtype) and dtype.categories.name == ROW_NUMBERS:
        raise ValueError(
            f"{listing(by_class)} would have a coefficient for each class, but the classes of "
            f"{outcome!r} only number each case's rows, in whatever order they came. Start the "
            "formula with '0 +', and list each variable in varying=. If the order has a meaning, "
            "give widen a column of positions as alternative="
        )


def filled_rows(inputs: ModelInputs, given: Rows[pd.DataFrame]) -> Rows[pd.DataFrame]:
    """The frames with stand-ins for the values, and offsets, of classes that are not available."""
    if inputs.alternatives is None or not inputs.alternatives.available:
        return given
    return given.map(partial(_filled, inputs.alternatives, inputs.offset_classes)).cache()


def _filled(
    alternatives: Alternatives, offset_classes: Sequence[Any], frame: pd.DataFrame
) -> pd.DataFrame:
    frame = alternatives.filled(frame)
    available = alternatives.availability(frame)
    for at, label in enumerate(offset_classes):
        if (cls := find_label(label, alternatives.classes)) is not None:
            frame[offset_key(at)] = frame[offset_key(at)].where(available[cls], 0)
    return frame


def pooled_scan(scan: DataScan, copies: Mapping[Expression, Sequence[Expression]]) -> DataScan:
    """The scan with each varying expression too, as found in all the classes' `copies` together."""
    found, text, dates, float32 = dict(scan.stats.found), {*scan.text}, set(), set()
    for expression, each in copies.items() if scan.stats.n_rows else ():
        kinds = {scan.has_labels(copy): copy for copy in each}
        if len(kinds) > 1:
            raise ValueError(
                f"{kinds[True].described} holds categories, but {kinds[False].described} numbers; "
                "a varying variable must be of one kind in all classes"
            )
        (has_labels,) = kinds
        parts = (found[ValueKey(copy.code, has_labels)] for copy in each)
        found[ValueKey(expression.code, has_labels)] = reduce(add, parts)
        if has_labels:
            text.add(expression.code)
        if any(copy.column in scan.dates for copy in each):
            dates.add(expression.column)
        if any(copy.column in scan.float32 for copy in each):
            float32.add(expression.column)
    return replace(
        scan,
        stats=replace(scan.stats, found=found),
        text=frozenset(text),
        dates=scan.dates | dates,
        float32=scan.float32 | float32,
    )


def wide_predictors(
    pooled: Mapping[Any, Predictor], alternatives: Alternatives, values: Rows[FactorValues]
) -> dict[Any, Predictor]:
    """Each class's column has the range of all classes, and its own mean where it is available."""
    predictors = {
        column: predictor
        for name, predictor in pooled.items()
        for column in alternatives.columns_for([name])
    }
    numeric = [name for name in alternatives.owners if predictors[name].levels is None]
    sums = values.map_reduce(partial(_sums_where_available, alternatives, numeric))
    for name, (total, weight) in zip(numeric, sums.tolist(), strict=True):
        seen = predictors[name]
        mean = min(max(total / weight, seen.low), seen.high) if weight else seen.low
        predictors[name] = replace(seen, typical=mean)
    return predictors | dict.fromkeys(alternatives.switches, Predictor(True, levels=(False, True)))


def _sums_where_available(
    alternatives: Alternatives, names: list[Any], evaluated: FactorValues
) -> Array:
    sums, weights = np.zeros((len(names), 2)), individual_weights(evaluated)
    if not len(evaluated):
        return sums
    cells = alternatives.availability(evaluated.frame) * (1.0 if weights is None else weights)
    totals = cells.sum(axis=1)
    for at, name in enumerate(names):
        cls = alternatives.owners[name]
        sums[at] = cells[cls] @ evaluated.values[ValueKey(column_code(name), False)], totals[cls]
    return sums


def check_choices(
    alternatives: Alternatives, outcome: Outcome, values: Rows[FactorValues], source: Source
) -> int:
    """Refuse a row that chose what it was not offered. Count the rows with one alternative."""
    if not alternatives.available:
        return 0
    wrong, n_forced = values.map_reduce(partial(_wrong_and_forced, alternatives, outcome))
    if not wrong:
        return int(n_forced)
    cls = wrong[0][0]
    rows = np.array([row for other, row in wrong if other == cls])
    where = rows_phrase(len(rows))
    if source.in_memory:  # imputations are stacked, so their positions wrap around
        where += f" (index {listing(source.data.index[rows % len(source.data)].tolist())})"
    raise ValueError(
        f"class {outcome.classes[cls]!r} is chosen in {where}, but column "
        f"{alternatives.available[cls]!r} says that it is not available; correct one or the other"
    )


def _wrong_and_forced(
    alternatives: Alternatives, outcome: Outcome, evaluated: FactorValues
) -> tuple[list[tuple[int, int]], int]:
    if not len(evaluated):
        return [], 0
    available, chosen = alternatives.availability(evaluated.frame), outcome.encode(evaluated)
    observed = chosen > 0 if chosen.ndim == 2 else chosen == np.arange(len(available))[:, None]
    classes, rows = np.nonzero(observed & ~available)
    wrong = list(zip(classes.tolist(), evaluated.frame.index[rows].tolist(), strict=True))
    return wrong, int((available.sum(axis=0) == 1).sum())
