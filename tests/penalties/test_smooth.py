"""penalty="smooth" and shrink=, against mgcv, a direct Laplace approximation and invariances."""

import json
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.polynomial import legendre, polynomial
from numpy.testing import assert_allclose
from oracles import by_class, draw, fit, information, loglike, one_hot, row_scores, survey_like
from scipy import linalg, optimize, stats
from scipy.special import expit
from statsmodels.tools.sm_exceptions import CollinearityWarning, ConvergenceWarning, ValueWarning

import polymnlogit
from polymnlogit import datasets

ANES, IRIS, DATA = datasets.load("anes96"), datasets.load("iris"), survey_like(300)
MGCV = json.loads((Path(__file__).parent / "reference" / "mgcv.json").read_text())


def smooth(formula, data=DATA, shrink=None, fit_options=None, **options):
    given = {"penalty": "smooth", "shrink": shrink, **(fit_options or {})}
    return fit(formula, data, fit_options=given, **options)


def terms_of(results):
    header, *rows = results.summary().tables[1].data
    return pd.DataFrame(rows, columns=header).replace("", None)


def penalised_fit(columns, targets, roughness, strength):
    """Minus the log marginal likelihood, coefficients, edf, and Fellner and Schall's step."""
    n_classes = targets.shape[1]
    design = by_class(columns, n_classes)
    penalty = strength * np.kron(np.eye(n_classes - 1) - 1 / n_classes, roughness)
    rank, params = np.linalg.matrix_rank(penalty), np.zeros(design.shape[2])
    for _ in range(8):
        hessian = information(design, targets, params) + penalty
        score = row_scores(design, targets, params).sum(axis=0) - penalty @ params
        params = params + np.linalg.solve(hessian, score)
    size, taken = params @ penalty @ params, np.trace(np.linalg.solve(hessian, penalty))
    value = size + np.linalg.slogdet(hessian)[1] - rank * np.log(strength)
    value = value / 2 - loglike(design, targets, params)
    return value, params, len(params) - taken, np.log((rank - taken) / size)


def settled_strength(*model):
    """The strength at which Fellner and Schall's step is zero."""
    return np.exp(optimize.brentq(lambda s: penalised_fit(*model, np.exp(s))[3], -8, 7, xtol=1e-6))


def fellner_schall(*model):
    return penalised_fit(*model, settled_strength(*model))[1:3]


@pytest.mark.filterwarnings("ignore:every term is shrunk")
def test_random_intercepts_of_three_classes_maximise_the_laplace_approximation():
    data = ANES.assign(party=ANES.PID // 3)
    results = smooth("party ~ C(educ)", data, True)
    model = (
        np.c_[np.ones(len(data)), one_hot(data.educ)],
        one_hot(data.party),
        np.diag([0] + [1] * 7),
    )
    best = optimize.minimize_scalar(lambda s: penalised_fit(*model, np.exp(s))[0], bounds=(-2, 8))
    assert_allclose(results.params, penalised_fit(*model, np.exp(best.x))[1], atol=1e-4)
    assert float(terms_of(results)["std dev"][1]) == pytest.approx(
        np.sqrt(2 / np.exp(best.x)), 1e-3
    )


def test_a_surface_is_the_fixed_point_of_fellner_and_schall_for_the_thin_plate_roughness():
    unit = DATA.copy()
    for name, values in DATA[["x", "z"]].items():
        reach = values.agg(["min", "max"]) - values.mean()
        reach += np.sign(reach) * 0.8 * np.maximum(reach.abs() - 2.5 * values.std(ddof=0), 0)
        unit[name] = np.interp(values - values.mean(), reach, [-1, 1])
    results = smooth("y ~ poly(x, z, 3)", unit)
    columns = results.model.exog
    nodes, weights = legendre.leggauss(4)
    x, z = (grid.ravel() for grid in np.meshgrid(nodes, nodes))
    weights, step = np.outer(weights, weights).ravel(), 0.5

    def at(dx, dz):
        return np.asarray(polymnlogit.poly(x + dx * step, z + dz * step, 3))

    # Central differences are exact for cubics.
    mixed = (at(1, 1) - at(1, -1) - at(-1, 1) + at(-1, -1)) / 4
    bends = [at(1, 0) - 2 * at(0, 0) + at(-1, 0), at(0, 1) - 2 * at(0, 0) + at(0, -1), mixed, mixed]
    roughness = np.pad(sum(b.T * weights @ b for b in bends) / step**4, (1, 0))
    params, edf = fellner_schall(columns, one_hot(unit.y), roughness)
    assert_allclose(results.params, params, atol=1e-3)
    assert results.edf.sum() == pytest.approx(edf, abs=1e-3) and 6.5 < edf < 19
    assert results.aic == pytest.approx(2 * results.edf.sum() - 2 * results.llf)


@pytest.mark.parametrize(
    "name, formula, shrink",
    [
        ("one", "vote ~ age + C(income)", ["C(income)"]),
        ("crossed", "vote ~ selfLR + C(income) + C(educ, Sum)", ["income", "C(educ,Sum)"]),
    ],
)
def test_random_intercepts_agree_with_mgcv(name, formula, shrink):
    results, theirs = smooth(formula, ANES, shrink), MGCV[name]
    order = [0, -1, *range(1, len(results.params) - 1)]
    assert_allclose(results.params.iloc[order], theirs["coef"], atol=1e-4)
    assert_allclose(results.bse.iloc[order], theirs["errors"], rtol=2e-4)
    assert_allclose(terms_of(results)["std dev"].dropna().astype(float), theirs["std"], atol=2e-4)
    assert results.edf.sum() == pytest.approx(theirs["edf"][0], rel=2e-4)


def test_a_cubic_regression_spline_agrees_with_mgcv():
    formula = "vote ~ cr(selfLR, knots=[2.5, 4, 5.5], constraints='center')"
    results = smooth(formula, ANES)
    assert_allclose(results.fittedvalues[1][:20], MGCV["spline"]["probabilities"], atol=1e-4)
    assert results.edf.sum() == pytest.approx(MGCV["spline"]["edf"][0], abs=2e-3)


def test_a_straight_line_keeps_about_one_degree_of_freedom_a_class():
    found = []
    for rng in map(np.random.default_rng, range(7)):
        x = rng.normal(size=400)
        data = pd.DataFrame({"x": x, "y": draw(rng, np.outer(x, [0, 1, -0.5]))})
        found.append(smooth("y ~ poly(x, 8)", data).edf["poly(x, 8)"] / 2)
    assert min(found) >= 1 and np.median(found) < 1.2


def test_bands_cover_a_curved_truth_on_average():
    grid, covered = np.linspace(0.02, 0.98, 25), []
    for rng in map(np.random.default_rng, range(30)):
        x = rng.random(500)
        data = pd.DataFrame({"x": x, "y": rng.random(500) < expit(1.5 * np.sin(6 * x))})
        bands = smooth("y ~ poly(x, 8)", data).get_prediction({"x": grid}).summary_frame()
        bands = bands.xs(True, level="class")
        truth = expit(1.5 * np.sin(6 * grid))
        covered.append((bands.ci_lower.to_numpy() < truth) & (truth < bands.ci_upper.to_numpy()))
    assert 0.92 < np.mean(covered) < 0.99


@pytest.mark.parametrize(
    "formula, shrink",
    [
        ("y ~ poly(x, z, 5) + g", ["g"]),
        ("y ~ poly(x, 6) * g + z", True),
        ("y ~ g + poly(x, 4):g + poly(z, 3)", None),
        ("y ~ bs(x, df=6) + ns(z, df=4) * g", True),
        ("y ~ te(cr(x, df=3), cr(z, df=3), constraints='center')", None),
        ("y ~ poly(x, 4) * z", True),
    ],
)
def test_units_shifts_base_levels_and_the_reference_class_change_no_probability(formula, shrink):
    other = DATA.assign(x=2000 + 30 * DATA.x, z=DATA.z * 1e-9, g=DATA.g.replace("a", "d"))
    one, two = smooth(formula, DATA, shrink), smooth(formula, other, shrink, reference="C")
    assert one.converged and two.converged
    assert_allclose(one.fittedvalues, two.fittedvalues, atol=1e-6)
    assert_allclose(one.edf, two.edf, atol=1e-4)
    assert_allclose(one.anova().pvalue, two.anova().pvalue, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"penalty": "smooth", "shrink": True}, {"penalty": "ridge", "alpha": "auto"}]
)
def test_counts_and_frequencies_give_the_fit_of_their_individuals(options):
    side = "poly(selfLR, 8) + C(educ)"
    counts = pd.crosstab([ANES.selfLR, ANES.educ], ANES.vote).set_axis(["no", "yes"], axis=1)
    repeats = ANES.value_counts(["vote", "selfLR", "educ"]).reset_index()
    expected = fit(f"vote ~ {side}", ANES, fit_options=options)
    for results in (
        fit(f"no + yes ~ {side}", counts.reset_index(), fit_options=options),
        fit(f"vote ~ {side}", repeats, freq_weights="count", fit_options=options),
    ):
        assert_allclose(results.predict(ANES), expected.predict(ANES), atol=1e-7)
        assert_allclose([results.aic, results.bic], [expected.aic, expected.bic])


def test_structure_holds_under_smoothing():
    results = smooth(
        "y ~ poly(x, 5) + poly(z, 4) + g + f",
        shrink=["g", "f"],
        class_formulas={"C": "poly(x, 2) + poly(z, 4) + g"},
        tie=["poly(z, 4)", "g"],
        constraints="B:f = 0.25",
        offset={"B": DATA.z / 10},
    )
    tied = results.coef.filter(regex="^[zg]", axis=0)
    assert results.converged and len(tied) == 7 and results.params["B", "f"] == 0.25
    assert_allclose(tied["B"], tied["C"])
    assert results.edf["f"] == 0 and 1 <= results.edf["poly(z, 4)"] < 4


def test_a_fixed_slope_is_the_same_as_an_offset():
    fixed = smooth("vote ~ poly(selfLR, 5) + age + educ", ANES, True, constraints="1:age = 0.01")
    offset = smooth("vote ~ poly(selfLR, 5) + educ", ANES, True, offset={1: ANES.age / 100})
    assert_allclose(fixed.fittedvalues, offset.fittedvalues, atol=1e-6)


def test_only_what_no_penalty_identifies_is_omitted():
    data = DATA.assign(two=DATA.x > 0, of_g=DATA.g.map({"a": 1, "b": 5, "c": 2})).eval(
        "two = two * 1"
    )
    results = smooth("y ~ poly(f, 8) + poly(two, 8) + g + of_g", data, ["g"])
    assert results.bse.notna().all() and results.edf["poly(two, 8)"] == pytest.approx(2)
    assert 2 <= results.edf["poly(f, 8)"] <= 4
    with pytest.warns(CollinearityWarning, match="zero: 'twin'$"):
        twins = smooth("y ~ poly(f, 8) + twin + g", data.assign(twin=2 * data.f), ["g"])
    assert_allclose(twins.fittedvalues, smooth("y ~ poly(f, 8) + g", data, "g").fittedvalues, 1e-6)


@pytest.mark.parametrize("curve", ["poly(x, 6)", "bs(x, df=5)"])
def test_an_empty_level_diverges_and_leaves_the_fit_of_the_other_rows(curve):
    data = DATA.assign(y=((DATA.y == "B") | (DATA.x.abs() < 0.5)) & (DATA.g != "c"))
    data = data.assign(x=data.x.clip(-1.7, 1.7).where(data.g != "c", 0))
    curve = curve.replace("df=5", "knots=[-0.5, 0.5]")
    with pytest.warns(polymnlogit.SeparationWarning, match="shrink=True"):
        results = smooth(f"y ~ {curve} + g", data)
    rest = smooth(f"y ~ {curve} + g", data[data.g != "c"])
    assert results.separation.kind == "quasi-complete"
    assert results.separation.limits[True, "g[T.c]"] == -np.inf
    assert_allclose(results.bse.drop("g[T.c]", level="term"), rest.bse, rtol=1e-3)
    assert_allclose(results.fittedvalues[data.g != "c"], rest.fittedvalues, atol=1e-4)
    results.remove_data()
    assert "-inf" in str(results.summary())
    assert smooth(f"y ~ {curve} + g", data, True).separation.kind == "none"


@pytest.mark.parametrize("curve", ["poly(x, 8)", "bs(x, df=8)"])
def test_one_far_value_does_not_hide_a_curve_in_the_bulk(curve):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    data = pd.DataFrame({"x": [1000, *x], "y": [True, *(rng.random(400) < expit(x**2 - 1))]})
    bulk = fit("y ~ poly(x, 2)", data[1:])
    assert smooth(f"y ~ {curve}", data).llf == pytest.approx(bulk.llf, abs=3)


def test_a_linear_term_does_not_take_the_mean_curve_from_its_interaction():
    with pytest.warns(CollinearityWarning):
        beside = smooth("y ~ x + g + poly(x, 4):g")
    assert_allclose(beside.fittedvalues, smooth("y ~ g + poly(x, 4):g").fittedvalues, atol=1e-7)


def test_soft_targets_recover_their_curve_and_sampling_weights_have_no_scale():
    x = np.linspace(-2, 2, 200)
    data = pd.DataFrame({"x": x, "p": expit(np.sin(2 * x)), "w": 1 + x**2}).eval("q = 1 - p")
    sharp = smooth("q + p ~ poly(x, 10)", data, var_weights=np.full(200, 1e4))
    assert_allclose(sharp.fittedvalues["p"], data.p, atol=1e-3)
    one, other = (smooth("q + p ~ poly(x, 10)", data, weights=data.w * c) for c in (1, 1e6))
    assert_allclose(one.bse, other.bse, rtol=1e-6)


def test_a_new_level_of_a_shrunk_factor_has_no_effect():
    results = smooth("vote ~ age + C(educ)", ANES, "educ")
    expected = expit(results.params[1, "Intercept"] + 40 * results.params[1, "age"])
    assert results.predict({"age": [40], "educ": [99]})[1][0] == pytest.approx(expected)


def test_separation_by_a_penalised_term_is_told():
    with pytest.warns(ValueWarning, match="separates the classes"):
        results = smooth("y ~ poly(x, 6)", datasets.load("interval"))
    assert results.separation.kind == "none" and "separates the" in " ".join(
        str(results.summary()).split()
    )


def test_the_test_of_an_unpenalised_term_is_walds():
    results = smooth("y ~ poly(x, 6) + g")
    own = results.params.filter(like="g[")
    wald = own @ np.linalg.solve(results.cov_params().loc[own.index, own.index], own)
    assert_allclose(results.anova().loc["g", ["statistic", "df"]], [wald, 4])


class ByHand(NamedTuple):
    """A penalised fit by the oracles, at the fixed point of Fellner and Schall."""

    params: np.ndarray
    scores: np.ndarray
    information: np.ndarray  # H
    penalty: np.ndarray  # S
    bayesian: np.ndarray  # V = (H + S)⁻¹


def by_hand(columns, labels, roughness):
    model = columns, one_hot(labels), roughness
    strength = settled_strength(*model)
    _, params, _, _ = penalised_fit(*model, strength)
    at_the_fit = by_class(columns, 3), one_hot(labels), params
    hessian, penalty = information(*at_the_fit), strength * np.kron(np.eye(2) - 1 / 3, roughness)
    return ByHand(params, row_scores(*at_the_fit), hessian, penalty, linalg.inv(hessian + penalty))


def gentle_curve():
    """Rows on [−1, 1] in three classes, and their fit by hand at degree 5."""
    rng, x = np.random.default_rng(3), np.linspace(-1, 1, 400)
    labels = draw(rng, np.column_stack([0 * x, np.sin(3 * x), x**2]))
    nodes, weights = legendre.leggauss(6)
    bends = polynomial.polyval(nodes, polynomial.polyder(np.eye(6), 2))
    exact = by_hand(polynomial.polyvander(x, 5), labels, bends * weights @ bends.T)
    return pd.DataFrame({"x": x, "y": labels, "pair": np.arange(400) % 200}), exact


@pytest.mark.parametrize("cov_type", ["HC0", "cluster"])
def test_a_robust_covariance_is_the_sandwich_plus_the_bias_of_smoothing(cov_type):
    data, exact = gentle_curve()
    options, scores = {"cov_type": cov_type}, exact.scores
    if cov_type == "cluster":
        options["cov_kwds"] = {"groups": "pair", "use_correction": False}
        scores = scores[:200] + scores[200:]
    sandwich = exact.bayesian @ scores.T @ scores @ exact.bayesian
    bias = exact.bayesian @ exact.penalty @ exact.bayesian
    assert (np.diag(bias) > np.diag(sandwich)).any()  # so it cannot hide in the tolerance
    results = smooth("y ~ poly(x, 5)", data, fit_options=options)
    assert_allclose(results.cov_params(), sandwich + bias, rtol=1e-3, atol=1e-5)


def wald_and_weights(exact, effects):
    """Wald's statistic with V, and its weights: the eigenvalues of V H V relative to V."""
    effects = np.kron(np.eye(2), effects)
    bayesian = effects @ exact.bayesian @ effects.T
    frequentist = effects @ exact.bayesian @ exact.information @ exact.bayesian @ effects.T
    estimate = effects @ exact.params
    return estimate @ linalg.solve(bayesian, estimate), linalg.eigvalsh(frequentist, bayesian)


def assert_is_satterthwaites(row, wald, weights):
    """Σ w χ²₁ has the mean and the variance of `scale` times a χ² on `df`."""
    scale, df = weights @ weights / weights.sum(), weights.sum() ** 2 / (weights @ weights)
    expected = wald / scale, df, stats.chi2.sf(wald / scale, df)
    assert_allclose(row[["statistic", "df", "pvalue"]].astype(float), expected, rtol=2e-3)


def test_the_test_of_a_curve_cubes_what_its_weights_lack():
    data, exact = gentle_curve()
    wald, weights = wald_and_weights(exact, np.eye(6)[1:])
    row = smooth("y ~ poly(x, 5)", data).anova().loc["poly(x, 5)"]
    assert_is_satterthwaites(row, wald, 1 - (1 - weights) ** 3)


def test_the_test_of_random_intercepts_keeps_its_weights():
    data = ANES.assign(party=ANES.PID // 3)
    columns = np.c_[np.ones(len(data)), one_hot(data.educ)]
    exact = by_hand(columns, data.party, np.diag([0] + [1] * 7))
    wald, weights = wald_and_weights(exact, np.diff(np.eye(8)[1:], axis=0))
    row = smooth("party ~ C(educ)", data, True).anova().loc["C(educ)"]
    assert_is_satterthwaites(row, wald, weights)


@pytest.mark.filterwarnings("ignore:every term is shrunk")
def test_a_saved_fit_keeps_its_summary_and_predictions(tmp_path):
    results = smooth("y ~ poly(x, 5) + g", shrink=True)
    text, expected = str(results.summary()), results.predict(DATA)
    assert text.index("poly(x, 5)") < text.index("y = B") and "Bayesian" in text
    results.save(tmp_path / "fit.zip", remove_data=True)
    for again in (polymnlogit.load(tmp_path / "fit.zip"), pickle.loads(pickle.dumps(results))):
        assert str(again.summary()) == text
        assert_allclose(again.predict(DATA), expected)


def test_the_recoded_model_fits_again_from_its_estimate_and_the_original_is_untouched():
    model = polymnlogit.PolyMNLogit.from_formula("y ~ poly(x, 4) + g", DATA)
    first = model.fit(penalty="smooth", shrink="g")
    again = first.model.fit(first.params, penalty="smooth", shrink="g")
    assert_allclose(again.params, first.params, atol=1e-6)
    assert "g[a]" in first.coef.index and "g[T.b]" in model.exog_names
    assert_allclose(first.coef.filter(like="g[", axis=0).sum(), 0, atol=1e-9)


def test_a_dask_frame_gives_the_same_fit():
    frame = pytest.importorskip("dask.dataframe").from_pandas(DATA, npartitions=2)
    formula = "y ~ poly(x, 5) + bs(z, knots=[3]) + g"
    assert_allclose(
        smooth(formula, frame, True).params, smooth(formula, DATA, True).params, atol=1e-6
    )


def test_too_few_rounds_are_told():
    with pytest.warns(ConvergenceWarning, match="Raise maxiter"):
        assert not smooth("y ~ poly(x, 6)", fit_options={"maxiter": 1}).converged


@pytest.mark.parametrize(
    "shrink, options, message",
    [
        (["h"], {}, "shrink names 'h', but the terms are 'g', 'poly"),
        (3, {}, "give True, or a list"),
        ("g", {"constraints": "B:g[T.b] = 0"}, "names single levels of g"),
        ("g", {"tie": "g[T.b]"}, "names single levels of g"),
        (None, {"fit_options": {"alpha": 1}}, "alpha belongs to another penalty"),
    ],
)
def test_bad_arguments_are_refused_with_the_remedy(shrink, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        smooth("y ~ poly(x, 3) + g", DATA, shrink, **options)


def test_ridge_on_counts_standardises_over_the_individuals():
    table = pd.DataFrame({"x": [0, 1, 10], "no": [30, 10, 1], "yes": [10, 30, 1]})
    results = fit("no + yes ~ x", table, fit_options={"penalty": "ridge", "alpha": 10})
    assert results.params["yes", "x"] == pytest.approx(0.1912, abs=5e-5)


def test_ridge_chooses_the_fixed_point_of_fellner_and_schall():
    scaled = DATA.assign(**{v: (DATA[v] - DATA[v].mean()) / DATA[v].std(ddof=0) for v in "xzf"})
    results = fit("y ~ x + z + f", scaled, fit_options={"penalty": "ridge", "alpha": "auto"})
    params, edf = fellner_schall(results.model.exog, one_hot(DATA.y), np.diag([0.0, 1, 1, 1]))
    assert_allclose(results.params, params, atol=1e-4)
    assert results.aic == pytest.approx(2 * edf - 2 * results.llf, abs=1e-3)
    given = results.model.fit(penalty="ridge", alpha=results.alpha)
    assert_allclose(given.params, results.params, atol=1e-9)
    assert_allclose(given.edf, results.edf)


@pytest.mark.filterwarnings("ignore:ridge has shrunk")
def test_cross_validated_ridge_shrinks_noise_more_than_signal():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(150, 8))).add_prefix("x")
    options = {"penalty": "ridge", "alpha": "cv"}
    noise, signal = (
        fit(
            "y ~ .",
            data.assign(y=rng.random(150) < expit(size * data.sum(axis=1))),
            fit_options=options,
        )
        for size in (0, 1)
    )
    assert noise.alpha > 20 * signal.alpha and noise.edf.sum() < 5 < signal.edf.sum()
    assert signal.pvalues.isna().all() and "cross-validation" in str(signal.summary())
