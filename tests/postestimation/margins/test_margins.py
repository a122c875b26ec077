import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import expit, logit
from statsmodels.tools.numdiff import approx_fprime
from statsmodels.tools.sm_exceptions import ValueWarning

import polymnlogit
from polymnlogit import PolyMNLogit, datasets

EMMEANS = json.loads(Path(__file__).with_name("emmeans.json").read_text())
ANES = datasets.load("anes96")
ANES["school"] = pd.cut(ANES.educ, [0, 3, 5, 7], labels=list("abc"))
ANES["party"] = pd.cut(ANES.PID, [-1, 1, 4, 6], labels=False)
ANES["w"] = 1 + ANES.TVnews % 3
ANES["watches"] = np.where(ANES.TVnews > 3, "yes", "no")


def fit(formula, data=ANES, **options):
    return PolyMNLogit.from_formula(formula, data, **options).fit()


def numbers(margins):
    return margins.summary_frame().iloc[:, :2]


def assert_same(ours, expected, rtol=1e-7):
    pd.testing.assert_frame_equal(numbers(ours), numbers(expected), rtol=rtol, atol=1e-12)


@pytest.fixture(scope="module")
def res():
    return fit("party ~ poly(age, 2) * school + selfLR")


def test_averages_and_their_contrasts_equal_emmeans():
    margins = fit("vote ~ poly(age, 2) * school + selfLR").margins(at={"school": list("abc")})
    np.testing.assert_allclose(numbers(margins).loc[1], EMMEANS["averaged"], rtol=1e-6)
    pairs = margins.contrast("school", how="pairwise")
    assert list(numbers(pairs).loc[1].index) == ["b - a", "c - a", "c - b"]
    np.testing.assert_allclose(numbers(pairs).loc[1], EMMEANS["pairwise"], rtol=1e-6)
    test = pairs.wald_test()
    assert test.df_denom == 2
    assert test.statistic / 2 == pytest.approx(EMMEANS["joint"][0], abs=5e-4)  # as R rounds it


def test_second_differences_and_ratios_of_three_classes_equal_emmeans():
    rows = pd.DataFrame({"selfLR": range(2, 7), "age": 0, "school": "a"})
    at = {"school": list("abc"), "age": [30, 60]}
    margins = fit("party ~ age * school + selfLR").margins(at=at, data=rows)
    np.testing.assert_allclose(numbers(margins), EMMEANS["grid"], atol=1e-6)
    second = margins.contrast("age").contrast("school")
    np.testing.assert_allclose(numbers(second), EMMEANS["second"], atol=1e-6)
    ratio, error = numbers(margins.contrast("age", scale="ratio")).to_numpy().T
    np.testing.assert_allclose(
        np.c_[np.log(ratio), error / ratio], EMMEANS["log_ratios"], atol=1e-6
    )


@pytest.mark.parametrize(
    "right",
    [
        "poly(age, 2) + school",
        "standardize(age) * school",
        "I(income / age) + bs(age, df=3) + school",
    ],
)
def test_grouped_margins_and_their_covariance_equal_a_numerical_delta_method(right):
    res = fit(f"party ~ {right}", weights="w", offset={2: "selfLR"})
    grid = [(age, school) for age in (30, 45, 60) for school in "ac"]
    rows = pd.concat([ANES.assign(age=age, school=school) for age, school in grid])
    shares = pd.get_dummies(ANES.watches).mul(ANES.w, axis=0).pipe(lambda t: t / t.sum())

    def averages(params):
        predicted = np.asarray(res.model.predict(params, rows)).reshape(len(grid), len(ANES), -1)
        return np.einsum("sik,ig->kgs", predicted, shares).ravel()

    root = np.linalg.cholesky(res.cov_params())
    moves = approx_fprime(
        0 * root[0], lambda t: averages(res.params + root @ t), 1e-4, centered=True
    )
    margins = res.margins(at={"age": [30, 45, 60], "school": ["a", "c"]}, over="watches")
    assert margins.cov_params().index.names == ["class", "watches", "age", "school"]
    np.testing.assert_allclose(numbers(margins).probability, averages(res.params), rtol=1e-9)
    np.testing.assert_allclose(margins.cov_params(), moves @ moves.T, 1e-6, 1e-11)


@pytest.mark.parametrize("at", ["overall", "mean", "median"])
def test_the_effects_in_a_group_are_those_at_its_rows(res, at):
    grouped = res.get_margeff(at, variables=["school", "age"], over="watches")
    alone = res.get_margeff(at, atexog=ANES[ANES.watches == "yes"], variables=["school", "age"])
    assert alone.variables == ["school[T.b]", "school[T.c]", "age"]
    np.testing.assert_allclose(numbers(grouped).xs("yes", level="watches"), numbers(alone))


def test_a_sextic_in_years_by_group_equals_the_centred_variable():
    data = ANES.assign(year=2015 - ANES.age, centred=50 - ANES.age)

    def everything(name, shift):
        res = fit(f"party ~ poly({name}, 6) * watches", data)
        margins = res.margins(at={name: np.array([-20, 0, 20]) + shift}, over="watches")
        effects = res.get_margeff(variables=name, over="watches")
        second = margins.contrast(name).contrast("watches")
        ratios = margins.contrast(name, scale="ratio")
        tables = [m.summary_frame() for m in (margins, second, ratios, effects.contrast("watches"))]
        return np.append(np.vstack(tables), second.wald_test().statistic)

    np.testing.assert_allclose(everything("year", 1965), everything("centred", 0), rtol=1e-7)


def test_intervals_are_made_for_logits_and_log_ratios(res):
    margins = res.margins(at={"selfLR": [1, 10], "age": 90})
    p, error, _, _, low, high = margins.summary_frame().to_numpy().T
    assert (p - 1.96 * error).min() < 0 < low.min() and high.max() < 1
    np.testing.assert_allclose(high, expit(logit(p) + stats.norm.isf(0.025) * error / p / (1 - p)))
    assert "beyond the training rows" in margins.summary().extra_txt
    ratio, error, z, _, low, high = (
        margins.contrast("selfLR", scale="ratio").summary_frame().values.T
    )
    np.testing.assert_allclose(z, np.log(ratio) * ratio / error)
    np.testing.assert_allclose(low * high, ratio**2)


def test_contrasts_chain_on_either_scale_and_across_classes(res):
    margins = res.margins(at={"age": [30, 60]}, over="watches")
    p = margins.margeff.T.reshape(3, 2, 2)
    ratios, risks = margins.contrast("age", scale="ratio"), p[..., 1] / p[..., 0]
    np.testing.assert_allclose(ratios.contrast("watches").margeff[0], risks[:, 1] - risks[:, 0])
    twice = ratios.contrast("watches", scale="ratio")

    assert twice.notes[1:] == ["Ratios in age, then ratios in watches."]
    other_way = margins.contrast("watches", scale="ratio").contrast("age", scale="ratio")
    np.testing.assert_allclose(numbers(twice), numbers(other_way))
    by_class = margins.contrast("class", how="sequential")
    assert by_class.classes == ["1 - 0", "2 - 1"]
    np.testing.assert_allclose(by_class.margeff, np.diff(margins.margeff, axis=1))
    assert ratios.wald_test().df_denom == 4 and ratios.wald_test(classes=2).df_denom == 2


@pytest.mark.parametrize("count", [3, 4, 9, 200])
def test_a_finer_grid_adds_nothing_to_a_joint_test(count):
    data = ANES.assign(noise=np.random.default_rng(0).normal(size=len(ANES)))
    res = fit("party ~ poly(noise, 2) + age", data)
    test = res.margins(at={"noise": np.linspace(-1, 2, count)}).contrast("noise").wald_test()
    coefficients = res.wald_test("1:noise = 0, 1:noise^2 = 0, 2:noise = 0, 2:noise^2 = 0")
    assert test.df_denom == 4
    assert test.pvalue == pytest.approx(float(coefficients.pvalue), abs=0.05)


def test_a_ratio_of_effects_of_opposite_sign_has_no_value(res):
    with pytest.warns(ValueWarning, match="differ in sign"):
        ratios = res.get_margeff(variables="selfLR").contrast("class", scale="ratio")
    assert np.isnan(ratios.margeff_se[0, 1]) and np.isnan(ratios.margeff[0, 1])


def test_groups_keep_their_declared_order_and_missing_pairs_are_left_out():
    order = pd.Categorical(ANES.school, list("cab"))
    data = ANES.assign(order=order, **{"class": ANES.vote})[(order != "c") | (ANES.vote == 1)]
    margins = fit("party ~ age", data).margins(over=["class", "order"])
    assert numbers(margins).index.names == ["party", "class", "order"]
    assert list(numbers(margins.contrast("order")).loc[0].index) == [(1, "a - c"), (1, "b - c")]


def test_a_variable_may_be_both_set_and_grouped_by(res):
    table = numbers(res.margins(at={"school": "a"}, over="school")).probability.unstack(0)
    assert table.index.names == ["school (observed)", "school"]
    np.testing.assert_allclose(
        table, res.predict(ANES.assign(school="a")).groupby(ANES.school, observed=True).mean()
    )


def test_a_missing_group_is_reported_and_dropped_rows_stay_aligned():
    data = ANES.assign(age=ANES.age.mask(ANES.index < 50), v=ANES.vote.mask(ANES.index > 900))
    res = fit("party ~ age", data.sample(frac=1, random_state=0))
    with pytest.warns(ValueWarning, match="43 rows where over is missing"):
        margins = res.margins(over="v")
    np.testing.assert_allclose(margins.margeff, res.predict().groupby(data.v).mean())


def test_a_table_brings_its_weights_and_counts():
    table = ANES.value_counts(["vote", "selfLR"]).reset_index()
    counts = pd.crosstab(ANES.selfLR, ANES.vote).set_axis(["no", "yes"], axis=1).reset_index()
    counts["n"] = counts.no + counts.yes
    expected = fit("vote ~ selfLR").get_margeff()
    weighted = fit("vote ~ selfLR", table, freq_weights="count")
    for effects in (
        weighted.get_margeff(atexog=table),
        fit("no + yes ~ selfLR", counts).get_margeff(atexog=counts),
        fit("I(n - yes) + yes ~ selfLR", counts).get_margeff(atexog=counts),
        weighted.get_margeff(atexog=counts, weights="n"),
    ):
        np.testing.assert_allclose(numbers(effects), numbers(expected))
    assert expected.margeff[0, 1] == pytest.approx(0.185, abs=5e-4)
    alike = weighted.margins(data=table, weights=1)
    np.testing.assert_allclose(alike.margeff[0], weighted.predict(table).mean())
    assert "lacks the fit's weights" in weighted.margins(data=counts).summary().extra_txt
    assert weighted.get_margeff("all", atexog=table.assign(count=0)).margeff.shape[0] == len(table)


def test_dask_and_loaded_results_give_the_same_margins(res, tmp_path):
    options = {"at": {"age": [30, 60]}, "over": ["watches", "school"]}
    expected = res.margins(**options)
    lazy = fit(res.model.formula, dd.from_pandas(ANES.sort_values("watches").reset_index(), 3))
    assert_same(lazy.margins(**options), expected, rtol=1e-6)
    res.save(tmp_path / "fit")
    loaded = polymnlogit.load(tmp_path / "fit")
    with pytest.raises(ValueError, match="keep only the columns of their formula"):
        loaded.margins(**options)
    assert_same(loaded.margins(at=options["at"], over=[ANES.watches, "school"]), expected)
    loaded.remove_data()
    assert_same(loaded.margins(**options, data=ANES), expected)
    ratios = expected.contrast("age", scale="ratio")
    assert str(pickle.loads(pickle.dumps(ratios)).summary()) == str(ratios.summary())


def test_imputations_are_pooled_as_margins():
    noise = np.random.default_rng(0).normal(size=(3, len(ANES)))
    frames = [ANES.assign(selfLR=ANES.selfLR + more) for more in noise]
    options = {"at": {"age": [30, 60]}, "over": "watches"}
    each = np.array([numbers(fit("party ~ age + selfLR", f).margins(**options)) for f in frames])
    pooled = polymnlogit.fit_imputed("party ~ age + selfLR", frames).margins(**options)
    variance = (each[..., 1] ** 2).mean(axis=0) + 4 / 3 * each[..., 0].var(axis=0, ddof=1)
    np.testing.assert_allclose(numbers(pooled), np.c_[each[..., 0].mean(axis=0), variance**0.5])
    assert list(pooled.contrast("age").summary_frame())[:4] == [
        "difference",
        "std_err",
        "t",
        "p_value",
    ]


def test_a_float32_column_is_set_and_labelled_as_it_prints():
    data = ANES.assign(dose=(ANES.w / 10).astype("float32"))
    res = fit("vote ~ I(dose > 0.2) + np.log(dose)", data)
    observed = res.margins(over="dose")
    assert list(numbers(observed).loc[1].index) == [0.1, 0.2, 0.3]
    assert_same(res.margins(at={"dose": np.unique(data.dose)}), observed)
    wide = fit("vote ~ np.log(dose)", data.astype({"dose": float})).get_margeff()
    assert_same(fit("vote ~ np.log(dose)", data).get_margeff(), wide, rtol=1e-6)


def test_a_plot_draws_the_tables_numbers(res):
    margins = res.margins(at={"age": [20, 40, 60, 80], "school": ["a", "c"]}).contrast("school")
    ax = margins.plot(ax=Figure().subplots()).axes[0]
    curves = [line.get_ydata() for line in ax.lines if len(line.get_xdata()) == 4]
    np.testing.assert_allclose(curves, margins.margeff.T)
    effects = res.get_margeff()
    forest = effects.plot(ax=Figure().subplots()).axes[0]
    assert [label.get_text() for label in forest.get_yticklabels()] == effects.variables


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.margins(at={"income": 1}), "'income', which is not a variable"),
        (lambda r: r.margins(at={"age": []}), "no value"),
        (lambda r: r.margins(at={"age": [30, 30]}), "twice"),
        (lambda r: r.margins(at={"school": "z"}), "its levels are"),
        (lambda r: r.margins(at={"age": range(999), "selfLR": range(999)}), "Give fewer values"),
        (lambda r: r.margins(over="sex"), "'sex', which is not a column"),
        (lambda r: r.margins(over=["vote", "vote"]), "each column once"),
        (lambda r: r.margins(weights=-ANES.w), "negative"),
        (lambda r: r.margins(weights=0), "no row is left"),
        (lambda r: r.margins().contrast("age"), "put it in at or over"),
        (lambda r: r.margins(at={"age": 30}).contrast("age"), "no two values"),
        (lambda r: r.margins().contrast("class", how="all"), "how is 'all'"),
        (lambda r: r.margins().wald_test(), "use contrast"),
        (lambda r: r.get_margeff(variables=["educ"]), "variables has 'educ'"),
        (lambda r: r.get_margeff("all", over="vote"), "takes no average"),
    ],
)
def test_bad_arguments_are_named(res, call, message):
    with pytest.raises(ValueError, match=message):
        call(res)


@pytest.mark.parametrize("penalty", ["smooth", "ridge"])
def test_the_notes_deny_p_values_only_where_there_are_none(penalty):
    data = polymnlogit.datasets.load("anes96")
    results = polymnlogit.PolyMNLogit.from_formula("vote ~ poly(age, 3)", data).fit(penalty=penalty)
    text = results.margins(at={"age": [30, 60]}).contrast("age").summary().as_text()
    assert ("no p values" in text) != ("P>|z|" in text)
