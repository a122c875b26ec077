"""Intervals for a level of a shrunk factor warn if the levels have few rows."""

import numpy as np
import pandas as pd
import pytest

from polymnlogit import PolyMNLogit


def fitted(rows_to_a_level):
    rng, g = np.random.default_rng(0), np.arange(240) // rows_to_a_level
    data = pd.DataFrame({"g": g, "y": rng.normal(size=240)[g] + rng.logistic(size=240) > 0})
    return PolyMNLogit.from_formula("y ~ C(g)", data).fit(penalty="smooth", shrink=["C(g)"])


def test_only_the_intervals_of_short_levels_warn():
    short = fitted(4)
    short.predict({"g": [0]})
    with pytest.warns(UserWarning, match="only 4 rows to a level.*cluster by it"):
        short.get_prediction({"g": [0]})
    fitted(20).get_prediction({"g": [0]})
