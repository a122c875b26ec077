"""`importance` and `plot_terms`, against effects that are worked out from the coefficients."""

import pickle

import numpy as np
import pandas as pd
import pytest
from choice_data import travel
from families.cases import CASES, DATA, fitted
from numpy.testing import assert_allclose
from scipy.special import rel_entr
from statsmodels.tools.sm_exceptions import ValueWarning

from polymnlogit import PolyMNLogit, fit_imputed, widen
from polymnlogit.postestimation.terms import decomposition, panels

pyplot = pytest.importorskip("matplotlib.pyplot")
ROWS = DATA.assign(
    g=np.array(list("pqr"))[np.random.default_rng(1).integers(3, size=len(DATA))],
    day=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.index * 7 % 400, "D"),
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def fit(formula, data=ROWS, **options):
    return PolyMNLogit.from_formula(formula, data, **options).fit()


def divergence(res, data, held):
    return rel_entr(res.predict(data), res.predict(held)).sum(axis=1)


def curves(ax):
    return [line for line in ax.lines if len(line.get_xdata()) > 2]


@pytest.mark.parametrize("name", CASES)
def test_importance_is_the_divergence_when_the_term_is_held_at_its_mean(name):
    res = fitted(name)
    found = res.importance()
    for variable in ["x", "z"]:
        held = DATA.assign(**{variable: DATA[variable].mean()})
        assert_allclose(found.loc[variable, "importance"], divergence(res, DATA, held).mean())
    assert found["importance"].is_monotonic_decreasing
    assert_allclose(found["share"].sum(), 1)


@pytest.mark.parametrize("name", ["gsp", "logical", "cumulative probit", "partly parallel"])
def test_every_family_has_a_panel_for_each_term(name):
    res = fitted(name)
    assert [ax.get_xlabel() for ax in res.plot_terms().axes] == res.importance().index.tolist()


def test_weights_counts_and_offsets_count():
    res = fit("y ~ x + z", weights="w", offset={"B": "times"})
    expected = np.average(
        divergence(res, ROWS, ROWS.assign(z=np.average(ROWS.z, weights=ROWS.w))), weights=ROWS.w
    )
    assert_allclose(res.importance().loc["z", "importance"], expected)
    repeated = fit("y ~ x * g", ROWS.loc[ROWS.index.repeat(ROWS.times)]).importance()
    counts = pd.get_dummies(ROWS.y).mul(ROWS.times, axis=0)
    assert_allclose(fit("A + B + C ~ x * g", ROWS.join(counts)).importance(), repeated, 1e-6)


def test_importance_depends_on_no_coding():
    plain = fit("y ~ poly(x, 2) * g + x:z + z").importance()
    moved = ROWS.assign(x=1000 + 3 * ROWS.x, z=50 - ROWS.z)
    formula = "y ~ (x + I(x ** 2)) * C(g, Treatment('r')) + z + z:x"
    other = fit(formula, moved, reference="C").importance()
    assert plain.index.tolist() == other.index.tolist()
    assert set(plain.index) == {"x", "g", "z", "x:g", "x:z"}
    assert_allclose(plain, other, 1e-6)


def test_terms_are_grouped_by_the_variables_that_they_read():
    res = fit("y ~ z + np.log(z) + I(z > 3) + poly(x, w, psu, times, stratum, 1)")
    assert set(res.importance().index) == {"z", "x:w and 3 more"}
    figure = res.plot_terms()
    assert [ax.get_xlabel() for ax in figure.axes] == ["z"]
    assert "Not drawn" in figure.get_suptitle()
    with pytest.raises(ValueError, match="more than two variables"):
        res.plot_terms("x:w and 3 more")
    with pytest.raises(ValueError, match="terms names 'q'"):
        res.plot_terms(["q"])


def test_a_curve_and_its_band_are_those_of_the_centred_term():
    res = fit("is_a ~ x + z + np.log(z)")
    (ax,) = res.plot_terms("np.log(z)", alpha=0.1).axes
    z, drawn = (np.asarray(part, float) for part in curves(ax)[0].get_data())
    columns = np.c_[0 * z, 0 * z, z - ROWS.z.mean(), np.log(z) - np.log(ROWS.z).mean()]
    test = res.t_test(columns)
    assert_allclose(drawn, test.effect)
    band = ax.collections[0].get_paths()[0].vertices
    assert_allclose([band[:, 1].min(), band[:, 1].max()], np.quantile(test.conf_int(0.1), [0, 1]))
    assert (z.min(), z.max()) == (ROWS.z.min(), ROWS.z.max())


def test_classes_are_drawn_against_their_mean():
    res = fit("y ~ x")
    slopes = np.r_[0, res.coef.loc["x"]]
    (line,) = curves(res.plot_terms(classes="B").axes[0])
    x, drawn = line.get_data()
    assert_allclose(drawn, (slopes[1] - slopes.mean()) * (np.asarray(x, float) - ROWS.x.mean()))


def test_two_variables_get_lines_that_stop_with_their_rows_or_a_map():
    rows = ROWS[(ROWS.g != "q") | (ROWS.z < 2)]
    res = fit("is_a ~ z * g + z * x + day", rows)
    lines, plane, dates = res.plot_terms(["g:z", "z:x", "day"], labels={"g = q": "$Q$"}).axes
    assert {max(line.get_xdata()) for line in curves(lines)} == set(rows.groupby("g").z.max())
    assert [text.get_text() for text in lines.get_legend().get_texts()] == ["p", "$Q$", "r"]
    (z, x), product = (
        plane.collections[0].get_offsets().T,
        (rows.z - rows.z.mean()) * (rows.x - rows.x.mean()),
    )
    expected = res.coef.loc["z:x"].item() * (
        (z - rows.z.mean()) * (x - rows.x.mean()) - product.mean()
    )
    assert_allclose(plane.collections[0].get_array(), expected)
    assert pd.Timestamp(curves(dates)[0].get_xdata()[0]) == rows.day.min()


def test_a_varying_variable_is_held_at_each_class_own_mean():
    long = travel()
    wide = widen(long, case="person", alternative="mode", chosen="choice")
    res = fit("mode ~ price + income", wide, varying=["price"], available="available")
    means = long.groupby("mode").price.mean()
    held = wide.assign(**{f"price_{mode}": mean for mode, mean in means.items()})
    assert_allclose(res.importance().loc["price", "importance"], divergence(res, wide, held).mean())
    x, drawn = curves(res.plot_terms("price", classes="bus").axes[0])[0].get_data()
    assert_allclose(drawn, res.params["all", "price"] * (np.asarray(x, float) - means["bus"]))


def test_a_sample_of_the_rows_gives_nearly_the_same(monkeypatch):
    res = fit("y ~ x + z + g")
    whole = res.importance()
    monkeypatch.setattr(decomposition, "_MOST_ROWS", 200)
    assert_allclose(res.importance()["importance"], whole["importance"], 0.2)
    assert not res.importance().equals(whole)


def test_pickled_pooled_and_dask_fits_agree_with_the_plain_one():
    formula = "y ~ x * g + z"
    res = fit(formula)
    expected = res.importance()
    assert_allclose(pickle.loads(pickle.dumps(res)).importance(), expected)
    pooled = fit_imputed(formula, [ROWS, ROWS.assign(z=ROWS.z + 1e-9)])
    assert_allclose(pooled.importance(), expected, 1e-5)
    assert pooled.plot_terms("z").axes[0].collections[0].get_paths()
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    with dask.config.set(scheduler="sync"):
        spread = fit(formula, dd.from_pandas(ROWS, 3))
        assert_allclose(spread.importance(), expected, 1e-6)
        assert len(spread.plot_terms().axes) == 4


def test_many_classes_get_four_lines_and_a_slow_covariance_is_never_formed(monkeypatch):
    rng = np.random.default_rng(0)
    exog, y = rng.normal(size=(100, 300)), np.arange(100) % 10
    res = PolyMNLogit(y, exog).fit(penalty="ridge", alpha=1.0)
    monkeypatch.setattr(panels, "_AFFORDABLE", 0)
    figure = res.plot_terms(2)
    assert [len(curves(ax)) for ax in figure.axes] == [4, 4]
    assert "no bands" in figure.get_suptitle()


@pytest.mark.filterwarnings("ignore::polymnlogit.SeparationWarning")
def test_separation_and_a_model_without_variables_are_reported():
    with pytest.warns(ValueWarning, match="no finite size"):
        fit("y ~ x + is_b").importance()
    with pytest.raises(ValueError, match="no variable"):
        fit("y ~ 1").importance()
