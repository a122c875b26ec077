"""Variables that differ by class, and classes that are not on offer."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from choice_data import MODES, travel
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime
from statsmodels.tools.sm_exceptions import CollinearityWarning

import polymnlogit
from polymnlogit import PolyMNLogit, SeparationWarning, SurveyDesign, widen

PEERS = json.loads((Path(__file__).parents[1] / "choice_peers.json").read_text())
FORMULA = "mode ~ poly(price, 2) + time + income"
CHOICES = {"varying": ["price", "time", "seat"], "available": "available"}


def wide_of(long):
    return widen(long, case="person", alternative="mode", chosen="choice")


def model(formula=FORMULA, data=None, **options):
    return PolyMNLogit.from_formula(formula, WIDE if data is None else data, **CHOICES | options)


WIDE = wide_of(travel())
OFFERED = WIDE[[f"available_{mode}" for mode in MODES]].to_numpy()
OPEN = wide_of(travel(20, absent=0))  # with every class on offer


@pytest.fixture(scope="module")
def res():
    return model().fit()


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("shared", FORMULA, {}),
        ("specific", "mode ~ price + time", {"specific": ["time"]}),
        ("unlabelled", "mode ~ 0 + seat + np.log(price) + price:income", {}),
        ("available", "mode ~ income", {"varying": None}),
    ],
)
def test_fits_agree_with_clogit(name, formula, options):
    fit, peer = model(formula, **options).fit(), PEERS[name]
    assert_allclose(fit.params, peer["params"], rtol=1e-7)
    assert_allclose(fit.bse, peer["bse"], rtol=1e-7)
    null = peer["equal_shares"] if name == "unlabelled" else PEERS["null"]["llf"]
    assert_allclose([fit.llf, fit.llnull], [peer["llf"], null], rtol=1e-10)
    assert fit.df_model == len(fit.params) - (0 if name == "unlabelled" else 3)
    assert fit.separation.kind == "none" and 0 < fit.llr_pvalue < 0.5
    assert_allclose(fit.model.loglike(fit.params), fit.llf)
    assert_allclose(fit.model.score(fit.params) * fit.bse, 0, atol=1e-6)
    assert_allclose(np.linalg.inv(-fit.model.hessian(fit.params)), fit.cov_params(), rtol=1e-6)
    assert_allclose(fit.model.score_obs(fit.params).sum(axis=0) * fit.bse, 0, atol=1e-6)


def test_a_shared_coefficient_is_one_row_everywhere(res):
    assert list(res.params["all"].index) == ["price", "price^2", "time"]
    assert res.anova()["df"].to_dict() == {"poly(price, 2)": 2, "time": 1, "income": 3}
    assert (
        str(res.summary()).count("price^2") == str(polymnlogit.table([res])).count("price^2") == 1
    )
    assert_allclose(res.t_test("all:time = 0").tvalue, res.tvalues["all", "time"])
    smaller = model("mode ~ poly(price, 2) + income").fit()
    assert_allclose(res.compare_lr_test(smaller)[0], res.anova()["statistic"]["time"])
    with pytest.raises(ValueError, match="not nested"):
        res.compare_lr_test(model("mode ~ seat").fit())


def test_matched_sets_agree_in_any_order_and_when_the_case_is_always_first():
    long, formula = (
        travel().drop(columns="mode"),
        "choice ~ 0 + seat + np.log(price) + price:income",
    )
    for rows in (long.sample(frac=1, random_state=1), long.sort_values("choice", ascending=False)):
        fit = model(formula, widen(rows, case="person", chosen="choice")).fit(cov_type="nonrobust")
        assert_allclose(fit.params, PEERS["unlabelled"]["params"], rtol=1e-7)
    assert fit.model.fit(cov_type="bootstrap", cov_kwds={"n": 20}).bse.notna().all()


@pytest.mark.parametrize("penalty", [None, "firth", "ridge", "smooth"])
def test_neither_unavailable_values_nor_the_order_of_classes_matter(penalty):
    formula, other = "mode ~ bs(price, df=5) + time + income", WIDE.fillna({"price_air": -999})
    other["mode"] = other["mode"].cat.reorder_categories(MODES[::-1])
    one, two = (model(formula, data).fit(penalty=penalty) for data in (WIDE, other))
    assert_allclose(one.predict(), two.predict(other)[MODES], atol=1e-6)
    assert ((one.predict() > 0) == OFFERED).all(axis=None)
    assert "price" in str(one.summary())


def test_firths_estimate_maximises_the_penalised_likelihood():
    small = model("mode ~ time", WIDE[:40])
    fit = small.fit(penalty="firth")

    def penalised(params):
        return small.loglike(params) + np.linalg.slogdet(-small.hessian(params))[1] / 2

    assert_allclose(approx_fprime(fit.params.to_numpy(), penalised, centered=True), 0, atol=1e-5)


def test_weights_repeat_cases_and_arrays_agree_with_formulas():
    repeated = model("mode ~ time", WIDE.loc[WIDE.index.repeat(WIDE["w"])]).fit()
    exog = WIDE.filter(regex="time|available").assign(const=1.0)
    exog = exog[["const", *exog.columns[:-1]]]
    options = {"varying": "time", "available": "available", "freq_weights": WIDE["w"]}
    weighted = PolyMNLogit(WIDE["mode"], exog, **options).fit()
    assert_allclose([weighted.params, weighted.bse], [repeated.params, repeated.bse], rtol=1e-8)
    assert_allclose(weighted.predict(exog), repeated.predict(WIDE), atol=1e-10)


def test_clustered_errors_are_the_sandwich_of_the_scores(res):
    fit = res.model.fit(cov_type="cluster", cov_kwds={"groups": "town"})
    sums = pd.DataFrame(res.model.score_obs(res.params)).groupby(WIDE["town"].to_numpy()).sum()
    ratio = fit.bse / np.linalg.norm(sums.to_numpy() @ res.cov_params().to_numpy(), axis=0)
    assert_allclose(ratio, ratio.iloc[0], rtol=1e-7)
    assert 1 < ratio.iloc[0] < 1.03


def test_elasticities_are_averaged_where_they_are_defined():
    fit = model("mode ~ price + time").fit()

    def closed_form(params):
        shares = fit.model.predict(params, WIDE)["air"].to_numpy()[:, None]
        each = params[0] * WIDE[["price_air"]].to_numpy() * (np.eye(4)[0] - shares)
        return np.where(OFFERED, each, np.nan)

    effects = fit.get_margeff(variables=["price_air"], method="eyex").tidy()
    rows = closed_form(fit.params.to_numpy())
    assert_allclose(effects["estimate"], np.nanmean(rows, axis=0))
    slopes = approx_fprime(
        fit.params.to_numpy(), lambda b: np.nanmean(closed_form(b), axis=0), centered=True
    )
    errors = np.sqrt(np.diag(slopes @ fit.cov_params().to_numpy() @ slopes.T))
    assert_allclose(effects["std_err"], errors, rtol=1e-5)
    sampled = fit.get_margeff(variables=["price_air"], method="eyex", rows="sampled").tidy()
    of_rows = np.nanvar(rows, axis=0) / np.isfinite(rows).sum(axis=0)
    assert_allclose(sampled["std_err"], np.sqrt(errors**2 + of_rows), rtol=1e-4)
    slope = fit.get_margeff(variables=["price_air"]).tidy()["estimate"]
    assert_allclose(slope, np.nanmean(rows * fit.predict() / WIDE[["price_air"]].to_numpy(), 0))


def test_market_shares_are_the_mean_predictions_of_the_changed_table(res):
    prices = {"today": "observed", "dearer": lambda p: 1.1 * p, "flat": "mean", "low": 45}
    found = res.margins(at={"price_air": prices}).tidy().set_index("price_air")["estimate"]
    air = WIDE["price_air"]
    for label, price in zip(prices, [air, 1.1 * air, air.mean(), 45], strict=True):
        assert_allclose(found[label], res.predict(WIDE.assign(price_air=price)).mean())
    without = res.margins(at={"available_air": False}).tidy()["estimate"]
    others = res.predict().assign(air=0)
    assert_allclose(without, others.div(others.sum(axis=1), axis=0).mean())
    with pytest.raises(ValueError, match="no varying values"):
        res.margins(at={"available_air": True})
    with pytest.raises(ValueError, match="no available class"):
        res.margins(at={"available_car": False})
    with pytest.raises(ValueError, match="depends on the other rows"):
        res.margins(at={"income": lambda x: x - x.mean()})


def test_an_unavailable_class_is_predicted_with_certainty(res):
    found = res.get_prediction(WIDE)
    assert_allclose(found.predicted, res.predict(), atol=1e-12)
    assert (found.se.to_numpy()[~OFFERED] == 0).all() and found.se.notna().all(axis=None)
    assert np.isneginf(res.predict(which="log").to_numpy()[~OFFERED]).all()
    assert_allclose(res.score(WIDE)["log_loss"], -res.llf / len(WIDE))


def test_separation_is_judged_among_the_available_classes():
    data = WIDE.assign(far=~WIDE["available_air"])
    with pytest.warns(CollinearityWarning, match="far"):
        assert model("mode ~ time + far", data).fit().separation.kind == "none"
    data = WIDE.assign(rich=(WIDE["income"] > 50) & (WIDE["mode"] != "bus"))
    with pytest.warns(SeparationWarning):
        fit = model("mode ~ time + rich", data).fit()
    assert np.isinf(fit.summary_frame()["coef"]).sum() == 1
    shares = fit.margins().tidy()["estimate"]
    assert_allclose(shares, WIDE["mode"].value_counts(normalize=True)[MODES], atol=1e-8)


@pytest.mark.parametrize("columns", [["tax"], [f"tax_{mode}" for mode in MODES]])
def test_a_term_that_is_equal_across_the_alternatives_is_named_and_omitted(columns):
    data = WIDE.assign(**dict.fromkeys(columns, WIDE["income"]))
    with pytest.warns(CollinearityWarning, match="'tax'.*equal across"):
        fit = model("mode ~ tax + time", data, varying=["tax", "time"]).fit()
    assert_allclose(fit.params.drop(("all", "tax")), model("mode ~ time").fit().params)
    assert_allclose(fit.predict(data), fit.predict())


def test_files_pickles_imputations_surveys_and_dask_give_the_same_fit(res, tmp_path):
    res.save(tmp_path / "fit", remove_data=True)
    for copy in (polymnlogit.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res))):
        assert_allclose(copy.predict(WIDE), res.predict())
        assert "Only one class is available in" in str(copy.summary())
    tables = [WIDE, WIDE.assign(income=WIDE["income"] + 1e-7)]
    assert_allclose(polymnlogit.fit_imputed(FORMULA, tables, **CHOICES).params, res.params, 1e-5)
    survey = model(survey=SurveyDesign(weights="w", psu="town")).fit()
    assert_allclose(survey.params, model(freq_weights="w").fit().params, rtol=1e-7)
    assert survey.get_margeff(method="eyex").tidy()["std_err"].gt(0).all()
    frame = pytest.importorskip("dask.dataframe").from_pandas(WIDE, npartitions=3)
    assert_allclose(model(data=frame).fit().params, res.params, rtol=1e-7)


def test_what_ignores_the_choice_sets_is_refused(res):
    for work in (
        lambda: res.model.fit(penalty="elastic_net"),
        res.model.fit_path,
        res.get_density,
        res.test_combine,
        lambda: res.polynomial("bus", "income"),
        lambda: res.boundaries("income"),
        lambda: res.get_margeff(at="mean"),
        lambda: res.predict(np.ones((1, 5)), transform=False),
    ):
        with pytest.raises((ValueError, NotImplementedError), match="available"):
            work()


def test_bad_input_names_the_case_or_the_column():
    long = travel(absent=0)
    seventh = long["person"] == 7
    for rows, message in [
        (long.assign(choice=long["choice"] & ~seventh), "no row as chosen in the case 7"),
        (long.assign(choice=long["choice"] | seventh), "several rows as chosen in the case 7"),
        (pd.concat([long, long[seventh][:1]]), "case 7 lists the alternative 'air' twice"),
    ]:
        with pytest.raises(ValueError, match=message):
            wide_of(rows)
    uneven = wide_of(long.assign(w=long["w"] + seventh * long["time"]))
    closed = WIDE.assign(available_car=WIDE.index != WIDE.index[WIDE["mode"] == "car"][0])
    for data, options, message in [
        (uneven, {"weights": "w"}, "differs within the case 7"),
        (closed, {}, r"'car' is chosen in 1 row \(index \d+\).*'available_car'"),
        (WIDE.drop(columns="time_bus"), {}, "'time_bus' for class 'bus'"),
        (WIDE.assign(available_bus=2), {}, "'available_bus'.*holds 2"),
        (WIDE.assign(shut=-np.inf), {"offset": {"bus": "shut"}}, "available="),
        (WIDE, {"specific": ["income"]}, "specific names 'income'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model(data=data, **options)
    with pytest.warns(UserWarning, match="columns for 'bus'"):
        model(data=WIDE[WIDE["mode"] != "bus"].astype({"mode": str}))


def test_an_omitted_column_is_flagged_just_where_it_moves_the_odds():
    # Each person is offered the air and the car, or else the bus and the rail.
    long = travel(absent=0)
    in_first_pair = long["mode"].isin(["air", "car"])
    long = long[
        in_first_pair == (in_first_pair & long["choice"]).groupby(long["person"]).transform("any")
    ]
    wide = wide_of(long)
    with pytest.warns(CollinearityWarning, match="'Intercept'"):
        fit = model("mode ~ price", wide).fit()
    fit.predict(wide.assign(price_bus=wide["price_bus"] + 5))
    assert fit.margins(at={"price_bus": 30}).tidy()["estimate"].notna().all()
    with pytest.warns(CollinearityWarning, match=f"for {len(OPEN)} rows"):
        fit.predict(pd.concat([wide, OPEN]))
    with pytest.warns(CollinearityWarning, match="do not identify"):
        assert fit.margins(data=OPEN).tidy()["estimate"].isna().all()


def test_effects_of_a_term_that_was_equal_across_the_alternatives_are_withheld():
    data = WIDE.assign(tax=WIDE["income"], time_car=0.0)
    with pytest.warns(CollinearityWarning, match="'tax'"):
        fit = model("mode ~ tax + time", data, varying=["tax", "time"]).fit()
    # The other classes tell what time does, though the car's never varied.
    slower = {"at": {"time_car": 1.0}}
    expected = model("mode ~ time", data).fit().margins(**slower).tidy()["estimate"]
    assert_allclose(fit.margins(**slower).tidy()["estimate"], expected)
    with pytest.warns(CollinearityWarning, match="do not identify"):
        assert fit.get_margeff(variables="tax_bus").tidy()["estimate"].isna().all()
    ratios = fit.odds_ratios("tax_bus").tidy()["estimate"]
    assert_allclose(ratios, [np.nan, 1, 1])


def test_row_numbers_get_no_coefficients():
    sets = widen(travel().drop(columns="mode"), case="person", chosen="choice").iloc[10:]
    for formula, options, name in [
        ("choice ~ price", {}, "Intercept"),
        ("choice ~ 0 + price + income", {}, "income"),
        ("choice ~ 0 + price + time", {"specific": ["time"]}, "time"),
    ]:
        with pytest.raises(ValueError, match=f"^'{name}' would have a coefficient for each class"):
            model(formula, sets, **options)


def test_forgotten_arguments_are_pointed_out():
    with pytest.warns(UserWarning, match="available='available'"):
        model(available=None)
    model(data=OPEN, available=None)
    for name in ("time", "seat"):
        with pytest.raises(ValueError, match="list it in varying="):
            model(f"mode ~ price + {name}", varying=["price"])


def test_a_table_keeps_apart_coefficients_against_different_references(res):
    text = str(polymnlogit.table([res, model(reference="car").fit()]))
    assert "mode = bus vs air" in text and "mode = bus vs car" in text
    assert text.count("price^2") == 1
