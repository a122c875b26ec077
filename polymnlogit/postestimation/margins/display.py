"""A table of margins as a summary, and as a plot."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from polymnlogit.inference.columns import BOUNDS, TESTS
from polymnlogit.inference.fitted import Fitted
from polymnlogit.postestimation.averages import cell_names
from polymnlogit.postestimation.extents import within_their_rows
from polymnlogit.reports.estimate_plots import Estimates, draw_estimates, draw_forest, draw_stacked
from polymnlogit.reports.formatting import format_number
from polymnlogit.reports.summary import Summary
from polymnlogit.reports.wording import PlotWording

# The kinds of margin that nobody doubts to differ from 0.
LEVELS = ("probability", "mean")
_ADJUSTED = "The intervals hold for all the comparisons at once."
_SCALE_NOTES = {
    "probability": ["Intervals are made on the logit scale."],
    "ratio": ["Ratios are tested against 1, and get their intervals, on the log scale."],
}


def index_of(labels: pd.DataFrame) -> pd.Index:
    """Categorical columns as an index whose levels keep their order."""
    levels = [labels[name].cat.categories for name in labels]
    codes = [labels[name].cat.codes for name in labels]
    index = pd.MultiIndex(levels, codes, names=list(labels))
    return index if index.nlevels > 1 else index.get_level_values(0)


def printable(fitted: Fitted, table: pd.DataFrame, kind: str) -> pd.DataFrame:
    """Keep the columns that mean something in print, and put a word for each missing estimate."""
    if not fitted.record.penalty.has_errors:
        table = table[["estimate"]]
    elif kind in LEVELS:
        table = table.drop(columns=TESTS)
    estimates = table["estimate"]
    return table.assign(
        estimate=estimates.map(format_number).mask(estimates.isna(), "undetermined")
    )


def _row_names(cells: pd.DataFrame, effects: bool) -> list[str]:
    """Put each cell in words. For `effects` the last label is the variable, after any groups."""
    if not effects:
        return cell_names(cells)
    *groups, variable = cells.columns
    if not groups:
        return list(cells[variable])
    pairs = zip(cell_names(cells[groups]), cells[variable], strict=True)
    return [f"{group}: {name}" for group, name in pairs]


def summary(
    fitted: Fitted,
    table: pd.DataFrame,
    title: str,
    kind: str,
    options: Mapping[str, str],
    notes: list[str],
) -> Summary:
    """Split a table that has its printed headings by class, and add the facts and notes."""
    outcome = fitted.info.outcome
    tables = [(outcome.heading, table)]
    if table.index.nlevels > 1:
        classes = table.index.unique(0)
        size = len(table) // len(classes)
        cells = table.index[:size].droplevel(0).to_frame(index=False)
        names = _row_names(cells, effects=bool(options))
        tables = [
            (f"{outcome.heading} = {label}", table.iloc[at * size :][:size].set_axis(names))
            for at, label in enumerate(classes)
        ]
    facts = [
        ("Dep. Variable", outcome.name),
        *([("Method", options["method"]), ("At", options["at"])] if options else []),
        ("No. Observations", fitted.info.observations),
        ("Weights", fitted.info.weights_in_words),
        ("Covariance Type", fitted.record.covariance.label),
    ]
    scale = _SCALE_NOTES.get(kind, []) if fitted.record.penalty.has_errors else []
    return Summary(title, facts, tables, notes + scale)


def plot(
    fitted: Fitted,
    table: pd.DataFrame,
    title: str,
    kind: str,
    effects: bool,
    x: Any,
    alpha: float,
    ax: Any,
    wording: PlotWording,
    *,
    stacked: bool,
    adjusted: bool,
) -> Any:
    """Draw a table with named columns. The last level of a table of `effects` is the variable."""
    frame, subject = table[["estimate", *BOUNDS]], title.capitalize()
    if frame.index.nlevels == 1:
        frame = frame.set_axis(pd.MultiIndex.from_product([frame.index, ["all rows"]]))
    sizes = {name: frame.index.unique(name).size for name in frame.index.names[1:] if name}
    if x is not None and x not in sizes:
        raise ValueError(f"x is {x!r}, but the classes are told apart by colour; choose another")
    listed = effects and (len(sizes) == 1 or sizes[frame.index.names[-1]] > 1)
    if x is None and not listed:
        x = max(reversed(sizes), key=sizes.__getitem__, default=None)
    # What is the same in every row is said once, above the plot.
    single = [name for name, size in sizes.items() if size == 1 and x not in (name, None)]
    note = ", ".join(wording.of_setting(name, frame.index.unique(name)[0]) for name in single)
    predictor = fitted.info.design.predictors.get(x)
    estimates = Estimates(
        frame.droplevel(single),
        x=x,
        y=subject,
        outcome=fitted.info.outcome.heading,
        note=" ".join([f"At {note}."] * bool(note) + [_ADJUSTED] * adjusted),
        level=1 - alpha,
        null={"probability": None, "mean": None, "ratio": 1}.get(kind, 0),
        log=kind == "ratio",
        discrete=predictor is None or predictor.levels is not None,
        classes=fitted.info.outcome.classes,
        wording=wording,
    )
    draw = draw_stacked if stacked else draw_forest if x is None else draw_estimates
    return draw(within_their_rows(fitted, estimates), ax)
