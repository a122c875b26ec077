"""The subsample shortcut may change the time, never the answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import draw

from polymnlogit import PolyMNLogit
from polymnlogit.numerics.solvers import maximize as logit


def large(n=60_000):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, n))
    labels = draw(rng, np.c_[0 * x, x - z * x / 2, z - x * x / 4])
    return pd.DataFrame({"y": labels, "x": x, "z": z, "g": rng.choice(list("ab"), n)})


def assert_equals_full_newton(formula, data, fit_options=None, **options):
    model = PolyMNLogit.from_formula(formula, data, **options)
    quick = model.fit(**fit_options or {})
    plain = model.fit(np.zeros(len(quick.params)), **fit_options or {})
    assert quick.converged and plain.converged
    assert_allclose(quick.params / plain.bse, plain.params / plain.bse, rtol=0, atol=1e-8)
    assert_allclose(quick.bse, plain.bse, rtol=1e-8)
    assert quick.llf == pytest.approx(plain.llf, rel=1e-13)


def test_ordinary_data_take_the_shortcut(monkeypatch):
    starts, from_sample = [], logit.from_sample
    monkeypatch.setattr(
        logit, "from_sample", lambda *a, **k: starts.append(from_sample(*a, **k)) or starts[-1]
    )
    assert_equals_full_newton("y ~ poly(x, z, 3)", large())
    assert len(starts) == 1 and starts[0] is not None


def test_rows_sorted_by_class():
    assert_equals_full_newton("y ~ poly(x, 4) + z", large().sort_values(["y", "x"]))


def test_a_class_of_5_rows_in_a_million():
    data = large(1_000_000)
    data.loc[[3, 10, 500_001, 700_000, 999_999], "y"] = 3
    assert_equals_full_newton("y ~ x", data)


@pytest.mark.parametrize("count", [3, 12, 40])
def test_a_rare_factor_level(count):
    data = large()
    data.loc[1000 : 999 + count, "g"], data.loc[1000:1002, "y"] = "rare", [0, 1, 2]
    assert_equals_full_newton("y ~ poly(x, 2) + g", data)


def test_skewed_variables():
    assert_equals_full_newton(
        "y ~ poly(x, 5) + z", large().eval("x = exp(x)").eval("z = exp(3 * z)")
    )


@pytest.mark.parametrize("kind", ["weights", "freq_weights"])
@pytest.mark.filterwarnings("ignore:few .* inform|some robust standard errors")
def test_very_uneven_weights(kind):
    weights = np.random.default_rng(1).lognormal(sigma=5, size=60_000)
    assert_equals_full_newton("y ~ poly(x, z, 2)", large(), **{kind: weights})


def test_structure_offsets_soft_targets_and_ridge():
    data = large().eval("a = (y == 0) + 0.1").eval("b = (y == 1) * 2").eval("c = (y == 2) * 1")
    options = {"offset": {"a": "z"}, "tie": ["x^2"], "constraints": "b:x = 1"}
    assert_equals_full_newton(
        "a + b + c ~ poly(x, 3)", data, {"penalty": "ridge", "alpha": 50}, **options
    )


def test_a_level_of_tiny_weight_is_still_fitted_to_the_end():
    data = large(3000)
    light = PolyMNLogit.from_formula("y ~ g", data, var_weights=np.where(data.g == "b", 1e-18, 1))
    assert_allclose(light.fit().params, PolyMNLogit.from_formula("y ~ g", data).fit().params, 1e-7)
