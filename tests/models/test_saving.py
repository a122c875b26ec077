import copy
import io
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import polymnlogit

FORMULAS = [
    "y ~ poly(x, 3) + center(z) * C(g, Treatment('b'))",
    "y ~ bs(x, df=4) + standardize(z) + np.log(x) + g",
    "y ~ poly(x, z, degree=2, raw=False) + cr(u, df=3, constraints='center') + poly(day, 2)",
]
# Run by a new interpreter, which has no function, frame or engine option of this one.
REOPEN = """
import json, pathlib, pickle, sys
import pandas as pd

folder = pathlib.Path(sys.argv[1])
fits = {path.name: pickle.loads(path.read_bytes()) for path in folder.glob("*.pickle")}
import polymnlogit
fits |= {path.name: polymnlogit.load(path) for path in folder.glob("*.zip")}
new = pd.read_pickle(folder / "new")
print(json.dumps({
    name: [res.get_prediction(new).summary_frame().to_numpy().tolist(), str(res.summary())]
    for name, res in fits.items()
}))
"""


def simulated(n=300, seed=0):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"x": rng.lognormal(0, 0.5, n), "z": rng.normal(5, 1, n), "u": rng.random(n)})
    df["g"], df["y"] = rng.choice(list("abc"), n), rng.choice(list("ABC"), n)
    df["day"] = pd.to_datetime(rng.integers(0, 9000, n), unit="D")
    return df.set_axis([f"person-{at}" for at in range(n)])


DATA, NEW = simulated(), simulated(5, seed=1)


def saved(res, **options):
    file = io.BytesIO()
    res.save(file, **options)
    return file.getvalue()


def reloaded(res, env=None, **options):
    return polymnlogit.load(io.BytesIO(saved(res, **options)), env)


def test_files_and_pickles_work_in_a_fresh_process_with_and_without_data(tmp_path):
    expected = {}
    for engine in ("patsy", "formulaic"):
        for number, formula in enumerate(FORMULAS):
            res, name = smf.polymnlogit(formula, DATA, engine=engine).fit(), f"{engine}{number}"
            table = res.get_prediction(NEW).summary_frame()
            expected[name] = [table.to_numpy().tolist(), str(res.summary())]
            res.save(tmp_path / f"{name}-whole.zip")
            res.save(tmp_path / f"{name}-bare.zip", remove_data=True)
            (tmp_path / f"{name}-whole.pickle").write_bytes(pickle.dumps(res))
            res.remove_data()
            res.save(tmp_path / f"{name}-removed.zip")
            (tmp_path / f"{name}-removed.pickle").write_bytes(pickle.dumps(res))
    NEW.to_pickle(tmp_path / "new")
    found = json.loads(subprocess.check_output([sys.executable, "-c", REOPEN, tmp_path]))
    assert len(found) == 5 * len(expected)
    for name, (numbers, summary) in found.items():
        np.testing.assert_allclose(numbers, expected[name.split("-")[0]][0], rtol=1e-12)
        assert summary == expected[name.split("-")[0]][1]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        *((formula, {}) for formula in FORMULAS),
        ("y ~ x + z", {"penalty": "firth"}),
        ("y ~ x + z", {"cov_type": "cluster", "cov_kwds": {"groups": DATA.index}}),
        ("I(x > 1) ~ x + z", {"on_separation": "ignore"}),
        ("I(x > 1) ~ x + z", {"penalty": "ridge"}),
    ],
)
@pytest.mark.filterwarnings("ignore:few .* inform")
def test_without_data_the_file_holds_no_training_row(formula, options):
    res = smf.polymnlogit(formula, DATA, weights="u").fit(**options)

    def leaks(data):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        values = DATA[["x", "z", "u"]].to_numpy().ravel().tolist()
        found = [v for v in values if np.float64(v).tobytes() in content or b"%r" % v in content]
        return set(found), b"person-" in content

    values, labels = leaks(saved(res))
    assert len(values) >= 2 * len(DATA) and labels
    values, labels = leaks(saved(res, remove_data=True))
    assert values <= set(DATA[["x", "z", "u"]].agg(["min", "max"]).to_numpy().ravel())
    assert not labels
    assert str(reloaded(res, remove_data=True).summary()) == str(res.summary())
    assert len(res.fittedvalues) == len(DATA)


@pytest.mark.filterwarnings("ignore:there are only 3 clusters")
@pytest.mark.filterwarnings("ignore:few .* inform|some robust standard errors")
def test_a_whole_file_can_do_all_that_the_fit_could():
    data = DATA.assign(x=DATA.x.where(DATA.u > 0.05), w=1 + (DATA.u > 0.5))
    options = {"freq_weights": "w", "offset": {"B": "u"}, "tie": ["z"], "subset": data.z > 3.5}
    res = smf.polymnlogit("y ~ poly(x, 2) + z + g", data, **options).fit()
    for back in (reloaded(res), copy.deepcopy(res)):
        pd.testing.assert_frame_equal(back.resid_pearson, res.resid_pearson)
        pd.testing.assert_frame_equal(*(r.get_margeff().summary_frame() for r in (back, res)))
        pd.testing.assert_series_equal(back.model.fit().params, res.params)
        clustered = (r.model.fit(cov_type="cluster", cov_kwds={"groups": "g"}) for r in (back, res))
        pd.testing.assert_series_equal(*(r.bse for r in clustered))
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(res.model)).fit().params, res.params)


def test_without_data_tests_work_and_what_needs_rows_says_so():
    res = smf.polymnlogit("y ~ poly(x, 2) + g", DATA).fit()
    back = reloaded(res, remove_data=True)
    pd.testing.assert_frame_equal(back.wald_test_terms().table, res.wald_test_terms().table)
    pd.testing.assert_frame_equal(back.pred_table(), res.pred_table())
    assert back.t_test("B:x = C:x").pvalue == res.t_test("B:x = C:x").pvalue
    for needs_rows in (back.predict, back.get_margeff, back.model.fit, lambda: back.resid_response):
        with pytest.raises(ValueError, match="training rows, which were removed"):
            needs_rows()


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        [-1.5, 2.0],
        pd.Categorical(["low", "high"], ["low", "high"], ordered=True),
        pd.array([1, 2**60], dtype="Int64"),
        pd.to_datetime(["2020-01-01", "2021-01-01"], utc=True),
        pd.cut([1, 9], 2),
    ],
    ids=lambda labels: str(pd.Series(labels).dtype),
)
def test_labels_and_levels_keep_their_type(labels):
    labels = pd.Series(labels).array
    data = DATA.assign(y=labels[(DATA.y == "A").to_numpy() * 1], g=labels[np.arange(len(DATA)) % 2])
    res = smf.polymnlogit("y ~ x + C(g)", data).fit()
    back = reloaded(res)
    pd.testing.assert_frame_equal(back.predict(data), res.predict(data))
    pd.testing.assert_series_equal(*(r.predict(data, which="class") for r in (back, res)))


def test_the_callers_constants_are_saved_and_functions_come_back_through_env():
    def squash(x):
        return x / (1 + x)

    env = {"squash": squash, "knot": 5, "cuts": np.array([0, 0.5, 1]), "pd": pd, "np": np}
    formula = "y ~ squash(x) + np.maximum(z, knot) + pd.cut(u, cuts)"
    res = smf.polymnlogit(formula, DATA, eval_env=env).fit()
    with pytest.raises(ValueError, match="env={'squash': squash}"):
        reloaded(res)
    pd.testing.assert_frame_equal(reloaded(res, {"squash": squash}).predict(NEW), res.predict(NEW))


def test_a_fit_from_arrays_is_saved_too():
    exog = np.column_stack([np.ones(len(DATA)), DATA.x])
    res = polymnlogit.PolyMNLogit(pd.get_dummies(DATA.y) * 2, exog).fit()
    for remove_data in (False, True):
        back = reloaded(res, remove_data=remove_data)
        pd.testing.assert_frame_equal(back.predict(exog), res.predict(exog))


def test_a_truncated_file_is_named(tmp_path):
    (tmp_path / "half.zip").write_bytes(saved(smf.polymnlogit("y ~ x", DATA).fit())[:900])
    with pytest.raises(ValueError, match="half.zip.*truncated"):
        polymnlogit.load(tmp_path / "half.zip")


def huge_header(_):
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


@pytest.mark.parametrize(
    ("member", "spoil"),
    [
        ("state.json", lambda text: text.replace(b'"PolyMNLogit"', b'"Other"')),
        ("state.json", lambda text: text.replace(b'"facts"', b'"other"')),
        ("state.json", lambda text: b'{"dict": []}'),
        ("state.json", lambda text: b"null"),
        ("state.json", lambda text: b"{}"),
        ("state.json", lambda text: b"[" * 100_000),
        ("arrays/0.npy", huge_header),
    ],
)
def test_a_sound_zip_with_other_contents_gets_a_clear_error(member, spoil):
    spoiled = io.BytesIO()
    good = zipfile.ZipFile(io.BytesIO(saved(smf.polymnlogit("y ~ x", DATA).fit())))
    with zipfile.ZipFile(spoiled, "w") as copied:
        for name in good.namelist():
            copied.writestr(name, spoil(good.read(name)) if name == member else good.read(name))
    with pytest.raises(ValueError, match="cannot load"):
        polymnlogit.load(io.BytesIO(spoiled.getvalue()))
