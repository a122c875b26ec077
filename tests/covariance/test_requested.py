"""A fit remembers the covariance that was asked for, and can compute it again."""

import io
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest

import polymnlogit as pm
from polymnlogit.models.convex_fitting import fit_convex
from polymnlogit.models.options import Options, Request
from polymnlogit.models.pooling import fit_or_pool
from polymnlogit.models.results import fitted_of


def table(seed):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"x": rng.normal(size=200), "g": rng.integers(0, 40, 200)})
    df["h"], df["y"] = np.arange(200) % 35, df.x + rng.logistic(size=200) > 0
    return df.assign(x=df.x.mask(df.index == seed))


def refitted(results):
    fitted = fitted_of(results)
    request = Request(Options(), fitted.record.penalty, fitted.record.requested)
    return fit_or_pool(partial(fit_convex, fitted.family), fitted.model, request)


@pytest.mark.parametrize("imputed", [False, True])
@pytest.mark.parametrize(
    ("cov_type", "cov_kwds"),
    [
        ("HC1", {}),
        ("jackknife", {"groups": "g"}),
        ("cluster", {"groups": "g", "use_correction": np.False_}),
        ("cluster", {"groups": ["g", "h"]}),
        ("bootstrap", {"n": np.int64(40), "groups": "g", "rng": None}),
        ("bootstrap", {"n": 40, "rng": np.random.default_rng(1)}),
    ],
)
def test_the_covariance_is_computed_again_after_saving(cov_type, cov_kwds, imputed):
    options = {"cov_type": cov_type, "cov_kwds": cov_kwds, "use_t": True}
    if imputed:
        results = pm.fit_imputed("y ~ x", [table(0), table(1)], options)
    else:
        results = pm.PolyMNLogit.from_formula("y ~ x", table(0)).fit(**options)
    again, first = refitted(pickle.loads(pickle.dumps(results))), fitted_of(results).record
    np.testing.assert_allclose(
        again.estimate.covariance(np.eye(2)), first.estimate.covariance(np.eye(2)), rtol=1e-8
    )
    assert again.covariance.use_t


def test_the_clusters_go_with_the_rows():
    model = pm.PolyMNLogit.from_formula("y ~ x", table(0))
    results, file = model.fit(cov_type="cluster", cov_kwds={"groups": "g"}), io.BytesIO()
    results.save(file, remove_data=True)
    assert fitted_of(pm.load(io.BytesIO(file.getvalue()))).record.requested is None
    assert fitted_of(results).record.requested is not None
    results.remove_data()
    assert fitted_of(results).record.requested is None
