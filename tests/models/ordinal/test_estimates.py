"""Ordinal fits against R, closed forms and invariances."""

import json

import dask.dataframe as dd
import mpmath
import numpy as np
import ordinal_peers
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from families.cases import differences
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit

import polymnlogit
from polymnlogit import PolyOrdinal
from polymnlogit.numerics.families.links import LINKS
from polymnlogit.numerics.solvers import routes

FROM_R = json.loads(ordinal_peers.STORED.read_text())
KINDS = [
    {},
    {"link": "probit"},
    {"link": "cloglog"},
    {"kind": "adjacent"},
    {"kind": "sequential"},
]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=str)


def simulated(n=600, seed=0, levels=3):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=n), rng.uniform(-1, 1, n), np.arange(n) % levels
    latent = x + z**2 + rng.normal(0, 0.7, levels)[g] + rng.logistic(size=n)
    return pd.DataFrame({"y": np.digitize(latent, [-1, 0.3, 1.5]), "x": x, "z": z, "g": g})


DATA = simulated()


def fit(formula, data=DATA, fit_options=None, **options):
    return smf.polyordinal(formula, data, **options).fit(**fit_options or {})


@pytest.mark.filterwarnings("ignore:the nonparallel curves cross")
@pytest.mark.parametrize("name", FROM_R)
def test_against_r(name):
    found = ordinal_peers.ours(ordinal_peers.election(), name, FROM_R[name])
    # svyolr stops BFGS early, and takes its Hessian by differences.
    tolerance = 1e-3 if name == "survey" else 1e-6
    for key, expected in FROM_R[name].items():
        assert_allclose(found[key], expected, rtol=tolerance, atol=tolerance / 10, err_msg=key)


@pytest.mark.parametrize("link", LINKS)
def test_a_class_far_in_a_tail_keeps_its_digits(link):
    below = {
        "logit": lambda z: 1 / (1 + mpmath.exp(-z)),
        "probit": mpmath.ncdf,
        "cloglog": lambda z: -mpmath.expm1(-mpmath.exp(z)),
    }[link]
    far = {"logit": 700.0, "probit": 35.0, "cloglog": 6.0}[link]
    lower = np.array([-far - 1, -far, -3, 0.1, far, -far, -800 if link != "probit" else -9])
    upper = np.array([-far, 1, -3 + 1e-6, 0.2, far + 0.5, far, -799 if link != "probit" else 9])
    with mpmath.workdps(400):
        pairs = zip(map(mpmath.mpf, lower), map(mpmath.mpf, upper), strict=True)
        expected = [float(mpmath.log(below(b) - below(a))) for a, b in pairs]
    found = LINKS[link].interval(lower, upper).log_probability
    assert_allclose(found, expected, rtol=1e-9, atol=1e-60)


def test_cloglog_slopes_far_to_the_right_are_the_hazard():
    lower = np.array([10.0, 25.0, 40.0, 300.0])
    assert_allclose(LINKS["cloglog"].interval(lower, lower + 1).at_lower, np.exp(lower), rtol=1e-12)


def test_a_constant_offset_far_from_zero_moves_only_the_thresholds():
    plain = smf.polyordinal("y ~ x", DATA, link="cloglog").fit()
    moved = smf.polyordinal("y ~ x", DATA.assign(o=-20.0), link="cloglog", offset="o").fit()
    assert_allclose(moved.params, plain.params - 20 * (plain.params.index.codes[0] > 0))
    assert_allclose(moved.llnull, plain.llnull)


@pytest.mark.parametrize("kind", ["cumulative", "adjacent", "sequential"])
def test_two_classes_are_the_binary_logit(kind):
    data = DATA.assign(y=DATA.y > 1)
    for options in ({}, {"penalty": "ridge"}, {"penalty": "smooth", "shrink": ["g"]}):
        formula = "y ~ x + poly(z, 3) + C(g)"
        ordinal = fit(formula, data, options, kind=kind)
        logit = smf.polymnlogit(formula, data).fit(**options)
        assert_allclose(ordinal.predict(), logit.predict(), atol=1e-4)
        assert_allclose(ordinal.bse["all", "x"], logit.bse[True, "x"], rtol=1e-3)
        assert_allclose(ordinal.shrunk_std, logit.shrunk_std, rtol=1e-2)


def test_free_adjacent_slopes_are_the_multinomial_logit():
    free = fit("y ~ x + z", kind="adjacent", nonparallel=True)
    logit, parallel = smf.polymnlogit("y ~ x + z", DATA).fit(), fit("y ~ x + z", kind="adjacent")
    assert_allclose(free.coef.loc["x"].cumsum(), logit.coef.loc["x"])
    tests = polymnlogit.compare([parallel, logit]).iloc[1]
    assert_allclose(tests.lr_stat, parallel.test_parallel().statistic["all"])


def test_links_are_not_nested():
    table = polymnlogit.compare([fit("y ~ x", link="probit"), fit("y ~ x + z"), fit("y ~ x * z")])
    assert table.lr_pvalue.notna().tolist() == [False, False, True]


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_reversing_the_order_turns_the_signs(link):
    up, down = (fit("y ~ x + z", order=o, link=link) for o in ([0, 1, 2, 3], [3, 2, 1, 0]))
    assert_allclose(down.params["all"], -up.params["all"])
    assert_allclose(down.predict()[[0, 1, 2, 3]], up.predict())


@every_kind
def test_high_degree_far_from_zero(kind):
    near = fit("y ~ poly(z, 9) + x", **kind)
    far = fit("y ~ poly(z, 9) + x", DATA.assign(z=2000 + 10 * DATA.z), **kind)
    assert far.separation.kind == "none"
    assert_allclose(far.predict(), near.predict(), atol=1e-9)
    assert_allclose(far.bse["all", "z^9"] * 1e9, near.bse["all", "z^9"], rtol=1e-7)


@every_kind
def test_an_offset_is_a_slope_that_is_known(kind):
    whole = fit("y ~ x + z", **kind)
    data = DATA.assign(known=whole.params["all", "z"] * DATA.z)
    for offset in ("known", data.known.to_numpy()):
        results = fit("y ~ x", data, offset=offset, **kind)
        assert_allclose(results.params, whole.params.drop(("all", "z")), atol=1e-8)
        assert_allclose(results.predict(data, offset=offset), whole.predict(data), atol=1e-9)
    assert_allclose(results.llnull, fit("y ~ 1", data, offset="known", **kind).llf)
    with pytest.raises(ValueError, match="pass offset="):
        results.predict(data)
    (first, *_) = results.boundaries("x", offset=0.5).itertuples()
    tied = results.predict({"x": [first.location]}, offset=0.5)
    assert_allclose(tied[first.below], tied[first.above])


@every_kind
def test_the_likelihood_at_other_params(kind):
    results = fit("y ~ x + z", nonparallel=["z"], **kind)
    model, params = results.model, results.params.to_numpy() * 0.9
    assert_allclose(model.loglike(results.params), results.llf)
    assert_allclose(model.score(params), differences(model.loglike, params), atol=1e-5)
    assert_allclose(model.hessian(params), differences(model.score, params), atol=1e-5)
    assert_allclose(model.score_obs(params).sum(axis=0), model.score(params))
    assert_allclose(results.predict(model.exog, transform=False), results.predict())
    assert_allclose(model.predict(results.params, DATA), results.predict())


def test_predictions_follow_the_coefficients():
    results = fit("y ~ x + z", nonparallel=["z"])
    linear = DATA.assign(Threshold=-1)[results.coef.index] @ results.coef
    assert_allclose(results.predict(DATA, which="linear"), linear)
    assert_allclose(results.predict(DATA, which="cumulative"), expit(-linear).assign(last=1))
    ratios = results.odds_ratios("z").summary_frame()
    assert_allclose(ratios.odds_ratio, np.exp(results.coef.loc["z"]))


@pytest.mark.parametrize("kind", ["cumulative", "adjacent", "sequential"])
def test_an_odds_ratio_is_the_one_that_its_heading_names(kind):
    results = fit("y ~ poly(x, 2)", kind=kind)
    p = results.predict({"x": [0.0, 1.0]}).to_numpy()
    odds = {
        "cumulative": p[:, 2:].sum(axis=1) / p[:, :2].sum(axis=1),
        "adjacent": p[:, 2] / p[:, 1],
        "sequential": p[:, 2:].sum(axis=1) / p[:, 1],
    }[kind]
    ratios = results.odds_ratios("x", values=[1], versus=0, pairs="all").summary_frame()
    assert_allclose(ratios.odds_ratio, odds[1] / odds[0])


def test_arrays_with_or_without_a_constant():
    expected, x = fit("y ~ x + z"), DATA[["x", "z"]]
    for exog in (x, x.to_numpy(), sm.add_constant(x), sm.add_constant(x.to_numpy(), False)):
        results = PolyOrdinal(DATA.y, exog).fit()
        assert_allclose(results.params, expected.params)
        assert_allclose(results.predict(exog), expected.predict())
    assert_allclose(fit("y ~ 0 + C(g)").params, fit("y ~ C(g)").params)


def test_a_dependent_column_is_omitted_and_no_threshold_is():
    with pytest.warns(Warning, match="omitted.*'rest'"):
        results = fit("y ~ x + rest", DATA.assign(rest=1 - DATA.x))
    assert_allclose(results.params.drop(("all", "rest")), fit("y ~ x").params)


def test_ridge_against_a_general_optimiser():
    results = fit("y ~ x + z", fit_options={"penalty": "ridge", "alpha": 30, "standardize": False})

    def objective(params):
        return 15 * params[:2] @ params[:2] - results.model.loglike(params)

    found = optimize.minimize(objective, [0, 0, -1, 0, 1], method="SLSQP", tol=1e-13)
    assert_allclose(results.params, found.x, atol=1e-4)


@every_kind
@pytest.mark.filterwarnings("ignore:the levels of .* have too few rows")
@pytest.mark.filterwarnings("ignore:the largest factor has in effect only")
def test_the_route_by_level_changes_nothing(kind, monkeypatch):
    data = simulated(900, levels=60)
    data.loc[data.g == 7, "y"] = 3
    requests = [{"on_separation": "ignore"}, {"penalty": "smooth", "shrink": ["g"]}]
    dense = [fit("y ~ x + C(g)", data, options, **kind) for options in requests]
    monkeypatch.setattr(routes, "LEAST_ELIMINATED", 20)
    for options, expected in zip(requests, dense, strict=True):
        results = fit("y ~ x + C(g)", data, options, **kind)
        assert results._fit.result.cov_root.is_sparse
        assert results.separation.kind == expected.separation.kind
        assert_allclose(results.predict(), expected.predict(), atol=1e-4)
        assert_allclose(results.bse, expected.bse, rtol=1e-3)


@pytest.mark.parametrize("kind", ["cumulative", "adjacent", "sequential"])
def test_departures_shrink_if_they_are_noise_and_stay_if_they_are_real(kind):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(3000, 3))
    data = pd.DataFrame(x, columns=["a", "b", "c"]).assign(g=np.arange(3000) % 4)
    data["y"] = np.digitize(rng.logistic(size=3000), [-1, 0, 1])
    formula, smooth = "y ~ a + b + c + C(g)", {"penalty": "smooth", "shrink": ["g"]}
    noise = fit(formula, data, smooth, kind=kind, nonparallel=True)
    assert noise.separation.kind == "none" and noise.edf[["a", "b", "c"]].sum() < 5.5
    data["y"] = np.digitize(np.exp(np.tanh(data.a) / 2) * rng.logistic(size=3000), [-1, 0, 1])
    real, free = (
        fit("y ~ I(a > 0)", data, o, kind=kind, nonparallel=True)
        for o in ({"penalty": "smooth"}, {})
    )
    assert_allclose(real.params, free.params, atol=0.1)


def test_imputations_are_pooled_by_rubins_rules():
    rng = np.random.default_rng(0)
    frames = [DATA.assign(z=DATA.z.mask(DATA.g == 0, rng.uniform(-1, 1, 600))) for _ in range(4)]
    pooled = polymnlogit.fit_imputed("y ~ x + z", frames, model=PolyOrdinal, order=[3, 2, 1, 0])
    fits = [fit("y ~ x + z", frame, order=[3, 2, 1, 0]) for frame in frames]
    params = np.array([one.params for one in fits])
    variances = np.mean([one.bse**2 for one in fits], axis=0) + 1.25 * params.var(axis=0, ddof=1)
    assert_allclose(pooled.params, params.mean(axis=0))
    assert_allclose(pooled.bse**2, variances)
    free = polymnlogit.fit_imputed("y ~ x + z", frames, model=PolyOrdinal, nonparallel=["z"])
    expected = free.wald_test("0|1:z = 1|2:z, 0|1:z = 2|3:z").pvalue
    assert_allclose(pooled.test_parallel().pvalue["z"], expected)


def test_the_test_of_parallel_slopes_keeps_the_covariance():
    data = DATA.assign(school=DATA.index % 100)
    for options in (
        {"cov_type": "cluster", "cov_kwds": {"groups": "school"}},
        {"cov_type": "bootstrap", "cov_kwds": {"n": 30}},
    ):
        free = fit("y ~ x", data, options, nonparallel=True, kind="sequential")
        expected = free.wald_test("0|1:x = 1|2:x, 0|1:x = 2|3:x").pvalue
        parallel = fit("y ~ x", data, options, kind="sequential")
        for results in (parallel, free):
            assert_allclose(results.test_parallel().pvalue, expected, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:the nonparallel curves cross")
def test_the_test_of_parallel_slopes_has_no_origin():
    for nonparallel in (None, True):
        tables = [
            fit("y ~ x * z", rows, nonparallel=nonparallel).test_parallel()
            for rows in (DATA, DATA.assign(x=DATA.x + 5, z=DATA.z - 3))
        ]
        assert_allclose(*tables, rtol=1e-6)
        assert tables[0].df.tolist() == [2, 2, 2, 6]


def test_select_degree():
    for criterion in ("bic", "cv"):
        found = polymnlogit.select_degree(
            "y ~ x + poly(z, {degree})", simulated(3000), [1, 2, 3], criterion, model=PolyOrdinal
        )
        assert found.degree >= 2 and isinstance(found.best.model, PolyOrdinal)
    assert_allclose(found.table.llf[3], fit("y ~ x + poly(z, 3)", simulated(3000)).llf)


def test_dask():
    data = DATA.assign(y=DATA.y.map("dcba".__getitem__), known=DATA.z / 2)
    options = {"order": list("dcba"), "offset": "known", "nonparallel": ["z"]}
    frame, expected = dd.from_pandas(data, npartitions=3), fit("y ~ x + z", data, **options)
    results = fit("y ~ x + z", frame, **options)
    assert_allclose(results.summary_frame().iloc[:, :2], expected.summary_frame().iloc[:, :2])
    assert_allclose(results.predict(frame).compute(), expected.predict())
