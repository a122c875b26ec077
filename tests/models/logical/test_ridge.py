import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

import polymnlogit
from polymnlogit import LogicalLogit, PolyMNLogit, datasets

IRIS = datasets.load("iris")


def test_each_gate_of_a_convex_fit_is_a_binary_logits_ridge():
    rules = {"setosa": "~u", "versicolor": "u & v", "virginica": "else"}
    model = LogicalLogit.from_formula("species ~ petal_length + sepal_width", IRIS, rules=rules)
    results = model.fit(penalty="ridge", alpha=2)
    data = IRIS.assign(u=IRIS.species != "setosa")
    gate = PolyMNLogit.from_formula("u ~ petal_length + sepal_width", data)
    gate = gate.fit(penalty="ridge", alpha=2)
    assert_allclose([results.params["u"], results.bse["u"]], [gate.params, gate.bse], rtol=1e-6)
    assert results.converged and results.pvalues.isna().all()
    assert "P>|z|" not in str(results.summary())


def test_the_automatic_strength_of_one_gate_is_the_logits():
    data, options = datasets.load("anes96")[:100], {"penalty": "ridge", "alpha": "auto"}
    formula = "vote ~ age + educ + selfLR"
    ours = LogicalLogit.from_formula(formula, data, rules={1: "u", 0: "else"}).fit(**options)
    logit = PolyMNLogit.from_formula(formula, data).fit(**options)
    assert ours.alpha == pytest.approx(logit.alpha, rel=0.01)


def test_a_separated_corner_and_its_else_get_the_documented_minimum(tmp_path):
    x = np.random.default_rng(0).normal(size=(80, 2))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    good = (x > -0.3).all(axis=1)

    def objective(flat):
        score = expit(flat[:2] + x @ flat[2:].reshape(2, 2)).prod(axis=1)
        return -np.log(np.where(good, score, 1 - score)).sum() + 0.5 / 4 * flat[2:] @ flat[2:]

    data = pd.DataFrame(x, columns=["a", "b"]).assign(y=np.where(good, "good", "bad"))
    model = LogicalLogit.from_formula("y ~ a + b", data, rules={"good": "u & v", "bad": "else"})
    results = model.fit(penalty="ridge", alpha=0.5, n_starts=3)
    assert results.objective == pytest.approx(minimize(objective, [0, 0, 1, 0, 0, 1]).fun)
    results.save(tmp_path / "fit.zip")
    assert str(polymnlogit.load(tmp_path / "fit.zip").summary()) == str(results.summary())
