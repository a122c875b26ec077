import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_normal
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import polymnlogit
from polymnlogit import JNDDE, datasets

IRIS = datasets.load("iris")
MEASURES = ["sepal_length", "sepal_width", "petal_length", "petal_width"]
FORMULA = "species ~ " + " + ".join(MEASURES)


def circle(rows, seed=0, wide=0.0):
    """Six unit Gaussians at radius 3, opposite ones in a class; a share `wide` spreads more."""
    rng = np.random.default_rng(seed)
    cluster = np.arange(rows) % 6
    noise = rng.normal(size=(2, rows)) * np.where(rng.random(rows) < wide, 1.5, 1)
    a, b = 3 * np.array([np.cos(cluster * np.pi / 3), np.sin(cluster * np.pi / 3)]) + noise
    return pd.DataFrame({"a": a, "b": b, "y": np.array(list("ABC"))[cluster % 3]})


def fit(data, formula="y ~ a + b", n_starts=3, **options):
    return JNDDE.from_formula(formula, data, **options).fit(n_starts=n_starts, rng=0)


@pytest.mark.parametrize("covariance", ["full", "diagonal", "spherical"])
def test_one_subclass_and_one_component_is_discriminant_analysis(covariance):
    results = fit(IRIS, FORMULA, subclasses=1, covariance=covariance)
    means = IRIS.groupby("species", observed=True)[MEASURES].mean().to_numpy()
    codes = pd.factorize(IRIS["species"], sort=True)[0]
    pooled = np.cov((IRIS[MEASURES] - means[codes]).T, ddof=0)
    pooled = {
        "full": pooled,
        "diagonal": np.diag(np.diag(pooled)),
        "spherical": np.trace(pooled) / 4 * np.eye(4),
    }[covariance]
    logs = np.array([multivariate_normal(mean, pooled).logpdf(IRIS[MEASURES]) for mean in means]).T
    assert results.llf_joint == pytest.approx(logs[range(150), codes].sum() - 150 * np.log(3))
    assert_allclose(results.predict(IRIS), softmax(logs, axis=1), rtol=1e-8)
    assert_allclose(results.get_density().logpdf(IRIS), logs, atol=1e-8)
    assert results.llf == pytest.approx(np.log(softmax(logs, axis=1))[range(150), codes].sum())
    count = 2 + 12 + {"full": 10, "diagonal": 4, "spherical": 1}[covariance]
    assert results.aic == pytest.approx(2 * count - 2 * results.llf_joint)


def test_two_subclasses_reach_the_best_of_400_starts_of_mixture_discriminant_analysis():
    results = JNDDE.from_formula(FORMULA, IRIS, subclasses=2).fit(rng=0)
    assert results.converged
    assert results.llf_joint > -216.356983170399 - 1e-6


@pytest.mark.parametrize(
    ("n_components", "covariance"), [(1, "full"), (2, "spherical"), (2, "diagonal")]
)
def test_the_stochastic_rule_ends_near_the_batch_fit(n_components, covariance):
    data = circle(900, wide=0.3)
    model = JNDDE.from_formula("y ~ a + b", data, n_components=n_components, covariance=covariance)
    batch, stochastic = (model.fit(method=m, n_starts=2, rng=0) for m in ("batch", "sgd"))
    assert abs(batch.llf_joint - stochastic.llf_joint) < 0.01 * len(data)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_rescaling_a_variable_changes_only_the_units(covariance):
    data = circle(300, wide=0.3)
    moved = data.assign(a=2e7 + 1e6 * data.a, b=1e-5 * data.b)
    one, two = (fit(frame, n_components=2, covariance=covariance) for frame in (data, moved))
    assert_allclose(two.predict(moved), one.predict(data), atol=1e-7)
    assert two.llf_joint == pytest.approx(one.llf_joint - 300 * np.log(10))


def test_frequency_weights_and_counts_stand_for_repeated_rows():
    data = circle(120).assign(n=np.random.default_rng(1).integers(4, size=120))
    repeated = fit(data.loc[data.index.repeat(data.n)])
    weighted = fit(data, freq_weights="n")
    counts = pd.get_dummies(data.y).mul(data.n, axis=0).join(data[["a", "b"]])
    counted = fit(counts[data.n > 0], "A + B + C ~ a + b")
    assert weighted.bic == pytest.approx(repeated.bic)
    for results in (weighted, counted):
        assert results.llf_joint == pytest.approx(repeated.llf_joint)
        assert_allclose(results.params, repeated.params, atol=1e-6)
        assert_allclose(results.bse, repeated.bse, rtol=1e-6)


def test_only_the_ratios_of_sampling_weights_matter():
    data = circle(240).assign(w=np.random.default_rng(1).random(240) + 0.2)
    one, two = fit(data, weights="w"), fit(data.assign(w=50 * data.w), weights="w")
    assert one.cov_type == "HC0"
    assert_allclose(one.bse, two.bse, rtol=1e-6)


def test_unlabelled_rows_enter_the_likelihood_and_improve_predictions():
    data, test = circle(1030), circle(3000, seed=1)
    data.loc[30:, "y"] = None
    alone, helped = fit(data[:30]), fit(data)
    density, truth = helped.get_density(), pd.get_dummies(test.y).to_numpy()
    joint = (density.logpdf(data[:30]) + np.log(density.priors)).to_numpy()
    labelled = joint[pd.get_dummies(data.y[:30]).to_numpy()].sum()
    assert helped.llf_joint == pytest.approx(labelled + density.marginal_logpdf(data[30:]).sum())
    losses = [-r.predict(test, which="log").to_numpy()[truth].mean() for r in (alone, helped)]
    assert losses[1] < losses[0] - 0.03
    assert "Unlabelled" in str(helped.summary())


@pytest.mark.filterwarnings("ignore:few rows inform")
@pytest.mark.parametrize("options", [{}, {"weights": "w"}])
def test_standard_errors_match_the_spread_over_samples(options):
    rng = np.random.default_rng(0)
    fits = []
    for _ in range(100):
        y = rng.integers(2, size=200)
        data = pd.DataFrame({"y": y, "x": 5 + 3 * (y + rng.normal(size=200))})
        data = data.assign(w=rng.exponential(size=200), y=data.y.where(rng.random(200) < 0.7))
        fits.append(fit(data, "y ~ x", n_starts=1, subclasses=1, **options))
    spread = np.std([results.params for results in fits], axis=0)
    assert_allclose(np.mean([results.bse for results in fits], axis=0), spread, rtol=0.2)


def test_a_binding_floor_is_reported_and_leaves_no_standard_errors():
    data = circle(120)
    data["b"] = (data.y == "A") * 1.0
    with pytest.warns(ConvergenceWarning, match="variance floor"):
        results = fit(data, subclasses=1)
    assert results.floor_binds
    assert results.bse.isna().all()
    assert "variance floor" in " ".join(str(results.summary()).split())


def test_a_high_floor_bounds_the_narrow_component_and_leaves_the_wide_one_free():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000) * np.where(np.arange(2000) < 100, 10, 1)
    model = JNDDE(np.arange(2000) % 2, x, subclasses=1, n_components=2)
    with pytest.warns(ConvergenceWarning, match="variance floor"):
        results = model.fit(n_starts=3, variance_floor=0.5)
    narrow, wide = results.get_density().components["cov"].to_numpy()[:2, 0] / x.var()
    assert results.converged
    assert narrow == pytest.approx(0.5, rel=0.01)
    assert wide > 10


def test_unlabelled_rows_that_overrule_the_labels_are_reported():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=1000) + rng.choice([-3, 3], 1000)})
    data["b"] = rng.normal(size=1000)
    data["y"] = (data.b > 0).where(data.index < 20)
    with pytest.warns(UserWarning, match="overruled the labels"):
        fit(data, subclasses=1)


def test_large_data_are_fitted_on_all_rows():
    data = circle(9000)
    results = fit(data, n_starts=1)
    assert_allclose(results.get_density().priors, 1 / 3, atol=1e-8)


def test_saving_and_pickling_keep_predictions_densities_and_summary(tmp_path):
    data = circle(200, wide=0.3)
    results = fit(data, n_components=2, subclasses={"A": 2, "B": 2, "C": 1})
    results.save(tmp_path / "fit.zip", remove_data=True)
    for copy in (polymnlogit.load(tmp_path / "fit.zip"), pickle.loads(pickle.dumps(results))):
        assert copy.predict(data, which="subclass").equals(results.predict(data, which="subclass"))
        assert copy.get_density().logpdf(data).equals(results.get_density().logpdf(data))
        assert str(copy.summary()) == str(results.summary())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + g", {}, "'g'.*categorical"),
        ("y ~ poly(a, 2)", {}, "linear"),
        ("y ~ a * b", {}, "linear"),
        ("y ~ a + b - 1", {}, "intercept"),
        ("y ~ a + k", {}, "'k'.*constant"),
        ("y ~ a", {"subclasses": 0}, "subclasses"),
        ("y ~ a", {"subclasses": {"D": 2}}, "'D'"),
        ("y ~ a", {"subclasses": 500}, "subclasses"),
        ("y ~ a", {"n_components": 1.5}, "n_components"),
        ("y ~ a", {"covariance": "diag"}, "'diagonal'"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(formula, options, message):
    data = circle(60).assign(g=["u", "v"] * 30, k=1.0)
    with pytest.raises(ValueError, match=message):
        fit(data, formula, **options)
