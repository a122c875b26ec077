"""The commands that `coverage.py` runs on each fit, and the truth that each should hold."""

import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
from coverage_truths import CENTRES, NULL_TERMS

NEW_ROWS = {"x": np.array([-1.2, 0.0, 1.2]), "t": np.array([0, 1, 1]), "z": 0.5, "f": "b"}
OF_THE_CLUSTER = ["cluster", "rarity", "u0", "u1", "u2"]


class Averages(NamedTuple):
    """The true values over some rows."""

    margins: np.ndarray  # (classes, values of t)
    effects: np.ndarray  # of x, by class

    @staticmethod
    def over(rows, family):
        weights, chances = rows["w"] * rows["inside"], family.probabilities(rows)
        margins = [np.average(chances, 0, weights * (rows["t"] == t)) for t in (0, 1)]
        slopes = (family.probabilities(rows | {"x": rows["x"] + 1e-6}) - chances) / 1e-6
        return Averages(np.transpose(margins), np.average(slopes, 0, weights))


class Record:
    """For each sample, whether each result was wrong: 1, 0, or NaN if warned of or withheld."""

    def __init__(self):
        self.errors = defaultdict(dict)  # by (command, "interval" or "test"), then by result
        self.reasons = defaultdict(int)

    def attempt(self, call):
        """The result of a call, or None if it is refused, and its warnings."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result, texts = call(), []
            except ValueError as error:
                result, texts = None, [f"refused: {error}"]
        texts += [str(warning.message) for warning in caught]
        for text in texts:
            self.reasons["".join(c for c in text if not c.isdigit())[:70]] += 1
        return result, texts

    def add(self, command, kind, name, sample, wrong):
        for position, value in enumerate(wrong):
            self.errors[command, kind].setdefault(f"{name} {position}", {})[sample] = value


class Trial:
    """One fit, whose commands are entered in the record."""

    def __init__(self, record, number, res, fit_warnings):
        self.record, self.number, self.res = record, number, res
        self.fit_warnings = fit_warnings
        # A warning that lists some coefficients excuses no other command.
        self.all_warned = any(" inform " not in text for text in fit_warnings)

    def run(self, call, warned=False):
        """The result, or None if it was warned of or refused."""
        if self.all_warned or warned:
            return None
        result, texts = self.record.attempt(call)
        return None if texts else result

    def intervals(self, command, name, table, truth):
        """Enter a tidy table, which is None if it was warned of."""
        truth = np.ravel(truth)
        lower = upper = np.full(len(truth), np.nan)
        if table is not None:
            lower, upper = table.ci_lower.to_numpy(), table.ci_upper.to_numpy()
        wrong = np.where(np.isnan(lower + upper), np.nan, (truth < lower) | (truth > upper))
        self.record.add(command, "interval", name, self.number, wrong)

    def tests(self, command, name, pvalues, count=1):
        """Enter the p values of true hypotheses, which are None if they were warned of."""
        pvalues = np.full(count, np.nan) if pvalues is None else np.ravel(pvalues).astype(float)
        wrong = np.where(np.isnan(pvalues), np.nan, pvalues < 0.05)
        self.record.add(command, "test", name, self.number, wrong)


def true_coefficients(res, family, penalty):
    """The slopes, by their labels. Those of a smoothed curve mean little one by one."""
    truth = {}
    for label in res.params.index:
        term = label[-1]
        if term in NULL_TERMS and not (penalty == "smooth" and term == "z"):
            truth[label] = 0.0
        elif family.has_subclasses and term == "x":
            # Subclasses are numbered by size, so the sign tells which is which.
            truth[label] = np.sign(res.params[label]) * CENTRES.max()
        elif term == "t" or (term in ("x", "x^2") and penalty not in ("smooth", "shrunk")):
            truth[label] = family.slopes[label[0]][term]
    return pd.Series(truth)


def curved(first, last):
    """A function of two slopes, for the delta method."""
    return np.exp(first / 4 + last / 2)


def coefficients(trial, truth):
    res, places = trial.res, trial.res.params.index.get_indexer(truth.index)
    table = trial.run(lambda: res.tidy().iloc[places], warned=bool(trial.fit_warnings))
    trial.intervals("coefficients", "slope", table, truth)
    is_null = truth.to_numpy() == 0
    pvalues = None if table is None else table.p_value[is_null]
    trial.tests("coefficients", "null", pvalues, is_null.sum())

    first, last = places[~is_null][[0, -1]]
    table = trial.run(lambda: res.delta(lambda b: curved(b.iat[first], b.iat[last])).tidy())
    trial.intervals("delta", "function", table, curved(*truth.to_numpy()[~is_null][[0, -1]]))


def joint_tests(trial, truth, family, penalty):
    """Of all the null coefficients, of terms and of margins."""
    res, nulls = trial.res, trial.res.params.index.get_indexer(truth.index[truth == 0])
    restrictions = np.eye(len(res.params))[nulls]
    trial.tests("wald_test", "nulls", trial.run(lambda: res.wald_test(restrictions).pvalue))
    if family.is_convex and penalty != "ridge":
        terms = ["poly(z, 4)" if penalty == "smooth" else "z", "f"]
        trial.tests("anova", "term", trial.run(lambda: res.anova().pvalue[terms]), 2)
    if not family.has_subclasses:
        levels = {"f": list("abcde")}
        pvalue = trial.run(
            lambda: res.margins(at=levels, rows="fixed").contrast("f").wald_test().pvalue
        )
        trial.tests("margins' test", "f", pvalue)


def parallel_slopes(trial):
    trial.tests("test_parallel", "all", trial.run(lambda: trial.res.test_parallel().pvalue["all"]))


def averages(trial, groups, truth, rows, *, effects):
    """Margins over t, their contrast and the effect of x, with the rows "fixed" or "sampled"."""
    res = trial.res
    margins = trial.run(lambda: res.margins(over=groups, rows=rows))
    table = trial.run(lambda: margins.tidy(), warned=margins is None)
    trial.intervals(f"margins, {rows}", "margin", table, truth.margins)
    table = trial.run(lambda: margins.contrast("t").tidy(), warned=margins is None)
    trial.intervals(f"contrasts, {rows}", "difference", table, np.diff(truth.margins))
    if effects:
        table = trial.run(lambda: res.get_margeff(variables=["x"], rows=rows).tidy())
        trial.intervals(f"effects, {rows}", "x", table, truth.effects)


def predictions(trial, family, rows):
    """For new rows of the last cluster."""
    new = NEW_ROWS | {name: np.repeat(rows[name][-1], 3) for name in OF_THE_CLUSTER}
    table = trial.run(lambda: trial.res.get_prediction(pd.DataFrame(new)).tidy())
    trial.intervals("predictions", "probability", table, family.probabilities(new))


def odds_ratios(trial, family):
    table = trial.run(lambda: trial.res.odds_ratios("x", values=[1], versus=0).tidy())
    truth = [np.exp(slopes["x"] + slopes["x^2"]) for slopes in family.slopes.values()]
    trial.intervals("odds ratios", "x", table, truth)
