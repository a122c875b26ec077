import numpy as np
import pytest

from polymnlogit.postestimation.boundaries.contours import leader_borders

AXIS = np.linspace(-2, 2, 81)


def length(points):
    return np.hypot(*np.diff(points)).sum()


def test_a_circle_is_one_closed_curve_with_its_inside_to_the_left():
    (curve,) = leader_borders(lambda p: np.stack([0 * p[0], (p**2).sum(0) - 1]), AXIS, AXIS)
    x, y = curve.points
    np.testing.assert_allclose(np.hypot(x, y), 1, atol=1e-8)
    assert (x[0], y[0]) == (x[-1], y[-1])
    assert (curve.left, curve.right) == (0, 1)
    assert (x[:-1] * y[1:] - x[1:] * y[:-1]).sum() / 2 == pytest.approx(np.pi, rel=1e-3)


def test_three_borders_end_where_they_meet():
    centre = np.array([[0.313], [-0.207]])
    slopes = np.array([[0, 0], [1, 0], [0, 1]])
    curves = leader_borders(lambda p: slopes @ (p - centre), AXIS, AXIS)
    assert [(curve.left, curve.right) for curve in curves] == [(0, 1), (0, 2), (1, 2)]
    lengths = [length(curve.points) for curve in curves]
    np.testing.assert_allclose(lengths, [1.793, 2.313, 1.687 * np.sqrt(2)], atol=1e-7)


def test_on_random_surfaces_each_point_ties_the_two_leaders():
    for seed in range(5):
        series = np.random.default_rng(seed).normal(size=(4, 4, 5))

        def function(p, series=series):
            return np.polynomial.chebyshev.chebval2d(*p / 2, series)

        curves = leader_borders(function, AXIS, AXIS)
        assert len(curves) > 5
        for points, left, right in curves:
            values = function(points[:, 1:-1])
            np.testing.assert_allclose(values[[left, right]] - values.max(axis=0), 0, atol=1e-6)


def test_one_region_has_no_border():
    assert leader_borders(lambda p: np.stack([p[0], p[0] + 1]), AXIS, AXIS) == []


def test_where_many_values_tie_along_a_line_the_border_is_that_of_the_leaders():
    slopes = np.array([[0.3], [2.0], [-0.5], [-1.5]])

    def function(p):
        # The middle two lead only to the right of x = 1.5, and the line ties them everywhere.
        return slopes * (p[1] - 0.013) * (3 + p[0]) + [[0], [1], [0], [1]] * np.minimum(
            1.5 - p[0], 0
        )

    curves = leader_borders(function, AXIS, AXIS)
    on_line = [c for c in curves if np.allclose(c.points[1, 1:-1], 0.013, atol=1e-6)]
    assert [(curve.left, curve.right) for curve in on_line] == [(0, 2), (1, 3)]
    np.testing.assert_allclose([length(curve.points) for curve in on_line], [0.5, 3.5], atol=0.15)
