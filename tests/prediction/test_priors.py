"""Other class shares, their estimate, and costs."""

import pickle

import numpy as np
import pandas as pd
import pytest
from families.cases import CASES, DATA, fitted
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.tools.sm_exceptions import ValueWarning

from polymnlogit import JNDDE, PolyMNLogit, fit_imputed

PRIORS = {"C": 0.7, "A": 0.1, "B": 0.2}
NEW = DATA.head(20)


def by_bayes(probabilities, new, old):
    weighted = probabilities * (pd.Series(new) / old)[probabilities.columns]
    return weighted.div(weighted.sum(axis=1), axis=0)


@pytest.mark.filterwarnings("ignore:the rows say little")
@pytest.mark.parametrize("name", ["logit", "gsp", "jndde", "logical", "cumulative", "sequential"])
def test_priors_follow_bayes_rule_and_their_estimate_is_its_fixed_point(name):
    res, old = fitted(name), DATA[CASES[name].outcome].value_counts(normalize=True)
    expected = by_bayes(res.predict(NEW), PRIORS, old)
    assert_allclose(res.predict(NEW, priors=PRIORS), expected, atol=1e-6)
    assert res.predict(NEW, priors=PRIORS, which="class").equals(expected.idxmax(axis=1))
    later = DATA[(DATA.y == "B") | (DATA.index % 3 > 0)]
    shares = res.estimate_priors(later)
    assert_allclose(res.predict(later, priors=shares).mean(), shares, atol=1e-7)


def test_cumulative_probabilities_follow_the_priors():
    res = fitted("cumulative")
    cumulative = res.predict(NEW, priors=PRIORS, which="cumulative")
    assert_allclose(cumulative, res.predict(NEW, priors=PRIORS).cumsum(axis=1))


def test_the_old_shares_are_weighted_and_outlive_the_rows():
    res = PolyMNLogit.from_formula("y ~ 1", DATA, weights="w").fit()
    res.remove_data()
    found = pickle.loads(pickle.dumps(res)).predict(NEW, priors=PRIORS)
    assert_allclose(found.iloc[0], [0.1, 0.2, 0.7])
    pooled = fit_imputed("y ~ x", [DATA, DATA.assign(x=DATA.x + 0.01)])
    expected = by_bayes(pooled.predict(NEW), PRIORS, DATA.y.value_counts(normalize=True))
    assert_allclose(pooled.predict(NEW, priors=PRIORS), expected)


def test_jndde_starts_from_the_shares_that_its_unlabelled_rows_inform():
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(40) % 2, rng.random(400) < 0.9]
    df = pd.DataFrame({"x": rng.normal(3 * y), "y": np.where(np.arange(440) < 40, y, np.nan)})
    res = JNDDE.from_formula("y ~ x", df, subclasses=1).fit(labelled="by_class")
    own = res.get_density().priors
    assert own.iloc[1] > 0.75
    assert_allclose(res.predict(df, priors=own), res.predict(df))


def test_estimated_shares_match_the_confusion_matrix_and_count_frequencies():
    df = pd.DataFrame({"y": list("aabb"), "g": list("uvuv"), "n": [800, 200, 300, 700]})
    res = PolyMNLogit.from_formula("y ~ g", df, freq_weights="n").fit()
    # 0.8 a + 0.3 (1 − a) = 0.4
    assert_allclose(res.estimate_priors({"g": ["u", "v"], "n": [400, 600]}), [0.2, 0.8], 1e-6)
    assert res.estimate_priors({"g": ["u", "v"], "n": [100, 900]}).tolist() == [0, 1]
    with pytest.warns(ValueWarning, match="1 row of exog left out"):
        res.estimate_priors({"g": ["u", "v", None], "n": [400, 600, 1]})
    with pytest.warns(ValueWarning, match="say little"):
        res.estimate_priors({"g": ["u", "v"]})


def test_errors_under_priors_are_those_of_a_case_control_study():
    counts = np.array([80, 20, 30, 70])
    df = pd.DataFrame({"y": list("aabb"), "g": list("uvuv"), "n": counts})
    res = PolyMNLogit.from_formula("y ~ g", df, freq_weights="n").fit()
    found = res.get_prediction({"g": ["v"]}, priors={"a": 0.99, "b": 0.01})
    # The odds are the prior's times a ratio of two binomial shares.
    p = expit(np.log(1 / 99) + np.log(0.7 / 0.2))
    assert_allclose(found.predicted["b"], p)
    assert_allclose(found.se["b"], p * (1 - p) * np.sqrt(0.3 / 70 + 0.8 / 20))
    whole = fitted("logit").get_prediction(priors=PRIORS)
    assert_allclose(whole.predicted, fitted("logit").predict(priors=PRIORS))
    with pytest.raises(NotImplementedError, match="nonrobust"):
        res.model.fit(cov_type="HC0").get_prediction(priors={"a": 0.5, "b": 0.5})
    with pytest.raises(NotImplementedError, match="multinomial"):
        fitted("cumulative").get_prediction(priors=PRIORS)


def test_costs_choose_the_least_expected_and_leave_incomplete_rows_missing():
    res, new = fitted("gsp"), DATA.assign(x=DATA.x.mask(DATA.index == 3))
    costs = pd.DataFrame({"A": [0.6, 0, 1], "B": [1, 1, 0], "wait": 0.5}, index=list("CAB"))
    found = res.predict(new, which="class", costs=costs, priors=PRIORS)
    expected = (res.predict(new.dropna(), priors=PRIORS) @ costs).idxmin(axis=1)
    assert found.isna().tolist() == new.x.isna().tolist()
    assert found.dropna().tolist() == expected.tolist()
    assert set(expected) >= {"B", "wait"}


def test_an_unavailable_class_gets_no_probability_and_is_never_decided_on():
    df = DATA.assign(ok_A=True, ok_B=True, ok_C=(DATA.y == "C") | (DATA.index % 2 == 0))
    res = PolyMNLogit.from_formula("y ~ x + z", df, available="ok").fit()
    expected = by_bayes(res.predict(df), PRIORS, df.y.value_counts(normalize=True))
    assert_allclose(res.predict(df, priors=PRIORS), expected)
    with_errors = res.get_prediction(df, priors=PRIORS)
    assert_allclose(with_errors.predicted, expected)
    assert (with_errors.se["A"] > 0).all()
    costs = pd.DataFrame({"A": 1, "C": 0}, index=list("ABC"))
    assert (res.predict(df, which="class", costs=costs) == "C").equals(df.ok_C.rename(None))
    with pytest.raises(ValueError, match="all the available classes"):
        res.predict(df, priors={"A": 0, "B": 0, "C": 1})


def test_priors_and_costs_are_lazy_on_dask():
    dd = pytest.importorskip("dask.dataframe")
    options = {"priors": PRIORS, "which": "class"}
    options["costs"] = pd.DataFrame(1 - np.eye(3), list("ABC"), list("ABC"))
    lazy = fitted("logit").predict(dd.from_pandas(NEW[["x", "z"]], 2), **options)
    expected = fitted("logit").predict(NEW, priors=PRIORS, which="class")
    assert lazy.compute(scheduler="sync").tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": [0.2, 0.3, 0.5]}, "dict or a Series"),
        ({"priors": {"A": 0.5, "B": 0.5}}, "one share for each"),
        ({"priors": PRIORS | {"D": 0}}, "not a class"),
        ({"priors": PRIORS | {"A": 0.5}}, "sum to 1.4"),
        ({"priors": PRIORS | {"A": np.nan}}, "between 0 and 1"),
        ({"priors": PRIORS, "which": "linear"}, "not which='linear'"),
        ({"costs": pd.DataFrame({"A": 1}, list("ABC"))}, "which='class'"),
        ({"costs": np.eye(3), "which": "class"}, "give a DataFrame"),
        ({"costs": pd.DataFrame({"A": 1}, list("AB")), "which": "class"}, "one row for each"),
        ({"costs": pd.DataFrame({"A": np.nan}, list("ABC")), "which": "class"}, "missing"),
    ],
)
def test_bad_priors_and_costs_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fitted("logit").predict(NEW, **options)
