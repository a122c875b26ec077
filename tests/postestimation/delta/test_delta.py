import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import draw, fit, survey_like
from statsmodels.tools.sm_exceptions import InvalidTestWarning, PrecisionWarning

DATA = survey_like()


def years(shift):
    rng = np.random.default_rng(0)
    t, group = rng.integers(-15, 16, 500), rng.choice(["u", "v"], 500)
    y = draw(rng, np.column_stack([0 * t, t / 20 + (group == "v")]))
    return fit(
        "y ~ poly(year, 6) * group", pd.DataFrame({"y": y, "group": group, "year": t + shift})
    )


def log_odds(b, year):
    names = ["Intercept", "year", *(f"year^{power}" for power in range(2, 7))]
    return sum(b[1, name] * year**power for power, name in enumerate(names))


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_a_ratio_has_the_errors_of_its_closed_form(scale):
    results = fit("y ~ x + z", DATA.assign(x=DATA.x * scale), fit_options={"cov_type": "HC0"})
    found = results.delta(lambda b: {"ratio": b["B", "x"] / b["B", "z"], "sum": b["C"].sum()})
    top, bottom = results.params["B"][["x", "z"]]
    gradients = np.array([[0, 1 / bottom, -top / bottom**2, 0, 0, 0], [0, 0, 0, 1, 1, 1]])
    found = pickle.loads(pickle.dumps(found))
    assert_allclose(
        found.cov_params(), gradients @ results.cov_params().to_numpy() @ gradients.T, 1e-7
    )
    assert found.summary_frame().estimate["ratio"] == top / bottom


def test_the_coefficients_themselves_get_their_own_table_and_tests():
    results = fit("y ~ x + z", DATA, tie="z", fit_options={"cov_type": "HC1", "use_t": True})
    found = results.delta(lambda b: b)
    assert_allclose(found.summary_frame(), results.summary_frame().iloc[:, :6], 1e-7)
    expected = results.wald_test("B:x = 1, C:x = 0")
    found = results.delta(lambda b: b[:, "x"]).wald_test([1, 0])
    assert (found.pvalue, found.df_denom) == pytest.approx((expected.pvalue, expected.df_denom))


def test_a_year_gives_the_result_of_the_centred_variable():
    def table(shift):
        def function(b):
            change = log_odds(b, shift + 9) - log_odds(b, shift - 4)
            return [change, np.exp(change), 1 / (1 + np.exp(-0.5 * log_odds(b, shift)))]

        return years(shift).delta(function).summary_frame()

    assert_allclose(table(2005), table(0), 1e-7)


def test_powers_that_the_user_has_rounded_are_reported():
    with pytest.warns(PrecisionWarning, match="Centre the variable"):
        found = years(2005).delta(lambda b: [log_odds(b, 2003.1), b[1, "year^6"]])
    assert list(found.summary_frame().estimate.isna()) == [True, False]


def test_a_step_outside_the_domain_is_shortened():
    results = fit("y ~ x", DATA)
    slope, error = results.params["B", "x"], results.bse["B", "x"]
    found = results.delta(lambda b: math.log(b["B", "x"] - slope + error / 20))
    assert found.summary_frame().std_err[0] == pytest.approx(20, rel=1e-6)


def test_a_diverging_coefficient_spoils_only_what_depends_on_it():
    data = DATA[(DATA.g != "c") | (DATA.y != "C")]
    results = fit("y ~ x + g", data, fit_options={"on_separation": "ignore"})
    with pytest.warns(InvalidTestWarning, match="'c' depends"):
        found = results.delta(lambda b: {"c": np.exp(b["C", "g[T.c]"]), "x": b["C", "x"]})
    assert_allclose(found.summary_frame().std_err, [np.nan, results.bse["C", "x"]])


@pytest.mark.parametrize(
    "function", ["B:x", lambda b: None, lambda b: b.unstack(), lambda b: b > 0]
)
def test_what_is_no_numeric_function_is_refused(function):
    with pytest.raises(TypeError, match="function"):
        fit("y ~ x", DATA).delta(function)
