"""Wide formulas work, and those past a limit are refused before their columns are made."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.tools.sm_exceptions import ValueWarning

from polymnlogit import PolyMNLogit

ROWS = np.arange(4000)
DATA = pd.DataFrame({f"b{at}": ROWS >> at // 2 & 1 > 0 for at in range(20)})
DATA = DATA.assign(y=ROWS % 4, id=ROWS, a=np.sqrt(ROWS))


def joined(operator, count):
    return operator.join(DATA.columns[:count])


@pytest.mark.parametrize(
    "side",
    [
        "C(id)",
        "C(id, Helmert)",
        "C(id):b1",
        "C(id // 2, Sum) + C(id // 3, Sum) + C(id // 4, Sum)",
        "C(id % 200):C(id // 20)",
        joined("*", 20),
        joined("*", 12),
        joined(":", 20),
        f"({joined('+', 20)})**10",
        "cr(a, df=6000)",
        "cr(a, df=4000)",
        "cr(a, knots=np.linspace(1, 2, 6000))",
        "center(bs(a, 6000))",
        "te(cr(a, df=100), cc(id, df=100))",
        "ns(a, 100):bs(id, df=100)",
        f"I({'+'.join('a' * 400)})",
        f"I({'+'.join('a' * 4000)})",
    ],
    ids=lambda side: f"{side[:20]} {len(side)}",
)
def test_a_model_past_a_limit_is_refused_in_little_memory(side):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="the limit"):
            PolyMNLogit.from_formula(f"y ~ {side}", DATA)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options", [{}, {"penalty": "firth"}, {"penalty": "ridge", "alpha": "auto"}]
)
def test_a_fit_that_needs_too_large_a_hessian_is_refused_in_little_memory(options):
    model = PolyMNLogit(ROWS[:40] % 20, np.random.default_rng(0).normal(size=(40, 600)))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="11,400.*the limit.*ridge"):
            model.fit(**options)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()
    assert model.fit(penalty="ridge").converged


def test_a_large_factor_is_coded_without_a_square_matrix():
    rows = np.arange(12_000)
    data = pd.DataFrame({"y": rows % 3, "g": rows // 2})
    tracemalloc.start()
    try:
        model = PolyMNLogit.from_formula("y ~ C(g, Treatment(1))", data)
        assert tracemalloc.get_traced_memory()[1] < 6000**2
    finally:
        tracemalloc.stop()
    assert model.exog_names[1:3] == [f"C(g, Treatment(1))[T.{level}]" for level in (0, 2)]


def test_a_table_of_counts_with_a_row_for_each_level_is_no_identifier():
    data = pd.DataFrame({"a": 3, "b": 2, "c": 4, "g": range(5100)})
    assert len(PolyMNLogit.from_formula("a + b + c ~ C(g)", data).exog_names) == 5100


def test_classes_of_dropped_rows_do_not_count_toward_the_limit():
    data = DATA.assign(y=ROWS % 40, a=DATA.a.where(ROWS % 40 < 20))
    with pytest.warns(ValueWarning, match="no rows to fit"):
        assert len(PolyMNLogit.from_formula("y ~ bs(a, df=300)", data).classes) == 20


@pytest.mark.parametrize(("engine", "typed"), [("patsy", True), ("formulaic", False)])
def test_a_sum_longer_than_pythons_recursion_limit_works(engine, typed):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 1100))).add_prefix("x")
    side = " + ".join(wide.columns) if typed else "."
    model = PolyMNLogit.from_formula(f"y ~ {side}", wide.assign(y=[0, 1] * 3), engine=engine)
    assert_allclose(model.exog[:, 1:], wide, atol=1e-14)
