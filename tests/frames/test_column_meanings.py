"""A column keeps its precision, whole numbers and order of levels, from any kind of table."""

import io
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles import fit, survey_like
from statsmodels.tools.sm_exceptions import CollinearityWarning, ValueWarning

import polymnlogit
from polymnlogit import PolyMNLogit

DATA = survey_like(200)
DOSES = pd.DataFrame({"dose": np.repeat([0.1, 0.2, 0.3], 4), "y": [0, 0, 0, 1] * 2 + [0, 1, 1, 1]})
NARROW = DOSES.astype({"dose": "float32"})


@pytest.mark.parametrize(
    "term",
    ["I(dose > 0.2)", "I(dose == 0.3)", "dose.gt(0.2)", "I(1 - (dose * 10 <= 2))",
     "np.where(dose > 0.2, 1, 0)", "I(dose > dose.median())", "dose.between(0.25, 0.3)"],
)  # fmt: skip
@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_a_float32_column_selects_the_rows_that_pandas_does(term, dtype):
    assert fit(f"y ~ {term}", DOSES.astype({"dose": dtype})).params.iloc[1] == pytest.approx(
        np.log(9)
    )


def test_arithmetic_on_float32_is_done_in_float64():
    model = PolyMNLogit.from_formula("y ~ 0 + np.log(dose + 1000)", NARROW)
    assert_allclose(model.exog[:, 0], np.log(NARROW.dose.astype(float) + 1000), rtol=1e-14)


@pytest.mark.parametrize(
    "data", [NARROW, NARROW.astype({"dose": "category"}), pl.from_pandas(NARROW)]
)
def test_float32_labels_are_as_printed(data):
    results = fit("y ~ C(dose, Treatment(0.2))", data)
    assert [name[-7:] for name in results.model.exog_names[1:]] == ["[T.0.1]", "[T.0.3]"]
    for new in (DOSES, NARROW, NARROW.astype(float)):
        assert_allclose(results.predict(new), results.fittedvalues)


def test_float32_classes_are_as_printed():
    data = pd.concat([NARROW.astype({"y": float}), NARROW[:1].assign(y=np.nan)])
    assert fit("C(dose) ~ y", data, fit_options={"penalty": "ridge"}).classes == [0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    "table", [pl.DataFrame, pa.table, dict, lambda d: pl.DataFrame(d).to_dicts(),
              lambda d: {name: pl.Series(values) for name, values in d.items()}],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:few .* inform|some robust standard errors")
def test_integers_beside_a_null_stay_integers(table):
    ids = [None, *(10**16 + at % 20 for at in range(1, 200))]
    data = table({"y": DATA.y.tolist(), "f": [None, *DATA.f[1:].tolist()], "id": ids})
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}
    results = fit("y ~ C(f) + I(id == 10000000000000001)", data, fit_options=options)
    expected = fit(
        "y ~ C(f) + I(id == 1)", DATA.assign(id=DATA.index % 20)[1:], fit_options=options
    )
    assert "C(f)[T.2]" in results.model.exog_names
    assert_allclose(results.bse, expected.bse)


def test_columns_of_polars_and_arrow_are_arguments():
    kept, labels = DATA.z > 1.5, [None, *DATA.f[1:].tolist()]
    for column in (pl.Series, pa.array):
        results = fit("y ~ x", DATA, subset=column(kept.tolist()), var_weights=column(DATA.z))
        assert_allclose(results.params, fit("y ~ x", DATA[kept], var_weights="z").params)
        classes = PolyMNLogit(column(labels), DATA[["x"]], missing="drop").classes
        assert list(map(str, classes)) == ["1", "2", "3"]


@pytest.mark.parametrize("step", [1, -1])
def test_only_a_declared_order_of_levels_is_kept(step):
    rows = DATA.sort_values("g")[::step]
    polars, arrow = pl.from_pandas(rows), pa.table(rows.to_dict("list"))
    declared = rows.astype({"g": pd.CategoricalDtype(list("bca"), ordered=True)})
    encoded = arrow.set_column(arrow.column_names.index("g"), "g", arrow["g"].dictionary_encode())
    for data, first in [
        (polars.cast({"g": pl.Categorical}), "a"),
        (encoded, "a"),
        (encoded.to_pandas(types_mapper=pd.ArrowDtype), "a"),
        (polars.cast({"g": pl.Enum(list("bca"))}), "b"),
        (pa.table(rows.astype({"g": pd.CategoricalDtype(list("bca"))})), "b"),
        (pa.table(declared).to_pandas(types_mapper=pd.ArrowDtype), "b"),
    ]:
        assert PolyMNLogit.from_formula("y ~ 0 + g", data).exog_names[0] == f"g[{first}]"


@pytest.mark.parametrize("term", ["c", "poly(c, 2)", "center(c)", "scale(c)", "np.log(c)", "c:x"])
def test_a_constant_but_for_rounding_is_omitted(term):
    with pytest.warns(CollinearityWarning, match="omitted"):
        results = fit(f"y ~ x + {term}", DATA.assign(c=[0.3, 0.1 + 0.2] * 100))
    assert results.llf == pytest.approx(fit("y ~ x", DATA).llf, rel=1e-12)


def test_a_term_that_magnifies_a_constants_rounding_is_refused():
    with pytest.raises(ValueError, match="only by the rounding errors of 'c'"):
        fit("y ~ I((c - c.mean()) / c.std())", DATA.assign(c=[0.3, 0.1 + 0.2] * 100))


def test_masked_values_and_nulls_in_an_argument_are_missing():
    first = DATA.index == 0
    expected = fit("y ~ C(f)", DATA[1:])
    for data, arguments in [
        ({"y": DATA.y.tolist(), "f": np.ma.array(DATA.f, mask=first)}, {}),
        (DATA, {"var_weights": np.ma.array(np.ones(200), mask=first)}),
        (DATA, {"subset": pl.Series([None] + [True] * 199)}),
    ]:
        pd.testing.assert_series_equal(fit("y ~ C(f)", data, **arguments).params, expected.params)


def test_a_float32_constant_but_for_rounding_is_omitted():
    c = np.float32(0.3)
    with pytest.warns(CollinearityWarning, match="'c'"):
        fit("y ~ x + c", DATA.assign(c=np.tile([c, np.nextafter(c, np.float32(1))], 100)))


def test_levels_that_differ_by_rounding_get_a_warning():
    with pytest.warns(ValueWarning, match=r"\.round\(10\)"):
        fit("y ~ C(c)", DATA.assign(c=[0.3, 0.1 + 0.2] * 100))


def test_changing_an_array_that_the_frame_shares_does_not_reach_the_model():
    array = DATA[["x", "z", "f"]].to_numpy(copy=True)
    shared = pd.DataFrame(array, columns=list("xzf"), copy=False)
    models = [
        PolyMNLogit.from_formula("f ~ 0 + x", shared, var_weights="z"),
        PolyMNLogit(shared.f, shared[["x"]], var_weights=shared.z),
    ]
    array[:] = 1
    for model in models:
        assert_allclose(model.fit().params, fit("f ~ 0 + x", DATA, var_weights="z").params)


def test_dask_may_categorize_columns_that_are_not_used():
    data = dd.from_pandas(DATA, npartitions=2).categorize()
    results = fit("y ~ x", data)
    assert results.llf == pytest.approx(fit("y ~ x", DATA).llf)
    assert_allclose(results.predict(data).compute(), results.predict(DATA))


def test_a_frame_indexed_by_uuids_is_saved():
    data, file = DATA.set_axis([uuid.UUID(int=at) for at in DATA.index]), io.BytesIO()
    fit("y ~ x", data).save(file)
    assert polymnlogit.load(io.BytesIO(file.getvalue())).fittedvalues.index.equals(data.index)
