"""Every fast route gives the plain dense answer: the same verdict, errors and omitted columns."""

import warnings
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from polymnlogit import PolyMNLogit
from polymnlogit.design import layout
from polymnlogit.numerics.solvers import routes

LEVELS = 14
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@contextmanager
def route(name):
    """Small tables take a route that only large ones would."""
    with (
        mock.patch.object(layout, "_LEAST_CODED", 10**9 if name == "dense" else 1),
        mock.patch.object(routes, "LEAST_ELIMINATED", 1 if name == "by level" else 10**9),
    ):
        yield


def table(seed=0, rows=900, empty=()):
    """`empty` lists (column, level, classes that it lacks)."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "w": rng.uniform(0.5, 2, rows)})
    frame = frame.assign(g=rng.integers(LEVELS, size=rows), h=rng.integers(3, size=rows))
    exponents = np.outer(frame.x, [0, 0.5, -0.5]) + 0.3 * rng.normal(size=(LEVELS, 3))[frame.g]
    for column, level, classes in empty:
        exponents[np.ix_(frame[column] == level, classes)] = -np.inf
    shares = np.exp(exponents) * rng.uniform(size=exponents.shape)
    frame[["a", "b", "c"]] = shares / shares.sum(axis=1, keepdims=True)
    return frame.assign(
        y=(exponents + rng.gumbel(size=exponents.shape)).argmax(axis=1),
        z=rng.normal(size=LEVELS)[frame.g],
        region=frame.g // 5,
        f=rng.integers(1, 4, rows),
    )


def fitted(name, formula, frame, fit=(), **model):
    with route(name), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return PolyMNLogit.from_formula(formula, frame, **model).fit(**dict(fit))


def took_the_route(results):
    return sparse.issparse(results._fit.result.cov_root)


def assert_same(found, dense):
    assert found.separation.kind == dense.separation.kind
    assert found._fit.parameters.omitted == dense._fit.parameters.omitted
    assert found.converged == dense.converged
    assert_allclose(found.llf, dense.llf, rtol=1e-10)
    assert_allclose(found.separation.limits, dense.separation.limits, rtol=1e-8, atol=1e-8)
    assert_allclose(found.bse, dense.bse, rtol=1e-8)
    assert_allclose(found.predict(), dense.predict(), atol=1e-8)


MODELS = {
    "plain": ("y ~ poly(x, 2) + C(g) + C(h)", {}),
    "no intercept": ("y ~ 0 + C(g) + x", {}),
    "contrasts": ("y ~ x + C(g, Sum)", {}),
    "slopes": ("y ~ x * C(g)", {}),
    "reference": ("y ~ x + C(g)", {"reference": 1}),
    "weights": ("y ~ x + C(g)", {"weights": "w"}),
    "frequencies": ("y ~ x + C(g)", {"freq_weights": "f", "offset": {1: "w"}}),
    "soft targets": ("a + b + c ~ x + C(g)", {"var_weights": "w"}),
    "tied factor": ("y ~ x + C(g)", {"tie": ["C(g)"]}),
    "tied slope": ("y ~ x + C(g)", {"tie": ["x"]}),
    "own terms": ("y ~ x + C(g)", {"class_formulas": {2: "x"}}),
    "constraint": ("y ~ x + C(g)", {"constraints": "1:C(g)[T.7] = 1:C(g)[T.8] + 0.5"}),
    "omitted level": ("y ~ z + C(g) + x", {}),
    "omitted variable": ("y ~ C(g) + z + x", {}),
    "nested": ("y ~ C(region) + C(g)", {}),
}
EMPTY = {
    "none": [],
    "some": [("g", 3, [1]), ("g", 5, [0]), ("g", 9, [0, 2]), ("g", 13, [1, 2])],
    "first level": [("g", 0, [1]), ("g", 4, [1]), ("g", 6, [0])],
    "both factors": [("g", 2, [2]), ("g", 0, [0]), ("h", 1, [2])],
}


@pytest.mark.parametrize("empty", EMPTY)
@pytest.mark.parametrize("model", MODELS)
def test_eliminating_the_factor_gives_the_dense_answer(model, empty):
    (formula, options), frame = MODELS[model], table(empty=EMPTY[empty])
    found = fitted("by level", formula, frame, **options)
    assert took_the_route(found)
    assert_same(found, fitted("dense", formula, frame, **options))


@pytest.mark.parametrize("model", ["plain", "slopes", "soft targets", "tied factor", "nested"])
def test_codes_give_what_indicators_give(model):
    (formula, options), frame = MODELS[model], table(empty=EMPTY["some"])
    assert_same(*(fitted(name, formula, frame, **options) for name in ("codes", "dense")))
