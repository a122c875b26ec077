import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import fit, survey_like
from scipy import stats
from statsmodels.tools.sm_exceptions import InvalidTestWarning

import polymnlogit

DATA = survey_like()
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.index % 12}}


def test_a_hypothesis_may_name_the_reference_class():
    results, other = fit("y ~ x + z", DATA), fit("y ~ x + z", DATA, reference="C")
    for hypothesis in ("B:x = A:x", ({("B", "x"): 1, ("A", "x"): -1}, 0)):
        assert_allclose(*(r.t_test(hypothesis).summary_frame() for r in (results, other)))
    labelled = pd.Series({("A", "x"): -1, ("B", "x"): 1})
    assert results.wald_test(labelled).pvalue == pytest.approx(results.pvalues["B", "x"])
    with pytest.raises(ValueError, match="already imposes"):
        results.wald_test("A:x = 0")


@pytest.mark.filterwarnings("ignore:few .* inform")
def test_tests_use_t_and_f_where_the_fit_does_unless_told_otherwise():
    by_z, by_t = (
        fit("y ~ x + z", DATA, fit_options=CLUSTERS | {"use_t": t}) for t in (False, True)
    )
    chi2, z = by_z.wald_test("B:z = 0, C:z = 0").statistic, by_z.tvalues["B", "z"]
    expected = stats.f.sf(chi2 / 2, 2, 11)
    assert by_t.wald_test("B:z = 0, C:z = 0").pvalue == pytest.approx(expected)
    assert by_t.wald_test("B:z = 0, C:z = 0", use_f=False).statistic == pytest.approx(chi2)
    assert_allclose(by_t.wald_test_terms().table.loc["z"], [chi2 / 2, expected, 2, 11])
    assert_allclose(by_t.anova().loc["z"], [chi2 / 2, 2, expected, 11])
    assert by_t.t_test("B:z").pvalue == pytest.approx(2 * stats.t.sf(abs(z), 11))
    assert by_t.t_test("B:z", use_t=False).pvalue == pytest.approx(by_z.pvalues["B", "z"])


def test_a_pooled_fit_has_wald_tests_only():
    rng = np.random.default_rng(0)
    frames = [DATA.assign(z=DATA.z + rng.normal(size=len(DATA))) for _ in range(5)]
    results = polymnlogit.fit_imputed("y ~ x * z", frames)
    assert_allclose(results.t_test("B:z, C:z").pvalue, results.pvalues[:, "z"])
    table = results.anova()
    assert table.pvalue["x:z"] == pytest.approx(results.wald_test("B:x:z, C:x:z").pvalue)
    moved = polymnlogit.fit_imputed("y ~ x * z", [f.assign(x=f.x + 9) for f in frames])
    assert_allclose(moved.anova(), table, 1e-7)
    with pytest.raises(ValueError, match="pooled"):
        results.anova(test="lr")


def test_a_term_inside_an_interaction_is_warned_of():
    with pytest.warns(InvalidTestWarning, match=r"'g', 'poly\(x, 2\)'.*anova\(\)"):
        fit("y ~ poly(x, 2) * g + z", DATA).wald_test_terms()


def test_the_null_test_has_one_rule_for_the_attribute_and_the_summary():
    robust = fit("y ~ x", DATA, fit_options={"cov_type": "HC0"})
    assert np.isnan(robust.llr_pvalue) and "LLR" not in str(robust.summary())
    weighted = fit("y ~ C(f)", DATA, weights="z")
    expected = weighted.anova().pvalue["C(f)"]
    assert weighted.llr_pvalue == pytest.approx(expected)
    assert f"{expected:.4g}" in str(weighted.summary())
    no_constant = fit("y ~ 0 + C(f)", DATA, weights="z")
    no_constant.remove_data()
    assert no_constant.llr_pvalue == pytest.approx(expected)


@pytest.mark.parametrize("penalty", [None, "firth"])
def test_a_profile_p_value_is_the_level_at_which_the_interval_reaches_zero(penalty):
    results = fit("y ~ x + z", DATA[:60], fit_options={"penalty": penalty})
    row = results.summary_frame(method="profile").loc["C", "x"]
    bounds = results.conf_int(row.p_value, method="profile").loc["C", "x"]
    assert bounds.abs().min() < 1e-6 and np.sign(row.z) == np.sign(row.coef)
