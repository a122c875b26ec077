"""Where a family is the logit, and where its estimate or its covariance does not exist."""

import warnings

import numpy as np
import pandas as pd
import pytest
from families.cases import DATA as SIMULATED
from numpy.testing import assert_allclose

import polymnlogit
from polymnlogit import GSP, JNDDE, LogicalLogit, PolyMNLogit, SurveyDesign

DATA = SIMULATED.assign(g=np.tile(list("abcde"), 80))
ONE_GATE = {"A": "~u", "other": "u"}
BINARY = "is_a ~ poly(x, 2) + z + g"


def assert_same_tables(ours, logit):
    commands = [
        lambda r: r,
        lambda r: r.margins(at={"x": [-1, 1]}, over="g"),
        lambda r: r.margins(at={"g": ["a", "b"]}).contrast("g", scale="ratio"),
        lambda r: r.get_margeff(),
        lambda r: r.get_margeff("mean", "eyex"),
    ]
    for command in commands:
        found, expected = (command(r).tidy().iloc[:, -6:] for r in (ours, logit))
        assert_allclose(found, expected, rtol=1e-6, atol=1e-6, equal_nan=False)
    found, expected = (r.get_prediction(DATA[:5]).summary_frame() for r in (ours, logit))
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"cov_type": "cluster", "cov_kwds": {"groups": "psu"}}])
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_a_gsp_with_one_subclass_is_the_logit(options):
    formula = "y ~ poly(x, 2) + z + g"
    ours = GSP.from_formula(formula, DATA, subclasses=1).fit(n_starts=1, **options)
    assert_same_tables(ours, PolyMNLogit.from_formula(formula, DATA).fit(**options))


REPLICATES = {f"r{at}": DATA.w * (DATA.psu % 8 != at) * 8 / 7 for at in range(8)}
SETTINGS = {
    "plain": (None, {}),
    "bootstrap": (None, {"cov_type": "bootstrap", "cov_kwds": {"n": 20}}),
    "linearised": (SurveyDesign(weights="w", strata="stratum", psu="psu"), {}),
    "replicates": (SurveyDesign(weights="w", replicates=list(REPLICATES), method="bootstrap"), {}),
}


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_one_gate_is_the_logit(setting, normalize):
    (survey, options), data = SETTINGS[setting], DATA.assign(**REPLICATES)
    model = LogicalLogit.from_formula(BINARY, data, rules=ONE_GATE, survey=survey)
    ours = model.fit(normalize=normalize, **options)
    logit = PolyMNLogit.from_formula(BINARY, data, survey=survey).fit(**options)
    assert_same_tables(ours, logit)
    assert_allclose([ours.aic, ours.df_resid], [logit.aic, logit.df_resid])
    assert "gate u" in str(ours.summary())


def test_one_gate_is_pooled_as_the_logit_is(tmp_path):
    rng = np.random.default_rng(0)
    frames = [DATA.assign(z=DATA.z.where(DATA.psu > 5, rng.uniform(1, 4, 400))) for _ in range(3)]
    ours = polymnlogit.fit_imputed(BINARY, frames, model=LogicalLogit, rules=ONE_GATE)
    logit = polymnlogit.fit_imputed(BINARY, frames)
    ours.save(tmp_path / "whole")
    ours.save(tmp_path / "bare", remove_data=True)
    whole, bare = (polymnlogit.load(tmp_path / file) for file in ("whole", "bare"))
    assert_same_tables(whole, logit)
    for pooled in (ours, whole, bare):
        assert_allclose(pooled.fmi, logit.fmi, atol=1e-6)
        assert_allclose([f.llf for f in pooled.fits], [f.llf for f in logit.fits])
        assert pooled.fits[1].separation.kind == "none"
        assert "Largest FMI" in str(pooled.summary())


def twins():
    """Each row has every class, so no two subclasses can differ."""
    return pd.concat([DATA[:40].assign(y=label) for label in "AB"], ignore_index=True)


WITHOUT_COVARIANCE = {
    "singular": lambda: GSP.from_formula("y ~ x", twins()).fit(n_starts=2),
    "diverge": lambda: GSP.from_formula("y ~ x", DATA.assign(y=DATA.x.abs() > 1)).fit(n_starts=2),
    "not converge": lambda: GSP.from_formula("y ~ x", DATA).fit(n_starts=1, maxiter=2),
    "did not converge": lambda: JNDDE.from_formula("y ~ x", DATA).fit(n_starts=1, maxiter=2),
}


@pytest.mark.parametrize("reason", WITHOUT_COVARIANCE)
def test_without_a_covariance_there_are_estimates_and_a_reason(reason):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = WITHOUT_COVARIANCE[reason]()
    margins = results.margins()
    assert_allclose(margins.tidy().estimate, results.predict().mean())
    for table in (results, margins, results.get_margeff(), results.delta(lambda b: b.iloc[1])):
        assert table.tidy().estimate.notna().all()
        assert table.tidy()[["std_err", "p_value", "ci_lower"]].isna().all(axis=None)
        assert reason in " ".join(str(table.summary()).split())
    assert reason in " ".join(str(polymnlogit.table([results])).split())
    for test in (results.t_test, results.wald_test):
        with pytest.warns(Warning, match=reason):
            assert np.isnan(test({results.params.index[1]: 1}).pvalue)
    with pytest.warns(Warning, match=reason):
        prediction = results.get_prediction(DATA[:3])
    assert_allclose(prediction.predicted, results.predict(DATA[:3]))
    assert np.isnan(np.asarray(prediction.se)).all()


SEPARATED = {
    "a level lacks a class": DATA.assign(is_a=DATA.is_a.where(DATA.g != "e", "other")),
    "complete": DATA.assign(is_a=np.where(DATA.x + DATA.z > 2.5, "A", "other")),
    "a level is split": DATA.assign(
        is_a=DATA.is_a.where(DATA.g != "e", np.where(DATA.x > 0, "A", "other"))
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", SEPARATED)
def test_a_separated_gate_gives_the_logits_limit_or_no_number(kind):
    formula, data = "is_a ~ x * g + z", SEPARATED[kind]
    ours = LogicalLogit.from_formula(formula, data, rules=ONE_GATE).fit()
    logit = PolyMNLogit.from_formula(formula, data).fit()
    commands = [
        lambda r: r.margins(over="g"),
        lambda r: r.margins(at={"g": ["a", "e"]}),
        lambda r: r.margins(at={"x": [0.001, 1, 40]}),
        lambda r: r.margins(at={"g": ["a", "e"]}).contrast("g", scale="ratio"),
        lambda r: r.get_margeff(),
        lambda r: r.get_margeff("mean"),
        lambda r: r.get_margeff(method="eydx"),
    ]
    for command in commands:
        found, expected = (command(r).tidy()[["estimate", "std_err"]] for r in (ours, logit))
        assert_allclose(found, expected.where(found.notna()), atol=1e-5)
    assert "separated" in str(ours.margins().summary())


def test_a_gate_that_diverges_along_one_ray_keeps_its_margins():
    data = SEPARATED["a level lacks a class"]
    ours = LogicalLogit.from_formula(BINARY, data, rules=ONE_GATE).fit(on_separation="ignore")
    logit = PolyMNLogit.from_formula(BINARY, data).fit(on_separation="ignore")
    for command in (lambda r: r.margins(at={"x": [0, 1]}), lambda r: r.get_margeff()):
        found, expected = (command(r).tidy()[["estimate", "std_err"]] for r in (ours, logit))
        assert_allclose(found, expected, atol=1e-6, equal_nan=False)
