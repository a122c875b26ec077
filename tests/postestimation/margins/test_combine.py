"""Sums of margins over the classes."""

import pickle

import numpy as np
import pytest
from families.cases import CASES, DATA, fitted
from numpy.testing import assert_allclose

import polymnlogit

SCORES = {"A": 1, "B": 2.5, "C": -1}


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.outcome == "y"])
def test_a_share_is_the_complement_of_the_rest_and_a_score_a_mean(name):
    results = fitted(name)
    margins = results.margins(at={"x": [0, 1]})
    share, rest = margins.combine({"AB": ["A", "B"]}).tidy(), margins.combine({"C": "C"}).tidy()
    assert_allclose(share[["estimate", "ci_lower"]], 1 - rest[["estimate", "ci_upper"]])

    score = margins.combine({"score": SCORES})
    weights = np.array([SCORES[label] for label in margins.classes])
    means = [results.predict(DATA.assign(x=x)).mean() @ weights for x in (0, 1)]
    assert_allclose(score.margeff.ravel(), means)
    matrix = np.kron(weights, np.eye(2))
    assert_allclose(score.cov_params(), matrix @ margins.margeff_cov @ matrix.T)
    either_way = score.contrast("x"), margins.contrast("x").combine({"score": SCORES})
    assert_allclose(*(one.tidy()[["estimate", "p_value"]] for one in either_way))


def test_effects_add_up_and_the_result_prints_and_pickles():
    effects = fitted("cumulative").get_margeff()
    combined = effects.combine({"score": SCORES, "A or C": ["A", "C"]})
    assert_allclose(combined.margeff[:, 1], -effects.margeff[:, effects.classes.index("B")])
    assert "score = 2.5 [B] + [A] - 1 [C]" in str(combined)
    score = fitted("cumulative").margins(at={"x": [0, 1]}).combine({"score": SCORES})
    for table in (combined, score, score.contrast("x")):
        assert str(pickle.loads(pickle.dumps(table))) == str(table)
        assert "score" in polymnlogit.table([table]).as_text()
    assert "Probabilities" not in str(score.contrast("x"))


@pytest.mark.parametrize(
    ("sums", "message"),
    [
        (["A"], "takes a dict"),
        ({"s": ["D"]}, "none of the classes"),
        ({"s": ["A", "A"]}, "twice"),
        ({"s": {"A": "one"}}, "give a number"),
        ({"s": []}, "no class"),
    ],
)
def test_bad_sums(sums, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fitted("logit").margins().combine(sums)


def test_ratios_and_elasticities_do_not_add_up():
    results = fitted("logit")
    ratios = results.margins(at={"x": [0, 1]}).contrast("x", scale="ratio")
    for margins in (ratios, results.get_margeff(method="eydx")):
        with pytest.raises(ValueError, match="do not add up"):
            margins.combine({"AB": ["A", "B"]})
