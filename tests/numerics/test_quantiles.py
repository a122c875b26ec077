import numpy as np
from numpy.testing import assert_allclose

from polymnlogit.execution.rows import LocalRows
from polymnlogit.numerics.quantiles import quantiles


def test_quantiles_over_blocks_equal_those_of_the_repeated_values():
    rng, levels = np.random.default_rng(0), np.linspace(0, 1, 9)
    for scale in (1e-300, 1, 1e200):
        values, counts = rng.normal(size=200).round(1) * scale, rng.integers(1, 5, 200)
        rows = LocalRows(zip(np.split(values, [0, 70]), np.split(counts, [0, 70]), strict=True))
        assert_allclose(quantiles(rows, levels), np.quantile(values.repeat(counts), levels))
