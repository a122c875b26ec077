import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import invwishart, multivariate_normal

from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures.gaussian import Shape
from polymnlogit.numerics.mixtures.joint_choices import held_out_labels
from polymnlogit.numerics.mixtures.shrinkage import Shrinkage
from polymnlogit.numerics.mixtures.sizes import choose_subclasses
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.numerics.mixtures.tied import Tied


def test_the_chosen_shrinkage_maximises_the_marginal_likelihood():
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(4), np.eye(4) + 1, 20)
    rows /= np.sqrt((rows**2).mean(axis=0))

    def marginal(count):  # Bayes' rule, solved for its denominator at the covariance I
        prior, df = count * np.eye(4), count + 5
        posterior = invwishart(df + 20, prior + rows.T @ rows)
        return invwishart(df, prior).logpdf(np.eye(4)) - posterior.logpdf(np.eye(4))

    best = max(np.geomspace(0.1, 30, 100), key=marginal)
    prior = Shrinkage(None).prior(rows.T @ rows / 20, np.array(21.0), 1, 1e-6)
    assert 20 * prior.weight == pytest.approx(best, rel=0.15)


def test_each_fit_of_a_batch_has_the_likelihood_that_it_reports():
    rng, subclasses = np.random.default_rng(0), Subclasses((2, 1))
    points, targets = rng.normal(size=(2, 50)), rng.random((3, 4, 50))
    start = subclasses.allocate_rows(rng.normal(size=(3, 4, 50)), targets)[1]
    fits = Tied(Block(points, targets[:, 0]), subclasses, Shape()).climb(start, targets)
    for fit, own in zip(fits, targets.swapaxes(0, 1), strict=True):
        mixture = fit.mixture
        parts = [
            multivariate_normal(m, mixture.covariances[0]).pdf(points.T) for m in mixture.means
        ]
        a, b, c = np.exp(mixture.log_weights)[:, None] * parts
        assert fit.loglike == pytest.approx((own * np.log([a + b, c, a + b + c])).sum() / own.sum())


def test_split_and_merge_leaves_an_optimum_that_em_cannot():
    rng, cluster = np.random.default_rng(0), np.arange(120) % 4
    points = np.array([3.0 * (cluster % 2), 6.0 * (cluster // 2)]) + rng.normal(size=(2, 120)) / 2
    points[0] = np.where(cluster // 2, points[0] * 0.7, points[0])
    model = Tied(Block(points, np.outer([1, 0], np.ones(120))), Subclasses((4,)), Shape())
    wrong = np.where(cluster < 2, 0, np.where(cluster == 2, 1, 2 + (points[1] > 6)))
    stuck, right = model.climb(np.stack([np.eye(4)[:, wrong], np.eye(4)[:, cluster]], axis=1))
    assert stuck.loglike < right.loglike - 0.3
    assert model.split_and_merge(stuck, 20, rng).loglike == pytest.approx(right.loglike, abs=1e-3)


def test_the_search_finds_each_classs_number_within_its_limit():
    def distance(subclasses):
        return np.abs(np.subtract(subclasses.counts, (1, 4, 5))).sum(), None

    assert choose_subclasses(distance, np.array([6, 6, 3]))[0].counts == (1, 4, 3)


@pytest.mark.parametrize("scale", [1, 0.37])
def test_folds_hold_out_each_label_once_but_never_a_classs_only_one(scale):
    labels = scale * np.array([[3, 1, 25, 0, 0, 0], [0, 1, 0, 2, 1, 0], [0, 0, 0, 0, 0, 1.0]])
    held = held_out_labels(labels, np.random.default_rng(0))
    assert_allclose(held.sum(axis=1), labels * [[1], [1], [0]])
    assert (held.sum(axis=2).max(axis=1) < labels.sum(axis=1)).all()
