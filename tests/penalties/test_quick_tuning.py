import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.model_selection import StratifiedKFold, cross_val_score

from polymnlogit import PolyMNLogit, PolyOrdinal
from polymnlogit.models.results import fitted_of
from polymnlogit.numerics.likelihood.penalised import Penalised
from polymnlogit.numerics.optimize.newton import minimize
from polymnlogit.penalties.smoothing.prior import SmoothPrior
from polymnlogit.sklearn import PolyMNLogitClassifier

FORMULA = "y ~ poly(a, 5) + (b + c + g)**2"
QUICK = {"penalty": "smooth", "shrink": True, "tuning": "quick"}


def table(n_classes, n_rows=150):
    rng = np.random.default_rng(n_classes)
    rows = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=list("abc"))
    rows["g"] = rng.choice(list("pqrs"), n_rows)
    effects = np.column_stack([np.sin(2 * rows.a), rows.b * rows.c, rows.g == "q", rows.b])
    exponents = effects @ rng.normal(size=(4, n_classes))
    return rows.assign(y=(exponents + rng.gumbel(size=exponents.shape)).argmax(axis=1))


def whole_objective(res):
    """The same prior, in all the parameters at once."""
    fitted = fitted_of(res)
    penalty = fitted.record.penalty
    prior = SmoothPrior(fitted.problem, penalty.shrink, is_quick=True).stacked()
    return fitted, prior.at(penalty.strengths)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_it_ends_at_the_minimum_that_the_whole_hessian_finds(n_classes):
    res = PolyMNLogit.from_formula(FORMULA, table(n_classes), reference=1).fit(**QUICK)
    fitted, term = whole_objective(res)
    exact = minimize(Penalised(fitted.loss(), term), np.zeros(fitted.parameters.size))
    assert res.converged
    assert_allclose(fitted.estimate.point, exact.point, atol=1e-6)
    # The blocks are exact for two classes, but for the rows that they leave out.
    tested = res.anova()["edf"]
    assert_allclose(res.edf[tested.index], tested, rtol=0.03 if n_classes == 2 else 0.2, atol=0.03)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_left_out_loss_is_near_that_of_refitting_without_each_row(n_classes):
    fitted, term = whole_objective(PolyMNLogit.from_formula(FORMULA, table(n_classes)).fit(**QUICK))
    loss, losses = fitted.loss(), []
    for alone in np.eye(150):
        point = minimize(
            Penalised(loss.reweighted(1 - alone), term), fitted.estimate.point, tol=1e-8
        ).point
        losses.append(loss.reweighted(alone).value(point))
    optimism = np.mean(losses) + fitted.llf / 150
    assert abs(fitted.record.penalty.left_out_loss - np.mean(losses)) < 0.15 * optimism


@pytest.mark.filterwarnings("ignore:some rows lie beyond")
def test_counts_and_dask_give_the_fit_of_the_rows():
    rows = table(3).assign(n=np.arange(150) % 3)
    repeated = rows.loc[rows.index.repeat(rows.n)].reset_index(drop=True)
    expected = PolyMNLogit.from_formula(FORMULA, repeated).fit(**QUICK).predict(rows)
    counted = PolyMNLogit.from_formula(FORMULA, rows, freq_weights="n").fit(**QUICK)
    assert_allclose(counted.predict(rows), expected, atol=1e-6)
    spread = PolyMNLogit.from_formula(FORMULA, dd.from_pandas(repeated, 2)).fit(**QUICK)
    assert_allclose(spread.predict(rows), expected, atol=2e-3)


@pytest.mark.filterwarnings("ignore:few ")
@pytest.mark.filterwarnings("ignore:every term is shrunk")
def test_errors_come_later_and_survive_saving():
    model = PolyMNLogit.from_formula("y ~ poly(a, 4) + b", table(3))
    res = model.fit(**QUICK)
    fitted, term = whole_objective(res)
    root = Penalised(fitted.loss(), term).derivatives(fitted.estimate.point).hessian.root
    jacobian = fitted.parameters.jacobian.toarray()
    assert_allclose(
        res.cov_params(), jacobian @ np.linalg.inv(root.T @ root) @ jacobian.T, 1e-5, 1e-9
    )
    assert_allclose(pickle.loads(pickle.dumps(res)).anova(), res.anova())
    for options in ({"cov_type": "HC0"}, {"cov_type": "bootstrap", "cov_kwds": {"n": 30}}):
        assert_allclose(model.fit(**QUICK, **options).bse, res.bse, rtol=0.5)
    text = str(res.summary())
    res.remove_data()
    assert str(res.summary()) == text


def test_a_large_surface_is_tuned_quickly_unless_it_is_asked_not_to_be():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(600, 20))).add_prefix("x")
    rows["y"] = (rows.x0 * rows.x1 + rng.logistic(size=600) + 3).clip(0, 5).astype(int)
    res = PolyMNLogit.from_formula("y ~ poly(., 2)", rows).fit(penalty="smooth")
    assert fitted_of(res).record.penalty.tuning == "quick"
    assert res.converged and res.separation.kind == "none"


@pytest.mark.parametrize(
    ("model", "formula", "options", "words"),
    [
        (PolyOrdinal, "y ~ poly(a, 3)", {}, "multinomial logit"),
        (PolyMNLogit, "y ~ poly(a, 3) + b", {"tie": {"b": [1, 2]}}, "every term in every class"),
        (PolyMNLogit, "y ~ poly(a, 3) + I(y + a / 100)", {}, "separates"),
        (PolyMNLogit, "y ~ a", {}, "nothing to penalise"),
    ],
)
def test_where_it_does_not_apply_it_says_why(model, formula, options, words):
    with pytest.raises(ValueError, match=words):
        model.from_formula(formula, table(3), **options).fit(penalty="smooth", tuning="quick")


@pytest.mark.filterwarnings("ignore:the (ridge|penalty)")
def test_ridge_is_not_too_strong_for_separable_classes():
    classifier = PolyMNLogitClassifier(2, penalty="ridge", alpha="auto")
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    scores = cross_val_score(
        classifier, *load_wine(return_X_y=True), scoring="neg_log_loss", cv=folds
    )
    assert -scores.mean() < 0.11  # cross-validation loses 0.08, and the marginal likelihood 0.2
