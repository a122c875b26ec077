"""Weights, soft targets and robust covariances."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import by_class, fit, one_hot, row_scores, survey_like, textbook_fit
from statsmodels.tools.sm_exceptions import ValueWarning

from polymnlogit.covariance import scores

DATA = survey_like().assign(school=lambda d: d.index % 40)
CLUSTER = {"cov_type": "cluster", "cov_kwds": {"groups": "school"}}
COVARIANCES = [{}, {"cov_type": "HC0"}, {"cov_type": "HC1"}, CLUSTER]
STATISTICS = [
    "params",
    "bse",
    "llf",
    "llnull",
    "llr_pvalue",
    "error",
    "aic",
    "bic",
    "nobs",
    "df_resid",
    "prsquared",
]


def assert_same_fit(one, other, names=STATISTICS):
    for name in names:
        assert_allclose(getattr(one, name), getattr(other, name), rtol=1e-8, err_msg=name)


@pytest.mark.parametrize("options", [*COVARIANCES, {"penalty": "firth"}, {"penalty": "ridge"}])
def test_frequency_weights_equal_repeated_rows(options):
    formula = "y ~ poly(x, 2, raw=False) + bs(z, df=4) + g + standardize(school)"
    formula += " + I(x > x.median())"
    weighted = fit(formula, DATA, freq_weights="f", fit_options=options)
    repeated = fit(formula, DATA.loc[DATA.index.repeat(DATA.f)], fit_options=options)
    assert_same_fit(weighted, repeated)
    assert_allclose(weighted.pred_table(), repeated.pred_table())


@pytest.mark.parametrize("kind", ["weights", "var_weights", "freq_weights"])
@pytest.mark.parametrize("soft", [False, True])
def test_sandwiches_equal_the_textbook_ones(kind, soft):
    targets = one_hot(DATA.y)
    if soft:
        targets = targets + np.random.default_rng(0).random(targets.shape)
    data = DATA.join(pd.DataFrame(targets, columns=list("ABC")))
    w = DATA.z.to_numpy() / (DATA.z.mean() if kind == "weights" else 1)
    design = by_class(np.c_[np.ones(len(w)), DATA.x], 3)
    params, bread = textbook_fit(design, targets * w[:, None])
    scores = row_scores(design, targets, params)
    n = w.sum() if kind == "freq_weights" else len(w)
    rows = scores.T * (w if kind == "freq_weights" else w**2) @ scores
    sums = pd.DataFrame(scores * w[:, None]).groupby(DATA.school).sum().to_numpy()
    middles = [rows, rows * n / (n - 4), sums.T @ sums * 40 / 39 * (n - 1) / (n - 4)]
    for options, middle in zip(COVARIANCES[1:], middles, strict=True):
        results = fit(
            f"{'A + B + C' if soft else 'y'} ~ x", data, fit_options=options, **{kind: "z"}
        )
        assert_allclose(results.params, params, rtol=1e-9)
        assert_allclose(results.cov_params(), bread @ middle @ bread, rtol=1e-8)


def test_robust_errors_equal_those_of_statsmodels():
    data = DATA.assign(y=(DATA.y == "B") * 1)
    theirs = smf.logit("y ~ x + g", data).fit(
        cov_type="cluster", cov_kwds={"groups": data.school}, disp=False
    )
    assert_allclose(fit("y ~ x + g", data, fit_options=CLUSTER).bse, theirs.bse, rtol=1e-7)
    glm = smf.glm("y ~ x", data, family=sm.families.Binomial(), var_weights=data.z).fit(tol=1e-12)
    assert_same_fit(fit("y ~ x", data, var_weights="z"), glm, ["params", "llf", "nobs", "df_resid"])


@pytest.mark.filterwarnings("ignore:there are only 3 clusters")
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_a_robust_error_that_is_only_rounding_is_not_reported():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}
    with pytest.warns(ValueWarning, match="cannot be estimated"):
        results = fit("y ~ g", DATA, fit_options=options)
    assert results.bse.isna().all() and results.get_prediction(DATA).se.isna().all(axis=None)
    assert "LLR p-value" not in str(results.summary())


def test_clusters_summed_in_several_passes_give_the_same(monkeypatch):
    expected = fit("y ~ x", DATA, fit_options=CLUSTER)
    monkeypatch.setattr(scores, "_MOST_SUMS", (30, 30))
    assert_same_fit(fit("y ~ x", DATA, fit_options=CLUSTER), expected)


def test_only_the_ratios_of_sampling_weights_matter_but_for_the_error():
    small, large = (fit("y ~ x", DATA, weights=DATA.z * scale) for scale in (1e-12, 1e12))
    assert small.cov_type == "HC0"
    assert_same_fit(small, large, set(STATISTICS) - {"error"})
    assert large.error == pytest.approx(1e24 * small.error)
    assert large.error == pytest.approx(fit("y ~ x", DATA, var_weights=DATA.z * 1e12).error)


def test_counts_equal_the_rows_that_they_count():
    counts = pd.crosstab([DATA.g, DATA.f], DATA.y).reset_index()
    grouped = fit("A + B + C ~ g + f", counts)
    assert_same_fit(grouped, fit("y ~ g + f", DATA), ["params", "bse", "llf", "llnull"])
    assert grouped.classes == ["A", "B", "C"] and "counts" in str(grouped.summary())


def test_exact_soft_targets_give_back_their_coefficients():
    p = 1 / (1 + np.exp(1 - 2 * DATA.x))
    results = fit("q + p ~ x", DATA.assign(p=p, q=1 - p))
    assert_allclose(results.params, [-1, 2])
    assert results.error < 1e-11
    assert "a robust covariance is the appropriate one" in " ".join(str(results.summary()).split())


def test_rows_of_zero_weight_are_absent_even_with_their_own_level_and_class():
    strange = pd.DataFrame({"y": ["D"], "x": [1e9], "z": [np.nan], "g": ["new"], "f": [0]})
    with pytest.warns(ValueWarning, match="'D' has no rows"):
        results = fit("y ~ center(x) + g + z", pd.concat([strange, DATA]), var_weights="f")
    assert_same_fit(results, fit("y ~ center(x) + g + z", DATA, var_weights="f"))
    assert "1 row dropped for zero weight" in str(results.summary())


def test_series_align_by_index_and_follow_the_rows_that_are_dropped():
    data = DATA.assign(x=DATA.x.mask(DATA.index % 7 == 0))
    shuffled = DATA.sample(frac=1, random_state=1)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": shuffled.school}}
    results = fit(
        "y ~ x", data, subset=shuffled.g != "a", var_weights=shuffled.z,
        offset={"B": shuffled.f}, fit_options=options,
    )  # fmt: skip
    rows = data[data.g != "a"].dropna()
    expected = fit("y ~ x", rows, var_weights="z", offset={"B": "f"}, fit_options=CLUSTER)
    assert_same_fit(results, expected)
    assert results.fittedvalues.index.equals(rows.index)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"weights": "x"}, "weights is negative in"),
        ("y ~ x", {"freq_weights": np.full(600, np.inf)}, "freq_weights is infinite"),
        ("y ~ x", {"var_weights": np.zeros(600)}, "no rows to fit: every weight left is zero"),
        ("y ~ x", {"weights": [1, 2]}, r"weights has shape \(2,\)"),
        ("y ~ x", {"weights": DATA.z[:10]}, "index does not match"),
        ("y ~ x", {"weights": "w"}, "weights: 'w' is not a column"),
        ("y ~ x", {"weights": "g"}, "weights must be numeric"),
        ("y ~ x", {"subset": DATA.y == "A"}, "only 1 class"),
        ("y ~ x", {"subset": DATA.y == "Z"}, "no rows"),
        ("x + z ~ f", {}, "target 'x' has negative"),
        ("y ~ x", {"offset": {"B": np.full(600, np.inf)}}, "offset is infinite"),
        ("y ~ x", {"reference": "Z"}, "reference names 'Z'"),
        ("y ~ x", {"fit_options": {**CLUSTER, "cov_kwds": {"groups": [None] * 600}}}, "missing"),
        (
            "y ~ x",
            {"fit_options": {**CLUSTER, "cov_kwds": {"groups": [1] * 600}}},
            "single cluster",
        ),
    ],
)
def test_bad_weights_targets_and_groups_are_named(formula, options, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, DATA, **options)
