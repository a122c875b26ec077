"""Errors that include the sampling of the rows, against R, closed forms and refits."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import fit
from scipy import stats
from statsmodels.tools.sm_exceptions import ValueWarning

import polymnlogit
from polymnlogit import PolyMNLogit, SurveyDesign

HERE = Path(__file__).parent
R = json.loads((HERE / "svypredmeans.json").read_text())
SAMPLE = pd.read_csv(HERE.parents[1] / "covariance" / "reference" / "sample.csv")
STRATIFIED = SurveyDesign(weights="w", strata="stratum", psu="psu")


def clustered(seed=0, n=600):
    rng = np.random.default_rng(seed)
    psu = np.arange(n) % 60
    df = pd.DataFrame({"psu": psu, "x": rng.normal(size=60)[psu] + rng.normal(0, 0.5, n)})
    df["g"], df["y"] = rng.choice(["a", "b"], n), np.digitize(df.x + rng.logistic(size=n), [-1, 1])
    df["w"], df["times"] = rng.uniform(0.5, 2, n), rng.integers(1, 4, n)
    return df.assign(**{f"r{k}": df.w * (psu != k) * 60 / 59 for k in range(60)})


DATA = clustered()
REPLICATES = SurveyDesign(weights="w", replicates=[f"r{k}" for k in range(60)], method="jackknife")
BY_PSU = {"cov_type": "cluster", "cov_kwds": {"groups": "psu", "use_correction": False}}


def errors(margins):
    return np.sqrt(np.diag(margins.cov_params()))


@pytest.mark.filterwarnings("ignore:few .* inform")
def test_groups_of_a_domain_match_svyby():
    res = fit("b ~ x + g", SAMPLE, survey=STRATIFIED, subset=SAMPLE.inside)
    margins = res.margins(over="g")
    assert_allclose(margins.margeff[:, 1], R["svyby"]["values"], rtol=1e-8)
    assert_allclose(margins.margeff_cov[3:, 3:], R["svyby"]["covariance"], rtol=1e-7)


def test_predictive_margins_are_near_svypredmeans():
    """R adds the two parts' variances, and leaves out their covariance, which is small here."""
    margins = fit("b ~ x + g", SAMPLE, survey=STRATIFIED).margins(at={"g": ["a", "b", "c"]})
    assert_allclose(margins.margeff[:, 1], R["svypredmeans"]["values"], rtol=1e-8)
    assert_allclose(margins.margeff_se[:, 1], R["svypredmeans"]["errors"], rtol=0.15)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({}, {}),
        ({"freq_weights": "times"}, {}),
        ({"var_weights": "w"}, {}),
        ({"weights": "w", "freq_weights": "times"}, {}),
        ({}, BY_PSU),
        ({}, {"cov_type": "jackknife", "cov_kwds": {"groups": "psu"}}),
        (
            {},
            {"cov_type": "cluster", "cov_kwds": BY_PSU["cov_kwds"] | {"groups": ["psu", "other"]}},
        ),
        ({"survey": SurveyDesign(weights="w", psu="psu")}, {}),
        ({"survey": SurveyDesign(weights="w", strata="psu")}, {}),
        ({"survey": REPLICATES}, {}),
        ({}, {"cov_type": "bootstrap", "cov_kwds": {"n": 40, "groups": "psu"}}),
    ],
)
def test_a_groups_margin_has_the_error_of_its_share_whatever_else_is_in_the_model(model, options):
    df = DATA.assign(other=np.arange(600) // 12)
    full, bare = (
        PolyMNLogit.from_formula(f, df, **model).fit(**options) for f in ("y ~ x + g", "y ~ g")
    )
    full = pickle.loads(pickle.dumps(full))
    found, expected = (res.margins(over="g", rows="sampled") for res in (full, bare))
    # The model's own variance of a share is exact only without other terms, or over all rows.
    assert_allclose(errors(found), errors(expected), rtol=1e-3)
    assert_allclose(errors(found), errors(bare.margins(over="g", rows="fixed")), rtol=0.03)
    assert errors(found).sum() > 1.03 * errors(full.margins(over="g", rows="fixed")).sum()


def test_replicates_give_the_jackknife_of_the_share():
    shares = np.array([np.average(DATA.y == 0, weights=DATA[f"r{k}"]) for k in range(60)])
    res = fit("y ~ x", DATA, survey=REPLICATES)
    assert_allclose(errors(res.margins())[0], np.sqrt(59 * shares.var()), rtol=1e-4)


COMMANDS = {
    "grid": lambda res, **k: res.margins(at={"x": [-1, 1]}, over="g", **k),
    "effects": lambda res, **k: res.get_margeff(over="half", **k),
    "held": lambda res, **k: res.get_margeff(method="eydx", atexog={"g": "b"}, variables="x", **k),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_linearised_errors_are_those_of_each_clusters_numerical_influence(name):
    df = DATA.assign(psu=DATA.psu % 30, half=DATA.index < 200)

    def values(factors):
        res = fit("y ~ poly(x, 2) + g + I(x * times)", df.assign(w=df.w * factors), weights="w")
        return COMMANDS[name](res).margeff.T.ravel()

    influence = np.array([values(1 + 1e-5 * (df.psu == k)) for k in range(30)]) - values(1)
    model = PolyMNLogit.from_formula("y ~ poly(x, 2) + g + I(x * times)", df, weights="w")
    found = COMMANDS[name](model.fit(**BY_PSU), rows="sampled").margeff_cov
    assert_allclose(found, influence.T @ influence / 1e-10, atol=1e-4 * found.max())


def test_counts_give_the_errors_of_their_individuals():
    df = DATA.assign(x=DATA.x.round())
    counts = pd.crosstab(df.x, df.y).add_prefix("n").reset_index()
    grouped, single = fit("n0 + n1 + n2 ~ x", counts), fit("y ~ x", df)
    assert_allclose(*(errors(r.get_margeff(rows="sampled")) for r in (grouped, single)), rtol=1e-6)


def test_imputations_pool_their_sampled_errors():
    tables = [DATA.assign(x=DATA.x.mask(DATA.index < 90, clustered(k).x)) for k in (1, 2, 3)]
    design = SurveyDesign(weights="w", psu="psu")
    each = [fit("y ~ x + g", table, survey=design).get_margeff() for table in tables]
    within = np.mean([m.margeff_se**2 for m in each], axis=0)
    between = np.var([m.margeff for m in each], axis=0, ddof=1)
    pooled = polymnlogit.fit_imputed("y ~ x + g", tables, survey=design).get_margeff()
    assert_allclose(pooled.margeff_se**2, within + between * 4 / 3, rtol=1e-6)


def panel(seed, levels=40):
    rng = np.random.default_rng(seed)
    person = np.arange(levels * 8) // 8
    df = pd.DataFrame({"person": person, "sex": person % 2, "x": rng.normal(size=len(person))})
    effects = rng.normal(0, 1.5, levels)[person]
    df["y"] = df.x + effects + rng.logistic(size=len(df)) > 0
    model = PolyMNLogit.from_formula("y ~ x + sex + C(person)", df)
    return df, model.fit(penalty="smooth", shrink=["person"])


@pytest.mark.filterwarnings("ignore:the levels of .* have too few rows")
def test_after_a_shrunk_factor_groups_differ_as_their_levels_means_do():
    df, res = panel(0)
    means = df.groupby("person").y.mean()
    found = res.margins(over="sex").contrast("sex")
    assert_allclose(found.pvalues, stats.ttest_ind(means[::2], means[1::2]).pvalue, atol=0.02)
    assert "by the levels of 'person'" in str(found.summary())


@pytest.mark.filterwarnings("ignore:the levels of .* have too few rows")
def test_estimates_for_given_levels_take_the_rows_as_fixed():
    _, res = panel(0)
    for options in ({"over": "person"}, {"at": {"person": [0, 1]}}):
        assert_allclose(
            errors(res.margins(**options)), errors(res.margins(**options, rows="fixed"))
        )
    effects = res.get_margeff(variables=["x", "sex", "person"]).margeff_se
    assert_allclose(effects[-39:], res.get_margeff(variables="person", rows="fixed").margeff_se)
    assert_allclose(effects[:2], res.get_margeff(variables=["x", "sex"]).margeff_se)


def test_a_surveys_intervals_cover_the_populations_share():
    covered = {"fixed": 0, None: 0}
    for seed in range(80):
        rng, psu = np.random.default_rng(seed), np.arange(1200) % 40
        df = pd.DataFrame({"psu": psu, "x": rng.normal(size=40)[psu]})
        df["y"] = df.x + rng.logistic(size=1200) > 0
        res = fit("y ~ x", df, survey=SurveyDesign(psu="psu"))
        for rows in covered:
            lower, upper = res.margins(rows=rows).conf_int()[0, :, 0]
            covered[rows] += lower < 0.5 < upper
    assert covered["fixed"] < 62 and covered[None] >= 71


def test_a_group_in_few_clusters_is_warned_of():
    res = fit("y ~ x", DATA, survey=SurveyDesign(psu="psu"))
    with pytest.warns(ValueWarning, match="in 1 of the groups.*as few as 3.0"):
        assert "as few as 3.0" in " ".join(res.margins(over=DATA.psu < 3).notes)
    res.margins(over=DATA.psu < 10)


def test_the_printout_says_which_rows_were_taken():
    survey = fit("y ~ x", DATA, survey=SurveyDesign(psu="psu"))
    for margins, rows in [
        (fit("y ~ x", DATA).margins(), "fixed"),
        (survey.get_margeff().contrast("class"), "sampled"),
        (survey.get_margeff(at="mean"), "fixed"),
        (survey.margins(data=DATA), "fixed"),
    ]:
        assert f"rows='{rows}'" in str(margins.summary())


def test_rows_whose_sampling_is_unknown_are_refused():
    res = PolyMNLogit.from_formula("y ~ x", DATA).fit(**BY_PSU)
    with pytest.raises(ValueError, match="rows is 'random'"):
        res.margins(rows="random")
    with pytest.raises(ValueError, match="over the training rows"):
        res.margins(data=DATA, rows="sampled")
    with pytest.raises(ValueError, match="over the training rows"):
        res.get_margeff(at="mean", rows="sampled")
    res._fit = replace(res._fit, requested=None)
    with pytest.raises(ValueError, match="earlier release"):
        res.margins(rows="sampled")


def test_a_survey_from_an_earlier_release_has_sampled_rows():
    res = fit("y ~ x", DATA, survey=SurveyDesign(psu="psu"))
    expected = errors(res.margins())
    res._fit = replace(res._fit, requested=None)
    assert_allclose(errors(res.margins()), expected)


def test_a_survey_on_dask_warns_that_its_rows_are_fixed():
    res = fit("y ~ x", dd.from_pandas(DATA, npartitions=2), survey=SurveyDesign(psu="psu"))
    with pytest.warns(ValueWarning, match="take the rows as fixed.*Dask"):
        res.margins()
