import json
import pickle
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import by_class, draw, fit, one_hot, survey_like
from scipy import stats
from sklearn import metrics
from statsmodels.tools.sm_exceptions import InvalidTestWarning, ValueWarning

import polymnlogit

matplotlib.use("Agg")
from matplotlib import pyplot

DATA, NEW = survey_like(), survey_like(300, seed=1)
GROUPED = "Fagerland-Hosmer-Bofin"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def counts_of(data, by):
    return pd.crosstab([data[name] for name in by], data.y).reset_index()


def test_the_grouped_test_follows_its_definition():
    results = fit("y ~ x + z", DATA)
    deciles = pd.qcut(1 - results.predict()["A"], 10, labels=False)
    observed, expected = pd.crosstab(deciles, DATA.y), results.predict().groupby(deciles).sum()
    statistic = ((observed - expected) ** 2 / expected).sum().sum()
    found = results.goodness_of_fit()
    assert_allclose(
        found.summary_frame().loc[GROUPED], [statistic, 16, stats.chi2.sf(statistic, 16)]
    )
    assert_allclose(found.observed, observed)
    assert str(pickle.loads(pickle.dumps(found))) == found.summary().as_text()


def test_the_calibrated_test_has_the_mean_and_variance_of_the_linearised_sum():
    results, rng = fit("y ~ x + z", DATA), np.random.default_rng(0)
    shares, design = results.predict().to_numpy(), by_class(results.model.exog, 3)
    groups = one_hot(pd.qcut(-shares[:, 0], 10))
    noise = np.eye(3)[draw(rng, np.log(np.tile(shares, (3000, 1))))].reshape(3000, -1, 3) - shares
    steps = np.tensordot(noise, design) @ results.cov_params().to_numpy()
    slopes = shares[..., None] * (design - np.einsum("nk,nkp->np", shares, design)[:, None])
    residuals = groups.T @ (noise - np.tensordot(steps, slopes, (1, 2)))
    sums = (residuals**2 / (groups.T @ shares)).sum(axis=(1, 2))
    table = results.goodness_of_fit().summary_frame()
    df, scale = table.df["calibrated"], table.statistic[GROUPED] / table.statistic["calibrated"]
    assert scale * df == pytest.approx(sums.mean(), rel=0.02)
    assert 2 * scale**2 * df == pytest.approx(sums.var(), rel=0.1)


def test_the_grouped_test_finds_a_missing_square():
    data = survey_like(6000)
    assert fit("y ~ x + z + g", data, reference="B").goodness_of_fit().pvalue < 1e-4
    assert fit("y ~ poly(x, 2) + z + g", data, reference="B").goodness_of_fit().pvalue > 0.05


def test_counts_frequencies_and_shuffled_rows_give_one_grouped_test():
    data = DATA.assign(x=DATA.x.round(), z=DATA.z.round())
    expected = fit("y ~ x + z", data).goodness_of_fit().summary_frame()
    cells = data.value_counts(["y", "x", "z"]).reset_index()
    for results in (
        fit("y ~ x + z", data.sample(frac=1, random_state=0)),
        fit("y ~ x + z", cells, freq_weights="count"),
        fit("A + B + C ~ x + z", counts_of(data, ["x", "z"])),
    ):
        assert_allclose(results.goodness_of_fit().summary_frame()[-2:], expected)


def test_deviance_and_pearson_equal_those_of_a_binomial_glm():
    data = DATA.assign(y=np.where(DATA.y == "A", "A", "B"))
    table = counts_of(data, ["g", "f"])
    theirs = sm.GLM.from_formula("B + A ~ g + f", table, family=sm.families.Binomial()).fit()
    found = fit("A + B ~ g + f", table).goodness_of_fit()
    assert_allclose(found.summary_frame().statistic[:2], [theirs.deviance, theirs.pearson_chi2])
    assert (found.test, found.df) == ("Pearson", theirs.df_resid)
    # With so few patterns, the labels' test is the same one.
    assert fit("y ~ g + f", data).goodness_of_fit().pvalue == pytest.approx(found.pvalue)


def test_sparse_counts_have_only_the_grouped_p_value():
    found = fit("A + B + C ~ x", DATA.join(pd.get_dummies(DATA.y, dtype=int))).goodness_of_fit()
    assert list(found.summary_frame().pvalue.isna()) == [True, True, False, False]
    assert found.pvalue == pytest.approx(fit("y ~ x", DATA).goodness_of_fit().pvalue)


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [
        ("y ~ x", {"weights": "f"}, "independent rows"),
        ("y ~ g", {}, "exactly"),
        ("y ~ x", {"fit_options": {"penalty": "ridge", "alpha": 9}}, "ridge"),
        ("I(z / 5) + I(1 - z / 5) ~ x", {}, "fractional"),
    ],
)
def test_goodness_of_fit_has_no_p_value_where_it_does_not_hold(formula, options, reason):
    results = fit(formula, DATA, **options)
    with pytest.warns(InvalidTestWarning, match=reason):
        assert results.goodness_of_fit().summary_frame().pvalue.isna().all()


def test_leverage_and_cooks_distance_equal_those_of_r():
    expected = json.loads((Path(__file__).parents[1] / "term_tests/from_r.json").read_text())
    data = polymnlogit.datasets.load("anes96").assign(school=lambda d: d.educ.clip(3, 6))
    found = fit("vote ~ poly(age, 2) * C(school) * selfLR + income", data).get_influence()
    assert_allclose(found.leverage[:8], expected["influence"]["leverage"], 1e-6)
    assert_allclose(found.cooks_distance[:8], expected["influence"]["cooks"], 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"var_weights": "f", "tie": "z", "offset": {"B": "z"}},
        {"fit_options": {"penalty": "ridge", "alpha": 5, "standardize": False}},
    ],
)
def test_influence_agrees_with_refits_that_leave_a_row_out(options):
    results = fit("y ~ x + z", DATA, **options)
    found = pickle.loads(pickle.dumps(results.get_influence()))
    precision = np.linalg.pinv(results.cov_params())
    for row in [0, 1, 2, found.cooks_distance.idxmax()]:
        change = results.params - fit("y ~ x + z", DATA.drop(row), **options).params
        error = 0.03 * (change / results.bse).abs().max()
        assert_allclose(found.dfbetas.loc[row], change / results.bse, atol=error)
        distance = change @ precision @ change / (results.df_model + 2)
        assert found.cooks_distance[row] == pytest.approx(distance, rel=0.05)


def test_with_frequencies_one_of_the_repeated_rows_is_left_out():
    repeated = fit("y ~ x", DATA.loc[DATA.index.repeat(DATA.f)]).get_influence().summary_frame()
    found = fit("y ~ x", DATA, freq_weights="f").get_influence().summary_frame()
    pd.testing.assert_frame_equal(found, repeated.groupby(level=0).first(), check_index_type=False)


def test_a_row_that_alone_decides_a_coefficient_has_no_finite_influence():
    table = counts_of(DATA, ["g", "f"]).assign(own=lambda d: d.index == 4)
    with pytest.warns(InvalidTestWarning, match=r"1 row \(4\)"):
        found = fit("A + B + C ~ g + own", table).get_influence()
    assert list(found.cooks_distance.isna()) == list(table.own)
    assert found.leverage[4] == pytest.approx(2) and found.leverage.sum() == pytest.approx(8)


def test_a_year_gives_the_diagnostics_of_the_centred_variable():
    rng = np.random.default_rng(0)
    t, group = rng.integers(-15, 16, 500), rng.choice(["u", "v"], 500)
    y = draw(rng, np.column_stack([0 * t, t / 20, (group == "v") - (t / 15) ** 2]))
    found = []
    for shift in (2005, 0):
        data = pd.DataFrame({"y": y, "group": group, "year": t + shift})
        results = fit("y ~ poly(year, 6) * group", data)
        influence = results.get_influence()
        measures = influence.leverage, influence.cooks_distance, influence.dfbetas[1, "year^6"]
        found.append(
            [results.goodness_of_fit().pvalue, *results.score(data[:99]), *np.ravel(measures)]
        )
    assert_allclose(*found, 1e-7)


def test_scores_equal_those_of_scikit_learn():
    results = fit("y ~ x + g", DATA, weights="f", offset={"B": "z"})
    predicted, weights = results.predict(NEW), {"sample_weight": NEW.f}
    expected = [
        metrics.log_loss(NEW.y, predicted, **weights),
        sum(metrics.brier_score_loss(NEW.y == k, predicted[k], **weights) for k in "ABC"),
        metrics.accuracy_score(NEW.y, predicted.idxmax(axis=1), **weights),
    ]
    assert_allclose(results.score(NEW), expected)
    table = polymnlogit.compare([results], data=NEW)
    assert_allclose(table[["log_loss", "brier", "new_accuracy"]], [expected])


def test_counts_arrays_and_computed_outcomes_are_scored_as_labels_are():
    expected = fit("y ~ f", DATA).score(NEW)
    assert_allclose(
        fit("A + B + C ~ f", counts_of(DATA, ["f"])).score(counts_of(NEW, ["f"])), expected
    )
    assert_allclose(fit("C(y.str.lower()) ~ f", DATA).score(NEW), expected)
    for endog in (lambda d: d.y.to_numpy(), lambda d: pd.get_dummies(d.y).to_numpy(float)):
        model = polymnlogit.PolyMNLogit(endog(DATA), sm.add_constant(DATA.f.to_numpy()))
        assert_allclose(
            model.fit().score((endog(NEW), sm.add_constant(NEW.f.to_numpy()))), expected
        )


def test_score_tells_of_rows_that_it_cannot_use():
    results = fit("y ~ x", DATA)
    holes = NEW.assign(x=NEW.x.mask(NEW.index < 2), y=NEW.y.mask(NEW.index == 2))
    with pytest.warns(ValueWarning, match="3 rows"):
        assert_allclose(results.score(holes), results.score(NEW[3:]))
    with pytest.warns(ValueWarning), pytest.raises(ValueError, match="complete for one fit"):
        polymnlogit.compare([results, fit("y ~ z", DATA)], data=holes)
    with pytest.raises(ValueError, match="lacks the outcome, 'y'"):
        results.score(NEW.drop(columns="y"))
    with pytest.raises(ValueError, match="'D', which the fit never saw"):
        results.score(NEW.assign(y="D"))
    with pytest.warns(ValueWarning, match="count equally"):
        fit("y ~ x", DATA, weights="f").score(NEW.drop(columns="f"))


def test_the_calibration_plot_draws_each_group_of_each_class():
    results = fit("y ~ x", DATA)
    predicted = results.predict(NEW)["B"]
    groups = pd.qcut(-predicted, 5, labels=False)
    expected = pd.concat([predicted, NEW.y == "B"], axis=1).groupby(groups).mean()
    assert_allclose(results.plot_calibration(NEW, groups=5).axes[1].lines[0].get_xydata(), expected)
    assert len(results.plot_calibration(ax=pyplot.subplots()[1]).axes[0].lines) == 4


def test_the_influence_plot_names_the_most_influential_rows():
    found = fit("y ~ x", DATA.set_axis([f"${at}$" for at in DATA.index])).get_influence()
    labels = [text.get_text() for text in found.plot().axes[0].texts]
    assert ", ".join(labels) == ", ".join(found.cooks_distance.nlargest(5).index)
    assert len(labels) == 3  # three of the points lie too close for a label each
    assert labels[0] in str(found)
