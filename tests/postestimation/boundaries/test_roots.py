import numpy as np
import pytest

from polymnlogit.postestimation.boundaries.roots import leader_changes


def against_zero(function):
    return lambda x: np.stack([np.zeros_like(x), function(x)])


def with_roots(roots):
    return against_zero(lambda x: np.prod(x - np.array(roots)[:, None], axis=0))


@pytest.mark.parametrize(
    ("roots", "knots"),
    [
        ([-5, 5, 68.65], [-1e3, -10, 10, 1e3]),
        ([0.3, 0.30001], [-1, 1]),
        ([0.05, 0.1, 0.11, 0.5, 1, 2, 4, 30], [0.01, 5000]),
        ([1960, 1975, 1990, 2001, 2019], [1950, 2020]),
        ([0], [-1, 0, 1]),
    ],
)
def test_every_simple_root_is_found(roots, knots):
    places, below, above = leader_changes(with_roots(roots), np.array(knots, dtype=float))
    np.testing.assert_allclose(places, roots, rtol=1e-12, atol=1e-15)
    assert above[-1] == 1 and (below != above).all()


def test_a_touch_is_not_a_change():
    function = against_zero(lambda x: x * x - 0.6 * x + 0.09)
    assert not len(leader_changes(function, np.array([-1.0, 1]))[0])


def test_random_polynomials_change_leader_where_a_fine_grid_says():
    grid = np.linspace(-1, 1, 20_001)
    for seed in range(30):
        series = np.random.default_rng(seed).normal(size=(7, 5))

        def function(x, series=series):
            return np.polynomial.chebyshev.chebval(x, series)

        leaders = function(grid).argmax(axis=0)
        steps = np.flatnonzero(np.diff(leaders))
        places, below, above = leader_changes(function, grid[[0, -1]])
        np.testing.assert_allclose(places, grid[steps], atol=1e-4)
        assert (below == leaders[steps]).all() and (above == leaders[steps + 1]).all()


def test_kinks_jumps_and_undefined_stretches_are_handled():
    def function(x):
        with np.errstate(invalid="ignore"):
            return np.where(x > 7, -1, np.abs(np.log(x)) - 1)

    places = leader_changes(against_zero(function), np.array([-9.0, 10]))[0]
    np.testing.assert_allclose(places, [1 / np.e, np.e, 7])


def test_rounding_far_away_makes_no_change():
    def function(x):
        return np.stack([0.3 * x**8, 0.1 * x**8 * 3 + x - 0.5])

    knots = np.array([-1e6, -1e3, -1, 1, 1e3, 1e6])
    np.testing.assert_allclose(leader_changes(function, knots)[0], [0.5])


def test_the_first_of_two_equal_functions_leads():
    _, below, above = leader_changes(lambda x: np.stack([0 * x, x, x]), np.array([-1.0, 2]))
    assert (below.tolist(), above.tolist()) == ([0], [1])
