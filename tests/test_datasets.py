import numpy as np
import pytest
import statsmodels.api as sm
from matplotlib.path import Path
from sklearn.datasets import load_iris

from polymnlogit import datasets


def test_anes96_equals_the_copy_in_statsmodels():
    theirs = sm.datasets.anes96.load_pandas().data
    ours = datasets.load("anes96")
    assert list(ours) == list(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-14)


def test_iris_equals_the_copy_in_scikit_learn():
    theirs, ours = load_iris(), datasets.load("iris")
    np.testing.assert_array_equal(ours.iloc[:, :4], theirs.data)
    assert list(ours["species"]) == list(theirs.target_names[theirs.target])


@pytest.mark.parametrize("name", datasets.names())
def test_each_load_is_a_fresh_copy(name):
    first = datasets.load(name)
    first.iloc[0, 0] = -99
    assert datasets.load(name).iloc[0, 0] != -99


def test_the_interval_has_the_published_error_at_q_equal_x():
    data = datasets.load("interval")
    error = np.logaddexp(0, data.x) - data.y * data.x
    assert error.sum() == pytest.approx(5164.485, abs=1e-3)


def test_the_ring_lies_between_the_two_quadrilaterals():
    data = datasets.load("quadrilaterals")
    outer, inner = (
        Path(corners).contains_points(data[["x1", "x2"]])
        for corners in (datasets._OUTER, datasets._INNER)
    )
    np.testing.assert_array_equal(data.y, outer & ~inner)


def test_the_first_of_six_classes_is_the_disc():
    data = datasets.load("six_classes")
    radius = np.hypot(data.x1 - 1.5, data.x2)
    assert (data.y[radius < 0.97] == 0).all()
    assert (data.y[radius > 1.03] != 0).all()


def test_three_lines_leave_out_only_the_central_triangle():
    data = datasets.three_lines(half_width=5, points=401)
    angles = np.radians([115, 130, 115])  # between the normals of lines that touch one circle
    area = 0.75**2 * np.tan(angles / 2).sum()
    assert (401**2 - len(data)) * 0.025**2 == pytest.approx(area, rel=0.01)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="no data set named 'Iris'.*'iris'"):
        datasets.load("Iris")
    with pytest.raises(ValueError, match="points is 1"):
        datasets.six_classes(points=1)
    with pytest.raises(ValueError, match="half_width is -1"):
        datasets.three_lines(half_width=-1)
