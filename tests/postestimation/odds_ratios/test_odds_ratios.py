import io
import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.tools.sm_exceptions import CollinearityWarning

import polymnlogit
from polymnlogit import PolyMNLogit, datasets

ANES = datasets.load("anes96").assign(
    party=lambda d: np.array(list("DDIIIRR"))[d.PID],
    group=lambda d: np.array(["low", "mid", "top"])[np.digitize(d.educ, [4, 6])],
)
NUMBERS = ["rrr", "std_err", "p_value", "ci_lower", "ci_upper"]


def fit(formula, data=ANES, fit_options=(), **options):
    model = PolyMNLogit.from_formula(formula, data, **options)
    return model.fit(on_separation="ignore", **dict(fit_options))


def numbers(ratios):
    return ratios.summary_frame()[NUMBERS].to_numpy(dtype=float)


def test_ratios_are_those_of_mnlogit_by_the_delta_method():
    ours = fit("party ~ poly(age, 2) * group + np.log(income)")
    x = patsy.dmatrix("(I(age / 50) + I((age / 50) ** 2)) * group + np.log(income)", ANES)
    theirs = sm.MNLogit(pd.factorize(ANES.party, sort=True)[0], np.asarray(x)).fit(disp=0)
    rows = pd.DataFrame({"age": [45, 30, 70], "group": "mid", "income": 1})
    design = np.asarray(patsy.dmatrix(x.design_info, rows))
    gradients = np.kron([[1, 0], [0, 1], [-1, 1]], design[1:] - design[0])
    logs = gradients @ theirs.params.ravel("F")
    errors = np.sqrt(np.diag(gradients @ theirs.cov_params() @ gradients.T))
    reach = stats.norm.isf(0.025) * errors
    p = 2 * stats.norm.sf(abs(logs / errors))
    wanted = np.c_[np.exp(logs), np.exp(logs) * errors, p, np.exp([logs - reach, logs + reach]).T]
    ratios = ours.odds_ratios("age", values=[30, 70], versus=45, at={"group": "mid"}, pairs="all")
    np.testing.assert_allclose(numbers(ratios), wanted, rtol=1e-6)
    assert list(ratios.summary_frame().index.unique("class")) == ["I vs D", "R vs D", "R vs I"]
    assert "At group = mid" in str(ratios.summary())


@pytest.mark.filterwarnings("ignore:few .* inform")
def test_without_curves_or_interactions_they_are_the_exponentiated_coefficients():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "popul"}}
    results = fit("party ~ C(group, Treatment('mid')) + age", fit_options=options, reference="I")
    wanted = results.summary_frame(eform=True).drop("Intercept", level="term")
    table = results.odds_ratios().summary_frame()
    np.testing.assert_allclose(table[NUMBERS], wanted[NUMBERS], rtol=1e-9)
    assert list(table.loc["R"].index.unique("contrast")) == ["low vs mid", "top vs mid", "per unit"]


def test_a_table_of_counts_gives_the_cross_product_ratio_and_woolfs_error():
    data = pd.DataFrame({"no": [30, 12], "yes": [10, 28], "arm": ["control", "drug"]})
    ((ratio, error, *_),) = numbers(fit("no + yes ~ arm", data).odds_ratios())
    np.testing.assert_allclose([ratio, error / 7], [7, np.sqrt(1 / 30 + 1 / 10 + 1 / 12 + 1 / 28)])


@pytest.mark.parametrize("variable", ["year", "group", None])
def test_a_polynomial_far_from_zero_gives_the_result_of_the_centred_variable(variable):
    centred = ANES.assign(year=(ANES.age - 50) / 4)
    found = []
    for shift in (0, 2005):
        results = fit("party ~ poly(year, 6) * group", centred.assign(year=centred.year + shift))
        at = {"year": {"group": ["low", "top"]}, "group": {"year": shift + 3}}.get(variable)
        found.append(numbers(results.odds_ratios(variable, at=at, pairs="all")))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(*found, rtol=1e-7)


def test_default_values_are_the_percentiles_of_the_individuals():
    weighted = fit("vote ~ poly(age, 2)", freq_weights="educ").odds_ratios().summary_frame()
    ages = ANES.age.repeat(ANES.educ)
    assert list(weighted.value) == list(ages.quantile([0.1, 0.25, 0.75, 0.9]))
    assert set(weighted.versus) == {ages.median()}


@pytest.mark.parametrize(
    ("term", "straight"),
    [("scale(age)", True), ("age:educ", True), ("np.log(age)", False), ("I(age > 60)", False)],
)
def test_only_a_straight_line_gets_one_ratio_per_unit(term, straight):
    results = fit(f"vote ~ {term}")
    table = results.odds_ratios("age").summary_frame()
    assert (table.index[0][-1] == "per unit") == straight
    if straight:
        one_more = results.odds_ratios("age", values=31, versus=30)
        np.testing.assert_allclose(table[NUMBERS], numbers(one_more))


def test_ratios_follow_the_predictions_under_ties_constraints_and_class_formulas():
    results = fit(
        "party ~ poly(age, 2) + educ + income",
        tie=["educ"],
        constraints="R:income = 0.05",
        class_formulas={"I": "age + educ"},
    )
    for name, value, versus in [("age", 70, 30), ("educ", 7, 2), ("income", 20, 10)]:
        rows = pd.DataFrame({"age": 40, "educ": 3, "income": 5} | {name: [versus, value]})
        change = results.predict(rows, which="linear").diff().iloc[1]
        table = results.odds_ratios(name, values=value, versus=versus, pairs="all").summary_frame()
        np.testing.assert_allclose(table.rrr, np.exp([change.I, change.R, change.R - change.I]))


def test_a_ratio_that_separation_leaves_open_is_nan_and_the_rest_stand():
    data = pd.DataFrame({"g": list("abc"), "A": [5, 6, 4], "B": [3, 7, 0], "C": [2, 9, 8]})
    ratios = fit("A + B + C ~ g", data).odds_ratios()
    table = ratios.summary_frame()
    np.testing.assert_allclose(table.rrr, [35 / 18, np.nan, 45 / 12, 5], rtol=1e-6)
    assert list(table.note) == ["", "undetermined", "", ""]
    assert table[NUMBERS].iloc[1].isna().all() and "separation" in str(ratios.summary())


@pytest.mark.parametrize("order", ["abc", "cba"])
def test_a_ratio_in_an_empty_cell_is_nan_whichever_column_is_omitted(order):
    data = pd.DataFrame({"h": list("uvuvu"), "no": [8, 2, 5, 5, 5], "yes": [2, 8, 5, 5, 5]})
    data["g"] = pd.Categorical(list("aabbc"), list(order))
    with pytest.warns(CollinearityWarning):
        ratios = fit("no + yes ~ g * h", data).odds_ratios("h", at={"g": list("abc")})
    table = ratios.summary_frame()
    np.testing.assert_allclose(table.rrr, [16, 1, np.nan])
    assert table.note.iloc[2] == "not identified" and "omitted column" in str(ratios.summary())


def test_neither_of_two_collinear_variables_has_a_ratio():
    with pytest.warns(CollinearityWarning):
        results = fit("vote ~ age + born + educ", ANES.assign(born=1996 - ANES.age))
    assert list(results.odds_ratios().summary_frame().rrr.isna()) == [True, True, False]


def test_dates_are_given_and_shown_as_dates():
    start = pd.Timestamp("2000-01-01")
    results = fit("vote ~ poly(day, 2)", ANES.assign(day=start + pd.to_timedelta(ANES.age, "D")))
    ratios = results.odds_ratios("day", values=["2000-03-01", "2000-03-11"], versus="2000-01-31")
    by_number = fit("vote ~ poly(age, 2)").odds_ratios("age", values=[60, 70], versus=30)
    np.testing.assert_allclose(numbers(ratios), numbers(by_number), rtol=1e-7)
    assert ratios.summary_frame().index[0][-1] == "2000-03-01 vs 2000-01-31"
    assert ratios.plot(ax=Figure().subplots()).axes[0].lines[0].get_xdata().dtype.kind == "M"


def test_ridge_gives_no_p_values():
    ratios = fit("vote ~ age", fit_options={"penalty": "ridge"}).odds_ratios()
    assert ratios.summary_frame().p_value.isna().all() and "P>" not in str(ratios.summary())


def test_ratios_survive_files_and_pickles(tmp_path):
    results = fit("party ~ poly(age, 2) + group")
    results.save(tmp_path / "fit.zip", remove_data=True)
    ratios = results.odds_ratios("age", values=[30, 60], versus=40)
    loaded = polymnlogit.load(tmp_path / "fit.zip").odds_ratios("age", values=[30, 60], versus=40)
    assert repr(loaded) == repr(ratios) == repr(pickle.loads(pickle.dumps(ratios)))


def test_the_plots_show_the_numbers_of_the_table():
    results = fit("vote ~ poly(age, 3) + group")
    curve = results.odds_ratios("age", values=[25, 60, 80], versus=40)
    (ax,) = curve.plot(ax=Figure().subplots()).axes
    drawn = dict(ax.lines[0].get_xydata())
    np.testing.assert_allclose([drawn[x] for x in (25, 60, 80, 40)], [*numbers(curve)[:, 0], 1])
    assert ax.get_yscale() == "log" and "age = 40" in ax.get_title("left")
    forest = results.odds_ratios("group")
    (ax,) = forest.plot(ax=Figure().subplots()).axes
    whiskers = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(
        np.c_[ax.lines[0].get_xdata(), whiskers], numbers(forest)[:, [0, 3, 4]]
    )
    ax.figure.savefig(io.BytesIO(), format="svg")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variable": "C(group)"}, "the predictors are 'age', 'group'"),
        ({"variable": "group", "values": ["high"]}, "its levels are 'low', 'mid', 'top'"),
        ({"variable": "age", "values": [np.inf]}, "finite"),
        ({"variable": "age", "values": []}, "a list of values"),
        ({"variable": "age", "values": [-1]}, "undefined where 'age' is -1"),
        ({"variable": "age", "versus": [1, 2]}, "a single value"),
        ({"variable": "age", "at": {"age": 3}}, "both vary and be held"),
        ({"variable": "group", "at": {"age": range(2000)}}, "at most 1,000"),
        ({"values": [1]}, "for one variable"),
        ({"pairs": "some"}, "'reference', 'all'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit("vote ~ np.log(age) + group").odds_ratios(**arguments)
