from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_normal

import polymnlogit
from polymnlogit import JNDDE, PolyMNLogit


def blobs(rows=450, seed=0):
    rng = np.random.default_rng(seed)
    k = rng.choice(3, rows, p=[0.5, 0.35, 0.15])
    a, b, c = (1.5 * np.eye(3)[k] + rng.normal(size=(rows, 3))).T
    labels = np.array(["$x$", "<b>", "_a"])[k]
    return pd.DataFrame({"a": 50 + 10 * a, "b": b + a / 2, "c": c, "y": labels})


DATA = blobs()
CASES = {
    "closed form, 1 variable": ("y ~ a", "gsp"),
    "closed form, 2 variables": ("y ~ a + b", "gsp"),
    "marginal, 1 variable": ("y ~ poly(a, 3)", "marginal"),
    "marginal, 2 variables": ("y ~ poly(a, b, 2)", "marginal"),
    "JNDDE": ("y ~ a + b", None),
}


@cache
def fitted(case):
    formula, method = CASES[case]
    if method is None:
        results = JNDDE.from_formula(formula, DATA, n_components=2).fit(n_starts=1, rng=0)
        return results, results.get_density()
    results = PolyMNLogit.from_formula(formula, DATA).fit()
    density = results.get_density(2)
    assert density.method == method
    return results, density


def grid(names, steps=301):
    """Points within 9 standard deviations, and the volume that each stands for."""
    axes = [DATA[name].mean() + DATA[name].std() * np.linspace(-9, 9, steps) for name in names]
    points = pd.MultiIndex.from_product(axes, names=names).to_frame(index=False)
    return points, np.prod([axis[1] - axis[0] for axis in axes])


@pytest.mark.parametrize("case", CASES)
def test_each_density_integrates_to_one_and_samples_have_its_moments(case):
    density = fitted(case)[1]
    points, volume = grid(density.variables)
    masses = density.pdf(points) * volume
    assert_allclose(masses.sum(), 1, atol=1e-5)
    assert np.exp(density.marginal_logpdf(points)).sum() * volume == pytest.approx(1, abs=1e-5)
    draws = density.sample(40_000, rng=0)
    assert_allclose(draws.y.value_counts(normalize=True)[masses.columns], density.priors, atol=0.01)
    for label, mass in masses.items():
        own = draws.loc[draws.y == label, density.variables]
        for power in (1, 2):
            error = (own**power).mean() - mass @ points**power
            assert (error.abs() < 4 * (own**power).sem()).all()


@pytest.mark.filterwarnings("ignore:some rows lie beyond the training range")
@pytest.mark.parametrize("case", CASES)
def test_bayes_rule_returns_predict_out_to_100_standard_deviations(case):
    results, density = fitted(case)
    scores = np.random.default_rng(0).uniform(-1, 1, (2000, 2)) * np.logspace(0, 2, 2000)[:, None]
    points = pd.DataFrame(scores, columns=["a", "b"]) * DATA[["a", "b"]].std() + [55, 1]
    bayes = softmax((density.logpdf(points) + np.log(density.priors)).to_numpy(), axis=1)
    assert_allclose(bayes, results.predict(points), rtol=0, atol=1e-10)
    assert_allclose(density.posterior(points), results.predict(points), rtol=0, atol=1e-14)


def test_the_closed_forms_components_are_its_densities():
    density = fitted("closed form, 2 variables")[1]
    for label, logpdf in density.logpdf(DATA).items():
        total = sum(
            row["weight"].item()
            * multivariate_normal(row["mean"], row["cov"].to_numpy().reshape(2, 2)).pdf(
                DATA[["a", "b"]]
            )
            for _, row in density.components.loc[label].iterrows()
        )
        assert_allclose(np.log(total), logpdf)


def test_a_separated_fit_takes_the_marginal_route_and_still_integrates_to_one():
    data = DATA.assign(y=DATA.a > 60)
    results = PolyMNLogit.from_formula("y ~ a", data).fit(on_separation="ignore")
    density = results.get_density()
    points, volume = grid(["a"], 400_001)
    assert density.method == "marginal"
    assert_allclose(density.pdf(points).sum() * volume, 1, atol=1e-4)
    with pytest.raises(ValueError, match="separat"):
        results.get_density(method="gsp")


def test_densities_are_over_the_original_variable_and_zero_where_the_formula_is_undefined():
    data = DATA.assign(a=np.exp(DATA.a / 20))
    density = PolyMNLogit.from_formula("y ~ np.log(a)", data).fit().get_density(1)
    points = pd.DataFrame({"a": np.linspace(-50, 150, 200_000)})
    values = density.pdf(points)
    assert (values[points.a < 0] == 0).all(axis=None)
    assert_allclose(values.sum() * 1e-3, 1, atol=1e-4)
    assert (density.sample(2000, rng=0).a > 0).all()


@pytest.mark.parametrize("right", ["a + b", "poly(a, 2)"])
def test_weights_and_counts_stand_for_repeated_rows(right):
    data = DATA.assign(n=np.random.default_rng(1).integers(1, 4, len(DATA)))
    counts = pd.get_dummies(data.y).set_axis(["p", "q", "r"], axis=1).mul(data.n, axis=0)
    models = [
        PolyMNLogit.from_formula(f"y ~ {right}", data.loc[data.index.repeat(data.n)]),
        PolyMNLogit.from_formula(f"y ~ {right}", data, freq_weights="n"),
        PolyMNLogit.from_formula(f"p + q + r ~ {right}", data.join(counts)),
    ]
    repeated, *others = (model.fit().get_density(2).logpdf(DATA) for model in models)
    for other in others:
        assert_allclose(other, repeated, atol=1e-5)


def test_bic_recovers_gaussian_classes_in_three_variables():
    density = PolyMNLogit.from_formula("y ~ a + b + c", blobs(3000)).fit().get_density()
    assert density.n_components == 1
    assert_allclose(density.components["mean"]["a"], [65, 50, 50], atol=1)


def test_priors_in_three_variables_come_with_their_error():
    density = PolyMNLogit.from_formula("y ~ poly(a, 2) + b + c", DATA).fit().get_density(2)
    shares = density.sample(200_000, rng=0).y.value_counts(normalize=True)
    assert_allclose(density.priors, shares[density.priors.index], atol=0.004)
    assert density.priors_se.between(1e-7, 1e-3).all()


def test_rows_keep_their_index_and_incomplete_ones_get_nan():
    density = fitted("marginal, 2 variables")[1]
    rows = pd.DataFrame({"b": [0.0, None, 1.0], "a": [50, 50, 60]}, index=[7, 7, 3])
    for values in (density.logpdf(rows), density.posterior(rows)):
        assert list(values.index) == [7, 7, 3]
        assert list(values.isna().all(axis=1)) == [False, True, False]
    assert list(density.marginal_logpdf(rows).isna()) == [False, True, False]
    assert density.pdf(rows[:0]).shape == (0, 3)


def test_a_loaded_fit_gives_the_same_densities(tmp_path):
    results, density = fitted("marginal, 2 variables")
    results.save(tmp_path / "fit.zip")
    again = polymnlogit.load(tmp_path / "fit.zip").get_density(2)
    assert_allclose(again.logpdf(DATA), density.logpdf(DATA))


@pytest.mark.parametrize("case", CASES)
def test_labels_stay_text_in_summaries_and_plots(case):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    density = fitted(case)[1]
    assert "&lt;b&gt;" in density.summary().as_html()
    assert density.plot(ax=figure.subplots()) is figure
    texts = figure.axes[0].get_legend().get_texts()
    assert [text.get_text() for text in texts] == ["$x$", "<b>", "_a"]


@pytest.mark.parametrize("right", ["a + b + c", "poly(a, 2) + b + c"])
def test_a_plot_of_one_variable_among_three_integrates_the_others_out(right):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    density = PolyMNLogit.from_formula(f"y ~ {right}", DATA).fit().get_density(1)
    density.plot("b", ax=figure.subplots())
    means = density.sample(50_000, rng=0).groupby("y", observed=True).b.mean()
    for line, mean in zip(figure.axes[0].lines, means, strict=True):
        x, height = line.get_data()
        assert height.sum() * (x[1] - x[0]) == pytest.approx(1, abs=0.02)
        assert x @ height / height.sum() == pytest.approx(mean, abs=0.05)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + g", {}, "'g'.*categorical"),
        ("y ~ a + C(n)", {}, "'n'.*categorical"),
        ("y ~ 1", {}, "no variable"),
        ("y ~ poly(a, 2)", {"method": "gsp"}, "linear"),
        ("y ~ a", {"method": "kde"}, "'marginal'"),
        ("y ~ a", {"n_components": "aic"}, "'bic'"),
        ("y ~ a", {"n_components": 1000}, "n_components"),
    ],
)
def test_what_has_no_density_is_refused_by_name(formula, options, message):
    data = DATA.assign(g=["u", "v"] * 225, n=[1, 2, 3] * 150)
    with pytest.raises(ValueError, match=message):
        PolyMNLogit.from_formula(formula, data).fit().get_density(**options)
