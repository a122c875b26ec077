"""A SciPy sparse matrix gives what its dense form does, and is never made dense."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from polymnlogit import PolyMNLogit
from polymnlogit.sklearn import PolyMNLogitClassifier


def table(n_rows, n_columns, density=0.3):
    """A column of ones stands third, and the others differ widely in scale."""
    rng = np.random.default_rng(0)
    dense = rng.normal(1, 1, (n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < density)
    y = (dense[:, :3] + rng.gumbel(size=(n_rows, 3))).argmax(axis=1)
    dense *= 10.0 ** rng.integers(-2, 3, n_columns)
    dense[:, 2] = 1
    return y, dense


@pytest.mark.parametrize(
    ("width", "options"),
    [
        (6, {}),
        (6, {"cov_type": "HC0"}),
        (6, {"penalty": "ridge", "alpha": 3}),
        (250, {"penalty": "ridge", "alpha": 3}),
        (30, {"penalty": "elastic_net", "alpha": 3, "l1_ratio": 0.5}),
    ],
)
def test_a_sparse_matrix_gives_the_dense_fit(width, options):
    y, dense = table(300, width)
    weights = np.arange(300) % 4
    ours, plain = (
        PolyMNLogit(y, exog, freq_weights=weights).fit(**options)
        for exog in (sparse.coo_matrix(dense), dense)
    )
    assert ours.params.index.equals(plain.params.index)
    assert_allclose(ours.params, plain.params, rtol=1e-7, atol=1e-7)
    assert_allclose(ours.bse, plain.bse, rtol=1e-7)
    for new in (sparse.csr_array(dense[:40]), dense[:40], dense[0]):
        assert_allclose(ours.predict(new), plain.predict(new), atol=1e-8)


def test_a_sparse_model_is_saved_with_its_rows():
    y, dense = table(200, 5)
    results = PolyMNLogit(y, sparse.csc_array(dense)).fit()
    loaded = pickle.loads(pickle.dumps(results))
    assert_allclose(loaded.model.exog, dense)
    assert_allclose(loaded.predict(sparse.csr_array(dense)), results.predict())
    assert loaded.summary().as_text().count("const") == 2


def test_missing_and_infinite_entries_are_treated_as_in_a_dense_matrix():
    y, dense = table(200, 5)
    dense[[0, 7], 1] = np.nan
    with pytest.raises(ValueError, match="exog is missing in 2 rows"):
        PolyMNLogit(y, sparse.csr_array(dense))
    results = PolyMNLogit(y, sparse.csr_array(dense), missing="drop").fit()
    assert_allclose(results.params, PolyMNLogit(y, dense, missing="drop").fit().params)
    assert results.predict(sparse.csr_array(dense)).isna().any(axis=1).sum() == 2
    with pytest.raises(ValueError, match="exog has 4 columns, but the fit had 5"):
        results.predict(sparse.csr_array(dense[:, :4]))
    dense[[0, 7], 1] = np.inf
    with pytest.raises(ValueError, match="exog is infinite"):
        PolyMNLogit(y, sparse.csr_array(dense))
    with pytest.raises(ValueError, match="is infinite in 2 rows"):
        results.predict(sparse.csr_array(dense))


def test_work_on_single_variables_says_that_it_needs_a_dense_matrix():
    y, dense = table(200, 5)
    results = PolyMNLogit(y, sparse.csr_array(dense)).fit()
    with pytest.raises(NotImplementedError, match="toarray"):
        results.predict(dense, outside="clip")


def test_the_wrapper_fits_and_predicts_in_a_fraction_of_the_dense_memory():
    rng, (n_rows, n_columns) = np.random.default_rng(0), (20_000, 2_000)
    places = (np.arange(n_rows).repeat(3), rng.integers(0, n_columns, 3 * n_rows))
    counts = sparse.csr_array((np.ones(3 * n_rows), places))
    y = counts @ rng.normal(size=n_columns) + rng.logistic(size=n_rows) > 0
    tracemalloc.start()
    try:
        accuracy = (
            PolyMNLogitClassifier(1, penalty="ridge", alpha=500).fit(counts, y).score(counts, y)
        )
        assert tracemalloc.get_traced_memory()[1] < 8 * n_rows * n_columns / 10
    finally:
        tracemalloc.stop()
    assert accuracy > 0.7


def test_the_wrapper_gives_the_same_coefficients_for_both_forms():
    y, dense = table(200, 8)
    ours, plain = (
        PolyMNLogitClassifier(1, penalty="ridge").fit(X, y)
        for X in (sparse.csr_array(dense), dense)
    )
    assert_allclose(ours.coef_, plain.coef_, atol=1e-8)
    assert_allclose(ours.intercept_, plain.intercept_, atol=1e-8)
    assert_allclose(ours.predict_proba(dense), plain.predict_proba(dense), atol=1e-8)
