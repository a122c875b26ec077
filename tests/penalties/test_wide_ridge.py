"""Ridge without a Hessian gives the answer that it gives with one."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import draw, fit
from sklearn.linear_model import LogisticRegression

import polymnlogit
from polymnlogit.numerics.solvers import routes

RIDGE = {"penalty": "ridge", "alpha": 0.7}


def table(n, width, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, width)) * rng.lognormal(size=width) + rng.normal(size=width)
    data = pd.DataFrame(x).add_prefix("x").assign(y=draw(rng, x[:, :3] / x[:, :3].std(axis=0)))
    shares = rng.dirichlet(np.ones(3), n)
    return data.assign(
        g=rng.choice(list("abcd"), n),
        f=rng.integers(1, 4, n),
        p=shares[:, 0],
        q=shares[:, 1],
        r=shares[:, 2],
    )


def terms(width):
    return " + ".join(f"x{at}" for at in range(width))


@pytest.mark.parametrize(
    ("n", "formula", "options"),
    [
        (20, f"y ~ 0 + g + {terms(50)}", {}),
        (20, f"y ~ {terms(50)}", {"freq_weights": "f"}),
        (20, f"p + q + r ~ {terms(50)} + g", {"reference": "q", "offset": {"r": "x0"}}),
        (200, "y ~ poly(x0, x1, x2, x3, 2) + g * x4", {"weights": "f"}),
        (200, f"y ~ {terms(30)}", {"tie": ["x1"]}),
    ],
)
def test_both_routes_agree(n, formula, options, monkeypatch):
    data, new = table(n, 50), table(9, 50, seed=1)
    dense = fit(formula, data, fit_options=RIDGE, **options)
    monkeypatch.setattr(routes, "_MANY_FOR_PRODUCTS", 0)
    wide = fit(formula, data, fit_options=RIDGE, **options)
    assert wide.converged and wide.edf.isna().all() == ("tie" not in options)
    assert_allclose(wide.params, dense.params, rtol=1e-8, atol=1e-9)
    assert_allclose(wide.bse, dense.bse, rtol=1e-8)
    assert_allclose([wide.llf, wide.objective], [dense.llf, dense.objective], rtol=1e-9)
    assert_allclose(wide.get_prediction(new).se, dense.get_prediction(new).se, rtol=1e-7)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # scikit-learn before 1.10 has only C
def test_more_columns_than_rows_match_scikit_learn():
    data = table(40, 300)
    x = data.iloc[:, :300].pipe(lambda x: (x - x.mean()) / x.std(ddof=0))
    theirs = LogisticRegression(C=1 / 0.7, solver="newton-cg", tol=1e-12).fit(x, data.y)
    assert_allclose(
        fit(f"y ~ {terms(300)}", data, fit_options=RIDGE).predict(),
        theirs.predict_proba(x),
        atol=1e-8,
    )


def test_the_route_works_on_dask(monkeypatch):
    monkeypatch.setattr(routes, "_MANY_FOR_PRODUCTS", 0)
    data = table(60, 3)
    one, other = (fit("y ~ x0 + x1", d, fit_options=RIDGE) for d in (data, dd.from_pandas(data, 1)))
    assert_allclose([one.params, one.bse], [other.params, other.bse], rtol=1e-8)


def test_a_file_holds_the_covariance_only_if_it_lacks_the_rows():
    res, file = fit(f"y ~ {terms(300)}", table(20, 300), fit_options=RIDGE), io.BytesIO()
    errors, pickled = res.bse, pickle.dumps(res)
    assert len(pickled) < 8 * len(errors) ** 2 / 10
    res.save(file, remove_data=True)
    for back in (pickle.loads(pickled), polymnlogit.load(io.BytesIO(file.getvalue()))):
        assert_allclose(back.bse, errors)
