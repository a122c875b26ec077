"""Two-way clusters, t tests, the bootstrap, and a covariance of the user's own."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import fit, survey_like
from scipy import stats
from statsmodels.stats.sandwich_covariance import cov_white_simple
from statsmodels.tools.sm_exceptions import PrecisionWarning, ValueWarning

from polymnlogit import GSP, PolyMNLogit

DATA = survey_like(600).assign(firm=lambda d: d.index % 40, year=lambda d: d.index // 20)
DATA["b"] = (DATA.y == "B") * 1
MODEL = PolyMNLogit.from_formula("y ~ x + g", DATA)


def bootstrap(model, n_jobs=None, **options):
    return model.fit(cov_type="bootstrap", cov_kwds={"n": 60, **options}, n_jobs=n_jobs)


@pytest.mark.parametrize("groups", [["firm", "year"], DATA[["firm", "year"]].to_numpy()])
def test_two_way_clusters_match_statsmodels(groups):
    theirs = sm.Logit.from_formula("b ~ x + z", DATA).fit(
        disp=False,
        tol=1e-12,
        cov_type="cluster",
        cov_kwds={"groups": DATA[["firm", "year"]].to_numpy()},
    )
    options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "use_t": True}
    ours = fit("b ~ x + z", DATA, fit_options=options)
    assert_allclose(ours.cov_params(), theirs.cov_params(), rtol=1e-7)
    assert_allclose(ours.pvalues, 2 * stats.t.sf(abs(theirs.tvalues), 29), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:few .* inform")
def test_few_clusters_bring_a_warning_in_any_model():
    for model in (MODEL, GSP.from_formula("y ~ x", DATA, subclasses=1)):
        with pytest.warns(ValueWarning, match="only 3 clusters"):
            res = model.fit(cov_type="cluster", cov_kwds={"groups": "f"})
        assert "With only 3 clusters" in str(res.summary())


def test_statsmodels_sandwich_sees_the_frequencies():
    model = PolyMNLogit.from_formula("y ~ x", DATA, freq_weights="f")
    assert_allclose(cov_white_simple(model.fit(), False), model.fit(cov_type="HC0").cov_params())


def test_a_replicate_is_the_fit_to_the_rows_drawn():
    with pytest.warns(match="only 8 replicates"):
        res, estimates = bootstrap(MODEL, n=8, groups="firm", rng=3), []
    for seed in np.random.default_rng(3).integers(2**63, size=8):
        drawn = np.random.default_rng(seed).integers(40, size=40)
        estimates.append(fit("y ~ x + g", pd.concat(DATA[DATA.firm == k] for k in drawn)).params)
    assert_allclose(res.cov_params(), np.cov(np.transpose(estimates)), atol=1e-6)
    bounds = np.quantile(estimates, [0.25, 0.75], axis=0, method="weibull").T
    assert_allclose(res.conf_int(0.5, method="percentile"), bounds, atol=1e-7)


def test_the_bootstrap_depends_on_its_seed_and_not_on_the_threads():
    one, two = bootstrap(MODEL, 1), bootstrap(MODEL, 2)
    assert one.bse.equals(two.bse) and not one.bse.equals(bootstrap(MODEL, rng=1).bse)
    assert_allclose(one.bse, MODEL.fit(cov_type="HC0").bse, rtol=0.3)


def test_frequencies_are_resampled_as_their_rows():
    cells = DATA.value_counts(["y", "g"]).reset_index()
    model = PolyMNLogit.from_formula("y ~ g", cells, freq_weights="count")
    assert_allclose(bootstrap(model, n=200).bse, model.fit().bse, rtol=0.2)


@pytest.mark.filterwarnings("ignore:few .* inform")
def test_replicates_without_an_estimate_are_counted():
    small = pd.DataFrame({"x": [*range(20), 9, 10], "y": [*"a" * 8, *"baba", *"b" * 8, "c", "c"]})
    with pytest.warns(ValueWarning, match=r"\d+ of 60 replicates.*separated.*\d+ lose a class"):
        res = bootstrap(PolyMNLogit.from_formula("y ~ x", small))
    assert "of 60 replicates have no estimate" in " ".join(str(res.summary()).split())


def test_a_separated_fit_has_no_bootstrap():
    model = PolyMNLogit.from_formula("I(x > 0) ~ x", DATA)
    with pytest.raises(ValueError, match="penalty='ridge'.*'firth'"):
        model.fit(cov_type="bootstrap", on_separation="ignore")


@pytest.mark.parametrize("options", [{}, {"tie": ["x"]}, {"constraints": "B:x = 1"}])
def test_a_given_covariance_serves_every_command(options):
    model = PolyMNLogit.from_formula("y ~ poly(x, 2) + g", DATA, **options)
    robust = model.fit(cov_type="cluster", cov_kwds={"groups": "firm"}, use_t=True)
    plain = model.fit()
    given = plain.with_covariance(robust.cov_params().iloc[::-1, ::-1], df=39)
    assert_allclose(given.conf_int(), robust.conf_int(), rtol=1e-8)
    assert_allclose(given.get_margeff().conf_int(), robust.get_margeff().conf_int(), rtol=1e-7)
    assert plain.cov_type == "nonrobust" and np.isnan(given.llr_pvalue)


def test_a_shrunk_factor_takes_its_own_covariance_back():
    res = MODEL.fit(penalty="smooth", shrink=["g"])
    assert_allclose(res.with_covariance(res.cov_params()).bse, res.bse, rtol=1e-7)


def test_aic_under_weights_charges_for_the_given_covariance():
    res = fit("y ~ x", DATA, weights=1 + DATA.x**2)
    given = res.with_covariance(4 * res.cov_params())
    assert_allclose(given.aic + 2 * given.llf, 4 * (res.aic + 2 * res.llf))


def test_a_wrong_covariance_is_refused():
    res = fit("y ~ x", DATA, tie=["x"])
    for matrix, message in [
        (np.eye(3), "shape"),
        (np.eye(4), "ties"),
        (np.ones((4, 4)) * 2 - np.eye(4), "no covariance"),
        (np.eye(4) * np.nan, "missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            res.with_covariance(matrix)


def test_a_covariance_of_raw_powers_of_a_year_is_not_trusted():
    res = fit("y ~ poly(t, 5)", DATA.assign(t=DATA.year + 1990))
    with pytest.warns(PrecisionWarning, match="too few digits"):
        res.with_covariance(res.cov_params())
