import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import polymnlogit
from polymnlogit import PolyMNLogit


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, g = rng.lognormal(size=401), rng.choice(["a", "b", "c"], 401)
    y = (np.log(x) + (g == "b") + rng.logistic(size=401) > 0).astype(int)
    rows = pd.DataFrame({"x": x, "g": g, "y": y, "z": rng.normal(size=401)})
    return rows.assign(x=rows.x.mask(rng.random(401) < 0.2), g=rows.g.mask(rng.random(401) < 0.1))


def fit(formula, data, **options):
    return PolyMNLogit.from_formula(formula, data, **options).fit()


def by_hand(rows, training):
    x = rows.x.clip(training.x.min(), training.x.max()).fillna(training.x.median())
    return rows.assign(x=x, absent=rows.x.isna(), g=rows.g.fillna("none"))


def test_filling_is_the_same_as_by_hand_also_in_new_rows_and_files(table):
    res = fit("y ~ bounded(x) + missing(x) + category(g)", table)
    plain = fit("y ~ x + absent + g", by_hand(table, table))
    assert res.nobs == len(table)
    assert_allclose(res.llf, plain.llf)
    new = pd.DataFrame({"x": [np.nan, 1e9, -5, 1.0], "g": ["a", None, "c", None]})
    file = io.BytesIO()
    res.save(file, remove_data=True)
    loaded = polymnlogit.load(io.BytesIO(file.getvalue()))
    assert_allclose(loaded.predict(new), plain.predict(by_hand(new, table)))
    assert_allclose(
        res.predict({"x": [None], "g": [None]}), res.predict(new.iloc[[1]].assign(x=np.nan))
    )


def test_a_column_that_is_also_read_as_it_is_loses_its_rows(table):
    assert fit("y ~ bounded(x) + np.log(x)", table).nobs == table.x.count()
    assert fit("y ~ bounded(np.log(x))", table).nobs == len(table)


def test_evened_is_the_mean_of_the_place_in_the_range_and_in_the_ranks():
    x = np.exp(np.linspace(0, 5, 33))
    data = pd.DataFrame({"x": x, "y": np.arange(33) % 2})
    expected = ((x - x.min()) / np.ptp(x) + np.linspace(0, 1, 33)) / 2
    assert_allclose(PolyMNLogit.from_formula("y ~ 0 + evened(x)", data).exog[:, 0], expected)


def test_tails_and_rare_levels_are_merged(table):
    rows = table.dropna()
    model = PolyMNLogit.from_formula("y ~ 0 + bounded(x, 0.1)", rows)
    assert_allclose(model.exog[:, 0], rows.x.clip(*rows.x.quantile([0.1, 0.9])))
    res = fit("y ~ category(g, 2)", rows)
    rarest = rows.g.value_counts().idxmin()
    assert_allclose(res.predict({"g": ["never seen"]}), res.predict({"g": [rarest]}))


def test_frequencies_count_as_repeated_rows(table):
    counts = np.arange(len(table)) % 3
    formula = "y ~ bounded(x, 0.05) + poly(evened(x), 2) + category(g, 2)"
    repeated = fit(formula, table.loc[table.index.repeat(counts)])
    assert_allclose(fit(formula, table, freq_weights=counts).params, repeated.params, rtol=1e-7)


@pytest.mark.parametrize("dtype", ["Float64", "float32", "double[pyarrow]"])
def test_other_types_of_missing_values(table, dtype):
    other = table.astype({"x": dtype, "g": "category"})
    formula = "y ~ bounded(x) + missing(x) + category(g)"
    assert_allclose(fit(formula, other).llf, fit(formula, table).llf, rtol=1e-6)


def test_a_slope_is_averaged_over_the_rows_that_have_a_value(table):
    res = fit("y ~ bounded(x) + missing(x) + z", table)
    shares = res.predict(table.dropna(subset="x")).iloc[:, 1]
    expected = (shares * (1 - shares)).mean() * res.params[1, "bounded(x)"]
    effects = res.get_margeff(variables=["x"]).tidy()
    assert_allclose(
        effects.estimate[effects.iloc[:, 1].eq("x") | effects.iloc[:, 0].eq("x")].max(),
        expected,
        rtol=1e-5,
    )
    at_mean = res.margins(at={"x": "mean"}).tidy().estimate
    assert_allclose(at_mean, res.predict(table.assign(x=table.x.mean())).mean())


def test_the_callers_own_function_of_such_a_name_fills_nothing(table):
    def bounded(values):
        return values.clip(0, 2)

    assert fit("y ~ bounded(x)", table, eval_env={"bounded": bounded}).nobs == table.x.count()


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("bounded(x, 0.7)", "share to clip"),
        ("evened(x, 3)", "no options"),
        ("category(g, 0)", "most is 0"),
        ("bounded(g)", "must be numeric"),
        ("bounded(x * np.nan)", "no finite values"),
    ],
)
def test_bad_calls_are_named(table, term, words):
    with pytest.raises(ValueError, match=words):
        fit(f"y ~ {term}", table)
