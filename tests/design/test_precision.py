"""Right answers at high degree on badly scaled data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import by_class, draw, fit, one_hot, precise_binary_fit, survey_like, textbook_fit
from statsmodels.tools.sm_exceptions import ConvergenceWarning, PrecisionWarning

from polymnlogit import PolyMNLogit, datasets


def years(seed=0):
    rng = np.random.default_rng(seed)
    t = rng.integers(-35, 36, 3000)
    return pd.DataFrame({"t": t, "y": draw(rng, np.column_stack([0 * t, np.sin(t / 9)]))})


@pytest.mark.parametrize("formula", ["poly(b, 4)", "b + I(b**2) + I(b**3) + I(b**4)"])
def test_a_raw_quartic_in_birth_year_reaches_the_maximum(formula):
    data = datasets.load("anes96").eval("b = 1996 - age")
    results = fit(f"PID ~ {formula} + educ + income", data)
    assert results.llf == pytest.approx(-1700.123, abs=5e-4)
    assert results.model.loglike(results.params) == pytest.approx(results.llf)


@pytest.mark.parametrize("unit", [1, 1e-8 / 2000, 1e12 / 2000])
def test_degree_8_equals_the_centred_fit_and_a_high_precision_one(unit):
    data = years().eval(f"x = (t + 1985) * {unit}")
    results, centred = fit("y ~ poly(x, 8)", data), fit("y ~ poly(t, 8)", data)
    assert results.llf == pytest.approx(centred.llf, abs=1e-9)
    assert_allclose(results.predict(data), centred.fittedvalues, atol=1e-9, rtol=0)
    params, errors = precise_binary_fit(data.x, data.y, 8, start=0)
    assert_allclose(results.params, params, rtol=1e-7)
    assert_allclose(results.bse, errors, rtol=1e-7)


def test_tests_and_intervals_of_a_year_equal_those_of_the_centred_variable():
    data = years().eval("x = t + 1985")
    results, centred = fit("y ~ poly(x, 6)", data), fit("y ~ poly(t, 6)", data)
    assert_allclose(*(r.wald_test_terms().table.iloc[1] for r in (results, centred)), rtol=1e-7)
    assert_allclose(*(r.get_prediction(data).summary_frame() for r in (results, centred)), 1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_shifting_a_long_tailed_variable_moves_no_probability(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=2000)
    data = pd.DataFrame({"x": x, "y": draw(rng, np.column_stack([0 * x, np.log(x), 1 - x / 2]))})
    results, shifted = fit("y ~ poly(x, 8)", data), fit("y ~ poly(x + 1000, 8)", data)
    assert_allclose(results.fittedvalues, shifted.fittedvalues, atol=1e-6, rtol=0)


def test_the_fit_says_when_precision_runs_out():
    rng = np.random.default_rng(0)
    x, tiny = rng.normal(size=(2, 500))
    data = pd.DataFrame({"a": x, "b": x + 2e-11 * tiny, "y": draw(rng, np.c_[0 * x, 2 * tiny])})
    with pytest.warns((PrecisionWarning, ConvergenceWarning)) as caught:
        results = fit("y ~ a + b", data)
    assert PrecisionWarning in [warning.category for warning in caught]
    assert "Precision has run out" in str(results.summary())


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "Int16"])
def test_integers_never_wrap_around(dtype):
    data = years().eval("x = t + 80")
    for formula in ("y ~ poly(x, 10)", "y ~ I(x**10)", "y ~ np.log(x**11 + 1)", "y ~ x:I(x*x)"):
        expected = fit(formula, data.astype(float)).params.to_numpy()
        assert_allclose(fit(formula, data.astype({"x": dtype})).params, expected)


def test_models_without_lower_terms_span_the_raw_columns():
    data = survey_like()
    z, levels = data.z.to_numpy(), one_hot(data.g).T
    interacted = [z**0, *(z**power * level for level in levels for power in (1, 2))]
    for side, columns in [("poly(z, 3) - 1", [z, z**2, z**3]), ("poly(z, 2):g", interacted)]:
        params, covariance = textbook_fit(by_class(np.transpose(columns), 3), one_hot(data.y))
        results = fit(f"y ~ {side}", data)
        assert_allclose(results.params, params, rtol=1e-8)
        assert_allclose(results.cov_params(), covariance, rtol=1e-7)


def test_the_interval_problem_has_the_published_figures():
    data = datasets.load("interval")
    line = fit("y ~ x", data)
    assert_allclose(line.params, [9.99501e-4, 2.99550e-4], rtol=1e-5)
    assert -line.model.loglike([0, 1]) == pytest.approx(5164.485, abs=1e-3)
    model = PolyMNLogit.from_formula("y ~ poly(x, 2)", data)
    assert -model.loglike([-55.35773, 0.02222, 2.21442]) == pytest.approx(14.84, abs=0.01)
    assert -model.loglike([-12553.18762, 5.02127, 502.12755]) == pytest.approx(4.99e-11, rel=0.01)
    results = model.fit([0, 1, 0], maxiter=60, on_separation="ignore")
    assert results.history.error[0] == pytest.approx(5164.485, abs=1e-3)
    assert 0 < results.error < 1e-10 and results.history.error.min() < 1e-10
