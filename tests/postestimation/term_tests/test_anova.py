import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import by_class, draw, fit, information, loglike, one_hot, survey_like
from scipy import optimize, stats
from statsmodels.tools.sm_exceptions import CollinearityWarning, InvalidTestWarning

import polymnlogit
from polymnlogit.inference.rao_scott import tail_probability

R = json.loads(Path(__file__).with_name("from_r.json").read_text())
DATA = survey_like()
ANES = polymnlogit.datasets.load("anes96").assign(
    school=lambda d: d.educ.clip(3, 6).astype("category"),
    side=lambda d: np.digitize(d.PID, [2, 5]),
    w=lambda d: 1 + d.TVnews + 3 * (d.index % 3),
    stratum=lambda d: d.index % 8,
    psu=lambda d: d.index % 24,
)
ADDITIVE = "vote ~ poly(age, 2) + school + income"
FIRTH = {"penalty": "firth"}


@pytest.mark.parametrize("test", ["lr", "wald"])
def test_anova_equals_that_of_car_in_a_three_way_model(test):
    results = fit("vote ~ poly(age, 2) * school * selfLR + income", ANES)
    table = results.anova(test=test).loc[R["terms"]]
    assert_allclose(table.statistic, R[test]["statistic"], 1e-6)
    assert list(table.df) == R[test]["df"]
    assert_allclose(table.pvalue, stats.chi2.sf(R[test]["statistic"], R[test]["df"]), 1e-4)


def test_anova_of_three_classes_equals_that_of_car():
    table = fit("side ~ poly(age, 2) * school + income", ANES).anova()
    assert list(table.columns) == ["statistic", "df", "pvalue"]
    table = table.loc[["poly(age, 2)", "school", "income", "poly(age, 2):school"]]
    assert_allclose(table.statistic, R["multinomial"]["statistic"], 1e-5)  # nnet stops early
    assert list(table.df) == R["multinomial"]["df"]


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"fit_options": FIRTH}])
def test_a_year_gives_the_tests_of_the_centred_variable(options):
    rng = np.random.default_rng(0)
    t, group = rng.integers(-15, 16, 500), rng.choice(["u", "v"], 500)
    y = draw(rng, np.column_stack([0 * t, t / 20, (group == "v") - (t / 15) ** 2]))
    data = pd.DataFrame({"y": y, "group": group, "w": rng.uniform(1, 3, 500)})
    year, centred = (
        fit("y ~ poly(year, 6) * group", data.assign(year=t + shift), **options)
        for shift in (2005, 0)
    )
    for test in ("lr", "wald"):
        assert_allclose(year.anova(test=test), centred.anova(test=test), 1e-7)
    assert_allclose(year.test_combine(), centred.test_combine(), 1e-7)


@pytest.mark.parametrize("test", ["lr", "wald"])
def test_anova_depends_on_neither_coding_nor_reference_nor_merging_rows(test):
    expected = fit("y ~ x * g", DATA.loc[DATA.index.repeat(DATA.f)]).anova(test=test)
    recoded = fit("y ~ I(x - 9) * C(g, Sum)", DATA, reference="C", freq_weights="f")
    assert_allclose(recoded.anova(test=test).iloc[[0, 1, 2]], expected, 1e-7)


def test_ties_and_offsets_stay_in_the_smaller_models():
    options = {"tie": "x", "offset": {"B": "z"}}
    full = fit("y ~ x + g", DATA, **options)
    table = full.anova()
    assert_allclose(
        table.loc["g", ["statistic", "pvalue", "df"]],
        full.compare_lr_test(fit("y ~ x", DATA, **options)),
    )
    assert table.df["x"] == 1


@pytest.mark.parametrize("test", ["lr", "wald"])
def test_an_omitted_column_takes_the_place_of_a_term_that_is_tested(test):
    data = DATA.assign(state=DATA.g + DATA.f.astype(str))
    with pytest.warns(CollinearityWarning):
        results = fit("y ~ g + state + x", data)
    with pytest.warns(InvalidTestWarning, match="nothing to test in 'g'"):
        table = results.anova(test=test)
    assert list(table.df) == [0, 12, 2] and np.isnan(table.pvalue["g"])
    same = fit("y ~ g * C(f) + x", data)
    assert table.statistic["x"] == pytest.approx(same.anova(test=test).statistic["x"])
    if test == "lr":
        expected = same.compare_lr_test(fit("y ~ g + x", data)).statistic
        assert table.statistic["state"] == pytest.approx(expected)


def test_a_column_with_a_colon_in_its_name_is_no_interaction():
    odd = fit("y ~ x + `x:z`", DATA.rename(columns={"z": "x:z"})).anova()
    assert_allclose(odd, fit("y ~ x + z", DATA).anova())


def test_under_separation_the_likelihood_ratio_is_that_of_the_suprema():
    data, quiet = DATA[(DATA.g != "c") | (DATA.y != "C")], {"on_separation": "ignore"}
    full = fit("y ~ x + g", data, fit_options=quiet)
    with pytest.warns(InvalidTestWarning, match="rough guide"):
        table = full.anova()
    smaller = [fit(formula, data, fit_options=quiet).llf for formula in ("y ~ x", "y ~ g")]
    assert_allclose(table.statistic[["g", "x"]], 2 * (full.llf - np.array(smaller)), 1e-7)
    with pytest.warns(InvalidTestWarning, match="diverges"):
        assert list(full.anova(test="wald").pvalue[["g", "x"]].isna()) == [True, False]


def test_firth_tests_keep_the_penalty_of_the_full_model():
    data = DATA[:40]
    design, targets = by_class(np.c_[np.ones(40), data.x, data.z], 3), one_hot(data.y)

    def least(free):
        def loss(values):
            params = np.zeros(6)
            params[free] = values
            penalty = np.linalg.slogdet(information(design, targets, params))[1] / 2
            return -loglike(design, targets, params) - penalty

        return optimize.minimize(loss, np.zeros(len(free)), tol=1e-9).fun

    results, best = fit("y ~ x + z", data, fit_options=FIRTH), least(range(6))
    expected = 2 * (least([0, 1, 3, 4]) - best)
    assert results.anova().statistic["z"] == pytest.approx(expected, abs=1e-7)
    smaller = fit("y ~ I(2 * x)", data, reference="B", fit_options=FIRTH)
    assert_allclose(
        results.compare_lr_test(smaller), [expected, stats.chi2.sf(expected, 2), 2], 1e-6
    )
    with pytest.raises(ValueError, match="same way"):
        results.compare_lr_test(fit("y ~ x", data))
    with_interaction = fit("y ~ x * z", data, fit_options=FIRTH)
    assert with_interaction.anova().statistic["z"] == pytest.approx(expected, abs=1e-7)


def test_the_default_test_is_the_one_that_holds():
    robust = fit("y ~ x + g", DATA, fit_options={"cov_type": "HC0"})
    assert_allclose(robust.anova().statistic, robust.wald_test_terms().table.statistic[1:])
    with pytest.warns(InvalidTestWarning, match="independent multinomial"):
        assert robust.anova(test="lr").pvalue.isna().all()
    bare = fit("y ~ x + g", DATA)
    expected = bare.anova(test="wald")
    bare.remove_data()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(bare)).anova(), expected)
    with pytest.raises(ValueError, match="no tests"):
        fit("y ~ x", DATA, fit_options={"penalty": "ridge", "alpha": 1}).anova()
    with pytest.raises(ValueError, match="test is 'F'"):
        robust.anova(test="F")


@pytest.mark.parametrize(("sample", "df"), [("weights", np.inf), ("design", 16)])
def test_tail_probabilities_equal_those_of_the_survey_package(sample, df):
    for statistic, effects, p in zip(
        *map(R[sample].get, ["statistic", "effects", "pvalue"]), strict=True
    ):
        assert tail_probability(statistic, np.array(effects), df) == pytest.approx(p, rel=1e-6)


@pytest.mark.parametrize("df", [np.inf, 3, 40])
def test_with_equal_design_effects_the_tail_is_nearly_that_of_f_everywhere(df):
    statistics = np.array([0, 1e-12, 1e-3, 1, 4 - 1e-3, 4 - 1e-7, 4, 4 + 1e-3, 9, 60, 900])
    found = [tail_probability(3 * statistic, np.full(4, 3.0), df) for statistic in statistics]
    assert_allclose(found, stats.f.sf(statistics / 4, 4, min(df, 1e9)), rtol=0.1)
    assert (np.diff(found) <= 0).all()


def test_under_sampling_weights_every_likelihood_ratio_is_that_of_rao_and_scott():
    # R's covariance has the factor n / (n - 1).
    expected = [
        tail_probability(statistic, np.array(effects) * 943 / 944)
        for statistic, effects in zip(
            R["weights"]["statistic"], R["weights"]["effects"], strict=True
        )
    ]
    results = fit(ADDITIVE, ANES, weights="w")
    table = results.anova().loc[["poly(age, 2)", "school", "income"]]
    assert_allclose(table.statistic, R["weights"]["statistic"][:3], 1e-7)
    assert_allclose(table.pvalue, expected[:3], 1e-6)
    smaller = fit("vote ~ I(age**2) + age + income", ANES, weights="w")
    assert results.compare_lr_test(smaller).pvalue == pytest.approx(expected[1])
    assert polymnlogit.compare([smaller, results]).lr_pvalue[1] == pytest.approx(expected[1])
    with pytest.raises(ValueError, match="robust covariance"):
        results.model.fit(cov_type="nonrobust").compare_lr_test(smaller)


def test_combining_two_classes_is_the_test_of_their_equal_slopes():
    results = fit("y ~ x + g", DATA, reference="B")
    table, terms = results.test_combine(), ["x", "g[T.b]", "g[T.c]"]
    assert list(table.index) == [("A", "B"), ("A", "C"), ("B", "C")]
    for a, b in table.index:
        expected = results.wald_test([f"{a}:{term} = {b}:{term}" for term in terms])
        assert_allclose(table.loc[a, b], [expected.statistic, 3, expected.pvalue])
    assert_allclose(fit("y ~ 0 + g + x", DATA).test_combine(), table)
    assert list(fit("y ~ x + g", DATA, tie="g").test_combine().df) == [3, 3, 1]


def test_under_a_design_the_likelihood_ratios_equal_those_of_the_survey_package():
    design = polymnlogit.SurveyDesign(weights="w", strata="stratum", psu="psu")
    results = fit(ADDITIVE, ANES, survey=design)
    table = results.anova().loc[["poly(age, 2)", "school", "income"]]
    assert_allclose([*table.statistic, results.llr], R["design"]["statistic"], 1e-7)
    assert_allclose([*table.pvalue, results.llr_pvalue], R["design"]["pvalue"], 1e-6)
    assert_allclose(table.design_effect, list(map(np.mean, R["design"]["effects"][:3])), 1e-6)


def test_a_smooth_fit_is_tested_and_compared_by_its_effective_degrees_of_freedom():
    plain = fit("y ~ poly(x, 6) + z", DATA)
    smooth = plain.model.fit(penalty="smooth")
    table = smooth.anova()
    assert table.df["poly(x, 6)"] < 9 and table.pvalue["poly(x, 6)"] < 1e-10
    compared = polymnlogit.compare([plain, smooth])
    assert_allclose(compared.edf, [16, smooth.edf.sum()])
    assert_allclose(compared.aic, 2 * (compared.edf - compared.llf))
    assert "edf" not in polymnlogit.compare([plain])
    for command in (smooth.test_combine, smooth.wald_test_terms):
        with pytest.warns(InvalidTestWarning, match="too large"):
            command()
