"""A family from outside the package gets every feature, with no other change."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from families.cases import differences, simulated
from families.probit import Probit
from numpy.testing import assert_allclose
from scipy import optimize, stats

import polymnlogit
from polymnlogit import PolyMNLogit, SurveyDesign
from polymnlogit.models.results import fitted_of
from polymnlogit.numerics.likelihood.firth import log_det_gradient
from polymnlogit.numerics.solvers import routes

DATA = simulated().eval("d = 1 * (y == 'C')").assign(g=np.tile(list("abcde"), 80))
FORMULA = "d ~ x + z"
PLAIN = Probit.from_formula(FORMULA, DATA).fit()


def reference(formula=FORMULA, data=DATA, offset=None, **options):
    return smf.probit(formula, data, offset=offset).fit(disp=0, tol=1e-13, **options)


def assert_same_fit(ours, theirs):
    assert_allclose(ours.params, theirs.params, atol=1e-8)
    assert_allclose(ours.bse, theirs.bse, rtol=1e-7)


def test_estimates_errors_and_criteria_are_statsmodels():
    theirs = reference()
    assert_same_fit(PLAIN, theirs)
    for name in ("llf", "llnull", "aic", "bic", "llr_pvalue"):
        assert_allclose(getattr(PLAIN, name), getattr(theirs, name), rtol=1e-6)
    for name in ("loglike", "score", "score_obs", "hessian"):
        at = theirs.params.to_numpy() + 0.1
        assert_allclose(getattr(PLAIN.model, name)(at), getattr(theirs.model, name)(at))


@pytest.mark.parametrize("at", ["overall", "mean"])
@pytest.mark.parametrize("method", ["dydx", "eydx", "dyex", "eyex"])
def test_effects_are_statsmodels(at, method):
    ours, theirs = PLAIN.get_margeff(at, method), reference().get_margeff(at, method)
    assert_allclose(ours.margeff[:, 1], theirs.margeff, rtol=1e-6)
    assert_allclose(ours.margeff_se[:, 1], theirs.margeff_se, rtol=1e-5)


def test_cluster_errors_are_statsmodels():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.psu}}
    ours, theirs = PLAIN.model.fit(**options), reference(**options)
    assert_same_fit(ours, theirs)


def test_an_offset_moves_the_index():
    ours = Probit.from_formula(FORMULA, DATA, offset={1: "w"}).fit()
    theirs = reference(offset=DATA.w)
    assert_same_fit(ours, theirs)
    assert_allclose(ours.predict()[1], stats.norm.cdf(theirs.model.exog @ theirs.params + DATA.w))
    assert_allclose(ours.llnull, reference("d ~ 1", offset=DATA.w).llf)


def test_the_other_reference_changes_the_signs():
    other = Probit.from_formula(FORMULA, DATA, reference=1).fit()
    assert_allclose(other.params, -PLAIN.params)
    assert_allclose(other.get_margeff().margeff_se, PLAIN.get_margeff().margeff_se)


def test_ridge_is_the_direct_minimum():
    model = reference().model
    direct = optimize.root(lambda b: model.score(b) - 30 * b * [0, 1, 1], np.zeros(3), tol=1e-12)
    ridge = PLAIN.model.fit(penalty="ridge", alpha=30, standardize=False)
    assert_allclose(ridge.params, direct.x, atol=1e-8)


@pytest.mark.parametrize("alpha", ["auto", "cv"])
def test_a_chosen_ridge_is_the_fit_at_its_strength(alpha):
    chosen = PLAIN.model.fit(penalty="ridge", alpha=alpha)
    given = PLAIN.model.fit(penalty="ridge", alpha=chosen.alpha)
    assert_allclose(chosen.params, given.params, atol=1e-6)


def test_survey_errors_are_the_sandwich_of_the_totals_of_the_psus():
    design = SurveyDesign(weights="w", strata="stratum", psu="psu")
    ours, model = Probit.from_formula(FORMULA, DATA, survey=design).fit(), reference().model

    def scores(params):
        return model.score_obs(params) * DATA[["w"]].to_numpy()

    params = ours.params.to_numpy()
    assert_allclose(scores(params).sum(axis=0), 0, atol=1e-6)
    bread = np.linalg.inv(differences(lambda b: scores(b).sum(axis=0), params))
    totals = pd.DataFrame(scores(params)).groupby([DATA.stratum, DATA.psu]).sum()
    meat = sum(len(own) * own.cov().to_numpy() for _, own in totals.groupby("stratum"))
    assert_allclose(ours.cov_params(), bread @ meat @ bread, rtol=1e-6)
    assert ours.anova().pvalue["z"] < 0.01 < ours.anova().pvalue["x"]


def test_anova_gives_the_likelihood_ratios_of_refits():
    table, full = Probit.from_formula("d ~ x + z + g", DATA).fit().anova(), "d ~ x + z + g"
    for term, rest in {"x": "z + g", "z": "x + g", "g": "x + z"}.items():
        expected = 2 * (reference(full).llf - reference(f"d ~ {rest}").llf)
        assert_allclose(table.statistic[term], expected, atol=1e-7)


def test_profile_bounds_lose_the_critical_likelihood():
    for bound in PLAIN.conf_int(method="profile").loc[1, "z"]:
        held = reference("d ~ x", offset=bound * DATA.z)
        assert_allclose(2 * (PLAIN.llf - held.llf), stats.chi2.ppf(0.95, 1), rtol=1e-4)


SEPARATED = {
    "none": DATA,
    "complete": DATA.assign(d=1 * (DATA.x > 0.2)),
    "quasi-complete": DATA.assign(d=DATA.d.where(DATA.g != "e", 0)),
}


@pytest.mark.parametrize("kind", SEPARATED)
def test_the_verdict_on_existence_is_the_logits(kind):
    ours, logit = (
        model.from_formula("d ~ x + z + g", SEPARATED[kind]).fit(on_separation="ignore")
        for model in (Probit, PolyMNLogit)
    )
    assert ours.separation.kind == logit.separation.kind
    assert kind.startswith(ours.separation.kind)
    limits = [fit.separation.limits for fit in (ours, logit)]
    assert_allclose(*(own.where(~np.isfinite(own), 0) for own in limits))
    assert "Separation" in str(ours.summary())


def test_finite_limits_are_the_fit_to_the_rows_that_overlap():
    data = SEPARATED["quasi-complete"]
    ours = Probit.from_formula("d ~ x + z + g", data).fit(on_separation="ignore")
    theirs = reference("d ~ x + z + g", data[data.g != "e"])
    assert_allclose(ours.separation.limits[1][theirs.params.index], theirs.params, atol=1e-7)
    assert_allclose(ours.bse[1][theirs.params.index], theirs.bse, rtol=1e-6)
    assert_allclose(ours.llf, theirs.llf)
    effect = ours.get_margeff(variables=["z"])
    assert_allclose(effect.margeff[0, 1], 0.8 * theirs.get_margeff().margeff[-1], rtol=1e-6)
    assert_allclose(effect.margeff_se[0, 1], 0.8 * theirs.get_margeff().margeff_se[-1], rtol=1e-5)


def test_the_gradient_of_the_log_determinant():
    view = fitted_of(PLAIN)
    loss, point = view.loss(), view.estimate.point + 0.2

    def half_log_det(at):
        return np.linalg.slogdet(loss.derivatives(at).hessian.root)[1]

    cov_root = np.linalg.inv(loss.derivatives(point).hessian.root)
    expected = differences(half_log_det, point)
    assert_allclose(log_det_gradient(loss, point, cov_root), expected, atol=1e-7)


def test_random_intercepts_maximise_the_laplace_approximation_by_both_routes():
    rng, site = np.random.default_rng(3), np.arange(len(DATA)) % 20
    index = 0.5 * DATA.x + rng.normal(0, 0.8, 20)[site]
    data = DATA.assign(site=site, d=1 * (index > rng.normal(size=len(DATA))))
    model, columns = Probit.from_formula("d ~ x + C(site)", data), np.eye(20)[site]
    theirs = reference("d ~ x", data).model
    theirs.exog = np.column_stack([theirs.exog, columns])

    def criterion(std):
        prior = np.diag(np.r_[0, 0, np.full(20, std**-2.0)])
        b = np.zeros(22)
        for _ in range(12):
            b += np.linalg.solve(prior - theirs.hessian(b), theirs.score(b) - prior @ b)
        log_det = np.linalg.slogdet(prior - theirs.hessian(b))[1]
        return -theirs.loglike(b) + (b @ prior @ b + log_det) / 2 + 20 * np.log(std)

    best = optimize.minimize_scalar(criterion, bounds=(0.2, 3), method="bounded").x
    fits = []
    for least in (10**9, 1):
        with mock.patch.object(routes, "LEAST_ELIMINATED", least):
            fits.append(model.fit(penalty="smooth", shrink=["C(site)"]))
        assert_allclose(fits[-1].shrunk_std, best, rtol=5e-3)
    assert_allclose(fits[0].predict(), fits[1].predict(), atol=2e-3)


def test_bootstrap_errors_are_near_the_sandwich():
    resampled = PLAIN.model.fit(cov_type="bootstrap", cov_kwds={"n": 200})
    assert_allclose(resampled.bse, reference(cov_type="HC0").bse, rtol=0.15)


def test_imputations_are_pooled_by_rubins_rules():
    rng = np.random.default_rng(0)
    frames = [DATA.assign(z=DATA.z.where(DATA.psu > 5, rng.uniform(1, 4, 400))) for _ in range(3)]
    pooled = polymnlogit.fit_imputed(FORMULA, frames, model=Probit)
    fits = [reference(data=frame) for frame in frames]
    params, within = np.array([f.params for f in fits]), np.mean([f.bse**2 for f in fits], axis=0)
    assert_allclose(pooled.params, params.mean(axis=0), atol=1e-8)
    assert_allclose(pooled.bse**2, within + 4 / 3 * params.var(axis=0, ddof=1), rtol=1e-6)
    effects = np.mean([fit.get_margeff().margeff for fit in fits], axis=0)
    assert_allclose(pooled.get_margeff().margeff[:, 1], effects, rtol=1e-6)


@pytest.mark.parametrize("penalty", ["firth", "elastic_net"])
def test_the_penalties_of_the_softmax_refuse(penalty):
    with pytest.raises(ValueError, match="use 'ridge' or 'smooth'"):
        PLAIN.model.fit(penalty=penalty)


def test_no_coefficient_is_called_a_relative_risk_ratio():
    for command in (PLAIN.summary, PLAIN.summary_frame):
        with pytest.raises(ValueError, match="eform"):
            command(eform=True)


def test_an_outcome_with_more_classes_than_the_family_is_refused():
    with pytest.raises(ValueError, match="for 2 classes, but the outcome has 3"):
        Probit.from_formula("y ~ x", DATA).fit()
