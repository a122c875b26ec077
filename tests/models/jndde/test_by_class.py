import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from statsmodels.stats.proportion import proportion_confint
from statsmodels.tools.sm_exceptions import ValueWarning

import polymnlogit
from polymnlogit import JNDDE
from polymnlogit.sklearn import JNDDEClassifier

CENTRES = np.array([[0, 0], [2.5, 0], [0, 3.0]])
BY_CLASS = {"labelled": "by_class", "n_starts": 1}


def sample(shares=(0.8, 0.06, 0.14), labels=30, pool=600, seed=0, apart=1.0):
    """So many labels a class, and then a pool in these shares."""
    rng, classes = np.random.default_rng(seed), np.arange(len(shares))
    y = np.r_[classes.repeat(labels), rng.choice(classes, pool, p=shares)]
    data = pd.DataFrame(apart * CENTRES[y] + rng.normal(size=(len(y), 2)), columns=["a", "b"])
    return data.assign(y=np.where(data.index < len(y) - pool, y, np.nan))


def model(data, subclasses=1, **options):
    return JNDDE.from_formula("y ~ a + b", data, subclasses=subclasses, **options)


def textbook_em(data, weight):
    """The shares and the log-likelihood, for a labelled sample of each class and a mixed one."""
    x, known = data[["a", "b"]].to_numpy(), data.y.notna().to_numpy()
    members = pd.get_dummies(data.y).to_numpy(float, copy=True)
    shares = np.full(members.shape[1], 1 / members.shape[1])
    for _ in range(400):
        mass = members * np.where(known, 1, weight)[:, None]
        means = mass.T @ x / mass.sum(axis=0)[:, None]
        scatter = sum((w * (x - m).T) @ (x - m) for w, m in zip(mass.T, means, strict=True))
        pdfs = np.array([multivariate_normal(m, scatter / mass.sum()).pdf(x) for m in means]).T
        mixed = pdfs[~known] @ shares
        members[~known] = pdfs[~known] * shares / mixed[:, None]
        shares = members[~known].mean(axis=0)
    return shares, (members * np.log(pdfs))[known].sum() + weight * np.log(mixed).sum()


@pytest.mark.parametrize("weight", [1, 0.2, 0])
def test_the_shares_are_those_of_an_independent_em(weight):
    data = sample()
    results = model(data).fit(unlabelled_weight=weight, **BY_CLASS)
    shares, llf = textbook_em(data, weight)
    assert_allclose(results.class_shares()["share"], shares, atol=1e-7)
    assert_allclose(results.predict(data[data.y.isna()]).mean(), shares, atol=1e-7)
    assert results.llf_joint == pytest.approx(llf, abs=1e-6)


def test_em_on_many_variables_reaches_the_same_fit_as_newtons_method(monkeypatch):
    newton = model(sample(), subclasses={0: 2}).fit(labelled="by_class", n_starts=2)
    monkeypatch.setattr("polymnlogit.numerics.mixtures.joint._NEWTON_PARAMETERS", 0)
    em = model(sample(), subclasses={0: 2}).fit(labelled="by_class", n_starts=2)
    assert em.llf_joint == pytest.approx(newton.llf_joint, abs=1e-3)


def test_the_stochastic_rule_finds_the_shares_too():
    batch, stochastic = (model(sample()).fit(method=m, **BY_CLASS) for m in ("batch", "sgd"))
    assert_allclose(stochastic.class_shares(), batch.class_shares(), atol=3e-3)


@pytest.mark.parametrize("options", [{}, {"unlabelled_weight": 0}, {"cov_type": "HC0"}])
def test_classes_far_apart_have_the_binomial_error_and_wilsons_interval(options):
    data = sample((0.9, 0.1), apart=8)
    count = (data.a[data.y.isna()] > 10).sum()
    share, error, *bounds = model(data).fit(**BY_CLASS, **options).class_shares(0.1).iloc[1]
    assert_allclose([share, error], [count / 600, np.sqrt(share * (1 - share) / 600)], rtol=1e-4)
    assert_allclose(bounds, proportion_confint(count, 600, 0.1, "wilson"), rtol=1e-4)


@pytest.mark.parametrize("weight", [1, 0])
@pytest.mark.filterwarnings("ignore:the error in the share of")
def test_the_errors_are_the_spread_of_the_estimates(weight):
    fits = (model(sample((0.7, 0.3), 40, 300, seed)) for seed in range(40))
    options = {**BY_CLASS, "unlabelled_weight": weight}
    table = pd.DataFrame([m.fit(**options).class_shares().iloc[1] for m in fits])
    assert table.share.std() == pytest.approx(table.std_err.mean(), rel=0.25)
    assert ((table.ci_lower < 0.3) & (table.ci_upper > 0.3)).sum() >= 35


def test_a_change_of_priors_starts_from_the_estimated_shares():
    data = sample()
    results = model(data).fit(**BY_CLASS)
    shares = results.class_shares()["share"]
    assert_allclose(results.estimate_priors(data[data.y.isna()]), shares, atol=1e-6)
    assert_allclose(results.predict(data, priors=shares), results.predict(data))


def test_frequencies_are_repeated_rows():
    data = sample().assign(n=lambda d: 1 + d.index % 3)
    weighted = model(data, freq_weights="n").fit(**BY_CLASS)
    repeated = model(data.loc[data.index.repeat(data.n)]).fit(**BY_CLASS)
    assert_allclose(weighted.class_shares(), repeated.class_shares(), rtol=1e-6)


def test_the_automatic_settings_keep_the_shares_and_the_fit_is_saved(tmp_path):
    results = model(sample(), "bic").fit(shrinkage="auto", unlabelled_weight="auto", **BY_CLASS)
    assert_allclose(results.class_shares()["share"], [0.8, 0.06, 0.14], atol=0.05)
    results.save(tmp_path / "fit.zip", remove_data=True)
    for loaded in polymnlogit.load(tmp_path / "fit.zip"), pickle.loads(pickle.dumps(results)):
        assert str(loaded.summary()) == str(results.summary())
    assert "by class" in str(results.summary())


def test_the_classifier_passes_it_on():
    data = sample()
    fitted = JNDDEClassifier(1, unlabelled=-1, labelled="by_class")
    fitted.fit(data[["a", "b"]], data.y.fillna(-1))
    assert_allclose(fitted.predict_proba(data[["a", "b"]]), model(data).fit(**BY_CLASS).predict())


@pytest.mark.parametrize("weight", [1, 0])
def test_the_default_warns_of_labels_by_class_but_not_of_a_random_sample(weight):
    with pytest.warns(ValueWarning, match="labelled='by_class'"):
        model(sample()).fit(n_starts=1, unlabelled_weight=weight)
    for data in sample(labels=(80, 6, 14)), sample((1 / 3,) * 3):
        assert "by_class" not in str(model(data).fit(unlabelled_weight=weight).summary())


def test_a_class_that_the_pool_lacks_is_reported_and_has_no_errors():
    with pytest.warns(ValueWarning, match="no sign of class 1"):
        results = model(sample((0.5, 0, 0.5), apart=3)).fit(**BY_CLASS, cov_type="HC0")
    assert results.class_shares()["share"][1] < 1e-8
    assert results.bse.isna().all() and results.class_shares()["ci_upper"].isna().all()


def test_a_fit_that_is_tuned_to_predict_adds_a_row_to_each_class():
    with pytest.warns(ValueWarning, match="no sign of class 1"):
        results = model(sample((1, 0), apart=8)).fit(**BY_CLASS, shrinkage="auto")
    assert results.class_shares()["share"][1] == pytest.approx(1 / 602)


def test_shares_need_unlabelled_rows_and_a_known_design():
    with pytest.raises(ValueError, match="there are none"):
        model(sample().dropna()).fit(**BY_CLASS)
    with pytest.raises(ValueError, match="labelled is 'class'"):
        model(sample()).fit(labelled="class")


def test_classes_that_overlap_much_get_a_warning_with_their_intervals():
    results = model(sample((0.7, 0.3), apart=0.5)).fit(**BY_CLASS)
    with pytest.warns(ValueWarning, match="a little too short"):
        results.class_shares()
    assert "a little too short" in " ".join(str(results.summary()).split())
    distinct = model(sample((0.7, 0.3), apart=1.2)).fit(**BY_CLASS)
    assert "too short" not in " ".join(str(distinct.summary()).split())
