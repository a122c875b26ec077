"""Errors of probabilities."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import draw, fit

from polymnlogit.prediction import errors


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_many_classes_at_once_get_the_errors_of_each_alone(cov_type, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=900)
    data = pd.DataFrame({"x": x, "y": draw(rng, np.outer(x, np.linspace(-2, 2, 12)))})
    res, new = (
        fit("y ~ poly(x, 2)", data, fit_options={"cov_type": cov_type}),
        {"x": [-60, -1, 0, 2, 9, 400]},
    )
    quick = res.get_prediction(new).summary_frame()
    monkeypatch.setattr(errors, "_MANY_CLASSES", 100)
    assert_allclose(quick, res.get_prediction(new).summary_frame(), rtol=1e-8)
