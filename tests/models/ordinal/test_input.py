"""Orders as people give them, crossing curves, and what an ordinal model refuses."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import polymnlogit

GRADES = ["poor", "fair", "good"]
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.uniform(-1, 1, 400), "sex": RNG.choice(["f", "m"], 400)})
DATA["rank"] = np.digitize(DATA.x + RNG.logistic(size=400), [-0.7, 0.7])
DATA["y"] = np.array(GRADES)[DATA["rank"]]
EXPECTED = smf.polyordinal("rank ~ x", DATA).fit()


@pytest.mark.parametrize(
    ("outcome", "order"),
    [
        (DATA.y, GRADES),
        (DATA.y, np.array(GRADES)),
        (DATA.y.astype("category"), tuple(GRADES)),
        (pd.Categorical(DATA.y, GRADES, ordered=True), None),
        (pd.Categorical(DATA["rank"], [1, 2, 0]), None),
        (pd.Categorical(-DATA["rank"], [0, -1, -2], ordered=True), None),
        (pd.cut(DATA["rank"], 3), None),
        (DATA["rank"] * 5.0 + 0.5, None),
        ((DATA["rank"] + 8).astype(str), [8, 9, 10]),
    ],
)
def test_ways_to_give_the_order(outcome, order):
    data = DATA.assign(y=outcome)
    before = data.copy()
    for formula in ("y ~ x", "C(y) ~ x"):
        assert_allclose(smf.polyordinal(formula, data, order=order).fit().params, EXPECTED.params)
    pd.testing.assert_frame_equal(data, before)


def test_columns_of_targets_are_in_order_unless_it_is_given():
    data = DATA.join(pd.get_dummies(DATA.y, dtype=float))
    for formula, order in (("poor + fair + good ~ x", None), ("fair + good + poor ~ x", GRADES)):
        assert_allclose(smf.polyordinal(formula, data, order=order).fit().params, EXPECTED.params)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": None}, r"'y' has labels without an order.*order=\["),
        ({"order": ["poor", "good"]}, "order lacks 'fair'"),
        ({"order": [*GRADES, "fair"]}, "'fair' twice"),
        ({"order": set(GRADES)}, "give a list"),
        ({"order": "poor"}, "give a list"),
        ({"kind": "nested"}, "kind"),
        ({"kind": "adjacent", "link": "probit"}, "only 'logit'"),
        ({"nonparallel": ["age"]}, "nonparallel names 'age'"),
        ({"offset": {"fair": "x"}}, "one offset"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        smf.polyordinal("y ~ x", DATA, **{"order": GRADES} | options)


def test_an_unordered_categorical_of_words_has_no_order():
    with pytest.raises(ValueError, match="ordered=True"):
        smf.polyordinal("y ~ x", DATA.astype({"y": "category"}))


def test_a_class_without_rows_is_named_and_dropped():
    order = ["awful", "poor", "fair", "fine", "good"]
    categorical = DATA.assign(y=pd.Categorical(DATA.y, order, ordered=True))
    for data, given in ((DATA, order), (categorical, None), (categorical, order)):
        with pytest.warns(Warning, match="'awful', 'fine' has no rows") as caught:
            results = smf.polyordinal("y ~ x", data, order=given).fit()
        assert len(caught) == 1 and results.classes == GRADES
        assert "'awful', 'fine'" in str(results.summary())


def test_refusals():
    for kind in ("cumulative", "adjacent"):
        for penalty in ("firth", "elastic_net"):
            with pytest.raises(ValueError, match="use 'ridge' or 'smooth'"):
                smf.polyordinal("rank ~ x", DATA, kind=kind).fit(penalty=penalty)
    probit = smf.polyordinal("rank ~ x", DATA, link="probit").fit()
    for command, message in (
        (probit.odds_ratios, "no odds ratios"),
        (lambda: probit.summary(eform=True), "log odds"),
        (probit.model.fit(penalty="ridge").test_parallel, "without the penalty"),
        (probit.with_covariance(probit.cov_params()).test_parallel, "given covariance"),
        (smf.polyordinal("rank ~ 1", DATA).fit().test_parallel, "nothing to test"),
    ):
        with pytest.raises(ValueError, match=message):
            command()


def test_predict_says_where_curves_cross():
    results = smf.polyordinal("rank ~ x", DATA, nonparallel=True).fit()
    slopes, thresholds = (np.diff(results.coef.loc[term]).item() for term in ("x", "Threshold"))
    new = pd.DataFrame({"x": np.array([0, 0.9, 1.1, 2]) * thresholds / slopes}, list("abcd"))
    with pytest.warns(Warning, match=r"cross in 2 rows \(index 'c', 'd'\)"):
        probabilities = results.predict(new)
    assert (probabilities >= 0).all(axis=None)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert results.predict(new, which="crossed").crossed.tolist() == [0, 0, 1, 1]
    with pytest.warns(Warning, match="cross in 2 rows"):
        results.get_prediction(new)


def test_the_fit_says_where_curves_cross():
    rng = np.random.default_rng(1)
    x = rng.uniform(-2, 2, 300)
    bounds = np.sort([-0.4 - x, 0.4 + 0 * x], axis=0)
    y = (rng.logistic(size=300) > bounds).sum(axis=0)
    data = pd.DataFrame({"x": x, "y": np.where((x < -0.8) & (y == 1), 0, y)})
    with pytest.warns(Warning, match=r"cross in \d+ rows \(index \d+, "):
        results = smf.polyordinal("y ~ x", data, nonparallel=True).fit()
    crossed = results.predict(which="crossed").crossed == 1
    assert f"cross in {crossed.sum()} rows." in " ".join(str(results.summary()).split())
    assert not (data.y[crossed] == 1).any()
    assert_allclose(results.model.score(results.params), 0, atol=1e-6)


def test_ordered_and_unordered_fits_side_by_side():
    ordered = smf.polyordinal("y ~ x + sex", DATA, order=GRADES).fit()
    fits = {"ordered": ordered, "unordered": smf.polymnlogit("y ~ x + sex", DATA).fit()}
    table = polymnlogit.compare(fits, data=DATA)
    assert_allclose(table.log_loss, [-fit.llf / 400 for fit in fits.values()])
    text = polymnlogit.table(fits).as_text()
    assert "Thresholds" in text and "y = good vs fair" in text
    effects = polymnlogit.table({name: fit.get_margeff() for name, fit in fits.items()})
    assert effects.as_text().count("y = poor") == 1


def test_a_likelihood_that_crossing_inflates_is_named_and_gives_no_test():
    """Group 1 has only the outer classes, and free curves give each of them probability 1."""
    data = pd.DataFrame({"g": np.repeat([0, 1], 60), "y": np.r_[np.arange(60) % 3, [0, 2] * 30]})
    with pytest.warns(Warning) as caught:
        smf.polyordinal("y ~ g", data, nonparallel=True).fit()
    texts = " ".join(str(warning.message) for warning in caught)
    assert "llf is too high by" in texts and "'ridge'" in texts and "firth" not in texts
    with pytest.warns(Warning) as caught:
        assert smf.polyordinal("y ~ g", data).fit().test_parallel().pvalue.isna().all()
    assert any("no test of 'g'" in str(warning.message) for warning in caught)


def test_numbers_that_a_formula_lists_out_of_order_need_an_order():
    formula = "pd.cut(rank, 3, labels=[3, 2, 1]) ~ x"
    with pytest.raises(ValueError, match="3, 2, 1, which is not by size.*order="):
        smf.polyordinal(formula, DATA)
    assert_allclose(smf.polyordinal(formula, DATA, order=[3, 2, 1]).fit().params, EXPECTED.params)


@pytest.mark.parametrize(
    ("formula", "remedy"),
    [("rank ~ offset(x)", "offset='column'"), ("C(rank, levels=[2, 1, 0]) ~ x", "order=")],
)
def test_formula_errors_name_what_an_ordinal_model_takes(formula, remedy):
    with pytest.raises(ValueError, match=remedy):
        smf.polyordinal(formula, DATA)


def test_a_hypothesis_may_name_a_shared_slope_by_its_term():
    res = smf.polyordinal("rank ~ x * sex", DATA, nonparallel=["sex"]).fit()
    b = res.params
    expected = 2 * b["all", "x"] + b["all", "x:sex[T.m]"] - b["0|1", "sex[T.m]"]
    assert_allclose(res.t_test("2 * x + x:sex[T.m] - 0|1:sex[T.m]").effect, expected)
    with pytest.raises(ValueError, match="among 'all:x'") as caught:
        res.t_test("sex[T.m] = 0")
    assert str(caught.value).endswith("'1|2:Threshold'")


def test_a_table_tells_the_kinds_apart_and_puts_thresholds_last():
    options = [{}, {"kind": "adjacent", "nonparallel": True}, {"link": "probit"}]
    fits = [smf.polyordinal("rank ~ x", DATA, **given).fit() for given in options]
    table = polymnlogit.table(fits)
    kinds = ["cumulative logit", "adjacent logit", "cumulative probit"]
    assert table.footer.loc["Model"].tolist() == kinds
    assert table.cells.index.unique("class")[-1] == "Thresholds"
    assert "Model" not in polymnlogit.table(smf.polymnlogit("rank ~ x", DATA).fit()).footer.index


def test_the_summary_says_what_its_numbers_are():
    note = " ".join(str(EXPECTED.summary(eform=True)).split())
    assert "threshold is no ratio" in note and "scale of x'b" not in note
    lowest = EXPECTED.predict(pd.DataFrame({"x": [0]})).iloc[0, 0]
    assert_allclose(np.exp(EXPECTED.params["0|1", "Threshold"]), lowest / (1 - lowest))
    data = DATA.assign(g=np.arange(len(DATA)) % 8)
    shrunk = smf.polyordinal("rank ~ x + C(g)", data).fit(penalty="smooth", shrink=["g"])
    assert "scale of x'b" in " ".join(str(shrunk.summary()).split())


def test_notes_under_separation_lead_with_a_penalty_that_the_model_has():
    data = DATA.assign(rank=DATA["rank"].where(DATA.sex == "f", 2))
    res = smf.polyordinal("rank ~ x + sex", data).fit(on_separation="ignore")
    for table in (res.odds_ratios(), res.margins(over="sex")):
        assert "Fit with penalty='ridge'" in " ".join(table.notes)
