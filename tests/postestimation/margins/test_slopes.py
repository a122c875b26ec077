import numpy as np
import pytest

from polymnlogit.postestimation.margins.slopes import DataRange, slopes


def differentiate(function, x):
    def outputs(rows, values):
        assert x.min() <= values.min() and values.max() <= x.max()
        return np.stack([np.ones_like(values), function(values)])

    result, rough = slopes(outputs, x, outputs(None, x), DataRange(x.min(), x.max(), x.std()))
    return result[1], rough


@pytest.mark.parametrize(
    ("function", "derivative"),
    [
        (np.log, lambda x: 1 / x),
        (np.sqrt, lambda x: 0.5 / x**0.5),
        (np.reciprocal, lambda x: -(x**-2)),
    ],
)
def test_slopes_are_right_over_eight_orders_of_magnitude(function, derivative):
    x = np.logspace(-4, 4, 200)
    result, rough = differentiate(function, x)
    np.testing.assert_allclose(result, derivative(x), rtol=2e-6)
    assert not rough.any()


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-8), (1985, 35), (1e12, 1e4)])
def test_slopes_do_not_depend_on_origin_or_unit(shift, scale):
    x = shift + scale * np.linspace(-1, 1, 71)
    result, _ = differentiate(lambda x: ((x - shift) / scale) ** 6, x)
    np.testing.assert_allclose(result * scale, 6 * ((x - shift) / scale) ** 5, atol=2e-8)


def test_a_jump_or_a_kink_on_a_data_point_gets_the_slope_beside_it():
    x = np.arange(11.0)
    result, rough = differentiate(lambda x: x + (x > 0) + (x >= 4) + abs(x - 7) + (x == 10), x)
    np.testing.assert_allclose(result, 2 * (x >= 7), atol=1e-7)
    assert x[rough].tolist() == [0, 4, 7, 10]


def test_an_infinite_slope_is_not_a_number():
    result, _ = differentiate(np.sqrt, np.arange(4.0))
    assert np.isnan(result).tolist() == [True, False, False, False]
