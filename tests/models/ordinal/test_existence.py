"""Whether an ordinal estimate exists, against a linear program on the raw coefficients."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from polymnlogit import PolyOrdinal, SeparationWarning

KINDS = [("cumulative", link) for link in ("logit", "probit", "cloglog")]
KINDS += [("adjacent", "logit"), ("sequential", "logit")]


def problem(seed):
    rng = np.random.default_rng(seed)
    n, (kind, link) = rng.integers(8, 50), KINDS[seed % len(KINDS)]
    data = pd.DataFrame({"x": rng.integers(-4, 5, n), "z": rng.normal(size=n)})
    data["g"] = rng.permutation(np.arange(n) % 3)
    latent = rng.choice([0.3, 1, 4]) * (data.x + data.g) + rng.logistic(size=n)
    data["y"] = pd.qcut(latent, rng.integers(2, 5), labels=False)
    right, free = [
        ("x", None),
        ("x + C(g)", None),
        ("x + z", ["z"]),
        ("x + C(g)", ["g"]),
        ("poly(x, 2)", True),
    ][rng.integers(5)]
    return PolyOrdinal.from_formula(f"y ~ {right}", data, kind=kind, link=link, nonparallel=free)


def by_linear_program(model, index):
    """A row of A says that some odds which the data favour may not fall: A d ≥ 0."""
    columns = pd.DataFrame(model.exog, columns=model.exog_names)
    cuts = [cut for cut, term in index if term == "Threshold"]
    values = columns[index.get_level_values("term")].to_numpy()
    linear = np.array([values * index.isin(["all", cut], level="cut") for cut in cuts])
    rows = []
    for row, own in enumerate(model.endog):
        below, above = linear[:own, row], -linear[own:, row]
        if model.kind == "adjacent":
            rows += [*below[::-1].cumsum(axis=0), *above.cumsum(axis=0)]
        else:
            rows += [*(below if model.kind == "sequential" else below[-1:]), *above[:1]]
    matrix, count = np.array(rows), len(rows)
    # The most constraints that can be strict at once: maximise Σ t, with A d ≥ t and 0 ≤ t ≤ 1.
    strict = -linprog(
        np.r_[np.zeros(len(index)), -np.ones(count)],
        A_ub=np.hstack([-matrix, np.eye(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * len(index) + [(0, 1)] * count,
    ).fun
    if strict > 0.5:
        return "complete" if strict > count - 0.5 else "quasi-complete"
    return "none" if np.linalg.matrix_rank(matrix) == len(index) else "not unique"


def test_verdicts_on_200_problems():
    seen = []
    for seed in range(200):
        model = problem(seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = model.fit()
            results.summary()
        seen.append((seed, results.separation.kind, by_linear_program(model, results.params.index)))
    assert not [case for case in seen if case[1] != case[2]]
    counts = pd.Series([kind for _, kind, _ in seen]).value_counts()
    assert counts[["none", "quasi-complete", "complete"]].min() >= 10


@pytest.mark.parametrize(("kind", "link"), KINDS)
def test_a_level_in_the_top_class_diverges_and_the_rest_is_fitted_without_it(kind, link):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=200), "top": np.arange(200) < 9})
    data["y"] = np.where(data.top, 2, np.digitize(data.x + rng.logistic(size=200), [-1, 1]))
    with pytest.warns(SeparationWarning):
        results = PolyOrdinal.from_formula("y ~ x + top", data, kind=kind, link=link).fit()
    rest = PolyOrdinal.from_formula("y ~ x", data[~data.top], kind=kind, link=link).fit()
    frame = results.summary_frame()
    assert frame.coef["all", "top[T.True]"] == np.inf
    assert_allclose(frame.coef[rest.params.index], rest.params, atol=1e-7)
    assert_allclose(frame.std_err[rest.params.index], rest.bse, rtol=1e-6)
    assert results.separation.observations.equals(data.top.rename(None))
    assert_allclose(results.llf, rest.llf)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("classes", [[3], [0], [2, 3], [0, 1], [1, 2], [1, 2, 3], [2]])
def test_free_slopes_of_a_level_without_the_outer_classes_give_its_shares(link, classes):
    """The likelihood ignores the cuts beyond that level's classes, yet they must not cross."""
    own = np.resize([*classes, classes[0]], 60)
    data = pd.DataFrame({"g": np.repeat(["a", "b"], 60), "y": np.r_[np.arange(60) % 4, own]})
    model = smf.polyordinal("y ~ g", data, link=link, nonparallel=True)
    results, shares = model.fit(on_separation="ignore"), np.bincount(own, minlength=4) / 60
    assert_allclose(results.predict(data.tail(1)).iloc[0], shares, atol=1e-7)
    with pytest.warns(Warning, match="rough guide"):
        tests = (
            smf.polyordinal("y ~ g", data, link=link).fit(on_separation="ignore").test_parallel()
        )
    assert tests.statistic.notna().all()
