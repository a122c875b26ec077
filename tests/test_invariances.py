"""One sample, written down in different ways, gives the same numbers from every command.

A new statistic or command joins by one line in `READINGS`.
"""

import io
import pickle
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles import draw

import polymnlogit

pytestmark = pytest.mark.filterwarnings("ignore:a penalty leaves fewer degrees of freedom")

SIDE = "poly(center(x), 3) + g * z"
CLASSES, LEVELS = list("ABC"), list("abc")
NEW = pd.DataFrame({"x": [1990.0, 2001.5], "z": [1, 3], "g": ["c", "a"], "y": ["A", "C"]})


def sample(seed):
    """Few enough distinct rows that a table of counts is much shorter."""
    rng, n = np.random.default_rng(seed), 700
    x, z, g = rng.integers(1990, 2003, n) * 1.0, rng.integers(1, 4, n), rng.choice(LEVELS, n)
    t = (x - 1996) / 4
    labels = draw(rng, np.c_[0 * t, t - t * t / 2 + (g == "b") / 2, z / 2 - 1 - t / 2])
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": np.array(CLASSES)[labels]})


def ordered(table):
    """Its first two columns, whatever the order of its rows."""
    names = ["|".join(map(str, np.atleast_1d(label))) for label in table.index]
    return table.iloc[np.argsort(names), :2]


def new_rows():
    """With the outcome in every form that a fit may have."""
    return NEW.assign(count=1, **{label: (label == NEW.y) * 1 for label in CLASSES})


# Each reading, and what it may depend on: the "coding" of classes and levels, what a "row" is, or
# the rows being in "memory". "tests" are those that a penalty may withhold.
READINGS = {
    "params": (lambda r: [r.params, r.bse], "coding"),
    "conf_int": (lambda r: r.conf_int(), "coding"),
    "likelihoods": (lambda r: [r.llf, r.llnull, r.llr, r.prsquared], ""),
    "criteria": (lambda r: [r.aic, r.bic, r.df_model, r.df_resid], ""),
    "objective": (lambda r: r.objective, "coding"),
    "llr_pvalue": (lambda r: np.log(r.llr_pvalue), ""),
    "edf": (lambda r: r.edf.sum(), ""),
    "predict": (lambda r: r.predict(NEW)[CLASSES], ""),
    "pred_table": (lambda r: r.pred_table().loc[CLASSES, CLASSES], ""),
    "get_prediction": (lambda r: ordered(r.get_prediction(NEW).summary_frame()), ""),
    "get_margeff": (lambda r: ordered(r.get_margeff(variables=["x", "z"]).summary_frame()), ""),
    "at the median": (lambda r: r.get_margeff(at="median").summary_frame().iloc[:, :2], "coding"),
    "margins": (lambda r: ordered(r.margins(at={"z": [1, 3]}, over="g").summary_frame()), ""),
    "contrast": (lambda r: ordered(r.margins(at={"z": [1, 3]}).contrast("z").summary_frame()), ""),
    "odds_ratios": (
        lambda r: r.odds_ratios("z", at={"g": "a"}).summary_frame().iloc[:, :2],
        "coding",
    ),
    "boundaries": (lambda r: r.boundaries("x", at={"g": "a"})[["location", "std_err"]], ""),
    "t_test": (lambda r: r.t_test("B:center(x) = C:center(x)").tvalue, "tests"),
    "anova": (lambda r: r.anova()[["statistic", "df"]], "tests"),
    "anova, wald": (lambda r: r.anova(test="wald")[["statistic", "df"]], "tests"),
    "test_combine": (lambda r: np.sort(r.test_combine()["statistic"]), "tests"),
    "delta": (
        lambda r: r.delta(lambda b: b.iloc[1] * b.iloc[2]).summary_frame().iloc[:, :2],
        "coding",
    ),
    "goodness_of_fit": (
        lambda r: r.goodness_of_fit().summary_frame().iloc[-2:, :2],
        "coding memory tests",
    ),
    "get_influence": (lambda r: np.sort(r.get_influence().cooks_distance), "row memory"),
    "score": (lambda r: r.score(new_rows()), ""),
}
FITS = {
    "plain": {},
    "firth": {"penalty": "firth"},
    "ridge": {"penalty": "ridge", "alpha": 5.0},
    "smooth": {"penalty": "smooth"},
}


def model(data, left="y", **options):
    return polymnlogit.PolyMNLogit.from_formula(f"{left} ~ {SIDE}", data, **options)


def counts(data):
    table = pd.crosstab([data.x, data.z, data.g], data.y).reset_index()
    return model(table, " + ".join(CLASSES))


def reordered(data):
    levels = {
        "g": pd.Categorical(data.g, LEVELS[::-1]),
        "y": pd.Categorical(data.y, ["B", "C", "A"]),
    }
    return model(data.assign(**levels))


# Each way to write the sample, and what it changes.
FORMS = {
    "frequencies": (lambda d: model(d.value_counts().reset_index(), freq_weights="count"), "row"),
    "counts": (counts, "row"),
    "polars": (lambda d: model(pl.from_pandas(d)), ""),
    "arrow": (lambda d: model(pa.Table.from_pandas(d)), ""),
    "dask": (lambda d: model(dd.from_pandas(d, npartitions=2)), "memory"),
    "shuffled": (lambda d: model(d.sample(frac=1, random_state=0)), ""),
    "levels reordered": (reordered, "coding"),
    "reference": (lambda d: model(d, reference="C"), "coding"),
}


# Ridge shrinks each level toward the base level, so it depends on which that is. A pass over a Dask
# frame is slow, and the penalties take many: their own tests cover it.
LEFT_OUT = [("ridge", "levels reordered"), *((kind, "dask") for kind in FITS if kind != "plain")]


def read(res, kind, changed=""):
    skipped = {*changed.split(), *["tests"] * (kind == "ridge")}
    return {
        name: np.asarray(reading(res), dtype=float)
        for name, (reading, depends) in READINGS.items()
        if not skipped & set(depends.split())
    }


@cache
def original(kind):
    """Each kind of fit has a sample of its own."""
    data = sample(list(FITS).index(kind))
    res = model(data).fit(**FITS[kind])
    return data, res, read(res, kind)


def assert_same(found, kind):
    # A smooth fit's strengths are found to fewer digits than an estimate is.
    tolerance = 1e-4 if kind == "smooth" else 1e-6
    for name, values in found.items():
        assert_allclose(values, original(kind)[2][name], tolerance, tolerance / 100, err_msg=name)


@pytest.mark.parametrize(
    ("kind", "form"),
    [(kind, form) for kind in FITS for form in FORMS if (kind, form) not in LEFT_OUT],
)
def test_every_form_of_a_sample_gives_the_same(kind, form):
    build, changed = FORMS[form]
    assert_same(read(build(original(kind)[0]).fit(**FITS[kind]), kind, changed), kind)


@pytest.mark.parametrize("kind", FITS)
def test_loaded_results_are_the_live_ones(kind):
    res, file = original(kind)[1], io.BytesIO()
    res.save(file)
    for back in (polymnlogit.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(res))):
        assert str(back.summary()) == str(res.summary())
    assert_same(read(back, kind), kind)
