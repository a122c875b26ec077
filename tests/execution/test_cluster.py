"""Dask frames on real worker processes give pandas' results."""

import os
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from oracles import fit, survey_like

import polymnlogit

DATA = survey_like(3000).assign(
    school=lambda d: d.index % 50, p=lambda d: d.z / 6, q=lambda d: 1 - d.p
)
# One class and one level that only the last partition holds, and some missing values.
DATA.loc[2900:, "g"] = "late"
DATA.loc[2800::3, "y"] = "0 late"
DATA.loc[5:20, "x"] = np.nan
DATA.loc[2800:2899, "g"] = list("abcb") * 25


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(processes=True, silence_logs=50, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def partitioned(data):
    pieces = [data[:0], data[:1000], data[1000:1001], data[:0], data[1001:2700], data[2700:]]
    return dd.concat([dd.from_pandas(piece, npartitions=1) for piece in pieces])


def assert_same(one, other):
    assert one.params.index.equals(other.params.index)
    for name in ("params", "bse", "llf", "llnull", "nobs", "error"):
        assert_allclose(getattr(one, name), getattr(other, name), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    ("formula", "options", "fit_options"),
    [
        (
            "y ~ poly(x, 3) + g",
            {"freq_weights": "f"},
            {"cov_type": "cluster", "cov_kwds": {"groups": "school"}},
        ),
        ("y ~ center(x) + bs(z, df=4)", {"weights": "z", "tie": ["center(x)"]}, {}),
        ("p + q ~ poly(x, 2, raw=False) + g", {"offset": {"q": "f"}}, {"cov_type": "HC1"}),
        (
            "y ~ x * g",
            {"class_formulas": {"B": "z"}, "constraints": "C:x = 1"},
            {"penalty": "ridge"},
        ),
    ],
)
def test_results_equal_those_of_pandas(client, formula, options, fit_options):
    fits = [
        fit(formula, data, fit_options=fit_options, **options) for data in (partitioned(DATA), DATA)
    ]
    assert_same(*fits)
    assert str(fits[0].summary()) == str(fits[1].summary())


def test_the_separation_verdict_summary_and_file_equal_those_of_pandas(client, tmp_path):
    data = DATA.assign(y=DATA.y.mask(DATA.g == "late", "A"))
    options = {"fit_options": {"on_separation": "ignore"}}
    spread, local = (fit("y ~ x + g", frame, **options) for frame in (partitioned(data), data))
    assert spread.separation.kind == "quasi-complete"
    assert_allclose(spread.separation.limits, local.separation.limits, rtol=1e-9)
    spread.save(tmp_path / "fit.zip")
    assert str(polymnlogit.load(tmp_path / "fit.zip").summary()) == str(local.summary())


def test_predict_is_lazy(client):
    results = fit("y ~ x + g", DATA)
    unseen = results.predict(partitioned(DATA.assign(g="unseen")))
    assert isinstance(unseen, dd.DataFrame) and list(unseen.columns) == results.classes
    assert_allclose(results.predict(partitioned(DATA)).compute(), results.predict(DATA))
    labels = results.predict(partitioned(DATA), which="class").compute()
    assert labels.dropna().tolist() == results.predict(which="class").tolist()


def test_what_is_not_supported_says_so(client):
    frame = partitioned(DATA)
    results = fit("y ~ x", frame)
    for attempt in (
        lambda: results.fittedvalues,
        lambda: results.compare_lr_test(results),
        lambda: fit("y ~ x", frame, weights=DATA.z),
        lambda: fit("y ~ cr(z, df=3)", frame),
        lambda: fit("y ~ I(z - z.mean())", frame),
    ):
        with pytest.raises(NotImplementedError, match="Dask"):
            attempt()


def test_text_in_one_partition_only_is_named(client):
    pieces = [
        pd.DataFrame({"y": [0, 1], "x": pd.Series(x, dtype=object)}) for x in ([1, 2], [3, "?"])
    ]
    frame = dd.from_map(lambda at: pieces[at], [0, 1], meta=pieces[0][:0])
    with pytest.raises(ValueError, match="holds .*text"):  # either partition may fail first
        fit("y ~ poly(x, 1)", frame)


def test_a_worker_killed_during_the_fit_changes_nothing(client):
    workers, killed = list(client.run(os.getpid).values()), []

    def kill_once(_):
        if not killed:
            killed.append(workers[0])
            os.kill(workers[0], signal.SIGKILL)

    results = fit("y ~ poly(x, 2)", partitioned(DATA), fit_options={"callback": kill_once})
    assert killed
    assert_same(results, fit("y ~ poly(x, 2)", DATA))
