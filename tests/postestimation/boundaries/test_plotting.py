import io
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from polymnlogit import GSP, JNDDE, LogicalLogit, PolyMNLogit, datasets, select_degree

ANES = datasets.load("anes96")
PLOTS = ["plot_probabilities", "plot_boundaries", "plot_convergence"]


def fit(formula, data=ANES, **options):
    return PolyMNLogit.from_formula(formula, data, **options).fit(on_separation="ignore")


def drawn(plot, *args, **options):
    """The axes after a plot, which must return their figure and be fit to save."""
    ax = Figure().subplots()
    assert plot(*args, ax=ax, **options) is ax.figure
    ax.figure.savefig(io.BytesIO(), format="svg")
    return ax


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def points(ax):
    return [line.get_xydata() for line in ax.lines if line.get_linestyle() == "None"]


def test_curves_and_bands_are_the_predictions_at_the_held_values():
    results = fit("PID ~ poly(age, 2) + educ")
    ax = drawn(results.plot_probabilities, at={"educ": 6}, classes=[5], alpha=0.1)
    age, curve = ax.lines[0].get_data()
    table = results.get_prediction(pd.DataFrame({"age": age, "educ": 6})).summary_frame(0.1)
    wanted = table.xs(5, level="class")
    np.testing.assert_allclose(curve, wanted.predicted)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(np.unique(band), np.unique(wanted[["ci_lower", "ci_upper"]]))
    assert legend(ax) == ["5", "90% interval", "observed share"]
    assert "educ = 6" in ax.get_title("left")


def test_observed_shares_are_weighted():
    ax = drawn(fit("vote ~ selfLR", weights="income").plot_probabilities, classes=[1])
    sums = ANES.assign(votes=ANES.vote * ANES.income).groupby("selfLR").sum()
    np.testing.assert_allclose(points(ax)[0], np.c_[sums.index, sums.votes / sums.income])


def test_large_data_are_thinned_but_a_rare_class_stays_in_sight():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60_000, 2)), columns=["a", "b"])
    data["y"] = np.where(data.index < 7, 2, data.a + rng.logistic(size=len(data)) > 0)
    ax = drawn(fit("y ~ a + b", data).plot_boundaries)
    counts = [len(part) for part in points(ax)]
    assert counts[2] == 7 and 2500 < sum(counts) < 3500
    assert f"{sum(counts):,} of 60,000 rows shown" in ax.get_title("left")


def test_the_lines_of_a_plot_are_the_boundaries():
    results = fit("PID ~ poly(age, 4)")
    ax = drawn(results.plot_boundaries, show_data=False)
    table = results.boundaries()
    lines = [line.get_xdata()[0] for line in ax.lines[7:]]
    np.testing.assert_allclose(lines, table.location[table.in_range])


@pytest.mark.parametrize("name", PLOTS)
def test_every_model_plots_with_and_without_its_data(name):
    formula, rules = "vote ~ selfLR + age", {0: "~u", 1: "u"}
    models = [
        PolyMNLogit.from_formula(formula, ANES),
        LogicalLogit.from_formula(formula, ANES, rules=rules),
        GSP.from_formula(formula, ANES, subclasses=1),
        JNDDE.from_formula(formula, ANES, subclasses=1),
    ]
    for results in (model.fit() for model in models):
        with_data = drawn(getattr(results, name))
        results.remove_data()
        without = drawn(getattr(results, name))
        assert with_data.get_xlabel() == without.get_xlabel() != ""
        assert len(with_data.lines) >= len(without.lines) > 0


@pytest.mark.parametrize("name", PLOTS[:2])
def test_labels_stay_text(name):
    labels = ["$\\nonsense$", "<b>", "_a", "a_b & 5%"]
    data = pd.DataFrame(
        {"$y^$": np.array(labels)[ANES.PID // 2], "$x_$": ANES.age, "$z_$": ANES.educ}
    )
    ax = drawn(getattr(fit("Q('$y^$') ~ Q('$x_$') + Q('$z_$')", data), name))
    assert legend(ax)[:4] == labels
    assert (ax.get_xlabel(), ax.get_legend().get_title().get_text()) == ("$x_$", "$y^$")


@pytest.mark.parametrize("name", PLOTS[:2])
def test_dates_get_an_axis_of_dates(name):
    data = ANES.assign(born=pd.Timestamp("1996-11-05") - pd.to_timedelta(ANES.age * 365, unit="D"))
    ax = drawn(getattr(fit("vote ~ born + selfLR", data), name))
    assert "1940" in [label.get_text() for label in ax.get_xticklabels()]


def test_a_separated_fit_has_no_bands_and_says_why_it_stopped():
    results = fit("y ~ poly(x, 2)", datasets.load("interval"))
    assert "95% interval" not in legend(drawn(results.plot_probabilities))
    ax = drawn(results.plot_convergence)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), results.history.error)
    assert ax.get_yscale() == "log" and "Complete separation" in ax.get_title("left")


def test_the_plot_of_degrees_marks_the_choice():
    selection = select_degree("vote ~ poly(selfLR, {degree})", ANES, [1, 2, 3])
    ax = drawn(selection.plot, "bic")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), selection.table.bic)
    assert ax.lines[-1].get_xdata()[0] == selection.degree
    with pytest.raises(ValueError, match="which is 'cv_error'"):
        selection.plot("cv_error")


def test_without_axes_a_new_figure_is_made():
    pyplot.switch_backend("agg")
    figure = fit("vote ~ selfLR").plot_probabilities()
    assert pyplot.fignum_exists(figure.number)
    pyplot.close(figure)


def test_without_matplotlib_the_error_names_the_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        fit("vote ~ selfLR").plot_convergence()


def test_points_that_would_hide_each_other_are_jittered():
    ax = drawn(fit("vote ~ selfLR + educ").plot_boundaries)
    for vote, shown in enumerate(points(ax)):
        np.testing.assert_array_equal(shown.round(), ANES[ANES.vote == vote][["selfLR", "educ"]])
        assert len(np.unique(shown, axis=0)) == len(shown)
    assert "jittered" in ax.get_title("left")


def test_a_window_without_rows_or_borders_is_drawn():
    ax = drawn(fit("vote ~ selfLR + age").plot_boundaries, limits={"selfLR": (20, 30)})
    assert ax.get_xlim() == (20, 30) and "0 of 944 rows" in ax.get_title("left")


def test_a_dozen_classes_get_their_own_colours_and_their_names_in_their_regions():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 12
    data = pd.DataFrame({"a": y % 4, "b": y // 4}) + rng.normal(0, 0.4, (600, 2))
    results = fit("y ~ a + b", data.assign(y=y))
    ax = drawn(results.plot_boundaries)
    assert len({tuple(region.get_facecolor()[0]) for region in ax.collections[:12]}) == 12
    places = pd.DataFrame([text.get_position() for text in ax.texts], columns=["a", "b"])
    assert [int(text.get_text()) for text in ax.texts] == list(range(12))
    assert results.predict(places, which="class").tolist() == list(range(12))


def test_a_slice_shows_the_rows_nearest_to_it():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(500, 4)) * [1, 1, 1, 100], columns=list("abcd"))
    data = data.assign(y=rng.integers(0, 2, 500), g=rng.choice(list("ppqr"), 500))
    ax = drawn(fit("y ~ a + b + c + d", data).plot_boundaries, ["a", "b"])
    held = data[["c", "d"]]
    nearest = (((held - held.mean()) / held.std()) ** 2).sum(axis=1).nsmallest(100).index
    assert sorted(np.vstack(points(ax))[:, 0]) == sorted(data.a[nearest])
    assert "100 of 500 rows shown, nearest to this slice" in " ".join(ax.get_title("left").split())
    ax = drawn(fit("y ~ a + b + g", data).plot_boundaries)
    assert sorted(np.vstack(points(ax))[:, 0]) == sorted(data.a[data.g == "p"])
