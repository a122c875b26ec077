"""Every command that takes new rows gives what `predict` implies for the same rows and options."""

import pickle
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import softmax
from statsmodels.tools.numdiff import approx_fprime
from statsmodels.tools.sm_exceptions import CollinearityWarning, ValueWarning

import polymnlogit
from polymnlogit.sklearn import PolyMNLogitClassifier

AT_NEW_LEVELS = pytest.mark.filterwarnings("ignore:A new level of a shrunk factor")


def table(seed, size, levels="abc"):
    rng = np.random.default_rng(seed)
    x, z, e = rng.uniform(1, 5, (3, size))
    g, h = rng.integers(len(levels), size=size), rng.choice(list("uv"), size, p=[0.7, 0.3])
    exponents = np.c_[0 * x, (x - 3) ** 3 / 4 + (g % 3 == 1), z + e / 4 - 4 + g % 3 - (h == "v")]
    y = (exponents + rng.gumbel(size=(size, 3))).argmax(axis=1)
    columns = {"y": y, "x": x, "z": z, "e": e / 4, "g": np.array(list(levels))[g], "h": h}
    return pd.DataFrame(columns).assign(w=rng.integers(1, 4, size))


DATA = table(0, 900)
MANY_LEVELS = table(0, 3000, [f"g{at}" for at in range(300)] + list("abc"))
KNOWN = table(1, 12).assign(x=np.linspace(1.5, 4.5, 12), z=np.linspace(4, 2, 12))
KNOWN = KNOWN.assign(y=[0, 1, 2] * 4).set_axis(list("lkjihgfedcba"))
FAR = KNOWN.assign(x=[9, 2, -3, *KNOWN.x[3:]])
NOVEL = KNOWN.assign(g=list("a?b?cab?cabc"), h=list("uuv?u?vuvuvu"))
NEW_GROUP = NOVEL.assign(h=KNOWN.h)
FORMULA = "y ~ poly(x, 3) + z * h + g"


@pytest.fixture(scope="module")
def fits():
    model = smf.polymnlogit(FORMULA, DATA, offset={2: "e"})
    imputed = [DATA.assign(z=np.where(DATA.index < 60, table(s, 900).z, DATA.z)) for s in (2, 3, 4)]
    shrinking = {"penalty": "smooth", "shrink": ["g"]}
    with pytest.warns(match="too few rows for random effects"):
        large = smf.polymnlogit("y ~ x + z * h + C(g)", MANY_LEVELS).fit(**shrinking)
    return {
        "plain": model.fit(),
        "shrunk": model.fit(**shrinking),
        "large": large,
        "pooled": polymnlogit.fit_imputed(FORMULA, imputed),
    }


# The fit, the rows, the options, and how many rows `predict` gives NaN.
CASES = {
    "offset": ("plain", KNOWN, {"offset": {2: np.linspace(-2, 1, 12)}}, 0),
    "clip": ("plain", FAR, {"outside": "clip"}, 0),
    "outside nan": ("plain", FAR, {"outside": "nan"}, 2),
    "average": ("plain", NOVEL, {"unseen": "average"}, 0),
    "unseen nan": ("plain", NOVEL, {"unseen": "nan"}, 4),
    "shrunk": ("shrunk", NEW_GROUP, {}, 0),
    "shrunk nan": ("shrunk", NEW_GROUP, {"unseen": "nan"}, 3),
    "large factor": ("large", NOVEL, {"unseen": "average"}, 0),
    "all at once": (
        "shrunk",
        NOVEL.assign(x=FAR.x),
        {"offset": {1: "z"}, "outside": "nan", "unseen": "average"},
        2,
    ),
}


class Case:
    def __init__(self, res, rows, options, n_blank):
        self.res, self.rows, self.options, self.n_blank = res, rows, options, n_blank
        self.predicted = self.predict()
        assert self.predicted[0].isna().sum() == n_blank

    def predict(self, **columns):
        """With these columns changed, on the rows that are not blank as they stand."""
        found = self.res.predict(self.rows.assign(**columns), **self.options)
        return found.where(self.predicted.notna()) if columns else found

    @contextmanager
    def counts_blanks(self):
        if not self.n_blank:
            yield
            return
        with pytest.warns(ValueWarning, match=f"^{self.n_blank} rows of .* left out by .*='nan'"):
            yield


@pytest.fixture(params=CASES)
def case(request, fits):
    name, *rest = CASES[request.param]
    return Case(fits[name], *rest)


def test_get_prediction(case):
    found = case.res.get_prediction(case.rows, **case.options)
    pd.testing.assert_frame_equal(found.predicted, case.predicted)
    pd.testing.assert_frame_equal(found.se.notna(), case.predicted.notna())


def test_score_and_compare(case):
    expected = -np.nanmean(np.log(case.predicted.to_numpy()[np.arange(12), case.rows.y]))
    with case.counts_blanks():
        assert_allclose(case.res.score(case.rows, **case.options)["log_loss"], expected)
    with case.counts_blanks():
        found = polymnlogit.compare([case.res], data=case.rows, **case.options)
    assert_allclose(found["log_loss"], expected)


def test_plot_calibration(case, monkeypatch):
    command = polymnlogit.postestimation.diagnostics.command
    monkeypatch.setattr(command, "draw_calibration", lambda curves, *_: curves)
    with case.counts_blanks():
        curves = case.res.plot_calibration(case.rows, groups=12, **case.options)
    assert_allclose(np.sort(curves[1]["predicted"]), np.sort(case.predicted[1].dropna()))


@AT_NEW_LEVELS
def test_margins_by_group_and_weight(case):
    rows = case.rows.assign(half=np.arange(12) % 2)
    with case.counts_blanks():
        found = case.res.margins(data=rows, over="half", weights="w", **case.options)
    sums = case.predicted.mul(rows.w, axis=0).groupby(rows.half).sum()
    expected = sums.div(sums.sum(axis=1), axis=0)
    assert_allclose(found.summary_frame().iloc[:, 0], expected.T.to_numpy().ravel())


def test_margins_that_set_the_factor_with_new_levels(case):
    with case.counts_blanks():
        found = case.res.margins(at={"g": "b"}, data=case.rows, **case.options)
    assert_allclose(found.summary_frame().iloc[:, 0], case.predict(g="b").mean())


@AT_NEW_LEVELS
def test_get_margeff(case):
    options = case.options | {"offset": {1: case.rows.z}} if case.options.get("offset") else {}
    case = Case(case.res, case.rows, options or case.options, case.n_blank)
    slopes = (case.predict(z=case.rows.z + 1e-5) - case.predict(z=case.rows.z - 1e-5)) / 2e-5
    changes = case.predict(h="v") - case.predict(h="u")
    expected = np.stack([slopes, changes], axis=1)
    arguments = {"atexog": case.rows, "variables": ["z", "h"], **case.options}
    with case.counts_blanks():
        assert_allclose(case.res.get_margeff(**arguments).margeff, np.nanmean(expected, 0), 1e-6)
    with case.counts_blanks():
        by_row = case.res.get_margeff("all", **arguments).margeff
    assert_allclose(by_row, expected, atol=1e-8)


def delta_errors(function, res):
    gradients = approx_fprime(res.params.to_numpy(), function, centered=True)
    return np.sqrt(np.diag(gradients @ res.cov_params().to_numpy() @ gradients.T))


def test_an_averaged_probability_has_its_own_delta_method_error(fits):
    res, row = fits["plain"], NOVEL.iloc[[3]]
    g, h = (DATA[name].value_counts(normalize=True) for name in "gh")
    copies = pd.concat([row.assign(g=a, h=b) for a in g.index for b in h.index])
    shares = np.outer(g, h).ravel()
    expected = delta_errors(lambda params: shares @ res.model.predict(params, copies).values, res)
    assert_allclose(res.get_prediction(NOVEL, unseen="average").se.iloc[3], expected, 1e-5)


@AT_NEW_LEVELS
def test_the_margin_at_a_shrunk_factors_new_level_has_the_error_of_the_mean_level(fits):
    res, row = fits["shrunk"], NEW_GROUP.iloc[[1]]
    copies = pd.concat([row.assign(g=level) for level in "abc"])

    def at_mean_level(params):
        return softmax(res.model.predict(params, copies, which="linear").mean().to_numpy())

    errors = res.margins(data=row, rows="fixed").tidy().std_err
    assert_allclose(errors, delta_errors(at_mean_level, res), 1e-5)
    assert (res.get_prediction(row).se.to_numpy() > errors.to_numpy()).all()


@pytest.mark.parametrize("name", ["plain", "shrunk", "large", "pooled"])
def test_the_margin_of_one_row_has_the_error_of_its_prediction(fits, name):
    errors = fits[name].get_prediction(NOVEL, unseen="average").se
    # A prediction at a shrunk factor's new level adds the levels' variance, so those are left out.
    for at in (0, 2) if name in ("shrunk", "large") else (1, 3, 5):
        margin = fits[name].margins(data=NOVEL.iloc[[at]], unseen="average").summary_frame()
        # Imputations are pooled on the scale of what is asked for: logits, or probabilities.
        assert_allclose(margin.iloc[:, 1], errors.iloc[at], 0.01 if name == "pooled" else 1e-7)


def test_many_rows_with_new_levels_get_what_a_few_get(fits):
    res, many = fits["plain"], pd.concat([NOVEL] * 5000)
    few, all_ = (res.get_prediction(rows, unseen="average").se for rows in (NOVEL, many))
    assert_allclose(all_[-12:], few)
    few, all_ = (res.margins(data=rows, unseen="average").summary_frame() for rows in (NOVEL, many))
    assert_allclose(all_, few)


COMMANDS = {
    "predict": lambda res, rows, **options: res.predict(rows, **options),
    "get_prediction": lambda res, rows, **options: res.get_prediction(rows, **options),
    "score": lambda res, rows, **options: res.score(rows, **options),
    "compare": lambda res, rows, **options: polymnlogit.compare([res], data=rows, **options),
    "plot_calibration": lambda res, rows, **options: res.plot_calibration(
        rows, ax=Figure().subplots(), **options
    ),
    "margins": lambda res, rows, **options: res.margins(data=rows, **options),
    "get_margeff": lambda res, rows, **options: res.get_margeff(atexog=rows, **options),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_warns_and_refuses_as_predict_does(fits, name):
    command, res = COMMANDS[name], fits["plain"]
    with pytest.warns(ValueWarning, match="beyond the training range of 'x'") as record:
        command(res, FAR)
    assert [warning.filename for warning in record] == [__file__]
    with pytest.raises(ValueError, match="never saw.*unseen='average'"):
        command(res, NOVEL)
    with pytest.raises(ValueError, match="outside is 'drop'"):
        command(res, KNOWN, outside="drop")
    if name != "score":
        with pytest.raises(ValueError, match="offset is for new rows"):
            command(res, None, offset={2: 1})


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_warns_of_an_average_over_an_empty_cell(name):
    with pytest.warns(CollinearityWarning):
        res = smf.polymnlogit("y ~ x + g * h", DATA[(DATA.g != "c") | (DATA.h != "v")]).fit()
    with pytest.warns(CollinearityWarning, match="omitted column"):
        COMMANDS[name](res, KNOWN.assign(g="?", h="v"), unseen="average")


@pytest.mark.parametrize("name", list(COMMANDS)[2:])
def test_a_mean_of_no_rows_is_refused_with_the_reason(fits, name):
    with pytest.raises(ValueError, match="12 rows of .* left out by unseen='nan'"):
        COMMANDS[name](fits["plain"], KNOWN.assign(g="?"), unseen="nan")


def test_a_score_counts_each_row_that_it_leaves_out_once(fits):
    rows = NOVEL.assign(x=FAR.x, y=[np.nan, *NOVEL.y[1:]], e=[*NOVEL.e[:-1], np.nan])
    with pytest.warns(ValueWarning) as record:
        fits["plain"].score(rows, outside="nan", unseen="nan")
    assert [str(warning.message) for warning in record] == [
        "1 row of data left out by outside='nan'",
        "4 rows of data left out by unseen='nan'",
        "2 rows of data left out for missing values",
    ]


def test_margins_take_an_offset_only_if_the_fit_had_one(fits):
    with pytest.raises(ValueError, match="the fit had no offset"):
        fits["pooled"].margins(data=KNOWN, offset={2: "e"})
    res = smf.polymnlogit(FORMULA, DATA, offset={2: DATA.e.to_numpy()}).fit()
    with pytest.raises(ValueError, match="pass offset="):
        res.margins(data=KNOWN)
    found = res.margins(data=KNOWN, offset={2: "e"}).summary_frame()
    assert_allclose(found, fits["plain"].margins(data=KNOWN).summary_frame())


def test_plots_hold_an_offset_at_its_weighted_mean_and_say_so():
    res = smf.polymnlogit("y ~ x", DATA, offset={2: "e"}, freq_weights="w").fit()
    mean = np.average(DATA.e, weights=DATA.w)
    for plot in (res.plot_probabilities, res.plot_boundaries):
        found, given = (plot(ax=Figure().subplots(), offset=o) for o in (None, {2: mean}))
        for line, expected in zip(found.axes[0].lines, given.axes[0].lines, strict=True):
            assert_allclose(line.get_xydata(), expected.get_xydata())
        texts = [text.get_text() for text in found.findobj(lambda a: hasattr(a, "get_text"))]
        assert f"offset of 2 = {mean:.4g} (its mean)" in " ".join(texts)
    res.remove_data()
    with pytest.raises(ValueError, match="pass offset="):
        res.plot_probabilities(show_data=False, ax=Figure().subplots())


def test_a_classifiers_results_say_when_saved_that_they_do_not_clip(tmp_path):
    clipping = PolyMNLogitClassifier(outside="clip").fit(DATA[["x"]], DATA.y)
    with pytest.warns(ValueWarning, match="predicts with outside='clip', but the saved results"):
        pickle.loads(pickle.dumps(clipping)).results_.save(tmp_path / "clipping")
    PolyMNLogitClassifier().fit(DATA[["x"]], DATA.y).results_.save(tmp_path / "plain")
