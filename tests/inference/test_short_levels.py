"""A large factor with few rows to a level: what does not hold its level is warned of."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.tools.sm_exceptions import InvalidTestWarning

from polymnlogit import PolyMNLogit
from polymnlogit.inference.short_levels import many_levels_doubt


@pytest.mark.parametrize(("rows", "holds"), [(12, False), (80, True)])
def test_a_test_of_all_levels_holds_its_level_or_warns(rows, holds):
    levels = 600
    passed = np.random.default_rng(0).binomial(rows, 0.5, (1000, levels))
    counts = np.stack([passed, rows - passed])
    ratios = 2 * special.xlogy(counts, counts / counts.mean(axis=2, keepdims=True)).sum(axis=(0, 2))
    assert ((stats.chi2.sf(ratios, levels - 1) < 0.05).mean() < 0.08) == holds
    assert (many_levels_doubt(levels - 1, rows * levels, np.full(2, 0.5)) is None) == holds


def test_anova_warns_of_a_test_of_short_levels():
    frame = pd.DataFrame({"g": np.arange(3000) % 600, "y": np.arange(3000) // 600 % 2})
    results = PolyMNLogit.from_formula("y ~ C(g)", frame).fit()
    with pytest.warns(InvalidTestWarning, match="too few rows for a test of 599"):
        results.anova()


def panel(rows, slope):
    rng, g = np.random.default_rng(0), np.arange(2000 * rows) % 2000
    x = rng.normal(size=len(g))
    y = slope * x + rng.normal(0, 0.5, 2000)[g] + rng.logistic(size=len(g)) > 0
    return pd.DataFrame({"y": y, "x": x, "g": g})


@pytest.mark.parametrize(("rows", "share"), [(2, 50), (10, 10)])
def test_the_bias_that_a_fit_warns_of_is_the_true_one(rows, share):
    model = PolyMNLogit.from_formula("y ~ x + C(g)", panel(rows, 1))
    with pytest.warns(UserWarning, match=f"'x' are biased away from zero, by roughly {share}%"):
        results = model.fit(on_separation="ignore")
    slope, error = (each.filter(like="x").item() for each in (results.params, results.bse))
    assert slope - 1 > 3 * error
    assert slope == pytest.approx(1 / (1 - share / 100), abs=4 * error)


def test_counts_are_not_taken_for_single_rows():
    frame = panel(2, 1)
    passed = np.random.default_rng(1).binomial(5000, special.expit(0.3 * frame.x))
    frame = frame.assign(passed=passed, failed=5000 - passed)
    results = PolyMNLogit.from_formula("failed + passed ~ x + C(g)", frame).fit()
    assert results.params.filter(like="x").item() == pytest.approx(0.3, abs=0.002)
