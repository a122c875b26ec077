import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.utils.estimator_checks import check_estimator

import polymnlogit
from polymnlogit import PolyMNLogit, fit_auto
from polymnlogit.sklearn import AutoClassifier


def table(n_rows, seed=0, product=2.0):
    """Columns of every kind, and the true probability."""
    rng = np.random.default_rng(seed)
    a, b, days = rng.normal(size=n_rows), rng.normal(size=n_rows), rng.integers(0, 999, n_rows)
    rows = pd.DataFrame(
        {
            "a": a,
            "body mass": b,
            "spend": pd.Series(rng.lognormal(0, 2, n_rows)).mask(rng.random(n_rows) < 0.2),
            "town": pd.Series(rng.choice(list("pqrs"), n_rows)).mask(rng.random(n_rows) < 0.1),
            "member": rng.random(n_rows) < 0.3,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, unit="D"),
            "same": 1.5,
            "row": np.arange(n_rows),
            "name": [f"person {at}" for at in rng.permutation(n_rows)],
        }
    )
    rows.loc[::17, "joined"] = pd.NaT
    truth = expit(np.sin(2 * a) + product * a * b + rows.spend.isna() + rows.town.eq("q") - 0.5)
    return rows.assign(y=np.where(rng.random(n_rows) < truth, "yes", "no")), truth


@pytest.fixture(scope="module")
def rows():
    return table(1200)[0]


@pytest.fixture(scope="module")
def res(rows):
    return fit_auto("y ~ .", rows)


def test_it_keeps_every_row_and_comes_near_the_truth(rows, res):
    new, truth = table(1000, seed=1)
    assert res.nobs == len(rows)
    assert np.abs(res.predict(new)["yes"] - truth).mean() < 0.07
    assert res.importance().index[0] in ("a:body mass", "body mass:a")
    text = str(res.summary())
    assert "as constant: 'same'" in text and "as identifiers: 'row', 'name'" in text


def test_its_formula_refits_to_the_same_and_a_file_predicts_the_same(rows, res):
    again = PolyMNLogit.from_formula(res.model.formula, rows)
    again = again.fit(penalty="smooth", shrink=True, tuning="quick")
    new = table(50, seed=2)[0].assign(town="elsewhere", a=np.linspace(-1e6, 1e6, 50))
    assert_allclose(again.predict(new), res.predict(new), atol=1e-12)
    classifier, file = AutoClassifier().fit(rows.drop(columns="y"), rows.y), io.BytesIO()
    classifier.results_.save(file, remove_data=True)
    expected = pickle.loads(pickle.dumps(classifier)).predict_proba(new.drop(columns="y"))
    assert np.isfinite(expected).all()
    assert_allclose(
        polymnlogit.load(io.BytesIO(file.getvalue())).predict(new), expected, atol=1e-12
    )


def test_chosen_products_withhold_the_tests_also_after_saving(rows, res):
    loaded = pickle.loads(pickle.dumps(res))
    assert loaded.pvalues.isna().all()
    with pytest.warns(Warning, match="far too narrow"):
        assert loaded.get_margeff(variables=["a"]).tidy().p_value.isna().all()
        assert "evened" not in str(polymnlogit.table([loaded], style="journal"))
    with pytest.raises(ValueError, match="pairs=False"):
        loaded.anova()
    assert fit_auto("y ~ a + town", rows, pairs=False).anova().pvalue.notna().all()


def test_intervals_come_with_a_warning_and_a_curve_is_tested_with_its_line(rows):
    res = fit_auto("y ~ a + spend + member", rows[:300], pairs=False)
    with pytest.warns(Warning, match="far too narrow"):
        res.odds_ratios("member").tidy()
    with pytest.warns(Warning, match="far too narrow"):
        text = str(polymnlogit.table([res], style="journal"))
    (line,) = (line for line in text.splitlines() if line.split()[:1] == ["spend"])
    assert line.split()[-1] == f"{res.test_terms('spend').pvalue.item():.3f}"
    assert "bounded" not in text
    assert any("Shrinkage" in text.get_text() for text in res.plot_terms().texts)


def test_errors_that_were_not_asked_for_in_time_say_so(rows):
    res = fit_auto("y ~ a", rows[:200])
    res.remove_data()
    with pytest.raises(ValueError, match="before remove_data"):
        res.get_prediction(rows[:2])


@pytest.mark.parametrize(
    "retyped",
    [
        lambda dates: dates.dt.date,
        lambda dates: dates.astype("timestamp[us][pyarrow]").astype("date32[pyarrow]"),
        lambda dates: [
            date.tz_localize("UTC").tz_convert(["UTC", "Etc/GMT-2"][at % 2])
            for at, date in enumerate(dates)
        ],
    ],
)
def test_dates_with_gaps_mean_the_same_in_any_type(rows, retyped):
    usual = rows[:200]
    other = usual.assign(joined=retyped(usual.joined))
    expected = fit_auto("y ~ joined", usual).predict(usual)
    assert_allclose(fit_auto("y ~ joined", other).predict(other), expected)


def test_booleans_that_come_as_text_are_not_taken_for_new_levels(rows, res):
    with pytest.raises(ValueError, match="'False' where the fit had False"):
        res.predict(rows.assign(member=rows.member.astype(str)))


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"v": [-np.inf, 1, 2, 3]}, "'v' is infinite"),
        ({"v": [[1]] * 4}, "'v' holds values that cannot be labels"),
        ({0: [1, 2, 3, 4], "0": [2, 1, 4, 3]}, "several columns named 0"),
        ({pd.Timestamp("2020"): [1, 2, 3, 4]}, "make the names text"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(columns, words):
    with pytest.raises(ValueError, match=words):
        fit_auto("y ~ .", pd.DataFrame({"y": list("abab"), **columns}))


def test_a_name_may_hold_a_backtick_and_an_unknown_keyword_is_named(rows):
    data = rows[["y", "a"]][:100].rename(columns={"a": "don`t"})
    assert fit_auto("y ~ .", data).importance().index.tolist() == ["don`t"]
    with pytest.raises(TypeError, match="fit_auto does not take 'cov_type'"):
        fit_auto("y ~ .", data, cov_type="HC0")


def test_products_that_do_not_help_are_left_out():
    res = fit_auto("y ~ .", table(1200, product=0)[0])
    assert "**" not in res.model.formula and "did not help" in str(res.summary())


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ValueWarning")
def test_commands_speak_of_the_original_variables(rows, res):
    found = res.margins(at={"spend": [2.0], "town": ["q"]}).tidy().estimate
    assert_allclose(found, res.predict(rows.assign(spend=2.0, town="q")).mean())
    assert np.isfinite(res.get_margeff().tidy().estimate).all()
    assert res.plot_terms().axes and res.plot_probabilities("spend")
    assert res.plot_boundaries(["a", "spend"])


@pytest.mark.parametrize("as_number", [False, True])
def test_a_column_that_gives_the_outcome_away_is_named(rows, as_number):
    noise = np.random.default_rng(0).random(len(rows))
    leak = (
        (rows.y == "yes") + noise / 2
        if as_number
        else rows.y.str.upper() + (noise < 0.5).astype(str)
    )
    with pytest.warns(Warning, match="'refund' gives the outcome away"):
        fit_auto("y ~ a + refund", rows.assign(refund=leak))


@pytest.mark.filterwarnings("ignore:.*has the label")
def test_numbers_and_dates_read_as_text_are_not_left_out_in_silence(rows):
    with pytest.warns(Warning, match="'a' is left out, as it holds text such as .* decimal=','"):
        fit_auto("y ~ a + town", rows.assign(a=rows.a.map("{:.5f}".format).str.replace(".", ",")))
    with pytest.warns(Warning, match="'a' is fitted as categories, as it holds text such as '.'"):
        fit_auto("y ~ a", rows.assign(a=rows.a.round(1).astype(str).mask(rows.member, "?")))
    with pytest.warns(Warning, match="dates as text"):
        fit_auto("y ~ a + joined", rows[:300].assign(joined=rows.joined.dt.strftime("%d/%m/%Y")))


def test_many_columns_get_fewer_curves_and_the_summary_says_so():
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(200, 70))).add_prefix("x")
    res = fit_auto("y ~ .", wide.assign(y=wide.x69**2 + rng.normal(size=200) / 2 > 1), pairs=False)
    assert res.model.formula.count("poly(") == 60 and "poly(evened(x69)" in res.model.formula
    assert "Only 60 numbers have curves" in str(res.summary())


def test_other_keywords_go_to_the_model_and_the_data_stay_as_they_are(rows):
    data = rows.assign(n=np.arange(len(rows)) % 3)
    before, kept = data.copy(), data.a > -1
    res = fit_auto("y ~ a + town + n - n", data, freq_weights="n", subset=kept, reference="yes")
    repeated = data[kept].loc[lambda d: d.index.repeat(d.n)]
    assert res.reference == "yes"
    assert_allclose(res.predict(rows), fit_auto("y ~ a + town", repeated).predict(rows), atol=1e-6)
    pd.testing.assert_frame_equal(data, before)
    negated = fit_auto("I(~member) + member ~ a", rows)
    assert "member) + member ~ bounded(a)" in negated.model.formula
    assert fit_auto("y ~ same", rows).model.formula == "y ~ 1"


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ np.log(spend)", {}, "only a sum of columns"),
        ("y ~ a * town", {}, "a:town"),
        ("y ~ 0 + a", {}, "no intercept"),
        ("y ~ absent", {}, "absent"),
        ("y ~ a", {"pairs": "yes"}, "True or False"),
        ("y ~ a", {"tie": {"a": ["no", "yes"]}}, "does not take tie"),
    ],
)
def test_bad_input_is_named(rows, formula, options, words):
    with pytest.raises(ValueError, match=words):
        fit_auto(formula, rows, **options)


def test_dask_is_refused_with_a_remedy(rows):
    with pytest.raises(NotImplementedError, match="sample"):
        fit_auto("y ~ a", dd.from_pandas(rows, 2))


@pytest.mark.filterwarnings("ignore")
def test_the_classifier_passes_scikit_learns_checks():
    checks = check_estimator(AutoClassifier(), on_fail=None)
    assert [(c["check_name"], c["exception"]) for c in checks if c["status"] == "failed"] == []
