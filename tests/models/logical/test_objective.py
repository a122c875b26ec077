import numpy as np
import pytest
from scipy.special import expit

from polymnlogit.models.logical.family import Gates
from polymnlogit.models.logical.rules import parse_rules

RULES = parse_rules({0: "u & ~v", 1: "u | v | w", 2: "(u & v) | (u & w)"})


def log_scores(of_gates):
    return Gates(RULES, normalize=False).log_scores(np.vstack([0 * of_gates[0], of_gates]))


def test_a_repeated_gate_is_one_event():
    exponents = np.random.default_rng(0).normal(size=(3, 20))
    u, v, w = expit(exponents)
    wanted = [u * (1 - v), 1 - (1 - u) * (1 - v) * (1 - w), u * (1 - (1 - v) * (1 - w))]
    np.testing.assert_allclose(np.exp(log_scores(exponents)), wanted)


def test_scores_keep_their_digits_far_into_the_tails():
    logs = log_scores(np.array([[-1e4, 50], [-1e4, -50], [-1e4, 0]]))
    np.testing.assert_allclose(logs[:, 0], [-1e4, -1e4 + np.log(3), -2e4 + np.log(2)], rtol=1e-15)
    assert logs[0, 1] == pytest.approx(-2 * np.exp(-50), rel=1e-12, abs=0)
