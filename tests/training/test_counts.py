"""What is learned from a table of counts is what its individuals would teach."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import fit
from statsmodels.tools.sm_exceptions import ValueWarning

from polymnlogit import PolyMNLogit

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.poisson(np.arange(1, 31)[:, None] / 4, (30, 3)), columns=list("abc"))
TABLE = TABLE.assign(x=np.arange(30.0) ** 1.5, g=list("uuuuuuuuuuuuuuuuvvvvvvvvvvvvvv"))
TABLE = TABLE.assign(w=RNG.uniform(1, 5, 30), f=RNG.integers(1, 4, 30))
TABLE.loc[[0, 29], list("abc")] = 0
LONG = TABLE.melt(["x", "g", "w", "f"], var_name="y", value_name="n")
PEOPLE = LONG.loc[LONG.index.repeat(LONG.n)].reset_index(drop=True)
LEARNED = ["center(x)", "standardize(x, ddof=1)", "poly(x, 2, raw=False)", "bs(x, 4)", "ns(x, 3)"]
IN_MEMORY = ["I(x > x.median())", "cr(x, df=3, constraints='center')", "I(x / np.std(x))"]


@pytest.mark.parametrize("term", LEARNED + IN_MEMORY)
@pytest.mark.parametrize("weights", [{}, {"weights": "w", "freq_weights": "f"}])
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_transforms_and_sampling_weights_are_those_of_the_individuals(term, weights):
    counted = fit(f"a + b + c ~ {term}", TABLE, **weights)
    single = fit(f"y ~ {term}", PEOPLE, **weights)
    assert_allclose(counted.params, single.params, rtol=1e-7)
    assert counted.llf == pytest.approx(single.llf)


def test_a_dask_table_of_counts_teaches_the_same():
    formula = "a + b + c ~ ns(x, 3)"
    spread = fit(formula, dd.from_pandas(TABLE, npartitions=2))
    assert_allclose(spread.params, fit(formula, TABLE).params, rtol=1e-7)


def test_typical_values_and_shares_are_those_of_the_individuals():
    model = PolyMNLogit.from_formula("a + b + c ~ g + x", TABLE)
    design = model._info.design
    assert design.predictors["x"].typical == pytest.approx(PEOPLE.x.mean())
    assert design.predictors["g"].typical == PEOPLE.g.mode()[0] != TABLE.g.mode()[0]
    assert design.axes[0].shares[1] == pytest.approx((PEOPLE.g == "v").mean())
    assert model.nobs == TABLE[list("abc")].any(axis=1).sum()


def test_rounded_probabilities_count_once_each():
    shares = pd.DataFrame({"p": [0.33, 0.5, 0.2], "q": [0.66, 0.51, 0.8], "x": [0, 1, 5]})
    model = PolyMNLogit.from_formula("p + q ~ I(x - x.mean())", shares)
    assert_allclose(model.exog[:, 1], [-2, -1, 3])


def test_ridge_standardises_by_the_individuals():
    table = {"x": [0, 1, 10], "no": [30, 10, 1], "yes": [10, 30, 1]}
    results = fit("no + yes ~ x", table, fit_options={"penalty": "ridge", "alpha": 10})
    assert results.params.iloc[1] == pytest.approx(0.1912, abs=5e-5)


def test_the_margins_of_a_table_get_a_warning():
    table = pd.crosstab(PEOPLE.f, PEOPLE.y, margins=True).reset_index(drop=True).reset_index()
    with pytest.warns(ValueWarning, match="one row of a . b . c is the sum"):
        fit("a + b + c ~ index", table)
    with pytest.warns(ValueWarning, match="one column of .* is the sum"):
        fit("a + b + c + All ~ index", table[:-1])
