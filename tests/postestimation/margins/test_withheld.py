import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.special import softmax
from statsmodels.tools.sm_exceptions import CollinearityWarning, ValueWarning

from polymnlogit import PolyMNLogit, datasets

ANES = datasets.load("anes96")


def fit(formula, data=ANES, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CollinearityWarning)
        return PolyMNLogit.from_formula(formula, data, **options).fit(on_separation="ignore")


def last_class(effects):
    return pd.Series(effects.margeff[:, -1], effects.variables)


@pytest.mark.parametrize("order", ["abc", "acb", "bca"])
def test_an_effect_never_rests_on_a_cell_without_rows(order):
    g = pd.Categorical(list("aabbc"), list(order))
    table = pd.DataFrame(
        {"g": g, "h": list("uvuvu"), "no": [8, 2, 5, 5, 5], "yes": [2, 8, 5, 5, 5]}
    )
    res = fit("no + yes ~ g * h", table)
    with pytest.warns(CollinearityWarning, match="omitted column"):
        overall, grouped = res.get_margeff(), res.get_margeff(variables="h", over="g")
        margins = res.margins(at={"h": ["u", "v"]})
    assert last_class(overall).isna().to_dict() == {
        n: "a" not in n and "b" not in n for n in overall.variables
    }
    found = grouped.summary_frame().loc["yes"].iloc[:, 0].droplevel(1)
    np.testing.assert_allclose(found[list("abc")], [0.6, 0, np.nan], atol=1e-9)
    np.testing.assert_allclose(margins.margeff[:, 1], [0.38, np.nan])
    assert "undetermined" in str(margins.contrast("h").summary())


@pytest.mark.parametrize("at", ["overall", "mean", "all"])
def test_collinear_variables_have_no_slopes_but_the_others_do(at):
    res = fit("vote ~ age + born + selfLR", ANES.assign(born=1996 - ANES.age))
    with pytest.warns(CollinearityWarning, match="'age', 'born': the data do not identify"):
        effects = res.get_margeff(at).margeff
    assert np.isnan(effects[..., :2, :]).all()
    expected = fit("vote ~ age + selfLR").get_margeff(at).margeff
    np.testing.assert_allclose(effects[..., 2, :], expected[..., 1, :])


def test_a_polynomial_with_omitted_powers_has_margins_only_at_its_values():
    res = fit("vote ~ poly(k, 4)", ANES.assign(k=ANES.selfLR % 3))
    with pytest.warns(CollinearityWarning):
        assert np.isnan(res.get_margeff().margeff).all()
        margins = res.margins(at={"k": [1, 1.5]})
    np.testing.assert_allclose(
        margins.margeff[:, 1], [ANES.vote[ANES.selfLR % 3 == 1].mean(), np.nan]
    )


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("I(educ == 3) + I(educ == 6)", {}),
        ("I(age > 30) + I(age > 60)", {}),
        ("low + high", {}),
        ("I_low + I_high", {"dummy": True}),
    ],
)
def test_an_effect_never_rests_on_rows_that_cannot_occur(right, options):
    data = ANES.assign(low=ANES.educ < 4, high=ANES.educ > 5, old=ANES.TVnews > 3)
    res = fit(f"vote ~ {right} + old", data.assign(I_low=data.low * 1, I_high=data.high * 1))
    with pytest.warns(ValueWarning, match="rows that cannot occur"):
        effects = last_class(res.get_margeff(**options))
    assert effects.isna().to_dict() == {name: name != "old[T.True]" for name in effects.index}


def test_indicators_that_are_set_together_give_the_factors_margins():
    data = ANES.assign(low=ANES.educ < 4, high=ANES.educ > 5)
    with pytest.warns(ValueWarning, match="'low = True, high = True': it would rest"):
        grid = fit("vote ~ low + high", data).margins(
            at={"low": [False, True], "high": [False, True]}
        )
    shares = data.groupby(["low", "high"]).vote.mean()
    np.testing.assert_allclose(grid.margeff[:, 1], [*shares, np.nan])
    steps = fit("vote ~ I(educ < 4) + I(educ > 5)").margins(at={"educ": [4, 7, 1]})
    np.testing.assert_allclose(steps.margeff[:, 1], shares)


def test_rare_indicators_that_chance_keeps_apart_have_effects():
    data = ANES.assign(a=ANES.index < 20, b=ANES.index >= 924)
    assert np.isfinite(fit("vote ~ a + b", data).get_margeff().margeff).all()


def test_a_value_outside_every_band_has_no_margin():
    res = fit("vote ~ pd.cut(age, [0, 40, 100]) + np.log(selfLR)")
    with pytest.warns(ValueWarning, match="no finite value"):
        margins = res.margins(at={"age": [30, 120], "selfLR": [0, 4]})
    assert np.isfinite(margins.margeff[:, 0]).tolist() == [False, True, False, False]


def test_effects_under_separation_are_those_of_the_limiting_model():
    data = ANES.assign(g=ANES.educ // 3, y=ANES.PID // 3).query("g != 2 or y != 2")
    res = fit("y ~ age + C(g)", data)
    # A coefficient of -40 removes the class from that level.
    limit = fit("y ~ age + C(g)", data, constraints="2:C(g)[T.2] = -40")
    for method, at in [("dydx", "overall"), ("dydx", "mean")]:
        ours, expected = (r.get_margeff(at, method, variables="g") for r in (res, limit))
        np.testing.assert_allclose(ours.summary_frame(), expected.summary_frame(), 1e-5, 1e-12)
    ours, expected = (r.get_margeff(variables="age").summary_frame() for r in (res, limit))
    np.testing.assert_allclose(ours, expected, 1e-5)
    vanished = res.margins(at={"g": 2}).summary_frame().loc[2].iloc[0]
    assert vanished.probability == 0 and vanished.iloc[2:].isna().all()
    logs = res.get_margeff(method="eydx", variables="g").margeff
    assert np.argwhere(np.isnan(logs)).tolist() == [[1, 2]]


def test_a_slope_has_a_limit_unless_it_is_infinite_or_only_a_jump():
    data = ANES.assign(g=ANES.educ // 3, y=ANES.PID // 3).query("g != 2 or y != 2")
    limit = fit("y ~ age * C(g)", data, constraints="2:C(g)[T.2] = -40, 2:age:C(g)[T.2] = 0")
    ours, expected = (r.get_margeff(variables="age") for r in (fit("y ~ age * C(g)", data), limit))
    np.testing.assert_allclose(ours.summary_frame(), expected.summary_frame(), 1e-5)

    split = ANES.assign(y=np.where(ANES.age > 70, 2, ANES.vote))
    young = fit("y ~ age", split[split.y < 2]).get_margeff().margeff[0] * (split.y < 2).mean()
    np.testing.assert_allclose(fit("y ~ age", split).get_margeff().margeff[0], [*young, np.nan])
    tied = ANES.assign(y=np.where(ANES.age == 40, ANES.vote, ANES.age > 40))
    assert np.isnan(fit("y ~ age", tied).get_margeff().margeff).all()


def limits(res, data, rng, count=12):
    """The coefficients (classes, columns) far along random directions that lose no likelihood."""
    exog, fitted = np.asarray(res.model.exog), res.predict().to_numpy()
    unit = np.eye(fitted.shape[1])[:, 1:]
    gaps = (unit[data.y][:, None] - unit)[..., None] * exog[:, None, None]
    dead, live = (
        gaps[chosen].reshape(chosen.sum(), -1) for chosen in (fitted < 1e-8, fitted > 1e-8)
    )
    for _ in range(count):
        cost = rng.normal(size=dead.shape[1])
        far = linprog(cost, -dead, -np.ones(len(dead)), live, np.zeros(len(live)), (-1e3, 1e3)).x
        yield np.vstack([0 * exog[0], res.coef.T + 1e4 * far.reshape(len(unit) - 1, -1)])


@pytest.mark.parametrize("seed", range(12))
def test_a_margin_is_withheld_exactly_if_the_limits_differ(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({name: rng.integers(3, size=30) for name in "xyg"})
    data = data.assign(y=data.y.mask((data.g == 1) & (data.y == 2), 0))
    res = fit("y ~ x * C(g)" if seed % 2 else "y ~ C(x) + C(g)", data)
    margins = res.margins(at={"g": [0, 1, 2]}, over="x").margeff
    cells = pd.DataFrame([(x, g) for x in range(3) for g in range(3)], columns=["x", "g"])
    columns = {"Intercept": 1 + 0 * cells.x, "x": cells.x}
    for level in (1, 2):
        columns |= {f"C({name})[T.{level}]": 1 * (cells[name] == level) for name in "xg"}
        columns[f"x:C(g)[T.{level}]"] = cells.x * (cells.g == level)
    exog = pd.DataFrame(columns)[res.model.exog_names].to_numpy()
    found = np.array([softmax(exog @ far.T, axis=1) for far in limits(res, data, rng)])
    differ = np.ptp(found, axis=0).max(axis=1) > 1e-3
    assert np.isnan(margins).any(axis=1).tolist() == differ.tolist()
    np.testing.assert_allclose(margins[~differ], found[0][~differ], atol=1e-5)
