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
from scipy import stats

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


@pytest.mark.parametrize("name", DESIGNS)
def test_linearised_designs_match_svyglm(name):
    assert_matches_svyglm(binary(name), R[name])


@pytest.mark.parametrize("name", ["stratified", "fpc", "subpopulation", "missing"])
def test_linearised_designs_work_on_dask(name):
    shuffled = dd.from_pandas(DATA.sample(frac=1, random_state=0, ignore_index=True), npartitions=3)
    assert_matches_svyglm(binary(name, shuffled), R[name])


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
        (
            {"weights": "w", "replicates": ["w", "x"], "method": "brr"},
            r"replicates\[1\] has negative",
        ),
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
    res = fit("b ~ x", DATA.assign(share=1), survey=SurveyDesign(**FULL, fpc="share"))
    assert (res.bse == 0).all() and "every PSU was sampled" in res.summary().as_text()
