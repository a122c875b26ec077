"""Wald tests of many restrictions, from a covariance of few degrees of freedom."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import fit
from scipy import stats
from statsmodels.tools.sm_exceptions import InvalidTestWarning

from polymnlogit import SurveyDesign, fit_imputed
from polymnlogit.inference.wald import JointTest


def test_the_adjusted_p_value_is_uniform_where_the_plain_one_rejects_a_third_of_the_time():
    rng, tests = np.random.default_rng(0), []
    for clusters in rng.normal(size=(1000, 17, 9)):
        mean = clusters.mean(axis=0)
        tests.append(JointTest(17 * mean @ np.linalg.solve(np.cov(clusters.T), mean) / 9, 9, 16))
    assert np.mean([test.pvalue < 0.05 for test in tests]) > 0.3
    assert stats.kstest([test.adjusted_pvalue(16) for test in tests], "uniform").pvalue > 0.01


def noise():
    """Its term g has no effect, and 9 coefficients."""
    rng, row = np.random.default_rng(2), np.arange(1600)
    y, g = rng.integers(4, size=(2, 1600))
    return pd.DataFrame({"y": y, "g": pd.Categorical(g), "stratum": row % 16, "psu": row % 32})


def test_a_test_that_only_the_lack_of_adjustment_makes_significant_warns():
    res = fit("y ~ g", noise(), survey=SurveyDesign(strata="stratum", psu="psu"))
    with pytest.warns(InvalidTestWarning, match="9 restrictions rejects too often"):
        row = res.anova(test="wald").loc["g"]
    assert_allclose(row.adjusted_pvalue, stats.f.sf(row.statistic * 8 / 16, 9, 8))
    with pytest.warns(InvalidTestWarning, match=f"becomes {row.adjusted_pvalue:.2g}"):
        res.delta(lambda b: b.drop("Intercept", level="term")).wald_test()


def test_pooling_does_not_hide_that_the_restrictions_outnumber_the_degrees_of_freedom():
    data = noise()
    data.loc[:400, "y"] = data.g[:401].astype(int)
    frames = [data.assign(y=data.y.mask(data.index % 101 == at, 0)) for at in range(5)]
    res = fit_imputed("y ~ g", frames, survey=SurveyDesign(psu="stratum", strata=data.stratum % 8))
    with pytest.warns(InvalidTestWarning, match="only 8 degrees of freedom. Test fewer"):
        assert np.isnan(res.anova().adjusted_pvalue["g"])
