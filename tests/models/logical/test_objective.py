import numpy as np
import pytest
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime

from polymnlogit.execution.rows import LocalRows
from polymnlogit.models.logical.objective import LogicalError, log_score_slopes, log_scores
from polymnlogit.models.logical.rules import parse_rules
from polymnlogit.numerics.blocks import Block

CASES = parse_rules({0: "u & ~v", 1: "u | v | w", 2: "(u & v) | (u & w)"}).cases


def test_a_repeated_gate_is_one_event():
    exponents = np.random.default_rng(0).normal(size=(3, 20))
    u, v, w = expit(exponents)
    wanted = [u * (1 - v), 1 - (1 - u) * (1 - v) * (1 - w), u * (1 - (1 - v) * (1 - w))]
    np.testing.assert_allclose(np.exp(log_scores(CASES, exponents)), wanted)


def test_scores_keep_their_digits_far_into_the_tails():
    logs = log_scores(CASES, np.array([[-1e4, 50], [-1e4, -50], [-1e4, 0]]))
    np.testing.assert_allclose(logs[:, 0], [-1e4, -1e4 + np.log(3), -2e4 + np.log(2)], rtol=1e-15)
    assert logs[0, 1] == pytest.approx(-2 * np.exp(-50), rel=1e-12, abs=0)


def test_slopes_of_log_scores_match_numerical_derivatives():
    point = np.array([0.3, -1.2, 2.0])
    wanted = approx_fprime(point, lambda q: log_scores(CASES, q[:, None])[:, 0], centered=True)
    np.testing.assert_allclose(log_score_slopes(CASES, point[:, None])[..., 0], wanted, atol=1e-8)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("soft", [False, True])
def test_gradient_and_hessian_match_numerical_derivatives(normalize, soft):
    rng = np.random.default_rng(1)
    outcome = rng.random((3, 40)) if soft else rng.integers(3, size=40)
    block = Block(rng.normal(size=(4, 40)), outcome, rng.random(40))
    rows = LocalRows([block]).split(15)
    error = LogicalError(rows, CASES, rng.normal(size=(3, 4, 7)), normalize=normalize)
    params = rng.normal(size=7) / 3
    point = error.derivatives(params)
    gradient = approx_fprime(params, error.value, centered=True)
    hessian = approx_fprime(params, lambda p: error.derivatives(p).gradient, centered=True)
    np.testing.assert_allclose(point.gradient, gradient, atol=1e-7)
    np.testing.assert_allclose(point.hessian, hessian, atol=1e-7)
    by_rows = error.row_gradients(params, block).sum(axis=1)
    np.testing.assert_allclose(by_rows / error.mass, gradient, atol=1e-7)
