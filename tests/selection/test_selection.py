import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit
from statsmodels.tools.sm_exceptions import CollinearityWarning, ValueWarning

from polymnlogit import (
    GSP,
    JNDDE,
    PolyMNLogit,
    SeparationWarning,
    SurveyDesign,
    compare,
    datasets,
    select_degree,
)

ANES = datasets.load("anes96")
CURVE = "y ~ poly(x, {degree})"


def cubic(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, n)
    return pd.DataFrame({"x": x, "y": 1 * (rng.random(n) < expit(x**3 - 2 * x + 0.3))})


def fit(formula, data=ANES, model=PolyMNLogit, **options):
    return model.from_formula(formula, data).fit(**options)


def test_the_interval_is_first_separated_at_degree_two():
    data = datasets.load("interval")
    selection = select_degree(CURVE, data, range(1, 4), "separating")
    assert selection.degree == 2
    assert selection.table.separation.tolist() == ["none", "complete", "complete"]
    assert selection.table.lr_pvalue.isna().all()
    plain = fit("y ~ poly(x, 2)", data, on_separation="ignore")
    pd.testing.assert_series_equal(selection.best.params, plain.params)
    with pytest.warns(SeparationWarning, match="chosen degree, 2"):
        select_degree(CURVE, data, range(1, 4))


def test_bic_finds_a_cubic():
    chosen = [select_degree(CURVE, cubic(5000, seed), range(1, 6)).degree for seed in range(10)]
    assert chosen.count(3) >= 9


def test_the_table_matches_separate_fits_in_statsmodels():
    data = cubic(800, 0)
    table = select_degree(CURVE, data, [4, 1, 3], "aic").table
    sides = [" + ".join(f"I(x**{p})" for p in range(1, d + 1)) for d in (1, 3, 4)]
    theirs = [smf.logit(f"y ~ {side}", data).fit(disp=False) for side in sides]
    wanted = [(-r.llf, r.aic, r.bic, np.trace(r.pred_table()) / 800) for r in theirs]
    np.testing.assert_allclose(table[["error", "aic", "bic", "accuracy"]], wanted)
    statistics = 2 * np.diff([r.llf for r in theirs])
    np.testing.assert_allclose(table.lr_pvalue[1:], stats.chi2.sf(statistics, [2, 1]), rtol=1e-6)


def test_leaving_one_out_matches_refitting_without_each_row():
    data = cubic(40, 1)
    wanted = 0
    for row in data.index:
        p = smf.logit("y ~ x", data.drop(row)).fit(disp=False).predict(data.loc[[row]]).item()
        wanted -= np.log(p if data.y[row] else 1 - p)
    assert select_degree(CURVE, data, [1], "cv", folds=40).table.cv_error[1] == pytest.approx(
        wanted
    )


def test_cross_validation_follows_its_seed():
    data = cubic(1000, 2)
    first, again, other = (select_degree(CURVE, data, [1, 3, 8], "cv", rng=s) for s in (0, 0, 1))
    pd.testing.assert_frame_equal(first.table, again.table)
    assert (first.table.cv_error != other.table.cv_error).all()
    assert first.degree == other.degree == 3


def test_cross_validation_splits_rows_that_stand_for_many():
    data = cubic(4000, 3).round(0)
    counts = data.value_counts().reset_index()
    whole = select_degree(CURVE, data, [1, 3], "cv").table
    grouped = select_degree(CURVE, counts, [1, 3], "cv", freq_weights="count").table
    np.testing.assert_allclose(grouped.error, whole.error)
    np.testing.assert_allclose(grouped.cv_error, whole.cv_error, atol=10)


def test_cross_validation_copes_with_a_level_and_a_class_of_one_row():
    data = cubic(300, 4).assign(g="common")
    data.loc[0, "g"], data.loc[1, "y"] = "rare", 2
    with pytest.warns(SeparationWarning):
        table = select_degree(CURVE + " + g", data, [1, 3], "cv").table
    assert np.isfinite(table.cv_error).all()


def test_every_degree_has_the_same_rows_and_sees_the_callers_names():
    def halved(values):
        return values / 2

    data = cubic(500, 5).assign(z=lambda d: np.cos(9 * d.x).where(d.index >= 20))
    selection = select_degree(CURVE + " + halved(z)", data, [1, 3], subset=data.index < 400)
    assert selection.best.nobs == 380
    assert "highest tried" in repr(selection)


def test_one_class_alone_can_have_its_degree_chosen():
    own = {6: "poly(age, {degree})"}
    table = select_degree("PID ~ age", ANES, [1, 2, 3], class_formulas=own).table
    assert table.parameters.tolist() == [12, 13, 14]


def test_a_degree_that_adds_nothing_is_not_chosen():
    with pytest.warns(CollinearityWarning):
        assert select_degree(CURVE, cubic(3000, 6).round(0).clip(-2, 1), range(1, 6)).degree == 3


def test_overlapping_classes_have_no_separating_degree():
    with pytest.warns(ValueWarning, match="no degree up to 2 separates"):
        selection = select_degree(CURVE, cubic(300, 0), [1, 2], "separating")
    assert selection.degree is None and selection.best is None


def test_progress_counts_the_degrees(capsys):
    select_degree(CURVE, cubic(300, 0), [1, 2], disp=True)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "y ~ poly(x, 3)"}, "has no {degree}"),
        ({"degrees": 4}, "degrees is 4"),
        ({"degrees": [0, 1]}, "whole numbers from 1"),
        ({"criterion": "BIC"}, "criterion is 'BIC'"),
        ({"criterion": "cv", "folds": 1}, "folds is 1"),
        ({"criterion": "cv", "folds": 500}, "only 100 rows"),
    ],
)
def test_a_bad_request_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        select_degree(**{"formula": CURVE, "data": cubic(100, 0), **options})


def test_compare_tests_only_nested_neighbours():
    fits = [fit(f"vote ~ {side}") for side in ("age", "age + educ", "selfLR + income + TVnews")]
    table = compare(fits)
    assert table.lr_pvalue[1] == pytest.approx(fits[1].compare_lr_test(fits[0])[1])
    assert table.lr_stat.isna().tolist() == [True, False, True]


def test_compare_shows_aic_only_where_the_likelihood_was_maximised():
    fits = {
        "plain": fit("vote ~ selfLR"),
        "firth": fit("vote ~ selfLR", penalty="firth"),
        "gsp": GSP.from_formula("vote ~ selfLR", ANES, subclasses=1).fit(),
        "quadratic": GSP.from_formula("vote ~ selfLR", ANES, subclasses=1).fit(cost="quadratic"),
        "joint": JNDDE.from_formula("vote ~ selfLR", ANES, subclasses=1).fit(),
    }
    fits["plain"].remove_data()
    table = compare(fits)
    assert table.aic.dropna().index.tolist() == ["plain", "gsp"]
    assert table.aic["gsp"] == pytest.approx(table.aic["plain"])


def test_compare_refuses_other_rows_even_with_equal_class_totals():
    iris = datasets.load("iris")
    for pair in [(iris[::2], iris[1::2]), (iris, iris[1:])]:
        with pytest.raises(ValueError, match="not on the same rows"):
            compare([fit("species ~ sepal_width", part) for part in pair])
    with pytest.raises(TypeError, match="is a str"):
        compare({"a": "b"})


def test_six_classes_separate_with_30_parameters_but_not_with_14():
    data, formula = datasets.load("six_classes"), "y ~ poly(x1, x2, 2)"
    ties = [None, ["Intercept", "x1", "x1^2", "x2^2"]]
    models = [PolyMNLogit.from_formula(formula, data, tie=tie) for tie in ties]
    table = compare([model.fit(on_separation="ignore") for model in models])
    assert table.parameters.tolist() == [30, 14]
    assert table.separation[0] == "complete" and table.accuracy[0] == 1 > table.accuracy[1]
    # With the disc separated, what is left is a logit of five classes without the tied terms.
    rest = smf.mnlogit("y ~ x2 + x1:x2 - 1", data[data.y > 0]).fit(disp=False)
    assert table.llf[1] == pytest.approx(rest.llf, abs=1e-6)


@pytest.mark.parametrize(
    "options", [{"penalty": "smooth", "shrink": True}, {"penalty": "firth"}, {"penalty": "ridge"}]
)
@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_penalised_fits_find_a_cubic(options, criterion):
    data = cubic(600, 0)
    selection = select_degree(CURVE, data, [1, 2, 3], criterion, folds=2, **options)
    assert selection.degree == 3
    assert selection.table.bic[3] == pytest.approx(fit("y ~ poly(x, 3)", data, **options).bic)


def test_counts_choose_as_their_individuals_do():
    counts = pd.crosstab(ANES.selfLR, ANES.vote).set_axis(["no", "yes"], axis=1).reset_index()
    grouped = select_degree("no + yes ~ poly(selfLR, {degree})", counts, range(1, 5))
    single = select_degree("vote ~ poly(selfLR, {degree})", ANES, range(1, 5))
    pd.testing.assert_frame_equal(grouped.table[["aic", "bic"]], single.table[["aic", "bic"]])


def test_a_survey_design_reaches_every_fit():
    data = ANES.assign(psu=np.arange(len(ANES)) % 30)
    design = SurveyDesign(weights="income", psu="psu")
    best = select_degree("vote ~ poly(age, {degree})", data, [2], "cv", survey=design).best
    direct = PolyMNLogit.from_formula("vote ~ poly(age, 2)", data, survey=design).fit()
    pd.testing.assert_series_equal(best.bse, direct.bse)


@pytest.mark.parametrize(
    "degrees, message", [(range(1, 10**9), "give fewer"), (range(1, 99), "50")]
)
def test_too_many_degrees_are_refused_before_any_fit(degrees, message, monkeypatch):
    monkeypatch.setattr(PolyMNLogit, "fit", None)
    with pytest.raises(ValueError, match=message):
        select_degree("vote ~ poly(age, {degree})", ANES, degrees)
