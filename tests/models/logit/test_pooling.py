"""Multiple imputation against R's mice. `covariance/reference/make.R` wrote the values."""

import io
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from oracles import fit
from statsmodels.imputation.mice import MICEData

import polymnlogit
from polymnlogit import SurveyDesign, fit_imputed

FOLDER = Path(__file__).parents[2] / "covariance" / "reference"
DATA, R = pd.read_csv(FOLDER / "sample.csv"), json.loads((FOLDER / "values.json").read_text())
FRAMES = [DATA.assign(z=z) for _, z in pd.read_csv(FOLDER / "imputations.csv").items()]
DESIGN = SurveyDesign(weights="w", strata="stratum", psu="psu")


def rubin(values, errors):
    between = np.var(values, axis=0, ddof=1) * (1 + 1 / len(values))
    return np.mean(values, axis=0), np.sqrt(np.mean(np.square(errors), axis=0) + between)


def test_pooling_matches_mice():
    res, expected = fit_imputed("b ~ x + poly(z, 2)", FRAMES), R["pooled"]
    table = res.summary_frame()
    for ours, theirs in {"coef": "params", "std_err": "bse", "df": "df", "fmi": "fmi"}.items():
        assert_allclose(table[ours], expected[theirs], rtol=1e-6)
    test = res.wald_test("1:z = 0, 1:z^2 = 0")
    found = [test.statistic, test.df_denom, test.pvalue]
    assert_allclose(found, [expected["F"], expected["df_denom"], expected["p"]], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:few .* inform")
def test_margins_are_pooled_as_margins_under_a_design():
    options = {"survey": DESIGN, "subset": lambda table: table.z > -1}
    effects = [fit("y ~ poly(z, 2) + g", frame, **options).get_margeff() for frame in FRAMES]
    pooled = fit_imputed("y ~ poly(z, 2) + g", FRAMES, **options).get_margeff()
    values, errors = rubin([e.margeff for e in effects], [e.margeff_se for e in effects])
    assert_allclose([pooled.margeff, pooled.margeff_se], [values, errors], rtol=1e-6)


def test_transforms_are_learned_from_all_the_imputations():
    mean = np.mean([frame.z for frame in FRAMES])
    centred, shifted = (fit_imputed(f"y ~ {x}", FRAMES) for x in ("center(z)", f"I(z - {mean})"))
    assert_allclose(centred.params, shifted.params)
    assert_allclose(centred.fits[2].params, fit(f"y ~ I(z - {mean})", FRAMES[2]).params)


@pytest.mark.filterwarnings("ignore:the . imputations are the same")
def test_identical_imputations_lose_no_information():
    one, pooled = fit("y ~ x", DATA), fit_imputed("y ~ x", [DATA] * 3)
    assert_allclose([pooled.params, pooled.bse], [one.params, one.bse])
    assert pooled.nobs == len(DATA) and np.isnan(pooled.aic)


@pytest.mark.parametrize("remove_data", [False, True])
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_pooled_results_are_saved(remove_data):
    res, file = fit_imputed("y ~ bs(z, df=4)", FRAMES, survey=DESIGN), io.BytesIO()
    res.save(file, remove_data)
    back = polymnlogit.load(io.BytesIO(file.getvalue()))
    assert str(back.summary()) == str(res.summary()) and back.fits[1].llf == res.fits[1].llf
    assert (
        back.get_prediction(FRAMES[0])
        .summary_frame()
        .equals(res.get_prediction(FRAMES[0]).summary_frame())
    )
    if not remove_data:
        assert_allclose(back.get_margeff().margeff_se, res.get_margeff().margeff_se)
        assert_allclose(back.model.fit().bse, res.bse)


def test_what_belongs_to_one_imputation_is_refused():
    res = fit_imputed("y ~ z", FRAMES)
    for use in (res.predict, res.get_prediction, res.get_influence, lambda: res.resid_pearson):
        with pytest.raises(NotImplementedError, match="results.fits"):
            use()


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (DATA, "list of tables"),
        (FRAMES[:1], "at least two"),
        ([FRAMES[0], FRAMES[1][:-1]], r"frames\[1\] has 399 rows"),
        ([FRAMES[0], FRAMES[1].assign(z=DATA.y == 0)], r"frames\[1\]"),
        ([FRAMES[0], FRAMES[1].assign(z=DATA.y * 1.0)], r"frames\[1\] is separated"),
        ([FRAMES[0], FRAMES[1].assign(g=DATA.g.replace("c", "b"))], "different columns"),
    ],
)
def test_frames_that_cannot_be_pooled_are_named(frames, message):
    with pytest.raises((ValueError, TypeError), match=message), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit_imputed("y ~ z + g", frames)


def test_the_table_from_before_imputing_is_noticed():
    with pytest.warns(UserWarning, match=r"frames\[0\] has fewer complete rows"):
        fit_imputed("y ~ z", [DATA, *FRAMES[:2]])


def test_a_subset_that_differs_by_imputation_is_told_in_the_summary():
    sizes = [(frame.z > 0).sum() for frame in FRAMES]
    res = fit_imputed("y ~ x", FRAMES, subset=lambda frame: frame.z > 0)
    assert f"{min(sizes)} to {max(sizes)} rows" in res.summary().as_text()


@pytest.mark.parametrize("survey", [None, DESIGN])
def test_one_restriction_from_few_imputations_gets_its_t_test(survey):
    res = fit_imputed("b ~ z", FRAMES[:3], survey=survey)
    assert_allclose(res.anova().pvalue["z"], res.pvalues.iloc[1])


@pytest.mark.filterwarnings("ignore:the . imputations are the same")
def test_compare_says_what_to_do_with_pooled_fits():
    with pytest.raises(ValueError, match="is pooled.*anova or wald_test"):
        polymnlogit.compare([fit_imputed(f"y ~ {terms}", FRAMES) for terms in ("x", "x + z")])


def test_plots_say_whose_rows_they_show():
    res, (left, right) = fit_imputed("y ~ z", FRAMES), Figure().subplots(2)
    res.plot_calibration(ax=left)
    res.plot_probabilities("z", ax=right)
    for ax in (left, right):
        assert any("first imputation" in text.get_text() for text in ax.findobj(Text))


def test_default_odds_ratios_do_not_depend_on_the_order_of_the_imputations():
    one, other = (fit_imputed("y ~ poly(z, 2)", f).odds_ratios() for f in (FRAMES, FRAMES[::-1]))
    assert_allclose(one.summary_frame().rrr, other.summary_frame().rrr)


def test_an_imputer_that_reuses_its_frame_is_noticed():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.integers(0, 2, 80) * 1.0, "x": rng.normal(size=80)})
    imputer = MICEData(data.assign(x=data.x.mask(data.index < 20)))
    with pytest.raises(TypeError, match=r"next_sample\(\).copy\(\)"):
        polymnlogit.fit_imputed("y ~ x", imputer)
    with pytest.warns(UserWarning, match="3 imputations are the same"):
        polymnlogit.fit_imputed("y ~ x", [imputer.next_sample() for _ in range(3)])
    copies = [imputer.next_sample().copy() for _ in range(3)]
    assert polymnlogit.fit_imputed("y ~ x", copies).fmi.iloc[1] > 0
