"""A joint test of margins holds its level though the classes share their slopes."""

import numpy as np
import pandas as pd
import pytest

from polymnlogit import PolyOrdinal


def pvalue(seed, effect):
    rng, n = np.random.default_rng(seed), 1000
    data = pd.DataFrame({"x": rng.normal(size=n), "f": rng.choice(list("abcde"), n)})
    exponent = 0.7 * data.x + effect * (data.f == "e")
    passes = exponent.to_numpy() + rng.logistic(size=(2, n)) > [[-0.3], [0.3]]
    data["y"] = passes.cumprod(axis=0).sum(axis=0)
    results = PolyOrdinal.from_formula("y ~ x + f", data, kind="sequential").fit()
    return results.margins(at={"f": list("abcde")}).contrast("f").wald_test().pvalue


@pytest.mark.filterwarnings("ignore:a joint test of")
def test_curvature_in_the_middle_class_is_not_taken_for_an_effect():
    assert min(pvalue(seed, 0) for seed in range(15)) > 0.001
    assert pvalue(0, 1) < 0.001
