import numpy as np
import pytest
from scipy.special import log_ndtr
from scipy.stats import ncx2, norm

from polymnlogit.numerics.mixtures.gaussian import Mixture
from polymnlogit.postestimation.densities.quadrature import class_masses


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("radius", [1.0, 0.01])
def test_a_sharp_ball_gets_its_mass_even_if_it_falls_between_the_first_nodes(size, radius):
    def log_probabilities(points):
        inside = 1e6 * (1 - ((points - 0.7123) ** 2).sum(axis=0) / radius**2)
        return -np.logaddexp(0, np.array([inside, -inside]))

    standard = Mixture(np.zeros(1), np.zeros((1, size)), np.eye(size)[None])
    masses, errors = class_masses(standard, log_probabilities, np.random.default_rng(0))
    truth = ncx2.cdf(radius**2, size, size * 0.7123**2)
    assert abs(masses[1] - truth) <= errors[1] < 1e-5 * truth


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_probit_over_a_mixture_has_its_closed_form_within_the_stated_error(size):
    rng = np.random.default_rng(size)
    roots = rng.normal(size=(3, size, size + 2))
    weights, slope = np.array([0.2, 0.3, 0.5]), rng.normal(size=size)
    mixture = Mixture(np.log(weights), rng.normal(size=(3, size)), roots @ roots.swapaxes(1, 2))
    masses, errors = class_masses(mixture, lambda x: log_ndtr([slope @ x, -slope @ x]), rng)
    spread = np.sqrt(1 + slope @ mixture.covariances @ slope)
    assert abs(masses[0] - weights @ norm.cdf(mixture.means @ slope / spread)) < 4 * errors[0]
    assert errors[0] < (1e-5 if size <= 2 else 1e-3)
