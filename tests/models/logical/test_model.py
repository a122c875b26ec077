import io
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime, approx_hess
from statsmodels.tools.sm_exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    PerfectSeparationError,
)

import polymnlogit
from polymnlogit import LogicalLogit, PolyMNLogit, SeparationWarning, datasets

CYCLE = {"A": "u & ~v", "B": "v & ~w", "C": "w & ~u"}
TRUTH = np.array([0.5, -0.3, 1.5, 0.5, -1.2, -0.8, 0.5, 1.4, -0.4])


def cycle_scores(params, data):
    u, v, w = expit(params.reshape(3, 3) @ [np.ones(len(data)), data.x1, data.x2])
    return np.column_stack([u * (1 - v), v * (1 - w), w * (1 - u)])


def simulate(n, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(-3, 3, (n, 2)), columns=["x1", "x2"])
    scores = cycle_scores(TRUTH, data)
    drawn = (rng.random((n, 1)) * scores.sum(1, keepdims=True) > scores.cumsum(1)).sum(1)
    return data.assign(y=np.array(list("ABC"))[drawn], f=rng.integers(1, 4, n))


NOISY = simulate(1500)
ONE_HOT = pd.get_dummies(NOISY.y).to_numpy()


def cycle(data=NOISY, formula="y ~ x1 + x2", **options):
    return LogicalLogit.from_formula(formula, data, **{"rules": CYCLE, **options})


def test_nine_parameters_separate_three_lines_and_hold_outside_the_data():
    data, wide = datasets.load("three_lines"), datasets.three_lines(half_width=5, points=101)
    with pytest.warns(SeparationWarning, match=r"separation in gate 'u' \(complete\), gate 'v'"):
        logical = cycle(data).fit()
    linear, quadratic = (
        PolyMNLogit.from_formula(f"y ~ poly(x1, x2, {d})", data).fit(on_separation="ignore")
        for d in (1, 2)
    )
    table = polymnlogit.compare([linear, quadratic, logical])
    assert table.parameters.tolist() == [6, 12, 9]
    assert table.separation.tolist() == ["none", "complete", "complete"]
    assert (logical.predict(wide, which="class") == wide.y).mean() > 0.99
    assert (quadratic.predict(wide, which="class") == wide.y).mean() < 0.9
    assert logical.bse.isna().all() and not logical.converged
    assert logical.separation.limits["u"].tolist() == [np.inf, -np.inf, np.inf]


def test_rules_that_partition_are_a_sequence_of_binary_logits():
    data = datasets.load("anes96").assign(side=lambda d: np.sign(d.PID - 3))
    rules = {1: "leans & right", 0: "~leans", -1: "leans & ~right"}
    model = LogicalLogit.from_formula(
        "side ~ poly(age, 2)", data, rules=rules, gate_formulas={"right": "selfLR + income"}
    )
    results = model.fit()
    leans = smf.logit("I(1 * (side != 0)) ~ age + I(age**2)", data).fit(disp=False)
    right = smf.logit("I(1 * (side > 0)) ~ selfLR + income", data[data.side != 0]).fit(disp=False)
    np.testing.assert_allclose(results.params, [*leans.params, *right.params], rtol=1e-7)
    np.testing.assert_allclose(results.bse, [*leans.bse, *right.bse], rtol=1e-7)
    assert results.llf == pytest.approx(leans.llf + right.llf) == -results.objective
    assert results.coef.loc["selfLR"].tolist() == [0, results.params["right", "selfLR"]]
    pd.testing.assert_series_equal(model.fit(normalize=True).params, results.params)


@pytest.mark.parametrize("normalize", [False, True])
def test_the_fit_and_its_covariance_match_a_plain_optimiser(normalize):
    def errors(params):
        scores = cycle_scores(params, NOISY)
        return -np.log(scores / (scores.sum(1, keepdims=True) if normalize else 1))[ONE_HOT]

    def total(params):
        return errors(params).sum()

    results = cycle().fit(normalize=normalize)
    plain, params = optimize.minimize(total, TRUTH), results.params.to_numpy()
    assert results.converged and results.objective == pytest.approx(plain.fun, abs=1e-6)
    assert results.history.error.iloc[-1] == pytest.approx(results.objective)
    np.testing.assert_allclose(params, plain.x, atol=1e-3)
    covariance = np.linalg.inv(approx_hess(params, total))
    if not normalize:
        rows = approx_fprime(params, errors, centered=True)
        covariance = covariance @ rows.T @ rows @ covariance
    np.testing.assert_allclose(results.cov_params(), covariance, rtol=1e-3, atol=1e-6)
    scores = cycle_scores(params, NOISY)
    np.testing.assert_allclose(results.predict(which="score"), scores)
    np.testing.assert_allclose(results.predict(), scores / scores.sum(1, keepdims=True))
    assert results.llf == pytest.approx(np.log(results.predict().to_numpy()[ONE_HOT]).sum())


def test_soft_targets_from_the_model_give_back_its_coefficients():
    scores = cycle_scores(TRUTH, NOISY)
    data = NOISY.join(pd.DataFrame(scores / scores.sum(1, keepdims=True), columns=list("ABC")))
    with pytest.warns(UserWarning, match="fits a row or cluster exactly"):
        results = cycle(data, "A + B + C ~ x1 + x2", weights="f").fit(normalize=True)
    np.testing.assert_allclose(results.params, TRUTH, atol=1e-6)
    assert results.error < 1e-9


@pytest.mark.parametrize("normalize", [False, True])
def test_frequency_weights_equal_repeated_rows(normalize):
    weighted = cycle(freq_weights="f").fit(normalize=normalize, n_starts=1)
    repeated = cycle(NOISY.loc[NOISY.index.repeat(NOISY.f)]).fit(normalize=normalize, n_starts=1)
    pd.testing.assert_frame_equal(weighted.summary_frame(), repeated.summary_frame(), rtol=1e-5)
    assert weighted.bic == pytest.approx(repeated.bic)


@pytest.mark.parametrize("n", [2000, 21_000])
def test_a_rule_with_or_finds_both_of_its_gates(n):
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    data["y"] = (rng.random(n) < expit(3 * data.a - 2)) | (rng.random(n) < expit(3 * data.b - 2))
    rules = {True: "u | v", False: "~u & ~v"}
    results = LogicalLogit.from_formula("y ~ a + b", data, rules=rules).fit(n_starts=3)
    first, second = results.coef.loc["a"].sort_values(ascending=False).index
    for gate, truth in [(first, [-2, 3, 0]), (second, [-2, 0, 3])]:
        assert (abs(results.params[gate] - truth) < 4 * results.bse[gate]).all()
    assert results.converged and results.separation is None


def test_a_diverging_search_gives_no_standard_errors():
    model = cycle(datasets.load("three_lines"))
    with pytest.warns(SeparationWarning, match="do not determine the coefficients"):
        results = model.fit(normalize=True)
    assert results.summary_frame()[["coef", "p_value"]].isna().all(axis=None)
    assert results.error < 1e-8 and not results.converged
    with pytest.raises(PerfectSeparationError):
        model.fit(on_separation="raise")


def test_one_separated_gate_leaves_the_other_its_inference():
    iris = datasets.load("iris")
    rules = {"setosa": "s", "versicolor": "~s & ~v", "virginica": "~s & v"}
    model = LogicalLogit.from_formula("species ~ petal_width", iris, rules=rules)
    results = model.fit(on_separation="ignore")
    report = results.separation
    assert (report.kind, report["s"].kind, report["v"].kind) == (
        "quasi-complete",
        "complete",
        "none",
    )
    plain = smf.logit("I(1 * (species == 'virginica')) ~ petal_width", iris[50:]).fit(disp=False)
    np.testing.assert_allclose(results.bse["v"], plain.bse, rtol=1e-6)
    np.testing.assert_allclose(results.boundaries().std_err.isna(), [True, False])
    a, b = plain.params
    gradient = np.array([-1 / b, a / b**2])
    wanted = np.sqrt(gradient @ plain.cov_params() @ gradient)
    assert results.boundaries().std_err[1] == pytest.approx(wanted, rel=1e-5)


def test_a_gate_that_is_never_off_gets_its_own_advice():
    model = cycle(rules={"A": "u & k", "B": "~u & v", "C": "~u & ~v"})
    with pytest.warns(SeparationWarning, match="other state of 'k'.*normalize=True"):
        model.fit()


def test_a_column_that_a_gate_never_sees_vary_is_omitted_from_it():
    data = NOISY.assign(z=(NOISY.y == "B") * NOISY.f)  # B says nothing about u
    with pytest.warns(CollinearityWarning, match="in gate u.*'z'"):
        results = cycle(data, gate_formulas={"u": "x1 + z"}).fit()
    assert results.summary_frame().note["u", "z"] == "omitted"


@pytest.mark.parametrize("normalize", [False, True])
def test_a_fit_that_is_cut_short_warns(normalize):
    with pytest.warns(ConvergenceWarning):
        results = cycle().fit(normalize=normalize, maxiter=1, on_separation="ignore")
    assert "did not converge" in results.summary().extra_txt


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("data", [NOISY[:600], datasets.three_lines(points=15)])
def test_results_survive_files_pickles_and_the_removal_of_data(data, normalize):
    results = cycle(data).fit(normalize=normalize, n_starts=2, on_separation="ignore")
    file, text, wanted = io.BytesIO(), str(results.summary()), results.predict(data)
    results.save(file, remove_data=True)
    copies = [polymnlogit.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(results))]
    results.remove_data()
    for copy in [*copies, results]:
        assert str(copy.summary()) == text
        pd.testing.assert_frame_equal(copy.predict(data), wanted)


def test_arrays_give_the_fit_of_the_formula():
    exog = np.column_stack([np.ones(len(NOISY)), NOISY.x1, NOISY.x2])
    results = LogicalLogit(NOISY.y, exog, rules=CYCLE).fit()
    np.testing.assert_allclose(results.params, cycle().fit().params)


def test_probabilities_sum_to_one_far_outside_the_data():
    far = pd.DataFrame({"x1": [1e5, -1e200, np.nan], "x2": [1e5, 1e200, 0]})
    np.testing.assert_allclose(cycle().fit().predict(far).sum(axis=1, skipna=False), [1, 1, np.nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": {**CYCLE, "D": "u & v"}}, "rules names 'D', which is not a class"),
        ({"rules": {"A": "u", "B": "~u"}}, "no rule for class 'C'"),
        ({"rules": {**CYCLE, "C": "w & ~w"}}, "class 'C' can never be true"),
        ({"gate_formulas": {"q": "x1"}}, "gate_formulas names 'q'"),
        ({"gate_formulas": {"u": "0"}}, "gate 'u' has no terms"),
    ],
)
def test_a_bad_model_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        cycle(**options)


def test_more_starts_can_find_a_better_minimum_and_follow_their_seed():
    one, many, again = (cycle().fit(normalize=True, n_starts=n) for n in (None, 8, 8))
    assert many.objective < one.objective - 0.1
    pd.testing.assert_series_equal(many.params, again.params)


def test_errors_of_probabilities_follow_the_delta_method():
    def probabilities(params):
        scores = cycle_scores(params, NOISY[:5])
        return (scores / scores.sum(axis=1, keepdims=True)).ravel()

    results = cycle().fit(normalize=True)
    table, params = results.get_prediction(NOISY[:5]).summary_frame(), results.params.to_numpy()
    slopes = approx_fprime(params, probabilities, centered=True)
    np.testing.assert_allclose(table.predicted, probabilities(params))
    variances = np.diag(slopes @ results.cov_params().to_numpy() @ slopes.T)
    np.testing.assert_allclose(table.se, np.sqrt(variances), rtol=1e-5)


def test_start_params_choose_among_gates_that_can_swap():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"])
    data["y"] = (3 * data + rng.logistic(size=(400, 2)) > 0).all(axis=1)
    model = LogicalLogit.from_formula("y ~ a + b", data, rules={True: "u & v", False: "else"})
    one = model.fit(start_params=pd.Series({("u", "a"): 1.0, ("v", "b"): 1.0}))
    other = model.fit(start_params=[0, 0, 1, 0, 1, 0])
    assert one.params["u", "a"] > 2 and other.params["u", "b"] > 2
    np.testing.assert_allclose(one.coef, other.coef[["v", "u"]], atol=1e-6)
    with pytest.raises(ValueError, match="start_params must be 6 finite numbers"):
        model.fit(start_params=[0, 1])
