import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import sparse
from statsmodels.tools.sm_exceptions import CollinearityWarning, ValueWarning

import polymnlogit

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def df():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 5, (2, 900))
    g, h = rng.choice(list("abc"), 900, p=[0.6, 0.3, 0.1]), rng.choice(list("uv"), 900)
    exponents = np.c_[0 * x, (x - 3) ** 3 / 4 + (g == "b"), z - 3 + 2 * (g == "c") - (h == "v")]
    y = (exponents + rng.gumbel(size=(900, 3))).argmax(axis=1)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.round(100 * x), unit="D")
    w = rng.integers(1, 4, 900)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "h": h, "day": day, "w": w})


@pytest.fixture(scope="module")
def res(df):
    return smf.polymnlogit("y ~ poly(x, 3) + np.log(z) + g * h", df).fit()


NEW = pd.DataFrame(
    {"x": [-9, 3, 2, np.nan], "z": [2, 2, -1, 2], "g": "a", "h": "u"}, index=[7, 7, 3, 1]
)


def test_clip_predicts_at_the_edge_even_where_a_transform_is_undefined(df, res):
    before = NEW.copy()
    edge = NEW.assign(x=NEW.x.clip(df.x.min(), df.x.max()), z=NEW.z.clip(df.z.min(), df.z.max()))
    found = res.predict(NEW, outside="clip")
    pd.testing.assert_frame_equal(found, res.predict(edge))
    assert found[0].isna().tolist() == [False, False, False, True]
    pd.testing.assert_frame_equal(NEW, before)


@pytest.mark.parametrize("which", ["mean", "log", "linear", "class"])
def test_nan_blanks_only_the_rows_outside(res, which):
    found = res.predict(NEW, which=which, outside="nan")
    assert pd.DataFrame(found).isna().all(axis=1).tolist() == [True, False, True, True]
    np.testing.assert_array_equal(found.iloc[1], res.predict(NEW[1:2], which=which).iloc[0])


def test_dates_and_whole_numbers_are_clipped(df):
    res = smf.polymnlogit("y ~ poly(day, 2) + w", df).fit()
    far = pd.DataFrame({"day": pd.to_datetime(["2050-01-01"]), "w": pd.array([9], dtype="Int64")})
    edge = pd.DataFrame({"day": [df.day.max()], "w": [3]})
    np.testing.assert_allclose(res.predict(far, outside="clip"), res.predict(edge))


@pytest.mark.parametrize("term", ["poly(x, 3)", "bs(x, df=4)", "poly(np.sqrt(x), 4)"])
@pytest.mark.parametrize("which", ["mean", "linear"])
def test_a_wild_curve_gets_one_warning_that_names_its_variable(df, term, which):
    res = smf.polymnlogit(f"y ~ {term} + z", df).fit()
    with pytest.warns(ValueWarning, match="range of 'x', where.*outside='clip'") as record:
        res.predict(pd.DataFrame({"x": [30, 40, 3], "z": [2, 9, 2]}), which=which)
    assert [warning.filename for warning in record] == [__file__]


@pytest.mark.parametrize(
    ("term", "x", "z"),
    [("poly(x, 2)", 30, 2), ("bs(x, df=3, degree=1)", 30, 2), ("poly(x, 3)", 5.01, 90)],
)
def test_low_degrees_and_small_moves_get_no_warning(df, term, x, z):
    res = smf.polymnlogit(f"y ~ {term} + z", df).fit()
    assert res.predict({"x": x, "z": z}).notna().all(axis=None)


def test_a_new_level_is_refused_or_blanked(res):
    new = pd.DataFrame({"x": 3, "z": 2, "g": ["a", "new"], "h": "u"})
    with pytest.raises(ValueError, match="never saw"):
        res.predict(new)
    found = res.predict(new, unseen="nan")
    assert found.iloc[1].isna().all()
    pd.testing.assert_frame_equal(found[:1], res.predict(new[:1]))


def test_average_weights_each_levels_probabilities_by_its_individuals(df):
    res = smf.polymnlogit("y ~ x * g + h", df, freq_weights="w", offset={1: "z"}).fit()
    new = pd.DataFrame({"x": [2, 3, 4], "z": [1, 2, 3], "g": ["?", "b", "?"], "h": ["u", "u", "?"]})
    g, h = (df.groupby(name).w.sum() / df.w.sum() for name in "gh")
    expected = [
        sum(g[a] * res.predict(new[:1].assign(g=a)) for a in g.index),
        res.predict(new[1:2]),
        sum(g[a] * h[b] * res.predict(new[2:].assign(g=a, h=b)) for a in g.index for b in h.index),
    ]
    pd.testing.assert_frame_equal(res.predict(new, unseen="average"), pd.concat(expected))
    with pytest.raises(ValueError, match="no exponents"):
        res.predict(new, unseen="average", which="linear")


def test_omitted_columns_are_still_warned_of_beside_a_new_level(df):
    with pytest.warns(CollinearityWarning):
        res = smf.polymnlogit("y ~ g * h", df[(df.g != "c") | (df.h != "v")]).fit()
    with pytest.warns(CollinearityWarning, match="for 1 row:"):
        res.predict(pd.DataFrame({"g": ["c", "?"], "h": ["v", "u"]}), unseen="average")


def test_dask_gives_the_same_lazily(res):
    new = NEW.assign(g=["a", "?", "b", "c"]).reset_index(drop=True)
    lazy = res.predict(dd.from_pandas(new, npartitions=3), outside="clip", unseen="average")
    expected = pickle.loads(pickle.dumps(res)).predict(new, outside="clip", unseen="average")
    pd.testing.assert_frame_equal(lazy.compute(scheduler="sync"), expected)


def test_other_families_take_the_options(df):
    res = polymnlogit.JNDDE.from_formula("y ~ x + z", df, subclasses=1).fit(n_starts=1)
    found = res.predict({"x": 50, "z": 2}, outside="clip")
    np.testing.assert_allclose(found, res.predict({"x": df.x.max(), "z": 2}))


@pytest.mark.parametrize("option", ["outside", "unseen"])
def test_a_wrong_choice_is_named(res, option):
    with pytest.raises(ValueError, match=f"{option} is 'zero'; choose among"):
        res.predict(NEW, **{option: "zero"})


def test_a_few_plain_rows_equal_the_same_rows_among_many(df):
    res = smf.polymnlogit("y ~ poly(x, z, w, degree=2)", df).fit()
    many = pd.concat([df] * 6)
    np.testing.assert_allclose(res.predict(df[:3]), res.predict(many)[:3], rtol=1e-13)


def test_a_row_too_far_for_its_powers_still_gets_probabilities(df):
    res = smf.polymnlogit("y ~ poly(x, z, degree=2)", df).fit()
    assert sorted(res.predict({"x": 1e200, "z": -1e180}).iloc[0]) == [0, 0, 1]


@pytest.mark.parametrize("unseen", ["raise", "average"])
def test_a_shrunk_factors_new_level_has_the_effect_zero(df, unseen):
    res = smf.polymnlogit("y ~ z + g", df).fit(penalty="smooth", shrink=["g"])
    assert res.coef.filter(like="g[", axis=0).abs().to_numpy().max() > 0.5
    found = res.predict({"z": 2, "g": "new"}, which="linear", unseen=unseen)
    expected = res.coef.loc["Intercept"] + 2 * res.coef.loc["z"]
    np.testing.assert_allclose(found.iloc[0], [0, *expected], atol=1e-7)


def test_the_model_predicts_from_its_own_columns(df, res):
    model = res.model
    for exog in (model.exog, pd.DataFrame(model.exog, columns=model.exog_names), df):
        np.testing.assert_allclose(model.predict(res.params, exog), res.predict(), atol=1e-10)


def test_sparse_and_dense_models_take_either_kind_of_new_rows(df):
    exog = np.c_[np.ones(len(df)), df.x * (df.h == "u"), df.g == "b"]
    expected = polymnlogit.PolyMNLogit(df.y, exog).fit().predict()
    for kind in (np.asarray, sparse.csr_array):
        res = polymnlogit.PolyMNLogit(df.y, kind(exog)).fit()
        for rows in (exog[:2], sparse.csc_matrix(exog[:2]), sparse.csr_array(exog)):
            np.testing.assert_allclose(res.predict(rows), expected[: rows.shape[0]])
    with pytest.raises(NotImplementedError, match="sparse matrix"):
        res.predict(exog, outside="clip")


@pytest.mark.parametrize("fit", [{}, {"penalty": "smooth", "shrink": True}], ids=str)
def test_a_level_that_has_been_through_float32_is_not_new(df, fit):
    doses = df.assign(dose=df.g.map({"a": 0.1, "b": 0.2, "c": 0.3}))
    res = smf.polymnlogit("y ~ x + C(dose)", doses).fit(**fit)
    widened = doses.assign(dose=doses.dose.astype("float32").astype(float))
    found = res.predict(widened, unseen="average")
    pd.testing.assert_frame_equal(found, res.predict(doses))


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ([1, 2, 3], "2"),
        (["001", "002", "003"], 2),
        (pd.date_range("2020-01-01", periods=3), "2020-01-02"),
    ],
)
def test_a_known_level_in_another_type_is_refused_and_not_taken_for_new(df, fitted, given):
    coded = df.assign(g=df.g.map(dict(zip("abc", fitted, strict=True))))
    res = smf.polymnlogit("y ~ x + C(g)", coded).fit(penalty="smooth", shrink=True)
    with pytest.raises(ValueError, match="the type that it had in the fit"):
        res.predict(pd.DataFrame({"x": [2], "g": [given]}))
    assert res.predict(pd.DataFrame({"x": [2], "g": ["other"]})).notna().all(axis=None)


def test_options_that_would_do_nothing_are_refused():
    model = polymnlogit.PolyMNLogit.from_formula("vote ~ age", polymnlogit.datasets.load("anes96"))
    with pytest.raises(ValueError, match="leave transform at True"):
        model.fit().predict(model.exog, transform=False, outside="clip")
    with pytest.raises(ValueError, match="standardize is 'no'"):
        model.fit(penalty="ridge", standardize="no")
