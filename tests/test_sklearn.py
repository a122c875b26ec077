import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from polymnlogit import SeparationWarning, datasets
from polymnlogit.sklearn import JNDDEClassifier, PolyMNLogitClassifier

ANES = datasets.load("anes96")
X, Y = ANES[["age", "income"]], ANES["PID"]


# The checks' tiny data sets are separated and have dependent columns, and we say so.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"degree": 1, "penalty": "ridge"}], ids=str)
def test_scikit_learns_checks_pass(options):
    outcomes = check_estimator(PolyMNLogitClassifier(**options), on_fail=None)
    assert [(o["check_name"], o["exception"]) for o in outcomes if o["status"] == "failed"] == []
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 50


def test_weighted_probabilities_equal_a_glm_on_scikit_learns_polynomial_features():
    weights = np.random.default_rng(0).uniform(0, 2, len(Y))
    ours = PolyMNLogitClassifier(degree=2).fit(X, ANES["vote"], weights)
    features = make_pipeline(StandardScaler(), PolynomialFeatures(2)).fit_transform(X)
    theirs = sm.GLM(ANES["vote"], features, sm.families.Binomial(), var_weights=weights).fit()
    np.testing.assert_allclose(ours.predict_proba(X)[:, 1], theirs.fittedvalues, atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"penalty": "firth"}, {"penalty": "ridge", "alpha": 30}])
def test_the_results_are_those_of_the_formula(options):
    ours = PolyMNLogitClassifier(**options).fit(X, Y).results_
    expected = smf.polymnlogit("PID ~ poly(age, income, 2)", ANES).fit(**options)
    assert list(ours.params.index) == list(expected.params.index)
    np.testing.assert_allclose(ours.params, expected.params)


def test_a_grid_search_over_a_pipeline_finds_the_degree():
    rng = np.random.default_rng(1)
    x = rng.uniform(-2, 2, (600, 1))
    y = np.where(2 * x[:, 0] ** 2 - 2 > rng.logistic(size=600), "out", "in")
    pipeline = make_pipeline(StandardScaler(), PolyMNLogitClassifier())
    grid = {"polymnlogitclassifier__degree": np.arange(1, 3)}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3).fit(x, y)
    assert search.best_params_ == {"polymnlogitclassifier__degree": 2}
    assert search.predict([[0.0], [2.0]]).tolist() == ["in", "out"]


@pytest.mark.parametrize("names", [["y", "y_"], ["a b", "class"], ["poly", "C"], ["None", "np"]])
def test_any_column_names_give_the_same_fit(names):
    renamed = X.set_axis(names, axis=1)
    np.testing.assert_allclose(
        PolyMNLogitClassifier().fit(renamed, Y).predict_proba(renamed),
        PolyMNLogitClassifier().fit(X, Y).predict_proba(X),
    )


@pytest.mark.filterwarnings("ignore:.*no rows")
def test_a_class_without_weight_keeps_its_column():
    probabilities = PolyMNLogitClassifier().fit(X, Y, Y != 3).predict_proba(X)
    assert (probabilities > 0).all(axis=0).tolist() == [label != 3 for label in range(7)]


def test_separation_and_an_unused_alpha_are_reported():
    with pytest.warns(SeparationWarning):
        PolyMNLogitClassifier(degree=1).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    with pytest.warns(UserWarning, match="alpha is ignored"):
        PolyMNLogitClassifier(alpha=2).fit(X, Y)


def test_without_scikit_learn_the_error_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import polymnlogit.sklearn"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "polymnlogit[sklearn]" in done.stderr


# The checks' tiny data sets put components on the variance floor, and we say so.
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass_for_jndde():
    outcomes = check_estimator(JNDDEClassifier(n_starts=2), on_fail=None)
    assert [(o["check_name"], o["exception"]) for o in outcomes if o["status"] == "failed"] == []
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 50


def test_jndde_with_one_subclass_is_scikit_learns_discriminant_analysis():
    ours = JNDDEClassifier(subclasses=1).fit(X.assign(constant=3.0), Y)
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(X, Y)
    np.testing.assert_allclose(ours.predict_proba(X.assign(constant=3.0)), theirs.predict_proba(X))
