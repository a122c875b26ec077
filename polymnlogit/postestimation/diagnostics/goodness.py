"""Tests of observed against expected counts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats
from statsmodels.tools.sm_exceptions import InvalidTestWarning

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import Cautions, sentences
from polymnlogit.inference.logit import FittedLogit
from polymnlogit.postestimation.diagnostics.observed import Observed, training_rows
from polymnlogit.reports.summary import Summary
from polymnlogit.storage.schema import stored_as

_GROUPED = "Fagerland-Hosmer-Bofin"
# Cochran's rule: χ² is reliable if no more than a fifth of the expected counts are below 5.
_SMALL_COUNT, _FEW_SMALL = 5, 0.2
# Where this share of them is, the deviance rejects nearly any large table.
_MOST_SMALL = 0.5
# Probabilities this close belong to one pattern of the predictors.
_SAME = 1e-9


@stored_as("GoodnessOfFit")
@dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit:
    """What `goodness_of_fit` returns.

    Attributes
    ----------
    test : str
        The one to report: Pearson's if the counts are large enough, and otherwise the grouped one.
    statistic, df, pvalue : float
        Of that test. The p value is NaN where it does not hold, and the summary says why.
    observed, expected : DataFrame
        The counts by group and class.
    """

    test: str
    tests: pd.DataFrame = field(repr=False)
    observed: pd.DataFrame
    expected: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def statistic(self) -> float:
        return float(self.tests["statistic"][self.test])

    @property
    def df(self) -> float:
        return self.tests["df"][self.test].item()

    @property
    def pvalue(self) -> float:
        return float(self.tests["pvalue"][self.test])

    def summary_frame(self) -> pd.DataFrame:
        """By test, the `statistic`, its `df` and `pvalue`."""
        return self.tests.copy()

    def summary(self) -> Summary:
        """The tests, and the counts of each group."""
        cells = np.char.add(
            np.char.mod("%.6g", self.observed.round(1)), np.char.mod(" (%.1f)", self.expected)
        )
        counts = pd.DataFrame(cells, self.observed.index, self.observed.columns)
        facts: list[tuple[str, Any]] = [("Test to report", self.test), ("Groups", len(counts))]
        tables = [("", self.tests), ("observed (expected)", counts)]
        return Summary("Goodness of Fit", facts, tables, self.notes)

    def __repr__(self) -> str:
        return self.summary().as_text()


def goodness_tests(fitted: FittedLogit, n_groups: int) -> GoodnessOfFit:
    rows, cautions = training_rows(fitted), Cautions()
    reference, classes = fitted.model.specification.reference, fitted.info.outcome.index
    groups = rows.groups(reference, n_groups)
    observed, expected = (
        pd.DataFrame(cells, columns=classes).groupby(groups + 1).sum().rename_axis("group")
        for cells in (rows.counts, rows.expected)
    )
    if _are_patterns(rows, groups):
        df = len(observed) * (len(classes) - 1) - fitted.effective_df
        cautions.note(
            "each group is one pattern of the predictors, so the grouped test is Pearson's, with "
            "its degrees of freedom"
        )
    else:
        df = (len(observed) - 2) * (len(classes) - 1)
        cautions.note(f"the groups go by falling probability of class {classes[reference]}")
    if (expected < 1).any(axis=None):
        cautions.note(
            "some groups expect less than 1 of a class, so a single row can decide the grouped "
            "test; look at the counts, or use fewer groups"
        )
    tests = {_GROUPED: _test(_pearson(observed.to_numpy(), expected.to_numpy()).sum(), df)}
    chosen = _GROUPED
    if fitted.info.outcome.target_columns is not None:
        by_row, reliable = _tests_of_counts(fitted, rows, cautions)
        tests, chosen = by_row | tests, "Pearson" if reliable else _GROUPED
    table = pd.DataFrame(list(tests.values()), list(tests), ["statistic", "df", "pvalue"])
    if refusal := _refusal(fitted, table["df"][chosen]):
        cautions.warn(f"{refusal}, so there is no p value", InvalidTestWarning)
        table["pvalue"] = np.nan
    elif fitted.validity.separated or fitted.validity.approximate_tests:
        cautions.note("under separation or smoothing the p values are only a rough guide")
    notes = tuple(sentences(cautions.texts))
    return GoodnessOfFit(chosen, table.rename_axis("test"), observed, expected, notes)


def _refusal(fitted: FittedLogit, df: float) -> str | None:
    if fitted.totals.fractional and "var_weights" not in fitted.info.weight_kinds:
        return "fractional targets are not counts, unless var_weights holds their numbers of trials"
    if df <= 0:
        return "the model reproduces the counts of its few groups exactly"
    return fitted.validity.goodness_of_fit_refusal


def _are_patterns(rows: Observed, groups: Array) -> bool:
    first = np.unique(groups, return_index=True)[1]
    probabilities = np.exp(rows.logs)
    return bool(np.abs(probabilities - probabilities[first][groups]).max() < _SAME)


def _pearson(observed: Array, expected: Array) -> Array:
    """(O − E)² / E of each cell. One that is neither expected nor observed adds nothing."""
    with np.errstate(all="ignore"):
        return np.where(observed == 0, expected, (observed - expected) ** 2 / expected)


def _test(statistic: float, df: float) -> tuple[float, float, float]:
    df = max(int(df) if df == int(df) else df, 0)
    return float(statistic), df, float(stats.chi2.sf(statistic, df))


def _tests_of_counts(
    fitted: FittedLogit, rows: Observed, cautions: Cautions
) -> tuple[dict[str, tuple[float, float, float]], bool]:
    """The deviance and Pearson tests against the saturated model, and whether they are reliable."""
    observed, expected = rows.counts, rows.expected
    df = rows.frequencies.sum() * (observed.shape[1] - 1) - fitted.effective_df
    tests = {
        "deviance": _test(2 * special.kl_div(observed, expected).sum(), df),
        "Pearson": _test(_pearson(observed, expected).sum(), df),
    }
    is_small = expected < _SMALL_COUNT * rows.frequencies[:, None]
    small = np.average(is_small.mean(axis=1), weights=rows.frequencies)
    if small > _FEW_SMALL:
        verdict = "have no p values" if small > _MOST_SMALL else "are only a rough guide"
        cautions.note(
            f"{small:.0%} of the rows' expected counts are below {_SMALL_COUNT}, so the deviance "
            f"and Pearson tests {verdict}"
        )
    if small > _MOST_SMALL:
        tests = {name: (statistic, df, np.nan) for name, (statistic, df, _) in tests.items()}
    return tests, small <= _FEW_SMALL
