import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import softmax
from statsmodels.tools.numdiff import approx_fprime
from statsmodels.tools.sm_exceptions import ValueWarning

from polymnlogit import PolyMNLogit, datasets

ANES = datasets.load("anes96")


def simulated(n=500, seed=0):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"x": rng.lognormal(0, 0.6, n), "z": rng.normal(size=n)})
    df["g"], df["d"] = rng.choice(list("abc"), n), rng.integers(0, 2, n)
    df["k"], df["w"] = rng.poisson(3, n), rng.integers(1, 4, n)
    exponents = np.column_stack([0 * df.x, np.log(df.x) + df.d - 0.5, df.z * (df.g == "b") + 0.2])
    df["y"] = np.array(list("ABC"))[(exponents + rng.gumbel(size=(n, 3))).argmax(axis=1)]
    return df


DATA = simulated()


def fit(formula, data=DATA, **options):
    return smf.polymnlogit(formula, data, **options).fit()


def effect(margins, variable):
    return margins.margeff[margins.variables.index(variable)]


def difference(predict, data, name, before, after):
    return (
        predict(data.assign(**{name: after})) - predict(data.assign(**{name: before}))
    ).to_numpy()


def slope(predict, data, name, step=1e-5):
    return difference(predict, data, name, data[name] - step, data[name] + step) / (2 * step)


def assert_same(ours, expected, rtol=1e-7):
    for name in ("margeff", "margeff_se"):
        np.testing.assert_allclose(getattr(ours, name), getattr(expected, name), rtol, 1e-11)


def test_the_average_effect_of_age_goes_through_both_its_powers():
    table = fit("PID ~ poly(age, 2) + educ + income", ANES).get_margeff().summary_frame()
    assert table.index.names == ["class", "variable"]
    expected = [0.00206, -0.00158, -0.00197, 0.00023, 0.00088, -0.00059, 0.00096]
    np.testing.assert_allclose(table["dy/dx"].xs("age", level=1), expected, atol=5e-6)


@pytest.mark.parametrize("method", ["dydx", "eydx"])
@pytest.mark.parametrize(
    "options",
    [{}, {"at": "mean"}, {"at": "median"}, {"at": "zero"}, {"at": "mean", "atexog": {1: 30}}],
    ids=str,
)
def test_linear_terms_equal_statsmodels(options, method):
    formula = "PID ~ age + educ + income"
    theirs = smf.mnlogit(formula, ANES).fit(disp=0).get_margeff(method=method, **options)
    ours = fit(formula, ANES).get_margeff(method=method, **options)
    assert_same(ours, theirs)
    np.testing.assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1), atol=1e-9)
    np.testing.assert_allclose(ours.margeff_cov, theirs.margeff_cov, atol=1e-10)
    np.testing.assert_allclose(ours.summary_frame(), theirs.summary_frame(), atol=1e-6)
    assert list(ours.summary_frame()) == list(theirs.summary_frame())


@pytest.mark.parametrize(
    "options",
    [{"dummy": True, "count": True}, {"dummy": True, "at": "mean"}, {"method": "eyex"}]
    + [{"method": "dyex", "at": "mean"}],
    ids=str,
)
def test_dummies_counts_and_elasticities_equal_statsmodels_logit(options):
    data = DATA.assign(y=(DATA.y == "B") * 1)
    theirs = smf.logit("y ~ x + d + k", data).fit(disp=0).get_margeff(**options)
    ours = fit("y ~ x + d + k", data).get_margeff(**options)
    np.testing.assert_allclose(ours.margeff[:, 1], theirs.margeff, rtol=1e-7)
    np.testing.assert_allclose(ours.margeff_se[:, 1], theirs.margeff_se, rtol=1e-6)


@pytest.mark.parametrize(
    "right",
    [
        "poly(x, 4) + np.log(x):g + z + g",
        "poly(x, z, 2) * g",
        "bs(x, df=4) + center(z):g + I(z / x) + C(g, Sum)",
        "standardize(x) + np.sqrt(x) + I(z * (g == 'b')) - 1",
    ],
)
@pytest.mark.parametrize(("method", "which"), [("dydx", "mean"), ("eydx", "log")])
def test_effects_and_errors_equal_differences_of_predict(right, method, which):
    res = fit(f"y ~ {right}", freq_weights="w")

    def by_differences(params):
        def predict(data):
            return res.model.predict(params, data, which=which)

        rows = [slope(predict, DATA, "x"), difference(predict, DATA, "g", "a", "b")]
        return np.average(rows, axis=1, weights=DATA.w).ravel()

    margins = res.get_margeff(method=method)
    chosen = [margins.variables.index(name) for name in ("x", "g[T.b]")]
    np.testing.assert_allclose(
        margins.margeff[chosen].ravel(), by_differences(res.params), 1e-6, 1e-9
    )
    # Differences along the covariance's own axes give the errors without a full Jacobian.
    root = np.linalg.cholesky(res.cov_params())
    moves = approx_fprime(
        np.zeros(len(root)), lambda t: by_differences(res.params + root @ t), 1e-4, centered=True
    )
    errors = np.linalg.norm(moves, axis=1)
    np.testing.assert_allclose(margins.margeff_se[chosen].ravel(), errors, rtol=1e-4)


def test_ties_class_formulas_and_offsets_are_respected():
    options = {"class_formulas": {"B": "poly(x, 2) + z"}, "tie": ["z"], "offset": {"C": "d"}}
    res = fit("y ~ x + z", **options)
    rows = np.stack([slope(res.predict, DATA, name) for name in "xz"], axis=1)
    np.testing.assert_allclose(res.get_margeff("all").margeff, rows, atol=1e-8)
    np.testing.assert_allclose(res.get_margeff().margeff, rows.mean(axis=0), atol=1e-8)
    means = DATA[["x", "z", "d"]].mean().to_frame().T
    assert_same(res.get_margeff("mean"), res.get_margeff(atexog=means))


def test_at_the_means_a_level_is_its_share():
    res = fit("y ~ poly(x, 2) + g")
    shares, x = DATA.g.value_counts(normalize=True), DATA.x.mean()

    def probabilities(x, b, c):
        row = pd.Series({"Intercept": 1, "x": x, "x^2": x**2, "g[T.b]": b, "g[T.c]": c})
        return softmax([0, *(row @ res.coef)])

    margins = res.get_margeff("mean")
    above, below = (probabilities(x + h, shares["b"], shares["c"]) for h in (1e-5, -1e-5))
    np.testing.assert_allclose(effect(margins, "x"), (above - below) / 2e-5, rtol=1e-6)
    change = probabilities(x, 0, 1) - probabilities(x, 0, 0)
    np.testing.assert_allclose(effect(margins, "g[T.c]"), change)


def test_given_values_hold_in_every_row_and_a_table_needs_no_training_rows():
    res = fit("y ~ poly(x, 2) * g + z")
    given = res.get_margeff(atexog={"x": 2, "g": "c"})
    assert "At x = 2, g = c." in str(given.summary())
    res.remove_data()
    assert_same(given, res.get_margeff(atexog=DATA.assign(x=2, g="c")))
    with pytest.raises(ValueError, match="training rows"):
        res.get_margeff()


def test_levels_are_compared_with_the_formulas_base():
    res = fit("y ~ x + C(g, Treatment('b')) + C(w) + flag", DATA.assign(flag=DATA.d > 0))
    margins = res.get_margeff()
    assert set(margins.variables) == {"x", "g[T.a]", "g[T.c]", "w[T.2]", "w[T.3]", "flag[T.True]"}
    change = difference(res.predict, DATA.assign(flag=DATA.d > 0), "g", "b", "a").mean(axis=0)
    np.testing.assert_allclose(effect(margins, "g[T.a]"), change)


def test_a_step_on_a_data_value_is_a_term_of_its_own_and_not_a_huge_slope():
    column = fit("y ~ k + high", DATA.assign(high=DATA.k > 3)).get_margeff()
    step, jump = fit("y ~ k + I(k > 3)").get_margeff(), fit("y ~ k + I(1 * (k > 3))").get_margeff()
    np.testing.assert_allclose(effect(step, "I(k > 3)[T.True]"), effect(column, "high[T.True]"))
    np.testing.assert_allclose(effect(step, "k"), effect(column, "k"))
    assert "jumps are not counted" in jump.summary().extra_txt
    with pytest.warns(ValueWarning, match="only through steps"):
        fit("y ~ np.floor(x)").get_margeff()


def test_a_variable_without_a_slope_gets_no_number():
    with pytest.warns(ValueWarning, match="No effect is given for 'k'"):
        margins = fit("y ~ x + np.sqrt(k)").get_margeff()
    assert np.isnan(effect(margins, "k")).all() and np.isfinite(effect(margins, "x")).all()


@pytest.mark.parametrize("at", ["overall", "mean", "median"])
def test_frequencies_and_counts_equal_repeated_rows(at):
    expected = fit("y ~ poly(x, 2) + g", DATA.loc[DATA.index.repeat(DATA.w)]).get_margeff(at)
    assert_same(fit("y ~ poly(x, 2) + g", freq_weights="w").get_margeff(at), expected)
    counts = DATA.join(pd.get_dummies(DATA.y).mul(DATA.w, axis=0).add_prefix("n"))
    assert_same(fit("nA + nB + nC ~ poly(x, 2) + g", counts).get_margeff(at), expected)


def test_sampling_weights_give_the_same_effects_with_their_own_errors():
    sampled, repeated = (
        fit("y ~ x", **{k: "w"}).get_margeff() for k in ("weights", "freq_weights")
    )
    np.testing.assert_allclose(sampled.margeff, repeated.margeff)
    assert (sampled.margeff_se > 1.3 * repeated.margeff_se).all()


@pytest.mark.parametrize("at", ["overall", "mean"])
def test_a_sextic_in_years_equals_the_centred_variable_and_the_date(at):
    data = DATA.assign(year=np.random.default_rng(1).integers(1950, 2021, len(DATA)))
    data["centred"] = data.year - 1985
    data["day"] = pd.to_datetime(data.year, unit="D", utc=True).dt.tz_convert("Asia/Tokyo")
    year, centred, day = (
        fit(f"y ~ poly({name}, 6) + z", data).get_margeff(at) for name in ("year", "centred", "day")
    )
    assert_same(year, centred)
    assert_same(day, centred, rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-8, 1e12])
def test_effects_scale_with_the_unit(unit):
    scaled = fit("y ~ poly(x, 3)", DATA.assign(x=DATA.x * unit)).get_margeff()
    np.testing.assert_allclose(scaled.margeff * unit, fit("y ~ poly(x, 3)").get_margeff().margeff)


def test_arrays_and_dask_frames_give_the_formulas_effects():
    exog = np.column_stack([np.ones(len(DATA)), DATA.x, DATA.z])
    arrays, res = PolyMNLogit(DATA.y, exog).fit(), fit("y ~ x + z")
    assert_same(arrays.get_margeff("zero"), res.get_margeff("zero"))
    assert_same(arrays.get_margeff(atexog={2: 1}), res.get_margeff(atexog={"z": 1}))
    assert_same(arrays.get_margeff(atexog=exog[0]), res.get_margeff(atexog=DATA[:1]))
    parts = dd.from_pandas(DATA.reset_index(), npartitions=4)
    lazy = fit("y ~ poly(x, 2) + g + d", parts[parts["index"] >= 200])
    for options in ({"dummy": True}, {"at": "median"}):
        expected = fit("y ~ poly(x, 2) + g + d", DATA[200:]).get_margeff(**options)
        assert_same(lazy.get_margeff(**options), expected)


def test_complete_separation_has_no_effects_without_a_penalty():
    model = smf.polymnlogit("y ~ x + z", DATA.assign(y=DATA.x > 1))
    for at in ("overall", "all"):
        assert np.isnan(model.fit(on_separation="ignore").get_margeff(at).margeff).all()
    assert np.isfinite(model.fit(penalty="firth").get_margeff().pvalues).all()
    ridge = model.fit(penalty="ridge").get_margeff()
    assert np.isfinite(ridge.margeff).all() and np.isnan(ridge.pvalues).all()
    assert "P>|z|" not in str(ridge.summary())


def test_memory_does_not_grow_with_the_rows():
    def peak(n):
        res = fit("y ~ poly(x, z, 4)", simulated(n))
        tracemalloc.start()
        res.get_margeff()
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(200_000) < 2 * peak(50_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": "means"}, "at is 'means'"),
        ({"at": {"x": 1}}, "atexog="),
        ({"method": "dy"}, "method is 'dy'"),
        ({"method": "eyex", "dummy": True}, "needs derivatives"),
        ({"atexog": {"age": 1}}, "'age', which is not a variable"),
        ({"atexog": {"g": "q"}}, "its levels are"),
        ({"atexog": {"x": np.nan}}, "finite"),
        ({"atexog": {"x": "ten"}}, "must be numeric"),
        ({"atexog": {"x": [1, 2]}}, "several values"),
        ({"atexog": DATA[:0]}, "no rows"),
        ({"atexog": DATA[:2].assign(x=[1, None])}, "missing or undefined values in 1 row"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit("y ~ x + g").get_margeff(**options)
