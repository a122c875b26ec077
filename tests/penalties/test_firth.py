"""Firth's fit where rows have high leverage, and the value that it reports."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import by_class, fit, information, loglike, one_hot, survey_like
from statsmodels.tools.numdiff import approx_fprime
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from polymnlogit import datasets
from polymnlogit.numerics.likelihood.firth import ExactFirthLoss

ANES, FIRTH = datasets.load("anes96"), {"penalty": "firth"}


def documented_objective(design, targets, params):
    prior = np.linalg.slogdet(information(design, targets, params))[1] / 2
    return -loglike(design, targets, params) - prior


def test_the_objective_has_the_information_of_the_reported_coefficients():
    results = fit("vote ~ poly(selfLR, 2)", ANES, fit_options=FIRTH)
    design = by_class(np.vander(ANES.selfLR * 1.0, 3, increasing=True), 2)
    expected = documented_objective(design, one_hot(ANES.vote), results.params.to_numpy())
    assert results.objective == pytest.approx(expected, abs=1e-8)
    assert results.objective == pytest.approx(441.030, abs=5e-4)
    assert results.history.error.iloc[-1] == pytest.approx(expected, abs=1e-8)


def test_the_objective_is_the_same_for_frequency_weights_as_for_repeated_rows():
    table = ANES.value_counts(["vote", "selfLR"]).reset_index()
    weighted = fit("vote ~ poly(selfLR, 2)", table, freq_weights="count", fit_options=FIRTH)
    repeated = fit("vote ~ poly(selfLR, 2)", ANES, fit_options=FIRTH)
    assert weighted.objective == pytest.approx(repeated.objective, abs=1e-8)


def test_the_objective_counts_a_tied_coefficient_once():
    data = survey_like(120).eval("x = 10 + 3 * x")
    results = fit("y ~ x + z", data, tie=["x"], fit_options=FIRTH)
    design = by_class(np.c_[np.ones(120), data.x, data.z], 3)
    design[:, :, 1] += design[:, :, 4]
    free = np.delete(results.params.to_numpy(), 4)
    expected = documented_objective(np.delete(design, 4, axis=2), one_hot(data.y), free)
    assert results.objective == pytest.approx(expected, abs=1e-8)


def test_the_exact_hessian_is_the_derivative_of_the_gradient():
    data = survey_like(60).assign(w=np.arange(60) % 3 + 1)
    results = fit("y ~ x + z", data, freq_weights="w", fit_options=FIRTH)
    exact, point = ExactFirthLoss(results._fitted.loss()), results._fitted.estimate.point
    numerical = approx_fprime(point, lambda p: exact.derivatives(p).gradient, 1e-5, centered=True)
    root = exact.derivatives(point).hessian.root
    assert_allclose(root.T @ root, numerical, atol=1e-6)


def far_rows(seed):
    """Counts with a long tail, so that a quintic fits the few large ones almost exactly."""
    rng = np.random.default_rng(seed)
    x = np.r_[rng.poisson(2.5, 150), rng.integers(12, 40, 3)]
    return pd.DataFrame({"x": x, "y": rng.choice(4, len(x), p=[0.7, 0.15, 0.1, 0.05])})


@pytest.mark.parametrize("seed", range(6))
def test_firth_converges_where_far_rows_have_high_leverage(seed):
    results = fit("y ~ poly(x, 5)", far_rows(seed), fit_options=FIRTH)
    assert results.converged and results.history.decrement.iloc[-1] < 1e-14


def test_raising_maxiter_helps_when_the_warning_says_so():
    with pytest.warns(ConvergenceWarning, match="Raise maxiter"):
        fit("y ~ poly(x, 5)", far_rows(0), fit_options={**FIRTH, "maxiter": 5})
    assert fit("y ~ poly(x, 5)", far_rows(0), fit_options={**FIRTH, "maxiter": 500}).converged
