"""Groups, averages and factors in plots, and the ways in which a plot could mislead."""

import io
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from polymnlogit import GSP, PolyMNLogit, datasets
from polymnlogit.reports import plots

ANES = datasets.load("anes96").assign(
    party=lambda d: np.array(list("DDIIIRR"))[d.PID],
    group=lambda d: np.array(["$lo_$", "_mid", "top"])[np.digitize(d.educ, [4, 6])],
)


def fit(formula, data=ANES, **options):
    return PolyMNLogit.from_formula(formula, data, **options).fit(on_separation="ignore")


RESULTS = fit("party ~ poly(age, 2) * group + selfLR + income")


def drawn(plot, *args, **options):
    ax = Figure().subplots()
    plot(*args, ax=ax, **options)
    return ax


def note(ax):
    return ax.get_title("left").replace("\n", " ")


@pytest.fixture
def new_figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.mark.usefixtures("new_figures")
def test_by_gives_each_class_a_panel_with_a_line_for_each_level():
    figure = RESULTS.plot_probabilities("age", by="group", at={"selfLR": 3}, show_data=False)
    figure.savefig(io.BytesIO(), format="svg")
    assert [ax.get_title() for ax in figure.axes] == ["party = D", "party = I", "party = R"]
    levels = [text.get_text() for text in figure.legends[0].get_texts()][:3]
    assert levels == ["$lo_$", "_mid", "top"]
    for cls, ax in zip("DIR", figure.axes, strict=True):
        for level, line in zip(levels, ax.lines, strict=True):
            rows = {"age": line.get_xdata(), "group": level, "selfLR": 3}
            wanted = RESULTS.predict(pd.DataFrame(rows).assign(income=ANES.income.mean()))
            np.testing.assert_allclose(line.get_ydata(), wanted[cls])


@pytest.mark.parametrize("family", [PolyMNLogit, GSP])
def test_an_averaged_curve_is_the_weighted_mean_of_the_rows_predictions(family):
    options = {"subclasses": 1} if family is GSP else {}
    formula = "vote ~ age + selfLR + educ + income"
    results = family.from_formula(formula, ANES, freq_weights="educ", **options).fit()
    choices = {"by": {"selfLR": [2, 6]}, "at": {"income": 9}, "classes": 1, "show_data": False}
    ax = drawn(results.plot_probabilities, "age", average=True, **choices)
    for value, line in zip([2, 6], ax.lines, strict=True):
        for age, shown in line.get_xydata()[::13]:
            each = results.predict(ANES.assign(age=age, selfLR=value, income=9))[1]
            assert shown == pytest.approx(np.average(each, weights=ANES.educ))
    assert (
        note(ax)
        == "Averaged over the rows, at income = 9. Each curve stops where its group's data do."
    )


def test_a_factor_gets_a_point_an_interval_and_a_share_at_each_level():
    results = fit("vote ~ C(educ)")
    ax = drawn(results.plot_probabilities, classes=[1])
    shares = ANES.groupby("educ").vote.mean()
    assert [label.get_text() for label in ax.get_xticklabels()] == list(map(str, shares.index))
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], [shares, shares])
    table = results.get_prediction({"educ": shares.index}).summary_frame().xs(1, level="class")
    whiskers = np.array(ax.collections[0].get_segments())[..., 1]
    np.testing.assert_allclose(whiskers, table[["ci_lower", "ci_upper"]])


def test_observed_shares_are_of_the_rows_at_the_values_that_were_set():
    ax = drawn(RESULTS.plot_probabilities, "group", at={"selfLR": 6}, classes="R")
    rows = ANES[ANES.selfLR == 6]
    wanted = (rows.party == "R").groupby(rows.group).mean()
    np.testing.assert_allclose(ax.lines[1].get_ydata(), wanted)
    assert "rows with selfLR = 6" in note(ax)


def test_for_a_continuous_variable_they_are_of_the_nearest_rows_and_say_which():
    ax = drawn(RESULTS.plot_probabilities, "group", at={"age": 60.5}, classes="R")
    low, high = map(float, note(ax).rpartition("rows with age ")[2][:-1].split(" to "))
    rows = ANES[ANES.age.between(low, high)]
    assert low + high == 121 and 0.2 <= len(rows) / len(ANES) < 0.25
    wanted = (rows.party == "R").groupby(rows.group).mean()
    np.testing.assert_allclose(ax.lines[1].get_ydata(), wanted)


def test_where_no_row_has_the_value_there_are_no_shares_or_points():
    assert len(drawn(RESULTS.plot_probabilities, "age", at={"income": 99}).lines) == 3
    ax = drawn(RESULTS.plot_boundaries, ["age", "selfLR"], at={"income": 99})
    assert "0 of 944 rows shown" in note(ax)


def test_the_note_names_what_the_user_set_however_many_predictors_there_are():
    results = fit("vote ~ age + popul + TVnews + selfLR + ClinLR + DoleLR + PID + educ + income")
    assert note(drawn(results.plot_probabilities, at={"income": 3})).startswith("At income = 3, ")


def test_a_second_plot_on_the_same_axes_shows_both():
    ax = drawn(RESULTS.plot_probabilities, "selfLR", classes="R", limits={"selfLR": (1, 2)})
    RESULTS.plot_probabilities("selfLR", classes="D", ax=ax)
    assert ax.get_ylim()[1] > max(line.get_ydata().max() for line in ax.lines) > 0.8
    assert ax.get_xlim()[1] > 7
    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == ["R", "D"]


@pytest.mark.parametrize(("size", "shape"), [((9, 4), (1, 3)), (None, (2, 2))])
def test_panels_with_their_legends_and_notes_do_not_overlap(size, shape):
    figure = Figure(size)
    for ax in figure.subplots(*shape).flat:
        RESULTS.plot_probabilities("age", at={"group": "top"}, ax=ax)
    figure.draw_without_rendering()
    boxes = [ax.get_tightbbox() for ax in figure.axes]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_a_layout_that_the_user_chose_is_left_alone():
    figure = Figure()
    figure.subplots_adjust(left=0.3)
    RESULTS.plot_probabilities(ax=figure.subplots())
    assert figure.get_layout_engine() is None


@pytest.mark.parametrize("count", [0, 1, 30])
def test_outliers_do_not_set_the_range_and_are_mentioned(count):
    data = ANES.assign(age=ANES.age.mask(ANES.index < count, 999))
    ax = drawn(fit("vote ~ age", data).plot_probabilities)
    assert ax.lines[0].get_xdata()[[0, -1]].tolist() == [19, 91]
    assert ("out to 999" in note(ax)) == bool(count)


def test_regions_fade_where_there_are_no_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(size=(1500, 2)), columns=["a", "b"]).query("a < 0.4 or b < 0.4")
    data["y"] = data.a + rng.logistic(scale=0.1, size=len(data)) > 0.3
    ax = drawn(fit("y ~ a + b", data).plot_boundaries, show_data=False)
    (veil,) = ax.collections[-1].get_paths()
    assert veil.contains_point((0.7, 0.7)) and not veil.contains_points(data[["a", "b"]]).any()


@pytest.mark.parametrize(
    ("errors", "off_scale"),
    [
        ([440, 431, 433, 9e5, 436], [4]),
        ([440, 431, 3000, 9e5, np.inf], [3, 4, 5]),
        ([218, 221, 245, 957, 1354], [4, 5]),
        ([900, 940, 980, 1020, 1060], []),
        ([900, 431, 433, 470, 520], []),
        ([431, 431.01, 431.02, 434, 440], []),
        ([400, 60, 30, 1e-9, 2e-9], []),
        ([0.5, 0.51, 0.9, 1, 1], []),
    ],
)
def test_a_degree_that_blows_up_is_marked_and_does_not_flatten_the_rest(errors, off_scale):
    ax, values = Figure().subplots(), pd.Series(errors, range(1, 6), dtype=float)
    plots.draw_degrees(ax, values, np.zeros(5, dtype=bool), "Error", 2, "least")
    assert [text.xy[0] for text in ax.texts] == off_scale
    assert values.drop(off_scale).max() < ax.get_ylim()[1] < 1.3 * values.drop(off_scale).max()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "educ"}, "by names 'educ', but the predictors are"),
        ({"by": ["group", "age"]}, "name one predictor"),
        ({"by": "group", "at": {"group": "top"}}, "also in at"),
        ({"by": {"income": range(20)}}, "at most 16"),
        ({"variable": "group", "limits": {"group": (0, 1)}}, "takes no limits"),
        ({"average": True, "offset": {"R": 1}}, "keeps its own offset"),
        ({"classes": []}, "classes is empty"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        drawn(RESULTS.plot_probabilities, **arguments)
