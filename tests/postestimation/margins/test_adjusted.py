"""Factors by name, the reference of a contrast, and adjustments for the number of contrasts."""

import pickle

import numpy as np
import pytest
from families.cases import DATA
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests

import polymnlogit
from polymnlogit import PolyMNLogit

ROWS = DATA.assign(g=np.array(list("pqrs"))[DATA.stratum], high=DATA.z > 2)
FIT = PolyMNLogit.from_formula("y ~ x + g + high", ROWS).fit()
BY_G = FIT.margins("g")


def test_named_factors_are_crossed_at_all_their_levels():
    at = {"g": list("pqrs"), "high": [False, True], "x": [0, 1]}
    found = FIT.margins("g", "high", at={"x": [0, 1]}).summary_frame()
    assert found.equals(FIT.margins(at=at).summary_frame())


def test_a_reference_is_subtracted_from_each_other_value():
    found = BY_G.contrast("g", reference="r")
    assert found.variables == ["g = p - r", "g = q - r", "g = s - r"]
    assert_allclose(found.margeff, BY_G.margeff[[0, 1, 3]] - BY_G.margeff[2])
    assert_allclose(found.margeff_se[0], BY_G.contrast("g").margeff_se[1])


@pytest.mark.parametrize("method", ["holm", "bonferroni"])
@pytest.mark.parametrize("scale", ["difference", "ratio"])
def test_adjustments_match_statsmodels(method, scale):
    margins = FIT.margins("high", at={"x": [0, 1]})
    plain = margins.contrast("high", scale=scale)
    found = margins.contrast("high", scale=scale, adjust=method)
    assert_allclose(found.tidy().p_value, multipletests(plain.tidy().p_value, method=method)[1])
    assert_allclose(found.conf_int(0.06), plain.conf_int(0.01))
    assert pickle.loads(pickle.dumps(found)).tidy().equals(found.tidy())
    assert "6 distinct comparisons" in polymnlogit.table(found).as_text().replace("\n", " ")


def test_the_two_classes_of_a_binary_outcome_count_once():
    margins = (
        PolyMNLogit.from_formula("is_a ~ x + C(g)", ROWS.assign(g=ROWS.z // 1)).fit().margins("g")
    )
    plain, found = margins.contrast("g"), margins.contrast("g", adjust="holm")
    expected = multipletests(plain.pvalues[:, 0], method="holm")[1]
    assert_allclose(found.pvalues, np.c_[expected, expected])


def test_simultaneous_inference_among_equal_groups_is_tukeys():
    counts = {"y": [0, 1] * 4, "g": np.repeat(list("pqrs"), 2)}
    counts["n"] = 250_000 + np.array([0, 0, 400, -400, 900, -900, 2500, -2500])
    margins = PolyMNLogit.from_formula("y ~ g", counts, freq_weights="n").fit().margins("g")
    found = margins.contrast("g", how="pairwise", adjust="simultaneous").tidy()
    tukey = stats.studentized_range(4, np.inf)
    assert_allclose(found.p_value, tukey.sf(found.statistic.abs() * np.sqrt(2)), 0.01)
    reach = (found.ci_upper - found.estimate) / found.std_err
    assert_allclose(reach, tukey.isf(0.05) / np.sqrt(2), 0.001)


def test_an_adjustment_follows_combine_and_ends_at_the_next_contrast():
    adjusted = FIT.margins("high", "g").contrast("high", adjust="bonferroni")
    assert "4 distinct" in adjusted.combine({"AB": ["A", "B"]}).notes[-1]
    assert (
        adjusted.contrast("g").notes
        == FIT.margins("high", "g").contrast("high").contrast("g").notes
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FIT.margins("x"), "not a factor"),
        (lambda: FIT.margins("nope"), "not a variable"),
        (lambda: FIT.margins({"x": 1}), r"margins\(at="),
        (lambda: FIT.margins("g", at={"g": "p"}), "set twice"),
        (lambda: BY_G.contrast("g", reference="t"), "values of 'g' are"),
        (lambda: BY_G.contrast("g", reference="p", how="pairwise"), "has no reference"),
        (lambda: BY_G.contrast("g", adjust="tukey"), "adjust is 'tukey'"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
