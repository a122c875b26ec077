"""What every table of estimates shares: `tidy`, intervals, covariances and joint tests."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from polymnlogit import PolyMNLogit, datasets, fit_imputed

ANES = datasets.load("anes96").assign(party=lambda d: np.array(list("DDIIIRR"))[d.PID])
FORMULA = "party ~ poly(age, 2) + selfLR"
NUMBERS = ["estimate", "std_err", "statistic", "p_value", "ci_lower", "ci_upper"]


def imputations():
    rng = np.random.default_rng(0)
    missing = rng.random(len(ANES)) < 0.2
    draws = (rng.permutation(ANES.selfLR.to_numpy()) for _ in range(4))
    return [ANES.assign(selfLR=np.where(missing, draw, ANES.selfLR)) for draw in draws]


MODEL = PolyMNLogit.from_formula(FORMULA, ANES)
FITS = {
    "normal": MODEL.fit(),
    "t": MODEL.fit(cov_type="cluster", cov_kwds={"groups": np.arange(len(ANES)) % 25}, use_t=True),
    "pooled": fit_imputed(FORMULA, imputations()),
}
AGES = {"age": [30, 50, 70]}
# How each is made, and the labels that `tidy` should have.
TABLES = {
    "probabilities": (lambda res: res.margins(at=AGES), ["class", "age"]),
    "shares": (lambda res: res.margins(), ["class"]),
    "effects": (lambda res: res.get_margeff(), ["class", "variable"]),
    "differences": (lambda res: res.margins(at=AGES).contrast("age"), ["class", "age"]),
    "ratios": (lambda res: res.margins(at=AGES).contrast("age", scale="ratio"), ["class", "age"]),
    "odds": (lambda res: res.odds_ratios(), ["class", "variable", "contrast"]),
    "delta": (
        lambda res: res.delta(lambda b: {"r": b["I", "selfLR"] / b["R", "selfLR"]}),
        ["label"],
    ),
}
every_fit = pytest.mark.parametrize("res", FITS.values(), ids=FITS)
every_table = pytest.mark.parametrize(("make", "labels"), TABLES.values(), ids=TABLES)


@every_fit
@every_table
def test_tidy_holds_the_labels_and_numbers_of_summary_frame(res, make, labels):
    made = make(res)
    tidy, frame = made.tidy(alpha=0.2), made.summary_frame(alpha=0.2)
    assert list(tidy) == labels + NUMBERS
    assert isinstance(tidy.index, pd.RangeIndex)
    assert tidy.set_index(labels).index.tolist() == frame.index.tolist()
    assert np.isfinite(tidy[NUMBERS]).all(axis=None)
    assert_allclose(tidy[NUMBERS], frame.iloc[:, :6])
    assert frame.columns[2] == ("z" if res is FITS["normal"] else "t")
    assert made.cov_params().index.equals(frame.index)
    assert_allclose(np.diag(made.cov_params()), tidy.std_err**2)


@pytest.mark.parametrize(
    ("kind", "link", "derivative"),
    [
        ("effects", lambda b: b, lambda b: 1),
        ("delta", lambda b: b, lambda b: 1),
        ("ratios", np.log, lambda r: 1 / r),
        ("odds", np.log, lambda r: 1 / r),
        ("probabilities", special.logit, lambda p: 1 / (p * (1 - p))),
    ],
)
def test_intervals_are_symmetric_on_the_scale_of_their_kind(kind, link, derivative):
    make, _ = TABLES[kind]
    tidy = make(FITS["t"]).tidy(alpha=0.1)
    reach = stats.t.ppf(0.95, 24) * tidy.std_err * derivative(tidy.estimate)
    assert_allclose(link(tidy.ci_lower), link(tidy.estimate) - reach)
    assert_allclose(link(tidy.ci_upper), link(tidy.estimate) + reach)


@every_fit
def test_odds_ratios_have_the_inference_of_their_coefficients(res):
    ratios, slopes = res.odds_ratios("selfLR"), [("I", "selfLR"), ("R", "selfLR")]
    picks = np.eye(len(res.params))[res.params.index.get_indexer(slopes)]
    bounds = ratios.conf_int(0.1)
    assert bounds.index.equals(ratios.summary_frame().index) and list(bounds) == [0, 1]
    assert_allclose(np.log(bounds), res.t_test(picks).conf_int(0.1))
    values = np.exp(res.params[slopes])
    assert_allclose(
        ratios.cov_params(), np.outer(values, values) * res.cov_params().loc[slopes, slopes]
    )
    ours, expected = ratios.wald_test(), res.wald_test(picks, scalar=True)
    assert ours.distribution == expected.distribution
    assert_allclose([ours.statistic, ours.pvalue], [expected.statistic, expected.pvalue])


@every_fit
def test_many_ratios_along_a_curve_test_just_its_coefficients(res):
    ratios = res.odds_ratios("age", values=[25, 35, 55, 65, 75], versus=45)
    picks = np.eye(len(res.params))[res.params.index.isin(["age", "age^2"], level="term")]
    ours, expected = ratios.wald_test(), res.wald_test(picks, scalar=True)
    assert_allclose([ours.statistic, ours.pvalue], [expected.statistic, expected.pvalue])


def test_a_joint_test_of_ratios_without_estimates_says_why_it_has_no_value():
    rows = ANES.assign(rare=(ANES.party == "R") & (ANES.age > 80))
    res = PolyMNLogit.from_formula("party ~ rare", rows).fit(on_separation="ignore")
    ratios = res.odds_ratios()
    with pytest.warns(UserWarning, match="joint test has no value"):
        test = ratios.wald_test()
    assert np.isnan(test.pvalue)
    assert ratios.conf_int().isna().all(axis=None) and ratios.cov_params().isna().all(axis=None)


def test_ridge_estimates_keep_the_columns_of_the_tests_but_have_none():
    ratios = MODEL.fit(penalty="ridge", alpha=0.01).odds_ratios()
    assert ratios.tidy()[["statistic", "p_value"]].isna().all(axis=None)
    with pytest.raises(ValueError, match="have no tests"):
        ratios.wald_test()


@every_fit
def test_tidy_predictions_are_the_margins_at_those_rows(res):
    new = pd.DataFrame({"age": [30, 60], "selfLR": 3}, index=["young", "old"])
    tidy = res.get_prediction(new).tidy(alpha=0.2)
    assert list(tidy) == ["row", "class", *NUMBERS]
    assert tidy["row"].tolist() == ["young"] * 3 + ["old"] * 3
    assert tidy[["statistic", "p_value"]].isna().all(axis=None)
    shown = ["estimate", "std_err", "ci_lower", "ci_upper"]
    assert_allclose(tidy[shown], res.get_prediction(new).summary_frame(alpha=0.2))
    if res is not FITS["pooled"]:  # whose predictions are pooled as logits
        margins = res.margins(at={"age": [30, 60], "selfLR": 3}).tidy(alpha=0.2)
        assert_allclose(tidy[shown], margins.sort_values(["age", "class"])[shown])


def test_a_label_named_like_a_column_of_tidy_gains_an_underscore():
    rows = ANES.assign(estimate=ANES.age, estimate_=ANES.selfLR, contrast=ANES.educ)
    res = PolyMNLogit.from_formula("party ~ estimate + estimate_ * contrast", rows).fit()
    margins = res.margins(at={"estimate": [30, 60], "estimate_": [2, 5]})
    tidy = margins.tidy()
    assert list(tidy) == ["class", "estimate__", "estimate_", *NUMBERS]
    assert set(tidy["estimate__"]) == {30, 60} and set(tidy["estimate_"]) == {2, 5}
    assert_allclose(tidy["estimate"], margins.summary_frame()["probability"])
    tidy = res.odds_ratios("estimate_", at={"contrast": [2, 6]}).tidy()
    assert list(tidy) == ["class", "variable", "contrast", "contrast_", *NUMBERS]
    assert set(tidy["contrast"]) == {2, 6} and set(tidy["contrast_"]) == {"per unit"}


def test_levels_named_by_numbers_keep_their_own_values():
    index = pd.MultiIndex.from_tuples([("a", "x"), ("b", "y")], names=[1, 0])
    tidy = FITS["normal"].delta(lambda b: pd.Series(b.to_numpy()[:2], index)).tidy()
    assert tidy[1].tolist() == ["a", "b"] and tidy[0].tolist() == ["x", "y"]
