"""Survey designs against R's survey package. `reference/make.R` wrote the values."""

import io
import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import fit
from scipy import optimize, stats
from scipy.special import expit

import polymnlogit
from polymnlogit import PolyMNLogit, SurveyDesign

FOLDER = Path(__file__).with_name("reference")
DATA, R = pd.read_csv(FOLDER / "sample.csv"), json.loads((FOLDER / "values.json").read_text())
FULL = {"weights": "w", "strata": "stratum", "psu": "psu"}
LONELY = {**FULL, "psu": "alone"}
DESIGNS = {
    "stratified": {"weights": "w", "strata": "stratum", "fpc": "rows"},
    "clustered": {"weights": "w", "psu": "stratum"},
    "full": FULL,
    "fpc": {**FULL, "fpc": "N"},
    "subpopulation": FULL,
    "missing": FULL,
    **{rule: {**LONELY, "lonely": rule} for rule in ("certainty", "adjust", "average")},
}


def binary(name, data=DATA):
    subset = data.inside if name == "subpopulation" else None
    formula = "b ~ z + g" if name == "missing" else "b ~ x + g"
    return fit(formula, data, survey=SurveyDesign(**DESIGNS[name]), subset=subset)


def in_r_order(values):
    """patsy puts factors before numbers."""
    return np.reshape(np.asarray(values), (-1, 4))[:, [0, 3, 1, 2]].ravel()


def assert_matches_svyglm(res, expected):
    assert_allclose(in_r_order(res.params), expected["params"], rtol=1e-7)
    assert_allclose(in_r_order(res.bse), expected["bse"], rtol=1e-6)
    test = res.wald_test("1:g[T.b] = 0, 1:g[T.c] = 0")
    assert res.df_resid == test.df_denom == expected["df"]
    assert_allclose([test.statistic, test.pvalue], [expected["F"], expected["p"]], rtol=1e-6)


# The design "fpc" has the weights of a second stage that it does not state.
ONE_STAGE = pytest.mark.filterwarnings("ignore:the weights are larger than fpc implies")


@ONE_STAGE
@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_linearised_designs_match_svyglm(name):
    assert_matches_svyglm(binary(name), R[name])


@ONE_STAGE
@pytest.mark.parametrize("name", ["stratified", "fpc", "subpopulation", "missing"])
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_linearised_designs_work_on_dask(name):
    shuffled = dd.from_pandas(DATA.sample(frac=1, random_state=0, ignore_index=True), npartitions=3)
    assert_matches_svyglm(binary(name, shuffled), R[name])


@pytest.mark.filterwarnings("ignore:few .* inform")
def test_three_classes_match_svyrecvar_and_aic_charges_the_trace():
    res, expected = fit("y ~ x + g", DATA, survey=SurveyDesign(**FULL)), R["multinomial"]
    order = in_r_order(np.arange(8))
    assert_allclose(res.cov_params().to_numpy()[np.ix_(order, order)], expected["cov"], atol=1e-9)
    assert res.aic == pytest.approx(2 * expected["trace"] / DATA.w.mean() - 2 * res.llf)


def replicate_design(method):
    halves = DATA.groupby(["stratum", "half"], sort=False).ngroup()
    weights = np.array(R[method]["factors"])[halves] * DATA[["w"]].to_numpy()
    options = {"fay": {"rho": 0.3}, "jackknife": {"rscales": R[method]["rscales"], "mse": True}}
    return SurveyDesign(weights="w", replicates=weights, method=method, **options.get(method, {}))


@pytest.mark.parametrize("method", ["brr", "fay", "jackknife", "bootstrap"])
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_replicate_designs_match_svyglm_and_with_replicates(method):
    design = replicate_design(method)
    assert_matches_svyglm(fit("b ~ x + g", DATA, survey=design), R[method])
    three = fit("y ~ x + g", DATA, survey=design)
    assert_allclose(in_r_order(three.bse), R[method]["multinomial_bse"], rtol=1e-6)


def test_intervals_use_the_designs_degrees_of_freedom():
    res = binary("full")
    reach = stats.t.isf(0.025, R["full"]["df"])
    assert_allclose(res.conf_int()[1], res.params + reach * res.bse)
    row = res.get_prediction({"x": [0], "g": ["a"]}).summary_frame().loc[0, 1]
    assert np.log(row.ci_upper / (1 - row.ci_upper)) == pytest.approx(res.conf_int().iloc[0, 1])
    effects = res.get_margeff()
    assert_allclose(effects.conf_int()[:, 1], effects.margeff + reach * effects.margeff_se)


@pytest.mark.filterwarnings("ignore:few .* inform")
def test_the_summary_shows_the_design():
    text = " ".join(str(binary("subpopulation").summary()).split())
    population = DATA.w[DATA.inside].sum()
    for fact in ("Strata: 8", "PSUs: 24", "Design df: 16", f"size: {population:.0f} ", "P>|t|"):
        assert fact in text


def test_arrays_and_a_dot_leave_the_design_as_it_is():
    expected = fit("b ~ x", DATA, survey=SurveyDesign(**FULL)).bse.to_numpy()
    dot = fit("b ~ .", DATA[["b", "x", *FULL.values()]], survey=SurveyDesign(**FULL))
    design = SurveyDesign(**{key: DATA[name] for key, name in FULL.items()})
    arrays = PolyMNLogit(DATA.b, np.c_[np.ones(len(DATA)), DATA.x], survey=design).fit()
    assert_allclose([dot.bse, arrays.bse], [expected, expected])


@pytest.mark.parametrize("replicated", [False, True])
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_a_loaded_model_is_fitted_again_under_its_design(replicated):
    design = replicate_design("fay") if replicated else SurveyDesign(**FULL)
    res, file = (
        fit("y ~ x", DATA, survey=pickle.loads(pickle.dumps(design)), subset=DATA.inside),
        io.BytesIO(),
    )
    res.save(file)
    back = polymnlogit.load(io.BytesIO(file.getvalue()))
    assert str(back.summary()) == str(back.model.fit().summary()) == str(res.summary())


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (LONELY, "stratum 3 has only one PSU.*'certainty', 'adjust' or 'average'"),
        ({**FULL, "psu": "z"}, "psu is missing in"),
        ({**FULL, "fpc": "w"}, "fpc varies within stratum"),
        ({**FULL, "fpc": "stratum"}, "fpc is less than the PSUs sampled in stratum 1"),
        ({**FULL, "strata": "strata"}, "'strata' is not a column"),
        ({**FULL, "replicates": ["w", "N"], "method": "brr"}, "leave strata out"),
        ({"weights": "w", "replicates": ["half", "psu"], "method": "brr"}, "multipliers"),
        ({"replicates": ["w", "N"], "method": "fay"}, "rho is None"),
        ({"replicates": ["w", "N"]}, "method is None"),
    ],
)
def test_a_wrong_design_is_named(design, message):
    with pytest.raises(ValueError, match=message):
        fit("b ~ x", DATA, survey=SurveyDesign(**design))


def test_weights_beside_a_design_are_refused():
    with pytest.raises(ValueError, match="weights cannot be combined with survey"):
        fit("b ~ x", DATA, survey=SurveyDesign(psu="psu"), weights="w")


@pytest.mark.filterwarnings("ignore:few .* inform")
def test_psus_without_their_strata_are_noticed():
    with pytest.warns(UserWarning, match="give SurveyDesign the strata too"):
        fit("b ~ x", DATA, survey=SurveyDesign(weights="w", psu="psu"))


def test_a_design_leaves_no_goodness_of_fit_test_to_report():
    with pytest.warns(UserWarning, match="no p value"):
        check = binary("full").goodness_of_fit()
    assert check.summary().tables[0].data[0][1] == "none"


def test_a_table_gives_the_population_as_a_whole_number():
    cells = polymnlogit.table(binary("full")).as_frame()
    assert cells.iloc[:, 0].droplevel(0)["Population size"] == f"{DATA.w.sum():,.0f}"


def test_rows_that_only_a_missing_replicate_weight_drops_are_told_of():
    replicates = np.random.default_rng(0).exponential(size=(len(DATA), 4)) * DATA[["w"]].to_numpy()
    replicates[::10, 2] = np.nan
    design = SurveyDesign(weights="w", replicates=replicates, method="bootstrap")
    with pytest.warns(UserWarning, match="replicate weight is missing"):
        fit("b ~ x", DATA, survey=design)
    fit("b ~ x", DATA.assign(w=DATA.w.mask(DATA.index % 10 == 0)), survey=design)  # no warning


def test_a_census_says_why_its_errors_are_zero():
    res = fit("b ~ x", DATA.assign(share=1, w=1), survey=SurveyDesign(**FULL, fpc="share"))
    assert (res.bse == 0).all() and "every PSU was sampled" in res.summary().as_text()


# Several stages, and awkward replicates. `reference/stages.R` wrote the values.
STAGES = json.loads((FOLDER / "stages.json").read_text())
STAGED = DATA.assign(
    row=DATA.index,
    house=DATA.index // 12 % 2,
    houses=2 + DATA.psu,
    people=30 + 5 * (DATA.index // 12 % 2),
    side=DATA.index // 25 % 2,
)
THREE = {"strata": "stratum", "psu": ["psu", "house"], "fpc": ["N", "houses", "people"]}
STAGED_DESIGNS = {
    "sizes": {"strata": "stratum", "fpc": "rows"},
    "two": {"strata": "stratum", "psu": ["psu", "row"], "fpc": ["N", "rows"], "weights": "w"},
    "substrata": {"strata": ["stratum", "side"], "psu": "psu", "fpc": ["N", "rows"]},
    "three": THREE,
    "domain": THREE,
}


def staged(name, data=STAGED):
    subset = data.inside if name == "domain" else None
    return fit("b ~ x + g", data, survey=SurveyDesign(**STAGED_DESIGNS[name]), subset=subset)


@pytest.mark.parametrize("name", STAGED_DESIGNS)
@pytest.mark.filterwarnings("ignore:a Wald test of")
def test_stages_and_the_weights_that_follow_from_them_match_svyglm(name):
    assert_matches_svyglm(staged(name), STAGES[name])


def test_stages_work_on_dask():
    shuffled = STAGED.sample(frac=1, random_state=0, ignore_index=True)
    assert_matches_svyglm(
        staged("domain", dd.from_pandas(shuffled, npartitions=3)), STAGES["domain"]
    )


@pytest.mark.filterwarnings("ignore:a Wald test of")
def test_a_loaded_model_keeps_its_stages():
    file = io.BytesIO()
    staged("three").save(file)
    assert_matches_svyglm(
        polymnlogit.load(io.BytesIO(file.getvalue())).model.fit(), STAGES["three"]
    )


@pytest.mark.filterwarnings("ignore:few .* inform")
def test_a_list_of_labels_is_still_one_stage():
    listed = fit("b ~ x", DATA, survey=SurveyDesign(psu=DATA.stratum.astype(str).tolist()))
    assert_allclose(listed.bse, fit("b ~ x", DATA, survey=SurveyDesign(psu="stratum")).bse)


@pytest.mark.parametrize("fpc", ["N", "share"])
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_strata_count_by_their_populations(fpc):
    data = pd.DataFrame({"h": np.repeat([0, 1], 20), "N": np.repeat([900, 100], 20)})
    data["y"], data["share"] = np.arange(40) % 20 < np.repeat([4, 16], 20), 20 / data.N
    res = fit("y ~ 1", data, survey=SurveyDesign(strata="h", fpc=fpc))
    assert res.predict().iloc[0, 1] == pytest.approx(0.9 * 0.2 + 0.1 * 0.8)


def schools():
    """16 of 20 schools, and 20 of the 2,000 pupils in each."""
    data = pd.DataFrame({"school": np.arange(320) // 20, "schools": 20, "pupils": 2000, "w": 125})
    return data.assign(y=np.arange(320) % 20 < np.tile([8, 10, 10, 12], 4).repeat(20))


def test_the_second_stage_adds_its_variance():
    res = fit("y ~ 1", schools(), survey=SurveyDesign(psu="school", fpc=["schools", "pupils"]))
    assert res.bse.iloc[0] / 4 == pytest.approx(0.02655, abs=5e-6)  # of the share, which is 1/2


def test_a_stage_that_only_the_weights_show_is_asked_for():
    with pytest.warns(UserWarning, match="List every stage"):
        res = fit("y ~ 1", schools(), survey=SurveyDesign(psu="school", fpc="schools", weights="w"))
    assert "sampled within the PSUs" in " ".join(str(res.summary()).split())


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"fpc": ["N", "rows"]}, "2 stages, but psu lacks"),
        ({"psu": ["psu", "house"], "fpc": "N"}, "weights do not follow from fpc"),
        ({"psu": "psu", "fpc": ["N", "people"]}, r"stage 2 varies within cluster \(1, 1\)"),
        ({"psu": "psu", "fpc": ["N", "houses"]}, "stage 2 is less than the units sampled"),
        ({"psu": ["psu", "half"], "fpc": ["N", "N"]}, "only one unit of stage 2"),
    ],
)
def test_wrong_stages_are_named(design, message):
    with pytest.raises(ValueError, match=message):
        fit("b ~ x", STAGED, survey=SurveyDesign(strata="stratum", **design))


def test_a_stratified_jackknife_must_have_its_scales():
    replicates = replicate_design("jackknife").replicates
    design = SurveyDesign(weights="w", replicates=replicates, method="jackknife")
    with pytest.raises(ValueError, match="37% too large. Give rscales"):  # √(2 × 15/16) = 1.37
        fit("b ~ x", DATA, survey=design)


def test_an_unstratified_jackknife_needs_none():
    factors = (DATA[["stratum"]].to_numpy() != np.arange(1, 9)) * 8 / 7
    options = {"weights": "w", "replicates": factors * DATA[["w"]].values, "method": "jackknife"}
    stated = fit("b ~ x", DATA, survey=SurveyDesign(**options, scale=7 / 8))
    assert_allclose(fit("b ~ x", DATA, survey=SurveyDesign(**options)).bse, stated.bse)


def signed_design():
    factors = 1 + 1.3 * np.sin(np.outer(DATA.index + 1, np.arange(1, 9)) * 0.7)
    return SurveyDesign(
        weights="w", replicates=factors * DATA[["w"]].to_numpy(), method="sdr", mse=True
    )


def test_negative_replicate_weights_count_as_negative():
    res = fit("b ~ x + g", DATA, survey=signed_design())
    assert_allclose(in_r_order(res.bse), STAGES["negative"], rtol=1e-6)


def test_negative_replicate_weights_keep_a_penalty():
    design, alpha = signed_design(), 20
    res = PolyMNLogit.from_formula("b ~ x", DATA, survey=design).fit(
        penalty="ridge", alpha=alpha, standardize=False
    )
    X = np.c_[np.ones(len(DATA)), DATA.x]

    def estimate(weights):
        def score(b):
            return X.T @ (weights / DATA.w.mean() * (DATA.b - expit(X @ b))) - [0, alpha * b[1]]

        return optimize.root(score, [0, 0], tol=1e-12).x

    assert_allclose(res.params, estimate(DATA.w), rtol=1e-6)
    deviations = [estimate(weights) - estimate(DATA.w) for weights in design.replicates.T]
    assert_allclose(res.bse, np.sqrt(np.square(deviations).sum(axis=0) * 4 / 8), rtol=1e-5)


def test_negative_replicate_weights_give_the_errors_of_many_classes_shares():
    design, y = signed_design(), DATA.index % 12
    res = fit("y ~ 1", DATA.assign(y=y), survey=design)
    totals = np.array([np.bincount(y, weights) for weights in (DATA.w, *design.replicates.T)])
    full, *replicates = np.log(totals[:, 1:] / totals[:, :1])
    assert_allclose(res.bse, np.sqrt(np.square(replicates - full).sum(axis=0) * 4 / 8), rtol=1e-6)


def test_a_margin_follows_every_stage():
    data = schools().assign(x=lambda d: d.y + np.sin(np.arange(320)))
    res = fit("y ~ x", data, survey=SurveyDesign(psu="school", fpc=["schools", "pupils"]))
    assert res.margins().summary_frame().std_err.iloc[0] == pytest.approx(0.02655, abs=5e-6)
