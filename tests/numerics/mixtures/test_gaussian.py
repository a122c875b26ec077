from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures.gaussian import Mixture
from polymnlogit.numerics.mixtures.starts import SEARCH_ROWS, exchange_clusters, search_sample
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.numerics.optimize.nonconvex import IndefiniteHessian, minimize
from polymnlogit.numerics.optimize.objective import Derivatives
from polymnlogit.postestimation.densities.mixture_selection import fit_marginal, select


def one_class(points):
    return Block(points.T, np.outer([1.0, 0.0], np.ones(len(points))))


def three_clusters():
    rng = np.random.default_rng(0)
    return rng.normal(size=(600, 2)) / 3 + np.repeat([[0, 0], [2, 0], [0, 2]], 200, axis=0)


def test_the_marginal_mixture_is_scikit_learns():
    mixture = pytest.importorskip("sklearn.mixture")
    points = three_clusters()
    theirs = mixture.GaussianMixture(3, tol=1e-9, reg_covar=0, random_state=0).fit(points)
    ours = fit_marginal(one_class(points), np.random.default_rng(0), 3)
    assert_allclose(ours.mixture.logpdf(points.T), theirs.score_samples(points), atol=1e-2)
    assert ours.bic(600) == pytest.approx(theirs.bic(points), abs=1e-3)


def test_bic_finds_the_number_of_clusters():
    fit = partial(fit_marginal, one_class(three_clusters()), np.random.default_rng(0))
    assert select(fit, range(1, 10), 600)[0].n_components == 3


def test_bic_is_not_fooled_by_spikes_on_tied_values():
    points = np.random.default_rng(0).integers(3, size=(300, 1)) * 1.0
    fit = partial(fit_marginal, one_class(points), np.random.default_rng(0))
    assert not select(fit, range(1, 10), 300)[0].floored


def test_the_search_sample_keeps_a_rare_class_and_the_class_totals():
    rng = np.random.default_rng(0)
    labels = np.r_[np.zeros(50_000), np.ones(5)]
    block = Block(rng.normal(size=(2, len(labels))), (labels == np.arange(2)[:, None]) * 1.0)
    sample = search_sample(block, rng)
    assert len(sample) <= SEARCH_ROWS
    assert np.count_nonzero(sample.outcome[1]) == 5
    assert_allclose(sample.outcome.sum(axis=1), [50_000, 5], rtol=0.1)


def test_newton_leaves_a_saddle_for_a_minimum():
    class DoubleWell:
        mass = 1.0

        def value(self, p):
            return (p[0] ** 2 - 1) ** 2 + p[1] ** 2

        def derivatives(self, p):
            gradient = np.array([4 * p[0] * (p[0] ** 2 - 1), 2 * p[1]])
            return Derivatives(
                self.value(p),
                gradient,
                IndefiniteHessian(np.diag([12 * p[0] ** 2 - 4, 2]), np.eye(2)),
            )

    params, descent = minimize(DoubleWell(), np.array([1e-3, 1.0]), tol=1e-12, maxiter=100)
    assert descent.converged
    assert_allclose(params, [1, 0], atol=1e-9)


def test_clusters_given_to_the_wrong_classes_are_swapped_back():
    centres = np.array([[0.0], [5.0], [10.0], [15.0]])
    block = Block(centres.T, np.array([[1.0, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]]))
    wrong = Mixture(np.zeros(4), centres[[3, 0, 1, 2]], np.ones((4, 1, 1)))
    means = exchange_clusters(wrong, block, Subclasses((2, 2))).means.ravel()
    assert sorted(means[:2]) == [0, 5]
