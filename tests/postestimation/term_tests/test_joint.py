"""`test_terms`, against fits of the smaller model and tests of the coefficients."""

import numpy as np
import pytest
from choice_data import travel
from families.cases import CASES, DATA, fitted
from numpy.testing import assert_allclose

from polymnlogit import PolyMNLogit, SurveyDesign, fit_imputed, widen

ROWS = DATA.assign(g=np.array(list("pqr"))[DATA.index % 3])


def fit(right, data=ROWS, **options):
    return PolyMNLogit.from_formula(f"y ~ {right}", data, **options).fit()


@pytest.mark.parametrize(
    ("formula", "names", "larger", "smaller"),
    [
        ("x + z + g", ["z", "g"], "x + z + g", "x"),
        ("x * g + z + np.log(z)", ["g", "z"], "x * g + z + np.log(z)", "x"),
        ("poly(x, z, 2)", "z", "poly(x, z, 2)", "poly(x, 2)"),
        ("z:g", "g", "z:g", "z"),
        ("0 + g + x", "g", "g + x", "x"),
        ("poly(z,2) * g + x", ["poly(z, 2)", "x"], "poly(z, 2) + g + x", "g"),
        ("poly(z,2) * g + x", ["poly(z, 2)", "g"], "poly(z, 2) * g + x", "x"),
    ],
)
def test_the_likelihood_ratio_is_that_of_the_smaller_model(formula, names, larger, smaller):
    statistic, pvalue, df = fit(larger).compare_lr_test(fit(smaller))
    assert_allclose(fit(formula).test_terms(names).iloc[0], [statistic, df, pvalue], 1e-6)


@pytest.mark.filterwarnings("ignore:columns that depend")
def test_a_variable_that_another_makes_redundant_adds_no_degree_of_freedom():
    res = fit("x + g + is_p", ROWS.assign(is_p=ROWS.g == "p"))
    assert res.test_terms("g")["df"].item() == 2
    assert_allclose(res.test_terms(["g", "is_p"]), fit("x + g").test_terms("g"))


@pytest.mark.parametrize("name", CASES)
def test_every_family_has_the_wald_test_of_the_coefficients(name):
    res = fitted(name)
    is_z = res.params.index.get_level_values("term") == "z"
    expected = res.wald_test(np.eye(len(is_z))[is_z])
    assert_allclose(res.test_terms("z", test="wald")["statistic"], expected.statistic)


def test_surveys_imputations_and_choices_get_the_test_that_anova_gives():
    design = SurveyDesign(weights="w", strata="stratum", psu="psu")
    pooled = fit_imputed("y ~ x + z", [ROWS, ROWS.assign(z=ROWS.z + 0.3 * ROWS.w)])
    wide = widen(travel(), case="person", alternative="mode", chosen="choice")
    choice = PolyMNLogit.from_formula(
        "mode ~ price + income", wide, varying=["price"], available="available"
    ).fit()
    for res, name in [(fit("x + z", survey=design), "z"), (pooled, "z"), (choice, "price")]:
        found, expected = res.test_terms(name), res.anova().loc[[name]]
        assert found.columns.name == expected.columns.name
        assert_allclose(found, expected)


def test_a_smooth_fit_joins_its_terms_tests():
    res = PolyMNLogit.from_formula("y ~ poly(x, 5) + z + w + g", ROWS).fit(penalty="smooth")
    assert_allclose(res.test_terms("x"), res.anova().loc[["poly(x, 5)"]])
    is_tested = res.params.index.get_level_values("term").isin(["z", "w"])
    expected = res.wald_test(np.eye(len(is_tested))[is_tested])
    assert_allclose(res.test_terms(["z", "w"]).iloc[0, :2], [expected.statistic, 4])
    both = res.test_terms(["x", "w"])
    assert_allclose(both["df"], res.anova()["df"][["poly(x, 5)", "w"]].sum(), 0.05)
    surface = PolyMNLogit.from_formula("y ~ poly(x, z, 2)", ROWS).fit(penalty="smooth")
    with pytest.raises(NotImplementedError, match="tests whole terms"):
        surface.test_terms("z")


def test_unknown_names_and_fits_without_tests_are_refused():
    with pytest.raises(ValueError, match="names 'q', but the terms .* and the variables"):
        fitted("logit").test_terms(["x", "q"])
    with pytest.raises(ValueError, match="names is empty"):
        fitted("logit").test_terms([])
    with pytest.raises(ValueError, match="no likelihood-ratio"):
        fitted("gsp").test_terms("z", test="lr")
    with pytest.raises(ValueError, match="biased"):
        fitted("logit").model.fit(penalty="ridge", alpha=1.0).test_terms("z")
