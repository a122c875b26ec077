"""A formula means what it says, or is refused."""

import io
import pickle

import dask.dataframe as dd
import formulaic
import formulaic.transforms as theirs
import numpy as np
import patsy
import pytest
from numpy.testing import assert_allclose
from oracles import fit
from statsmodels.tools.sm_exceptions import ValueWarning

import polymnlogit
from polymnlogit import PolyMNLogit, poly

DATA = polymnlogit.datasets.load("anes96")
WITHOUT_1 = DATA.assign(age=DATA.age.mask(DATA.educ == 1))


@pytest.mark.parametrize("left", ["s + (n - s)", "s + n - s", "s + s", "1 - s", "s / n", "s:n"])
def test_arithmetic_on_the_left_is_refused(left):
    with pytest.raises(ValueError, match=r"I\(n - s\)"):
        fit(f"{left} ~ age", DATA.assign(s=DATA.PID, n=6))


@pytest.mark.parametrize("left", ["C(vote)", "I(vote > 0)", "vote + I(1 - vote)"])
def test_a_dot_leaves_out_whatever_the_outcome_is_made_of(left):
    assert fit(f"{left} ~ .", DATA[["vote", "age"]]).model.exog_names == ["Intercept", "age"]


@pytest.mark.parametrize(
    "options", ["Treatment(1)", "Sum(1)", "levels=range(1, 8)", "Sum, levels=range(7, 0, -1)"]
)
@pytest.mark.parametrize(
    ("data", "arguments"),
    [
        (WITHOUT_1, {}),
        (dd.from_pandas(WITHOUT_1, npartitions=2), {}),
        (DATA, {"subset": DATA.educ > 1}),
        (DATA, {"freq_weights": (DATA.educ > 1) * 1}),
        (DATA.astype({"educ": "category"})[DATA.educ > 1], {}),
    ],
    ids=["missing", "dask", "subset", "weights", "unused category"],
)
def test_a_chosen_base_level_without_rows_is_an_error(options, data, arguments):
    with pytest.raises(ValueError, match="base level 1 has no rows"):
        fit(f"vote ~ C(educ, {options}) + age", data, **arguments)


def test_a_number_that_was_never_a_level_is_a_position_among_all_the_levels():
    with pytest.warns(ValueWarning, match="a position, that of the level 30"):
        results = fit("vote ~ C(educ * 10, Treatment(2)) + age", WITHOUT_1)
    expected = fit("vote ~ C(educ, Treatment(3)) + age", WITHOUT_1)
    assert_allclose(results.params, expected.params)


def test_poly_contrasts_keep_their_spacing_when_a_level_is_lost():
    data = DATA.assign(age=DATA.age.mask(DATA.educ == 3))
    expected = fit("vote ~ C(educ, Poly([1, 2, 4, 5, 6, 7])) + age", data.dropna())
    for contrast in ("Poly", "Poly(range(1, 8))", "contr.poly"):
        assert_allclose(fit(f"vote ~ C(educ, {contrast}) + age", data).params, expected.params)


def test_a_product_of_conditions_is_a_factor():
    assert fit("vote ~ I((age > 50) * (educ > 4)):income", DATA).llf == pytest.approx(-616.89, 1e-5)


@pytest.mark.parametrize(
    "term", ["scale(age)", "scale(age, ddof=0)", "poly(age, 3)", "theirs.scale(age)", "z(age)"]
)
def test_a_function_imported_from_formulaic_keeps_its_meaning(term):
    names = {"scale": theirs.scale, "poly": theirs.poly, "theirs": theirs, "z": theirs.scale}
    results = fit(f"vote ~ {term}", DATA, eval_env=names)
    expected = formulaic.model_matrix(term.removeprefix("theirs."), DATA, context=names)
    assert_allclose(results.model.exog, expected, atol=1e-12)
    assert_allclose(results.predict(DATA[:3]), results.fittedvalues[:3])


def test_formulaics_hashed_gives_categories():
    results = fit("vote ~ hashed(income, levels=4)", DATA, eval_env={"hashed": theirs.hashed})
    buckets = np.asarray(theirs.hashed(DATA.income, levels=4))
    assert results.llf == pytest.approx(fit("vote ~ C(b)", DATA.assign(b=buckets)).llf)
    assert_allclose(pickle.loads(pickle.dumps(results)).predict(DATA), results.fittedvalues)


@pytest.mark.parametrize(
    ("term", "plain"),
    [
        ("patsy.bs(age, df=4)", "bs(age, df=4)"),
        ("patsy.cr(age, df=3) - 1", "cr(age, df=3) - 1"),
        ("patsy.builtins.center(age)", "center(age)"),
        ("theirs.basis_spline(age, df=4)", "bs(age, df=4)"),
        ("polymnlogit.poly(age, 2)", "poly(age, 2)"),
        ("C(educ, contr.treatment)", "C(educ)"),
        ("scale(poly(age, 2))", "scale(age) + scale(age ** 2)"),
        ("poly(., 2)", "poly(age, educ, 2)"),
    ],
)
def test_other_spellings_fit_predict_and_load(term, plain):
    names = {"patsy": patsy, "theirs": theirs, "polymnlogit": polymnlogit}
    data, file = DATA[["vote", "age", "educ"]], io.BytesIO()
    results, expected = fit(f"vote ~ {term}", data, eval_env=names), fit(f"vote ~ {plain}", data)
    assert_allclose(results.params, expected.params)
    results.save(file)
    loaded = polymnlogit.load(io.BytesIO(file.getvalue()))
    assert_allclose(loaded.predict(data[:3]), expected.fittedvalues[:3])


def test_ones_own_center_does_not_stand_in_for_patsys():
    results = fit("vote ~ patsy.center(age)", DATA, eval_env={"patsy": patsy, "center": np.log})
    assert_allclose(results.model.exog[:, 1], DATA.age - DATA.age.mean(), atol=1e-12)


def test_ones_own_poly_is_not_ignored_in_silence():
    with pytest.warns(ValueWarning, match="give it another name"):
        fit("vote ~ poly(age, 2)", DATA, eval_env={"poly": lambda x, degree: x})
    fit("vote ~ poly(age, 2)", DATA, eval_env={"poly": poly})


@pytest.mark.parametrize("form", ["array", "frame", "dict"])
def test_a_matrix_is_a_variable(form):
    X = DATA[["age", "educ"]] if form == "frame" else DATA[["age", "educ"]].to_numpy()
    data = {"vote": DATA.vote, "X": X} if form == "dict" else DATA
    names = {} if form == "dict" else {"X": X, "Y": np.eye(2)[DATA.vote]}
    results, expected = fit("vote ~ X", data, eval_env=names), fit("vote ~ age + educ", DATA)
    assert results.model.exog_names == ["Intercept", "X[0]", "X[1]"]
    assert_allclose(results.predict({"X": X[:3]}), expected.fittedvalues[:3])
    assert_allclose(results.get_margeff().margeff, expected.get_margeff().margeff, 1e-6)
    squares = fit(f"{'Y' if names else 'vote'} ~ poly(X, 2)", data, eval_env=names)
    assert_allclose(squares.params, fit("vote ~ poly(age, educ, 2)", DATA).params)


def test_an_option_as_long_as_a_small_table_is_no_column():
    table = {"g": list("abc"), "no": [3, 4, 5], "yes": [5, 2, 4]}
    results = fit("no + yes ~ C(g, levels=order)", table, eval_env={"order": list("cba")})
    assert results.params.iloc[0] == pytest.approx(np.log(4 / 5))


def test_drop_cols_are_gone():
    results = fit("vote ~ poly(age, 2) + educ + PID", DATA, drop_cols=["age", "educ"])
    assert results.model.exog_names == ["Intercept", "age^2", "PID"]
    assert_allclose(results.model.exog[:, 1:], np.c_[DATA.age**2, DATA.PID], atol=1e-9)
    assert_allclose(results.predict(DATA), fit("vote ~ I(age**2) + PID", DATA).fittedvalues)
    assert np.isfinite(results.get_margeff().margeff).all()


def test_an_error_shows_the_formula_without_internal_names():
    with pytest.raises(ValueError, match=r"np.sqrt\(poly\(age, 2\), bs\(educ") as caught:
        PolyMNLogit.from_formula("vote ~ np.sqrt(poly(age, 2), bs(educ, 3), center(PID))", DATA)
    assert "(_" not in str(caught.value)
