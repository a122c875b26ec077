"""Every fast route gives the plain dense answer: the same verdict, errors and omitted columns."""

import pickle
import warnings
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from polymnlogit import PolyMNLogit
from polymnlogit.design import layout
from polymnlogit.numerics import linear
from polymnlogit.numerics.solvers import routes

LEVELS = 14
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@contextmanager
def route(name):
    """Small tables take a route that only large ones would."""
    with (
        mock.patch.object(layout, "_LEAST_CODED", 10**9 if name == "dense" else 1),
        mock.patch.object(routes, "LEAST_ELIMINATED", 1 if name == "by level" else 10**9),
    ):
        yield


def table(seed=0, rows=900, empty=()):
    """`empty` lists (column, level, classes that it lacks)."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "w": rng.uniform(0.5, 2, rows)})
    frame = frame.assign(g=rng.integers(LEVELS, size=rows), h=rng.integers(3, size=rows))
    exponents = np.outer(frame.x, [0, 0.5, -0.5]) + 0.3 * rng.normal(size=(LEVELS, 3))[frame.g]
    for column, level, classes in empty:
        exponents[np.ix_(frame[column] == level, classes)] = -np.inf
    shares = np.exp(exponents) * rng.uniform(size=exponents.shape)
    frame[["a", "b", "c"]] = shares / shares.sum(axis=1, keepdims=True)
    return frame.assign(
        y=(exponents + rng.gumbel(size=exponents.shape)).argmax(axis=1),
        z=rng.normal(size=LEVELS)[frame.g],
        region=frame.g // 5,
        f=rng.integers(1, 4, rows),
    )


def fitted(name, formula, frame, fit=(), **model):
    with route(name), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return PolyMNLogit.from_formula(formula, frame, **model).fit(**dict(fit))


def took_the_route(results):
    return results._fit.result.cov_root.is_sparse


def assert_same(found, dense):
    assert found.separation.kind == dense.separation.kind
    assert found._fit.parameters.omitted == dense._fit.parameters.omitted
    assert found.converged == dense.converged
    assert_allclose(found.llf, dense.llf, rtol=1e-10)
    assert_allclose(found.separation.limits, dense.separation.limits, rtol=1e-8, atol=1e-8)
    assert_allclose(found.bse, dense.bse, rtol=1e-8)
    assert_allclose(found.predict(), dense.predict(), atol=1e-8)


MODELS = {
    "plain": ("y ~ poly(x, 2) + C(g) + C(h)", {}),
    "no intercept": ("y ~ 0 + C(g) + x", {}),
    "contrasts": ("y ~ x + C(g, Sum)", {}),
    "slopes": ("y ~ x * C(g)", {}),
    "reference": ("y ~ x + C(g)", {"reference": 1}),
    "weights": ("y ~ x + C(g)", {"weights": "w"}),
    "frequencies": ("y ~ x + C(g)", {"freq_weights": "f", "offset": {1: "w"}}),
    "soft targets": ("a + b + c ~ x + C(g)", {"var_weights": "w"}),
    "tied factor": ("y ~ x + C(g)", {"tie": ["C(g)"]}),
    "tied slope": ("y ~ x + C(g)", {"tie": ["x"]}),
    "own terms": ("y ~ x + C(g)", {"class_formulas": {2: "x"}}),
    "constraint": ("y ~ x + C(g)", {"constraints": "1:C(g)[T.7] = 1:C(g)[T.8] + 0.5"}),
    "omitted level": ("y ~ z + C(g) + x", {}),
    "omitted variable": ("y ~ C(g) + z + x", {}),
    "nested": ("y ~ C(region) + C(g)", {}),
}
EMPTY = {
    "none": [],
    "some": [("g", 3, [1]), ("g", 5, [0]), ("g", 9, [0, 2]), ("g", 13, [1, 2])],
    "first level": [("g", 0, [1]), ("g", 4, [1]), ("g", 6, [0])],
    "both factors": [("g", 2, [2]), ("g", 0, [0]), ("h", 1, [2])],
}


@pytest.mark.parametrize("empty", EMPTY)
@pytest.mark.parametrize("model", MODELS)
def test_eliminating_the_factor_gives_the_dense_answer(model, empty):
    (formula, options), frame = MODELS[model], table(empty=EMPTY[empty])
    found = fitted("by level", formula, frame, **options)
    assert took_the_route(found)
    assert_same(found, fitted("dense", formula, frame, **options))


@pytest.mark.parametrize("model", ["plain", "slopes", "soft targets", "tied factor", "nested"])
def test_codes_give_what_indicators_give(model):
    (formula, options), frame = MODELS[model], table(empty=EMPTY["some"])
    assert_same(*(fitted(name, formula, frame, **options) for name in ("codes", "dense")))


SHRUNK = {
    "alone": ("y ~ x + C(g)", {}, ["C(g)"], []),
    "with a curve": ("y ~ poly(x, 4) + C(g) + C(h)", {"reference": 1}, ["C(g)"], EMPTY["some"]),
    "two factors": ("y ~ x + C(h) + C(g)", {"freq_weights": "f"}, True, EMPTY["first level"]),
    "soft targets": ("a + b + c ~ z + C(g)", {"var_weights": "w"}, ["C(g)"], []),
    "weights": ("y ~ x + C(g)", {"weights": "w"}, ["C(g)"], []),
    "omitted": ("y ~ x + C(g) + I(2 * x)", {}, ["C(g)"], []),
    "separated": ("y ~ x + C(g) + C(h)", {}, ["C(g)"], EMPTY["both factors"]),
}


@pytest.mark.parametrize("model", SHRUNK)
def test_eliminating_a_shrunk_factor_gives_the_dense_answer(model):
    formula, options, shrink, empty = SHRUNK[model]
    frame, fit = table(rows=1500, empty=empty), {"penalty": "smooth", "shrink": shrink}
    found, dense = (fitted(name, formula, frame, fit, **options) for name in ("by level", "dense"))
    assert took_the_route(found)
    assert_same(found, dense)
    assert_allclose(found.edf, dense.edf, atol=1e-8)
    if model != "weights":  # a large factor has no test under a robust covariance
        assert_allclose(found.anova(), dense.anova(), rtol=1e-6)


def numbers(found):
    frame = found.summary_frame() if hasattr(found, "summary_frame") else found
    return np.asarray(frame.select_dtypes("number") if hasattr(frame, "columns") else frame)


COMMANDS = {
    "summary": lambda results: results,
    "cov_params": lambda results: results.cov_params(),
    "get_prediction": lambda results: results.get_prediction(table(seed=1, rows=50)),
    "get_margeff": lambda results: results.get_margeff(),
    "margins": lambda results: results.margins(at={"x": [0, 1], "g": [0, 1, 4]}),
    "margins of others": lambda results: results.margins(at={"x": [0, 1]}),
    "odds_ratios": lambda results: results.odds_ratios("g"),
    "their covariance": lambda results: results.odds_ratios("g").cov_params(),
    "their test": lambda results: results.odds_ratios("g", pairs="all").wald_test().statistic,
    "adjusted": lambda results: results.margins("g").contrast("g", adjust="holm"),
    "wald_test_terms": lambda results: results.wald_test_terms().table,
    "influence": lambda results: results.get_influence().cooks_distance,
    "dfbetas": lambda results: results.get_influence().dfbetas,
    "pickle": lambda results: pickle.loads(pickle.dumps(results)),
}


@pytest.fixture(scope="module", params=["none", "first level"])
def both_fits(request):
    frame = table(empty=EMPTY[request.param])
    return {name: fitted(name, "y ~ x + C(g)", frame) for name in ("by level", "dense")}


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_take_a_sparse_covariance_and_cone(both_fits, command):
    found = {}
    for name, results in both_fits.items():
        with route(name):
            found[name] = numbers(COMMANDS[command](results))
    assert_allclose(*found.values(), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(
    ("model", "empty"),
    [
        *((model, "none") for model in ["slopes", "constraint", "tied slope", "nested"]),
        ("plain", "both factors"),
        ("frequencies", "first level"),
        ("omitted level", "some"),
    ],
)
def test_tests_of_terms_and_influence_by_level_are_the_dense_ones(model, empty):
    (formula, options), frame, found = MODELS[model], table(empty=EMPTY[empty]), []
    for name in ("by level", "dense"):
        results = fitted(name, formula, frame, **options)
        with route(name):
            tests = [results.anova(), results.anova(test="wald"), results.test_combine()]
            influence = results.get_influence()
        found.append([*tests, influence.leverage, influence.cooks_distance])
    for by_level, dense in zip(*found, strict=True):
        assert_allclose(by_level, dense, rtol=1e-7, atol=1e-8)


def test_dask_gives_the_same_by_level():
    dask_frames = pytest.importorskip("dask.dataframe")
    frame = table(empty=EMPTY["some"])
    partitions = dask_frames.from_pandas(frame.sort_values("g", ignore_index=True), npartitions=3)
    found = fitted("by level", "y ~ x + C(g)", partitions[partitions.g > 4])
    dense = fitted("dense", "y ~ x + C(g)", frame[frame.g > 4])
    assert took_the_route(found)
    assert_allclose(found.bse, dense.bse, rtol=1e-8)
    assert_allclose(found.separation.limits, dense.separation.limits, atol=1e-8)


def separated_within_a_level():
    frame = table()
    return frame.assign(y=frame.y.mask(frame.g == 4, np.digitize(frame.x, [-0.5, 0.5])))


def test_a_separation_that_counting_misses_is_left_to_the_dense_route():
    frame = separated_within_a_level()
    found, dense = (fitted(name, "y ~ x * C(g)", frame) for name in ("by level", "dense"))
    assert found.separation.kind == "quasi-complete" and not took_the_route(found)
    assert_same(found, dense)


@pytest.fixture
def low_dense_limit(monkeypatch):
    monkeypatch.setattr(linear, "MAX_PARAMETERS", 20)


@pytest.mark.parametrize(
    ("formula", "fit", "message"),
    [
        ("y ~ x * C(g)", {}, "nearly singular.*Drop interactions"),
        ("y ~ x + C(g)", {"penalty": "firth"}, "the limit is 20.*without a penalty"),
        ("y ~ x + C(g)", {"cov_type": "jackknife"}, "the limit is 20.*'cluster'"),
        ("y ~ x + C(g)", {"penalty": "smooth", "shrink": True, "cov_type": "HC0"}, "nonrobust"),
        ("y ~ x + C(g)", {"method": "bfgs"}, "the limit is 20.*Newton"),
        ("y ~ x * C(g)", {"penalty": "smooth", "shrink": True}, "in no interaction"),
    ],
)
def test_what_needs_a_dense_matrix_is_refused_beyond_the_limit(
    low_dense_limit, formula, fit, message
):
    with pytest.raises(ValueError, match=message):
        fitted("by level", formula, separated_within_a_level(), fit)


def test_a_factor_alone_has_the_closed_form_at_a_size_beyond_the_dense_limit():
    counts = np.random.default_rng(0).poisson(6, (5_100, 3)).astype(float)
    counts[:, 0] += 1
    counts[0] += 1
    frame = pd.DataFrame(counts, columns=["a", "b", "c"]).assign(g=np.arange(len(counts)))
    model = PolyMNLogit.from_formula("a + b + c ~ C(g)", pd.concat([frame, frame]))
    results, counts = model.fit(on_separation="ignore"), 2 * counts

    with np.errstate(divide="ignore"):
        log_odds = np.log(counts[:, 1:] / counts[:, :1])
        variances = 1 / counts[:, 1:] + 1 / counts[:, :1]
    log_odds[1:] -= log_odds[0]
    variances[1:] += variances[0]
    assert results.separation.kind == "quasi-complete"
    assert_allclose(results.separation.limits, log_odds.T.ravel(), atol=1e-8)
    errors = np.sqrt(np.where(np.isinf(variances), np.nan, variances))
    assert_allclose(results.bse, errors.T.ravel(), rtol=1e-8)
    with pytest.raises(ValueError, match="the limit is"):
        results.cov_params()

    ratios = results.odds_ratios("g").summary_frame()
    assert_allclose(ratios["std_err"] / ratios["rrr"], errors[1:].T.ravel(), rtol=1e-8)
    independence = stats.chi2_contingency(counts, lambda_="log-likelihood")
    assert_allclose(results.anova().iloc[0, :2], [independence.statistic, independence.dof])
    # Each of a level's two rows has half of its free parameters.
    free = (counts > 0).sum(axis=1) - 1
    assert_allclose(results.get_influence().leverage, np.tile(free / 2, 2), atol=1e-8)


@pytest.mark.parametrize(
    "fit", [{"cov_type": "HC1"}, {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}]
)
def test_robust_errors_from_codes_are_the_dense_ones(fit):
    frame = table(empty=EMPTY["some"])
    # A level of one row is fitted exactly, which makes the sum of the scores' products singular.
    for rows in (frame, frame[(frame.g > 0) | ~frame.g.duplicated()]):
        found, dense = (
            fitted(name, "a + b + c ~ x + C(g)", rows, fit, freq_weights="f")
            for name in ("by level", "dense")
        )
        assert_allclose(found.bse, dense.bse, rtol=1e-8)


def test_a_summary_leaves_many_random_intercepts_to_its_frame():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(1200) % 60, "x": rng.normal(size=1200)})
    data["y"] = rng.normal(size=60)[data.g] + data.x + rng.logistic(size=1200) > 0
    results = PolyMNLogit.from_formula("y ~ x + C(g)", data).fit(penalty="smooth", shrink=["C(g)"])
    text = results.summary().as_text()
    assert "C(g)[" not in text and "summary_frame" in text and "Intercept" in text
    assert len(results.summary_frame()) == 62
