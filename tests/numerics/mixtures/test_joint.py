import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures.gaussian import COVARIANCES, Mixture, Shape
from polymnlogit.numerics.mixtures.joint import scores
from polymnlogit.numerics.mixtures.joint_family import JointFamily, Network
from polymnlogit.numerics.mixtures.joint_objective import JointObjective, loglike
from polymnlogit.numerics.mixtures.joint_stochastic import stochastic_descent
from polymnlogit.numerics.mixtures.labelling import AT_RANDOM, BY_CLASS
from polymnlogit.numerics.mixtures.shrinkage import CovariancePrior
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.numerics.optimize.nonconvex import minimize

SUBCLASSES = Subclasses((2, 1, 3))
TARGET = np.diag([1.0, 2.0, 0.5]) + 0.2


def problem(covariance, floor=1e-6, prior=None, labelling=AT_RANDOM):
    """A random network on three variables, and weighted rows with soft or missing labels."""
    rng = np.random.default_rng(0)
    shape = Shape(covariance, floor, prior)
    roots = rng.normal(size=(2, 3, 5)) / 3
    covariances = shape.nearest(roots @ roots.swapaxes(1, 2) + 0.5 * np.eye(3))
    central = Mixture(np.log([0.3, 0.7]), rng.normal(size=(2, 3)), covariances)
    network = Network(central, rng.normal(size=(6, 4)) / 2, SUBCLASSES)
    targets = rng.random((4, 40))
    targets[-1, :25] = targets[:-1, 25:] = 0
    family = JointFamily(3, 2, SUBCLASSES, shape, labelling)
    return family, network, Block(rng.normal(size=(3, 40)), targets)


def differences(function, at, step=1e-6):
    moves = step * np.eye(len(at))
    return np.array([function(at + move) - function(at - move) for move in moves]) / (2 * step)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_natural_parameters_give_the_network_back(covariance):
    family, network, _ = problem(covariance)
    again = family.network(family.params(network))
    for name in ("log_weights", "means", "covariances"):
        assert_allclose(getattr(again.central, name), getattr(network.central, name), atol=1e-12)


def test_the_joint_mixture_is_the_central_density_tilted_by_the_exponents():
    _, network, block = problem("full")
    central, points = network.central, block.dense()
    density = sum(
        np.exp(weight) * multivariate_normal(mean, covariance).pdf(points.T)
        for weight, mean, covariance in zip(
            central.log_weights, central.means, central.covariances, strict=True
        )
    )
    exponents = network.coefficients[:, :1] + network.coefficients[:, 1:] @ points
    tilted = np.log(density) + logsumexp(exponents, axis=0) - network.log_normalizer
    assert_allclose(network.joint.logpdf(points), tilted, atol=1e-12)
    assert logsumexp(network.joint.log_weights) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize(
    ("floor", "prior"), [(1e-6, None), (0.45, CovariancePrior(np.array(0.7), TARGET))]
)
@pytest.mark.parametrize("labelling", [AT_RANDOM, BY_CLASS])
def test_gradient_and_hessian_match_numerical_ones(covariance, floor, prior, labelling):
    family, network, block = problem(covariance, floor, prior, labelling)
    params = family.params(network)
    objective = JointObjective(family, params, np.arange(family.size), block)
    point = objective.derivatives(params)
    assert_allclose(point.gradient, differences(objective.value, params), rtol=1e-6, atol=1e-8)
    hessian = differences(lambda at: objective.value_and_gradient(at)[1], params)
    assert_allclose(point.hessian.matrix, hessian, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("labelling", [AT_RANDOM, BY_CLASS])
def test_a_rows_score_is_the_gradient_of_its_loglikelihood(covariance, labelling):
    family, network, block = problem(covariance, labelling=labelling)
    for row in (0, 30):
        one = block.take(slice(row, row + 1))
        numerical = differences(
            lambda at, one=one: loglike(family.network(at), one, labelling), family.params(network)
        )
        assert_allclose(scores(family, network, block)[:, row], numerical[family.free()], atol=1e-6)


def test_the_gradient_is_the_papers_rule_for_one_class():
    rng = np.random.default_rng(1)
    subclasses = Subclasses((3,))
    family = JointFamily(2, 2, subclasses, Shape("spherical"))
    w, z, x = rng.normal(size=(3, 2)), rng.normal(size=(2, 2)), rng.normal(size=2)
    c, sigma = np.array([0.4, 0.6]), np.array([0.8, 1.3])

    def natural(paper):
        w, c, z, sigma = np.split(paper, [6, 8, 12])
        central = Mixture(np.log(c), z.reshape(2, 2), sigma[:, None, None] ** 2 * np.eye(2))
        return family.params(Network(central, np.c_[np.zeros(3), w.reshape(3, 2)], subclasses))

    paper = np.r_[w.ravel(), c, z.ravel(), sigma]
    row = Block(x[:, None], np.array([[1.0], [0.0]]))
    objective = JointObjective(family, natural(paper), np.arange(family.size), row)
    ours = -differences(natural, paper) @ objective.value_and_gradient(natural(paper))[1]

    distances, lengths = ((x - z) ** 2).sum(axis=1), (w**2).sum(axis=1)
    beta = softmax(w @ x)
    gamma = softmax(np.log(c) - distances / (2 * sigma**2) - 2 * np.log(sigma))
    pi = softmax(np.log(c) + w @ z.T + np.outer(lengths, sigma**2) / 2)
    rule = [
        np.outer(beta, x) - pi @ z - (pi @ sigma**2)[:, None] * w,
        (gamma - pi.sum(axis=0)) / c,
        (gamma / sigma**2)[:, None] * (x - z) - pi.T @ w,
        gamma * (distances / sigma**3 - 2 / sigma) - sigma * (lengths @ pi),
    ]
    assert_allclose(ours, np.concatenate([part.ravel() for part in rule]), atol=1e-7)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_the_stochastic_rule_reaches_the_batch_fit_from_a_start_that_knows_nothing(covariance):
    rng = np.random.default_rng(0)
    cluster = np.arange(2000) % 4
    points = np.array([[1, -1, 1, -1], [1, -1, -1, 1]])[:, cluster] + rng.normal(size=(2, 2000)) / 2
    block = Block(points, (cluster // 2 == np.arange(3)[:, None]) * 1.0)
    family = JointFamily(2, 1, Subclasses((2, 2)), Shape(covariance))
    standard = Mixture(np.zeros(1), np.zeros((1, 2)), np.eye(2)[None])
    base = family.params(Network(standard, rng.normal(size=(4, 3)) / 10, family.subclasses))
    objective, start = JointObjective(family, base, family.free(), block), base[family.free()]
    batch = objective.value(minimize(objective, start, tol=1e-10, maxiter=100)[0])
    stochastic = stochastic_descent(objective, start, rng, tol=1e-4, maxiter=300)[0]
    assert objective.value(start) > batch + 0.5
    assert objective.value(stochastic) == pytest.approx(batch, abs=1e-3)
