"""Habits and files that come from other tools, and the advice that they get."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import fit
from scipy import sparse
from statsmodels.iolib.summary2 import summary_col

import polymnlogit
from polymnlogit import GSP, JNDDE, LogicalLogit, PolyMNLogit
from polymnlogit.reports.formatting import escape_latex

ANES, IRIS = polymnlogit.datasets.load("anes96"), polymnlogit.datasets.load("iris")
MODELS = {
    "GSP": lambda: GSP.from_formula("species ~ sepal_width", IRIS, subclasses=1),
    "JNDDE": lambda: JNDDE.from_formula("species ~ sepal_width", IRIS, subclasses=1),
    "logical": lambda: LogicalLogit.from_formula("vote ~ age", ANES, rules={0: "~u", 1: "u"}),
}


@pytest.mark.parametrize("name", MODELS)
def test_summary_col_takes_every_model_with_or_without_its_rows(name):
    model = MODELS[name]()
    res = model.fit()
    assert res.model is model
    for _ in range(2):
        cells = summary_col([res]).tables[0].iloc[:, 0]
        for labels, value in res.params.items():
            assert cells[":".join(map(str, labels))] == f"{value:.4f}"
        res.remove_data()
    with pytest.raises(NotImplementedError, match="read llf"):
        model.loglike(res.params)


def test_a_value_label_that_makes_a_number_categorical_is_noticed():
    file = io.BytesIO()
    data = pd.DataFrame({"age": np.arange(80) // 4 + 70, "y": np.arange(80) % 2})
    data.to_stata(file, write_index=False, value_labels={"age": {89: "89 or older"}})
    read = pd.read_stata(io.BytesIO(file.getvalue()))
    with pytest.warns(UserWarning, match="'age' .* '89 or older'.* convert_categoricals=False"):
        fit("y ~ age", read)
    assert len(fit("y ~ C(age)", read).params) == 20


@pytest.mark.parametrize("kind", [sparse.dok_matrix, sparse.dok_array, sparse.lil_array])
def test_any_sparse_format_fits_and_predicts(kind):
    exog = np.c_[np.ones(len(ANES)), ANES.selfLR]
    res, dense = (PolyMNLogit(ANES.vote, matrix).fit() for matrix in (kind(exog), exog))
    pd.testing.assert_series_equal(res.params, dense.params)
    assert_allclose(res.predict(kind(exog)), dense.predict(exog))
    assert_allclose(dense.predict(kind(exog)), dense.predict(exog))


def test_a_spreadsheet_finds_plain_numbers_in_a_table():
    res = fit("vote ~ selfLR", ANES)
    head, estimate, error, *_ = csv.reader(io.StringIO(polymnlogit.table(res, stars=True).as_csv()))
    assert head[2:] == ["'(1)", "(1) stars"] and estimate[3] == "***"
    assert float(estimate[2]) == round(res.params.iloc[0], 3) < 0
    assert float(error[2]) == round(res.bse.iloc[0], 3)


@pytest.mark.parametrize(
    ("label", "latex"),
    [
        ("≥65", r"\ensuremath{\geq}65"),
        ("Δλ Α", r"\ensuremath{\Delta}\ensuremath{\lambda} A"),
        ("CO₂ m⁴", r"CO\textsubscript{2} m\textsuperscript{4}"),
        ("e\u0301\u2009%", r"é \%"),
    ],
)
def test_signs_are_spelled_for_pdflatex(label, latex):
    assert escape_latex(label) == latex


def test_a_read_only_file_is_kept(tmp_path):
    path = tmp_path / "fit.zip"
    path.write_text("precious")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        fit("vote ~ selfLR", ANES).save(path)
    assert path.read_text() == "precious"


@pytest.mark.parametrize(
    ("term", "spelling"),
    [
        ("(1|educ)", "C(g), and fit with penalty='smooth', shrink=['g']"),
        ("s(age)", "poly(x, 8), and fit with penalty='smooth'"),
        ("factor(educ)", "as C(g)"),
        ("as.factor(educ)", "as C(g)"),
        ("i.educ", "as C(educ)"),
        ("ib2.educ", "as C(educ, Treatment(2))"),
        ("c.age", "as age"),
        ("c.age##c.age", "poly(x, 2)"),
        ("educ %in% age", "a:b"),
    ],
)
def test_a_term_of_r_or_stata_is_told_its_spelling_here(term, spelling):
    with pytest.raises(ValueError) as error:
        fit(f"vote ~ selfLR + {term}", ANES)
    assert spelling in str(error.value)


def test_words_in_a_polynomial_are_not_taken_for_numbers():
    data = ANES[["vote", "age"]].assign(place=np.where(ANES.popul > 0, "town", "country"))
    with pytest.raises(ValueError, match="'place' .* holds words .* a term of its own"):
        fit("vote ~ poly(., 2)", data)


@pytest.mark.parametrize("term", ["x", "poly(x, 2)", "log(x)"])
def test_a_row_of_units_is_named_though_it_is_dropped(term):
    lines = ["y,x", ",kg", *(f"{at % 2},{at + 0.5}" for at in range(40))]
    with pytest.raises(ValueError, match="'x' is text because of 'kg'"):
        fit(f"y ~ {term}", pd.read_csv(io.StringIO("\n".join(lines))))


@pytest.mark.parametrize("rare", ["level", "class"])
def test_a_firth_fit_is_not_told_to_use_firth(rare):
    data = pd.DataFrame({"y": np.arange(60) % 2, "g": np.arange(60) // 29})
    formula = "y ~ C(g)" if rare == "level" else "g ~ y"
    with pytest.warns(UserWarning) as caught:
        PolyMNLogit.from_formula(formula, data).fit(
            penalty="firth", cov_type="bootstrap", cov_kwds={"n": 40}
        )
    (text,) = (str(each.message) for each in caught if "have no estimate" in str(each.message))
    assert f"lose a {rare})" in text and "firth" not in text and "separated" not in text
