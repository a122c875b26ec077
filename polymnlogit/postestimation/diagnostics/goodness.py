"""Tests of observed against expected counts."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special, stats
from statsmodels.tools.sm_exceptions import InvalidTestWarning

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import Cautions, sentences
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.cells import excluded_cells
from polymnlogit.postestimation.diagnostics.observed import Observed, training_rows
from polymnlogit.reports.summary import Summary
from polymnlogit.storage.schema import stored_as

_PUBLISHED, _CALIBRATED = "Fagerland-Hosmer-Bofin", "calibrated"
# Cochran's rule: χ² is reliable if no more than a fifth of the expected counts are below 5.
_SMALL_COUNT, _FEW_SMALL = 5, 0.2
# Where this share of them is, the deviance rejects nearly any large table.
_MOST_SMALL = 0.5
# An expected count below this is a cell that separation rules out, and a mean below it is rounding.
_NOTHING = 1e-6


@stored_as("GoodnessOfFit")
@dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit:
    """What `goodness_of_fit` returns.

    Attributes
    ----------
    test : str
        The one to report: Pearson's if the counts are large enough, and otherwise the grouped
        test with its calibrated distribution.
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
        return float(self.tests["df"][self.test])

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
        report = "none" if np.isnan(self.pvalue) else self.test
        facts: list[tuple[str, Any]] = [("Test to report", report), ("Groups", len(counts))]
        tests = self.tests.assign(df=self.tests["df"].map("{:.6g}".format))
        tables = [("", tests), ("observed (expected)", counts)]
        return Summary("Goodness of Fit", facts, tables, self.notes)

    def __repr__(self) -> str:
        return self.summary().as_text()


def goodness_tests(fitted: Fitted, n_groups: int) -> GoodnessOfFit:
    rows, cautions = training_rows(fitted), Cautions()
    reference, classes = fitted.structure.reference, fitted.info.outcome.index
    groups = rows.groups(reference, n_groups)
    observed, expected = (
        pd.DataFrame(cells, columns=classes).groupby(groups + 1).sum().rename_axis("group")
        for cells in (rows.counts, rows.expected)
    )
    cautions.note(
        f"the groups go by falling probability of class {classes[reference]}. The calibrated test "
        "refers the same sum to its own mean and variance, in place of the published rule of thumb"
    )
    if (expected < 1).any(axis=None):
        cautions.note(
            "some groups expect less than 1 of a class, so a single row can decide the grouped "
            "tests; look at the counts, or use fewer groups"
        )
    statistic = _pearson(observed.to_numpy(), expected.to_numpy()).sum()
    tests = {
        _PUBLISHED: _test(statistic, (len(observed) - 2) * (len(classes) - 1)),
        _CALIBRATED: _calibrated(statistic, _residual_covariance(fitted, groups)),
    }
    if fitted.info.design.switches:  # its rule of thumb has every class in every group
        del tests[_PUBLISHED]
    chosen = _CALIBRATED
    if fitted.info.outcome.target_columns is not None:
        by_row, reliable = _tests_of_counts(fitted, rows, cautions)
        tests, chosen = by_row | tests, "Pearson" if reliable else _CALIBRATED
    table = pd.DataFrame(list(tests.values()), list(tests), ["statistic", "df", "pvalue"])
    if refusal := _refusal(fitted, table["df"][chosen]):
        cautions.warn(f"{refusal}, so there is no p value", InvalidTestWarning)
        table["pvalue"] = np.nan
    elif fitted.validity.separated or fitted.validity.approximate_tests:
        cautions.note("under separation or smoothing the p values are only a rough guide")
    notes = tuple(sentences(cautions.texts))
    return GoodnessOfFit(chosen, table.rename_axis("test"), observed, expected, notes)


def _refusal(fitted: Fitted, df: float) -> str | None:
    if fitted.totals.fractional and "var_weights" not in fitted.info.weight_kinds:
        return "fractional targets are not counts, unless var_weights holds their numbers of trials"
    if fitted.record.penalty.level_terms():
        return (
            "each row helps to fit its own level's random intercept, which makes a true model seem "
            "to fit badly (try plot_calibration on other rows)"
        )
    saturated = "the model reproduces the counts of its few groups exactly" if df <= 0 else None
    return fitted.validity.goodness_of_fit_refusal or saturated


def _residual_covariance(fitted: Fitted, groups: Array) -> Array:
    """Of (O − E) / √E by group and class: the counts' own, less what the estimates absorb.

    That is W − C H⁻¹ Cᵀ, where C is the gradient of E.
    """
    working, size = fitted.parameters.working, len(fitted.info.outcome.classes)
    shape = (groups.max() + 1, size)
    expected, own, slopes = (
        np.zeros(shape),
        np.zeros((*shape, size)),
        np.zeros((*shape, working.size)),
    )
    blocks = fitted.data.blocks.collect()
    for block, part in zip(
        blocks, np.split(groups, np.cumsum([len(b) for b in blocks])[:-1]), strict=True
    ):
        for group in np.unique(part):
            rows = block.take(np.flatnonzero(part == group))
            probabilities = np.exp(fitted.log_probabilities(rows))
            for cls, cell in enumerate(probabilities * (1 if rows.mass is None else rows.mass)):
                covariances = cell * (np.eye(size)[:, [cls]] - probabilities)
                expected[group, cls] += cell.sum()
                own[group, cls] += covariances.sum(axis=1)
                slopes[group, cls] += working.chain_rule(rows.gradient(covariances))
    absorbed = fitted.record.result.cov_root.of(slopes.reshape(expected.size, -1))
    scales = np.sqrt(np.where(expected > _NOTHING, expected, np.inf)).ravel()
    return (linalg.block_diag(*own) - absorbed @ absorbed.T) / scales / scales[:, None]


def _calibrated(statistic: float, covariance: Array) -> tuple[float, float, float]:
    """Satterthwaite's multiple of χ² for a sum of squares of residuals with this covariance."""
    mean, half_variance = np.trace(covariance), (covariance**2).sum()
    if not mean > _NOTHING:
        return _test(statistic, 0)
    return _test(statistic * mean / half_variance, round(mean**2 / half_variance, 9))


def _pearson(observed: Array, expected: Array) -> Array:
    """(O − E)² / E of each cell. One that is neither expected nor observed adds nothing."""
    with np.errstate(all="ignore"):
        return np.where(observed == 0, expected, (observed - expected) ** 2 / expected)


def _test(statistic: float, df: float) -> tuple[float, float, float]:
    return float(statistic), float(max(df, 0)), float(stats.chi2.sf(statistic, df))


def _tests_of_counts(
    fitted: Fitted, rows: Observed, cautions: Cautions
) -> tuple[dict[str, tuple[float, float, float]], bool]:
    """The deviance and Pearson tests against the saturated model, and whether they are reliable."""
    observed, expected = rows.counts, rows.expected
    offered = fitted.data.by_row(partial(_offered, observed.shape[1]))
    df = rows.frequencies @ (offered.sum(axis=1) - 1) - fitted.effective_df
    tests = {
        "deviance": _test(2 * special.kl_div(observed, expected).sum(), df),
        "Pearson": _test(_pearson(observed, expected).sum(), df),
    }
    is_small = expected < _SMALL_COUNT * rows.frequencies[:, None]
    small = np.average(is_small.mean(axis=1, where=offered), weights=rows.frequencies)
    if small > _FEW_SMALL:
        verdict = "have no p values" if small > _MOST_SMALL else "are only a rough guide"
        cautions.note(
            f"{small:.0%} of the rows' expected counts are below {_SMALL_COUNT}, so the deviance "
            f"and Pearson tests {verdict}"
        )
    if small > _MOST_SMALL:
        tests = {name: (statistic, df, np.nan) for name, (statistic, df, _) in tests.items()}
    return tests, small <= _FEW_SMALL


def _offered(n_classes: int, block: Block) -> Array:
    return np.broadcast_to(~excluded_cells(block), (n_classes, len(block)))
