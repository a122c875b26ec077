import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.polynomial import polynomial as power_series
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime

from polymnlogit import PolyMNLogit, datasets

ANES = datasets.load("anes96")


def fit(formula, data=ANES, **options):
    return PolyMNLogit.from_formula(formula, data, **options).fit(on_separation="ignore")


@pytest.fixture(scope="module")
def wave():
    """A cubic exponent with roots at -1, 0 and 1.2."""
    rng = np.random.default_rng(0)
    x, z = rng.uniform(-2, 2, 3000), rng.normal(size=3000)
    y = rng.random(3000) < expit(2 * (x + 1) * x * (x - 1.2))
    return pd.DataFrame({"x": x, "z": z, "g": rng.choice(["a", "b"], 3000), "y": y * 1})


def test_the_interval_has_boundaries_at_its_ends_and_no_errors_for_them():
    table = fit("y ~ poly(x, 2)", datasets.load("interval")).boundaries()
    assert list(table) == ["location", "below", "above", "std_err", "in_range"]
    np.testing.assert_allclose(table.location, [-5, 5], atol=0.01)
    assert (table.below.tolist(), table.above.tolist()) == ([1, 0], [0, 1])
    assert table.std_err.isna().all() and table.in_range.all()


def test_the_published_cubic_has_a_third_root_that_the_summary_notes():
    model = PolyMNLogit.from_formula("y ~ poly(x, 3)", datasets.load("interval"))
    published = [-6318.74809, 94.5663, 252.71314, -3.68155]
    results = model.fit(published, maxiter=0, on_separation="ignore")
    table = results.boundaries()
    np.testing.assert_allclose(table.location, np.sort(power_series.polyroots(published)))
    assert table.in_range.tolist() == [True, True, False]
    results.remove_data()
    assert "x = 68.65, outside the range of the data (-10 to 10)" in results.summary().extra_txt


def test_a_summary_is_silent_when_all_boundaries_are_in_range(wave):
    assert "outside" not in str(fit("y ~ poly(x, 3)", wave).summary())


def test_a_linear_boundary_has_the_error_of_a_ratio():
    theirs = smf.logit("vote ~ selfLR", ANES).fit(disp=False)
    a, b = theirs.params
    gradient = np.array([-1 / b, a / b**2])
    row = fit("vote ~ selfLR").boundaries().iloc[0]
    assert row.location == pytest.approx(-a / b, rel=1e-9)
    assert row.std_err == pytest.approx(np.sqrt(gradient @ theirs.cov_params() @ gradient))


def test_only_changes_of_the_predicted_class_count():
    results, at = fit("PID ~ poly(age, 4) + educ + income"), {"educ": 3, "income": 20}
    grid = pd.DataFrame({"age": np.arange(-200, 300, 0.01), **at})
    with pytest.warns(UserWarning, match="beyond the training range"):
        predicted = results.predict(grid, which="class").to_numpy()
    steps = np.flatnonzero(np.diff(predicted))
    table = results.boundaries(at=at)
    np.testing.assert_allclose(table.location, grid.age[steps], atol=0.01)
    assert table.below.tolist() == predicted[steps].tolist()
    assert table.above.tolist() == predicted[steps + 1].tolist()
    assert table.attrs["at"] == at


def test_errors_between_two_other_classes_follow_the_delta_method():
    results = fit("PID ~ selfLR")
    table = results.boundaries()
    assert len(table) > 1

    def location(params, below, above):
        coef = np.vstack([[0, 0], params.reshape(-1, 2)])
        intercept, slope = coef[above] - coef[below]
        return -intercept / slope

    for row in table.itertuples():
        sides = (row.below, row.above)
        gradient = approx_fprime(results.params.to_numpy(), location, args=sides, centered=True)
        wanted = np.sqrt(gradient @ results.cov_params() @ gradient)
        assert row.std_err == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize(("shift", "scale"), [(1985, 17), (0, 1e-8), (1e12, 1e10)])
def test_boundaries_move_with_the_units_of_the_variable(wave, shift, scale):
    plain = fit("y ~ poly(x, 8)", wave).boundaries()
    moved = fit("y ~ poly(x, 8)", wave.assign(x=shift + scale * wave.x)).boundaries()
    np.testing.assert_allclose((moved.location - shift) / scale, plain.location, atol=1e-7)
    np.testing.assert_allclose(moved.std_err / scale, plain.std_err, rtol=1e-5)


def test_a_shifted_variable_is_followed_beyond_the_data():
    plain, centred = (fit(f"PID ~ poly({x}, 3)").boundaries() for x in ("age", "center(age)"))
    assert not plain.in_range.all()
    pd.testing.assert_frame_equal(plain, centred, rtol=1e-5)


def test_logarithms_and_splines_are_searched_across_the_data(wave):
    plain = fit("y ~ poly(x, 3)", wave).boundaries()
    logged = fit("y ~ poly(np.log(x), 3)", wave.assign(x=np.exp(wave.x))).boundaries()
    np.testing.assert_allclose(np.log(logged.location), plain.location, atol=1e-8)
    np.testing.assert_allclose(logged.std_err / logged.location, plain.std_err, rtol=1e-5)
    spline = fit("y ~ bs(x, df=6)", wave).boundaries()
    np.testing.assert_allclose(spline.location, [-1, 0, 1.2], atol=0.1)


def test_the_boundaries_of_a_date_are_dates(wave):
    origin = pd.Timestamp("2020-06-01")
    dated = wave.assign(x=origin + pd.to_timedelta(100 * wave.x, unit="D"))
    plain, table = (fit("y ~ poly(x, 4)", data).boundaries() for data in (wave, dated))
    days = (table.location - origin).dt.total_seconds() / 86400
    np.testing.assert_allclose(days, 100 * plain.location, atol=1e-4)


def test_an_offset_is_held_at_its_mean_and_moves_the_boundary():
    results = fit("vote ~ selfLR", ANES.assign(known=ANES.educ / 10), offset={1: "known"})
    a, b = results.params
    mean, table = ANES.educ.mean() / 10, results.boundaries()
    assert table.location[0] == pytest.approx(-(a + mean) / b)
    assert table.attrs["offset"] == pytest.approx({1: mean})
    assert results.boundaries(offset={1: 2}).location[0] == pytest.approx(-(a + 2) / b)
    assert "selfLR" in str(results.summary())


def test_limits_narrow_the_search_and_no_boundary_gives_an_empty_table(wave):
    results = fit("y ~ poly(x, 3) + z", wave)
    assert len(results.boundaries(limits={"x": (0.5, 9)})) == 1
    assert results.boundaries(limits={"x": (3, 9)}).shape == (0, 5)
    assert results.boundaries(["x", "z"], limits={"x": (3, 9)}).shape == (0, 5)


def test_curves_in_two_variables_trace_the_disc_of_six_classes():
    results = fit("y ~ poly(x1, x2, 2)", datasets.load("six_classes"))
    table = results.boundaries()
    assert list(table) == ["curve", "x1", "x2", "left", "right"]
    disc = table[table.left == 0]
    np.testing.assert_allclose(np.hypot(disc.x1 - 1.5, disc.x2), 1, atol=0.03)
    assert set(disc.right) == {1, 2}


def test_a_polynomial_in_years_has_the_reported_coefficients():
    results = fit("PID ~ poly(year, 6)", ANES.assign(year=1996 - ANES.age))
    np.testing.assert_allclose(results.polynomial(4), results.coef[4], rtol=1e-9)
    assert not results.polynomial(0).any()


def test_a_triangle_has_the_first_variable_down_and_the_second_across():
    results = fit("vote ~ poly(age, income, 2)")
    triangle, coef = results.polynomial(1), results.coef[1]
    wanted = [
        [coef["Intercept"], coef["income"], coef["income^2"]],
        [coef["age"], coef["age*income"], np.nan],
        [coef["age^2"], np.nan, np.nan],
    ]
    np.testing.assert_allclose(triangle, wanted)
    assert (triangle.index.name, triangle.columns.name) == ("power of age", "power of income")


def test_a_polynomial_with_others_held_is_the_exponent(wave):
    results = pickle.loads(pickle.dumps(fit("y ~ poly(x, 3, raw=False) * g + x:z", wave)))
    rows = pd.DataFrame({"x": [-3, 0.5, 2, 7], "g": "b", "z": 1.5})
    coefficients = results.polynomial(1, at={"g": "b", "z": 1.5})
    wanted = results.predict(rows, which="linear")[1]
    np.testing.assert_allclose(power_series.polyval(rows.x, coefficients), wanted)


def test_an_exponent_that_is_no_polynomial_says_so():
    with pytest.raises(ValueError, match="not a polynomial in 'age'.*np.log"):
        fit("vote ~ age + np.log(age)").polynomial(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "which one or two of 'age', 'income', 'popul'"),
        ({"variables": "agee"}, "variables names 'agee'"),
        ({"variables": "educ"}, "'educ' is categorical"),
        ({"variables": ["age", "age"]}, "two different ones"),
        ({"variables": "age", "at": {"age": 3}}, "both vary and be held"),
        ({"variables": "age", "at": {"incme": 3}}, "at names 'incme'"),
        ({"variables": "age", "at": {"income": [1, 2]}}, "single value"),
        ({"variables": "age", "at": {"educ": 9}}, "level 9, which the fit never saw"),
        ({"variables": "age", "at": {"popul": -5}}, "undefined"),
        ({"variables": "age", "offset": {1: 0}}, "offset is for a fit with offsets"),
        ({"variables": "age", "limits": {"age": (5, 1)}}, "limits of 'age'"),
    ],
)
def test_a_bad_choice_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        fit("vote ~ age + income + np.sqrt(popul) + C(educ)").boundaries(**options)


def test_narrower_gaussian_weights_fit_better_near_their_mean():
    x = np.linspace(-3, 3, 601)
    target = expit(0.25 * (x**2 - 1) * (x**2 - 6))
    data, misses = pd.DataFrame({"x": x, "a": 1 - target, "b": target}), []
    for width in (2, 1, 0.5, 0.25):
        results = fit("a + b ~ poly(x, 2)", data, weights=np.exp(-(((x - 1) / width) ** 2) / 2))
        misses.append(results.resid_response.b[abs(x - 1) < 0.25].abs().mean())
    assert (np.diff(misses) < 0).all()
