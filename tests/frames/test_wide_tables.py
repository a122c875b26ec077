"""A short table's columns are read together, and a long one's one by one, to the same effect."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from polymnlogit import PolyMNLogit
from polymnlogit.frames.columns import SHORT


def mixed_table(n_rows=300):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(5, 2, (n_rows, 10))).add_prefix("x")
    data = data.join(pd.DataFrame(rng.integers(0, 9, (n_rows, 9))).add_prefix("n"))
    data.loc[[3, 17], "x4"] = np.nan
    return data.assign(
        narrow=rng.normal(size=n_rows).astype("float32"),
        nullable=pd.array([None, *rng.integers(0, 5, n_rows - 1)], dtype="Int64"),
        flag=rng.random(n_rows) < 0.5,
        text=rng.choice(list("abc"), n_rows),
        w=rng.integers(1, 3, n_rows),
        y=rng.integers(0, 3, n_rows),
    ).sample(frac=1, axis=1, random_state=0)


@pytest.mark.parametrize("types", [{}, {"x": "float32", "n": "uint8"}])
def test_rows_without_weight_change_nothing_though_they_make_the_table_long(types):
    data = mixed_table()
    data = data.astype({f"{kind}{at}": types[kind] for kind in types for at in range(9)})
    padded = pd.concat([data] + [data.assign(w=0)] * (SHORT // len(data)), ignore_index=True)
    short, long = (
        PolyMNLogit.from_formula("y ~ . + I(n1 * 100 % 7)", d, freq_weights="w").fit()
        for d in (data, padded)
    )
    assert short.params.index.equals(long.params.index)
    assert_allclose([short.params, short.bse], [long.params, long.bse], rtol=1e-9)
    assert_allclose(short.predict(data), short.predict(padded)[: len(data)], rtol=1e-12)


@pytest.mark.parametrize("width", [2, 12])
def test_changing_the_callers_array_later_does_not_change_the_model(width):
    values = np.random.default_rng(0).normal(size=(50, width))
    values[:, -1] = values[:, -1] > 0
    data = pd.DataFrame(values, columns=[*(f"x{at}" for at in range(width - 1)), "y"], copy=False)
    model, before = PolyMNLogit.from_formula("y ~ .", data), values[:, :-1].copy()
    values[:] = 0
    assert_allclose(model.exog[:, 1:], before, atol=1e-15)
