"""The verdict on existence, and what is reported when the estimate does not exist."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import by_class, draw, fit, one_hot, signs_by_linear_program, survey_like
from separation_problems import long_tailed, small_problem, wrong_verdicts
from statsmodels.tools import sm_exceptions

from polymnlogit import PolyMNLogit, SeparationWarning, datasets

QUIET = {"on_separation": "ignore"}
ANES, IRIS = datasets.load("anes96"), datasets.load("iris")


def kind(formula, data, **options):
    return PolyMNLogit.from_formula(formula, data, **options).check_separation().kind


def test_verdicts_equal_those_of_a_full_linear_program():
    wrong, right = wrong_verdicts(range(500))
    assert not wrong and min(right.values()) > 40


def test_signs_of_the_limits_equal_those_of_linear_programs():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(60):
        data = pd.DataFrame(rng.integers(-4, 5, (20, 2)), columns=["a", "b"])
        columns = np.c_[np.ones(20), data]
        data["y"] = draw(rng, columns @ rng.normal(size=(3, 3)) * 2)
        if data.y.nunique() == 3:
            limits = fit("y ~ a + b", data, fit_options=QUIET).separation.limits
            signs = np.where(np.isfinite(limits), 0, np.sign(limits))
            assert_array_equal(
                signs, signs_by_linear_program(by_class(columns, 3), one_hot(data.y))
            )
            seen |= set(map(str, signs))
    assert seen == {"0.0", "1.0", "-1.0", "nan"}


def test_separated_fits_reach_the_supremum():
    checked = 0
    for problem in filter(None, map(small_problem, range(0, 400, 5))):
        results = problem[0].fit(**QUIET)
        if not results.separation.exists:
            checked += 1
            further = problem[0].fit(maxiter=results.mle_retvals["iterations"] + 10, tol=0, **QUIET)
            assert results.llf == pytest.approx(further.llf, abs=1e-7)
    assert checked > 10


@pytest.mark.parametrize("degree", [6, 8])
@pytest.mark.parametrize("separated", [False, True])
def test_long_tails_never_give_the_wrong_verdict(degree, separated):
    kinds = {kind(f"y ~ poly(x, {degree})", long_tailed(s, degree, separated)) for s in range(8)}
    assert kinds == {"complete" if separated else "none"}


def test_one_overlapping_pair_among_100_000_rows_decides():
    x = np.sort(np.random.default_rng(0).normal(size=100_000))
    data = pd.DataFrame({"x": x, "y": np.arange(len(x)) >= 60_000})
    data.loc[[59_999, 60_000], "y"] = [True, False]
    assert kind("y ~ x", data) == "none"
    assert kind("y ~ x", data.drop([59_999, 60_000])) == "complete"


@pytest.mark.parametrize("level", ["a rare one", "the rare one"])
def test_a_level_of_3_rows_in_one_class_is_found(level):
    data = survey_like(100_000)
    data.loc[[7, 50_001, 99_998], ["g", "y"]] = [level.replace("a ", "A "), "B"]
    report = fit("y ~ x + g", data, fit_options=QUIET).separation
    assert report.kind == "quasi-complete"
    assert list(np.flatnonzero(report.observations)) == [7, 50_001, 99_998]
    assert "rare one' of g has nobody in classes 'A' and 'C'" in " ".join(report.summary().split())


def test_empty_cells_are_named_once_and_firth_mends_them():
    with pytest.warns(SeparationWarning, match="firth") as caught:
        results = fit("PID ~ C(educ)", ANES)
    assert len(caught) == 1 and issubclass(
        SeparationWarning, sm_exceptions.PerfectSeparationWarning
    )
    assert (results.separation.kind, results.converged) == ("quasi-complete", False)
    assert "Level 1 of educ has nobody in classes 3 and 5" in " ".join(
        results.separation.summary().split()
    )
    counts = pd.crosstab(ANES.educ, ANES.PID).to_numpy()
    limits = results.separation.limits
    assert limits[3, "Intercept"] == -np.inf and limits[5, "C(educ)[T.2]"] == np.inf
    assert limits[1, "Intercept"] == pytest.approx(np.log(counts[0, 1] / counts[0, 0]))
    assert results.bse[1, "Intercept"] == pytest.approx(np.sqrt((1 / counts[0, :2]).sum()))
    # In a saturated model Firth's penalty adds a half to each cell.
    firth = fit("PID ~ C(educ)", ANES, fit_options={"penalty": "firth"})
    expected = (counts + 0.5) / (counts + 0.5).sum(axis=1, keepdims=True)
    assert_allclose(firth.predict({"educ": range(1, 8)}), expected, rtol=1e-7)
    assert firth.separation.kind == "quasi-complete" and "Firth" in str(firth.summary())


def test_finite_coefficients_are_those_of_the_limiting_model():
    formula = "species ~ petal_length + petal_width"
    results = fit(formula, IRIS, reference="versicolor", fit_options=QUIET)
    rest = fit(formula, IRIS[IRIS.species != "setosa"])
    assert results.llf == pytest.approx(rest.llf, abs=1e-9)
    assert_allclose(
        results.summary_frame().loc["virginica"].iloc[:, :6], rest.summary_frame().iloc[:, :6], 1e-7
    )
    assert results.separation.pairs.sum().to_dict() == {
        "setosa": 2,
        "versicolor": 1,
        "virginica": 1,
    }
    direction = results.separation.direction
    assert not direction["virginica"].any()
    assert results.model.loglike(results.params - direction) < results.llf
    assert results.model.loglike(results.params + 100 * direction) >= results.llf - 1e-12


def test_nothing_shows_a_diverging_quantity_as_an_estimate():
    results = fit("PID ~ C(educ)", ANES, fit_options={"cov_type": "HC0", **QUIET})
    assert results.bse[3].isna().all() and results.pvalues[3].isna().all()
    assert results.conf_int().loc[3].isna().all(axis=None) and results.bse[1].notna().all()
    assert "-inf" in str(results.summary()) and "+inf" in str(results.summary())
    with pytest.warns(sm_exceptions.InvalidTestWarning, match="diverges"):
        assert results.wald_test_terms().table.pvalue.isna().all()
    with pytest.warns(sm_exceptions.InvalidTestWarning, match="diverges"):
        assert np.isnan(results.t_test("3:Intercept").effect).all()
    assert np.isfinite(results.t_test("3:Intercept + 3:C(educ)[T.2]").pvalue)
    errors = results.get_prediction({"educ": [1, 2]}).se
    assert errors.isna().to_numpy().nonzero()[1].tolist() == [3, 5]


@pytest.mark.parametrize("seed", range(4))
def test_newton_does_not_run_along_the_cone_until_rounding_spoils_the_likelihood(seed):
    data = datasets.load("six_classes").sample(frac=1, random_state=seed)
    tie = ["Intercept", "x1", "x1^2", "x2^2"]
    results = fit("y ~ poly(x1, x2, 2)", data, tie=tie, fit_options=QUIET)
    # The maximum of the limiting model, by statsmodels.
    assert results.llf == pytest.approx(-1448.9978226, abs=1e-7)
    assert results.params.abs().max() < 1e6


def test_on_separation_can_raise():
    with pytest.raises(sm_exceptions.PerfectSeparationError, match="quasi-complete"):
        fit("PID ~ C(educ)", ANES, fit_options={"on_separation": "raise"})


def test_the_interval_problem_is_separated_from_degree_2():
    assert [kind(f"y ~ poly(x, {d})", datasets.load("interval")) for d in (1, 2)] == [
        "none",
        "complete",
    ]


def test_the_quadrilaterals_are_classified_within_100_iterations():
    data = datasets.load("quadrilaterals")
    fits = (fit(f"y ~ poly(x1, x2, {degree})", data, fit_options=QUIET) for degree in range(2, 12))
    results = next(results for results in fits if not results.separation.exists)
    assert results.separation.kind == "complete" and results.mle_retvals["iterations"] <= 100
    assert (results.predict(which="class") == data.y).all()


def test_many_separated_rows_are_all_classified_whatever_their_order():
    data = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (30_000, 2)), columns=["a", "b"])
    data["y"] = np.c_[data.a**2 + data.b, data.a * data.b, 0.3 - data.b**2].argmax(axis=1)
    first, second = (fit("y ~ poly(a, b, 2)", d, fit_options=QUIET) for d in (data, data[::-1]))
    assert first.separation.kind == "complete" and first.error < 1e-6
    assert (first.history.error.diff().dropna() < 1e-6).all()
    assert (second.predict(data, which="class") == data.y).all()


def test_predictions_under_separation_ignore_row_order_and_reference():
    data = datasets.load("three_lines")
    first = fit("y ~ poly(x1, x2, 2)", data, fit_options=QUIET)
    second = fit("y ~ poly(x1, x2, 2)", data[::-1], reference="C", fit_options=QUIET)
    new = data[["x1", "x2"]] * 1.37
    assert_allclose(first.predict(new), second.predict(new), atol=1e-4)


@pytest.mark.parametrize("options", [{"maxiter": 2}, {"method": "bfgs"}, {"tol": 1e-3}])
def test_the_verdict_does_not_depend_on_where_the_solver_stops(options):
    with nullcontext() if "method" in options else pytest.warns(sm_exceptions.ConvergenceWarning):
        results = fit("PID ~ C(educ)", ANES, fit_options=options | QUIET)
    assert ("did not converge" in str(results.summary())) == ("method" not in options)
    expected = fit("PID ~ C(educ)", ANES, fit_options=QUIET)
    assert_allclose(results.separation.limits, expected.separation.limits, atol=1e-8)
