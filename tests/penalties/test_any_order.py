"""A penalised answer depends on no order of rows or imputations, origin, or form of the data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import polymnlogit
from polymnlogit import PolyMNLogit, fit_imputed
from polymnlogit.numerics.mixtures.joint_choices import Chooser

ANES = polymnlogit.datasets.load("anes96")


def imputations(seed, signal=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=200)
    y = rng.logistic(size=200) < signal * np.sin(2 * x)
    missing, g = np.arange(200) < 40, np.arange(200) % 8
    return [
        pd.DataFrame({"y": y, "x": np.where(missing, rng.normal(size=200), x), "g": g})
        for _ in range(5)
    ]


@pytest.mark.parametrize(
    "options", [{"penalty": "smooth", "shrink": "g"}, {"penalty": "ridge", "alpha": "auto"}]
)
@pytest.mark.filterwarnings("ignore:ridge has shrunk")
def test_a_pooled_summary_is_the_same_in_any_order_of_the_imputations(options):
    frames = imputations(15)
    one, other = (fit_imputed("y ~ poly(x, 6) + C(g)", f, options) for f in (frames, frames[::-1]))
    assert str(one.summary()) == str(other.summary())
    pd.testing.assert_series_equal(one.edf, sum(fit.edf for fit in one.fits) / 5)
    assert one.df_model == pytest.approx(np.mean([fit.df_model for fit in one.fits]))
    if one.alpha is not None:
        assert one.alpha == pytest.approx(stats.gmean([fit.alpha for fit in one.fits]))


def test_a_pooled_smooth_test_is_an_f_test_that_finds_what_each_table_does():
    table = fit_imputed("y ~ poly(x, 6)", imputations(15), {"penalty": "smooth"}).anova()
    row = table.iloc[0]
    assert table.columns.name == "approximate Wald F" and row.pvalue < 0.001
    assert row.pvalue == pytest.approx(stats.f.sf(row.statistic, row.df, row.df_denom))


def test_a_pooled_test_of_a_straight_line_is_near_rubins():
    res = fit_imputed("y ~ x + poly(g, 3)", imputations(3, 2), {"penalty": "smooth"})
    assert res.anova().statistic["x"] == pytest.approx(res.tvalues[True, "x"] ** 2, rel=0.1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [21, 23, 24, 25, 27, 34, 44])
def test_a_smooth_fits_verdict_is_that_of_its_unpenalised_part_in_any_order(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"y": rng.integers(0, 2, 40), "x": rng.normal(size=40)})
    data["g"] = np.arange(40) % 10
    free = PolyMNLogit.from_formula("y ~ center(x) + center(x):C(g)", data).fit()
    one, other = (
        PolyMNLogit.from_formula("y ~ x * C(g)", rows).fit(penalty="smooth", shrink="C(g)")
        for rows in (data, data[::-1])
    )
    assert one.separation.kind == other.separation.kind == free.separation.kind
    assert one.llf >= free.llf - 1e-6
    np.testing.assert_allclose(one.predict(data), other.predict(data), atol=1e-5)


@pytest.mark.parametrize("own", ["poly(x, 3)", "poly(x, 3) * vote", "poly(x, age, 2)"])
def test_anova_with_class_formulas_is_the_same_at_any_origin(own):
    one, other = (
        PolyMNLogit.from_formula(
            "y ~ poly(x, 2)",
            ANES.assign(y=ANES.educ // 3, x=ANES.selfLR - origin, age=ANES.age - origin),
            class_formulas={2: own},
        )
        .fit()
        .anova()
        for origin in (0, 4)
    )
    pd.testing.assert_frame_equal(one, other)


def test_ridges_edf_by_term_is_that_of_the_standardised_columns_in_any_order():
    age, party = (((v - v.mean()) / v.std(ddof=0)) for v in (ANES.age, ANES.PID > 3))
    columns = np.column_stack([np.ones(len(ANES)), party, age, age * party])
    for rows in (ANES, ANES[::-1]):
        res = PolyMNLogit.from_formula("vote ~ I(PID > 3) * age", rows).fit(
            penalty="ridge", alpha=60
        )
        information = columns.T * res.predict(ANES).prod(axis=1).to_numpy() @ columns
        shares = np.linalg.solve(information + np.diag([0, 30, 30, 30]), information)
        np.testing.assert_allclose(res.edf, np.diag(shares), rtol=1e-6)


@pytest.mark.parametrize("penalty", ["ridge", "elastic_net"])
def test_counts_frequencies_and_single_rows_get_the_same_folds(penalty):
    counts = pd.crosstab([ANES.educ, ANES.TVnews], ANES.vote).set_axis(["no", "yes"], axis=1)
    long = counts.rename_axis(columns="y").stack().rename("n").reset_index().query("n > 0")
    terms = "C(educ) + C(TVnews)"
    models = [
        PolyMNLogit.from_formula(f"y ~ {terms}", long.loc[long.index.repeat(long.n)]),
        PolyMNLogit.from_formula(f"y ~ {terms}", long, freq_weights="n"),
        PolyMNLogit.from_formula(f"no + yes ~ {terms}", counts.reset_index()),
    ]
    alphas = [model.fit(penalty=penalty, alpha="cv").alpha for model in models]
    np.testing.assert_allclose(alphas, alphas[0], rtol=1e-3)


@pytest.mark.parametrize("cov_type", ["cluster", "bootstrap"])
def test_cross_validation_keeps_a_covariances_clusters_whole(cov_type):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(60, 25))).add_prefix("x")
    formula = "y ~ " + " + ".join(noise.columns)
    data = noise.assign(y=rng.integers(0, 2, 60), g=range(60)).loc[np.arange(60).repeat(8)]
    model = PolyMNLogit.from_formula(formula, data.reset_index(drop=True))
    keywords = {"groups": "g"} | ({"n": 100} if cov_type == "bootstrap" else {})
    whole = model.fit(penalty="ridge", alpha="cv", cov_type=cov_type, cov_kwds=keywords)
    assert whole.edf.sum() < 10 < 20 < model.fit(penalty="ridge", alpha="cv").edf.sum()


@pytest.mark.filterwarnings("ignore")
def test_jndde_holds_out_the_labels_of_whole_clusters(monkeypatch):
    rng, g = np.random.default_rng(0), np.arange(300) // 5
    data = pd.DataFrame({"g": g, "x": g + rng.random(300) / 2, "z": rng.normal(size=300)})
    data["y"] = np.where(g % 3 == 0, None, np.where(data.z + rng.normal(size=300) > 0, "a", "b"))
    seen, losses = [], Chooser._losses
    monkeypatch.setattr(
        Chooser,
        "_losses",
        lambda self, choice, held: seen.append(held) or losses(self, choice, held),
    )
    model = polymnlogit.JNDDE.from_formula("y ~ x + z", data, subclasses=1, n_components=1)
    model.fit(unlabelled_weight="auto", cov_type="cluster", cov_kwds={"groups": "g"})
    by_cluster = (seen[0].sum(axis=0) > 0).reshape(-1, 60, 5).sum(axis=2)  # rows are sorted by x
    assert set(by_cluster.ravel()) == {0, 5} and by_cluster.sum() == 200
