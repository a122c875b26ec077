"""Beyond the dense limit, the terms beside a large factor keep the dense route's robust errors."""

import pickle
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import polymnlogit
from polymnlogit import PolyMNLogit, PolyOrdinal, SurveyDesign
from polymnlogit.design import layout
from polymnlogit.numerics import linear
from polymnlogit.numerics.solvers import routes

FORMULA = "y ~ x + C(h) + C(g)"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def table(rows=700, seed=0):
    """Clusters `c` cross the levels of `g`, and only two of them have the level 1 of `h`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"g": np.arange(rows) % 25, "c": rng.integers(12, size=rows)})
    frame = frame.assign(x=rng.normal(size=rows), w=rng.uniform(0.3, 3, rows), h=1 * (frame.c < 2))
    exponents = np.outer(frame.x, [0, 0.5, -0.5]) + rng.gumbel(size=(rows, 3))
    return frame.assign(y=exponents.argmax(axis=1), f=rng.integers(1, 4, rows), s=frame.c // 4)


def separated():
    frame = table()
    lacking = frame.y.mask(frame.g.isin([0, 7]) & (frame.y == 1), 2)
    return frame.assign(y=lacking.mask(frame.g == 9, 0))


def both_routes(fit):
    with (
        mock.patch.object(layout, "_LEAST_CODED", 1),
        mock.patch.object(routes, "LEAST_ELIMINATED", 1),
        mock.patch.object(linear, "MAX_PARAMETERS", 20),
        mock.patch.object(linear, "check_dense"),
    ):
        beyond = fit()
    return beyond, fit()


def is_other(results):
    return results.bse.index.get_level_values(-1).isin(["x", "C(h)[T.1]"])


def clustered(groups):
    return {"cov_type": "cluster", "cov_kwds": {"groups": groups}}


CASES = {
    "HC1": (PolyMNLogit, {"freq_weights": "f"}, {"cov_type": "HC1"}),
    "levels as clusters": (PolyMNLogit, {}, clustered("g")),
    "other clusters": (PolyMNLogit, {"freq_weights": "f"}, clustered("c")),
    "weights": (PolyMNLogit, {"weights": "w"}, {}),
    "weights and clusters": (PolyMNLogit, {"weights": "w"}, clustered("c")),
    "survey": (PolyMNLogit, {"survey": SurveyDesign(weights="w", strata="s", psu="c")}, {}),
    "ordinal": (PolyOrdinal, {"weights": "w"}, clustered("c")),
}


@pytest.mark.parametrize("rows", [table, separated])
@pytest.mark.parametrize("case", CASES)
def test_the_other_terms_have_the_dense_errors_tests_and_support(case, rows):
    kind, model, fit = CASES[case]
    found, dense = both_routes(lambda: kind.from_formula(FORMULA, rows(), **model).fit(**fit))
    other = is_other(found)
    assert found.bse[other].notna().all()
    assert_allclose(found.bse[other], dense.bse[other], rtol=1e-7)
    assert not (found.bse.filter(like="C(g)") > 0).any()
    assert_allclose(*(r.anova().loc[["x", "C(h)"]] for r in (found, dense)), rtol=1e-6)
    hidden = [r._fit.estimate.support.of(r._fit.parameters.jacobian).hidden for r in (found, dense)]
    assert_allclose(hidden[0][other], hidden[1][other], atol=0.02)


def test_two_ways_add_their_variances_less_that_of_their_intersections():
    frame = table().assign(d=lambda rows: rows.index // 20, both=lambda rows: 100 * rows.c + rows.d)

    def fit(groups):
        return PolyMNLogit.from_formula("y ~ x + C(g)", frame).fit(**clustered(groups))

    found, _ = both_routes(lambda: fit(["c", "d"]))
    one, other, both = (fit(way).bse.filter(like="x") ** 2 for way in ("c", "d", "both"))
    assert_allclose(found.bse.filter(like="x") ** 2, one + other - both, rtol=1e-7)


def test_what_rests_on_the_levels_has_no_error_and_the_fit_says_so(tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found, dense = both_routes(
            lambda: PolyMNLogit.from_formula(FORMULA, table(), weights="w").fit(**clustered("c"))
        )
    assert any("leaves out the levels" in str(warning.message) for warning in caught)
    assert "Few clusters inform" in found.summary().as_text()
    assert np.isnan([found.aic, found.llr_pvalue]).all()
    assert np.isnan(found.get_margeff(variables=["x"]).margeff_se).all()
    assert np.isnan(found.anova(test="wald").loc["C(g)", "pvalue"])
    found.save(tmp_path / "fit")
    for copy in (pickle.loads(pickle.dumps(found)), polymnlogit.load(tmp_path / "fit")):
        assert_allclose(*(r.odds_ratios("x").conf_int() for r in (copy, dense)), rtol=1e-7)


def test_weights_with_the_nonrobust_covariance_keep_every_error():
    found, dense = both_routes(
        lambda: PolyMNLogit.from_formula(FORMULA, table(), weights="w").fit(cov_type="nonrobust")
    )
    assert_allclose(found.bse, dense.bse, rtol=1e-7)


@pytest.mark.parametrize("options", [{}, clustered("c")])
def test_imputations_are_pooled_as_on_the_dense_route(options):
    frame = table()
    frames = [frame.assign(x=frame.x.mask(frame.index < 100, table(seed=s).x)) for s in (1, 2, 3)]
    found, dense = both_routes(
        lambda: polymnlogit.fit_imputed(FORMULA, frames, fit_options=options)
    )
    kept = is_other(found) | (not options)
    assert_allclose(found.conf_int()[kept], dense.conf_int()[kept], rtol=1e-6)
    terms = ["x", "C(h)"] if options else ["x", "C(h)", "C(g)"]
    assert_allclose(found.anova().loc[terms], dense.anova().loc[terms], rtol=1e-6)


def test_dask_gives_the_same():
    partitions = pytest.importorskip("dask.dataframe").from_pandas(table(), npartitions=2)
    found, dense = both_routes(
        lambda: PolyMNLogit.from_formula(FORMULA, partitions).fit(**clustered("c"))
    )
    assert_allclose(found.bse[is_other(found)], dense.bse[is_other(found)], rtol=1e-7)
