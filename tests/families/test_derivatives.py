"""Every family's derivatives against numerical ones."""

import math

import numpy as np
import pytest
from families.cases import CASES, differences, fitted
from numpy.testing import assert_allclose

from polymnlogit.execution.rows import LocalRows
from polymnlogit.models.gsp.costs import GeneralCost, quadratic
from polymnlogit.models.logical.family import Gates
from polymnlogit.models.results import fitted_of
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.curvature import class_pairs
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.mixtures.perceptron import Perceptron
from polymnlogit.numerics.optimize.nonconvex import IndefiniteHessian

N_ROWS = 7
# Other losses for the exponents of a case.
VARIANTS = {
    "quadratic cost": ("gsp", lambda own: Perceptron(own.subclasses, quadratic)),
    "general cost": (
        "gsp",
        lambda own: Perceptron(own.subclasses, GeneralCost(1 + GeneralCost.points**2)),
    ),
    "unnormalised": ("logical, normalised", lambda own: Gates(own.rules, normalize=False)),
}


@pytest.fixture(params=[*CASES, *VARIANTS])
def family_and_map(request):
    name, varied = VARIANTS.get(request.param, (request.param, lambda own: own))
    view = fitted_of(fitted(name))
    return varied(view.family), view.parameters.working


@pytest.fixture(params=["labels", "weighted labels", "weighted soft targets"])
def block(request, family_and_map):
    family, coefficient_map = family_and_map
    rng = np.random.default_rng(1)
    outcome = np.arange(N_ROWS) % family.n_classes
    if "soft" in request.param:
        outcome = rng.uniform(0.1, 2, (family.n_classes, N_ROWS))
        outcome[0, 0] = 0
    weights = rng.uniform(0.5, 2, N_ROWS) if "weighted" in request.param else None
    features = rng.uniform(-1, 1, (coefficient_map.shape[1], N_ROWS))
    features[0] = 1
    return Block(features, outcome, weights)


def some_exponents(family, seed=2):
    return np.random.default_rng(seed).normal(0, 1.2, (family.n_exponents, N_ROWS))


def by_exponent(function, exponents):
    """The derivatives (..., exponents, rows) of a function that treats each row alone."""
    slopes = differences(lambda h: function(exponents + h[:, None]), np.zeros(len(exponents)))
    return np.moveaxis(slopes, -1, -2)


def test_probabilities_sum_to_one_and_depend_only_on_differences(family_and_map):
    family, _ = family_and_map
    exponents = some_exponents(family)
    logs = family.log_probabilities(exponents)
    assert_allclose(np.exp(logs).sum(axis=0), 1)
    assert_allclose(family.log_probabilities(exponents + np.arange(N_ROWS)), logs)


def test_jacobian_and_its_rate(family_and_map):
    family, _ = family_and_map
    exponents, rates = some_exponents(family), some_exponents(family, seed=3)
    jacobian = by_exponent(family.log_probabilities, exponents)
    assert_allclose(family.jacobian(exponents), jacobian, atol=1e-8)
    rate = differences(lambda t: family.jacobian(exponents + t * rates), np.zeros(1))[..., 0]
    assert_allclose(family.jacobian_rate(exponents, rates), rate, atol=1e-8)


def test_residuals_and_pair_weights(family_and_map, block):
    family, _ = family_and_map
    exponents = some_exponents(family)
    exponents[1:] = -np.sort(-exponents[1:], axis=0)  # a cumulative loss needs its cuts in order
    slopes = differences(lambda q: family.loss(q.reshape(-1, N_ROWS), block), exponents.ravel())
    assert_allclose(family.residuals(exponents, block).ravel(), slopes, atol=1e-7)
    second = by_exponent(lambda q: family.residuals(q, block), exponents)
    curvature, weights = (
        family.curvature(exponents, block),
        np.zeros((math.comb(family.n_exponents, 2), N_ROWS)),
    )
    weights[curvature.active_pairs] = curvature.pair_weights(slice(None))
    assert_allclose(weights, -second[class_pairs(family.n_exponents)], atol=1e-5)


def test_gradient_hessian_and_scores_of_the_likelihood(family_and_map, block):
    family, coefficient_map = family_and_map
    loss = Likelihood(family, LocalRows([block]), coefficient_map, constant=0)
    point = np.random.default_rng(4).normal(0, 0.7, loss.size)
    if not np.isfinite(loss.value(point)):
        point = loss.start() + point / 10
    here = loss.derivatives(point)
    assert_allclose(here.value, loss.value(point))
    assert_allclose(here.gradient, differences(loss.value, point), atol=1e-7)

    if isinstance(here.hessian, IndefiniteHessian):
        hessian = here.hessian.matrix
    else:
        hessian = here.hessian.root.T @ here.hessian.root
    second = differences(lambda at: loss.value_and_gradient(at)[1], point)
    assert_allclose(hessian, second, atol=1e-5)

    alone = [loss.on_rows(LocalRows([block.take(slice(at, at + 1))])) for at in range(N_ROWS)]
    scores = [differences(row.value, point) for row in alone]
    assert_allclose(loss.scores(point)(block).T, scores, atol=1e-7)
