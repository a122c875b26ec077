import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import sparse, stats
from scipy.special import softmax
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import polymnlogit
from polymnlogit import JNDDE, SeparationWarning, datasets
from polymnlogit.sklearn import GSPClassifier, JNDDEClassifier, PolyMNLogitClassifier

ANES = datasets.load("anes96")
X, Y = ANES[["age", "income"]], ANES["PID"]


# The checks' tiny data sets are separated and have dependent columns, and we say so.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [{}, {"degree": 1, "penalty": "ridge"}, {"degree": 1, "penalty": "elastic_net"}],
    ids=str,
)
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


@pytest.mark.parametrize(
    "names",
    [
        ["y", "y_"],
        ["a b", "class"],
        ["poly", "C"],
        ["None", "np"],
        ["x", "x^2"],
        ["a`'\"~", "µ (%)"],
    ],
)
@pytest.mark.parametrize("estimator", [PolyMNLogitClassifier(), JNDDEClassifier(1, n_starts=1)])
def test_any_column_names_give_the_same_fit_and_stay(names, estimator):
    renamed, expected = X.set_axis(names, axis=1), clone(estimator).fit(X, Y).predict_proba(X)
    fitted = clone(estimator).fit(renamed, Y)
    np.testing.assert_allclose(fitted.predict_proba(renamed), expected)
    np.testing.assert_allclose(fitted.results_.predict(renamed), expected)


@pytest.mark.filterwarnings("ignore:.*no rows")
def test_a_class_without_weight_keeps_its_column():
    probabilities = PolyMNLogitClassifier().fit(X, Y, Y != 3).predict_proba(X)
    assert (probabilities > 0).all(axis=0).tolist() == [label != 3 for label in range(7)]


def test_separation_and_an_unused_alpha_are_reported():
    with pytest.warns(SeparationWarning, match="PolyMNLogitClassifier penalty='ridge'"):
        PolyMNLogitClassifier(degree=1).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    with pytest.warns(UserWarning, match="alpha is ignored"):
        PolyMNLogitClassifier(alpha=2).fit(X, Y)


def test_without_scikit_learn_the_error_names_it():
    code = "import sys; sys.modules['sklearn'] = None; import polymnlogit.sklearn"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install scikit-learn" in done.stderr


# The checks' tiny data sets put components on the variance floor, and we say so.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [JNDDEClassifier, GSPClassifier])
def test_scikit_learns_checks_pass_for_subclasses(kind):
    outcomes = check_estimator(kind(n_starts=2), on_fail=None)
    assert [(o["check_name"], o["exception"]) for o in outcomes if o["status"] == "failed"] == []
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 50


def test_the_gsp_has_a_minimum_by_default_where_its_plain_weights_diverge():
    iris = datasets.load("iris")
    rows, species = iris.drop(columns="species").assign(constant=1.0), iris["species"]
    fitted = GSPClassifier(n_starts=2).fit(rows[::2], species[::2])
    assert fitted.results_.converged and fitted.score(rows[1::2], species[1::2]) > 0.9
    with pytest.warns(SeparationWarning, match="diverge"):
        GSPClassifier(penalty=None, n_starts=1).fit(rows.iloc[::2, :4], species[::2])


def test_a_gsp_of_one_subclass_is_the_logit():
    ours = GSPClassifier(1, degree=2, alpha=3.0).fit(X, Y)
    logit = PolyMNLogitClassifier(2, penalty="ridge", alpha=3.0).fit(X, Y)
    np.testing.assert_allclose(ours.predict_proba(X), logit.predict_proba(X), atol=1e-7)


def test_jndde_with_one_subclass_is_scikit_learns_discriminant_analysis():
    ours = JNDDEClassifier(subclasses=1).fit(X.assign(constant=3.0), Y)
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(X, Y)
    np.testing.assert_allclose(ours.predict_proba(X.assign(constant=3.0)), theirs.predict_proba(X))


@pytest.mark.parametrize("outcome", ["vote", "PID"])
def test_coef_and_intercept_reproduce_the_probabilities_from_polynomial_features(outcome):
    fitted = PolyMNLogitClassifier(3).fit(X, ANES[outcome])
    scores = PolynomialFeatures(3, include_bias=False).fit_transform(X) @ fitted.coef_.T
    scores = scores + fitted.intercept_
    scores = np.c_[0 * scores, scores] if outcome == "vote" else scores
    np.testing.assert_allclose(softmax(scores, axis=1), fitted.predict_proba(X), atol=1e-9)
    assert not hasattr(PolyMNLogitClassifier(), "coef_")


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 4: 0.5}], ids=str)
@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # scikit-learn before 1.10 has only C
def test_class_weights_are_scikit_learns(class_weight):
    ours = PolyMNLogitClassifier(1, class_weight=class_weight).fit(X, Y)
    logit = LogisticRegression(C=1e12, class_weight=class_weight, tol=1e-10)
    theirs = make_pipeline(StandardScaler(), logit).fit(X, Y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    "options", [*({"degree": 1, "penalty": p} for p in (None, "ridge", "elastic_net")), {}], ids=str
)
def test_sparse_input_gives_the_dense_fit(options):
    dense = X.where(X.median() < X, 0).to_numpy()
    ours = PolyMNLogitClassifier(**options).fit(sparse.coo_array(dense), Y)
    expected = PolyMNLogitClassifier(**options).fit(dense, Y)
    np.testing.assert_allclose(ours.coef_, expected.coef_, atol=1e-7)
    np.testing.assert_allclose(ours.intercept_, expected.intercept_, atol=1e-6)
    for rows in (dense, sparse.csc_matrix(dense)):
        np.testing.assert_allclose(ours.predict_proba(rows), expected.predict_proba(dense), 1e-6)


def test_a_formula_takes_text_and_the_options_for_new_rows():
    table = ANES[["age"]].assign(school=ANES["educ"].clip(3).map("level {}".format))
    options = {"outside": "clip", "unseen": "average"}
    fitted = PolyMNLogitClassifier(formula="poly(age, 3) + school", **options).fit(table, Y)
    res = smf.polymnlogit("y ~ poly(age, 3) + school", table.assign(y=Y)).fit()
    new = table[:2].assign(age=[200, 30], school=["level 3", "none"])
    np.testing.assert_allclose(fitted.predict_proba(new), res.predict(new, **options))
    assert list(table.columns) == ["age", "school"]
    assert np.isnan(fitted.set_params(outside="nan").predict(new)[0])


def test_a_formula_refuses_an_outcome_and_missing_values():
    with pytest.raises(ValueError, match="give a right-hand side"):
        PolyMNLogitClassifier(formula="PID ~ age").fit(X, Y)
    with pytest.raises(ValueError, match="X is missing.* in 1 row;"):
        PolyMNLogitClassifier(formula="age").fit(X.assign(age=X["age"].shift()), Y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["logit", "jndde"])
def test_the_estimators_of_release_1_take_the_new_defaults(name):
    path = Path(__file__).parent / "fixtures" / "release1" / f"estimator-{name}.pickle"
    old = pickle.loads(path.read_bytes())
    assert clone(old).get_params() == old.get_params()
    assert old.get_params().keys() == type(old)().get_params().keys()
    rows = old.results_.model._state.data.frame[old._columns]
    rows = rows if hasattr(old, "feature_names_in_") else rows.to_numpy()
    np.testing.assert_allclose(old.predict_proba(rows), old.results_.predict())


IRIS = datasets.load("iris")
PETALS, KNOWN = IRIS[["petal_length", "petal_width"]], IRIS.index % 10 == 0
CODES = IRIS["species"].factorize()[0]


@pytest.mark.parametrize("marker", [-1, np.nan])
@pytest.mark.parametrize("labels", [CODES, IRIS["species"].to_numpy(object)], ids=["codes", "text"])
def test_unlabelled_rows_are_those_of_the_model(labels, marker):
    y = np.where(KNOWN, labels, marker)
    ours = JNDDEClassifier(1, n_starts=1, unlabelled=marker).fit(PETALS, y)
    few = IRIS.assign(species=IRIS["species"].where(KNOWN))
    model = JNDDE.from_formula("species ~ petal_length + petal_width", few, subclasses=1)
    np.testing.assert_allclose(ours.predict_proba(PETALS), model.fit(n_starts=1).predict(PETALS))
    assert ours.score(PETALS, y) == np.mean((ours.predict(PETALS) == labels)[KNOWN])


@pytest.mark.filterwarnings("error")
def test_minus_one_is_warned_of_where_it_looks_like_the_marker():
    estimator = JNDDEClassifier(1, n_starts=1)
    for y in (np.where(KNOWN, CODES, -1), np.where(KNOWN, CODES % 2, -1)):
        with pytest.warns(UserWarning, match="unlabelled=-1"):
            estimator.fit(PETALS, y)
    for y in (np.where(CODES == 1, 1, -1), CODES - 2, np.where(KNOWN, -1, CODES % 2)):
        assert -1 in estimator.fit(PETALS, y).classes_


def test_score_samples_is_the_log_density_of_the_gaussians():
    fitted = JNDDEClassifier(subclasses=1, n_starts=1).fit(PETALS, CODES)
    lda = LinearDiscriminantAnalysis(solver="lsqr").fit(PETALS, CODES)
    densities = [stats.multivariate_normal(m, lda.covariance_).pdf(PETALS) for m in lda.means_]
    np.testing.assert_allclose(fitted.score_samples(PETALS), np.log(np.mean(densities, 0)), 1e-5)


def test_jnddes_automatic_settings_reach_the_model():
    options = {"shrinkage": 0.3, "unlabelled_weight": 0.5, "n_components": "bic"}
    fitted = JNDDEClassifier("bic", n_starts=1, unlabelled=-1, **options)
    res = fitted.fit(PETALS[50:], np.where(IRIS.index % 3, CODES, -1)[50:]).results_
    assert (res.shrinkage, res.unlabelled_weight, list(res.subclasses)) == (0.3, 0.5, [1, 2])


def test_a_formula_cannot_reach_the_outcome():
    with pytest.raises(ValueError, match=r"\by\b"):
        PolyMNLogitClassifier(formula="age + y", penalty="ridge").fit(X, Y)


def test_text_without_a_formula_is_told_the_remedy():
    with pytest.raises(ValueError, match="pass a DataFrame and formula=.*AutoClassifier"):
        PolyMNLogitClassifier().fit(X.assign(g="a"), Y)


def test_score_says_why_some_rows_have_no_prediction():
    fitted = PolyMNLogitClassifier(degree=1, outside="nan").fit(X, Y)
    with pytest.raises(ValueError, match="no prediction in .*outside='nan'"):
        fitted.score(X.assign(age=X.age + 20), Y)


ANES = polymnlogit.datasets.load("anes96")


@pytest.mark.parametrize("formula", ["selfLR + age", "selfLR + log(age)", "C(selfLR > 4) + age"])
def test_a_selector_finds_the_strong_column_whatever_the_formulas_order(formula):
    selector = SelectFromModel(PolyMNLogitClassifier(formula=formula))
    selector.fit(ANES[["age", "selfLR"]], ANES.vote)
    assert selector.get_feature_names_out().tolist() == ["selfLR"]


def test_terms_that_only_seem_to_be_the_columns_warn():
    fitted = PolyMNLogitClassifier(formula="poly(selfLR, 2)").fit(
        ANES[["age", "selfLR"]], ANES.vote
    )
    with pytest.warns(UserWarning, match="not the columns of X"):
        assert fitted.coef_.shape == (1, 2)


def test_weights_that_are_shares_warn_under_a_penalty():
    shares, columns = np.full(len(ANES), 1 / len(ANES)), ANES[["selfLR"]]
    PolyMNLogitClassifier(degree=1).fit(columns, ANES.vote, shares)  # here they do no harm
    with pytest.warns(UserWarning, match="sums to 1, .* divide them by their mean"):
        PolyMNLogitClassifier(degree=1, penalty="ridge", alpha=1).fit(columns, ANES.vote, shares)


@pytest.mark.parametrize("formula", [None, "age + selfLR"])
def test_a_missing_value_is_refused_with_or_without_a_formula(formula):
    columns = ANES[["age", "selfLR"]]
    fitted = PolyMNLogitClassifier(formula=formula).fit(columns, ANES.vote)
    with pytest.raises(ValueError, match="NaN"):
        fitted.predict(columns.assign(age=columns.age.mask(columns.index == 3)))


def test_an_undefined_term_is_refused_and_an_unused_gap_is_not():
    columns = ANES[["age", "selfLR"]]
    fitted = PolyMNLogitClassifier(formula="log(age)").fit(columns, ANES.vote)
    assert (fitted.predict(columns.assign(selfLR=np.nan)) == fitted.predict(columns)).all()
    with pytest.raises(ValueError, match="undefined in 944 rows"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fitted.predict(columns.assign(age=-1))
