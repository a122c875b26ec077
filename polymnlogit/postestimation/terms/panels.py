"""The numbers behind `plot_terms`: each effect at some of the training rows.

No row is made up, so a curve stops where its data do, and missing values need no special care.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.design.basis import Predictor
from polymnlogit.inference.cache import DEFERRED_ROOT
from polymnlogit.inference.derived import linear_functions
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.validity import SHRUNK_WITH_THEIR_ERRORS
from polymnlogit.postestimation.terms.decomposition import Decomposition, Effect
from polymnlogit.postestimation.variables import as_given, in_words, numbers_of, without_outliers
from polymnlogit.reports.estimate_plots import Estimates
from polymnlogit.reports.term_plots import MISSING, CurvePanel, MapPanel
from polymnlogit.reports.wording import PlotWording
from polymnlogit.training.outcome import find_label

# There are this many colours. With more classes, each panel shows a few of its own choosing.
_MOST_LINES, _CHOSEN_LINES = 8, 4
# The commonest levels are drawn: so many along an axis, and so many as lines.
_MOST_LEVELS, _MOST_GROUPS = 12, 5
_CURVE_POINTS, _MAP_POINTS, _RUG_POINTS = 60, 2_000, 200
# A covariance that was put off costs rows × parameters² to form. This much takes a few seconds.
_AFFORDABLE = 5e10


class Panels:
    """Makes the panels of one figure, and remembers what its caption must say."""

    def __init__(self, parts: Decomposition, classes: Any, alpha: float | None) -> None:
        fitted, self._parts = parts.fitted, parts
        self._fitted, self._lines, self._classes = fitted, fitted.term_lines, classes
        self.scale, self.doubts = self._lines.scale, list[str]()
        self._remarks: dict[str, None] = {}
        self._alpha = alpha
        if alpha is not None and (reason := _why_no_bands(fitted)):
            self._alpha = None
            self._remark(reason)
        elif alpha is not None:
            self._remark(f"Bands and whiskers are {100 * (1 - alpha):g}% intervals.")
        alternatives = fitted.info.design.alternatives
        # A class keeps the colour that it has in other plots.
        lines, classes = self._lines.contrasts.index.tolist(), fitted.info.outcome.classes
        self._colour_order = classes if set(lines) <= set(classes) else lines
        self._varying = {} if alternatives is None else alternatives.varying

    def caption(self, skipped: Sequence[Effect], wording: PlotWording) -> str:
        remarks = ["Each term is zero on average.", *self._remarks]
        if skipped:
            names = "; ".join(wording.of(effect.name) for effect in skipped)
            remarks.append(f"Not drawn, for having over two variables: {names}.")
        return " ".join(remarks)

    def of(self, effect: Effect) -> CurvePanel | MapPanel:
        contrasts = self._contrasts(effect)
        values = effect.of(contrasts.to_numpy() @ self._fitted.coefficients, self._parts.block)
        by_size = np.argsort(-(values**2 @ self._parts.weights), kind="stable")
        if len(effect.variables) == 2:
            return self._of_two(effect, contrasts.iloc[by_size[:1]], values[by_size[0]])
        is_partial = len(contrasts) > _MOST_LINES and self._classes is None
        if is_partial:
            contrasts = contrasts.iloc[np.sort(by_size[:_CHOSEN_LINES])]
            self._remark(f"Each panel shows the {_CHOSEN_LINES} lines that its term moves most.")
        columns = {line: self._columns(effect, line) for line in contrasts.index}
        return self._curves(effect, contrasts, columns, own_legend=is_partial)

    def _contrasts(self, effect: Effect) -> pd.DataFrame:
        """A row for each line. A varying variable moves its own class's exponent alone."""
        contrasts, outcome = self._lines.contrasts, self._fitted.info.outcome
        if not self._varying.keys().isdisjoint(effect.variables):
            contrasts = pd.DataFrame(np.eye(len(outcome.classes)), outcome.index)
            self._remark("A varying variable is drawn for each class at that class's own values.")
        if self._classes is None:
            return contrasts
        given = self._classes if pd.api.types.is_list_like(self._classes) else [self._classes]
        found = [find_label(label, contrasts.index.tolist()) for label in given]
        if not found or None in found:
            raise ValueError(
                f"classes is {self._classes!r}; choose among {listing(contrasts.index.tolist())}"
            )
        return contrasts.iloc[list(dict.fromkeys(found))]

    def _remark(self, text: str) -> None:
        self._remarks[text] = None

    def _predictor(self, variable: Any) -> Predictor:
        return self._fitted.info.design.predictors[self._varying.get(variable, [variable])[0]]

    def _columns(self, effect: Effect, line: Any) -> pd.DataFrame:
        """The variables as numbers or categories, in the rows that can be drawn for a line."""
        frame, design, columns = self._parts.frame, self._fitted.info.design, {}
        is_kept = self._parts.weights > 0
        for variable in effect.variables:
            name = variable
            if variable in self._varying:
                assert design.alternatives is not None
                name = self._varying[variable][self._fitted.info.outcome.classes.index(line)]
                is_kept &= design.alternatives.has_value(frame, name)
            if (levels := design.predictors[name].levels) is None:
                columns[variable] = numbers_of(frame, name)
            else:
                columns[variable] = _as_levels(frame[name], levels)
        return pd.DataFrame(columns)[is_kept]

    def _of_two(
        self, effect: Effect, contrast: pd.DataFrame, values: Array
    ) -> CurvePanel | MapPanel:
        """Lines along one variable for each value of the other, if that has few, or else a map."""
        (line,) = contrast.index
        columns = self._columns(effect, line)
        counts = columns.nunique()
        across, other = sorted(columns, key=lambda x: (_is_levels(columns[x]), -counts[x]))
        if not _is_levels(columns[other]) and counts[other] > _MOST_GROUPS:
            return self._map(line, columns, values)
        if not _is_levels(columns[other]):
            numbers = columns[other].dropna().drop_duplicates().sort_values()
            words = {x: in_words(self._predictor(other), x) for x in numbers.tolist()}
            columns[other] = _as_levels(columns[other].map(words), tuple(words.values()))
        columns = self._commonest(columns, other, _MOST_GROUPS)[[across, other]]
        return self._curves(effect, contrast, {line: columns}, own_legend=True)

    def _map(self, line: Any, columns: pd.DataFrame, values: Array) -> MapPanel:
        if columns.isna().any(axis=None):
            self._remark("Maps leave out rows with a missing value.")
        for name in columns:
            columns = self._inside(columns.dropna(), name)
        columns = columns.drop_duplicates()
        columns = columns.iloc[:: 1 + len(columns) // _MAP_POINTS]
        places = {x: as_given(self._predictor(x), columns[x].to_numpy()) for x in columns}
        return MapPanel(pd.DataFrame(places), values[columns.index], self._lines.owner, line)

    def _curves(
        self,
        effect: Effect,
        contrasts: pd.DataFrame,
        columns: dict[Any, pd.DataFrame],
        *,
        own_legend: bool,
    ) -> CurvePanel:
        """`columns` has, for each line, the variable that runs across and any that makes groups."""
        x, *groups = next(iter(columns.values()))
        predictor, tables, rug = self._predictor(x), [], None
        for line, rows in columns.items():
            if predictor.levels is not None:
                rows = self._commonest(rows, x, _MOST_LEVELS).drop_duplicates()
            else:
                rows = self._inside(rows, x)
                if x not in self._varying:
                    numbers = np.sort(rows[x].dropna())
                    rug = as_given(predictor, numbers[:: 1 + len(numbers) // _RUG_POINTS])
                each = rows.groupby(groups[0], observed=True) if groups else [(None, rows)]
                rows = pd.concat(_along(part, x) for _, part in each)
            rows = rows.sort_values([x, *groups])
            places = rows[x] if predictor.levels is not None else as_given(predictor, rows[x].array)
            keys = [[line] * len(rows), *(rows[name].astype(object) for name in groups)]
            index = pd.MultiIndex.from_arrays(
                [*keys, pd.Series(places).astype(object)], names=[None, *groups, x]
            )
            table = self._estimates(effect, contrasts.loc[[line]].to_numpy(), rows.index)
            tables.append(pd.DataFrame(table, index))
        values = next(iter(columns.values()))[groups].drop_duplicates().sort_values(groups)
        estimates = Estimates(
            pd.concat(tables),
            x,
            outcome=self._lines.owner,
            null=0,
            discrete=predictor.levels is not None,
            classes=() if own_legend else self._colour_order,
            rug=rug,
            groups=list(values.itertuples(index=False, name=None)),
        )
        return CurvePanel(estimates, own_legend)

    def _estimates(self, effect: Effect, contrast: Array, rows: pd.Index) -> Array:
        """The effect on one contrast (1, exponents) and its two bounds, as (rows, 3)."""
        fitted, block = self._fitted, self._parts.block.take(rows.to_numpy())
        (values,) = effect.of(contrast @ fitted.coefficients, block)
        if self._alpha is None:
            return np.column_stack([values, values * np.nan, values * np.nan])
        working = fitted.parameters.working
        by_feature = sparse.kron(contrast, sparse.csr_array(effect.gradients(block).T), "csr")
        derived = linear_functions(fitted, by_feature @ working.matrix, by_feature @ working.shift)
        for doubt in derived.doubts:
            if doubt == SHRUNK_WITH_THEIR_ERRORS:  # the usual case here, so it is no warning
                self._remark("Shrinkage makes the intervals of weak terms too narrow.")
            else:
                self.doubts.append(doubt)
        return np.column_stack([values, *derived.wald.bounds(self._alpha)])

    def _commonest(self, columns: pd.DataFrame, name: Any, most: int) -> pd.DataFrame:
        weights = pd.Series(self._parts.weights).loc[columns.index]
        totals = weights.groupby(columns[name], observed=True).sum()
        if len(totals) > most:
            self._remark("Of many levels, only the commonest are drawn.")
        return columns[columns[name].isin(totals.nlargest(most).index)]

    def _inside(self, columns: pd.DataFrame, name: Any) -> pd.DataFrame:
        is_kept = columns[name].isna() | without_outliers(columns[name].to_numpy())
        if not is_kept.all():
            self._remark("Outliers are not shown.")
        return columns[is_kept]


def _why_no_bands(fitted: Fitted) -> str | None:
    root = fitted.estimate.cov_root
    if root.is_missing or not fitted.record.penalty.has_errors:
        return "The fit has no standard errors."
    size = fitted.parameters.size
    is_slow = (fitted.info.n_rows + size) * size**2 > _AFFORDABLE
    if root.is_deferred and is_slow and DEFERRED_ROOT not in fitted.cache.values:
        return "There are no bands, as the covariance is too large."
    return None


def _is_levels(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def _as_levels(column: pd.Series, levels: Sequence[Any]) -> pd.Series:
    """Categories in the model's order, then any that it keeps no list of, then the missing."""
    codes, found = pd.factorize(column)
    place = {level: at for at, level in enumerate(levels)}
    labels = [*found.tolist(), MISSING]
    order = sorted(dict.fromkeys(labels), key=lambda label: place.get(label, len(place)))
    position = {label: at for at, label in enumerate(order)}
    codes = np.array([position[label] for label in labels])[codes]
    categories = pd.Index(order, dtype=object, tupleize_cols=False)
    return pd.Series(pd.Categorical.from_codes(codes, categories), column.index)


def _along(rows: pd.DataFrame, x: Any) -> pd.DataFrame:
    """Rows at even steps of x and at even steps of its ranks, and one where it is missing."""
    present, missing = rows[rows[x].notna()].sort_values(x), rows[rows[x].isna()].head(1)
    numbers = present[x].to_numpy()
    if not len(numbers):
        return missing
    by_value = np.searchsorted(numbers, np.linspace(numbers[0], numbers[-1], _CURVE_POINTS))
    by_rank = np.linspace(0, len(numbers) - 1, _CURVE_POINTS).astype(int)
    return pd.concat([present.iloc[np.union1d(by_value, by_rank)].drop_duplicates(x), missing])
