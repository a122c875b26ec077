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
