"""Each form of the data gives the clean result, or a message that names the column and cause."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles import fit, survey_like
from statsmodels.tools.sm_exceptions import CollinearityWarning, ValueWarning

from polymnlogit import PolyMNLogit

FORMULA = "y ~ poly(x, 2) + g + f + h"
DATA = survey_like(300).assign(x=lambda d: (d.x * 64).round() / 64, h=lambda d: d.index % 3 == 0)
CLEAN = fit(FORMULA, DATA)
ARROW_TEXT = pd.ArrowDtype(pa.string())
TEXT = [object, "string", "string[pyarrow]", ARROW_TEXT, "category"]
FORMS = [
    *((column, dtype) for column in "yg" for dtype in TEXT),
    ("g", pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
    *(("x", dtype) for dtype in [object, "float32", "Float64", "Float32", "float64[pyarrow]"]),
    *(
        ("f", dtype)
        for dtype in [object, "Int8", "UInt64", "int16[pyarrow]", pd.SparseDtype(float)]
    ),
    *(("h", dtype) for dtype in [object, "boolean", "bool[pyarrow]"]),
]


@pytest.mark.parametrize(("column", "dtype"), FORMS, ids=str)
def test_every_dtype_gives_the_clean_result_with_and_without_missing_values(column, dtype):
    data = DATA.astype({column: dtype})
    pd.testing.assert_series_equal(fit(FORMULA, data).params, CLEAN.params)
    data[column] = pd.Series([None, None, *DATA[column][2:]], dtype=object).astype(dtype)
    before, results = data.copy(), fit(FORMULA, data)
    pd.testing.assert_series_equal(results.params, fit(FORMULA, DATA[2:]).params)
    predicted = CLEAN.predict(data)
    assert_allclose(predicted[2:], CLEAN.fittedvalues[2:])
    assert predicted[:2].isna().all(axis=None) == (column != "y")
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize(
    "dtype", [bool, "boolean", "int8", "Int64", float, object, "int64[pyarrow]"]
)
def test_labels_stay_what_they_are(dtype):
    labels = (DATA.y == "B").astype(dtype)
    results = fit("y ~ x", DATA.assign(y=labels))
    assert [(x, type(x)) for x in results.classes] == [
        (x, type(x)) for x in sorted(set(labels.tolist()))
    ]
    assert set(results.predict(which="class")) == set(labels)


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, lambda d: pl.from_pandas(d).lazy(), pa.table, lambda d: d.to_dict("list"),
     lambda d: d.to_dict("records"), lambda d: d.assign(x=d.x.map(Decimal))],
)  # fmt: skip
def test_other_tables_give_the_clean_result(convert):
    assert_allclose(fit(FORMULA, convert(DATA)).params, CLEAN.params)
    assert_allclose(CLEAN.predict(convert(DATA)), CLEAN.fittedvalues)


@pytest.mark.parametrize(
    "index",
    [[0] * 300, np.arange(300)[::-1], pd.MultiIndex.from_product([range(100), list("uvv")])],
)
def test_any_index_is_kept(index):
    data = DATA.assign(x=DATA.x.mask(DATA.index == 1)).set_axis(index)
    results = fit(FORMULA, data, var_weights=data.z, subset=data.z > 1.5)
    kept = (data.z > 1.5).to_numpy() & (DATA.index != 1)
    assert_allclose(results.params, fit(FORMULA, DATA[kept], var_weights="z").params)
    assert results.fittedvalues.index.equals(data.index[kept])
    assert results.predict(data).index.equals(data.index)
    assert len(results.get_prediction(data).summary_frame()) == 900


def test_a_categorical_keeps_its_order_and_loses_unused_labels():
    data = DATA.astype(
        {"y": pd.CategoricalDtype(list("CZBA")), "g": pd.CategoricalDtype(list("qcba"))}
    )
    with pytest.warns(ValueWarning, match="'Z' has no rows"):
        results = fit("y ~ g", data)
    assert results.classes == list("CBA") and list(results.coef.index)[1:] == ["g[T.b]", "g[T.a]"]
    assert "Classes dropped for having no rows: 'Z'" in str(results.summary())


def test_later_edits_of_the_data_do_not_reach_the_model():
    data = DATA.copy()
    model = PolyMNLogit.from_formula(FORMULA, data)
    data.loc[:, "x"] = 0.0
    assert_allclose(
        model.fit(penalty="ridge").params,
        fit(FORMULA, DATA, fit_options={"penalty": "ridge"}).params,
    )


@pytest.mark.parametrize("form", ["plain", "seconds", "zoned", "objects", "arrow"])
def test_dates_inside_poly_count_days(form):
    days = 18_000 + DATA.x * 64
    dates = pd.to_datetime(days, unit="D")
    dates = {
        "plain": dates,
        "seconds": dates.astype("datetime64[s]"),
        "zoned": dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        "objects": dates.dt.date,
        "arrow": dates.astype(pd.ArrowDtype(pa.date32())),
    }[form]
    results, expected = (fit("y ~ poly(x, 5)", DATA.assign(x=x)) for x in (dates, days))
    assert_allclose(results.params, expected.params, rtol=1e-8)
    assert_allclose(results.predict({"x": dates}), expected.fittedvalues)
    with pytest.raises(ValueError, match="the fit had dates"):
        results.predict({"x": [2020]})


@pytest.mark.parametrize("term", ["x", "poly(x, 2)", "np.exp(x)", "I(x * 2)", "center(x)"])
@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [
        (lambda x: x.astype(str).str.replace(".", ","), "decimal=','"),
        (lambda x: x.astype(str) + "%", "strip the % sign"),
        (lambda x: x.astype(str).mask(x.index == 3, "n/a"), "'n/a' among its numbers"),
        (lambda x: x.astype(object).mask(x.index == 3, "n/a"), "'n/a' among its numbers"),
    ],
)
def test_numbers_read_as_text_are_an_error(term, spoil, remedy):
    with pytest.raises(ValueError, match=f"'x'.*{remedy}"):
        fit(f"y ~ {term}", DATA.assign(x=spoil(DATA.x)))


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ g", {"g": DATA.g.mask(DATA.index < 30, "B ")}, "'g' has labels that differ only"),
        ("y ~ x", {"y": DATA.y.mask(DATA.index < 30, "a")}, "'y' has labels that differ only"),
        ("y ~ g", {"g": DATA.g.map({"a": "é", "b": "e\u0301", "c": "c"})}, "differ only"),
        ("y ~ g", {"g": DATA.g.mask(DATA.index < 30, "<b>a</b>\u200b")}, "differ only"),
        ("y ~ g", {"g": DATA.g.mask(DATA.index < 30, " ")}, "marks a missing value"),
        ("y ~ f", {"f": DATA.f.astype(str)}, r"'f'.*C\(...\)"),
        ("y ~ g", {"g": [f"id{n % 150}" for n in range(300)]}, "150 distinct values"),
        ("x ~ z", {}, "'x' looks continuous"),
        ("p ~ z", {"p": DATA.f / 4}, "'p' looks continuous"),
        ("p + q ~ x", {"p": DATA.z * 10, "q": (100 - DATA.z * 10).round()}, "percentages"),
        ("y ~ x + g", {"g": "same"}, "single level"),
    ],
)
def test_suspicious_data_get_a_warning(formula, change, message):
    with pytest.warns(ValueWarning, match=message) as caught:
        PolyMNLogit.from_formula(formula, DATA.assign(**change))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("column", ["x", "f", "y"])
def test_infinite_values_are_an_error(column):
    data = DATA.assign(y=DATA.f * 1.0, f=DATA.f * 1.0)
    data.loc[4, column] = -np.inf
    with pytest.raises(ValueError, match=f"'{column}' is infinite"):
        fit("y ~ poly(x, 2) + I(f > 1)", data)


def test_missing_values_can_be_an_error():
    data = DATA.assign(z=DATA.z.mask(DATA.index < 2))
    with pytest.raises(ValueError, match="column 'z' is missing in 2 rows"):
        PolyMNLogit(data.y, data[["x", "z"]])
    assert fit("y ~ x", data, missing="raise").nobs == 300
    assert fit("y ~ x", data, class_formulas={"B": "z"}).nobs == 298


def test_predict_takes_one_row_no_rows_and_other_columns():
    for row in (DATA.iloc[[3], ::-1], DATA.iloc[3], DATA.iloc[3].to_dict()):
        assert_allclose(CLEAN.predict(row), CLEAN.fittedvalues[3:4])
    assert CLEAN.predict(DATA[:0]).shape == (0, 3) and CLEAN.predict(DATA[:0], which="class").empty
    assert CLEAN.predict(DATA[:2].assign(g=None), which="class").isna().all()
    far = CLEAN.predict(DATA[:3].assign(x=[1e5, -1e100, 1e308]))
    assert_allclose(far.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (DATA.assign(g="q"), "g has the level 'q', which the fit never saw"),
        (DATA.drop(columns="f"), "'f' is not a column"),
        (DATA.assign(x=np.inf), "x is infinite"),
        (DATA.assign(f="3"), "'f' must be numeric"),
    ],
)
def test_predict_names_what_is_wrong(new, message):
    with pytest.raises(ValueError, match=message):
        CLEAN.predict(new)


def test_huge_models_are_refused_with_their_size():
    wide = pd.DataFrame(np.ones((5, 30))).add_prefix("x").assign(y=range(5))
    with pytest.raises(ValueError, match="847,660,527 columns.*GB"):
        fit(f"y ~ poly({', '.join(wide.columns[:30])}, degree=10)", wide)
    many = pd.DataFrame({"y": np.arange(100_000), "b": np.arange(100_000) % 2})
    with pytest.raises(ValueError, match="100,000 classes.*80 GB"):
        fit("y ~ b", many)
    with pytest.raises(ValueError, match="100,000 columns"):
        fit("b ~ C(y)", many)
    with pytest.raises(ValueError, match="coefficients, and need"):
        fit("C(y) ~ poly(b, 30)", many[:900])
    linear = pd.DataFrame(np.random.default_rng(0).normal(size=(1800, 11))).add_prefix("x")
    with pytest.raises(ValueError, match="dense matrix of the 10,788 parameters.*elastic_net"):
        fit(f"C(y) ~ {' + '.join(linear)}", linear.assign(y=np.arange(1800) % 900))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (DATA.to_csv(sep=";", index=False), {}, "another separator"),
        (DATA.to_csv(sep=";", decimal=",", index=False), {"sep": ";"}, "decimal=','"),
        ("Survey of 2024,,,,,\n" + DATA.to_csv(index=False), {}, "title rows"),
        (DATA.to_csv(index=False) * 2, {}, "among its numbers"),
        (DATA.to_csv(index=False).replace(",", ", "), {}, "Did you mean ' x'"),
    ],
)
def test_misread_files_are_diagnosed(text, options, message):
    with pytest.raises(ValueError, match=message):
        fit(FORMULA, pd.read_csv(io.StringIO(text), **options))


def test_empty_rows_of_a_file_are_dropped_and_counted():
    results = fit(FORMULA, pd.read_csv(io.StringIO(DATA.to_csv(index=False) + ",,,,,\n" * 3)))
    assert_allclose(results.params, CLEAN.params)
    assert "3 rows dropped" in str(results.summary())


@pytest.mark.filterwarnings("ignore:there are only 3 clusters")
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_series_go_by_position_when_the_data_have_no_index():
    rows = DATA.sample(frac=1, random_state=1)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": rows.f}}
    arguments = {"weights": rows.z, "offset": {"B": rows.z}}
    expected = fit("y ~ x - 1", rows, fit_options=options, **arguments)
    from_arrays = PolyMNLogit(rows.y.to_numpy(), rows.x.to_numpy(), **arguments).fit(**options)
    from_lists = fit("y ~ x - 1", rows.to_dict("list"), fit_options=options, **arguments)
    assert_allclose([from_arrays.bse, from_lists.bse], [expected.bse] * 2)
    predicted = from_arrays.predict(rows.x.to_numpy(), offset={"B": rows.z})
    assert_allclose(predicted, expected.fittedvalues)


def test_labels_of_a_repeated_index_are_no_subset():
    data = DATA.set_index("g", drop=False)
    with pytest.raises(ValueError, match="index repeats"):
        fit("y ~ x", data, subset=data.index[data.x > 0])
    assert fit("y ~ x", data, subset=lambda frame: frame.x > 0).nobs == (data.x > 0).sum()


def test_a_sum_of_float32_columns_is_omitted():
    data = DATA.astype({"x": "float32", "z": "float32"}).assign(total=lambda d: d.x + d.z)
    with pytest.warns(CollinearityWarning, match="'total'"):
        results = fit("y ~ x + z + total", data)
    assert_allclose(results.predict(data), fit("y ~ x + z", data).fittedvalues)


def test_predicting_a_cell_without_rows_warns():
    data = DATA[(DATA.g != "c") | ~DATA.h]
    with pytest.warns(CollinearityWarning, match="omitted"):
        results = fit("y ~ g * h", data)
    results.predict(data)
    for predict in (results.predict, results.get_prediction):
        with pytest.warns(CollinearityWarning, match=f"prediction for {300 - len(data)} rows"):
            predict(DATA)


def test_a_series_of_the_only_predictor_is_a_column():
    results = fit("y ~ x", DATA)
    assert_allclose(results.predict(DATA.x[:3]), results.fittedvalues[:3])
