import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from statsmodels.tools.sm_exceptions import CollinearityWarning

import polymnlogit
from polymnlogit import PolyMNLogit, datasets, table

ANES = datasets.load("anes96").assign(party=lambda d: np.array(list("DDIIIRR"))[d.PID])


def fit(formula, data=ANES, fit_options=(), **options):
    model = PolyMNLogit.from_formula(formula, data, **options)
    return model.fit(on_separation="ignore", **dict(fit_options))


LINE, CURVE = fit("party ~ age + selfLR"), fit("party ~ poly(age, 4) + selfLR + income")


def cells(printed, column):
    """The estimate and what stands under it, by (heading, row)."""
    values = printed.cells[column]
    return dict(zip(values.index[::2], zip(values[::2], values[1::2], strict=True), strict=True))


@pytest.mark.parametrize("eform", [False, True])
def test_cells_read_back_as_the_fits_own_numbers_and_stars(eform):
    printed = table({"line": LINE, "curve": CURVE}, stars=True, eform=eform)
    for name, results in {"line": LINE, "curve": CURVE}.items():
        shown = cells(printed, name)
        assert sum(cell != ("", "") for cell in shown.values()) == len(results.params)
        for (cls, term), coef in results.params.items():
            above, below = shown[f"party = {cls} vs D", term]
            value = np.exp(coef) if eform else coef
            error = results.bse[cls, term] * (value if eform else 1)
            assert float(above.rstrip("*")) == pytest.approx(value, abs=min(5e-4, error / 2))
            assert float(below.strip("()")) == pytest.approx(error, abs=min(5e-4, error / 2))
            assert above.count("*") == sum(results.pvalues[cls, term] < [0.05, 0.01, 0.001])
    assert printed.footer.loc["AIC"].tolist() == [f"{LINE.aic:.1f}", f"{CURVE.aic:.1f}"]


def test_a_later_fits_terms_take_their_own_places_within_each_class():
    rows = list(cells(table([LINE, CURVE]), "(1)"))
    terms = list(CURVE.coef.index)
    assert rows == [(f"party = {cls} vs D", term) for cls in "IR" for term in terms]


def test_fits_with_different_references_share_no_row():
    shown = table([LINE, fit("party ~ age + selfLR", reference="I")]).cells
    assert not (shown != "").all(axis=1).any()


def test_intervals_and_labels():
    printed = table(LINE, intervals=True, alpha=0.1, digits=2, labels={"selfLR": "Ideology"})
    low, high = LINE.conf_int(0.1).loc["R", "selfLR"]
    assert cells(printed, "(1)")["party = R vs D", "Ideology"][1] == f"[{low:.2f}, {high:.2f}]"
    assert "90% intervals" in printed.as_text()


@pytest.mark.parametrize(("eform", "limits"), [(False, ["-inf", "+inf"]), (True, ["0", "+inf"])])
def test_diverging_coefficients_print_as_their_limits(eform, limits):
    data = pd.DataFrame({"g": list("abc"), "no": [5, 6, 0], "yes": [3, 0, 4]})
    printed = table(fit("no + yes ~ g", data), eform=eform, stars=True)
    assert list(cells(printed, "(1)").values())[1:] == [(limit, "(diverges)") for limit in limits]
    assert r"$+\infty$" in printed.as_latex() and "quasi-complete" in printed.as_text()
    assert printed.footer.loc["Observations"].item() == "18"


def test_omitted_and_fixed_coefficients_are_not_passed_off_as_estimates():
    with pytest.warns(CollinearityWarning):
        results = fit("vote ~ age + I(2 * age) + educ", constraints="1:educ = 0.5")
    shown = list(cells(table(results, stars=True), "(1)").values())
    assert shown[2:] == [("omitted", ""), ("0.500", "(fixed)")]


@pytest.mark.parametrize(
    ("penalty", "alpha"), [("ridge", 2), ("ridge", "auto"), ("elastic_net", 2), ("smooth", None)]
)
def test_shrunk_estimates_get_no_stars(penalty, alpha):
    options = {"penalty": penalty, "alpha": alpha}
    printed = table([LINE, fit("party ~ poly(age, 3) + selfLR", fit_options=options)], stars=True)
    starred = {term for (_, term), cell in printed.cells["(2)"].items() if "*" in cell}
    assert starred == ({"Intercept", "selfLR"} if penalty == "smooth" else set())
    assert "(2): Penalised" in printed.as_text() and printed.footer.loc["Penalty", "(1)"] == "none"


def test_survey_and_pooled_fits_show_their_own_errors_and_facts():
    data = ANES.assign(psu=ANES.index // 20)
    survey = fit("vote ~ selfLR", data, survey=polymnlogit.SurveyDesign(weights="educ", psu="psu"))
    noise = np.random.default_rng(0).normal(size=(3, len(ANES)))
    frames = [ANES.assign(selfLR=ANES.selfLR + row) for row in noise]
    pooled = polymnlogit.fit_imputed("vote ~ selfLR", frames)
    printed = table({"survey": survey, "pooled": pooled})
    numbers = printed.summary_frame()
    for name, results in {"survey": survey, "pooled": pooled}.items():
        wanted = np.c_[results.params, results.bse, results.pvalues]
        np.testing.assert_allclose(numbers.loc[name].iloc[:, :3], wanted)
    assert set(printed.footer.filter(regex="likelihood|AIC", axis=0).pooled) == {""}
    assert "nan" not in printed.as_text()


def test_margins_effects_and_ratios_make_columns_too():
    margins = LINE.margins(at={"selfLR": [2, 6]})
    items = {"p": margins, "d": margins.contrast("selfLR"), "e": LINE.get_margeff()}
    items["r"] = LINE.odds_ratios()
    printed = table(items, stars=True, eform=True)
    for name, item in items.items():
        own = item.summary_frame().iloc[:, :2]
        np.testing.assert_allclose(printed.summary_frame().loc[name].iloc[:, :2], own)
    wanted = LINE.predict(ANES.assign(selfLR=6)).R.mean()
    assert cells(printed, "p")["party = R", "selfLR = 6"][0] == f"{wanted:.3f}"
    assert printed.footer.loc["Estimate", "p"] == "probability" and "*" in "".join(printed.cells.d)


def test_labels_stay_text_in_every_form():
    odd = "<b>$x_1$ & 5%"
    data = ANES.assign(party=ANES.party.replace("R", odd), g=np.where(ANES.age > 50, odd, "!"))
    printed = table({odd: fit("party ~ g", data), "=1+1": LINE})
    texts = ElementTree.fromstring(f"<div>{printed.as_html()}</div>").itertext()
    assert {odd, f"g[T.{odd}]"} <= set(texts)
    latex = printed.as_latex()
    assert odd not in latex and r"\textless{}b\textgreater{}\$x\_1\$ \& 5\%" in latex
    rows = [row for row in latex.splitlines() if row.endswith(r"\\") and "multicolumn" not in row]
    assert {len(re.findall(r"(?<!\\)&", row)) for row in rows} == {2}
    assert '"\'=1+1"' in printed.as_csv()


def test_a_table_survives_a_pickle():
    printed = table([LINE, CURVE])
    assert repr(pickle.loads(pickle.dumps(printed))) == printed.as_text()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"fits": []}, ValueError, "at least one"),
        ({"fits": {1: LINE, "1": LINE}}, ValueError, "a name of its own"),
        ({"fits": {"m": LINE.model}}, TypeError, r"fits\['m'\] is a PolyMNLogit;"),
        ({"fits": LINE, "labels": {"agee": "Age"}}, ValueError, "labels names 'agee'"),
        ({"fits": LINE, "digits": -1}, ValueError, "digits is -1"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        table(**arguments)
