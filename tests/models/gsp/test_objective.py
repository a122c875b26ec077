import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from polymnlogit.models.gsp.costs import GeneralCost, quadratic
from polymnlogit.numerics.mixtures.perceptron import cross_entropy


def general(g):
    return GeneralCost(g(GeneralCost.points))


COSTS = {
    "cross-entropy": cross_entropy,
    "quadratic": quadratic,
    "smooth": general(lambda a: 1 + np.sin(3 * a)),
    "poles": general(lambda a: 1 / (a * (1 - a))),
}


def rows():
    """Log outputs, and weighted targets that are hard in half the rows."""
    rng = np.random.default_rng(0)
    targets = rng.random((3, 20))
    targets[:, :10] *= np.eye(3)[rng.integers(3, size=10)].T
    return log_softmax(3 * rng.normal(size=(3, 20)), axis=0), targets


@pytest.mark.parametrize(("g", "cost"), [(np.ones_like, quadratic), (np.reciprocal, cross_entropy)])
def test_the_general_cost_contains_the_named_ones(g, cost):
    assert general(g)(*rows())[0] == pytest.approx(cost(*rows())[0], rel=1e-7)


def test_the_general_cost_is_its_defining_integral():
    log_outputs, targets = rows()
    mass = np.broadcast_to(targets.sum(axis=0), targets.shape)
    expected = sum(
        m * quad(lambda a, d=d: (1 + np.sin(3 * a)) * (a - d), d, y)[0]
        for m, d, y in zip(mass.flat, (targets / mass).flat, np.exp(log_outputs).flat, strict=True)
    )
    assert COSTS["smooth"](log_outputs, targets)[0] == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("cost", COSTS.values(), ids=COSTS)
def test_the_expected_cost_is_least_at_the_true_posterior(cost):
    posterior = np.array([0.2, 0.7, 0.1])

    def expected(exponents):
        return cost(np.tile(log_softmax(exponents)[:, None], 3), np.diag(posterior))[0]

    assert_allclose(softmax(minimize(expected, np.zeros(3), tol=1e-9).x), posterior, atol=1e-5)
