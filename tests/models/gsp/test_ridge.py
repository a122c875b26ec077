import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import softmax

import polymnlogit
from polymnlogit import GSP, PolyMNLogit, datasets

ANES = datasets.load("anes96")[:200].assign(twice=lambda df: 2 * df.age)


def xor(rows, spread=0.3):
    corner = np.arange(rows) % 4
    centres = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])[corner]
    a, b = (centres + spread * np.random.default_rng(0).normal(size=(rows, 2))).T
    return pd.DataFrame({"a": a, "b": b, "y": corner // 2})


@pytest.mark.parametrize("alpha", [None, 20.0, "auto"])
def test_one_subclass_is_the_logits_ridge(alpha):
    formula, options = "PID ~ poly(age, 2) + twice + selfLR", {"penalty": "ridge", "alpha": alpha}
    ours = GSP.from_formula(formula, ANES, subclasses=1).fit(**options)
    logit = PolyMNLogit.from_formula(formula, ANES).fit(**options)
    assert ours.alpha == pytest.approx(logit.alpha, rel=0.01)
    assert_allclose(ours.predict(), logit.predict(), atol=1e-3 if alpha == "auto" else 1e-8)
    assert_allclose(ours.bse, logit.bse, rtol=0.01 if alpha == "auto" else 1e-6)
    assert ours.pvalues.isna().all()


@pytest.mark.parametrize("quadratic", [False, True])
def test_the_fit_minimises_the_documented_objective_where_the_plain_one_diverges(quadratic):
    data = xor(40)
    x = ((data[["a", "b"]] - data[["a", "b"]].mean()) / data[["a", "b"]].std(ddof=0)).to_numpy()

    def objective(flat):
        biases, slopes = flat[:4].reshape(2, 2), flat[4:].reshape(2, 4)
        outputs = softmax(biases.ravel() + x @ slopes, axis=1).reshape(-1, 2, 2).sum(axis=2)
        right = outputs[range(40), data.y]
        cost = 3 * ((1 - right) ** 2).sum() if quadratic else -np.log(right).sum()
        return cost + 0.1 * ((slopes**2).sum() + 2 * biases.var(axis=1).sum())

    best = minimize(objective, np.r_[np.zeros(4), 1, -1, 1, -1, 1, -1, -1, 1])
    cost = (lambda _: 3.0) if quadratic else "cross-entropy"
    results = GSP.from_formula("y ~ a + b", data).fit(
        cost=cost, penalty="ridge", alpha=0.2, n_starts=2
    )
    assert results.converged and results.bse.notna().all()
    assert_allclose([results.objective, results.starts.min()], best.fun, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:ridge has shrunk")
def test_bic_and_the_marginal_likelihood_choose_for_the_individuals_of_counts(tmp_path):
    data = xor(160, 0.5).round()
    counts = pd.crosstab([data.a, data.b], data.y).add_prefix("y").reset_index()
    rows, table = (
        GSP.from_formula(formula, frame, subclasses="bic").fit(
            penalty="ridge", alpha="auto", n_starts=2
        )
        for formula, frame in [("y ~ a + b", data), ("y0 + y1 ~ a + b", counts)]
    )
    assert rows.subclasses == {0: 2, 1: 2}
    assert_allclose([table.bic, table.alpha], [rows.bic, rows.alpha], rtol=1e-2)
    rows.save(tmp_path / "fit.zip")
    assert str(polymnlogit.load(tmp_path / "fit.zip").summary()) == str(rows.summary())


def test_bic_keeps_one_subclass_for_a_straight_border():
    results = GSP.from_formula("vote ~ selfLR", ANES, subclasses="bic").fit(n_starts=2)
    assert results.bic == pytest.approx(PolyMNLogit.from_formula("vote ~ selfLR", ANES).fit().bic)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 1}, "pass penalty='ridge'"),
        ({"penalty": "firth"}, "penalty is 'firth'"),
        ({"penalty": "ridge", "alpha": 0}, "alpha is 0"),
        ({"penalty": "ridge", "alpha": "cv"}, "alpha is 'cv'"),
        ({"penalty": "ridge", "alpha": "auto", "cost": "quadratic"}, "needs a likelihood"),
    ],
)
def test_a_bad_penalty_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        GSP.from_formula("vote ~ selfLR", ANES).fit(**options)
