"""Average probabilities over a grid of values and by group, for `margins` and for plots."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, warn
from polymnlogit.design.basis import Design
from polymnlogit.execution.threads import threads
from polymnlogit.inference.derived import Derived
from polymnlogit.inference.estimate_table import probability_bounds
from polymnlogit.inference.fitted import Fitted
from polymnlogit.postestimation.doubtful_rows import announce_doubtful_rows
from polymnlogit.postestimation.engine import Averaging
from polymnlogit.postestimation.estimates import Averages, announce, check_size, derive
from polymnlogit.postestimation.row_sampling import Quantities, row_sampling
from polymnlogit.postestimation.samples import Points, Sample, crossed
from polymnlogit.postestimation.sampling import sample_of
from polymnlogit.postestimation.scenarios import at_values, observed
from polymnlogit.postestimation.settings import listed_settings, read_settings
from polymnlogit.prediction.new_rows import DEFAULT_OPTIONS, RowOptions


@dataclass(frozen=True)
class AverageProbabilities:
    """Each class's average probability in each cell: a group at a point of the grid."""

    categories: pd.DataFrame  # the cells in categorical columns, which keep the labels' order
    values: Array  # (cells, classes)
    derived: Derived  # class by class
    notes: list[str]

    @property
    def cells(self) -> pd.DataFrame:
        """The columns of `over`, then those of `at`, the last varying fastest."""
        return self.categories.astype(
            {n: c.cat.categories.dtype for n, c in self.categories.items()}
        )

    def bounds(self, alpha: float = 0.05) -> tuple[Array, Array]:
        """The intervals' ends, each (cells, classes)."""
        for doubt in self.derived.doubts:
            warn(doubt)
        lower, upper = probability_bounds(self.derived.wald, alpha)
        return lower.reshape(-1, len(self.values)).T, upper.reshape(-1, len(self.values)).T


def average_probabilities(
    fitted: Fitted,
    at: Any = None,
    over: Any = None,
    data: Any = None,
    weights: Any = None,
    options: RowOptions = DEFAULT_OPTIONS,
    rows: str | None = None,
) -> AverageProbabilities:
    """With the arguments of `margins`. It warns of any that have no value."""
    design = fitted.info.design
    given = listed_settings(design, at)
    n_points = math.prod(map(len, given.values()))
    check_size(fitted, n_points, "Give fewer values in at")
    if given:
        require_separate_rows(design)

    sample = partial(sample_of, data=data, over=over, weights=weights, options=options)
    with threads(), np.errstate(all="ignore"):
        first = sample(fitted)
        check_size(fitted, n_points * len(first.groups), "Give fewer values in at, or fewer groups")
        settings = {name: read_settings(design, first, name, each) for name, each in given.items()}
        cells = first.groups.rename(columns={name: f"{name} (observed)" for name in given})
        for name, each in settings.items():
            cells = crossed(cells, name, each.labels)
        points = list(itertools.product(*(each.values for each in settings.values())))
        grid = {name: [point[place] for point in points] for place, name in enumerate(settings)}
        held = [
            {n for n, x in zip(grid, point, strict=True) if not callable(x)} for point in points
        ]
        for caution in first.cautions:
            warn(caution)
        notes = [*first.notes, *first.cautions, *_extrapolated(design, grid)]
        sampling = row_sampling(fitted, first, Quantities(held), rows)
        derived, reasons = derive(fitted, first, sample, _OnGrid(grid), sampling)
        if not grid and over is None and weights is None:
            derived = sampling.as_shares(fitted, derived)
        changes = [
            {n: x for n, x in zip(grid, point, strict=True) if x is not observed}
            for point in points
        ]
        notes += announce_doubtful_rows(fitted, first, changes)
    notes += sampling.notes
    notes += announce(cell_names(cells), reasons, "margin")
    return AverageProbabilities(cells, derived.values.reshape(-1, len(cells)).T, derived, notes)


def require_separate_rows(design: Design) -> None:
    """Refuse to change a variable in a formula with ranks or lags."""
    if design.unrepeatable:
        raise ValueError(
            f"{listing(design.unrepeatable)} depends on the other rows, so one row's variables "
            "cannot be changed alone; compute it as a column of the data first"
        )


def cell_names(cells: pd.DataFrame) -> list[str]:
    """Such as "sex = f, age = 30"."""
    columns = [[f"{name} = {value}" for value in column.array] for name, column in cells.items()]
    return [", ".join(parts) for parts in zip(*columns, strict=True)] or ["all rows"]


def _extrapolated(design: Design, values: Mapping[Any, Sequence[Any]]) -> list[str]:
    numeric = {name: design.predictors[name] for name in values}
    beyond = [
        name
        for name, seen in numeric.items()
        if seen.levels is None
        and not all(callable(x) or seen.low <= x <= seen.high for x in values[name])
    ]
    return [f"Some values of {listing(beyond)} lie beyond the training rows."] if beyond else []


@dataclass(frozen=True)
class _OnGrid:
    """The probabilities at each point of a grid, which lists the points' values by variable."""

    grid: Mapping[Any, list[Any]]

    def averages(self, fitted: Fitted, sample: Sample) -> Averages:
        scenarios = at_values(fitted.info.design, sample.example, self.grid)
        return Averaging(fitted, sample).of(scenarios)

    def of_rows(self, fitted: Fitted, sample: Sample, chosen: Array) -> Callable[[Points], Array]:
        grid = {name: [values[at] for at in chosen] for name, values in self.grid.items()}
        return Averaging(fitted, sample).of_rows(
            at_values(fitted.info.design, sample.example, grid)
        )
