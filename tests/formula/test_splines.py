"""`ns` gives R's columns, and `bs` patsy's."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from oracles import fit
from statsmodels.tools.sm_exceptions import CollinearityWarning, ValueWarning

from polymnlogit import PolyMNLogit, datasets

DATA = datasets.load("anes96")
R = json.loads(Path(__file__).with_name("natural_splines.json").read_text())


@pytest.mark.parametrize("term", R["columns"])
def test_ns_has_the_columns_of_r_within_and_beyond_the_data(term):
    results = fit(f"vote ~ 0 + {term}", DATA)
    new = pd.DataFrame({"age": R["at"], "TVnews": R["at"]})
    expected = np.array(R["columns"][term]) @ results.params.to_numpy()
    assert_allclose(results.predict(new, which="linear").iloc[:, -1], expected, atol=1e-9)


def test_ns_moves_a_knot_that_ties_put_on_a_bound():
    assert np.quantile(DATA.TVnews, [0.25, 0.5, 0.75, 1]).tolist() == [1, 3, 7, 7]
    with pytest.warns(ValueWarning, match="moved a little inside"):
        moved = fit("vote ~ ns(TVnews, df=4)", DATA)
    assert_allclose(moved.params, fit("vote ~ ns(TVnews, knots=[1, 3, 6.5])", DATA).params)


def test_bs_takes_knots_that_ties_put_on_a_bound():
    data = DATA.assign(x=(DATA.age - 40).clip(0))
    model = PolyMNLogit.from_formula("vote ~ bs(x, df=6)", data)
    assert_allclose(model.exog, patsy.dmatrix("bs(x, df=6)", data), atol=1e-12)
    with pytest.warns(CollinearityWarning):
        low, high = model.fit(), fit("vote ~ bs(-x, df=6)", data)
    assert high.llf == pytest.approx(low.llf)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("ns(age)", "give df or knots"),
        ("ns(age, df=0)", "df is 0"),
        ("ns(age, df=2.5)", "df is 2.5"),
        ("ns(age, knots=[5])", "between distinct bounds"),
        ("ns(vote, df=2)", "inside the bounds"),
    ],
)
def test_bad_arguments_of_ns_are_named(term, message):
    with pytest.raises(ValueError, match=message):
        fit(f"PID ~ {term}", DATA)
