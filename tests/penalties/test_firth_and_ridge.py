"""Firth's and the ridge penalty, and profile intervals."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import by_class, fit, information, loglike, one_hot, survey_like
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression
from statsmodels.tools.numdiff import approx_fprime

from polymnlogit import datasets

IRIS, DATA = datasets.load("iris"), survey_like(80)
FIRTH, RIDGE = {"penalty": "firth"}, {"penalty": "ridge", "alpha": 2.0}
CRITICAL = stats.chi2.ppf(0.95, 1)


def penalised(design, targets, params):
    prior = np.linalg.slogdet(information(design, targets, params))[1] / 2
    return loglike(design, targets, params) + prior


def test_firth_maximises_the_penalised_likelihood_of_separated_classes():
    results = fit("species ~ sepal_width + petal_width", IRIS, fit_options=FIRTH)
    design, targets = by_class(results.model.exog, 3), one_hot(IRIS.species)
    params = results.params.to_numpy()
    slope = approx_fprime(params, lambda p: penalised(design, targets, p), 1e-5, centered=True)
    assert results.converged and np.abs(slope).max() < 1e-6
    assert_allclose(results.cov_params(), np.linalg.inv(information(design, targets, params)), 1e-7)
    assert results.llf == pytest.approx(loglike(design, targets, params))


def test_ridge_equals_scikit_learn_on_standardised_variables():
    columns = IRIS.drop(columns="species")
    results = fit("species ~ .", IRIS, fit_options=RIDGE)
    scaled = (columns - columns.mean()) / columns.std(ddof=0)
    # Halving the weights doubles the default penalty.
    theirs = LogisticRegression(tol=1e-12, solver="newton-cg")
    theirs.fit(scaled, IRIS.species, sample_weight=np.full(150, 0.5))
    assert_allclose(results.fittedvalues, theirs.predict_proba(scaled), atol=1e-7)
    assert results.pvalues.isna().all() and "ridge, alpha=2" in str(results.summary())


def test_ridge_does_not_depend_on_units_or_the_reference_class():
    formula = "y ~ poly(x, z, 3) + g"
    results = fit(formula, DATA, fit_options=RIDGE)
    other = fit(
        formula,
        DATA.eval("x = 2000 + 30 * x").eval("z = z * 1e-9"),
        reference="C",
        fit_options=RIDGE,
    )
    assert_allclose(results.fittedvalues, other.fittedvalues, atol=1e-10)


def test_unstandardised_ridge_penalises_the_reported_coefficients_and_omits_nothing():
    results = fit(
        "y ~ poly(z, 2) + twin",
        DATA.assign(twin=DATA.z),
        fit_options={**RIDGE, "standardize": False},
    )
    slopes = results.params.index.get_level_values("term") != "Intercept"
    assert_allclose(results.model.score(results.params), 2 * results.params * slopes, atol=1e-9)
    assert_allclose(results.coef.loc["twin"], results.coef.loc["z"])
    assert results.objective == pytest.approx((results.params[slopes] ** 2).sum() - results.llf)


@pytest.mark.parametrize("options", [{}, FIRTH])
def test_profile_bounds_lower_the_best_likelihood_by_the_critical_amount(options):
    results = fit("y ~ z", DATA, fit_options=options)
    design, targets = by_class(results.model.exog, 3), one_hot(DATA.y)
    objective, params = penalised if options else loglike, results.params.to_numpy()
    for at, bounds in enumerate(results.conf_int(method="profile").to_numpy()):
        assert bounds[0] < params[at] < bounds[1]
        for bound in bounds:
            best = optimize.minimize(
                lambda rest, at=at, bound=bound: (
                    -objective(design, targets, np.insert(rest, at, bound))
                ),
                np.delete(params, at),
            )
            assert 2 * (objective(design, targets, params) + best.fun) == pytest.approx(
                CRITICAL, abs=1e-5
            )


def test_the_profile_interval_of_an_infinite_coefficient_is_one_sided():
    data = pd.DataFrame({"y": [0] * 6 + [1] * 9, "t": [0] * 10 + [1] * 5})
    results = fit("y ~ t", data, fit_options={"on_separation": "ignore"})
    low, high = results.conf_int(method="profile").loc[(1, "t")]
    assert high == np.inf
    assert 2 * (results.llf - fit("y ~ 1", data, offset={1: low * data.t}).llf) == pytest.approx(
        CRITICAL
    )


def test_profile_intervals_of_raw_powers_of_a_year_are_those_of_the_centred_variable():
    data = datasets.load("anes96")
    fits = (fit(f"vote ~ poly({shift} - age, 5)", data) for shift in (1996, 47))
    assert_allclose(*(results.conf_int(method="profile").iloc[-1] for results in fits), rtol=1e-6)


@pytest.mark.parametrize("options", [RIDGE, {"cov_type": "HC0"}])
def test_profile_intervals_are_refused_where_they_would_mislead(options):
    with pytest.raises(ValueError, match="method='wald'"):
        fit("y ~ x", DATA, fit_options=options).conf_int(method="profile")


@pytest.mark.parametrize("options", [{}, {**RIDGE, "standardize": False}])
@pytest.mark.parametrize("distance", [1e3, 1e5, 1e7, 1e9])
def test_one_far_row_never_holds_a_fit_back_in_silence(options, distance):
    expected = fit("y ~ poly(x, 3)", DATA, fit_options=options)
    far = pd.DataFrame({"x": [distance]})
    far["y"] = expected.model.predict(expected.params, far, which="class")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = fit("y ~ poly(x, 3)", pd.concat([DATA, far]), fit_options=options)
    if distance < 1e6 or results.converged:
        assert_allclose(results.params, expected.params, rtol=1e-7)
    assert results.converged or caught
