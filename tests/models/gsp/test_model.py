import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_hess
from statsmodels.tools.sm_exceptions import ConvergenceWarning, PerfectSeparationWarning

import polymnlogit
from polymnlogit import GSP, PolyMNLogit, datasets


def xor(rows=400, spread=0.6, seed=0):
    corner = np.arange(rows) % 4
    centres = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])[corner]
    a, b = (centres + spread * np.random.default_rng(seed).normal(size=(rows, 2))).T
    return pd.DataFrame({"a": a, "b": b, "y": np.where(corner < 2, "same", "differ")})


@pytest.mark.parametrize("options", [{}, {"freq_weights": "educ"}, {"weights": "age"}])
def test_one_subclass_is_the_multinomial_logit(options):
    data = datasets.load("anes96")
    formula = "PID ~ poly(age, 3) + selfLR + C(TVnews > 3)"
    ours = GSP.from_formula(formula, data, subclasses=1, **options).fit(rng=0)
    logit = PolyMNLogit.from_formula(formula, data, **options).fit()
    assert_allclose(ours.predict(data), logit.predict(data), atol=1e-9)
    assert_allclose(ours.params, logit.params, rtol=1e-6)
    assert_allclose(ours.bse, logit.bse, rtol=1e-6)
    assert_allclose([ours.llf, ours.aic, ours.bic], [logit.llf, logit.aic, logit.bic])


@pytest.mark.parametrize("cost", ["cross-entropy", "quadratic", lambda a: 1 / math.sqrt(a)])
def test_two_subclasses_solve_xor_and_report_that_the_weights_diverge(cost):
    corners = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]})
    with pytest.warns(PerfectSeparationWarning, match="diverge"):
        results = GSP.from_formula("y ~ a + b", corners, subclasses=2).fit(cost=cost, rng=0)
    assert_allclose(results.predict(corners)[1], corners.y, atol=1e-3)
    assert results.diverged
    assert not results.converged
    assert results.bse.isna().all()


@pytest.mark.parametrize("cost", ["cross-entropy", "quadratic", lambda a: 1 + a**2])
def test_every_cost_estimates_the_true_posterior_of_noisy_xor(cost):
    data = xor(2000, spread=0.8)
    results = GSP.from_formula("y ~ a + b", data).fit(cost=cost, n_starts=2, rng=0)
    same, differ = np.cosh((data.a + data.b) / 0.64), np.cosh((data.a - data.b) / 0.64)
    assert results.converged
    assert (results.predict(data)["same"] - same / (same + differ)).abs().mean() < 0.04


def test_subclass_probabilities_add_up_to_their_classes():
    data = xor()
    results = GSP.from_formula("y ~ a + b", data, subclasses={"same": 2, "differ": 1}).fit(rng=0)
    parts = results.predict(data, which="subclass")
    assert list(parts.columns) == [("differ", 1), ("same", 1), ("same", 2)]
    assert_allclose(parts.T.groupby(level=0).sum().T, results.predict(data))


def test_the_reported_coefficients_give_the_likelihood_and_its_curvature():
    data = xor(spread=0.8)
    results = GSP.from_formula("y ~ a + b", data).fit(n_starts=3, rng=0)
    exog = np.c_[np.ones(len(data)), data.a, data.b]

    def loglike(params):
        scores = np.exp(exog @ np.r_[np.zeros(3), params].reshape(4, 3).T)
        own = np.where(data.y == "differ", scores[:, :2].sum(axis=1), scores[:, 2:].sum(axis=1))
        return np.log(own / scores.sum(axis=1)).sum()

    params = results.params.to_numpy()
    assert results.llf == pytest.approx(loglike(params))
    covariance = np.linalg.inv(-approx_hess(params, loglike))
    assert_allclose(results.bse, np.sqrt(np.diag(covariance)), rtol=1e-4)


def test_the_quadratic_cost_is_half_the_squared_error_and_has_a_sandwich_covariance():
    data = xor(spread=0.8)
    results = GSP.from_formula("y ~ a + b", data).fit(cost="quadratic", n_starts=3, rng=0)
    residuals = results.predict(data) - pd.get_dummies(data.y)
    assert results.objective == pytest.approx((residuals**2).to_numpy().sum() / 2)
    assert results.cov_type == "HC0"


def test_diverging_is_told_from_large_but_finite_weights():
    x = np.linspace(-1, 1, 6000)
    y = x > 0
    y[[2998, 3001]] ^= True
    results = GSP.from_formula("y ~ x", {"x": x, "y": y}, subclasses=1).fit()
    assert results.converged
    assert results.params.iloc[1] > 1000


def test_subclasses_that_coincide_have_no_standard_errors_and_a_note():
    data = pd.DataFrame({"x": [0, 1], "p": [30, 10], "q": [10, 30]})
    results = GSP.from_formula("p + q ~ x", data, subclasses=2).fit()
    assert_allclose(results.predict(data)["q"], [0.25, 0.75])
    assert results.bse.isna().all()
    assert "singular" in str(results.summary())


@pytest.mark.parametrize("method", ["gsp", "marginal"])
def test_a_gsps_densities_return_its_probabilities(method):
    data = xor(spread=0.8)
    results = GSP.from_formula("y ~ a + b", data).fit(n_starts=2)
    density = results.get_density(1, method=method)
    joint = density.pdf(data) * density.priors
    assert_allclose(joint.div(joint.sum(axis=1), axis=0), results.predict(data))
    assert_allclose(density.priors, 0.5, atol=0.05)


def test_a_seed_fixes_the_fit_whatever_the_order_of_the_rows():
    data = xor(spread=0.8)
    one, two = (GSP.from_formula("y ~ a + b", d).fit(n_starts=3, rng=5) for d in (data, data[::-1]))
    assert_allclose(one.params, two.params, atol=1e-6)


def test_running_out_of_iterations_is_reported():
    with pytest.warns(ConvergenceWarning, match="maxiter"):
        results = GSP.from_formula("y ~ a + b", xor()).fit(maxiter=2, rng=0)
    assert not results.converged


def test_a_fit_with_the_users_own_cost_can_be_saved_and_pickled(tmp_path):
    data = xor(spread=0.8)
    results = GSP.from_formula("y ~ a + b", data).fit(cost=lambda a: 1 + a, n_starts=2, rng=0)
    results.save(tmp_path / "fit.zip")
    for copy in (polymnlogit.load(tmp_path / "fit.zip"), pickle.loads(pickle.dumps(results))):
        assert copy.predict(data).equals(results.predict(data))
        assert str(copy.summary()) == str(results.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": "hinge"}, "'quadratic'"),
        ({"cost": lambda a: a - 0.5}, "positive"),
        ({"n_starts": 0}, "n_starts"),
        ({"tol": -1}, "tol"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        GSP.from_formula("y ~ a + b", xor()).fit(**options)
