"""Per-class terms, offsets, ties and constraints, and the tests of hypotheses."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import by_class, fit, one_hot, survey_like, textbook_fit
from scipy import linalg, stats
from statsmodels.tools.numdiff import approx_fprime
from statsmodels.tools.sm_exceptions import InvalidTestWarning

from polymnlogit import datasets

DATA = survey_like()
FORMULA = "y ~ poly(x, 2) + z"
DESIGN = by_class(np.c_[np.ones(len(DATA)), DATA.x, DATA.x**2, DATA.z], 3)
UNIT = np.eye(8)


@pytest.mark.parametrize(
    ("options", "matrix", "values"),
    [
        ({"tie": ["z"]}, [UNIT[3] - UNIT[7]], [0]),
        ({"tie": {"poly(x,2)": ["B", "C"]}}, UNIT[1:3] - UNIT[5:7], [0, 0]),
        ({"constraints": "B:x = 2 * C:x"}, [UNIT[1] - 2 * UNIT[5]], [0]),
        ({"constraints": "B:x^2 = -0.3, `C:z` = 1/4"}, UNIT[[2, 7]], [-0.3, 0.25]),
        ({"constraints": ["B:z = C:z = 0.1", "2 * B:z = 0.2"]}, UNIT[[3, 7]], [0.1, 0.1]),
        ({"constraints": ({("B", "x"): 1, ("C", "z"): 3}, 2)}, [UNIT[1] + 3 * UNIT[7]], [2]),
        ({"constraints": (UNIT[[0, 0, 5]], [1, 1, 0])}, UNIT[[0, 5]], [1, 0]),
    ],
)
def test_restricted_fits_equal_a_textbook_fit_on_the_null_space(options, matrix, values):
    basis, origin = linalg.null_space(matrix), np.linalg.pinv(matrix) @ values
    free, covariance = textbook_fit(DESIGN @ basis, one_hot(DATA.y), DESIGN @ origin)
    results = fit(FORMULA, DATA, **options)
    assert_allclose(results.params, origin + basis @ free, atol=1e-10)
    assert_allclose(results.cov_params(), basis @ covariance @ basis.T, atol=1e-10)
    assert results.df_resid == len(DATA) - basis.shape[1]


def test_class_formulas_and_offsets_equal_a_textbook_fit():
    results = fit(FORMULA, DATA, class_formulas={"C": "x - 1"}, offset={"A": "z", "C": DATA.f})
    offset = np.c_[DATA.z, 0 * DATA.z, DATA.f]
    params, covariance = textbook_fit(DESIGN[:, :, [0, 1, 2, 3, 5]], one_hot(DATA.y), offset)
    assert_allclose(results.params, params)
    assert_allclose(results.cov_params(), covariance)
    assert_allclose(results.predict(DATA, offset={"C": "f"}), results.fittedvalues)
    assert results.llnull == pytest.approx(fit("y ~ 1", DATA, offset={"A": "z", "C": "f"}).llf)
    with pytest.raises(ValueError, match="offset for class 'C'"):
        results.predict(DATA)


def test_a_constraint_can_identify_a_column_that_would_be_omitted():
    data = DATA.assign(u=DATA.g == "a", v=DATA.g != "a", y=DATA.y == "A").astype(
        {"u": int, "v": int}
    )
    results = fit("y ~ u + v", data, constraints="True:u + True:v = 0")
    assert results.llf == pytest.approx(fit("y ~ u", data).llf)
    assert results.params.iloc[1] == -results.params.iloc[2] != 0


def test_the_summary_marks_tied_and_fixed_coefficients():
    results = fit(FORMULA, DATA, tie=["z"], constraints="B:x = 1")
    assert list(results.summary_frame().note["B"]) == ["", "fixed", "", "tied"]
    assert str(results.summary()).count("tied") == 2 and "fixed" in str(results.summary())


def test_the_tied_six_class_problem_has_14_parameters():
    options = {
        "tie": ["Intercept", "x1", "x1^2", "x2^2"],
        "fit_options": {"on_separation": "ignore"},
    }
    results = fit("y ~ poly(x1, x2, 2)", datasets.load("six_classes"), **options)
    assert results.nobs - results.df_resid == 14


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraints": "B:x = 1, B:x = 2"}, "contradict"),
        ({"constraints": "B:z = C:z + 1", "tie": ["z"]}, "contradict"),
        ({"constraints": "A:x = 1"}, "reference class"),
        ({"constraints": "B:w = 1"}, "expected a number, or a coefficient"),
        ({"constraints": "B:x * C:x = 1"}, "must be linear"),
        ({"constraints": (np.eye(3), 0)}, "each of the 8 coefficients"),
        ({"tie": ["w"]}, "tie names 'w'"),
        ({"class_formulas": {"A": "x"}}, "reference class"),
        ({"class_formulas": {"D": "x"}}, "not a class"),
    ],
)
def test_impossible_structure_is_an_error(options, message):
    with pytest.raises(ValueError, match=message):
        fit(FORMULA, DATA, **options)


def test_any_constraint_string_gives_a_result_or_a_clear_error():
    rng, results = np.random.default_rng(0), fit(FORMULA, DATA)
    pieces = [
        "B:x",
        "C:x^2",
        "`B:z`",
        "A:x",
        "B:",
        "`",
        "1",
        "0",
        "2.5e3",
        "1e999",
        " ",
        *"+-*/()=,:^é",
    ]
    accepted = 0
    for _ in range(3000):
        try:
            results.t_test("".join(rng.choice(pieces, rng.integers(0, 7))))
            accepted += 1
        except ValueError as error:
            assert "r_matrix" in str(error)
    assert accepted > 100


def test_wald_tests_equal_those_of_statsmodels():
    data = DATA.assign(y=(DATA.y == "B") * 1.0)
    ours = fit("y ~ x + z + g", data)
    theirs = smf.logit("y ~ x + z + g", data).fit(disp=False, tol=1e-12)
    matrix = np.array([[0, 1, -1, 0, 0], [0, 0, 0, 2, 1]])
    for mine, other in [("1:x = 1, 1:g[T.b] - 1:z", "x = 1, g[T.b] - z"), (matrix, matrix)]:
        assert_allclose(
            ours.t_test(mine).summary_frame(), theirs.t_test(other).summary_frame(), 1e-7
        )
        assert ours.wald_test(mine).pvalue == pytest.approx(
            theirs.wald_test(other, scalar=True).pvalue
        )
        assert ours.f_test(mine).pvalue == pytest.approx(theirs.f_test(other).pvalue)
    assert_allclose(ours.wald_test_terms().table, theirs.wald_test_terms(scalar=True).table, 1e-7)


def test_a_term_is_tested_across_all_classes_and_ties_count_once():
    results = fit(FORMULA, DATA, tie=["z"])
    table, chosen = results.wald_test_terms().table, [1, 2, 5, 6]
    values = results.params.to_numpy()[chosen]
    expected = values @ np.linalg.solve(results.cov_params().iloc[chosen, chosen], values)
    assert_allclose(table.loc["poly(x, 2)"], [expected, stats.chi2.sf(expected, 4), 4])
    assert_allclose(table.loc["z"], [results.tvalues["B", "z"] ** 2, results.pvalues["B", "z"], 1])
    with pytest.raises(ValueError, match="already imposes"):
        results.wald_test("B:z = C:z")


def test_a_term_includes_its_columns_in_classes_with_other_formulas():
    results = fit(FORMULA, DATA, class_formulas={"C": "x"})
    assert results.wald_test_terms().table.df_constraint["poly(x, 2)"] == 3


def test_labelled_matrices_and_tables_are_matched_by_label():
    results = fit(FORMULA, DATA)
    row = (results.params * 0).mask(results.params.index == ("C", "x"), 1)[::-1]
    for hypothesis in (row, (row.to_frame().T, 0)):
        assert results.t_test(hypothesis).effect == pytest.approx(results.params["C", "x"])
    assert results.model.loglike(results.coef.iloc[::-1, ::-1]) == pytest.approx(results.llf)


@pytest.mark.filterwarnings("ignore:there are only 3 clusters")
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_too_few_clusters_for_a_joint_test_give_no_statistic():
    results = fit(FORMULA, DATA, fit_options={"cov_type": "cluster", "cov_kwds": {"groups": "g"}})
    with pytest.warns(InvalidTestWarning, match="singular"):
        assert np.isnan(results.wald_test(UNIT[:3]).pvalue)


@pytest.mark.parametrize(
    ("formula", "options", "count"),
    [
        ("y ~ x", {}, 4),
        ("y ~ I(2 * x - z)", {"reference": "C"}, 4),
        (FORMULA, {"tie": ["z"], "constraints": "B:x = 1"}, 2),
        ("y ~ x", {"offset": {"B": "z"}}, 4),
    ],
)
def test_the_likelihood_ratio_test_takes_any_nested_fit(formula, options, count):
    full, small = fit(FORMULA, DATA), fit(formula, DATA[::-1], **options)
    statistic = 2 * (full.llf - small.llf)
    assert_allclose(
        full.compare_lr_test(small), [statistic, stats.chi2.sf(statistic, count), count]
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ f", {}, "not nested"),
        ("y ~ np.log(z)", {}, "not nested"),
        ("y ~ x", {"offset": {"B": "f"}}, "not nested"),
        ("y ~ poly(x, 3) + z", {}, "not nested"),
        ("y ~ x", {"subset": DATA.index > 0}, "same rows"),
        ("y ~ x", {"var_weights": "f"}, "same rows"),
        ("y ~ x", {"weights": "f"}, "outcomes and weights"),
        ("y ~ x", {"fit_options": {"penalty": "firth"}}, "unpenalised"),
    ],
)
def test_the_likelihood_ratio_test_refuses_other_fits(formula, options, message):
    with pytest.raises(ValueError, match=message):
        fit(FORMULA, DATA).compare_lr_test(fit(formula, DATA, **options))


def test_prediction_errors_follow_the_delta_method_and_intervals_stay_probabilities():
    results, new = fit(FORMULA, DATA, tie=["z"]), {"x": [0.5, -9.0], "z": [2, 30]}
    slopes = approx_fprime(
        results.params.to_numpy(), lambda p: np.ravel(results.model.predict(p, new)), centered=True
    )
    table = results.get_prediction(new).summary_frame()
    assert_allclose(table.predicted, np.ravel(results.predict(new)))
    expected = np.sqrt(np.diag(slopes @ results.cov_params().to_numpy() @ slopes.T))
    assert_allclose(table.se, expected, rtol=1e-4, atol=1e-9)
    assert table.eval("0 <= ci_lower <= predicted <= ci_upper <= 1").all()
    assert table.index[4] == (1, "B")
