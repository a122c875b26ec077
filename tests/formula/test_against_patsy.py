"""Generated formulas give patsy's design matrix in both engines, or are refused as patsy does."""

import warnings

import formulaic
import numpy as np
import patsy
import pytest
from numpy.testing import assert_allclose
from oracles import survey_like

from polymnlogit import PolyMNLogit
from polymnlogit.formula.parsing import parse

DATA = survey_like(120).assign(
    h=lambda d: d.index % 2 == 0,
    dose=lambda d: (d.index % 4 / 10).astype("float32"),
    k=lambda d: (
        d.g.astype("category")
        .cat.reorder_categories(list("cab"))
        .sample(frac=1, random_state=0, ignore_index=True)
    ),
)
FACTORS = [
    *("x", "z", "g", "h", "k", "f", "C(f)", "Q('z')", "np.log(z)", "I(x ** 2)", "I(x * z)"),
    *("I(h * x)", "I(h * (x > 0))", "I((z > 2) * (x > 0) * h)", "I((x > 0) + h)", "I(h * h)"),
    *("I((x > 0) ** 2)", "I(dose > 0.2)", "I(dose == 0.1)", "I(f // 2)", "I(g == 'a')", "I(~h)"),
    *("center(z)", "standardize(x)", "bs(z, df=4)", "cr(x, df=3)", "center(bs(x, df=3))"),
    *("C(g, Sum)", "C(f, Sum(2))", "C(f, Treatment(3))", "C(g, Treatment(1))", "C(f, Poly)"),
    *("C(k, Helmert)", "C(g, Diff)", "C(g, levels=['b', 'c', 'a'])", "np.where(h, x, 0)"),
]


def generated(rng, atoms, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(["0", "1", "-1"]) if rng.random() < 0.15 else rng.choice(atoms)
    left, right = (generated(rng, atoms, depth - 1) for _ in range(2))
    operator = rng.choice([" + ", " + ", " + ", " - ", ":", "*", "/"])
    return rng.choice(["{}", "{}", "({})", "({})", "({})**2", "({})**3"]).format(
        left + operator + right
    )


def terms_or_none(side, engine):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(parse(f"y ~ {side}", engine, []).terms)
    except ValueError as error:
        assert "cannot be read" in str(error)


def test_terms_are_patsys_and_formulaic_only_allows_more():
    rng, same, more = np.random.default_rng(0), 0, 0
    for side in (generated(rng, list("abcde"), 3) for _ in range(1200)):
        ours, lenient = terms_or_none(side, "patsy"), terms_or_none(side, "formulaic")
        try:
            theirs = patsy.ModelDesc.from_formula(side).rhs_termlist
        except patsy.PatsyError:
            assert ours is None, side
            more += lenient is not None
        else:
            assert ours == lenient == [tuple(f.code for f in t.factors) for t in theirs], side
            same += 1
    assert same > 800 and more > 10


@pytest.mark.parametrize("side", ["1:a", "a*b + -b", "0 + (1 + a):b", "-a + b", "(1 + a):(1 + b)"])
def test_what_only_formulaic_allows_has_its_meaning(side):
    expected = {frozenset(f.expr for f in t.factors) - {"1"} for t in formulaic.Formula(side)}
    assert set(map(frozenset, terms_or_none(side, "formulaic"))) == expected


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ValueWarning")
def test_columns_and_names_are_patsys():
    rng, compared = np.random.default_rng(1), 0
    for at in range(150):
        side, engine = generated(rng, FACTORS, 2), ["patsy", "formulaic"][at % 2]
        try:
            expected = patsy.dmatrix(side, DATA)
        except patsy.PatsyError:
            continue
        if expected.shape[1]:
            model = PolyMNLogit.from_formula(f"y ~ {side}", DATA, engine=engine)
            assert model.exog_names == expected.design_info.column_names, side
            assert_allclose(model.exog, expected, atol=1e-9, err_msg=side)
            compared += 1
    assert compared > 100
