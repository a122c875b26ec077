"""A result that may mislead says so, and a sound one is neither withheld nor doubted."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

from polymnlogit import PolyMNLogit, PolyOrdinal, SurveyDesign
from polymnlogit.covariance import support

logit = PolyMNLogit.from_formula


@pytest.fixture(scope="module")
def df():
    rng, g = np.random.default_rng(0), np.arange(2000) // 50
    df = pd.DataFrame({"g": g, "x": rng.normal(size=2000), "z": rng.normal(size=2000)})
    return df.assign(y=df.x + rng.normal(0, 0.5, 40)[g] + rng.logistic(size=2000) > 0)


@pytest.fixture(scope="module")
def shrunk(df):
    return logit("y ~ x + z + C(g)", df).fit(penalty="smooth", shrink=["g"])


def words(figure):
    return " ".join(" ".join(text.get_text().split()) for text in figure.findobj(Text))


def test_a_bootstrap_of_few_replicates_warns(df):
    with pytest.warns(Warning, match="only 19 replicates"):
        res = logit("y ~ x", df).fit(cov_type="bootstrap", cov_kwds={"n": 19})
    assert "only 19 replicates" in str(res.summary())


def test_percentiles_beyond_the_range_of_the_replicates_warn(df):
    res = logit("y ~ x", df).fit(cov_type="bootstrap", cov_kwds={"n": 39})
    res.conf_int(0.05, method="percentile")
    with pytest.warns(Warning, match="covers only 95.0%.*at least 199"):
        res.conf_int(0.01, method="percentile")


def test_margins_at_a_new_level_say_what_their_errors_leave_out(df, shrunk):
    shrunk.margins(data=df[:3])
    with pytest.warns(Warning, match="leave out how much the levels vary"):
        shrunk.margins(data=df[:3].assign(g=99))


@pytest.mark.parametrize("variables", ["x", ["x", "z"]])
def test_boundaries_name_the_level_that_they_hold(shrunk, variables):
    drawn = words(shrunk.plot_boundaries(variables, ax=Figure().subplots()))
    assert "g = 0 alone" in drawn
    assert "averaged" not in drawn
    assert "alone" not in words(
        shrunk.plot_boundaries(variables, at={"g": 3}, ax=Figure().subplots())
    )


def test_curves_with_an_offset_name_the_level_that_they_hold(df):
    res = logit("y ~ x + C(g)", df, offset={True: "z"}).fit(penalty="smooth", shrink=["g"])
    assert "g = 0 alone" in words(res.plot_probabilities("x", ax=Figure().subplots()))


def test_margins_warn_where_nonparallel_curves_cross():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-1, 1, 1500), rng.logistic(size=1500)
    df = pd.DataFrame({"x": x, "y": (noise + 1.5 * x > -1) * 1 + (noise + 0.5 * x > 1)})
    res = PolyOrdinal.from_formula("y ~ x", df, nonparallel=True).fit()
    res.margins(at={"x": [-1, 1]})
    with pytest.warns(Warning, match="cross in up to 100%"):
        res.margins(at={"x": [0, -6]})
    with pytest.warns(Warning, match="cross in up to 100%"):
        res.get_margeff(atexog={"x": -6})
    with pytest.warns(Warning, match="cross in up to 50%"):
        res.margins(data=pd.DataFrame({"x": [0.0, -6.0]}))


def test_dummies_for_the_psus_leave_a_sampled_share_its_error(df):
    with pytest.warns(Warning, match="cannot be estimated"):
        res = logit("y ~ x + C(g)", df, survey=SurveyDesign(psu="g")).fit()
    assert_allclose(res.margins().summary_frame().std_err, df.groupby("g").y.mean().sem(), 1e-6)


def test_a_sampled_share_that_rests_on_few_psus_still_warns(df):
    design = SurveyDesign(psu="g", weights=np.where(df.g < 3, 30.0, 1.0))
    with pytest.warns(Warning, match="few PSUs"):
        res = logit("y ~ x", df, survey=design).fit()
    with pytest.warns(Warning, match="few PSUs"):
        res.margins().summary_frame()
    with pytest.warns(Warning, match="few PSUs inform 'x'"):
        res.anova()


def test_scoring_names_the_remedy_for_weights_from_population_sizes(df):
    res = logit("y ~ x", df.assign(size=400), survey=SurveyDesign(psu="g", fpc="size")).fit()
    with pytest.warns(Warning, match=r"SurveyDesign\(weights=\), even if they follow from fpc"):
        res.score(df)


def test_the_quick_bound_clears_similar_rows_but_not_a_lone_one(monkeypatch):
    rng, measured = np.random.default_rng(0), []
    df = pd.DataFrame({"x": rng.normal(size=20_000), "y": rng.integers(0, 3, 20_000)})
    leverages = support._Information.leverages

    def checked(self, block, probes):
        measured.append(leverages(self, block, probes))
        assert (measured[-1] <= self.leverage_bounds(block, probes) * (1 + 1e-9)).all()
        return measured[-1]

    monkeypatch.setattr(support._Information, "leverages", checked)
    logit("y ~ x", df).fit(cov_type="HC0")
    assert not measured
    df.loc[:3, "y"] = [0, 1, 2, 2]
    with pytest.warns(Warning, match="few rows inform"):
        logit("y ~ x + rare", df.assign(rare=df.index < 4)).fit(cov_type="HC0")
    assert measured
